package transformer

import "github.com/gotpu/gotpu/tensorrt/tensor"

// A Cache holds the keys and values of earlier tokens, in slots whose number never changes.
type Cache interface {
	// Positions returns those of the new tokens, as [batch or 1, length].
	Positions() *tensor.Tensor
	// IsLong reports whether any row has more than so many tokens, with the new ones.
	IsLong(after int) bool
	// Extend stores the next layer's new keys and values, [batch, heads, length, size], and
	// returns all of that layer's slots, which the caller must not free. The values may be nil.
	Extend(key, value *tensor.Tensor) (keys, values *tensor.Tensor)
	// Visible says which slots each new token sees, as [batch or 1, 1, repeats × length, slots]. A window of 0 hides none.
	Visible(window, repeats int) *tensor.Tensor
}

// A PagedCache keeps its slots in pages, and can attend to them where they lie. Its Extend has to copy them all.
// The caches of package model and of package engine are such.
type PagedCache interface {
	Cache
	// LongRows is IsLong for each row, as Bool [batch or 1].
	LongRows(after int) *tensor.Tensor
	// Store is Extend without the copy.
	Store(key, value *tensor.Tensor)
	// Attend is [Sequence.Attend] for the layer that was stored last. If that has no values, they are
	// the first valueSize features of its keys.
	Attend(query *tensor.Tensor, valueSize int, options AttendOptions) *tensor.Tensor
}

// A Cached layer extends a [Cache] once in each run. If it also has a method QueryHeads() int, a mesh
// can share those heads out among more devices than it has heads of keys.
type Cached interface {
	// CacheSizes gives the heads and sizes of its keys and values. A valueSize of 0 says that it has only keys.
	CacheSizes() (heads, keySize, valueSize int)
}
