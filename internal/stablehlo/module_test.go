package stablehlo

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
	"github.com/gotpu/gotpu/internal/source"
)

var f32 = irtest.F32

type builder = *irtest.Builder

// XLA itself judges what is printed, in test/test_stablehlo.py. These files show when it changes.
// If a module then means something else, Version must change too.
func TestGoldenModules(t *testing.T) {
	product := func(b builder) int {
		return b.Add(ir.Dot, f32(2, 4), []int{int(ir.High)}, b.Param(f32(2, 3)), b.Param(f32(3, 4)))
	}
	for name, c := range map[string]struct {
		build   func(b builder) int
		options Options
	}{
		"softmax":    {build: func(b builder) int { return b.Softmax(b.Param(f32(2, 5))) }},
		"passes":     {build: product},
		"matrixunit": {build: product, options: Options{TPU: true}},
		"slice":      {build: func(b builder) int { return b.Slice(b.Param(f32(9, 2)), 0, 3, 2) }},
		"embedding": {build: func(b builder) int {
			table, tokens := b.Broadcast(b.Param(f32(100, 8)), []int{2, 100, 8}, 1, 2), b.Param(irtest.S64(2, 5))
			return b.Add(ir.Gather, f32(2, 5, 8), []int{1}, table, b.Broadcast(tokens, []int{2, 5, 8}, 0, 1))
		}},
		"pool": {build: func(b builder) int {
			windows := ir.Pool{Size: []int{3}, Stride: []int{2}, Dilation: []int{1}, Padding: []int{1}, Spread: []int{1}}
			x := b.Param(f32(2, 8))
			return b.Add(ir.PoolScatter, f32(2, 8), windows.Attr(), x, b.Add(ir.PoolMax, f32(2, 4), windows.Attr(), x))
		}},
		"update": {options: Options{Packed: true, Donate: true}, build: func(b builder) int {
			weight, gradient := b.Donate(f32(6)), b.Param(f32(6))
			return b.Map(ir.Sub, weight, b.Map(ir.Mul, b.Scalar(f32(6)), gradient))
		}},
		"sharded": {build: func(b builder) int {
			mesh := irtest.Mesh(2, 2)
			return b.Reshard(b.Place(b.Param(f32(4, 6)), irtest.On(mesh, 1, 0)), irtest.On(mesh, ir.Replicated, 0))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var b irtest.Builder
			golden.Check(t, name+".mlir", Print(b.Return(t, c.build(&b)), c.options))
		})
	}
}

func TestOnlyAnElementwiseResultTakesOverADonatedInput(t *testing.T) {
	var b irtest.Builder
	x := b.Donate(f32(4, 4))
	g := b.Return(t, b.Transpose(x, 1, 0), b.Dot(x, x), b.Map(ir.Neg, x), b.Map(ir.Abs, x))
	text := Print(g, Options{Donate: true})
	if strings.Count(text, "tf.aliasing_output") != 1 || !strings.Contains(text, "tf.aliasing_output = 2") {
		t.Errorf("want the negation to be the one alias in\n%s", text)
	}
}

func TestScalarsTravelInAVectorForEachWidth(t *testing.T) {
	dtypes := []ir.DType{ir.BFloat16, ir.Int32, ir.Float64, 0, ir.Float32}
	numbers := []ir.Number{ir.FloatNumber(ir.BFloat16, 1.5), ir.IntNumber(ir.Int32, -2), ir.FloatNumber(ir.Float64, 1), 7, ir.FloatNumber(ir.Float32, -2)}
	var got []string
	for typ, data := range Pack(dtypes, numbers) {
		got = append(got, fmt.Sprintf("%v %x", typ, data))
	}
	if want := []string{"f32[2] 0000c03f000000c0", "s32[1] feffffff", "s64[1] 000000000000f03f"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatATPUCannotRunIsRefusedByName(t *testing.T) {
	product := func(b builder, d ir.DType) int {
		x := b.Param(ir.Type{DType: d, Dims: []int{2, 2}})
		return b.Add(ir.Dot, irtest.S64(2, 2), []int{int(ir.Medium)}, x, x)
	}
	fft := func(b builder, d ir.DType) int {
		signal := ir.Type{DType: d, Dims: []int{8, 2}}
		return b.Add(ir.FFT, signal, []int{0}, b.Param(signal))
	}
	for name, c := range map[string]struct {
		build func(b builder) int
		want  string
	}{
		"Int64 product": {build: func(b builder) int { return product(b, ir.Int64) }, want: "a matmul in Int64"},
		"Int8 product":  {build: func(b builder) int { return product(b, ir.Int8) }},
		"Int32 product": {build: func(b builder) int {
			return b.Add(ir.Convert, ir.Type{DType: ir.Int32, Dims: []int{2, 2}}, nil, product(b, ir.Int32))
		}},
		"Float64 FFT": {build: func(b builder) int { return fft(b, ir.Float64) }, want: "an FFT in Complex128"},
		"Float32 FFT": {build: func(b builder) int { return fft(b, ir.Float32) }},
	} {
		var b irtest.Builder
		g := b.Return(t, c.build(&b))
		sites := slices.Repeat([]*event.Site{{Op: "op", At: source.Pos{Unit: "[3]", Line: 2}}}, len(g.Nodes))
		err := CheckForTPU(g, sites)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), "aten.op at [3]:2, since it needs "+c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestALocationNamesItsNodeWhateverTheModuleIsCalled(t *testing.T) {
	var b irtest.Builder
	g := b.Return(t, b.Map(ir.Neg, b.Param(f32())))
	site := &event.Site{Op: "neg", Module: "a\"#7\n", Backward: true, At: source.Pos{Unit: "[3]", Line: 2}}
	const want = `loc("a\22#7\0A/neg_backward#1"("[3]":2:0))`
	if text := Print(g, Options{Sites: []*event.Site{nil, site}}); !strings.Contains(text, want) {
		t.Errorf("want %s in\n%s", want, text)
	}
	if node, ok := NodeOf("a\"#7\n/neg_backward#1.clone"); node != 1 || !ok {
		t.Errorf("got node %d, %v", node, ok)
	}
	if _, ok := NodeOf("12"); ok {
		t.Error("a name that gotpu did not write has a node")
	}
}
