package fit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Question is a model, and how it is to be run. A zero field takes its default. Errors
// name the fields by the flags of gotpu fit.
type Question struct {
	// Model is a .pt2 file, a config.json or its folder, or a name on the Hugging Face Hub.
	Model string
	// Settings may have the runtime's "chip", "capacity", "precision", "devices" and "topology".
	Settings map[string]string
	// Batch and Length are the first two sizes of the first input, for each device along the data axis.
	Batch, Length int
	// Inputs gives an exported program's shapes by name. The name "" is the first's.
	Inputs          map[string][]int
	DType, Autocast tensor.DType
	// Attention is one of Attentions.
	Attention string
	// KVLength is how many tokens the cache holds, or NoCache.
	KVLength int

	// Strategy is one of Strategies. Under fsdp+tp, TP devices split each layer.
	Strategy string
	TP       int

	Train bool
	// Optimizer is one of Optimizers.
	Optimizer      string
	OptimizerDType tensor.DType
	Checkpoint     bool
	// Freeze and Only are patterns of the parameters that are not trained, and of those that are.
	Freeze, Only []string

	// Shapes are those of the first input whose compiles are to be counted.
	Shapes [][]int
	// XLA has libtpu compile the run too. A topology implies it.
	XLA bool
	// Capture asks for the reports of the run as well.
	Capture bool
}

// NoCache is the KVLength of inference that gives every position's logits, and keeps nothing.
const NoCache = -1

// The choices of a Question, each with its default first.
var (
	Attentions = []string{"plain", "flash"}
	Optimizers = []string{"adamw", "adam", "sgd", "momentum"}
)

// Strategies are the ways to spread a model. The default is fsdp for training, and tp for inference.
var Strategies = []string{"ddp", "fsdp", "tp", "fsdp+tp"}

// The limits on a Question.
const (
	// MaxSize bounds a batch, a length and each size of a shape.
	MaxSize   = 1 << 24
	MaxShapes = 256
)

// A flag is a part of a Question that was given, or was not.
type flag struct {
	name  string
	given bool
}

// refuse returns an error for the first flag that was given.
func refuse(why string, flags ...flag) error {
	for _, f := range flags {
		if f.given {
			return fmt.Errorf("--%s %s", f.name, why)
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

func (q *Question) check() error {
	var misplaced error
	if q.Train {
		misplaced = refuse("is for inference, and not for --train", flag{name: "kv-length", given: q.KVLength != 0})
	} else {
		misplaced = refuse("goes with --train", flag{name: "optimizer", given: q.Optimizer != ""}, flag{name: "optimizer-dtype", given: q.OptimizerDType != 0},
			flag{name: "checkpoint", given: q.Checkpoint}, flag{name: "freeze", given: len(q.Freeze) > 0}, flag{name: "only", given: len(q.Only) > 0})
	}
	if len(q.Shapes) > MaxShapes {
		return fmt.Errorf("--shapes has %d shapes, and the limit is %d", len(q.Shapes), MaxShapes)
	}
	if slices.ContainsFunc(q.Shapes, func(s []int) bool { return len(s) != len(q.Shapes[0]) }) {
		return errors.New("--shapes are those of one input, so they must have as many dimensions as each other")
	}
	if q.TP > 0 && q.strategy() != "fsdp+tp" {
		return errors.New("--tp goes with --strategy fsdp+tp; under tp alone, all the devices split each layer")
	}
	return errors.Join(misplaced, choose("strategy", q.Strategy, Strategies), choose("attention", q.Attention, Attentions), choose("optimizer", q.Optimizer, Optimizers))
}
