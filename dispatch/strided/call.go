package strided

import (
	"slices"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/source"
)

// A Caller is what the front end knows of the code that calls an op, beside the lines that its dispatch.Host gives.
type Caller struct {
	// Module and ModuleTypes are as in event.Site.
	Module, ModuleTypes string
	// Forward is set during the backward pass. It has the lines of the op whose gradient is being computed.
	Forward *source.Stack
	// Random is where the op's random numbers start, or nil if it draws none.
	Random *dispatch.RandomState
}

// Run calls f, whose ops are the caller's and record no gradients.
func (c Caller) Run(f func()) {
	dispatch.Within("", func(_ *dispatch.Locked, t *dispatch.Thread) {
		t.Module, t.ModuleTypes, t.Forward = c.Module, c.ModuleTypes, c.Forward
		t.NoGrad, t.OwnRandom = true, c.Random
	}, f)
}

// Call applies an op by its ATen name. In the backward pass, its errors name the line of the forward op.
func (c Caller) Call(name string, args ...any) []*dispatch.Handle {
	var origin dispatch.Origin
	if c.Forward != nil {
		origin.At = c.Forward.Pos
	}
	return origin.Call(name, args...)
}

// Gradients runs an op again, and returns the gradients of some of its arguments, which it is given by their
// places in the schema. The cotangent is that of the op's first result. All of it is one unit.
func Gradients(name string, args []any, keywords dispatch.Keywords, cotangent any, places []int) []*dispatch.Handle {
	o, known := gradientOps.Load(name)
	if !known {
		if !ops.Knows("aten." + name) {
			dispatch.Fail(name, "there is no such op")
		}
		o, _ = gradientOps.LoadOrStore(name, gradientOp(*ops.Named(name)))
	}
	keywords["cotangent"], keywords["places"] = cotangent, places
	return dispatch.CallOp(name, o.(*core.Op), append(args, keywords)...)
}

var gradientOps sync.Map // an op's name → *core.Op

// gradientOp returns an entry that takes an op's arguments, and then a cotangent and places.
func gradientOp(forward core.Op) *core.Op {
	forward.Recompute = false // which is what the new entry does anyway
	extra := core.Op{Schema: "gradient(*, Tensor cotangent, int[] places)"}
	extra.Parse()
	return &core.Op{
		Schema: forward.Schema, Name: forward.Name, Params: slices.Concat(forward.Params, extra.Params),
		Several: func(c *core.Call) []*core.Tensor { return pullBack(c, &forward) },
	}
}

func pullBack(c *core.Call, forward *core.Op) []*core.Tensor {
	ctx := c.Context()
	floor, outer := ctx.Nodes, ctx.Scopes
	defer func() { ctx.Scopes = outer }()
	ctx.At = ctx.Unit.Site.At

	args := slices.Clone(c.Args[:len(forward.Params)])
	var inputs []*core.Tensor
	for _, place := range c.Ints("places") {
		x := c.Tensor(forward.Params[place].Name).Detach()
		autograd.SetNode(x, autograd.NewNode(ctx))
		args[place], inputs = x, append(inputs, x)
	}
	ctx.NoGrad = false
	y := ctx.Dispatcher.Dispatch(ctx.NewCall(c.Device, core.Arguments{Op: forward, Args: args}))[0]
	ctx.NoGrad = true
	if autograd.NodeOf(y) == nil {
		for i, x := range inputs {
			inputs[i] = x.Zeros(x.Dims)
		}
		return inputs
	}
	older := func(n *autograd.Node) bool { return n.Order <= floor }
	return autograd.Gradients(y, inputs, older, func(p *autograd.Pass) {
		p.Begin(c.Tensor("cotangent"))
		p.Propagate(p.Nodes, true)
	})
}

// AutocastPolicies returns the names of the ops whose operands autocast narrows, and of those that it makes f32.
func AutocastPolicies() (narrow, float32s []string) {
	for _, overload := range ops.Overloads() {
		entry := core.Op{Schema: overload.Schema}
		entry.Parse()
		switch ops.Named(entry.Name).Autocast {
		case core.ToNarrow:
			narrow = append(narrow, entry.Name)
		case core.ToFloat32:
			float32s = append(float32s, entry.Name)
		}
	}
	return narrow, float32s
}

// LaunchAll starts computing every Storage that is pending, and does not wait.
func LaunchAll(reason string) {
	dispatch.With("", func(l *dispatch.Locked) {
		l.Note(record.Launch)
		l.Launch(reason, nil)
		l.Pace()
	})
}
