package padding

// This file writes the padded graph. Elementwise primitives need no change. A primitive that combines
// elements along a padded dimension first has the padding masked with its identity. One that moves
// elements along it becomes a gather, whose indices are computed from the true lengths.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A rewriter writes the padded graph. What classes is asked about is a node of the
// original, and the rest are nodes of the padded one.
type rewriter struct {
	*classes
	out *Graph
	// paddedNode gives each original node's padded form, and current is the one being rewritten.
	paddedNode []int
	current    int
	// ranges has each original node's.
	ranges []ir.Range
}

func (r *rewriter) typ(node int) ir.Type { return r.out.Nodes[node].Type }

func (r *rewriter) add(p ir.Prim, d ir.DType, dims, attr []int, args ...int) int {
	r.out.Nodes = append(r.out.Nodes, ir.Node{Prim: p, Type: ir.Type{DType: d, Dims: dims}, Attr: attr, Args: args})
	r.out.Origins = append(r.out.Origins, r.current)
	return len(r.out.Nodes) - 1
}

// scalar never promises a fixed number, since that may follow a length.
func (r *rewriter) scalar(n ir.Number, d ir.DType, dims []int, promises bool) int {
	r.out.Scalars = append(r.out.Scalars, n)
	if promises {
		return r.add(ir.Scalar, d, dims, ir.SmallAttr(int(n)))
	}
	return r.add(ir.Scalar, d, dims, nil)
}

func (r *rewriter) constant(n ir.Number, t ir.Type) int {
	made := r.add(ir.Const, t.DType, t.Dims, nil)
	r.out.Nodes[made].Lit = n
	return made
}

// withScalar applies a primitive to integers and a number that stays out of the key.
func (r *rewriter) withScalar(p ir.Prim, x, n int) int {
	return r.binary(p, x, r.scalar(ir.Number(n), ir.Int64, r.typ(x).Dims, true))
}

// withConstant is withScalar for a number that is in the key already.
func (r *rewriter) withConstant(p ir.Prim, x, n int) int {
	return r.binary(p, x, r.constant(ir.Number(n), r.typ(x)))
}

func (r *rewriter) binary(p ir.Prim, x, y int) int {
	t := r.typ(x)
	if p.IsCompare() {
		t.DType = ir.Bool
	}
	return r.add(p, t.DType, t.Dims, nil, x, y)
}

func (r *rewriter) iota(dims []int, dim int) int { return r.add(ir.Iota, ir.Int64, dims, []int{dim}) }

// along repeats a vector over a shape's other dimensions.
func (r *rewriter) along(vector int, dims []int, dim int) int {
	return r.add(ir.Broadcast, r.typ(vector).DType, dims, []int{dim}, vector)
}

// pick gathers the slices of x along dim that a vector of indices names.
func (r *rewriter) pick(x, dim, vector int) int {
	dims := slices.Clone(r.typ(x).Dims)
	dims[dim] = r.typ(vector).Dims[0]
	return r.add(ir.Gather, r.typ(x).DType, dims, []int{dim}, x, r.along(vector, dims, dim))
}

func (r *rewriter) choose(condition, yes, no int) int {
	return r.add(ir.Select, r.typ(yes).DType, r.typ(yes).Dims, nil, condition, yes, no)
}

// masked returns an original node with a number in its padding along some dimensions.
func (r *rewriter) masked(original int, fill ir.Number, dims ...int) int {
	x := r.paddedNode[original]
	for _, d := range dims {
		if t := r.typ(x); r.varies(original, d) {
			constant := r.constant(fill, t)
			x = r.choose(r.withScalar(ir.Lt, r.iota(t.Dims, d), r.dims(original)[d]), x, constant)
		}
	}
	return x
}

