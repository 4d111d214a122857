package replay

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
)

// call runs the graph that is argument i.
func (s *step) call(i int, inputs ...[]any) []any {
	s.Step()
	g, all := argument[*pt2.Graph](s, i, "a graph"), slices.Concat(inputs...)
	if len(all) != g.Inputs {
		s.fail("its graph takes %d values, and is given %d", g.Inputs, len(all))
	}
	return runGraph(g, all, s.runNodes)
}

// list returns operands. PyTorch saves an empty list, and one of numbers, by their own kinds.
func (s *step) list(i int) (items []any) {
	if i < len(s.args) {
		if numbers, ok := s.args[i].([]int); ok {
			for _, n := range numbers {
				items = append(items, n)
			}
			return items
		}
	}
	return argument[[]any](s, i, "a list")
}

// cond is (predicate, true graph, false graph, operands). With no values to choose by it
// runs both, which have no effects, so that the peak of memory is the worse one's.
func (s *step) cond() []any {
	switch holds, known := s.truth(argument[any](s, 0, "a condition")); {
	case !known:
		Release(s.call(2, s.list(3)))
	case !holds:
		return s.call(2, s.list(3))
	}
	return s.call(1, s.list(3))
}

// whileLoop is (condition graph, body graph, carried, others). With no values it goes round once.
func (s *step) whileLoop() []any {
	carried, others := slices.Clone(s.list(2)), s.list(3)
	for i, x := range carried {
		carried[i] = own(x)
	}
	defer func() { Release(carried) }()
	for known := true; known; {
		var holds bool
		holds, known = s.test(carried, others)
		if known && !holds {
			break
		}
		next := s.call(1, carried, others)
		Release(carried)
		carried = next
	}
	results := carried
	carried = nil
	return results
}

func (s *step) test(carried, others []any) (holds, known bool) {
	results := s.call(0, carried, others)
	defer Release(results)
	if len(results) != 1 {
		s.fail("its condition gives %d values", len(results))
	}
	return s.truth(results[0])
}

// mapped is (graph, mapped tensors, others).
func (s *step) mapped() []any { return s.along(nil, s.list(1), s.list(2)) }

// scan is (graph, carried, scanned tensors, others).
func (s *step) scan() []any { return s.along(s.list(1), s.list(2), s.list(3)) }

// along runs a graph on each row of some tensors. It returns what is carried from each
// row to the next, and then the graph's other results, stacked.
func (s *step) along(initial, tensors, others []any) []any {
	var first *dispatch.Handle
	if len(tensors) > 0 {
		first, _ = tensors[0].(*dispatch.Handle)
	}
	if first == nil || len(first.Type(s.Target).Dims) == 0 || first.Type(s.Target).Dims[0] == 0 {
		s.fail("it needs a tensor with at least one row")
	}
	var rows [][]any
	defer func() {
		for _, row := range rows {
			Release(row)
		}
	}()
	carried, n := initial, len(initial)
	for i := range first.Type(s.Target).Dims[0] {
		var slice []any
		for _, x := range tensors {
			slice = append(slice, s.Call("aten.select.int", x, 0, i)[0])
		}
		rows = append(rows, s.call(0, carried, slice, others))
		Release(slice)
		if i > 0 {
			Release(carried)
		}
		if len(rows[i]) < n {
			s.fail("its graph gives %d values, and carries %d", len(rows[i]), n)
		}
		carried = rows[i][:n]
	}
	results := slices.Clone(carried)
	clear(carried)
	for j := n; j < len(rows[0]); j++ {
		column := make([]any, len(rows))
		for i, row := range rows {
			column[i] = row[j]
		}
		results = append(results, s.Call("aten.stack", column)[0])
	}
	return results
}

// gradRegion is (enabled, graph, operands...). Enabling leaves the caller's NoGrad in force.
func (s *step) gradRegion() (results []any) {
	run := func() { results = s.call(1, s.args[min(2, len(s.args)):]) }
	if argument[bool](s, 0, "a bool") {
		run()
	} else {
		dispatch.NoGrad(run)
	}
	return results
}

// autocastRegion is (device, dtype, enabled, cached, graph, operands...).
func (s *step) autocastRegion() (results []any) {
	run := func() { results = s.call(4, s.args[min(5, len(s.args)):]) }
	device, enabled := argument[string](s, 0, "a device"), argument[bool](s, 2, "a bool")
	dtype, given := s.args[1].(ir.DType)
	switch {
	case !enabled:
		dtype = ir.Float32
	case device != s.Device: // and so it did nothing in PyTorch
		run()
		return results
	case !given && device == "cuda":
		dtype = ir.Float16
	case !given:
		dtype = ir.BFloat16
	}
	dispatch.Autocast(dtype, run)
	return results
}
