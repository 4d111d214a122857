package dispatch

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A tape is primitives that can be recorded again, for other inputs and numbers.
type tape []step

// A step is a primitive, or with input set, the value of a storage when the tape starts.
type step struct {
	input  finder
	site   *event.Site
	device *deferfuse.Device
	prim   ir.Prim
	ir.Type
	lit        ir.Number
	attr, args []int
	// cotangents is set for a step of a custom Backward, which runs only if a gradient reaches one of those steps.
	cotangents []int
	// number, if set, gives lit anew.
	number func(*run) ir.Number
	needed bool
	// check is set if the step is the verdict of a check, and gives its error.
	check func(verdict int64) error
}

// A finder gives a tensor of the storage that has some part in a run.
type finder func(*run) *tensor

// A result is a storage that a tape has filled, or with views, a tensor of it.
type result struct {
	step int
	ir.Type
	views []view
}

// A run is one call's share in a trace.
type run struct {
	externals []*tensor
	keys      []uint64
	numbers   []float64
	// These belong to the gradient.
	residuals, seeds []*tensor
}

// maxSteps bounds a trace, and so the graph that is compiled from it.
const maxSteps = 1 << 20

// A tracer notes what a function does while it runs for real. Its methods do nothing if it is nil.
type tracer struct {
	*trace
	id, floor int
	tape      tape
	steps     map[*deferfuse.Value]int
	// finders is for each storage that is older than the trace, and older lists them.
	finders  map[*storage]finder
	older    []*storage
	isGrad   map[*storage]bool
	byHandle map[*Handle]bool
	byTensor map[*tensor]int
	starts   map[*int]func(*run) ir.Number
	keys     map[uint64]int
	numbers  int
	// oldGradients keeps those that the function found until it ends, so that its writes to them
	// are traced whether or not the user holds them this time.
	oldGradients []*tensor
	// unsettled is set if this call cannot be replayed, though a later one may be.
	unsettled *guard.Cause
	elsewhere
	// forward is set while the gradient is traced.
	forward *tracer
	held    []*tensor
	// cotangents is not nil while that runs a custom Backward, and has the steps of the gradients that it was given.
	cotangents []int
}

// ident marks a new handle or storage with the trace that makes it. Outside a trace the mark is
// not positive, and tells which traces had begun by then.
func (tr *tracer) ident() int {
	if tr == nil {
		return -current.traces
	}
	return tr.id
}

func (tr *tracer) whole() bool { return tr != nil && tr.state.Broken() == nil }

// giveUp makes this a graph break, so that the function will be called each time.
func (tr *tracer) giveUp(at source.Pos, because string) {
	if tr != nil {
		tr.state.Break(at, because)
	}
}

func (tr *tracer) add(v *deferfuse.Value, s step) {
	tr.steps[v], tr.tape = len(tr.tape), append(tr.tape, s)
}

func (tr *tracer) recorded(v *deferfuse.Value, s step, operands []*deferfuse.Value) {
	if s.args = make([]int, len(operands)); len(tr.tape) == maxSteps {
		tr.giveUp(s.site.At, "it has more than 2^20 primitives")
	}
	for i, operand := range operands {
		s.args[i] = tr.steps[operand]
	}
	s.cotangents = tr.cotangents
	tr.add(v, s)
}

// vary has the number that was last recorded be found anew at each run.
func (tr *tracer) vary(number func(*run) ir.Number) {
	if tr.whole() && number != nil {
		tr.tape[len(tr.tape)-1].number = number
	}
}

// check notes that what was last recorded is a verdict, which every run must check again.
func (tr *tracer) check(explain func(verdict int64) error) {
	if tr.whole() {
		last := &tr.tape[len(tr.tape)-1]
		last.check, last.needed = explain, true
	}
}

func (tr *tracer) drew(key uint64) {
	if !tr.whole() {
		return
	}
	i, again := tr.keys[key]
	if !again {
		i = tr.draws
		tr.keys[key], tr.draws = i, i+1
	}
	tr.vary(func(r *run) ir.Number { return ir.Number(r.keys[i]) })
}

// read makes a storage's value one of the tape's, if it is not yet.
func (tr *tracer) read(s *storage, at source.Pos) {
	if _, known := tr.steps[s.value]; known {
		return
	}
	find := tr.finders[s]
	if find == nil && tr.forward != nil {
		tr.forward.read(s, at)
		i := len(tr.residuals)
		tr.residuals = append(tr.residuals, result{step: tr.forward.steps[s.value], Type: s.Type})
		tr.residualAt = append(tr.residualAt, len(tr.tape))
		tr.forward.held = append(tr.forward.held, current.newTensor(s.Type, s, nil).retain())
		find = func(r *run) *tensor { return r.residuals[i] }
	}
	if find == nil {
		tr.giveUp(at, "it reads a tensor that another goroutine has made, or that an earlier op has saved")
	}
	tr.add(s.value, step{input: find, site: cmp.Or(s.site, &event.Site{Op: compiledOp, At: at}), device: s.value.Device, Type: s.value.Type})
}

