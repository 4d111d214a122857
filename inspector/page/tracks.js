// Tracks of spans on one clock, which can be panned and zoomed.

import { html, svg } from "./dom.js";
import { count, seconds, shortKey } from "./format.js";
import { markOf, select } from "./selection.js";

/** @import { Span, Track } from "./state.js" */
/** @import { Thing } from "./selection.js" */

const [LEFT, AXIS, ROW] = [70, 18, 24];

/** @type {(span: Span, origin: string, kernels: Map<string, Thing>) => Thing} */
function spanThing(span, origin, kernels) {
  const isKernel = span.node >= 0;
  return (
    kernels.get(`${span.key} ${span.node}`) ?? {
      kind: isKernel ? "kernel" : span.kind,
      id: isKernel ? `${span.key} ${span.node}` : String(span.start),
      title: span.name || span.kind,
      key: span.key,
      kernels: isKernel ? [span.node] : undefined,
      sites: span.at ? [{ at: span.at }] : [],
      facts: () => [
        ["took", `${seconds(span.seconds)}, ${origin}`],
        ["began at", seconds(span.start)],
        ["executable", shortKey(span.key ?? "")],
      ],
    }
  );
}

export class Tracks {
  /** @type {[number, number] | null} the times in sight, or null for all */
  #range = null;
  #clock = "";
  #dragged = 0;

  /** @param {() => void} changed */
  constructor(changed) {
    this.changed = changed;
  }

