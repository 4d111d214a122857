package fusion

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/backend/backendtest"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

var f32 = irtest.F32

// through runs the passes up to the one of that name, inclusive.
func through(t *testing.T, last string, g *ir.Graph) *unit {
	t.Helper()
	u := newUnit(g)
	for _, pass := range passes() {
		pass.run(u)
		if pass.name == last {
			return u
		}
	}
	t.Fatalf("there is no pass %q", last)
	return nil
}

func wantKinds(t *testing.T, u *unit, want ...string) {
	t.Helper()
	var kinds []string
	for _, k := range u.kernels {
		kinds = append(kinds, k.Kind())
	}
	if !slices.Equal(kinds, want) {
		t.Errorf("the kernels are %v, want %v", kinds, want)
	}
}

// A change to these files changes what a graph compiles to, so it needs a new Version.
func TestGoldenExecutables(t *testing.T) {
	for name, build := range map[string]func(b *irtest.Builder) int{
		"linear": func(b *irtest.Builder) int {
			x, weight, bias := b.Param(f32(2, 3)), b.Param(f32(4, 3)), b.Param(f32(4))
			product := b.Dot(x, b.Transpose(weight, 1, 0))
			return b.Map(ir.Tanh, b.Map(ir.Add, product, b.Broadcast(bias, []int{2, 4}, 1)))
		},
		"softmax": func(b *irtest.Builder) int { return b.Softmax(b.Donate(f32(2, 5))) },
		"update": func(b *irtest.Builder) int {
			weight, gradient := b.Donate(f32(6)), b.Donate(f32(6))
			return b.Map(ir.Sub, weight, b.Map(ir.Mul, b.Scalar(f32(6)), gradient))
		},
		"rotate": func(b *irtest.Builder) int {
			x := b.Param(f32(3, 4))
			return b.Concat(1, b.Map(ir.Neg, b.Slice(x, 1, 2, 1)), b.Slice(x, 1, 2, 1))
		},
		"gather": func(b *irtest.Builder) int {
			table, rows := b.Param(f32(10, 4)), b.Param(irtest.S64(3))
			return b.Add(ir.Gather, f32(3, 4), []int{0}, table, b.Broadcast(rows, []int{3, 4}, 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var b irtest.Builder
			g := b.Return(t, build(&b))
			before := irtest.FormatGraph(g)
			x := Compile(g)
			if err := x.Check(); err != nil {
				t.Error(err)
			}
			if after := irtest.FormatGraph(g); after != before {
				t.Errorf("compiling changed the graph to\n%s", after)
			}
			golden.Check(t, name+".txt", before+"\n"+irtest.FormatExecutable(x))
		})
	}
}

func TestAnExecutableComputesItsGraph(t *testing.T) {
	var b irtest.Builder
	x, y := b.Param(f32(2, 2)), b.Donate(f32(2, 2))
	shifted := b.Map(ir.Add, b.Dot(x, b.Transpose(y, 1, 0)), b.Scalar(f32(2, 2)))
	centred := b.Map(ir.Sub, shifted, b.Broadcast(b.Reduce(ir.ReduceMax, shifted, 1), []int{2, 2}, 0))
	g := b.Return(t, shifted, centred)

	device := emulated.New()
	program := backendtest.Load(t, device, Compile(g))
	got := backendtest.Run(t, device, program, g, []ir.Number{ir.FloatNumber(ir.Float32, 0.5)}, []float64{1, 2, 3, 4}, []float64{5, 6, 7, 8})
	if want := [][]float64{{17.5, 23.5, 39.5, 53.5}, {-6, 0, -14, 0}}; !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}
