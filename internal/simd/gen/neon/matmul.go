package main

import "fmt"

// panelStride must equal package simd's, and the tile's size what it gives for this kernel.
const (
	panelStride        = 272
	tileRows, tileCols = 6, 16
)

func microKernel(f *file) {
	r := f.begin("kernel", "c []float32, stride int, a, b []float32, depth int, add bool")
	a := r.pointer("a")
	r.product(func(row int) string { return offset(a, 4*row*panelStride) }, func() { r.line("ADD $4, %v", a) })

	// This one's rows are simd.Patches.
	r = f.begin("slide", "c []float32, stride int, a, b []float32, depth int, add bool, starts *[6]int, offsets []int32")
	a = r.pointer("a")
	list, offsets, at := r.integer("starts"), r.pointer("offsets"), r.scalar()
	var starts [tileRows]scalar
	for row := range starts {
		starts[row] = r.scalar()
		r.line("MOVD %s, %v", offset(list, 8*row), at)
		r.line("ADD %v<<2, %v, %v", at, a, starts[row])
	}
	r.product(func(row int) string {
		if row == 0 {
			r.line("MOVW.P 4(%v), %v", offsets, at)
		}
		return fmt.Sprintf("(%v)(%v<<2)", starts[row], at)
	}, func() {})
}

// product emits the sums of a tile of C, kept in registers throughout, from the parameters c, stride, b, depth
// and add. For each k it takes the address of each row's element of A from element, and then calls next.
func (r *routine) product(element func(row int) string, next func()) {
	c, stride, b, depth := r.pointer("c"), r.stride("stride"), r.pointer("b"), r.integer("depth")
	var sums [tileRows][]vec
	for row := range sums {
		sums[row] = r.vectors(tileCols / 4)
		for _, sum := range sums[row] {
			r.emit(zero, sum)
		}
	}
	at := r.scalar()
	r.line("MOVBU %s, %v", r.argument("add"), at)
	r.line("CBZ %v, begin", at)
	r.eachRow(at, c, stride, tileRows, func(row int) { r.load(at, sums[row]...) })
	r.line("begin:")
	r.line("CBZ %v, store", depth)
	columns, elements := r.vectors(tileCols/4), r.vectors(4)
	r.repeat("step", depth, 1, func() {
		r.load(b, columns...)
		r.line("ADD $%d, %v", 4*tileCols, b)
		for row := range sums {
			x := elements[row%len(elements)]
			r.line("FMOVS %s, %v", element(row), x)
			for j, sum := range sums[row] {
				r.emit(fmlaFirst, sum, columns[j], x)
			}
		}
		next()
	})
	r.line("store:")
	r.eachRow(at, c, stride, tileRows, func(row int) { r.store(at, sums[row]...) })
}

// eachRow points at to each of so many rows, a stride of bytes apart.
func (r *routine) eachRow(at, first, stride scalar, count int, f func(row int)) {
	r.line("MOVD %v, %v", first, at)
	for row := range count {
		if row > 0 {
			r.line("ADD %v, %v", stride, at)
		}
		f(row)
	}
}

// A source loads four elements of some size as floats.
type source struct {
	name string
	size int
	load func(r *routine, address string) vec
}

// packing emits the routines that move count blocks of floats into panels. The source's stride is in bytes.
func packing(f *file) {
	begin := func(name string) (r *routine, dst, dstStride, src, srcStride, count scalar) {
		r = f.begin(name, "dst []float32, dstStride int, src []byte, srcStride, count int")
		return r, r.pointer("dst"), r.stride("dstStride"), r.pointer("src"), r.integer("srcStride"), r.integer("count")
	}
	for _, from := range []source{{"F32", 4, (*routine).loadF32}, {"BF16", 2, (*routine).loadBF16}} {
		// A block is 16 elements of one row.
		r, dst, dstStride, src, srcStride, count := begin("copy16" + from.name)
		r.repeat("block", count, 1, func() {
			var x [4]vec
			for i := range x {
				x[i] = from.load(r, offset(src, 4*i*from.size))
			}
			r.store(dst, x[:]...)
			r.line("ADD %v, %v", srcStride, src)
			r.line("ADD %v, %v", dstStride, dst)
		})

		// A block is 8×8, and moves in two halves. Blocks run along src's rows and down dst's.
		r, dst, dstStride, src, srcStride, count = begin("transpose8" + from.name)
		r.line("LSL $1, %v", count)
		r.repeat("half", count, 1, func() {
			var rows [8]vec
			at := r.scalar()
			r.eachRow(at, src, srcStride, len(rows), func(i int) { rows[i] = from.load(r, offset(at, 0)) })
			left, right := r.transposed([4]vec(rows[:4])), r.transposed([4]vec(rows[4:]))
			for i := range left {
				r.store(dst, left[i], right[i])
				r.line("ADD %v, %v", dstStride, dst)
			}
			r.line("ADD $%d, %v", 4*from.size, src)
		})
	}
}

// transposed turns a 4×4 block over, within its registers.
func (r *routine) transposed(x [4]vec) [4]vec {
	pairs := [4]vec{r.do(trn1, x[0], x[1]), r.do(trn2, x[0], x[1]), r.do(trn1, x[2], x[3]), r.do(trn2, x[2], x[3])}
	for i, column := range x {
		r.emit([]instruction{trn1Pairs, trn2Pairs}[i/2], column, pairs[i%2], pairs[i%2+2])
	}
	r.release(pairs[:]...)
	return x
}
