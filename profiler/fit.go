package profiler

import "github.com/gotpu/gotpu/profiler/cost"

// Fit reports what a model would take of a chip. Package fit makes it, by running the model
// on the dry backend, so every size and time in it is modelled. On several devices, each is one device's.
type Fit struct {
	Modelled bool   `json:"modelled"`
	Backend  string `json:"backend"`
	// Model is the name or the file that was given, and Description says what it holds.
	Model             string         `json:"model"`
	Description       string         `json:"description"`
	Parameters        int64          `json:"parameters"`
	TrainedParameters int64          `json:"trained_parameters"`
	Assumptions       FitAssumptions `json:"assumptions"`
	// Verdict is for the chip that was asked about.
	Verdict
	// StepRange and PeakRange are where a real run's figures are likely to lie, and Parts is what the step's time goes to.
	StepRange cost.Range `json:"step_range"`
	PeakRange cost.Range `json:"peak_range"`
	Parts     cost.Parts `json:"parts"`
	// TokensPerSecond is of all devices, for a language model: those that it trains on, or that it makes.
	TokensPerSecond float64 `json:"tokens_per_second,omitempty"`
	// Serving is set for a language model with a KV cache.
	Serving *FitServing `json:"serving,omitempty"`
	// Plans are the quickest ways that were found to run it, if it does not fit as it was asked.
	Plans []FitPlan `json:"plans,omitempty"`
	// Stages are what was run, in order, and PeakStage names the one that has the peak.
	Stages    []Stage `json:"stages"`
	PeakStage string  `json:"peak_stage"`
	// MFU is the Profile's, for the stage that StepSeconds is of. It counts what is computed
	// again for a gradient. NominalMFU, for a language model in training, counts what
	// published figures do, whatever was run.
	MFU        float64 `json:"mfu"`
	NominalMFU float64 `json:"nominal_mfu,omitempty"`
	// Kinds and Modules each sum the buffers at the peak, largest first.
	Kinds   []Usage       `json:"kinds"`
	Modules []ModuleUsage `json:"modules"`
	// Padding lists the shapes that waste most, at any time.
	Padding []Waste `json:"padding"`
	// LargestBatch is left out if the batch cannot vary, and Notes then says why.
	LargestBatch *Limit `json:"largest_batch,omitempty"`
	// SmallestSlice is left out if none was found, and Notes then says why.
	SmallestSlice *Spread `json:"smallest_slice,omitempty"`
	// Collectives are those of the last stage, the slowest first.
	Collectives []Exchange `json:"collectives,omitempty"`
	// Chips has a verdict for each chip.
	Chips []Verdict `json:"chips"`
	// Compiles is set if a list of shapes was given.
	Compiles *ShapeCosts `json:"compiles,omitempty"`
	// XLA is set if that compiler was asked too.
	XLA *Compiled `json:"xla,omitempty"`
	// Script is set if a PyTorch script was run.
	Script *FitScript `json:"script,omitempty"`
	// Notes are sentences: remedies, and what could not be found.
	Notes []string `json:"notes"`
}

// FitServing is what the batch's sequences would see of a server.
type FitServing struct {
	// Sequences run at once, over all devices.
	Sequences int `json:"sequences"`
	// FirstTokenSeconds is the time to read one prompt, with no other in the way.
	FirstTokenSeconds float64 `json:"first_token_seconds"`
	// TokenSeconds is the time from one token of a sequence to its next.
	TokenSeconds float64    `json:"token_seconds"`
	TokenRange   cost.Range `json:"token_range"`
}

// FitPlan is one way to run a model. Its figures are those of the Fit that its Command gives.
type FitPlan struct {
	Command     string         `json:"command"`
	Assumptions FitAssumptions `json:"assumptions"`
	Verdict
	StepRange       cost.Range  `json:"step_range"`
	Parts           cost.Parts  `json:"parts"`
	TokensPerSecond float64     `json:"tokens_per_second,omitempty"`
	NominalMFU      float64     `json:"nominal_mfu,omitempty"`
	Serving         *FitServing `json:"serving,omitempty"`
	Kinds           []Usage     `json:"kinds"`
	// ChangesResults is set if it computes with fewer bits, or on less data, than was asked for.
	ChangesResults bool `json:"changes_results,omitempty"`
}

// AsPlan returns the report's own way to run the model, with no Command.
func (r Fit) AsPlan() FitPlan {
	return FitPlan{
		Assumptions: r.Assumptions, Verdict: r.Verdict, StepRange: r.StepRange, Parts: r.Parts,
		TokensPerSecond: r.TokensPerSecond, NominalMFU: r.NominalMFU, Serving: r.Serving, Kinds: r.Kinds,
	}
}

