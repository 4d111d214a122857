// Hands each state to the views, and keeps the tabs, the selection, the address and the keys in step with them.

import { onAddress, recalled, remember } from "./address.js";
import * as advice from "./advice.js";
import * as cache from "./cache.js";
import * as detail from "./detail.js";
import { byId, html, update } from "./dom.js";
import * as graph from "./graph.js";
import * as hbm from "./hbm.js";
import * as header from "./header.js";
import * as mesh from "./mesh.js";
import * as numerics from "./numerics.js";
import * as panes from "./panes.js";
import * as plan from "./plan.js";
import * as profile from "./profile.js";
import { markOf, onSelect, select, selected } from "./selection.js";
import { Question, follow, onAnswer } from "./session.js";
import * as serving from "./serving.js";
import * as source from "./source.js";
import * as tensors from "./tensors.js";

/** @import { Thing } from "./selection.js" */
/** @import { Run, State } from "./state.js" */

/**
 * @typedef {object} View
 * @property {string} name is also the id of its element
 * @property {string} title
 * @property {(s: State) => void} show
 * @property {(s: State) => Thing[]} things lists what can be selected in it
 * @property {(s: State, kind: string, id: string) => Thing | undefined} [find] looks among what things leaves out
 * @property {(thing: Thing) => void} [reveal] opens whatever hides a thing
 */

/** @type {View[]} */
const VIEWS = [
  { name: "tensors", title: "Tensors", ...tensors },
  { name: "graph", title: "Graph", ...graph },
  { name: "hbm", title: "HBM", ...hbm },
  { name: "cache", title: "Cache", ...cache },
  { name: "profile", title: "Profile", ...profile },
  { name: "mesh", title: "Mesh", ...mesh },
  { name: "numerics", title: "Numerics", ...numerics },
  { name: "advice", title: "Advice", ...advice },
];

/** @type {View} */
const PLAN = { name: "plan", title: "Plan", ...plan };

/** @type {View} */
const SERVING = { name: "serving", title: "Serving", ...serving };

/** @type {State | null} */
let latest = null;
let connected = false;
/** The run that is shown, or 0 for the latest. */
let run = 0;
/** @type {{kind: string, id: string} | null} the selection in the address, until some view has it */
let sought = null;
/** The version of the session in which a view last listed the selection, or "" if none has. */
let listedIn = "";

/** @type {Question<Run>} */
const earlier = new Question("run");

/** @type {Question<State["servers"]>} Under load whole states come seldom, so the Serving view also asks for its own part. */
const servers = new Question("servers");
const SERVERS_EVERY_MS = 1000;

/** Plan has a tab only in a capture of gotpu fit, and Serving once a model has been served. */
const listed = () => [...(latest?.plan ? [PLAN] : []), ...VIEWS, ...(latest?.servers.length ? [SERVING] : [])];

const currentView = () => listed().find((v) => v.name === recalled("view")) ?? (latest?.plan ? PLAN : VIEWS[1]);

/** @param {string} name */
function open(name) {
  remember({ view: name });
  show();
  revealMark();
}

/**
 * Follows a link in the panel.
 * @param {View} view
 * @param {Thing} thing
 */
function goTo(view, thing) {
  remember({ view: view.name });
  select(thing);
  view.reveal?.(thing);
  show();
  revealMark();
}

/** Scrolls each list of the view to its first marked row. */
function revealMark() {
  for (const list of byId(currentView().name).querySelectorAll(".scroll")) {
    const row = list.querySelector('[data-mark="selected"]') ?? list.querySelector("[data-mark]");
    if (!row) continue;
    const [inner, outer] = [row.getBoundingClientRect(), list.getBoundingClientRect()];
    if (inner.top < outer.top + 28 || inner.bottom > outer.bottom) list.scrollTop += inner.top - outer.top - outer.height / 2;
  }
}

/** @param {number} chosen */
function chooseRun(chosen) {
  run = chosen;
  remember({ run });
  show();
}

function followAddress() {
  run = Number(recalled("run")) || 0;
  sought = recalled("kind") ? { kind: recalled("kind"), id: recalled("id") } : null;
  header.showTheme();
  if (!sought && selected()) select(null);
  show();
}

/** @type {(s: State, kind: string, id: string) => Thing | undefined} */
function find(s, kind, id) {
  if (kind === "line") return source.lineThing(id);
  for (const view of [currentView(), ...listed()]) {
    const thing = view.things(s).find((t) => t.kind === kind && t.id === id) ?? view.find?.(s, kind, id);
    if (thing) return thing;
  }
}

