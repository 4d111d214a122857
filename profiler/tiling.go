package profiler

import (
	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
)

// Tiling is a Layout with where its padding comes from.
type Tiling struct {
	Layout
	// These are left out for a shape that names its own layout.
	PaddedDims    []int `json:"padded_dims,omitempty"`
	RowMajorBytes int64 `json:"row_major_bytes,omitempty"`
}

// TilingOf takes a shape as LayoutOf does.
func TilingOf(shape string) (r Tiling, err error) {
	r.Layout, err = LayoutOf(shape)
	r.PaddedDims, r.RowMajorBytes = dispatch.StateNow(snapshot.Query{}).Chip.Explain(shape)
	return r, err
}
