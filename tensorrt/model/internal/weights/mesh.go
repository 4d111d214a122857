package weights

// A model that fits no device is built with each parameter going straight to its shards.

import (
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Shapes returns a source whose tensors take no room, for a model that is only looked at.
func Shapes(dtype tensor.DType) *Source { return &Source{dtype: dtype, shapesOnly: true} }

// ReadOnHost has the file's tensors read and converted on the host.
func (w *Source) ReadOnHost() { w.onHost = true }

// PlaceBy has each parameter put on a mesh before the next is made.
func (w *Source) PlaceBy(layout *dist.Layout) { w.layout = layout }

// reading runs f, which reads the file.
func (w *Source) reading(f func()) {
	if w.onHost {
		tensor.OnDevice("cpu", f)
	} else {
		f()
	}
}

// loaded is parameter for a tensor of the file.
func (w *Source) loaded(name string, t *tensor.Tensor) *tensor.Tensor {
	t = w.parameter(t)
	if t != nil && w.layout != nil {
		w.layout.Place(name, t)
	}
	return t
}

// expanded returns a view that repeats one number.
func (w *Source) expanded(value float64, shape []int) *tensor.Tensor {
	number := tensor.Call("full", []int{}, value, tensor.Kw{"dtype": w.dtype, "device": "tpu:0"})[0]
	defer number.Free()
	return number.Expand(shape...)
}

// filledShards has each device fill its own.
func (w *Source) filledShards(name string, value float64, shape []int) *tensor.Tensor {
	whole := w.expanded(value, shape)
	defer whole.Free()
	return w.layout.Distribute(name, whole)
}
