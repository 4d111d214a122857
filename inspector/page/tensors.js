// The Tensors view: what the variables hold, and one tensor opened.

import { byId, html, svg, update } from "./dom.js";
import { Picture } from "./drawing.js";
import { bytes, count, percent, scaled, seconds, sentence, some } from "./format.js";
import { Look } from "./looks.js";
import { Finder } from "./nonfinite.js";
import { card, empty, figure, figures, note, swatch, table } from "./parts.js";
import * as pin from "./pin.js";
import { selected } from "./selection.js";
import { Question } from "./session.js";
import { HeatMap, digitsFor, histogram, number } from "./values.js";

/** @import { Detail, Difference, Finding } from "./looks.js" */
/** @import { Buffer, Pending, State, Statistics, Tensor } from "./state.js" */
/** @import { Thing } from "./selection.js" */

/** @type {State} */
let state;
let filter = "";
/** The name of the tensor that is open. It stays so while other things are selected. */
let opened = "";

const summary = new Look();
/** @type {Question<Pending>} */
const pending = new Question("pending");
const heatMap = new HeatMap(() => show(state));
const finder = new Finder(jump);

/** @param {number[]} index */
function jump(index) {
  const t = state.tensors.find((t) => t.name === opened);
  if (t?.dims.length === index.length) heatMap.jump(t, index);
}

/** @type {(t: Tensor, buffer?: Buffer) => Thing} */
const tensorThing = (t, buffer) => ({
  kind: "tensor",
  id: t.name,
  title: `${t.name} ${t.shape}`,
  owner: t.name,
  sites: [buffer ? { at: buffer.made_at, module: buffer.module } : { at: t.made_at }],
  ...(buffer?.key && { key: buffer.key, kernels: [buffer.node] }),
  facts: () => [
    ["kind", t.kind + (t.view ? ", a view" : "") + (t.requires_grad ? ", requires grad" : "")],
    ["state", t.state],
    ["device", t.sharding ?? t.device],
    ["data", bytes(t.bytes)],
    ["storage", bytes(t.padded_bytes) + (t.sharding ? " on each device" : "") + (t.device === "cpu" ? "" : ", modelled")],
  ],
});

/** @param {State} s */
export function things(s) {
  const buffers = new Map(s.hbm.buffers.map((b) => [b.owner, b]));
  return s.tensors.map((t) => tensorThing(t, buffers.get(t.name)));
}

/** @param {Thing} thing */
export function reveal(thing) {
  opened = thing.id;
  if (!opened.toLowerCase().includes(filter.toLowerCase())) filter = "";
}

/**
 * Returns a figure that goes to an element.
 * @type {(value: string, label: string, title: string, onclick: () => void) => HTMLElement}
 */
const link = (value, label, title, onclick) => html("button", { class: "figure", title, onclick }, ...figure(value, label).childNodes);

/** @type {(s: Statistics, detail: Detail) => HTMLElement} */
function statistics(s, { nans, infinities }) {
  const fault = (/** @type {number} */ n, /** @type {string} */ label, /** @type {Finding | undefined} */ first) => {
    const element = first ? link(count(n), label, `Go to the first ${label}`, () => finder.go(first)) : figure(count(n), label);
    element.classList.toggle("failed", n > 0);
    return element;
  };
  const digits = (/** @type {string} */ name) => (name === "std" ? 4 : digitsFor(s.min, s.max));
  const moments = /** @type {const} */ (["min", "max", "mean", "std"]).map((name) => figure(s.finite ? number(s[name], digits(name)) : "–", name));
  return figures(...moments, figure(count(s.zeros), "zeros"), fault(s.nan, "NaN", nans?.[0]), fault(s.positive_inf + s.negative_inf, "Inf", infinities?.[0]));
}

/** @type {(s: Statistics, d: Difference) => HTMLElement} */
function difference(s, d) {
  const nonFinite = figure(count(d.non_finite), "not finite");
  nonFinite.classList.add("failed");
  return figures(
    figure(count(d.changed), `of ${count(s.count)} differ`),
    d.max_abs > 0 ? link(number(d.max_abs), "largest", "Go to the largest difference", () => jump(d.max_index)) : figure("0", "largest"),
    figure(number(s.mean), "mean"),
    figure(number(d.rms), "RMS"),
    typeof d.relative === "number" && figure(percent(d.relative), "of the pinned RMS"),
    d.non_finite > 0 && nonFinite,
  );
}

