package core

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// Arguments gives an op's bound arguments by name. A name that the op does not have counts as an
// argument that is not given, so that overloads can share their code.
type Arguments struct {
	Op *Op
	// Args is in the order of the schema.
	Args []any
}

// Get returns an argument of any type, or nil.
func (a *Arguments) Get(name string) any {
	if i := a.Op.Index(name); i >= 0 {
		return a.Args[i]
	}
	return nil
}

// Or returns an argument if it is a T, and otherwise a default.
func Or[T any](a interface{ Get(string) any }, name string, otherwise T) T {
	if x, ok := a.Get(name).(T); ok {
		return x
	}
	return otherwise
}

// Has reports whether an argument is given.
func (a *Arguments) Has(name string) bool { return a.Get(name) != nil }

// IsNumber reports whether a Go number stands in a tensor's place.
func (a *Arguments) IsNumber(name string) bool {
	_, is := a.Get(name).(Number)
	return is
}

// Int returns an int that must be given.
func (a *Arguments) Int(name string) int { return a.Get(name).(int) }

// IntOr returns an int, or a default.
func (a *Arguments) IntOr(name string, otherwise int) int { return Or(a, name, otherwise) }

// Ints returns an int[], or nil.
func (a *Arguments) Ints(name string) []int { return Or[[]int](a, name, nil) }

// Bool returns a bool, or false.
func (a *Arguments) Bool(name string) bool { return Or(a, name, false) }

// Number returns a Scalar or a float that must be given.
func (a *Arguments) Number(name string) Number { return a.Get(name).(Number) }

// Real returns a Scalar or a float, or 0.
func (a *Arguments) Real(name string) float64 { return a.RealOr(name, 0) }

// RealOr returns a Scalar or a float, or a default.
func (a *Arguments) RealOr(name string, otherwise float64) float64 {
	n := Or(a, name, Float(otherwise))
	if n.Imag != 0 {
		fault.Fail("%s must be real", name)
	}
	return n.Real
}

// DTypeOr returns the argument "dtype", or a default.
func (a *Arguments) DTypeOr(otherwise ir.DType) ir.DType { return Or(a, "dtype", otherwise) }

// Tensor returns a stored tensor that must be given.
func (a *Arguments) Tensor(name string) *Tensor {
	t, ok := a.Get(name).(*Tensor)
	if !ok {
		fault.Fail("%s must be a tensor, not a number", name)
	}
	return t
}

// Self is the first argument, whatever its name.
func (a *Arguments) Self() *Tensor { return a.Tensor(a.Op.Params[0].Name) }

// Optional returns a stored tensor, or nil.
func (a *Arguments) Optional(name string) *Tensor {
	if !a.Has(name) {
		return nil
	}
	return a.Tensor(name)
}

// Tensors returns a list that must not be empty.
func (a *Arguments) Tensors(name string) []*Tensor {
	list := a.Get(name).([]*Tensor)
	if len(list) == 0 {
		fault.Fail("there are no tensors in the list")
	}
	return list
}

// Choice returns a string that must be one of some options. If it is not given, that is the first.
func (a *Arguments) Choice(name string, options ...string) string {
	text := Or(a, name, options[0])
	if !slices.Contains(options, text) {
		named := slices.DeleteFunc(options, func(o string) bool { return o == "" })
		fault.Fail("%s must be one of %s, not %q", name, strings.Join(named, ", "), text)
	}
	return text
}

// Enum returns the meaning of an int that numbers some choices from 0.
func (a *Arguments) Enum(name string, meanings ...string) string {
	code := a.Int(name)
	if code < 0 || code >= len(meanings) {
		fault.Fail("%s must be 0 to %d (%s), not %d", name, len(meanings)-1, strings.Join(meanings, ", "), code)
	}
	return meanings[code]
}

// Count returns an int from least up to the limit on a tensor's elements.
func (a *Arguments) Count(name string, least int) int {
	n := a.Int(name)
	if n < least || n > ir.MaxElements {
		fault.Fail("%s must be from %d to 2^46, not %d", name, least, n)
	}
	return n
}

// PerDim returns one int for each of n dimensions, where one may stand for all.
// They are small enough for a product of two to fit an int.
func (a *Arguments) PerDim(name string, n, least int) []int {
	list := a.Ints(name)
	if len(list) == 1 {
		list = slices.Repeat(list, n)
	}
	if len(list) != n || slices.Min(list) < least || slices.Max(list) > ir.MaxWindowStep {
		fault.Fail("%s must be 1 or %d numbers from %d to 2^31, not %v", name, n, least, a.Ints(name))
	}
	return list
}

// ReducedDims returns the dimensions of t that the argument "dim" names. It may be absent, one or a list.
func (a *Arguments) ReducedDims(t ir.Type) []int {
	if dim, one := a.Get("dim").(int); one {
		return shape.ReducedDims([]int{dim}, t)
	}
	return shape.ReducedDims(a.Ints("dim"), t)
}

// OutputMask says which of a backward op's n results are wanted.
func (a *Arguments) OutputMask(n int) []bool {
	mask := a.Get("output_mask").([]bool)
	if len(mask) != n {
		fault.Fail("output_mask must have %d items, not %d", n, len(mask))
	}
	return mask
}

// CommonType returns the type of an elementwise result, by PyTorch's rule. The tensors that have
// dimensions decide the dtype, unless a scalar tensor, or after that a Go number, is of a higher category.
func (a *Arguments) CommonType(names ...string) ir.Type {
	var ofArrays, ofScalars, ofNumbers ir.DType
	var common ir.Type
	for _, name := range names {
		switch x := a.Get(name).(type) {
		case Number:
			ofNumbers = dtype.Promote(ofNumbers, x.DType())
		case *Tensor:
			if x.Rank() > 0 {
				ofArrays = dtype.Promote(ofArrays, x.DType)
			} else {
				ofScalars = dtype.Promote(ofScalars, x.DType)
			}
			dims, ok := shape.Broadcast(common.Dims, x.Dims)
			if !ok {
				fault.Fail("shapes do not broadcast: %v and %v", common, x.Type)
			}
			common = ir.Type{DType: x.DType, Dims: dims}
		}
	}
	common.DType = 0
	for _, d := range [...]ir.DType{ofArrays, ofScalars, ofNumbers} {
		if d.IsComplex() && common.DType.IsFloat() {
			common.DType = dtype.Complex(common.DType)
		} else if common.DType == 0 || dtype.Category(d) > dtype.Category(common.DType) {
			common.DType = d
		}
	}
	return common
}

// EachTensor visits the tensors among the arguments. Item is a tensor's place in a list, or 0.
func (a *Arguments) EachTensor(f func(arg, item int, t *Tensor)) {
	for i, x := range a.Args {
		switch x := x.(type) {
		case *Tensor:
			f(i, 0, x)
		case []*Tensor:
			for item, t := range x {
				if t != nil {
					f(i, item, t)
				}
			}
		}
	}
}

// MapTensors returns a copy of the arguments, with what f gives in each tensor's place.
func (a *Arguments) MapTensors(f func(t *Tensor) *Tensor) Arguments {
	args := slices.Clone(a.Args)
	for i, x := range args {
		switch x := x.(type) {
		case *Tensor:
			args[i] = f(x)
		case []*Tensor:
			list := slices.Clone(x)
			for item, t := range list {
				if t != nil {
					list[item] = f(t)
				}
			}
			args[i] = list
		}
	}
	return Arguments{Op: a.Op, Args: args}
}
