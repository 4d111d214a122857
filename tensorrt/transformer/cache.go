package transformer

import "github.com/gotpu/gotpu/tensorrt/tensor"

// A Cache holds the keys and values of earlier tokens, in slots whose number never changes.
type Cache interface {
	// Positions returns those of the new tokens, as [batch, length].
	Positions() *tensor.Tensor
	// IsLong reports whether any row has more than so many tokens, with the new ones.
	IsLong(after int) bool
	// Extend stores the next layer's new keys and values, [batch, heads, length, size], and
	// returns all of that layer's slots, which the cache still owns. The values may be nil.
	Extend(key, value *tensor.Tensor) (keys, values *tensor.Tensor)
	// Visible says which slots each new token sees, as [batch, 1, repeats × length, slots]. A window of 0 hides none.
	Visible(window, repeats int) *tensor.Tensor
}

// A Cached layer extends a [Cache] once in each run.
type Cached interface {
	// CacheSizes gives the heads and sizes of its keys and values. A valueSize of 0 says that it has only keys.
	CacheSizes() (heads, keySize, valueSize int)
}
