package dispatch

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
)

// Kernel is a user's function over blocks. Package tensor says what each part means.
type Kernel struct {
	Name    string
	Batched int
	Grid    []int
	Skip    func(at []int) bool
	Key     string
	In      []Block
	Out     []Output
	Scratch []Scratch
	Body    func(at, in, out, scratch []*Handle)
	Grad    func(in, out, grads []*Handle) []*Handle
}

// Block is the part of a tensor that one step has.
type Block struct {
	Shape []int
	Index func(at []int) []int
}

// Output is a result of a Kernel. Without a dtype, it takes the first input's.
type Output struct {
	ir.Type
	Block
}

// Scratch is state that lasts for a run of steps. Without a dtype, it is Float32.
type Scratch struct {
	ir.Type
	Fill float64
}

// A kernelCall is one call of a Kernel, on its way to being one primitive.
type kernelCall struct {
	*Kernel
	grid ir.Grid
	// batch has the sizes of the Batched dimensions.
	batch []int
	// results and scratch have their dtypes filled in. In grid, the results share one.
	results, scratch []ir.Type
	body             *ir.Graph
	scalars          []ir.Number
}

// Call traces the body, and records the kernel as one op.
func (k *Kernel) Call(inputs []*Handle) (results []*Handle) {
	c := &kernelCall{Kernel: k}
	with(k.Name, func(*runtime) { c.measure(inputs) })
	c.findSteps()
	c.traceBody(inputs)
	with(k.Name, func(rt *runtime) {
		c.checkVMEM(rt.engine)
		if rt.region != nil {
			rt.noteArguments(c.grid.Attr(c.body), c.scalars)
		}
		o := &op{name: k.Name, params: []param{{name: "inputs", kind: "Tensor[]"}}, Several: c.record}
		for _, t := range rt.apply(o, []any{inputs}) {
			results = append(results, rt.handle(t))
		}
	})
	return results
}

// traceBody runs the body once, on a device that only records.
func (k *kernelCall) traceBody(inputs []*Handle) {
	var blocks *deferfuse.Device
	var at, in, state []*Handle
	inside := func(s *scopes) {
		*s = scopes{noGrad: true, level: s.level, module: s.module, blocks: blocks, scope: new([]*Handle)}
		if len(inputs) > 0 && inputs[0].tensor().device() == current.engine.CPU() {
			s.level = new(ir.PlainFloat)
		}
	}
	// stepCall opens a unit for the primitives that come before and after the body's own.
	stepCall := func(rt *runtime) *call {
		inside(&rt.scopes)
		rt.unit = unit{site: &event.Site{Op: k.Name, At: rt.at}, device: blocks}
		return &call{rt: rt, device: blocks}
	}
	types := slices.Concat(k.results, k.scratch)
	params := []ir.Type{{DType: ir.Int64, Dims: []int{k.grid.Rank}}}
	for _, b := range slices.Concat(k.grid.In, k.grid.Out) {
		params = append(params, b.BlockType())
	}
	params = append(params, k.scratch...)
	with(k.Name, func(rt *runtime) {
		var values []*deferfuse.Value
		blocks, values = rt.engine.NewBlocks(&event.Site{Op: k.Name, At: rt.at}, params)
		c := stepCall(rt)
		defer rt.closeUnit()
		param := func(i int) value { return value{Type: params[i], c: c, v: values[i]} }
		position := func(d int) value { return param(0).slice(0, &d, 1, 1).reshape(nil) }
		for d := range k.Grid {
			at = append(at, rt.handle(position(1+d).tensor()))
		}
		for i, b := range k.In {
			in = append(in, rt.handle(param(1+i).reshape(b.seen(k.grid.In[i])).tensor()))
		}
		for i, t := range types {
			fill, x := 0.0, param(1+len(in)+i).to(t.DType)
			if i < len(k.Out) {
				x = x.reshape(k.Out[i].seen(k.grid.Out[i]))
			} else {
				fill = k.Scratch[i-len(k.Out)].Fill
			}
			state = append(state, rt.handle(position(0).positive().expand(x.Dims).choose(x.like(fill), x).tensor()))
		}
	})
	// The body has handles of its own, which it may free or rebind.
	var given []*Handle
	var made *[]*Handle
	within(k.Name, func(s *scopes) { inside(s); made = s.scope }, func() {
		for _, h := range state {
			given = append(given, h.Alias(k.Name))
		}
		k.Body(at, in, given[:len(k.Out):len(k.Out)], given[len(k.Out):])
	})
	with(k.Name, func(rt *runtime) {
		c := stepCall(rt)
		defer rt.closeUnit()
		outputs := make([]*deferfuse.Value, len(state))
		for i, h := range state {
			t := params[1+len(in)+i]
			outputs[i] = c.read(h.t).to(t.DType).reshape(t.Dims).unary(ir.Copy).v
		}
		k.body, k.scalars = blocks.Body(outputs)
	})
	for _, h := range slices.Concat(at, in, state, given, *made) {
		h.Free()
	}
}

