package replay

// A tensor of a dtype that gotpu lacks is held in a wider one. Reading it needs no care, and
// nor does moving its elements about. An op that computes new elements must bring them back
// into the narrow dtype: unsigned integers wrap around, and e8m0 rounds to a power of two.
// An op that is known to be neither kind is refused when the program is loaded.

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/widen"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
)

const reinterpret = "aten.view.dtype"

var (
	// movers give elements that their operands have.
	movers = strings.Fields(`alias as_strided cat chunk clone contiguous detach detach_ diagonal embedding expand expand_as flatten flip
		gather index index_put index_put_ index_select lift_fresh_copy movedim narrow permute repeat repeat_interleave reshape reshape_as
		roll select select_scatter slice slice_scatter split split_with_sizes squeeze stack t tile transpose unbind unflatten unsqueeze view view_as`)
	casts = strings.Fields(`to _to_copy type_as`)
	// wrappers give the right low bits when they work on wider integers.
	wrappers = strings.Fields(`add sub mul neg div floor_divide remainder where maximum minimum copy fill
		bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift and or xor lshift rshift
		arange empty empty_like full full_like ones ones_like scalar_tensor zeros zeros_like`)
)

// runsWidened reports whether a node that has a Widening gives PyTorch's result.
func runsWidened(n *pt2.Node) bool {
	from, to, name := n.Widening.From, n.Widening.To, n.Name()
	switch {
	case n.Target == reinterpret:
		// The bits are read by arithmetic, so one side must be a plain integer of the same size.
		isInteger := func(e pt2.Element) bool { return e.Widened == nil && e.DType.IsInt() }
		return (isInteger(from) || isInteger(to)) && from.DType.Valid() && to.DType.Valid() && from.Size() == to.Size() && !n.Written
	case to.Widened == nil || !strings.HasPrefix(n.Target, "aten.") || slices.Contains(movers, name):
		return true
	case slices.Contains(casts, name):
		return to.Widened != widen.Uint64 || !from.DType.IsFloat() // which would saturate unseen
	}
	return to.Widened != widen.E8M0 && slices.Contains(wrappers, strings.Trim(name, "_"))
}

// widened runs a node that has a Widening.
func (s *step) widened() []any {
	from, to := s.Widening.From, s.Widening.To
	if s.Target == reinterpret {
		return []any{s.reinterpreted(from, to)}
	}
	results := s.plain()
	isCast := slices.Contains(casts, s.Name())
	unchanged := isCast && from == to || !isCast && to.Widened == nil || slices.Contains(movers, s.Name())
	if unchanged || !strings.HasPrefix(s.Target, "aten.") || len(results) != 1 {
		return results
	}
	defer Release(results)
	result, _ := results[0].(*dispatch.Handle)
	switch to.Widened {
	case widen.E8M0:
		// The cast's own result has been rounded once already.
		exponents := s.exponentsOf(s.tensor(0))
		defer exponents.Release()
		return []any{s.powersOfTwo(exponents)}
	case nil:
		// A cast to the dtype that holds the operand has given the operand itself, where PyTorch copies.
		return []any{s.Call("aten.clone", result)[0]}
	}
	return []any{s.wrapped(result, to.Widened, s.InPlace())}
}

// reinterpreted is view(dtype), between an integer and a widened dtype of its size.
func (s *step) reinterpreted(from, to pt2.Element) *dispatch.Handle {
	cast := func(x *dispatch.Handle, d ir.DType) *dispatch.Handle {
		return s.Call("aten._to_copy", x, dispatch.Keywords{"dtype": d})[0]
	}
	switch {
	case from.Widened == widen.E8M0:
		exponents := s.exponentsOf(s.tensor(0))
		defer exponents.Release()
		return cast(exponents, to.DType)
	case to.Widened == widen.E8M0:
		unsigned := cast(s.tensor(0), ir.Uint8)
		defer unsigned.Release()
		exponents := cast(unsigned, ir.Int64)
		defer exponents.Release()
		return s.powersOfTwo(exponents)
	case to.Widened == nil:
		return cast(s.tensor(0), to.DType)
	}
	wide := cast(s.tensor(0), to.DType)
	defer wide.Release()
	return s.wrapped(wide, to.Widened, false)
}

// wrapped keeps the bits that an unsigned dtype has. For uint64 it waits to see that the top one is clear.
func (s *step) wrapped(x *dispatch.Handle, d *widen.DType, inPlace bool) *dispatch.Handle {
	mask := math.MaxInt64
	if d == widen.Uint64 {
		negative := s.Call("aten.lt.Scalar", x, 0)[0]
		defer negative.Release()
		some := s.Call("aten.any", negative)[0]
		defer some.Release()
		if overflows, _ := s.truth(some); overflows {
			s.fail("a uint64 of 2^63 or more does not fit an Int64, and there is no dtype of 64 unsigned bits")
		}
	} else {
		mask = 1<<(8*d.Size) - 1
	}
	if inPlace {
		return s.Call("aten.bitwise_and_.Scalar", x, mask)[0]
	}
	return s.Call("aten.bitwise_and.Scalar", x, mask)[0]
}

// exponentsOf returns the bytes, as Int64, of the e8m0 numbers that PyTorch rounds x to.
func (s *step) exponentsOf(x *dispatch.Handle) *dispatch.Handle {
	// Limit e is the greatest float32 that rounds to the byte e. Ties go up, but for the least.
	limits := dispatch.Write(s.Target, ir.Type{DType: ir.Float32, Dims: []int{255}}, func(dst []byte) {
		for e := range uint32(255) {
			binary.LittleEndian.PutUint32(dst[4*e:], e<<23+1<<22-min(e, 1))
		}
	})
	defer limits.Release()
	single := s.Call("aten.to.dtype", x, ir.Float32)[0]
	defer single.Release()
	magnitude := s.Call("aten.abs", single)[0]
	defer magnitude.Release()
	return s.Call("aten.bucketize.Tensor", magnitude, limits)[0]
}

// powersOfTwo returns the values of e8m0 numbers, from their bytes as Int64.
func (s *step) powersOfTwo(exponents *dispatch.Handle) *dispatch.Handle {
	values := dispatch.Write(s.Target, ir.Type{DType: widen.E8M0.Into, Dims: []int{256}}, func(dst []byte) {
		bytes := make([]byte, 256)
		for e := range bytes {
			bytes[e] = byte(e)
		}
		_ = widen.E8M0.Convert(dst, bytes) // every byte has a value
	})
	defer values.Release()
	return s.Call("aten.take", values, exponents)[0]
}
