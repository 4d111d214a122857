// The Graph view: all of a cell's work, drawn at one of a few levels.

import { recalled, remember } from "./address.js";
import { byId, html, update } from "./dom.js";
import { Picture } from "./drawing.js";
import { REST, listings, load, versionOf } from "./flow.js";
import { bytes, count, seconds, shortKey, some } from "./format.js";
import { choice, empty } from "./parts.js";
import { markOf, select, selectable, selected } from "./selection.js";
import { Question } from "./session.js";
import { Viewport } from "./viewport.js";

/** @import { Drawing } from "./drawing.js" */
/** @import { Form, Graph } from "./flow.js" */
/** @import { Thing } from "./selection.js" */
/** @import { Program, State } from "./state.js" */

/** @type {{name: string, title: string, form: Form}[]} see levels in graph.go */
const LEVELS = [
  { name: "modules", title: "modules", form: "ops" },
  { name: "kernels", title: "kernels", form: "kernels" },
  { name: "ops", title: "before fusion", form: "ops" },
  { name: "fused", title: "if fused", form: "fused" },
];

/** A cell that has no modules, and no more kernels than this, is first drawn by its kernels. */
const FEW_KERNELS = 24;

const viewport = new Viewport(byId("canvas"), /** @type {SVGElement} */ (document.querySelector("#canvas svg > g")));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const legend = byId("stage").appendChild(html("p", { id: "legend", hidden: true }));

/** @type {State} */
let state;
/** The group that the user has opened, at some level of some run. */
let opened = { run: 0, level: "", group: 0 };
/** @type {Picture | null} */
let picture = null;
let pictured = "";
/** @type {Thing | null} the selection that has been brought into sight */
let revealed = null;
/** A node to bring into sight, by opening groups if need be. */
let sought = -1;
let hit = -1;
/** The box that the keys last went to, since a module has one for each call. */
let walked = -1;
let refresh = 0;

/** @type {Question<Drawing>} */
const drawing = new Question("drawing");

/**
 * @param {Program} p
 * @returns {Thing}
 */
export const programThing = (p) => ({
  kind: "executable",
  id: p.key,
  key: p.key,
  title: `${shortKey(p.key)} · ${some(p.kernels, "kernel")}`,
  sites: p.sites,
  names: p.names,
  facts: () => [
    ["computes", p.summary],
    ["fusion", `${some(p.ops, "op")} in ${some(p.kernels, "kernel")}`],
    ["launches", count(p.launches)],
    ["flushed by", p.reason],
    ["modelled", `${seconds(p.cost.modelled_seconds)} and ${bytes(p.peak_bytes)} more HBM for a launch`],
    [
      "XLA's cost analysis",
      p.xla?.bytes_accessed ? `${count(p.xla.flops)} FLOPs, ${bytes(p.xla.bytes_accessed)} accessed` : undefined,
    ],
    [
      "XLA's memory analysis",
      p.xla &&
        `${bytes(p.xla.argument_bytes)} of arguments, ${bytes(p.xla.output_bytes)} of outputs, ${bytes(p.xla.temporary_bytes)} of temporaries`,
    ],
  ],
});

/** @param {State} s */
const levelsOf = (s) => LEVELS.filter((l) => l.form !== "fused" || load(s, "kernels")?.listing.forecast);

/** @param {State} s */
function levelOf(s) {
  const isSmall = s.graph.kernels <= FEW_KERNELS && !s.graph.programs.some((p) => p.sites.some((site) => site.module));
  const chosen = LEVELS.find((l) => l.name === recalled("level"));
  const kernels = chosen?.form === "fused" && load(s, "kernels");
  return chosen && (!kernels || kernels.listing.forecast) ? chosen : LEVELS[isSmall ? 1 : 0];
}

/** @param {State} s */
export function things(s) {
  const own = selected();
  const node = own && find(s, own.kind, own.id);
  const kernels = load(s, "kernels")?.things ?? [];
  return [...kernels, ...(node && node.kind !== "group" && !kernels.includes(node) ? [node] : []), ...s.graph.programs.map(programThing)];
}

