package core

// This file is the rest of the vocabulary: a typed method for each op that other ops call. Each has
// the meaning of the ATen op that it names, and gives a stored tensor.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/internal/ir"
)

// Making and copying. What a method makes has its receiver's dtype and device.

func (x *Tensor) Zeros(dims []int) *Tensor           { return x.Call("new_zeros", dims) }
func (x *Tensor) Full(dims []int, n Operand) *Tensor { return x.Call("new_full", dims, n) }
func (x *Tensor) OnesLike() *Tensor                  { return x.Call("ones_like") }
func (x *Tensor) Fill(n Operand) *Tensor             { return x.Call("fill.Scalar", n) }
func (x *Tensor) Clone() *Tensor                     { return x.Call("clone") }
func (x *Tensor) Alias() *Tensor                     { return x.Call("alias") }
func (x *Tensor) CopyFrom(source *Tensor) *Tensor    { return x.Call("copy_", source) }
func (x *Tensor) AddInPlace(y *Tensor) *Tensor       { return x.Call("add_.Tensor", y) }

// Arange counts from 0 to n − 1.
func (ctx *Context) Arange(n int) *Tensor { return ctx.Call("arange", n) }

// Zeros makes a tensor of some type.
func (ctx *Context) Zeros(t ir.Type) *Tensor {
	return ctx.Call("zeros", t.Dims, Keywords{"dtype": t.DType})
}

// TriuIndices returns the rows and the columns of the upper triangle of an n by n matrix.
func (ctx *Context) TriuIndices(n, offset int) *Tensor { return ctx.Call("triu_indices", n, n, offset) }

// Assign stores an op's result in x, which it must fit as it is.
func (x *Tensor) Assign(result *Tensor) *Tensor {
	need.Holds(x.Type, result.Type)
	return x.CopyFrom(result)
}

// WideFloat is Wide for a tensor that must be real floating point.
func (x *Tensor) WideFloat() *Tensor {
	need.Float(x.Type)
	return x.Wide()
}

// Elementwise functions.

func (x *Tensor) Sign() *Tensor                     { return x.Call("sign") }
func (x *Tensor) Sgn() *Tensor                      { return x.Call("sgn") }
func (x *Tensor) Sinc() *Tensor                     { return x.Call("sinc") }
func (x *Tensor) Conj() *Tensor                     { return x.Call("conj") }
func (x *Tensor) ConjPhysical() *Tensor             { return x.Call("conj_physical") }
func (x *Tensor) Relu() *Tensor                     { return x.Call("relu") }
func (x *Tensor) Softplus() *Tensor                 { return x.Call("softplus") }
func (x *Tensor) LogSigmoid() *Tensor               { return x.Call("log_sigmoid") }
func (x *Tensor) Logit() *Tensor                    { return x.Call("logit") }
func (x *Tensor) IsFinite() *Tensor                 { return x.Call("isfinite") }
func (x *Tensor) IsPosInf() *Tensor                 { return x.Call("isposinf") }
func (x *Tensor) Xor(y *Tensor) *Tensor             { return x.Call("logical_xor", y) }
func (x *Tensor) XLogY(y *Tensor) *Tensor           { return x.Call("xlogy.Tensor", y) }
func (x *Tensor) ClampMin(least Operand) *Tensor    { return x.Call("clamp_min", least) }
func (x *Tensor) ClampMax(greatest Operand) *Tensor { return x.Call("clamp_max", greatest) }
func (x *Tensor) HardTanh(lo, hi Operand) *Tensor   { return x.Call("hardtanh", lo, hi) }

// NanToNum takes the numbers for NaN, +Inf and −Inf. Those that it is not given have their defaults.
func (x *Tensor) NanToNum(numbers ...Operand) *Tensor { return x.Call("nan_to_num", numbers...) }

// DivRounding takes the mode "floor" or "trunc".
func (x *Tensor) DivRounding(y *Tensor, mode string) *Tensor {
	return x.Call("div.Tensor_mode", y, Keywords{"rounding_mode": mode})
}

