package main

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A kernel describes a tensor.Kernel. The steps of its body know "at0", "in0", "out0", "scratch0" and so on.
type kernel struct {
	Batched int     `json:"batched"`
	Grid    []int   `json:"grid"`
	Skip    [][]int `json:"skip"`
	In      []block `json:"in"`
	Out     []block `json:"out"`
	Scratch []block `json:"scratch"`
	Body    []step  `json:"body"`
}

// A block has Shape and DType for a result or for scratch.
type block struct {
	Block []int `json:"block"`
	// Axes gives the axis of the grid that moves it along each dimension, or -1.
	Axes  []int   `json:"axes"`
	Shape []int   `json:"shape"`
	DType string  `json:"dtype"`
	Fill  float64 `json:"fill"`
}

func (b block) block() tensor.Block {
	if b.Axes == nil {
		return tensor.Block{Shape: b.Block}
	}
	return tensor.Block{Shape: b.Block, Index: func(at []int) []int {
		index := make([]int, len(b.Axes))
		for d, axis := range b.Axes {
			if axis >= 0 {
				index[d] = at[axis]
			}
		}
		return index
	}}
}

func (k *kernel) call(args []any) []*tensor.Tensor {
	made := tensor.Kernel{Batched: k.Batched, Grid: k.Grid, Body: k.run, Skip: func(at []int) bool {
		return slices.ContainsFunc(k.Skip, func(skipped []int) bool { return slices.Equal(skipped, at) })
	}}
	var inputs []*tensor.Tensor
	for i, in := range k.In {
		made.In, inputs = append(made.In, in.block()), append(inputs, args[i].(*tensor.Tensor))
	}
	for _, out := range k.Out {
		made.Out = append(made.Out, tensor.Output{Shape: out.Shape, DType: dtype(out.DType), Block: out.block()})
	}
	for _, s := range k.Scratch {
		made.Scratch = append(made.Scratch, tensor.Scratch{Shape: s.Shape, DType: dtype(s.DType), Fill: s.Fill})
	}
	return made.Call(inputs...)
}

func (k *kernel) run(s tensor.Step) {
	env := tensors{}
	for kind, list := range map[string][]*tensor.Tensor{"at": s.At, "in": s.In, "out": s.Out, "scratch": s.Scratch} {
		for i, t := range list {
			env[fmt.Sprint(kind, i)] = t
		}
	}
	for _, step := range k.Body {
		env.run(step)
	}
}

// flash takes the query, the key, the value, and then each of nn.FlashOptions.
func flash(args []any) *tensor.Tensor {
	at := func(i int) *tensor.Tensor {
		t, _ := args[i].(*tensor.Tensor)
		return t
	}
	return nn.FlashAttentionWith(at(0), at(1), at(2), nn.FlashOptions{Causal: args[3].(bool), Window: args[4].(int), Segments: at(5), KeySegments: at(6)})
}
