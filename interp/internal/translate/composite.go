package translate

import (
	"go/ast"
	"go/constant"
	"go/types"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
)

// maxParts is how many of a literal's computed parts go into one instruction. A function's
// parameters are limited, and the rest are stored one by one.
const maxParts = 32

// A part is an element or a field of a literal.
type part struct {
	key   int
	value func() code.Value
}

// composite makes the value of a literal, or if typ is a pointer, its address.
func (t *translator) composite(e *ast.CompositeLit, typ types.Type) code.Value {
	core := check.Pointee(typ).Underlying()
	if m, ok := core.(*types.Map); ok {
		return t.mapLiteral(e, m, typ)
	}
	if fields, ok := core.(*types.Struct); ok {
		return t.structLiteral(typ, t.fieldValues(e, fields))
	}
	var parts []part
	key, length := 0, 0
	for _, item := range e.Elts {
		if pair, ok := item.(*ast.KeyValueExpr); ok {
			index, _ := constant.Int64Val(constant.ToInt(t.Types[pair.Key].Value))
			key, item = int(index), pair.Value
		}
		parts = append(parts, part{key, func() code.Value { return t.typed(item, core.(interface{ Elem() types.Type }).Elem()) }})
		key++
		length = max(length, key)
	}
	return t.literal(typ, length, parts, false)
}

// A fieldValue is an element of a struct's literal. Its path has more than one index if its key is
// a promoted field, as Go 1.27 allows. No embedded field on that path is a pointer.
type fieldValue struct {
	path  []int
	value ast.Expr
}

func (t *translator) fieldValues(e *ast.CompositeLit, fields *types.Struct) (all []fieldValue) {
	for i, item := range e.Elts {
		if pair, ok := item.(*ast.KeyValueExpr); ok {
			_, path, _ := types.LookupFieldOrMethod(fields, false, t.Package, pair.Key.(*ast.Ident).Name)
			all = append(all, fieldValue{path: path, value: pair.Value})
		} else if fields.Field(i).Name() != "_" {
			all = append(all, fieldValue{path: []int{i}, value: item})
		}
	}
	return all
}

// structLiteral makes a struct, or if typ is a pointer, its address. The fields that are promoted from one
// embedded struct become a literal of that struct. Their calls have been made already, in the source's order.
func (t *translator) structLiteral(typ types.Type, values []fieldValue) code.Value {
	fields := check.Pointee(typ).Underlying().(*types.Struct)
	var parts []part
	promoted := map[int][]fieldValue{}
	for _, v := range values {
		index := v.path[0]
		to := fields.Field(index).Type()
		if len(v.path) == 1 {
			parts = append(parts, part{key: index, value: func() code.Value { return t.typed(v.value, to) }})
			continue
		}
		if promoted[index] == nil {
			parts = append(parts, part{key: index, value: func() code.Value { return t.structLiteral(to, promoted[index]) }})
		}
		promoted[index] = append(promoted[index], fieldValue{path: v.path[1:], value: v.value})
	}
	return t.literal(typ, fields.NumFields(), parts, false)
}

func (t *translator) literal(typ types.Type, length int, parts []part, lent bool) code.Value {
	in := &code.Instr{Op: code.Literal, Constants: map[int]*code.Const{}, Lent: lent}
	var made code.Value
	finish := func() {
		in.Keys = append(in.Keys, length)
		if len(parts) == 0 && (code.Is[*types.Struct](typ) || code.Is[*types.Array](typ)) {
			made = zero(typ)
		} else {
			made = t.compute(typ, in)
		}
	}
	for _, p := range parts {
		v := p.value()
		if c, ok := v.(*code.Const); ok {
			in.Constants[p.key] = c
			continue
		}
		if made == nil && len(in.In) < maxParts {
			in.In, in.Keys = append(in.In, v), append(in.Keys, p.key)
			continue
		}
		if made == nil {
			finish()
		}
		if code.Is[*types.Struct](check.Pointee(typ)) {
			t.store(t.field(operand{base: made}, p.key), v)
		} else {
			t.store(t.element(operand{base: made}, code.Integer(p.key)), v)
		}
	}
	if made == nil {
		finish()
	}
	return made
}

func (t *translator) mapLiteral(e *ast.CompositeLit, m *types.Map, typ types.Type) code.Value {
	made := t.compute(check.Pointee(typ), op(code.Make, code.Integer(len(e.Elts))))
	for _, item := range e.Elts {
		pair := item.(*ast.KeyValueExpr)
		t.do(code.Update, made, t.typed(pair.Key, m.Key()), t.typed(pair.Value, m.Elem()))
	}
	if code.Is[*types.Pointer](typ) {
		return t.allocate(made, typ)
	}
	return made
}

// allocate returns a pointer to a copy of v.
func (t *translator) allocate(v code.Value, pointer types.Type) code.Value {
	p := t.compute(pointer, op(code.New))
	t.store(t.through(operand{base: p}), v)
	return p
}
