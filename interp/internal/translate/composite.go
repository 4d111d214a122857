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
	var parts []part
	key, length := 0, 0
	for _, item := range e.Elts {
		fields, isStruct := core.(*types.Struct)
		if pair, ok := item.(*ast.KeyValueExpr); ok && isStruct {
			id := pair.Key.(*ast.Ident)
			_, path, _ := types.LookupFieldOrMethod(core, false, t.Package, id.Name)
			key, item = path[0], pair.Value
		} else if ok {
			index, _ := constant.Int64Val(constant.ToInt(t.Types[pair.Key].Value))
			key, item = int(index), pair.Value
		}
		switch {
		case !isStruct:
			parts = append(parts, part{key, func() code.Value { return t.typed(item, core.(interface{ Elem() types.Type }).Elem()) }})
		case fields.Field(key).Name() != "_":
			to := fields.Field(key).Type()
			parts = append(parts, part{key, func() code.Value { return t.typed(item, to) }})
		}
		key++
		length = max(length, key)
	}
	return t.literal(typ, length, parts, false)
}

func (t *translator) literal(typ types.Type, length int, parts []part, lent bool) code.Value {
	in := &code.Instr{Op: code.Literal, Constants: map[int]*code.Const{}, Lent: lent}
	var made code.Value
	finish := func() {
		if in.Keys = append(in.Keys, length); len(parts) == 0 && (code.Is[*types.Struct](typ) || code.Is[*types.Array](typ)) {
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
