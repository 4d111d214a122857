package checkpoint

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/widen"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// piece is how many bytes are moved between looks for an interrupt.
const piece = 1 << 20

// An encoding is how a file holds one element. Like every host that gotpu runs on, it is little-endian.
type encoding struct {
	// loaded is the tensor's dtype.
	loaded ir.DType
	size   int
	// convert is nil if the file's bytes are the tensor's.
	convert func(dst, src []byte) error
}

func plain(d ir.DType) encoding { return encoding{loaded: d, size: d.Size()} }

func widened(d *widen.DType) encoding {
	return encoding{loaded: d.Into, size: d.Size, convert: d.Convert}
}

var (
	// Kernels count on a bool being 0 or 1.
	bools = encoding{ir.Bool, 1, func(dst, src []byte) error {
		for i, b := range src {
			dst[i] = min(b, 1)
		}
		return nil
	}}
	uint16s   = widened(widen.Uint16)
	uint32s   = widened(widen.Uint32)
	uint64s   = widened(widen.Uint64)
	exponents = widened(widen.E8M0)
)

// An entry is a tensor in a file, whose header has been checked against the file's size.
type entry struct {
	encoding
	dims   []int
	source *mapping
	// open returns its elements.
	open func() (io.ReadCloser, error)
	// fortran is set if the first dimension is the fastest.
	fortran bool
	// refused is why an array cannot be a tensor. The rest of its file can still be read.
	refused error
	// joins is set for a weight that is made of other entries.
	joins *quantized
}

func (e *entry) storedBytes() int64 { return int64(ir.Count(e.dims)) * int64(e.size) }

// at returns an open function for elements that lie in the file as they are.
func (e *entry) at(offset int64) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(e.source, offset, e.storedBytes())), nil
	}
}

func (e *entry) load() (t *tensor.Tensor, err error) {
	if e.refused != nil {
		return nil, e.refused
	}
	if e.joins != nil {
		return e.joins.load()
	}
	stored := ir.Type{DType: e.loaded, Dims: slices.Clone(e.dims)}
	order := ir.Others(len(e.dims), nil)
	if e.fortran {
		slices.Reverse(stored.Dims)
		slices.Reverse(order)
	}
	failed := tensor.Try(func() {
		t = (*tensor.Tensor)(dispatch.Write("", stored, func(dst []byte) { err = e.fill(dst) }))
		if err == nil && !slices.IsSorted(order) {
			defer t.Free()
			view := t.Permute(order...)
			defer view.Free()
			t = view.Clone()
		}
	})
	if err = cmp.Or(failed, e.source.unchanged(), err); err != nil {
		t.Free()
		return nil, err
	}
	return t, nil
}

func (e *entry) fill(dst []byte) error {
	r, err := e.open()
	if err != nil {
		return err
	}
	defer r.Close()
	var staged []byte
	if e.convert != nil {
		staged = make([]byte, min(piece, e.storedBytes()))
	}
	for to := range slices.Chunk(dst, piece/e.size*e.loaded.Size()) {
		if dispatch.Interrupted() {
			return dispatch.ErrInterrupted
		}
		from := to
		if e.convert != nil {
			from = staged[:len(to)/e.loaded.Size()*e.size]
		}
		if _, err := io.ReadFull(r, from); err != nil {
			return err
		}
		if e.convert != nil {
			if err := e.convert(to, from); err != nil {
				return err
			}
		}
	}
	return nil
}

// An item is a tensor to be saved.
type item struct {
	name string
	ir.Type
	handle *dispatch.Handle
}

// itemsOf returns them sorted by name.
func itemsOf(tensors map[string]*tensor.Tensor) ([]item, error) {
	var items []item
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		it := item{name: name, handle: (*dispatch.Handle)(tensors[name])}
		if !utf8.ValidString(name) {
			return nil, fmt.Errorf("the name %q is not UTF-8", name)
		}
		if err := tensor.Try(func() { it.Type = it.handle.Type("") }); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		items = append(items, it)
	}
	return items, nil
}

// writeTo writes the elements in row-major order, straight from the device's buffer.
func (it item) writeTo(w io.Writer) error {
	// An interrupt ends the wait for a read, which may still run afterwards and must not touch w then.
	r, pipe := io.Pipe()
	copied := make(chan error, 1)
	go func() {
		_, err := io.CopyBuffer(struct{ io.Writer }{w}, r, make([]byte, min(piece, it.Bytes()+1)))
		_ = r.CloseWithError(cmp.Or(err, io.ErrClosedPipe))
		copied <- err
	}()
	failed := tensor.Try(func() {
		source := it.handle
		if source.IsSmallView() { // as each of a stack of experts is
			source = (*dispatch.Handle)(tensor.Pipe((*tensor.Tensor)(source), (*tensor.Tensor).Detach, (*tensor.Tensor).Clone))
			defer source.Free()
		}
		source.Read("", 0, func(l dispatch.Layout, storage []byte) { _ = pipe.CloseWithError(gather(pipe, l, storage)) })
	})
	_ = pipe.CloseWithError(failed)
	if err := cmp.Or(<-copied, failed); err != nil {
		return fmt.Errorf("tensor %q: %w", it.name, err)
	}
	return nil
}

// gather writes a view's elements, a piece at a time.
func gather(w io.Writer, l dispatch.Layout, storage []byte) (err error) {
	var pending bytes.Buffer
	size := l.DType.Size()
	send := func(data []byte) {
		if err == nil && dispatch.Interrupted() {
			err = dispatch.ErrInterrupted
		}
		if err == nil {
			_, err = w.Write(data)
		}
	}
	l.Runs(func(lo, hi, first, stride int) {
		step := 1
		if stride == 1 {
			step = piece / size
		}
		for i := 0; i < hi-lo && err == nil; i += step {
			run := storage[(first+i*stride)*size:][:min(step, hi-lo-i)*size]
			if len(run) == piece && pending.Len() == 0 {
				send(run)
				continue
			}
			pending.Write(run)
			if pending.Len() >= piece {
				send(pending.Bytes())
				pending.Reset()
			}
		}
	})
	send(pending.Bytes())
	return err
}

// truncated describes a file that ends too soon.
func truncated(has, needs int64) error {
	return fmt.Errorf("the file is truncated: it has %d bytes, and its header describes %d", has, needs)
}
