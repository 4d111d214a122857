// The Cache view: the tiers, their entries, and why each compile was needed.

import { byId, html, update } from "./dom.js";
import { bytes, count, percent, seconds, shortKey, some } from "./format.js";
import { announce, card, empty, figure, figures, meter, note, table } from "./parts.js";
import { Question, post } from "./session.js";

/** @import { Entry, Listing, Miss, State, Tier } from "./state.js" */
/** @import { Thing } from "./selection.js" */

const PARTS = /** @type {const} */ (["structure", "dims", "options"]);

/** @type {State} */
let state;
let tier = "memory";

/** @type {Question<Listing>} */
const listing = new Question("cache");

/** Other processes share the folders, so those are listed again at this interval while the view is open. */
const RELIST_MS = 2000;
let listings = 0;

/**
 * The rows as they were when Evict was clicked. They stay until the pointer has left them, so that a
 * second click does not land on another entry.
 * @type {{entries: Entry[], evicted: Set<string>} | null}
 */
let held = null;

function release() {
  if (!held) return;
  held = null;
  show(state);
}

/** @type {(s: State, key: string, at: string) => import("./selection.js").Site[]} */
const sitesOf = (s, key, at) => s.graph.programs.find((p) => p.key === key)?.sites ?? [{ at }];

/** @type {(s: State, e: Entry) => Thing} */
const entryThing = (s, e) => ({
  kind: "cache entry",
  id: e.key,
  key: e.key,
  title: `${shortKey(e.key)} · ${e.summary}`,
  sites: sitesOf(s, e.key, e.made_at),
  facts: () => [
    ["compiled for", s.cache.misses.find((m) => m.key === e.key)?.reason],
    ["signature", e.signature],
    ["hits", count(e.hits)],
    ["compile time", `${seconds(e.compile_seconds)}, measured`],
    ["size", bytes(e.bytes)],
    ...PARTS.map((part) => /** @type {[string, string]} */ ([part, e.parts[part]])),
  ],
});

/** @type {(s: State, m: Miss, age: number) => Thing} */
function missThing(s, m, age) {
  const [own, nearest] = [m.key, m.nearest].map((key) => s.cache.entries.find((e) => e.key === key));
  const compared = (/** @type {(typeof PARTS)[number]} */ part) => {
    const [was, is] = [nearest?.parts[part], own?.parts[part]];
    return /** @type {[string, string | undefined]} */ ([part, was && is && (was === is ? "the same" : `${was} → ${is}`)]);
  };
  return {
    kind: "miss",
    id: `${m.key} ${s.cache.compiles - age}`,
    key: m.key,
    title: m.reason,
    sites: sitesOf(s, m.key, m.at),
    facts: () => [
      ["key", shortKey(m.key)],
      ["nearest key", shortKey(m.nearest)],
      ...PARTS.map(compared),
      ["was", nearest?.signature],
      ["is", own?.signature],
    ],
  };
}

/** @param {State} s */
export const things = (s) => s.cache.entries.map((e) => entryThing(s, e));

/** @param {string} key one entry's, or "all" */
async function evict(key) {
  if (key === "all" && !confirm(`Remove every entry of the ${tier} tier? Each is compiled again when it is next needed.`)) return;
  try {
    await post("evict", { key, tier });
    announce(key === "all" ? `Emptied the ${tier} tier.` : `Evicted ${shortKey(key)} from the ${tier} tier.`);
  } catch (error) {
    held?.evicted.delete(key);
    announce(error);
  }
}

/** @param {Tier} t */
function tierButton(t) {
  const stored = listing.answer?.tiers.find((s) => s.name === t.name);
  const problem = t.problem || stored?.problem;
  const onclick = () => {
    tier = t.name;
    held = null;
    show(state);
  };
  return html(
    "button",
    { class: "tier", "aria-pressed": t.name === tier, disabled: !t.on || (!state.live && t.name !== "memory"), onclick },
    html("b", {}, t.name, html("span", {}, t.on ? some(state.cache.hits[t.name], "hit") : "off")),
    meter((stored?.bytes ?? 0) / t.limit_bytes, "variable"),
    html("span", {}, t.on && stored ? `${some(stored.entries, "entry", "entries")} · ${bytes(stored.bytes)} of ${bytes(t.limit_bytes)}` : "–"),
    html("small", { class: problem ? "failed" : "", title: problem || t.path }, problem || t.path || (t.on ? "this process" : "–")),
  );
}

