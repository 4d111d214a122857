package dist_test

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// drawInTurn has four ranks each call draw, one after another in some order.
func drawInTurn(order []int, draw func() float64) []float64 {
	drawn := make([]float64, len(order))
	line(len(order)).Run(func(r *dist.Rank) {
		for _, rank := range order {
			if rank == r.Index() {
				drawn[rank] = draw()
			}
			r.Barrier()
		}
	})
	return drawn
}

func TestRanksDrawTheirOwnRandomNumbers(t *testing.T) {
	start(t)
	draw := func() float64 { return tensor.Rand().Item() }
	session := func(seed int, order ...int) []float64 {
		tensor.Seed(seed)
		return slices.Concat(drawInTurn(order, draw), drawInTurn(order, draw), []float64{draw()})
	}
	forwards, backwards := session(1, 0, 1, 2, 3), session(1, 3, 2, 1, 0)
	if !slices.Equal(forwards, backwards) {
		t.Errorf("the order changes the numbers: %v and %v", forwards, backwards)
	}
	all := slices.Concat(forwards, session(2, 0, 1, 2, 3))
	if len(slices.Compact(slices.Sorted(slices.Values(all)))) != len(all) {
		t.Errorf("ranks, runs or seeds share numbers: %v", all)
	}
}

func TestSeedInARankRestartsOnlyThatRank(t *testing.T) {
	start(t)
	order := []int{0, 1, 2, 3}
	seeded := func() float64 {
		tensor.Seed(7)
		return tensor.Rand().Item()
	}
	first := seeded()
	after := func(draw func() float64) ([]float64, float64) {
		tensor.Seed(1)
		return drawInTurn(order, draw), tensor.Rand().Item()
	}
	drawn, next := after(seeded)
	if _, want := after(func() float64 { return 0 }); next != want || !slices.Equal(drawn, []float64{first, first, first, first}) {
		t.Errorf("the ranks draw %v, want %v each; then the session draws %v, want %v", drawn, first, next, want)
	}
}
