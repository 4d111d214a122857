package inspect

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Snapshot is the random state and some tensors, with their gradients and the graphs
// behind them, as they were at one moment.
//
// It takes no reference, and pins values on the host. So what runs after it frees,
// donates and peaks as it would have, and Restore revives what has died.
type Snapshot struct {
	random  core.RandomState
	handles map[*dispatch.Handle]handleState
	order   []*dispatch.Handle
	graph   *autograd.Snapshot
	stores  map[*core.Storage]storageState
	// others holds the values of the storages that it does not have.
	others map[*deferfuse.Owner]*deferfuse.Value
	// cast holds those that Cast has made since it was last restored.
	cast map[*deferfuse.Value]bool
}

type handleState struct {
	t    *core.Tensor
	refs int
}

type storageState struct {
	value     *deferfuse.Value
	version   int
	parameter bool
	bytes     *Pinned
}

// TakeSnapshot computes any of the tensors that is pending. The caller must Close it.
func TakeSnapshot(handles []*dispatch.Handle) (*Snapshot, error) {
	s := &Snapshot{order: handles, handles: map[*dispatch.Handle]handleState{}, stores: map[*core.Storage]storageState{}}
	err := dispatch.Try(func() {
		dispatch.Await("", func(l *dispatch.Locked) backend.Future {
			s.random, s.others = l.Random, l.Engine.Owned()
			var roots []*core.Tensor
			for _, h := range handles {
				if t := l.Live(h); t != nil {
					s.handles[h] = handleState{t: t, refs: l.Refs(h)}
					roots = append(roots, t)
				}
			}
			s.graph = autograd.TakeSnapshot(roots)
			s.pinStorages(l)
			return l.Engine.Drain()
		})
	})
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Snapshot) pinStorages(l *dispatch.Locked) {
	var wholes []*core.Tensor
	seen := map[*core.Storage]bool{}
	for _, t := range s.graph.Tensors {
		if !seen[t.Store] {
			seen[t.Store] = true
			wholes = append(wholes, l.Whole(t.Store))
		}
	}
	describe := describer(l)
	for _, t := range wholes {
		if describe("", "", t).Progress != backend.Pending {
			continue
		}
		if err := l.Read(t, dispatch.ReasonRead, 0, func(dispatch.Layout, []byte) {}); !errors.Is(err, backend.ErrNoValues) {
			fault.Must(err)
		}
	}
	for _, t := range wholes {
		store := t.Store
		s.stores[store] = storageState{value: store.Value, version: store.Version, parameter: store.Owner.Parameter, bytes: pin(l, "", "", t)}
		delete(s.others, &store.Owner)
	}
}

// Close lets go of the values.
func (s *Snapshot) Close() {
	for _, was := range s.stores {
		was.bytes.Close()
	}
}

// castable reports whether Cast converts a tensor. As with nn.Cast, an optimiser's state follows its parameter by itself.
func castable(t *core.Tensor) bool {
	return t.DType.IsFloat() && t.DType.Size() > 1 && !t.IsPacked() && t.Store.Value.Kind() != "optimiser state"
}

// AllFloatsAre reports whether Cast to a dtype would change nothing.
func (s *Snapshot) AllFloatsAre(d ir.DType) (all bool) {
	dispatch.With("", func(*dispatch.Locked) {
		all = true
		for _, was := range s.handles {
			all = all && (was.t.DType == d || !castable(was.t))
		}
	})
	return all
}

// Cast converts the floating-point tensors in place, with their gradients, until Restore. That does not count as a change.
func (s *Snapshot) Cast(d ir.DType) error {
	return dispatch.Try(func() {
		var handles []*dispatch.Handle
		dispatch.With("", func(l *dispatch.Locked) {
			for _, h := range s.order {
				if t := l.Live(h); t != nil && castable(t) {
					handles = append(handles, h)
				}
			}
		})
		dispatch.Convert("", handles, d, "")
		dispatch.Await("", func(l *dispatch.Locked) backend.Future {
			s.cast = map[*deferfuse.Value]bool{}
			for e := range listed(l) {
				s.cast[e.t.Store.Value] = true
			}
			return l.Engine.Drain()
		})
	})
}

