package emulated

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// rows runs a scan, a sort or an FFT. Each row belongs to one task.
func (c registerClass[T]) rows(pool workerPool, l *launch, s *stage) {
	length := s.Loops[len(s.Loops)-1]
	var plan *fourier
	if s.Prim == ir.FFT {
		plan = newFourier(s.Loops[len(s.Loops)-2], l.pause)
		length *= plan.n
	}
	count, perTask := ir.Count(s.Loops)/length, max(chunk/length, 1)
	pool.each(ceilDiv(count, perTask), s.work, func(w *worker, task int) {
		s.begin(w, l)
		var entries []entry[T]
		var signal []complex128
		for row := task * perTask; row < min((task+1)*perTask, count); row++ {
			tiles := func(yield func(at int, values []T) bool) {
				for at := 0; at < length && yield(at, c.evaluate(w, s, row*length+at, min(tile, length-at))); at += tile {
				}
			}
			switch s.Prim {
			case ir.ArgSort:
				kept := len(l.result) / ir.Int64.Size() / count
				entries = sortRow(ir.As[int64](l.result)[row*kept:][:kept], slices.Grow(entries[:0], sortLength(length, kept)), tiles, s.Reverse, l.pause)
			case ir.FFT:
				signal = transformRow(ir.As[T](l.result)[row*length:][:length], signal, tiles, s.Reverse, plan)
			default:
				scanRow(ir.As[T](l.result)[row*length:][:length], tiles, s.Prim.Combiner())
			}
		}
	})
}

// scratch is the most Go heap that the rows of a stage take, when it keeps so many results.
func (s *stage) scratch(results, workers int) int64 {
	const item = 16 // an entry, or a complex128
	switch last := len(s.Loops) - 1; {
	case results == 0:
	case s.Prim == ir.ArgSort:
		rows := ir.Count(s.Loops[:last])
		return item * int64(sortLength(s.Loops[last], results/rows)*min(rows, workers))
	case s.Prim == ir.FFT:
		return item * int64(paddedLength(s.Loops[last-1])*(2+min(ir.Count(s.Loops[:last-1]), workers)))
	}
	return 0
}

func sortLength(length, kept int) int { return min(length, 2*kept+1) }

// A row gives its values a tile at a time, each with its place in the row.
type row[T simd.Real] = func(yield func(at int, values []T) bool)

func scanRow[T simd.Real](dst []T, tiles row[T], combiner ir.Prim) {
	if _, narrow := any(dst[0]).(float32); narrow { // or a long sum would lose its small terms
		scanAs[float64](dst, tiles, combiner)
	} else {
		scanAs[T](dst, tiles, combiner)
	}
}

func scanAs[Carry, T simd.Real](dst []T, tiles row[T], combiner ir.Prim) {
	var carry Carry
	for at, values := range tiles {
		for i, x := range values {
			if at+i == 0 {
				carry = Carry(x)
			} else {
				carry = combine(combiner, carry, Carry(x))
			}
			dst[at+i] = T(carry)
		}
	}
}

type entry[T simd.Real] struct {
	value T
	place int64
}

// sortRow sets dst to the places of the row's first values in order, and returns its scratch.
func sortRow[T simd.Real](dst []int64, entries []entry[T], tiles row[T], descending bool, pause func()) []entry[T] {
	compared := 0
	order := func(a, b entry[T]) int {
		compared++
		if compared%(8*tile) == 0 {
			pause()
		}
		x, y := a.value, b.value
		if descending {
			x, y = y, x
		}
		switch xNaN, yNaN := x != x, y != y; {
		case x < y, yNaN && !xNaN:
			return -1
		case x > y, xNaN && !yNaN:
			return 1
		}
		return int(a.place - b.place)
	}
	// Once it has sorted some, only a value that comes before the last one kept can matter.
	kept, pruned := len(dst), false
	for at, values := range tiles {
		for i, x := range values {
			if e := (entry[T]{value: x, place: int64(at + i)}); !pruned || order(e, entries[kept-1]) < 0 {
				entries = append(entries, e)
			}
			if len(entries) > 2*kept {
				slices.SortFunc(entries, order)
				entries, pruned = entries[:kept], true
			}
		}
	}
	slices.SortFunc(entries, order)
	for i := range dst {
		dst[i] = entries[i].place
	}
	return entries
}

// transformRow sets dst to the FFT of a row of pairs, and returns its scratch.
func transformRow[T simd.Real](dst []T, signal []complex128, tiles row[T], inverse bool, plan *fourier) []complex128 {
	sign := 1.0
	if inverse {
		sign = -1
	}
	signal = slices.Grow(signal[:0], plan.size)[:plan.size]
	for at, values := range tiles {
		for i := 0; i < len(values); i += 2 {
			signal[(at+i)/2] = complex(float64(values[i]), sign*float64(values[i+1]))
		}
	}
	plan.transform(signal)
	for i, z := range signal[:plan.n] {
		dst[2*i], dst[2*i+1] = T(real(z)), T(sign*imag(z))
	}
	return signal
}
