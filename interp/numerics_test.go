package interp

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/numerics"
)

const compiling = `
type T = *tensor.Tensor
func compile(f func(T) T) *tensor.Compiled { return tensor.Compile(func(in []T) []T { return []T{f(in[0])} }) }
func compileDoing(f func()) *tensor.Compiled { return tensor.Compile(func([]T) []T { f(); return nil }) }`

// plantable is a transformer with a module after each block, in which a test can plant a fault.
const plantable = compiling + `
type Planted struct{ do func(x T) T ` + "`nn:\"-\"`" + ` }
func (p *Planted) Forward(x T) T { return p.do(x) }
func same(x T) T { return x.Mul(1) }

type GPT struct {
	embed  *nn.Embedding
	blocks []*nn.TransformerBlock
	after  []*Planted
	norm   *nn.LayerNorm
	head   *nn.Linear

	checkpointed bool
}
func (g *GPT) Forward(x T) T {
	x = g.embed.Forward(x)
	for i, b := range g.blocks {
		if g.checkpointed {
			x = tensor.Checkpoint(b.Forward, x)
		} else {
			x = b.Forward(x)
		}
		x = g.after[i].Forward(x)
	}
	return g.head.Forward(g.norm.Forward(x))
}
func newGPT() *GPT {
	tensor.Seed(1)
	g := &GPT{embed: nn.NewEmbedding(16, 16), norm: nn.NewLayerNorm(16), head: nn.NewLinear(16, 16)}
	for range 3 {
		b := nn.NewTransformerBlock(16, 2, 32)
		b.Dropout.P = 0.1
		g.blocks, g.after = append(g.blocks, b), append(g.after, &Planted{same})
	}
	return g
}
net := newGPT()
opt := optim.NewAdamW(nn.Parameters(net), 3e-3)
tokens := tensor.RandInt(0, 16, 4, 8)

func lossOf(x T) T { return nn.CrossEntropy(net.Forward(x).Flatten(0, 1), x.Flatten(0, 1)) }
func step(x T) T {
	opt.ZeroGrad()
	loss := lossOf(x)
	loss.Backward()
	opt.Step()
	return loss.Detach()
}
func train(steps int) { for range steps { step(tokens) } }
func scale(w T, by float64) { tensor.NoGrad(func() { w.MulInPlace(by) }) }
func shift(w T, by float64) { tensor.NoGrad(func() { w.AddInPlace(by) }) }
`

func (n *notebook) numerics() numerics.Report { return read[numerics.Report](n, "%numerics") }

// wantFaults takes each as "KIND MODULE at STEP".
func (n *notebook) wantFaults(want ...string) {
	n.t.Helper()
	var got []string
	r := n.numerics()
	for _, f := range r.Faults {
		got = append(got, fmt.Sprint(f.Kind, " ", f.Name(), " at ", f.Step))
	}
	if !slices.Equal(got, want) || r.Steps == 0 {
		n.t.Errorf("after %d steps the faults are %+v, want %q", r.Steps, r.Faults, want)
	}
}

func sampledSteps(r numerics.Report) (steps []int) {
	for _, s := range r.Samples {
		steps = append(steps, s.Step)
	}
	return steps
}

func moduleAt(t testing.TB, r numerics.Report, path string) numerics.Module {
	t.Helper()
	i := slices.IndexFunc(r.Modules, func(m numerics.Module) bool { return m.Module == path })
	if i < 0 {
		t.Fatalf("%s has no statistics", path)
	}
	return r.Modules[i]
}

const (
	plantExplosion   = "scale(net.blocks[0].Linear2.Weight, 1e4)\n"
	plantDeath       = "shift(net.blocks[1].Linear1.Bias, -100)\n"
	plantNaN         = "net.after[2].do = func(x T) T { return x.Log() }\n"
	plantNaNGradient = "net.after[1].do = func(x T) T { return x.Add(x.Mul(0).Sqrt()) }\n"
)

