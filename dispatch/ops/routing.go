package ops

// This file takes tokens to the experts that they chose, and brings the results back. A token has a row for each of
// its choices. The rows are sorted by expert, so that one ragged product multiplies them all. No shape depends on a value.
// On a mesh each device sorts its own rows, and routingexchange.go brings them to it.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A routing is what route_tokens returns, in order. Its batch is [replicas, hosts], or nothing if both are 1.
type routing struct {
	// chosen is [tokens, k], and lies as the tokens do.
	chosen Tensor
	// sources is [senders, hosts × slots], and slots is [senders, choices]: see assignSlots. With one host they only give shapes.
	sources, slots Tensor
	// ends is [batch..., experts]: where each expert's rows end.
	ends Tensor
	// These are [batch..., rows]. Order has each sorted row's place among the choices, and places is its inverse.
	// Experts has each sorted row's choice.
	order, places, experts Tensor
}

func routingOf(c *Call) routing {
	parts := c.Tensors("routing")
	return routing{chosen: parts[0], sources: parts[1], slots: parts[2], ends: parts[3], order: parts[4], places: parts[5], experts: parts[6]}
}

func routingOps() []Op {
	return []Op{
		{Schema: core.Private + "route_tokens(Tensor chosen, Tensor matrices, float capacity)", Several: routeTokens},
		{Schema: core.Private + "dispatch_tokens(Tensor self, Tensor[] routing)", Compose: dispatchTokens},
		{
			Schema:   core.Private + "expert_linear(Tensor self, Tensor matrices, Tensor? bias, Tensor[] routing)",
			Autocast: core.ToNarrow,
			Compose:  expertLinear,
		},
		{Schema: core.Private + "combine_rows(Tensor self, Tensor weights, Tensor[] routing)", Compose: combineRows},
		{
			// Written with slices, its gradient would be the sum of two tensors of self's size, each half zeros.
			Schema: core.Private + "swiglu(Tensor self)",
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self")
				need.Float(x.Type)
				last := x.Rank() - 1
				if last < 0 || x.Dims[last]%2 != 0 {
					fault.Fail("the last size must be even, and the input is %v", x.Type)
				}
				half := x.Dims[last] / 2
				gate, up := x.Window(last, new(0), half, 1).Wide(), x.Window(last, new(half), half, 1).Wide()
				return gate.Div(gate.Neg().Exp().Add(1)).To(x.DType).Wide().Mul(up).To(x.DType)
			},
			Grads: []Formula{wrt("self", "self", func(g Tensor, s *Saved) Tensor {
				last := g.Rank() - 1
				gate, up := s.Tensor("self").Narrow(last, 0, g.Dims[last]), s.Tensor("self").Narrow(last, g.Dims[last], g.Dims[last])
				return core.Cat(last, g.Mul(up).Call("silu_backward", gate), g.Mul(gate.Call("silu")))
			})},
		},
		{
			Schema: core.Private + "permute_rows(Tensor self, Tensor order, Tensor inverse, int copies)",
			Lower:  func(c *Call) Tensor { return takeRows(c.Lowered("self"), c.Lowered("order"), c.Int("copies")) },
			Grads: []Formula{wrt("self", "order inverse", func(g Tensor, s *Saved) Tensor {
				return sumCopies(permuteRows(g, s.Tensor("inverse"), s.Tensor("order"), 1), s.Int("copies"))
			})},
		},
	}
}

// takeRows gathers from a lowered x as if each of its rows were there so many times.
func takeRows(x, order Tensor, copies int) Tensor {
	dim := order.Rank() - 1
	index := order.Binary(ir.Div, order.Constant(float64(copies))).To(ir.Int64)
	return x.Gather(dim, index.BroadcastInDim(shape.Resized(x.Dims, dim, order.Dims[dim]), shape.Range(0, dim+1)))
}

// sumCopies adds up each run of so many rows.
func sumCopies(x Tensor, copies int) Tensor {
	if copies == 1 {
		return x
	}
	dim := x.Rank() - 2
	return x.SplitDim(dim, x.Dims[dim]/copies, copies).Sum(dim + 1)
}

// permuteRows repeats each row of x so many times, and puts them in an order. Since it has the inverse of
// that, its gradient is a gather too. So no sum depends on the order in which a scatter runs.
func permuteRows(x, order, inverse Tensor, copies int) Tensor {
	return x.Call(core.Private+"permute_rows", order, inverse, copies)
}

func (r routing) exchange() exchange {
	if r.ends.Rank() == 1 {
		return exchange{senders: 1, replicas: 1, hosts: 1}
	}
	return exchange{
		senders: r.slots.Dims[0], replicas: r.ends.Dims[0], hosts: r.ends.Dims[1],
		sent: r.sources.Sharding(), received: r.ends.Sharding(), tokens: r.chosen.Sharding(),
	}
}

