// The Plan view, which a report of gotpu fit opens on: the verdict, and the plans side by side.

import { byId, html, update } from "./dom.js";
import { bytes, count, percent, seconds, some } from "./format.js";
import { announce, card, figure, figures, note, swatch } from "./parts.js";

/**
 * @typedef {object} Way is one way to run the model
 * @property {string} [command]
 * @property {string} chip
 * @property {boolean} fits
 * @property {number} peak_bytes
 * @property {number} capacity_bytes
 * @property {number} step_seconds
 * @property {{low: number, high: number}} step_range
 * @property {number} [tokens_per_second]
 * @property {number} [nominal_mfu]
 * @property {{sequences: number, first_token_seconds: number, token_seconds: number}} [serving]
 * @property {{kind: string, padded_bytes: number}[] | null} kinds
 * @property {Record<string, number>} parts
 * @property {{task: string, devices: number, slice?: string, slices?: number}} assumptions
 */

/**
 * @typedef {object} Findings
 * @property {string} model
 * @property {string} description
 * @property {Way[]} [plans]
 * @property {{name: string, values: string[]}[]} rows compares the run as it was asked with each plan
 * @property {{name: string, values: string[]}[]} assumed
 * @property {string[]} findings
 */

/** @typedef {Way & Findings} Plan */

/** The colour of each kind of buffer, and of each part of a step. */
const COLOURS = /** @type {Record<string, string>} */ ({
  "optimiser state": "launch",
  "KV cache": "launch",
  "saved for backward": "variable",
  matmuls: "matmul",
  attention: "op",
  elementwise: "reduce",
  collectives: "launch",
});

/** @param {string} name */
const colourOf = (name) => COLOURS[name] ?? name;

/** @typedef {[name: string, amount: number][]} Shares */

/** @type {(way: Way) => Shares} */
const memoryOf = (way) => (way.kinds ?? []).map((u) => [u.kind, u.padded_bytes]);

/** @type {(way: Way) => Shares} */
const timeOf = (way) => Object.entries(way.parts).map(([name, spent]) => [name.replace("_seconds", ""), spent]);

/**
 * Returns a row of stacked bars on one scale, with a key to the shares that can be seen.
 * @param {string} name
 * @param {Way[]} ways
 * @param {(way: Way) => Shares} sharesOf
 * @param {(amount: number) => string} spell
 * @param {number} [limit] is marked on each bar
 */
function bars(name, ways, sharesOf, spell, limit = 0) {
  const totals = ways.map((way) => sharesOf(way).reduce((sum, [, amount]) => sum + amount, 0));
  const scale = Math.max(...totals, 1.04 * limit) || 1;
  const width = (/** @type {number} */ amount) => `${((100 * amount) / scale).toFixed(2)}%`;
  const seen = new Set(ways.flatMap((way, i) => sharesOf(way).flatMap(([part, amount]) => (amount > totals[i] / 100 ? [part] : []))));
  const order = [...seen];
  const bar = (/** @type {Way} */ way) =>
    html(
      "div",
      { class: "stack" },
      ...sharesOf(way)
        .filter(([part]) => seen.has(part))
        .sort(([a], [b]) => order.indexOf(a) - order.indexOf(b))
        .map(([part, amount]) => html("i", { "data-kind": colourOf(part), style: `width: ${width(amount)}`, title: `${part}: ${spell(amount)}` })),
      limit > 0 && html("b", { style: `left: ${width(limit)}`, title: `capacity: ${spell(limit)}` }),
    );
  const key = order.map((part) => swatch(colourOf(part), part));
  return [
    html("tr", { class: "bars" }, html("th", { scope: "row" }, name), ...ways.map((way) => html("td", {}, bar(way)))),
    html("tr", { class: "colours" }, html("td", {}), html("td", { colspan: ways.length }, ...key)),
  ];
}

/** @param {string} command */
async function copy(command) {
  try {
    await navigator.clipboard.writeText(command);
    announce("The command is copied.");
  } catch {
    announce(new Error("The browser does not let this page copy. Select the command instead."));
  }
}

/** @param {Plan} plan */
function comparison(plan) {
  const ways = [plan, ...(plan.plans ?? [])];
  const heading = (/** @type {Way} */ way, /** @type {number} */ i) =>
    html("th", { scope: "col" }, i === 0 ? "As asked" : `Plan ${i}`, html("span", { class: way.fits ? "tag fits" : "tag short" }, way.fits ? "fits" : "does not fit"));
  const row = (/** @type {Findings["rows"][number]} */ { name, values }) =>
    html("tr", {}, html("th", { scope: "row" }, name), ...values.map((value) => html("td", { class: value === values[0] ? "" : "differs" }, value || "—")));
  const command = (/** @type {Way} */ { command: text }) =>
    html("td", {}, text && html("code", {}, ...text.split(/(?<= )/).map((word) => html("span", {}, word))), text && html("button", { class: "small", onclick: () => copy(text) }, "Copy"));
  return card(
    "plans",
    [ways.length > 1 ? "Plans that fit, the quickest first" : "This run"],
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, html("td", {}), ...ways.map(heading))),
      html(
        "tbody",
        {},
        ...bars("HBM", ways, memoryOf, bytes, plan.capacity_bytes),
        ...bars(plan.serving ? "prefill" : "time", ways, timeOf, seconds),
        ...plan.rows.map(row),
        ways.length > 1 && html("tr", { class: "commands" }, html("th", { scope: "row" }, "command"), ...ways.map(command)),
      ),
    ),
  );
}

/** @param {Plan} plan */
function verdict(plan) {
  const { task, devices, slice, slices } = plan.assumptions;
  const where = slice && !slices ? slice : some(devices, `${plan.chip} device`);
  const peak = figure(bytes(plan.peak_bytes), `peak, of ${bytes(plan.capacity_bytes)}`, "modelled");
  peak.classList.toggle("failed", !plan.fits);
  const { serving, step_range: range, tokens_per_second: rate, nominal_mfu: mfu } = plan;
  return html(
    "section",
    { id: "verdict", class: plan.fits ? "card fits" : "card short" },
    html("div", {}, html("h2", {}, `It ${plan.fits ? "fits" : "does not fit"} ${where} for ${task}`), note(`${plan.model}: ${plan.description}`)),
    figures(
      peak,
      !serving && figure(seconds(plan.step_seconds), `a step; likely ${seconds(range.low)} to ${seconds(range.high)}`),
      serving && figure(count(serving.sequences), "sequences at once"),
      serving && figure(seconds(serving.first_token_seconds), "to a first token"),
      rate !== undefined && figure(count(Number(rate.toPrecision(3))), "tokens a second"),
      mfu !== undefined && figure(percent(mfu), "utilisation"),
    ),
  );
}

/** @param {{plan?: Plan}} s */
export function show({ plan }) {
  if (!plan) return;
  const assumed = plan.assumed.flatMap(({ name, values }) => [html("dt", {}, name), html("dd", {}, values.join(", "))]);
  update(
    byId("plan"),
    verdict(plan),
    comparison(plan),
    html(
      "div",
      { class: "pair" },
      card("findings", ["Findings"], ...plan.findings.map((text) => html("p", {}, text)), note("The other views show the run as it was asked.")),
      card("assumed", ["Assumptions"], html("dl", {}, ...assumed)),
    ),
  );
}

/** Nothing in it can be selected. */
export const things = () => [];
