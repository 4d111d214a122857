package interp

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/profiler"
)

// stepCells makes a deep, narrow model whose step takes a batch of some size from a larger set.
func stepCells(batch int) string {
	return fmt.Sprintf(`var net nn.Sequential
for range 6 {
	net = append(net, nn.NewLinear(128, 128), nn.GELU{})
}
opt := optim.NewAdam(nn.Parameters(net), 0.01)
x, spare := tensor.Randn(%d, 128), tensor.Randn(256, 128)
func step() {
	net.Forward(x).Square().Mean().Backward()
	opt.Step()
	opt.ZeroGrad()
}`, batch)
}

func lastPeak(n *notebook) int64 { return read[profiler.HBM](n, "%hbm").PeakBytes }

func TestFitPlansTheLastStepAndChangesNothing(t *testing.T) {
	n := open(t, "mode", "fuse")
	n.wantError("%fit", "no cell has run ops")
	n.run(stepCells(1024))
	n.run("step()")
	afterFirst := read[profiler.Fit](n, "%fit --verdict-only")
	n.run("step()")
	state := func() []any {
		held := read[profiler.HBM](n, "%hbm")
		return []any{held.PeakBytes, held.Buffers, read[profiler.Cache](n, "%cache").Compiles, read[profiler.Graph](n, "%graph").Run}
	}
	before, peak, seconds := state(), lastPeak(n), read[profiler.Profile](n, "%profile").Modelled.ModelledSeconds
	r := read[profiler.Fit](n, "%fit net --verdict-only")
	if r.PeakBytes != peak || math.Abs(r.StepSeconds/seconds-1) > 1e-6 || r.Assumptions.Batch != 1024 || r.Parameters != 6*129*128 {
		t.Errorf("the step took %d bytes and %v s, and the plan is %+v of %+v", peak, seconds, r.Verdict, r.Assumptions)
	}
	if afterFirst.PeakBytes != peak || math.Abs(afterFirst.StepSeconds/seconds-1) > 0.1 {
		t.Errorf("after the first step it gave %+v, and the second took %d bytes and %v s", afterFirst.Verdict, peak, seconds)
	}

	tight := read[profiler.Fit](n, fmt.Sprintf("%%fit --capacity %d", peak*7/8))
	if tight.Fits || len(tight.Plans) < 2 || !tight.Plans[0].Assumptions.Checkpointing || tight.LargestBatch.Value >= 1024 {
		t.Fatalf("with less room it gives %+v, %+v and %+v", tight.Verdict, tight.LargestBatch, tight.Plans)
	}
	for _, plan := range tight.Plans {
		if again := read[profiler.Fit](n, plan.Command); again.Verdict != plan.Verdict || !plan.Fits {
			t.Errorf("%s was given as %+v, and gives %+v", plan.Command, plan.Verdict, again.Verdict)
		}
	}
	larger, spread := read[profiler.Fit](n, "%fit --batch 3000 --verdict-only"), read[profiler.Fit](n, "%fit --chip v6e-4 --verdict-only")
	if spread.PeakBytes >= peak || spread.Assumptions.GlobalBatch != 4096 || len(spread.Collectives) < 2 {
		t.Errorf("on 4 devices it gives %+v, %+v and %+v", spread.Verdict, spread.Assumptions, spread.Collectives)
	}
	n.wantError("%fit --lora 4", "--lora cannot change a cell's own step")
	n.wantError("%fit --mesh tp=2", "only along data and fsdp")
	n.wantError("%fit spare", "no recent cell has used")
	if after := state(); !reflect.DeepEqual(before, after) {
		t.Errorf("the session had\n%+v\nand has\n%+v", before, after)
	}

	n = open(t, "mode", "fuse")
	n.run(stepCells(3000))
	n.run("step()")
	n.run("step()")
	if actual := lastPeak(n); larger.PeakBytes != actual {
		t.Errorf("a batch of 3000 was planned at %d bytes, and takes %d", larger.PeakBytes, actual)
	}
}

func TestFitPlansALanguageModelWithItsOwnWeights(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.json")
	const config = `{"model_type": "llama", "vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}`
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	n := open(t, "chip", "v5e")
	n.run(fmt.Sprintf(`config, _ := model.ReadConfig(%q)
lm, _ := model.NewLanguageModel(config, tensor.BFloat16)
nn.Quantize(lm, tensor.Int8)
nn.AttachLoRA(lm, nn.LoRAOptions{Rank: 4})`, path))
	const flags = " --train --seq 32 --verdict-only"
	own, fromFile := read[profiler.Fit](n, "%fit lm"+flags), read[profiler.Fit](n, "%fit "+path+" --dtype bf16 --quantize int8 --lora 4"+flags)
	if own.Verdict != fromFile.Verdict || own.Chip != "v5e" || !reflect.DeepEqual(own.Assumptions, fromFile.Assumptions) || own.TrainedParameters != fromFile.TrainedParameters {
		t.Errorf("the variable gives %+v of %+v, and the file %+v of %+v", own.Verdict, own.Assumptions, fromFile.Verdict, fromFile.Assumptions)
	}
	if text := n.run("%fit lm --chip v6e-4 --seq 32 --verdict-only") + n.shown[len(n.shown)-1][display.Text]; !strings.Contains(text, "It fits 4 v6e devices") {
		t.Error(text)
	}
	n.run("lm.Head = nn.NewLinear(64, 2)")
	n.wantError("%fit lm"+flags, "differs from its configuration at lm_head")
}
