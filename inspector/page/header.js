// The bars above and below the views: the switches, the exports, and what the session is doing.

import { recalled, remember } from "./address.js";
import { byId, html, update } from "./dom.js";
import { some } from "./format.js";
import { announce } from "./parts.js";
import { download, post, standalone } from "./session.js";

/** @import { State } from "./state.js" */

const EXPORTS = [
  ["trace.json", "Chrome trace", "for Perfetto"],
  ["profile.pprof", "pprof profile", "for go tool pprof"],
  ["capture.gotpu", "Capture", "for gotpu inspect"],
  ["report.html", "Report", "this page, as one file"],
];

/** @type {(state: string, text: string) => void} */
export function showActivity(state, text) {
  byId("activity").dataset.state = state;
  update(byId("activity"), text);
  document.body.classList.toggle("stale", state === "lost");
}

/** @type {(s: State, name: string) => HTMLElement} */
function setting(s, name) {
  const value = s.chosen[name] ?? s.status[name];
  const onchange = async (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    const wanted = target.value;
    try {
      const { waiting } = await (await post("setting", { name, value: wanted })).json();
      announce(`The ${name} ${waiting ? "will be" : "is now"} ${wanted}${waiting ? " once this cell ends" : ""}.`);
    } catch (error) {
      target.value = value;
      announce(error);
    }
  };
  const options = (s.choices[name] ?? [value]).map((v) => html("option", { value: v, selected: v === value }, v));
  const waiting = value !== s.status[name];
  return html(
    "label",
    { class: waiting ? "waiting" : "", title: waiting && `It is ${s.status[name]} until this cell ends` },
    name,
    html("select", { name, disabled: !s.live, onchange }, ...options),
  );
}

/**
 * @param {State} s
 * @param {number} run the one that is chosen, or 0 for the latest
 * @param {(run: number) => void} choose
 */
export function show(s, run, choose) {
  update(byId("settings"), ...["mode", "precision", "chip"].map((name) => setting(s, name)));
  if (!s.live) showActivity("saved", `Captured ${new Date(s.made ?? "").toLocaleString()}`);
  else if (s.running) showActivity("running", `Running ${s.cell}`);
  else showActivity("idle", "Live");
  const kept = s.timeline.cells.filter((c) => c.kept).reverse();
  update(
    byId("run"),
    kept.length > 0 &&
      html(
        "label",
        {},
        "Showing",
        html(
          "select",
          { name: "run", onchange: (event) => choose(Number(event.target.value)) },
          html("option", { value: 0, selected: run === 0 }, `the latest cell, ${kept[0].name}`),
          ...kept.map((c) => html("option", { value: c.run, selected: run === c.run }, `${c.name} · ${c.mode} · ${some(c.launches, "launch", "launches")}`)),
        ),
      ),
  );
  update(byId("backend"), html("b", {}, s.status.backend), " backend", s.hbm.modelled && ` · ${s.status.chip}'s HBM and time are modelled`);
}

/** Takes the theme from the address. Without one there, the page is as the system is. */
export function showTheme() {
  document.documentElement.dataset.theme = recalled("theme");
}

export function switchTheme() {
  const dark = recalled("theme") ? recalled("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  remember({ theme: dark ? "light" : "dark" });
  showTheme();
}

const menu = /** @type {HTMLDetailsElement} */ (byId("exports"));
update(
  /** @type {Element} */ (menu.lastElementChild),
  ...EXPORTS.slice(0, standalone ? -1 : undefined).map(([file, title, use]) => {
    const onclick = () => {
      menu.open = false;
      download(file).catch(announce);
    };
    return html("button", { onclick }, title, html("small", {}, use));
  }),
);
addEventListener("click", (event) => (menu.open &&= menu.contains(/** @type {Node} */ (event.target))));
byId("theme").onclick = switchTheme;
