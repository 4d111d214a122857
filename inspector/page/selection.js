// The one thing that is selected, and how every other thing stands to it. A view describes what
// it shows as Things, and so needs to know nothing of the other views.

/** @import { Attributes } from "./dom.js" */

/**
 * @typedef {object} Thing
 * @property {string} kind as "line", "op", "kernel", "buffer", "tensor", "executable" or "module"
 * @property {string} id tells it from others of its kind
 * @property {string} title
 * @property {string} [summary] stands for the title in a list of what is related
 * @property {Site[]} [sites] where its ops were called
 * @property {string} [owner] the variable that holds it
 * @property {string[]} [names] the owners of what it reads and makes
 * @property {string} [key] its executable's
 * @property {string} [module] for a module, its path
 * @property {number[]} [kernels] the nodes, in the executable that key names, that do its work
 * @property {string} [launch] tells one launch of that executable from the others
 * @property {Set<string>} [members] the ids of the graph's kernels that it stands for
 * @property {number[]} [buffers] the ids of those that it is, or keeps in HBM
 * @property {string} [note] a sentence about it
 * @property {() => [string, string | undefined | false][]} [facts] labels and values
 * @property {() => Node[]} [sections] more for the panel, as section elements with a heading
 */

/**
 * A part that is left out matches any. Callers has the lines that led to its own.
 * @typedef {{at?: string, module?: string, name?: string, backward?: boolean, callers?: string[]}} Site
 */

/** @type {Thing | null} */
let current = null;

/** @type {Map<string | undefined, Site[]>} */
let sitesByLine = new Map();

/** @type {Set<string | undefined>} the lines that have a part in the selection, callers included */
let lines = new Set();

/** @type {Site[] | undefined} those of the cell that is shown, which know their callers */
let known;

/** Changes whenever the marks may have. */
let generation = 0;

/** @type {(() => void)[]} */
const listeners = [];

export const selected = () => current;

/** @param {() => void} listener */
export const onSelect = (listener) => listeners.push(listener);

export const marksVersion = () => generation;

/** @param {Thing | null} thing */
export function select(thing) {
  current = thing;
  index();
  for (const listener of listeners) listener();
}

/**
 * Few views know who called an op. With these sites, a line is also tied to what they show of its callees.
 * @param {Site[] | undefined} sites
 */
export function learnSites(sites) {
  if (sites === known) return;
  known = sites;
  index();
}

/** @type {(site: Site, line: string) => boolean} */
export const ranBy = (site, line) => site.at === line || !!site.callers?.includes(line);

function index() {
  const line = current?.kind === "line" ? current.id : undefined;
  const callees = line ? (known ?? []).filter((site) => site.at !== line && ranBy(site, line)) : [];
  sitesByLine = new Map();
  lines = new Set();
  for (const site of distinct([...(current?.sites ?? []), ...callees])) {
    if (!sitesByLine.has(site.at)) sitesByLine.set(site.at, []);
    sitesByLine.get(site.at)?.push(site);
    // Of a line's callees, only the lines below it are its own.
    const chain = [site.at, ...(site.callers ?? [])];
    for (const at of line ? chain.slice(0, chain.indexOf(line)) : chain) lines.add(at);
  }
  generation++;
}

/**
 * @template {Site} S
 * @param {S[]} sites
 */
export const distinct = (sites) => [...new Map(sites.map((s) => [`${s.at} ${s.module} ${s.name} ${s.backward} ${s.callers}`, s])).values()];

/** @type {(path: string | undefined, outer: string | undefined) => boolean} */
export const within = (path, outer) => !!path && !!outer && (path === outer || path.startsWith(outer + "."));

/** @type {(a: Site, b: Site) => boolean} */
function agree(a, b) {
  const parts = /** @type {const} */ (["at", "module", "name", "backward"]).filter((p) => a[p] !== undefined && b[p] !== undefined);
  return parts.length > 0 && parts.every((p) => a[p] === b[p]) && (!a.callers || !b.callers || String(a.callers) === String(b.callers));
}

/** @type {(a: Thing, b: Thing) => boolean} */
const shareKernel = (a, b) => !a.kernels || !b.kernels || a.kernels.some((k) => b.kernels?.includes(k));

/** @param {Thing} thing */
const isValue = (thing) => thing.kind === "tensor" || thing.kind === "buffer";

/**
 * Reports whether a thing has a site in common with the selection.
 * @param {Thing} thing
 */
const sharesSite = (thing) =>
  (thing.sites ?? []).some((site) => {
    if (current?.kind === "line" && site.callers) return ranBy(site, current.id);
    const candidates = site.at === undefined ? (current?.sites ?? []) : (sitesByLine.get(site.at) ?? sitesByLine.get(undefined) ?? []);
    return candidates.some((s) => agree(s, site));
  });

/**
 * @param {Thing} a is the selection
 * @param {Thing} b
 */
function related(a, b) {
  if (b.kind === "line") return lines.has(b.id);
  if (a.members && b.kind === "kernel" && (b.launch || !b.key)) return a.members.has(b.id);
  if (b.members && a.kind === "kernel" && (a.launch || !a.key)) return b.members.has(a.id);
  if (a.launch && b.launch) return a.launch === b.launch && a.kind !== b.kind && shareKernel(a, b);
  if (within(a.owner, b.owner) || within(b.owner, a.owner)) return true;
  if (b.names?.some((name) => within(name, a.owner)) || a.names?.some((name) => within(b.owner, name))) return true;
  if (a.buffers && b.buffers) return a.kind !== b.kind && a.buffers.some((id) => b.buffers?.includes(id));
  // Many lines may launch one executable, and only one of them made a given value.
  if (a.key && b.key) return a.key === b.key && shareKernel(a, b) && (!(a.launch ? isValue(b) : b.launch && isValue(a)) || sharesSite(b));
  if (a.kind === b.kind) return within(b.module, a.module);
  if (a.module) return (b.sites ?? []).some((s) => within(s.module, a.module));
  if (b.module) return (a.sites ?? []).some((s) => within(s.module, b.module));
  // A line makes many tensors, so to share one does not tie a tensor to a kernel or a buffer.
  if ((a.kind === "tensor" && b.kernels) || (b.kind === "tensor" && a.kernels) || (a.owner && b.owner)) return false;
  return sharesSite(b);
}

/**
 * @param {Thing} thing
 * @returns {"selected" | "related" | undefined}
 */
export function markOf(thing) {
  if (!current) return undefined;
  if (thing.kind === current.kind && thing.id === current.id) return "selected";
  return related(current, thing) ? "related" : undefined;
}

/**
 * Returns the attributes of an element that shows a thing. A second click lets go of it.
 * @param {Thing} thing
 * @returns {Attributes}
 */
export function selectable(thing) {
  const mark = markOf(thing);
  return {
    "data-mark": mark,
    "data-thing": thing.kind,
    "aria-current": mark === "selected" || undefined,
    tabindex: -1,
    onclick: () => select(markOf(thing) === "selected" ? null : thing),
  };
}
