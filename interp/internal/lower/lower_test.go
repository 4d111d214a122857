package lower

import (
	"go/types"
	"reflect"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/interp/internal/code"
)

func oneTwin(types.Type) reflect.Type { return reflect.TypeFor[int]() }

func build(write func(r *rewriter)) *code.Func {
	r := &rewriter{Func: new(code.Func), current: new(code.Instr)}
	write(r)
	return r.Func
}

func ops(f *code.Func) (all []code.Op) {
	for _, in := range f.Body {
		all = append(all, in.Op)
	}
	return all
}

func TestAVariableKeepsItsSlotUntilItsLoopEnds(t *testing.T) {
	f := build(func(r *rewriter) {
		before, top := r.compute(code.Int, code.Move, code.Integer(1)), new(code.Label)
		r.place(top)
		r.do(code.Print, before)
		r.do(code.Print, r.compute(code.Int, code.Move, code.Integer(2)))
		r.do(code.Print, r.compute(code.Int, code.Move, code.Integer(3)))
		r.do(code.Jump).Label = top
	})
	each(shareSlots)(f, oneTwin)
	if before, first, second := f.Body[0].Out[0], f.Body[3].Out[0], f.Body[5].Out[0]; first == before || second != first {
		t.Errorf("the slots are %p, %p and %p", before, first, second)
	}
}

func TestATensorIsReleasedOnTheBranchThatDoesNotUseIt(t *testing.T) {
	name := types.NewTypeName(0, types.NewPackage("github.com/gotpu/gotpu/tensorrt/tensor", "tensor"), "Tensor", nil)
	tensor := types.NewPointer(types.NewNamed(name, types.NewStruct(nil, nil), nil))
	f := build(func(r *rewriter) {
		made, skip := r.compute(tensor, code.Call, r.Temp(code.Signature(nil, []types.Type{tensor}))), new(code.Label)
		r.do(code.If, r.Temp(code.Bool)).Label = skip
		r.do(code.Return, made)
		r.place(skip)
		r.do(code.Return, &code.Const{T: tensor})
	})
	each(countReferences)(f, oneTwin)
	want := []code.Op{code.Call, code.If, code.Release, code.Jump, code.Place, code.Return, code.Place, code.Return}
	if got := ops(f); !slices.Equal(got, want) || !f.Body[1].Variant {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheVerifierRefusesAJumpOutOfAFunction(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("it was accepted")
		}
	}()
	Lower(build(func(r *rewriter) { r.do(code.Jump).Label = new(code.Label) }), oneTwin, true)
}
