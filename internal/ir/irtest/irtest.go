// Package irtest builds tiny graphs for tests, and prints graphs and executables for golden files.
package irtest

import (
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

// F32 returns a Float32 type.
func F32(dims ...int) ir.Type { return ir.Type{DType: ir.Float32, Dims: dims} }

// S64 returns an Int64 type.
func S64(dims ...int) ir.Type { return ir.Type{DType: ir.Int64, Dims: dims} }

// Mesh returns a mesh whose axes have those sizes, and are called x, y and z.
func Mesh(sizes ...int) *ir.Mesh {
	axes := make([]ir.Axis, len(sizes))
	for a, size := range sizes {
		axes[a] = ir.Axis{Name: string(rune('x' + a)), Size: size}
	}
	return ir.NewMesh(axes, ir.Others(ir.Count(sizes), nil))
}

// On returns a sharding with one placement for each of the mesh's axes.
func On(m *ir.Mesh, placements ...ir.Placement) *ir.Sharding {
	return &ir.Sharding{Mesh: m, Of: placements}
}

// Builder adds nodes to a graph, and returns their numbers. Its zero value is empty.
type Builder struct{ ir.Graph }

// Add appends any node.
func (b *Builder) Add(p ir.Prim, t ir.Type, attr []int, args ...int) int {
	b.Nodes = append(b.Nodes, ir.Node{Prim: p, Type: t, Attr: attr, Args: args})
	return len(b.Nodes) - 1
}

// Type returns a node's type.
func (b *Builder) Type(node int) ir.Type { return b.Nodes[node].Type }

func (b *Builder) like(node int, dims []int) ir.Type {
	return ir.Type{DType: b.Type(node).DType, Dims: dims}
}

// Param adds a buffer argument.
func (b *Builder) Param(t ir.Type) int { return b.Add(ir.Param, t, nil) }

// Donate adds a buffer argument that the caller gives up.
func (b *Builder) Donate(t ir.Type) int {
	node := b.Param(t)
	b.Donated = append(b.Donated, node)
	return node
}

// Scalar adds a number argument.
func (b *Builder) Scalar(t ir.Type) int { return b.Add(ir.Scalar, t, nil) }

// Const adds a constant.
func (b *Builder) Const(t ir.Type, x float64) int {
	node := b.Add(ir.Const, t, nil)
	b.Nodes[node].Lit = ir.FloatNumber(t.DType, x)
	return node
}

// Map adds an elementwise primitive whose result has its last operand's type.
func (b *Builder) Map(p ir.Prim, args ...int) int {
	return b.Add(p, b.Type(args[len(args)-1]), nil, args...)
}

// Dot adds a product of matrices, in the host's arithmetic.
func (b *Builder) Dot(x, y int) int {
	dims := []int{b.Type(x).Dims[0], b.Type(y).Dims[1]}
	return b.Add(ir.Dot, b.like(x, dims), []int{int(ir.PlainFloat)}, x, y)
}

// Reduce adds a reduction over ascending dimensions.
func (b *Builder) Reduce(p ir.Prim, x int, over ...int) int {
	dims := b.Type(x).Dims
	return b.Add(p, b.like(x, ir.Pick(dims, ir.Others(len(dims), over))), over, x)
}

// Broadcast repeats x over a shape. Its dimension i becomes dimension along[i].
func (b *Builder) Broadcast(x int, dims []int, along ...int) int {
	return b.Add(ir.Broadcast, b.like(x, dims), along, x)
}

// Transpose makes dimension order[i] of x dimension i.
func (b *Builder) Transpose(x int, order ...int) int {
	return b.Add(ir.Transpose, b.like(x, ir.Pick(b.Type(x).Dims, order)), order, x)
}

// Reshape gives x another shape.
func (b *Builder) Reshape(x int, dims ...int) int { return b.Add(ir.Reshape, b.like(x, dims), nil, x) }

// Slice takes count elements, step apart, along a dimension. It also adds the Scalar at which they start.
func (b *Builder) Slice(x, dim, count, step int) int {
	dims := slices.Clone(b.Type(x).Dims)
	dims[dim] = count
	return b.Add(ir.Slice, b.like(x, dims), []int{dim, step}, x, b.Scalar(S64()))
}

// Concat joins parts along a dimension.
func (b *Builder) Concat(dim int, parts ...int) int {
	dims := slices.Clone(b.Type(parts[0]).Dims)
	for _, part := range parts[1:] {
		dims[dim] += b.Type(part).Dims[dim]
	}
	return b.Add(ir.Concat, b.like(parts[0], dims), []int{dim}, parts...)
}

// Softmax adds one along the rows of a matrix.
func (b *Builder) Softmax(x int) int {
	dims := b.Type(x).Dims
	greatest := b.Broadcast(b.Reduce(ir.ReduceMax, x, 1), dims, 0)
	powers := b.Map(ir.Exp, b.Map(ir.Sub, x, greatest))
	total := b.Broadcast(b.Reduce(ir.ReduceSum, powers, 1), dims, 0)
	return b.Map(ir.Div, powers, total)
}

// Place gives a node a sharding, and returns it.
func (b *Builder) Place(node int, s *ir.Sharding) int {
	b.Nodes[node].Sharding = s
	return node
}

// Reshard adds x with another sharding.
func (b *Builder) Reshard(x int, to *ir.Sharding) int {
	return b.Place(b.Add(ir.Reshard, b.Type(x), nil, x), to)
}

// Return finishes the graph, and stops the test unless it passes Verify.
func (b *Builder) Return(t testing.TB, outputs ...int) *ir.Graph {
	t.Helper()
	b.Outputs = outputs
	if err := b.Verify(); err != nil {
		t.Fatalf("%v\n%s", err, FormatGraph(&b.Graph))
	}
	return &b.Graph
}
