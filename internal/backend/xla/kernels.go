package xla

// Reports and the ledger read an ir.Executable. For XLA, one is made up from its optimised program:
// each instruction of the entry computation becomes a kernel that only describes it. The locations
// that package stablehlo printed lead from an instruction back to its ops.

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/backend/xla/internal/hlo"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

// Why a result is in memory. XLA does not give its reasons.
const (
	cutOutput = "it is a result of the graph"
	cutByXLA  = "XLA did not fuse it onward"
)

// Kernels implements backend.Compiled. They are the instructions of the optimised
// program's entry. Without that, the whole is one kernel for each result.
func (p *program) Kernels(g *ir.Graph) *ir.Executable {
	d := &describer{graph: g, x: &ir.Executable{Params: len(p.params), Scalars: len(p.scalars), Analysis: p.analysis()}, buffers: map[uint64]int{}, counted: map[int]bool{}, names: p.names}
	for _, n := range g.Nodes {
		if n.Prim == ir.Param {
			d.x.Buffers = append(d.x.Buffers, n.Type)
		}
	}
	var results []int
	if code, format, err := p.x.Optimized(); err == nil {
		d.module, err = hlo.Parse(code, format)
		if err == nil {
			p.names.module = d.module.Name
			results = d.follow(p.arguments)
		}
	}
	for i, out := range g.Outputs {
		t, b, inputs := g.Nodes[out].Type, ir.NoBuffer, ir.Others(d.x.Params, nil)
		if len(results) == p.x.Outputs {
			b, inputs = results[p.results[i]], results[p.results[i]:][:1]
		}
		if b < d.x.Params || slices.Contains(d.x.Outputs, b) || d.x.Buffers[b].Bytes() != t.Bytes() {
			b = d.add(ir.Stage{Label: "XLA result"}, t, inputs, nil)
		}
		k := &d.x.Kernels[b-d.x.Params]
		k.Nodes = append(slices.DeleteFunc(k.Nodes, func(n int) bool { return n == out }), out)
		k.Cut = cutOutput
		d.x.Buffers[b] = t
		d.x.Outputs = append(d.x.Outputs, b)
	}
	d.plan(p.donated)
	return d.x
}

func (p *program) analysis() *ir.Analysis {
	costs, noCosts := p.x.Costs()
	m, noMemory := p.x.Memory()
	if noCosts != nil && noMemory != nil {
		return nil
	}
	return &ir.Analysis{
		FLOPs: max(costs["flops"], 0), BytesAccessed: max(costs["bytes accessed"], 0),
		ArgumentBytes: m.Arguments, OutputBytes: m.Outputs, AliasedBytes: m.Aliased, TemporaryBytes: m.Temporaries, CodeBytes: m.Code,
		PeakBytes: m.Peak,
	}
}

type describer struct {
	graph  *ir.Graph
	module *hlo.Module
	x      *ir.Executable
	// buffers gives the one that holds an instruction's value, if any does.
	buffers map[uint64]int
	// counted holds the products whose arithmetic a kernel has been given.
	counted map[int]bool
	names   *names
}

// follow adds the entry's kernels, and returns the buffer of each of its results.
func (d *describer) follow(arguments []int) (results []int) {
	var tupled *hlo.Instruction // the one parameter, if it holds all the arguments
	for _, in := range d.module.Entry.Instructions {
		operands := make([]int, len(in.Operands))
		for i, id := range in.Operands {
			if b, known := d.buffers[id]; known {
				operands[i] = b
			} else {
				operands[i] = ir.NoBuffer
			}
		}
		isArgument := in.Opcode == "parameter" || in.Opcode == "get-tuple-element" && tupled != nil && slices.Contains(in.Operands, tupled.ID)
		switch {
		case in.Opcode == "parameter" && in.Tuple:
			tupled = in
		case isArgument && in.Number >= 0 && in.Number < len(arguments):
			d.buffers[in.ID] = arguments[in.Number]
		case isArgument: // a vector of scalars
		case (in.Opcode == "bitcast" || in.Opcode == "get-tuple-element") && len(operands) == 1:
			d.buffers[in.ID] = operands[0]
		case in.Opcode == "constant" || in.Opcode == "tuple" && in.ID == d.module.Entry.Root:
		case ir.Count(in.Type.Dims) == 1 && slices.Max(append(operands, ir.NoBuffer)) == ir.NoBuffer: // it unpacks a scalar
		default:
			d.names.kernels[in.Name] = len(d.x.Kernels)
			d.buffers[in.ID] = d.kernel(in, operands)
		}
		if b, known := d.buffers[in.ID]; in.ID == d.module.Entry.Root && known {
			results = []int{b}
		} else if in.ID == d.module.Entry.Root {
			results = operands
		}
	}
	return results
}

