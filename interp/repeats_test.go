package interp

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/profiler"
)

func reasons(g profiler.Graph) map[string]int {
	counts := map[string]int{}
	for _, l := range g.Executables {
		counts[l.Reason]++
	}
	return counts
}

const blocks = `
var model nn.Sequential
for range %d { model = append(model, nn.NewTransformerBlock(32, 4, 128)) }
x := tensor.Randn(8, 32, 32)
opt := optim.NewAdamW(nn.Parameters(model), 1e-3)
func step(rate float64) {
	opt.LR = rate
	opt.ZeroGrad()
	model.Forward(x).Square().Mean().Backward()
	opt.Step()
}`

func TestTwelveBlocksCompileNoMoreThanFour(t *testing.T) {
	for _, cell := range []string{"y := model.Forward(x)", "tensor.NoGrad(func() { model.Forward(x).Sum().Item() })", "step(1e-3)\nstep(1e-3)"} {
		compiles := func(count int) int {
			n := open(t, "mode", "fuse")
			defer n.Close()
			n.run(fmt.Sprintf(blocks, count))
			n.run(cell)
			g := read[profiler.Graph](n, "%graph")
			if why := reasons(g); why["repeated ops"] < count-2 || why["recompute"] > 0 {
				t.Errorf("%s, with %d blocks, was flushed by %v", cell, count, why)
			}
			return len(g.Programs)
		}
		if few, many := compiles(4), compiles(12); many > few {
			t.Errorf("%s takes %d executables for 4 blocks, and %d for 12", cell, few, many)
		}
	}
}

func TestALoopThatReadsNothingSettles(t *testing.T) {
	for name, loop := range map[string]string{
		"optimiser": "step(1 / float64(100+i))",
		// Its period is 300 ops, and nothing repeats within it.
		"long period": "for k := range 150 { x = x.Pad(0.5, 0, 1-k/75*2).Mul(1 / float64(1+i)) }",
	} {
		n := open(t, "mode", "fuse")
		n.run(fmt.Sprintf(blocks, 2))
		settled := 0
		for _, steps := range []int{5, 20} {
			n.run(fmt.Sprintf("for i := range %d { %s }", steps, loop))
			if g := read[profiler.Graph](n, "%graph"); steps == 5 {
				settled = profiler.CacheAfterCompiles().Compiles
			} else if g.Launches < steps-1 || profiler.CacheAfterCompiles().Compiles != settled {
				t.Errorf("%s: %d more compiles, in launches for %v", name, profiler.CacheAfterCompiles().Compiles-settled, reasons(g))
			}
		}
		n.Close()
	}
}

func TestAShortLoopStillFuses(t *testing.T) {
	n := open(t, "mode", "fuse")
	n.run("x := tensor.Randn(8)")
	n.run("for range 40 { x = x.Mul(0.5).Add(1).Tanh() }")
	if g := read[profiler.Graph](n, "%graph"); g.Kernels != 1 {
		t.Errorf("120 ops took %d kernels", g.Kernels)
	}
}

func TestFusingLowersATrainingStepsPeak(t *testing.T) {
	peak := func(mode string) int64 {
		n := open(t, "mode", mode)
		defer n.Close()
		n.run(fmt.Sprintf(blocks, 4) + `
			embed, head, tokens := nn.NewEmbedding(512, 32), nn.NewLinear(32, 512), tensor.RandInt(0, 512, 8, 32)
			opt = optim.NewAdamW(nn.Parameters([]any{embed, model, head}), 1e-3)`)
		for range 2 {
			n.run(`opt.ZeroGrad()
				nn.CrossEntropy(head.Forward(model.Forward(embed.Forward(tokens))).Flatten(0, 1), tokens.Flatten(0, 1)).Backward()
				opt.Step()`)
		}
		return read[profiler.HBM](n, "%hbm").PeakBytes
	}
	if strict, fused := peak("strict"), peak("fuse"); fused >= strict {
		t.Errorf("the peak is %d in Strict, and %d fused", strict, fused)
	} else {
		t.Log(strict, fused)
	}
}

func TestAnEdgeSaysWhyItWasNotFusedAndWhatItCosts(t *testing.T) {
	n := open(t, "mode", "fuse")
	n.run("x := tensor.Randn(8, 8)")
	n.run("y := x.Exp().MatMul(x)")
	nodes := read[profiler.Graph](n, "%graph").Programs[0].Nodes
	if got := fmt.Sprint(nodes[1].Edges, nodes[2].Edges); got != "[] [{1 a matmul, convolution or gather reads it many times 4096}]" {
		t.Errorf("the edges are %s", got)
	}
}
