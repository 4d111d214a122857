package kernelcheck

// A probe takes the arguments of its graph, and donates none. It gives one vector with two numbers for each
// result of each kernel that it checks: the greatest difference between the two forms, and the plain form's
// greatest finite magnitude. Every op reads the plain form, so one wrong kernel does not spoil the check of another.

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

type probeBuilder struct{ *ir.Graph }

// newProbe compares some of all of a graph's kernels.
func newProbe(g *ir.Graph, all, checked []kernel) *ir.Graph {
	if len(checked) == 0 {
		return nil
	}
	b := probeBuilder{Graph: &ir.Graph{Nodes: withPlain(g, all).Nodes}}
	var figures []int
	for _, k := range checked {
		plain := k.nodes[0]
		figures = append(figures, b.compare(plain, b.add(g.Nodes[plain]))...)
	}
	b.Outputs = []int{b.add(ir.Node{Prim: ir.Concat, Type: ir.Type{DType: ir.Float32, Dims: []int{len(figures)}}, Args: figures, Attr: []int{0}})}
	return pruned(b.Graph)
}

func (b probeBuilder) add(n ir.Node) int {
	b.Nodes = append(b.Nodes, n)
	return len(b.Nodes) - 1
}

// compare returns the figures of one kernel, each as a vector of one.
func (b probeBuilder) compare(plain, mosaic int) (figures []int) {
	n := b.Nodes[plain]
	add := func(p ir.Prim, d ir.DType, lit ir.Number, attr []int, args ...int) int {
		return b.add(ir.Node{Prim: p, Type: ir.Type{DType: d, Dims: n.Type.Dims}, Lit: lit, Attr: attr, Args: args, Sharding: n.Sharding})
	}
	float := func(p ir.Prim, args ...int) int { return add(p, ir.Float32, 0, nil, args...) }
	test := func(p ir.Prim, x, y int) int { return add(p, ir.Bool, 0, nil, x, y) }
	number := func(x float64) int { return add(ir.Const, ir.Float32, ir.FloatNumber(ir.Float32, x), nil) }
	zero, infinity := number(0), number(math.Inf(1))
	finiteOr := func(x, otherwise int) int { return float(ir.Select, test(ir.Lt, x, infinity), x, otherwise) }

	x, y := float(ir.Convert, plain), float(ir.Convert, mosaic)
	same := test(ir.Max, test(ir.Eq, plain, mosaic), test(ir.Min, test(ir.Ne, x, x), test(ir.Ne, y, y)))
	gap := finiteOr(float(ir.Abs, float(ir.Sub, x, y)), infinity)
	magnitude := finiteOr(float(ir.Abs, x), zero)

	// Several results lie one after another along the last dimension, and each has a scale of its own.
	grid, _ := ir.GridOf(n.Attr)
	start := 0
	for i, out := range grid.Out {
		end := start + ir.Count(out.Dims)
		difference := gap
		if !grid.ResultDType(i).IsFloat() {
			difference = infinity
		}
		for _, figure := range []int{float(ir.Select, same, zero, difference), magnitude} {
			if len(grid.Out) > 1 {
				at := add(ir.Iota, ir.Int64, 0, []int{len(n.Type.Dims) - 1})
				from, to := add(ir.Const, ir.Int64, ir.Number(start), nil), add(ir.Const, ir.Int64, ir.Number(end), nil)
				figure = float(ir.Select, test(ir.Min, test(ir.Le, from, at), test(ir.Lt, at, to)), figure, zero)
			}
			greatest := b.add(ir.Node{Prim: ir.ReduceMax, Type: ir.Type{DType: ir.Float32}, Args: []int{figure}, Attr: ir.Others(len(n.Type.Dims), nil)})
			figures = append(figures, b.add(ir.Node{Prim: ir.Reshape, Type: ir.Type{DType: ir.Float32, Dims: []int{1}}, Args: []int{greatest}}))
		}
		start = end
	}
	return figures
}

// pruned drops the nodes that the outputs do not need, but for the graph's arguments.
func pruned(g *ir.Graph) *ir.Graph {
	needed := make([]bool, len(g.Nodes))
	for i, n := range slices.Backward(g.Nodes) {
		needed[i] = needed[i] || n.Prim == ir.Param || n.Prim == ir.Scalar || slices.Contains(g.Outputs, i)
		for _, arg := range n.Args {
			needed[arg] = needed[arg] || needed[i]
		}
	}
	kept, place := new(ir.Graph), make([]int, len(g.Nodes))
	for i, n := range g.Nodes {
		if needed[i] {
			place[i], n.Args = len(kept.Nodes), ir.Pick(place, n.Args)
			kept.Nodes = append(kept.Nodes, n)
		}
	}
	kept.Outputs = ir.Pick(place, g.Outputs)
	return kept
}

// The two forms may differ by this share of a result's greatest magnitude. They sum in different orders, and
// approximate functions differently. Where a value is then rounded to bf16, it may land on the next one.
const (
	tolerance     = 1e-3
	bf16Tolerance = 2e-2
)

func toleranceOf(body *ir.Graph) float64 {
	for _, n := range body.Nodes {
		if n.Type.DType == ir.BFloat16 || n.Prim == ir.Dot && ir.Precision(n.Attr[0]) == ir.Medium {
			return bf16Tolerance
		}
	}
	return tolerance
}

// compare runs the probe, waits for it, and records what it shows.
func (l *launcher) compare(inputs []backend.Buffer, scalars []ir.Number) error {
	// An earlier launch's failure must not be taken for the probe's.
	if err := l.device.Drain()(); err != nil {
		return err
	}
	figures, err := l.runProbe(inputs, scalars)
	if errors.Is(err, backend.ErrInterrupted) || errors.Is(err, backend.ErrForeignBuffer) {
		return err
	}
	for _, k := range l.mosaic {
		grid, body := ir.GridOf(l.graph.Nodes[k.nodes[0]].Attr)
		if err != nil {
			l.verdicts.failIfUnknown(k, "its first launch failed: "+summary(err))
			continue
		}
		own := figures[:2*len(grid.Out)]
		figures = figures[len(own):]
		l.judge(k, own, toleranceOf(body))
	}
	return nil
}

func (l *launcher) runProbe(inputs []backend.Buffer, scalars []ir.Number) (figures []float32, err error) {
	results, err := l.probe.Run(inputs, scalars)
	if err != nil {
		return nil, err
	}
	defer results[0].Free()
	var read []float32 // which an interrupted wait must leave alone
	if err := backend.Read(l.device, results[0], 0, func(data []byte) { read = slices.Clone(ir.As[float32](data)) })(); err != nil {
		return nil, err
	}
	return read, nil
}

func (l *launcher) judge(k kernel, figures []float32, limit float64) {
	worst, blank := 0.0, false
	for result, pair := range slices.Collect(slices.Chunk(figures, 2)) {
		gap, magnitude := float64(pair[0]), float64(pair[1])
		switch {
		case math.IsInf(gap, 0):
			l.verdicts.fail(k, 0, fmt.Sprintf("its result %d differs from the plain loop's in an integer, a NaN or an infinity", result))
			return
		case gap > limit*magnitude:
			l.verdicts.fail(k, gap/max(magnitude, gap), fmt.Sprintf("its result %d differs from the plain loop's by %.3g, where that reaches %.3g", result, gap, magnitude))
			return
		case magnitude == 0:
			blank = true
		default:
			worst = max(worst, gap/magnitude)
		}
	}
	l.verdicts.pass(k, worst, blank)
}
