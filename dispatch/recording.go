package dispatch

// This file keeps a record of what a cell asks of the runtime, for advice: see package record.
//
// A call that can be replayed says so with Note, and the handles that it then makes are its results. A handle
// from any other call is hidden, and the record ends if a noted call uses one. So a record is never wrong for
// lack of a Note. The user's code that runs inside a call, such as a gradient hook, is not noted.
//
// The recorder holds the handles that have not been freed, since only the collector can tell which of them
// the cell has lost. Like the engine, it lets go of them before a collection is forced. It holds them
// weakly from then on.

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"weak"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/source"
)

// The runtime keeps the latest recording, and earlier ones within these limits.
const (
	maxRecordings     = 8
	maxRecordingBytes = 8 << 20
)

// A Recording is the record of one run of a cell. Only its Findings change once the cell has ended.
type Recording struct {
	record.Stream
	record.Before
	Cell string
	// Run is the number of the cell's log, or 0 if it launched nothing.
	Run int
	// Settings and Capacity are those that it ran with. LiveBytes is the first TPU's HBM in use as it began.
	Settings            map[string]string
	Capacity, LiveBytes int64
	// Refs is one more than the highest.
	Refs int
	// Cut is set if the stream has only the cell's first entries. If that is not for lack of room,
	// Obstacle says what could not be noted, as "it uses a quantised weight".
	Cut        bool
	Obstacle   string
	ObstacleAt source.Pos
	// Refused is set if HBM ran out, which ends the record. Unfinished is set too, unless the cell's code had ended.
	Refused, Unfinished bool
	// Lost has the handles that were gone by the end, and that no entry frees.
	Lost []record.Ref
	// Findings is for what has been learnt by replaying it, which then lives as long as it does.
	Findings atomic.Value
}

// A mark is what a handle is to the recording that has its serial number. A ref of 0 hides it.
type mark struct {
	serial int32
	ref    record.Ref
}

type recorder struct {
	// open is nil between cells. writing is set until it is cut or refused.
	open    *Recording
	writing bool
	serial  int32
	stream  record.Stream
	// held has the handles that the cell has made, by their refs. Those before firstHeld are all nil.
	held      []*Handle
	firstHeld int
	// unfreed has those that it has let go of.
	unfreed  map[record.Ref]weak.Pointer[Handle]
	tensors  map[weak.Pointer[core.Tensor]]int
	storages map[weak.Pointer[core.Storage]]int
	// kept has the finished recordings, oldest first.
	kept []*Recording
}

// BeginRecording follows BeginCell.
func (rt *Runtime) BeginRecording(cell string) {
	rt.Lock(func(l *Locked) {
		l.endRecording()
		r, now := &l.recorder, l.Engine.Snapshot(snapshot.Query{})
		r.open = &Recording{Cell: cell, Run: l.latestRun(), Capacity: now.Chip.Capacity, LiveBytes: now.LiveBytes}
		r.writing = true
		r.serial++
		r.held, r.firstHeld = append(r.held[:0], nil), 1
	})
}

func (l *Locked) latestRun() int { return l.Engine.LogOf(0)(0, 0).Run }

// EndRecording comes once the cell's garbage has been collected. It returns the recording, or nil if the cell has launched nothing.
func (rt *Runtime) EndRecording() (ended *Recording) {
	rt.Lock(func(l *Locked) { ended = l.endRecording() })
	return ended
}

func (l *Locked) endRecording() *Recording {
	r := &l.recorder
	ended := r.open
	if ended == nil {
		return nil
	}
	r.finish()
	ended.Stream, ended.Refs = r.stream.Take(), len(r.held)
	r.open, r.tensors, r.storages = nil, nil, nil
	if ended.Calls == 0 || l.Closed() {
		return nil
	}
	ended.Settings = maps.Clone(l.chosen)
	if run := l.latestRun(); run != ended.Run {
		ended.Run = run
	} else if ended.Run = 0; !ended.Refused {
		return nil
	}
	r.keep(ended)
	return ended
}

