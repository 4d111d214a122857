package hooks

// Package reflect cannot look inside a function value, so a layer that only a function holds would
// be missed by nn.Parameters and its kin. Every function value that a cell makes therefore carries a
// description of what it holds, and package walk is told how to read that.

import (
	"reflect"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

func init() {
	walk.Interpreted = variablesOf
	display.Outdated = isOutdated
}

// A holder describes the function values that one instruction makes.
type holder struct {
	// types are those of the values that each function holds.
	types []*reify.Type
	// mentions, if set, lists the variables of the session that the function uses.
	mentions func() []walk.Variable
	// dependencies, if set, tells whether the function is outdated.
	dependencies *check.Dependencies
}

func (s Site) holder() *holder {
	return &holder{types: s.in, mentions: s.Mentions, dependencies: s.Instr.Dependencies}
}

// A funcValue is one interpreted function value.
type funcValue struct {
	holder *holder
	held   values
	body   reify.Callable
}

func (f *funcValue) call(args values) values { return f.body(args) }

// makeFunc is reflect.MakeFunc for a function that holds some values.
func (h *holder) makeFunc(twin reflect.Type, held values, body reify.Callable) reflect.Value {
	return reflect.MakeFunc(twin, (&funcValue{holder: h, held: held, body: body}).call)
}

// MakeFunc is reflect.MakeFunc for a declared function, which uses the variables that mentions lists.
func MakeFunc(twin reflect.Type, mentions func() []walk.Variable, body reify.Callable) reflect.Value {
	return (&holder{mentions: mentions}).makeFunc(twin, nil, body)
}

// sample shows what code the values from makeFunc, and their bodies, start with.
var sample = MakeFunc(reflect.TypeFor[func()](), nil, nil)

// funcValueOf reports whether the interpreter made a function. It returns nil for the method of an
// interface, which holds nothing.
func funcValueOf(v reflect.Value) (f *funcValue, interpreted bool) {
	if v.Pointer() != sample.Pointer() {
		return nil, false
	}
	body := forge.Body(v)
	if reflect.ValueOf(body).Pointer() != reflect.ValueOf(forge.Body(sample)).Pointer() {
		return nil, true
	}
	return (*funcValue)(forge.Receiver(body)), true
}

// isOutdated implements display.Outdated.
func isOutdated(function any) bool {
	f, _ := funcValueOf(reflect.ValueOf(function))
	return f != nil && f.holder.dependencies != nil && f.holder.dependencies.Outdated()
}

// variablesOf implements walk.Interpreted.
func variablesOf(v reflect.Value) (variables []walk.Variable, interpreted bool) {
	f, interpreted := funcValueOf(v)
	if f == nil {
		return nil, interpreted
	}
	for i, held := range f.held {
		variables = append(variables, walk.Variable{Value: asReal(held, f.holder.types[i]).Interface()})
	}
	if f.holder.mentions != nil {
		variables = append(variables, f.holder.mentions()...)
	}
	return variables, true
}
