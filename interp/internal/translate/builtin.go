package translate

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
)

func (t *translator) builtinName(e *ast.CallExpr) string { return check.Named(e.Fun).Name }

// builtinArgs evaluates the arguments of a builtin that are values, as the types that it takes.
func (t *translator) builtinArgs(e *ast.CallExpr) (args []code.Value) {
	name, exprs := t.builtinName(e), e.Args
	if name == "Sizeof" || name == "Alignof" || name == "Offsetof" {
		return nil
	}
	if len(exprs) > 0 && t.Types[exprs[0]].IsType() {
		exprs = exprs[1:]
	}
	for i, x := range t.values(exprs...) {
		v := t.value(x)
		switch {
		case name == "make" || i == 1 && (name == "Add" || name == "Slice" || name == "String"):
			v = t.conversion(v, code.Int)
		case name == "panic":
			v = t.conversion(v, code.Any)
		case name == "min" || name == "max" || i == 0 && name == "append":
			v = t.conversion(v, t.TypeOf(e))
		case name == "delete" && i == 1:
			v = t.conversion(v, args[0].Type().Underlying().(*types.Map).Key())
		case name == "append" && !e.Ellipsis.IsValid():
			v = t.conversion(v, args[0].Type().Underlying().(*types.Slice).Elem())
		case isNil(v) && i > 0:
			v = zero(args[0].Type())
		case isNil(v):
			v = zero(code.Opaque)
		}
		args = append(args, v)
	}
	return args
}

// plainBuiltins are one instruction each.
var plainBuiltins = map[string]code.Op{
	"make": code.Make, "copy": code.Copy, "clear": code.Clear, "delete": code.Delete, "close": code.Close, "complex": code.Complex,
	"panic": code.Panic, "recover": code.Recover, "Add": code.Unsafe, "Slice": code.Unsafe, "String": code.Unsafe,
}

func (t *translator) builtin(e *ast.CallExpr, args []code.Value) []code.Value {
	name, typ := t.builtinName(e), t.TypeOf(e)
	t.at(e.Lparen)
	if plain, ok := plainBuiltins[name]; ok {
		return t.computeAll(code.TupleTypes(typ), op(plain, args...))
	}
	var result code.Value
	switch name {
	case "print", "println":
		t.do(code.Print, args...).Variant = name == "println"
		return nil
	case "len", "cap":
		result = t.size(args[0], name == "cap")
	case "new":
		if len(args) == 0 {
			result = t.compute(typ, op(code.New))
		} else {
			result = t.allocate(t.conversion(args[0], check.Pointee(typ)), typ)
		}
	case "append":
		result = t.append(args, e.Ellipsis.IsValid())
	case "min", "max":
		result = t.hold(args[0])
		for _, next := range args[1:] {
			result = t.compute(typ, &code.Instr{Op: code.Extreme, Token: map[string]token.Token{"min": token.LSS, "max": token.GTR}[name], In: []code.Value{result, next}})
		}
	case "real", "imag":
		result = t.computeAll([]types.Type{typ, typ}, op(code.Parts, args...))[slices.Index([]string{"real", "imag"}, name)]
	case "SliceData", "StringData":
		result = t.compute(typ, op(code.Cast, args...))
	default:
		result = &code.Const{T: typ, Value: constant.MakeInt64(t.layout(name, e.Args[0]))}
	}
	return []code.Value{result}
}

func (t *translator) size(x code.Value, capacity bool) code.Value {
	switch core := check.Pointee(x.Type()).Underlying().(type) {
	case *types.Array:
		return code.Integer(int(core.Len()))
	case *types.Map, *types.Chan:
		return t.compute(code.Int, &code.Instr{Op: code.Size, In: []code.Value{x}, Variant: capacity})
	}
	if capacity {
		return t.compute(code.Int, op(code.Cap, x))
	}
	return t.compute(code.Int, op(code.Len, x))
}

func (t *translator) append(args []code.Value, spread bool) code.Value {
	typ := args[0].Type()
	if !spread && len(args) > maxParts {
		var parts []part
		for key, v := range args[1:] {
			parts = append(parts, part{key, func() code.Value { return v }})
		}
		args, spread = []code.Value{args[0], t.literal(typ, len(parts), parts, false)}, true
	}
	if spread {
		return t.compute(typ, op(code.Extend, args...))
	}
	return t.compute(typ, op(code.Append, args...))
}

// layout gives unsafe's Sizeof, Alignof or Offsetof, which are no constants in generic code.
func (t *translator) layout(name string, arg ast.Expr) (bytes int64) {
	switch name {
	case "Sizeof":
		return check.Sizes.Sizeof(t.TypeOf(arg))
	case "Alignof":
		return check.Sizes.Alignof(t.TypeOf(arg))
	}
	sel := ast.Unparen(arg).(*ast.SelectorExpr)
	holder := check.Pointee(t.TypeOf(sel.X))
	for _, i := range t.Selections[sel].Index() {
		fields := slices.Collect(holder.Underlying().(*types.Struct).Fields())
		bytes, holder = bytes+check.Sizes.Offsetsof(fields)[i], fields[i].Type()
	}
	return bytes
}
