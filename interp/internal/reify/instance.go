package reify

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/check"
)

// Instance is a generic function or method with its type arguments. The zero Instance
// stands for code that is not generic.
type Instance struct {
	// Args has those of a method's receiver before the method's own.
	Args []types.Type
	// Declared is the generic function's signature. It may be nil unless that is a generic method.
	Declared *types.Signature
	// Body is where types are declared that are others in each instance, and Pkg is its package.
	Body    *ast.BlockStmt
	Pkg     *types.Package
	Library *check.Library

	locals map[string]*types.Named
}

// Actual replaces type parameters with the instance's arguments.
func (in *Instance) Actual(t types.Type) types.Type {
	if in.Args == nil {
		return t
	}
	switch t := types.Unalias(t).(type) {
	case *types.TypeParam:
		return in.Args[in.position(t)]
	case *types.Pointer:
		return types.NewPointer(in.Actual(t.Elem()))
	case *types.Slice:
		return types.NewSlice(in.Actual(t.Elem()))
	case *types.Array:
		return types.NewArray(in.Actual(t.Elem()), t.Len())
	case *types.Map:
		return types.NewMap(in.Actual(t.Key()), in.Actual(t.Elem()))
	case *types.Chan:
		return types.NewChan(t.Dir(), in.Actual(t.Elem()))
	case *types.Tuple:
		return in.tuple(t)
	case *types.Signature:
		return types.NewSignatureType(nil, nil, nil, in.tuple(t.Params()), in.tuple(t.Results()), t.Variadic())
	case *types.Struct:
		var fields []*types.Var
		var tags []string
		for i := range t.NumFields() {
			f := t.Field(i)
			fields, tags = append(fields, types.NewField(f.Pos(), f.Pkg(), f.Name(), in.Actual(f.Type()), f.Embedded())), append(tags, t.Tag(i))
		}
		return types.NewStruct(fields, tags)
	case *types.Interface:
		var methods []*types.Func
		for m := range t.Methods() {
			methods = append(methods, types.NewFunc(m.Pos(), m.Pkg(), m.Name(), in.Actual(m.Type()).(*types.Signature)))
		}
		return types.NewInterfaceType(methods, nil).Complete()
	case *types.Named:
		return in.named(t)
	}
	return t
}

// position returns the index in Args of a type parameter's argument.
func (in *Instance) position(p *types.TypeParam) int {
	if in.Declared != nil && p.Index() < in.Declared.TypeParams().Len() && in.Declared.TypeParams().At(p.Index()) == p {
		return in.Declared.RecvTypeParams().Len() + p.Index()
	}
	return p.Index()
}

func (in *Instance) tuple(old *types.Tuple) *types.Tuple {
	var vars []*types.Var
	for v := range old.Variables() {
		vars = append(vars, types.NewParam(v.Pos(), v.Pkg(), v.Name(), in.Actual(v.Type())))
	}
	return types.NewTuple(vars...)
}

// All applies Actual to a list of type arguments.
func (in *Instance) All(list *types.TypeList) (all []types.Type) {
	for t := range list.Types() {
		all = append(all, in.Actual(t))
	}
	return all
}

func (in *Instance) named(t *types.Named) types.Type {
	obj, args := t.Obj(), in.All(t.TypeArgs())
	if in.Body == nil || obj.Pkg() != in.Pkg || obj.Pos() < in.Body.Pos() || obj.Pos() > in.Body.End() {
		if args == nil {
			return t
		}
		instance, _ := types.Instantiate(nil, t.Origin(), args, false)
		return instance
	}
	key := in.Library.Key(t.Origin())
	for _, arg := range args {
		key += " " + in.Library.Key(arg)
	}
	if in.locals[key] == nil {
		name := obj.Name() + writer{}.arguments(slices.DeleteFunc([][]types.Type{in.Args, args}, func(list []types.Type) bool { return list == nil })...)
		if in.locals == nil {
			in.locals = map[string]*types.Named{}
		}
		local := types.NewNamed(types.NewTypeName(0, obj.Pkg(), name, nil), nil, nil)
		in.locals[key] = local
		local.SetUnderlying(in.Actual(t.Underlying()).Underlying())
	}
	return in.locals[key]
}
