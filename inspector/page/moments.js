// What was in HBM at any kernel of any step. A server is asked for each moment. A report has no server, and
// far too many moments to hold, so it has every buffer's lifetime, and this follows profiler's Timeline.Moment.

import { Question, standalone } from "./session.js";

/** @import { Buffer, Cell, Group, Moment, Point, Usage } from "./state.js" */

/**
 * @typedef {{step: number, node: number}} When
 * @typedef {Buffer & {from: number, from_node: number, to: number, to_node: number}} Lifetime
 * @typedef {{first_node: number, peak_node: number, growth: number[], temporaries: Lifetime[]}} Plan
 * @typedef {{cells: Cell[], points: (Point & {node: number, plan: number})[], lifetimes?: Lifetime[], plans?: Plan[],
 *   refusals?: Moment[]}} DetailedTimeline
 */

/** These take the place of a node: the kernel of a launch at which most is in use, and the refusal of the step's cell. */
export const [PEAK_NODE, REFUSED_NODE] = [-1, -2];

/** @param {string} path */
const family = (path) => path.replace(/(?<=^|\.)\d+(?=\.|$)/g, "*");

/** @type {(a: string, b: string) => string} */
function pattern(a, b) {
  const others = b.split(".");
  return a.split(".").map((part, i) => (part === others[i] ? part : "*")).join(".");
}

/**
 * Returns what a group has in common with each of its buffers.
 * @param {Buffer & {count?: number}} b
 */
export function likeness(b) {
  const size = b.padded_bytes / (b.count ?? 1);
  const parts = [family(b.owner), b.kind, b.shape, size, b.made_at, family(b.module), b.module_types, b.replaced && "old", b.refused && "refused"];
  return parts.filter(Boolean).join(" ");
}

/**
 * Sums equal buffers, as the server does for all but a report's moments and a capture's of an earlier release.
 * @type {(buffers: Buffer[]) => Group[]}
 */
export function groupsOf(buffers) {
  const groups = [...Map.groupBy(buffers, likeness).values()].map((equal) => {
    const sum = (/** @type {"padded_bytes" | "unpadded_bytes" | "row_major_bytes"} */ field) => equal.reduce((n, b) => n + b[field], 0);
    return {
      ...equal[0],
      count: equal.length,
      owner: equal.map((b) => b.owner).reduce(pattern),
      module: equal.map((b) => b.module).reduce(pattern),
      op: [...new Set(equal.map((b) => b.op))].join(", "),
      padded_bytes: sum("padded_bytes"),
      unpadded_bytes: sum("unpadded_bytes"),
      row_major_bytes: sum("row_major_bytes"),
    };
  });
  return groups.sort((a, b) => b.padded_bytes - a.padded_bytes);
}

/** @type {(buffers: Buffer[]) => Usage[]} */
function kindsOf(buffers) {
  const kinds = [...Map.groupBy(buffers, (b) => b.kind)].map(([kind, all]) => ({
    kind,
    buffers: all.length,
    padded_bytes: all.reduce((n, b) => n + b.padded_bytes, 0),
    unpadded_bytes: all.reduce((n, b) => n + b.unpadded_bytes, 0),
  }));
  return kinds.sort((a, b) => b.padded_bytes - a.padded_bytes);
}

/** @type {(step: number, node: number) => (l: Lifetime) => boolean} */
const covers = (step, node) => (l) => (l.from < step || (l.from === step && l.from_node <= node)) && (step < l.to || (step === l.to && node <= l.to_node));

/** @type {(t: DetailedTimeline, when: When) => Moment | null} */
function momentOf(t, when) {
  const point = t.points.find((p) => p.last_step >= when.step) ?? t.points.at(-1);
  if (!point) return null;
  const refusal = when.node === REFUSED_NODE && t.refusals?.find((m) => m.run === point.run);
  if (refusal) return refusal;

  const plan = t.plans?.[point.plan];
  const first = plan?.first_node ?? 0;
  const node = !plan ? point.node : plan.growth[when.node - first] === undefined ? plan.peak_node : when.node;
  const before = point.bytes - Math.max(plan?.growth[plan.peak_node - first] ?? 0, 0);
  const kernelBytes = plan?.growth.map((growth) => before + growth) ?? [];
  const bytes = kernelBytes[node - first] ?? point.bytes;
  const buffers = [...(plan?.temporaries ?? []).filter(covers(0, node)), ...(t.lifetimes ?? []).filter(covers(point.step, node))];
  buffers.sort((a, b) => b.padded_bytes - a.padded_bytes || a.id - b.id || a.node - b.node);
  return {
    step: point.step,
    run: point.run,
    cell: t.cells.find((c) => c.run === point.run)?.name ?? "",
    at: point.at ?? "",
    key: point.key ?? "",
    node,
    bytes,
    buffers,
    groups: groupsOf(buffers),
    kinds: kindsOf(buffers),
    unlisted_bytes: Math.max(buffers.reduce((n, b) => n - b.padded_bytes, bytes), 0),
    kernel_bytes: kernelBytes,
    first_node: first,
  };
}

/** @type {Question<Moment>} */
const served = new Question("moment");
/** @type {Question<DetailedTimeline>} */
const saved = new Question("timeline");
/** @type {When & {moment: Moment | null}} */
let latest = { step: -1, node: PEAK_NODE, moment: null };

/**
 * Returns a moment. Until it has come from a server, the one before stands for it.
 * @param {When} when
 * @param {unknown} version asks again when it changes
 */
export function momentAt(when, version) {
  if (!standalone) {
    served.ask(when, version);
    return served.answer;
  }
  saved.ask({}, 0);
  if (saved.answer && (when.step !== latest.step || when.node !== latest.node)) latest = { ...when, moment: momentOf(saved.answer, when) };
  return latest.moment;
}

/**
 * Reports whether the moment that momentAt gives is still the one before.
 * @param {When} when
 */
export const isAwaited = (when) => (standalone ? !saved.answer : served.asked.step !== when.step || served.asked.node !== when.node);

/** Says why there is no moment, if that is known. */
export const problem = () => served.problem || saved.problem;