// Changed pins the listed tensors that are new, or have been written. The caller
// must close them. It also counts the older tensors that have been written, and are
// not in the snapshot.
func (s *Snapshot) Changed() (changed []*Pinned, missed int) {
	dispatch.With("", func(l *dispatch.Locked) {
		for e := range listed(l) {
			if v := e.t.Store.Value; s.stores[e.t.Store].value != v && !s.cast[v] {
				changed = append(changed, pin(l, e.variable, e.name, e.t))
			}
		}
		for owner, v := range l.Engine.Owned() {
			if old := s.others[owner]; old != nil && old != v {
				missed++
			}
		}
	})
	return changed, missed
}

// Restore puts everything back. Each mention in regained is a reference that a handle
// had then and has lost since, which it gets again.
func (s *Snapshot) Restore(regained []*dispatch.Handle) error {
	bytes := map[*core.Storage][]byte{}
	for store, was := range s.stores {
		_, bytes[store], _ = was.bytes.Values(context.Background()) // a backend that has no values wants none
	}
	return dispatch.Try(func() {
		dispatch.With("", func(l *dispatch.Locked) {
			s.restoreValues(bytes)
			s.disguiseNewcomers(l)
			for _, h := range regained {
				if t := l.Live(h); t != nil {
					l.Revive(h, t, l.Refs(h)+1)
				}
			}
			s.graph.Restore(&l.Context)
			for store, was := range s.stores {
				store.Version, store.Owner.Parameter = was.version, was.parameter
			}
			for h, was := range s.handles {
				if l.Live(h) != nil {
					was.refs = l.Refs(h)
				}
				l.Revive(h, was.t, was.refs)
			}
			l.Random, s.cast = s.random, nil
		})
	})
}

// restoreValues does what can run out of memory, in an order that makes it do so before
// anything has changed: the dead storages, and then the others from the largest down.
func (s *Snapshot) restoreValues(bytes map[*core.Storage][]byte) {
	dead := func(store *core.Storage) int {
		if store.Value == nil {
			return 1
		}
		return 0
	}
	order := slices.SortedFunc(maps.Keys(s.stores), func(a, b *core.Storage) int {
		return cmp.Or(cmp.Compare(dead(b), dead(a)), cmp.Compare(s.stores[b].value.Size(), s.stores[a].value.Size()))
	})
	for i, store := range order {
		was := s.stores[store]
		if store.Value == was.value {
			continue
		}
		v, err := was.value.Device.Write(was.value.Site(), was.value.Type, was.value.Sharding, func(dst []byte) { copy(dst, bytes[store]) })
		if err != nil {
			dropUnused(order[:i])
			fault.Must(err)
		}
		v.SetOrigins(was.bytes.provenance.Whole(was.bytes.memory))
		v.Hold(&store.Owner)
		if store.Value != nil {
			store.Value.Drop()
		}
		store.Value, was.value = v, v
		s.stores[store] = was
	}
}

// dropUnused frees the storages that have been given values for tensors that will not be revived after all.
func dropUnused(stores []*core.Storage) {
	for _, store := range stores {
		if store.Refs() == 0 {
			store.Value.Drop()
			store.Value = nil
		}
	}
}

// disguiseNewcomers outdates the traces that have captured a tensor made since the snapshot,
// such as an optimiser's first moments, which the restored data no longer leads to.
func (s *Snapshot) disguiseNewcomers(l *dispatch.Locked) {
	for e := range listed(l) {
		_, old := s.handles[e.handle]
		if e.handle != nil && !old && !autograd.Tracked(e.t) && autograd.Root(e.t) == e.t {
			l.Rebind(e.handle, e.t.Detach())
		}
	}
}
