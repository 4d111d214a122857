package stablehlo

// This file prints the pooling primitives as reduce_window and select_and_scatter.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

func (p *printer) pool(n ir.Node, args []value) value {
	x, scalar := args[0], ir.Type{DType: n.Type.DType}
	pool := ir.PoolOf(n.Attr, x.Dims, n.Type.Dims)
	switch n.Prim {
	case ir.PoolArgMax:
		return p.winners(n, pool, x)
	case ir.PoolScatter:
		pool.Windows = args[1].Dims
		return p.emit("select_and_scatter", n.Type, " ("+keepsEarlier(scalar)+", "+strings.TrimPrefix(combiner(ir.Add, scalar.DType), " (")+
			attrs("%s", windowAttrs(pool)), p.convert(x, scalar.DType), p.convert(args[1], scalar.DType), p.constant(0, scalar))
	}
	start := p.constant(ir.Identity(n.Prim, x.DType), scalar)
	x = p.convert(x, scalar.DType)
	for d, step := range pool.Spread { // as JAX writes the gradient of a sum
		if dim := pool.Leading() + d; step > 1 {
			x = p.spread(x, start, dim, 0, step, ir.Span(x.Dims[dim], step))
		}
	}
	pool.Input = x.Dims
	return p.emit("reduce_window", n.Type, combiner(n.Prim.Combiner(), x.DType)+dilatedWindowAttrs(pool), x, start)
}

// overAll puts a 1 for each dimension before the plane.
func overAll(pool *ir.Pool, plane []int) string {
	return array(append(slices.Repeat([]int{1}, pool.Leading()), plane...))
}

func windowAttrs(pool *ir.Pool) string {
	padding := slices.Repeat([]string{"[0, 0]"}, pool.Leading())
	for d, low := range pool.Padding {
		dim := pool.Leading() + d
		high := (pool.Windows[dim]-1)*pool.Stride[d] + ir.Span(pool.Size[d], pool.Dilation[d]) - low - pool.Input[dim]
		if high < 0 && high > -pool.Stride[d] { // which is too little for another window
			high = 0
		}
		padding = append(padding, ints([]int{low, high}))
	}
	return fmt.Sprintf("window_dimensions = %s, window_strides = %s, padding = dense<[%s]> : tensor<%dx2xi64>",
		overAll(pool, pool.Size), overAll(pool, pool.Stride), strings.Join(padding, ", "), len(padding))
}

func dilatedWindowAttrs(pool *ir.Pool) string {
	return attrs("%s, window_dilations = %s", windowAttrs(pool), overAll(pool, pool.Dilation))
}

// keepsEarlier is the region that is true unless the later of two elements is greater, or is a NaN.
func keepsEarlier(t ir.Type) string {
	return fmt.Sprintf(`{
    ^bb0(%%a: %[1]s, %%b: %[1]s):
      %%greater = stablehlo.compare LT, %%a, %%b : (%[1]s, %[1]s) -> tensor<i1>
      %%nan = stablehlo.compare NE, %%b, %%b : (%[1]s, %[1]s) -> tensor<i1>
      %%wins = stablehlo.or %%greater, %%nan : tensor<i1>
      %%c = stablehlo.not %%wins : tensor<i1>
      stablehlo.return %%c : tensor<i1>
    }`, typeOf(t))
}

// winners reduces pairs of an element and its rank: its position in the plane, or the complement of that
// if it is a NaN. A NaN counts as an infinity, and among equals the least rank wins.
func (p *printer) winners(n ir.Node, pool *ir.Pool, x value) value {
	leading, places := pool.Leading(), ir.Type{DType: n.Type.DType, Dims: x.Dims}
	plane := ir.Count(x.Dims[leading:])
	flat := p.emit("iota", ir.Type{DType: places.DType, Dims: []int{plane}}, attrs("iota_dimension = 0 : i64"))
	ranks := p.emit("broadcast_in_dim", places, attrs("broadcast_dimensions = %s", array(ir.Others(len(x.Dims), ir.Others(leading, nil)))),
		p.reshape(flat, x.Dims[leading:]))
	if x.DType.IsFloat() {
		x = p.convert(x, ir.Wide(x.DType))
		nan := p.compare("NE", x, x)
		ranks = p.emit("select", places, "", nan, p.emit("not", places, "", ranks), ranks)
		x = p.emit("select", x.Type, "", nan, p.constant(ir.Identity(ir.ReduceMin, x.DType), x.Type), x)
	}
	element, rank := ir.Type{DType: x.DType}, ir.Type{DType: places.DType}
	region := fmt.Sprintf(` ({
    ^bb0(%%a: %[1]s, %%i: %[2]s, %%b: %[1]s, %%j: %[2]s):
      %%greater = stablehlo.compare GT, %%a, %%b : (%[1]s, %[1]s) -> tensor<i1>
      %%equal = stablehlo.compare EQ, %%a, %%b : (%[1]s, %[1]s) -> tensor<i1>
      %%first = stablehlo.compare LT, %%i, %%j : (%[2]s, %[2]s) -> tensor<i1>
      %%tie = stablehlo.and %%equal, %%first : tensor<i1>
      %%wins = stablehlo.or %%greater, %%tie : tensor<i1>
      %%c = stablehlo.select %%wins, %%a, %%b : tensor<i1>, %[1]s
      %%k = stablehlo.select %%wins, %%i, %%j : tensor<i1>, %[2]s
      stablehlo.return %%c, %%k : %[1]s, %[2]s
    })`, typeOf(element), typeOf(rank))
	least := p.emitSeveral("reduce_window", []ir.Type{{DType: x.DType, Dims: n.Type.Dims}, n.Type}, region+dilatedWindowAttrs(pool),
		x, ranks, p.constant(ir.Identity(ir.PoolMax, x.DType), element), p.constant(ir.Number(plane-1), rank))[1]
	return p.binary("maximum", least, p.emit("not", least.Type, "", least))
}
