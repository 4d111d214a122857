package emulated

import (
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// typed is what depends on the Go type that holds a dtype's values.
type typed interface {
	number() int
	instruction(s *stage, in ir.Instr, dst int, args [3]int) step
	compare(p ir.Prim, dst, a, b int) step
	convert(to ir.DType, dst, src int) step
	store(w *worker, s *stage, lo, hi int)
	scatter(w *worker, s *stage, count int)
	rows(pool workerPool, l *launch, s *stage)
	convolve(pool workerPool, l *launch, s *stage)
	pool(pool workerPool, l *launch, s *stage)
	reduce(pool workerPool, l *launch, s *stage)
	reduceRows(w *worker, s *stage, lo, hi int)
}

// A registerClass implements typed for the registers of one Go type.
type registerClass[T simd.Real] struct {
	index int
	bank  func(*worker) *bank[T]
}

var (
	f32s = registerClass[float32]{index: 0, bank: func(w *worker) *bank[float32] { return &w.f32 }}
	f64s = registerClass[float64]{index: 1, bank: func(w *worker) *bank[float64] { return &w.f64 }}
	i64s = registerClass[int64]{index: 2, bank: func(w *worker) *bank[int64] { return &w.i64 }}
)

func classOf(d ir.DType) typed {
	switch ir.Wide(d) {
	case ir.Float64:
		return f64s
	case ir.Int64:
		return i64s
	}
	return f32s
}

func (c registerClass[T]) number() int { return c.index }

// routine returns the fastest implementation of an elementwise primitive.
func routine[T simd.Real](p ir.Prim) func(dst, a, b, c []T) {
	if f, ok := any((func(dst, a, b, c []float32))(simd.Lookup(p))).(func(dst, a, b, c []T)); ok && f != nil {
		return f
	}
	return simd.Portable[T](p)
}

func (c registerClass[T]) instruction(s *stage, in ir.Instr, dst int, args [3]int) step {
	var compute step
	switch in.Prim {
	case ir.Param:
		return c.load(s.loads[in.Args[0]], in.DType, dst, args[0])
	case ir.Const, ir.Scalar:
		compute = func(w *worker) {
			n := in.Lit
			if in.Prim == ir.Scalar {
				n = w.launch.scalars[in.Args[0]]
			}
			fill(c.bank(w).output(dst, w.n), decode[T](n, in.DType))
		}
	case ir.Copy, ir.Convert:
		compute = classOf(s.Code[in.Args[0]].DType).convert(in.DType, dst, args[0])
	case ir.Eq, ir.Ne, ir.Lt, ir.Le:
		return classOf(s.Code[in.Args[0]].DType).compare(in.Prim, dst, args[0], args[1])
	case ir.RandomBits:
		return randomBits(dst, args)
	default:
		compute = c.arithmetic(in.Prim, dst, args)
	}
	if round := rounding(in.DType, dst); round != nil {
		return func(w *worker) { compute(w); round(w) }
	}
	return compute
}

func decode[T simd.Real](n ir.Number, d ir.DType) T {
	if d.IsFloat() {
		return T(n.Float(d))
	}
	return T(int64(n))
}

func (c registerClass[T]) arithmetic(p ir.Prim, dst int, args [3]int) step {
	f := routine[T](p)
	if f == nil { // Select, whose condition is in another bank
		return func(w *worker) {
			b := c.bank(w)
			yes, no := b.values[args[1]], b.values[args[2]]
			simd.Select(b.output(dst, w.n), w.f32.values[args[0]], yes, no)
		}
	}
	return func(w *worker) {
		b := c.bank(w)
		x, y, z := b.values[args[0]], b.values[args[1]], b.values[args[2]]
		f(b.output(dst, w.n), x, y, z)
	}
}

func (c registerClass[T]) compare(p ir.Prim, dst, a, b int) step {
	if c.index == f32s.index {
		return f32s.arithmetic(p, dst, [3]int{a, b})
	}
	f := simd.Compare[T](p)
	return func(w *worker) { f(w.f32.output(dst, w.n), c.bank(w).values[a], c.bank(w).values[b]) }
}

func (c registerClass[T]) convert(to ir.DType, dst, src int) step {
	switch {
	case to == ir.Bool:
		return func(w *worker) {
			in := c.bank(w).values[src]
			out := w.f32.output(dst, w.n)
			for i, x := range in[:w.n] {
				out[i] = 0
				if x != 0 {
					out[i] = 1
				}
			}
		}
	case classOf(to).number() == c.index:
		return func(w *worker) {
			in := c.bank(w).values[src]
			copy(c.bank(w).output(dst, w.n), in)
		}
	case to == ir.Float64:
		return converter(f64s, dst, c, src)
	case to.IsInt():
		return converter(i64s, dst, c, src)
	}
	return converter(f32s, dst, c, src)
}

func converter[T, S simd.Real](to registerClass[T], dst int, from registerClass[S], src int) step {
	return func(w *worker) {
		out := to.bank(w).output(dst, w.n)
		for i, x := range from.bank(w).values[src][:w.n] {
			out[i] = T(x)
		}
	}
}

// rounding returns the step that narrows a register to what a buffer of its
// dtype could hold, so that fusing changes no number. It is nil if none is needed.
func rounding(d ir.DType, register int) step {
	switch {
	case d == ir.BFloat16:
		return func(w *worker) { simd.RoundBF16(w.f32.values[register], w.f32.values[register]) }
	case d == ir.Float16:
		return func(w *worker) {
			values := w.f32.values[register]
			for i, x := range values {
				values[i] = ir.FromFloat16(ir.ToFloat16(x))
			}
		}
	case d == ir.Float8E4M3FN || d == ir.Float8E5M2:
		return func(w *worker) {
			values := w.f32.values[register]
			for i, x := range values {
				values[i] = ir.FromFloat8(d, ir.ToFloat8(d, x))
			}
		}
	case d.IsInt() && d != ir.Int64:
		unused, mask := 64-8*d.Size(), int64(-1)
		if d == ir.Uint8 {
			mask = 0xff
		}
		return func(w *worker) {
			values := w.i64.values[register]
			for i, x := range values {
				values[i] = x << unused >> unused & mask
			}
		}
	}
	return nil
}

func randomBits(dst int, args [3]int) step {
	return func(w *worker) {
		key0, key1, counter := w.i64.values[args[0]], w.i64.values[args[1]], w.i64.values[args[2]]
		simd.RandomBits(w.i64.output(dst, w.n), key0, key1, counter)
	}
}
