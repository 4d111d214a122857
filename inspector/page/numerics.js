// The Numerics view: the faults, a heat map of modules by steps, and one module's curves.

import { byId, html, update } from "./dom.js";
import { count, sentence, some } from "./format.js";
import { lossChart, moduleCharts } from "./numericscurves.js";
import { curve, nameOf, numberOf, share, size, updateShare } from "./numericsdata.js";
import { heatMap } from "./numericsmap.js";
import { card, choice, empty, figure, figures, note } from "./parts.js";
import { markOf, select, selectable, selected, within } from "./selection.js";

/** @import { Fault, Module, Numerics, Quantity, Statistics } from "./numericsdata.js" */
/** @import { Thing } from "./selection.js" */
/** @typedef {import("./state.js").State & {numerics?: Numerics}} State */

/** @type {Record<string, Quantity>} */
const QUANTITIES = { outputs: "activations", gradients: "gradients", weights: "weights", "∇weights": "weight_gradients", updates: "updates" };

/** @type {Record<string, keyof Statistics>} */
const FIGURES = { RMS: "rms", largest: "largest", zeros: "zeros", "non-finite": "non_finite" };

/** What the map shows, as keys of those. */
const shown = { quantity: "outputs", figure: "RMS" };

/** The path of the module whose curves are drawn. It stays so while other things are selected. */
let opened = "";

/** The path of the module whose row was last brought into view. */
let scrolledTo = "";

/** @param {Fault} f */
function when(f) {
  if (!f.over) return `from step ${count(f.step)}`;
  return f.step === f.last_step ? `step ${count(f.step)} only` : `steps ${count(f.step)} to ${count(f.last_step)}`;
}

/**
 * Lists a module's figures in its first whole sample from some step on, or else in its latest.
 * @type {(n: Numerics, m: Module, from?: number) => [string, string | false][]}
 */
function sampleFacts(n, m, from = Infinity) {
  const measured = curve(n, m, m.activations ? "activations" : "weights", "non_finite");
  const whole = n.samples.flatMap((s, at) => (s.partial || Number.isNaN(measured[at]) ? [] : [at]));
  const i = whole.find((at) => n.samples[at].step >= from) ?? whole.at(-1);
  if (i === undefined) return [];
  const describe = (/** @type {Quantity} */ quantity) => {
    const [rms, largest, zeros, nonFinite] = Object.values(FIGURES).map((f) => curve(n, m, quantity, f)[i]);
    const parts = [rms >= 0 && `RMS ${size(rms)}, largest ${size(largest)}`, zeros > 0 && `${share(zeros)} zeros`, nonFinite > 0 && `${share(nonFinite)} not finite`];
    return parts.filter(Boolean).join(", ");
  };
  return [
    ["step", count(n.samples[i].step)],
    ["output", describe("activations")],
    ["gradient", describe("gradients")],
    ["weights", describe("weights")],
    ["∇weights", describe("weight_gradients")],
    ["update", describe("updates")],
    ["of weights", size(updateShare(n, m)[i])],
  ];
}

/** @type {(n: Numerics, m: Module) => Thing} */
const moduleThing = (n, m) => ({ kind: "module", id: m.module, title: nameOf(m), module: m.module, owner: m.module, facts: () => sampleFacts(n, m) });

/** @type {(n: Numerics, f: Fault) => Thing} */
function faultThing(n, f) {
  const m = n.modules.find((other) => other.module === f.module);
  return {
    kind: "fault",
    id: `${f.kind} ${f.step} ${f.module}`,
    title: `${nameOf(f)}: ${f.kind}`,
    note: sentence(f.evidence),
    module: f.module || undefined,
    owner: f.module || undefined,
    sites: [{ at: f.at, module: f.module || undefined }],
    facts: () => [["seen", when(f)], ...(m ? sampleFacts(n, m, f.step) : [])],
  };
}

/** @param {State} s */
export function things({ numerics: n }) {
  return n ? [...n.faults.map((f) => faultThing(n, f)), ...n.modules.map((m) => moduleThing(n, m))] : [];
}

