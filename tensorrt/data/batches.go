package data

import (
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Batches is for a range loop over the rows of inputs and targets, size at a time and
// in order. The last batch may be smaller. With nil targets, each y is nil.
//
//	for x, y := range data.Batches(32, images, labels) { … }
func Batches(size int, inputs, targets *tensor.Tensor) func(yield func(x, y *tensor.Tensor) bool) {
	return batches("Batches", size, inputs, targets, false)
}

// ShuffledBatches is [Batches] in a new order for each loop, which follows [tensor.Seed].
func ShuffledBatches(size int, inputs, targets *tensor.Tensor) func(yield func(x, y *tensor.Tensor) bool) {
	return batches("ShuffledBatches", size, inputs, targets, true)
}

func batches(label string, size int, inputs, targets *tensor.Tensor, shuffled bool) func(yield func(x, y *tensor.Tensor) bool) {
	in := (*dispatch.Handle)(inputs).Type(label)
	if size < 1 || len(in.Dims) == 0 {
		dispatch.Fail(label, "%v cannot be taken %d rows at a time", in, size)
	}
	rows := in.Dims[0]
	inputs = inputs.Keep()
	if targets != nil {
		if out := (*dispatch.Handle)(targets).Type(label); len(out.Dims) == 0 || out.Dims[0] != rows {
			dispatch.Fail(label, "the inputs, %v, and the targets, %v, differ in their number of rows", in, out)
		}
		targets = targets.Keep()
	}
	return func(yield func(x, y *tensor.Tensor) bool) {
		var order *tensor.Tensor
		if shuffled {
			order = tensor.RandPerm(rows)
			defer order.Free()
			(*dispatch.Handle)(order).Label("shuffled order") // or each batch would sort it again
		}
		for start, more := 0, true; start < rows && more; start += min(size, rows) {
			take := func(all *tensor.Tensor) *tensor.Tensor { return rowsOf(all, order, start, min(size, rows-start)) }
			x, y := take(inputs), take(targets)
			more = yield(x, y)
			(*dispatch.Handle)(x).Lent()
			(*dispatch.Handle)(y).Lent()
		}
	}
}

func rowsOf(all, order *tensor.Tensor, start, count int) *tensor.Tensor {
	switch {
	case all == nil:
		return nil
	case order == nil:
		return all.Narrow(0, start, count)
	}
	picked := order.Narrow(0, start, count)
	defer picked.Free()
	index := picked.To(all.Device())
	defer index.Free()
	return all.IndexSelect(0, index)
}
