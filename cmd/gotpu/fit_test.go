package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/internal/recipe"
	"github.com/gotpu/gotpu/profiler"
)

const (
	smallQwen = `{"model_type": "qwen3", "vocab_size": 300, "hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 3,
		"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "torch_dtype": "bfloat16"}`
	smallMixtral = `{"model_type": "mixtral", "vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
		"num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 4, "torch_dtype": "bfloat16"}`
	smallGPT2 = `{"model_type": "gpt2", "vocab_size": 300, "n_embd": 48, "n_layer": 4, "n_head": 3, "n_positions": 128}`
)

// These are what a user would write in cells. Each magic ends one.
const (
	loadCells = `config, _ := model.ReadConfig("config.json")
lm, _ := model.NewLanguageModel(config, 0)
lm.FlashAttention, lm.LossChunks = true, 8
func tokens(length int) *tensor.Tensor { return tensor.From(slices.Repeat([][]int{make([]int, length)}, batch)) }
`
	packedCells = `config, _ := model.ReadConfig("config.json")
var lm *model.LanguageModel
tensor.OnDevice("cpu", func() { lm, _ = model.NewLanguageModel(config, 0) })
nn.QuantizeFP4(lm, nn.NVFP4)
nn.To(lm, "tpu")
lm.FlashAttention, lm.LossChunks = true, 8
func tokens(length int) *tensor.Tensor { return tensor.From(slices.Repeat([][]int{make([]int, length)}, batch)) }
`
	trainCells = `opt := optim.NewAdamW(nn.Parameters(lm), 1e-4)
var ids, loss *tensor.Tensor
func step() {
	ids, loss = nil, nil
	ids = tokens(40)
	loss = lm.Loss(ids, ids)
	loss.Backward()
	opt.Step()
	opt.ZeroGrad()
}
%hbm --json
step()
%hbm --json
step()
%hbm --json
step()
%hbm --json
`
	// Each prompt is read in two steps.
	inferCells = `runner, _ := lm.NewRunner(engine.Options{MaxSequences: batch, MaxLength: 64, ChunkSize: 32, CacheDType: tensor.Int8})
%hbm --json
for range batch {
	runner.Prefill(1, 0, 32)
	runner.Prefill(1, 32, 8)
}
%hbm --json
runner.Decode(batch, 52)
%hbm --json
`
)

// meshCells is loadCells on 4 devices.
func meshCells(axes, options string) string {
	axes = regexp.MustCompile(`(\w+)=(\d+)`).ReplaceAllString(axes, `dist.Axis{Name: "$1", Size: $2}`)
	return `%devices 4
config, _ := model.ReadConfig("config.json")
mesh := dist.NewMesh(` + axes + `)
lm, _ := model.NewLanguageModelOn(mesh, config, 0, dist.SpreadOptions{` + options + `})
lm.FlashAttention, lm.LossChunks = true, 8
func tokens(length int) (ids *tensor.Tensor) {
	tensor.OnDevice("cpu", func() { ids = tensor.From(slices.Repeat([][]int{make([]int, length)}, mesh.BatchWays()*batch)) })
	return mesh.Batch(ids)
}
`
}

func trainBy(policy string, lossChunks int) string {
	return fmt.Sprintf("lm.CheckpointPolicy, lm.LossChunks = %s, %d\n", policy, lossChunks) + trainCells
}

// accumulating is trainCells with every pass of a step.
func accumulating(passes int) string {
	const onePass = "loss = lm.Loss(ids, ids)\n\tloss.Backward()"
	all := fmt.Sprintf("loss = optim.Accumulate(%d, []*tensor.Tensor{ids}, func(part []*tensor.Tensor) *tensor.Tensor { return lm.Loss(part[0], part[0]) })", passes)
	return fmt.Sprintln("batch *=", passes) + strings.Replace(trainCells, onePass, all, 1)
}