func testPlantedFaults(t *testing.T, settings ...string) {
	const halfNorm = `net.after[0].do = func(x T) T {
		x = x.Mul(40).Add(300).Cast(tensor.Float16)
		return x.Div(x.Mul(x).Mean(-1).Unsqueeze(-1).Sqrt()).Cast(tensor.Float32)
	}`
	for name, c := range map[string]struct {
		plant string
		want  []string
	}{
		"an explosion":         {plant: plantExplosion, want: []string{"explodes net.blocks.0.linear2 Linear at 1"}},
		"weights 100 times":    {plant: "scale(net.blocks[1].Linear2.Weight, 100)", want: []string{"explodes net.blocks.1.linear2 Linear at 1"}},
		"a dead activation":    {plant: plantDeath, want: []string{"dead net.blocks.1.linear1 Linear at 1"}},
		"a module of zeros":    {plant: "net.after[1].do = func(x T) T { return x.Mul(0) }", want: []string{"dead net.after.1 Planted at 1"}},
		"a faint module":       {plant: "net.after[1].do = func(x T) T { return x.Mul(1e-7) }", want: []string{"vanishes net.after.1 Planted at 1"}},
		"a NaN":                {plant: plantNaN, want: []string{"non-finite net.after.2 Planted at 1"}},
		"a NaN in a weight":    {plant: "shift(net.blocks[1].Norm2.Bias, math.NaN())", want: []string{"non-finite net.blocks.1.norm2 LayerNorm at 1"}},
		"a weight over zero":   {plant: "tensor.NoGrad(func() { net.head.Weight.DivInPlace(0) })", want: []string{"non-finite net.head Linear at 1"}},
		"a NaN in a gradient":  {plant: plantNaNGradient, want: []string{"non-finite net.after.1 Planted at 1"}},
		"squares in f16":       {plant: halfNorm, want: []string{"overflows net.after.0 Planted at 1"}},
		"no gradient":          {plant: "net.after[0].do = func(x T) T { return x.Detach().Add(x.Mul(0)) }", want: []string{"dead net.blocks.0 TransformerBlock at 1"}},
		"weights that wake up": {plant: "scale(net.blocks[1].Linear2.Weight, 0)\nscale(net.blocks[1].Linear2.Bias, 0)"},
		"squares in f32": {
			plant: "net.after[2].do = func(x T) T { return x.Mul(1e20) }",
			want:  []string{"explodes net.after.2 Planted at 1", "overflows net.norm LayerNorm at 1"},
		},
		"three at once": {
			plant: plantExplosion + plantDeath + plantNaN,
			want:  []string{"explodes net.blocks.0.linear2 Linear at 1", "dead net.blocks.1.linear1 Linear at 1", "non-finite net.after.2 Planted at 1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := open(t, settings...)
			n.run(plantable + c.plant + "\n%numerics on\ntrain(5)")
			n.wantFaults(c.want...)
		})
	}
}

func TestNumericsNameTheFirstModuleAtFault(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		t.Run(mode, func(t *testing.T) { testPlantedFaults(t, "mode", mode) })
	}
}

// plantLate runs 17 steps, and plants a fault before the twelfth. Of the later steps only the sixteenth is due to be sampled.
func plantLate(n *notebook, plant, step string) {
	n.run(plantable + "compiled := compile(step)\n%numerics on")
	n.run("for i := 1; i <= 17; i++ {\nif i == 12 {\n" + plant + "}\n" + step + "\n}")
}

func TestNumericsCatchAFaultBetweenSamples(t *testing.T) {
	for _, c := range []struct{ plant, want, evidence string }{
		{plant: plantNaN, want: "non-finite net.after.2 Planted at 12", evidence: "the loss's NaN began in aten.log, as log(-"},
		{plant: plantNaNGradient, want: "non-finite net.after.1 Planted at 13", evidence: "began in the gradient of aten.sqrt"},
		{plant: plantExplosion, want: "explodes net.blocks.0.linear2 Linear at 16", evidence: "its output has an RMS of"},
	} {
		for _, way := range []struct{ mode, step string }{
			{mode: "strict", step: "step(tokens)"}, {mode: "fuse", step: "step(tokens)"}, {mode: "strict", step: "compiled.Call(tokens)"},
		} {
			n := open(t, "mode", way.mode)
			plantLate(n, c.plant, way.step)
			n.wantFaults(c.want)
			if faults := n.numerics().Faults; len(faults) > 0 && !strings.Contains(faults[0].Evidence, c.evidence) {
				t.Errorf("%v: the evidence is %q, want %q", way, faults[0].Evidence, c.evidence)
			}
		}
	}
}

