package hooks

import (
	"reflect"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

func handle(tensor reflect.Value) *dispatch.Handle { return (*dispatch.Handle)(tensor.UnsafePointer()) }

func (s Site) rebind() reify.Callable {
	g := s.Instr.In[0].(*code.Global)
	name := g.Entity.Name
	if !g.InSession() {
		name = g.Obj.Pkg().Name() + "." + name
	}
	return func(in values) values {
		Rebind(name, handle(in[0].Elem()), handle(in[1]))
		return nil
	}
}

// Rebind readies a variable to give up old for fresh, whose reference it is given.
func Rebind(name string, old, fresh *dispatch.Handle) {
	bound := false
	defer func() {
		if !bound {
			fresh.Release()
		}
	}()
	fresh.Bind(name)
	bound = true
	inspect.Catalogue(name, inspect.Listed(fresh, name))
	old.Unbind(name)
	old.Release()
}

func (s Site) assigned() reify.Callable {
	return func(values) values {
		s.Session.Assigned(s.Instr.In[0].(*code.Global))
		return nil
	}
}

func (s Site) defined() reify.Callable {
	return func(values) values {
		s.Session.Defined(s.Instr.In[0].(*code.Global))
		return nil
	}
}

func (s Site) show() reify.Callable {
	return func(in values) values {
		s.find().check()
		var shown []any
		for _, v := range in {
			shown = append(shown, s.Types.Current(words(v).Unpack(true)))
		}
		s.Session.Show(shown)
		return nil
	}
}
