package lower

import (
	"go/types"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// ownedLists returns the variables whose slice of tensors, as tensor.Call returns, goes nowhere else:
// each is set once, and is only indexed and measured. Its tensors can be released when it dies.
func ownedLists(body []*code.Instr) map[*code.Var]bool {
	sets, readers := map[*code.Var]int{}, map[*code.Var][]*code.Instr{}
	for _, in := range body {
		for _, v := range in.Out {
			sets[v]++
		}
		for v := range variables(in) {
			readers[v] = append(readers[v], in)
		}
	}
	owned := map[*code.Var]bool{}
	var keepsToItself func(v *code.Var) bool
	keepsToItself = func(v *code.Var) bool {
		switch all := readers[v]; {
		case sets[v] != 1:
		case len(all) == 1 && all[0].Op == code.Move:
			owned[v] = keepsToItself(all[0].Out[0])
		default:
			owned[v] = !slices.ContainsFunc(all, func(in *code.Instr) bool {
				return in.Op != code.Len && (in.Op != code.Load || len(in.Path) != 1) || in.In[0] != code.Value(v)
			})
		}
		return owned[v]
	}
	for _, in := range body {
		if in.Op == code.Call && len(in.Out) == 1 && makesList(in.In[0]) {
			keepsToItself(in.Out[0])
		}
	}
	return owned
}

// makesList reports whether a function returns new handles in a new slice. A compiled function may return its user's own.
func makesList(f code.Value) bool {
	callee, ok := f.(*code.Callee)
	if !ok || callee.Obj.Pkg() == nil || callee.Obj.Signature().Results().Len() != 1 {
		return false
	}
	signature := callee.Obj.Signature()
	list, ok := signature.Results().At(0).Type().(*types.Slice)
	name, _ := strings.CutPrefix(callee.Obj.Pkg().Path(), "github.com/gotpu/gotpu/tensorrt/")
	return ok && code.IsTensor(list.Elem()) && callee.Entity() == nil && (name == "tensor" || name == "model") &&
		(signature.Recv() == nil || !strings.HasSuffix(signature.Recv().Type().String(), ".Compiled"))
}
