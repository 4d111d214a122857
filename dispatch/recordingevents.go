package dispatch

// This file notes in the record what is not one call: what becomes of handles, modules, and compiled functions.

import (
	"weak"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/record"
)

// noteFree comes before the handle is freed.
func (l *Locked) noteFree(h *Handle) {
	r := &l.recorder
	if !r.hasRoom() {
		return
	}
	ref := l.refOf(h)
	if ref == 0 {
		return
	}
	r.stream.Free(ref)
	r.held[ref] = nil
	if int(ref) < r.firstHeld {
		delete(r.unfreed, ref)
	}
}

// noteReference notes a Retain or a Release, if the handle keeps a gradient graph of this cell alive.
func (l *Locked) noteReference(kind record.Kind, h *Handle, t *core.Tensor) {
	r := &l.recorder
	if r.writing && t.History != nil && h.mark.serial == r.serial && autograd.Tracked(t) && !autograd.IsLeaf(t) {
		l.noteEvent(kind, h, "")
	}
}

// noteLabel comes before the tensor is given the path. Every variable is labelled at the end of a cell,
// so this passes over the handles that the cell has not used.
func (l *Locked) noteLabel(h *Handle, t *core.Tensor, path string) {
	if r := &l.recorder; r.writing && h.mark.serial == r.serial && t.Store.Owner.Path != path {
		l.noteEvent(record.Label, h, path)
	}
}

// noteEvent writes an entry that is about one handle, and comes outside any call.
func (l *Locked) noteEvent(kind record.Kind, h *Handle, name string) {
	r := &l.recorder
	if !r.hasRoom() {
		return
	}
	ref := l.refOf(h)
	if ref == 0 {
		return
	}
	site := record.Site{Kind: kind}
	if kind == record.Bind {
		site.At = here(l.rt.host)
	}
	r.stream.Begin(&site)
	r.stream.Ref(ref)
	if name != "" {
		r.stream.Value(name)
	}
}

// noteModule notes that a goroutine enters or leaves the module of a thread.
func (l *Locked) noteModule(kind record.Kind, inside *Thread) {
	r := &l.recorder
	if inside.unrecorded || inside.Blocks != nil || !r.hasRoom() {
		return
	}
	site := record.Site{Kind: kind, Module: inside.Module, NoGrad: inside.NoGrad, Autocast: inside.Autocast, Traced: inside.Tracer != nil}
	if kind == record.EnterModule {
		site.At, site.Label = here(l.rt.host), inside.ModuleTypes
	}
	r.stream.Begin(&site)
}

// A Routine is the record of a compiled function's traced call. It stands for the function in the records
// of later calls, which do not run it.
type Routine struct {
	recorded *record.Routine
	// captured goes with the record's Captured.
	captured []weak.Pointer[Handle]

	// These are for the traced call: where its entries begin in which recording, and whether they have ended.
	start  record.Position
	serial int32
	ended  bool
}

// BeginRoutine notes that a function is about to be traced. The handles that the call makes next are its arguments.
func (l *Locked) BeginRoutine(args []*Handle) *Routine {
	routine := &Routine{recorded: new(record.Routine), start: l.recorder.stream.End(), serial: l.recorder.serial}
	l.Note(record.BeginCompiled, routine.recorded, args)
	routine.ended = l.noted == 0
	return routine
}

// EndRoutine notes what the function has returned, and is given the handles that its trace has captured.
// The handles that the call makes next are its results. It does nothing if the routine has ended.
func (l *Locked) EndRoutine(routine *Routine, returned []*Handle, captured map[*Handle]bool) {
	r := &l.recorder
	if routine.ended || routine.serial != r.serial {
		return
	}
	routine.ended = true
	l.Note(record.EndCompiled, returned)
	if !r.writing {
		return
	}
	byRef := map[record.Ref]*Handle{}
	for h := range captured {
		if h.mark.serial == r.serial {
			byRef[h.mark.ref] = h
		}
	}
	routine.recorded.Fill(r.stream.Entries(routine.start))
	for _, ref := range routine.recorded.Captured {
		routine.captured = append(routine.captured, weak.Make(byRef[ref]))
	}
}

// CallRoutine notes a call that plays a trace. The handles that it makes next are its results.
func (l *Locked) CallRoutine(routine *Routine, args []*Handle) {
	var captured []*Handle
	if l.recorder.writing {
		if routine.recorded.Entries == nil {
			l.CannotReplay("it calls a compiled function whose tracing was not recorded")
		}
		for _, pointer := range routine.captured {
			captured = append(captured, pointer.Value())
		}
	}
	l.Note(record.CallCompiled, routine.recorded, args, captured)
}
