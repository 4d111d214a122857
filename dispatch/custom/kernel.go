// Package custom runs ops that users define: kernels over blocks, functions with a gradient of
// their own, and StableHLO modules. Package tensor says what each part of those means.
package custom

// A kernel's body is recorded once, on a device that launches nothing. That graph becomes the attribute of
// one primitive, with a table of each step's blocks. So keys, traces and the modes need know nothing of it.

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/need"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/mosaic"
	"github.com/gotpu/gotpu/internal/units"
)

// Kernel is a user's function over blocks.
type Kernel struct {
	Name    string
	Batched int
	Grid    []int
	Skip    func(at []int) bool
	Key     string
	// Count, if not nil, says that the last input is a table of steps, and how many of its rows are taken.
	Count   func() int
	In      []Block
	Out     []Output
	Scratch []Scratch
	Body    func(at, in, out, scratch []*dispatch.Handle)
	Grad    func(in, out, grads []*dispatch.Handle) []*dispatch.Handle
	// BuiltIn is set if its functions are gotpu's own, which have no effects, so that a replay may call them.
	BuiltIn bool
}

// Block is the part of a tensor that one step has.
type Block struct {
	Shape   []int
	Index   func(at []int) []int
	Columns []int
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
	// count is what Count has answered.
	count core.Number
	// attr is the primitive's.
	attr []int
}

// Call records the body, and then the kernel as one op.
func (k *Kernel) Call(inputs []*dispatch.Handle) (results []*dispatch.Handle) {
	c := &kernelCall{Kernel: k}
	dispatch.With(k.Name, func(l *dispatch.Locked) { c.measure(l, inputs) })
	if k.Count != nil {
		c.askCount()
	} else {
		c.findSteps()
	}
	c.recordBody(inputs)
	dispatch.With(k.Name, func(l *dispatch.Locked) {
		c.note(l, inputs)
		c.checkVMEM(l.Engine)
		c.attr = c.grid.Attr(c.body)
		if l.Region != nil {
			l.NoteValues(c.attr, c.scalars)
		}
		results = apply(l, k.Name, inputs, c.record)
	})
	return results
}

func (k *kernelCall) note(l *dispatch.Locked, inputs []*dispatch.Handle) {
	if k.BuiltIn {
		again := *k.Kernel
		if count := int(k.count.Real); k.Count != nil {
			again.Count = func() int { return count }
		}
		l.Note(record.Kernel, again.Call, inputs)
	} else {
		l.CannotReplay("it calls the kernel " + k.Name + ", whose code a replay may not run")
	}
}

// apply runs an op that is not in the table, and takes a list of tensors.
func apply(l *dispatch.Locked, name string, inputs []*dispatch.Handle, f func(*dispatch.Locked, *core.Call, []*core.Tensor) []*core.Tensor) []*dispatch.Handle {
	op := &core.Op{
		Name:    name,
		Params:  []core.Param{{Name: "inputs", Kind: "Tensor[]"}},
		Several: func(c *core.Call) []*core.Tensor { return f(l, c, c.Get("inputs").([]*core.Tensor)) },
	}
	results := l.NewHandles(l.Apply(op, inputs))
	l.Pace()
	return results
}

// differentiableOf returns a copy of a list, with nil for each tensor that can have no gradient.
func differentiableOf(tensors []*core.Tensor) []*core.Tensor {
	tensors = slices.Clone(tensors)
	for i, t := range tensors {
		if !dtype.Differentiable(t.DType) {
			tensors[i] = nil
		}
	}
	return tensors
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
	temporaries := e.Temporaries(k.body)
	total := blocks + scratch + temporaries
	if total > chip.VMEM {
		fault.Fail("a step needs %s of VMEM, and a %s core has %s: %s for two of each block, %s of scratch and %s of temporaries; use smaller blocks",
			units.Bytes(total), chip.Name, units.Bytes(chip.VMEM), units.Bytes(blocks), units.Bytes(scratch), units.Bytes(temporaries))
	}
	// Mosaic's own temporaries are not known, so the kernel asks for twice the model's if the chip can spare that.
	if 2*total > defaultVMEM {
		k.grid.VMEM = max(total, min(2*total, chip.VMEM*7/8))
	}
}

// defaultVMEM is what a TPU's compiler allows a kernel that does not ask, on the chips that allow least.
const defaultVMEM = 16 << 20

// judged has a hash of each kernel that a runtime has shown to package mosaic, up to maxJudged.
type judged map[uint64]bool

const maxJudged = 1024

