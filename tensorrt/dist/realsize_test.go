package dist_test

// These tests run models of real sizes on the dry backend. What they expect is worked out from the model's sizes, as
// Korthikanti et al. (2022) count Megatron's collectives, and as MaxText's sharding rules give its own.

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

const (
	size, hidden, keys, vocabulary, length = 4096, 14336, 1024, 128256, 4096
	// These are in bytes, at 2 for each number.
	ofSequence, ofAttention, ofMLP, ofVocabulary = 2 * length * size, 2 * 2 * size * (size + keys), 2 * 3 * size * hidden, 2 * vocabulary * size
)

// oneLayer has the sizes of Llama 3.1 8B, which are also those of Mixtral 8x7B but for the vocabulary.
func oneLayer(family string) string {
	return fmt.Sprintf(`{"model_type": %q, "vocab_size": %d, "hidden_size": %d, "intermediate_size": %d, "num_hidden_layers": 1,
		"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": %d}`, family, vocabulary, size, hidden, length)
}

// exchanged returns the bytes that a step's collectives hold when whole, as "axis kind" in the layer, or with "outside " before that.
// It leaves out those of under a mebibyte, which are the losses, the checks and the gradients of norms and routers.
func exchanged(t *testing.T, r recipe, dtype tensor.DType) map[string]int {
	start(t, "backend", "dry", "mode", "fuse", "devices", "64", "chip", "v5p", "precision", "medium")
	r.flash = true
	lm, mesh := r.build(t, oneLayer(r.model), dtype)
	tokens := mesh.Batch(tensor.RandInt(0, vocabulary, mesh.BatchWays(), length))
	tpu.Synchronize()
	dispatch.Current().BeginCell("step")
	want(t, stderrOf(t, func() {
		var loss *tensor.Tensor
		tensor.Autocast(tensor.BFloat16, func() { loss = lm.Loss(tokens, tokens) })
		loss.Backward()
		tpu.Synchronize()
	}), "")
	sums := map[string]int{}
	for _, c := range profiler.MeshAfterGC().Collectives {
		key, ways := c.Axis+" "+c.Kind, 1.0
		for _, a := range mesh.Axes() {
			if a.Name == c.Axis {
				ways = float64(a.Size)
			}
		}
		if !strings.Contains(c.Module, "layers.0") {
			key = "outside " + key
		}
		if whole := int(c.Bytes*ways/(ways-1) + 0.5); c.Kind == "all-reduce" && whole/2 >= c.Count<<20 {
			sums[key] += whole / 2 // it goes round the ring twice
		} else if c.Kind != "all-reduce" && whole >= c.Count<<20 {
			sums[key] += whole
		}
	}
	return sums
}

