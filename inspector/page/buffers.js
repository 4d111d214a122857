// The table of what is in HBM at one moment. Equal buffers are one row, which can be opened.

import { html } from "./dom.js";
import { bytes, count, moduleName, percent, some } from "./format.js";
import { groupsOf, likeness } from "./moments.js";
import { note, swatch, table } from "./parts.js";
import { distinct, markOf } from "./selection.js";

/** @import { Buffer, Group, State, Usage } from "./state.js" */
/** @import { Thing } from "./selection.js" */

/**
 * @typedef {{buffers: Buffer[], groups?: Group[], kinds: Usage[]}} Contents may list only some of its groups' buffers
 * @typedef {Group & {thing: Thing, members: Buffer[], inside: boolean}} Row
 */

/** @type {Set<string>} the likenesses of the groups that are open */
const opened = new Set();

/** @param {{padded_bytes: number, unpadded_bytes: number}} b */
export const padding = (b) => (b.padded_bytes - b.unpadded_bytes) / Math.max(b.padded_bytes, 1);

/** @param {Buffer} b */
const isNamed = (b) => b.owner !== b.kind;

/** @param {Buffer} b */
const idOf = (b) => (b.id ? String(b.id) : `${b.key} ${b.node}`);

/** @param {Buffer} b */
const opsOf = (b) => b.op.replace(/\.\w+/g, "");

/** @type {(s: State, sum: Buffer, ids: number[]) => [string, string | undefined | false][]} */
function facts(s, sum, ids) {
  const own = new Set(ids);
  const holders = s.hbm.variables.filter((v) => v.buffers.some((id) => own.has(id))).map((v) => v.name);
  return [
    ["kind", sum.kind],
    [sum.refused ? "needed" : "in HBM", `${bytes(sum.padded_bytes)}, modelled`],
    ["data", bytes(sum.unpadded_bytes)],
    ["padding", percent(padding(sum))],
    ["row-major", sum.row_major_bytes !== sum.padded_bytes && bytes(sum.row_major_bytes)],
    ["made by", sum.op],
    ["module", moduleName(sum.module, sum.module_types)],
    ["kept by", holders.join(", ")],
  ];
}

/** @param {Buffer} b */
function noteOn(b) {
  if (b.refused) return "This is the allocation that did not fit.";
  return b.replaced ? "An old value of its owner. It is kept for pending work that reads it." : undefined;
}

/** @type {(s: State, b: Buffer) => Thing} */
const bufferThing = (s, b) => ({
  kind: "buffer",
  id: idOf(b),
  title: `${b.owner} ${b.shape}`,
  owner: isNamed(b) ? b.owner : undefined,
  buffers: b.id ? [b.id] : undefined,
  ...(b.key && { key: b.key, kernels: [b.node] }),
  sites: [{ at: b.made_at, module: b.module }],
  note: noteOn(b),
  facts: () => facts(s, b, [b.id]),
});

/** @type {(s: State, g: Group, members: Buffer[]) => Thing} */
function groupThing(s, g, members) {
  const ids = members.map((b) => b.id).filter(Boolean);
  return {
    kind: "buffers",
    id: likeness(g),
    title: `${g.owner}, ${count(g.count)} × ${g.shape}`,
    owner: isNamed(g) ? g.owner : undefined,
    names: members.filter(isNamed).map((b) => b.owner),
    buffers: ids.length > 0 ? ids : undefined,
    sites: distinct(members.map((b) => ({ at: b.made_at, module: b.module }))),
    note: noteOn(g),
    facts: () => [["each", bytes(g.padded_bytes / g.count)], ...facts(s, g, ids)],
  };
}

/** @type {(s: State, contents: Contents) => Row[]} */
function groupRows(s, { buffers, groups }) {
  const listed = Map.groupBy(buffers, likeness);
  const refusedFirst = (groups?.length ? groups : groupsOf(buffers)).toSorted((a, b) => Number(!!b.refused) - Number(!!a.refused));
  return refusedFirst.map((g) => {
    const members = listed.get(likeness(g)) ?? [];
    return { ...g, members, inside: false, thing: g.count > 1 ? groupThing(s, g, members) : bufferThing(s, g) };
  });
}