func (r *rewriter) rewrite(n ir.Node) int {
	dims, args, d := r.padded(r.current), ir.Pick(r.paddedNode, n.Args), n.Type.DType
	switch p := n.Prim; {
	case p == ir.Copy:
		n.Attr = nil
	case p == ir.Param:
	case ir.Count(dims) == 0:
		return r.add(ir.Const, d, dims, nil)
	case p == ir.Reshape:
		args[0] = r.repacked(n.Args[0])
	case p == ir.Slice && r.eitherVaries(n.Args[0], r.current, n.Attr[0]):
		length := dims[n.Attr[0] : n.Attr[0]+1]
		return r.pick(args[0], n.Attr[0], r.binary(ir.Add, r.withConstant(ir.Mul, r.iota(length, 0), n.Attr[1]), r.add(ir.Broadcast, ir.Int64, length, nil, args[1])))
	case p == ir.UpdateSlice && r.eitherVaries(n.Args[2], r.current, n.Attr[0]):
		return r.updateSlice(n, args)
	case p == ir.Concat && slices.ContainsFunc(n.Args, func(part int) bool { return r.eitherVaries(part, r.current, n.Attr[0]) }):
		return r.concat(n, dims)
	case p == ir.Gather || p.IsScatter():
		r.keepIndicesInside(n, args)
	case p.IsReduce():
		args[0] = r.masked(n.Args[0], ir.Identity(p, r.narrowest(n.Args[0])), n.Attr...)
	case p == ir.ArgSort:
		args[0] = r.masked(n.Args[0], sortsLast(r.narrowest(n.Args[0]), n.Attr[0] == 1), len(dims)-1)
	case p == ir.Dot || p.IsRagged():
		args[0] = r.masked(n.Args[0], 0, len(r.dims(n.Args[0]))-1)
		args[1] = r.masked(n.Args[1], 0, len(r.dims(n.Args[1]))-2)
	case p == ir.Conv:
		summed := ir.Others(len(dims), []int{0, 1})
		args[0] = r.masked(n.Args[0], 0, summed...)
		args[1] = r.masked(n.Args[1], 0, summed...)
	case p.IsPool():
		return r.pooled(n, dims)
	}
	made := r.add(n.Prim, d, dims, n.Attr, args...)
	r.out.Nodes[made].Type.Space = n.Type.Space
	r.out.Nodes[made].Lit = n.Lit
	return made
}

// narrowest returns a dtype that holds all of an original node's true elements. Its extremes
// can mask the node, and leave it as narrow as it was.
func (r *rewriter) narrowest(original int) ir.DType {
	if t := r.nodes[original].Type; t.DType != ir.Int64 || ir.Count(t.Dims) == 0 || !r.ranges[original].Fits(ir.Int32) {
		return t.DType
	}
	return ir.Int32
}

// pooled masks the planes. The padding never wins a tie, since a true element comes first in any window that has one.
func (r *rewriter) pooled(n ir.Node, dims []int) int {
	pool, x := r.pool(r.current), n.Args[0]
	plane, fill := ir.Others(len(dims), ir.Others(pool.Leading(), nil)), ir.Identity(ir.PoolMax, r.nodes[x].Type.DType)
	if n.Prim == ir.PoolSum {
		fill = 0
	}
	args := []int{r.masked(x, fill, plane...)}
	if n.Prim == ir.PoolScatter {
		args = append(args, r.masked(n.Args[1], 0, plane...))
	}
	made := r.add(n.Prim, n.Type.DType, dims, n.Attr, args...)
	r.out.Nodes[made].Lit = n.Lit
	if n.Prim != ir.PoolArgMax {
		return made
	}
	own, padded := ir.Pick(r.dims(x), plane), ir.Pick(r.padded(x), plane)
	if !r.isPrefix(x, plane) {
		made = r.restrided(made, padded, own, ir.Count(padded))
	}
	return r.withScalar(ir.Min, made, ir.Count(own)-1)
}

func (r *rewriter) eitherVaries(a, b, dim int) bool { return r.varies(a, dim) || r.varies(b, dim) }

// sortsLast may equal a true element, since the sort is stable.
func sortsLast(d ir.DType, descending bool) ir.Number {
	switch {
	case descending:
		return ir.Identity(ir.ReduceMax, d)
	case d.IsFloat():
		return ir.FloatNumber(d, math.NaN())
	}
	return ir.Identity(ir.ReduceMin, d)
}

