package padding

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

var f32 = irtest.F32

type builder = *irtest.Builder

// markFirst marks one dimension of a graph's first node.
func markFirst(dim, padded int) func(node int) []Mark {
	return func(node int) []Mark {
		if node != 0 {
			return nil
		}
		return append(make([]Mark, dim), Mark{Padded: padded})
	}
}

func TestPaddedSizesDoubleUpToTheBound(t *testing.T) {
	for size, want := range map[int]int{2: 128, 128: 128, 129: 256, 512: 512, 513: 1000, 1000: 1000} {
		if got := For(size, 1000).Padded; got != want {
			t.Errorf("%d is padded to %d, want %d", size, got, want)
		}
	}
}

func TestEveryLengthGivesOneGraph(t *testing.T) {
	padded := func(length int) *Graph {
		var b irtest.Builder
		total := b.Reduce(ir.ReduceSum, b.Map(ir.Exp, b.Param(f32(length, 2))), 0)
		return Pad(b.Return(t, total), nil, markFirst(0, 8))
	}
	short, long := padded(3), padded(7)
	text := irtest.FormatGraph(short.Graph)
	if other := irtest.FormatGraph(long.Graph); other != text {
		t.Errorf("the graphs differ:\n%s\n%s", text, other)
	}
	if !slices.Equal(short.Scalars, []ir.Number{3}) || !slices.Equal(long.Scalars, []ir.Number{7}) {
		t.Errorf("the scalars are %v and %v, want the lengths", short.Scalars, long.Scalars)
	}
	if short.Copies() == long.Copies() {
		t.Error("the copies of different lengths have one hash")
	}
	golden.Check(t, "sum.txt", text)
}

func TestAGraphIsLeftAloneIfNothingCanBePadded(t *testing.T) {
	var b irtest.Builder
	g := b.Return(t, b.Add(ir.FFT, f32(1, 4, 2), []int{0}, b.Param(f32(1, 4, 2))))
	for why, marks := range map[string]func(int) []Mark{
		"nothing is marked":          markFirst(0, 0),
		"the size is 1":              markFirst(0, 8),
		"an FFT runs along that one": markFirst(1, 8),
	} {
		if Pad(g, nil, marks) != nil {
			t.Errorf("it is padded, although %s", why)
		}
	}
}
