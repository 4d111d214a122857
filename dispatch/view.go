package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A view is one step from a storage's value towards a tensor's. It launches
// nothing: each op that reads the tensor records the steps again, and they fuse
// into its kernel.
type view struct {
	Layout
	read func(x value) value
	// write returns x with the view's elements replaced.
	write func(x, update value) value
	// made is the call that made the view, without self.
	made arguments
	// over takes the same step from another layout of the same shape. It is nil for a step that is never folded.
	over func(from Layout) view
	// A slice has a start, a dimension and a step, and can be made again.
	start *int
	along [2]int
	again func() view
	// varies is set if a trace finds the start anew for each call, and so must not fold it into others.
	varies bool
}

// restarted returns a slice again, with a start of its own that a trace can vary.
func (v view) restarted() view {
	again := v.again()
	again.Layout, again.varies = v.Layout, true
	return again
}

func (c *call) applyView() *tensor {
	self, v := c.tensor("self"), c.op.View(c)
	must(v.Check())
	v.made = arguments{c.op, c.args[1:]}
	root, sharded, keep := self.root(), self.store.value.Sharding != nil, 0
	if len(root.views) > 0 && root.layout().repeats() { // so that writing to a part of it stays an error
		keep = len(root.views)
	}
	result := c.rt.newTensor(v.Type, self.store, c.rt.extended(self.store.Type, self.views, v, keep, sharded))
	// A view made under NoGrad of a tensor with a gradient stays out of its history.
	if !c.rt.noGrad || self.gradNode() == nil {
		result.base, result.fromBase = root.retain(), result.views
		if len(root.views) > 0 {
			result.fromBase = c.rt.extended(root.Type, self.pathFromBase(), v, 0, sharded)
		}
	}
	if n := c.newNode(v.DType); n != nil {
		result.setNode(n)
		if v.over != nil {
			n.step = new(v)
		}
	}
	c.args[0] = nil // v.made shares the array, and must not keep self reachable
	return result
}

// pathFromBase returns the steps from t's root to t.
func (t *tensor) pathFromBase() []view {
	if t.base == nil {
		return nil
	}
	return t.fromBase
}

// replay takes the same steps from t.
func (t *tensor) replay(path []view) *tensor {
	for _, v := range path {
		switch name := v.made.op.name; name {
		case "view": // t's strides may not allow one
			t = t.do("reshape", v.made.args...)
		case "expand":
			t = t.expand(v.Dims)
		default:
			t = t.do(name, v.made.args...)
		}
	}
	return t
}

// zeroedAt returns a copy of t with zeros in the elements that a path leads to. Writing through
// a replay of the path would not do, since t's strides may make one of its reshapes a copy.
func (t *tensor) zeroedAt(path []view) *tensor {
	whole, window := t.dense(), path[len(path)-1]
	c := &call{rt: t.rt, device: t.device()}
	rest := c.writeThrough(c.read(whole), path, c.constant(0, window.DType, window.Dims)).keptIn(whole.store).tensor()
	rest.descendsFrom(t, func(g *tensor) *tensor { return g.zeroedAt(path) })
	return rest
}

func (c *call) writeThrough(x value, path []view, update value) value {
	if len(path) == 0 {
		return update
	}
	return path[0].write(x, c.writeThrough(path[0].read(x), path[1:], update))
}

func reshaped(from Layout, dims []int) view {
	return view{
		Layout: Layout{ir.Type{DType: from.DType, Dims: dims}, from.First, viewStrides(from, dims)},
		read:   func(x value) value { return x.reshape(dims) },
		write:  func(x, update value) value { return update.reshape(x.Dims) },
		over:   func(from Layout) view { return reshaped(from, dims) },
	}
}

// viewStrides returns the strides with which dims covers a layout's elements in
// the same order, or nil if there are none.
func viewStrides(from Layout, dims []int) []int {
	strides := ir.Strides(dims)
	if ir.Count(dims) == 0 {
		return strides
	}
	// Working from the end, left is the length of the evenly spaced run that the
	// next dimensions can still divide.
	old, left, stride := len(from.Dims)-1, 1, 1
	for d, n := range slices.Backward(dims) {
		for ; left%n != 0; old-- {
			switch size := from.Dims[old]; {
			case left == 1:
				left, stride = size, from.Strides[old]
			case size == 1 || from.Strides[old] == left*stride:
				left *= size
			default:
				return nil
			}
		}
		strides[d], left, stride = stride, left/n, stride*n
	}
	return strides
}

// inferSize fills in a size of -1.
func inferSize(dims []int, t ir.Type) []int {
	known, unknown := dims, slices.Index(dims, -1)
	if unknown >= 0 {
		known = resized(dims, unknown, 1)
	}
	if (ir.Type{DType: t.DType, Dims: known}).Check() == nil {
		if unknown >= 0 && ir.Count(known) > 0 {
			dims = resized(dims, unknown, ir.Count(t.Dims)/ir.Count(known))
		}
		if !slices.Contains(dims, -1) && ir.Count(dims) == ir.Count(t.Dims) {
			return dims
		}
	}
	fail("%v has %d elements, which do not make the shape %v", t, ir.Count(t.Dims), dims)
	return nil
}

func permuted(from Layout, order []int) view {
	return view{
		Layout: Layout{ir.Type{DType: from.DType, Dims: ir.Pick(from.Dims, order)}, from.First, ir.Pick(from.Strides, order)},
		read:   func(x value) value { return x.transpose(order) },
		write:  func(_, update value) value { return update.transpose(inverse(order)) },
		over:   func(from Layout) view { return permuted(from, order) },
	}
}

