//go:build xla

package xla

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

func TestAPluginWithOnlyTheRequiredCallsWorks(t *testing.T) {
	b, err := Open(backend.Request{})
	if err != nil {
		t.Fatal(err)
	}
	b.client = b.client.Bare()
	typ := ir.Type{DType: ir.Float32, Dims: []int{2}}
	g := &ir.Graph{Nodes: []ir.Node{{Prim: ir.Param, Type: typ}, {Prim: ir.Neg, Type: typ, Args: []int{0}}}, Outputs: []int{1}, Donated: []int{0}}
	p, saved, err := b.Compile(g, nil, backend.Options{})
	if err != nil || saved != nil {
		t.Fatal(err, len(saved))
	}
	if x := p.Kernels(g); len(x.Kernels) != 1 || x.Analysis != nil || x.Kernels[0].Reuses != 0 {
		t.Errorf("it is described as %+v", x)
	}
	in, _ := b.Write(typ, func(data []byte) { copy(ir.As[float32](data), []float32{1, 2}) })
	out, err := p.Run([]backend.Buffer{in}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var got []float32
	if err := b.Read(out[0], 0, func(data []byte) { got = ir.As[float32](data) })(); err != nil || !slices.Equal(got, []float32{-1, -2}) {
		t.Errorf("got %v, %v", got, err)
	}
}