// masked is a model with a module whose output has -Inf, and whose last takes a root.
const masked = `
type Mask struct{ keep *tensor.Tensor }
func (m *Mask) Forward(x *tensor.Tensor) *tensor.Tensor { return x.MaskedFill(m.keep.Eq(0), math.Inf(-1)) }
type Root struct{ shift float64 }
func (r *Root) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Add(r.shift).Sqrt() }
root := &Root{1}
net := nn.Sequential{nn.NewLinear(4, 4), &Mask{tensor.Arange(4)}, nn.Sigmoid{}, root}
x := tensor.Randn(32, 4)
`

func TestNumericsDoNotBlameAMaskForALaterNaN(t *testing.T) {
	n := open(t)
	n.run(masked + "%numerics on 1\nfor i := range 3 {\nroot.shift = float64(1-i)\nnet.Forward(x)\n}")
	n.wantFaults("non-finite net.3 Root at 3")
}

func TestNumericsFindASmallLayerDeadOnceItStaysSo(t *testing.T) {
	n := open(t)
	n.run(`net := nn.Sequential{nn.NewLinear(2, 4), nn.ReLU{}, nn.NewLinear(4, 2)}
		tensor.NoGrad(func() { net[0].(*nn.Linear).Bias.SubInPlace(100) })
		%numerics on
		for range 20 { net.Forward(tensor.Randn(1, 2)) }`)
	n.wantFaults("dead net.1 ReLU at 16")
}

func TestNumericsFlagNothingInSoundRuns(t *testing.T) {
	const images = "x, y := tensor.Rand(32, 1, 8, 8), tensor.RandInt(0, 10, 32)\n"
	const fit = `
		opt := optim.NewAdamW(nn.Parameters(net), 1e-2)
		for range 100 {
			opt.ZeroGrad()
			nn.CrossEntropy(net.Forward(x), y).Backward()
			opt.Step()
		}`
	for name, text := range map[string]string{
		"a perceptron": images + "net := nn.Sequential{nn.Flatten{}, nn.NewLinear(64, 32), nn.ReLU{}, nn.NewLinear(32, 10)}" + fit,
		"raw pixels":   images + "x = x.Mul(255)\nnet := nn.Sequential{nn.Flatten{}, nn.NewLinear(64, 32), nn.GELU{}, nn.NewLinear(32, 10)}" + fit,
		"a convolutional network": images + `net := nn.Sequential{
			nn.NewConv2d(1, 8, 3, nn.ConvOptions{Padding: 1}), nn.NewBatchNorm(8), nn.ReLU{}, nn.MaxPool2d{Size: 2},
			nn.Flatten{}, nn.NewDropout(0.1), nn.NewLinear(128, 10),
		}` + fit,
		"batches of one, which often leave four ReLUs at zero": `
			net := nn.Sequential{nn.NewLinear(2, 4), nn.ReLU{}, nn.NewLinear(4, 2)}
			tensor.NoGrad(func() { net[0].(*nn.Linear).Bias.SubInPlace(0.4) })
			opt := optim.NewSGD(nn.Parameters(net), 0.01)
			for range 60 {
				opt.ZeroGrad()
				nn.CrossEntropy(net.Forward(tensor.Randn(1, 2)), tensor.RandInt(0, 2, 1)).Backward()
				opt.Step()
			}`,
		"a branch that starts scaled down": images + `
			type Scaled struct { branch *nn.Linear; gamma *tensor.Tensor }
			func (s *Scaled) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Add(s.branch.Forward(x).Mul(s.gamma)) }
			net := nn.Sequential{nn.Flatten{}, &Scaled{nn.NewLinear(64, 64), tensor.Full(1e-6, 64).RequireGrad()}, nn.NewLinear(64, 10)}` + fit,
		"a mask in inference": masked + "for range 3 { net.Forward(x) }",
		"a transformer":       plantable + "train(60)",
		"bf16":                plantable + "nn.Cast(net, tensor.BFloat16)\ntrain(20)",
		"autocast":            plantable + "tensor.Autocast(tensor.BFloat16, func() { train(20) })",
		"f16 autocast":        plantable + "tensor.Autocast(tensor.Float16, func() { train(20) })",
	} {
		t.Run(name, func(t *testing.T) {
			n := open(t, "mode", "fuse")
			n.run("%numerics on 3\ntensor.Seed(2)\n" + text)
			n.wantFaults()
		})
	}
}

