// The HBM view: use over time, and who holds it at any moment.

import { bufferTable, bufferThings, groupThings, openGroupOf, padding, shares } from "./buffers.js";
import { byId, update } from "./dom.js";
import { bytes, count, percent, shortKey, some } from "./format.js";
import { launchChart, refusalText, sessionChart } from "./hbmchart.js";
import { PEAK_NODE, REFUSED_NODE, isAwaited, momentAt, problem } from "./moments.js";
import { card, choice, empty, figure, figures, meter, note, table, tag } from "./parts.js";
import { markOf, selected } from "./selection.js";

/** @import { When } from "./moments.js" */
/** @import { Cell, Holding, Moment, Refusal, State } from "./state.js" */
/** @import { Thing } from "./selection.js" */

/** @type {State} */
let state;
/** @type {string | When} "now", or the chosen cell's "peak" or "out of memory", or a place on the charts */
let when = "peak";
let scale = "fit";
/** The earlier cell and the refusal that were last shown. */
let [shownRun, shownRefusal] = [0, ""];

/** @type {(v: Holding) => Thing} */
const variableThing = (v) => ({
  kind: "variable",
  id: v.name,
  title: v.name,
  owner: v.name,
  buffers: v.buffers,
  note: `Dropping it would free ${bytes(v.frees_bytes)}.`,
  facts: () => [
    ["holds", `${bytes(v.held_bytes)} in ${some(v.buffers.length, "buffer")}`],
    ["shares with", v.shared_with.join(", ")],
  ],
});

/** @type {(s: State) => Cell | undefined} */
const chosenCell = (s) => s.timeline.cells.find((c) => c.run === s.graph.run) ?? s.timeline.cells.at(-1);

/** @param {State} s */
export const isLatest = (s) => chosenCell(s) === s.timeline.cells.at(-1);

/**
 * A capture of an earlier release has only its last refusal, and not in its timeline.
 * @param {State} s
 */
const unplottedRefusal = (s) => (isLatest(s) && !chosenCell(s)?.refused ? s.hbm.out_of_memory : undefined);

/** @param {State} s */
const wasRefused = (s) => !!(chosenCell(s)?.refused ?? unplottedRefusal(s));

/**
 * Goes to what the user has come to see: a refusal that is new, or the peak of a cell that they have chosen.
 * @param {State} s
 */
function follow(s) {
  const cell = chosenCell(s);
  const run = isLatest(s) ? 0 : (cell?.run ?? 0);
  const refusal = wasRefused(s) ? `${cell?.run} ${cell?.refused?.step}` : "";
  if (run !== shownRun || (!refusal && when === "out of memory")) when = "peak";
  if (refusal && refusal !== shownRefusal) when = "out of memory";
  [shownRun, shownRefusal] = [run, refusal];
}

/** @type {(s: State) => When | undefined} */
function placeOnCharts(s) {
  const cell = chosenCell(s);
  if (typeof when !== "string") return when;
  if (cell?.refused && when === "out of memory") return { step: cell.refused.step, node: REFUSED_NODE };
  return cell && when === "peak" ? { step: cell.peak_step, node: PEAK_NODE } : undefined;
}

/** @type {(s: State) => Moment | null | undefined} the moment that is shown, or none for now */
function shownMoment(s) {
  follow(s);
  const place = placeOnCharts(s);
  if (place) return momentAt(place, [s.serial, s.hbm.peak_bytes, s.hbm.provisional]);
  return when === "out of memory" ? unplottedRefusal(s) : undefined;
}

/** @type {(s: State) => Thing[]} */
const sums = (s) => [...groupThings(s, shownMoment(s) ?? s.hbm), ...s.hbm.variables.map(variableThing)];

/**
 * Leaves out groups and variables that are not selected, which would count each buffer again.
 * @param {State} s
 */
export function things(s) {
  state = s;
  const chosen = ["buffers", "variable"].includes(selected()?.kind ?? "") ? sums(s).filter((t) => markOf(t) === "selected") : [];
  return [...bufferThings(s, shownMoment(s) ?? s.hbm), ...chosen];
}

/** @type {(s: State, kind: string, id: string) => Thing | undefined} */
export const find = (s, kind, id) => sums(s).find((t) => t.kind === kind && t.id === id);

/** @param {Thing} thing */
export function reveal(thing) {
  if (state) openGroupOf(shownMoment(state) ?? state.hbm, thing);
}

/** @param {string | When} chosen */
function go(chosen) {
  when = chosen;
  show(state);
}

/** @type {(s: State, m: Moment | null | undefined) => string} */
function titleOf(s, m) {
  if (!m) return `In HBM now: ${bytes(s.hbm.live_bytes)}`;
  if (m.refused) return `Refused at ${m.at}`;
  const place = when === "peak" ? `the peak of ${m.cell}` : m.at || `the start of ${m.cell}`;
  return `At ${place}: ${bytes(m.bytes)}`;
}

