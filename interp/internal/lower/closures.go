package lower

import (
	"go/types"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// large is the size past which a value should not be in a slot of yaegi's, since it
// allocates every slot of a function on each call.
const large = 4 << 10

// moveVariablesToHeap gives each variable that is captured, or whose address is taken, a
// place of its own, and passes a closure pointers to just those that it uses. yaegi's own
// closures would keep the whole frame alive.
func moveVariablesToHeap(root *code.Func, twins Twins) {
	h := heap{onHeap: map[*code.Var]bool{}, free: map[*code.Func][]*code.Var{}}
	h.find(root, nil, twins)
	each(h.rewrite)(root, twins)
}

type heap struct {
	onHeap map[*code.Var]bool
	free   map[*code.Func][]*code.Var
}

func (h heap) find(f *code.Func, around []*code.Func, twins Twins) {
	around = append(around, f)
	use := func(value code.Value) {
		switch v := value.(type) {
		case *code.Var:
			for _, g := range around[slices.Index(around, v.Owner)+1:] {
				h.onHeap[v], v.Escapes = true, v.Escapes || !g.Transient
				if !slices.Contains(h.free[g], v) {
					h.free[g] = append(h.free[g], v)
				}
			}
		case *code.Global:
			if v.Entity != nil && slices.ContainsFunc(around[1:], func(g *code.Func) bool { return !g.Transient }) {
				v.Entity.Captured = true
			}
		}
	}
	for _, in := range f.Body {
		for _, v := range in.In {
			if in.Op != code.Renew {
				use(v)
			}
		}
		for _, v := range in.Out {
			use(v)
		}
		switch {
		case in.Func != nil:
			h.find(in.Func, around, twins)
		case in.Op == code.Addr && !code.Indirect(in.In[0].Type(), in.Path):
			v := in.In[0].(*code.Var)
			h.onHeap[v], v.Escapes = true, true
		case in.Op == code.Declare && twins(in.Out[0].T).Size() > large:
			h.onHeap[in.Out[0]] = true
		}
	}
}

func (h heap) rewrite(r *rewriter) {
	pointers := map[*code.Var]*code.Var{}
	pointer := func(v *code.Var) *code.Var {
		if pointers[v] == nil {
			pointers[v] = &code.Var{T: types.NewPointer(v.T), Owner: r.Func, Named: true, Holds: v}
		}
		return pointers[v]
	}
	allocate := func(v *code.Var, value code.Value) {
		r.do(code.New).Out = []*code.Var{pointer(v)}
		if !isZero(value) {
			r.store(pointer(v), value)
		}
	}
	for _, v := range h.free[r.Func] {
		r.Free = append(r.Free, pointer(v))
	}
	for i, v := range r.Params {
		if h.onHeap[v] {
			r.Params[i] = &code.Var{T: v.T, Owner: r.Func, Named: true}
			allocate(v, r.Params[i])
		}
	}
	// A closure's variables must last until the call that it was made for returns.
	lasting := map[code.Value][]*code.Var{}
	for _, in := range r.all {
		if in.Op == code.Renew {
			if v := in.In[0].(*code.Var); v.Escapes {
				allocate(v, r.load(pointer(v)))
			}
			continue
		}
		for i, value := range in.In {
			in.Alive = append(in.Alive, lasting[value]...)
			v, _ := value.(*code.Var)
			if !h.onHeap[v] {
				continue
			}
			if i == 0 && (in.Op == code.Addr || in.Path != nil) && !code.Indirect(v.T, in.Path) {
				in.In[0], in.Path = pointer(v), append(deref(pointer(v)), in.Path...)
			} else {
				in.In[i] = r.load(pointer(v))
			}
		}
		if in.Op == code.Closure {
			for _, v := range h.free[in.Func] {
				in.In, lasting[in.Out[0]] = append(in.In, pointer(v)), append(lasting[in.Out[0]], pointer(v))
			}
		}
		switch declares := in.Op == code.Declare; {
		case declares && h.onHeap[in.Out[0]]:
			allocate(in.Out[0], in.In[0])
		case declares:
			r.move(in.Out[0], in.In[0])
		case in.Op == code.Move && h.onHeap[in.Out[0]] && in.Out[0].Named:
			r.store(pointer(in.Out[0]), in.In[0])
		default:
			r.emit(in)
			for i, v := range in.Out {
				if h.onHeap[v] { // a temporary, which this is the one definition of
					in.Out[i] = r.Temp(v.T)
					allocate(v, in.Out[i])
				}
			}
		}
	}
}
