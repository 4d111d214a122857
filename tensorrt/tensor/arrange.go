package tensor

// Reshape gives the elements a new shape, in which one size may be -1. The result
// is a view where the strides allow it, and otherwise a copy.
func (t *Tensor) Reshape(shape ...int) *Tensor { return call("Reshape", "reshape", t, shape) }

// View is [Tensor.Reshape], but fails where that would copy.
func (t *Tensor) View(shape ...int) *Tensor { return call("View", "view", t, shape) }

// Flatten makes one dimension of those from start to end, which is included.
func (t *Tensor) Flatten(start, end int) *Tensor {
	return call("Flatten", "flatten.using_ints", t, start, end)
}

// Squeeze returns a view without those of dims that have size 1. No dims means all.
func (t *Tensor) Squeeze(dims ...int) *Tensor {
	if len(dims) == 0 {
		return call("Squeeze", "squeeze", t)
	}
	return call("Squeeze", "squeeze.dims", t, dims)
}

// Contiguous returns t if its elements lie in order, and otherwise a copy whose do.
func (t *Tensor) Contiguous() *Tensor { return call("Contiguous", "contiguous", t) }

// T returns a view of a matrix with rows and columns swapped.
func (t *Tensor) T() *Tensor { return call("T", "t", t) }

// Transpose returns a view with two dimensions swapped.
func (t *Tensor) Transpose(a, b int) *Tensor { return call("Transpose", "transpose.int", t, a, b) }

// Permute returns a view whose dimension i is t's dimension dims[i].
func (t *Tensor) Permute(dims ...int) *Tensor { return call("Permute", "permute", t, dims) }

// Unsqueeze returns a view with a new dimension of size 1 at dim.
func (t *Tensor) Unsqueeze(dim int) *Tensor { return call("Unsqueeze", "unsqueeze", t, dim) }

// Expand returns a view that repeats dimensions of size 1. A size of -1 is kept.
func (t *Tensor) Expand(shape ...int) *Tensor { return call("Expand", "expand", t, shape) }

// Cat joins tensors along dim.
func Cat(dim int, tensors ...*Tensor) *Tensor { return call("Cat", "cat", tensors, dim) }

// Stack joins tensors of one shape along a new dimension.
func Stack(dim int, tensors ...*Tensor) *Tensor { return call("Stack", "stack", tensors, dim) }

// Split returns views of the given sizes along dim. One size stands for as many
// pieces as it takes, of which the last may be shorter.
func (t *Tensor) Split(dim int, sizes ...int) []*Tensor {
	if len(sizes) == 1 {
		return several("Split", "split.Tensor", t, sizes[0], dim)
	}
	return several("Split", "split_with_sizes", t, sizes, dim)
}

// Chunk splits dim into count views of one size, as nearly as it can.
func (t *Tensor) Chunk(dim, count int) []*Tensor { return several("Chunk", "chunk", t, count, dim) }

// Unbind returns a view of each index along dim.
func (t *Tensor) Unbind(dim int) []*Tensor { return several("Unbind", "unbind.int", t, dim) }

// Repeat lays copies of t side by side: a count of them along each dimension.
func (t *Tensor) Repeat(counts ...int) *Tensor { return call("Repeat", "repeat", t, counts) }

// RepeatInterleave repeats each element along dim count times.
func (t *Tensor) RepeatInterleave(dim, count int) *Tensor {
	return call("RepeatInterleave", "repeat_interleave.self_int", t, count, dim)
}

// Flip returns a copy with the order along dims reversed.
func (t *Tensor) Flip(dims ...int) *Tensor { return call("Flip", "flip", t, dims) }

// Roll moves the elements along dim by shift. Those that pass the end come round.
func (t *Tensor) Roll(dim, shift int) *Tensor { return call("Roll", "roll", t, shift, dim) }

// Pad adds a value before and after the last dimension, then the one before it, and
// so on, by a pair of widths for each. A negative width crops.
func (t *Tensor) Pad(value any, widths ...int) *Tensor {
	return call("Pad", "constant_pad_nd", t, widths, value)
}

// Tril returns each matrix with zeros above a diagonal. The main one is 0, and those above it are positive.
func (t *Tensor) Tril(diagonal int) *Tensor { return call("Tril", "tril", t, diagonal) }

// Triu returns each matrix with zeros below a diagonal.
func (t *Tensor) Triu(diagonal int) *Tensor { return call("Triu", "triu", t, diagonal) }

// Diagonal returns a view of a diagonal of the last two dimensions, numbered as for [Tensor.Tril].
func (t *Tensor) Diagonal(diagonal int) *Tensor {
	return call("Diagonal", "diagonal", t, diagonal, -2, -1)
}

// Clone returns a copy with its own storage.
func (t *Tensor) Clone() *Tensor { return call("Clone", "clone", t) }

// Cast returns t if it has the dtype, and otherwise a converted copy.
func (t *Tensor) Cast(dtype DType) *Tensor { return call("Cast", "to.dtype", t, dtype) }

// To returns t if it is on the device, "tpu" or "cpu", and otherwise a copy there.
// The CPU multiplies matrices in plain f32, and takes no HBM.
func (t *Tensor) To(device string) *Tensor {
	return call("To", "to.device", t, device, t.handle().Type("To").DType)
}