func (d *describer) kernel(in *hlo.Instruction, operands []int) int {
	s := ir.Stage{Label: "XLA " + in.Opcode}
	if in.Opcode == "fusion" {
		s.Label = "XLA " + strings.ToLower(strings.TrimPrefix(in.Variety, "k")) + " fusion"
	}
	if m := d.graph.Mesh(); m != nil && slices.Contains(collectives, strings.TrimSuffix(in.Opcode, "-start")) {
		s.Collective = d.collective(in, operands, m)
	}
	var nodes []int
	seen := map[uint64]bool{}
	for work := []*hlo.Instruction{in}; len(work) > 0; work = work[1:] {
		in := work[0]
		if node, ok := stablehlo.NodeOf(in.Origin); ok && node < len(d.graph.Nodes) && d.graph.Nodes[node].Prim != ir.Param {
			nodes = append(nodes, node)
			if slices.Contains([]string{"dot", "ragged-dot", "convolution", "while", "custom-call"}, in.Opcode) && !d.counted[node] {
				s.Products += d.graph.Products(node)
				d.counted[node] = true
			}
		}
		for _, id := range in.Calls {
			if c := d.module.Computations[id]; c != nil && !seen[id] {
				seen[id] = true
				work = append(work, c.Instructions...)
			}
		}
	}
	slices.Sort(nodes)
	if len(nodes) == 0 { // XLA made it up, on behalf of what it reads or else of the whole
		nodes = []int{len(d.graph.Nodes) - 1}
		if from := slices.Max(append(operands, ir.NoBuffer)); from >= d.x.Params {
			made := d.x.Kernels[from-d.x.Params].Nodes
			nodes[0] = made[len(made)-1]
		}
	}
	return d.add(s, in.Type, operands, slices.Compact(nodes))
}

var collectives = []string{"all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute"}

// collective takes XLA's to be across the whole mesh.
func (d *describer) collective(in *hlo.Instruction, operands []int, m *ir.Mesh) *ir.Collective {
	c := &ir.Collective{Kind: strings.TrimSuffix(in.Opcode, "-start"), Axis: ir.Axis{Name: "all", Size: len(m.Devices)}, Bytes: in.Type.Bytes()}
	for _, b := range operands {
		if b != ir.NoBuffer {
			c.Bytes = max(c.Bytes, d.x.Buffers[b].Bytes())
		}
	}
	if i := slices.IndexFunc(m.Axes, func(a ir.Axis) bool { return a.Size == len(m.Devices) }); i >= 0 {
		c.Axis = m.Axes[i]
		return c
	}
	for _, a := range m.Axes {
		c.Axis.Lanes, c.Axis.Diameter = c.Axis.Lanes+a.Lanes, c.Axis.Diameter+a.Diameter
	}
	return c
}

func (d *describer) add(s ir.Stage, t ir.Type, inputs, nodes []int) int {
	s.Prim, s.DType, s.Loops = ir.Foreign, t.DType, t.Dims
	for _, b := range inputs {
		if b != ir.NoBuffer {
			s.Loads = append(s.Loads, ir.Access{Buffer: b})
		}
	}
	d.x.Kernels = append(d.x.Kernels, ir.Kernel{Stages: []ir.Stage{s}, Reuses: ir.NoBuffer, Nodes: nodes, Cut: cutByXLA})
	d.x.Buffers = append(d.x.Buffers, t)
	return len(d.x.Buffers) - 1
}

// plan ends each buffer's life at its last reader, whose result is taken to replace it if it is of its type.
func (d *describer) plan(donated []int) {
	x := d.x
	last, dies := make([]int, len(x.Buffers)), make([]bool, len(x.Buffers))
	for k, kernel := range x.Kernels {
		last[x.Result(k)], dies[x.Result(k)] = k, true
		for _, a := range kernel.Stages[0].Loads {
			last[a.Buffer] = k
		}
	}
	for _, b := range donated {
		dies[b] = true
	}
	for _, b := range x.Outputs {
		dies[b] = false
	}
	for b, t := range x.Buffers {
		k, result := &x.Kernels[last[b]], x.Result(last[b])
		switch {
		case !dies[b]:
		case b != result && k.Reuses == ir.NoBuffer && k.Stages[0].Products == 0 && t.Equal(x.Buffers[result]):
			k.Reuses = b
		default:
			k.Frees = append(k.Frees, b)
		}
	}
}
