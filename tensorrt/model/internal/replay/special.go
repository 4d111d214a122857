package replay

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
)

// special has the targets that are not simply ops of the table.
var special map[string]func(s *step) []any

func init() {
	nothing := func(*step) []any { return nil }
	special = map[string]func(s *step) []any{
		"higher_order.cond":                       (*step).cond,
		"higher_order.while_loop":                 (*step).whileLoop,
		"higher_order.map_impl":                   (*step).mapped,
		"higher_order.scan":                       (*step).scan,
		"higher_order.wrap_with_set_grad_enabled": (*step).gradRegion,
		"higher_order.wrap_with_autocast":         (*step).autocastRegion,

		// Sizes are known on the host, so asking for one launches nothing.
		"aten.sym_size.int":   func(s *step) []any { dims := s.dims(); return []any{dims[s.dimension(len(dims))]} },
		"aten.sym_numel":      func(s *step) []any { return []any{ir.Count(s.dims())} },
		"aten.sym_stride.int": func(s *step) []any { all := s.recordedStrides(); return []any{all[s.dimension(len(all))]} },

		"aten._assert_scalar":    (*step).assert,
		"aten._assert_async":     (*step).assert,
		"aten._assert_async.msg": (*step).assert,
		// These are hints for tracing. The first would also forbid a caller's Autocast.
		"aten._assert_tensor_metadata":      nothing,
		"aten.sym_constrain_range":          nothing,
		"aten.sym_constrain_range_for_size": nothing,

		// The results of ops are row-major here, where PyTorch's often follow their operands'
		// strides. So a view that was possible there may need a copy, and strides must be restored.
		"aten.view":       func(s *step) []any { return s.view("aten.reshape") },
		"aten.view_as":    func(s *step) []any { return s.view("aten.reshape_as") },
		"aten.as_strided": (*step).asStrided,
		"aten.empty_permuted": func(s *step) []any {
			s.args = slices.Delete(s.args, min(1, len(s.args)), min(2, len(s.args)))
			return s.op("aten.empty.memory_format")
		},

		// transformers has an op of its own for the dtypes that PyTorch cannot trace.
		"transformers.grouped_mm_fallback": func(s *step) []any { return s.op("aten._grouped_mm") },
	}
	for name, op := range synonyms {
		op = "aten." + op
		special["aten."+name] = func(s *step) []any { return s.op(op) }
	}
}

// view fails rather than copy if it is written through, since the write would be lost.
func (s *step) view(orCopy string) []any {
	if s.Written {
		return s.op(s.Target)
	}
	return s.op(orCopy)
}

func (s *step) dims() []int { return s.tensor(0).Type(s.Target).Dims }

func (s *step) dimension(rank int) int {
	d := argument[int](s, 1, "a dimension")
	if d < -rank || d >= rank {
		s.fail("there is no dimension %d of %d", d, rank)
	}
	return (d + rank) % rank
}

// truth is that of a number, or of a tensor's one element.
func (s *step) truth(x any) (holds, known bool) {
	if h, ok := x.(*dispatch.Handle); ok {
		x = s.Number(h)
	}
	if hasUnknown(x) {
		return false, false
	}
	if !pt2.IsNumber(x) {
		s.fail("its condition is neither a number nor a tensor")
	}
	return pt2.Truth(x), true
}

func (s *step) assert() []any {
	if holds, known := s.truth(argument[any](s, 0, "a condition")); known && !holds {
		message, _ := s.args[len(s.args)-1].(string)
		s.fail("%s", cmp.Or(message, "an assertion failed"))
	}
	return nil
}

// recordedStrides falls back on the tensor's own where PyTorch's depend on values.
func (s *step) recordedStrides() []int {
	strides := s.tensor(0).Strides(s.Target)
	if len(s.Strides) != len(strides) {
		return strides
	}
	for d, recorded := range s.Strides {
		if n, known := recorded.Value(s.Symbols); known {
			strides[d] = n
		}
	}
	return strides
}

func (s *step) asStrided() []any {
	dims, want := s.dims(), s.recordedStrides()
	matches := func(x *dispatch.Handle) bool {
		for d, stride := range x.Strides(s.Target) {
			if dims[d] > 1 && stride != want[d] {
				return false
			}
		}
		return true
	}
	if matches(s.tensor(0)) {
		return s.op(s.Target)
	}
	order, back := make([]int, len(dims)), make([]int, len(dims))
	for d := range order {
		order[d] = d
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(want[b], want[a]) })
	for place, d := range order {
		back[d] = place
	}
	sorted := s.Call("aten.permute", s.tensor(0), order)[0]
	defer sorted.Release()
	dense := s.Call("aten.clone", sorted)[0]
	defer dense.Release()
	restored := s.Call("aten.permute", dense, back)[0]
	defer restored.Release()
	if !matches(restored) {
		s.fail("it relies on the strides %v, which its operand had in PyTorch; call contiguous() on that before exporting", want)
	}
	s.args[0] = restored
	return s.op(s.Target)
}
