package fit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/profiler"
)

// countCompiles runs the shapes in turn as they are, and then with a bound on each dimension that varies.
func (s *study) countCompiles(r *profiler.Fit) (err error) {
	q := s.asked
	if a := r.Assumptions; a.KVLength > 0 || q.Attention == "" && a.Attention == "flash" {
		q.Attention = cmp.Or(q.Attention, "plain")
		r.Notes = append(r.Notes, fmt.Sprintf("The compiles of --shapes are those of the model with %s attention and no KV cache, since a bound pads no custom kernel.", q.Attention))
	}
	c := &profiler.ShapeCosts{Shapes: q.Shapes, Bounds: make([]int, len(q.Shapes[0]))}
	for _, shape := range q.Shapes {
		for d, size := range shape {
			if size != q.Shapes[0][d] {
				c.Bounds[d] = max(c.Bounds[d], size, q.Shapes[0][d])
			}
		}
	}
	c.WithoutBounds, err = s.costOfShapes(q, nil)
	if err == nil {
		c.WithBounds, err = s.costOfShapes(q, c.Bounds)
	}
	if err != nil {
		return fmt.Errorf("--shapes: %w", err)
	}
	r.Compiles = c
	return nil
}

func (s *study) costOfShapes(q Question, bounds []int) (cost profiler.ShapeCost, err error) {
	t := s.newTrial(s.subject, q)
	t.bounds, t.countsCompiles = bounds, true
	err = t.do(func(t *trial) {
		// What a folder answers would have been a compile from an empty cache.
		misses := func() int { c := profiler.CacheAfterCompiles(); return c.Compiles + c.Hits.Shared + c.Hits.Remote }
		loading, seen := misses(), len(profiler.TimelineNow().Cells)
		for _, shape := range q.Shapes {
			if t.Train {
				t.train("step", shape)
			} else {
				t.subject.infer(t, shape)
			}
			cells := profiler.TimelineNow().Cells // now, since only the latest are kept
			for _, stage := range t.record().stages(cells[seen:]) {
				cost.ModelledSeconds += stage.ModelledSeconds
			}
			seen = len(cells)
		}
		cost.Compiles, cost.PeakBytes = misses()-loading, highest(cellsAfterGC()).PeakBytes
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
	bounds := slices.Clone(t.subject.inputs(t, t.whole(most))[input].Dims)
	for d, size := range t.subject.inputs(t, t.whole(least))[input].Dims {
		if size == bounds[d] {
			bounds[d] = 0
		}
	}
	return bounds
}
