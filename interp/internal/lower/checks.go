package lower

import (
	"go/token"
	"go/types"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// longString is the length past which a string is only made longer if there is room.
const longString = 16 << 20

// addChecks makes the tests that reflection makes in other words, or not at all. A nil
// pointer and a zero divisor need none.
func addChecks(r *rewriter) {
	for _, in := range r.all {
		if in.Path != nil {
			r.checkIndices(in)
		}
		if in.Op == code.Binary && (in.Token == token.SHL || in.Token == token.SHR) && !code.Has(in.In[1].Type(), types.IsUnsigned) {
			r.guard(code.BadShift, in.In[1], token.LSS, &code.Const{T: in.In[1].Type()})
		}
		r.emit(in)
		if in.Op == code.Binary && in.Token == token.ADD && code.Has(in.Out[0].T, types.IsString) && isVar(in.In[0]) && isVar(in.In[1]) {
			r.guard(code.Reserve, r.compute(code.Int, code.Len, in.Out[0]), token.GTR, code.Integer(longString))
		}
	}
}

func (r *rewriter) checkIndices(in *code.Instr) {
	container, indices := in.In[0].Type(), in.In[1:]
	for _, step := range in.Path {
		if step.Kind == code.Index {
			var length code.Value
			if array, ok := container.Underlying().(*types.Array); ok {
				length = code.Integer(int(array.Len()))
			} else {
				length = r.compute(code.Int, code.Len, in.In[0])
			}
			if isVar(indices[0]) {
				r.guard(code.BadIndex, indices[0], token.LSS, code.Integer(0), length)
				r.Body[len(r.Body)-1].Variant = step.Unsigned
			}
			if isVar(indices[0]) || isVar(length) {
				r.guard(code.BadIndex, indices[0], token.GEQ, length, length)
			}
			indices = indices[1:]
		}
		container = step.T
	}
}
