package hostmem

import (
	"runtime"

	"github.com/edsrzf/mmap-go"
)

// mapBlock returns anonymous memory, or nil if the system refuses.
func mapBlock(size int) []byte {
	// On Unix, COPY means a private mapping, which can have huge pages. On Windows it would be charged twice.
	access := mmap.COPY
	if runtime.GOOS == "windows" {
		access = mmap.RDWR
	}
	block, err := mmap.MapRegion(nil, size, access, mmap.ANON, 0)
	if err != nil {
		return nil
	}
	preferHugePages(block)
	return block
}

func unmapBlock(block mmap.MMap) { _ = block.Unmap() }
