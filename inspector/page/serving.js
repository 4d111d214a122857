// The Serving view: a server's requests, its batch and its pages over time, and its speed here and on the chip.

import { byId, html, update } from "./dom.js";
import { bytes, count, percent, scaled, seconds, some } from "./format.js";
import { card, figure, figures, note, swatch, table, tag } from "./parts.js";
import { areas, dots, gantt } from "./servingcharts.js";

/** @import { Thing } from "./selection.js" */
/** @import { State } from "./state.js" */

/**
 * See package profiler/serving.
 * @typedef {{running: number, waiting: number, pages_used: number, pages_cached: number}} Load
 * @typedef {{tokens_per_second: number, first_token_seconds: number, first_token_seconds_p95: number}} Speed
 * @typedef {Load & {prompt_tokens: number, cached_tokens: number, measured_tokens_per_second: number,
 *   modelled_tokens_per_second: number}} Point
 * @typedef {{id: number, route: string, outcome: string, status: number, sequences: number, prompt_tokens: number,
 *   cached_tokens: number, generated_tokens: number, set_asides: number, arrived: number, seconds: number,
 *   first_token_seconds: number, modelled_first_token_seconds: number}} Request
 * @typedef {Load & {model: string, chip: string, started: string, closed: boolean, max_batch: number, max_queue: number,
 *   pages: number, page_size: number, cache_bytes: number, outcomes: Record<string, number>, prompt_tokens: number,
 *   cached_tokens: number, generated_tokens: number, set_asides: number, from: number, until: number, measured: Speed,
 *   modelled?: Speed, points: Point[], point_seconds: number, requests: Request[]}} Server
 */

/** When the chosen server started. Until one is chosen, the newest is shown. */
let chosen = "";

/** @type {(s: State) => Server | undefined} */
const shown = (s) => s.servers.find((server) => server.started === chosen) ?? s.servers.at(-1);

/** @param {number} time is 0 if it is not known */
const known = (time) => (time > 0 ? seconds(time) : "–");

/** @param {Server} server */
const isEncoder = (server) => server.pages === 0;

/** @param {Server} server */
const firstName = (server) => (isEncoder(server) ? "answer" : "first token");

/** @type {(r: Request) => string} */
const outcome = (r) => (r.outcome === "refused" || r.outcome === "failed" ? `${r.outcome} ${r.status}` : r.outcome);

/** @type {(server: Server, r: Request) => Thing} */
const requestThing = (server, r) => ({
  kind: "request",
  id: `${server.started} ${r.id}`,
  title: `Request ${r.id}`,
  facts: () => [
    ["route", r.route],
    ["outcome", outcome(r)],
    ["arrived", new Date(Date.parse(server.started) + 1000 * r.arrived).toLocaleTimeString()],
    [isEncoder(server) ? "texts" : "choices", r.sequences > 0 && count(r.sequences)],
    ["prompt", r.prompt_tokens > 0 && some(r.prompt_tokens, "token")],
    ["from a prefix", r.cached_tokens > 0 && some(r.cached_tokens, "token")],
    ["generated", r.generated_tokens > 0 && some(r.generated_tokens, "token")],
    ["set aside", r.set_asides > 0 && some(r.set_asides, "time")],
    [firstName(server), r.first_token_seconds > 0 && `${seconds(r.first_token_seconds)}, measured`],
    [`on a ${server.chip}`, r.modelled_first_token_seconds > 0 && `${seconds(r.modelled_first_token_seconds)}, modelled`],
    ["in all", `${seconds(r.seconds)}, measured`],
  ],
});

/** @param {State} s */
export function things(s) {
  const server = shown(s);
  return server ? server.requests.map((r) => requestThing(server, r)) : [];
}

/** @type {(s: State, server: Server) => HTMLElement} */
function heading(s, server) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    chosen = target.value;
    show(s);
  };
  const option = (/** @type {Server} */ other) => html("option", { value: other.started, selected: other === server }, other.model);
  const cache = `${some(server.pages, "page")} of ${some(server.page_size, "token")}, ${bytes(server.cache_bytes)}`;
  const now = server.closed ? "closed" : `${count(server.running)} of ${count(server.max_batch)} running, ${count(server.waiting)} waiting`;
  return html(
    "div",
    { class: "toolbar" },
    s.servers.length > 1 ? html("select", { "aria-label": "Server", onchange }, ...s.servers.map(option)) : html("h2", {}, server.model),
    note(isEncoder(server) ? now : `${now} · ${cache}`),
  );
}

