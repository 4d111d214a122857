// Turns a drawing that Go has laid out into SVG, and marks the selection in it.

import { svg } from "./dom.js";
import { graphOf } from "./flow.js";
import { bytes } from "./format.js";
import { markOf, select, selected } from "./selection.js";
import { lineThing } from "./source.js";

/** @import { Form, Graph, Listing } from "./flow.js" */
/** @import { Thing } from "./selection.js" */

/**
 * See package drawing.
 * @typedef {{width: number, height: number, frames: Box[], boxes: Box[], rules: Box[], edges: {path: string, carries: number[]}[],
 *   trail: {group: number, title: string}[], nodes: number}} Drawing
 * @typedef {{kind: string, node: number, end: number, group: number, module: string, at?: string, tone?: string, x: number, y: number,
 *   width: number, height: number, lines: string[]}} Box
 */

// These match package drawing's, which sized the boxes.
const PADDING = 7;
const LINE_HEIGHT = 15;

/** @type {(graph: Graph, box: Box) => Thing} */
function boxThing(graph, box) {
  if (box.kind === "module") return graph.moduleThing(box.module) ?? graph.groupThing(box);
  if (box.at) return lineThing(box.at);
  return box.group ? graph.groupThing(box) : graph.thing(box.node);
}

/** @type {(box: Box, node: number) => boolean} */
const holds = (box, node) => box.node <= node && node <= box.end;

/** @type {(from: Box, to: Box) => string} */
function curve(from, to) {
  const [x1, y1, x2, y2] = [from.x + from.width / 2, from.y + from.height, to.x + to.width / 2, to.y];
  const bend = Math.max(14, Math.min(90, Math.abs(y2 - y1) / 2));
  return `M${x1} ${y1}C${x1} ${y1 + bend} ${x2} ${y2 - bend} ${x2} ${y2}`;
}

export class Picture {
  /**
   * @param {string} name tells its cell from others
   * @param {Listing} listing
   * @param {Drawing} drawing
   * @param {(group: number) => void} enter
   * @param {Form} form
   * @param {(key: string) => Thing | undefined} executable
   */
  constructor(name, listing, drawing, enter, form = "kernels", executable = () => undefined) {
    const graph = graphOf(name, form, listing);
    const { nodes } = graph;
    this.graph = graph;
    this.drawing = drawing;
    const item = (/** @type {Box} */ box, /** @type {boolean} */ open) => {
      const thing = boxThing(graph, box);
      return { box, open, thing, element: this.#shape(box, open, thing, enter) };
    };
    const [frames, boxes] = [drawing.frames.map((b) => item(b, true)), drawing.boxes.map((b) => item(b, false))];
    this.items = [...frames, ...boxes];
    this.wires = drawing.edges.map(({ path, carries }) => {
      const tell = (/** @type {number} */ i) => {
        const { shape, bytes: size } = nodes[i];
        return [size ? `${shape}, ${bytes(size)}.` : shape, graph.noteOn(nodes[i])].filter(Boolean).join(" ");
      };
      const told = carries.slice(0, 6).map(tell);
      if (carries.length > 6) told.push(`and ${carries.length - 6} more`);
      const onclick = () => carries.length > 0 && select(graph.thing(carries[0]));
      const parts = [svg("title", {}, told.join("\n")), svg("path", { d: path, class: "reach" }), svg("path", { d: path })];
      const joined = carries.length > 0 && carries.every((i) => graph.wouldJoin(nodes[i]));
      const kinds = ["wire", carries.length > 1 && "bundle", joined && "joined"];
      return { carries, element: svg("g", { class: kinds.filter(Boolean).join(" "), onclick }, ...parts) };
    });
    this.rules = drawing.rules.map(({ x, y, width, height, node, lines }) => {
      const thing = executable(nodes[node].key) ?? graph.thing(node);
      const parts = [svg("path", { d: `M0 0h${width}` }), svg("text", { x: 2, y: -4 }, lines[0])];
      const attributes = { class: "rule", role: "button", transform: `translate(${x} ${y + height})`, onclick: () => select(thing) };
      return { thing, element: svg("g", attributes, svg("title", {}, `A launch ends here, flushed by ${nodes[node].reason}.`), ...parts) };
    });
    this.links = svg("g", { class: "links" });
    // Frames' titles go over the wires.
    const titles = drawing.frames.map((f) => svg("text", { class: "title", "data-kind": f.kind, x: f.x + 10, y: f.y + 15 }, f.lines[0]));
    const elementsOf = (/** @type {{element: SVGElement}[]} */ items) => items.map((i) => i.element);
    this.elements = [...elementsOf(frames), ...elementsOf(this.wires), this.links, ...elementsOf(this.rules), ...titles, ...elementsOf(boxes)];
  }

  /** @type {(box: Box, open: boolean, thing: Thing, enter: (group: number) => void) => SVGElement} */
  #shape(box, open, thing, enter) {
    const { width, height } = box;
    const stacked = box.kind === "repeat" || box.kind === "loop" ? [6, 3] : box.group && !open ? [3] : [];
    const top = (height - box.lines.length * LINE_HEIGHT) / 2;
    return svg(
      "g",
      {
        class: open ? "frame" : "box",
        "data-kind": box.kind,
        "data-tone": box.tone,
        "data-group": box.group || undefined,
        role: "button",
        "aria-label": box.lines.join(", "),
        transform: `translate(${box.x} ${box.y})`,
        onclick: () => select(thing),
        ondblclick: () => box.group && enter(box.group),
      },
      svg("title", {}, box.group ? "Double-click, or Enter, to open" : (thing.note ?? "")),
      ...stacked.map((by) => svg("rect", { class: "behind", x: by, y: by, width, height, rx: 8 })),
      svg("rect", { width, height, rx: open ? 8 : 6 }),
      ...(open ? [] : box.lines).map((line, n) => svg("text", { x: PADDING, y: top + (n + 1) * LINE_HEIGHT - 4 }, line)),
    );
  }

