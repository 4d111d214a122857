package stablehlo

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// loop prints a kernel's plain form: a loop over its steps, as in Pallas's interpreter, inside one over its batch.
func (p *printer) loop(grid *ir.Grid, body *ir.Graph, t ir.Type, args []value) value {
	if grid.Batched == 0 {
		return p.steps(grid, body, args)
	}
	batch := ir.Count(t.Dims[:grid.Batched])
	index := counterUpTo(batch)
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
	return p.emit("reshape", t, "", final[1])
}

// counterUpTo returns a type of 32 bits, unless that cannot hold one of some numbers.
func counterUpTo(limits ...int) ir.Type {
	if slices.Max(limits) > math.MaxInt32 {
		return ir.Type{DType: ir.Int64}
	}
	return ir.Type{DType: ir.Int32}
}

func (p *printer) steps(grid *ir.Grid, body *ir.Graph, args []value) value {
	limits := []int{grid.Count() * grid.Width()}
	for _, b := range slices.Concat(grid.In, grid.Out) {
		limits = append(limits, wholeBlocks(b).Dims...)
	}
	index, width := counterUpTo(limits...), grid.Width()
	steps, scalars := ir.Type{DType: index.DType, Dims: []int{limits[0]}}, args[grid.Tensors():]
	var table value
	end := func() value { return p.constant(ir.Number(len(grid.Steps)), index) }
	if grid.Table == nil {
		table = p.emit("constant", steps, attrs("value = dense<%s> : %s", ints(grid.Steps), typeOf(steps)))
	} else {
		rows := p.stepRows(grid, args)
		table, scalars = p.convert(p.listSteps(rows), index.DType), scalars[1:]
		end = func() value {
			return p.binary("multiply", p.convert(rows.count, index.DType), p.constant(ir.Number(width), index))
		}
	}
	inputs := make([]value, len(grid.In))
	for i, in := range grid.In {
		inputs[i] = p.grownTo(args[i], wholeBlocks(in).Dims)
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
		return []value{p.node(ir.Node{Prim: ir.Lt, Type: ir.Type{DType: ir.Bool}}, []value{now[0], end()})}
	}, func(now []value) []value {
		column := 0
		next := func(count int) value {
			at := p.binary("add", now[0], p.constant(ir.Number(column), index))
			column += count
			return p.emit("dynamic_slice", ir.Type{DType: index.DType, Dims: []int{count}}, attrs("slice_sizes = %s", array([]int{count})), table, at)
		}
		corner := func(b ir.Blocked) (starts []value) {
			for _, size := range b.Block {
				starts = append(starts, p.binary("multiply", p.emit("reshape", index, "", next(1)), p.constant(ir.Number(size), index)))
			}
			return starts
		}
		params := []value{p.convert(next(grid.Rank), ir.Int64)}
		for i, in := range grid.In {
			params = append(params, p.emit("dynamic_slice", in.BlockType(), attrs("slice_sizes = %s", array(in.Block)), append([]value{inputs[i]}, corner(in)...)...))
		}
		after := p.inline(body, append(params, now[state:]...), scalars)
		results := []value{p.binary("add", now[0], p.constant(ir.Number(width), index))}
		for i, out := range grid.Out {
			results = append(results, p.emit("dynamic_update_slice", now[1+i].Type, "", append([]value{now[1+i], after[i]}, corner(out)...)...))
		}
		return append(results, after...)
	})

	var parts []value
	for i, out := range grid.Out {
		parts = append(parts, p.cutTo(final[1+i], out.Dims))
	}
	return p.packResults(grid, nil, parts)
}

// wholeBlocks is an array's type with its overhanging blocks completed.
func wholeBlocks(b ir.Blocked) ir.Type {
	dims := b.Counts()
	for d, size := range b.Block {
		dims[d] *= size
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
