// Package inspect is what reports may know of tensors: which of them the session's variables lead to,
// what each keeps alive, and their values at one moment. Looking launches nothing, and changes no key or figure.
package inspect

// The catalogue lists the tensors that session variables lead to, so that a report
// never walks the user's data. It holds them weakly, and follows a weak pointer only
// under the lock, where no sweep can find it doing so.

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"weak"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A Listing is a tensor under its variable's name, or a path into it.
type Listing struct {
	name   string
	handle weak.Pointer[dispatch.Handle]
	// borrowed is set for a parameter of an optimiser.
	borrowed bool
	// named is the storage, if the listing gives that its name. It can outlive the handle.
	named weak.Pointer[core.Storage]
}

// Listed returns h under a name such as "net.0.weight".
func Listed(h *dispatch.Handle, name string) Listing {
	return Listing{name: name, handle: weak.Make(h)}
}

// Borrowed returns an optimiser's handle to a parameter, which goes by that name only while it has no other.
func Borrowed(h *dispatch.Handle, name string) Listing {
	return Listing{name: name, handle: weak.Make(h), borrowed: true}
}

// giveName is called as the listing enters the catalogue.
func (listing *Listing) giveName(l *dispatch.Locked) {
	t := l.Live(listing.handle.Value())
	if t == nil {
		return
	}
	switch o := &t.Store.Owner; {
	case listing.borrowed:
		o.EditLabels().Borrower = listing.name
	case o.Path != listing.name:
		return
	case o.Labels != nil:
		o.Labels.LostPath = ""
	}
	listing.named = weak.Make(t.Store)
}

// takeName is called as it leaves, so that what outlives a model is not named after the variable's next one.
func (listing *Listing) takeName() {
	s := listing.named.Value()
	if s == nil || s.Value == nil {
		return
	}
	switch o := &s.Owner; {
	case listing.borrowed && o.Labels != nil && o.Labels.Borrower == listing.name:
		o.Labels.Borrower = ""
	case !listing.borrowed && o.Path == listing.name:
		s.Value.LosePath()
	}
}

type catalogue struct {
	byVariable map[string]variable
	count      int
	// current is set by CatalogueIsCurrent, until Settle.
	current bool
}

type variable struct {
	name string
	// order tells when it first held a tensor.
	order    int
	listings []Listing
}

// Catalogue replaces what is listed for a variable.
func Catalogue(name string, listings ...Listing) {
	dispatch.Current().Lock(func(l *dispatch.Locked) {
		c := dispatch.Local[catalogue](l)
		for _, old := range c.byVariable[name].listings {
			old.takeName()
		}
		for i := range listings {
			if listings[i].name != name { // a variable that is a tensor names it by itself
				listings[i].giveName(l)
			}
		}
		if len(listings) == 0 {
			delete(c.byVariable, name)
			return
		}
		if c.byVariable == nil {
			c.byVariable = map[string]variable{}
		}
		v, known := c.byVariable[name]
		if !known {
			c.count++
			v = variable{name: name, order: c.count}
		}
		v.listings = listings
		c.byVariable[name] = v
	})
}

// An entry is a live tensor of the catalogue.
type entry struct {
	variable, name string
	t              *core.Tensor
	// handle is nil for a gradient.
	handle *dispatch.Handle
	// repeated is set if an optimiser has borrowed the tensor from a variable that still has it.
	repeated bool
}

// listed is held, but for the parameters that optimisers share with models.
func listed(l *dispatch.Locked) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for e := range held(l) {
			if !e.repeated && !yield(e) {
				return
			}
		}
	}
}

// held yields each tensor, followed by its gradient, in the order that variables came to hold one.
func held(l *dispatch.Locked) iter.Seq[entry] {
	variables := slices.SortedFunc(maps.Values(dispatch.Local[catalogue](l).byVariable), func(a, b variable) int {
		return cmp.Compare(a.order, b.order)
	})
	return func(yield func(entry) bool) {
		for _, v := range variables {
			for _, listing := range v.listings {
				h := listing.handle.Value()
				t := l.Live(h)
				if t == nil {
					continue
				}
				g, repeated := autograd.Grad(t), listing.borrowed && t.Store.Owner.Listed()
				if !yield(entry{variable: v.name, name: listing.name, t: t, handle: h, repeated: repeated}) {
					return
				}
				if g != nil && !yield(entry{variable: v.name, name: listing.name + ".grad", t: g, repeated: repeated}) {
					return
				}
				if rows := autograd.GradRows(t); rows != nil && !yield(entry{variable: v.name, name: listing.name + ".grad.indices", t: rows, repeated: repeated}) {
					return
				}
			}
		}
	}
}

// withListed calls f under the lock with the tensor of that name, if there is one.
func withListed(name string, f func(l *dispatch.Locked, e entry)) {
	dispatch.With("", func(l *dispatch.Locked) {
		for e := range listed(l) {
			if e.name == name {
				f(l, e)
				return
			}
		}
	})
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
func describer(l *dispatch.Locked) func(variable, name string, t *core.Tensor) Description {
	progress := l.Backends().Progress()
	return func(variable, name string, t *core.Tensor) Description {
		v := t.Store.Value
		d := Description{
			Type: t.Type, Variable: variable, Name: name, Device: v.Device.Name(), Kind: v.Kind(),
			Sharding: v.Sharding, Whole: t.Store.Type, Stored: v.Size(),
			View: len(t.Views) > 0, RequiresGrad: autograd.Tracked(t), Progress: backend.Pending,
		}
		if t.Store.Site != nil {
			d.At = t.Store.Site.At
		}
		if memory := v.Memory(); memory != nil {
			d.Progress = progress(memory)
		} else if v.Compiling() && !l.Backends().Interrupted() {
			d.Progress = backend.Running
		}
		return d
	}
}

// Catalogued describes every listed tensor.
func Catalogued() (all []Description) {
	dispatch.With("", func(l *dispatch.Locked) {
		describe := describer(l)
		for e := range listed(l) {
			all = append(all, describe(e.variable, e.name, e.t))
		}
	})
	return all
}

// Preview compiles the work that a tensor is waiting for, outside the lock, and launches nothing.
// It returns false if the tensor is not pending, or has been freed.
func Preview(h *dispatch.Handle) (p snapshot.Preview, pending bool) {
	var compile func() snapshot.Preview
	h.IfLive(func(_ *dispatch.Locked, t *core.Tensor) { compile = t.Store.Value.Preview() })
	if compile == nil {
		return p, false
	}
	return compile(), true
}

// PreviewListed is Preview for a tensor of the catalogue. It also returns false if none has that name.
func PreviewListed(name string) (p snapshot.Preview, pending bool) {
	var compile func() snapshot.Preview
	withListed(name, func(_ *dispatch.Locked, e entry) { compile = e.t.Store.Value.Preview() })
	if compile == nil {
		return p, false
	}
	return compile(), true
}
