// The panel that describes the selection, and lists what has to do with it in each view.

import { byId, html, update } from "./dom.js";
import { bytes, count, seconds } from "./format.js";
import { markOf, select, selected } from "./selection.js";
import { coloured, lineThing, textAt } from "./source.js";

/** @import { State } from "./state.js" */
/** @import { Thing } from "./selection.js" */

const MAX_LISTED = 4;

const KEYS = [
  ["↑ ↓", "Select the next line, row or kernel"],
  ["Esc", "Select nothing"],
  ["/", "Search the graph"],
  ["Enter", "Open a group"],
  ["⌫", "Leave it"],
  ["+ − f", "Zoom, and fit"],
  ["t", "Light or dark"],
];

/** @param {[string, string | undefined | false][]} rows */
const list = (rows) => html("dl", {}, ...rows.flatMap(([label, value]) => (value ? [html("dt", {}, label), html("dd", {}, value)] : [])));

/** @type {(title: string, total: number, ...items: HTMLElement[]) => HTMLElement | false} */
const group = (title, total, ...items) =>
  total > 0 && html("section", {}, html("h3", {}, title, html("span", {}, count(total))), ...items);

/** @param {string} at */
const line = (at) => html("button", { class: "quote", onclick: () => select(lineThing(at)) }, html("i", {}, at), html("code", {}, ...coloured(textAt(at) ?? "")));

/** @param {State} s */
function glance({ graph, profile, timeline }) {
  const cell = timeline.cells.find((c) => c.run === graph.run);
  if (!cell) return [html("h2", {}, "Nothing has run yet")];
  // A server's ops have no line.
  const lines = profile.lines.filter((r) => r.name);
  return [
    html("h2", {}, `${graph.cell} in ${graph.mode} mode`),
    list([
      ["ops", count(graph.ops)],
      ["kernels", count(graph.kernels)],
      ["launches", count(graph.launches)],
      ["peak HBM", `${bytes(cell.peak_bytes)}, modelled`],
      ["refused", cell.refused && `${bytes(cell.refused.wanted_bytes)} on ${cell.refused.device}`],
      ["time here", `${seconds(profile.measured.wall_seconds)}, measured`],
      [`on a ${profile.chip}`, `${seconds(profile.modelled.modelled_seconds)}, modelled`],
    ]),
    group("Slowest lines", lines.length, ...lines.slice(0, MAX_LISTED).map((r) => line(r.name))),
  ];
}

/**
 * @template {{title: string, related: Thing[]}} View
 * @param {State} s
 * @param {View[]} views
 * @param {(view: View, thing: Thing) => void} goTo
 */
export function show(s, views, goTo) {
  // What a view has now is newer than what was clicked on.
  const own = (/** @type {Thing} */ t) => markOf(t) === "selected" && !t.summary;
  const thing = views.flatMap((v) => v.related).find(own) ?? selected();
  if (!thing) {
    const keys = [[`1 – ${views.length}`, "Go to a view"], ...KEYS];
    update(
      byId("detail"),
      ...glance(s),
      html("p", { class: "note hint" }, "Choose a line, op, kernel, buffer or cache entry. What has to do with it is marked in every view."),
      html("dl", { class: "keys" }, ...keys.flatMap(([key, does]) => [html("dt", {}, html("kbd", {}, key)), html("dd", {}, does)])),
    );
    return;
  }
  const lines = [...new Set(thing.sites?.flatMap((s) => (s.at ? [s.at] : [])))];
  const link = (/** @type {View} */ view, /** @type {Thing} */ other) =>
    html("button", { title: other.title, onclick: () => goTo(view, other) }, html("span", {}, other.summary ?? other.title));
  const others = views.map((v) => ({ ...v, related: v.related.filter((t) => !own(t)) }));
  update(
    byId("detail"),
    html("header", {}, html("span", {}, thing.kind), html("button", { class: "small", onclick: () => select(null) }, "Clear")),
    html("h2", {}, thing.title),
    thing.note && html("p", { class: "reason" }, thing.note),
    list(thing.facts?.() ?? []),
    group("Source", lines.length, ...lines.slice(0, MAX_LISTED).map(line)),
    ...(thing.sections?.() ?? []),
    ...others.map((v) => group(v.title, v.related.length, ...v.related.slice(0, MAX_LISTED).map((t) => link(v, t)))),
  );
}
