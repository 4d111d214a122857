// Charts of HBM in use: over the session, and from kernel to kernel inside one launch.

import { html, svg } from "./dom.js";
import { bytes } from "./format.js";
import { PEAK_NODE, REFUSED_NODE } from "./moments.js";
import { selected } from "./selection.js";

/** @import { When } from "./moments.js" */
/** @import { Cell, Moment, Point, Refusal, State } from "./state.js" */

const LEFT = 62;
/** The baseline of the cells' names. */
const LABELS = 13;
/** The width of a refusal's bar, where its cell has room. */
const REFUSAL = 9;

/** @typedef {{x: number, width: number, high: number, low: number, marked: boolean, refused?: Refusal}} Column */

/**
 * @param {Column[]} columns
 * @param {{width: number, top: number, bottom: number, most: number, chosen: number, label: string}} frame
 * @param {(column: number) => void} choose
 * @param {{behind?: SVGElement[], before?: SVGElement[]}} [layers]
 */
function chart(columns, { width, top, bottom, most, chosen, label }, choose, { behind = [], before = [] } = {}) {
  const y = (/** @type {number} */ n) => (bottom - ((bottom - top) * n) / most).toFixed(1);
  const across = (/** @type {Column} */ c) => `H${(c.x + c.width).toFixed(1)}`;
  const outline = (/** @type {"high" | "low"} */ edge) => columns.map((c) => `V${y(c[edge])}${across(c)}`).join("");
  const line = columns.map((c) => (c.refused ? `m${c.width} 0` : `V${y(c.high)}${across(c)}`)).join("");
  const area = (/** @type {"high" | "low"} */ edge) => svg("path", { class: edge, d: `M${LEFT} ${bottom}${outline(edge)}V${bottom}` });
  const marks = columns.filter((c) => c.marked).map((c) => `M${c.x} ${bottom}V${y(c.high)}h${Math.max(c.width, 1.5)}V${bottom}`);

  const grid = [];
  for (let n = 0, gap = 2 ** Math.ceil(Math.log2((most * 24) / (bottom - top))); n <= most; n += gap) {
    grid.push(svg("path", { class: "grid", d: `M${LEFT} ${y(n)}H${width}` }), svg("text", { class: "tick", x: LEFT - 6, y: y(n) }, n ? bytes(n) : "0"));
  }
  const at = columns[chosen];
  const reached = at?.refused?.bytes ?? at?.high;
  const point = (/** @type {PointerEvent} */ event) => {
    const x = event.clientX - /** @type {Element} */ (event.currentTarget).getBoundingClientRect().x;
    const column = columns.findLastIndex((c, i) => i === 0 || c.x <= x);
    if (event.buttons === 1 && column >= 0) choose(column);
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const from = at ? chosen : columns.length;
    const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: Infinity }[event.key];
    if (to === undefined || columns.length === 0) return;
    event.preventDefault();
    choose(Math.max(0, Math.min(columns.length - 1, to)));
  };
  const slider = { role: "slider", "aria-label": label, "aria-valuemin": 0, "aria-valuemax": columns.length - 1, "aria-valuenow": chosen };
  return html(
    "div",
    { class: "chart", tabindex: 0, ...slider, "aria-valuetext": at && bytes(reached), onpointerdown: point, onpointermove: point, onkeydown },
    svg(
      "svg",
      { width, height: bottom + 8 },
      svg("g", {}, ...behind),
      svg("g", {}, ...grid),
      area("high"),
      area("low"),
      svg("path", { class: "marked", d: marks.join("") }),
      svg("path", { class: "edge", d: `M${LEFT} ${bottom}${line}` }),
      svg("g", {}, ...before),
      at && svg("path", { class: "cursor", d: `M${at.x + at.width / 2} ${top}V${bottom}` }),
      at && svg("circle", { class: "cursor", cx: at.x + at.width / 2, cy: y(Math.min(reached, most)), r: 4 }),
    ),
  );
}

/**
 * Gives a cell a column for each of its points, and after the point of a refusal one for that.
 * @type {(cell: Cell & {points: Point[]}, left: number, span: number, marked: (p: Point) => boolean) => (Column & {when: When})[]}
 */
function columnsOf({ points, refused }, left, span, marked) {
  const bar = refused ? Math.min(REFUSAL, span / 2) : 0;
  const each = (span - bar) / points.length;
  const last = refused ? points.findIndex((p) => p.last_step >= refused.step) : -1;
  return points.flatMap((p, i) => {
    const x = left + i * each + (i > last ? bar : 0);
    const column = { x, width: each, high: p.bytes, low: p.low_bytes, marked: marked(p), when: { step: p.step, node: PEAK_NODE } };
    if (!refused || i !== last) return [column];
    return [column, { x: x + each, width: bar, high: 0, low: 0, marked: false, refused, when: { step: refused.step, node: REFUSED_NODE } }];
  });
}

/** @param {Refusal} r */
export const refusalText = (r) => `${r.shape} at ${r.at} would have exceeded the ${bytes(r.capacity_bytes)} of ${r.device} by ${bytes(r.bytes - r.capacity_bytes)}`;