// repacked returns the operand of a reshape with each true element where the result needs it.
func (r *rewriter) repacked(original int) int {
	x, inside := r.paddedNode[original], r.padded(original)
	all, outside := groups(r.dims(original), r.dims(r.current)), r.padded(r.current)
	merged := make([]int, len(all))
	for i, g := range all {
		merged[i] = ir.Count(ir.Pick(inside, g.from))
	}
	for i, g := range all {
		count := ir.Count(ir.Pick(outside, g.to))
		if merged[i] == count && r.isPrefix(original, g.from) && r.isPrefix(r.current, g.to) {
			continue
		}
		if !slices.Equal(r.typ(x).Dims, merged) {
			x = r.add(ir.Reshape, r.typ(x).DType, slices.Clone(merged), nil, x)
		}
		place := r.restrided(r.iota([]int{count}, 0), ir.Pick(outside, g.to), ir.Pick(r.dims(r.current), g.to), count)
		x = r.pick(x, i, r.restrided(place, ir.Pick(r.dims(original), g.from), ir.Pick(inside, g.from), merged[i]))
		merged[i] = count
	}
	return x
}

// isPrefix reports whether the true elements of some dimensions come before all their padding.
func (r *rewriter) isPrefix(original int, dims []int) bool {
	return !slices.ContainsFunc(dims[1:], func(d int) bool { return r.varies(original, d) })
}

// restrided turns row-major positions in one shape into those of the same indices in another.
// Those of true elements are then below limit.
func (r *rewriter) restrided(place int, from, to []int, limit int) int {
	strides, sum := ir.Strides(to), -1
	for d := range slices.Backward(from) {
		index := place
		if d > 0 {
			index, place = r.withScalar(ir.Rem, place, from[d]), r.withScalar(ir.Div, place, from[d])
		}
		if sum >= 0 {
			index = r.binary(ir.Add, sum, r.withScalar(ir.Mul, index, strides[d]))
		}
		sum = index
	}
	if dims := r.typ(sum).Dims; len(from) > 1 && limit <= math.MaxInt32 { // which lets a TPU multiply in 32 bits
		return r.add(ir.Convert, ir.Int64, dims, nil, r.add(ir.Convert, ir.Int32, dims, nil, sum))
	}
	return sum
}

func (r *rewriter) updateSlice(n ir.Node, args []int) int {
	dim, step, dims := n.Attr[0], n.Attr[1], r.typ(args[0]).Dims
	count, length := r.dims(n.Args[2])[dim], dims[dim:dim+1]
	if count == 0 {
		return r.add(ir.Copy, n.Type.DType, dims, nil, args[0])
	}
	offset := r.binary(ir.Sub, r.iota(length, 0), r.add(ir.Broadcast, ir.Int64, length, nil, args[1]))
	index := r.withScalar(ir.Min, r.withConstant(ir.Max, r.withConstant(ir.Div, offset, step), 0), count-1)
	hit := r.binary(ir.Eq, r.withConstant(ir.Mul, index, step), offset)
	return r.choose(r.along(hit, dims, dim), r.pick(args[2], dim, index), args[0])
}

// concat has each part overwrite all from where it starts.
func (r *rewriter) concat(n ir.Node, dims []int) int {
	dim, offset, joined := n.Attr[0], 0, -1
	for _, part := range n.Args {
		if r.dims(part)[dim] == 0 {
			continue
		}
		placed := r.pick(r.paddedNode[part], dim, r.withScalar(ir.Sub, r.iota(dims[dim:dim+1], 0), offset))
		if joined >= 0 {
			placed = r.choose(r.withScalar(ir.Lt, r.iota(dims, dim), offset), joined, placed)
		}
		joined, offset = placed, offset+r.dims(part)[dim]
	}
	return joined
}

// keepIndicesInside clamps indices to the true size, and makes padded updates change nothing.
func (r *rewriter) keepIndicesInside(n ir.Node, args []int) {
	dim := n.Attr[0]
	if r.varies(n.Args[0], dim) {
		args[1] = r.withScalar(ir.Min, args[1], r.dims(n.Args[0])[dim]-1)
	}
	switch {
	case n.Prim == ir.Gather || !r.varies(n.Args[2], dim):
	case n.Prim == ir.ScatterSet: // by repeating the last true one
		last := r.withScalar(ir.Min, r.iota(r.typ(args[2]).Dims[dim:dim+1], 0), r.dims(n.Args[2])[dim]-1)
		args[1] = r.pick(args[1], dim, last)
		args[2] = r.pick(args[2], dim, last)
	default:
		args[2] = r.masked(n.Args[2], ir.Identity(n.Prim, n.Type.DType), dim)
	}
}
