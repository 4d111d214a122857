package strided

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/internal/ir"
)

// counting returns a storage of some shape and order, in which each element is its own offset.
func counting(dims, order []int) *Storage {
	t := ir.Type{DType: ir.Int32, Dims: dims}
	return Adopt(dispatch.Write("", t, func(dst []byte) { copy(ir.As[int32](dst), offsets(InOrder(t, order))) }), order)
}

// offsets lists where a layout's elements are, in row-major order.
func offsets(l Layout) []int32 {
	all := []int32{int32(l.First)}
	for d, size := range l.Dims {
		var longer []int32
		for _, outer := range all {
			for i := range size {
				longer = append(longer, outer+int32(i*l.Strides[d]))
			}
		}
		all = longer
	}
	return all
}

func randomLayout(random *rand.Rand, count int) Layout {
	for {
		l := Layout{Type: ir.Type{DType: ir.Int32}, First: random.IntN(count)}
		for range random.IntN(4) {
			l.Dims = append(l.Dims, 1+random.IntN(4))
			l.Strides = append(l.Strides, []int{0, 1, 2, 3, 4, 6, 12}[random.IntN(7)])
		}
		if int(slices.Max(offsets(l))) < count {
			return l
		}
	}
}

func TestAnyLayoutReadsAndWritesItsOwnElements(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		const count = 24
		random := rand.New(rand.NewPCG(1, 2))
		flat := InOrder(ir.Type{DType: ir.Int32, Dims: []int{count}}, nil)
		for range 150 {
			order, l := random.Perm(3), randomLayout(random, count)
			s, places := counting([]int{2, 3, 4}, order), offsets(l)
			view := s.View(l)
			copied := Adopt(dispatch.Call("", "clone", view)[0], nil)
			if got := ir.As[int32](copied.Read("", copied.Layout())); !slices.Equal(got, places) {
				t.Fatalf("%v in order %v reads %v, not %v", l, order, got, places)
			}
			want := offsets(flat)
			if distinct := slices.Compact(slices.Sorted(slices.Values(places))); len(distinct) == len(places) {
				dispatch.Call("", "add_.Scalar", view, 100)
				for _, place := range places {
					want[place] += 100
				}
			}
			if got := ir.As[int32](s.Read("", flat)); !slices.Equal(got, want) {
				t.Fatalf("a write to %v in order %v leaves %v, not %v", l, order, got, want)
			}
		}
	})
}

func TestBytesSurviveAnotherDType(t *testing.T) {
	dispatchtest.Bind(t)
	bytes := InOrder(ir.Type{DType: ir.Uint8, Dims: []int{7}}, nil)
	s := Adopt(dispatch.Write("", bytes.Type, func(dst []byte) { copy(dst, "\x01\x00\xff\x00abc") }), nil)
	dispatch.Call("", "add_.Scalar", s.View(InOrder(ir.Type{DType: ir.Int16, Dims: []int{2}}, nil)), 1)
	if got := string(s.Read("", bytes)); got != "\x02\x00\x00\x01abc" {
		t.Errorf("the bytes are %q", got)
	}
}

func TestALayoutPastTheEndIsRefused(t *testing.T) {
	dispatchtest.Bind(t)
	s := counting([]int{4}, nil)
	past := s.Layout()
	past.First = 1
	dispatchtest.WantError(t, func() { s.View(past) }, "does not fit its storage of 16 bytes")
}
