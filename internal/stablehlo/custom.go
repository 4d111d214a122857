package stablehlo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// custom prints a kernel as a loop over its steps, as Pallas's interpreter does, inside one over its batch.
func (p *printer) custom(n ir.Node, args []value) value {
	grid, body := ir.GridOf(n.Attr)
	batch, index := ir.Count(n.Type.Dims[:grid.Batched]), ir.Type{DType: ir.Int64}
	switch {
	case grid.Count() == 0 || batch == 0:
		return p.constant(0, n.Type)
	case grid.Batched == 0:
		return p.steps(grid, body, args)
	}
	stacks := make([]value, len(grid.In))
	for i, in := range grid.In {
		stacks[i] = p.emit("reshape", ir.Stacked([]int{batch}, in.Type), "", args[i])
	}
	final := p.while([]value{p.constant(0, index), p.constant(0, ir.Stacked([]int{batch}, grid.Result()))}, func(now []value) []value {
		return []value{p.node(ir.Node{Prim: ir.Lt, Type: ir.Type{DType: ir.Bool}}, []value{now[0], p.constant(ir.Number(batch), index)})}
	}, func(now []value) []value {
		corner := func(t ir.Type) []value {
			return append([]value{now[0]}, slices.Repeat([]value{p.constant(0, index)}, len(t.Dims))...)
		}
		operands := slices.Clone(args)
		for i, in := range grid.In {
			one := ir.Stacked([]int{1}, in.Type)
			slice := p.emit("dynamic_slice", one, attrs("slice_sizes = %s", array(one.Dims)), append([]value{stacks[i]}, corner(in.Type)...)...)
			operands[i] = p.emit("reshape", in.Type, "", slice)
		}
		result := p.emit("reshape", ir.Stacked([]int{1}, grid.Result()), "", p.steps(grid, body, operands))
		return []value{
			p.binary("add", now[0], p.constant(1, index)),
			p.emit("dynamic_update_slice", now[1].Type, "", append([]value{now[1], result}, corner(grid.Result())...)...),
		}
	})
	return p.emit("reshape", n.Type, "", final[1])
}

func (p *printer) steps(grid *ir.Grid, body *ir.Graph, args []value) value {
	index, width := ir.Type{DType: ir.Int64}, grid.Width()
	steps := ir.Type{DType: ir.Int64, Dims: []int{len(grid.Steps)}}
	table := p.emit("constant", steps, attrs("value = dense<%s> : %s", ints(grid.Steps), typeOf(steps)))
	inputs := make([]value, len(grid.In))
	for i, in := range grid.In {
		whole, none := wholeBlocks(in), array(make([]int, len(in.Dims)))
		high := slices.Clone(whole.Dims)
		for d, size := range in.Dims {
			high[d] -= size
		}
		inputs[i] = p.emit("pad", whole, attrs("edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s", none, array(high), none),
			args[i], p.constant(0, ir.Type{DType: in.DType}))
	}
	// The loop carries its place in the table, the results, and the body's state.
	carried, state := []value{p.constant(0, index)}, 1+len(grid.Out)
	for _, out := range grid.Out {
		carried = append(carried, p.constant(0, wholeBlocks(out)))
	}
	for _, out := range body.Outputs {
		carried = append(carried, p.constant(0, body.Nodes[out].Type))
	}

	final := p.while(carried, func(now []value) []value {
		return []value{p.node(ir.Node{Prim: ir.Lt, Type: ir.Type{DType: ir.Bool}}, []value{now[0], p.constant(ir.Number(len(grid.Steps)), index)})}
	}, func(now []value) []value {
		column := 0
		next := func(count int) value {
			at := p.binary("add", now[0], p.constant(ir.Number(column), index))
			column += count
			return p.emit("dynamic_slice", ir.Type{DType: ir.Int64, Dims: []int{count}}, attrs("slice_sizes = %s", array([]int{count})), table, at)
		}
		corner := func(b ir.Blocked) (starts []value) {
			for _, size := range b.Block {
				starts = append(starts, p.binary("multiply", p.emit("reshape", index, "", next(1)), p.constant(ir.Number(size), index)))
			}
			return starts
		}
		params := []value{next(grid.Rank)}
		for i, in := range grid.In {
			params = append(params, p.emit("dynamic_slice", in.BlockType(), attrs("slice_sizes = %s", array(in.Block)), append([]value{inputs[i]}, corner(in)...)...))
		}
		after := p.inline(body, append(params, now[state:]...), args[len(grid.In):])
		results := []value{p.binary("add", now[0], p.constant(ir.Number(width), index))}
		for i, out := range grid.Out {
			results = append(results, p.emit("dynamic_update_slice", now[1+i].Type, "", append([]value{now[1+i], after[i]}, corner(out)...)...))
		}
		return append(results, after...)
	})

	var parts []value
	for i, out := range grid.Out {
		rank := len(out.Dims)
		cropped := p.emit("slice", out.Type, attrs("start_indices = %s, limit_indices = %s, strides = %s",
			array(make([]int, rank)), array(out.Dims), array(slices.Repeat([]int{1}, rank))), final[1+i])
		parts = append(parts, p.emit("reshape", ir.Type{DType: out.DType, Dims: []int{ir.Count(out.Dims)}}, "", cropped))
	}
	packed := grid.Result()
	return p.emit("reshape", packed, "", p.emit("concatenate", ir.Type{DType: packed.DType, Dims: []int{ir.Count(packed.Dims)}}, attrs("dimension = 0 : i64"), parts...))
}

// wholeBlocks is an array's type with its overhanging blocks completed.
func wholeBlocks(b ir.Blocked) ir.Type {
	dims := slices.Clone(b.Dims)
	for d, size := range b.Block {
		dims[d] = max((dims[d]+size-1)/size, 1) * size
	}
	return ir.Type{DType: b.DType, Dims: dims}
}

func (p *printer) while(start []value, condition, body func(now []value) []value) (final []value) {
	loop := fmt.Sprint("%", p.count)
	p.count++
	names, types := list(start)
	fmt.Fprintf(&p.body, "    %s:%d = \"stablehlo.while\"(%s) (", loop, len(start), names)
	for i, region := range []func([]value) []value{condition, body} {
		var now []value
		var params []string
		for j, v := range start {
			now = append(now, value{name: fmt.Sprintf("%%carried%s_%d_%d", loop[1:], i, j), Type: v.Type})
			params = append(params, now[j].name+": "+typeOf(v.Type))
		}
		fmt.Fprintf(&p.body, "{\n    ^bb0(%s):\n", strings.Join(params, ", "))
		results, resultTypes := list(region(now))
		fmt.Fprintf(&p.body, "    stablehlo.return %s : %s\n    }%s", results, resultTypes, []string{", ", ")"}[i])
	}
	fmt.Fprintf(&p.body, " : (%s) -> (%s)%s\n", types, types, p.location)
	for i, v := range start {
		final = append(final, value{name: fmt.Sprint(loop, "#", i), Type: v.Type})
	}
	return final
}
