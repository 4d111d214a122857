package stablehlo

// On a TPU a ragged product is chlo.ragged_dot, as jax.lax.ragged_dot is. Elsewhere JAX multiplies every row by
// every group's matrix. Here it is a loop over tiles of rows instead, which does only the work of each group.
// On a mesh either form is in a manual region.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// maxTile is the most elements of the ragged dimension that one step of the loop takes.
const maxTile = 256

// ragged adds a ragged product whose Attr goes on with a 1 for each operand that is given before it is transposed.
func (g *legalized) ragged(n ir.Node, from []int) int {
	n.Attr, n.Args = slices.Clone(n.Attr), nil
	for _, arg := range from[:2] {
		x, transposed := g.original(arg), 0
		if t := g.Nodes[x]; t.Prim == ir.Transpose && slices.Equal(t.Attr, ir.SwappingLastTwo(len(t.Attr))) {
			x, transposed = t.Args[0], 1
		}
		n.Args, n.Attr = append(n.Args, x), append(n.Attr, transposed)
	}
	n.Args = append(n.Args, g.original(from[2]))
	return g.add(n)
}

// A factor is a matrix, or one for each group, with the dimension that is summed.
type factor struct {
	value
	summed int
}

// free returns the other dimension of its matrices.
func (f factor) free() int { return 2*len(f.Dims) - 3 - f.summed }

func (p *printer) ragged(n ir.Node, args []value, shardings []*ir.Sharding) value {
	if slices.ContainsFunc(args, func(x value) bool { return ir.Count(x.Dims) == 0 }) {
		return p.constant(0, n.Type)
	}
	if p.partitions == 0 {
		return p.raggedBatch(n, args)
	}
	// A manual region takes only even shards. Zeros add nothing to a sum, and an end of 0 makes an empty group.
	args, shardings = slices.Clone(args), slices.Clone(shardings)
	for i, x := range args {
		if shardings[i] == nil {
			shardings[i] = p.mesh.Replicate()
		}
		if transposed := i < 2 && n.Attr[2+i] == 1; transposed {
			shardings[i] = shardings[i].SwappingLastTwo(len(x.Dims))
		}
		args[i] = p.grownTo(x, evenDims(x.Type, shardings[i]))
	}

	// The terms of a partial sum leave the region along a new first dimension.
	s := n.Sharding
	if s == nil {
		s = p.mesh.Replicate()
	}
	stacked := s.Mesh.Replicate()
	for a, placement := range s.Of {
		if placement.IsPartial() {
			stacked.Of[a] = 0
		} else if placement >= 0 {
			stacked.Of[a] = placement + 1
		}
	}
	even := ir.Type{DType: n.Type.DType, Dims: evenDims(n.Type, s)}
	terms := p.manually(stacked, ir.Stacked([]int{stacked.Ways(0)}, even), args, shardings, func(shards []value) value {
		local := n
		local.Type = s.Local(n.Type)
		return p.reshape(p.raggedBatch(local, shards), ir.Stacked([]int{1}, local.Type).Dims)
	})
	return p.cutTo(p.node(ir.Node{Prim: ir.ReduceSum, Type: even, Attr: []int{0}}, []value{terms}), n.Type.Dims)
}

// evenDims returns a shape with each dimension grown to a multiple of its number of shards.
func evenDims(t ir.Type, s *ir.Sharding) []int {
	dims := slices.Clone(s.Local(t).Dims)
	for d := range dims {
		dims[d] *= s.Ways(d)
	}
	return dims
}

// raggedBatch prints a product for each item of the batch. A device seldom has more than one.
func (p *printer) raggedBatch(n ir.Node, args []value) value {
	rank := len(args[2].Dims) - 1
	count := ir.Count(args[2].Dims[:rank])
	one := n
	one.Type.Dims = n.Type.Dims[rank:]
	var results []value
	for item := range count {
		pick := func(x value) value {
			dims := x.Dims[rank:]
			if count > 1 {
				x = p.lastSlice(p.reshape(x, []int{ir.Count(x.Dims)}), item*ir.Count(dims), ir.Count(dims))
			}
			return p.reshape(x, dims)
		}
		a, b := factor{value: pick(args[0])}, factor{value: pick(args[1])}
		a.summed, b.summed = 1-n.Attr[2], len(b.Dims)-2+n.Attr[3]
		length := a.Dims[a.summed]
		if n.Prim == ir.RaggedDot {
			length = a.Dims[a.free()]
		}
		ends := pick(args[2])
		ends = p.scan(ir.Node{Prim: ir.ScanMax, Type: ends.Type}, p.clamp(ends, 0, length))
		if p.TPU && !p.Loops {
			results = append(results, p.raggedDot(one, a, b, ends))
		} else {
			results = append(results, p.raggedLoop(one, a, b, ends, length))
		}
	}
	if count > 1 {
		joined := ir.Type{DType: one.Type.DType, Dims: slices.Clone(one.Type.Dims)}
		joined.Dims[0] *= count
		results[0] = p.emit("concatenate", joined, attrs("dimension = 0 : i64"), results...)
	}
	return p.reshape(results[0], n.Type.Dims)
}

