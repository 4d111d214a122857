package spmd

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/internal/backend/backendtest"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

// run unrolls a graph, and runs it on the emulator.
func run(t *testing.T, g *ir.Graph, inputs ...[]float64) []float64 {
	t.Helper()
	u := Unroll(g)
	if err := u.Verify(); err != nil {
		t.Fatalf("%v\n%s", err, irtest.FormatGraph(u.Graph))
	}
	device := emulated.New()
	program := u.Program(backendtest.Load(t, device, fusion.Compile(u.Graph)))
	return backendtest.Run(t, device, program, g, nil, inputs...)[0]
}

func TestARowParallelProductIsSummed(t *testing.T) {
	mesh := irtest.Mesh(2)
	var b irtest.Builder
	x, weight := b.Place(b.Param(f32(1, 3)), irtest.On(mesh, 1)), b.Place(b.Param(f32(3, 2)), irtest.On(mesh, 0))
	terms := b.Place(b.Dot(x, weight), irtest.On(mesh, partial))
	g := b.Return(t, b.Reshard(terms, mesh.Replicate()))
	if got := run(t, g, []float64{1, 2, 3}, []float64{1, 2, 3, 4, 5, 6}); !slices.Equal(got, []float64{22, 28}) {
		t.Errorf("got %v", got)
	}
	golden.Check(t, "rowparallel.txt", irtest.FormatGraph(g)+"\n"+irtest.FormatGraph(Unroll(g).Graph))
}

// The shape is one that neither axis divides, so some shards are short and some are empty.
func TestEveryRouteKeepsTheValues(t *testing.T) {
	mesh := irtest.Mesh(2, 3)
	var shardings []*ir.Sharding
	for x := partial; x <= 1; x++ {
		for y := partial; y <= 1; y++ {
			shardings = append(shardings, irtest.On(mesh, x, y))
		}
	}
	values := []float64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35}
	for _, from := range shardings {
		for _, to := range shardings {
			var b irtest.Builder
			x := b.Place(b.Param(f32(5, 7)), from)
			for _, step := range Route(from, to) {
				x = b.Reshard(x, step)
			}
			if got := run(t, b.Return(t, x), values); !slices.Equal(got, values) {
				t.Errorf("from %v to %v: got %v", from, to, got)
			}
		}
	}
}

func TestAShardOfAnIotaCountsFromItsStart(t *testing.T) {
	var b irtest.Builder
	g := b.Return(t, b.Place(b.Add(ir.Iota, irtest.S64(5), []int{0}), irtest.On(irtest.Mesh(4), 0)))
	if got := run(t, g); !slices.Equal(got, []float64{0, 1, 2, 3, 4}) {
		t.Errorf("got %v", got)
	}
}

func TestEachDeviceGathersFromItsOwnShard(t *testing.T) {
	mesh := irtest.Mesh(2)
	var b irtest.Builder
	table, indices := b.Place(b.Param(f32(4)), irtest.On(mesh, 0)), b.Place(b.Param(irtest.S64(4)), mesh.Replicate())
	g := b.Return(t, b.Place(b.Add(ir.Gather, f32(4), []int{0}, table, indices), irtest.On(mesh, partial)))
	if got := run(t, g, []float64{10, 20, 30, 40}, []float64{2, 1, 9, -1}); !slices.Equal(got, []float64{30, 20, 40, 10}) {
		t.Errorf("got %v", got)
	}
}
