// A cell's graph as the page knows it: its nodes in each form, and what can be said of them. See graph.go.

import { html } from "./dom.js";
import { bytes, count, moduleName, opName, seconds, sentence, shortKey, some } from "./format.js";
import { distinct, learnSites, ranBy, select, selected, within } from "./selection.js";
import { Question } from "./session.js";

/** @import { Cost, State } from "./state.js" */
/** @import { Thing } from "./selection.js" */

/**
 * @typedef {{name: string, at: string, backward: boolean, module: string, module_types?: string, callers?: string[]}} CallSite
 * @typedef {{kind: string, shape: string, bytes: number, cut?: string, cost?: Cost, key: string, kernels: number[], reason: string}} Pattern
 * @typedef {{inputs?: number[], name?: string, launch: number, runs?: number, fate?: {join: number, stored?: boolean}}} Instance
 * @typedef {{kind: string, shape: string, ops: string[], cut: string}} Join
 * @typedef {{covered: number, replaced: number, launches: number, kernels: number, joins: Join[]}} Forecast
 * @typedef {{sites: CallSite[], patterns: (Pattern & {sites: number[]})[], nodes: (Instance & {pattern: number})[], omitted: number,
 *   forecast?: Forecast}} Listing
 * @typedef {Pattern & Instance & {ops: CallSite[], inputs: number[], name: string, runs: number}} GraphNode
 * @typedef {"kernels" | "ops" | "fused"} Form
 */

/** Why a result is written to HBM, if only the mode is to blame. */
const EAGER_CUT = "each op is launched alone, and fuse would keep it on the chip";

/** @type {(names: string[], most: number) => string} */
const abridged = (names, most) => names.slice(0, most).join(" ") + (names.length > most ? " …" : "");

/** The later words of a name, as Norm in LayerNorm. */
const INNER_WORDS = /(?<=[a-z])[A-Z][a-z]*/g;

export class Graph {
  /** @type {Thing[] | undefined} */
  #things;
  /** @type {string[] | undefined} */
  #texts;

  /**
   * @param {string} name tells its cell from others
   * @param {Form} form
   * @param {Listing} listing
   */
  constructor(name, form, listing) {
    this.name = name;
    this.form = form;
    this.listing = listing;
    const ops = listing.patterns.map((p) => p.sites.map((i) => listing.sites[i]));
    /** @type {GraphNode[]} */
    this.nodes = listing.nodes.map(({ pattern, inputs = [], name = "", launch, runs = 1, fate }) => {
      const { kind, shape, bytes, cut, cost, key, kernels, reason } = listing.patterns[pattern];
      return { kind, shape, bytes, cut, cost, key, kernels, reason, ops: ops[pattern], inputs, name, launch, runs, fate };
    });
  }

  /** Has one for each node. */
  get things() {
    this.#things ??= this.nodes.map((_, i) => this.thing(i));
    return this.#things;
  }

  /**
   * Reports whether a node's result goes through HBM only because of the mode.
   * @param {GraphNode} node
   */
  wouldJoin = (node) => !!node.fate && !node.fate.stored;

  /**
   * An op that is launched alone is always a result of its graph, so the forecast's reason says more.
   * @param {GraphNode} node
   */
  cutOf = (node) => (this.wouldJoin(node) ? EAGER_CUT : (node.fate && this.listing.forecast?.joins[node.fate.join]?.cut) || node.cut);

  /** @param {GraphNode} node */
  noteOn(node) {
    if (node.kind === "input") return "It was in HBM before its first reader here was launched.";
    const written = node.cut && sentence(`${this.form === "fused" ? "it would be written" : "written"} to HBM because ${node.cut}`);
    const join = node.fate && this.listing.forecast?.joins[node.fate.join];
    if (!node.fate || (node.fate.stored && !written)) return written;
    const fate = !join
      ? "nothing would need it"
      : node.fate.stored
        ? `it still would be, because ${join.cut}`
        : `it would stay on the chip, in one ${join.kind} kernel of ${join.ops.join(" ")}`;
    return [written, sentence(`in fuse mode ${fate}`)].filter(Boolean).join(" ");
  }

  /**
   * @param {number} index
   * @returns {Thing}
   */
  thing(index) {
    const node = this.nodes[index];
    const kind = node.kind === "input" || node.kind === "op" ? node.kind : "kernel";
    const graph = this;
    return {
      kind,
      id: `${this.name} ${this.form} ${index}`,
      title: kind === "kernel" ? `${node.kind} ${node.shape}` : kind === "op" ? opName(node.ops[0]) : node.name || node.shape,
      key: node.key || undefined,
      launch: this.form === "fused" ? undefined : `${this.name} ${node.launch}`,
      kernels: node.kernels,
      owner: node.name,
      sites: node.ops,
      get note() {
        return graph.noteOn(node);
      },
      facts: () => this.#factsOf(node),
    };
  }

