// What the server sends. See state.go and answers.go, and package profiler's reports.

/**
 * @typedef {object} Session
 * @property {boolean} live
 * @property {string} [made]
 * @property {Record<string, string>} status
 * @property {Record<string, string[]>} choices
 * @property {Record<string, string>} chosen
 * @property {string} cell
 * @property {boolean} running
 * @property {number} serial
 * @property {number} changes
 * @property {HBM} hbm
 * @property {Timeline} timeline
 * @property {Cache} cache
 * @property {Tensor[]} tensors
 * @property {import("./serving.js").Server[]} servers
 * @property {import("./plan.js").Plan} [plan]
 * @property {number} buffers
 * @property {number} entries
 * @property {number} listed
 *
 * @typedef {{graph: Graph, profile: Profile, mesh?: Mesh, shown: number}} Run
 * @typedef {Session & Run} State
 * @typedef {{name: string, text: string, omitted: boolean}} Source
 */

/**
 * @typedef {{backend: string, chip: string, modelled: boolean, cell: string, capacity_bytes: number, live_bytes: number,
 *   peak_bytes: number, buffers: Buffer[], groups: Group[], kinds: Usage[], variables: Holding[], provisional: boolean,
 *   out_of_memory?: Moment}} HBM
 * @typedef {{id: number, owner: string, kind: string, shape: string, padded_bytes: number, unpadded_bytes: number,
 *   row_major_bytes: number, made_at: string, module: string, module_types?: string, op: string, key: string, node: number,
 *   replaced?: boolean, refused?: boolean}} Buffer
 * @typedef {Buffer & {count: number}} Group
 * @typedef {{device: string, at: string, shape: string, wanted_bytes: number, bytes: number, capacity_bytes: number, step: number}} Refusal
 * @typedef {{kind: string, buffers: number, padded_bytes: number, unpadded_bytes: number}} Usage
 * @typedef {{name: string, held_bytes: number, frees_bytes: number, shared_with: string[], buffers: number[]}} Holding
 * @typedef {{cells: Cell[], points: Point[]}} Timeline
 * @typedef {{run: number, name: string, mode: string, chip: string, capacity_bytes: number, launches: number,
 *   first_step: number, last_step: number, peak_step: number, peak_bytes: number, end_bytes: number, refused?: Refusal, kept: boolean}} Cell
 * @typedef {{step: number, last_step: number, run: number, bytes: number, low_bytes: number, key?: string, at?: string}} Point
 * @typedef {{step: number, run: number, cell: string, at: string, key: string, node: number, bytes: number, buffers: Buffer[],
 *   groups: Group[], kinds: Usage[], unlisted_bytes: number, kernel_bytes: number[], first_node: number, refused?: Buffer,
 *   device?: string, capacity_bytes?: number}} Moment
 */

/**
 * @typedef {{flops: number, matrix_flops: number, bytes: number, modelled_seconds: number, bound: string}} Cost
 * @typedef {{backend: string, cell: string, run: number, mode: string, launches: number, ops: number, kernels: number, programs: Program[]}} Graph
 * @typedef {{key: string, reason: string, at: string, launches: number, ops: number, kernels: number, cost: Cost,
 *   peak_bytes: number, summary: string, names: string[], sites: {at: string, module: string}[], xla?: XLA}} Program
 * @typedef {{flops: number, bytes_accessed: number, argument_bytes: number, output_bytes: number, temporary_bytes: number}} XLA
 */

/**
 * @typedef {{compiles: number, hits: Record<string, number>, saved_seconds: number, entries: Entry[], misses: Miss[],
 *   tiers: Tier[]}} Cache
 * @typedef {{name: string, path: string, on: boolean, problem: string, limit_bytes: number}} Tier
 * @typedef {{key: string, origin?: string, tier?: string, state?: string, hits: number, bytes: number, summary: string,
 *   signature: string, made_at: string, compile_seconds: number, parts: Record<string, string>}} Entry
 * @typedef {{key: string, nearest: string, part: string, reason: string, at: string, summary: string}} Miss
 * @typedef {{tiers: (Tier & {entries: number, bytes: number})[], entries: Entry[]}} Listing
 */

/**
 * @typedef {{backend: string, chip: string, cell: string, run: number, launches: number, measured: Measured, modelled: Modelled,
 *   lines: Row[], modules: Row[], ops: Row[], sites: Row[], kernels: Kernel[], unattributed: number, chips: OnChip[],
 *   refused?: Refusal}} Profile
 * @typedef {{chip: string, modelled_seconds: number, bound: string, mfu: number, peak_bytes: number, capacity_bytes: number,
 *   fits: boolean}} OnChip
 * @typedef {{wall_seconds: number, host_seconds: number, wait_seconds: number, compile_seconds: number,
 *   device_seconds: number, tracks: Track[]}} Measured
 * @typedef {Cost & {mfu: number, roofline: Roofline, track: Track, parts?: Record<string, number>,
 *   range?: {low: number, high: number}}} Modelled
 * @typedef {{peak_flops: number, bandwidth: number, ridge: number}} Roofline
 * @typedef {{name: string, spans: Span[], dropped: number}} Track
 * @typedef {{kind: string, name: string, start: number, seconds: number, launch?: number, key?: string, node: number,
 *   at?: string, module?: string}} Span
 * @typedef {Cost & {name: string, at?: string, source?: string, module?: string, module_types?: string, backward?: boolean, calls: number,
 *   measured_seconds: number}} Row
 * @typedef {Cost & {key: string, node: number, kind: string, name: string, at: string, module: string, shape: string,
 *   module_types?: string, runs: number, measured_seconds: number}} Kernel
 */

/**
 * @typedef {{name: string, variable: string, kind: string, shape: string, dtype: string, dims: number[], device: string, sharding?: string,
 *   bytes: number, padded_bytes: number, view: boolean, requires_grad: boolean, state: string, made_at: string}} Tensor
 * @typedef {Tensor & {unavailable: string, statistics: Statistics | null, slice: Slice | null}} TensorDetail
 * @typedef {{count: number, finite: number, nan: number, positive_inf: number, negative_inf: number, zeros: number, min: number,
 *   max: number, mean: number, std: number, sampled: boolean, histogram: {low: number, high: number, counts: number[]}}} Statistics
 * @typedef {{axes: number[], index: number[], rows: number, columns: number}} Window
 * @typedef {{window: Window, rows: number, columns: number, row_step: number, column_step: number,
 *   values: (number | string)[], min: number, max: number, text: string[]}} Slice
 * @typedef {{program: Program, nodes: import("./flow.js").Listing, drawing: import("./drawing.js").Drawing}} Pending
 */

/**
 * @typedef {{chip: string, count: number, capacity_bytes: number, cell: string, run: number, devices: Device[], meshes: Layout[],
 *   tensors: Sharded[], collectives: Collective[], refused?: Refusal}} Mesh
 * @typedef {{name: string, live_bytes: number, peak_bytes: number, kinds: {kind: string, padded_bytes: number}[]}} Device
 * @typedef {{name: string, axes: {name: string, size: number, hops: number, bandwidth: number}[], slice: number[], cores: number,
 *   ranks: {device: number, at: number[], chip: number[]}[]}} Layout
 * @typedef {{name: string, shape: string, dims: number[], mesh: string, placements: string[], padded_bytes: number,
 *   shards: {start: number[], dims: number[]}[]}} Sharded
 * @typedef {{kind: string, axis: string, op: string, backward: boolean, at: string, module: string, count: number, bytes: number,
 *   module_types?: string, modelled_seconds: number}} Collective
 */

export {};