func TestCollectivesOfRealSteps(t *testing.T) {
	const ofLayer, ofExperts = ofAttention + ofMLP, 8 * ofMLP
	// Outside the layer, FSDP gathers the embedding once and the output layer twice.
	keep := dist.SpreadOptions{KeepGathered: true}
	for name, c := range map[string]struct {
		recipe
		dtype tensor.DType
		want  map[string]int
	}{
		// Each way, a layer has two all-gathers and two reduce-scatters, in 16 bits. No logits move.
		"Megatron": {recipe{model: "llama", mesh: "tp=8"}, tensor.BFloat16, map[string]int{
			"tp all-gather": 4 * ofSequence, "tp reduce-scatter": 4 * ofSequence,
			"outside tp all-gather": 2 * ofSequence, "outside tp reduce-scatter": 2 * ofSequence,
		}},
		// Keys and values are gathered before their heads are copied, and so are the gradients of the copies.
		"more devices than heads": {recipe{model: "llama", mesh: "tp=16"}, tensor.BFloat16, map[string]int{
			"tp all-gather": 4*ofSequence + 2*(1+2)*2*length*keys, "tp reduce-scatter": 4 * ofSequence,
			"outside tp all-gather": 2 * ofSequence, "outside tp reduce-scatter": 2 * ofSequence,
		}},
		// One gather serves a block's second run and its gradient. Only the embedding is used in 32 bits.
		"HSDP in mixed precision": {recipe{model: "llama", mesh: "data=2,fsdp=4", checkpointing: true}, tensor.Float32, map[string]int{
			"fsdp all-gather": 2 * ofLayer, "fsdp reduce-scatter": ofLayer, "data all-reduce": ofLayer / 4,
			"outside fsdp all-gather": (2 + 2) * ofVocabulary, "outside fsdp reduce-scatter": (2 + 1) * ofVocabulary,
			"outside data all-reduce": (2 + 1) * ofVocabulary / 4,
		}},
		"kept gathered": {recipe{model: "llama", mesh: "fsdp=8", options: keep, checkpointing: true}, tensor.BFloat16, map[string]int{
			"fsdp all-gather": ofLayer, "fsdp reduce-scatter": ofLayer,
			"outside fsdp all-gather": 3 * ofVocabulary, "outside fsdp reduce-scatter": 2 * ofVocabulary,
		}},
		"context": {recipe{model: "llama", mesh: "context=8", options: keep}, tensor.BFloat16, map[string]int{
			"context all-gather": ofLayer + 2*2*length*keys, "context reduce-scatter": ofLayer + 2*2*length*keys,
			"outside context all-gather": 3 * ofVocabulary, "outside context reduce-scatter": 2 * ofVocabulary,
		}},
		"experts under FSDP route locally": {recipe{model: "mixtral", mesh: "fsdp=8", options: keep}, tensor.BFloat16, map[string]int{
			"fsdp all-gather": ofAttention + ofExperts, "fsdp reduce-scatter": ofAttention + ofExperts,
			"outside fsdp all-gather": 3 * ofVocabulary, "outside fsdp reduce-scatter": 2 * ofVocabulary,
		}},
		// Four all-to-alls each carry two rows for a token, with a capacity of 2. No expert moves.
		"expert parallel": {recipe{model: "mixtral", mesh: "expert=8", options: dist.SpreadOptions{KeepGathered: true, ExpertCapacity: 2}}, tensor.BFloat16, map[string]int{
			"expert all-gather": ofAttention, "expert reduce-scatter": ofAttention, "expert all-to-all": 4 * 2 * 2 * ofSequence,
			"outside expert all-gather": 3 * ofVocabulary, "outside expert reduce-scatter": 2 * ofVocabulary,
		}},
		"split experts cost what a perceptron does": {recipe{model: "mixtral", mesh: "tp=8"}, tensor.BFloat16, map[string]int{
			"tp all-gather": 4 * ofSequence, "tp reduce-scatter": 4 * ofSequence,
			"outside tp all-gather": 2 * ofSequence, "outside tp reduce-scatter": 2 * ofSequence,
		}},
	} {
		t.Run(name, func(t *testing.T) { want(t, exchanged(t, c.recipe, c.dtype), fmt.Sprint(c.want)) })
	}
}

func TestNoDeviceEverHasMoreThanItsShareOfNewWeights(t *testing.T) {
	for _, mode := range []string{"fuse", "strict"} {
		start(t, "backend", "dry", "mode", mode, "devices", "128", "chip", "v6e")
		mesh := dist.NewMeshOfSlices(2, dist.Axis{Name: "fsdp", Size: 32}, dist.Axis{Name: "tp", Size: 4})
		lm, err := model.NewLanguageModelOn(mesh, configOf(t, oneLayer("mixtral")), tensor.BFloat16)
		if err != nil {
			t.Fatal(err)
		}
		tpu.Synchronize()
		share := int64(ofAttention+8*ofMLP+2*ofVocabulary) / 128
		if peak := profiler.HBMAfterGC().PeakBytes; peak < share || peak > share*3/2 {
			t.Errorf("%s: the peak is %d, and a share of %v is %d", mode, peak, lm, share)
		}
		want(t, fmt.Sprint(mesh.Slices(), profiler.MeshAfterGC().Meshes[0].Axes[0].Slices), "2 2")
	}
}
