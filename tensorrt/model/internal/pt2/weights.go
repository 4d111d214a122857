package pt2

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// Weight is a parameter, a buffer or a constant.
type Weight struct {
	Name string
	// Input is its place among the graph's.
	Input                              int
	IsParameter, InState, RequiresGrad bool
	ir.Type
	// Tie is an earlier weight that is the same tensor.
	Tie *Weight
	// Storage is nil if it has no elements, or has no values.
	Storage *Storage
	Offset  int
	Strides []int
	// Overlaps is set if it may share elements with a weight that it is not tied to, or
	// repeats its own other than by a stride of 0. It must then be a view of all its Storage.
	Overlaps bool
	// Valueless is set if it was on the meta device.
	Valueless bool
}

// Storage is a file of elements.
type Storage struct {
	name string
	// Element is that of all its weights.
	Element
	Count int
	// order counts from 1, as weights first use it.
	order int
}

func (s *Storage) place() int {
	if s == nil {
		return 0
	}
	return s.order
}

// Compact returns the type without the repeats that a stride of 0 makes.
func (w *Weight) Compact() ir.Type {
	dims := slices.Clone(w.Dims)
	for d, stride := range w.Strides {
		if stride == 0 && w.Storage != nil {
			dims[d] = 1
		}
	}
	return ir.Type{DType: w.DType, Dims: dims}
}

// end is the place after its last element, or math.MaxInt if that is past all limits.
func (w *Weight) end() int {
	end := w.Offset + 1
	for d, n := range w.Dims {
		if n > 1 && w.Strides[d] > ir.MaxElements/(n-1) {
			return math.MaxInt
		}
		end += (n - 1) * w.Strides[d]
	}
	return end
}

func frozen(sizes []Size) []int {
	all := make([]int, len(sizes))
	for i, s := range sizes {
		all[i] = s.Example
		if s.Expr != nil || all[i] < 0 || all[i] > ir.MaxElements {
			refuse("its sizes, strides and offset must be numbers from 0 to 2^46")
		}
	}
	return all
}

