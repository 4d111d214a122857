// The heat map of the Numerics view: a row for each module, and a column for each sample. A row is one element,
// painted with a gradient of hard stops, so a thousand modules stay quick. profiler/numerics draws the same map in cells.

import { html } from "./dom.js";
import { count } from "./format.js";
import { MAP_REACH, curve, logScale, nameOf, share, size, typeOf, updateShare } from "./numericsdata.js";
import { selectable } from "./selection.js";

/** @import { Module, Numerics, Quantity, Statistics } from "./numericsdata.js" */
/** @import { Thing } from "./selection.js" */

/** From dark to light, as viridis is. It has no red, which is for what is not finite. */
const RAMP = [
  [58, 28, 113],
  [52, 90, 160],
  [33, 145, 150],
  [94, 201, 98],
  [250, 230, 60],
];

const MAX_TICKS = 8;

/** @param {number} level from 0 to 1 */
function colour(level) {
  const place = Math.min(Math.max(level, 0), 1) * (RAMP.length - 1);
  const i = Math.min(Math.floor(place), RAMP.length - 2);
  return `rgb(${RAMP[i].map((from, channel) => Math.round(from + (place - i) * (RAMP[i + 1][channel] - from))).join(" ")})`;
}

/** @param {string[]} colours */
function stripes(colours) {
  const edge = (/** @type {number} */ i) => `${((100 * i) / colours.length).toFixed(3)}%`;
  return `background: linear-gradient(to right, ${colours.map((c, i) => `${c} ${edge(i)} ${edge(i + 1)}`).join(", ")})`;
}

/**
 * Returns what a map shows of each module that has the quantity, and its scale.
 * @param {Numerics} n
 * @param {Quantity} quantity
 * @param {keyof Statistics} figure
 */
function cellsOf(n, quantity, figure) {
  const isShare = figure === "zeros" || figure === "non_finite";
  const modules = n.modules.filter((m) => m[quantity]);
  const curves = modules.map((m) => (quantity === "updates" && figure === "rms" ? updateShare(n, m) : curve(n, m, quantity, figure)));
  const scale = isShare ? { low: 0, high: 1, place: (/** @type {number} */ x) => x } : logScale(curves.flat(), MAP_REACH);
  const write = isShare ? share : size;
  const rows = modules.map((module, row) => {
    const nonFinite = curve(n, module, quantity, "non_finite");
    const cells = curves[row].map((x, i) => {
      const { partial } = n.samples[i];
      if (nonFinite[i] > 0 && (figure !== "non_finite" || partial)) {
        return { paint: "var(--fault)", text: "NaN", detail: `${partial ? "some" : share(nonFinite[i])} not finite` };
      }
      if (Number.isNaN(x)) return { paint: "transparent", text: "", detail: "not measured" };
      return { paint: x === 0 && !isShare ? "var(--zero)" : colour(scale.place(x)), text: write(x), detail: write(x) };
    });
    return { module, cells };
  });
  const sizes = curves.flat().filter((x) => x > 0);
  const low = (sizes.some((x) => x < scale.low) ? "≤ " : "") + write(scale.low);
  const high = (sizes.some((x) => x > scale.high) ? "≥ " : "") + write(scale.high);
  return { rows, low, high, isShare };
}

/**
 * Returns a module's path without that of the nearest row which holds it, and how many rows do.
 * @type {(m: Module, paths: Set<string>) => {short: string, depth: number}}
 */
function nesting(m, paths) {
  const parts = m.module.split(".");
  const outer = parts.map((_, i) => parts.slice(0, i).join(".")).filter((path) => paths.has(path));
  return { short: outer.length > 0 ? m.module.slice(outer[outer.length - 1].length) : m.module, depth: outer.length };
}

/** @param {Numerics} n */
function stepAxis({ samples }) {
  const every = Math.ceil(samples.length / MAX_TICKS);
  const ticks = samples.map((s, i) => html("span", {}, (samples.length - 1 - i) % every === 0 && count(s.step)));
  return html("div", { class: "layer axis" }, html("span", {}, "step"), html("div", {}, ...ticks), html("span", {}, "latest"));
}

/**
 * @param {Numerics} n
 * @param {Quantity} quantity
 * @param {keyof Statistics} figure
 * @param {(m: Module) => Thing} thingOf
 * @param {string} drawn the path of the module whose curves are shown
 */
export function heatMap(n, quantity, figure, thingOf, drawn) {
  const { rows, low, high, isShare } = cellsOf(n, quantity, figure);
  if (rows.length === 0) return [html("p", { class: "note" }, `No module has ${quantity.replace("_", " ")} yet.`)];
  const paths = new Set(rows.map((r) => r.module.module));
  const layers = rows.map(({ module, cells }) => {
    const { short, depth } = nesting(module, paths);
    const fault = n.faults.filter((f) => f.module === module.module && !f.over).pop();
    const point = (/** @type {MouseEvent} */ event) => {
      const strip = /** @type {HTMLElement} */ (event.currentTarget);
      const i = Math.min(Math.max(Math.floor((cells.length * event.offsetX) / strip.clientWidth), 0), cells.length - 1);
      strip.closest(".card")?.querySelector("output")?.replaceChildren(`${module.module}, step ${count(n.samples[i].step)}: ${cells[i].detail}`);
    };
    const leave = (/** @type {MouseEvent} */ event) => /** @type {HTMLElement} */ (event.currentTarget).closest(".card")?.querySelector("output")?.replaceChildren();
    return html(
      "li",
      { class: "layer", ...selectable(thingOf(module)), "aria-label": nameOf(module), "data-fault": fault?.kind, "data-drawn": module.module === drawn },
      html("span", { title: nameOf(module), style: `padding-left: ${8 * depth}px` }, short, " ", html("i", {}, typeOf(module))),
      html("div", { class: "strip", style: stripes(cells.map((c) => c.paint)), onmousemove: point, onmouseleave: leave }),
      html("span", {}, fault?.kind ?? cells.filter((c) => c.text).pop()?.text),
    );
  });
  const key = (/** @type {string} */ paint, /** @type {string} */ text) => html("span", {}, html("i", { style: `background: ${paint}` }), text);
  const ramp = `linear-gradient(to right, ${RAMP.map((_, i) => colour(i / (RAMP.length - 1))).join(", ")})`;
  return [
    html("ul", { class: "scroll layers", tabindex: 0, "data-list": true, "aria-label": "Modules" }, ...layers),
    stepAxis(n),
    html(
      "div",
      { id: "map-key" },
      html("span", {}, low, html("i", { class: "ramp", style: `background: ${ramp}` }), high),
      !isShare && key("var(--zero)", "0"),
      key("var(--fault)", "not finite"),
      html("output", {}),
    ),
  ];
}
