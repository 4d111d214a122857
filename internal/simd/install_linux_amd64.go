//go:build !purego

package simd

import (
	"syscall"

	"github.com/gotpu/gotpu/internal/simd/internal/vector"
)

const canInstall = true

// install puts code in memory that is never writable and executable at once.
func install(code []byte) *byte {
	page, err := syscall.Mmap(-1, 0, len(code), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return nil
	}
	copy(page, code)
	if syscall.Mprotect(page, syscall.PROT_READ|syscall.PROT_EXEC) != nil {
		_ = syscall.Munmap(page)
		return nil
	}
	return &page[0]
}

// enter jumps to code from vector.Assemble, which returns to its caller.
//
//go:noescape
func enter(code *byte, frame *vector.Frame)
