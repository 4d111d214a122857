// The Mesh view: the devices, how tensors lie on them, and what they exchanged.

import { byId, html, update } from "./dom.js";
import { bytes, count, moduleName, opName, percent, scaled, seconds, some } from "./format.js";
import { isLatest, refusedFigure } from "./hbm.js";
import { card, empty, figure, figures, note, swatch, table, tag } from "./parts.js";
import { selected } from "./selection.js";

/** @import { Collective, Device, Layout, Mesh, Sharded, State } from "./state.js" */
/** @import { Thing } from "./selection.js" */

/** The name of the tensor whose shards are drawn. It stays so while other things are selected. */
let opened = "";

/** @type {(t: Sharded) => Thing} */
const tensorThing = (t) => ({
  kind: "tensor",
  id: t.name,
  title: `${t.name} ${t.shape}`,
  owner: t.name,
  facts: () => [
    ["mesh", t.mesh],
    ["placements", t.placements.join(", ")],
    ["on each device", `${bytes(t.padded_bytes)}, modelled`],
  ],
});

/** @type {(c: Collective) => Thing} */
const collectiveThing = (c) => ({
  kind: "collective",
  id: [c.kind, c.axis, c.op, c.backward, c.at, c.module].join(" "),
  title: `${c.kind} for ${opName({ name: c.op, backward: c.backward })}`,
  sites: [{ at: c.at, module: c.module, name: c.op, backward: c.backward }],
  facts: () => [
    ["along", c.axis],
    ["module", moduleName(c.module, c.module_types)],
    ["count", count(c.count)],
    ["each device sent", bytes(Math.round(c.bytes))],
    ["link time", `${seconds(c.modelled_seconds)}, modelled`],
  ],
});

/** @param {State} s */
export const things = (s) => [...(s.mesh?.tensors ?? []).map(tensorThing), ...(s.mesh?.collectives ?? []).map(collectiveThing)];

/**
 * Draws the part of a tensor's first two sharded dimensions that a rank has.
 * @type {(t: Sharded, rank: number) => HTMLElement}
 */
function shard(t, rank) {
  const { start, dims } = t.shards[rank];
  const split = t.dims.map((_, d) => d).filter((d) => t.placements.includes(`Shard(${d})`));
  const [down, across] = t.dims.length === 2 || split.length === 0 ? [0, 1] : split;
  const span = (/** @type {number} */ d) => (t.dims[d] ? [(100 * start[d]) / t.dims[d], (100 * dims[d]) / t.dims[d]] : [0, 100]);
  const [[top, height], [left, width]] = [span(down), span(across)];
  const ranges = dims.map((n, d) => (n === t.dims[d] ? ":" : `${start[d]}:${start[d] + n}`));
  return html(
    "div",
    { class: "shard" },
    html("span", {}, html("i", { style: `top: ${top}%; height: ${height}%; left: ${left}%; width: ${width}%` })),
    html("code", {}, `[${ranges.join(", ")}]`, t.placements.includes("Partial") && ", one term"),
  );
}

/**
 * Shows what a device has in use, and fainter its peak.
 * @type {(m: Mesh, d: Device) => import("./dom.js").Child[]}
 */
function usage(m, d) {
  const bar = (/** @type {number} */ n) => html("i", { style: `width: ${Math.min((100 * n) / m.capacity_bytes, 100).toFixed(2)}%` });
  return [
    html("span", { class: "gauge" }, bar(d.peak_bytes), bar(d.live_bytes)),
    html("small", { title: d.kinds.map((k) => `${k.kind}: ${bytes(k.padded_bytes)}`).join("\n") }, `${bytes(d.live_bytes)}, peak ${bytes(d.peak_bytes)}`),
    m.refused?.device === d.name && html("small", { class: "failed" }, `refused ${bytes(m.refused.wanted_bytes)} more`),
  ];
}

/** @type {(m: Mesh, d?: Device) => string} */
const classOf = (m, d) => (d && m.refused?.device === d.name ? "device refused" : "device");

/**
 * Lays ranks out as their chips are, one layer of the torus below another.
 * @type {(m: Mesh, layout: Layout, t?: Sharded) => HTMLElement}
 */
