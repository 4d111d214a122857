// Command driver lets the Python tests put gotpu beside PyTorch and XLA. It
// answers each line of JSON on its input with one on its output.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// An array's data is its elements' bytes, in row-major order.
type array struct {
	DType string `json:"dtype"`
	Shape []int  `json:"shape"`
	Data  []byte `json:"data"`
	Grad  bool   `json:"grad,omitempty"`
}

// A step calls an op, "backward", "grad", "gradients", "flash", "prefill" or "kernel", and names its
// results. An argument is {"ref": name}, {"dtype": name}, {"float": text}, {"complex": text},
// or plain JSON whose numbers are integers.
type step struct {
	Op       string         `json:"op"`
	Args     []any          `json:"args"`
	Kw       map[string]any `json:"kw"`
	Results  []string       `json:"results"`
	NoGrad   bool           `json:"no_grad"`
	Autocast bool           `json:"autocast"`
	Kernel   *kernel        `json:"kernel"`
}

type request struct {
	Settings map[string]string `json:"settings"`
	Inputs   map[string]array  `json:"inputs"`
	Steps    []step            `json:"steps"`
	Outputs  []string          `json:"outputs"`
	// Bounded gives each dimension of each input a bound a little above its size.
	Bounded bool `json:"bounded"`
	// Sharded, if not 0, seeds the choice of a mesh, and of each input's placements on it.
	Sharded uint64 `json:"sharded"`
	HLO     bool   `json:"hlo"`
	Schemas bool   `json:"schemas"`
	// TPU and Shardy say how HLO prints modules.
	TPU    bool `json:"tpu"`
	Shardy bool `json:"shardy"`

	Exported *exportedRequest `json:"exported"`
}

type reply struct {
	Error   string           `json:"error,omitempty"`
	Outputs map[string]array `json:"outputs"`
	Modules []module         `json:"modules"`
	Schemas []ops.Overload   `json:"schemas,omitempty"`

	Exported *exportedReply `json:"exported,omitempty"`
}

// A module's Args are the names of inputs, and arrays for its scalars.
type module struct {
	Text    string   `json:"text"`
	Args    []any    `json:"args"`
	Results []string `json:"results"`
}

