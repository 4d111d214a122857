// A tensor's values: their histogram, and a heat map that can be sliced and zoomed down to each element.

import { html, svg } from "./dom.js";
import { count, sentence } from "./format.js";
import { Look, spellMoment } from "./looks.js";
import { note } from "./parts.js";

/** @import { Subject } from "./looks.js" */
/** @import { Slice, Statistics, Tensor, Window } from "./state.js" */

/** The most cells each way. At this size or less, the server spells each element exactly. */
const CELLS = 64;
/** A window of at most this many rows and columns is a table of values. */
const [ROWS, COLUMNS] = [12, 7];

/** @type {(x: number, digits?: number) => string} */
export function number(x, digits = 4) {
  const size = Math.abs(x);
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return x.toExponential(digits > 4 ? digits - 1 : 2);
  return Number.isInteger(x) ? String(x) : String(Number(x.toPrecision(digits)));
}

/**
 * Returns how many digits it takes to tell apart the numbers in a range.
 * @type {(low: number, high: number) => number}
 */
export function digitsFor(low, high) {
  const shared = Math.log10(Math.max(-low, high) / (high - low));
  return shared > 1.5 && low < high ? Math.min(Math.ceil(shared) + 3, 17) : 4;
}

/** @type {(h: Statistics["histogram"], width: number) => SVGElement} */
export function histogram({ low, high, counts }, width) {
  const [bottom, each, most] = [44, width / counts.length, Math.max(...counts)];
  const edge = (/** @type {number} */ i) => number(low * (1 - i / counts.length) + high * (i / counts.length), digitsFor(low, high));
  const bar = (/** @type {number} */ n, /** @type {number} */ i) => {
    const height = n && Math.max((bottom * n) / most, 1.5);
    const title = svg("title", {}, `${count(n)} from ${edge(i)} to ${edge(i + 1)}`);
    return svg("rect", { x: i * each, y: bottom - height, width: each - 1.5, height, rx: 1 }, title);
  };
  return svg(
    "svg",
    { class: "chart histogram", width, height: bottom + 18, role: "img", "aria-label": "Histogram" },
    ...counts.map(bar),
    svg("text", { y: bottom + 14 }, edge(0)),
    svg("text", { class: "tick", x: width, y: bottom + 10 }, edge(counts.length)),
  );
}

/**
 * Reports whether a slice's cells are all equal. The means of equal blocks may differ by rounding.
 * @param {Slice} s
 */
const isFlat = ({ min, max, row_step, column_step }) => max - min <= (row_step * column_step > 1 ? 1e-11 * Math.max(-min, max) : 0);

/**
 * Negative values are blue and positive ones orange, with the page's colour at zero. Values that all have one
 * sign take the whole of its ramp, however close together they are.
 * @type {(value: number | string, s: Slice, strongest: number) => string}
 */
function colour(value, s, strongest) {
  if (typeof value === "string") return "var(--fault)";
  const [least, most] = [Math.max(s.min, -s.max, 0), Math.max(-s.min, s.max)];
  const spread = least > 0 ? 0.08 + (0.92 * (Math.abs(value) - least)) / (most - least) : (Math.abs(value) / most) ** 0.75;
  const strength = isFlat(s) ? (value === 0 ? 0 : 0.5) : spread;
  return `color-mix(in srgb, var(${value < 0 ? "--blue" : "--orange"}) ${Math.round(strongest * strength)}%, var(--panel))`;
}

export class HeatMap {
  #tensor = "";
  /** @type {Window} */
  #window = { axes: [], index: [], rows: 0, columns: 0 };
  #slice = new Look();
  /** @type {number[] | null} the index that was last jumped to */
  #marked = null;
  /** Is set from a jump until its element has been scrolled to. */
  #jumping = false;

  /** @param {() => void} changed */
  constructor(changed) {
    this.changed = changed;
  }