func TestNumericsTellLargeTargetsFromDivergence(t *testing.T) {
	const regression = `%%numerics on 3
		tensor.Seed(%d)
		x := tensor.Randn(32, 4)
		y := x.Sum(1).Unsqueeze(1).Mul(2e3)
		net := nn.Sequential{nn.NewLinear(4, 32), nn.ReLU{}, nn.NewLinear(32, 1)}
		opt := optim.%s
		for range %d {
			opt.ZeroGrad()
			nn.MSE(net.Forward(x), y).Backward()
			opt.Step()
		}`
	for seed := range 8 {
		n := open(t, "mode", "fuse")
		n.run(fmt.Sprintf(regression, seed, "NewAdam(nn.Parameters(net), 0.3)", 200))
		n.wantFaults()

		n.run(fmt.Sprintf(regression, seed, "NewSGD(nn.Parameters(net), 0.01)", 4))
		if faults := n.numerics().Faults; len(faults) == 0 || faults[0].Kind != "explodes" {
			t.Errorf("seed %d: a run that diverges has the faults %+v", seed, faults)
		}
	}
}

// waysToTrain are ways to take five equal steps.
var waysToTrain = map[string]string{
	"plainly":           "for range 5 { fmt.Println(step(tokens).Item()) }",
	"with no read":      "train(5)",
	"checkpointed":      "net.checkpointed = true\ntrain(5)",
	"compiled":          "f := compile(step)\nfor range 5 { f.Call(tokens) }",
	"forward compiled":  "f := compile(lossOf)\nfor range 5 {\nopt.ZeroGrad()\nf.Call(tokens)[0].Backward()\nopt.Step()\n}",
	"in two parts":      "f := compile(lossOf)\ng := compileDoing(func() { opt.Step() })\nfor range 5 {\nopt.ZeroGrad()\nf.Call(tokens)[0].Backward()\ng.Call()\n}",
	"with evaluations":  "for range 5 {\nstep(tokens)\nnn.Eval(net)\ntensor.NoGrad(func() { lossOf(tokens); lossOf(tokens) })\nnn.Train(net)\n}",
	"inside one method": "type Trainer struct{ opt *optim.Adam }\nfunc (t Trainer) Run(x T) T { train(5); return x }\nTrainer{opt}.Run(tokens)",
}

const printState = `
for _, p := range nn.Parameters(net) { fmt.Println(p.Float32s()) }
fmt.Println(tensor.Rand(2).Float32s())`

func testNoResultChanges(t *testing.T, loop string, settings ...string) numerics.Report {
	t.Helper()
	var printed [2]string
	var n *notebook
	for i, magic := range []string{"%numerics off", "%numerics on"} {
		n = open(t, settings...)
		n.run(plantable + magic)
		printed[i] = n.run(loop+printState) + n.stderr.String()
	}
	if printed[0] != printed[1] {
		t.Errorf("with numerics off, the cell prints\n%.300s\nand with them on\n%.300s", printed[0], printed[1])
	}
	return n.numerics()
}

// sameStatistics reports the first curve of want's that got does not have, within a tolerance.
func sameStatistics(t *testing.T, got, want numerics.Report, tolerance float64) {
	t.Helper()
	if got.Steps != want.Steps || !slices.Equal(sampledSteps(got), sampledSteps(want)) {
		t.Fatalf("of %d steps %v are sampled, want %v of %d", got.Steps, sampledSteps(got), sampledSteps(want), want.Steps)
	}
	near := func(a, b float64) bool { return math.Abs(a-b) <= tolerance*math.Abs(b) }
	all := func(m numerics.Module) []*numerics.Statistics {
		return []*numerics.Statistics{m.Activations, m.Gradients, m.Weights, m.WeightGradients, m.Updates}
	}
	for _, m := range want.Modules {
		for i, g := range all(moduleAt(t, got, m.Module)) {
			w := all(m)[i]
			if (g == nil) != (w == nil) || w != nil && (!slices.EqualFunc(g.RMS, w.RMS, near) || !slices.EqualFunc(g.Largest, w.Largest, near)) {
				t.Fatalf("the %s of %s are %v, want %v", numerics.Quantities[i], m.Module, g, w)
			}
		}
	}
}

