// The Profile view. Times that were measured on this machine and times that are modelled for the
// chip have their own figures, clocks and columns.

import { byId, html, update } from "./dom.js";
import { bytes, count, moduleName, opName, percent, scaled, seconds, some } from "./format.js";
import { announce, card, choice, empty, figure, figures, meter, note, table, tag } from "./parts.js";
import { roofline } from "./roofline.js";
import { selected } from "./selection.js";
import { post } from "./session.js";
import { lineThing } from "./source.js";
import { Tracks } from "./tracks.js";

/** @import { Cost, Kernel, OnChip, Profile, Row, State } from "./state.js" */
/** @import { Thing } from "./selection.js" */

/** @type {State} */
let state;
let grouping = "line";

const measured = new Tracks(() => show(state));
const modelled = new Tracks(() => show(state));

/** @type {(parts: Record<string, number>) => string} */
const partsText = (parts) =>
  Object.entries(parts)
    .filter(([, time]) => time > 0)
    .map(([name, time]) => `${name === "collectives" || name === "offloading" ? "exposed " : ""}${name} ${seconds(time)}`)
    .join(" · ");

/** @type {(r: Cost & {measured_seconds: number}) => [string, string][]} */
const costFacts = (r) => [
  ["measured", `${seconds(r.measured_seconds)} on this machine`],
  ["modelled", `${seconds(r.modelled_seconds)} on the chip`],
  ["work", `${scaled(r.flops, "FLOP")}, ${bytes(r.bytes)} moved`],
  ["bound by", r.bound],
];

/** @type {(k: Kernel) => Thing} */
const kernelThing = (k) => ({
  kind: "kernel",
  id: `${k.key} ${k.node}`,
  title: `${k.kind} ${k.shape}`,
  key: k.key,
  kernels: [k.node],
  sites: [{ at: k.at, module: k.module }],
  facts: () => [["fuses", k.name], ["module", moduleName(k.module, k.module_types)], ["runs", count(k.runs)], ...costFacts(k)],
});

/** @typedef {Cost & {label: string, calls: number, measured_seconds: number, thing: Thing}} Timed */

/** @type {Record<string, (p: Profile) => Timed[]>} */
const GROUPINGS = {
  line: (p) => p.lines.map((r) => ({ ...r, label: `${r.name}  ${r.source?.trim() ?? ""}`, thing: lineThing(r.name) })),
  module: (p) =>
    p.modules.map((r) => {
      const label = moduleName(r.name, r.module_types) || "outside any module";
      const sites = p.sites.filter((s) => (s.module ?? "") === r.name).map((s) => ({ at: s.at, module: r.name }));
      return { ...r, label, thing: { kind: "module", id: r.name, title: label, module: r.name, sites, facts: () => costFacts(r) } };
    }),
  op: (p) =>
    p.ops.map((r) => {
      const [name, backward] = [r.name, !!r.backward];
      const sites = p.sites.filter((s) => s.name === name && !!s.backward === backward).map((s) => ({ at: s.at, module: s.module ?? "", name, backward }));
      return { ...r, label: opName(r), thing: { kind: "ops", id: `${name} ${backward}`, title: opName(r), sites, facts: () => costFacts(r) } };
    }),
  kernel: (p) => p.kernels.map((k) => ({ ...k, calls: k.runs, label: `${k.name}  ${k.shape}`, thing: kernelThing(k) })),
};

/** @param {State} s */
export function things({ profile }) {
  const groupings = new Set([selected()?.kernels ? "kernel" : grouping, grouping]);
  const rows = [...groupings].flatMap((g) => GROUPINGS[g](profile));
  return rows.map((r) => ({ ...r.thing, summary: `${seconds(r.measured_seconds)} measured · ${r.thing.title}` }));
}

/** @type {Record<string, string>} the grouping whose rows are of each kind of thing */
const GROUPING_OF = { line: "line", module: "module", ops: "op", kernel: "kernel" };

/** @type {(s: State, kind: string, id: string) => Thing | undefined} */
export const find = (s, kind, id) => GROUPINGS[GROUPING_OF[kind]]?.(s.profile).find((r) => r.thing.id === id)?.thing;

/**
 * Goes to the table that has a thing's row.
 * @param {Thing} thing
 */
export function reveal({ kind }) {
  grouping = GROUPING_OF[kind] ?? grouping;
}

/**
 * Returns each line's cost, and its share of the costliest's measured time.
 * @param {State} s
 */
export function byLine({ profile }) {
  const most = Math.max(...profile.lines.map((r) => r.measured_seconds));
  return new Map(profile.lines.map((/** @type {Row} */ r) => [r.name, { share: r.measured_seconds / most || 0, facts: costFacts(r) }]));
}

/** @typedef {[heading: string, cell: (c: OnChip) => import("./dom.js").Child]} ChipRow */

/** @type {(c: OnChip, refused: boolean) => HTMLElement} */
function verdict(c, refused) {
  const word = !c.fits ? "no" : refused ? "so far" : "yes";
  return html("span", { class: c.fits ? "fits" : "failed" }, word);
}

/**
 * Shows every chip in a column of its own. In a session, its heading chooses it.
 * @param {State} s
 */