/** @type {(thing: {kind: string, id: string}) => {run: number, form: Form, node: number} | undefined} */
function addressOf({ kind, id }) {
  const [, run, form, node] = /^(\d+) (kernels|ops|fused) (\d+)/.exec(id) ?? [];
  const isOwn = form && ["kernel", "op", "input", "group"].includes(kind);
  return isOwn ? { run: Number(run), form: /** @type {Form} */ (form), node: Number(node) } : undefined;
}

/** @type {(s: State, kind: string, id: string) => Thing | undefined} */
export function find(s, kind, id) {
  if (kind === "module") return load(s, "kernels")?.moduleThing(id);
  const at = addressOf({ kind, id });
  if (kind === "cut") return cutsOf(load(s, levelOf(s).form === "fused" ? "fused" : "kernels")).find((cut) => cut.thing.id === id)?.thing;
  if (at?.run !== s.graph.run) return undefined;
  return kind === "group" ? picture?.items.find((i) => i.thing.id === id)?.thing : load(s, at.form)?.things[at.node];
}

/** @param {Thing} thing */
export function reveal(thing) {
  const at = addressOf(thing);
  if (!at || thing.kind === "group") return;
  if (!state || levelOf(state).form !== at.form) remember({ level: at.form });
  sought = at.node;
}

/** @param {number} group */
function enter(group) {
  opened = { ...opened, group };
  remember({ group });
  show(state);
}

/** @param {string} level */
function chooseLevel(level) {
  remember({ level, group: 0 });
  opened = { ...opened, group: 0 };
  [hit, sought] = [-1, -1];
  show(state);
}

/** @param {State} s */
export function show(s) {
  state = s;
  if (byId("graph").hidden) return;
  byId("graph").classList.toggle("blank", s.graph.programs.length === 0);
  if (s.graph.programs.length === 0) {
    const example = "x := tensor.Randn(256, 128)\ny := x.MatMul(x.T()).Mul(0.1).Softmax(-1)";
    update(byId("graph-empty"), empty("No graph yet", "Run a cell that computes with tensors, and its work appears here.", example));
    return;
  }
  update(byId("graph-empty"));
  const [level, version] = [levelOf(s), versionOf(s)];
  if (opened.run !== version.run || opened.level !== level.name) {
    // The address names a group of the first graph that is shown, and of no other.
    const group = opened.level === "" ? Math.max(0, parseInt(recalled("group")) || 0) : 0;
    opened = { run: version.run, level: level.name, group };
    remember({ group });
  }
  const [nodes, query] = [listings[level.form], { ...version, level: level.name, group: opened.group }];
  const graph = load(s, level.form);
  drawing.ask(query, 0);
  const onchoose = (/** @type {string} */ title) => chooseLevel(LEVELS.find((l) => l.title === title)?.name ?? "");
  update(byId("graph-choices"), choice("Detail", levelsOf(s).map((l) => l.title), level.title, onchoose));
  // A cell that pauses sends no state, and its latest launches may not have been asked for.
  clearTimeout(refresh);
  if (parseInt(version.version) !== s.graph.launches) refresh = setTimeout(() => show(state), REST);

  const hasCome = JSON.stringify(drawing.asked) === JSON.stringify(query) && nodes.asked.run === version.run && nodes.asked.version === version.version;
  if (!hasCome) return;
  if (!graph || !drawing.answer) {
    // The group may be one that a running cell's graph no longer has.
    if (opened.group !== 0 && s.live) enter(0);
    else update(byId("trail"), nodes.problem || drawing.problem);
    return;
  }
  if (drawing.answer.nodes !== graph.nodes.length) return;
  if (picture?.drawing !== drawing.answer || picture.graph !== graph) picture = draw(graph, drawing.answer);
  showMarks(picture);
}

