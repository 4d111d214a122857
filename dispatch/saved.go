package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A save is a tensor that is kept for a gradient, or a promise of one.
type save struct {
	name    string
	t       *tensor
	version int
	// region, if set, has to run again to make a tensor of type typ.
	region *region
	typ    ir.Type
	// digest is that of the call that made a user's function's promise. unverified is set if
	// a second run has kept the promise, and is not known to have computed the same.
	digest     uint64
	unverified bool
}

// A region is code that saves nothing but its inputs. When a gradient first needs
// what it would have saved, it runs again and makes the same saves in the same
// order. It is either one op, or a user's function.
type region struct {
	ofOp   bool
	inputs []save
	// tracked says which inputs a gradient flows to.
	tracked []bool
	rerun   func(inputs []*tensor)
	scopes  scopes // around it

	promises []*save
	unmet    int
	draws    []uint64
	running  bool
	// repeats is set during a second run, which uses up its copies of promises and draws.
	repeats *region

	// The rest is for a user's function. run numbers this run of it, and given is its input,
	// while it lasts. A second run uses up its copy of log.
	run   int
	given *tensor
	log   []loggedOp
}

func (s *save) keep(t *tensor) {
	switch r := t.rt.region; {
	case r == nil:
		s.hold(t)
	case r.repeats == nil:
		s.region, s.typ, s.version, r.promises = r, t.Type, t.store.version, append(r.promises, s)
		r.unmet++
		r.notePromise(s)
	case len(r.promises) == 0 || !r.promises[0].typ.Equal(t.Type):
		failToRepeat()
	default:
		promise := r.promises[0]
		if r.promises = r.promises[1:]; promise.region != nil {
			first := promise.version // which differs if the function reads a tensor that has been changed
			promise.free()
			promise.hold(t)
			promise.version, promise.unverified = first, !r.ofOp
			r.notePromise(promise)
		}
	}
}

func (r *region) notePromise(s *save) {
	if !r.ofOp {
		current.derivation.promises = append(current.derivation.promises, s)
	}
}

// beginRun is for a user's function that is about to be called with x.
func (r *region) beginRun(x *tensor) {
	x.rt.lineages++
	r.run, r.given = x.rt.lineages, x
}

func (r *region) isRepeat() bool {
	return r != nil && (r.repeats != nil || r.scopes.region.isRepeat())
}

func failToRepeat() {
	fail("the checkpointed function did other ops when it ran again for the gradient; it must do the same each time")
}

func (s *save) hold(t *tensor) {
	s.t, s.version = t.detached().retain(), t.store.version
	t.store.owner.Saved++
}

func (s *save) free() {
	if s.t != nil {
		s.t.store.owner.Saved--
		s.t.release()
	}
	if s.region != nil {
		s.region.release()
	}
	s.t, s.region = nil, nil
}

func (r *region) release() {
	if r.unmet--; r.unmet == 0 {
		for i := range r.inputs {
			r.inputs[i].free()
		}
		r.dropLog()
	}
}

// restore returns the tensor as the op at site saw it.
func (s *save) restore(site *event.Site) *tensor {
	if s.region != nil {
		s.region.repeat(site)
	}
	switch {
	case s.t == nil:
		fail("the values that were saved for this gradient are gone; take a gradient outside a checkpointed function, and on one goroutine")
	case s.t.store.version != s.version:
		fail("the gradient of this line's aten.%s needs a %v that has since been changed in place", site.Op, s.t.Type)
	case s.unverified:
		fail("the gradient of this line's aten.%s needs a %v that the checkpointed function would now compute differently: "+
			"a variable that it reads has changed since it was called, or a tensor has been changed in place", site.Op, s.t.Type)
	}
	return s.t
}

