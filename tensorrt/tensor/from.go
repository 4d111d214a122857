package tensor

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
)

// From copies a number, a bool, or nested slices or arrays of them to the TPU.
// float64 becomes Float32, complex128 Complex64, and int Int64; narrower types keep their size.
// A number that is out of the dtype's range is an error.
func From(data any) *Tensor { return from("From", 0, data) }

// FromAs is [From] with a chosen dtype. An integer dtype drops fractions.
func FromAs(dtype DType, data any) *Tensor {
	if !ir.DType(dtype).Valid() {
		dispatch.Fail("FromAs", "%v is not a dtype", dtype)
	}
	return from("FromAs", ir.DType(dtype), data)
}

var dtypeOfKind = map[reflect.Kind]ir.DType{
	reflect.Bool: ir.Bool, reflect.Uint8: ir.Uint8, reflect.Int8: ir.Int8, reflect.Int16: ir.Int16, reflect.Int32: ir.Int32,
	reflect.Int: ir.Int64, reflect.Int64: ir.Int64, reflect.Uint16: ir.Int32, reflect.Uint32: ir.Int64,
	reflect.Uint: ir.Int64, reflect.Uint64: ir.Int64, reflect.Float32: ir.Float32, reflect.Float64: ir.Float32,
	reflect.Complex64: ir.Complex64, reflect.Complex128: ir.Complex64,
}

// A nest is Go data on its way to becoming a tensor.
type nest struct {
	label string
	ir.Type
	// leaves holds the elements in order, as single numbers and whole slices.
	leaves []reflect.Value
}

func from(label string, dtype ir.DType, data any) *Tensor {
	n := &nest{label: label}
	n.measure(reflect.ValueOf(data))
	if len(n.Dims) > ir.MaxRank {
		dispatch.Fail(label, "the data is nested deeper than the limit of %d dimensions", ir.MaxRank)
	}
	n.collect(reflect.ValueOf(data), nil)
	if dtype != 0 && n.DType.IsComplex() && !dtype.IsComplex() {
		dispatch.Fail(label, "complex numbers cannot be stored as %v", dtype)
	} else if dtype != 0 {
		n.DType = dtype
	} else if n.DType == 0 {
		n.DType = ir.Float32
	}
	n.takeAll(nil)
	return (*Tensor)(dispatch.Write(label, n.Type, n.takeAll))
}

func concrete(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Interface {
		return v.Elem()
	}
	return v
}

func isList(k reflect.Kind) bool { return k == reflect.Slice || k == reflect.Array }

// measure takes the shape from the first element at each depth.
func (n *nest) measure(v reflect.Value) {
	for ; isList(v.Kind()) && len(n.Dims) <= ir.MaxRank; v = concrete(v.Index(0)) {
		n.Dims = append(n.Dims, v.Len())
		if v.Len() > 0 {
			continue
		}
		t := v.Type().Elem()
		for ; isList(t.Kind()) && len(n.Dims) <= ir.MaxRank; t = t.Elem() {
			n.Dims = append(n.Dims, 0)
		}
		n.DType = dtypeOfKind[t.Kind()]
		return
	}
}

func (n *nest) collect(v reflect.Value, path []int) {
	depth := len(path)
	switch list := isList(v.Kind()); {
	case list && depth < len(n.Dims) && v.Len() == n.Dims[depth]:
	case list || depth < len(n.Dims):
		dispatch.Fail(n.label, "the data is ragged: item %v does not fit the shape %v that the first items have", path, n.Dims)
	case dtypeOfKind[v.Kind()] == 0:
		what := "nil"
		if v.IsValid() {
			what = fmt.Sprint("a value of type ", v.Type())
		}
		dispatch.Fail(n.label, "it takes numbers, bools, and slices of them, not %s", what)
	case v.CanUint() && v.Uint() > math.MaxInt64:
		dispatch.Fail(n.label, "%d does not fit an Int64", v.Uint())
	default:
		n.add(v, v.Kind())
		return
	}
	if elem := v.Type().Elem().Kind(); v.Kind() == reflect.Slice && depth == len(n.Dims)-1 && copiedWhole(elem) {
		n.add(v, elem)
		return
	}
	for i := range v.Len() {
		n.collect(concrete(v.Index(i)), append(path, i))
	}
}

