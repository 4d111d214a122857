package ops

// This file takes tokens to the experts that they chose, and brings the results back. A token has a row for each of
// its choices. The rows are sorted by expert, so that one ragged product multiplies them all. No shape depends on a value.
//
// On a mesh each device sorts its own rows. Tokens start as [senders, hosts, tokens, ...]: a sender has a shard of
// the tokens, and a host has a shard of the experts. A sender has a slot for each of its tokens at each host, so none
// is ever dropped. An all-to-all makes that [replicas, hosts, tokens, ...], in which a replica is a set of devices
// that has every expert once. Rows that chose another host's experts sort last, into no group, and are not multiplied.

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A routing is what route_tokens returns, in order. Its batch is [replicas, hosts], or nothing if both are 1.
type routing struct {
	// choices is [senders, hosts, tokens, k]: the expert's number at that host, or else the host's count of experts.
	choices Tensor
	// ends is [batch..., experts]: where each expert's rows end.
	ends Tensor
	// These are [batch..., rows]. Order has each sorted row's place among the choices, and places is its inverse.
	// Experts has each sorted row's choice.
	order, places, experts Tensor
}

func routingOf(c *Call) routing {
	parts := c.Tensors("routing")
	return routing{choices: parts[0], ends: parts[1], order: parts[2], places: parts[3], experts: parts[4]}
}

func routingOps() []Op {
	return []Op{
		{Schema: core.Private + "route_tokens(Tensor chosen, Tensor matrices)", Several: routeTokens},
		{Schema: core.Private + "dispatch_tokens(Tensor self, Tensor[] routing)", Compose: dispatchTokens},
		{
			Schema:   core.Private + "expert_linear(Tensor self, Tensor matrices, Tensor? bias, Tensor[] routing)",
			Autocast: core.ToNarrow,
			Compose:  expertLinear,
		},
		{Schema: core.Private + "combine_rows(Tensor self, Tensor weights, Tensor[] routing)", Compose: combineRows},
		{
			Schema: core.Private + "permute_rows(Tensor self, Tensor order, Tensor inverse, int copies)",
			Lower: func(c *Call) Tensor {
				x, order := c.Lowered("self"), c.Lowered("order")
				dim := order.Rank() - 1
				index := order.Binary(ir.Div, order.Constant(float64(c.Int("copies")))).To(ir.Int64)
				return x.Gather(dim, index.BroadcastInDim(shape.Resized(x.Dims, dim, order.Dims[dim]), shape.Range(0, dim+1)))
			},
			Grads: []Formula{wrt("self", "order inverse", func(g Tensor, s *Saved) Tensor {
				dim, copies := g.Rank()-2, s.Int("copies")
				g = permuteRows(g, s.Tensor("inverse"), s.Tensor("order"), 1)
				if copies == 1 {
					return g
				}
				return g.SplitDim(dim, g.Dims[dim]/copies, copies).Sum(dim + 1)
			})},
		},
	}
}

// permuteRows repeats each row of x so many times, and puts them in an order. Since it has the inverse of
// that, its gradient is a gather too. So no sum depends on the order in which a scatter runs.
func permuteRows(x, order, inverse Tensor, copies int) Tensor {
	return x.Call(core.Private+"permute_rows", order, inverse, copies)
}

// expertShardings returns those of [senders, hosts, ...] and of [replicas, hosts, ...], or nil if nothing is
// divided. Tokens that the devices cannot share evenly are gathered.
func expertShardings(tokens, matrices Tensor) (sent, received *ir.Sharding) {
	ofTokens, ofExperts := tokens.Sharding(), hostsOf(matrices)
	either := cmp.Or(ofExperts, ofTokens)
	if either == nil {
		return nil, nil
	}
	if ofTokens != nil && ofTokens.Mesh.ID != either.Mesh.ID {
		fault.Fail("the operands are on the meshes %v and %v; Distribute one on the other's", ofTokens.Mesh, either.Mesh)
	}
	sent, received = either.Mesh.Replicate(), either.Mesh.Replicate()
	for a := range sent.Of {
		if ofExperts.Along(a) == 0 {
			sent.Of[a], received.Of[a] = 1, 1
		}
		if ofTokens.Along(a) == 0 && tokens.Dims[0]%ofTokens.Ways(0) == 0 {
			sent.Of[a] = 0
			received.Of[a] = max(received.Of[a], 0)
		}
	}
	if received.Pieces() == 1 {
		return nil, nil
	}
	return sent, received
}

// placed returns x with a sharding, unless that is nil.
func placed(x Tensor, s *ir.Sharding) Tensor {
	if s == nil {
		return x
	}
	return x.Reshard(s)
}

// An exchange moves tokens between senders and hosts.
type exchange struct {
	senders, replicas, hosts int
	sent, received           *ir.Sharding
}

func (r routing) exchange() exchange {
	e := exchange{senders: r.choices.Dims[0], replicas: 1, hosts: r.choices.Dims[1]}
	if r.ends.Rank() > 1 {
		e.replicas, e.sent, e.received = r.ends.Dims[0], r.choices.Sharding(), r.ends.Sharding()
	}
	return e
}