/** @param {Server} server */
function headline(server) {
  const { measured, modelled, chip } = server;
  const speed = (/** @type {Speed} */ of) => (of.tokens_per_second > 0 ? scaled(of.tokens_per_second, "") : "–");
  const asked = server.prompt_tokens + server.cached_tokens;
  return figures(
    figure(speed(measured), "tokens/s here", "measured"),
    modelled && figure(speed(modelled), `on a ${chip}`, "modelled"),
    figure(known(measured.first_token_seconds), `median ${firstName(server)}`, "measured"),
    modelled && figure(known(modelled.first_token_seconds), `on a ${chip}`, "modelled"),
    !isEncoder(server) && figure(asked > 0 ? percent(server.cached_tokens / asked) : "–", "prefix hits"),
  );
}

/** @param {Server} server */
function charts(server) {
  const { points, requests, chip, modelled } = server;
  /** @type {(label: string, kind: string, of: (p: Point) => number) => import("./servingcharts.js").Series} */
  const series = (label, kind, of) => ({ label, kind, values: points.map(of) });
  const rate = (/** @type {number} */ n) => scaled(n, "");
  const pages = [series("in use", "used", (p) => p.pages_used), series("kept for prefixes", "cached", (p) => p.pages_cached)];
  const prompts = [series("read", "read", (p) => p.prompt_tokens / server.point_seconds), series("from a prefix", "cached", (p) => p.cached_tokens / server.point_seconds)];
  /** @type {(origin: string, speed: Speed, of: (r: Request) => number) => import("./servingcharts.js").Series} */
  const waits = (origin, speed, of) => ({ label: `${origin}, 95% ≤ ${known(speed.first_token_seconds_p95)}`, kind: origin, values: requests.map(of) });
  const first = isEncoder(server) ? "Answer" : "First token";
  return [
    html(
      "div",
      { class: "plots" },
      areas("Batch", server, [series("running", "used", (p) => p.running), series("waiting", "waiting", (p) => p.waiting)], count),
      !isEncoder(server) && areas("Pages", server, pages, count, server.pages),
      areas("Prompt tokens/s", server, isEncoder(server) ? prompts.slice(0, 1) : prompts, rate),
    ),
    html(
      "div",
      { class: "plots" },
      areas("Tokens/s here", server, [series("measured", "measured", (p) => p.measured_tokens_per_second)], rate),
      modelled && areas(`Tokens/s on a ${chip}`, server, [series("modelled", "modelled", (p) => p.modelled_tokens_per_second)], rate),
      dots(`${first} here`, server, waits("measured", server.measured, (r) => r.first_token_seconds)),
      modelled && dots(`${first} on a ${chip}`, server, waits("modelled", modelled, (r) => r.modelled_first_token_seconds)),
    ),
  ];
}

/** @param {State} s */
export function show(s) {
  const server = shown(s);
  if (!server) return;
  const rows = server.requests.map((r) => ({ ...r, thing: requestThing(server, r) }));
  const totals = ["answered", "cancelled", "refused", "failed"].filter((kind) => server.outcomes[kind]).map((kind) => `${count(server.outcomes[kind])} ${kind}`);
  if (server.set_asides > 0) totals.push(some(server.set_asides, "set-aside"));
  const generates = !isEncoder(server);
  /** @type {[string, string, (r: Request) => string | HTMLElement][]} */
  const generated = [
    ["from a prefix", "number", (r) => count(r.cached_tokens)],
    ["generated", "number", (r) => count(r.generated_tokens)],
  ];
  update(
    byId("serving"),
    heading(s, server),
    headline(server),
    rows.length === 0 && note("No request has come yet."),
    rows.length > 0 && card("request-times", ["Requests", tag("measured"), note(totals.join(" · "))], gantt(server, rows, generates)),
    rows.length > 0 && card("load", ["Over the same time"], ...charts(server)),
    rows.length > 0 &&
      card(
        "request-list",
        ["Newest requests"],
        table(
          [
            ["#", "number", (r) => count(r.id)],
            ["route", "code wide", (r) => r.route],
            ["outcome", "", (r) => swatch(r.outcome, outcome(r))],
            ["prompt", "number", (r) => count(r.prompt_tokens)],
            ...(generates ? generated : []),
            [firstName(server), "number", (r) => known(r.first_token_seconds)],
            ["modelled", "number", (r) => known(r.modelled_first_token_seconds)],
            ["in all", "number", (r) => seconds(r.seconds)],
          ],
          rows.toReversed(),
        ),
      ),
  );
}
