package dispatch

// The catalogue lists the tensors that session variables lead to, so that a report
// never walks the user's data. It holds them weakly, and follows a weak pointer only
// under the lock, where no sweep can find it doing so.

import (
	"cmp"
	"maps"
	"slices"
	"weak"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A Listing is a tensor under its variable's name, or a path into it.
type Listing struct {
	name   string
	handle weak.Pointer[Handle]
}

// Listed returns h under a name such as "net.0.weight".
func (h *Handle) Listed(name string) Listing { return Listing{name, weak.Make(h)} }

type shelf struct {
	variable string
	order    int
	listings []Listing
}

var catalogue struct {
	shelves map[string]shelf
	count   int
}

// Catalogue replaces what is listed for a variable.
func Catalogue(variable string, listings ...Listing) {
	lock.Lock()
	defer lock.Unlock()
	s, known := catalogue.shelves[variable]
	switch {
	case len(listings) == 0:
		delete(catalogue.shelves, variable)
		return
	case catalogue.shelves == nil:
		catalogue.shelves = map[string]shelf{}
	}
	if !known {
		catalogue.count++
		s = shelf{variable: variable, order: catalogue.count}
	}
	s.listings = listings
	catalogue.shelves[variable] = s
}

// eachListed visits live tensors, each followed by its gradient, until visit returns false.
func (rt *runtime) eachListed(visit func(variable, name string, t *tensor) bool) {
	for _, s := range slices.SortedFunc(maps.Values(catalogue.shelves), func(a, b shelf) int { return cmp.Compare(a.order, b.order) }) {
		for _, l := range s.listings {
			h := l.handle.Value()
			if h == nil || h.t == nil || h.t.rt != rt {
				continue
			}
			if !visit(s.variable, l.name, h.t) || h.t.grad != nil && !visit(s.variable, l.name+".grad", h.t.grad) {
				return
			}
		}
	}
}

// Description is what is known of a tensor without its values.
type Description struct {
	ir.Type
	Variable, Name string
	Device, Kind   string
	// Sharding is the storage's, whose type is Whole.
	Sharding *ir.Sharding
	Whole    ir.Type
	// Stored is the size of the storage, with padding, of which a View may cover a part.
	Stored             int64
	View, RequiresGrad bool
	Progress           backend.Progress
	At                 source.Pos
}

// describer returns a function that describes tensors as they are now.
func (rt *runtime) describer() func(variable, name string, t *tensor) Description {
	progress := rt.backends.Progress()
	return func(variable, name string, t *tensor) Description {
		v := t.store.value
		d := Description{
			Type: t.Type, Variable: variable, Name: name, Device: v.Device.Name(), Kind: v.Kind(), Stored: v.Size(), Sharding: v.Sharding, Whole: t.store.Type,
			View: len(t.views) > 0, Progress: backend.Pending,
			RequiresGrad: t.node != nil || t.base != nil && t.base.node != nil, // gradNode could record ops
		}
		if t.store.site != nil {
			d.At = t.store.site.At
		}
		if memory := v.Memory(); memory != nil {
			d.Progress = progress(memory)
		} else if v.Compiling() && !rt.backends.Interrupted() {
			d.Progress = backend.Running
		}
		return d
	}
}

// Catalogued describes every listed tensor, in the order that variables came to hold one.
func Catalogued() (all []Description) {
	with("", func(rt *runtime) {
		describe := rt.describer()
		rt.eachListed(func(variable, name string, t *tensor) bool {
			all = append(all, describe(variable, name, t))
			return true
		})
	})
	return all
}

// withListed calls f under the lock with the tensor of that name, if there is one.
func withListed(name string, f func(rt *runtime, variable string, t *tensor)) (found bool) {
	with("", func(rt *runtime) {
		rt.eachListed(func(variable, listed string, t *tensor) bool {
			if found = listed == name; found {
				f(rt, variable, t)
			}
			return !found
		})
	})
	return found
}
