// The Advice view: what the cell takes, and each remedy with its figure and its change.
// Advice costs the session some replays, so it is asked for only while this view is open and no cell runs.

import { byId, html, update } from "./dom.js";
import { bytes, count, seconds, some } from "./format.js";
import { announce, empty, figure, figures, meter, note } from "./parts.js";
import { select, selectable } from "./selection.js";
import { Question } from "./session.js";
import { coloured, lineThing } from "./source.js";

/** @import { Thing } from "./selection.js" */
/** @import { State } from "./state.js" */

/**
 * See package advice.
 * @typedef {{cell: string, run: number, mode: string, chip: string, capacity_bytes: number, out_of_memory: boolean, lower_bound: boolean,
 *   replayed?: Figures, tried: number, remedies: Remedy[], together?: {remedies: number[], figures: Figures}, notes: string[]}} Advice
 * @typedef {{peak_bytes: number, modelled_seconds: number, blocking_seconds: number, launches: number, compiles: number}} Figures
 * @typedef {{kind: string, title: string, at: string, why: string, caveat?: string, edits: Edit[], example?: string, figures: Figures,
 *   measure: string, effect: number, fits: boolean}} Remedy
 * @typedef {{at: string, old: string, new: string, diff: string[]}} Edit
 * @typedef {{name: string, of: (f: Figures) => number, spell: (n: number) => string}} Measure
 */

/** @type {Record<string, Measure>} */
const MEASURES = {
  peak: { name: "peak HBM", of: (f) => f.peak_bytes, spell: bytes },
  time: { name: "time", of: (f) => f.modelled_seconds + f.blocking_seconds, spell: seconds },
  launches: { name: "launches", of: (f) => f.launches, spell: count },
  compiles: { name: "compiles", of: (f) => f.compiles, spell: count },
};

/** A figure that a remedy is not meant for is mentioned if it moves by this share. */
const NOTABLE = 0.05;

/** @type {Question<Advice>} */
const question = new Question("advice");

/**
 * Returns the advice on the run that is shown, if that has come.
 * @param {State} s
 */
const adviceOn = (s) => (question.asked.run === s.graph.run ? question.answer : null);

/** @type {(m: Measure, before: Figures, after: Figures) => string} */
const change = (m, before, after) => [...new Set([before, after].map((f) => m.spell(m.of(f))))].join(" → ");

/** @type {(a: Advice, fits: boolean) => string} */
function verdict(a, fits) {
  if (!fits) return "not enough";
  return a.lower_bound ? "may fit" : "fits";
}

/** @type {(before: Figures, r: Remedy) => Thing} */
const remedyThing = (before, r) => ({
  kind: "remedy",
  id: `${r.kind} ${r.at} ${r.title}`,
  title: r.title,
  note: r.caveat,
  sites: (r.edits.length > 0 ? r.edits : [r]).map(({ at }) => ({ at })),
  facts: () => Object.values(MEASURES).map((m) => [m.name, change(m, before, r.figures)]),
});

/** @param {State} s */
export function things(s) {
  const { replayed, remedies } = adviceOn(s) ?? {};
  return replayed && remedies ? remedies.map((r) => remedyThing(replayed, r)) : [];
}

/**
 * Returns a button whose click does not also select the remedy that it is in.
 * @type {(text: string, title: string, act: () => void) => HTMLElement}
 */
function action(text, title, act) {
  const onclick = (/** @type {Event} */ event) => {
    event.stopPropagation();
    act();
  };
  return html("button", { class: "small", title, onclick }, text);
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    announce("The new lines are copied.");
  } catch {
    announce(new Error("The browser does not let this page copy. %advise prints the same lines."));
  }
}

/** @param {string} at */
const lineButton = (at) => action(at, "Show this line", () => select(lineThing(at)));

/** @param {string} line begins with "+", "-" or a space */
function diffLine(line) {
  const tag = { "+": "ins", "-": "del" }[line.charAt(0)] ?? "span";
  return html(tag, {}, ...coloured(line.slice(1)));
}

/** @param {Remedy} r */
function changes(r) {
  const block = (/** @type {string[]} */ lines, /** @type {(HTMLElement | string)[]} */ ...beside) =>
    html("div", { class: "edit" }, html("pre", {}, ...lines.map(diffLine)), html("div", {}, ...beside));
  if (r.edits.length === 0) return [block((r.example ?? "").split("\n").map((line) => " " + line), "an example, near", lineButton(r.at))];
  return r.edits.map((e) => block(e.diff, lineButton(e.at), action("Copy", "Copy the new lines", () => copy(e.new))));
}

