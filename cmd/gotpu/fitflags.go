package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/profiler/fit"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// addQuestionFlags adds the flags that fill in q. They check the form of each value, and fit checks how they go together.
func addQuestionFlags(cmd *cobra.Command, q *fit.Question) {
	flags := cmd.Flags()
	q.Inputs = map[string][]int{}

	flags.Func("batch", "`N` sequences or examples, for each device that has its own; 1, or an export's own", sizeInto(&q.Batch, 1))
	flags.Func("seq", "`N` tokens in a sequence; 2048 or half the context if less, or an export's own", sizeInto(&q.Length, 1))
	flags.Func("input", "an exported input's `[NAME=]SHAPE`, as 8x3x224x224. It may be repeated", func(text string) (err error) {
		at := strings.LastIndexByte(text, '=')
		q.Inputs[text[:max(at, 0)]], err = parseShape(text[at+1:])
		return err
	})
	flags.Func("dtype", "the parameters' `DTYPE`; the configuration's by default", dtypeInto(&q.DType))
	flags.Func("autocast", "multiply in `DTYPE`, bf16 or f16, and keep the parameters as they are", dtypeInto(&q.Autocast))
	flags.Func("attention", "the `KIND` of attention, plain or flash", nameInto(&q.Attention))
	flags.Func("kv-length", "`N` tokens in the KV cache, or 0 for none; 256 more than --seq by default", func(text string) error {
		err := sizeInto(&q.KVLength, 0)(text)
		if q.KVLength == 0 {
			q.KVLength = fit.NoCache
		}
		return err
	})

	flags.BoolVar(&q.Train, "train", false, "plan for training, and not for inference")
	flags.Func("optimizer", "its `NAME`: adamw, adam, sgd or momentum", nameInto(&q.Optimizer))
	flags.Func("optimizer-dtype", "the `DTYPE` of its state; by default f32 for 16-bit parameters, with a master copy of them, and otherwise the parameters'",
		dtypeInto(&q.OptimizerDType))
	flags.BoolVar(&q.Checkpoint, "checkpoint", false, "compute each block again for its gradient")
	flags.StringArrayVar(&q.Freeze, "freeze", nil, "do not train what matches a `PATTERN`, as embed_tokens or 'layers.*.mlp'. It may be repeated")
	flags.StringArrayVar(&q.Only, "only", nil, "train only what matches a `PATTERN`. It may be repeated")

	flags.Func("strategy", "its `NAME`: ddp, fsdp, tp or fsdp+tp; fsdp for training and tp for inference by default", nameInto(&q.Strategy))
	flags.Func("tp", "under fsdp+tp, `N` devices split each layer; 4 by default", sizeInto(&q.TP, 1))
	flags.Func("shapes", "count the compiles for a `LIST` of shapes of the first input, as 1x37,1x52", func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			shape, err := parseShape(text)
			if err != nil {
				return err
			}
			q.Shapes = append(q.Shapes, shape)
		}
		return nil
	})
	flags.BoolVar(&q.XLA, "xla", false, "have libtpu compile it too, which needs no TPU, and report XLA's own memory")

	completeWords(cmd, "dtype", "bf16", "f16", "f32")
	completeWords(cmd, "autocast", "bf16", "f16")
	completeWords(cmd, "attention", fit.Attentions...)
	completeWords(cmd, "optimizer", fit.Optimizers...)
	completeWords(cmd, "optimizer-dtype", "bf16", "f16", "f32")
	completeWords(cmd, "strategy", fit.Strategies...)
}

func nameInto(name *string) func(string) error {
	return func(text string) error {
		*name = strings.ToLower(text)
		return nil
	}
}

func sizeInto(size *int, least int) func(string) error {
	return func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > fit.MaxSize {
			return fmt.Errorf("%q is not a whole number from %d to %d", text, least, fit.MaxSize)
		}
		*size = n
		return nil
	}
}

// dtypeInto takes XLA's names and PyTorch's.
func dtypeInto(dtype *tensor.DType) func(string) error {
	return func(text string) error {
		switch strings.TrimPrefix(strings.ToLower(text), "torch.") {
		case "bf16", "bfloat16":
			*dtype = tensor.BFloat16
		case "f16", "fp16", "float16":
			*dtype = tensor.Float16
		case "f32", "fp32", "float32":
			*dtype = tensor.Float32
		default:
			return fmt.Errorf("%q is not bf16, f16 or f32", text)
		}
		return nil
	}
}

func parseShape(text string) ([]int, error) {
	var shape []int
	for size := range strings.SplitSeq(strings.NewReplacer("×", "x", "X", "x").Replace(text), "x") {
		n, err := strconv.Atoi(strings.TrimSpace(size))
		if err != nil || n < 1 || n > fit.MaxSize {
			return nil, fmt.Errorf("%q is not a shape such as 8x128, with sizes from 1 to %d", text, fit.MaxSize)
		}
		shape = append(shape, n)
	}
	return shape, nil
}
