package ops

// This file is the part of routing that crosses a mesh. A sender has a shard of the tokens, and a host has a shard of
// the experts. Each sender has some slots at each host, and fills them with the rows that chose that host's experts. So
// rows start as [senders, hosts, slots, ...]. An all-to-all makes that [replicas, hosts, rows, ...], in which a replica
// is a set of devices that has every expert once. Empty slots sort last, into no group, and are not multiplied.

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func exchangeOps() []Op {
	return []Op{
		{
			// Sources has each slot's choice, or -1, and slots is its inverse. Each row of self makes so many choices.
			Schema: core.Private + "fill_slots(Tensor self, Tensor sources, Tensor slots, int copies)",
			Lower: func(c *Call) Tensor {
				sources := c.Lowered("sources")
				rows := takeRows(c.Lowered("self"), sources, c.Int("copies"))
				filled := sources.Ge(sources.Constant(0)).BroadcastInDim(rows.Dims, []int{0, 1})
				return filled.Where(rows, rows.Constant(0))
			},
			Grads: []Formula{wrt("self", "sources slots", func(g Tensor, s *Saved) Tensor {
				return sumCopies(readSlots(g, s.Tensor("sources"), s.Tensor("slots")), s.Int("copies"))
			})},
		},
		{
			Schema: core.Private + "read_slots(Tensor self, Tensor sources, Tensor slots)",
			Lower:  func(c *Call) Tensor { return takeRows(c.Lowered("self"), c.Lowered("slots"), 1) },
			Grads: []Formula{wrt("self", "sources slots", func(g Tensor, s *Saved) Tensor {
				return fillSlots(g, s.Tensor("sources"), s.Tensor("slots"), 1)
			})},
		},
		{
			// This is a redistribution that leaves partial sums as they are, in the gradient too.
			Schema: core.Private + "move_rows(Tensor self, int to, int back)",
			Lower: func(c *Call) Tensor {
				x := c.Lowered("self")
				return x.Reshard(withTermsOf(x, c.Context().Engine.TargetOf(c.Int("to"))))
			},
			Grads: []Formula{wrt("self", "", func(g Tensor, s *Saved) Tensor {
				return g.Call(core.Private+"move_rows", s.Int("back"), s.Int("to"))
			})},
		},
		{
			// This is a product that leaves self a partial sum.
			Schema: core.Private + "weigh_terms(Tensor self, Tensor weights)",
			Lower: func(c *Call) Tensor {
				x, weights := c.Lowered("self"), c.Lowered("weights")
				d := dtype.Promote(x.DType, weights.DType)
				wide := ir.Wide(d)
				return c.Record(ir.Mul, wide, x.Dims, []int{ir.TermByTerm}, x.To(wide), weights.To(wide).Expand(x.Dims)).To(d)
			},
			Grads: []Formula{
				wrt("self", "weights", func(g Tensor, s *Saved) Tensor { return g.Mul(s.Tensor("weights")) }),
				wrt("weights", "self", func(g Tensor, s *Saved) Tensor { return weigh(s.Tensor("self"), g) }),
			},
		},
	}
}

func fillSlots(x, sources, slots Tensor, copies int) Tensor {
	return x.Call(core.Private+"fill_slots", sources, slots, copies)
}

func readSlots(x, sources, slots Tensor) Tensor {
	return x.Call(core.Private+"read_slots", sources, slots)
}

func isPartial(x Tensor) bool {
	s := x.Sharding()
	return s.Settled() != s
}

// weigh multiplies rows by weights. If each expert is split, rows are partial sums, and a token's are added up before those are.
func weigh(rows, weights Tensor) Tensor {
	if isPartial(rows) {
		return rows.Call(core.Private+"weigh_terms", weights)
	}
	return rows.Mul(weights)
}

// withTermsOf returns a sharding that is also partial wherever x is and it replicates.
func withTermsOf(x Tensor, s *ir.Sharding) *ir.Sharding {
	for a, p := range s.Of {
		if has := x.Sharding().Along(a); has.IsPartial() && p == ir.Replicated {
			s = s.With(a, has, false)
		}
	}
	return s
}

// An exchange moves rows between senders and hosts.
type exchange struct {
	senders, replicas, hosts int
	// These are the shardings of [senders, hosts, ...] and of [replicas, hosts, ...]. Both are nil if nothing is divided.
	sent, received *ir.Sharding
	// tokens is that of a tensor with a row for each token.
	tokens *ir.Sharding
}

// newExchange has tokens that the devices cannot share evenly gathered.
func newExchange(tokens, matrices Tensor) exchange {
	ofTokens, ofExperts := tokens.Sharding(), hostsOf(matrices)
	alone := exchange{senders: 1, replicas: 1, hosts: 1}
	either := cmp.Or(ofExperts, ofTokens)
	if either == nil {
		return alone
	}
	if ofTokens != nil && ofTokens.Mesh.ID != either.Mesh.ID {
		fault.Fail("the operands are on the meshes %v and %v; Distribute one on the other's", ofTokens.Mesh, either.Mesh)
	}
	sent, received := either.Mesh.Replicate(), either.Mesh.Replicate()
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
		return alone
	}
	return exchange{senders: sent.Ways(0), replicas: received.Ways(0), hosts: received.Ways(1), sent: sent, received: received, tokens: ofTokens}
}

