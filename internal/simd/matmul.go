package simd

import (
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
)

// A panel of A stays in the first-level cache while a block of B streams past it
// from the second.
const (
	// BlockDepth is how much of k is packed at once.
	BlockDepth  = 256
	panelStride = BlockDepth + 16 // so that a panel's rows fall in different cache sets
	maxRows     = 12
	maxCols     = 32

	// BlockCols is the most columns that one MatMul call takes.
	BlockCols = 512
	// RowUnit is the rows in which a product is best cut.
	RowUnit = 4
)

// ColUnit is the same for its columns.
func ColUnit() int { return best.cols }

// RoundUp returns the least multiple of a unit that is n or more.
func RoundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// Workspace holds the packed operands of one thread's products.
type Workspace struct {
	// Pause, if not nil, is called before each panel of A, so that a long product
	// can be held up.
	Pause func()
	// Wanted, if not nil, says how many of a row's columns MatMul has to compute. It may leave anything in the rest.
	Wanted func(row int) int

	a, b, edge, high, thin, product []float32
	totals                          totals
	starts                          [slideRows]int
	rest                            Matrix
}

// MatMul sets c, of m rows that are stride apart and n columns, to a × b. Each
// element is summed in the order of k, a Stretch at a time. When rows of c are final and still in
// cache, it passes their range to done, if that is not nil.
//
// The product of two bf16 values is exact in f32, so rounding while packing
// lets the plain FMA kernel stand in for the matrix unit.
func (w *Workspace) MatMul(c []float32, stride int, a, b Operand, m, n, k int, level ir.Precision, done func(lo, hi int)) {
	w.matMul(best, c, stride, a, b, m, n, k, level, done)
}

// whole stands for an operand that is not split into bf16 parts.
const whole = -1

func passesOf(level ir.Precision) [][2]int {
	if passes := level.Passes(); passes != nil {
		return passes
	}
	return [][2]int{{whole, whole}}
}

// reserve returns n elements of some scratch, with any contents.
func reserve(scratch *[]float32, n int) []float32 {
	if len(*scratch) < n {
		*scratch = Aligned[float32](n)
	}
	return (*scratch)[:n]
}

func (w *Workspace) matMul(r *routines, c []float32, stride int, a, b Operand, m, n, k int, level ir.Precision, done func(lo, hi int)) {
	if lying, ok := b.(*Matrix); ok && r.isThin(lying, m, n, k, level) {
		w.thinProduct(r, c, stride, a, lying, m, n&^7, k)
		w.rest = lying.From(0, n&^7)
		if n%8 != 0 {
			w.matMul(r, c[n&^7:], stride, a, &w.rest, m, n%8, k, level, nil)
		}
		w.rest = (Matrix{})
		if done != nil {
			done(0, m)
		}
		return
	}
	if lying, ok := a.(*Matrix); ok && k > Stretch && m > maxCarriedRows {
		w.inBands(r, c, stride, lying, b, m, n, k, level, done)
		return
	}
	if k > Stretch {
		w.totals.reset(m, n)
	}
	reserve(&w.a, maxRows*panelStride)
	reserve(&w.edge, maxRows*maxCols)
	passes := passesOf(level)
	for pass, parts := range passes {
		lastPass := pass == len(passes)-1
		if lastPass && pass > 0 {
			dropNonFinite(c, stride, m, n)
			if k > Stretch {
				dropNonFinite(w.totals.sums, n, m, n)
			}
		}
		for from := 0; from == 0 || from < k; from += BlockDepth {
			b := block{r: r, packed: w.packPanels(r, b, from, min(BlockDepth, k-from), n, parts[1]), depth: min(BlockDepth, k-from)}
			b.add = from%Stretch != 0 || from == 0 && pass > 0
			for i := 0; i < m; i += maxRows {
				w.pause()
				rows := min(maxRows, m-i)
				w.packPart(r, w.a, panelStride, a, i, from, rows, b.depth, parts[0])
				if lying, ok := a.(*Matrix); ok && lying.ColStride == 1 && k > 0 && r.prefetch != nil {
					b.next, b.nextRows = lying.From(i+rows, from), min(maxRows, m-i-rows)
				}
				w.rowsOfTiles(&b, c[i*stride:], stride, rows, w.wanted(i, rows, n))
				switch end := from + b.depth; {
				case end < k && end%Stretch == 0:
					w.totals.carry(c, stride, i, i+rows)
				case end == k && lastPass:
					if k > Stretch {
						w.totals.settle(c, stride, i, i+rows)
					}
					if done != nil {
						done(i, i+rows)
					}
				}
			}
		}
	}
}

// maxCarriedRows bounds the memory of a long product's totals.
const maxCarriedRows = 85 * maxRows

