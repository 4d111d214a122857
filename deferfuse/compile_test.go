package deferfuse

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// sample records a graph with every kind of stage.
func sample(t *testing.T, d *Device) *Value {
	site := &event.Site{Op: "test"}
	f32 := func(dims ...int) ir.Type { return ir.Type{DType: ir.Float32, Dims: dims} }
	x, err := d.Write(site, f32(4, 4), nil, func(b []byte) { clear(b) })
	if err != nil {
		t.Fatal(err)
	}
	x.Hold(new(Owner))
	start := d.Record(site, ir.Scalar, ir.Type{DType: ir.Int64}, 1, nil)
	index := d.Record(site, ir.Iota, ir.Type{DType: ir.Int64, Dims: []int{4, 4}}, 0, []int{0})
	y := d.Record(site, ir.Dot, f32(4, 4), 0, []int{int(ir.High)}, x, x)
	y = d.Record(site, ir.Tanh, f32(4, 4), 0, nil, y)
	y = d.Record(site, ir.ScatterAdd, f32(4, 4), 0, []int{1}, y, index, d.Record(site, ir.Gather, f32(4, 4), 0, []int{0}, x, index))
	y = d.Record(site, ir.UpdateSlice, f32(4, 4), 0, []int{0, 2}, y, start, d.Record(site, ir.Slice, f32(2, 4), 0, []int{0, 1}, x, start))
	y = d.Record(site, ir.ScanSum, f32(4, 4), 0, nil, y)
	y = d.Record(site, ir.ScatterSet, f32(4, 4), 0, []int{1}, y, d.Record(site, ir.ArgSort, ir.Type{DType: ir.Int64, Dims: []int{4, 4}}, 0, []int{1}, y), x)
	y = d.Record(site, ir.FFT, f32(2, 4, 2), 0, []int{1}, d.Record(site, ir.Reshape, f32(2, 4, 2), 0, nil, y))
	window := ir.Window{Stride: []int{2}, Dilation: []int{1}, Padding: []int{1}, Spread: []int{2}}
	y = d.Record(site, ir.Conv, f32(1, 2, 2, 4), 0, append([]int{int(ir.Medium)}, window.Attr()...),
		d.Record(site, ir.Reshape, f32(2, 1, 2, 4), 0, nil, y), d.Record(site, ir.Reshape, f32(2, 2, 2, 2), 0, nil, x))
	y = d.Record(site, ir.Reshape, f32(4, 4), 0, nil, y)
	block := ir.Blocked{Type: f32(4, 4), Block: []int{3, 2}}
	grid := ir.Grid{In: []ir.Blocked{block}, Out: []ir.Blocked{block}, Rank: 1, Steps: []int{1, 0, 0, 1, 1, 0, 1, 1, 1, 1, 1, 1, 0, 0, 0}}
	body := &ir.Graph{Outputs: []int{4}, Nodes: []ir.Node{
		{Prim: ir.Param, Type: ir.Type{DType: ir.Int64, Dims: []int{1}}}, {Prim: ir.Param, Type: f32(3, 2)}, {Prim: ir.Param, Type: f32(3, 2)},
		{Prim: ir.Scalar, Type: f32(3, 2)}, {Prim: ir.Add, Type: f32(3, 2), Args: []int{1, 3}},
	}}
	y = d.Record(site, ir.Custom, f32(4, 4), 0, grid.Attr(body), y, d.Record(site, ir.Scalar, f32(), 0, nil))
	y = d.Record(site, ir.ReduceMax, f32(4), 0, []int{1}, d.Record(site, ir.Concat, f32(4, 8), 0, []int{1}, x, y))
	y.Hold(new(Owner))
	return y
}

// An entry from a shared folder may hold anything under a valid checksum. What
// gets past Load must at least run without a fault.
func TestAlteredExecutablesAreRefusedOrHarmless(t *testing.T) {
	e := New(Options{Host: new(host), Emulator: emulated.New(), Chip: hbm.Chips[0]})
	trace := newTrace([]*Value{sample(t, e.tpu)}, true)
	r := e.tpu.newRequest(trace, e.tpu.key(trace.graph, backend.Options{}), backend.Options{})
	good, _, err := r.Compile()
	if _, loadErr := r.Load(good); err != nil || loadErr != nil {
		t.Fatal(err, loadErr)
	}
	input := e.buffers[0].memory
	numbers := regexp.MustCompile(`-?\d+`).FindAllIndex(good, -1)
	random, refused := rand.New(rand.NewPCG(1, 1)), 0
	const trials = 6000
	for range trials {
		at := numbers[random.IntN(len(numbers))]
		number := []string{"-3", "-2", "-1", "0", "1", "2", "3", "5", "9", "17", "39", "47", "59", "62", "63", "65", "4611686018427387904"}[random.IntN(17)]
		altered := slices.Concat(good[:at[0]], []byte(number), good[at[1]:])
		x, err := r.Load(altered)
		if err != nil {
			refused++
			continue
		}
		results, err := x.program.Run([]backend.Buffer{input}, trace.scalars)
		if err == nil {
			err = e.backend.Drain()()
			results[0].Free()
		}
		if err != nil {
			t.Fatalf("%v\n…%s[%s]", err, good[max(at[0]-200, 0):at[0]], number)
		}
	}
	if refused < trials/3 {
		t.Errorf("only %d were refused", refused)
	}
}
