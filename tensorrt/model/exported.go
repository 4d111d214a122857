package model

import (
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/fixedmode"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
	"github.com/gotpu/gotpu/tensorrt/model/internal/replay"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Program is a model from PyTorch's torch.export, which [LoadExported] reads.
//
// It is an nn.Module, so nn.Parameters, nn.StateDict and nn.LoadStateDict work on it,
// with PyTorch's names. Whether it is in training mode was fixed by the export, so
// nn.Train and nn.Eval fail if they would have to switch a dropout or a batch norm.
type Program struct {
	state map[string]*tensor.Tensor `nn:""`
	// constants are the tensors that PyTorch's state dict leaves out.
	constants map[string]*tensor.Tensor `nn:"-"`
	name      string
	// fixed is for nn.Train and nn.Eval to find.
	fixed []*fixedmode.Part
	// exported is a function so that searches for tensors do not go through the graph.
	exported func() *pt2.Program
}

func (p *Program) graph(op string) *pt2.Program {
	if p == nil || p.exported == nil {
		dispatch.Fail(op, "the program is nil or a zero value; get one from model.LoadExported")
	}
	return p.exported()
}

func (p *Program) holder(w *pt2.Weight) map[string]*tensor.Tensor {
	if w.InState {
		return p.state
	}
	return p.constants
}

// Call runs the program on tensors in the order of [Program.Inputs], and returns those of
// [Program.Outputs]. What Python has as a number is a tensor of no dimensions, and as None, nil.
// Gradients are recorded, outside [tensor.NoGrad].
func (p *Program) Call(inputs ...*tensor.Tensor) []*tensor.Tensor { return p.call("Call", inputs, nil) }

// AttentionCall is what a program gives to one of its scaled_dot_product_attention ops.
type AttentionCall struct {
	// Layer counts those ops, from 0.
	Layer int
	// Query, Key and Value are [batch, heads, length, size]. The last two have their own heads, even if the graph repeats them.
	Query, Key, Value *tensor.Tensor
	// Mask is nil, or as for [nn.Attention].
	Mask *tensor.Tensor
	// Scale multiplies the scores. If it is 0, it is 1/√size.
	Scale float64
}

// Attention returns how many scaled_dot_product_attention ops the program has, and whether all seem to be causal: each says
// so, or has a mask that is made by comparing positions. A program that was decomposed has none.
func (p *Program) Attention() (layers int, causal bool) {
	all := replay.Attentions(p.graph("Attention").Graph)
	return len(all), len(all) > 0 && !slices.ContainsFunc(all, func(a replay.Attention) bool { return !a.Causal })
}

// CallWithAttention is [Program.Call] with attend in the place of each op that [Program.Attention] counts. Nothing is
// then dropped out or hidden, unless attend does that. It may call [nn.FlashAttention], for example, and runs as a step of [tensor.Pipe] does.
func (p *Program) CallWithAttention(attend func(AttentionCall) *tensor.Tensor, inputs ...*tensor.Tensor) []*tensor.Tensor {
	const op = "CallWithAttention"
	if attend == nil {
		dispatch.Fail(op, "the function is nil")
	}
	substitutes := map[*pt2.Node]replay.Substitute{}
	for layer, a := range replay.Attentions(p.graph(op).Graph) {
		ownHeads := func(h *dispatch.Handle) *tensor.Tensor {
			return tensor.CallAs(op, "unflatten.int", (*tensor.Tensor)(h), -3, []int{-1, a.Copies})[0].Select(-3, 0)
		}
		substitutes[a.Node] = func(query, key, value, mask *dispatch.Handle, scale float64) *dispatch.Handle {
			result := tensor.Pipe(nil, func(*tensor.Tensor) *tensor.Tensor {
				return attend(AttentionCall{
					Layer: layer, Query: handOver(op, query), Key: ownHeads(key), Value: ownHeads(value), Mask: (*tensor.Tensor)(mask), Scale: scale,
				})
			})
			if result == nil {
				dispatch.Fail(op, "the function returned nil for layer %d", layer)
			}
			defer result.Free()
			return (*dispatch.Handle)(result).Alias(op)
		}
	}
	return p.call(op, inputs, substitutes)
}

// CallNamed is [Program.Call] by name. It leaves out an output that is None.
func (p *Program) CallNamed(inputs map[string]*tensor.Tensor) map[string]*tensor.Tensor {
	const op = "CallNamed"
	g := p.graph(op)
	names := portNames(g.Inputs)
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		if !slices.Contains(names, name) {
			dispatch.Fail(op, "there is no input %q%s: %s takes %s", name, typo.Hint(name, names), p.name, takes(g))
		}
	}
	ordered := make([]*tensor.Tensor, len(names))
	for i, name := range names {
		ordered[i] = inputs[name]
		if ordered[i] == nil {
			dispatch.Fail(op, "the input %q is missing: %s takes %s", name, p.name, takes(g))
		}
	}
	outputs := map[string]*tensor.Tensor{}
	for i, t := range p.call(op, ordered, nil) {
		if t != nil {
			outputs[g.Outputs[i].Name] = t
		}
	}
	return outputs
}

