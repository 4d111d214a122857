package autograd

// A product gathers FSDP's shards for as long as it runs, and its gradient gathers them again. Here a product is given
// the gathered weight instead, so that it saves that.

import "github.com/gotpu/gotpu/dispatch/core"

// KeepGathered replaces each of FSDP's weights among a product's arguments with a gathered copy, if the weight asks for
// that. So it does in a checkpointed function, where one gather then serves both the second run and the gradient.
func KeepGathered(c *core.Call) {
	ctx := c.Context()
	if ctx.NoGrad || c.Op.Autocast != core.ToNarrow {
		return
	}
	region := CheckpointOf(ctx)
	wanted := func(t *core.Tensor) bool {
		s := t.Store.Value.Sharding
		return s != nil && s.Yields != 0 && (s.Keeps || region != nil) && t.Rank() > 1 && !t.IsPacked()
	}
	found := false
	c.EachTensor(func(_, _ int, t *core.Tensor) { found = found || wanted(t) })
	if !found {
		return
	}
	c.Arguments = c.MapTensors(func(t *core.Tensor) *core.Tensor {
		if !wanted(t) {
			return t
		}
		gathered := t.Redistribute(t.Sharding().Gathered())
		if region != nil && t.Store.Value.Sharding.Keeps {
			region.keepGathered(gathered)
		}
		return gathered
	})
}

// keepGathered has a second run take the first run's copy of a weight. A region inside another keeps none.
func (r *Region) keepGathered(t *core.Tensor) {
	switch {
	case r.isRepeat && len(r.gathers) > 0:
		r.Adopt(t, r.gathers[0])
		r.gathers = r.gathers[1:]
	case !r.isRepeat && r.Outer() == nil:
		r.gathers = append(r.gathers, r.KeepValue(t, false))
	}
}