/** @type {(graph: Graph, drawn: Drawing) => Picture} */
function draw(graph, drawn) {
  const executable = (/** @type {string} */ key) => state.graph.programs.filter((p) => p.key === key).map(programThing)[0];
  const p = new Picture(graph.name, graph.listing, drawn, enter, graph.form, executable);
  viewport.content.replaceChildren(...p.elements);
  const scene = JSON.stringify([opened.level, opened.group, drawn.width, drawn.height]);
  Object.assign(viewport, { width: drawn.width, height: drawn.height });
  if (pictured !== scene) {
    const first = p.find(graph.nodes.findIndex((n) => n.kind !== "input"))?.box;
    viewport.fit(opened.level === "modules" ? 0.6 : 0.8, first && first.x + first.width / 2);
    if (opened.group === 0) revealed = null;
  }
  pictured = scene;
  return p;
}

/** @param {Picture} p */
function showMarks(p) {
  // To mark all of a cell's one executable would say nothing.
  const isWhole = selected()?.key && !selected()?.kernels && state.graph.programs.length === 1;
  const marked = selected() && !isWhole ? p.graph.things.flatMap((t, i) => (markOf(t) ? [i] : [])) : [];
  const hits = p.graph.search(search.value);
  p.mark(marked, hits);
  update(byId("hits"), hits && (hit >= 0 ? `${count(hit + 1)} of ${count(hits.length)}` : `${count(hits.length)} found`));
  showTrail(p);
  showLegend(p.graph);
  showCuts(p.graph.form === "ops" ? load(state, "kernels") : p.graph);

  if (selected() !== revealed) {
    revealed = selected();
    const own = p.items[walked]?.element.dataset.mark === "selected" ? p.items[walked] : p.items.find((i) => i.element.dataset.mark === "selected");
    const first = own ?? p.items.find((i) => !i.open && i.element.dataset.mark) ?? p.items.find((i) => i.element.dataset.mark);
    if (first && !own?.open) viewport.reveal(first.box);
  }
  if (sought >= 0) seek(p);
}

/** @param {Picture} p */
function showTrail(p) {
  const { cell, mode, ops, kernels, launches } = state.graph;
  const { omitted } = p.graph.listing;
  const work = `${some(ops, "op")} → ${some(kernels, "kernel")} in ${some(launches, "launch", "launches")}`;
  const told = p.graph.form === "fused" ? "a forecast, which has not been run" : work;
  const crumbs = [{ group: 0, title: `${cell} in ${mode} mode` }, ...p.drawing.trail];
  update(
    byId("trail"),
    ...crumbs.map(({ group, title }) => html("button", { onclick: () => enter(group) }, title)),
    html("span", {}, told + (omitted ? `, of which there was no room for ${count(omitted)}` : "")),
  );
}

/** @param {Graph} graph */
function showLegend(graph) {
  const forecast = graph.listing.forecast ?? load(state, "kernels")?.listing.forecast;
  legend.hidden = !forecast || (graph.form !== "fused" && forecast.launches === forecast.covered);
  if (!forecast) return;
  const whose = forecast.covered < state.graph.launches ? "the first " : "";
  const compiler = state.graph.backend === "xla" ? ", by gotpu's compiler" : "";
  const kernels = forecast.kernels === forecast.replaced ? "" : `, and ${some(forecast.replaced, "kernel")} into ${count(forecast.kernels)}`;
  const figures = `${whose}${some(forecast.covered, "launch", "launches")} into ${count(forecast.launches)}${kernels}`;
  const onclick = () => chooseLevel("fused");
  update(legend, html("button", { class: graph.form === "fused" ? "" : "joined", onclick }, `fuse would join ${figures}${compiler}`));
}

/** @param {Picture} p */
function seek(p) {
  // An input is drawn beside its readers.
  const { nodes } = p.graph;
  const item = p.find(nodes[sought]?.kind === "input" ? nodes.findIndex((n) => n.inputs.includes(sought)) : sought);
  const inside = item && item.box.kind !== "input" ? item.box.group : 0;
  if (inside || ((!item || item.box.kind === "input") && opened.group !== 0)) {
    enter(inside);
    return;
  }
  sought = -1;
  if (item) viewport.reveal(item.box);
}