/**
 * Draws what was in use at a refusal, and above that what was wanted.
 * @type {(column: Column, r: Refusal, y: (bytes: number) => number, label?: string) => SVGElement}
 */
function refusalBar({ x, width }, r, y, label) {
  const top = y(r.bytes);
  const middle = Math.min(Math.max(y(r.bytes - r.wanted_bytes), top + 4), y(0));
  const onLeft = x - LEFT > 6 * (label?.length ?? 0) + 10;
  return svg(
    "g",
    { class: "refusal" },
    svg("title", {}, refusalText(r)),
    svg("rect", { class: "held", x, y: middle, width, height: y(0) - middle }),
    svg("rect", { class: "wanted", x, y: top, width, height: middle - top }),
    label && svg("text", { class: "refused", "text-anchor": onLeft ? "end" : "start", x: onLeft ? x - 5 : x + width + 5, y: Math.max(top - 4, LABELS + 12) }, label),
  );
}

/**
 * @param {State} s
 * @param {{width: number, toCapacity: boolean, cell?: Cell, place?: When, marked: (p: Point) => boolean}} options
 * @param {(when: When) => void} choose
 */
export function sessionChart({ timeline, hbm }, { width, toCapacity, cell: chosenCell, place, marked }, choose) {
  const [top, bottom] = [22, 126];
  const cells = timeline.cells.map((c) => ({ ...c, points: timeline.points.filter((p) => p.run === c.run) })).filter((c) => c.points.length);
  // A cell's width grows slowly with its steps, so that a loop does not squeeze out the rest.
  const weight = (/** @type {{points: Point[]}} */ c) => 2 + Math.log2(c.points.length);
  const unit = (width - LEFT) / cells.reduce((sum, c) => sum + weight(c), 0);
  // Only the chosen cell's refusal sets the scale, since one of gigabytes would flatten every other cell.
  const own = chosenCell?.refused;
  const highest = Math.max(1024, ...cells.map((c) => c.peak_bytes), own ? Math.min(own.bytes, 2 * own.capacity_bytes) : 0);
  const near = highest > hbm.capacity_bytes / 2;
  const most = 1.1 * (toCapacity || near ? Math.max(highest, hbm.capacity_bytes) : highest);
  const y = (/** @type {number} */ n) => bottom - (bottom - top) * Math.min(n / most, 1);

  /** @type {(Column & {when: When})[]} */
  const columns = [];
  const [behind, before] = /** @type {SVGElement[][]} */ ([[], []]);
  let [x, labelled, limit] = [LEFT, -Infinity, { x: LEFT, capacity: 0 }];
  for (const [i, cell] of cells.entries()) {
    const span = weight(cell) * unit;
    columns.push(...columnsOf(cell, x, span, marked));
    if (i % 2) behind.push(svg("rect", { class: "band", x, y: 0, width: span, height: bottom }));
    if (x + span / 2 - labelled > 7 * cell.name.length) {
      labelled = x + span / 2;
      behind.push(svg("text", { class: cell.run === chosenCell?.run ? "cell chosen" : "cell", x: labelled, y: LABELS }, cell.name));
    }
    const capacity = i === cells.length - 1 && !cell.refused ? hbm.capacity_bytes : cell.capacity_bytes;
    if (capacity <= most) before.push(svg("path", { class: "capacity", d: `M${x} ${y(capacity)}h${span}` }));
    if (capacity <= most && capacity !== limit.capacity) limit = { x, capacity };
    x += span;
  }
  const told = own ?? cells.findLast((c) => c.refused)?.refused;
  for (const column of columns) {
    const r = column.refused;
    if (r) before.push(refusalBar(column, r, y, r === told ? `${bytes(r.wanted_bytes)} refused on ${r.device}` : undefined));
  }
  if (limit.capacity) before.push(svg("text", { class: "limit", x: Math.min(limit.x + 4, width - 110), y: y(limit.capacity) + 12 }, `capacity ${bytes(limit.capacity)}`));

  const point = place && timeline.points.find((p) => p.last_step >= place.step);
  const wanted = place?.node === REFUSED_NODE ? place : { step: point?.step, node: PEAK_NODE };
  const chosen = columns.findIndex((c) => c.when.step === wanted.step && c.when.node === wanted.node);
  return chart(columns, { width, top, bottom, most, chosen, label: "HBM over the session" }, (i) => choose(columns[i].when), { behind, before });
}

/** @type {(m: Moment, node: number, width: number, choose: (node: number) => void) => HTMLElement} */
export function launchChart(m, node, width, choose) {
  const each = (width - LEFT) / m.kernel_bytes.length;
  const kernels = new Set(selected()?.key === m.key ? selected()?.kernels : []);
  const columns = m.kernel_bytes.map((high, i) => ({ x: LEFT + i * each, width: each, high, low: 0, marked: kernels.has(m.first_node + i) }));
  const most = 1.06 * m.kernel_bytes.reduce((a, b) => Math.max(a, b), 1024);
  return chart(columns, { width, top: 6, bottom: 52, most, chosen: node - m.first_node, label: "HBM inside the launch" }, (i) => choose(m.first_node + i));
}
