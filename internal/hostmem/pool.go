// Package hostmem hands out the host memory behind emulated buffers, within a
// budget, so that running out is an error and not the end of the process.
package hostmem

import (
	"fmt"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/internal/units"
)

// Blocks of this size and more are mapped from the system, off the Go heap.
const mapThreshold = 32 << 10

// minIdle is how much may always lie idle. Beyond it, no more than is in use may.
const minIdle = 256 << 20

// Error reports that the budget, or the system, has no room.
type Error struct{ Need, Free, Budget int64 }

func (e *Error) Error() string {
	return fmt.Sprintf("it needs %s, and %s of the %s budget are free",
		units.Bytes(e.Need), units.Bytes(e.Free), units.Bytes(e.Budget))
}

// Pool keeps freed blocks for reuse, since a warm block costs no page faults. It
// is not safe for concurrent use.
type Pool struct {
	Budget int64
	// Quiesce is called before blocks go back to the system, and must return nil
	// only when no queued work can touch a freed block. Its error fails the call.
	Quiesce func() error
	// Shed, if not nil, is called when there is no room, to give back what GetSpare gave.
	Shed func()

	used, idle int64
	free       map[int64][][]byte
}

// BlockSize is the size of the block that holds n bytes. There are eight sizes
// to each doubling, so that tensors of similar sizes share blocks.
func BlockSize(n int64) int64 {
	grain := min(max(int64(1)<<max(bits.Len64(uint64(n))-4, 0), 64), 2<<20)
	return (max(n, 1) + grain - 1) / grain * grain
}

// Free is how much of the budget is not in use.
func (p *Pool) Free() int64 { return max(p.Budget-p.used, 0) }

// MakeRoom returns an *Error unless n more bytes fit the budget.
func (p *Pool) MakeRoom(n int64) error {
	if n > p.Free() && p.Shed != nil {
		p.Shed()
	}
	if n > p.Free() {
		return &Error{Need: n, Free: p.Free(), Budget: p.Budget}
	}
	if n > p.Free()-p.idle || p.idle > max(minIdle, p.used) {
		return p.Trim()
	}
	return nil
}

// Get returns a block of BlockSize(n) bytes with any contents, or an *Error.
func (p *Pool) Get(n int64) ([]byte, error) {
	size := BlockSize(n)
	if len(p.free[size]) == 0 || size > p.Free() {
		if err := p.MakeRoom(size); err != nil {
			return nil, err
		}
	}
	return p.take(size)
}

// GetSpare is Get for what can be done without. It never waits, and returns nil unless half the budget would be left.
func (p *Pool) GetSpare(n int64) []byte {
	if BlockSize(n) > p.Free()-p.idle-p.Budget/2 {
		return nil
	}
	block, _ := p.take(BlockSize(n))
	return block
}

func (p *Pool) take(size int64) ([]byte, error) {
	if list := p.free[size]; len(list) > 0 {
		p.free[size] = list[:len(list)-1]
		p.idle -= size
		p.used += size
		return list[len(list)-1], nil
	}
	var block []byte
	if size < mapThreshold {
		block = unsafe.Slice((*byte)(unsafe.Pointer(&make([]uint64, size/8)[0])), size)
	} else {
		block = mapBlock(int(size))
	}
	if block == nil {
		return nil, &Error{Need: size, Free: 0, Budget: p.used}
	}
	p.used += size
	return block, nil
}

// Put takes back a block, which may have been resliced from its start.
func (p *Pool) Put(block []byte) {
	if p.free == nil {
		p.free = map[int64][][]byte{}
	}
	size := int64(cap(block))
	p.free[size] = append(p.free[size], block[:size])
	p.used -= size
	p.idle += size
}

// Reclaim undoes the Put of a block that is still idle, whatever the budget.
func (p *Pool) Reclaim(block []byte) {
	size := int64(cap(block))
	for i, idle := range slices.Backward(p.free[size]) {
		if unsafe.SliceData(idle) == unsafe.SliceData(block) {
			p.free[size] = slices.Delete(p.free[size], i, i+1)
			p.idle -= size
			p.used += size
			return
		}
	}
	panic("hostmem: the block to reclaim is not idle")
}

// Trim returns the idle blocks to the system.
func (p *Pool) Trim() error {
	if err := p.Quiesce(); err != nil {
		return err
	}
	for size, list := range p.free {
		for _, block := range list {
			if size >= mapThreshold {
				unmapBlock(block)
			}
		}
	}
	p.free, p.idle = nil, 0
	return nil
}
