package lower

import (
	"go/token"
	"go/types"
	"reflect"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// chooseHooks hands to hooks the operations that yaegi cannot do, does wrongly, or would
// need a large slot for. It also keeps yaegi from folding constants, at which it errs.
func chooseHooks(r *rewriter) {
	for _, in := range r.all {
		switch in.Op {
		case code.Convert:
			in.Op = conversion(r.twin(in.In[0].Type()), r.twin(in.Out[0].T))
		case code.Append:
			// Small elements fill memory slowly enough to be caught at it. yaegi spreads a slice.
			if element := r.twin(in.In[0].Type()).Elem(); len(in.In) == 2 && element.Size()-1 < 64 && element.Kind() != reflect.Slice && element.Kind() != reflect.Array {
				in.Op = code.Push
			}
		case code.Box:
			boxConstant(in)
		case code.Binary:
			r.comparison(in)
		case code.Load, code.Store, code.Addr:
			r.access(in)
		}
		computes := in.Guard || slices.Contains([]code.Op{code.Unary, code.Binary, code.Convert, code.If, code.Len, code.Cap}, in.Op)
		if computes && !slices.ContainsFunc(in.In[:min(2, len(in.In))], isVar) {
			in.In[0] = r.compute(in.In[0].Type(), code.Move, in.In[0])
		}
		r.emit(in)
	}
}

// boxConstant saves a call each time that a number is an op's operand.
func boxConstant(in *code.Instr) {
	c, ok := in.In[0].(*code.Const)
	if !ok || c.Value == nil {
		return
	}
	if _, basic := types.Unalias(c.T).(*types.Basic); basic { // so the interface has no methods
		in.Op, in.In[0] = code.Move, &code.Const{T: in.Out[0].T, Value: c.Value, Boxed: c.T}
	}
}

func conversion(from, to reflect.Type) code.Op {
	isFloat := func(t reflect.Type) bool { return t.Kind() == reflect.Float32 || t.Kind() == reflect.Float64 }
	switch {
	case from == to:
		return code.Move
	case from.Kind() == reflect.Slice && (to.Kind() == reflect.Array || to.Kind() == reflect.Pointer):
		return code.Recast
	case from.Kind() == to.Kind() || from.Kind() == reflect.UnsafePointer || to.Kind() == reflect.UnsafePointer:
		return code.Cast
	case from.Kind() == reflect.String && to.Elem().Kind() == reflect.Int32, // the capacity
		isFloat(from) && !isFloat(to) && to.Kind() != reflect.Int && to.Kind() != reflect.Int64, // what is out of range
		!isFloat(from) && from.Size() == 8 && to.Kind() == reflect.Float32:                      // rounding twice
		return code.Recast
	}
	return code.Convert
}

func (r *rewriter) comparison(in *code.Instr) {
	t := in.In[0].Type()
	switch {
	case in.Token != token.EQL && in.Token != token.NEQ:
	case types.IsInterface(t) && (isZero(in.In[0]) || isZero(in.In[1])):
		if isZero(in.In[0]) {
			in.In[0] = in.In[1]
		}
		word := types.Typ[types.Uintptr]
		in.In = []code.Value{r.compute(word, code.Load, in.In[0]), &code.Const{T: word}}
		r.Body[len(r.Body)-1].Path = []code.Step{{Kind: code.Field, Field: tableField, T: word}}
	case types.IsInterface(t) || code.Is[*types.Struct](t) || code.Is[*types.Array](t):
		in.Op = code.Equal
	case isZero(in.In[0]):
		in.In[0], in.In[1] = in.In[1], in.In[0]
	}
}

// tableField stands for the word of an interface that is 0 when it is nil.
const tableField = -1

func (r *rewriter) access(in *code.Instr) {
	last := len(in.Path) - 1
	passes := func(i int) bool { // reports whether a step's result gets a slot, and is not wanted
		return (i < last || in.Op == code.Addr) && (i > 0 || in.Path[0].Kind != code.Deref) && r.twin(in.Path[i].T).Size() > large
	}
	if in.Op == code.Addr && last == 0 && in.Path[0].Kind == code.Deref {
		if v, ok := in.In[0].(*code.Var); !ok && !isZero(in.In[0]) || ok && v.Holds != nil { // it cannot be nil
			in.Op, in.Path = code.Move, nil
		} else {
			in.Op = code.Offset
		}
		return
	}
	throughArray := last > 0 && in.Path[0].Kind == code.Deref && in.Path[1].Kind == code.Index
	for i := range in.Path {
		if in.Op == code.Addr && (passes(i) || throughArray) { // yaegi refuses &p[i]
			in.Op = code.Offset
			return
		}
		if !passes(i) || !code.Indirect(in.In[0].Type(), in.Path) {
			continue
		}
		inputs := len(in.In)
		if in.Op == code.Store {
			inputs--
		}
		pointer := r.compute(types.NewPointer(in.Path[last].T), code.Offset, in.In[:inputs]...)
		r.Body[len(r.Body)-1].Path = in.Path
		in.In, in.Path = append([]code.Value{pointer}, in.In[inputs:]...), deref(pointer)
		return
	}
	// yaegi indexes through a pointer only if it has seen that type written with a star.
	if throughArray && !isVar(in.In[0]) {
		in.In[0] = r.compute(in.In[0].Type(), code.Move, in.In[0])
	}
}