func inverse(order []int) []int {
	back := make([]int, len(order))
	for i, d := range order {
		back[d] = i
	}
	return back
}

func permutation(given []int, t ir.Type) []int {
	order := make([]int, len(given))
	for i, d := range given {
		order[i] = wrapDim(d, t)
	}
	if len(order) != len(t.Dims) || len(ir.Others(len(order), order)) > 0 {
		fail("%v does not list each dimension of %v once", given, t)
	}
	return order
}

func expanded(from Layout, size []int) view {
	extra := len(size) - len(from.Dims)
	dims, strides := slices.Clone(size), make([]int, len(size))
	for d := 0; extra >= 0 && d < len(from.Dims); d++ {
		if size[extra+d] == -1 || size[extra+d] == from.Dims[d] {
			dims[extra+d], strides[extra+d] = from.Dims[d], from.Strides[d]
		}
	}
	if !expandsTo(from.Dims, dims) {
		fail("%v does not expand to %v", from.Type, size)
	}
	return view{
		Layout: Layout{ir.Type{DType: from.DType, Dims: dims}, from.First, strides},
		read:   func(x value) value { return x.expand(dims) },
		write: func(x, update value) value {
			if ir.Count(dims) != ir.Count(x.Dims) {
				fail("an expanded tensor repeats its elements, so it cannot be written; Clone it first")
			}
			return update.reshape(x.Dims)
		},
		over: func(from Layout) view { return expanded(from, dims) },
	}
}

// sliced takes count elements along dim. Unless keep is set, count is 1 and the
// dimension goes.
func sliced(from Layout, dim, start, count, step int, keep bool) view {
	window := resized(from.Dims, dim, count)
	l := Layout{ir.Type{DType: from.DType, Dims: window}, from.First + start*from.Strides[dim], resized(from.Strides, dim, from.Strides[dim]*step)}
	if !keep {
		rest := ir.Others(len(window), []int{dim})
		l.Dims, l.Strides = ir.Pick(window, rest), ir.Pick(l.Strides, rest)
	}
	return view{
		Layout: l,
		read:   func(x value) value { return x.slice(dim, &start, count, step).reshape(l.Dims) },
		write:  func(x, update value) value { return x.updateSlice(dim, &start, step, update.reshape(window)) },
		over:   func(from Layout) view { return sliced(from, dim, start, count, step, keep) },
		start:  &start,
		along:  [2]int{dim, step},
		again:  func() view { return sliced(from, dim, start, count, step, keep) },
	}
}

// indexed returns self's layout, and the argument dim, which must exist.
func (c *call) indexed() (Layout, int) {
	l := c.self().layout()
	return l, wrapBelow(c.integer("dim"), len(l.Dims), l.Type)
}

// bound reads a slice's start or end as Python does.
func (c *call) bound(name string, size, otherwise int) int {
	n, given := c.get(name).(int)
	if !given {
		return otherwise
	}
	if n < 0 {
		n += size
	}
	return min(max(n, 0), size)
}

// intoZeros is the gradient of a view that leaves elements out.
func intoZeros(g *tensor, s *saved) *tensor {
	all := g.zeros(s.typ("self").Dims)
	all.do(s.op.name, s.args[1:]...).do("copy_", g)
	return all
}

func reshapedBack(g *tensor, s *saved) *tensor { return g.reshape(s.typ("self").Dims) }

func viewOps() []op {
	return []op{addToWindowOp(), {
		Schema: "view(Tensor self, int[] size)",
		View: func(c *call) view {
			self := c.tensor("self")
			v := reshaped(self.layout(), inferSize(c.ints("size"), self.Type))
			if v.Strides == nil {
				fail("the strides of %v do not allow a view as %v; use reshape", self.Type, v.Dims)
			}
			return v
		},
		Grads: []formula{wrt("self", "", reshapedBack)},
	}, {
		Schema: "permute(Tensor self, int[] dims)",
		View: func(c *call) view {
			self := c.tensor("self")
			return permuted(self.layout(), permutation(c.ints("dims"), self.Type))
		},
		Grads: []formula{wrt("self", "", func(g *tensor, s *saved) *tensor {
			return g.do("permute", inverse(permutation(s.ints("dims"), g.Type)))
		})},
	}, {
		Schema: "expand(Tensor self, int[] size, *, bool implicit=False)",
		View:   func(c *call) view { return expanded(c.tensor("self").layout(), c.ints("size")) },
		Grads:  []formula{wrt("self", "", unchanged)},
	}, {
		Schema: "slice.Tensor(Tensor self, int dim=0, int? start=None, int? end=None, int step=1)",
		View: func(c *call) view {
			l, dim := c.indexed()
			size, step := l.Dims[dim], c.integer("step")
			if step < 1 {
				fail("the step must be positive, not %d", step)
			}
			start, step := c.bound("start", size, 0), min(step, max(size, 1))
			return sliced(l, dim, start, (max(c.bound("end", size, size)-start, 0)+step-1)/step, step, true)
		},
		Grads: []formula{wrt("self", "", intoZeros)},
	}, {
		Schema: "select.int(Tensor self, int dim, int index)",
		View: func(c *call) view {
			l, dim := c.indexed()
			size, index := l.Dims[dim], c.integer("index")
			if index < -size || index >= size {
				fail("index %d is out of bounds for dimension %d of %v", index, dim, l.Type)
			}
			return sliced(l, dim, (index+size)%size, 1, 1, false)
		},
		Grads: []formula{wrt("self", "", intoZeros)},
	}}
}