  /** @type {(node: GraphNode) => [string, string | undefined | false][]} */
  #factsOf(node) {
    const isOp = node.kind === "op";
    const modules = new Set(node.ops.map((op) => moduleName(op.module, op.module_types)).filter(Boolean));
    return [
      ["result", node.shape],
      ["in HBM", !isOp && `${bytes(node.bytes)}, modelled`],
      ["held by", node.name],
      ["fuses", !isOp && abridged(distinct(node.ops).map(opName), 24)],
      ["ATen name", isOp && node.ops[0].name],
      ["module", [...modules].slice(0, 4).join(", ")],
      ["called from", node.ops.at(-1)?.callers?.join(", ")],
      ["modelled", !!node.cost?.bound && `${seconds(node.cost.modelled_seconds)}, bound by ${node.cost.bound}`],
      ["fused into", isOp && (node.kernels.length ? some(node.kernels.length, "kernel") : "nothing: the compiler removed it")],
      ["runs", node.runs > 1 && count(node.runs)],
      ["executable", shortKey(node.key)],
      ["flushed by", node.kind !== "input" && node.reason],
    ];
  }

  /** @type {(members: GraphNode[]) => [string, string | false][]} */
  #sizeOf(members) {
    const steps = members.filter((n) => n.kind !== "input");
    const sum = (/** @type {(n: GraphNode) => number} */ of) => steps.reduce((total, n) => total + n.runs * of(n), 0);
    const launches = new Map(steps.map((n) => [n.launch, n.runs]));
    const [areOps, joined] = [this.form === "ops", sum((n) => Number(this.wouldJoin(n)))];
    return [
      [areOps ? "ops run" : "kernels run", count(sum(() => 1))],
      ["launches", count([...launches.values()].reduce((a, b) => a + b, 0))],
      ["fuse saves", joined > 0 && some(joined, "write")],
      ["results", !areOps && bytes(sum((n) => n.bytes))],
      ["modelled", !areOps && seconds(sum((n) => n.cost?.modelled_seconds ?? 0))],
    ];
  }

  /** @type {(path: string) => Thing | undefined} */
  moduleThing(path) {
    const sites = this.listing.sites.filter((s) => within(s.module, path));
    if (sites.length === 0) return undefined;
    const members = () => this.nodes.filter((n) => n.ops.some((op) => within(op.module, path)));
    return {
      kind: "module",
      id: path,
      title: moduleName(path, sites[0].module_types),
      module: path,
      sites,
      facts: () => this.#sizeOf(members()),
      sections: () => kernelSections((kernel) => kernel.ops.some((op) => within(op.module, path))),
    };
  }

  /** @type {(box: {kind: string, node: number, end: number, lines: string[]}) => Thing} */
  groupThing({ kind, node, end, lines }) {
    const members = this.nodes.slice(node, end + 1);
    return {
      kind: "group",
      id: `${this.name} ${this.form} ${node} ${end} ${kind}`,
      title: lines[0],
      sites: [...new Set(members.flatMap((n) => n.ops))],
      note: kind === "repeat" || kind === "loop" ? "One round is drawn for all. Open it to see the others." : undefined,
      facts: () => this.#sizeOf(members),
    };
  }

  /** @param {string} at */
  lineFacts(at) {
    const members = this.nodes.filter((n) => n.ops.some((op) => ranBy(op, at)));
    return members.length > 0 ? this.#sizeOf(members) : [];
  }

  /**
   * Returns the nodes that have all the words of a text, or null if it has none. A match inside a word counts only
   * if there is no other, so that "head" finds net.head and not MultiheadAttention.
   * @param {string} text
   */
  search(text) {
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length === 0) return null;
    const ofSite = (/** @type {CallSite} */ s) => [opName(s), s.name, s.at, s.module, s.module_types, ...(s.callers ?? [])].join(" ");
    this.#texts ??= this.nodes.map((n) => {
      const own = [n.kind, n.name, n.shape, shortKey(n.key), ...new Set(n.ops.map(ofSite))].join(" ");
      return [own, ...(own.match(INNER_WORDS) ?? [])].join(" ").toLowerCase();
    });
    const texts = this.#texts;
    const found = texts.flatMap((own, i) => (words.every((w) => own.includes(w)) ? [i] : []));
    const starts = words.map((w) => new RegExp((/^[a-z]/.test(w) ? "(?<![a-z])" : "") + w.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")));
    const best = found.filter((i) => starts.every((start) => start.test(texts[i])));
    return best.length > 0 ? best : found;
  }
}

