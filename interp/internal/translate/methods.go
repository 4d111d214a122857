package translate

import (
	"go/ast"
	"go/types"

	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// methodCallee returns the method that a selector's name stands for, on a receiver of type recv.
// The type arguments of a generic method follow those of its receiver.
func (t *translator) methodCallee(recv types.Type, method *types.Func, name *ast.Ident) *code.Callee {
	var sig types.Type = method.Signature()
	own := t.All(t.Instances[name].TypeArgs)
	if len(own) > 0 {
		sig, _ = types.Instantiate(nil, sig, own, false)
	}
	callee := reify.Method(recv, method, sig.(*types.Signature))
	callee.TypeArgs = append(callee.TypeArgs, own...)
	return callee
}

// withoutTypeArguments returns the f of f[A] or f[A, B], and otherwise e itself.
func withoutTypeArguments(e ast.Expr) ast.Expr {
	switch e := e.(type) {
	case *ast.IndexExpr:
		return e.X
	case *ast.IndexListExpr:
		return e.X
	}
	return e
}
