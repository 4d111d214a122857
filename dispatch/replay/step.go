package replay

// This file makes each step's call. A block becomes a function, which the runtime calls as it would the
// user's: a compiled one only when it is traced, and a checkpointed one again for its gradient.

import (
	"errors"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/recompute"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// A frame has the handles that refs stand for.
type frame struct {
	// handles is for the main frame. One for the second run of a checkpointed function has its own, and an outer frame.
	handles []*dispatch.Handle
	own     map[record.Ref]*dispatch.Handle
	outer   *frame
	// tracing is set inside a compiled function.
	tracing bool
}

func (f *frame) get(ref record.Ref) *dispatch.Handle {
	if f.outer == nil {
		return f.handles[ref]
	}
	if h, own := f.own[ref]; own {
		return h
	}
	return f.outer.get(ref)
}

func (f *frame) set(ref record.Ref, h *dispatch.Handle) {
	if f.outer == nil {
		f.handles[ref] = h
	} else {
		f.own[ref] = h
	}
}

func (f *frame) resolve(args []any) []any {
	return record.MapRefs(args, func(ref record.Ref) any { return f.get(ref) })
}

// Handle returns an argument as a handle, which may be nil.
func Handle(arg any) *dispatch.Handle {
	h, _ := arg.(*dispatch.Handle)
	return h
}

func handles(arg any) (list []*dispatch.Handle) {
	for _, item := range arg.([]any) {
		list = append(list, Handle(item))
	}
	return list
}

// play runs the steps from one index up to another.
func (p *player) play(f *frame, from, to int) {
	for i := from; i < to; i++ {
		if p.ctx.Err() != nil {
			panic(dispatch.ErrInterrupted)
		}
		first, s := i, &p.Steps[i]
		switch {
		case s.Kind.Begins():
			i = p.ends[first]
			p.inScopes(f, s.Site, func() { p.playBlock(f, first, i) })
		case s.Kind.IsCall():
			p.inScopes(f, s.Site, func() { p.assign(f, s.Results, call(s, f.resolve(s.Args))) })
		case len(s.Args) > 0:
			playEvent(f, s)
		}
		for done := first; f.outer == nil && len(p.lastUses) > 0 && done <= i; done++ {
			for _, ref := range p.lastUses[done] {
				f.set(ref, nil)
			}
		}
	}
}

// inScopes runs do with what was open around a site.
func (p *player) inScopes(f *frame, site *record.Site, do func()) {
	p.host.at = site.At
	scoped := func() {
		dispatch.Within(site.Label, func(l *dispatch.Locked, t *dispatch.Thread) {
			t.NoGrad, t.Autocast, t.Precision, t.Home = site.NoGrad, site.Autocast, nil, nil
			if site.Precision > 0 {
				t.Precision = new(ir.Precision(site.Precision - 1))
			}
			if site.Device != "" {
				t.Home = deviceNamed(l, site.Device)
			}
		}, do)
	}
	if f.tracing && !site.Traced && !site.Kind.Begins() {
		trace.Untraced(scoped)
	} else {
		scoped()
	}
}

func (p *player) assign(f *frame, refs []record.Ref, results []*dispatch.Handle) {
	for _, h := range results {
		if h == nil || len(refs) == 0 {
			continue
		}
		f.set(refs[0], h)
		if f.outer == nil {
			p.learn(refs[0], h)
		}
		refs = refs[1:]
	}
}

// Call makes a step's own call, for an Instead that has changed the arguments.
func (s Step) Call(args []any) []*dispatch.Handle { return call(&s, args) }

func call(s *Step, args []any) []*dispatch.Handle {
	if s.Instead != nil {
		return s.Instead(args)
	}
	var self, result *dispatch.Handle
	if len(args) > 0 {
		self = Handle(args[0])
	}
	switch op := s.Label; s.Kind {
	case record.Op:
		return dispatch.CallOp(op, s.Op, args...)
	case record.Write:
		result = dispatch.Write(op, args[0].(ir.Type), func([]byte) {})
	case record.Read:
		Read(op, self)
	case record.Wait:
		dispatch.Synchronize()
	case record.Launch:
		dispatch.With(op, func(l *dispatch.Locked) { l.Launch("a recorded launch", nil) })
	case record.Share:
		result = self.Share(op)
	case record.Bound:
		result = self.Bound(args[1].(int), args[2].(int))
	case record.Kernel:
		return args[0].(func([]*dispatch.Handle) []*dispatch.Handle)(handles(args[1]))
	case record.RequireGrad:
		result = self.RequireGrad()
	case record.Freeze:
		self.Freeze()
	case record.Grad:
		result = self.Grad()
	case record.ZeroGrad:
		self.ZeroGrad()
	case record.Backward:
		self.Backward(op, Handle(args[1]))
	case record.Gradients:
		return dispatch.Gradients(self, handles(args[1]))
	case record.Distribute:
		result = sharding.Distribute(op, self, args[1].(*ir.Sharding))
	case record.Place:
		sharding.Place(op, self, args[1].(*ir.Sharding))
	case record.Local:
		result = sharding.Local(op, self, args[1].(int))
	case record.FromLocal:
		result = sharding.FromLocal(op, args[0].(*ir.Sharding), handles(args[1]))
	case record.Convert:
		dispatch.Convert(op, handles(args[0]), args[1].(ir.DType), args[2].(string))
	}
	return []*dispatch.Handle{result}
}

// Read launches a tensor and waits for it, as a read on the host does. There are no values to get.
func Read(op string, h *dispatch.Handle) {
	err := dispatch.Try(func() { h.Read(op, 0, func(dispatch.Layout, []byte) {}) })
	if err != nil && !NeedsValues(err) {
		panic(err)
	}
}

// NeedsValues reports whether a call has failed because the dry backend computes nothing.
func NeedsValues(err error) bool {
	failed, ok := errors.AsType[*dispatch.Error](err)
	return ok && fault.CauseOf(failed) == backend.ErrNoValues.Error()
}

// playEvent does what became of a handle. A second run changes only its own.
func playEvent(f *frame, s *Step) {
	ref, isHandle := s.Args[0].(record.Ref)
	if !isHandle {
		return
	}
	if f.outer != nil {
		if s.Kind == record.Free {
			f.own[ref].Free()
		}
		return
	}
	switch h := f.get(ref); s.Kind {
	case record.Free:
		h.Free()
	case record.Bind:
		h.Bind(s.Args[1].(string))
	case record.Unbind:
		h.Unbind(s.Args[1].(string))
	case record.Label:
		h.Label(s.Args[1].(string))
	}
}

func (p *player) playBlock(f *frame, begin, end int) {
	switch s := &p.Steps[begin]; s.Kind {
	case record.BeginAtomic:
		body := func() { p.play(f, begin+1, end) }
		if s.Args[0].(bool) {
			dispatch.Step(body)
		} else {
			dispatch.Load(s.Label, body)
		}
	case record.BeginCheckpoint:
		p.playCheckpoint(f, begin, end)
	case record.BeginCompiled:
		p.playCompiled(f, begin, end)
	}
}

func (p *player) playCheckpoint(f *frame, begin, end int) {
	input, hasRun := p.Steps[begin].Args[0].(record.Ref), false
	recompute.Checkpoint(func(x *dispatch.Handle) *dispatch.Handle {
		if !hasRun {
			hasRun = true
			p.play(f, begin+1, end)
			return nil
		}
		again := &frame{outer: f, own: map[record.Ref]*dispatch.Handle{input: x.Alias("")}}
		p.play(again, begin+1, end)
		for _, s := range p.Steps[begin:end] {
			for _, ref := range s.Results {
				again.own[ref].Free()
			}
		}
		again.own[input].Free()
		return nil
	}, f.get(input))
}

func (p *player) playCompiled(f *frame, begin, end int) {
	first, last := &p.Steps[begin], &p.Steps[end]
	routine := first.Args[0].(*record.Routine)
	if p.compiled[routine] == nil {
		c := new(compiledFunction)
		c.Compiled = trace.Compile(func(given []*dispatch.Handle) []*dispatch.Handle { return c.body(given) })
		p.compiled[routine] = c
	}
	c := p.compiled[routine]
	c.body = func(given []*dispatch.Handle) []*dispatch.Handle {
		p.assign(f, first.Results, given)
		f.tracing = true
		p.play(f, begin+1, end)
		f.tracing = false
		if len(last.Args) == 0 { // the function did not return
			return nil
		}
		return handles(f.resolve(last.Args)[0])
	}
	p.assign(f, last.Results, c.Call(handles(f.resolve(first.Args)[1])))
}