/** @type {WeakMap<Graph, {thing: Thing, runs: number, size: number}[]>} */
const cuts = new WeakMap();

/**
 * Sums a graph's kernels by why they were cut, most bytes first.
 * @param {Graph | undefined} graph
 */
function cutsOf(graph) {
  if (!graph || cuts.has(graph)) return (graph && cuts.get(graph)) ?? [];
  /** @type {Map<string, number[]>} */
  const byReason = new Map();
  graph.nodes.forEach((n, i) => {
    const reason = graph.cutOf(n);
    if (reason) (byReason.get(reason) ?? byReason.set(reason, []).get(reason))?.push(i);
  });
  const rows = [...byReason].map(([reason, indices]) => {
    const kernels = indices.map((i) => graph.nodes[i]);
    const [runs, size] = [kernels.reduce((sum, n) => sum + n.runs, 0), kernels.reduce((sum, n) => sum + n.runs * n.bytes, 0)];
    /** @type {Thing} */
    const thing = {
      kind: "cut",
      id: reason,
      title: reason,
      sites: [...new Set(kernels.flatMap((n) => n.ops))],
      members: new Set(indices.map((i) => graph.things[i].id)),
      facts: () => [["kernels run", count(runs)], ["written", bytes(size)]],
    };
    return { thing, runs, size };
  });
  cuts.set(graph, rows.sort((a, b) => b.size - a.size));
  return rows;
}

/** @param {Graph | undefined} graph */
function showCuts(graph) {
  const rows = cutsOf(graph).map(({ thing, runs, size }) =>
    html("li", selectable(thing), html("b", {}, count(runs)), html("span", {}, thing.title), html("i", {}, bytes(size))),
  );
  update(byId("cut-list"), ...rows);
}

/** @param {number} by */
function nextHit(by) {
  const hits = picture?.graph.search(search.value);
  if (!picture || !hits?.length) return;
  hit = (Math.max(hit, by < 0 ? 0 : -1) + by + hits.length) % hits.length;
  sought = hits[hit];
  select(picture.graph.thing(sought));
}

/** @param {KeyboardEvent} event */
function walk(event) {
  if (!picture || event.shiftKey) return;
  const { items } = picture;
  const boxes = items.filter((i) => i.box.kind !== "input").sort((a, b) => a.box.node - b.box.node || b.box.end - a.box.end);
  const isSelected = (/** @type {(typeof items)[number] | undefined} */ i) => i?.element.dataset.mark === "selected";
  const at = isSelected(items[walked]) ? boxes.indexOf(items[walked]) : boxes.findIndex(isSelected);
  const by = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  if (by) {
    walked = items.indexOf(boxes[Math.max(0, Math.min(boxes.length - 1, at + by))]);
    select(items[walked]?.thing ?? null);
  } else if (event.key === "Enter" && boxes[at]?.box.group) enter(boxes[at].box.group);
  else if (event.key === "Backspace") enter(picture.drawing.trail.at(-2)?.group ?? 0);
  else return;
  event.preventDefault();
}

search.oninput = () => {
  hit = -1;
  show(state);
};
search.addEventListener("keydown", (event) => event.key === "Enter" && nextHit(event.shiftKey ? -1 : 1));
byId("canvas").addEventListener("keydown", walk);
byId("canvas").addEventListener("click", (event) => {
  walked = picture?.items.findIndex((i) => i.element.contains(/** @type {Node} */ (event.target))) ?? -1;
}, true);
byId("zoom-in").onclick = () => viewport.zoom(1.25);
byId("zoom-out").onclick = () => viewport.zoom(0.8);
byId("zoom-fit").onclick = () => viewport.fit();
// On a low screen, the drawing needs the room.
/** @type {HTMLDetailsElement} */ (byId("cuts")).open = innerHeight > 800;