func main() {
	in, out := json.NewDecoder(bufio.NewReader(os.Stdin)), json.NewEncoder(os.Stdout)
	in.UseNumber()
	for bounded := false; in.More(); {
		var r request
		must(in.Decode(&r))
		if r.HLO || r.Bounded || bounded { // each of which depends on all that a runtime has done
			dispatch.Current().Close()
		}
		bounded = r.Bounded
		for name, value := range r.Settings {
			must(tpu.Set(name, value))
		}
		answer := reply{Outputs: map[string]array{}}
		func() {
			defer func() {
				if failure := recover(); failure != nil {
					answer.Error = fmt.Sprint(failure)
				}
			}()
			tensor.Scope(func() { r.run(&answer) })
		}()
		must(out.Encode(answer))
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type tensors map[string]*tensor.Tensor

func (r *request) run(answer *reply) {
	if r.Schemas {
		answer.Schemas = ops.Overloads()
	}
	if r.Exported != nil {
		answer.Exported = r.Exported.run()
		return
	}
	env := tensors{}
	tensor.Seed(0)
	for name, a := range r.Inputs {
		env[name] = a.tensor()
		(*dispatch.Handle)(env[name]).Bind(name)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Inputs)) {
		for dim, size := range r.Inputs[name].Shape {
			if r.Bounded {
				env[name].Bound(dim, size+1+dim%3)
			}
		}
	}
	if r.Sharded != 0 {
		env.shard(rand.New(rand.NewPCG(r.Sharded, 0)))
	}
	tpu.Synchronize()
	dispatch.Current().BeginCell("test")
	for _, s := range r.Steps {
		switch {
		case s.NoGrad:
			tensor.NoGrad(func() { env.run(s) })
		case s.Autocast:
			tensor.Autocast(tensor.BFloat16, func() { env.run(s) })
		default:
			env.run(s)
		}
	}
	for _, name := range r.Outputs {
		(*dispatch.Handle)(env[name]).Bind(name)
	}
	tpu.Synchronize()
	if r.HLO {
		answer.Modules = modules(stablehlo.Options{TPU: r.TPU, Shardy: r.Shardy})
	}
	for _, name := range r.Outputs {
		if t := env[name]; t != nil {
			answer.Outputs[name] = arrayOf(t)
		}
	}
}

func (env tensors) shard(random *rand.Rand) {
	meshes := [][]ir.Axis{{{Name: "x", Size: 4}}, {{Name: "x", Size: 3}}, {{Name: "x", Size: 2}, {Name: "y", Size: 2}}}
	mesh := sharding.NewMesh("shard", 1, meshes[random.IntN(len(meshes))])
	for _, name := range slices.Sorted(maps.Keys(env)) {
		t, s := env[name], mesh.Replicate()
		for a := range s.Of {
			p := ir.Placement(random.IntN(len(t.Shape())+2) - 2)
			if !p.IsPartial() || ir.DType(t.DType()).Size() > 1 {
				s = s.With(a, p, random.IntN(4) == 0)
			}
		}
		if random.IntN(8) > 0 {
			sharding.Place("shard", (*dispatch.Handle)(t), s)
		}
	}
}

func (env tensors) run(s step) {
	args, kw := make([]any, len(s.Args)), tensor.Kw{}
	for i, a := range s.Args {
		args[i] = env.argument(a)
	}
	for name, a := range s.Kw {
		kw[name] = env.argument(a)
	}
	var results []*tensor.Tensor
	switch s.Op {
	case "backward":
		args[0].(*tensor.Tensor).Backward()
	case "grad":
		results = append(results, args[0].(*tensor.Tensor).Grad())
	case "flash":
		results = append(results, flash(args))
	case "prefill":
		prefill(args)
	case "kernel":
		results = s.Kernel.call(args)
	case "gradients":
		var inputs []*tensor.Tensor
		for _, in := range args[1:] {
			inputs = append(inputs, in.(*tensor.Tensor))
		}
		loss := args[0].(*tensor.Tensor)
		if !loss.RequiresGrad() { // PyTorch's may have a history that gives only zeros
			loss = loss.Clone().RequireGrad()
		}
		results = tensor.Gradients(loss, inputs...)
	default:
		results = tensor.Call(s.Op, append(args, kw)...)
	}
	if len(results) != len(s.Results) {
		dispatch.Fail(s.Op, "it gave %d results, not %d", len(results), len(s.Results))
	}
	for i, name := range s.Results {
		env[name] = results[i]
	}
}

func (env tensors) argument(a any) any {
	switch a := a.(type) {
	case json.Number:
		n, _ := a.Int64()
		return int(n)
	case []any:
		list := make([]any, len(a))
		for i, item := range a {
			list[i] = env.argument(item)
		}
		return list
	case map[string]any:
		switch {
		case a["ref"] != nil:
			return env[a["ref"].(string)]
		case a["dtype"] != nil:
			return dtype(a["dtype"].(string))
		case a["float"] != nil:
			x, _ := strconv.ParseFloat(a["float"].(string), 64)
			return x
		}
		z, _ := strconv.ParseComplex(a["complex"].(string), 128)
		return z
	}
	return a
}

func dtype(name string) tensor.DType {
	for d := tensor.Bool; d <= tensor.Complex128; d++ {
		if d.String() == name {
			return d
		}
	}
	panic("unknown dtype " + name)
}

func (a array) tensor() *tensor.Tensor {
	t := ir.Type{DType: ir.DType(dtype(a.DType)), Dims: a.Shape}
	made := (*tensor.Tensor)(dispatch.Write("input", t, func(dst []byte) { copy(dst, a.Data) }))
	if a.Grad {
		made.RequireGrad()
	}
	return made
}

func arrayOf(t *tensor.Tensor) array {
	a := array{DType: t.DType().String(), Shape: t.Shape(), Data: []byte{}}
	(*dispatch.Handle)(t).Read("output", 0, func(l dispatch.Layout, storage []byte) {
		size := l.DType.Size()
		l.Runs(func(lo, hi, first, stride int) {
			for i := range hi - lo {
				a.Data = append(a.Data, storage[(first+i*stride)*size:][:size]...)
			}
		})
	})
	return a
}

// modules prints what the request launched.
func modules(o stablehlo.Options) (all []module) {
	for _, p := range dispatch.LogAfterCompiles(0, 0).Programs() {
		o.Sites = p.Sites
		m, scalars := module{Text: stablehlo.Print(p.Graph, o)}, p.Scalars
		for i, n := range p.Graph.Nodes {
			switch d := n.Type.DType; n.Prim {
			case ir.Param:
				m.Args = append(m.Args, p.Names[i])
			case ir.Scalar:
				data := make([]byte, d.Size(), 16)
				if d.IsFloat() {
					ir.Encode(data, d, 0, 1, []float64{scalars[0].Float(d)})
				} else {
					ir.Encode(data, d, 0, 1, []int64{int64(scalars[0])})
				}
				m.Args, scalars = append(m.Args, array{DType: d.String(), Shape: []int{}, Data: data}), scalars[1:]
			}
		}
		for _, out := range p.Graph.Outputs {
			m.Results = append(m.Results, p.Names[out])
		}
		all = append(all, m)
	}
	return all
}