  /**
   * Returns the innermost item that has a node in it. That is a frame if the node is in a round
   * that is folded away.
   * @param {number} node
   */
  find(node) {
    const isInput = this.graph.nodes[node]?.kind === "input";
    const isOwn = (/** @type {Box} */ box) => holds(box, node) && (box.kind === "input") === isInput;
    for (let i = this.items.length - 1; i >= 0; i--) if (isOwn(this.items[i].box)) return this.items[i];
    return this.items.find((i) => i.box.kind === "input" && i.box.node === node);
  }

  /**
   * @param {number[]} marked the nodes to do with the selection, in order
   * @param {number[] | null} found those that a search found
   */
  mark(marked, found) {
    const owners = (/** @type {number[]} */ nodes) => {
      const all = new Set(nodes);
      const inputs = this.items.filter((i) => i.box.kind === "input" && all.has(i.box.node));
      const found = [...new Set(nodes.map((n) => this.find(n)))].filter((i) => !!i);
      // A frame stands for the rounds that it hides, unless something that it shows does.
      const isShown = (/** @type {Box} */ frame) => found.some((i) => i.box !== frame && holds(frame, i.box.node) && holds(frame, i.box.end));
      return new Set([...inputs, ...found.filter((i) => !i.open || !isShown(i.box))]);
    };
    const ownNode = marked.find((n) => markOf(this.graph.things[n]) === "selected") ?? -1;
    const [related, hits] = [owners(marked), owners(found ?? [])];
    let chosen;
    for (const item of this.items) {
      const own = item.thing.kind === "module" || item.thing.id === selected()?.id ? markOf(item.thing) : undefined;
      // In an overview, a module's one op has the module's box.
      const isOwnOp = !item.box.group && item.box.node === ownNode;
      const mark = isOwnOp ? "selected" : own === "selected" || (own && selected()?.module) ? own : related.has(item) ? "related" : "";
      if (mark === "selected") chosen = item;
      item.element.dataset.mark = mark;
      item.element.classList.toggle("found", hits.has(item));
      item.element.classList.toggle("passed", !!found && !item.open && !hits.has(item));
    }
    for (const rule of this.rules) rule.element.dataset.mark = markOf(rule.thing) === "selected" ? "selected" : "";
    const node = chosen && !chosen.box.group ? chosen.box.node : -1;
    for (const wire of this.wires) wire.element.classList.toggle("chosen", wire.carries.includes(node));
    this.links.replaceChildren(...(chosen && node >= 0 ? this.#linksOf(chosen.box) : []));
  }

  /**
   * Wires stop at frames, so the selected box is joined straight to what it reads and what reads it.
   * @param {Box} box
   */
  #linksOf(box) {
    const frameOf = (/** @type {Box} */ b) =>
      this.drawing.frames.filter((f) => f !== b && f.x < b.x && f.y < b.y && b.x < f.x + f.width && b.y < f.y + f.height).pop();
    const elsewhere = (/** @type {number[]} */ nodes) =>
      [...new Set(nodes.map((n) => this.find(n)?.box))].flatMap((b) => (b && b.kind !== "input" && frameOf(b) !== frameOf(box) ? [b] : []));
    const readers = this.graph.nodes.flatMap((n, i) => (n.inputs.includes(box.node) ? [i] : []));
    const inputs = box.kind === "input" ? [] : this.graph.nodes[box.node].inputs;
    return [...elsewhere(inputs).map((b) => curve(b, box)), ...elsewhere(readers).map((b) => curve(box, b))].map((d) => svg("path", { d }));
  }
}
