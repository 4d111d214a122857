// Package backendtest moves numbers to and from a backend, for tests.
package backendtest

import (
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// Write returns a buffer of some values, with a sharding or nil.
func Write(t testing.TB, b backend.Backend, typ ir.Type, s *ir.Sharding, values []float64) backend.Buffer {
	t.Helper()
	made, err := backend.Write(b, typ, s, func(dst []byte) { ir.Encode(dst, typ.DType, 0, 1, values) })
	if err != nil {
		t.Fatal(err)
	}
	return made
}

// Read waits for a buffer's values.
func Read(t testing.TB, b backend.Backend, typ ir.Type, from backend.Buffer) []float64 {
	t.Helper()
	values := make([]float64, ir.Count(typ.Dims))
	wait := backend.Read(b, from, 0, func(src []byte) { ir.Decode(values, typ.DType, src, 0, 1) })
	if err := wait(); err != nil {
		t.Fatal(err)
	}
	return values
}

// Load checks an executable, and loads it.
func Load(t testing.TB, b backend.Backend, x *ir.Executable) backend.Program {
	t.Helper()
	if err := x.Check(); err != nil {
		t.Fatal(err)
	}
	p, err := b.Load(x)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// Run launches a program that takes and gives what a graph does, and returns the values of its outputs.
func Run(t testing.TB, b backend.Backend, p backend.Program, g *ir.Graph, scalars []ir.Number, inputs ...[]float64) (outputs [][]float64) {
	t.Helper()
	var buffers []backend.Buffer
	for _, n := range g.Nodes {
		if n.Prim == ir.Param {
			buffers = append(buffers, Write(t, b, n.Type, n.Sharding, inputs[len(buffers)]))
		}
	}
	results, err := p.Run(buffers, scalars)
	if err != nil {
		t.Fatal(err)
	}
	for i, node := range g.Outputs {
		outputs = append(outputs, Read(t, b, g.Nodes[node].Type, results[i]))
	}
	return outputs
}
