package lower

import (
	"go/token"
	"go/types"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// expandIterations turns a loop over a function into a call with a closure. A variable holds
// the loop's state. When the body jumps out, that says where to, and the body returns false.
func expandIterations(r *rewriter) {
	for _, in := range r.all {
		if in.Op != code.Iterate {
			r.emit(in)
			continue
		}
		state := &code.Var{T: code.Int, Owner: r.Func, Named: true}
		r.do(code.Declare, code.Integer(code.Ready)).Out = []*code.Var{state}
		body := &rewriter{Func: in.Func, old: in.Func.Body, current: in}
		exits := body.yield(state)
		closure := r.compute(in.In[0].Type().Underlying().(*types.Signature).Params().At(0).Type(), code.Closure)
		r.Body[len(r.Body)-1].Func = in.Func
		r.do(code.Call, in.In[0], closure)
		last := r.compute(code.Int, code.Move, state)
		r.move(state, code.Integer(code.Finished))
		r.guard(code.BadYield, last, token.EQL, code.Integer(code.InBody), code.Integer(code.Swallowed))
		for i, exit := range exits {
			r.emit(&code.Instr{Op: code.If, In: []code.Value{last, code.Integer(code.Left + i)}, Token: token.EQL, Label: exit})
		}
	}
}

// yield finishes a loop's body, and returns the labels outside it that it jumps to.
func (r *rewriter) yield(state *code.Var) (exits []*code.Label) {
	leave := func(next int) {
		r.move(state, code.Integer(next))
		r.do(code.Return, code.Boolean(next == code.Ready))
	}
	r.Body = nil
	r.guard(code.BadYield, state, token.NEQ, code.Integer(code.Ready), state)
	r.move(state, code.Integer(code.InBody))
	stubs := map[*code.Label]*code.Label{}
	for _, in := range r.all {
		r.emit(in)
		if in.Label == nil || in.Label.Owner == r.Func {
			continue
		}
		if stubs[in.Label] == nil {
			stubs[in.Label], exits = &code.Label{Owner: r.Func}, append(exits, in.Label)
		}
		in.Label = stubs[in.Label]
	}
	leave(code.Ready)
	for i, exit := range exits {
		r.place(stubs[exit])
		leave(code.Left + i)
	}
	return exits
}

// guard emits an instruction that runs if x and y compare so, with those and more as inputs.
func (r *rewriter) guard(op code.Op, x code.Value, comparison token.Token, y code.Value, more ...code.Value) {
	r.emit(&code.Instr{Op: op, In: append([]code.Value{x, y}, more...), Token: comparison, Guard: true})
}
