package guard

import (
	"math/bits"
	"unsafe"
)

// allocations is a set of address ranges, which it keeps alive so that no address is used twice.
//
// A range of fewer than 2^k bytes touches at most two aligned blocks of 2^k bytes, and is listed under
// those. So a search looks at one short list for each k that is in use.
type allocations struct {
	blocks map[block][]location
	// scales has bit k set if there is a block of 2^k bytes.
	scales uint64
}

type block struct {
	scale  int
	number uintptr
}

func (a *allocations) add(address unsafe.Pointer, size int) {
	if a.blocks == nil {
		a.blocks = map[block][]location{}
	}
	scale := bits.Len(uint(size))
	a.scales |= 1 << scale
	first, last := uintptr(address)>>scale, (uintptr(address)+uintptr(size)-1)>>scale
	for number := first; number <= last; number++ {
		b := block{scale: scale, number: number}
		a.blocks[b] = append(a.blocks[b], location{address: address, size: size})
	}
}

// contains reports whether one range has all of some bytes.
func (a *allocations) contains(address unsafe.Pointer, size int) bool {
	start := uintptr(address)
	for scales := a.scales; scales != 0; scales &= scales - 1 {
		scale := bits.TrailingZeros64(scales)
		for _, r := range a.blocks[block{scale: scale, number: start >> scale}] {
			if start >= uintptr(r.address) && start+uintptr(size) <= uintptr(r.address)+uintptr(r.size) {
				return true
			}
		}
	}
	return false
}