func (tr *tracer) know(s *storage, isGrad bool, find finder) {
	if tr.finders[s] == nil {
		tr.finders[s], tr.isGrad[s], tr.older = find, isGrad, append(tr.older, s)
	} else if tr.isGrad[s] || isGrad {
		tr.giveUp(current.at, "it reaches a gradient in two ways")
	}
}

// touch notes a handle that the function uses. One from before the trace is captured.
func (tr *tracer) touch(h *Handle) {
	for _, other := range tracers {
		if other.id != tr.ident() {
			other.usedElsewhere(h)
		}
	}
	if tr.whole() && h.traced != tr.id && !tr.byHandle[h] {
		tr.refuseInCustomGradient("uses a tensor that it has not saved")
		if tr.madeElsewhere(h.traced) {
			tr.giveUp(current.at, "it uses a tensor that another goroutine has made during the call")
		}
		tr.byHandle[h] = true
		tr.addExternal(h.t, h)
	}
}

func (tr *tracer) addExternal(t *tensor, captured *Handle) {
	i := len(tr.externals)
	tr.externals = append(tr.externals, external{handle: captured, t: t, node: t.gradNode(), tracked: t.node != nil, leaf: t.isLeaf(),
		device: t.device(), sharding: t.store.value.Sharding, hooks: t.node.hookIDs()})
	if captured != nil {
		tr.externals[i].store = t.store
	}
	if _, known := tr.byTensor[t]; !known {
		tr.byTensor[t] = i
	}
	if t.store.traced == tr.id {
		tr.giveUp(current.at, "it uses a handle that was made elsewhere, to one of its own tensors")
	}
	tr.know(t.store, false, func(r *run) *tensor { return r.externals[i] })
}

// gradient notes that t's is being read, or else replaced.
func (tr *tracer) gradient(t *tensor, replaced bool) {
	if !tr.whole() || t.store == nil || t.store.traced == tr.id {
		return
	}
	i, known := tr.byTensor[t]
	if !known {
		tr.giveUp(current.at, "it changes the gradient of a tensor that it was neither given nor has captured")
		return
	}
	switch e := &tr.externals[i]; {
	case replaced:
		e.setsGrad = true
	case !e.setsGrad && !e.readsGrad:
		if e.readsGrad, e.hadGrad = true, t.grad != nil; e.hadGrad {
			tr.oldGradients = append(tr.oldGradients, t.grad.detached().retain())
			tr.know(t.grad.store, true, func(r *run) *tensor { return r.externals[i].grad })
		}
	}
}

// constant returns a copy of data that the function has sent to a device, which the trace keeps.
func (tr *tracer) constant(t *tensor) *tensor {
	if !tr.whole() {
		return t
	}
	tr.constants = append(tr.constants, t.retain())
	// A gradient's data is a residual, since the trace may be dropped before that gradient is taken.
	cmp.Or(tr.forward, tr).finders[t.store] = func(*run) *tensor { return t }
	return t.do("clone")
}

func (tr *tracer) result(t *tensor) result {
	tr.read(t.store, current.at)
	return result{tr.steps[t.store.value], t.store.Type, t.views}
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
	rt     *runtime
	values []*deferfuse.Value
	// stores holds the storage of each step that has one.
	stores map[int]*storage
}

func (t tape) replay(rt *runtime, r *run) replay {
	p := replay{rt, make([]*deferfuse.Value, len(t)), map[int]*storage{}}
	edges := 0
	for i := range t {
		edges += len(t[i].args)
	}
	operands := make([]*deferfuse.Value, 0, edges)
	for i := range t {
		switch s := &t[i]; {
		case !s.needed:
		case s.input != nil:
			p.stores[i] = s.input(r).store
			p.values[i] = p.stores[i].value
		default:
			lit, first := s.lit, len(operands)
			if s.number != nil {
				lit = s.number(r)
			}
			for _, arg := range s.args {
				operands = append(operands, p.values[arg])
			}
			p.values[i] = s.device.Record(s.site, s.prim, s.Type, lit, s.attr, operands[first:len(operands):len(operands)]...)
			if s.check != nil {
				s.device.Check(p.values[i], s.check)
			}
		}
	}
	return p
}

func (p replay) tensor(r result) *tensor {
	if p.stores[r.step] == nil {
		p.stores[r.step] = p.rt.own(r.Type, p.values[r.step]).store
	}
	t := r.Type
	if len(r.views) > 0 {
		t = r.views[len(r.views)-1].Type
	}
	return p.rt.newTensor(t, p.stores[r.step], r.views)
}