// send takes [senders, hosts, tokens, n] to [batch..., tokens, n].
func (e exchange) send(x Tensor) Tensor {
	if e.received == nil {
		return x.MergeDims(0, 3)
	}
	x = x.Reshard(e.sent).Reshard(e.received)
	return x.SplitDim(0, e.replicas, e.senders/e.replicas).Transpose(1, 2).MergeDims(2, 4)
}

// sendBack undoes send, and adds up what the hosts have made of each token.
func (e exchange) sendBack(x Tensor) Tensor {
	if e.received == nil {
		return x
	}
	peers := e.senders / e.replicas
	x = x.Reshard(e.received).SplitDim(2, peers, x.Dims[2]/peers).Transpose(1, 2).MergeDims(0, 2)
	return x.Reshard(e.sent).Sum(1).Rows()
}

func routeTokens(c *Call) []Tensor {
	chosen, matrices := c.Self(), c.Tensor("matrices").Detach()
	if matrices.Rank() != 3 || matrices.Dims[0] == 0 {
		fault.Fail("the experts' matrices must be [experts, in, out], with at least one expert, not %v", matrices.Type)
	}
	if !chosen.DType.IsInt() || chosen.Rank() == 0 || chosen.Dims[chosen.Rank()-1] == 0 {
		fault.Fail("chosen must be integers of [..., k], with k at least 1, not %v", chosen.Type)
	}
	checkRange(c, "chosen", chosen, 0, matrices.Dims[0])
	chosen = chosen.Rows().To(ir.Int32)

	sent, received := expertShardings(chosen, matrices)
	e := exchange{senders: sent.Ways(0), replicas: received.Ways(0), hosts: received.Ways(1), sent: sent, received: received}
	count := matrices.Dims[0] / e.hosts
	numbers := func(n int) Tensor { return c.Arange(n).To(ir.Int32).Stored() }
	choices := chosen.SplitDim(0, e.senders, 1, chosen.Dims[0]/e.senders)
	if e.hosts > 1 {
		choices = choices.Sub(numbers(e.hosts).Mul(count).Reshape([]int{e.hosts, 1, 1}))
		choices = choices.Lt(0).Where(choices.Full(nil, count), choices.ClampMax(count))
	}

	own := e.send(choices)
	last := own.Rank() - 2
	own = own.MergeDims(last, last+2)
	order := own.ArgSort(last)
	ends := own.Unsqueeze(last).Le(numbers(count).Unsqueeze(1)).Sum(last + 1)
	return []Tensor{
		placed(choices, sent), placed(ends.To(ir.Int32), received),
		order.To(ir.Int32), order.ArgSort(last).To(ir.Int32), own.Gather(last, order),
	}
}

// bySender takes [..., n], with a row for each token, to [senders, 1, tokens, n].
func (r routing) bySender(name string, x Tensor) Tensor {
	senders, tokens := r.choices.Dims[0], r.choices.Dims[2]
	if x.Rank() == 0 || ir.Count(x.Dims[:x.Rank()-1]) != senders*tokens {
		fault.Fail("%s must have a row for each of the %d tokens that chose experts, not %v", name, senders*tokens, x.Type)
	}
	return x.Rows().SplitDim(0, senders, 1, tokens)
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
	e, x := r.exchange(), r.bySender("the input", c.Self())
	if e.hosts > 1 {
		x = r.choices.Lt(r.count()).Any([]int{3}, true).Where(x, 0)
	}
	return permuteRows(e.send(x), r.order, r.places, r.choices.Dims[3])
}

func expertLinear(c *Call) Tensor {
	r, x, matrices, bias := routingOf(c), c.Self(), c.Tensor("matrices"), c.Optional("bias")
	r.needRows(x)
	hosts, last := r.choices.Dims[1], x.Rank()-1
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
	y := groups{ends: r.ends, share: hosts}.dot(x, byHost(matrices))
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
	return y.Add(added).To(x.DType)
}

func combineRows(c *Call) Tensor {
	r, rows, given := routingOf(c), c.Self(), c.Tensor("weights")
	r.needRows(rows)
	e, weights := r.exchange(), r.bySender("the weights", given)
	k, dim := r.choices.Dims[3], rows.Rank()-2
	if !weights.DType.IsFloat() || weights.Dims[3] != k {
		fault.Fail("the weights must be floats of [..., %d], one for each choice, not %v", k, given.Type)
	}
	if e.hosts > 1 { // A row of no group may hold anything, even a NaN.
		weights = r.choices.Lt(r.count()).Where(weights, 0)
		rows = r.experts.Lt(r.count()).Unsqueeze(dim+1).Where(rows, 0)
	}
	rows = permuteRows(rows, r.places, r.order, 1).SplitDim(dim, rows.Dims[dim]/k, k)
	sums := rows.Mul(e.send(weights).Unsqueeze(dim + 2)).Sum(dim + 1).To(rows.DType)
	return e.sendBack(sums).Reshape(shape.Resized(given.Dims, given.Rank()-1, sums.Dims[dim+1]))
}
