package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/recipe"
	"github.com/gotpu/gotpu/profiler/fit"
	"github.com/gotpu/gotpu/widgets"
)

// narrowRecipe makes the script one indented paragraph, and halves its own indents to fit a terminal.
var narrowRecipe = strings.NewReplacer("\n\n", "\n  ", "\n", "\n  ", "    ", "  ")

func fitCommand() command {
	dtypes := words("bf16", "f16", "f32")
	return command{
		name: "fit", form: "MODEL [FLAGS] [SETTINGS]", summary: "say whether a model fits a chip or a slice, and what takes its memory",
		about: `MODEL is a .pt2 file from torch.export, a config.json or its folder, or a name on the Hugging Face Hub, of which
only the configuration is fetched. It is run on the dry backend, which has shapes and no values, so all figures are modelled.

  gotpu fit Qwen/Qwen3-8B --chip v5e --seq 4096
  gotpu fit config.json --train --batch 8 --checkpoint --attention flash
  gotpu fit Qwen/Qwen3-8B --train --devices 8 --strategy fsdp
  gotpu fit model.pt2 --shapes 1x37,1x52,1x180

A configuration may be of GPT-2, Llama, Mistral, Qwen2 or Qwen3. Export any other model, as this script does:

  ` + narrowRecipe.Replace(strings.TrimSpace(recipe.Text)),
		options: slices.Concat([]option{
			{name: "batch", value: "N", help: "how many sequences or examples, for each device that has its own; 1, or an export's own"},
			{name: "seq", value: "N", help: "the length of a sequence; 2048 or half the context if less, or an export's own"},
			{name: "input", value: "[NAME=]SHAPE", help: "an exported input's shape, as 8x3x224x224. It may be repeated"},
			{name: "dtype", value: "DTYPE", help: "of the parameters; the configuration's by default", offer: dtypes},
			{name: "autocast", value: "DTYPE", help: "multiply in bf16 or f16, and keep the parameters as they are", offer: words("bf16", "f16")},
			{name: "attention", value: "KIND", help: "plain or flash", offer: words(fit.Attentions...)},
			{name: "kv-length", value: "N", help: "tokens in the KV cache, or 0 for none; 256 more than --seq by default"},
			{name: "train", help: "plan for training, and not for inference"},
			{name: "optimizer", value: "NAME", help: "adamw, adam, sgd or momentum", offer: words(fit.Optimizers...)},
			{name: "optimizer-dtype", value: "DTYPE", help: "of its state; by default f32 for 16-bit parameters, with a master copy of them, and otherwise the parameters'", offer: dtypes},
			{name: "checkpoint", help: "compute each block again for its gradient"},
			{name: "freeze", value: "PATTERN", help: "do not train these parameters, as embed_tokens or 'layers.*.mlp'. It may be repeated"},
			{name: "only", value: "PATTERN", help: "train only these. It may be repeated"},
			{name: "strategy", value: "NAME", help: "ddp, fsdp, tp or fsdp+tp; fsdp for training and tp for inference by default", offer: words(fit.Strategies...)},
			{name: "tp", value: "N", help: "under fsdp+tp, the devices that split each layer; 4 by default"},
			{name: "shapes", value: "LIST", help: "count the compiles for these shapes of the first input, as 1x37,1x52"},
			jsonOption, reportOption,
		}, settingOptions("chip", "capacity", "precision", "devices")),
		operand: first(func() offer { return files }),
		run:     func(c commandLine) (int, error) { return 0, runFit(c) },
	}
}

func runFit(c commandLine) error {
	operands, reports := slices.Concat(c.words, c.rest), c.flags["report"]
	if len(operands) != 1 {
		return misuse{fmt.Errorf("fit needs one model; %w", c.wrongForm())}
	}
	q, err := readQuestion(c)
	if err != nil {
		return misuse{err}
	}
	q.Model, q.Capture = operands[0], len(reports) > 0
	// A search compiles many batches that nobody will run, which would push real entries out of the folders.
	if err := errors.Join(checkReports(reports, q.Model), os.Setenv("GOTPU_CACHE_SHARED", "off"), os.Setenv("GOTPU_CACHE_REMOTE", "off")); err != nil {
		return err
	}
	report, capture, err := fit.Answer(q)
	switch {
	case err != nil:
		return err
	case c.has("json"):
		err = json.NewEncoder(os.Stdout).Encode(report)
	default:
		_, err = fmt.Println(widgets.Render(report)[display.Text])
	}
	return cmp.Or(err, writeReports(reports, capture, os.Stderr))
}