/** @type {(a: Advice, before: Figures, r: Remedy, index: number) => HTMLElement} */
function remedy(a, before, r, index) {
  const main = MEASURES[r.measure] ?? MEASURES.peak;
  const moves = (/** @type {Measure} */ m) => m !== main && Math.abs(m.of(r.figures) - m.of(before)) > NOTABLE * m.of(before);
  const aside = (/** @type {Measure} */ m) =>
    html("span", { class: m.of(r.figures) > m.of(before) ? "worse" : "" }, `${m.name} ${change(m, before, r.figures)}`);
  return html(
    "section",
    { ...selectable(remedyThing(before, r)), class: "card remedy" },
    html(
      "header",
      {},
      html("i", {}, String(index + 1)),
      html("h2", {}, r.title),
      a.out_of_memory && r.measure === "peak" && html("span", { class: r.fits ? "tag fits" : "tag short" }, verdict(a, r.fits)),
      html("span", { class: "outcome" }, html("span", {}, main.name), ` ${change(main, before, r.figures)}`),
      meter(1 - r.effect, "measured"),
      html("b", {}, `−${Math.floor(100 * r.effect)}%`),
    ),
    note(r.why, " ", r.caveat),
    ...changes(r),
    html("p", { class: "note asides" }, ...Object.values(MEASURES).filter(moves).map(aside)),
  );
}

/** @type {(a: Advice, f: Figures) => HTMLElement} */
function headline(a, f) {
  const needed = `${a.lower_bound ? "≥ " : ""}${bytes(f.peak_bytes)}`;
  const peak = figure(needed, a.out_of_memory ? `needed by ${a.cell}, which has ${bytes(a.capacity_bytes)}` : `peak HBM of ${a.cell}`, "modelled");
  peak.classList.toggle("failed", a.out_of_memory);
  return figures(
    peak,
    figure(seconds(MEASURES.time.of(f)), `on a ${a.chip}${a.lower_bound ? ", so far" : ""}`, "modelled"),
    figure(count(f.launches), f.launches === 1 ? "launch" : "launches"),
    figure(count(f.compiles), f.compiles === 1 ? "compile" : "compiles"),
  );
}

/** @param {Advice} a */
function together(a) {
  if (!a.together) return null;
  const numbers = new Intl.ListFormat("en-GB").format(a.together.remedies.map((i) => String(i + 1)));
  return html("p", { class: "card together" }, `Remedies ${numbers} together: ${a.lower_bound ? "at least " : ""}${bytes(a.together.figures.peak_bytes)}, which ${verdict(a, true)}.`);
}

/** @param {Advice} a */
function nothing({ tried }) {
  const why = tried === 0 ? "No remedy applies to this cell." : `${some(tried, "change")} tried, and none saves enough.`;
  return empty("Nothing worth advising", why);
}

/** @param {State} s */
function contents(s) {
  const a = adviceOn(s);
  if (!a && s.running) return [empty(`${s.cell} is running`, "Advice comes when it ends.")];
  if (s.graph.run === 0) return [empty("Nothing has run yet", "Run a cell with ops, and this says what would make it take less HBM or time.")];
  if (!a && question.asked.run === s.graph.run) return [empty("There is no advice", question.problem)];
  if (!a) return [empty(`Replaying ${s.graph.cell}…`, "Each remedy is tried on the dry backend. Nothing in the session changes.")];
  const before = a.replayed;
  if (!before) return [empty("There is no advice", a.notes.join(" "))];
  return [
    headline(a, before),
    together(a),
    ...a.remedies.map((r, i) => remedy(a, before, r, i)),
    a.remedies.length === 0 && nothing(a),
    note(["Each figure is from a replay of the cell's ops on the dry backend.", ...a.notes].join(" ")),
  ];
}

/** @param {State} s */
export function show(s) {
  if (!s.running && s.graph.run !== 0) question.ask({ run: s.graph.run }, s.serial);
  update(byId("advice"), ...contents(s));
}

/** @param {Thing} thing */
export function reveal(thing) {
  if (thing.kind === "remedy") requestAnimationFrame(() => byId("advice").querySelector('[data-mark="selected"]')?.scrollIntoView({ block: "nearest" }));
}
