// The charts of the Serving view. Each is drawn in a box of 100 by 100, over the server's window of time, and is stretched to fit.

import { html, svg } from "./dom.js";
import { seconds } from "./format.js";
import { swatch } from "./parts.js";
import { selectable } from "./selection.js";

/** @import { Child } from "./dom.js" */
/** @import { Thing } from "./selection.js" */
/** @import { Request, Server } from "./serving.js" */

/** @typedef {{label: string, kind: string, values: number[]}} Series */

/** @type {(server: Server, moment: number) => number} */
const across = ({ from, until }, moment) => Math.max((100 * (moment - from)) / (until - from || 1), 0);

/** @type {(title: string, server: Server, ends: string[], key: HTMLElement[], ...shapes: Child[]) => HTMLElement} */
function frame(title, server, ends, key, ...shapes) {
  const clock = new Date(Date.parse(server.started) + 1000 * server.until).toLocaleTimeString();
  return html(
    "figure",
    { class: "plot", "aria-label": title || "Requests over time" },
    title && html("figcaption", {}, title),
    html("div", { class: "ends" }, ...ends.map((end) => html("span", {}, end))),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, ...shapes),
    html("div", { class: "times" }, html("span", {}, `−${seconds(server.until - server.from)}`), html("p", {}, ...key), html("span", {}, clock)),
  );
}

/** @param {Series[]} all */
const keyOf = (all) => all.map(({ kind, label }) => swatch(kind, label));

/**
 * Stacks some series, which have a value for each of the server's points.
 * @type {(title: string, server: Server, all: Series[], write: (n: number) => string, most?: number) => HTMLElement}
 */
export function areas(title, server, all, write, most) {
  const tops = all.map((_, layer) => server.points.map((_, i) => all.slice(0, layer + 1).reduce((sum, s) => sum + s.values[i], 0)));
  const high = most ?? (Math.max(...tops.flat()) || 1);
  const outline = (/** @type {number[]} */ values) => values.map((n, i) => `V${(100 - (100 * n) / high).toFixed(1)}H${((100 * (i + 1)) / values.length).toFixed(2)}`).join("");
  // The tallest is drawn first, and each lower one covers its foot.
  const paths = all.map(({ kind }, layer) => svg("path", { class: "area", "data-kind": kind, d: `M0 100${outline(tops[layer])}V100z` })).reverse();
  return frame(title, server, [write(high), "0"], keyOf(all), ...paths);
}

/**
 * Gives each request a dot at its arrival, on a logarithmic scale of time. A value of 0 has none.
 * @type {(title: string, server: Server, times: Series) => HTMLElement}
 */
export function dots(title, server, times) {
  const powers = times.values.filter((time) => time > 0).map(Math.log10);
  const low = powers.length ? Math.floor(Math.min(...powers)) : -3;
  const high = Math.max(Math.ceil(Math.max(...powers)), low + 1);
  const dot = (/** @type {number} */ time, /** @type {number} */ i) =>
    time > 0 ? `M${across(server, server.requests[i].arrived).toFixed(2)} ${((100 * (high - Math.log10(time))) / (high - low)).toFixed(1)}h0` : "";
  const path = svg("path", { class: "dots", "data-kind": times.kind, d: times.values.map(dot).join("") });
  return frame(title, server, [seconds(10 ** high), seconds(10 ** low)], keyOf([times]), path);
}

/** The least width of a bar, and the fewest lanes among which the height is shared. */
const [NARROWEST, FEWEST_LANES] = [0.4, 8];

/**
 * Draws each request as a bar, in the first lane that is free. Its pale part is the wait for its first token.
 * @type {(server: Server, requests: (Request & {thing: Thing})[], generates: boolean) => HTMLElement}
 */
export function gantt(server, requests, generates) {
  /** @type {number[]} where each lane's last bar ends */
  const ends = [];
  const bars = requests.map((r) => {
    const start = Math.min(across(server, r.arrived), 100 - NARROWEST);
    const end = Math.max(across(server, r.arrived + r.seconds), start + NARROWEST);
    const free = ends.findIndex((last) => last <= start + NARROWEST / 2);
    const lane = free < 0 ? ends.length : free;
    ends[lane] = end;
    const waits = generates && (r.first_token_seconds > 0 || r.outcome === "live" || r.outcome === "cancelled");
    const first = r.first_token_seconds > 0 ? across(server, r.arrived + r.first_token_seconds) : end;
    return { r, start, first: waits ? Math.max(Math.min(first, end - NARROWEST), start) : start, end, lane };
  });
  const height = 100 / Math.max(ends.length, FEWEST_LANES);
  const shapes = bars.map(({ r, start, first, end, lane }) => {
    const part = (/** @type {number} */ from, /** @type {number} */ to, /** @type {string} */ look) =>
      svg("rect", { class: look, x: from.toFixed(2), width: (to - from).toFixed(2), y: (100 - (lane + 0.9) * height).toFixed(2), height: (0.8 * height).toFixed(2) });
    return svg("g", { ...selectable(r.thing), "data-kind": r.outcome }, part(start, first, "pale"), part(first, end, ""));
  });
  const key = [...new Set(requests.map((r) => r.outcome))].sort().map((kind) => swatch(kind));
  return frame("", server, [], generates ? [...key, html("span", {}, "pale until the first token")] : key, ...shapes);
}
