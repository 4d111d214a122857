package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/simd/internal/vector"
)

func primitives(f *file) {
	for _, prim := range slices.Concat(vector.Primitives, vector.Waves) {
		elementwise(f, vector.Name(prim), prim.Arity(), func(p *vector.Program, x ...vector.Value) vector.Value { return p.Primitive(prim, x...) })
	}
	elementwise(f, "roundBF16", 1, roundBF16)
	elementwise(f, "threefry", 3, (*vector.Program).Threefry)

	r := f.begin("fill", "dst []float32, x float32")
	x := r.vector()
	r.line("FMOVS %s, %v", r.argument("x"), x)
	r.emit(dupFirst, x, x)
	r.eachVector(4, nil, func([]vec) vec { return x })
}

// elementwise emits func name(dst, a, ... []float32).
func elementwise(f *file, name string, arity int, compute formula) {
	sources, unroll := []string{"a", "b", "c"}[:arity], 1
	if p, _ := compute.program(arity); len(p) < 16 { // so short that the loop's own steps count
		unroll = 2
	}
	r := f.begin(name, "dst, "+strings.Join(sources, ", ")+" []float32")
	r.eachVector(unroll, sources, func(x []vec) vec {
		y := r.apply(compute, x...)
		r.release(y) // it is stored before another is taken
		return y
	})
}

// eachVector emits a loop that sets dst from some other slices. The last few floats go through the same
// instructions one at a time, so a value's bits do not depend on its position.
func (r *routine) eachVector(unroll int, sources []string, body func(x []vec) vec) {
	dst, n := r.pointer("dst"), r.length("dst")
	var from []scalar
	for _, name := range sources {
		from = append(from, r.pointer(name))
	}
	step := func(move string, bytes int) {
		x := r.vectors(len(from))
		for i, p := range from {
			r.line("%s.P %d(%v), %v", move, bytes, p, x[i])
		}
		r.line("%s.P %v, %d(%v)", move, body(x), bytes, dst)
	}
	// The count runs a round ahead, so that a round needs one branch.
	r.line("SUBS $%d, %v", 4*unroll-1, n)
	r.line("BLE rest")
	r.repeat("vectors", n, 4*unroll, func() {
		for range unroll {
			step("FMOVQ", 16)
		}
	})
	r.line("rest:")
	r.line("ADD $%d, %v", 4*unroll-1, n)
	r.line("CBZ %v, done", n)
	r.repeat("floats", n, 1, func() { step("FMOVS", 4) })
	r.line("done:")
}

// sumWidth is the number of lanes in package simd's sums.
const sumWidth = 32

func reductions(f *file) {
	fold(f, "sumLanes", sumWidth, fadd)
	fold(f, "maxLanes", 8, fmax) // which keep a NaN
	fold(f, "minLanes", 8, fmin)
}

// fold emits a routine that combines each of some lanes with its share of a, whose length is a multiple of theirs.
func fold(f *file, name string, width int, combine instruction) {
	r := f.begin(name, fmt.Sprintf("lanes *[%d]float32, a []float32", width))
	at, a, n := r.integer("lanes"), r.pointer("a"), r.length("a")
	lanes, x := r.vectors(width/4), r.vectors(width/4)
	r.line("CBZ %v, done", n)
	r.load(at, lanes...)
	r.repeat("round", n, width, func() {
		r.load(a, x...)
		r.line("ADD $%d, %v", 4*width, a)
		for i, lane := range lanes {
			r.emit(combine, lane, lane, x[i])
		}
	})
	r.store(at, lanes...)
	r.line("done:")
}

// conversions emits those between f32 and bf16, and from bytes, for a positive multiple of 8 elements.
func conversions(f *file) {
	loop := func(name, parameters string, body func(r *routine, dst, src scalar)) {
		r := f.begin(name, parameters)
		dst, src := r.pointer("dst"), r.pointer("src")
		r.repeat("eight", r.length("dst"), 8, func() { body(r, dst, src) })
	}
	widen := func(name, element string, size int, load func(r *routine, address string) vec) {
		loop(name, "dst []float32, src []"+element, func(r *routine, dst, src scalar) {
			r.store(dst, load(r, offset(src, 0)), load(r, offset(src, 4*size)))
			r.line("ADD $%d, %v", 8*size, src)
			r.line("ADD $32, %v", dst)
		})
	}
	widen("widen", "uint16", 2, (*routine).loadBF16)
	widen("widenBytes", "byte", 1, (*routine).loadBytes)
	loop("narrow", "dst []uint16, src []float32", func(r *routine, dst, src scalar) {
		low, high := r.apply(roundBF16, r.loadF32(offset(src, 0))), r.apply(roundBF16, r.loadF32(offset(src, 16)))
		r.line("FMOVQ.P %v, 16(%v)", r.do(uzp2, low, high), dst)
		r.line("ADD $32, %v", src)
	})
}

func offset(base scalar, bytes int) string { return fmt.Sprintf("%d(%v)", bytes, base) }

// loadF32 and its kin load four elements as floats.
func (r *routine) loadF32(address string) vec  { return r.loadAnd("FMOVQ", address) }
func (r *routine) loadBF16(address string) vec { return r.loadAnd("FMOVD", address, shll) }
func (r *routine) loadBytes(address string) vec {
	return r.loadAnd("FMOVS", address, uxtlBytes, uxtl, scvtf)
}

func (r *routine) loadAnd(move, address string, then ...instruction) vec {
	x := r.vector()
	r.line("%s %s, %v", move, address, x)
	for _, in := range then {
		r.emit(in, x, x)
	}
	return x
}
