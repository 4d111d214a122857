package interp

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
)

const languageModel = `
type MLP struct{ up, down *nn.Linear }
func (m MLP) Forward(x *tensor.Tensor) *tensor.Tensor { return m.down.Forward(m.up.Forward(x).GELU()) }

type Block struct {
	Attention *nn.MultiheadAttention ` + "`nn:\"attn\"`" + `
	mlp       MLP
}
func (b *Block) Forward(x *tensor.Tensor) (y *tensor.Tensor) {
	y = x.Add(b.Attention.Forward(x))
	return y.Add(b.mlp.Forward(y))
}

type Model struct {
	embed  *nn.Embedding
	blocks []Block
	keep   bool
}
func (m *Model) Loss(x, y *tensor.Tensor) *tensor.Tensor {
	h := m.embed.Forward(x)
	for i := range m.blocks {
		if m.keep {
			h = m.blocks[i].Forward(h)
		} else {
			h = tensor.Checkpoint(m.blocks[i].Forward, h)
		}
	}
	return nn.CrossEntropy(h.Flatten(0, 1), y.Flatten(0, 1))
}

tensor.Seed(1)
model := &Model{embed: nn.NewEmbedding(32, 32), keep: true}
for range 4 {
	model.blocks = append(model.blocks, Block{nn.NewMultiheadAttention(32, 2), MLP{nn.NewLinear(32, 128), nn.NewLinear(128, 32)}})
}
tokens := tensor.RandInt(0, 32, 64, 32)`

func TestAModulesPathLabelsItsOpsAndBuffers(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(languageModel)
		n.run("loss := model.Loss(tokens, tokens)")
		saved := map[string]bool{}
		for _, b := range read[profiler.HBM](n, "%hbm").Buffers {
			if b.Kind == "saved for backward" && strings.HasPrefix(b.Module, "model.blocks.3") {
				saved[b.Module] = true
			}
		}
		if got := fmt.Sprint(slices.Sorted(maps.Keys(saved))); got != "[model.blocks.3 model.blocks.3.attn model.blocks.3.mlp model.blocks.3.mlp.up]" {
			n.t.Errorf("what is saved is from %s", got)
		}

		n.run("loss.Backward()")
		labelled := false
		for _, p := range read[profiler.Graph](n, "%graph").Programs {
			for _, node := range p.Nodes {
				labelled = labelled || slices.ContainsFunc(node.Ops, func(op profiler.Op) bool {
					return op.Name == "gelu" && op.At == "[1]:3" && op.Backward && op.Module == "model.blocks.3.mlp"
				})
			}
		}
		if !labelled {
			n.t.Error("the gradient of blocks.3.mlp's GELU is not in the graph")
		}

		n.run("model.blocks[2].mlp.down = nn.NewLinear(3, 3)")
		n.wantError("model.Loss(tokens, tokens)", "[1]:3: Linear in model.blocks.2.mlp.down: the input's last size")
		n.wantError("tokens.Sum(5)", ": Sum: dimension 5")
	})
}

func TestTrainingInCellsNeedsNoCollector(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		const epoch = `
			for x, y := range data.ShuffledBatches(16, tokens, tokens) {
				var loss *tensor.Tensor
				tensor.Autocast(tensor.BFloat16, func() { loss = model.Loss(x, y) })
				opt.ZeroGrad()
				loss.Backward()
				optim.ClipNorm(nn.Parameters(model), 1)
				opt.Step()
				loss.Item()
			}`
		n.run(languageModel + "\nopt := optim.NewAdamW(nn.Parameters(model), 1e-3)")
		var peaks []int64
		for _, keep := range []string{"true", "false"} {
			n.run("model.keep = " + keep + epoch + epoch)
			first := read[profiler.HBM](n, "%hbm")
			if !slices.Contains(owners(first), "model.blocks.0.mlp.up.weight") || !slices.Contains(owners(first), "opt.state.0.exp_avg") {
				n.t.Errorf("the owners are %v", owners(first))
			}
			compiles := profiler.CacheAfterCompiles().Compiles
			n.run(epoch)
			if freed := uncollected(); freed != 0 || profiler.CacheAfterCompiles().Compiles != compiles {
				n.t.Errorf("an epoch left %d buffers to the collector, and compiled %d graphs", freed, profiler.CacheAfterCompiles().Compiles-compiles)
			}
			peaks = append(peaks, read[profiler.HBM](n, "%hbm").PeakBytes)
		}
		if peaks[1] >= peaks[0] {
			n.t.Errorf("checkpointing takes the peak from %d to %d", peaks[0], peaks[1])
		}
	})
}

// uncollected counts the buffers that only the collector can free.
func uncollected() (n int) {
	before := dispatch.StateAfterCompiles(snapshot.Query{}).Buffers
	return before - dispatch.StateAfterGC(snapshot.Query{}).Buffers
}
