package custom

// This file records a kernel's body. Its graph takes the step's position, each block and each piece of
// scratch, and gives the new results and scratch. The position's first number is 1 if the step begins a run.

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/mosaic"
)

// A body is one recording.
type body struct {
	*kernelCall
	// blocks is the device that it is recorded on, and thread what is open around the user's function.
	blocks *deferfuse.Device
	thread dispatch.Thread
	params []ir.Type
	// state has the results' blocks, and then the scratch.
	at, in, state []*dispatch.Handle
}

func (k *kernelCall) recordBody(inputs []*dispatch.Handle) {
	b := &body{kernelCall: k, params: []ir.Type{{DType: ir.Int64, Dims: []int{k.grid.Rank}}}}
	for _, blocked := range slices.Concat(k.grid.In, k.grid.Out) {
		b.params = append(b.params, blocked.BlockType())
	}
	b.params = append(b.params, k.scratch...)
	dispatch.With(k.Name, func(l *dispatch.Locked) { b.begin(l, inputs) })

	// The user's function has handles of its own, which it may free or rebind.
	var given []*dispatch.Handle
	dispatch.Within(k.Name, func(_ *dispatch.Locked, t *dispatch.Thread) { *t = b.thread }, func() {
		for _, h := range b.state {
			given = append(given, h.Alias(k.Name))
		}
		k.Body(b.at, b.in, given[:len(k.Out):len(k.Out)], given[len(k.Out):])
	})
	dispatch.With(k.Name, b.end)
	dispatch.FreeAll(slices.Concat(given, *b.thread.Owned))
}

// openUnit is for the primitives that come before and after the user's own.
func (b *body) openUnit(l *dispatch.Locked) *core.Call {
	l.SetThread(b.thread)
	l.Unit = core.Unit{Site: &event.Site{Op: b.Name, At: l.At}, Device: b.blocks}
	return l.NewCall(b.blocks, core.Arguments{})
}

func (b *body) begin(l *dispatch.Locked, inputs []*dispatch.Handle) {
	var values []*deferfuse.Value
	b.blocks, values = l.Engine.NewBlocks(&event.Site{Op: b.Name, At: l.At}, b.params)
	b.thread = l.Thread().Isolated()
	b.thread.NoGrad, b.thread.Precision, b.thread.Blocks = true, l.Precision, b.blocks
	if len(inputs) > 0 && l.Tensor(inputs[0]).Device() == l.Engine.CPU() {
		b.thread.Precision = new(ir.PlainFloat)
	}
	c := b.openUnit(l)
	defer l.CloseUnit()

	position := func(d int) *core.Tensor { return c.FromValue(values[0]).Window(0, &d, 1, 1).Reshape(nil) }
	for d := range b.grid.Rank - 1 {
		b.at = append(b.at, l.NewHandle(position(1+d).Stored()))
	}
	for i, block := range b.In {
		b.in = append(b.in, l.NewHandle(c.FromValue(values[1+i]).Reshape(block.seen(b.grid.In[i])).Stored()))
	}
	for i, t := range slices.Concat(b.results, b.scratch) {
		x, fill := c.FromValue(values[1+len(b.in)+i]).To(t.DType), 0.0
		if i < len(b.Out) {
			x = x.Reshape(b.Out[i].seen(b.grid.Out[i]))
		} else {
			fill = b.Scratch[i-len(b.Out)].Fill
		}
		beginsRun := position(0).Gt(0).Expand(x.Dims)
		b.state = append(b.state, l.NewHandle(beginsRun.Where(fill, x).Stored()))
	}
}

func (b *body) end(l *dispatch.Locked) {
	c := b.openUnit(l)
	defer l.CloseUnit()
	outputs := make([]*deferfuse.Value, len(b.state))
	for i, h := range b.state {
		t := b.params[1+len(b.in)+i]
		outputs[i] = c.Read(h.Peek()).Reshape(t.Dims).To(t.DType).Unary(ir.Copy).Value()
	}
	b.body, b.scalars = b.blocks.Body(outputs)
	b.fixScalars()
}

// fixScalars writes into the body the value of each Scalar that Mosaic must know when it compiles: where a
// slice starts, and an integer that it cannot hold. Any other may change from launch to launch.
func (b *body) fixScalars() {
	starts := map[int]bool{}
	for _, n := range b.body.Nodes {
		if n.Prim == ir.Slice || n.Prim == ir.UpdateSlice {
			starts[n.Args[1]] = true
		}
	}
	values := b.scalars
	for i, n := range b.body.Nodes {
		if n.Prim != ir.Scalar {
			continue
		}
		if x := values[0]; starts[i] || n.Type.DType == ir.Int64 && !mosaic.FitsInteger(x) {
			b.body.Nodes[i].Attr = ir.FixedAttr(int(x))
		}
		values = values[1:]
	}
}