/**
 * A click also turns the map to the quantity in which the fault shows.
 * @type {(n: Numerics, f: Fault) => HTMLElement}
 */
function faultRow(n, f) {
  const thing = faultThing(n, f);
  const choose = () => {
    shown.quantity = Object.keys(QUANTITIES).find((label) => QUANTITIES[label] === f.quantity) ?? shown.quantity;
    select(markOf(thing) === "selected" ? null : thing);
  };
  return html(
    "li",
    { ...selectable(thing), onclick: choose, class: f.over ? "over" : "", title: sentence(f.evidence) },
    html("b", {}, f.kind),
    html("code", {}, nameOf(f)),
    html("span", {}, f.evidence),
    html("small", {}, when(f)),
  );
}

/** @param {Numerics} n */
function headline(n) {
  const open = n.faults.filter((f) => !f.over).length;
  const faults = figure(open > 0 ? count(open) : "No", open === 1 ? "fault" : "faults");
  faults.classList.toggle("failed", open > 0);
  const hasLoss = n.loss.steps.length > 0;
  return figures(
    faults,
    figure(count(n.steps), `${n.steps === 1 ? "step" : "steps"}, ${some(n.samples.length, "sample")}${n.on ? "" : ", now off"}`),
    hasLoss && figure(size(numberOf(n.loss.values[n.loss.steps.length - 1])) || "NaN", "loss"),
    hasLoss && lossChart(n),
  );
}

/** @param {Numerics} n */
function drawnModule(n) {
  const thing = selected();
  const path = thing?.module ?? thing?.owner;
  opened = n.modules.filter((m) => within(path, m.module)).sort((a, b) => b.module.length - a.module.length)[0]?.module ?? opened;
  const named = (/** @type {string | undefined} */ wanted) => n.modules.find((m) => m.module === wanted);
  return named(opened) ?? named(n.faults.find((f) => !f.over)?.module) ?? n.modules.find((m) => m.weights) ?? n.modules[0];
}

/** @param {Numerics | undefined} n */
function nothingYet(n) {
  if (n?.shapes_only) return empty("There are no values", "This backend computes only shapes, so there are no numerics to record.");
  if (n?.on) return empty("Waiting for a step", "Numerics are on. Run a model, and its modules appear here as it goes.");
  return empty("Numerics are off", "While they are on, this follows each module's outputs, gradients and weights, and names the first that goes wrong.", "%numerics on");
}

/** @param {State} s */
export function show(s) {
  const n = s.numerics;
  if (!n || n.samples.length === 0 || n.modules.length === 0) {
    update(byId("numerics"), nothingYet(n));
    return;
  }
  const drawn = drawnModule(n);
  /** @type {(label: string, part: "quantity" | "figure", options: object) => HTMLElement} */
  const chooser = (label, part, options) =>
    choice(label, Object.keys(options), shown[part], (chosen) => {
      shown[part] = chosen;
      show(s);
    });
  const isRatio = shown.quantity === "updates" && shown.figure === "RMS";
  update(
    byId("numerics"),
    headline(n),
    html("ul", { id: "faults", class: "card", tabindex: 0, "data-list": true, "aria-label": "Faults", hidden: n.faults.length === 0 }, ...n.faults.map((f) => faultRow(n, f))),
    card(
      "layers",
      [isRatio ? "Update / weight" : "Modules", chooser("Quantity", "quantity", QUANTITIES), chooser("Figure", "figure", FIGURES)],
      ...heatMap(n, QUANTITIES[shown.quantity], FIGURES[shown.figure], (m) => moduleThing(n, m), drawn.module),
      n.omitted && note("Later modules are checked for faults, but have no rows."),
    ),
    card("module-curves", [nameOf(drawn)], moduleCharts(n, drawn)),
  );
  if (drawn.module !== scrolledTo && !byId("numerics").hidden) {
    scrolledTo = drawn.module;
    document.querySelector("#layers [data-drawn]")?.scrollIntoView({ block: "nearest" });
  }
}