/** @param {State} s */
function entries(s) {
  const inMemory = tier === "memory";
  const all = held?.entries ?? (inMemory ? s.cache.entries : (listing.answer?.entries ?? []).filter((e) => e.tier === tier));
  const rows = all.map((e) => ({ ...e, thing: entryThing(s, e) }));
  const button = (/** @type {Entry} */ e) => {
    if (held?.evicted.has(e.key)) return html("button", { class: "small evicted", disabled: true }, "Evicted");
    const onclick = (/** @type {MouseEvent} */ event) => {
      event.stopPropagation();
      const byPointer = event.detail > 0;
      if (byPointer) {
        held ??= { entries: all, evicted: new Set() };
        held.evicted.add(e.key);
        show(state);
      }
      evict(e.key);
    };
    return s.live && html("button", { class: "small", tabindex: -1, "data-remove": true, "aria-label": `Evict ${shortKey(e.key)}`, onclick }, "Evict");
  };
  const total = inMemory ? s.entries : listing.answer?.tiers.find((t) => t.name === tier)?.entries;
  return card(
    "entries",
    [`Entries in the ${tier} tier`, s.live && rows.length > 0 && html("button", { class: "small", onclick: () => evict("all") }, "Evict all")],
    rows.length === 0
      ? note(listing.problem || "It is empty.")
      : table(
          [
            ["key", "code", (e) => (held?.evicted.has(e.key) ? "–".repeat(shortKey(e.key).length) : shortKey(e.key))],
            ["ops", "code wide", (e) => e.summary],
            [inMemory ? "origin" : "state", "", (e) => e.origin ?? e.state],
            ["hits", "number", (e) => count(e.hits)],
            ["size", "number", (e) => bytes(e.bytes)],
            ["compile", "number", (e) => seconds(e.compile_seconds)],
            ["made at", "code", (e) => e.made_at],
            ["", "number", button],
          ],
          rows,
          total,
        ),
  );
}

/**
 * Shows a key as its three parts, with the one that differs from the nearest key's lit.
 * @param {Miss} m
 */
function difference(m) {
  if (!PARTS.some((part) => part === m.part)) return html("span", { class: "key" }, html("i", {}, m.part));
  return html("span", { class: "key" }, ...PARTS.map((part) => html(part === m.part ? "b" : "i", {}, part)));
}

/** @param {State} s */
export function show(s) {
  state = s;
  if (byId("cache").hidden) return;
  const { cache } = s;
  // To list the folders is slow, so it waits for the cell to end.
  if (s.live) listing.ask({}, [s.serial, s.changes, listings]);
  const hits = Object.values(cache.hits).reduce((a, b) => a + b);
  const misses = cache.misses.map((m, age) => ({ ...m, thing: missThing(s, m, age) }));
  update(
    byId("cache"),
    figures(
      figure(count(cache.compiles), cache.compiles === 1 ? "compile" : "compiles"),
      figure(count(hits), hits === 1 ? "hit" : "hits"),
      figure(hits + cache.compiles > 0 ? percent(hits / (hits + cache.compiles)) : "–", "hit rate"),
      figure(seconds(cache.saved_seconds), "of compiling saved", "measured"),
    ),
    html("div", { class: "tiers" }, ...cache.tiers.map(tierButton)),
    entries(s),
    card(
      "misses",
      ["Misses", note("each against the nearest key, newest first")],
      misses.length === 0
        ? empty("Nothing has been compiled", "When a graph is not in the cache, this says which part of its key was new.")
        : table(
            [
              ["key", "code", (m) => shortKey(m.key)],
              ["nearest", "code", (m) => shortKey(m.nearest) || "–"],
              ["differs in", "", difference],
              ["reason", "wide", (m) => m.reason],
            ],
            misses,
            cache.compiles,
          ),
    ),
  );
}

addEventListener("pointermove", (event) => {
  if (!(/** @type {Element} */ (event.target).closest?.("#entries .scroll"))) release();
});
addEventListener("keydown", release);

setInterval(() => {
  if (!state?.live || state.running || document.hidden || byId("cache").hidden) return;
  listings++;
  show(state);
}, RELIST_MS);
