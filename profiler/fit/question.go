package fit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// Question is a model, and how it is to be run. A zero field takes its default. Errors
// name the fields by the flags of gotpu fit.
type Question struct {
	// Model is a .pt2 file, a config.json or its folder, or a name on the Hugging Face Hub.
	Model string
	// Settings may have those of the runtime that SettingNames lists. The chip may be a slice's name, as "v6e-8".
	Settings map[string]string
	// Batch and Length are the first two sizes of the first input, in one pass, for each group of
	// devices that has sequences of its own. GlobalBatch is the first over all groups and passes.
	Batch, GlobalBatch, Length int
	// Inputs gives an exported program's shapes by name. The name "" is the first's.
	Inputs          map[string][]int
	DType, Autocast tensor.DType
	// WideActivations keeps those between a language model's blocks in Float32 under Autocast.
	WideActivations bool
	// WideLogits has a language model's loss convert its logits to Float32.
	WideLogits bool
	// Attention is one of Attentions.
	Attention string
	// Quantize is one of Quantizations.
	Quantize string

	// KVLength is how many tokens of each sequence the cache holds, or NoCache.
	KVLength int
	KVDType  tensor.DType
	// PrefillChunk is the most tokens of prompts that one step reads.
	PrefillChunk int

	// Mesh has axes that are named by their roles, the outermost first. Without one, Strategy is
	// one of Strategies, and under fsdp+tp, TP devices split each layer.
	Mesh     []dist.Axis
	Strategy string
	TP       int
	// Slices is how many the devices lie in.
	Slices       int
	KeepGathered bool

	Train bool
	// Accumulate is the passes of a step.
	Accumulate int
	// Optimizer is one of Optimizers.
	Optimizer string
	// OptimizerDType is that of its state. SquaresDType is set if Adam's second moment has another.
	OptimizerDType, SquaresDType tensor.DType
	// NoMaster has the optimiser update 16-bit parameters themselves, and not a copy.
	NoMaster bool
	// Checkpoint is implied by Save and Offload, which name what a block keeps in HBM and on the host.
	Checkpoint    bool
	Save, Offload []string
	LossChunks    int
	// LoRA is the rank of adapters, which are then all that is trained.
	LoRA int
	// Freeze and Only are patterns of the parameters that are not trained, and of those that are.
	Freeze, Only []string

	// Shapes are those of the first input whose compiles are to be counted.
	Shapes [][]int
	// XLA has libtpu compile the run too. A topology implies it.
	XLA bool
	// VerdictOnly skips the searches for a batch, a slice, other chips and plans.
	VerdictOnly bool
	// Capture asks for the reports of the run as well.
	Capture bool
}

// NoCache is the KVLength of inference that gives every position's logits, and keeps nothing.
const NoCache = -1

// The choices of a Question, each with its default first.
var (
	Attentions = []string{"flash", "plain"}
	Optimizers = []string{"adamw", "adam", "adafactor", "sgd", "momentum"}
)

// Quantizations are the forms of packed weights. The default is that of the published weights.
var Quantizations = []string{"none", "int8", "fp8", "mxfp4", "nvfp4"}

// Strategies are short for the usual meshes. The default is fsdp for training, and tp for inference.
var Strategies = []string{"ddp", "fsdp", "tp", "fsdp+tp"}

// SettingNames lists the runtime's settings that a Question may have.
var SettingNames = []string{"chip", "devices", "topology", "capacity", "precision"}

// The limits on a Question.
const (
	// MaxSize bounds a batch, a length and each size of a shape.
	MaxSize       = 1 << 24
	MaxShapes     = 256
	MaxPasses     = 4096
	MaxLossChunks = 256
)

// with returns a copy that change has changed. It shares its lists with the original.
func (q Question) with(change func(q *Question)) Question {
	q.Settings = maps.Clone(q.Settings)
	if q.Settings == nil {
		q.Settings = map[string]string{}
	}
	change(&q)
	return q
}