// warnOfPlainLoop says on any backend that a TPU would not get the kernel as a Mosaic one, and why.
func (k *kernelCall) warnOfPlainLoop(l *dispatch.Locked) {
	var hash uint64
	for _, n := range k.attr {
		hash = bits.RotateLeft64(hash^uint64(n), 29) * 0x9e3779b97f4a7c15
	}
	seen := dispatch.Local[judged](l)
	if (*seen)[hash] || k.grid.Count() == 0 {
		return
	}
	if *seen == nil || len(*seen) == maxJudged {
		*seen = judged{}
	}
	(*seen)[hash] = true
	if _, err := mosaic.Lower(&k.grid, k.body, nil); err != nil {
		l.WarnOnce(fmt.Sprint("plain loop ", k.Name, l.At), "%v: on a TPU the kernel %q runs as a plain loop, which is slow, and not through Mosaic: %v", l.At, k.Name, err)
	}
}

// record adds the primitive, which fills one buffer with all the results, and cuts them out of that.
func (k *kernelCall) record(l *dispatch.Locked, c *core.Call, inputs []*core.Tensor) (results []*core.Tensor) {
	l.StopIfInterrupted()
	var operands []*core.Tensor
	for i, t := range inputs {
		if !t.Equal(k.inputType(i)) {
			fault.Fail("the shape of input %d changed during the call", i)
		}
		operands = append(operands, c.Read(t))
	}
	if k.Count != nil {
		operands = append(operands, c.Literal(ir.Scalar, k.count, ir.Int32, nil))
	}
	scalars := k.scalars
	for _, n := range k.body.Nodes {
		if n.Prim == ir.Scalar {
			operands = append(operands, c.Emit(ir.Scalar, ir.Type{DType: n.Type.DType}, scalars[0], n.Attr, nil))
			scalars = scalars[1:]
		}
	}
	packed := ir.Stacked(k.batch, k.grid.Result())
	all := c.Record(ir.Custom, packed.DType, packed.Dims, k.attr, operands...)
	if c.Device != l.Engine.CPU() {
		k.warnOfPlainLoop(l)
	}
	start := 0
	for _, t := range k.results {
		x := all
		if len(k.results) > 1 {
			// The start is fixed in every mode, so that XLA can hand on a Mosaic kernel's result without a copy.
			from := c.Emit(ir.Scalar, ir.Type{DType: ir.Int64}, ir.Number(start), ir.FixedAttr(start), nil)
			last := all.Rank() - 1
			x = c.Record(ir.Slice, all.DType, shape.Resized(all.Dims, last, ir.Count(t.Dims)), []int{last, 1}, all, from)
		}
		results = append(results, x.To(t.DType).Reshape(slices.Concat(k.batch, t.Dims)).Stored())
		start += ir.Count(t.Dims)
	}
	if autograd.NeedsGrad(c) {
		k.attachGradient(l, inputs[:len(k.In)], results)
	}
	return results
}

// inputType is the type that an input had when it was measured.
func (k *kernelCall) inputType(i int) ir.Type {
	if i == len(k.In) {
		return k.grid.TableType()
	}
	return ir.Stacked(k.batch, k.grid.In[i].Type)
}

func (k *Kernel) attachGradient(l *dispatch.Locked, inputs, results []*core.Tensor) {
	op := autograd.MultiOutput{What: "a kernel", Inputs: inputs, Outputs: differentiableOf(results)}
	if k.Grad != nil {
		op.Residuals = slices.Concat(inputs, results)
	}
	precision := l.Precision
	op.Backward = func(cotangents, residuals []*core.Tensor) []*core.Tensor {
		if k.Grad == nil {
			fault.Fail("the kernel %s has no Grad, so no gradient flows through it; give it one, or call it inside NoGrad", k.Name)
		}
		return k.runGrad(l, cmp.Or(l.Precision, precision), cotangents, residuals)
	}
	op.Attach(&l.Context)
}

// runGrad calls the user's Grad. The residuals are the inputs, and then the results.
func (k *Kernel) runGrad(l *dispatch.Locked, precision *ir.Precision, cotangents, residuals []*core.Tensor) []*core.Tensor {
	var given, returned []*dispatch.Handle
	for _, t := range slices.Concat(residuals, cotangents) {
		if t != nil {
			t = t.Detach()
		}
		given = append(given, l.NewHandle(t))
	}
	inside := l.Thread().Isolated()
	inside.NoGrad, inside.Precision, inside.Tracer = true, precision, l.Tracer
	*inside.Owned = slices.Clone(given)
	defer l.Unlocked(func() { dispatch.FreeAll(*inside.Owned) })

	inputs, saved := len(k.In), len(residuals)
	l.RunUser(inside, func() { returned = k.Grad(given[:inputs:inputs], given[inputs:saved:saved], given[saved:]) })
	if len(returned) != inputs {
		fault.Fail("the Grad of the kernel %s returned %d gradients for %d inputs", k.Name, len(returned), inputs)
	}
	gradients := make([]*core.Tensor, inputs)
	for i, h := range returned {
		if g := l.Optional(h); g != nil {
			need.Shape("the gradient that the kernel "+k.Name+" gives an input", g.Type, residuals[i].Dims)
			gradients[i] = g.Detach()
		}
	}
	return gradients
}