func TestFitsPeaksAreTheEmulators(t *testing.T) {
	for _, c := range []struct{ config, flags, cells string }{
		{smallQwen, "--train", loadCells + trainCells},
		{smallQwen, "--train --checkpoint --attention plain", loadCells + "lm.Checkpointing, lm.FlashAttention = true, false\n" + trainCells},
		{smallQwen, "--train --accumulate 2", loadCells + accumulating(2)},
		{smallQwen, "--train --accumulate 5 --checkpoint", loadCells + "lm.Checkpointing = true\n" + accumulating(5)},
		{smallQwen, "--train --accumulate 4 --devices 4 --tp 2", meshCells("fsdp=2,tp=2", "") + accumulating(4)},
		{smallQwen, "--train --save q,attention --offload input,mlp-in --loss-chunks 3", loadCells + trainBy(`tensor.Policy{Save: []string{"q", "attention"}, Offload: []string{"input", "mlp-in"}}`, 3)},
		{smallQwen, "--train --loss-chunks 1", loadCells + trainBy("tensor.Policy{}", 1)},
		{smallQwen, "--train --autocast fp8", loadCells + strings.Replace(trainCells, "loss = lm.Loss(ids, ids)", "tensor.Autocast(tensor.Float8E4M3FN, func() { loss = lm.Loss(ids, ids) })", 1)},
		{smallQwen, "--train --lora 4 --quantize nvfp4", packedCells + "nn.AttachLoRA(lm, nn.LoRAOptions{Rank: 4})\n" + trainCells},
		{smallQwen, "--train --optimizer adafactor", loadCells + strings.Replace(trainCells, "AdamW", "Adafactor", 1)},
		{smallQwen, "--train --lora 4", loadCells + "nn.AttachLoRA(lm, nn.LoRAOptions{Rank: 4})\n" + trainCells},
		{smallGPT2, "--train --freeze wte", loadCells + `nn.Freeze(lm, func(path string) bool { return strings.Contains(path, "wte") })` + "\n" + trainCells},
		{smallQwen, "--kv-length 64 --prefill-chunk 32 --kv-dtype int8", loadCells + inferCells},
		{smallQwen, "--kv-length 64 --prefill-chunk 32 --kv-dtype int8 --devices 4", meshCells("tp=4", "") + inferCells},
		{smallQwen, "--train --devices 4 --tp 2", meshCells("fsdp=2,tp=2", "") + trainCells},
		{smallQwen, "--train --mesh data=2,context=2 --slices 2 --offload input", meshCells("data=2,context=2", "") + trainBy(`tensor.Policy{Offload: []string{"input"}}`, 8)},
		{smallQwen, "--train --mesh fsdp=4 --keep-gathered", meshCells("fsdp=4", "KeepGathered: true") + trainCells},
		{smallMixtral, "--train --mesh fsdp=2,expert=2 --checkpoint", meshCells("fsdp=2,expert=2", "ExpertCapacity: 2") + "lm.Checkpointing = true\n" + trainCells},
	} {
		t.Run(c.flags, func(t *testing.T) {
			u := newUser(t)
			u.write("config.json", c.config)
			u.write("cells.go", "batch := 3\n"+c.cells)
			var emulated, planned []int64
			out, _ := u.gotpu("run --backend emulated --mode fuse cells.go", 0)
			for line := range strings.Lines(out) {
				var r profiler.HBM
				if json.Unmarshal([]byte(line), &r) == nil && r.Backend == "emulated" {
					emulated = append(emulated, r.PeakBytes)
				}
			}
			r := report[profiler.Fit](u, "fit config.json --json --verdict-only --batch 3 --seq 40 "+c.flags, 0)
			for _, s := range r.Stages {
				planned = append(planned, s.PeakBytes)
			}
			if r.Assumptions.Task == "training" { // a third step is like the second
				planned = append(planned, planned[2])
			}
			if !slices.Equal(planned, emulated) || r.PeakBytes != slices.Max(emulated) {
				t.Errorf("fit's stages peak at %v, and in all at %d; the emulator's cells peak at %v", planned, r.PeakBytes, emulated)
			}
		})
	}
}

func TestTheLargestBatchRunsAndTheNextDoesNot(t *testing.T) {
	u := newUser(t)
	u.write("config.json", smallQwen)
	largest := report[profiler.Fit](u, "fit . --json --train --seq 40 --capacity 8MiB", 0).LargestBatch.Value
	for more := range 2 {
		u.write("cells.go", fmt.Sprintln("batch :=", largest+more)+loadCells+trainCells)
		if _, errs := u.gotpu("run --backend emulated --mode fuse --capacity 8MiB cells.go", more); strings.Contains(errs, "out of HBM") != (more == 1) {
			t.Errorf("a batch of %d, where the largest is %d, gives %q", largest+more, largest, errs)
		}
	}
}

func TestFitAsTextAndAsACapture(t *testing.T) {
	u := newUser(t)
	u.write("config.json", smallQwen)
	const line = "fit config.json --train --seq 40 --batch 64 --capacity 8MiB --optimizer-dtype f32 --only mlp --shapes 1x9,1x10"
	text, _ := u.gotpu(line+" --report plan.gotpu --report plan.html", 0)
	for _, want := range []string{
		"It does not fit a v6e device for training", "modelled", "input_ids s64[64,40]", "adamw in f32, on a master copy", "model.embed_tokens.weight",
		"Plans that fit", "optimiser state", "model.layers.*.mlp", "Worst padding", "v7x", "Bound(1, 10)",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("there is no %q in\n%s", want, text)
		}
	}
	c := u.capture("plan.gotpu")
	r := *c.Fit
	if len(r.Plans) == 0 || !strings.Contains(text, r.Plans[0].Command) {
		t.Errorf("the capture has the plans %+v", r.Plans)
	}
	if last := c.Timeline.Cells[2]; last.Name != "step" || last.PeakBytes != r.PeakBytes || last.CapacityBytes != 8<<20 || c.Status.Backend != "dry" {
		t.Errorf("the capture's last cell is %+v, and the peak is %d", last, r.PeakBytes)
	}
	if entries := report[command.Listing](u, "cache --json", 0).Entries; len(entries) > 0 {
		t.Errorf("fit left %d entries in the cache's folders", len(entries))
	}
}