func (r *recorder) keep(ended *Recording) {
	r.kept = append(r.kept, ended)
	first, bytes := len(r.kept)-1, ended.Bytes()
	for first > 0 && len(r.kept)-first < maxRecordings && bytes+r.kept[first-1].Bytes() <= maxRecordingBytes {
		first--
		bytes += r.kept[first].Bytes()
	}
	r.kept = slices.Delete(r.kept, 0, first)
}

// Recordings returns those that are kept, oldest first.
func (l *Locked) Recordings() []*Recording { return slices.Clone(l.recorder.kept) }

// finish ends the writing for good, and finds which handles have been lost.
func (r *recorder) finish() {
	for ref, pointer := range r.unfreed {
		if pointer.Value().Peek() == nil {
			r.open.Lost = append(r.open.Lost, ref)
		}
	}
	clear(r.held)
	r.writing, r.unfreed = false, nil
}

func (r *recorder) stop() {
	r.writing = false
	r.letGo()
}

// letGo holds weakly all that the recorder has held.
func (r *recorder) letGo() {
	if r.open == nil {
		return
	}
	for ref := r.firstHeld; ref < len(r.held); ref++ {
		if r.held[ref] == nil {
			continue
		}
		if r.unfreed == nil {
			r.unfreed = map[record.Ref]weak.Pointer[Handle]{}
		}
		r.unfreed[record.Ref(ref)] = weak.Make(r.held[ref])
		r.held[ref] = nil
	}
	r.firstHeld = len(r.held)
}

// CannotReplay ends the record, at a call that a replay could not make. The reason reads as "it calls a StableHLO module".
func (l *Locked) CannotReplay(because string) {
	if r := &l.recorder; r.writing && !l.unrecorded && l.Blocks == nil {
		r.open.Cut, r.open.Obstacle, r.open.ObstacleAt = true, because, l.At
		r.stop()
	}
}

// Note enters the user's call in the record. It must come before the call changes any tensor.
func (l *Locked) Note(kind record.Kind, args ...any) { l.note(kind, nil, args) }

func (l *Locked) note(kind record.Kind, op *core.Op, args []any) {
	r := &l.recorder
	if r.open == nil || l.unrecorded || l.Blocks != nil || r.open.Refused {
		return
	}
	r.stream.Calls++
	if !r.hasRoom() {
		return
	}
	site := record.Site{Kind: kind, Op: op, Label: l.Label, At: l.At, Module: l.Module, NoGrad: l.NoGrad, Autocast: l.Autocast, Traced: l.Tracer != nil}
	if l.Precision != nil {
		site.Precision = int8(*l.Precision) + 1
	}
	if l.Home != nil {
		site.Device = l.Home.Name()
	}
	l.noted = r.stream.Begin(&site)
	for _, arg := range args {
		l.noteArgument(arg)
	}
	if !r.writing {
		r.stream.Failed(l.noted)
	}
}

// hasRoom reports whether another entry can be written. It cuts the record if the stream is full.
func (r *recorder) hasRoom() bool {
	if r.writing && r.stream.Full() {
		r.open.Cut = true
		r.stop()
	}
	return r.writing
}

func (l *Locked) noteArgument(arg any) {
	s := &l.recorder.stream
	switch arg := arg.(type) {
	case *Handle:
		ref := l.refOf(arg)
		if ref == 0 && l.Live(arg) != nil {
			l.CannotReplay("it uses a tensor that comes from a hook or a custom op")
		}
		s.Ref(ref)
	case []*Handle:
		s.List(len(arg))
		for _, h := range arg {
			l.noteArgument(h)
		}
	case []any:
		s.List(len(arg))
		for _, item := range arg {
			l.noteArgument(item)
		}
	case Keywords:
		for name, value := range arg {
			s.Keyword(name)
			l.noteArgument(value)
		}
	default:
		s.Value(arg)
	}
}

