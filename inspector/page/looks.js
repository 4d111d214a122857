// Looks at a tensor's values, which outlast the moments in which it has none.

import { count, some } from "./format.js";
import { Question } from "./session.js";

/** @import { Tensor, TensorDetail } from "./state.js" */

/**
 * @typedef {{cell: string, step: number, writes: number}} When
 * @typedef {{kind: string, op?: string, at?: string, module?: string, presumed: boolean, infinity?: Origin}} Origin
 * @typedef {{index: number[], value: string, origin: Origin, text: string}} Finding
 * @typedef {Tensor & {moment: When}} Pin
 * @typedef {{from: Pin, changed: number, non_finite: number, max_abs: number, max_index: number[], rms: number,
 *   relative: number | string}} Difference
 * @typedef {TensorDetail & {moment: When, nans?: Finding[], infinities?: Finding[], found?: Finding, difference?: Difference}} Detail
 */

/**
 * What is being looked at. Its version changes whenever the values may have.
 * @typedef {{tensor: Tensor, version: unknown, running: boolean, minus?: Pin}} Subject
 */

/** @param {When} when */
export const spellMoment = ({ cell, step, writes }) => `step ${count(step)}` + (cell && ` of ${cell}`) + (writes > 0 ? `, after ${some(writes, "write")}` : "");

/** A weight in a fuse loop is pending for much of each step. Its last values stand in until it has others. */
export class Look {
  /** @type {Detail | null} the latest answer about the subject that had values */
  last = null;
  /** Why the latest answer had none. */
  problem = "";
  #subject = "";
  /** @type {Question<Detail>} */
  #question = new Question("tensor");

  /**
   * @param {Subject} subject
   * @param {object} look is a tensorinfo.Look
   */
  at({ tensor, version, running, minus }, look) {
    const subject = JSON.stringify([tensor.name, tensor.shape, minus]);
    const question = this.#question;
    if (subject !== this.#subject) this.last = null;
    this.#subject = subject;
    // The subject is in the query only to tell its answers from those about another.
    question.ask({ name: tensor.name, look: JSON.stringify({ ...look, minus_pin: !!minus, patient: running }), subject }, version);
    const answered = question.asked.subject === subject;
    const answer = answered ? question.answer : null;
    this.problem = answered ? question.problem || answer?.unavailable || "" : "";
    if (answer && !answer.unavailable && answer.shape === tensor.shape) this.last = answer;
    return this.last;
  }
}