  /** @param {Partial<Window>} change */
  #look(change) {
    this.#window = { ...this.#window, ...change };
    this.changed();
  }

  /**
   * Shows the exact values around an element.
   * @type {(t: Tensor, index: number[]) => void}
   */
  jump(t, index) {
    const [row, column] = cornerOf({ window: { ...this.#window, index } });
    this.#marked = index;
    this.#jumping = true;
    this.#window = { ...this.#window, index };
    this.#move(t, [row - (ROWS - 1) / 2, column - (COLUMNS - 1) / 2], [ROWS, COLUMNS]);
  }

  /** Brings the element that was jumped to into view, once it is on the page. */
  scroll() {
    if (!this.#jumping || !document.querySelector(`.exact [aria-current]`)) return;
    this.#jumping = false;
    document.getElementById("values")?.scrollIntoView({ block: "nearest" });
  }

  /** @type {(subject: Subject, width: number) => HTMLElement} */
  draw(subject, width) {
    const t = subject.tensor;
    if (this.#tensor !== t.name + t.shape) {
      this.#tensor = t.name + t.shape;
      this.#window = { axes: t.dims.map((_, d) => d).slice(-2), index: t.dims.map(() => 0), rows: 0, columns: 0 };
      this.#marked = null;
    }
    const detail = this.#slice.at(subject, { window: { ...this.#window, max_rows: CELLS, max_columns: CELLS } });
    const { problem } = this.#slice;
    if (!detail?.slice) return html("div", { id: "values" }, this.#controls(t), note(problem ? sentence(problem) : "Reading…"));
    const { slice, moment } = detail;
    const small = slice.text.length > 0 && slice.rows <= ROWS && slice.columns <= COLUMNS;
    const onkeydown = (/** @type {KeyboardEvent} */ event) => this.#key(event, t, slice);
    const controls = this.#controls(t);
    const title = "Steps count launches and transfers, as in the HBM view. Writes are changes in place, such as an optimiser's";
    controls.append(html("span", { id: "moment", class: "note", title }, `at ${spellMoment(moment)}`));
    const values = small ? exact(slice, this.#marked) : this.#map(t, slice, width, !!subject.minus);
    return html("div", { id: "values" }, controls, html("div", { class: "grid", tabindex: 0, onkeydown }, values));
  }

  /** @param {Tensor} t */
  #controls(t) {
    const { axes, index, rows, columns } = this.#window;
    const whole = () => index.map((i, d) => (axes.includes(d) ? 0 : i));
    const dimension = (/** @type {number} */ size, /** @type {number} */ d) => {
      const roles = ["down", "across"].slice(-axes.length);
      const onrole = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
        const side = roles.indexOf(target.value);
        const next = axes.map((axis, i) => (i === side ? d : axis === d ? axes[side] : axis));
        this.#look({ axes: next, index: whole().map((i, dim) => (dim === d ? 0 : i)), rows: 0, columns: 0 });
      };
      const oninput = (/** @type {{target: HTMLInputElement, type: string}} */ { target, type }) => {
        const at = Math.max(0, Math.min(size - 1, Math.trunc(target.valueAsNumber) || 0));
        // The page leaves alone a box that is being typed in. An empty one may be on its way to a number.
        if (type === "change" || (target.value !== "" && target.valueAsNumber !== at)) target.value = String(at);
        this.#look({ index: index.map((i, dim) => (dim === d ? at : i)) });
      };
      const role = roles[axes.indexOf(d)] ?? "fixed";
      const options = [...roles, "fixed"].map((r) => html("option", { selected: r === role, disabled: r === "fixed" }, r));
      return html(
        "span",
        { class: "dimension" },
        html("b", {}, `dim ${d}`),
        html("select", { "aria-label": `Role of dimension ${d}`, onchange: onrole }, ...options),
        role === "fixed" ? "at" : "from",
        html("input", { type: "number", min: 0, max: size - 1, value: index[d], "aria-label": `Index in dimension ${d}`, oninput, onchange: oninput }),
      );
    };
    const zoomed = rows + columns > 0 || axes.some((d) => index[d] > 0);
    return html(
      "div",
      { class: "toolbar" },
      ...t.dims.map(dimension),
      zoomed && html("button", { class: "small", onclick: () => this.#look({ index: whole(), rows: 0, columns: 0 }) }, "Show all"),
    );
  }

  /**
   * Looks at a window of so many rows and columns, with its corner as near to a place as fits.
   * @type {(t: Tensor, corner: number[], size: number[]) => void}
   */
  #move(t, corner, size) {
    const { axes } = this.#window;
    const index = [...this.#window.index];
    axes.forEach((d, i) => {
      const side = i + 2 - axes.length;
      index[d] = Math.max(0, Math.min(t.dims[d] - size[side], Math.round(corner[side])));
    });
    this.#look({ index, rows: size[0], columns: size[1] });
  }

  /** @type {(t: Tensor, s: Slice, centre: number[]) => void} */
  #zoom(t, s, centre) {
    const blocks = [s.window.rows, s.window.columns].map((n, side) => Math.min(n, Math.max(CELLS, 2 * [s.row_step, s.column_step][side])));
    const size = s.text.length > 0 ? [ROWS, COLUMNS] : blocks;
    this.#move(t, [centre[0] - (size[0] - 1) / 2, centre[1] - (size[1] - 1) / 2], size);
  }

  /** @type {(event: KeyboardEvent, t: Tensor, s: Slice) => void} */
  #key(event, t, s) {
    const [top, left] = cornerOf(s);
    const by = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (by) this.#move(t, [top + by[0] * s.row_step, left + by[1] * s.column_step], [s.window.rows, s.window.columns]);
    else if (event.key === "Enter") this.#zoom(t, s, [top + s.window.rows / 2, left + s.window.columns / 2]);
    else return;
    event.preventDefault();
  }

  /** @type {(t: Tensor, s: Slice, room: number, ofDifference: boolean) => HTMLElement} */
  #map(t, s, room, ofDifference) {
    const [top, left] = cornerOf(s);
    const [width, height] = [Math.min(room, s.columns * 40), Math.min(Math.max(192, innerHeight - 640), 256, s.rows * 28)];
    // Cells of one colour share a path, so a map has at most a few hundred elements.
    /** @type {Map<string, string>} */
    const paths = new Map();
    s.values.forEach((value, i) => {
      const fill = colour(value, s, 100);
      paths.set(fill, `${paths.get(fill) ?? ""}M${i % s.columns} ${Math.floor(i / s.columns)}h1v1h-1z`);
    });
    const cellAt = (/** @type {MouseEvent} */ event) => {
      const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
      const at = (/** @type {number} */ share, /** @type {number} */ n) => Math.max(0, Math.min(n - 1, Math.floor(share * n)));
      const [row, column] = [at((event.clientY - box.y) / box.height, s.rows), at((event.clientX - box.x) / box.width, s.columns)];
      return { i: row * s.columns + column, place: [top + row * s.row_step, left + column * s.column_step] };
    };
    const blocks = s.text.length === 0;
    const [summary, digits] = [ofDifference ? "largest" : "mean", digitsFor(s.min, s.max)];
    const hint = blocks ? `Each cell is the ${summary} of ${s.row_step} × ${s.column_step} elements. Click to zoom in.` : "Click for exact values.";
    const onpointermove = (/** @type {PointerEvent} */ event) => {
      const { i, place } = cellAt(event);
      const index = s.window.index.map((n, d) => (s.window.axes.includes(d) ? place[s.window.axes.indexOf(d) + 2 - s.window.axes.length] : n));
      const value = s.values[i];
      const text = blocks ? `the block at [${index}] has ${summary} ${typeof value === "string" ? value : number(value, digits)}` : `[${index}] = ${s.text[i]}`;
      document.querySelector("#values output")?.replaceChildren(text);
    };
    const onclick = (/** @type {MouseEvent} */ event) => {
      const [row, column] = cellAt(event).place;
      this.#zoom(t, s, [row + (s.row_step - 1) / 2, column + (s.column_step - 1) / 2]);
    };
    const ramp = [0, 0.25, 0.5, 0.75, 1].map((share) => colour(s.min * (1 - share) + s.max * share, s, 100));
    const faults = s.values.filter((v) => typeof v === "string").length;
    const scale = [number(s.min, digits), html("i", { style: `background: linear-gradient(to right, ${ramp})` }), number(s.max, digits)];
    return html(
      "div",
      {},
      svg(
        "svg",
        { class: "heat", width, height, viewBox: `0 0 ${s.columns} ${s.rows}`, preserveAspectRatio: "none", role: "img", "aria-label": "Heat map", onpointermove, onclick },
        ...[...paths].map(([fill, d]) => svg("path", { d, style: `fill: ${fill}` })),
      ),
      html(
        "p",
        { class: "legend" },
        ...(faults === s.values.length ? [] : isFlat(s) ? [`${faults > 0 ? "The others" : "All"} are ${number(s.min)}`] : scale),
        faults > 0 && html("span", { class: "swatch", "data-kind": "fault" }, "NaN or Inf"),
        html("output", {}, hint),
      ),
    );
  }
}

/**
 * Returns the row and column at which a slice begins.
 * @param {{window: Window}} s
 */
const cornerOf = ({ window }) => [0, 0, ...window.axes.map((d) => window.index[d])].slice(-2);

/** @type {(s: Slice, marked: number[] | null) => HTMLElement} */
function exact(s, marked) {
  const [top, left] = cornerOf(s);
  const inPlane = marked?.every((i, d) => s.window.axes.includes(d) || i === s.window.index[d]);
  const [row, column] = marked && inPlane ? cornerOf({ window: { ...s.window, index: marked } }) : [];
  const isMarked = (/** @type {number} */ i) => top + Math.floor(i / s.columns) === row && left + (i % s.columns) === column;
  const upTo = (/** @type {number} */ n) => Array.from({ length: n }, (_, i) => i);
  const cell = (/** @type {number} */ i) => {
    const style = `background: ${colour(s.values[i], s, 45)}`;
    return html("td", { class: typeof s.values[i] === "string" ? "fault" : "", style, "aria-current": isMarked(i) || undefined }, s.text[i]);
  };
  return html(
    "table",
    { class: "exact" },
    html("tr", {}, html("th"), ...upTo(s.columns).map((c) => html("th", {}, String(left + c)))),
    ...upTo(s.rows).map((r) => html("tr", {}, html("th", {}, String(top + r)), ...upTo(s.columns).map((c) => cell(r * s.columns + c)))),
  );
}
