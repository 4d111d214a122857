package weights

import (
	"fmt"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Stacked is [Source.Drawn] for one matrix of each of a layer's experts, as [experts, rows, columns]. A file may have that as
// "layer.name", or else each expert's apart, as "layer.0.part.weight". Several parts share the rows evenly, in order.
func (w *Source) Stacked(layer, name string, parts []string, spread float64, experts, rows, columns int) *tensor.Tensor {
	partName := func(expert int, part string) string { return fmt.Sprintf("%s.%d.%s.weight", layer, expert, part) }
	if !w.Has(partName(0, parts[0])) {
		return w.Drawn(layer+"."+name, spread, experts, rows, columns)
	}
	stored, readable := make([][]string, experts), true
	for expert := range stored {
		for _, part := range parts {
			readable = w.want(partName(expert, part), []int{rows / len(parts), columns})
			stored[expert] = append(stored[expert], w.stored[partName(expert, part)])
		}
	}
	if !readable {
		return nil
	}
	var t *tensor.Tensor
	w.reading(func() { t, w.failed = w.file.Stack(stored) })
	return w.loaded(layer+"."+name, t)
}

// Transposed is [Source.Drawn] for [experts, in, out]. gpt-oss packs those as [experts, out, in], so that blocks run along the inputs.
func (w *Source) Transposed(name string, spread float64, experts, in, out int) *tensor.Tensor {
	if !w.inFile[w.stored[name]+"_blocks"] {
		return w.Drawn(name, spread, experts, in, out)
	}
	packed := w.read(name, []int{experts, out, in})
	if packed == nil {
		return nil
	}
	defer packed.Free()
	return w.loaded(name, packed.Transpose(1, 2))
}