// bySender takes [tokens, n] to [senders, tokens, n].
func (e exchange) bySender(x Tensor) Tensor {
	dims := []int{e.senders, x.Dims[0] / e.senders, x.Dims[1]}
	if e.tokens.StripesOf(0) > 0 {
		digits, order := e.tokens.ByDevice(x.Dims[:1])
		x = x.SplitDim(0, digits...).Permute(append(order, len(order))...)
	}
	return x.Reshape(dims)
}

// byToken undoes bySender.
func (e exchange) byToken(x Tensor) Tensor {
	dims := []int{x.Dims[0] * x.Dims[1], x.Dims[2]}
	if e.tokens.StripesOf(0) > 0 {
		digits, order := e.tokens.ByDevice(dims[:1])
		x = x.Reshape(append(ir.Pick(digits, order), dims[1])).Permute(append(shape.Inverse(order), len(order))...)
	}
	return x.Reshape(dims)
}

// moved takes x to one sharding, and its gradient to another.
func moved(x Tensor, to, back *ir.Sharding) Tensor {
	if has := x.Sharding(); has != nil && has.Equal(withTermsOf(x, to)) {
		return x
	}
	e := x.Context().Engine
	return x.Call(core.Private+"move_rows", e.Target(to)[0], e.Target(back)[0])
}

// send takes [senders, hosts × slots, n] to [batch..., rows, n].
func (e exchange) send(x Tensor) Tensor {
	if e.received == nil {
		return x.MergeDims(0, 2)
	}
	x = moved(moved(x.SplitDim(1, e.hosts, x.Dims[1]/e.hosts), e.sent, e.sent), e.received, e.sent)
	return x.SplitDim(0, e.replicas, e.senders/e.replicas).Transpose(1, 2).MergeDims(2, 4)
}

// sendBack undoes send.
func (e exchange) sendBack(x Tensor) Tensor {
	if e.received == nil {
		return x.Unsqueeze(0)
	}
	peers := e.senders / e.replicas
	x = moved(x, e.received, e.received).SplitDim(2, peers, x.Dims[2]/peers).Transpose(1, 2).MergeDims(0, 2)
	return moved(x, e.sent, e.received).MergeDims(1, 3)
}

// fewestSlots keeps a small batch, whose choices are seldom even, from overflowing.
const fewestSlots = 128

// slotsFor returns how many slots a sender of so many choices has at each host.
func (e exchange) slotsFor(choices int, capacity float64) int {
	if capacity == 0 {
		return choices
	}
	const sublanes = 8
	even := float64(choices) / float64(e.hosts)
	return int(min(float64(choices), max(math.Ceil(capacity*even/sublanes)*sublanes, fewestSlots)))
}

// assignSlots takes each sender's choices, among hosts that have count experts each. For each slot it returns the
// expert's number at that host, or else count, and its choice's place, or else -1. It also returns each choice's slot.
func (e exchange) assignSlots(c *Call, chosen Tensor, count int, capacity float64) (experts, sources, slots Tensor) {
	numbers := func(n int) Tensor { return c.Arange(n).To(ir.Int32).Stored() }
	room := e.slotsFor(chosen.Dims[1], capacity)
	hosts := numbers(e.hosts).Unsqueeze(1)
	hostOf := chosen.DivRounding(chosen.Full(nil, count), "trunc")
	sizes := hostOf.Unsqueeze(1).Eq(hosts).Sum(2).To(ir.Int32)
	if room < chosen.Dims[1] && !c.OmitsChecks() {
		wanted := c.Read(sizes)
		c.Expect(wanted.Gt(room), wanted, func(most int64) string {
			return fmt.Sprintf("%d of one device's %d choices are of another's experts, and a capacity of %v has room for %d; "+
				"raise ExpertCapacity, or make it 0 for room for any", most, chosen.Dims[1], capacity, room)
		})
	}
	starts := sizes.CumSum(1).To(ir.Int32).Sub(sizes)
	order := hostOf.ArgSort(1)
	// Indices of empty slots are out of range, and these gathers clamp them.
	take := func(x, index Tensor) Tensor { return c.Read(x).Gather(1, c.Read(index).To(ir.Int64)).Stored() }

	within := order.ArgSort(1).To(ir.Int32).Sub(take(starts, hostOf))
	slots = hostOf.Mul(room).Add(within.ClampMax(room - 1))

	filled := numbers(room).Lt(sizes.Unsqueeze(2)).MergeDims(1, 3)
	sources = take(order.To(ir.Int32), starts.Unsqueeze(2).Add(numbers(room)).MergeDims(1, 3))
	experts = filled.Where(take(chosen, sources).Fmod(count), count)
	return experts, placed(filled.Where(sources, -1), e.sent), slots
}
