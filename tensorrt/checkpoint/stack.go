package checkpoint

// Matrices that are joined along their rows, and then stacked, lie one after another in memory. So a stack is
// an entry whose bytes are those of several others, and it is read straight into one buffer.

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Stack reads several tensors as one, as a mixture's experts are kept. Those in names[i] are joined along their first
// dimension, and make element i of the result. So {{"0.gate", "0.up"}, {"1.gate", "1.up"}} gives [2, 2×rows, columns].
// All must have one dtype and shape. Quantised matrices must also have one scheme, and the result is packed too.
func (f *File) Stack(names [][]string) (*tensor.Tensor, error) {
	if len(names) == 0 || len(names[0]) == 0 || slices.ContainsFunc(names, func(group []string) bool { return len(group) != len(names[0]) }) {
		return nil, errors.New("a stack needs groups of names, each of the same size")
	}
	all := slices.Concat(names...)
	entries := make([]*entry, len(all))
	for i, name := range all {
		entries[i] = f.entries[name]
		if entries[i] == nil {
			return nil, fmt.Errorf("%s has no tensor %q%s", f.path, name, typo.Hint(name, f.Names()))
		}
		if err := entries[i].stacksWith(entries[0]); err != nil {
			return nil, fmt.Errorf("%s: tensor %q cannot be stacked with %q: %w", f.path, name, all[0], err)
		}
	}
	t, err := stack(entries, len(names)).load()
	for _, source := range f.sources {
		if err == nil {
			err = source.unchanged()
		}
	}
	if err != nil {
		t.Free()
		return nil, fmt.Errorf("%s: the stack of %q and the like: %w", f.path, all[0], err)
	}
	return t, nil
}

func (e *entry) stacksWith(first *entry) error {
	switch {
	case e.refused != nil:
		return e.refused
	case len(e.dims) == 0 || e.joins != nil && len(e.dims) != 2:
		return fmt.Errorf("it has %d dimensions", len(e.dims))
	case !e.isLike(first):
		return fmt.Errorf("it is %v%v, and that is %v%v", e.loaded, e.dims, first.loaded, first.dims)
	case (e.joins == nil) != (first.joins == nil):
		return errors.New("only one of them is quantised")
	case e.joins == nil:
		return nil
	}
	a, b := e.joins, first.joins
	if !slices.EqualFunc(a.parts, b.parts, (*entry).isLike) || a.Divides != b.Divides || a.Origin != b.Origin || a.largest != b.largest {
		return errors.New("they are quantised in different ways")
	}
	return nil
}

// isLike reports whether two entries have one shape, and lie in their files in the same way.
func (e *entry) isLike(other *entry) bool {
	sameEncoding := e.loaded == other.loaded && e.size == other.size && (e.convert == nil) == (other.convert == nil)
	return sameEncoding && slices.Equal(e.dims, other.dims) && !e.fortran && !other.fortran
}

// stack returns the entry for so many equal groups of some entries.
func stack(entries []*entry, groups int) *entry {
	first, joined := entries[0], len(entries)/groups
	dims := slices.Concat([]int{groups, joined * first.dims[0]}, first.dims[1:])
	if first.joins == nil {
		return concatenate(entries, dims...)
	}
	part := func(i int, dims ...int) *entry {
		var parts []*entry
		for _, e := range entries {
			parts = append(parts, e.joins.parts[i])
		}
		return concatenate(parts, dims...)
	}
	q := *first.joins
	rows, blockRows := q.Dims[0], min(q.Block[0], q.Dims[0])
	scaleRows := (rows + blockRows - 1) / blockRows
	q.parts = []*entry{
		part(0, groups, joined*rows, q.parts[0].dims[1]),
		part(1, groups, joined*scaleRows, ir.Count(q.parts[1].dims)/scaleRows),
	}
	if q.global != "" {
		q.parts = append(q.parts, part(2, groups, joined))
	}
	// A partial block may come only last. If a matrix that another follows ends in one, all blocks are cut to fit.
	if joined > 1 && rows%blockRows != 0 {
		cut := gcd(rows, blockRows)
		for row := 0; row < joined*rows; row += cut {
			q.scaleRows = append(q.scaleRows, row/rows*scaleRows+row%rows/blockRows)
		}
		blockRows = cut
	}
	q.Dims, q.Block = dims, []int{1, blockRows, q.Block[1]}
	return &entry{joins: &q}
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// concatenate returns an entry of a shape, which has the elements of some others in turn.
func concatenate(entries []*entry, dims ...int) *entry {
	open := func() (io.ReadCloser, error) { return &concatenation{left: entries}, nil }
	return &entry{encoding: entries[0].encoding, dims: dims, source: entries[0].source, open: open}
}

// A concatenation reads entries in turn, and has one of them open at a time.
type concatenation struct {
	left    []*entry
	current io.ReadCloser
}

func (c *concatenation) Read(into []byte) (n int, err error) {
	if c.current == nil {
		if len(c.left) == 0 {
			return 0, io.EOF
		}
		if c.current, err = c.left[0].open(); err != nil {
			return 0, err
		}
		c.left = c.left[1:]
	}
	if n, err = c.current.Read(into); errors.Is(err, io.EOF) {
		err = c.Close()
	}
	return n, err
}

func (c *concatenation) Close() (err error) {
	if c.current != nil {
		err = c.current.Close()
	}
	c.current = nil
	return err
}