func (x *Tensor) MaskedFill(mask *Tensor, value Operand) *Tensor {
	return x.Call("masked_fill.Tensor", mask, value)
}

// Views and rearrangements.

func (x *Tensor) View(dims []int) *Tensor                { return x.Call("view", dims) }
func (x *Tensor) Squeeze(dim int) *Tensor                { return x.Call("squeeze.dim", dim) }
func (x *Tensor) Unsqueeze(dim int) *Tensor              { return x.Call("unsqueeze", dim) }
func (x *Tensor) Unflatten(dim int, sizes []int) *Tensor { return x.Call("unflatten.int", dim, sizes) }
func (x *Tensor) Transpose(a, b int) *Tensor             { return x.Call("transpose.int", a, b) }
func (x *Tensor) MoveDim(from, to int) *Tensor           { return x.Call("movedim.int", from, to) }
func (x *Tensor) MoveDims(from, to []int) *Tensor        { return x.Call("movedim.intlist", from, to) }
func (x *Tensor) Select(dim, index int) *Tensor          { return x.Call("select.int", dim, index) }
func (x *Tensor) Narrow(dim, start, length int) *Tensor  { return x.Call("narrow", dim, start, length) }
func (x *Tensor) Slice(dim, start, end int) *Tensor      { return x.Call("slice.Tensor", dim, start, end) }
func (x *Tensor) Unbind(dim int) []*Tensor               { return x.CallAll("unbind.int", dim) }
func (x *Tensor) Unfold(dim, size, step int) *Tensor     { return x.Call("unfold", dim, size, step) }
func (x *Tensor) Diagonal(offset, a, b int) *Tensor      { return x.Call("diagonal", offset, a, b) }
func (x *Tensor) AsStrided(dims, strides []int) *Tensor  { return x.Call("as_strided", dims, strides) }
func (x *Tensor) Flip(dims ...int) *Tensor               { return x.Call("flip", dims) }
func (x *Tensor) Roll(shift, dim int) *Tensor            { return x.Call("roll", shift, dim) }

// Transposed swaps the last two dimensions.
func (x *Tensor) Transposed() *Tensor { return x.Transpose(-1, -2) }

// Every takes every step-th element along dim.
func (x *Tensor) Every(dim, step int) *Tensor { return x.Call("slice.Tensor", dim, nil, nil, step) }

// ScatterEvery returns x with source in place of every step-th element along dim, from start on.
func (x *Tensor) ScatterEvery(dim, start, step int, source *Tensor) *Tensor {
	return x.Call("slice_scatter", source, dim, start, nil, step)
}

// RepeatInterleave repeats each slice along dim, with the copies side by side.
func (x *Tensor) RepeatInterleave(repeats, dim int) *Tensor {
	return x.Call("repeat_interleave.self_int", repeats, dim)
}

// Pad takes a pair of widths for each dimension, from the last backwards.
func (x *Tensor) Pad(widths []int, value Operand) *Tensor {
	return x.Call("constant_pad_nd", widths, value)
}

// Reductions and scans.

