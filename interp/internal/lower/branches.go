package lower

import (
	"go/token"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// fuseBranches saves the interpreter steps. A comparison that only decides a jump becomes
// part of it, a result that is only moved goes straight to its variable, and a jump to the
// next instruction goes, as do labels that nothing jumps to.
func fuseBranches(r *rewriter) {
	reads := map[*code.Var]int{}
	// Labels in a row become the first of them.
	first, used := map[*code.Label]*code.Label{}, map[*code.Label]bool{}
	for i, in := range r.old {
		// From here on a variable may stand for one of another type with the same twin.
		in.Types = append(code.Types(in.In), code.Types(in.Out)...)
		for v := range variables(in) {
			reads[v]++
		}
		if in.Op == code.Place && i > 0 && r.old[i-1].Op == code.Place {
			first[in.Label] = first[r.old[i-1].Label]
		} else if in.Op == code.Place {
			first[in.Label] = in.Label
		}
	}
	r.old = slices.DeleteFunc(r.old, func(in *code.Instr) bool { return in.Op == code.Place && first[in.Label] != in.Label })
	for i, in := range r.old {
		if jumps(in) {
			in.Label = first[in.Label]
			used[in.Label] = used[in.Label] || !fallsThrough(r.old[i:])
		}
	}
	for i, in := range r.all {
		var before *code.Instr
		if n := len(r.Body); n > 0 && len(in.In) == 1 && len(r.Body[n-1].Out) == 1 {
			if v := r.Body[n-1].Out[0]; in.In[0] == v && !v.Named && reads[v] == 1 {
				before = r.Body[n-1]
			}
		}
		switch {
		case before != nil && in.Op == code.If && before.Op == code.Binary && before.Token.Precedence() == token.EQL.Precedence():
			in.In, in.Token = before.In, before.Token
			r.Body[len(r.Body)-1] = in
		case before != nil && in.Op == code.Move:
			before.Out = in.Out
		case fallsThrough(r.old[i:]) || in.Op == code.Place && !used[in.Label]:
		default:
			r.emit(in)
		}
	}
}

func fallsThrough(rest []*code.Instr) bool {
	return rest[0].Op == code.Jump && len(rest) > 1 && rest[1].Op == code.Place && rest[1].Label == rest[0].Label
}