/** @type {(s: State, contents: Contents) => Thing[]} */
export const bufferThings = (s, contents) => contents.buffers.map((b) => bufferThing(s, b));

/** @type {(s: State, contents: Contents) => Thing[]} */
export const groupThings = (s, contents) => groupRows(s, contents).flatMap((r) => (r.count > 1 ? [r.thing] : []));

/**
 * Opens the group that a buffer is in.
 * @type {(contents: Contents, thing: Thing) => void}
 */
export function openGroupOf(contents, thing) {
  const buffer = contents.buffers.find((b) => thing.kind === "buffer" && idOf(b) === thing.id);
  if (buffer) opened.add(likeness(buffer));
}

/** @param {Usage[]} kinds */
export function shares(kinds) {
  const segment = (/** @type {Usage} */ k) => html("i", { "data-kind": k.kind, style: `flex-grow: ${k.padded_bytes}` });
  const legend = (/** @type {Usage} */ k) => html("span", {}, swatch(k.kind), html("b", {}, bytes(k.padded_bytes)));
  return html("div", { class: "shares" }, html("div", { class: "bar" }, ...kinds.map(segment)), html("p", {}, ...kinds.map(legend)));
}

/** @type {(r: Row, toggle: (r: Row) => void) => HTMLElement} */
function ownerCell(r, toggle) {
  const name = isNamed(r) ? r.owner : `${opsOf(r)} ${moduleName(r.module, r.module_types)}`.trim();
  const onclick = (/** @type {MouseEvent} */ event) => {
    event.stopPropagation();
    toggle(r);
  };
  return html(
    "span",
    { class: r.inside ? "owner inside" : "owner", title: name },
    r.count > 1 && html("button", { tabindex: -1, "aria-expanded": opened.has(likeness(r)), "aria-label": `The ${some(r.count, "buffer")} of ${name}`, onclick }),
    html("span", { class: isNamed(r) ? "" : "faint" }, name),
    (r.refused || r.replaced) && html("em", { class: r.refused ? "failed" : "" }, r.refused ? "refused" : "old"),
  );
}

/**
 * @param {State} s
 * @param {Contents} contents
 * @param {() => void} changed is called when a group is opened or closed
 */
export function bufferTable(s, contents, changed) {
  const groups = groupRows(s, contents);
  const isOpen = (/** @type {Row} */ r) => r.count > 1 && opened.has(likeness(r));
  const inside = (/** @type {Row} */ r) => r.members.map((b) => ({ ...b, count: 1, members: [], inside: true, thing: bufferThing(s, b) }));
  const toggle = (/** @type {Row} */ r) => {
    if (!opened.delete(likeness(r))) opened.add(likeness(r));
    changed();
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const chosen = groups.find((r) => r.count > 1 && markOf(r.thing) === "selected");
    if (chosen && ["Enter", isOpen(chosen) ? "ArrowLeft" : "ArrowRight"].includes(event.key)) toggle(chosen);
  };
  const unlisted = groups.filter(isOpen).reduce((n, r) => n + r.count - r.members.length, 0);
  const ungrouped = contents.kinds.reduce((n, k) => n + k.buffers, 0) - groups.reduce((n, r) => n + r.count, 0);
  return html(
    "div",
    { onkeydown },
    table(
      [
        ["owner", "code wide", (r) => ownerCell(r, toggle)],
        ["kind", "", (r) => swatch(r.kind)],
        ["shape", "code", (r) => (r.count > 1 ? `${count(r.count)} × ${r.shape}` : r.shape)],
        ["size", "number", (r) => bytes(r.padded_bytes)],
        ["padding", "number", (r) => html("span", { class: padding(r) >= 0.5 ? "warning" : "" }, percent(padding(r)))],
        ["made at", "code", (r) => r.made_at],
      ],
      groups.flatMap((r) => (isOpen(r) ? [r, ...inside(r)] : [r])),
    ),
    unlisted + ungrouped > 0 && note(`The page does not list ${some(unlisted + ungrouped, "more buffer")}. %hbm --json does.`),
  );
}
