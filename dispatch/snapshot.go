package dispatch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend"
)

// A Snapshot is the random state and some tensors, with their gradients and the graphs
// behind them, as they were at one moment.
//
// It takes no reference, and pins values on the host. So what runs after it frees,
// donates and peaks as it would have, and Restore revives what has died.
type Snapshot struct {
	seed, draws uint64
	handles     map[*Handle]Handle
	tensors     map[*tensor]tensor
	stores      map[*storage]stored
	nodes       map[*node]node
	regions     map[*region]int // their unmet promises
	saves       map[*save]save
	// others holds the values of the storages that it does not have.
	others map[*deferfuse.Owner]*deferfuse.Value
}

type stored struct {
	value     *deferfuse.Value
	version   int
	parameter bool
	bytes     *Pinned
}

// TakeSnapshot computes any of the tensors that is pending. The caller must Close it.
func TakeSnapshot(handles []*Handle) (*Snapshot, error) {
	s := &Snapshot{
		handles: map[*Handle]Handle{}, tensors: map[*tensor]tensor{}, stores: map[*storage]stored{},
		nodes: map[*node]node{}, regions: map[*region]int{}, saves: map[*save]save{},
	}
	err := Try(func() {
		await("", func(rt *runtime) backend.Future {
			s.seed, s.draws, s.others = rt.seed, rt.draws, rt.engine.Owned()
			s.pin(rt, s.follow(rt, handles))
			return rt.engine.Drain()
		})
	})
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// follow copies all that the handles lead to, and returns a tensor of each storage.
func (s *Snapshot) follow(rt *runtime, handles []*Handle) (distinct []*tensor) {
	r := &reach{seen: map[any]bool{}}
	for _, h := range handles {
		if h.t != nil && h.t.rt == rt {
			s.handles[h] = *h
			visit(r, h.t)
		}
	}
	note := func(saves []save) {
		for i := range saves {
			s.saves[&saves[i]] = saves[i]
		}
		r.saves(saves)
	}
	for i := 0; i < len(r.work); i++ {
		switch p := r.work[i].(type) {
		case *tensor:
			if s.tensors[p] = *p; !r.seen[p.store] {
				r.seen[p.store], distinct = true, append(distinct, p)
			}
			visit(r, p.base)
			visit(r, p.grad)
			visit(r, p.node)
		case *node:
			s.nodes[p] = *p
			note(p.saves)
			visit(r, p.leaf)
			for _, e := range p.edges {
				visit(r, e.to)
			}
		case *region:
			s.regions[p] = p.unmet
			note(p.inputs)
		}
	}
	return distinct
}

func (s *Snapshot) pin(rt *runtime, tensors []*tensor) {
	describe := rt.describer()
	for _, t := range tensors {
		if describe("", "", t).Progress == backend.Pending {
			if err := t.read(reasonRead, 0, func(Layout, []byte) {})(); !errors.Is(err, backend.ErrNoValues) {
				must(err)
			}
		}
	}
	for _, t := range tensors {
		s.stores[t.store] = stored{t.store.value, t.store.version, t.store.owner.Parameter, rt.pin("", "", rt.newTensor(t.store.Type, t.store, nil))}
		delete(s.others, &t.store.owner)
	}
}

// Close lets go of the values.
func (s *Snapshot) Close() {
	for _, was := range s.stores {
		was.bytes.Close()
	}
}

// Changed pins the listed tensors that are new, or have been written. The caller
// must close them. It also counts the older tensors that have been written, and are
// not in the snapshot.
func (s *Snapshot) Changed() (changed []*Pinned, missed int) {
	with("", func(rt *runtime) {
		rt.eachListed(func(variable, name string, t *tensor) bool {
			if s.stores[t.store].value != t.store.value {
				changed = append(changed, rt.pin(variable, name, t))
			}
			return true
		})
		for owner, v := range rt.engine.Owned() {
			if old := s.others[owner]; old != nil && old != v {
				missed++
			}
		}
	})
	return changed, missed
}

// Restore puts everything back. Each mention in regained is a reference that a handle
// had then and has lost since, which it gets again.
func (s *Snapshot) Restore(regained []*Handle) error {
	bytes := map[*storage][]byte{}
	for store, was := range s.stores {
		_, bytes[store], _ = was.bytes.Values(context.Background()) // the dry backend has none, and wants none
	}
	return Try(func() {
		with("", func(rt *runtime) {
			s.restoreValues(bytes)
			s.disguiseNewcomers(rt)
			s.revive(rt)
			for _, h := range regained {
				if h != nil && h.t != nil {
					h.refs++
				}
			}
			s.relink()
			rt.seed, rt.draws = s.seed, s.draws
		})
	})
}

// restoreValues does what can run out of memory, in an order that makes it do so before
// anything has changed: the dead storages, and then the others from the largest down.
func (s *Snapshot) restoreValues(bytes map[*storage][]byte) {
	dead := func(store *storage) int64 {
		if store.value == nil {
			return 1
		}
		return 0
	}
	order := slices.SortedFunc(maps.Keys(s.stores), func(a, b *storage) int {
		return cmp.Or(cmp.Compare(dead(b), dead(a)), cmp.Compare(s.stores[b].value.Size(), s.stores[a].value.Size()))
	})
	for i, store := range order {
		was := s.stores[store]
		if store.value == was.value {
			continue
		}
		v, err := was.value.Device.Write(was.value.Site(), was.value.Type, was.value.Sharding, func(dst []byte) { copy(dst, bytes[store]) })
		if err != nil {
			for _, revived := range order[:i] {
				if revived.refs == 0 {
					revived.value.Drop()
					revived.value = nil
				}
			}
			must(err)
		}
		if v.Hold(&store.owner); store.value != nil {
			store.value.Drop()
		}
		store.value, was.value = v, v
		s.stores[store] = was
	}
}

// disguiseNewcomers outdates the traces that have captured a tensor made since the snapshot,
// such as an optimiser's first moments, which the restored data no longer leads to.
func (s *Snapshot) disguiseNewcomers(rt *runtime) {
	for _, shelf := range catalogue.shelves {
		for _, l := range shelf.listings {
			h := l.handle.Value()
			if _, old := s.handles[h]; h != nil && !old && h.t != nil && h.t.rt == rt && h.t.node == nil && h.t.base == nil {
				h.rebind(h.t.detached())
			}
		}
	}
}

// revive gives everything one more reference. What had died comes back linked to nothing but its storage or its edges.
func (s *Snapshot) revive(rt *runtime) {
	for t, was := range s.tensors {
		if t.refs == 0 {
			t.store = was.store
			t.store.refs++
		} else if t.store != was.store { // it has been converted
			t.takeStorage(&was)
		}
		t.Type, t.views, t.fromBase = was.Type, was.views, was.fromBase
		rt.scratch = append(rt.scratch, t.retain())
	}
	var revived []*node
	for n := range s.nodes {
		if n.retain().refs == 1 {
			revived = append(revived, n)
		}
	}
	for _, n := range revived {
		n.edges = s.nodes[n].edges
		for _, e := range n.edges {
			e.to.retain()
		}
	}
}

// relink also gives up the references that revive has taken on nodes.
func (s *Snapshot) relink() {
	for store, was := range s.stores {
		store.version, store.owner.Parameter = was.version, was.parameter
	}
	for t, was := range s.tensors {
		if t.isLeaf() {
			t.node.leaf = nil
		}
		t.setNode(was.node)
		t.setGrad(nil)
		t.base.release()
		t.base, t.version = was.base.retain(), was.version
	}
	// A gradient that has moved to another tensor has to leave that one first.
	for t, was := range s.tensors {
		t.setGrad(was.grad)
	}
	for kept, was := range s.saves {
		if kept.t != nil {
			kept.t.store.owner.Saved--
			kept.t.release()
		}
		if *kept = was; kept.t != nil {
			kept.t.retain().store.owner.Saved++
		}
	}
	for r, unmet := range s.regions {
		r.unmet = unmet
	}
	for n, was := range s.nodes {
		n.saves, n.spent, n.leaf, n.hooks = was.saves, was.spent, was.leaf, was.hooks
	}
	for h, was := range s.handles {
		if h.t == nil {
			h.t, h.refs = was.t.retain(), was.refs
		} else if h.t != was.t {
			h.rebind(was.t)
		}
	}
	for n := range s.nodes {
		n.release()
	}
}