/** @type {WeakMap<Listing, Graph>} */
const graphs = new WeakMap();

/** @type {(name: string, form: Form, listing: Listing) => Graph} */
export function graphOf(name, form, listing) {
  if (!graphs.has(listing)) graphs.set(listing, new Graph(name, form, listing));
  return /** @type {Graph} */ (graphs.get(listing));
}

/** @type {Record<Form, Question<Listing>>} */
export const listings = { kernels: new Question("nodes"), ops: new Question("nodes"), fused: new Question("nodes") };

/** While a cell runs, its graph is asked for again after so many milliseconds, or ten times as long as it took to come. */
export const REST = 1500;

let asked = { run: 0, version: "" };
let [askedAt, took] = [0, 0];

/**
 * Returns the run and the version of it that all questions about the graph name.
 * @param {State} s
 */
export function versionOf({ running, cell, graph }) {
  const isGrowing = running && cell === graph.cell;
  const version = graph.launches + (isGrowing ? "+" : "");
  if (!took && Object.values(listings).some((q) => q.asked.run === asked.run && q.asked.version === asked.version)) took = performance.now() - askedAt;
  const isRested = took > 0 && performance.now() - askedAt > Math.max(REST, 10 * took);
  if (graph.run !== asked.run || (version !== asked.version && (!isGrowing || isRested))) {
    asked = { run: graph.run, version };
    [askedAt, took] = [performance.now(), 0];
  }
  return asked;
}

/** @type {(form: Form) => Graph | undefined} */
function loaded(form) {
  const { answer, asked: query } = listings[form];
  return answer && query.run === asked.run ? graphOf(String(query.run), form, answer) : undefined;
}

/**
 * Asks for the cell's graph in some form, and returns the latest that has come.
 * @type {(s: State, form: Form) => Graph | undefined}
 */
export function load(s, form) {
  const version = versionOf(s);
  if (s.graph.programs.length > 0) listings[form].ask({ ...version, form }, 0);
  learnSites((loaded("ops") ?? loaded("kernels"))?.listing.sites);
  return loaded(form);
}

/** How many kinds of kernel the panel lists, until more are asked for. */
let listed = 6;

function showMore() {
  listed *= 4;
  select(selected());
}

/**
 * Lists the cell's kernels that pass a test, slowest first, with why each was cut.
 * @param {(kernel: GraphNode) => boolean} wanted
 * @returns {Node[]}
 */
function kernelSections(wanted) {
  const graph = loaded("kernels");
  if (!graph) return [];
  /** @type {Map<string, {index: number, ops: string, cut: string, runs: number, time: number}>} */
  const rows = new Map();
  graph.nodes.forEach((n, index) => {
    if (n.kind === "input" || !wanted(n)) return;
    const [ops, cut] = [abridged(distinct(n.ops).map(opName), 6), graph.cutOf(n) ?? ""];
    const like = [n.kind, n.shape, ops, cut].join();
    const row = rows.get(like) ?? { index, ops, cut, runs: 0, time: 0 };
    row.runs += n.runs;
    row.time += n.runs * (n.cost?.modelled_seconds ?? 0);
    rows.set(like, row);
  });
  if (rows.size === 0) return [];
  const all = [...rows.values()].sort((a, b) => b.time - a.time);
  const items = all.map(({ index, ops, cut, runs }) => {
    const { kind, shape } = graph.nodes[index];
    return html(
      "button",
      { class: "kernel", "data-kind": kind, onclick: () => select(graph.thing(index)) },
      html("b", {}, `${kind} ${shape}`, runs > 1 && html("i", {}, ` ×${count(runs)}`)),
      html("span", {}, ops),
      cut && html("small", {}, `cut: ${cut}`),
    );
  });
  const heading = html("h3", {}, "Kernels", html("span", {}, count(all.reduce((sum, row) => sum + row.runs, 0))));
  const rest = html("button", { class: "more", onclick: showMore }, `and ${some(items.length - listed, "more kind")}`);
  return [html("section", { id: "kernel-list" }, heading, ...items.slice(0, listed), items.length > listed && rest)];
}

/** @type {(at: string) => Node[]} */
export const lineSections = (at) => kernelSections((kernel) => kernel.ops.some((op) => ranBy(op, at)));

/**
 * Sums all that a line has run, in the functions that it has called too.
 * @param {string} at
 */
export const lineFacts = (at) => loaded("kernels")?.lineFacts(at) ?? [];