func (q *Question) passes() int { return cmp.Or(q.Accumulate, 1) }

// trainsWeights reports whether a model's own linear layers may be trained.
func (q *Question) trainsWeights() bool {
	return q.Train && q.LoRA == 0 && (len(q.Only) == 0 || q.Quantize == "")
}

func (q *Question) checkpoints() bool { return q.Checkpoint || len(q.Save)+len(q.Offload) > 0 }

// refuse returns an error for the first of some flags that the question has.
func (q *Question) refuse(why string, names ...string) error {
	for _, name := range names {
		if len(optionNamed(name).get(q)) > 0 {
			return fmt.Errorf("--%s %s", name, why)
		}
	}
	return nil
}

func choose(name, value string, choices []string) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("--%s is %q; choose from %s", name, value, strings.Join(choices, ", "))
}

// check finds the flags that do not go together, whatever the model and the devices are.
func (q *Question) check() error {
	return cmp.Or(
		choose("strategy", q.Strategy, Strategies), choose("attention", q.Attention, Attentions),
		choose("optimizer", q.Optimizer, Optimizers), choose("quantize", q.Quantize, Quantizations),
		q.checkTask(), q.checkShapes(), q.checkPolicy(), q.checkOptimizer(), q.checkStrategy(),
	)
}

func (q *Question) checkTask() error {
	if q.trainsWeights() && q.Quantize != "none" {
		if err := q.refuse("packs weights, which then collect no gradient; add --lora, or --only for what is trained", "quantize"); err != nil {
			return err
		}
	}
	if q.Train {
		return q.refuse("is for inference, and not for --train", "kv-length", "kv-dtype", "prefill-chunk")
	}
	if q.KVLength == NoCache {
		if err := q.refuse("is for a KV cache, and --kv-length 0 has none", "kv-dtype", "prefill-chunk"); err != nil {
			return err
		}
	}
	return q.refuse("goes with --train", "optimizer", "optimizer-dtype", "no-master", "checkpoint", "save", "offload",
		"accumulate", "loss-chunks", "keep-gathered", "freeze", "only")
}

func (q *Question) checkShapes() error {
	if len(q.Shapes) > MaxShapes {
		return fmt.Errorf("--shapes has %d shapes, and the limit is %d", len(q.Shapes), MaxShapes)
	}
	if slices.ContainsFunc(q.Shapes, func(s []int) bool { return len(s) != len(q.Shapes[0]) }) {
		return errors.New("--shapes are those of one input, so they must have as many dimensions as each other")
	}
	return nil
}

func (q *Question) checkPolicy() (err error) {
	for _, name := range q.Save {
		if slices.Contains(q.Offload, name) {
			return fmt.Errorf("--save and --offload both have %q; it is kept either in HBM or on the host", name)
		}
		err = cmp.Or(err, choose("save", name, transformer.CheckpointNames()))
	}
	for _, name := range q.Offload {
		err = cmp.Or(err, choose("offload", name, transformer.CheckpointNames()))
	}
	return err
}

func (q *Question) checkOptimizer() error {
	if q.SquaresDType != 0 && !q.usesAdam() {
		return fmt.Errorf("--optimizer-dtype has two dtypes, which are for Adam's two moments, and not for %s", q.Optimizer)
	}
	return nil
}

func (q *Question) usesAdam() bool {
	return strings.HasPrefix(cmp.Or(q.Optimizer, Optimizers[0]), "adam")
}

func (q *Question) checkStrategy() error {
	if len(q.Mesh) > 0 {
		return q.refuse("is short for a mesh; give either it or --mesh", "strategy", "tp")
	}
	if q.TP > 0 && q.strategy() != "fsdp+tp" {
		return errors.New("--tp goes with --strategy fsdp+tp; under tp alone, all the devices split each layer")
	}
	return nil
}
