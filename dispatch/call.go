package dispatch

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A call is one op being applied.
type call struct {
	arguments
	rt     *runtime
	site   *event.Site
	device *deferfuse.Device
	// extra holds the results after the first, which have no gradient.
	extra  []value
	starts map[*int]value
}

// Call applies an op by its ATen name. Errors name it by label.
func Call(label, name string, args ...any) (results []*Handle) {
	with(label, func(rt *runtime) {
		for _, t := range rt.apply(lookup(name), args) {
			results = append(results, rt.handle(t))
		}
	})
	return results
}

// do applies an op of one result.
func (rt *runtime) do(name string, args ...any) *tensor { return rt.apply(ops()[name], args)[0] }

// do applies an op with t as its first argument.
func (t *tensor) do(name string, args ...any) *tensor {
	return t.rt.do(name, append([]any{t}, args...)...)
}

func (rt *runtime) apply(o *op, given []any) []*tensor {
	c := &call{arguments: arguments{o, o.bind(given)}, rt: rt}
	c.eachTensor(func(_, _ int, t *tensor) {
		if c.device != nil && c.device != t.device() {
			fail("the operands are on %s and on %s; move one with To", c.device.Name, t.device().Name)
		}
		c.device = t.device()
	})
	switch {
	case o.Compose != nil:
		mark := len(rt.scratch)
		result := o.Compose(c)
		rt.releaseScratch(mark, result)
		return []*tensor{result}
	case o.View != nil:
		return []*tensor{c.applyView()}
	}
	if c.device == nil || c.has("device") {
		c.device = c.namedDevice()
	}
	c.site = &event.Site{Op: o.name, At: rt.at, Backward: rt.backward}
	watch := rt.mode == debug && c.checkInputs()
	var results []*tensor
	if o.mutates {
		results = []*tensor{c.applyInPlace()}
	} else {
		results = c.applyPure()
	}
	if rt.mode == debug {
		c.checkResults(results, watch)
	}
	return results
}

// namedDevice returns the argument "device", or else the TPU.
func (c *call) namedDevice() *deferfuse.Device {
	name, given := c.get("device").(string)
	switch lower := strings.ToLower(name); {
	case !given || lower == "tpu" || lower == c.rt.engine.TPU.Name:
		return c.rt.engine.TPU
	case lower != c.rt.engine.CPU.Name:
		fail(`there is no device %q; choose "tpu" or "cpu"`, name)
	}
	return c.rt.engine.CPU
}

func (c *call) lower() value {
	stopIfInterrupted()
	if c.device.Full(c.site) {
		must(c.device.Flush(reasonLimit))
	}
	return c.op.Lower(c)
}

func (c *call) applyPure() []*tensor {
	results := []*tensor{c.rt.own(c.lower().fresh())}
	for _, v := range c.extra {
		results = append(results, c.rt.own(v.fresh()))
	}
	must(c.launch(results...))
	if n := c.newNode(results[0].DType); n != nil {
		n.attach(results[0])
	}
	return results
}

// launch is all that sets the eager modes apart from DeferAndFuse.
func (c *call) launch(results ...*tensor) error {
	if c.rt.mode == fuse {
		return nil
	}
	values := make([]*deferfuse.Value, len(results))
	for i, t := range results {
		values[i] = t.store.value
	}
	return c.device.Flush([]string{strict: reasonStrict, debug: reasonDebug}[c.rt.mode], values...)
}

func (c *call) applyInPlace() *tensor {
	self := c.tensor("self")
	if root := self.root(); !c.rt.noGrad && root.isLeaf() {
		fail("a tensor that collects a gradient cannot be changed in place; do it inside tensor.NoGrad")
	}
	// The node comes first, since it may have to save self as it is now.
	n := c.newNode(self.DType)
	defer n.retain().release()

	result := c.lower()
	if !slices.Equal(result.Dims, self.Dims) {
		fail("the result is %v, which does not fit %v", result.Type, self.Type)
	}
	if kind(result.DType) > kind(self.DType) {
		fail("the result is %v, which cannot be stored in %v", result.DType, self.Type)
	}
	s, old := self.store, self.store.value
	replace := func(v *deferfuse.Value) {
		previous := s.value
		v.Hold(&s.owner)
		s.value = v
		previous.Drop()
	}
	replace(c.writeThrough(value{old, c}, self.views, result.to(self.DType)).fresh())
	// An op that does not read the old value has freed it, and so takes effect
	// even if its launch fails.
	err := c.launch(self)
	if err != nil && !old.Dead() {
		replace(old)
		must(err)
	}
	s.version++
	s.owner.Mutated = true
	if n != nil {
		n.attachInPlace(self)
	}
	must(err)
	return self
}

// kind orders bool, integers and floats.
func kind(d ir.DType) int {
	switch {
	case d.IsFloat():
		return 2
	case d.IsInt():
		return 1
	}
	return 0
}