function meshCard(m, layout, t) {
  const cells = layout.ranks.map((r, rank) => {
    const [x, y, z = 0] = r.chip;
    const place = `grid-column: ${x * layout.cores + (r.device % layout.cores) + 1}; grid-row: ${z * layout.slice[1] + y + 1}`;
    const at = layout.axes.map((a, i) => `${a.name} ${r.at[i]}`).join(", ");
    const own = m.devices.length === m.count ? m.devices[r.device] : undefined;
    return html("div", { class: classOf(m, own), style: place }, html("b", {}, own?.name ?? `device ${r.device}`, html("span", {}, at)), ...(own ? usage(m, own) : []), t && shard(t, rank));
  });
  const links = layout.axes.map((a) => `${a.name}: ${a.hops ? `${scaled(a.bandwidth, "B/s")}, ${some(a.hops, "hop")} between neighbours` : "within a chip"}`);
  return card(
    `mesh ${layout.name}`,
    [`Mesh ${layout.name}`, tag("modelled"), note(`on ${layout.slice.join("×")} chips · ${links.join(" · ")}`)],
    t && note("Shards of ", html("code", {}, `${t.name} ${t.shape}`), `: ${t.placements.join(", ")}`),
    cells.length > 0 ? html("div", { class: "devices" }, ...cells) : note(`Each of the ${count(m.count)} devices has the same shares as the first.`),
  );
}

/** @param {State} s */
export function show(s) {
  const m = s.mesh;
  if (!m || (m.count === 1 && m.meshes.length === 0)) {
    const code = '%devices 4\nmesh := dist.NewMesh(dist.Axis{Name: "data", Size: 4})\nx := mesh.Distribute(tensor.Randn(8, 8), dist.Shard(0))';
    update(byId("mesh"), empty("There is one device", "With more, this shows each one's HBM, a tensor's shards, and the collectives.", code));
    return;
  }
  const chosen = selected();
  if (m.tensors.some((t) => t.name === chosen?.owner)) opened = chosen?.owner ?? "";
  const open = m.tensors.find((t) => t.name === opened) ?? m.tensors[0];
  const sum = (/** @type {(c: Collective) => number} */ of) => m.collectives.reduce((total, c) => total + of(c), 0);
  const peak = Math.max(...m.devices.map((d) => d.peak_bytes));
  const drawn = m.meshes.some((layout) => layout.ranks.length >= m.devices.length) && m.devices.length === m.count;
  update(
    byId("mesh"),
    figures(
      figure(count(m.count), `${m.chip} devices`),
      figure(bytes(peak), `peak on the fullest, ${percent(peak / m.capacity_bytes)} of its HBM`, "modelled"),
      figure(count(sum((c) => c.count)), `collectives in ${m.cell || "no cell"}`),
      m.refused ? refusedFigure(m.refused) : figure(seconds(sum((c) => c.modelled_seconds)), "on the links"),
    ),
    // Only a capture of an earlier release lacks the chosen cell's.
    !m.run && !isLatest(s) && note("This capture has the devices and collectives of its last cell only."),
    ...m.meshes.map((layout) => meshCard(m, layout, open?.mesh === layout.name ? open : undefined)).reverse(),
    !drawn &&
      card("devices", ["Devices", tag("modelled")], html("div", { class: "devices wrapped" }, ...m.devices.map((d) => html("div", { class: classOf(m, d) }, html("b", {}, d.name), ...usage(m, d))))),
    m.tensors.length > 0 &&
      card(
        "sharded",
        ["Tensors on a mesh", !isLatest(s) && note("those that variables hold now")],
        table(
          [
            ["name", "code wide", (t) => t.name],
            ["shape", "code", (t) => t.shape],
            ["placements", "", (t) => t.placements.join(", ")],
            ["on each device", "number", (t) => bytes(t.padded_bytes)],
          ],
          m.tensors.map((t) => ({ ...t, thing: tensorThing(t) })),
        ),
      ),
    m.collectives.length > 0 &&
      card(
        "collectives",
        [`Collectives in ${m.cell}`, tag("modelled")],
        table(
          [
            ["kind", "", (c) => swatch(c.kind)],
            ["along", "", (c) => c.axis],
            ["op", "code", (c) => opName({ name: c.op, backward: c.backward })],
            ["at", "code wide", (c) => `${c.at} ${moduleName(c.module, c.module_types)}`],
            ["count", "number", (c) => count(c.count)],
            ["sent by each", "number", (c) => bytes(Math.round(c.bytes))],
            ["link time", "number", (c) => seconds(c.modelled_seconds)],
          ],
          m.collectives.map((c) => ({ ...c, thing: collectiveThing(c) })),
        ),
      ),
  );
}