/**
 * Reports whether the selection has gone from the session, as a tensor does with its variable.
 * A view may also stop listing a thing when the user looks elsewhere, and that does not count.
 * @param {State} s
 * @param {Thing[]} related
 */
function hasGone(s, related) {
  const version = `${s.serial} ${s.changes}`;
  if (related.some((t) => markOf(t) === "selected")) listedIn = s.running ? "running" : version;
  else if (listedIn === version) listedIn = "";
  else return listedIn !== "" && !s.running;
  return false;
}

function show() {
  panes.show();
  if (!latest) return;
  latest.servers = servers.answer ?? latest.servers;
  servers.answer = null;
  if (run !== 0 && !latest.timeline.cells.some((c) => c.run === run && c.kept)) return chooseRun(0);
  const isEarlier = run !== 0 && run !== latest.graph.run;
  if (isEarlier) earlier.ask({ run }, [latest.status.chip, latest.hbm.capacity_bytes, latest.mesh && latest.serial]);
  const state = isEarlier && earlier.asked.run === run ? { ...latest, ...earlier.answer } : latest;
  const current = currentView();
  const found = sought && find(state, sought.kind, sought.id);
  if (found) return goTo(current, found);
  const views = listed().map((v) => ({ ...v, related: selected() ? v.things(state).filter(markOf) : [] }));
  if (hasGone(state, views.flatMap((v) => v.related))) return select(null);
  const tab = (/** @type {(typeof views)[number]} */ { name, title, related }) =>
    html(
      "button",
      { role: "tab", "aria-selected": name === current.name, "aria-controls": name, onclick: () => open(name) },
      title,
      related.length > 0 && html("span", { title: "To do with the selection" }, related.length > 99 ? "99+" : String(related.length)),
    );
  update(byId("tabs"), ...views.map(tab));
  if (connected) header.show(state, run, chooseRun);
  for (const view of [PLAN, ...VIEWS, SERVING]) byId(view.name).hidden = view !== current;
  // A session that only serves has no cells to show, and a plan has nothing to select either.
  document.body.classList.toggle("no-source", current === PLAN || (current === SERVING && state.cell === ""));
  document.body.classList.toggle("no-detail", current === PLAN);
  current.show(state);
  source.show(state, profile.byLine(state));
  detail.show(state, views, goTo);
}

/**
 * Moves the selection through the list that has the focus.
 * @param {KeyboardEvent} event
 * @param {Element} list
 */
function step(event, list) {
  const rows = /** @type {HTMLElement[]} */ ([...list.querySelectorAll("[data-thing]")]);
  const at = rows.findIndex((row) => row.dataset.mark === "selected");
  if (event.key === "Delete") /** @type {HTMLElement | null} */ (rows[at]?.querySelector("[data-remove]"))?.click();
  const start = at >= 0 ? at : Math.max(rows.findIndex((row) => row.dataset.mark), 0) - 1;
  const to = { ArrowDown: start + 1, ArrowUp: Math.max(start - 1, 0), Home: 0, End: rows.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  if (to !== at) rows[to]?.click();
}

addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input, select")) {
    if (event.key === "Escape" && target.id === "search") byId("canvas").focus();
    return;
  }
  const list = target.closest("[data-list]");
  if (list) step(event, list);
  const numbered = listed()[Number(event.key) - 1];
  if (numbered) {
    open(numbered.name);
    /** @type {HTMLElement | null} */ (byId(currentView().name).querySelector('[tabindex="0"]'))?.focus({ preventScroll: true });
  } else if (event.key === "Escape") select(null);
  else if (event.key === "t") header.switchTheme();
  else if (event.key === "/") {
    event.preventDefault();
    open("graph");
    byId("search").focus();
  }
});
setInterval(() => {
  if (connected && latest?.live && !document.hidden && currentView() === SERVING) servers.ask({}, performance.now());
}, SERVERS_EVERY_MS);
onAnswer(show);
onAddress(followAddress);
addEventListener("resize", show);
panes.onResize(show);
onSelect(() => {
  sought = null;
  listedIn = "";
  remember({ kind: selected()?.kind, id: selected()?.id });
  show();
  revealMark();
});

followAddress();
follow(
  (state) => {
    latest = state;
    connected = true;
    show();
  },
  () => {
    connected = false;
    header.showActivity("lost", "Disconnected, and trying again. If the session was restarted, run %inspect for a new link.");
  },
);
