package pjrt

import (
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
)

// Buffer is an array on a device. Its holder must Destroy it, even once it has been donated.
type Buffer uintptr

var live atomic.Int64

// LiveBuffers counts those that the process has been given, and has not destroyed.
func LiveBuffers() int64 { return live.Load() }

var elementTypes = map[ir.DType]int32{
	ir.Bool: 1, ir.Int8: 2, ir.Int16: 3, ir.Int32: 4, ir.Int64: 5, ir.Uint8: 6, ir.Float16: 10, ir.Float32: 11, ir.Float64: 12,
	ir.BFloat16: 13, ir.Float8E5M2: 16, ir.Float8E4M3FN: 17,
}

// pinned keeps Go memory in place until the function that it returns is called, since the
// plugin holds its address beyond the call. Even an empty one has an address.
func pinned(data []byte) (first *byte, unpin func()) {
	first = unsafe.SliceData(data)
	if len(data) == 0 {
		first = new(byte)
	}
	var pinner runtime.Pinner
	pinner.Pin(first)
	return first, pinner.Unpin
}

// What the caller of a copy from the host promises: to leave the array as it is for so long.
const (
	duringTheCall          = 0
	untilTransferCompletes = 1
)

// FromHost starts a copy of a row-major array, which must not change until the event.
func (c *Client) FromHost(d Device, t ir.Type, data []byte) (Buffer, Event, error) {
	return c.fromHost(d, t, data, untilTransferCompletes)
}

// FromHostAtOnce is for a small array, of which the plugin makes its own copy. So there is nothing to wait for.
func (c *Client) FromHostAtOnce(d Device, t ir.Type, data []byte) (Buffer, error) {
	b, done, err := c.fromHost(d, t, data, duringTheCall)
	if err == nil {
		c.destroy(eventDestroy, done.handles[0])
		done.after()
	}
	return b, err
}

func (c *Client) fromHost(d Device, t ir.Type, data []byte, semantics int32) (Buffer, Event, error) {
	first, unpin := pinned(data)
	args := &struct {
		head
		client         uintptr
		data           *byte
		dtype          int32
		dims, strides  list[int]
		semantics      int32
		device         uintptr
		memory, layout uintptr
		done           uintptr
		buffer         Buffer
	}{client: c.handle, data: first, dtype: elementTypes[t.DType], dims: listOf(t.Dims), semantics: semantics, device: d.handle}
	if err := call(c.Plugin, bufferFromHost, args); err != nil {
		unpin()
		return 0, Event{}, err
	}
	live.Add(1)
	return args.buffer, Event{plugin: c.Plugin, handles: []uintptr{args.done}, after: unpin}, nil
}

// ToHost starts a copy of all of a buffer of so many dimensions. It is in row-major order,
// whichever the device keeps. The buffer may be destroyed or donated before the event.
func (c *Client) ToHost(b Buffer, rank int, data []byte) (Event, error) {
	type tiled struct {
		_            head
		minorToMajor list[int]
		_            [3]uintptr // no tiles
	}
	type layout struct {
		_     head
		tiled tiled
		_     int32 // the kind: tiled
	}
	order := ir.Others(rank, nil)
	slices.Reverse(order)
	first, unpin := pinned(data)
	args := &struct {
		head
		buffer Buffer
		layout *layout
		data   list[byte]
		event  uintptr
	}{buffer: b, layout: sized(&layout{tiled: *sized(&tiled{minorToMajor: listOf(order)})}), data: list[byte]{data: first, count: len(data)}}
	if err := call(c.Plugin, bufferToHost, args); err != nil {
		unpin()
		return Event{}, err
	}
	return Event{plugin: c.Plugin, handles: []uintptr{args.event}, after: unpin}, nil
}

// Copy starts a copy to another device.
func (c *Client) Copy(b Buffer, to Device) (Buffer, error) {
	args := &struct {
		head
		from   Buffer
		device uintptr
		to     Buffer
	}{from: b, device: to.handle}
	err := call(c.Plugin, bufferCopyToDevice, args)
	if err == nil {
		live.Add(1)
	}
	return args.to, err
}

// Destroy gives up a buffer. Work that has been started may still use it.
func (c *Client) Destroy(b Buffer) {
	c.destroy(bufferDestroy, uintptr(b))
	live.Add(-1)
}
