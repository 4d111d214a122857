// The pinned tensor, which the session keeps, and the choice between a tensor's values and its difference from those.

import { html } from "./dom.js";
import { bytes } from "./format.js";
import { spellMoment } from "./looks.js";
import { announce, choice } from "./parts.js";
import { Question, post } from "./session.js";

/** @import { Child } from "./dom.js" */
/** @import { Pin } from "./looks.js" */
/** @import { State, Tensor } from "./state.js" */

/** @type {Question<{pin?: Pin}>} */
const pinned = new Question("pin");
let comparing = false;

/**
 * Returns the pin, if it is to be subtracted from the tensor that is open.
 * @param {State} s
 */
export function subtracted(s) {
  if (s.live) pinned.ask({}, s.changes);
  return comparing ? pinned.answer?.pin : undefined;
}

/** @type {(t: Tensor, changed: () => void) => HTMLElement} */
export function controls(t, changed) {
  const pin = pinned.answer?.pin;
  const title = `Copy its ${bytes(t.bytes)} to the host, to compare it with its later self or with another tensor`;
  const choose = (/** @type {string} */ option) => {
    comparing = option === "Difference";
    changed();
  };
  return html(
    "span",
    { id: "pinning" },
    pin && choice("Show", ["Values", "Difference"], comparing ? "Difference" : "Values", choose),
    html("button", { class: "small", title, onclick: () => post("pin", { name: t.name }).catch(announce) }, "Pin"),
  );
}

/** @returns {Child} */
export function describe() {
  const pin = pinned.answer?.pin;
  const unpin = () => {
    comparing = false;
    post("unpin", {}).catch(announce);
  };
  return (
    pin &&
    html(
      "p",
      { id: "pinned", class: "note" },
      comparing ? "Less the pinned " : "Pinned: ",
      html("code", {}, `${pin.name} ${pin.shape}`),
      ` at ${spellMoment(pin.moment)}`,
      html("button", { class: "small", onclick: unpin }, "Unpin"),
    )
  );
}
