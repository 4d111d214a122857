package checkpoint

// Two of the published forms of int8 say how their elements are laid out in a small tensor beside them.

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// offsetBytes are integers to which 128 was added. compressed-tensors puts four in each Int32, the first lowest.
var offsetBytes = encoding{loaded: ir.Int8, size: 1, convert: func(dst, src []byte) error {
	for i, b := range src {
		dst[i] = b - 128
	}
	return nil
}}

// readElements returns an entry of the weight's own for its elements.
func (q *quantized) readElements(f *File) (*entry, error) {
	elements := *f.entries[q.elements]
	shapeName, formatName := q.name+"_shape", strings.TrimSuffix(q.name, "weight")+"weight_format"
	switch {
	case elements.loaded == ir.Int32 && len(elements.dims) == 2 && !elements.fortran && f.entries[shapeName] != nil:
		dims := []int{elements.dims[0], 4 * elements.dims[1]}
		if shape := f.entries[shapeName].smallIntegers(); !slices.Equal(shape, dims) {
			return nil, fmt.Errorf("it is %v packed into s32%v, and of such weights only those with 8 bits and no padding are supported", shape, elements.dims)
		}
		elements.encoding, elements.dims = offsetBytes, dims
		q.extras = append(q.extras, shapeName)
	case q.largest && f.entries[formatName] != nil:
		if format := f.entries[formatName].smallIntegers(); !slices.Equal(format, []int{0}) {
			return nil, fmt.Errorf("its weight_format is %v, and only 0, for rows, is supported", format)
		}
		q.extras = append(q.extras, formatName)
	}
	return &elements, nil
}

// smallIntegers reads an entry of one or two integers on the host. For any other it returns nil.
func (e *entry) smallIntegers() (values []int) {
	count := ir.Count(e.dims)
	if e.refused != nil || count > 2 || !slices.Contains([]ir.DType{ir.Uint8, ir.Int32, ir.Int64}, e.loaded) {
		return nil
	}
	data := make([]byte, count*e.loaded.Size())
	if e.fill(data) != nil {
		return nil
	}
	for element := range slices.Chunk(data, e.loaded.Size()) {
		var wide [8]byte
		copy(wide[:], element)
		values = append(values, int(binary.LittleEndian.Uint64(wide[:])))
	}
	return values
}
