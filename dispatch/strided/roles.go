package strided

// This file tells reports what a storage is to the user. None of it changes a launch, since every
// Storage is computed at the next flush whatever its role.

import (
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/inspect"
)

// A Role is what a named tensor is for.
type Role string

// A tensor with neither of these roles is a plain variable.
const (
	Parameter      Role = "parameter"
	OptimiserState Role = "optimiser"
)

func (s *Storage) editOwner(change func(l *dispatch.Locked, o *deferfuse.Owner)) {
	s.whole.IfLive(func(l *dispatch.Locked, t *core.Tensor) { change(l, &t.Store.Owner) })
}

func copyRoles(from, to *deferfuse.Owner) {
	to.Path, to.Labels, to.Saved = from.Path, from.Labels, from.Saved
	to.Parameter, to.GradientOf = from.Parameter, from.GradientOf
}

// MarkSaved notes that the storage is part of a gradient graph. Without a name, it is reported as saved for backward.
func (s *Storage) MarkSaved() {
	s.editOwner(func(_ *dispatch.Locked, o *deferfuse.Owner) { o.Saved = 1 })
}

// MarkGradientOf notes that the storage is a parameter's gradient.
func (s *Storage) MarkGradientOf(parameter *Storage) {
	if s == parameter {
		return
	}
	s.editOwner(func(l *dispatch.Locked, o *deferfuse.Owner) {
		of := &l.Live(parameter.whole).Store.Owner
		if of.GradientOf == nil { // so that no chain of gradients leads back to itself
			o.GradientOf = of
		}
	})
}

// List returns the elements at a layout for the catalogue, under a path such as "net.0.weight". The storage takes
// the first path that it is listed under. The listing lasts until Unlist or Free.
func (s *Storage) List(path string, l Layout, role Role) inspect.Listing {
	if len(s.listed) == 0 {
		s.whole.Label(path)
		s.editOwner(func(_ *dispatch.Locked, o *deferfuse.Owner) {
			o.Parameter = role == Parameter
			o.EditLabels().OptimiserState = role == OptimiserState
		})
	}
	// Looking must launch nothing, so a view that would move the storage is listed as the whole.
	if l.DType != s.layout.DType || s.order != nil {
		l = s.layout
	}
	view := s.View(l)
	s.listed = append(s.listed, view)
	return inspect.Listed(view, path)
}

// Unlist ends the storage's listings.
func (s *Storage) Unlist() {
	dispatch.FreeAll(s.listed)
	s.listed = nil
}