/** @type {(t: Tensor, version: unknown) => import("./dom.js").Child[]} */
function pendingWork(t, version) {
  pending.ask({ name: t.name }, version);
  if (pending.asked.name !== t.name) return [];
  if (!pending.answer) return [note(sentence(pending.problem))];
  const { program, nodes, drawing } = pending.answer;
  const { width, height } = drawing;
  return [
    note("It has not been computed, and to look at it does not run it. This is what it waits for."),
    figures(
      figure(`${count(program.ops)} → ${count(program.kernels)}`, "ops → kernels"),
      figure(scaled(program.cost.flops, "FLOP"), "of arithmetic"),
      figure(bytes(program.peak_bytes), "more HBM", "modelled"),
      figure(seconds(program.cost.modelled_seconds), `on a ${state.status.chip}`, "modelled"),
    ),
    html("div", { class: "drawing still" }, svg("svg", { width, height }, ...new Picture(`pending ${t.name}`, nodes, drawing, () => {}).elements)),
  ];
}

/** @type {(s: State, t: Tensor, width: number) => import("./dom.js").Child[]} */
function contents(s, t, width) {
  if (!s.live) return [note("A capture holds no values.")];
  // Any launch may have given the variable a new value.
  const version = [s.serial, s.timeline.cells.at(-1)?.last_step, t.state, t.shape, t.made_at];
  const subject = { tensor: t, version, running: s.running, minus: pin.subtracted(s) };
  finder.follow(subject);
  const detail = summary.at(subject, { bins: 64 });
  const found = detail?.statistics;
  if (!found && t.state === "pending") return pendingWork(t, version);
  if (!found && summary.problem) return [pin.describe(), note(sentence(summary.problem))];
  if (!found) return [pin.describe(), note(t.state === "running" ? "Waiting for its kernel to finish…" : "Reading…")];
  const outdated = !s.running && summary.problem;
  // Each part keeps its place whether or not those before it are there, and so keeps the focus.
  const parts = [
    [pin.describe(), outdated && note(`These are its last values. ${sentence(summary.problem)}`)],
    [detail.difference ? difference(found, detail.difference) : statistics(found, detail), found.sampled && note(`These are of ${some(found.count, "evenly spaced element")}.`)],
    [finder.draw(subject, detail)],
    [found.finite > 1 && found.min < found.max && histogram(found.histogram, width)],
    [found.count > 0 && heatMap.draw(subject, width)],
    outdated && t.state === "pending" ? pendingWork(t, version) : [],
  ];
  return parts.map((part) => html("div", { style: "display: contents" }, ...part));
}

/** @param {State} s */
export function show(s) {
  state = s;
  const root = byId("tensors");
  if (root.hidden) return;
  if (s.tensors.length === 0) {
    const text = "Those in slices, maps and models are listed too. Open one for its statistics and values.";
    update(root, empty("No variable holds a tensor", text, "x := tensor.Randn(64, 128)"));
    return;
  }
  const owner = selected()?.owner;
  if (s.tensors.some((t) => t.name === owner)) opened = owner ?? "";
  const open = s.tensors.find((t) => t.name === opened);
  const all = things(s).map((thing, i) => ({ ...s.tensors[i], thing }));
  const rows = all.filter((t) => t.name.toLowerCase().includes(filter.toLowerCase()));
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    filter = target.value;
    show(state);
  };
  root.classList.toggle("split", !!open);
  update(
    root,
    card(
      "listed",
      [some(s.listed, "tensor"), html("input", { type: "search", value: filter, placeholder: "Filter by name", "aria-label": "Filter by name", oninput })],
      table(
        [
          ["name", "code wide", (t) => t.name],
          ["shape", "code", (t) => t.shape],
          ["kind", "", (t) => swatch(t.kind)],
          ["device", "", (t) => t.sharding ?? t.device],
          ["bytes", "number", (t) => bytes(t.bytes)],
          ["state", "", (t) => html("span", { class: "state", "data-state": t.state }, t.state)],
          ["made at", "code", (t) => t.made_at],
        ],
        rows,
        filter ? rows.length : s.listed,
      ),
    ),
    open && card("opened", [open.name, html("code", {}, open.shape), s.live && pin.controls(open, () => show(state))], ...contents(s, open, root.clientWidth - 64)),
  );
  heatMap.scroll();
}
