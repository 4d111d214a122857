package stablehlo

// A custom kernel is a call of Mosaic on a TPU, and otherwise a loop. XLA can partition neither, so on a
// mesh it goes in a manual region, as JAX's shard_map makes, where each device runs it on its part of the batch.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/mosaic"
)

// Mosaic returns the kernel that each TPU runs for a Custom node, or why it runs a loop.
func Mosaic(n ir.Node) (*mosaic.Kernel, error) {
	grid, body := ir.GridOf(n.Attr)
	return mosaic.Lower(grid, body, n.Sharding.Local(n.Type).Dims[:grid.Batched])
}

func (p *printer) custom(n ir.Node, args []value) value {
	grid, body := ir.GridOf(n.Attr)
	if grid.Count() == 0 {
		return p.constant(0, n.Type)
	}
	var kernel *mosaic.Kernel
	if p.TPU && !p.Loops {
		kernel, _ = Mosaic(n) // the user was told why not when the kernel was called
	}
	local := n.Sharding.Local(n.Type)
	run := func(args []value) value {
		if kernel == nil {
			return p.loop(grid, body, local, args)
		}
		return p.callMosaic(kernel, grid, local.Dims[:grid.Batched], args)
	}
	if p.partitions == 0 || kernel == nil && n.Sharding.Pieces() == 1 {
		return run(args)
	}

	// A manual region takes only even shards, so the batch grows to a multiple of its ways.
	s := n.Sharding
	if s == nil {
		s = p.mesh.Replicate()
	}
	even := evenDims(n.Type, s)
	args = slices.Clone(args)
	shardings := slices.Repeat([]*ir.Sharding{s.Mesh.Replicate()}, len(args))
	for i, in := range grid.In {
		shardings[i] = s
		args[i] = p.grownTo(args[i], slices.Concat(even[:grid.Batched], in.Dims))
	}
	return p.cutTo(p.manually(s, ir.Type{DType: local.DType, Dims: even}, args, shardings, run), n.Type.Dims)
}

// manually prints a region in which values are one device's shards. The result has the sharding s.
func (p *printer) manually(s *ir.Sharding, result ir.Type, args []value, operands []*ir.Sharding, region func(shards []value) value) value {
	if p.Shardy {
		return p.manualComputation(s, result, args, operands, region)
	}
	const manual = `mhlo.sharding = "{manual}"`
	call := func(target string, t ir.Type, sharding string, x value) value {
		return p.emit("custom_call", t, attrs("call_target_name = %q, %s", target, sharding), x)
	}
	var shards []value
	for i, x := range args {
		placed := call("Sharding", x.Type, p.sharding(x.Type, operands[i]), x)
		shards = append(shards, call("SPMDFullToShardShape", operands[i].Local(x.Type), manual, placed))
	}
	shard := region(shards)
	return call("SPMDShardToFullShape", result, p.sharding(result, s), call("Sharding", shard.Type, manual, shard))
}

// manualComputation is Shardy's manual region.
func (p *printer) manualComputation(s *ir.Sharding, result ir.Type, args []value, operands []*ir.Sharding, region func([]value) value) value {
	whole := value{name: fmt.Sprint("%", p.count), Type: result}
	p.count++
	var shards []value
	var shardings, params []string
	for i, x := range args {
		shards = append(shards, value{name: fmt.Sprintf("%%shard%s_%d", whole.name[1:], i), Type: operands[i].Local(x.Type)})
		shardings = append(shardings, p.sdySharding(x.Type, operands[i]))
		params = append(params, shards[i].name+": "+typeOf(shards[i].Type))
	}
	names, types := list(args)
	fmt.Fprintf(&p.body, "    %s = sdy.manual_computation(%s) in_shardings=[%s] out_shardings=[%s] manual_axes=%s (%s) {\n",
		whole.name, names, strings.Join(shardings, ", "), p.sdySharding(result, s), p.manualAxes(s.Mesh), strings.Join(params, ", "))
	shard := region(shards)
	fmt.Fprintf(&p.body, "    sdy.return %s : %s\n    } : (%s) -> %s%s\n", shard.name, typeOf(shard.Type), types, typeOf(result), p.location)
	return whole
}