// locate checks what the archive says of a weight against the graph, and against its file.
func (f *File) locate(w *Weight, folder string, payload payloadRecord, storages map[string]*Storage) {
	t := payload.Tensor
	switch {
	case payload.Pickled:
		refuse("it is saved as a pickle, as a subclass of Tensor is, and nothing is ever unpickled; export plain tensors")
	case t == nil || t.Offset.kind == "":
		refuse("it has no shape")
	case t.Layout != stridedLayout:
		refuse("sparse and MKL-DNN layouts are not supported")
	case payload.Path == "" || strings.ContainsAny(payload.Path, `/\`) || payload.Path == "..":
		refuse("its file %.80q is not in %s", payload.Path, folder)
	}
	w.Type, w.RequiresGrad = ir.Type{DType: dtypeOf(t.DType), Dims: frozen(sizesOf(t.Sizes))}, t.RequiresGrad && w.IsParameter
	w.Strides, w.Offset = frozen(sizesOf(t.Strides)), frozen([]Size{sizeOf(t.Offset)})[0]
	must(0, w.Check())
	expected := f.Graph.tensor(Ref(w.Input))
	if want := (ir.Type{DType: dtypeOf(expected.DType), Dims: frozen(sizesOf(expected.Sizes))}); !want.Equal(w.Type) {
		refuse("it is %v, and the graph takes %v", w.Type, want)
	}
	if len(w.Strides) != len(w.Dims) {
		refuse("%v has %d strides", w.Type, len(w.Strides))
	}
	name := folder + payload.Path
	size := f.size(name)
	element := elementOf(t.DType)
	if size%int64(element.Size()) != 0 {
		refuse("its file %.80q has %d bytes, which are no whole number of %v", payload.Path, size, element)
	}
	// A FakeTensor claims a real device, and is otherwise saved as one on the meta device is.
	w.Valueless = size == 0 && ir.Count(w.Dims) > 0
	if w.Valueless || ir.Count(w.Dims) == 0 {
		return
	}
	if storages[name] == nil {
		storages[name] = &Storage{name: name, Element: element, Count: int(size / int64(element.Size())), order: len(storages) + 1}
	}
	w.Storage = storages[name]
	switch {
	case w.Storage.Element != element:
		refuse("it is %v, and its file %.80q holds %v", element, payload.Path, w.Storage.Element)
	case w.end() > w.Storage.Count:
		refuse("%v with the strides %v, from %d, does not fit the %d bytes of %.80q", w.Type, w.Strides, w.Offset, size, payload.Path)
	}
}

// tie finds the weights that are one tensor, and those that overlap.
func tie(weights []*Weight) {
	first, sharing := map[string]*Weight{}, map[*Storage][]*Weight{}
	for _, w := range weights {
		if w.Storage == nil {
			continue
		}
		key := fmt.Sprint(w.Storage.name, w.Dims, w.Strides, w.Offset, w.RequiresGrad)
		w.Tie = first[key]
		if w.Tie == nil {
			first[key], sharing[w.Storage] = w, append(sharing[w.Storage], w)
		}
	}
	for _, group := range sharing {
		slices.SortFunc(group, func(a, b *Weight) int { return cmp.Compare(a.Offset, b.Offset) })
		var furthest *Weight
		for _, w := range group {
			w.Overlaps = ir.Count(w.Compact().Dims) > w.end()-w.Offset
			if furthest != nil && w.Offset < furthest.end() {
				w.Overlaps, furthest.Overlaps = true, true
			}
			if furthest == nil || w.end() > furthest.end() {
				furthest = w
			}
		}
	}
}

func ownerOf(w *Weight) string { return w.Name[:max(0, strings.LastIndexByte(w.Name, '.'))] }

// tieValueless finds ties in the graph, since weights without values all point at one
// empty file. The graph reads a tied parameter under only one of its names. So a
// parameter that nothing reads is tied to one of its type that its own module reads from
// elsewhere. If its module never runs, it joins a tie of its type, as T5's "shared" does.
func (p *Program) tieValueless() {
	byInput, read, ran := map[Ref]*Weight{}, map[*Weight]bool{}, map[string]bool{}
	for _, w := range p.Weights {
		if w.Valueless && w.IsParameter {
			byInput[Ref(w.Input)] = w
		}
	}
	type use struct{ module, typ string }
	borrowed := map[use]*Weight{}
	for _, n := range p.Graph.Nodes {
		ran[n.Module] = true
		eachRef(n.Args, func(ref Ref) {
			if w := byInput[ref]; w != nil {
				read[w] = true
				if ownerOf(w) != n.Module {
					borrowed[use{n.Module, w.String()}] = w
				}
			}
		})
	}
	tied, groups := map[string]*Weight{}, map[*Weight]*Weight{}
	for _, w := range p.Weights {
		if to := borrowed[use{ownerOf(w), w.String()}]; to != nil && byInput[Ref(w.Input)] != nil && !read[w] {
			groups[w], groups[to], tied[w.String()] = to, to, to
		}
	}
	first := map[*Weight]*Weight{}
	for _, w := range p.Weights {
		group := groups[w]
		if group == nil && byInput[Ref(w.Input)] != nil && !read[w] && !ran[ownerOf(w)] {
			group = tied[w.String()]
		}
		if group == nil {
			continue
		}
		w.Tie = first[group]
		if w.Tie == nil {
			first[group] = w
		}
	}
}

func eachRef(args []any, visit func(Ref)) {
	for _, arg := range args {
		switch arg := arg.(type) {
		case Ref:
			visit(arg)
		case []any:
			eachRef(arg, visit)
		}
	}
}

// gather copies a weight's elements in row-major order, from all those of its storage.
func (w *Weight) gather(dst, storage []byte) {
	dims, size := w.Compact().Dims, w.DType.Size()
	index, at := make([]int, len(dims)), w.Offset
	for ; len(dst) > 0; dst = dst[size:] {
		copy(dst[:size], storage[at*size:])
		for d := len(dims) - 1; d >= 0; d-- {
			index[d], at = index[d]+1, at+w.Strides[d]
			if index[d] < dims[d] {
				break
			}
			index[d], at = 0, at-dims[d]*w.Strides[d]
		}
	}
}

// isWhole reports whether its elements are those of its storage, in order.
func (w *Weight) isWhole() bool {
	dims := w.Compact().Dims
	for d, stride := range ir.Strides(dims) {
		if dims[d] > 1 && w.Strides[d] != stride {
			return false
		}
	}
	return ir.Count(dims) == w.Storage.Count
}
