package replay

import "github.com/gotpu/gotpu/dispatch"

// groupedProduct is the matmul of a mixture of experts: (rows, a matrix for each group, where
// each group's rows end). It reads the ends on the host. With no values it shares the rows
// out evenly, which costs the same arithmetic.
func (s *step) groupedProduct() []any {
	s.tensor(1)
	named, _ := s.args[len(s.args)-1].(dispatch.Keywords)
	if named != nil {
		s.args = s.args[:len(s.args)-1]
	}
	// What follows the ends is a bias and a dtype, which PyTorch itself hardly supports.
	s.args = append(s.args, nil)
	if offsets := named["offs"]; offsets != nil && len(s.args) == 3 {
		s.args[2] = offsets
	}
	rows, matrices, offsets := s.tensor(0), s.tensor(1), s.tensor(2)
	x, w, o := rows.Type(s.Target), matrices.Type(s.Target), offsets.Type(s.Target)
	plain := len(x.Dims) == 2 && len(w.Dims) == 3 && len(o.Dims) == 1 && o.Dims[0] == w.Dims[0] && w.Dims[0] > 0 && w.Dims[0] <= maxGroups
	for _, other := range append([]any{named["bias"], named["out_dtype"]}, s.args[3:]...) {
		plain = plain && other == nil
	}
	if !plain {
		s.fail("only rows, a matrix for each of up to %d groups, and their ends are supported, with no bias or dtype; not %v, %v and %v", maxGroups, x, w, o)
	}
	var held, parts []any
	defer func() { Release(held) }()
	hold := func(all []*dispatch.Handle) []*dispatch.Handle {
		for _, h := range all {
			held = append(held, h)
		}
		return all
	}
	// Splitting and unbinding have one gradient for the whole, where slices would each have one.
	sizes, each := s.groupSizes(offsets, x.Dims[0], w.Dims[0]), hold(s.Call("aten.unbind.int", matrices))
	for i, group := range hold(s.Call("aten.split_with_sizes", rows, sizes)) {
		if i == len(each) {
			parts = append(parts, hold(s.Call("aten.new_zeros", rows, []int{sizes[i], w.Dims[2]}))[0])
		} else if sizes[i] > 0 {
			parts = append(parts, hold(s.Call("aten.mm", group, each[i]))[0])
		}
	}
	return []any{s.Call("aten.cat", parts)[0]}
}

const maxGroups = 1 << 16

// groupSizes has one more at the end, for the rows that are in no group.
func (s *step) groupSizes(offsets *dispatch.Handle, rows, groups int) (sizes []int) {
	ends := make([]int64, groups)
	for i := range ends {
		ends[i] = int64(rows * (i + 1) / groups)
	}
	if !s.Dry {
		offsets.Read(s.Target, 8, func(l dispatch.Layout, storage []byte) { ends = dispatch.Decode[int64](l, storage) })
	}
	start := 0
	for _, end := range append(ends, int64(rows)) {
		if int(end) < start {
			s.fail("the ends of the groups must rise from 0 to at most %d", rows)
		}
		sizes, start = append(sizes, int(end)-start), int(end)
	}
	return sizes
}