func (x *Tensor) SumAll() *Tensor                         { return x.Call("sum") }
func (x *Tensor) MeanAll() *Tensor                        { return x.Call("mean") }
func (x *Tensor) MaxAll() *Tensor                         { return x.Call("max") }
func (x *Tensor) MinAll() *Tensor                         { return x.Call("min") }
func (x *Tensor) All() *Tensor                            { return x.Call("all") }
func (x *Tensor) Sum(dims ...int) *Tensor                 { return x.Call("sum.dim_IntList", dims) }
func (x *Tensor) Any(dims []int, keepDims bool) *Tensor   { return x.Call("any.dims", dims, keepDims) }
func (x *Tensor) Amax(dims []int, keepDims bool) *Tensor  { return x.Call("amax", dims, keepDims) }
func (x *Tensor) Amin(dims []int, keepDims bool) *Tensor  { return x.Call("amin", dims, keepDims) }
func (x *Tensor) ArgMax(dim int, keepDims bool) *Tensor   { return x.Call("argmax", dim, keepDims) }
func (x *Tensor) LogSumExp(dims []int, keep bool) *Tensor { return x.Call("logsumexp", dims, keep) }
func (x *Tensor) LogSoftmax(dim int, d ir.DType) *Tensor  { return x.Call("log_softmax.int", dim, d) }
func (x *Tensor) SafeSoftmax(dim int) *Tensor             { return x.Call("_safe_softmax", dim) }
func (x *Tensor) CumSum(dim int) *Tensor                  { return x.Call("cumsum", dim) }
func (x *Tensor) CumProd(dim int) *Tensor                 { return x.Call("cumprod", dim) }
func (x *Tensor) LogCumSumExp(dim int) *Tensor            { return x.Call("logcumsumexp", dim) }

// SumKeepDims adds over dims, and keeps them with size 1. Given no dims, it returns x, where the op would add over all.
func (x *Tensor) SumKeepDims(dims ...int) *Tensor {
	if len(dims) == 0 {
		return x
	}
	return x.Call("sum.dim_IntList", dims, true)
}

// MeanKeepDims averages over dims, and keeps them with size 1. Given no dims, it returns x.
func (x *Tensor) MeanKeepDims(dims ...int) *Tensor {
	if len(dims) == 0 {
		return x
	}
	return x.Call("mean.dim", dims, true)
}

// SumTo undoes a broadcast from dims.
func (x *Tensor) SumTo(dims []int) *Tensor {
	if slices.Equal(x.Dims, dims) {
		return x
	}
	var over []int
	extra := x.Rank() - len(dims)
	for d, n := range x.Dims {
		if d < extra || dims[d-extra] != n {
			over = append(over, d)
		}
	}
	return x.Sum(over...).Reshape(dims)
}

// Sorting, indexing and scattering.

func (x *Tensor) ArgSort(dim int) *Tensor    { return x.Call("argsort", dim) }
func (x *Tensor) Nonzero() *Tensor           { return x.Call("nonzero") }
func (x *Tensor) NonzeroPerDim() []*Tensor   { return x.CallAll("nonzero_numpy") }
func (x *Tensor) Take(index *Tensor) *Tensor { return x.Call("take", index) }

// SearchSortedRight counts, for each value, the elements of a sorted x that are no greater.
func (x *Tensor) SearchSortedRight(values *Tensor) *Tensor {
	return x.Call("searchsorted.Tensor", values, Keywords{"right": true})
}

func (x *Tensor) IndexAdd(dim int, index, source *Tensor) *Tensor {
	return x.Call("index_add", dim, index, source)
}

func (x *Tensor) IndexCopy(dim int, index, source *Tensor) *Tensor {
	return x.Call("index_copy", dim, index, source)
}

func (x *Tensor) ScatterValue(dim int, index *Tensor, value Operand) *Tensor {
	return x.Call("scatter.value", dim, index, value)
}

func (x *Tensor) ScatterAdd(dim int, index, source *Tensor) *Tensor {
	return x.Call("scatter_add", dim, index, source)
}

func (x *Tensor) ScatterReduce(dim int, index, source *Tensor, reduce string) *Tensor {
	return x.Call("scatter_reduce.two", dim, index, source, reduce)
}

// AddToWindow returns x with a piece added to the elements at some strides from an offset.
func (x *Tensor) AddToWindow(piece *Tensor, strides []int, offset int) *Tensor {
	return x.Call(Private+"add_to_window", piece, strides, offset)
}

// Layers.

func (x *Tensor) MatMul(y *Tensor) *Tensor              { return x.Call("matmul", y) }
func (x *Tensor) Linear(weight, bias *Tensor) *Tensor   { return x.Call("linear", weight, bias) }
func (x *Tensor) Dropout(p Operand, train bool) *Tensor { return x.Call("dropout", p, train) }
