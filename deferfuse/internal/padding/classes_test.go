package padding

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestAMarkFollowsItsDimension(t *testing.T) {
	// Each case gets an f32[5,4], whose rows are padded to 8.
	for name, c := range map[string]struct {
		result func(b builder, x int) int
		want   []int
	}{
		"transpose":      {want: []int{4, 8}, result: func(b builder, x int) int { return b.Transpose(x, 1, 0) }},
		"broadcast":      {want: []int{5, 8, 4}, result: func(b builder, x int) int { return b.Broadcast(x, []int{5, 5, 4}, 1, 2) }},
		"reduced away":   {want: []int{4}, result: func(b builder, x int) int { return b.Reduce(ir.ReduceSum, x, 0) }},
		"linear layer":   {want: []int{8, 5}, result: func(b builder, x int) int { return b.Dot(x, b.Param(f32(4, 5))) }},
		"scores":         {want: []int{8, 8}, result: func(b builder, x int) int { return b.Dot(x, b.Transpose(x, 1, 0)) }},
		"flattened":      {want: []int{32}, result: func(b builder, x int) int { return b.Reshape(x, 20) }},
		"unflattened":    {want: []int{8, 2, 2}, result: func(b builder, x int) int { return b.Reshape(b.Reshape(x, 20), 5, 2, 2) }},
		"most of it":     {want: []int{8, 4}, result: func(b builder, x int) int { return b.Slice(x, 0, 4, 1) }},
		"one row of it":  {want: []int{1, 4}, result: func(b builder, x int) int { return b.Slice(x, 0, 1, 1) }},
		"joined to self": {want: []int{16, 4}, result: func(b builder, x int) int { return b.Concat(0, x, x) }},
	} {
		var b irtest.Builder
		result := c.result(&b, b.Param(f32(5, 4)))
		if got := newClasses(b.Return(t, result), markFirst(0, 8)).padded(result); !slices.Equal(got, c.want) {
			t.Errorf("%s: the result is padded to %v, want %v", name, got, c.want)
		}
	}
}

func TestTheGroupsOfAReshape(t *testing.T) {
	got := groups([]int{2, 3, 1, 4, 6}, []int{6, 4, 2, 1, 3})
	if want := "[{[0 1] [0]} {[3] [1]} {[4] [2 4]}]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
