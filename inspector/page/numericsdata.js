// The report of %numerics as the page reads it, and the scales and words that its map and curves share.

import { moduleName } from "./format.js";

/**
 * A curve has an entry for each sample, which is no number where nothing is known.
 * @typedef {unknown[]} Curve
 * @typedef {{rms: Curve, largest: Curve, zeros: Curve, non_finite: Curve}} Statistics
 * @typedef {"activations" | "gradients" | "weights" | "weight_gradients" | "updates"} Quantity
 * @typedef {{module: string, module_types: string} & Partial<Record<Quantity, Statistics>>} Module
 * @typedef {{step: number, cell: string, partial: boolean}} Sample
 */

/**
 * @typedef {object} Fault
 * @property {string} kind
 * @property {string} module is empty for a fault in the loss
 * @property {string} module_types
 * @property {Quantity} quantity
 * @property {string} evidence
 * @property {string} at
 * @property {number} step
 * @property {number} last_step
 * @property {boolean} over
 */

/**
 * @typedef {object} Numerics
 * @property {boolean} on
 * @property {boolean} shapes_only
 * @property {number} steps
 * @property {number} interval
 * @property {Fault[]} faults
 * @property {Sample[]} samples
 * @property {Module[]} modules
 * @property {boolean} omitted
 * @property {{steps: number[], values: Curve}} loss
 */

/** @type {(entry: unknown) => number} */
export const numberOf = (entry) => (typeof entry === "number" ? entry : NaN);

/**
 * Returns a number or NaN for each sample.
 * @type {(n: Numerics, m: Module, quantity: Quantity, figure: keyof Statistics) => number[]}
 */
export const curve = (n, m, quantity, figure) => n.samples.map((_, i) => numberOf(m[quantity]?.[figure]?.[i]));

/**
 * Returns the RMS of each update over that of the weights.
 * @type {(n: Numerics, m: Module) => number[]}
 */
export function updateShare(n, m) {
  const weights = curve(n, m, "weights", "rms");
  return curve(n, m, "updates", "rms").map((update, i) => (weights[i] > 0 ? update / weights[i] : NaN));
}

/** The least ratio of a logarithmic scale's ends, so that noise does not fill it. */
const MIN_RANGE = 10;

/** The greatest ratio of a heat map's ends to its median, so that a run which diverges does not flatten the rest. */
export const MAP_REACH = 1e5;

/**
 * Returns a scale for the positive numbers among some. It places those within reach of their median from 0 to 1.
 * @param {number[]} numbers
 */
export function logScale(numbers, reach = Infinity) {
  const positive = Float64Array.from(numbers.filter((x) => x > 0)).sort();
  const median = positive[positive.length >> 1] ?? 1;
  const least = Math.max(positive[0] ?? 1, median / reach);
  const greatest = Math.min(positive.at(-1) ?? 1, median * reach);
  const widen = Math.sqrt(Math.max((MIN_RANGE * least) / greatest, 1));
  const [low, high] = [least / widen, greatest * widen];
  return { low, high, place: (/** @type {number} */ x) => Math.log(x / low) / Math.log(high / low) };
}

/**
 * Writes a size with up to three digits, and NaN as nothing.
 * @param {number} x
 */
export function size(x) {
  if (Number.isNaN(x)) return "";
  const plain = x === 0 || (Math.abs(x) >= 1e-3 && Math.abs(x) < 1e4);
  return plain ? String(Number(x.toPrecision(3))) : Number(x.toPrecision(2)).toExponential().replace("+", "");
}

/**
 * Writes a share, and never rounds it to none or to all.
 * @param {number} x
 */
export function share(x) {
  if (Number.isNaN(x)) return "";
  if (x > 0 && x < 0.005) return "<1%";
  return x >= 0.995 && x < 1 ? ">99%" : `${Math.round(100 * x)}%`;
}

/** @param {{module: string, module_types: string}} m */
export const nameOf = (m) => (m.module ? moduleName(m.module, m.module_types) : "the loss");

/** @param {Module} m */
export const typeOf = (m) => nameOf(m).slice(m.module.length).trim();