func routeTokens(c *Call) []Tensor {
	chosen, matrices := c.Self(), c.Tensor("matrices").Detach()
	if matrices.Rank() != 3 || matrices.Dims[0] == 0 {
		fault.Fail("the experts' matrices must be [experts, in, out], with at least one expert, not %v", matrices.Type)
	}
	if !chosen.DType.IsInt() || chosen.Rank() == 0 || chosen.Dims[chosen.Rank()-1] == 0 {
		fault.Fail("chosen must be integers of [..., k], with k at least 1, not %v", chosen.Type)
	}
	capacity := c.Real("capacity")
	if capacity != 0 && !(capacity >= 1) {
		fault.Fail("the capacity must be at least 1, which is room for an even share, or 0 for room for any choices, not %v", capacity)
	}
	checkRange(c, "chosen", chosen, 0, matrices.Dims[0])
	chosen = chosen.Rows().To(ir.Int32)

	e := newExchange(chosen, matrices)
	count := matrices.Dims[0] / e.hosts
	choices := e.bySender(chosen).MergeDims(1, 3)
	sources, slots := placed(choices, e.sent), choices
	if e.hosts > 1 {
		choices, sources, slots = e.assignSlots(c, choices, count, capacity)
	}

	own := e.send(choices.Unsqueeze(2))
	last := own.Rank() - 2
	own = own.MergeDims(last, last+2)
	order := own.ArgSort(last)
	ends := own.Unsqueeze(last).Le(c.Arange(count).To(ir.Int32).Stored().Unsqueeze(1)).Sum(last + 1)
	return []Tensor{
		chosen, sources, slots, placed(ends.To(ir.Int32), e.received),
		order.To(ir.Int32), order.ArgSort(last).To(ir.Int32), own.Gather(last, order),
	}
}

// bySender takes [..., n], with a row for each token, to [senders, tokens, n].
func (r routing) bySender(name string, x Tensor) Tensor {
	if tokens := r.chosen.Dims[0]; x.Rank() == 0 || ir.Count(x.Dims[:x.Rank()-1]) != tokens {
		fault.Fail("%s must have a row for each of the %d tokens that chose experts, not %v", name, tokens, x.Type)
	}
	return r.exchange().bySender(x.Rows())
}

// count returns the number of experts at one host.
func (r routing) count() int { return r.ends.Dims[r.ends.Rank()-1] }

func (r routing) needRows(x Tensor) {
	if x.Rank() == 0 || !slices.Equal(x.Dims[:x.Rank()-1], r.order.Dims) {
		fault.Fail("the rows must be as Dispatch gives them, with a last dimension after %v, not %v", r.order.Dims, x.Type)
	}
}

func dispatchTokens(c *Call) Tensor {
	r := routingOf(c)
	e, x, k := r.exchange(), r.bySender("the input", c.Self()), r.chosen.Dims[1]
	if e.hosts > 1 {
		x, k = fillSlots(x, r.sources, r.slots, k), 1
	}
	return permuteRows(e.send(x), r.order, r.places, k)
}

func expertLinear(c *Call) Tensor {
	r, x, matrices, bias := routingOf(c), c.Self(), c.Tensor("matrices"), c.Optional("bias")
	r.needRows(x)
	hosts, last := r.exchange().hosts, x.Rank()-1
	if experts := hosts * r.count(); matrices.Rank() != 3 || matrices.Dims[0] != experts || matrices.Dims[1] != x.Dims[last] {
		fault.Fail("the matrices must be [%d, %d, out] for %d experts and the rows %v, not %v", experts, x.Dims[last], experts, x.Type, matrices.Type)
	}
	needFloatFactors(x, matrices)
	// byHost takes [experts, ...] to [batch..., experts, ...].
	byHost := func(t Tensor) Tensor {
		if r.ends.Rank() == 1 {
			return t
		}
		return t.SplitDim(0, hosts, r.count()).Expand(slices.Concat(r.ends.Dims, t.Dims[1:]))
	}
	slotsForEachChoice := max(r.sources.Dims[1]/max(r.slots.Dims[1], 1), 1)
	y := groups{ends: r.ends, share: slotsForEachChoice}.dot(x, byHost(matrices))
	if bias == nil {
		return y.To(x.DType)
	}
	if !bias.Equal(ir.Type{DType: x.DType, Dims: []int{matrices.Dims[0], matrices.Dims[2]}}) {
		fault.Fail("the bias %v does not match the matrices %v", bias.Type, matrices.Type)
	}
	experts := r.experts.Unsqueeze(last)
	added := byHost(bias.Wide()).Gather(last-1, experts.ClampMax(r.count()-1).To(ir.Int64).Expand(y.Dims))
	if hosts > 1 {
		added = experts.Lt(r.count()).Where(added, 0)
	}
	if isPartial(y) {
		added = added.Reshard(y.Sharding())
	}
	return y.Add(added).To(x.DType)
}

func combineRows(c *Call) Tensor {
	r, rows, given := routingOf(c), c.Self(), c.Tensor("weights")
	r.needRows(rows)
	e, weights := r.exchange(), r.bySender("the weights", given)
	k := r.chosen.Dims[1]
	if !weights.DType.IsFloat() || weights.Dims[2] != k {
		fault.Fail("the weights must be floats of [..., %d], one for each choice, not %v", k, given.Type)
	}
	rows = e.sendBack(permuteRows(rows, r.places, r.order, 1))
	if e.hosts > 1 {
		rows = readSlots(rows, r.sources, r.slots)
	}
	sums := weigh(rows.SplitDim(1, weights.Dims[1], k), weights.Unsqueeze(3)).Sum(2).To(rows.DType)
	return e.byToken(sums).Reshape(shape.Resized(given.Dims, given.Rank()-1, sums.Dims[2]))
}
