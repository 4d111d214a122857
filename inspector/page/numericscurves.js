// The curves of the Numerics view: small charts over steps, of one module and of the loss.

import { html, svg } from "./dom.js";
import { count } from "./format.js";
import { curve, logScale, numberOf, share, size } from "./numericsdata.js";

/** @import { Module, Numerics, Quantity } from "./numericsdata.js" */

/**
 * @typedef {{label: string, values: number[], colour: string, faint?: boolean}} Line
 * @typedef {{low: number, high: number, place: (x: number) => number}} Scale
 */

/** The most points that each get a dot. */
const MAX_DOTS = 24;

/**
 * Draws lines in a box of any size. A step at which something is not finite is shaded until the next.
 * @type {(steps: number[], lines: Line[], broken: boolean[], scale: Scale) => SVGElement}
 */
function plot(steps, lines, broken, scale) {
  const [first, last] = [steps[0], steps[steps.length - 1]];
  const x = (/** @type {number} */ i) => (last > first ? (100 * (steps[i] - first)) / (last - first) : 50);
  const y = (/** @type {number} */ value) => 100 - 100 * Math.max(scale.place(value), 0);
  const shades = steps.flatMap((_, i) => {
    const width = Math.max(i + 1 < steps.length ? x(i + 1) - x(i) : 0, 1);
    return broken[i] ? [`M${x(i).toFixed(2)} 0h${width.toFixed(2)}v100h-${width.toFixed(2)}z`] : [];
  });
  const paths = lines.flatMap(({ values, colour, faint }) => {
    const points = values.flatMap((value, i) => (Number.isNaN(value) ? [] : [`${x(i).toFixed(2)} ${y(value).toFixed(2)}`]));
    if (points.length === 0) return [];
    const style = `stroke: var(--${colour})`;
    const dots = points.length <= MAX_DOTS && svg("path", { class: faint ? "dots faint" : "dots", style, d: points.map((p) => `M${p}h0`).join("") });
    return [svg("path", { class: faint ? "faint" : "", style, d: "M" + points.join("L") }), dots];
  });
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, svg("path", { class: "broken", d: shades.join("") }), ...paths);
}

/** @type {(title: string, steps: number[], lines: Line[], broken: boolean[], isShare?: boolean) => HTMLElement | false} */
function chart(title, steps, all, broken, isShare = false) {
  const lines = all.filter((line) => line.values.some((x) => !Number.isNaN(x)));
  if (lines.length === 0 && !broken.includes(true)) return false;
  const scale = isShare ? { low: 0, high: 1, place: (/** @type {number} */ x) => x } : logScale(lines.flatMap((line) => line.values));
  const write = isShare ? share : size;
  const latest = (/** @type {Line} */ line) => (broken[broken.length - 1] && !isShare ? "NaN" : write(line.values.filter((x) => !Number.isNaN(x)).pop() ?? NaN));
  const entry = (/** @type {Line} */ line) =>
    html("li", { class: line.faint ? "faint" : "", style: `--kind: var(--${line.colour})` }, line.label, html("b", {}, latest(line)));
  return html(
    "figure",
    { "aria-label": title },
    html("figcaption", {}, title),
    html("div", { class: "ends" }, html("span", {}, write(scale.high)), html("span", {}, write(scale.low))),
    plot(steps, lines, broken, scale),
    html("div", { class: "steps" }, html("span", {}, count(steps[0])), html("span", {}, count(steps[steps.length - 1]))),
    html("ul", {}, ...lines.map(entry)),
  );
}

/**
 * @param {Numerics} n
 * @param {Module} m
 */
export function moduleCharts(n, m) {
  const steps = n.samples.map((s) => s.step);
  const broken = (/** @type {Quantity} */ quantity) => curve(n, m, quantity, "non_finite").map((x) => x > 0);
  /** @type {(label: string, quantity: Quantity, colour: string) => Line} */
  const rms = (label, quantity, colour) => ({ label, colour, values: curve(n, m, quantity, "rms") });
  /** @type {(quantity: Quantity, colour: string) => Line} */
  const largest = (quantity, colour) => ({ label: "largest", colour, faint: true, values: curve(n, m, quantity, "largest") });
  /** @type {(label: string, quantity: Quantity, colour: string) => Line} */
  const zeros = (label, quantity, colour) => ({ label, colour, values: curve(n, m, quantity, "zeros") });
  return html(
    "div",
    { class: "curves" },
    chart("Output", steps, [rms("RMS", "activations", "blue"), largest("activations", "blue")], broken("activations")),
    chart("Gradient", steps, [rms("of output", "gradients", "green"), rms("of weights", "weight_gradients", "teal")], broken("gradients")),
    chart("Weights", steps, [rms("RMS", "weights", "orange"), rms("update", "updates", "purple")], broken("weights")),
    chart("Zeros", steps, [zeros("in output", "activations", "blue"), zeros("in gradient", "gradients", "green")], broken("activations"), true),
  );
}

/** @param {Numerics} n */
export function lossChart({ loss }) {
  const values = loss.steps.map((_, i) => numberOf(loss.values[i]));
  const finite = values.filter((x) => !Number.isNaN(x));
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const scale = low > 0 && high > 10 * low ? logScale(finite) : { low, high, place: (/** @type {number} */ x) => (high > low ? (x - low) / (high - low) : 0.5) };
  return html("div", { class: "loss", role: "img", "aria-label": "The loss over steps" }, plot(loss.steps, [{ label: "loss", colour: "blue", values }], values.map(Number.isNaN), scale));
}
