// Command quantizing measures what quantising costs a real model, for docs/lora.md. Run it in the
// repository's root, with go run.
package main

import (
	"fmt"
	"math"
	"os"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const length = 1024

// predict returns the log-probabilities of the token after each of a text's first ones, and the true ones.
func predict(text string, dtype tensor.DType) (predicted, following *tensor.Tensor) {
	before := profiler.HBMAfterGC().LiveBytes
	lm, err := model.LoadLanguageModel("HuggingFaceTB/SmolLM2-135M-Instruct")
	if err != nil {
		panic(err)
	}
	if dtype != tensor.BFloat16 {
		nn.Quantize(lm, dtype)
	}
	fmt.Printf("%v: %.1f MiB", dtype, float64(profiler.HBMAfterGC().LiveBytes-before)/(1<<20))
	ids := lm.Tokenizer.Encode(text)
	tensor.NoGrad(func() {
		predicted = lm.Forward(tensor.From([][]int{ids[:length]})).Select(0, 0).Cast(tensor.Float32).LogSoftmax(1)
	})
	return predicted, tensor.From(ids[1 : length+1])
}

func main() {
	text, err := os.ReadFile("LICENSE")
	if err != nil {
		panic(err)
	}
	var reference *tensor.Tensor
	for _, dtype := range []tensor.DType{tensor.BFloat16, tensor.Int8, tensor.Float8E4M3FN} {
		predicted, following := predict(string(text), dtype)
		if reference == nil {
			reference = predicted.Keep()
		}
		perplexity := math.Exp(nn.CrossEntropy(predicted, following).Item())
		divergence := reference.Exp().Mul(reference.Sub(predicted)).Sum(1).Mean().Item()
		agreement := reference.ArgMax(1).Eq(predicted.ArgMax(1)).Cast(tensor.Float32).Mean().Item()
		fmt.Printf(", perplexity %.3f, KL divergence %.4f, same likeliest token %.1f%%\n", perplexity, divergence, 100*agreement)
	}
}
