package fit

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/profiler"
)

// countCompiles runs the shapes in turn as they are, and then with a bound on each dimension that varies.
func (s *study) countCompiles() (c *profiler.ShapeCosts, err error) {
	c = &profiler.ShapeCosts{Shapes: s.Shapes, Bounds: make([]int, len(s.Shapes[0]))}
	for _, shape := range s.Shapes {
		for d, size := range shape {
			if size != s.Shapes[0][d] {
				c.Bounds[d] = max(c.Bounds[d], size, s.Shapes[0][d])
			}
		}
	}
	c.WithoutBounds, err = s.costOfShapes(nil)
	if err == nil {
		c.WithBounds, err = s.costOfShapes(c.Bounds)
	}
	if err != nil {
		return nil, fmt.Errorf("--shapes: %w", err)
	}
	return c, nil
}

func (s *study) costOfShapes(bounds []int) (cost profiler.ShapeCost, err error) {
	_, err = s.try(s.target, func(t *trial) {
		t.bounds = bounds
		// What a folder answers would have been a compile from an empty cache.
		misses := func() int { c := profiler.CacheAfterCompiles(); return c.Compiles + c.Hits.Shared + c.Hits.Remote }
		loading, seen := misses(), len(profiler.TimelineNow().Cells)
		for _, shape := range s.Shapes {
			if s.Train {
				t.train("step", shape)
			} else {
				s.subject.infer(t, shape)
			}
			cells := profiler.TimelineNow().Cells // now, since only the latest are kept
			for _, c := range cells[seen:] {
				cost.ModelledSeconds += profiler.ProfileOfRun(c.Run, 0).Modelled.ModelledSeconds
			}
			seen = len(cells)
		}
		cost.Compiles, cost.PeakBytes = misses()-loading, highest(stages()).PeakBytes
	})
	return cost, err
}

// boundsOf gives an input the bounds of the dimensions that it follows.
func (t *trial) boundsOf(input int, shape []int) []int {
	if !slices.ContainsFunc(t.Shapes, func(listed []int) bool { return slices.Equal(listed, shape) }) || t.bounds == nil {
		return nil // as for the one token of a decode
	}
	least, most := slices.Clone(shape), slices.Clone(shape)
	for d, bound := range t.bounds {
		if bound > 0 {
			least[d], most[d] = 0, bound
		}
	}
	bounds := slices.Clone(t.subject.inputs(t.whole(most))[input].Dims)
	for d, size := range t.subject.inputs(t.whole(least))[input].Dims {
		if size == bounds[d] {
			bounds[d] = 0
		}
	}
	return bounds
}