// callMosaic prints the custom call that JAX does for a Pallas kernel.
func (p *printer) callMosaic(k *mosaic.Kernel, grid *ir.Grid, batch []int, args []value) value {
	var operands []value
	if len(k.Table) > 0 {
		t := ir.Type{DType: ir.Int32, Dims: []int{len(k.Table)}}
		operands = append(operands, p.emit("constant", t, attrs("value = dense<%s> : %s", ints(k.Table), typeOf(t))))
	}
	scalars := args[grid.Tensors():]
	var rows *stepRows
	if grid.Table != nil {
		rows, scalars = p.stepRows(grid, args), scalars[1:]
		// The first operand is the length of the kernel's last loop, which must have a turn.
		operands = append(operands, p.binary("maximum", rows.count, p.constant(1, rows.count.Type)), rows.flat)
	}
	if len(k.Integers) > 0 {
		operands = append(operands, p.vectorOf(ir.Int32, scalars, k.Integers))
	}
	if len(k.Floats) > 0 {
		operands = append(operands, p.vectorOf(ir.Float32, scalars, k.Floats))
	}
	for i, t := range k.In {
		operands = append(operands, p.reshape(p.convert(args[i], t.DType), t.Dims))
	}

	call, results := fmt.Sprint("%", p.count), make([]value, len(k.Out))
	p.count++
	for i, t := range k.Out {
		results[i] = value{name: fmt.Sprint(call, "#", i), Type: t}
	}
	names, types := list(operands)
	_, resultTypes := list(results)
	fmt.Fprintf(&p.body, "    %s:%d = \"stablehlo.custom_call\"(%s) {call_target_name = \"tpu_custom_call\", kernel_name = %s, "+
		"operand_layouts = %s, result_layouts = %s, backend_config = %s} : (%s) -> (%s)%s\n",
		call, len(results), names, quote(k.Name), rowMajor(operands), rowMajor(results), quote(k.Config()), types, resultTypes, p.location)

	for i, out := range grid.Out {
		x := p.reshape(results[i], slices.Concat(batch, out.Dims))
		if rows != nil {
			x = p.clearUnvisited(x, out, p.visitedBy(rows, i))
		} else if visited := grid.Visited(i); slices.Contains(visited, false) {
			t := ir.Type{DType: ir.Bool, Dims: []int{len(visited)}}
			x = p.clearUnvisited(x, out, p.emit("constant", t, attrs("value = dense<%s> : %s", strings.ReplaceAll(fmt.Sprint(visited), " ", ", "), typeOf(t))))
		}
		results[i] = p.convert(x, out.DType)
	}
	return p.packResults(grid, batch, results)
}

func (p *printer) vectorOf(d ir.DType, scalars []value, which []int) value {
	var parts []value
	for _, i := range which {
		parts = append(parts, p.reshape(p.convert(scalars[i], d), []int{1}))
	}
	return p.emit("concatenate", ir.Type{DType: d, Dims: []int{len(parts)}}, attrs("dimension = 0 : i64"), parts...)
}

// rowMajor lists each value's dimensions from the one that is contiguous.
func rowMajor(values []value) string {
	var layouts []string
	for _, v := range values {
		order := ir.Others(len(v.Dims), nil)
		slices.Reverse(order)
		layouts = append(layouts, fmt.Sprintf("dense<%s> : tensor<%dxindex>", ints(order), len(order)))
	}
	return "[" + strings.Join(layouts, ", ") + "]"
}

// clearUnvisited puts zeros in the blocks that no step has stored, where Mosaic leaves whatever HBM held.
func (p *printer) clearUnvisited(x value, out ir.Blocked, visited value) value {
	// Each dimension is spread as two: the block, and the place in it.
	var split, places []int
	for d, count := range out.Counts() {
		places, split = append(places, len(split)), append(split, count, out.Block[d])
	}
	flags := func(dims []int) ir.Type { return ir.Type{DType: ir.Bool, Dims: dims} }
	spread := func(x value, dims, places []int) value {
		return p.emit("broadcast_in_dim", flags(dims), attrs("broadcast_dimensions = %s", array(places)), x)
	}
	mask := p.cutTo(p.reshape(spread(p.reshape(visited, out.Counts()), split, places), wholeBlocks(out).Dims), out.Dims)
	mask = spread(mask, x.Dims, ir.Others(len(x.Dims), nil)[len(x.Dims)-len(out.Dims):])
	return p.emit("select", x.Type, "", mask, x, p.constant(0, x.Type))
}

// packResults joins a kernel's results as the primitive's one.
func (p *printer) packResults(grid *ir.Grid, batch []int, results []value) value {
	if len(results) == 1 {
		return results[0]
	}
	packed, rows := ir.Stacked(batch, grid.Result()), make([]value, len(results))
	last := len(packed.Dims) - 1
	for i, out := range grid.Out {
		rows[i] = p.reshape(results[i], append(slices.Clone(packed.Dims[:last]), ir.Count(out.Dims)))
	}
	return p.emit("concatenate", packed, attrs("dimension = %d : i64", last), rows...)
}

// grownTo pads the end of each dimension with zeros.
func (p *printer) grownTo(x value, dims []int) value {
	if slices.Equal(x.Dims, dims) {
		return x
	}
	high, none := slices.Clone(dims), array(make([]int, len(dims)))
	for d, size := range x.Dims {
		high[d] -= size
	}
	return p.emit("pad", ir.Type{DType: x.DType, Dims: dims}, attrs("edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s", none, array(high), none),
		x, p.constant(0, ir.Type{DType: x.DType}))
}

// cutTo undoes grownTo.
func (p *printer) cutTo(x value, dims []int) value {
	if slices.Equal(x.Dims, dims) {
		return x
	}
	return p.emit("slice", ir.Type{DType: x.DType, Dims: dims}, attrs("start_indices = %s, limit_indices = %s, strides = %s",
		array(make([]int, len(dims))), array(dims), array(slices.Repeat([]int{1}, len(dims)))), x)
}
