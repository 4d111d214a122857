package core

// A view of a view of a view would be a list of steps that grows with each turn of a loop, and whose
// shapes in between would make every reader's graph a new one. So the list is folded as it is made.
//
// Slices, selections, permutations, reshapes and expansions all place their elements by an offset and
// strides. Folding finds that layout for a run of such steps, as if its first operand were stored
// densely, and then writes the layout anew in a standard form: slices, a reshape, a permutation and an
// expansion. The length of that form depends on the rank alone, and only where its slices start depends
// on the offset. Any other step, such as a diagonal or the decoding of a packed weight, ends a run.
//
// A list is left as it is unless folding gains something, since the user's own steps suit a sharding or a
// bound best.

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// maxShardedSteps is the longest run on a mesh that is not folded, if folding would reshape the
// source. A reshape can make the devices gather it.
const maxShardedSteps = 8

// Extended returns the path from source with one more step, folded where that gains. It leaves the first
// keep steps as they are, and never returns an empty path.
func (ctx *Context) Extended(source ir.Type, path []View, next View, keep int, sharded bool) []View {
	path = append(slices.Clip(path), next)
	first := len(path)
	for first > keep && ctx.mayFold(&path[first-1]) {
		first--
	}
	for ; mayShorten(path[first:]); first++ {
		from, run := source, path[first:]
		if first > 0 {
			from = path[first-1].Type
		}
		folded, ok := StepsTo(from, layoutAfter(shape.Dense(from), run))
		if !ok {
			continue
		}
		gains := len(folded) < len(run) || CountSlices(folded) < CountSlices(run)
		if !gains || sharded && len(run) <= maxShardedSteps && !slicesInPlace(folded) {
			break
		}
		folded[len(folded)-1].Layout = next.Layout
		return slices.Concat(path[:first], folded)
	}
	return path
}

func (ctx *Context) mayFold(v *View) bool {
	startVaries := ctx.Tracer != nil && v.Window != nil && v.Window.varies
	return v.Over != nil && !startVaries
}

// mayShorten reports whether the last step of a run is like an earlier one, or slices what was expanded.
func mayShorten(run []View) bool {
	if len(run) < 2 {
		return false
	}
	last := run[len(run)-1]
	return slices.ContainsFunc(run[:len(run)-1], func(v View) bool {
		return v.Op == last.Op || last.Window != nil && (v.Window != nil || v.Op == "expand")
	})
}

// CountSlices counts the steps of a path that are slices.
func CountSlices(path []View) (count int) {
	for _, v := range path {
		if v.Window != nil {
			count++
		}
	}
	return count
}

// slicesInPlace reports whether all of a path's slices are along the dimensions of its source.
func slicesInPlace(path []View) bool {
	leading := slices.IndexFunc(path, func(v View) bool { return v.Window == nil })
	return leading < 0 || CountSlices(path[leading:]) == 0
}

// layoutAfter takes some steps from a layout. The result has no strides if one of them would need a copy.
func layoutAfter(l shape.Layout, path []View) shape.Layout {
	for _, v := range path {
		l = v.Over(l).Layout
		if l.Strides == nil && len(l.Dims) > 0 {
			break
		}
	}
	return l
}

// A progression is count places that lie stride apart.
type progression struct{ count, stride int }

// StepsTo returns the standard form of the steps from a dense source to a layout within it: at least one.
// It reports false if it finds none.
func StepsTo(source ir.Type, to shape.Layout) ([]View, bool) {
	if len(to.Strides) != len(to.Dims) {
		return nil, false
	}
	b := pathBuilder{at: shape.Dense(source)}
	if ir.Count(to.Dims) == 0 {
		if ir.Count(source.Dims) > 0 {
			b.reshape([]int{ir.Count(source.Dims)})
			b.slice(0, 0, 0, 1)
		}
		b.reshape(to.Dims)
		return b.finish(), true
	}

	// The dimensions that move through the source are sorted by stride. The others stay where they are.
	distinct, moving := slices.Clone(to.Dims), []int(nil)
	for d, n := range to.Dims {
		if n > 1 && to.Strides[d] > 0 {
			moving = append(moving, d)
		} else {
			distinct[d] = 1
		}
	}
	sorted, order := slices.Clone(moving), shape.Range(0, len(to.Dims))
	slices.SortFunc(sorted, func(a, b int) int { return cmp.Compare(to.Strides[b], to.Strides[a]) })
	var runs []progression
	for i, d := range sorted {
		order[moving[i]] = d
		next := progression{count: to.Dims[d], stride: to.Strides[d]}
		if last := len(runs) - 1; last >= 0 && runs[last].stride == next.count*next.stride {
			next.count *= runs[last].count
			runs = runs[:last]
		}
		runs = append(runs, next)
	}

	if !b.sliceInPlace(to.First, runs) && !b.sliceFlattened(to.First, runs) {
		return nil, false
	}
	b.reshape(ir.Pick(distinct, order))
	b.permute(shape.Inverse(order))
	b.expand(to.Dims)
	return b.finish(), true
}

