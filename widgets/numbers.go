package widgets

import (
	"math"
	"reflect"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// maxPoints is how many numbers are copied for one series or image.
const maxPoints = 1 << 26

func mustFit(op string, count int) {
	if count > maxPoints {
		dispatch.Fail(op, "%s are more than the limit of %s; take a slice of them", units.Count(count, "value"), units.Count(maxPoints, ""))
	}
}

// numbers copies a vector: a tensor, or a slice or an array of Go numbers or of tensors with one element.
func numbers(op string, values any) (all []float64, whole bool) {
	if t, ok := values.(*tensor.Tensor); ok {
		info := (*dispatch.Handle)(t).Type(op)
		count, long := ir.Count(info.Dims), 0
		for _, n := range info.Dims {
			long += min(max(n-1, 0), 1)
		}
		mustFit(op, count)
		if long > 1 || info.DType.IsComplex() {
			dispatch.Fail(op, "it takes a vector of real numbers, not %v; select a row, or flatten it", info)
		}
		return t.Float64s(), info.DType <= ir.Int64
	}
	list := reflect.ValueOf(values)
	if list.Kind() != reflect.Slice && list.Kind() != reflect.Array {
		dispatch.Fail(op, "it takes a tensor or a slice of numbers, not %T", values)
	}
	mustFit(op, list.Len())
	all, whole = make([]float64, list.Len()), true
	for i := range all {
		v := list.Index(i)
		if v.Kind() == reflect.Interface {
			v = v.Elem()
		}
		x, ok := number(v)
		all[i] = x
		whole = whole && ok && !v.CanFloat()
		if ok {
			continue
		}
		t, ok := list.Index(i).Interface().(*tensor.Tensor)
		if !ok {
			dispatch.Fail(op, "it takes a tensor or a slice of numbers, not %T", values)
		}
		all[i] = t.Item()
	}
	return all, whole
}

func number(v reflect.Value) (x float64, ok bool) {
	switch {
	case v.CanFloat():
		return v.Float(), true
	case v.CanInt():
		return float64(v.Int()), true
	case v.CanUint():
		return float64(v.Uint()), true
	}
	return 0, false
}

func finite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }
