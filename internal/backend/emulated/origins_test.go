package emulated_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// onLine calls an op of one operand, or of two, as if on a line of the user's.
func onLine(line int, op string, operands ...*tensor.Tensor) *tensor.Tensor {
	var args []any
	for _, x := range operands {
		args = append(args, (*dispatch.Handle)(x))
	}
	return (*tensor.Tensor)(dispatch.Origin{At: source.Pos{Unit: "planted", Line: line}}.Call(op, args...)[0])
}

// originsOf gives each element of a tensor its origin if it is a NaN, and otherwise nil.
func originsOf(t testing.TB, x *tensor.Tensor) (all []*origin.Origin) {
	t.Helper()
	h := (*dispatch.Handle)(x)
	h.Read("", 0, func(dispatch.Layout, []byte) {})
	p := inspect.Pin("", h)
	defer p.Close()
	layout, storage, err := p.Values(context.Background())
	if err != nil {
		t.Fatal(err)
	}
	layout.Runs(func(lo, hi, first, stride int) {
		values := make([]float64, hi-lo)
		ir.Decode(values, layout.DType, storage, first, stride)
		for i, value := range values {
			all = append(all, nil)
			if math.IsNaN(value) {
				all[lo+i] = p.Origin(origin.NaN, first+i*stride)
			}
		}
	})
	return all
}

// A plant makes a tensor that is finite, but for a NaN wherever its operand has the poison.
type plant struct {
	poison float64
	grow   func(line int, x *tensor.Tensor) *tensor.Tensor
	// op is the one to blame, and is empty for the data.
	op string
}

// Debug mode stops at the plants after the first two, which make a NaN from finite inputs.
var plants = []plant{
	{poison: math.NaN(), grow: func(_ int, x *tensor.Tensor) *tensor.Tensor { return x }},
	{poison: math.Inf(1), op: "sin", grow: func(line int, x *tensor.Tensor) *tensor.Tensor { return onLine(line, "sin", x) }},
	{poison: -1, op: "log", grow: func(line int, x *tensor.Tensor) *tensor.Tensor { return onLine(line, "log", x.Mul(2)) }},
	{poison: -4, op: "sqrt", grow: func(line int, x *tensor.Tensor) *tensor.Tensor { return onLine(line, "sqrt", x) }},
	{poison: 0, op: "div.Tensor", grow: func(line int, x *tensor.Tensor) *tensor.Tensor { return onLine(line, "div.Tensor", x, x.Tanh()) }},
	{poison: 200, op: "sub.Tensor", grow: func(line int, x *tensor.Tensor) *tensor.Tensor { return onLine(line, "sub.Tensor", x.Exp(), x.Expm1()) }},
}

// A scene is the operands that a random program's steps draw on. All are n × n, and none of the masks depends on a NaN.
type scene struct {
	n                     int
	mask, weight, indices *tensor.Tensor
}

var randomSteps = []func(s scene, a, b *tensor.Tensor) *tensor.Tensor{
	func(_ scene, a, b *tensor.Tensor) *tensor.Tensor { return a.Add(b) },
	func(_ scene, a, b *tensor.Tensor) *tensor.Tensor { return a.Mul(b.Sigmoid()).Tanh() },
	func(_ scene, a, b *tensor.Tensor) *tensor.Tensor { return a.T().Maximum(b).Cos() },
	func(_ scene, a, _ *tensor.Tensor) *tensor.Tensor { return a.T().Clone() },
	func(s scene, a, b *tensor.Tensor) *tensor.Tensor { return tensor.Where(s.mask, a, b) },
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor { return a.MaskedFill(s.mask, 0.5).GELU() },
	func(_ scene, a, _ *tensor.Tensor) *tensor.Tensor { return a.Softmax(1) },
	func(s scene, a, b *tensor.Tensor) *tensor.Tensor { return tensor.Where(s.mask, a.Softmax(1), b) },
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor { return tensor.Call("layer_norm", a, []int{s.n})[0] },
	func(s scene, a, b *tensor.Tensor) *tensor.Tensor { return a.Sum(0).Div(s.n).Add(b) },
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor { return a.Softmax(1).Mul(a).Sum(1).Expand(s.n, s.n) },
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor { return a.MatMul(s.weight) },
	func(s scene, a, b *tensor.Tensor) *tensor.Tensor { return s.weight.MatMul(a).Tanh().Add(b) },
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor { return tensor.Call("cumsum", a, 1)[0].Div(s.n) },
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor { return a.IndexSelect(0, s.indices) },
	func(s scene, a, b *tensor.Tensor) *tensor.Tensor { return a.IndexAdd(0, s.indices, b).Tanh() },
	func(s scene, a, b *tensor.Tensor) *tensor.Tensor {
		return tensor.Call("index_copy", a, 1, s.indices.Narrow(0, 0, 2), b.Narrow(1, 0, 2))[0]
	},
	func(s scene, a, b *tensor.Tensor) *tensor.Tensor {
		return tensor.Call("cat", []*tensor.Tensor{a.Narrow(1, 2, s.n-2), b.Narrow(1, 0, 2)}, 1)[0]
	},
	func(s scene, a, b *tensor.Tensor) *tensor.Tensor {
		c, odd := a.Clone(), tensor.Span(1, s.n).Step(2)
		c.Index(tensor.Span(0, s.n), odd).CopyInPlace(b.Index(tensor.Span(0, s.n), odd))
		c.Narrow(0, 1, 2).MulInPlace(b.Narrow(0, 0, 2))
		return c
	},
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor {
		filter := s.weight.Narrow(0, 0, 3).Narrow(1, 0, 3).Reshape(1, 1, 3, 3)
		return tensor.Call("conv2d", a.Reshape(1, 1, s.n, s.n), filter, nil, 1, 2, 2)[0].Reshape(s.n, s.n)
	},
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor {
		return nn.MaxPool2d{Size: 3, Stride: 1, Padding: 1}.Forward(a.T().Unsqueeze(0)).Reshape(s.n, s.n)
	},
	func(_ scene, a, _ *tensor.Tensor) *tensor.Tensor { return tensor.Call("avg_pool1d", a, 3, 1, 1)[0] },
	func(s scene, a, _ *tensor.Tensor) *tensor.Tensor { // the gradient of a maximum
		x := s.weight.Unsqueeze(0).Clone().RequireGrad()
		nn.MaxPool2d{Size: 3, Stride: 1, Padding: 1}.Forward(x).BackwardWith(a.Unsqueeze(0))
		return x.Grad().Reshape(s.n, s.n)
	},
	func(_ scene, a, b *tensor.Tensor) *tensor.Tensor {
		return a.Cast(tensor.BFloat16).Add(b.Cast(tensor.BFloat16)).Cast(tensor.Float32)
	},
	func(_ scene, a, _ *tensor.Tensor) *tensor.Tensor {
		return a.Cast(tensor.Float64).Softmax(0).Cast(tensor.Float32)
	},
}

// runPlanted runs a seed's program with those of its two plants that are poisoned. It returns the origins of its result.
func runPlanted(t *testing.T, seed uint64, mode string, poisoned ...int) (result []*origin.Origin, blamed [2]string) {
	r := rand.New(rand.NewPCG(seed, 19))
	n := []int{5, 24, 72}[r.IntN(3)]
	data := func(f func() float64) *tensor.Tensor {
		values := make([]float64, n*n)
		for i := range values {
			values[i] = f()
		}
		return variable(func() *tensor.Tensor { return tensor.From(values).Reshape(n, n) })
	}
	indices := make([]int, n)
	for i := range indices {
		indices[i] = r.IntN(n)
	}
	s := scene{n: n, mask: data(r.Float64).Lt(0.5), weight: data(func() float64 { return r.NormFloat64() / float64(n) }), indices: tensor.From(indices)}

	// Each plant has a kind of its own, so that the op tells them apart.
	kinds := r.Perm(len(plants))
	if mode == "debug" {
		kinds = slices.DeleteFunc(kinds, func(kind int) bool { return kind >= 2 })
	}
	var inputs []*tensor.Tensor
	for i := range blamed {
		p, count := plants[kinds[i]], 1+r.IntN(3)
		blamed[i] = fmt.Sprint(p.op, " at planted:", i+1)
		if p.op == "" {
			blamed[i] = "data"
		}
		places, next := r.Perm(n * n)[:count], -1
		inputs = append(inputs, data(func() float64 {
			next++
			if slices.Contains(places, next) && slices.Contains(poisoned, i) {
				return p.poison
			}
			return 1 + float64(next%7)/8
		}))
	}
	steps := r.Uint64()
	program := func(in []*tensor.Tensor) []*tensor.Tensor {
		r := rand.New(rand.NewPCG(steps, 0))
		pool := []*tensor.Tensor{plants[kinds[0]].grow(1, in[0]).Add(0), plants[kinds[1]].grow(2, in[1]).Add(0)}
		for range 2 + r.IntN(6) {
			i := r.IntN(2)
			old := pool[i]
			tensor.Scope(func() { pool[i] = randomSteps[r.IntN(len(randomSteps))](s, old, pool[1-i]).Keep() })
			old.Free() // so that kernels overwrite their inputs
			if mode == "fuse" && r.IntN(3) == 0 {
				pool[i].Float64s()
			}
		}
		return []*tensor.Tensor{tensor.Where(s.mask.T(), pool[0], pool[1]).T()}
	}
	if mode != "compiled" {
		return originsOf(t, program(inputs)[0]), blamed
	}
	compiled := tensor.Compile(program)
	ones := []*tensor.Tensor{data(func() float64 { return 1 }), data(func() float64 { return 1 })}
	compiled.Call(ones...)
	compiled.Call(ones...)
	return originsOf(t, compiled.Call(inputs...)[0]), blamed
}

func blame(o *origin.Origin) string {
	switch o.Kind {
	case origin.Data:
		return "data"
	case origin.Unknown:
		return "unknown"
	}
	return fmt.Sprint(o.Site.Op, " at ", o.Site.At)
}

// The judge of which plant an element comes from is where the NaNs are when only that one is poisoned.
func TestEveryNaNOfARandomProgramNamesItsPlant(t *testing.T) {
	for _, mode := range []string{"strict", "debug", "fuse", "compiled"} {
		t.Run(mode, func(t *testing.T) {
			start(t, map[bool]string{true: "strict", false: mode}[mode == "compiled"])
			var fromOne, presumed int
			for seed := range uint64(150) {
				dispatch.Current().BeginCell(fmt.Sprint(seed))
				first, _ := runPlanted(t, seed, mode, 0)
				second, _ := runPlanted(t, seed, mode, 1)
				both, blamed := runPlanted(t, seed, mode, 0, 1)
				for i, o := range both {
					if first[i] != nil && blame(first[i]) != blamed[0] || second[i] != nil && blame(second[i]) != blamed[1] {
						t.Fatalf("seed %d, element %d: alone, the plants %q give %+v and %+v", seed, i, blamed, first[i], second[i])
					}
					switch {
					case o == nil:
					case o.Presumed:
						presumed++
					case (first[i] == nil || blame(o) != blamed[0]) && (second[i] == nil || blame(o) != blamed[1]):
						t.Fatalf("seed %d, element %d: %s; the plants %q alone give %+v and %+v", seed, i, o.Sentence("it"), blamed, first[i], second[i])
					case first[i] == nil || second[i] == nil:
						fromOne++
					}
				}
			}
			if fromOne < 10_000 || presumed > fromOne/100 {
				t.Errorf("%d NaNs came from only one plant, and %d were presumed", fromOne, presumed)
			}
		})
	}
}

// firstOrigin returns that of a tensor's first NaN.
func firstOrigin(t testing.TB, x *tensor.Tensor) *origin.Origin {
	t.Helper()
	for _, o := range originsOf(t, x) {
		if o != nil {
			return o
		}
	}
	t.Fatal("it has no NaN")
	return nil
}

func TestAnOverflowIsBlamedAndNotTheMask(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, mode)
		const n = 300
		x := make([]float64, n*n)
		x[250*n+7] = 100
		causal := tensor.Call("triu", tensor.Ones(n, n), 1)[0].Gt(0)
		scores := onLine(1, "exp", tensor.From(x).Reshape(n, n)).MaskedFill(causal, math.Inf(-1))
		o := firstOrigin(t, scores.Softmax(1))
		if o.Site.Op != "softmax.int" || o.Step() != "Inf - Inf" || blame(o.Infinity) != "exp at planted:1" || o.Infinity.Presumed {
			t.Errorf("in %s: %s", mode, o.Sentence("it"))
		}
	}
}

func TestConstantsAreNotFoldedPastTheOpToBlame(t *testing.T) {
	start(t, "fuse")
	zeros := tensor.Zeros(3)
	if o := firstOrigin(t, onLine(1, "div.Tensor", zeros, zeros).Add(zeros).Expand(2, 3).Neg()); blame(o) != "div.Tensor at planted:1" || o.Step() != "0 / 0" {
		t.Error(o.Sentence("it"))
	}
}