// checkVMEM counts two of each block, since the next is fetched while one is used.
func (k *kernelCall) checkVMEM(e *deferfuse.Engine) {
	chip := e.Chip()
	var blocks, scratch int64
	for i, b := range slices.Concat(k.grid.In, k.grid.Out) {
		if i >= len(k.In) {
			b.DType = k.results[i-len(k.In)].DType
		}
		blocks += 2 * min(chip.RowMajorSize(b.BlockType()), ir.MaxElements)
	}
	for _, t := range k.scratch {
		scratch += min(chip.RowMajorSize(t), ir.MaxElements)
	}
	if temporaries := e.Temporaries(k.body); blocks+scratch+temporaries > chip.VMEM {
		fail("a step needs %s of VMEM, and a %s core has %s: %s for two of each block, %s of scratch and %s of temporaries; use smaller blocks",
			units.Bytes(blocks+scratch+temporaries), chip.Name, units.Bytes(chip.VMEM), units.Bytes(blocks), units.Bytes(scratch), units.Bytes(temporaries))
	}
}

func (k *kernelCall) record(c *call) (results []*tensor) {
	stopIfInterrupted()
	inputs := c.get("inputs").([]*tensor)
	var operands []value
	for i, t := range inputs {
		if operands = append(operands, c.read(t)); !t.Equal(ir.Stacked(k.batch, k.grid.In[i].Type)) {
			fail("the shape of input %d changed during the call", i)
		}
	}
	scalars := k.scalars
	for _, n := range k.body.Nodes {
		if n.Prim == ir.Scalar {
			operands, scalars = append(operands, c.emit(ir.Scalar, ir.Type{DType: n.Type.DType}, scalars[0], nil, nil)), scalars[1:]
		}
	}
	packed := ir.Stacked(k.batch, k.grid.Result())
	all, start := c.record(ir.Custom, packed.DType, packed.Dims, k.grid.Attr(k.body), operands...), 0
	for _, t := range k.results {
		x := all
		if len(k.results) > 1 {
			x = all.slice(len(all.Dims)-1, new(start), ir.Count(t.Dims), 1)
		}
		results, start = append(results, x.to(t.DType).reshape(slices.Concat(k.batch, t.Dims)).tensor()), start+ir.Count(t.Dims)
	}
	if c.needsGrad() {
		k.attachGradient(c.rt, inputs, results)
	}
	return results
}

func (k *Kernel) attachGradient(rt *runtime, inputs, results []*tensor) {
	residuals, outputs := slices.Concat(inputs, results), slices.Clone(results)
	if k.Grad == nil {
		residuals = nil
	}
	for i, t := range outputs {
		if !differentiable(t.DType) {
			outputs[i] = nil
		}
	}
	around := rt.scopes
	rt.attachJointly("a kernel", inputs, outputs, residuals, func(seeds, residuals []*tensor) []*tensor {
		if k.Grad == nil {
			fail("the kernel %s has no Grad, so no gradient flows through it; give it one, or call it inside NoGrad", k.Name)
		}
		var given, returned []*Handle
		for _, t := range slices.Concat(residuals, seeds) {
			if t != nil {
				t = t.detached()
			}
			given = append(given, rt.handle(t))
		}
		n, m := len(inputs), len(residuals)
		inside := scopes{noGrad: true, level: cmp.Or(rt.level, around.level), module: rt.module, tracer: rt.tracer, scope: new(slices.Clone(given))}
		defer rt.unlocked(func() {
			for _, h := range *inside.scope {
				h.Free()
			}
		})
		rt.unlocked(func() {
			within(k.Name, func(s *scopes) { *s = inside }, func() { returned = k.Grad(given[:n:n], given[n:m:m], given[m:]) })
		})
		if len(returned) != n {
			fail("the Grad of the kernel %s returned %d gradients for %d inputs", k.Name, len(returned), n)
		}
		slopes := make([]*tensor, n)
		for i, h := range returned {
			if h != nil {
				needShape("the gradient that the kernel "+k.Name+" gives an input", h.tensor().Type, residuals[i].Dims)
				slopes[i] = h.tensor().detached()
			}
		}
		return slopes
	})
}