/** @type {(s: State, m: Moment | null | undefined) => HTMLElement} */
function buffers(s, m) {
  const contents = m ?? s.hbm;
  const options = ["now", "peak", ...(wasRefused(s) ? ["out of memory"] : [])];
  const listed = contents.buffers.length > 0;
  const capacity = m?.capacity_bytes ?? s.hbm.capacity_bytes;
  return card(
    "buffers",
    [
      titleOf(s, m),
      m?.refused && note(`${bytes(m.bytes - capacity)} over the ${bytes(capacity)} of ${m.device ?? "HBM"}`),
      choice("Moment", options, String(when), go),
    ],
    listed && shares(contents.kinds),
    listed ? bufferTable(s, contents, () => show(state)) : note(problem() || "Nothing is in HBM at this moment."),
    !!m?.unlisted_bytes && note(`${bytes(m.unlisted_bytes)} more was in buffers that are no longer on record.`),
  );
}

/** @param {State} s */
function variables({ hbm }) {
  const most = Math.max(...hbm.variables.map((v) => v.held_bytes));
  return card(
    "variables",
    ["What dropping a variable would free now"],
    hbm.variables.length === 0
      ? note(hbm.provisional ? "This is worked out once the cell has ended." : "No variable holds anything in HBM.")
      : table(
          [
            ["variable", "code", (v) => v.name],
            ["frees", "number", (v) => bytes(v.frees_bytes)],
            ["", "", (v) => meter(v.frees_bytes / most, "variable")],
            ["holds", "number", (v) => bytes(v.held_bytes)],
            ["shares the rest with", "code wide", (v) => v.shared_with.join(", ")],
          ],
          hbm.variables.map((v) => ({ ...v, thing: variableThing(v) })),
        ),
  );
}

/** @param {Refusal} r */
export function refusedFigure(r) {
  const made = figure(bytes(r.wanted_bytes), `refused on ${r.device}`);
  made.classList.add("failed");
  made.title = refusalText(r);
  return made;
}

/** @param {State} s */
function headline(s) {
  const [{ hbm }, cell] = [s, chosenCell(s)];
  const origin = hbm.modelled ? "modelled" : "measured";
  const refused = cell?.refused && refusedFigure(cell.refused);
  /** @type {(peak: number, name: string, on: {chip: string, capacity_bytes: number}) => HTMLElement[]} */
  const peakFigures = (peak, name, on) => [figure(bytes(peak), `peak of ${name}`), figure(percent(peak / on.capacity_bytes), `of ${on.chip}'s ${bytes(on.capacity_bytes)}`)];
  if (cell && !isLatest(s)) {
    // A capture of an earlier release has no end_bytes.
    const end = cell.end_bytes || (s.timeline.points.find((p) => p.run > cell.run)?.low_bytes ?? 0);
    return figures(figure(bytes(end), `in use as ${cell.name} ended`, origin), ...peakFigures(cell.peak_bytes, cell.name, cell), refused);
  }
  const sum = (/** @type {"padded_bytes" | "unpadded_bytes"} */ field) => hbm.kinds.reduce((n, k) => n + k[field], 0);
  return figures(
    figure(bytes(hbm.live_bytes), hbm.provisional ? "in use, provisionally" : "in use", origin),
    ...peakFigures(hbm.peak_bytes, hbm.cell || "the session", cell?.refused ? cell : hbm),
    refused ?? figure(percent(padding({ padded_bytes: sum("padded_bytes"), unpadded_bytes: sum("unpadded_bytes") })), `padding, in ${some(s.buffers, "buffer")}`),
  );
}

/** @type {(s: State, m: Moment | null | undefined, width: number) => HTMLElement} */
function charts(s, m, width) {
  const place = placeOnCharts(s);
  const rescale = (/** @type {string} */ chosen) => {
    scale = chosen;
    show(state);
  };
  const marked = (/** @type {{key?: string, at?: string}} */ { key, at }) => !!markOf({ kind: "step", id: "", title: "", key, sites: [{ at }] });
  const inside = !!m && m.kernel_bytes.length > 1;
  // The cursor does not wait for the server's answer, or keys that are held down would lose steps.
  const node = place && place.step === m?.step && place.node >= 0 ? place.node : (m?.node ?? 0);
  return card(
    "timeline",
    [s.mesh && s.mesh.count > 1 ? "Over time, on tpu:0" : "Over time", tag(s.hbm.modelled ? "modelled" : "measured"), choice("Scale", ["fit", "capacity"], scale, rescale)],
    sessionChart(s, { width, toCapacity: scale === "capacity", cell: chosenCell(s), place, marked }, go),
    inside && note(`Inside launch ${shortKey(m.key)}, at kernel ${count(node - m.first_node + 1)} of ${count(m.kernel_bytes.length)}`),
    inside && launchChart(m, node, width, (chosen) => go({ step: m.step, node: chosen })),
  );
}

/** @param {State} s */
export function show(s) {
  state = s;
  const root = byId("hbm");
  if (root.hidden) return;
  if (s.timeline.points.length === 0 && s.buffers === 0 && !s.hbm.out_of_memory) {
    update(root, empty("No tensor is on the TPU", "Once one is, this shows who holds the memory, and how much is padding.", "x := tensor.Randn(1000, 10)"));
    return;
  }
  const m = shownMoment(s);
  const place = placeOnCharts(s);
  root.ariaBusy = String(!!place && isAwaited(place));
  update(root, headline(s), charts(s, m, root.clientWidth - 64), buffers(s, m), variables(s));
}