function chips({ profile: p, live }) {
  const slowest = Math.max(...p.chips.map((c) => c.modelled_seconds));
  const marked = (/** @type {OnChip} */ c) => ({ class: c.chip === p.chip ? "chosen" : "" });
  const heading = (/** @type {OnChip} */ c) => {
    const onclick = () => post("setting", { name: "chip", value: c.chip }).catch(announce);
    const speed = slowest > 0 && c.chip !== p.chip && html("span", { title: `Its speed, over ${p.chip}'s` }, `${(p.modelled.modelled_seconds / c.modelled_seconds).toFixed(2)}×`);
    return html("th", { ...marked(c), scope: "col" }, html("button", { disabled: !live, "aria-pressed": c.chip === p.chip, onclick }, c.chip, speed));
  };
  /** @type {ChipRow[]} */
  const ofTime = [
    ["time", (c) => html("span", { class: "timed" }, html("b", {}, seconds(c.modelled_seconds)), meter(c.modelled_seconds / slowest, "modelled"))],
    ["bound by", (c) => c.bound],
    ["utilisation", (c) => percent(c.mfu)],
  ];
  /** @type {ChipRow[]} */
  const ofMemory = [
    ["peak HBM", (c) => bytes(c.peak_bytes)],
    ["capacity", (c) => bytes(c.capacity_bytes)],
    ["fits", (c) => verdict(c, !!p.refused)],
  ];
  const rows = slowest > 0 ? [...ofTime, ...ofMemory] : ofMemory;
  const body = rows.map(([name, cell]) => html("tr", {}, html("th", { scope: "row" }, name), ...p.chips.map((c) => html("td", marked(c), cell(c)))));
  return card(
    "chips",
    ["On each chip", tag("modelled"), note(p.refused ? `up to the refusal of ${bytes(p.refused.wanted_bytes)} at ${p.refused.at}` : "with the same kernels")],
    html("table", {}, html("thead", {}, html("tr", {}, html("td"), ...p.chips.map(heading))), html("tbody", {}, ...body)),
  );
}

/** @param {Profile} p */
function times(p) {
  const rows = GROUPINGS[grouping](p);
  const [mostMeasured, mostModelled] = [Math.max(...rows.map((r) => r.measured_seconds)), Math.max(...rows.map((r) => r.modelled_seconds))];
  const regroup = (/** @type {string} */ chosen) => {
    grouping = chosen;
    show(state);
  };
  const timed = (/** @type {number} */ time, /** @type {number} */ most, /** @type {string} */ kind) =>
    html("span", { class: "timed" }, seconds(time), meter(time / most, kind));
  return card(
    "times",
    ["Kernel time by", choice("Grouping", Object.keys(GROUPINGS), grouping, regroup)],
    table(
      [
        [grouping, "code wide", (r) => r.label],
        [grouping === "kernel" ? "runs" : "ops", "number", (r) => count(r.calls)],
        ["measured here", "number", (r) => timed(r.measured_seconds, mostMeasured, "measured")],
        [`modelled ${p.chip}`, "number", (r) => timed(r.modelled_seconds, mostModelled, "modelled")],
        ["bound", "", (r) => r.bound],
      ],
      rows,
    ),
    p.unattributed > 0 && note(`${some(p.unattributed, "launch", "launches")} of further executables are in no row.`),
  );
}

/** @param {State} s */
export function show(s) {
  state = s;
  const [root, p] = [byId("profile"), s.profile];
  if (root.hidden) return;
  if (p.launches === 0 && p.refused) {
    const { wanted_bytes: wanted, device, at } = p.refused;
    update(root, chips(s), empty(`${p.cell} launched nothing`, `It was refused ${bytes(wanted)} on ${device}, at ${at}. HBM shows what was in use.`));
    return;
  }
  if (p.launches === 0) {
    const example = "x := tensor.Randn(1024, 1024)\ny := x.MatMul(x).Tanh()";
    update(root, empty("Nothing to time yet", "Every cell that launches a kernel is profiled, with nothing to turn on.", example));
    return;
  }
  const width = root.clientWidth - 64;
  const kernels = p.kernels.map((k) => ({ ...k, thing: kernelThing(k) }));
  const known = new Map(kernels.map((k) => [k.thing.id, k.thing]));
  update(
    root,
    html(
      "div",
      { class: "pair" },
      card(
        "measured",
        [`${p.cell} on this machine`, tag("measured")],
        figures(
          figure(seconds(p.measured.wall_seconds), "in all"),
          figure(seconds(p.measured.compile_seconds), "compiling"),
          figure(seconds(p.measured.device_seconds), "in kernels"),
        ),
      ),
      card(
        "modelled",
        [`${p.cell} on a ${p.chip}`, tag("modelled")],
        figures(
          figure(seconds(p.modelled.modelled_seconds), p.modelled.bound ? `${p.modelled.bound} bound` : "in kernels"),
          figure(percent(p.modelled.mfu), "model FLOPs utilisation"),
          p.modelled.range && figure(`${seconds(p.modelled.range.low)} to ${seconds(p.modelled.range.high)}`, "likely on a real chip"),
        ),
        p.modelled.parts && note(partsText(p.modelled.parts)),
      ),
    ),
    p.chips.length > 0 && (p.modelled.modelled_seconds > 0 || p.refused) && chips(s),
    card(
      "tracks",
      ["Tracks", note("Drag to pan; Ctrl and the wheel, or + and −, zoom")],
      measured.draw(String(p.run), p.measured.tracks, "measured", width, known),
      modelled.draw(`${p.run} ${p.chip}`, [p.modelled.track], "modelled", width, known),
    ),
    times(p),
    card("roofline", [`Roofline of ${p.chip}`, tag("modelled"), note("a kernel's area is its share of the time")], roofline(p.modelled.roofline, kernels, width)),
  );
}
