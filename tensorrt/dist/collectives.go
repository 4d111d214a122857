package dist

// The last rank to come to a collective makes one tensor of all theirs, [other groups, group, ...],
// and redistributes it. So it is the same launch as any on the mesh, and on XLA is XLA's.

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A meeting is one collective call of all ranks.
type meeting struct {
	first *call
	// given has each rank's tensor, and then its result.
	given  []*tensor.Tensor
	absent int
	over   bool
}

func (m *meeting) free() {
	for _, t := range m.given {
		t.Free()
	}
}

// meet returns this rank's share of what exchange makes of all their tensors. The caller must free it.
func (r *Rank) meet(op, arguments string, t *tensor.Tensor, exchange func(given []*tensor.Tensor) (results []*tensor.Tensor)) *tensor.Tensor {
	x := r.checked(op)
	c := &call{fmt.Sprintf("%s(%s)", op, arguments), dispatch.Here(), r.rank}
	if r.axis >= 0 {
		c.what += fmt.Sprintf(" along %q", x.mesh.inner.Axes[r.axis].Name)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stopIfFailed(op)
	if x.meeting == nil {
		x.meeting = &meeting{first: c, given: make([]*tensor.Tensor, len(x.ranks))}
		x.meeting.absent = len(slices.DeleteFunc(slices.Clone(x.ranks), func(m *member) bool { return m == nil }))
	}
	m := x.meeting
	if m.first.what != c.what {
		dispatch.Fail(op, "the ranks disagree: %v, and %v", m.first, c)
	}
	if t != nil {
		m.given[r.rank] = t.Keep()
	}
	m.absent--
	if m.absent == 0 {
		results := make([]*tensor.Tensor, len(m.given))
		tensor.Scope(func() {
			tensor.NoGrad(func() {
				for rank, result := range exchange(m.given) {
					if result != nil {
						results[rank] = result.Keep()
					}
				}
			})
		})
		m.free()
		m.given, m.over, x.meeting = results, true, nil
		x.changed.Broadcast()
	}
	x.wait(op, c, func() bool { return m.over })
	return m.given[r.rank]
}

// collective redistributes what combine makes of the stacked tensors, with a placement along the
// group. Then it gives finish this rank's part, less its first dimension.
func (r *Rank) collective(op, arguments string, t *tensor.Tensor, combine func(*tensor.Tensor) *tensor.Tensor, to Placement, finish func(*tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	mesh := r.checked(op).mesh
	along := func(group Placement) (all []Placement) {
		for a := range mesh.inner.Axes {
			all = append(all, Shard(0))
			if r.axis < 0 || a == r.axis {
				all[a] = group
			}
		}
		return all
	}
	own := r.meet(op, fmt.Sprint(handle(t).Type(op), arguments), t, func(given []*tensor.Tensor) []*tensor.Tensor {
		parts := slices.Clone(given)
		for rank, t := range given {
			if t != nil {
				parts[rank] = t.Unsqueeze(0).Unsqueeze(0)
			}
		}
		whole := mesh.Distribute(combine(mesh.FromLocal(parts, along(Shard(1))...)), along(to)...)
		for rank, t := range given {
			if t != nil {
				parts[rank] = Local(whole, rank)
			}
		}
		return parts
	})
	defer own.Free()
	return scoped(func() *tensor.Tensor { return finish(own.Squeeze(0)).Clone() })
}

// Reduction is how AllReduce and ReduceScatter combine the ranks' tensors.
type Reduction string

// The reductions.
const (
	Sum  Reduction = "sum"
	Mean Reduction = "mean"
	Max  Reduction = "max"
	Min  Reduction = "min"
)

func (how Reduction) over(op string) func(*tensor.Tensor) *tensor.Tensor {
	name, known := map[Reduction]string{Sum: "sum.dim_IntList", Mean: "mean.dim", Max: "amax", Min: "amin"}[how]
	if !known {
		dispatch.Fail(op, "%q is not a reduction; choose dist.Sum, dist.Mean, dist.Max or dist.Min", string(how))
	}
	return func(stacked *tensor.Tensor) *tensor.Tensor {
		return tensor.Call(name, stacked, []int{1}, true)[0].Cast(stacked.DType())
	}
}

func unchanged(t *tensor.Tensor) *tensor.Tensor { return t }
func only(t *tensor.Tensor) *tensor.Tensor      { return t.Squeeze(0) }

// joined takes the group's tensors, stacked, to one that has them side by side.
func joined(dim int) func(*tensor.Tensor) *tensor.Tensor {
	return func(t *tensor.Tensor) *tensor.Tensor {
		return tensor.Call("flatten.using_ints", tensor.Call("movedim.int", t, 0, dim)[0], dim, dim+1)[0]
	}
}

func dimension(op string, t *tensor.Tensor, dim int) int {
	info := handle(t).Type(op)
	if rank := len(info.Dims); dim < -rank || dim >= rank {
		dispatch.Fail(op, "dimension %d is out of range for %v", dim, info)
	}
	return (dim + len(info.Dims)) % len(info.Dims)
}

// AllReduce gives each rank the combination of all their tensors. As with each collective, every
// rank must make the same call with a tensor of the same type, and the result has no gradient.
func (r *Rank) AllReduce(t *tensor.Tensor, how Reduction) *tensor.Tensor {
	return r.collective("AllReduce", ", "+string(how), t, how.over("AllReduce"), Replicate(), only)
}

// AllGather gives each rank all their tensors, joined along a dimension.
func (r *Rank) AllGather(t *tensor.Tensor, dim int) *tensor.Tensor {
	dim = dimension("AllGather", t, dim)
	return r.collective("AllGather", fmt.Sprint(", ", dim), t, unchanged, Replicate(), joined(dim))
}

// ReduceScatter gives each rank its shard, along a dimension, of what AllReduce would give.
func (r *Rank) ReduceScatter(t *tensor.Tensor, how Reduction, dim int) *tensor.Tensor {
	dim = dimension("ReduceScatter", t, dim)
	return r.collective("ReduceScatter", fmt.Sprint(", ", how, ", ", dim), t, how.over("ReduceScatter"), Shard(dim+2), only)
}

// AllToAll gives each rank its shard, along split, of every rank's tensor, joined along join.
func (r *Rank) AllToAll(t *tensor.Tensor, split, join int) *tensor.Tensor {
	split, join = dimension("AllToAll", t, split), dimension("AllToAll", t, join)
	return r.collective("AllToAll", fmt.Sprint(", ", split, ", ", join), t, unchanged, Shard(split+2), joined(join))
}

// Broadcast gives each rank a copy of the root's tensor. The others may pass nil.
func (r *Rank) Broadcast(t *tensor.Tensor, root int) *tensor.Tensor {
	const op = "Broadcast"
	if r.peer(op, root) == r.rank {
		handle(t).Type(op)
	}
	own := r.meet(op, fmt.Sprint("from rank ", root), t, func(given []*tensor.Tensor) []*tensor.Tensor {
		copies := make([]*tensor.Tensor, len(given))
		for rank, m := range r.run.ranks {
			if m != nil {
				copies[rank] = copyTo(given[(&Rank{r.run, rank, r.axis}).peer(op, root)], m.device)
			}
		}
		return copies
	})
	defer own.Free()
	return own.Detach()
}

// Barrier waits until every rank of this process has come to it.
func (r *Rank) Barrier() {
	r.meet("Barrier", "", nil, func([]*tensor.Tensor) []*tensor.Tensor { return nil })
}