// FitAssumptions has all that a Fit depends on, defaults included. What does not apply is left out.
type FitAssumptions struct {
	// Task is "inference" or "training".
	Task      string `json:"task"`
	Mode      string `json:"mode"`
	Precision string `json:"precision"`
	Spread
	// Batch is that of one pass, for each group of devices that has sequences of its own. GlobalBatch
	// is that of all groups, and of all the passes that a step Accumulates.
	Batch       int `json:"batch,omitempty"`
	GlobalBatch int `json:"global_batch,omitempty"`
	Accumulate  int `json:"accumulate,omitempty"`
	// Inputs are for all devices together, as "input_ids s64[1,2048]".
	Inputs []string `json:"inputs"`
	// DType lists those of the parameters, the most used first.
	DType    string `json:"dtype"`
	Autocast string `json:"autocast,omitempty"`
	// NarrowActivations is set if Autocast also narrows what passes between blocks.
	NarrowActivations bool `json:"narrow_activations,omitempty"`
	// Quantization is the form of the packed weights.
	Quantization string `json:"quantization,omitempty"`
	LoRARank     int    `json:"lora_rank,omitempty"`
	// Attention is "flash", "plain", "paged" or "as exported".
	Attention string `json:"attention"`
	// KVLength is how many tokens of each sequence the KV cache has room for.
	KVLength int    `json:"kv_length,omitempty"`
	KVDType  string `json:"kv_dtype,omitempty"`
	// PrefillChunk is the most tokens of prompts that one step reads.
	PrefillChunk   int    `json:"prefill_chunk,omitempty"`
	LossChunks     int    `json:"loss_chunks,omitempty"`
	Loss           string `json:"loss,omitempty"`
	Optimizer      string `json:"optimizer,omitempty"`
	OptimizerDType string `json:"optimizer_dtype,omitempty"`
	// MasterWeights is set if the optimiser updates a copy of the parameters, in its own dtype.
	MasterWeights bool `json:"master_weights,omitempty"`
	Checkpointing bool `json:"checkpointing"`
	// Save and Offload name what a checkpointed block keeps in HBM, and on the host.
	Save         []string `json:"save,omitempty"`
	Offload      []string `json:"offload,omitempty"`
	KeepGathered bool     `json:"keep_gathered,omitempty"`
	// Frozen has the names of the parameters that are not trained, with * for each index.
	Frozen []string `json:"frozen,omitempty"`
}

// Spread is some devices, and how a model is spread over them.
type Spread struct {
	Devices int `json:"devices"`
	// Slice is the name of each slice if it is on offer, and Slices counts them if there are several.
	Slice  string `json:"slice,omitempty"`
	Slices int    `json:"slices,omitempty"`
	// Topology is the chips along each dimension of a slice.
	Chips    int   `json:"chips"`
	Topology []int `json:"topology"`
	// Strategy, and Mesh, as "fsdp=2, tp=4", are left out for one device.
	Strategy string `json:"strategy,omitempty"`
	Mesh     string `json:"mesh,omitempty"`
	// PeakBytes, and the Command that gives it, are set in a SmallestSlice.
	PeakBytes int64  `json:"peak_bytes,omitempty"`
	Command   string `json:"command,omitempty"`
}

// Exchange sums the collectives of one kind along one axis.
type Exchange struct {
	Kind  string `json:"kind"`
	Axis  string `json:"axis"`
	Count int    `json:"count"`
	// Bytes is what each device sends.
	Bytes           float64 `json:"bytes"`
	ModelledSeconds float64 `json:"modelled_seconds"`
}

// Verdict says whether a model fits one kind of chip.
type Verdict struct {
	Chip string `json:"chip"`
	// Slice names that of so many devices, if it is on offer.
	Slice         string `json:"slice,omitempty"`
	Fits          bool   `json:"fits"`
	CapacityBytes int64  `json:"capacity_bytes"`
	PeakBytes     int64  `json:"peak_bytes"`
	// StepSeconds is the chip's time for a training step after the first, or for reading a batch.
	StepSeconds float64 `json:"step_seconds"`
	// DecodeSeconds is its time for stage decode, if there is one.
	DecodeSeconds float64 `json:"decode_seconds,omitempty"`
	// Error says why the model does not run on the chip at all.
	Error string `json:"error,omitempty"`
}

// Stage is one part of a Fit's run, which a capture shows as a cell.
type Stage struct {
	// Name is "load", and then "first step" and "step", "prefill" and "decode", or "forward".
	Name      string `json:"name"`
	PeakBytes int64  `json:"peak_bytes"`
	Launches  int    `json:"launches"`
	cost.Estimate
	// Work is what was priced.
	Work cost.Run `json:"-"`
}

// ModuleUsage is the HBM of a module's parameters, of their gradients and optimiser state, and
// of what its ops make. It leaves out the module's children.
type ModuleUsage struct {
	// Module has * for each index, so that equal blocks share a row. It is empty for the rest.
	Module      string  `json:"module"`
	PaddedBytes int64   `json:"padded_bytes"`
	Kinds       []Usage `json:"kinds"`
}

// Waste is one buffer of a shape that tiles pad.
type Waste struct {
	Shape         string `json:"shape"`
	PaddedBytes   int64  `json:"padded_bytes"`
	UnpaddedBytes int64  `json:"unpadded_bytes"`
	// Of is the first such buffer's name, or the op and the module that make it.
	Of string `json:"of"`
}

// Limit is where a search ended.
type Limit struct {
	// Value is 0 if nothing fits.
	Value     int   `json:"value"`
	PeakBytes int64 `json:"peak_bytes"`
	// Stopped is set if something other than HBM ended the search, and says what.
	Stopped string `json:"stopped,omitempty"`
}

// ShapeCosts is what it takes to run a model on each of some shapes in turn, from an empty cache.
type ShapeCosts struct {
	// Shapes are those of the first input.
	Shapes [][]int `json:"shapes"`
	// Bounds has the greatest size of each dimension that varies, and 0 for the others.
	Bounds        []int     `json:"bounds"`
	WithoutBounds ShapeCost `json:"without_bounds"`
	WithBounds    ShapeCost `json:"with_bounds"`
}

// ShapeCost is of all the shapes together.
type ShapeCost struct {
	Compiles        int     `json:"compiles"`
	PeakBytes       int64   `json:"peak_bytes"`
	ModelledSeconds float64 `json:"modelled_seconds"`
}