func TestOriginsOutlastAnInterrupt(t *testing.T) {
	const n = 1 << 18
	for at := int64(1); at < 60; at += 7 {
		start(t, "fuse")
		x := variable(func() *tensor.Tensor { return tensor.Arange(float64(n)).Sub(n - 5).Neg() })
		tpu.Synchronize()
		var y *tensor.Tensor
		countTiles(at)
		interruptedCell(t, func() {
			y = variable(func() *tensor.Tensor {
				z := onLine(1, "sqrt", x).Reshape(512, 512)
				return z.MatMul(tensor.Ones(512, 512)).Sum(0).Add(z).Tanh()
			})
		})
		if o := firstOrigin(t, y); blame(o) != "sqrt at planted:1" || o.Presumed {
			t.Errorf("interrupted at tile %d: %s", at, o.Sentence("it"))
		}
	}
}

func TestTracingGivesUpOnceNaNsAreEverywhere(t *testing.T) {
	start(t, "strict")
	const n = 1 << 20
	x := variable(func() *tensor.Tensor { return onLine(1, "log", tensor.Full(-1.0, n)) })
	for range emulated.Allowance / n {
		x.AddInPlace(x)
	}
	tpu.Synchronize()
	tiles := countTiles(0)
	x.AddInPlace(x)
	all := originsOf(t, x)
	if first, last := all[0], all[n-1]; blame(first) != "log at planted:1" || first.Presumed || blame(last) != blame(first) || !last.Presumed {
		t.Errorf("%s; %s", first.Sentence("the first"), last.Sentence("the last"))
	}
	if most := 2 * emulated.TilesOf(n) * 3; tiles.Load() > most {
		t.Errorf("it took %d tiles, and not at most %d", tiles.Load(), most)
	}
}

// poisoned is a layer that takes the logarithm of one negative number.
type poisoned struct{ offsets *tensor.Tensor }

func (p *poisoned) Forward(x *tensor.Tensor) *tensor.Tensor {
	return x.Add(onLine(1, "log", p.offsets))
}

func TestATransformersNaNIsNamedInItsLossGradientsAndWeights(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, mode)
		layer := &poisoned{offsets: tensor.Ones(4, 32, 64)}
		net := nn.Sequential{nn.NewTransformerBlock(64, 4, 128), layer, nn.NewTransformerBlock(64, 4, 128), nn.NewLinear(64, 10)}
		step, x := trainer(net), random(4, 32, 64)
		step(x)
		layer.offsets.Index(2, 17, 5).CopyInPlace(-3)
		var loss *tensor.Tensor
		for range 4 {
			loss = step(x)
		}
		weight := nn.Parameters(net)[0]
		for _, spoilt := range []*tensor.Tensor{loss, weight, weight.Grad()} {
			if o := firstOrigin(t, spoilt); blame(o) != "log at planted:1" || o.Step() != "log(-3)" || o.Presumed {
				t.Errorf("in %s: %s", mode, o.Sentence("it"))
			}
		}
	}
}

func TestANaNInAGroupedMatMulIsTracedThroughItsOwnGroup(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, mode)
		spoilt := func(line, index int, shape ...int) *tensor.Tensor {
			return onLine(line, "sqrt", tensor.Ones(shape...).IndexPut(-1, index))
		}
		// Matrix 0 has no rows, and row 3 is in no group.
		rows, ends := spoilt(1, 3, 4, 2), tensor.From([]int{0, 1, 3})
		matrices := spoilt(2, 0, 3, 2, 5).Add(spoilt(3, 2, 3, 2, 5))
		if o := firstOrigin(t, rows.GroupedMatMul(matrices, ends).Tanh()); blame(o) != "sqrt at planted:3" || o.Presumed {
			t.Errorf("in %s: %s", mode, o.Sentence("it"))
		}
		if o := firstOrigin(t, spoilt(1, 3, 4, 2).T().GroupedMatMul(spoilt(2, 1, 4, 5), ends)); blame(o) != "sqrt at planted:2" || o.Presumed {
			t.Errorf("in %s, with groups along the sum: %s", mode, o.Sentence("it"))
		}
	}
}
