// Package profiler turns the runtime's events into reports. Every view, and
// every magic's --json, reads these same reports.
//
// The JSON field names are offered to users and stay supported. The Go names
// are for gotpu's own packages only.
//
// Reports link to each other by these names:
//
//	a line         "[3]:2", in every At and MadeAt
//	a cell's run   Run, a number from 1; 0 asks for the last that ran ops
//	an executable  Key, which is also its cache entry's
//	a kernel       Key and Node, an index into that Program's Nodes
//	an op          Key and an index into that Program's Calls
//	a buffer       ID; its Key and Node are the kernel that made it
//
// A report is made from a snapshot of the runtime, and its function's name says what taking
// that costs:
//
//	…Now            holds up a running cell only to copy, so a view may poll it
//	…AfterCompiles  first waits for the compiler
//	…AfterGC        also forces a garbage collection, so that its figures are final
//	…OfRun          is …AfterCompiles for run 0, and …Now for any other
package profiler

import "github.com/gotpu/gotpu/profiler/cost"

// Status says how the runtime is set up.
type Status struct {
	Backend   string `json:"backend"`
	Chip      string `json:"chip"`
	Mode      string `json:"mode"`
	Precision string `json:"precision"`
}

// Graph reports what ran in one cell.
type Graph struct {
	Backend string `json:"backend"`
	Mode    string `json:"mode"` // the mode that the cell ran in
	Cell    string `json:"cell"`
	Run     int    `json:"run"`
	Chip    string `json:"chip"` // that the sizes and costs are modelled for
	// Sources has the text of each cell or file that an op's line is in, as "[3]".
	Sources map[string]string `json:"sources"`
	// Launches, Ops and Kernels are totals over the whole cell.
	Launches int `json:"launches"`
	Ops      int `json:"ops"`
	Kernels  int `json:"kernels"`
	// Executables has one entry per launch, oldest first. Only the newest
	// 10,000 are kept, and Dropped counts the rest.
	Executables []Launch `json:"executables"`
	Dropped     int      `json:"dropped"`
	// Programs describes each distinct executable, in order of first launch.
	// Only the first 256 are kept.
	Programs []Program `json:"programs"`
	// Flow joins the launches into one graph. It is left out where a view polls, and older captures have none.
	Flow *Flow `json:"flow,omitempty"`
}

// Launch is one run of an executable.
type Launch struct {
	Key     string `json:"key"`
	Reason  string `json:"reason"` // why the graph was flushed
	Ops     int    `json:"ops"`
	Kernels int    `json:"kernels"`
	At      string `json:"at"`
}

// Program is an executable as it was first launched in the cell.
type Program struct {
	Launch
	Launches int `json:"launches"`
	// Nodes holds the inputs, then the kernels in the order that they run.
	Nodes []Node `json:"nodes"`
	// Calls is the graph before fusion: each op, in the order that they were called.
	Calls []Call `json:"calls"`
	// Cost is of one launch.
	Cost cost.Cost `json:"cost"`
	// PeakBytes is the most HBM that a launch takes, beyond what was in use before it.
	PeakBytes int64 `json:"peak_bytes"`
	// XLA is set on the xla backend, where the kernels too are XLA's.
	XLA *XLA `json:"xla,omitempty"`
}

// Call is an op in the graph before fusion. Views are part of the ops that read them.
type Call struct {
	Op
	Shape string `json:"shape"` // of its last result
	// Inputs are the indices of the earlier Calls whose results it reads.
	Inputs []int `json:"inputs"`
	// Reads are the indices of the input Nodes that it reads.
	Reads []int `json:"reads"`
	// Kernels are the indices of the Nodes in which it has work. There are none if the
	// compiler folded it away.
	Kernels []int `json:"kernels"`
	// Callers has the lines that led to At, innermost first. A gradient has its op's, and then those of its backward pass.
	Callers []string `json:"callers,omitempty"`
	// Pass is the line that began a gradient's backward pass.
	Pass string `json:"pass,omitempty"`
}

// Node is an input or a kernel of a Program. Each makes one buffer.
type Node struct {
	// Kind is "input", or a kernel's: "map", "reduce", "rows", "matmul", "convolution",
	// "pool", "scan", "sort", "fft", "scatter", "assemble" or "custom". One of XLA's is as "XLA loop fusion".
	Kind        string `json:"kind"`
	Name        string `json:"name"` // the buffer's owner, if it has one
	Shape       string `json:"shape"`
	Bytes       int64  `json:"bytes"` // unpadded
	PaddedBytes int64  `json:"padded_bytes"`
	// Cost is zero for an input.
	Cost cost.Cost `json:"cost"`
	// Inputs are the indices of the earlier nodes that a kernel reads.
	Inputs []int `json:"inputs"`
	// Edges are those of the Inputs that are kernels.
	Edges []Edge `json:"edges"`
	// Ops are the ops that have work in this kernel.
	Ops []Op `json:"ops"`
	// Output is set when the buffer outlives the launch.
	Output bool `json:"output"`
	// Cut says why the kernel's result is written to HBM and not fused onward.
	Cut string `json:"cut"`
}

// Edge is a buffer that one kernel writes to HBM, and another reads back.
type Edge struct {
	From int `json:"from"`
	// Reason says why the two were not fused.
	Reason string `json:"reason"`
	// Bytes is the buffer's size in HBM, padding included.
	Bytes int64 `json:"bytes"`
}

// Op is one call of an op.
type Op struct {
	// ID is its index in the Program's Calls.
	ID   int    `json:"id"`
	Name string `json:"name"` // the ATen name, as "add.Tensor"
	At   string `json:"at"`
	// Backward is set for an op's gradient, which has its name, line and module.
	Backward bool `json:"backward"`
	// Module is the path of the module that called it, as "net.blocks.3.mlp". ModuleTypes has the type of each of its parts.
	Module      string `json:"module"`
	ModuleTypes string `json:"module_types,omitempty"`
}

// Layout reports the size of one shape in HBM.
type Layout struct {
	Shape         string `json:"shape"`
	Chip          string `json:"chip"`
	PaddedBytes   int64  `json:"padded_bytes"`
	UnpaddedBytes int64  `json:"unpadded_bytes"`
}
