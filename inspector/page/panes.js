// The handles that resize the source, at the left, and the panel, at the right.

import { recalled, remember } from "./address.js";
import { byId } from "./dom.js";

/** The least width of a pane, and the most as a share of the window's. */
const [NARROWEST, WIDEST] = [140, 0.4];

/** How far an arrow key moves a handle. */
const STEP = 20;

/** The direction in which each pane's handle makes it wider. */
const PANES = /** @type {const} */ ([
  ["source", 1],
  ["detail", -1],
]);

/** Gives the panes the widths that the address has. */
export function show() {
  for (const [name] of PANES) {
    const width = Number(recalled(name));
    document.body.style.setProperty(`--${name}`, width > 0 ? `clamp(${NARROWEST}px, ${width}px, ${100 * WIDEST}vw)` : "");
    byId(`${name}-handle`).ariaValueNow = String(Math.round((100 * byId(name).offsetWidth) / innerWidth));
  }
}

/** @param {() => void} listener is called whenever a pane has a new width */
export function onResize(listener) {
  for (const [name, direction] of PANES) {
    const handle = byId(`${name}-handle`);
    const resize = (/** @type {number} */ width) => {
      remember({ [name]: width });
      listener();
    };
    const clamped = (/** @type {number} */ width) => Math.round(Math.min(Math.max(width, NARROWEST), WIDEST * innerWidth));
    handle.onpointerdown = (event) => {
      event.preventDefault();
      handle.setPointerCapture(event.pointerId);
    };
    handle.onpointermove = (event) => {
      if (handle.hasPointerCapture(event.pointerId)) resize(clamped(direction > 0 ? event.clientX : innerWidth - event.clientX));
    };
    handle.onkeydown = (event) => {
      const move = { ArrowLeft: -STEP, ArrowRight: STEP }[event.key];
      if (move) resize(clamped(byId(name).offsetWidth + direction * move));
    };
    handle.ondblclick = () => resize(0);
  }
}
