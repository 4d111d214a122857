package tensor

import (
	"unsafe"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
)

func read[T ir.Element](label string, t *Tensor) (values []T) {
	t.handle().Read(label, int(unsafe.Sizeof(values[0])), func(l dispatch.Layout, storage []byte) {
		if l.DType.IsComplex() {
			return
		}
		values = dispatch.Decode[T](l, storage)
	})
	if values == nil {
		dispatch.Fail(label, "%v is complex; use Complex128s, or take its Real part", t.handle().Type(label))
	}
	return values
}

// Item waits for a tensor of one element, and returns it.
func (t *Tensor) Item() float64 {
	if info := t.handle().Type("Item"); ir.Count(info.Dims) != 1 {
		dispatch.Fail("Item", "it needs a tensor of one element, not %v; use Float64s", info)
	}
	return read[float64]("Item", t)[0]
}

// Float64s waits for t, and returns its elements in row-major order.
func (t *Tensor) Float64s() []float64 { return read[float64]("Float64s", t) }

// Float32s is [Tensor.Float64s] for float32.
func (t *Tensor) Float32s() []float32 { return read[float32]("Float32s", t) }

// Int64s is [Tensor.Float64s] for int64. Integers are exact, and floats are truncated.
func (t *Tensor) Int64s() []int64 { return read[int64]("Int64s", t) }

// Complex128s is [Tensor.Float64s] for complex128.
func (t *Tensor) Complex128s() (values []complex128) {
	t.handle().Read("Complex128s", 32, func(l dispatch.Layout, storage []byte) {
		parts := dispatch.Decode[float64](l.Parts(), storage)
		values = make([]complex128, ir.Count(l.Dims))
		for i := range values {
			if l.DType.IsComplex() {
				values[i] = complex(parts[2*i], parts[2*i+1])
			} else {
				values[i] = complex(parts[i], 0)
			}
		}
	})
	return values
}

// Bools reports, in row-major order, whether each element is not 0.
func (t *Tensor) Bools() []bool {
	values := read[float64]("Bools", t)
	bools := make([]bool, len(values))
	for i, x := range values {
		bools[i] = x != 0
	}
	return bools
}