func TestNumericsChangeNoResultAndAreTheSameEveryWay(t *testing.T) {
	want := testNoResultChanges(t, waysToTrain["plainly"])
	if got := sampledSteps(want); !slices.Equal(got, []int{1, 2, 4}) || len(want.Loss.Values) != 5 {
		t.Fatalf("the steps %v are sampled, and the losses are %v", got, want.Loss.Values)
	}
	for _, mode := range modes {
		for name, loop := range waysToTrain {
			if mode == "debug" && name != "plainly" {
				continue
			}
			t.Run(mode+"/"+name, func(t *testing.T) { sameStatistics(t, testNoResultChanges(t, loop, "mode", mode), want, 1e-5) })
		}
	}
}

const onAMesh = `
mesh := dist.NewMesh(dist.Axis{Name: "data", Size: 2}, dist.Axis{Name: "model", Size: 2})
mesh.TensorParallel(net, "model", nil)
mesh.FSDP(net, "data")
tokens = mesh.Distribute(tokens, dist.Shard(0), dist.Replicate())
train(5)`

func TestNumericsOnAMesh(t *testing.T) {
	want := testNoResultChanges(t, waysToTrain["plainly"], "precision", "highest")
	for _, mode := range []string{"strict", "fuse"} {
		sameStatistics(t, testNoResultChanges(t, onAMesh, "mode", mode, "devices", "4", "precision", "highest"), want, 0.02)
	}
}

// The weights are 1 and 2, the input is 3 and 4, and the loss is the output. So the output is 11, and the gradient is the input.
const oneNeuron = compiling + `
net := &nn.Linear{Weight: tensor.From([][]float32{{1, 2}}).RequireGrad()}
x := tensor.From([][]float32{{3, 4}})
type Halving struct{ optim.Base }
func (h *Halving) Step() { h.Apply(optim.Rule{Update: func(u optim.Update) { u.Param.SubInPlace(u.Grad.Mul(0.25)).SubInPlace(u.Grad.Mul(0.25)) }}) }
%numerics on 1`

func TestNumericsFollowAnyKindOfLoop(t *testing.T) {
	const byHand = "tensor.NoGrad(func() { net.Weight.SubInPlace(net.Weight.Grad().Mul(0.5)) })\nnn.ZeroGrad(net)\n"
	const own = "opt := &Halving{optim.NewBase(\"Halving\", nn.Parameters(net), 1)}\n"
	for name, loop := range map[string]string{
		"an optimiser of the user's": own + "for range 3 {\nopt.ZeroGrad()\nnet.Forward(x).Sum().Backward()\nopt.Step()\n}",
		"by hand":                    "for range 3 {\nnet.Forward(x).Sum().Backward()\n" + byHand + "}",
		"by hand, compiled":          "f := compileDoing(func() {\nnet.Forward(x).Sum().Backward()\n" + byHand + "})\nfor range 3 { f.Call() }",
		"with Gradients":             "for range 3 {\ng := tensor.Gradients(net.Forward(x).Sum(), net.Weight)[0]\ntensor.NoGrad(func() { net.Weight.SubInPlace(g.Mul(0.5)) })\n}",
		"accumulated":                own + "for range 3 {\nopt.ZeroGrad()\nfor range 4 { net.Forward(x).Sum().Div(4).Backward() }\nopt.Step()\n}",
		"called twice":               own + "for range 3 {\nopt.ZeroGrad()\nnet.Forward(x).Add(net.Forward(x)).Sum().Div(2).Backward()\nopt.Step()\n}",
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(n *notebook) {
				n.run(oneNeuron)
				n.run(loop)
				m := moduleAt(n.t, n.numerics(), "net")
				if m.Updates == nil || m.WeightGradients == nil {
					n.t.Fatalf("the module has %+v", m)
				}
				got := fmt.Sprint(m.Activations.RMS, m.Weights.Largest, m.WeightGradients.Largest, m.Updates.RMS)
				if want := "[11 1.5 14] [2 0.5 2] [4 4 4] [1.76777 1.76777 1.76777]"; got != want {
					n.t.Errorf("the statistics are %s, want %s", got, want)
				}
			})
		})
	}
}

