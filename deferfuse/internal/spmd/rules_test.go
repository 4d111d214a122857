package spmd

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

var f32 = irtest.F32

const replicated, partial = ir.Replicated, ir.PartialSum

// placements lists those of some shardings along the first axis.
func placements(shardings ...*ir.Sharding) (all []ir.Placement) {
	for _, s := range shardings {
		all = append(all, s.Of[0])
	}
	return all
}

// The expected placements are those of Megatron-LM's layers, and of PyTorch's DTensor.
func TestChooseMovesFewestBytes(t *testing.T) {
	mesh := irtest.Mesh(4)
	on := func(p ir.Placement, dims ...int) Operand {
		return Operand{Type: f32(dims...), Sharding: irtest.On(mesh, p), Bytes: f32(dims...).Bytes()}
	}
	yielding := on(0, 16, 32)
	yielding.Sharding.Yields = 1
	factor := on(replicated, 8, 32)
	factor.Factor = true

	for name, c := range map[string]struct {
		prim ir.Prim
		attr []int
		in   []Operand
		// want has the result's placement, and then each operand's. The result is an f32[8,32].
		want []ir.Placement
	}{
		"data parallel":         {prim: ir.Dot, in: []Operand{on(0, 8, 16), on(replicated, 16, 32)}, want: []ir.Placement{0, 0, replicated}},
		"column parallel":       {prim: ir.Dot, in: []Operand{on(replicated, 8, 16), on(1, 16, 32)}, want: []ir.Placement{1, replicated, 1}},
		"row parallel":          {prim: ir.Dot, in: []Operand{on(1, 8, 16), on(0, 16, 32)}, want: []ir.Placement{partial, 1, 0}},
		"the smaller gives way": {prim: ir.Dot, in: []Operand{on(0, 8, 16), on(1, 16, 32)}, want: []ir.Placement{1, replicated, 1}},
		"FSDP gathers":          {prim: ir.Dot, in: []Operand{on(0, 8, 16), yielding}, want: []ir.Placement{0, 0, replicated}},
		"a replica is sliced":   {prim: ir.Add, in: []Operand{on(replicated, 8, 32), on(1, 8, 32)}, want: []ir.Placement{1, 1, 1}},
		"partial sums add":      {prim: ir.Add, in: []Operand{on(partial, 8, 32), on(partial, 8, 32)}, want: []ir.Placement{partial, partial, partial}},
		"partial sums scale":    {prim: ir.Mul, in: []Operand{on(partial, 8, 32), factor}, want: []ir.Placement{partial, partial, replicated}},
		"tanh is not linear":    {prim: ir.Tanh, in: []Operand{on(partial, 8, 32)}, want: []ir.Placement{replicated, replicated}},
		"transpose":             {prim: ir.Transpose, attr: []int{1, 0}, in: []Operand{on(0, 32, 8)}, want: []ir.Placement{1, 0}},
		"reduced elsewhere":     {prim: ir.ReduceSum, attr: []int{0}, in: []Operand{on(2, 4, 8, 32)}, want: []ir.Placement{1, 2}},
		"maximum over shards":   {prim: ir.ReduceMax, attr: []int{0}, in: []Operand{on(0, 4, 8, 32)}, want: []ir.Placement{ir.PartialMax, 0}},
		"scan along shards":     {prim: ir.ScanSum, in: []Operand{on(1, 8, 32)}, want: []ir.Placement{replicated, replicated}},
		"heads are merged":      {prim: ir.Reshape, in: []Operand{on(1, 8, 4, 8)}, want: []ir.Placement{1, 1}},
		"inner shards, striped": {prim: ir.Reshape, in: []Operand{on(2, 8, 4, 8)}, want: []ir.Placement{1, 2}},
		"uneven ones are not":   {prim: ir.Reshape, in: []Operand{on(2, 8, 16, 2)}, want: []ir.Placement{replicated, replicated}},
		"pooling a batch":       {prim: ir.PoolMax, attr: []int{2, 2, 1, 0, 1}, in: []Operand{on(0, 8, 64)}, want: []ir.Placement{0, 0}},
		"pooling along shards":  {prim: ir.PoolMax, attr: []int{2, 2, 1, 0, 1}, in: []Operand{on(1, 8, 64)}, want: []ir.Placement{replicated, replicated}},
		"sharded vocabulary":    {prim: ir.Gather, attr: []int{0}, in: []Operand{on(0, 100, 32), on(replicated, 8, 32)}, want: []ir.Placement{partial, 0, replicated}},
	} {
		result, operands := Choose(ir.Node{Prim: c.prim, Type: f32(8, 32), Attr: c.attr}, c.in, mesh)
		if got := append(placements(result), placements(operands...)...); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestNeedsWorksBackFromTheResult(t *testing.T) {
	columns := irtest.On(irtest.Mesh(2), 1)
	needs := func(p ir.Prim, attr []int, operand ir.Type) []ir.Placement {
		n := ir.Node{Prim: p, Type: f32(4, 6), Attr: attr, Sharding: columns}
		return placements(Needs(n, []Operand{{Type: operand}})...)
	}
	got := fmt.Sprint(needs(ir.Transpose, []int{1, 0}, f32(6, 4)), needs(ir.Broadcast, []int{0}, f32(4)), needs(ir.Reshape, nil, f32(24)))
	if want := "[Shard(0)] [Replicate] []"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestARouteShrinksShardsBeforeItGathers(t *testing.T) {
	mesh := irtest.Mesh(2, 2, 2)
	got := fmt.Sprint(Route(irtest.On(mesh, 0, partial, replicated), irtest.On(mesh, replicated, replicated, 1)))
	want := "[x: Shard(0), y: Partial, z: Shard(1) x: Shard(0), y: Replicate, z: Shard(1) x: Replicate, y: Replicate, z: Shard(1)]"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// So HSDP's all-reduce between replicas carries a shard of a gradient, and not all of it.
func TestARouteScattersBeforeItReduces(t *testing.T) {
	mesh := irtest.Mesh(2, 2)
	got := fmt.Sprint(Route(irtest.On(mesh, partial, partial), irtest.On(mesh, replicated, 0)))
	if want := "[x: Partial, y: Shard(0) x: Replicate, y: Shard(0)]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