// noteResult marks a new handle as a result of the call that has been noted, if there is one.
func (l *Locked) noteResult(h *Handle) {
	if r := &l.recorder; r.writing && l.noted != 0 {
		h.mark.ref = record.Ref(len(r.held))
		r.held = append(r.held, h)
		r.stream.Made(l.noted, h.mark.ref)
	}
}

// noteFailure withdraws the call that has failed, unless HBM has run out. That call is then the last in the record.
func (l *Locked) noteFailure(call record.Number, err error) {
	r := &l.recorder
	switch {
	case r.open == nil || r.open.Refused:
	case errors.As(err, new(*deferfuse.MemoryError)) && l.Engine.Snapshot(snapshot.Query{}).Refusal != nil:
		r.open.Refused, r.open.Unfinished = true, l.At != source.Pos{}
		r.finish() // a collection has just been forced, so the handles that are left are all in use
	case r.writing && call != 0:
		r.stream.Failed(call)
	}
}

// refOf returns 0 for a handle that is nil or hidden. It describes one that is older than the cell.
func (l *Locked) refOf(h *Handle) record.Ref {
	r := &l.recorder
	switch {
	case h == nil || h.rt != l.rt:
		return 0
	case h.mark.serial == r.serial:
		return h.mark.ref
	case h.Peek() == nil:
		return 0
	}
	h.mark = mark{serial: r.serial, ref: record.Ref(len(r.held))}
	r.held = append(r.held, nil)
	r.open.Imports = append(r.open.Imports, record.Import{Ref: h.mark.ref, Tensor: l.describeTensor(h.Peek())})
	return h.mark.ref
}

func (l *Locked) describeTensor(t *core.Tensor) int {
	r, key := &l.recorder, weak.Make(t)
	if index, known := r.tensors[key]; known {
		return index
	}
	if r.tensors == nil {
		r.tensors, r.storages = map[weak.Pointer[core.Tensor]]int{}, map[weak.Pointer[core.Storage]]int{}
	}
	if t.IsPacked() {
		r.open.Cut, r.open.Obstacle, r.open.ObstacleAt = true, "it uses a quantised weight", l.At
		r.stop()
	}
	described := record.Tensor{
		Type: t.Type, Storage: r.describeStorage(t.Store), Base: -1, Grad: -1, GradRows: -1,
		Leaf: autograd.IsLeaf(t), Tracked: autograd.Tracked(t), Refs: t.Refs(),
	}
	views := t.Views
	if base := autograd.Root(t); base != t && described.Tracked {
		described.Base, views = l.describeTensor(base), autograd.PathFromRoot(t)
	}
	for _, v := range views {
		described.Views = append(described.Views, core.View{Layout: v.Layout, Op: v.Op, Args: v.Args})
	}
	if g := autograd.Grad(t); g != nil {
		described.Grad = l.describeTensor(g)
	}
	if rows := autograd.GradRows(t); rows != nil {
		described.GradRows = l.describeTensor(rows)
	}
	r.tensors[key] = len(r.open.Tensors)
	r.open.Tensors = append(r.open.Tensors, described)
	return r.tensors[key]
}

func (r *recorder) describeStorage(s *core.Storage) int {
	key := weak.Make(s)
	if index, known := r.storages[key]; known {
		return index
	}
	described := record.Storage{
		Type: s.Type, Device: s.Value.Device.Name(), Sharding: s.Value.Sharding, Refs: s.Refs(),
		Names: slices.Clone(s.Owner.Names), Path: s.Owner.Path, Parameter: s.Owner.Parameter, Mutated: s.Owner.Mutated,
	}
	if s.Site != nil {
		described.At = s.Site.At
	} else if site := s.Value.Site(); site != nil {
		described.At = site.At
	}
	r.storages[key] = len(r.open.Storages)
	r.open.Storages = append(r.open.Storages, described)
	return r.storages[key]
}