// inBands is matMul for maxCarriedRows rows at a time.
func (w *Workspace) inBands(r *routines, c []float32, stride int, a *Matrix, b Operand, m, n, k int, level ir.Precision, done func(lo, hi int)) {
	wanted := w.Wanted
	defer func() { w.Wanted = wanted }()
	for first := 0; first < m; first += maxCarriedRows {
		if wanted != nil {
			w.Wanted = func(row int) int { return wanted(first + row) }
		}
		w.matMul(r, c[first*stride:], stride, new(a.From(first, 0)), b, min(maxCarriedRows, m-first), n, k, level, func(lo, hi int) {
			if done != nil {
				done(first+lo, first+hi)
			}
		})
	}
}

func (w *Workspace) wanted(first, rows, n int) (most int) {
	if w.Wanted == nil {
		return n
	}
	for row := range rows {
		most = max(most, w.Wanted(first+row))
	}
	return min(RoundUp(most, maxCols), n)
}

// A block is some rows of B, packed.
type block struct {
	r      *routines
	packed []float32
	depth  int
	// add is unset for the first of a Stretch.
	add bool
	// finite is known once it has been checked.
	checked, finite bool
	// next is the rows of A that come next and have yet to be asked for. The kernel hides the wait for them.
	next     Matrix
	nextRows int
}

// rowsOfTiles multiplies the packed rows of A by a block. It leaves out the zeros at their end,
// as the weights of causal attention have, unless they would make a NaN or turn a −0.
func (w *Workspace) rowsOfTiles(b *block, c []float32, stride, rows, n int) {
	const least = 32
	used := 0
	for i := rows - 1; i >= 0 && used <= b.depth-least; i-- {
		used += nonZero(w.a[i*panelStride:][used:b.depth])
	}
	if used <= b.depth-least && !b.checked {
		sum := Sum(b.packed)
		b.checked, b.finite = true, sum-sum == 0
	}
	if used > b.depth-least || !b.finite {
		used = b.depth
	}
	if used > 0 || !b.add {
		w.tiles(b, c, stride, rows, n, 0, used, b.add)
	}
	for i := 0; used < b.depth && i < rows; i++ {
		if hasMinusZero(c[i*stride:][:n]) {
			w.tiles(b, c, stride, rows, n, used, b.depth, true)
			return
		}
	}
}

// nonZero returns the length of x without the zeros at its end.
func nonZero(x []float32) int {
	n := len(x)
	for n >= 8 && *(*[4]uint64)(unsafe.Pointer(&x[n-8])) == [4]uint64{} {
		n -= 8
	}
	for n > 0 && x[n-1] == 0 {
		n--
	}
	return n
}

func hasMinusZero(x []float32) bool {
	return slices.Contains(unsafe.Slice((*uint32)(unsafe.Pointer(unsafe.SliceData(x))), len(x)), 1<<31)
}

// tiles takes a block's rows from lo up to hi.
func (w *Workspace) tiles(b *block, c []float32, stride, rows, n, lo, hi int, add bool) {
	for r, i := b.r, 0; i < rows; {
		kernel, height := r.kernel, r.rows
		if left := rows - i; r.short != nil && (left <= RowUnit || left <= 2*RowUnit && left > r.rows) {
			kernel, height = r.short, RowUnit
		}
		a, some := w.a[i*panelStride+lo:], min(height, rows-i)
		for j, tiles := 0, 0; j < n; j += tiles * r.cols {
			tiles = max((n-j)/r.cols, 1)
			if b.nextRows > 0 {
				tiles = min(tiles, max(n/r.cols/6, 2))
			}
			for range min(b.nextRows, 3) {
				size := b.next.DType.Size()
				r.prefetch(b.next.Data[b.next.First*size:][:b.depth*size])
				b.next.First, b.nextRows = b.next.First+b.next.RowStride, b.nextRows-1
			}
			cols, tile, panel := min(r.cols, n-j), c[i*stride+j:], b.packed[j*b.depth+lo*r.cols:]
			if some == height && cols == r.cols {
				kernel(tile[:(some-1)*stride+tiles*cols], stride, a, panel, hi-lo, add, tiles, cols*b.depth)
				continue
			}
			// The kernel always writes a whole tile. Beyond the edge that is junk.
			tiles = 1
			for row := 0; add && row < some; row++ {
				copy(w.edge[row*maxCols:], tile[row*stride:][:cols])
			}
			kernel(w.edge, maxCols, a, panel, hi-lo, add, 1, 0)
			for row := range some {
				copy(tile[row*stride:][:cols], w.edge[row*maxCols:])
			}
		}
		i += height
	}
}

// dropNonFinite clears what the low parts of an infinity, ∞ − ∞, have spoilt. The
// last pass, over the high parts, puts back every NaN that belongs.
func dropNonFinite[T float32 | float64](c []T, stride, m, n int) {
	for i := range m {
		row := c[i*stride:][:n]
		for j, x := range row {
			if x-x != 0 {
				row[j] = 0
			}
		}
	}
}
