package link

import (
	"go/ast"
	"go/token"
	"go/types"
	"reflect"

	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
)

// mentionsOfLiteral is mentions for a function literal. It returns nil if f is nil.
func (l *Linker) mentionsOfLiteral(f *code.Func) func() []walk.Variable {
	if f == nil {
		return nil
	}
	var named []types.Object
	f.Walk(func(inner *code.Func) {
		for _, in := range inner.Body {
			for _, v := range in.In {
				switch v := v.(type) {
				case *code.Global:
					named = append(named, v.Obj)
				case *code.Callee:
					named = append(named, v.Obj)
				}
			}
		}
	})
	return l.mentions(named...)
}

// mentions returns a function that lists the top-level variables among some objects, and those that the
// functions among them use, directly or through other functions. It follows their present declarations.
func (l *Linker) mentions(named ...types.Object) func() []walk.Variable {
	return func() (variables []walk.Variable) {
		l.Types.Lock()
		defer l.Types.Unlock()
		seen := map[*check.Entity]bool{}
		var visit func(types.Object)
		visit = func(obj types.Object) {
			e := check.EntityOf(obj)
			if e == nil || seen[e] {
				return
			}
			seen[e] = true
			if pointer, linked := e.Linked.(reflect.Value); linked && e.Kind == token.VAR {
				typed := forge.As(pointer, l.Types.Real(types.NewPointer(obj.Type())))
				variables = append(variables, walk.Variable{Name: e.Name, Value: typed.Interface()})
			}
			if e.Func == nil {
				return
			}
			for n := range ast.Preorder(e.Func.Decl) {
				if id, ok := n.(*ast.Ident); ok && e.Func.Unit.Uses[id] != nil {
					visit(e.Func.Unit.Uses[id])
				}
			}
		}
		for _, obj := range named {
			visit(obj)
		}
		return variables
	}
}
