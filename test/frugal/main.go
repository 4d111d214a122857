// Frugal runs the jobs of test_frugal.py. Each has a safetensors file of inputs, which its results replace.
package main

import (
	"encoding/json"
	"os"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

type job struct {
	Kind, Path, Autocast string
	Chunks               int
}

var dtypes = map[string]tensor.DType{"": tensor.Float32, "bf16": tensor.BFloat16, "fp8": tensor.Float8E4M3FN, "int8": tensor.Int8}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func forward(j job, in map[string]*tensor.Tensor) *tensor.Tensor {
	layer := &nn.Linear{Weight: in["weight"], Bias: in["bias"]}
	switch j.Kind {
	case "loss":
		return nn.ChunkedCrossEntropy(layer.Forward, in["x"], in["labels"], j.Chunks)
	case "packed":
		nn.Quantize(layer, dtypes[j.Autocast])
	case "attention":
		return nn.Attention(in["x"], in["key"], in["value"], nil, true)
	case "flash":
		return nn.FlashAttention(in["x"], in["key"], in["value"], true)
	}
	return layer.Forward(in["x"])
}

func run(j job) {
	in, err := checkpoint.Load(j.Path)
	must(err)
	for name, t := range in {
		if name != "labels" && name != "cotangent" {
			t.RequireGrad()
		}
	}
	var y *tensor.Tensor
	tensor.Autocast(dtypes[j.Autocast], func() { y = forward(j, in) })
	y.BackwardWith(in["cotangent"])
	out := map[string]*tensor.Tensor{"y": y}
	for name, t := range in {
		if t.Grad() != nil {
			out[name] = t.Grad()
		}
	}
	must(checkpoint.Save(j.Path, out))
}

func main() {
	text, err := os.ReadFile(os.Getenv("JOBS"))
	must(err)
	var jobs []job
	must(json.Unmarshal(text, &jobs))
	for _, j := range jobs {
		if j.Kind == "attention" {
			tpu.WithPrecision("medium", func() { run(j) })
		} else {
			run(j)
		}
	}
}