// raggedDot prints what JAX does for a TPU.
func (p *printer) raggedDot(n ir.Node, a, b factor, ends value) value {
	groups := ends.Dims[0]
	starts := p.emit("pad", ends.Type, attrs("edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s",
		array([]int{1}), array([]int{-1}), array([]int{0})), ends, p.constant(0, ir.Type{DType: ir.Int32}))
	sizes := p.binary("subtract", ends, starts)
	numbers := fmt.Sprintf("lhs_contracting_dimensions = [%d], rhs_contracting_dimensions = [%d], ", a.summed, b.summed)
	if n.Prim == ir.RaggedDot {
		numbers += fmt.Sprintf("lhs_ragged_dimensions = [%d], rhs_group_dimensions = [0]", a.free())
	} else {
		numbers += fmt.Sprintf("lhs_ragged_dimensions = [%d]", a.summed)
	}
	product := p.inPasses(n, a.value, b.value, n.Type.DType, func(a, b value, precision string) value {
		precision = strings.ReplaceAll(precision, "#stablehlo<", "#chlo<")
		return p.emit("chlo.ragged_dot", n.Type, attrs("ragged_dot_dimension_numbers = #chlo.ragged_dot<%s>%s", numbers, precision), a, b, sizes)
	})
	if n.Prim == ir.RaggedContract {
		return product
	}
	// Nothing says what it leaves in the rows past the last group.
	total := p.reshape(p.lastSlice(ends, groups-1, 1), nil)
	return p.within(product, 0, p.constant(0, total.Type), total, p.constant(0, n.Type))
}

// within returns x where its index along a dimension is from lo up to hi, and elsewhere another value.
func (p *printer) within(x value, dim int, lo, hi, otherwise value) value {
	t := ir.Type{DType: ir.Int32, Dims: x.Dims}
	spread := func(n value) value {
		return p.emit("broadcast_in_dim", t, attrs("broadcast_dimensions = %s", array(nil)), n)
	}
	index := p.emit("iota", t, attrs("iota_dimension = %d : i64", dim))
	inside := p.binary("and", p.compare("LE", spread(lo), index), p.compare("LT", index, spread(hi)))
	return p.emit("select", x.Type, "", inside, x, otherwise)
}

// raggedLoop goes along the ragged dimension. Each step takes a tile, or what is left of a group.
func (p *printer) raggedLoop(n ir.Node, a, b factor, ends value, length int) value {
	groups, index := ends.Dims[0], ir.Type{DType: ir.Int32}
	tile := min((length+groups-1)/groups, maxTile)
	number := func(n int) value { return p.constant(ir.Number(n), index) }
	corner := func(x value, dim int, at value) []value {
		starts := slices.Repeat([]value{number(0)}, len(x.Dims))
		starts[dim] = at
		return starts
	}
	window := func(x value, dim int, at value, count int) value {
		t := ir.Type{DType: x.DType, Dims: slices.Clone(x.Dims)}
		t.Dims[dim] = count
		return p.emit("dynamic_slice", t, attrs("slice_sizes = %s", array(t.Dims)), append([]value{x}, corner(x, dim, at)...)...)
	}
	update := func(x, at, part value) value {
		return p.emit("dynamic_update_slice", x.Type, "", append([]value{x, part}, corner(x, 0, at)...)...)
	}
	total := p.reshape(p.lastSlice(ends, groups-1, 1), nil)

	final := p.while([]value{number(0), p.constant(0, n.Type)}, func(now []value) []value {
		return []value{p.compare("LT", now[0], total)}
	}, func(now []value) []value {
		at, result := now[0], now[1]
		passed := p.compare("LE", ends, p.emit("broadcast_in_dim", ends.Type, attrs("broadcast_dimensions = %s", array(nil)), at))
		group := p.node(ir.Node{Prim: ir.ReduceSum, Type: index, Attr: []int{0}}, []value{p.convert(passed, ir.Int32)})
		first := p.binary("minimum", at, number(length-tile))
		next := p.binary("minimum", p.reshape(window(ends, 0, group, 1), nil), p.binary("add", first, number(tile)))
		lo, hi := p.binary("subtract", at, first), p.binary("subtract", next, first)

		if n.Prim == ir.RaggedDot {
			rows := factor{value: window(a.value, a.free(), first, tile), summed: a.summed}
			matrix := factor{value: p.reshape(window(b.value, 0, group, 1), b.Dims[1:]), summed: b.summed - 1}
			return []value{next, update(result, first, p.within(p.multiply(n, rows, matrix), 0, lo, hi, window(result, 0, first, tile)))}
		}
		own := func(f factor) factor {
			part := window(f.value, f.summed, first, tile)
			return factor{value: p.within(part, f.summed, lo, hi, p.constant(0, part.Type)), summed: f.summed}
		}
		sum := window(result, 0, group, 1)
		return []value{next, update(result, group, p.binary("add", sum, p.reshape(p.multiply(n, own(a), own(b)), sum.Dims)))}
	})
	return final[1]
}

// multiply prints the product of two matrices, with the dtype and the precision of n.
func (p *printer) multiply(n ir.Node, a, b factor) value {
	t := ir.Type{DType: n.Type.DType, Dims: []int{a.Dims[a.free()], b.Dims[b.free()]}}
	places := []int{n.Attr[0], a.free(), a.summed, b.summed, b.free()}
	return p.dot(ir.Node{Prim: ir.Dot, Type: t, Attr: places}, a.value, b.value)
}
