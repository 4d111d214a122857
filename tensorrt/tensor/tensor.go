// Package tensor is arrays on the TPU, with PyTorch's semantics and Go's spelling.
//
// Ops chain, so bad input does not return an error: it panics with an [*Error]
// at the calling line, in every mode. [Try] turns that into an error.
//
// Nothing has to be freed. Cells release tensors as they go out of use, and
// compiled Go leaves that to the garbage collector, or hastens it with [Scope]
// and [Tensor.Free]. Every function returns a new *Tensor, so compare values
// and not pointers. All of it is safe for concurrent use.
package tensor

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
)

// Tensor is an array of one dtype on one device.
type Tensor dispatch.Handle

func (t *Tensor) handle() *dispatch.Handle { return (*dispatch.Handle)(t) }

// DType is the type of a tensor's elements.
type DType uint8

// The dtypes.
const (
	Bool     = DType(ir.Bool)
	Uint8    = DType(ir.Uint8)
	Int8     = DType(ir.Int8)
	Int16    = DType(ir.Int16)
	Int32    = DType(ir.Int32)
	Int64    = DType(ir.Int64)
	Float16  = DType(ir.Float16)
	BFloat16 = DType(ir.BFloat16)
	Float32  = DType(ir.Float32)
	Float64  = DType(ir.Float64)

	Float8E4M3FN = DType(ir.Float8E4M3FN)
	Float8E5M2   = DType(ir.Float8E5M2)
	Complex64    = DType(ir.Complex64)
	Complex128   = DType(ir.Complex128)
)

// String gives XLA's name for the dtype, as "bf16".
func (d DType) String() string { return ir.DType(d).String() }

// Error is what a failed op panics with. Its text gives the line, the op and the cause.
type Error = dispatch.Error

// Try runs f, and returns the [*Error] that it panics with, if any.
func Try(f func()) error { return dispatch.Try(f) }

// Fail panics with an [*Error] that gives the calling line, a label and a message, as a failed op does.
func Fail(label, format string, args ...any) { dispatch.Fail(label, format, args...) }

// Shape returns the size of each dimension.
func (t *Tensor) Shape() []int { return append([]int{}, t.handle().Type("Shape").Dims...) }

// Size returns the size of one dimension. A negative one counts from the end.
func (t *Tensor) Size(dim int) int {
	info := t.handle().Type("Size")
	if rank := len(info.Dims); dim < -rank || dim >= rank {
		dispatch.Fail("Size", "dimension %d is out of range for %v", dim, info)
	}
	return info.Dims[(dim+len(info.Dims))%len(info.Dims)]
}

// NumElements returns the product of the sizes.
func (t *Tensor) NumElements() int { return ir.Count(t.handle().Type("NumElements").Dims) }

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return DType(t.handle().Type("DType").DType) }

// Type returns the dtype and the shape as errors and reports give them: "f32[32,10]".
func (t *Tensor) Type() string { return t.handle().Type("Type").String() }

// Device returns "tpu:0", another TPU's name, or "cpu". For a tensor on a mesh it is "tpu:0".
func (t *Tensor) Device() string { return t.handle().Device("Device") }

// OnDevice runs f with the tensors that this goroutine makes from nothing, or from host data,
// going to a device: "cpu", or a TPU such as "tpu:1".
func OnDevice(device string, f func()) { dispatch.OnDevice("OnDevice", device, f) }

// Free gives up this *Tensor, which must not be used again. Its memory goes once
// no view, gradient or pending op needs it. Freeing twice, or nil, does nothing.
func (t *Tensor) Free() { t.handle().Free() }

// Scope runs f, and then frees every *Tensor that this goroutine got meanwhile,
// except from [Tensor.Keep].
func Scope(f func()) { dispatch.Scope(f) }

// Pipe gives x to the first step and each step's result to the next, and returns the last result.
// After each step it frees, as [Scope] does, all that was made but that step's result. It never frees x.
// So compiled Go, which has nobody to release its temporaries, holds no more memory than a cell would.
func Pipe(x *Tensor, steps ...func(*Tensor) *Tensor) *Tensor {
	pipe := dispatch.OpenPipe()
	defer pipe.Close()
	for i, step := range steps {
		if step == nil {
			dispatch.Fail("Pipe", "step %d is nil", i)
		}
		x = step(x)
		pipe.FreeAllBut(x.handle())
	}
	return (*Tensor)(pipe.Result("Pipe", x.handle()))
}

// Keep returns the same tensor, in a form that outlives every open [Scope].
func (t *Tensor) Keep() *Tensor { return (*Tensor)(t.handle().Alias("Keep")) }

// Kw holds keyword arguments. It is the last argument of a [Call].
type Kw map[string]any

// Call runs an op by its ATen name, with PyTorch's arguments: tensors, numbers,
// bools, strings, dtypes, nil, []int, []float64, []bool, []*Tensor, and a last [Kw].
// What PyTorch returns as a number is a tensor of no dimensions, and as None, nil.
// docs/ops.md lists the ops.
func Call(name string, args ...any) []*Tensor {
	return several("Call "+name, name, slices.Clone(args)...)
}

// CallAs is [Call] for a layer or a function of your own. Errors give its label in place of the op's name.
func CallAs(label, name string, args ...any) []*Tensor {
	return several(label, name, slices.Clone(args)...)
}

func several(label, name string, args ...any) []*Tensor {
	return wrapAll(dispatch.Call(label, name, unwrapAll(args)...))
}

func two(label, name string, args ...any) (first, second *Tensor) {
	results := several(label, name, args...)
	return results[0], results[1]
}

func handles(tensors []*Tensor) []*dispatch.Handle {
	all := make([]*dispatch.Handle, len(tensors))
	for i, t := range tensors {
		all[i] = t.handle()
	}
	return all
}

func wrapAll(all []*dispatch.Handle) []*Tensor {
	results := make([]*Tensor, len(all))
	for i, h := range all {
		results[i] = (*Tensor)(h)
	}
	return results
}

// call runs an op of one result for the function that errors name as label.
func call(label, name string, args ...any) *Tensor {
	return (*Tensor)(dispatch.Call(label, name, unwrapAll(args)...)[0])
}

func unwrapAll(args []any) []any {
	for i, arg := range args {
		args[i] = unwrap(arg)
	}
	return args
}

func unwrap(arg any) any {
	kw, ok := arg.(Kw)
	if !ok {
		return unwrapValue(arg)
	}
	named := dispatch.Keywords{}
	for name, value := range kw {
		named[name] = unwrapValue(value)
	}
	return named
}

func unwrapValue(arg any) any {
	switch arg := arg.(type) {
	case *Tensor:
		return arg.handle()
	case DType:
		return ir.DType(arg)
	case []*Tensor:
		return handles(arg)
	case []any:
		items := slices.Clone(arg)
		for i, item := range items {
			if t, ok := item.(*Tensor); ok {
				items[i] = t.handle()
			}
		}
		return items
	}
	return arg
}
