// The cells' source, with each line's share of the device's time beside it.

import { byId, html, update } from "./dom.js";
import { lineFacts, lineSections } from "./flow.js";
import { markOf, marksVersion, selectable, selected } from "./selection.js";
import { Question } from "./session.js";

/** @import { Source, State } from "./state.js" */
/** @import { Thing } from "./selection.js" */

const KEYWORDS = "break|case|chan|const|continue|default|defer|else|for|func|go|if|import|interface|map|package|range|return|select|struct|switch|type|var";
const PYTHON_KEYWORDS = "and|as|assert|class|def|elif|else|for|from|if|import|in|is|lambda|not|or|return|while|with|yield";

/** @type {(comment: string, keywords: string) => RegExp} */
const tokens = (comment, keywords) => new RegExp(String.raw`(${comment}.*)|("(?:[^"\\]|\\.)*")|(^%+\w+|\b(?:${keywords})\b)|(\b\d[\w.]*)`, "g");

const [GO, PYTHON] = [tokens("//", KEYWORDS), tokens("#", PYTHON_KEYWORDS)];

/**
 * Reports whether a file is an exported program's, of which only the lines that ran are known.
 * @param {string} name
 */
const isPython = (name) => name.endsWith(".py");

/** @type {State} */
let state;
/** @type {Map<string, {share: number, facts: [string, string][]}>} */
let costs = new Map();
/** @type {unknown[]} what is on the page */
let drawn = [];

/** @type {Question<Source[]>} */
const sources = new Question("sources");

/** @param {string} line */
export function coloured(line, language = GO) {
  const pieces = [];
  let end = 0;
  for (const match of line.matchAll(language)) {
    const kind = ["comment", "string", "keyword", "literal"][match.slice(1).findIndex(Boolean)];
    pieces.push(line.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, line.slice(end)];
}

/** @param {string} at as "[3]:2" */
export function textAt(at) {
  const colon = at.lastIndexOf(":");
  return sources.answer?.find((s) => s.name === at.slice(0, colon))?.text.split("\n")[Number(at.slice(colon + 1)) - 1]?.trim();
}

/** @type {(at: string) => Thing} */
export const lineThing = (at) => ({
  kind: "line",
  id: at,
  title: at,
  sites: [{ at }],
  facts: () => costs.get(at)?.facts ?? lineFacts(at),
  sections: () => lineSections(at),
});

/** @param {Source} source */
function cell({ name, text, omitted }) {
  const lines = text.trimEnd().split("\n").map((line, i) => {
    if (!line && isPython(name)) return null;
    const at = `${name}:${i + 1}`;
    const share = costs.get(at)?.share;
    return html(
      "li",
      { ...selectable(lineThing(at)), "data-at": at, style: share ? `--share: ${Math.max(6, Math.round(100 * share))}%` : undefined },
      html("i", {}, String(i + 1)),
      html("code", {}, ...coloured(line, isPython(name) ? PYTHON : GO)),
    );
  });
  const running = state.running && state.cell === name;
  return html(
    "article",
    { class: running ? "running" : "" },
    html("h3", {}, name, running && html("span", {}, "running")),
    html("ol", {}, ...lines),
    omitted && html("p", { class: "note" }, "The rest is too long to show."),
  );
}

/**
 * @param {State} s
 * @param {typeof costs} byLine
 */
export function show(s, byLine) {
  [state, costs] = [s, byLine];
  sources.ask({}, s.serial);
  const shares = [...costs].map(([at, { share }]) => at + Math.round(100 * share)).join();
  const [before, now] = [drawn, [sources.answer, selected(), s.running, shares, marksVersion()]];
  if (!sources.answer || now.every((part, i) => part === before[i])) return;
  drawn = now;
  const list = byId("cells");
  const following = list.scrollHeight - list.scrollTop - list.clientHeight < 40;
  update(list, ...(sources.answer.length ? sources.answer.map(cell) : [html("p", { class: "note" }, "Cells appear here as they run.")]));
  const thing = selected();
  if (thing && thing !== before[1]) {
    const own = thing.kind === "line" && markOf(thing);
    const made = thing.sites?.at(-1)?.at;
    const marked = [...list.querySelectorAll(own ? '[data-mark="selected"]' : "[data-mark]")];
    (marked.find((li) => li.getAttribute("data-at") === made) ?? marked[0])?.scrollIntoView({ block: own ? "nearest" : "center" });
  } else if (following && sources.answer !== before[0]) list.scrollTop = list.scrollHeight;
}