func TestNumericsOfInference(t *testing.T) {
	for _, loop := range []string{
		"for i := range 4 { net.Forward(x.Mul(i)) }",
		"tensor.NoGrad(func() { for i := range 4 { net.Forward(x.Mul(i)) } })",
		"f := compile(net.Forward)\ntensor.NoGrad(func() { for i := range 4 { f.Call(x.Mul(i)) } })",
	} {
		inEachMode(t, func(n *notebook) {
			n.run(oneNeuron)
			n.run(loop)
			m := moduleAt(n.t, n.numerics(), "net")
			if got := fmt.Sprint(m.Activations.RMS, m.Weights.Largest[0], m.Gradients); got != "[0 11 22 33] 2 <nil>" {
				n.t.Errorf("%s\ngives %s", loop, got)
			}
			n.wantFaults()
		})
	}
}

func TestNumericsGoOnAndOff(t *testing.T) {
	n := open(t)
	n.run(plantable)
	n.want("%numerics", "Numerics are off, and nothing has been recorded. Run %numerics on, and then the model.\n")
	keys := func() (all []string) {
		n.run("train(2)")
		for _, launch := range read[profiler.Graph](n, "%graph").Executables {
			all = append(all, launch.Key)
		}
		return all
	}
	keys()
	before, live := keys(), read[profiler.HBM](n, "%hbm").LiveBytes

	n.run("%numerics on\ntrain(3)")
	n.run("train(4)")
	if now := read[profiler.HBM](n, "%hbm").LiveBytes; now != live {
		t.Errorf("between cells %d bytes are in use, and were %d", now, live)
	}
	n.want("%numerics off", "Numerics are off. %numerics still shows the 7 steps so far.\n")
	if after := keys(); !slices.Equal(after, before) {
		t.Errorf("the keys were %v, and are %v", before, after)
	}
	if r := n.numerics(); r.On || r.Steps != 7 {
		t.Errorf("once off, it has %d steps", r.Steps)
	}

	n.run("%numerics on\n" + plantNaN + "train(2)")
	n.run("train(1)")
	n.wantFaults("non-finite net.after.2 Planted at 1")
	n.run("net = newGPT()\nopt = optim.NewAdamW(nn.Parameters(net), 1e-3)\ntrain(1)")
	n.wantFaults()

	n.wantError("%numerics on 0", "not a number of steps")
	n.wantError("%numerics net.haed", `"net.haed" is not a module`, "net.head")
}

func TestNumericsSurviveFailures(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		n := open(t, "mode", mode, "capacity", "16MiB")
		n.run(plantable + "train(1)\nopt.ZeroGrad()\n%numerics on")
		live := read[profiler.HBM](n, "%hbm").LiveBytes
		n.wantError("step(tensor.RandInt(0, 16, 64, 512))", "HBM")
		n.runInterrupted("for i := 0; ; i++ {\nstep(tokens)\nif i == 20 { fmt.Println(\"^C\") }\n}")
		steps := n.numerics().Steps
		n.run("train(3)\nopt.ZeroGrad()")
		if r := n.numerics(); r.Steps < steps+3 || len(r.Faults) > 0 {
			t.Errorf("after %d steps and three more, it has %d, and the faults %v", steps, r.Steps, r.Faults)
		}
		if now := read[profiler.HBM](n, "%hbm").LiveBytes; now != live {
			t.Errorf("%d bytes are in use, and were %d", now, live)
		}
	}
}

func TestNumericsSayThatDryHasNoValues(t *testing.T) {
	n := open(t, "backend", "dry")
	if got := n.run(plantable + "%numerics on\ntrain(2)\n%numerics"); strings.Count(got, "no values") != 2 {
		t.Errorf("it prints %q", got)
	}
}