// Forward runs a program of one input, and returns its first output.
func (p *Program) Forward(x *tensor.Tensor) *tensor.Tensor { return nn.Run(p, x, p.forward) }

func (p *Program) forward(x *tensor.Tensor) *tensor.Tensor {
	outputs := p.call("Forward", []*tensor.Tensor{x}, nil)
	if len(outputs) == 0 || outputs[0] == nil {
		dispatch.Fail("Forward", "the first output of %s is not a tensor; use Call", p.name)
	}
	for _, other := range outputs[1:] {
		other.Free()
	}
	return outputs[0]
}

// Parameters returns the program's parameters by name, with any that are frozen, so that
// some can be given to an optimiser, or to Freeze or RequireGrad. A tied one has each of its names.
func (p *Program) Parameters() map[string]*tensor.Tensor {
	all := map[string]*tensor.Tensor{}
	for _, w := range p.graph("Parameters").Weights {
		if w.IsParameter {
			all[w.Name] = handOver("Parameters", (*dispatch.Handle)(p.state[w.Name]))
		}
	}
	return all
}

func portNames(ports []pt2.Port) []string {
	names := make([]string, len(ports))
	for i, port := range ports {
		names[i] = port.Name
	}
	return names
}

func takes(g *pt2.Program) string {
	text := units.Count(len(g.Inputs), "tensor")
	if len(g.Inputs) > 0 {
		text += " (" + strings.Join(portNames(g.Inputs), ", ") + ")"
	}
	if len(g.Frozen) > 0 {
		text += ", and the export froze " + strings.Join(g.Frozen, ", ")
	}
	return text
}

func (p *Program) call(op string, inputs []*tensor.Tensor, substitutes map[*pt2.Node]replay.Substitute) []*tensor.Tensor {
	g := p.graph(op)
	if len(inputs) != len(g.Inputs) {
		dispatch.Fail(op, "%s takes %s; it was given %d", p.name, takes(g), len(inputs))
	}
	machine := &replay.Machine{Dry: dispatch.ShapesOnly(), Substitutes: substitutes}
	values := make([]any, g.Graph.Inputs)
	for i, port := range g.Inputs {
		h := (*dispatch.Handle)(inputs[i])
		if h == nil {
			dispatch.Fail(op, "the input %s is nil", port.Name)
		}
		if got := h.Type(op); got.DType != port.DType || len(got.Dims) != len(port.Sizes) {
			dispatch.Fail(op, "the input %s must be %s, not %v", port.Name, specOf(g, port).typeText(), got)
		}
		values[port.Index] = h
		if port.IsNumber {
			values[port.Index] = machine.Number(h)
		}
	}
	var err error
	if machine.Symbols, err = g.Bind(sizesGiven(op, g, values)); err != nil {
		dispatch.Fail(op, "%v", err)
	}
	for _, w := range g.Weights {
		values[w.Input] = (*dispatch.Handle)(p.holder(w)[w.Name])
	}
	entered := trace.EnterModule(p, firstHandle(inputs))
	defer entered.Leave()
	results := machine.Run(g.Graph, values)
	defer replay.Release(results)
	for _, m := range g.Mutations {
		store := func() { dispatch.Call(op, "copy_", values[m.Input], results[m.Output])[0].Release() }
		if m.IsWeight {
			dispatch.NoGrad(store)
		} else {
			store()
		}
	}
	outputs := make([]*tensor.Tensor, len(g.Outputs))
	for i, port := range g.Outputs {
		outputs[i] = outputOf(op, port, results[port.Index], machine.Dry)
	}
	entered.Returns(firstHandle(outputs))
	return outputs
}

func firstHandle(tensors []*tensor.Tensor) *dispatch.Handle {
	if len(tensors) == 0 {
		return nil
	}
	return (*dispatch.Handle)(tensors[0])
}

// sizesGiven has each input's sizes, or the value of one that is an int.
func sizesGiven(op string, g *pt2.Program, values []any) [][]int {
	sizes := make([][]int, len(g.Inputs))
	for i, port := range g.Inputs {
		switch x := values[port.Index].(type) {
		case *dispatch.Handle:
			sizes[i] = x.Type(op).Dims
		case int:
			sizes[i] = []int{x}
		}
	}
	return sizes
}

// handOver returns a new handle to the same tensor, which belongs to any Scope that is open.
func handOver(op string, h *dispatch.Handle) *tensor.Tensor {
	return (*tensor.Tensor)(dispatch.Call(op, "to.dtype", h, h.Type(op).DType)[0])
}

func outputOf(op string, port pt2.Port, x any, dry bool) *tensor.Tensor {
	if h, isTensor := x.(*dispatch.Handle); isTensor {
		return handOver(op, h)
	}
	if !port.IsNumber {
		return nil
	}
	if dry && !pt2.IsNumber(x) {
		x = 0
	}
	return (*tensor.Tensor)(dispatch.Call(op, "scalar_tensor", x, dispatch.Keywords{"dtype": port.DType})[0])
}
