package main

import (
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/engine"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// A kernel describes a tensor.Kernel. The steps of its body know "at0", "in0", "out0", "scratch0" and so on.
type kernel struct {
	Batched int     `json:"batched"`
	Grid    []int   `json:"grid"`
	Skip    [][]int `json:"skip"`
	// Count, if not nil, says that the last argument is a table of steps, of which Axes name the columns.
	Count   *int    `json:"count"`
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

func (k *kernel) block(b block) tensor.Block {
	if k.Count != nil {
		return tensor.Block{Shape: b.Block, Columns: b.Axes}
	}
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
	if k.Count != nil {
		made.Skip, made.Table = nil, &tensor.Table{Rows: args[len(k.In)].(*tensor.Tensor), Count: func() int { return *k.Count }}
	}
	var inputs []*tensor.Tensor
	for i, in := range k.In {
		made.In, inputs = append(made.In, k.block(in)), append(inputs, args[i].(*tensor.Tensor))
	}
	for _, out := range k.Out {
		made.Out = append(made.Out, tensor.Output{Shape: out.Shape, DType: dtype(out.DType), Block: k.block(out)})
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

// prefill launches one step of an engine, in a cell of its own. It takes a folder with a config.json, the cache's
// dtype, the engine's MaxLength, and the arguments of Prefill.
func prefill(args []any) {
	config, err := model.ReadConfig(args[0].(string))
	must(err)
	lm, err := model.NewLanguageModel(config, 0)
	must(err)
	for _, block := range lm.Model.Blocks {
		if b, ok := block.(*transformer.DecoderBlock); ok { // A TPU's module for experts does not run on a CPU.
			b.MLP = transformer.NewGatedMLP(config.Hidden, config.Hidden)
		}
	}
	runner, err := lm.NewRunner(engine.Options{MaxSequences: 4, CacheDType: args[1].(tensor.DType), MaxLength: args[2].(int)})
	must(err)
	defer runner.Close()
	step := func() { runner.Prefill(args[3].(int), args[4].(int), args[5].(int)) }
	step()
	tpu.Synchronize()
	dispatch.Current().BeginCell("step")
	step()
}

// flash takes the query, the key, the value, and then each of nn.FlashOptions.
func flash(args []any) *tensor.Tensor {
	at := func(i int) *tensor.Tensor {
		t, _ := args[i].(*tensor.Tensor)
		return t
	}
	return nn.FlashAttentionWith(at(0), at(1), at(2), nn.FlashOptions{Causal: args[3].(bool), Window: args[4].(int), Segments: at(5), KeySegments: at(6)})
}
