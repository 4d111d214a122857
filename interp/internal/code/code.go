// Package code is the form that a function has between Go's syntax and what yaegi is
// given: a flat list of instructions, each one operation on variables and constants.
package code

import (
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/check"
)

// Func is a function, a function literal, the body of a loop over a function, or one of a
// cell's statements. No type in it has a type parameter.
type Func struct {
	// Free holds pointers to the variables that it captures.
	Free, Params []*Var
	Results      []types.Type
	Body         []*Instr
	// Transient is set if it cannot be called once the call that it is made for has returned.
	Transient bool
	// Wrapper is set if it only passes a call on, so that recover is to look through it.
	Wrapper bool
}

// Value is a *Var, a *Const, a *Global or a *Callee.
type Value interface{ Type() types.Type }

// Var is a local variable or a temporary.
type Var struct {
	T     types.Type
	Owner *Func
	// Named is set for the user's variables.
	Named bool
	// Holds is set for a pointer that stands for a variable, which is on the heap.
	Holds *Var
	// Escapes is set for a variable that may be reached after its scope ends.
	Escapes bool
}

// Const is a constant, or with a nil Value, a zero value.
type Const struct {
	T     types.Type
	Value constant.Value
	// Boxed is set if T is an empty interface. It is the basic type of the Value in that.
	Boxed types.Type
}

// Global is a pointer to a variable of the session or of a package.
type Global struct {
	Obj *types.Var
	// Entity is nil for a compiled one.
	Entity *check.Entity
}

// Callee is a declared function. A method takes its receiver as the first argument.
type Callee struct {
	Obj *types.Func
	T   *types.Signature
	// TypeArgs are its receiver's, and then its own.
	TypeArgs []types.Type
}

func (v *Var) Type() types.Type    { return v.T }
func (c *Const) Type() types.Type  { return c.T }
func (g *Global) Type() types.Type { return types.NewPointer(g.Obj.Type()) }
func (c *Callee) Type() types.Type { return c.T }

// Entity returns nil for a compiled function, and for the method of an interface.
func (c *Callee) Entity() *check.Entity { return check.EntityOf(c.Obj) }

// InSession reports whether a variable is one of the session's.
func (g *Global) InSession() bool { return g.Entity != nil && g.Obj.Pkg().Path() == "main" }

// Label is a place in a function's body.
type Label struct{ Owner *Func }

// Step is one step of the path from a value to a part of it. Only the first may go through
// a pointer or a slice.
type Step struct {
	Kind  StepKind
	Field int
	// Unsigned is set for an Index that was converted to int from an unsigned type.
	Unsigned bool
	// T is the type that the step arrives at.
	T types.Type
}

// StepKind says how a step is taken. An Index uses up one of the instruction's inputs.
type StepKind uint8

// The kinds of Step.
const (
	Deref StepKind = iota
	Field
	Index
)

// Instr is an instruction. Its Op says which of the other fields it uses.
type Instr struct {
	Op  Op
	Out []*Var
	In  []Value
	Pos source.Pos

	Path  []Step
	Token token.Token
	Label *Label
	Func  *Func
	// Dependencies is what the function that a Closure or a Bind makes uses of the session, or nil.
	Dependencies *check.Dependencies
	// Keys numbers the inputs of a Literal, and gives the directions of a Select's cases.
	Keys []int
	// Constants holds the parts of a Literal that are not among its inputs.
	Constants map[int]*Const
	// Variant chooses the other form of an op that has two, as its comment says.
	Variant bool
	// Guard makes the instruction run only if In[0] Token In[1].
	Guard bool
	// Lent says that the tensors among the inputs are not kept. Alive lists variables
	// that the instruction reaches only through such an input, or through a closure.
	Lent  bool
	Alive []*Var
	// Types holds those of the inputs and then the outputs, once variables have been merged.
	Types []types.Type
}

// Indirect reports whether a path from a value of type base leaves that value's own memory.
func Indirect(base types.Type, path []Step) bool {
	_, isArray := base.Underlying().(*types.Array)
	return len(path) > 0 && (path[0].Kind == Deref || path[0].Kind == Index && !isArray)
}

// Temp returns a new temporary.
func (f *Func) Temp(t types.Type) *Var { return &Var{T: t, Owner: f} }

// Walk calls visit for each function inside f, innermost first, and then for f.
func (f *Func) Walk(visit func(*Func)) {
	for _, in := range f.Body {
		if in.Func != nil {
			in.Func.Walk(visit)
		}
	}
	visit(f)
}

// Signature returns a function's type with these parameters and results.
func Signature(params, results []types.Type) *types.Signature {
	tuple := func(list []types.Type) *types.Tuple {
		vars := make([]*types.Var, len(list))
		for i, t := range list {
			vars[i] = types.NewParam(0, nil, "", t)
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, tuple(params), tuple(results), false)
}

// Types returns the types of some values.
func Types[V Value](values []V) []types.Type {
	all := make([]types.Type, len(values))
	for i, v := range values {
		all[i] = v.Type()
	}
	return all
}

// TupleTypes returns the types in a tuple, or else the one type.
func TupleTypes(t types.Type) []types.Type {
	if tuple, ok := t.(*types.Tuple); ok {
		return Types(slices.Collect(tuple.Variables()))
	}
	return []types.Type{t}
}

// Types that instructions often need. Opaque is a pointer that only the hooks look behind.
var (
	Bool   = types.Typ[types.Bool]
	Int    = types.Typ[types.Int]
	String = types.Typ[types.String]
	Opaque = types.Typ[types.UnsafePointer]
	Any    = types.Universe.Lookup("any").Type()
)

// Integer returns a constant of type int.
func Integer(n int) *Const { return &Const{T: Int, Value: constant.MakeInt64(int64(n))} }

// Boolean returns a constant of type bool.
func Boolean(b bool) *Const { return &Const{T: Bool, Value: constant.MakeBool(b)} }

// Is reports whether t's underlying type is a T.
func Is[T types.Type](t types.Type) bool {
	_, ok := t.Underlying().(T)
	return ok
}

// Has reports whether t is a basic type with any of some properties.
func Has(t types.Type, info types.BasicInfo) bool {
	basic, ok := t.Underlying().(*types.Basic)
	return ok && basic.Info()&info != 0
}

// IsTensor reports whether t is *tensor.Tensor.
func IsTensor(t types.Type) bool {
	p, ok := t.Underlying().(*types.Pointer)
	if !ok {
		return false
	}
	named, ok := types.Unalias(p.Elem()).(*types.Named)
	return ok && named.Obj().Name() == "Tensor" && named.Obj().Pkg().Path() == "github.com/gotpu/gotpu/tensorrt/tensor"
}