  /**
   * @param {string} clock names what the times are of; the whole is shown again when that changes
   * @param {Track[]} tracks
   * @param {string} origin "measured" or "modelled"
   * @param {number} width
   * @param {Map<string, Thing>} kernels by their ids
   */
  draw(clock, tracks, origin, width, kernels) {
    if (clock !== this.#clock) [this.#clock, this.#range] = [clock, null];
    const all = tracks.flatMap((t) => t.spans);
    // A track that has lost its oldest spans would look idle before the rest.
    const first = Math.max(0, ...tracks.map((t) => (t.dropped > 0 ? (t.spans[0]?.start ?? 0) : 0)));
    const last = all.reduce((end, s) => Math.max(end, s.start + s.seconds), first + 1e-9);
    const [from, to] = this.#range ?? [first, last];
    const perSecond = (width - LEFT) / (to - from);
    const x = (/** @type {number} */ time) => LEFT + (time - from) * perSecond;
    const timeAt = (/** @type {MouseEvent} */ event) =>
      from + (event.clientX - /** @type {Element} */ (event.currentTarget).getBoundingClientRect().x - LEFT) / perSecond;

    const look = (/** @type {number} */ start, /** @type {number} */ length) => {
      start = Math.max(first, Math.min(start, last - length));
      this.#range = length >= last - first ? null : [start, start + Math.max(length, (last - first) / 1e6)];
      this.changed();
    };
    const zoom = (/** @type {number} */ factor, about = (from + to) / 2) => look(about - (about - from) / factor, (to - from) / factor);
    const pan = (/** @type {number} */ pixels) => look(from + pixels / perSecond, to - from);
    const spanAt = (/** @type {MouseEvent} */ event) => {
      const row = Math.floor((event.clientY - /** @type {Element} */ (event.currentTarget).getBoundingClientRect().y - AXIS) / ROW);
      const time = timeAt(event);
      const covering = (/** @type {number} */ slack) => tracks[row]?.spans.filter((s) => s.start - slack <= time && time <= s.start + s.seconds + slack).pop();
      return covering(0) ?? covering(2 / perSecond);
    };
    /** @type {Record<string, () => void>} */
    const keys = { "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5), f: () => look(0, Infinity), ArrowLeft: () => pan(-80), ArrowRight: () => pan(80) };
    const handlers = {
      onkeydown: (/** @type {KeyboardEvent} */ event) => keys[event.key]?.(),
      ondblclick: (/** @type {MouseEvent} */ event) => zoom(3, timeAt(event)),
      onwheel: (/** @type {WheelEvent} */ event) => {
        if (!event.ctrlKey && !event.metaKey) return;
        event.preventDefault();
        zoom(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 60), timeAt(event));
      },
      onpointerdown: () => (this.#dragged = 0),
      onpointermove: (/** @type {PointerEvent} */ event) => {
        const span = spanAt(event);
        /** @type {HTMLElement} */ (event.currentTarget).title = span ? `${span.kind} ${span.name}\n${seconds(span.seconds)}, ${origin}` : "";
        if (event.buttons !== 1) return;
        this.#dragged += Math.abs(event.movementX);
        pan(-event.movementX);
      },
      onclick: (/** @type {MouseEvent} */ event) => {
        const span = spanAt(event);
        if (span && this.#dragged < 4) select(spanThing(span, origin, kernels));
      },
    };
    const bottom = AXIS + tracks.length * ROW;
    const dropped = tracks.reduce((sum, t) => sum + t.dropped, 0);
    const rows = tracks.map((t, i) => row(t, AXIS + i * ROW, x, width, (span) => markOf(spanThing(span, origin, kernels))));
    return html(
      "div",
      { class: "chart tracks", "data-clock": origin, tabindex: 0, "aria-label": `The ${origin} tracks`, ...handlers },
      svg("svg", { width, height: bottom + 2 }, svg("text", { class: origin, y: 11 }, origin), axis(from, to, x, bottom), ...rows),
      dropped > 0 && html("p", { class: "note" }, `${count(dropped)} earlier spans are not shown. The tables count them.`),
    );
  }
}

/** @type {(from: number, to: number, x: (time: number) => number, bottom: number) => SVGElement} */
function axis(from, to, x, bottom) {
  const power = 10 ** Math.floor(Math.log10((to - from) / 7));
  const gap = power * ([1, 2, 5].find((n) => n * power * 7 >= to - from) ?? 10);
  const ticks = [];
  for (let i = 0, first = Math.ceil(from / gap); i < 9 && (first + i + 0.4) * gap < to; i++) {
    const time = (first + i) * gap;
    // Far into a long cell, three digits would not tell the ticks apart.
    const label = i > 0 && from > 20 * gap ? `+${seconds(i * gap)}` : seconds(time);
    ticks.push(svg("path", { class: "grid", d: `M${x(time)} 2V${bottom}` }), svg("text", { x: x(time) + 4, y: 11 }, label));
  }
  return svg("g", {}, ...ticks);
}

/**
 * Draws a track as one path for each kind of span, since there may be thousands.
 * @type {(track: Track, top: number, x: (time: number) => number, width: number, mark: (span: Span) => string | undefined) => SVGElement}
 */
function row(track, top, x, width, mark) {
  /** @type {Map<string, string>} */
  const paths = new Map();
  const labels = [];
  let marked = "";
  for (const span of track.spans) {
    const [left, right] = [Math.max(x(span.start), LEFT), Math.min(x(span.start + span.seconds), width)];
    if (right < left) continue;
    const length = Math.max(right - left - (right - left > 4 ? 1 : 0), 0.5);
    const bar = (/** @type {number} */ y, /** @type {number} */ height, least = 0) => `M${left.toFixed(1)} ${y}h${Math.max(length, least).toFixed(1)}v${height}H${left.toFixed(1)}z`;
    paths.set(span.kind, (paths.get(span.kind) ?? "") + bar(top + 2, ROW - 7));
    if (mark(span)) marked += bar(top, ROW - 3, 2);
    const text = span.kind === "wait" ? "wait" : span.name || span.kind;
    if (length > 34) labels.push(svg("text", { class: "inside", x: left + 4, y: top + 14 }, text.slice(0, (length - 8) / 6.1)));
  }
  return svg(
    "g",
    { "data-track": track.name },
    svg("text", { class: "name", y: top + 15 }, track.name),
    ...[...paths].map(([kind, d]) => svg("path", { "data-kind": kind, d })),
    svg("path", { class: "marked", d: marked }),
    ...labels,
  );
}
