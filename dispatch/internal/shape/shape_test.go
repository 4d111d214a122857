package shape

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

func TestBroadcast(t *testing.T) {
	for _, c := range []struct{ a, b, want []int }{
		{a: []int{5, 1, 4, 1}, b: []int{3, 1, 1}, want: []int{5, 3, 4, 1}},
		{a: []int{1}, b: []int{3, 1, 7}, want: []int{3, 1, 7}},
		{a: []int{0}, b: []int{2, 1}, want: []int{2, 0}},
		{a: []int{5, 2, 4, 1}, b: []int{3, 1, 1}},
	} {
		if got, ok := Broadcast(c.a, c.b); ok != (c.want != nil) || !slices.Equal(got, c.want) {
			t.Errorf("%v and %v give %v, want %v", c.a, c.b, got, c.want)
		}
	}
}

// offsets lists where a layout's elements are, in row-major order, by the definition of strides.
func offsets(l Layout) []int {
	all := []int{l.First}
	for d, size := range l.Dims {
		var longer []int
		for _, at := range all {
			for i := range size {
				longer = append(longer, at+i*l.Strides[d])
			}
		}
		all = longer
	}
	return all
}

func TestRunsAndReshapesKeepTheOrderOfElements(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	reshaped := 0
	for range 2000 {
		l := Dense(ir.Type{DType: ir.Float32, Dims: []int{1 + r.IntN(4), 1 + r.IntN(4), 1 + r.IntN(4)}})
		l.First = r.IntN(3)
		l.Strides[r.IntN(3)] *= r.IntN(3)

		var visited []int
		l.Runs(func(lo, hi, first, stride int) {
			for i := range hi - lo {
				visited = append(visited, first+i*stride)
			}
		})
		if !slices.Equal(visited, offsets(l)) {
			t.Fatalf("the runs of %+v visit %v", l, visited)
		}

		dims := []int{l.Dims[0] * l.Dims[1], l.Dims[2]}
		if strides := l.ReshapedStrides(dims); strides != nil {
			reshaped++
			if !slices.Equal(offsets(l.With(dims, l.First, strides)), offsets(l)) {
				t.Fatalf("%+v is reshaped with the strides %v", l, strides)
			}
		} else if l.Contiguous() {
			t.Fatalf("%+v is contiguous, and cannot be reshaped", l)
		}
	}
	if reshaped < 500 {
		t.Errorf("only %d layouts could be reshaped", reshaped)
	}
}