func (r *region) repeat(site *event.Site) {
	if r.running {
		return
	}
	inputs := make([]*tensor, len(r.inputs))
	for i := range r.inputs {
		inputs[i] = r.inputs[i].restore(site)
	}
	rt := current
	defer rt.releaseScratch(len(rt.scratch))
	for i, t := range inputs {
		if inputs[i] = t.detached(); r.tracked[i] {
			inputs[i].setNode(rt.newNode())
		}
	}
	again := &region{ofOp: r.ofOp, repeats: r, promises: r.promises, draws: r.draws, log: r.log}
	if !r.ofOp {
		again.beginRun(inputs[0])
	}
	defer func(outer scopes) {
		rt.scopes, r.running = outer, false
		r.dropLog()
	}(rt.scopes)
	tr, transaction := rt.tracer, rt.transaction
	rt.scopes, r.running = r.scopes, true
	rt.region, rt.scope, rt.tracer, rt.transaction = again, nil, tr, transaction
	if r.rerun(inputs); len(again.promises) > 0 {
		failToRepeat()
	}
}

// newRegion returns a region that is running, until it is closed.
func (rt *runtime) newRegion(inputs []*tensor, rerun func(inputs []*tensor)) *region {
	r := &region{inputs: make([]save, len(inputs)), rerun: rerun, scopes: rt.scopes, unmet: 1, running: true}
	for i, t := range inputs {
		r.inputs[i].keep(t)
		r.tracked = append(r.tracked, t.gradNode() != nil)
	}
	return r
}

func (r *region) close() {
	r.running, r.given = false, nil
	r.release()
}

// draw returns a key for random numbers: a new one, or in a second run the first run's.
func (rt *runtime) draw(r *region) (key uint64) {
	switch {
	case r == nil:
		rt.tracer.refuseInCustomGradient("draws random numbers")
		return rt.nextKey()
	case r.repeats == nil:
		key = rt.draw(r.scopes.region)
		r.draws = append(r.draws, key)
	case len(r.draws) == 0:
		failToRepeat()
	default:
		key, r.draws = r.draws[0], r.draws[1:]
	}
	return key
}

// composeForgetting runs a composition as a region.
func (c *call) composeForgetting() []*tensor {
	rt, device, placeholder := c.rt, c.device, new(tensor)
	var inputs []*tensor
	rest := c.replaced(func(t *tensor) *tensor { inputs = append(inputs, t); return placeholder })
	r := rt.newRegion(inputs, func(inputs []*tensor) {
		again := &call{rt: rt, device: device, arguments: rest.replaced(func(*tensor) (t *tensor) {
			t, inputs = inputs[0], inputs[1:]
			return t
		})}
		again.compose()
	})
	defer r.close()
	defer func() { rt.region = r.scopes.region }()
	r.ofOp, rt.region = true, r
	return c.compose()
}

// Checkpoint returns f(x). It saves only x for the gradient, which calls f again.
func Checkpoint(f func(*Handle) *Handle, x *Handle) (y *Handle) {
	const op = "Checkpoint"
	var r *region
	with(op, func(rt *runtime) {
		if t := x.tensor(); !rt.noGrad {
			r = rt.newRegion([]*tensor{t}, func(inputs []*tensor) {
				rt.derivation.ended = true // the call that is open is the gradient's
				in, around := rt.handle(inputs[0]), rt.scopes
				rt.unlocked(func() {
					within(op, func(s *scopes) { *s = around }, func() {
						f(in).Lent()
						in.Lent()
					})
				})
			})
			r.beginRun(t)
			rt.derivation.end(nil) // since an outer function has just saved x
		}
	})
	if r == nil {
		return f(x)
	}
	defer with(op, func(*runtime) { r.close() })
	within(op, func(s *scopes) { s.region = r }, func() { y = f(x) })
	return y
}

// kept lists the tensors that the nodes have saved, or from which they would be made again.
func kept(nodes []*node) (saves []*save) {
	for _, n := range nodes {
		for i := range n.saves {
			s := &n.saves[i]
			if s.region == nil || !s.region.ofOp {
				saves = append(saves, s)
				continue
			}
			for j := range s.region.inputs {
				if in := &s.region.inputs[j]; !slices.Contains(saves, in) {
					saves = append(saves, in)
				}
			}
		}
	}
	return saves
}
