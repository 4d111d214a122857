package autograd

// A node saves the tensors that its formulas read. Inside a Region it saves only promises of them.
// When a gradient first needs one, the region runs again from its inputs, with the same random keys.
// It makes the same saves in the same order, and each of those keeps the first run's promise.

import (
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Save is a tensor that is kept for a gradient, or a promise of one.
type Save struct {
	name    string
	t       *core.Tensor
	version int
	// region, if set, has to run again to make a tensor of type promised.
	region   *Region
	promised ir.Type
	// digest is that of the call that made a checkpointed function's promise. unverified is set if
	// a second run has kept the promise, and is not known to have computed the same.
	digest     uint64
	unverified bool
}

// A Region is code that saves nothing but its inputs. It is either one op, or a user's function.
type Region struct {
	ctx    *core.Context
	inputs []Save
	// tracked says which inputs a gradient flows to.
	tracked []bool
	rerun   func(inputs []*core.Tensor)
	// around is what was open around the region.
	around core.Scopes
	// verifier is nil for an op.
	verifier Verifier

	promises []*Save
	// unmet counts the promises that have yet to be kept or dropped.
	unmet   int
	draws   []uint64
	running bool
	// isRepeat is set for a second run, which uses up its copies of promises and draws.
	isRepeat bool

	// kept has the first run's values that are not recomputed: see kept.go. Until Close, promised has the storages of its promises.
	kept     []*keptValue
	promised map[*core.Storage]bool
	// A second run has those values, a reference to each that it has reloaded, and the promises that it has met.
	values, reloaded []*core.Tensor
	met              []*Save
	// gathers has the places among those values of the weights that stay gathered: see gathered.go.
	gathers []int
}

// A Verifier sees to it that the second run of a user's function computes what the first did.
type Verifier interface {
	// Repeat returns the Verifier of a second run, which is about to be called with input.
	Repeat(input *core.Tensor) Verifier
	// Promised is given each promise that the running call makes or keeps. It must call its Verify.
	Promised(s *Save)
	// Done says that the function will not run again.
	Done()
}

func regionOf(s *core.Scopes) *Region {
	r, _ := s.Region.(*Region)
	return r
}

// VerifierOf returns that of the innermost checkpointed function that the caller is in, or nil.
func VerifierOf(ctx *core.Context) Verifier { return verifierIn(&ctx.Scopes) }

func verifierIn(s *core.Scopes) Verifier {
	if r := checkpointIn(s); r != nil {
		return r.verifier
	}
	return nil
}

func checkpointIn(s *core.Scopes) *Region {
	r := regionOf(s)
	for r != nil && r.verifier == nil {
		r = regionOf(&r.around)
	}
	return r
}

// Keep saves t, or inside a region, a promise of it.
func (s *Save) Keep(t *core.Tensor) {
	switch r := regionOf(&t.Context().Scopes); {
	case r == nil:
		s.hold(t)
	case r.isRepeat:
		r.keepPromise(t)
	default:
		s.region, s.promised, s.version = r, t.Type, t.Store.Version
		r.promises = append(r.promises, s)
		r.unmet++
		if r.promised != nil {
			r.promised[t.Store] = true
		}
		r.notePromise(s)
	}
}

// keepPromise gives the next of the first run's saves its tensor.
func (r *Region) keepPromise(t *core.Tensor) {
	if len(r.promises) == 0 || !r.promises[0].promised.Equal(t.Type) {
		failToRepeat()
	}
	promise := r.promises[0]
	r.promises = r.promises[1:]
	if promise.region == nil {
		return // its node has been freed
	}
	firstVersion := promise.version // which differs if the function reads a tensor that has been changed
	promise.free()
	promise.hold(t)
	promise.version, promise.unverified = firstVersion, r.verifier != nil
	r.met = append(r.met, promise)
	r.notePromise(promise)
}

func (r *Region) notePromise(s *Save) {
	if r.verifier != nil {
		r.verifier.Promised(s)
	}
}

// Verify is given a digest of the call that has made the promise, or has kept it. The two must agree.
func (s *Save) Verify(digest uint64) {
	if s.unverified {
		s.unverified = s.digest != digest
	} else {
		s.digest = digest
	}
}

func failToRepeat() {
	fault.Fail("the checkpointed function did other ops when it ran again for the gradient; it must do the same each time")
}

func (s *Save) hold(t *core.Tensor) {
	s.t, s.version = t.Detach().Retain(), t.Store.Version
	t.Store.Owner.Saved++
}

func (s *Save) free() {
	dropSaved(s.t)
	if s.region != nil {
		s.region.release()
	}
	s.t, s.region = nil, nil
}

// holdSaved takes a reference to t, which may be nil. It also flags t, so that it is not fused away.
func holdSaved(t *core.Tensor) {
	if t != nil {
		t.Retain().Store.Owner.Saved++
	}
}

func dropSaved(t *core.Tensor) {
	if t != nil {
		t.Store.Owner.Saved--
		t.Release()
	}
}

// Restore returns the tensor as the op at site saw it.
func (s *Save) Restore(site *event.Site) *core.Tensor {
	if s.region != nil {
		s.region.repeat(site)
	}
	switch {
	case s.t == nil:
		fault.Fail("the values that were saved for this gradient are gone; take a gradient outside a checkpointed function, and on one goroutine")
	case s.t.Store.Version != s.version:
		fault.Fail("the gradient of this line's aten.%s needs a %v that has since been changed in place", site.Op, s.t.Type)
	case s.unverified:
		fault.Fail("the gradient of this line's aten.%s needs a %v that the checkpointed function would now compute differently: "+
			"a variable that it reads has changed since it was called, or a tensor has been changed in place", site.Op, s.t.Type)
	}
	return s.t
}

// NewRegion saves some inputs, and returns a region that is running. The caller must put it in the
// scopes of its code, and Close it after that. The verifier is nil for an op.
func NewRegion(ctx *core.Context, inputs []*core.Tensor, verifier Verifier, rerun func(inputs []*core.Tensor)) *Region {
	r := &Region{ctx: ctx, inputs: make([]Save, len(inputs)), rerun: rerun, around: ctx.Scopes, verifier: verifier, unmet: 1, running: true}
	for i, t := range inputs {
		r.inputs[i].Keep(t)
		r.tracked = append(r.tracked, NodeOf(t) != nil)
	}
	return r
}

// Close ends the first run.
func (r *Region) Close() {
	r.dropUselessValues()
	r.running = false
	r.release()
}

func (r *Region) release() {
	r.unmet--
	if r.unmet > 0 {
		return
	}
	for i := range r.inputs {
		r.inputs[i].free()
	}
	for _, k := range r.kept {
		k.free()
	}
	r.reportIfDone()
}

func (r *Region) reportIfDone() {
	if r.verifier != nil && r.unmet == 0 && !r.running {
		r.verifier.Done()
	}
}

// repeat runs the region again, which keeps all its promises.
func (r *Region) repeat(site *event.Site) {
	if r.running {
		return
	}
	ctx := r.ctx
	inputs := make([]*core.Tensor, len(r.inputs))
	for i := range r.inputs {
		inputs[i] = r.inputs[i].Restore(site)
	}
	defer ctx.ReleaseScratch(len(ctx.Scratch))
	for i, t := range inputs {
		inputs[i] = t.Reloaded()
		if r.tracked[i] {
			SetNode(inputs[i], NewNode(ctx))
		}
	}
	again := &Region{ctx: ctx, isRepeat: true, promises: r.promises, draws: r.draws, values: r.restoreValues(site), gathers: r.gathers}
	if r.verifier != nil {
		again.verifier = r.verifier.Repeat(inputs[0])
	}

	outer := ctx.Scopes
	defer func() {
		for _, t := range again.reloaded {
			t.Release()
		}
		ctx.Scopes, r.running = outer, false
		r.reportIfDone()
	}()
	ctx.Scopes, r.running = r.around, true
	ctx.Region, ctx.Tracer = again, outer.Tracer
	r.rerun(inputs)
	if len(again.promises) > 0 {
		failToRepeat()
	}
}

// Repeating implements core.Region.
func (r *Region) Repeating() bool {
	return r.isRepeat || r.around.Region != nil && r.around.Region.Repeating()
}

// Mark implements core.Region.
func (r *Region) Mark() ir.Number {
	for ; r != nil; r = regionOf(&r.around) {
		if r.isRepeat && r.verifier != nil {
			return ir.Checkpointed
		}
	}
	return ir.Recomputed
}

// Draw implements core.Region.
func (r *Region) Draw() (key uint64) {
	if r.isRepeat {
		if len(r.draws) == 0 {
			failToRepeat()
		}
		key, r.draws = r.draws[0], r.draws[1:]
		return key
	}
	if outer := r.around.Region; outer != nil {
		key = outer.Draw()
	} else {
		key = r.ctx.NextKey()
	}
	r.draws = append(r.draws, key)
	return key
}

// Compose runs a composition. One that is marked Recompute runs as a region, unless it is inside another op's.
func Compose(c *core.Call) []*core.Tensor {
	ctx := c.Context()
	outer := regionOf(&ctx.Scopes)
	if !c.Op.Recompute || !NeedsGrad(c) || outer != nil && outer.verifier == nil {
		return c.Compose()
	}
	var inputs []*core.Tensor
	device, placeholder := c.Device, new(core.Tensor)
	others := c.MapTensors(func(t *core.Tensor) *core.Tensor {
		inputs = append(inputs, t)
		return placeholder
	})
	r := NewRegion(ctx, inputs, nil, func(inputs []*core.Tensor) {
		next := func(*core.Tensor) (t *core.Tensor) {
			t, inputs = inputs[0], inputs[1:]
			return t
		}
		ctx.NewCall(device, others.MapTensors(next)).Compose()
	})
	defer r.Close()
	defer func() { ctx.Region = r.around.Region }()
	ctx.Region = r
	return c.Compose()
}
