package lower

import (
	"reflect"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// shareSlots lets variables of one type that are never in use together be one variable,
// since yaegi allocates all of a function's on each call.
func shareSlots(r *rewriter) {
	type span struct{ first, last int }
	spans, order := map[*code.Var]*span{}, []*code.Var{}
	see := func(v *code.Var, i int) {
		if spans[v] == nil {
			spans[v], order = &span{first: i}, append(order, v)
		}
		spans[v].last = i
	}
	for _, v := range slices.Concat(r.Free, r.Params) {
		see(v, -1)
	}
	labels := places(r.old)
	// loopEnd gives, for each instruction that a later one jumps back to, the last that does.
	loopEnd := map[int]int{}
	for i, in := range r.old {
		in.Alive = nil
		for v := range variables(in) {
			see(v, i)
		}
		for _, v := range in.Out {
			see(v, i)
		}
		if jumps(in) && labels[in.Label] < i {
			loopEnd[labels[in.Label]] = i
		}
	}
	// What is set before a loop and read inside it is in use until the loop's end.
	ending := make([][]*code.Var, len(r.old))
	for _, v := range order {
		s := spans[v]
		for i := s.first + 1; len(loopEnd) > 0 && i <= s.last; i++ {
			s.last = max(s.last, loopEnd[i])
		}
		if s.last >= 0 {
			ending[s.last] = append(ending[s.last], v)
		}
	}
	slots, unused := map[*code.Var]*code.Var{}, map[reflect.Type][]*code.Var{}
	slot := func(v *code.Var) *code.Var {
		if slots[v] == nil {
			slots[v] = v
			if free := unused[r.twin(v.T)]; len(free) > 0 && spans[v].first >= 0 {
				slots[v], unused[r.twin(v.T)] = free[len(free)-1], free[:len(free)-1]
			}
		}
		return slots[v]
	}
	for i, in := range r.all {
		in.In, in.Out = slices.Clone(in.In), slices.Clone(in.Out)
		for j, value := range in.In {
			if v, ok := value.(*code.Var); ok {
				in.In[j] = slot(v)
			}
		}
		for j, v := range in.Out {
			in.Out[j] = slot(v)
		}
		r.emit(in)
		for _, v := range ending[i] {
			unused[r.twin(v.T)] = append(unused[r.twin(v.T)], slot(v))
		}
	}
}
