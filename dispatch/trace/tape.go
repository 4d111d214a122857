package trace

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A tape is primitives that can be recorded again, for other inputs and numbers.
type tape []step

// A step is a primitive, or with input set, the value of a storage when the tape starts.
type step struct {
	core.Primitive
	input finder
	// calledFrom is the outer part of its Site's stack: the lines that traced the function, or last replayed it.
	calledFrom *source.Stack
	// args has the steps of the operands.
	args []int
	// number, if set, gives the literal anew.
	number func(*run) ir.Number
	// check is set if the step is the verdict of a check, and gives its error.
	check func(verdict int64) error
	// measurement is set if the step is one of the runtime's monitor's, which it is then given to.
	measurement func(*deferfuse.Value)
	// cotangents is set for a step of a custom Backward, which runs only if a gradient reaches one of those steps.
	cotangents []int
	needed     bool
}

// A finder gives a tensor of the storage that has some part in a run.
type finder func(*run) *core.Tensor

// A result is a storage that a tape has filled, or with views, a tensor of it.
type result struct {
	ir.Type
	step  int
	views []core.View
}

// A run is one call's share in a trace.
type run struct {
	externals []*core.Tensor
	keys      []uint64
	numbers   []float64
	// These belong to the gradient.
	residuals, cotangents []*core.Tensor
}

// need marks the steps that lead to some results.
func (t tape) need(results ...result) {
	for _, r := range results {
		t[r.step].needed = true
	}
	for _, s := range slices.Backward(t) {
		for _, arg := range s.args {
			t[arg].needed = t[arg].needed || s.needed
		}
	}
}

// A replay is a tape that has been recorded again.
type replay struct {
	ctx    *core.Context
	values []*deferfuse.Value
	// stores holds the storage of each step that has one.
	stores map[int]*core.Storage
}

// moveTo gives the steps' sites other callers, so that the line which replays them is told of their work.
func (t tape) moveTo(callers *source.Stack) {
	var old, moved *event.Site
	for i := range t {
		s := &t[i]
		if s.Site == nil || s.input != nil {
			continue
		}
		if s.calledFrom.Hash() == callers.Hash() {
			return
		}
		if s.Site != old {
			old, moved = s.Site, s.Site.Moved(s.calledFrom, callers)
		}
		s.Site, s.calledFrom = moved, callers
	}
}

func (t tape) replay(ctx *core.Context, r *run) replay {
	t.moveTo(ctx.Stack)
	p := replay{ctx: ctx, values: make([]*deferfuse.Value, len(t)), stores: map[int]*core.Storage{}}
	edges := 0
	for i := range t {
		edges += len(t[i].args)
	}
	operands := make([]*deferfuse.Value, 0, edges) // of all the steps, in one allocation
	for i := range t {
		switch s := &t[i]; {
		case !s.needed:
		case s.input != nil:
			p.stores[i] = s.input(r).Store
			p.values[i] = p.stores[i].Value
		default:
			literal, first := s.Literal, len(operands)
			if s.number != nil {
				literal = s.number(r)
			}
			for _, arg := range s.args {
				operands = append(operands, p.values[arg])
			}
			p.values[i] = s.Device.Record(s.Site, s.Prim, s.Type, literal, s.Attr, slices.Clip(operands[first:])...)
			if s.check != nil {
				s.Device.Check(p.values[i], s.check)
			}
			if s.measurement != nil {
				s.measurement(p.values[i])
			}
		}
	}
	return p
}

func (p replay) tensor(r result) *core.Tensor {
	if p.stores[r.step] == nil {
		p.stores[r.step] = p.ctx.Own(r.Type, p.values[r.step]).Store
	}
	t := r.Type
	if len(r.views) > 0 {
		t = r.views[len(r.views)-1].Type
	}
	return p.ctx.NewTensor(t, p.stores[r.step], r.views)
}

// optional is tensor for a result that may be nil.
func (p replay) optional(r *result) *core.Tensor {
	if r == nil {
		return nil
	}
	return p.tensor(*r)
}
