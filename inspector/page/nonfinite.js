// Where an open tensor's NaNs and infinities are, and the lines that made them.

import { html } from "./dom.js";
import { announce } from "./parts.js";
import { select } from "./selection.js";
import { Question } from "./session.js";
import { coloured, lineThing, textAt } from "./source.js";

/** @import { Detail, Finding, Subject } from "./looks.js" */

/** @param {string} at */
function line(at) {
  const text = textAt(at);
  return html("button", { class: "line", title: `Select line ${at}`, onclick: () => select(lineThing(at)) }, html("i", {}, at), text && html("code", {}, ...coloured(text)));
}

/** @param {Finding} found */
const isInfinity = (found) => found.value !== "NaN";

export class Finder {
  /** @type {Finding | null} the one that was last jumped to */
  #current = null;
  #tensor = "";
  /** @type {Question<Detail>} */
  #search = new Question("tensor");
  /** Numbers the searches, so that each answer is jumped to once. */
  #asked = 0;
  #answered = 0;

  /** @param {(index: number[]) => void} jump shows an element */
  constructor(jump) {
    this.jump = jump;
  }

  /** @param {Finding} found */
  go(found) {
    this.#current = found;
    this.jump(found.index);
  }

  /** @type {(subject: Subject, after: Finding) => void} */
  #next({ tensor, running }, after) {
    const look = JSON.stringify({ search: { infinity: isInfinity(after), after: after.index }, patient: running });
    this.#search.ask({ name: tensor.name, look, search: ++this.#asked }, 0);
  }

  /**
   * Follows a search that has been answered.
   * @param {Subject} subject
   */
  follow({ tensor, version, running }) {
    const key = JSON.stringify([tensor.name, running || version]);
    if (key !== this.#tensor) this.#current = null;
    this.#tensor = key;
    const { asked, answer, problem } = this.#search;
    if (asked.search !== this.#asked || this.#answered === this.#asked) return;
    this.#answered = this.#asked;
    const found = answer?.found;
    if (!found) announce(problem || answer?.unavailable || "It has no more of them.");
    else if (asked.name === tensor.name) queueMicrotask(() => this.go(found));
  }

  /** @type {(subject: Subject, detail: Detail) => HTMLElement | false} */
  draw(subject, { nans = [], infinities = [], statistics }) {
    const ofInfinities = this.#current ? isInfinity(this.#current) : nans.length === 0;
    const [first, ...others] = ofInfinities ? infinities : nans;
    if (!first || !statistics) return false;
    const found = this.#current ?? first;
    const name = ofInfinities ? "Inf" : "NaN";
    const total = ofInfinities ? statistics.positive_inf + statistics.negative_inf : statistics.nan;
    const lines = new Set([found.origin.at, found.origin.infinity?.at].filter((at) => at !== undefined));
    const elsewhere = [first, ...others].filter(({ origin }) => origin.at && (origin.at !== found.origin.at || origin.op !== found.origin.op));
    const other = (/** @type {Finding} */ f) =>
      html("button", { class: "small", title: f.text, onclick: () => this.go(f) }, `${f.origin.kind === "data" ? "data" : f.origin.op} at ${f.origin.at}`);
    return html(
      "div",
      { id: "origin", "data-meant": ofInfinities && found.origin.kind === "literal" },
      html("p", { role: "status" }, found.text),
      ...[...lines].map(line),
      html(
        "div",
        { class: "toolbar" },
        html("button", { class: "small", onclick: () => this.go(first) }, `First ${name}`),
        total > 1 && html("button", { class: "small", onclick: () => this.#next(subject, found) }, `Next ${name}`),
        elsewhere.length > 0 && html("span", { class: "note" }, "Others come from"),
        ...elsewhere.map(other),
      ),
    );
  }
}
