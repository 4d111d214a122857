package lower

import (
	"go/token"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/code"
)

// addMarks notes the line before whatever can fail or call, and looks for an interrupt.
//
// A loop does that each time round, which seldom stops code while it holds a lock. A function's
// start, and the return from compiled code, only heed one that has gone unheeded there.
func addMarks(r *rewriter) {
	labels, loops := places(r.old), map[*code.Label]bool{}
	for i, in := range r.old {
		if jumps(in) && labels[in.Label] < i {
			loops[in.Label] = true
		}
	}
	var marked source.Pos
	mark := func(in *code.Instr) {
		if in.Pos != marked && in.Pos.Line != 0 {
			marked = r.do(code.Mark).Pos
		}
	}
	for _, in := range r.all {
		if canFail(in) {
			mark(in)
		}
		r.emit(in)
		switch in.Op {
		case code.Place:
			marked = (source.Pos{})
			if loops[in.Label] {
				r.do(code.Poll)
			}
		case code.Call:
			if callee, ok := in.In[0].(*code.Callee); !ok || callee.Entity() == nil {
				r.do(code.Poll).Variant = true
			}
		}
	}
}

func canFail(in *code.Instr) bool {
	switch in.Op {
	case code.Place, code.Jump, code.If, code.Return, code.Move, code.Unary, code.Convert, code.Len, code.Cap, code.Push, code.Retain, code.Release, code.Box, code.Closure:
		return false
	case code.Binary:
		return in.Token == token.QUO || in.Token == token.REM
	case code.Load, code.Store, code.Addr:
		v, ok := in.In[0].(*code.Var)
		return in.Path[0].Kind == code.Deref && (ok && v.Holds == nil || isZero(in.In[0]))
	}
	return true
}