func TestFitsHelpHasTheRecipe(t *testing.T) {
	help, _ := execute("fit --help")
	for line := range strings.Lines(recipe.Text) {
		if !strings.Contains(help, "\n  "+strings.ReplaceAll(line, "    ", "  ")) && line != "\n" {
			t.Errorf("the help lacks %q", line)
		}
	}
}

func TestMistakesInFitAreNamed(t *testing.T) {
	u := newUser(t)
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HOME", t.TempDir())
	u.write("config.json", smallGPT2)
	u.write("bert.json", `{"model_type": "bert"}`)
	u.write("cut.pt2", "PK\x03\x04")
	for _, c := range []struct {
		line   string
		status int
		want   string
	}{
		{"", 2, "fit needs one model"},
		{". --batch 0", 2, `--batch: "0" is not a whole number from 1`},
		{". --seq 99999999999999999999", 2, "--seq"},
		{". --dtype int3", 2, "is not bf16, f16 or f32"},
		{". --shapes 1x4,,1x5", 2, "is not a shape such as 8x128"},
		{". --shapes 1x4,5", 1, "as many dimensions"},
		{". --shapes 1x4x5", 1, "BATCHxLENGTH"},
		{". --checkpoint", 1, "--checkpoint goes with --train"},
		{". --train --kv-length 9", 1, "is for inference"},
		{". --train --optimizer lion", 1, "choose from adamw"},
		{". --train --freeze encoder", 1, "transformer.h.*.ln_1.weight"},
		{". --train --freeze transformer", 1, "no parameter that is not frozen"},
		{". --seq 129", 1, "the 128 positions"},
		{". --seq 9 --kv-length 8", 1, "no room for a sequence of 9"},
		{". --input 1x2", 1, "is for an exported program"},
		{". --chip v6e-6", 1, "choose from v6e-1, v6e-4"},
		{". --chip v6e-8 --devices 4", 1, "give one of them"},
		{". --mesh fsdp=2,pipe=2", 2, `"pipe" is not an axis`},
		{". --mesh tp=2,tp=2", 2, "has the axis tp twice"},
		{". --mesh tp=4096,data=4096,fsdp=4096", 2, "more than"},
		{". --mesh fsdp=2 --devices 4", 1, "--mesh fsdp=2 has 2 devices, and not 4"},
		{". --mesh fsdp=2 --strategy ddp", 1, "give either it or --mesh"},
		{". --mesh expert=2", 1, "has no experts"},
		{". --mesh fsdp=2,tp=3 --slices 3", 1, "the outermost axis crosses the 3 slices"},
		{". --devices 4 --slices 3", 1, "cannot lie in 3 equal slices"},
		{". --train --devices 4 --global-batch 6", 1, "is not a multiple of the 4 groups"},
		{". --train --global-batch 6 --accumulate 4", 1, "--global-batch 6 gives 6 to each group"},
		{". --train --save logits", 1, "choose from input, q"},
		{". --train --save q --offload q", 1, "both have"},
		{". --train --quantize int8", 1, "add --lora"},
		{". --quantize mxfp4", 1, "has 48 input features"},
		{". --accumulate 2", 1, "--accumulate goes with --train"},
		{". --mesh fsdp=2 --kv-dtype int8", 1, "is for the serving engine"},
		{". --strategy zero", 1, "choose from ddp"},
		{". --devices 6 --tp 4", 1, "6 devices do not make groups of 4"},
		{". --devices 2 --tp 4", 1, "2 devices do not make groups of 4"},
		{". --strategy ddp --tp 2", 1, "--tp goes with"},
		{". --devices 0", 1, "is not a number of devices"},
		{". --chip v9", 1, "is not a chip"},
		{". --report plan.txt", 1, "does not say what to write"},
		{"bert.json", 1, "torch.export"},
		{"cut.pt2", 1, "cut.pt2"},
		{"cut.pt2 --dtype bf16", 1, "--autocast"},
		{"some/model", 1, "HF_HUB_OFFLINE"},
	} {
		if out, errs := u.gotpu("fit "+c.line, c.status); out != "" || !strings.Contains(errs, c.want) {
			t.Errorf("fit %s printed %q and %q, and not %q", c.line, out, errs, c.want)
		}
	}
}