// A pathBuilder collects steps, but for those that change nothing.
type pathBuilder struct {
	at   shape.Layout
	path []View
}

func (b *pathBuilder) add(v View, name string, args ...any) {
	v.Op, v.Args = name, args
	b.at = v.Layout
	b.path = append(b.path, v)
}

func (b *pathBuilder) slice(dim, start, count, step int) {
	if count != b.at.Dims[dim] {
		b.add(Sliced(b.at, dim, start, count, step), "slice.Tensor", dim, start, start+ir.Span(count, step), step)
	}
}

// reshape starts from a dense layout again, since only the last step's layout is ever used.
func (b *pathBuilder) reshape(dims []int) {
	if !slices.Equal(b.at.Dims, dims) {
		b.add(Reshaped(shape.Dense(b.at.Type), dims), "view", dims)
	}
}

func (b *pathBuilder) permute(order []int) {
	if !slices.IsSorted(order) {
		b.add(Permuted(b.at, order), "permute", order)
	}
}

func (b *pathBuilder) expand(dims []int) {
	if !slices.Equal(b.at.Dims, dims) {
		b.add(Expanded(b.at, dims), "expand", dims, false)
	}
}

func (b *pathBuilder) finish() []View {
	if len(b.path) == 0 {
		b.add(Reshaped(b.at, b.at.Dims), "view", b.at.Dims)
	}
	return b.path
}

// sliceInPlace picks the places that some progressions give, from first on, by slicing the source along its
// own dimensions. The progressions are nested, outermost first. If that is not possible, it adds no step.
func (b *pathBuilder) sliceInPlace(first int, runs []progression) bool {
	source, runs := b.at, slices.Clone(runs)
	picks := make([]progression, len(source.Dims))
	start := func(d int) int { return first / source.Strides[d] % source.Dims[d] }
	for d, size := range slices.Backward(source.Dims) {
		picks[d] = progression{count: 1, stride: 1}
		if len(runs) == 0 || runs[len(runs)-1].stride >= size*source.Strides[d] {
			continue
		}
		run := &runs[len(runs)-1]
		if run.stride%source.Strides[d] != 0 {
			return false
		}
		step := run.stride / source.Strides[d]
		switch fit := size / step; {
		case start(d)+ir.Span(run.count, step) <= size:
			picks[d] = progression{count: run.count, stride: step}
			runs = runs[:len(runs)-1]
		case size%step == 0 && start(d) < step && run.count%fit == 0: // it goes on in the next dimension
			picks[d] = progression{count: fit, stride: step}
			*run = progression{count: run.count / fit, stride: run.stride * fit}
		default:
			return false
		}
	}
	if len(runs) > 0 {
		return false
	}
	for d, pick := range picks {
		b.slice(d, start(d), pick.count, pick.stride)
	}
	return true
}

// sliceFlattened is sliceInPlace for places that ignore the source's dimensions. It flattens the source. For each
// progression but the last, it takes a window of the last dimension and cuts that into rows, which hold the rest.
func (b *pathBuilder) sliceFlattened(first int, runs []progression) bool {
	b.reshape([]int{ir.Count(b.at.Dims)})
	for i, run := range runs {
		last := len(b.at.Dims) - 1
		size := b.at.Dims[last]
		if i == len(runs)-1 {
			b.slice(last, first, run.count, run.stride)
			break
		}
		reach := 1
		for _, inner := range runs[i+1:] {
			reach += (inner.count - 1) * inner.stride
		}
		// A row is as long as the stride, unless the last would then pass the end.
		before := (run.count - 1) * run.stride
		row := largestDivisor(run.stride, size-before)
		if row < reach {
			return false
		}
		start := min(first, size-before-row)
		b.slice(last, start, before+row, 1)
		b.reshape(append(slices.Clone(b.at.Dims[:last]), before/row+1, row))
		b.slice(last, 0, run.count, run.stride/row)
		first -= start
	}
	return true
}

// largestDivisor returns the largest divisor of n that is at most limit, which is positive.
func largestDivisor(n, limit int) (largest int) {
	for small := 1; small*small <= n && small <= limit; small++ {
		if n%small != 0 {
			continue
		}
		if n/small <= limit {
			return n / small
		}
		largest = small
	}
	return largest
}