func (n *nest) add(leaf reflect.Value, k reflect.Kind) {
	d := dtypeOfKind[k]
	if min(d, n.DType) == ir.Uint8 && max(d, n.DType) == ir.Int8 {
		d = ir.Int16
	}
	n.DType, n.leaves = max(n.DType, d), append(n.leaves, leaf)
}

// copiedWhole reports whether takeLeaf takes a slice of this kind as it is.
func copiedWhole(k reflect.Kind) bool {
	return k >= reflect.Bool && k <= reflect.Int64 || k == reflect.Uint8 || k == reflect.Float32 || k == reflect.Float64
}

// An elementSink takes a leaf's elements, in whichever Go type they have.
type elementSink struct {
	*nest
	// dst is nil while the elements are only being checked.
	dst []byte
	// at counts the elements so far.
	at int
}

// takeAll checks every leaf if dst is nil, and otherwise stores them in it.
func (n *nest) takeAll(dst []byte) {
	s := &elementSink{nest: n, dst: dst}
	for _, leaf := range n.leaves {
		s.takeLeaf(leaf)
	}
}

func (s *elementSink) takeLeaf(v reflect.Value) {
	switch {
	case v.CanFloat():
		take(s, []float64{v.Float()})
	case v.CanComplex():
		s.takeComplex(v.Complex())
	case v.CanInt():
		take(s, []int64{v.Int()})
	case v.CanUint():
		take(s, []int64{int64(v.Uint())})
	case v.Kind() == reflect.Bool:
		s.takeLeaf(reflect.ValueOf([]bool{v.Bool()}))
	default:
		elem := v.Type().Elem()
		raw := unsafe.Slice((*byte)(v.UnsafePointer()), v.Len()*int(elem.Size()))
		switch k := elem.Kind(); {
		case s.dst == nil && k != reflect.Float64 && dtypeOfKind[k] == s.DType:
			s.at += v.Len()
		case k == reflect.Float32:
			take(s, ir.As[float32](raw))
		case k == reflect.Float64:
			take(s, ir.As[float64](raw))
		case k == reflect.Int8:
			take(s, ir.As[int8](raw))
		case elem.Size() == 1:
			take(s, raw)
		case elem.Size() == 2:
			take(s, ir.As[int16](raw))
		case elem.Size() == 4:
			take(s, ir.As[int32](raw))
		default:
			take(s, ir.As[int64](raw))
		}
	}
}

func take[T ir.Element](s *elementSink, values []T) {
	if s.dst != nil {
		ir.Encode(s.dst, s.DType, s.at, 1, values)
	} else if i := dispatch.Misfit(s.DType, values); i >= 0 {
		s.refuse(s.at+i, values[i])
	}
	s.at += len(values)
}

func (s *elementSink) takeComplex(z complex128) {
	parts := []float64{real(z), imag(z)}
	if s.dst != nil {
		ir.Encode(s.dst, s.DType.Part(), 2*s.at, 1, parts)
	} else if dispatch.Misfit(s.DType, parts) >= 0 {
		s.refuse(s.at, z)
	}
	s.at++
}

// refuse fails for the element at a position in row-major order.
func (n *nest) refuse(position int, value any) {
	index := make([]int, len(n.Dims))
	for d, size := range slices.Backward(n.Dims) {
		index[d], position = position%size, position/size
	}
	what := "the number"
	if len(index) > 0 {
		what = fmt.Sprint("item ", index)
	}
	dispatch.Fail(n.label, "%s is %v, which %v cannot hold; choose another dtype with FromAs", what, value, n.DType)
}
