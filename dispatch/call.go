package dispatch

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/ir"
)

// A call is one op being applied.
type call struct {
	arguments
	rt     *runtime
	device *deferfuse.Device
	starts map[*int]value
}

// Call applies an op by its ATen name. Errors name it by label. A result that the
// op was asked to leave out is nil.
func Call(label, name string, args ...any) (results []*Handle) {
	with(label, func(rt *runtime) { results = rt.callByName(name, args) })
	return results
}

func (rt *runtime) callByName(name string, args []any) (results []*Handle) {
	o := lookup(name)
	for _, t := range rt.apply(o, rt.repeatable(o, args)) {
		results = append(results, rt.handle(t))
	}
	if o.Rebinds && len(args) > 0 {
		if self, ok := args[0].(*Handle); ok {
			self.rebind(results[0].t)
		}
	}
	return results
}

// do applies an op, and returns its first result.
func (rt *runtime) do(name string, args ...any) *tensor { return rt.apply(ops()[name], args)[0] }

// do applies an op with t as its first argument.
func (t *tensor) do(name string, args ...any) *tensor { return t.all(name, args...)[0] }

// all is do for every result.
func (t *tensor) all(name string, args ...any) []*tensor {
	return t.rt.apply(ops()[name], append([]any{t}, args...))
}

func (rt *runtime) apply(o *op, given []any) []*tensor {
	c := &call{arguments: arguments{o, o.bind(given)}, rt: rt}
	if c.findDevice(); rt.unit.site != nil {
		return c.run()
	}
	if rt.tracer.whole() {
		c.checkVarying()
	}
	if rt.autocast != 0 {
		c.castArguments()
	}
	return c.runAsUnit()
}

// findDevice also fetches a tensor of no dimensions from the CPU, as PyTorch does.
func (c *call) findDevice() {
	mixed := false
	c.eachTensor(func(_, _ int, t *tensor) {
		mixed = mixed || c.device != nil && c.device != t.device()
		if c.device = t.device(); c.rt.blocks != nil && c.device != c.rt.blocks {
			fail("a kernel's body has only its blocks, and %v is not one; make it an input", t.Type)
		}
	})
	if mixed {
		c.eachTensor(func(_, _ int, t *tensor) {
			if t.device() != c.rt.engine.CPU() {
				c.device = t.device()
			}
		})
		if c.op.mutates {
			c.device = c.self().device()
		}
		c.eachTensor(func(_, _ int, t *tensor) {
			if t.device() != c.device && c.op.name != "copy_" && (t.rank() > 0 || t.device() != c.rt.engine.CPU()) {
				fail("the operands are on %s and on %s; move one with To", c.device.Name(), t.store.value.Where())
			}
		})
	}
	if c.device == nil {
		c.device = c.rt.unit.device
	}
	if c.device == nil || c.has("device") {
		c.device = c.namedDevice()
	}
	if mixed || c.op.name == "_to_copy" && c.has("device") {
		c.arguments = c.replaced(func(t *tensor) *tensor { return t.movedTo(c.device) })
	}
}

// namedDevice returns the argument "device", or else the usual one.
func (c *call) namedDevice() *deferfuse.Device {
	if c.rt.blocks != nil {
		return c.rt.blocks
	}
	if name, given := c.get("device").(string); given {
		return c.rt.deviceNamed(name)
	}
	return c.rt.usualDevice()
}

// run applies the op as a part of the unit that is open.
func (c *call) run() []*tensor {
	switch o := c.op; {
	case o.View != nil:
		return []*tensor{c.applyView()}
	case o.mutates:
		return []*tensor{c.applyInPlace()}
	case o.Lower != nil:
		result := c.lower().tensor()
		if n := c.newNode(result.DType); n != nil {
			n.attach(result)
		}
		return []*tensor{result}
	case o.Recompute && c.needsGrad() && (c.rt.region == nil || !c.rt.region.ofOp):
		return c.composeForgetting()
	}
	return c.compose()
}

func (c *call) compose() (results []*tensor) {
	mark := len(c.rt.scratch)
	if c.op.Several != nil {
		results = c.op.Several(c)
	} else {
		results = []*tensor{c.op.Compose(c)}
	}
	c.rt.releaseScratch(mark, results...)
	return results
}

func (c *call) lower() value {
	stopIfInterrupted()
	if !c.rt.tracer.whole() && !c.rt.inAtomicSection() {
		must(c.device.CutIfFull())
	}
	return c.likeSelf(c.op.Lower(c))
}

func (c *call) applyInPlace() *tensor {
	self := c.self()
	if root := self.root(); !c.rt.noGrad && root.isLeaf() {
		fail("a tensor that collects a gradient cannot be changed in place; do it inside tensor.NoGrad")
	}
	// The node comes first, since it may have to save self as it is now.
	n := c.newNode(self.DType)
	defer n.retain().release()

	result := c.lower()
	self.checkHolds(result.Type)
	c.rt.overwrite(self, c.writeThrough(c.stored(self.store), self.views, result.to(self.DType)).keptIn(self.store))
	if n != nil {
		n.attachInPlace(self)
	}
	return self
}

func (t *tensor) checkHolds(result ir.Type) {
	if !slices.Equal(result.Dims, t.Dims) {
		fail("the result is %v, which does not fit %v", result, t.Type)
	}
	if kind(result.DType) > kind(t.DType) {
		fail("the result is %v, which cannot be stored in %v", result.DType, t.Type)
	}
}

// assign stores an op's result in t, which it must fit as it is.
func (t *tensor) assign(result *tensor) *tensor {
	t.checkHolds(result.Type)
	return t.do("copy_", result)
}
