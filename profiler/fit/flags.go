package fit

// This file is the one table of flags. It both reads a Question from a command line and writes
// one as a command line, so the command that is printed for a plan asks for that plan.

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// An option is one flag. It checks the form of its value, and [Question.check] how flags go together.
type option struct {
	name, usage string
	// words are what a shell offers as its value.
	words []string
	// isSwitch is set if it takes no value.
	isSwitch bool
	set      func(q *Question, text string) error
	// get returns a value for each time that the flag was given.
	get func(q *Question) []string
}

var options = []option{
	size("batch", "`N` sequences or examples in a pass, for each device that has its own; 1, or an export's own", MaxSize,
		func(q *Question) *int { return &q.Batch }),
	size("global-batch", "`N` sequences in a step, over all devices and passes", MaxSize, func(q *Question) *int { return &q.GlobalBatch }),
	size("seq", "`N` tokens in a sequence; 2048 or half the context if less, or an export's own", MaxSize, func(q *Question) *int { return &q.Length }),
	{name: "input", usage: "an exported input's `[NAME=]SHAPE`, as 8x3x224x224. It may be repeated", set: setInput, get: getInputs},
	dtype("dtype", "the parameters' `DTYPE`; the configuration's by default", floats, func(q *Question) *tensor.DType { return &q.DType }),
	dtype("autocast", "multiply in `DTYPE`, bf16, f16, fp8 or int8, and keep the parameters as they are", []string{"bf16", "f16", "f32", "fp8", "int8"},
		func(q *Question) *tensor.DType { return &q.Autocast }),
	toggle("wide-activations", "under --autocast, keep what passes between blocks in f32, as PyTorch does", func(q *Question) *bool { return &q.WideActivations }),
	toggle("wide-logits", "convert the logits to f32 for the loss, as transformers does", func(q *Question) *bool { return &q.WideLogits }),
	word("quantize", "pack the weights as `FORM`: int8, fp8, mxfp4, nvfp4 or none; as they were published by default", Quantizations,
		func(q *Question) *string { return &q.Quantize }),
	word("attention", "the `KIND` of attention: flash, the default, or plain", Attentions, func(q *Question) *string { return &q.Attention }),

	{name: "kv-length", usage: "`N` tokens of each sequence in the KV cache, or 0 for none; 256 more than --seq by default", set: setKVLength, get: getKVLength},
	dtype("kv-dtype", "the KV cache's `DTYPE`, such as int8 or fp8; the model's by default", []string{"bf16", "f16", "f32", "fp8", "int8"},
		func(q *Question) *tensor.DType { return &q.KVDType }),
	size("prefill-chunk", "`N` tokens of prompts that one step reads; 2048 by default", 1<<16, func(q *Question) *int { return &q.PrefillChunk }),

	toggle("train", "plan for training, and not for inference", func(q *Question) *bool { return &q.Train }),
	size("accumulate", "split a step into `N` passes", MaxPasses, func(q *Question) *int { return &q.Accumulate }),
	word("optimizer", "its `NAME`: adamw, adam, adafactor, sgd or momentum", Optimizers, func(q *Question) *string { return &q.Optimizer }),
	{name: "optimizer-dtype", usage: "the `DTYPE` of its state, or two for Adam's moments, as bf16,f32; f32 by default, with a master copy of 16-bit parameters",
		words: floats, set: setOptimizerDTypes, get: getOptimizerDTypes},
	toggle("no-master", "update 16-bit parameters themselves, and not a master copy", func(q *Question) *bool { return &q.NoMaster }),
	toggle("checkpoint", "compute each block again for its gradient", func(q *Question) *bool { return &q.Checkpoint }),
	list("save", "`NAMES` that a checkpointed block keeps in HBM, among input, q, k, v, softmax, attention, out, mlp-in and mlp-out",
		func(q *Question) *[]string { return &q.Save }),
	list("offload", "`NAMES` that it keeps on the host", func(q *Question) *[]string { return &q.Offload }),
	size("loss-chunks", "the loss holds an `N`th of the logits at a time; 8 by default", MaxLossChunks, func(q *Question) *int { return &q.LossChunks }),
	size("lora", "freeze the model, and give its linear layers adapters of a `RANK`", 1<<16, func(q *Question) *int { return &q.LoRA }),
	patterns("freeze", "do not train what matches a `PATTERN`, as embed_tokens or 'layers.*.mlp'. It may be repeated", func(q *Question) *[]string { return &q.Freeze }),
	patterns("only", "train only what matches a `PATTERN`. It may be repeated", func(q *Question) *[]string { return &q.Only }),

	{name: "mesh", usage: "the `AXES`, among data, fsdp, expert, context and tp, as fsdp=16,tp=4. Their product is --devices", set: setMesh, get: getMesh},
	word("strategy", "a usual mesh's `NAME`: ddp, fsdp, tp or fsdp+tp; fsdp for training and tp for inference by default", Strategies,
		func(q *Question) *string { return &q.Strategy }),
	size("tp", "under fsdp+tp, `N` devices split each layer; 4 by default", MaxSize, func(q *Question) *int { return &q.TP }),
	size("slices", "the devices lie in `N` slices, which the outermost axis crosses", MaxSize, func(q *Question) *int { return &q.Slices }),
	toggle("keep-gathered", "FSDP keeps weights gathered from forward to backward", func(q *Question) *bool { return &q.KeepGathered }),

	{name: "shapes", usage: "count the compiles for a `LIST` of shapes of the first input, as 1x37,1x52", set: setShapes, get: getShapes},
	toggle("xla", "have libtpu compile it too, which needs no TPU, and report XLA's own memory", func(q *Question) *bool { return &q.XLA }),
	toggle("verdict-only", "skip the searches for a batch, a slice, other chips and plans", func(q *Question) *bool { return &q.VerdictOnly }),
}

func optionNamed(name string) option {
	return options[slices.IndexFunc(options, func(o option) bool { return o.name == name })]
}

// AddFlags adds those that fill in q, but for its Settings. It returns the words that a shell should offer for each.
func AddFlags(flags *pflag.FlagSet, q *Question) (words map[string][]string) {
	words = map[string][]string{}
	for _, o := range options {
		set := func(text string) error { return o.set(q, text) }
		if o.isSwitch {
			flags.Var(switchValue(set), o.name, o.usage)
			flags.Lookup(o.name).NoOptDefVal = "true"
		} else {
			flags.Func(o.name, o.usage, set)
		}
		if len(o.words) > 0 {
			words[o.name] = o.words
		}
	}
	return words
}

// A switchValue is a pflag.Value that help shows as it does a bool.
type switchValue func(text string) error

func (v switchValue) Set(text string) error { return v(text) }
func (switchValue) String() string          { return "false" }
func (switchValue) Type() string            { return "bool" }
func (switchValue) IsBoolFlag() bool        { return true }

// FlagNames lists the flags that [ParseFlags] takes, each with its dashes.
func FlagNames() (names []string) {
	for _, o := range options {
		names = append(names, "--"+o.name)
	}
	for _, name := range SettingNames {
		names = append(names, "--"+name)
	}
	return names
}

// ParseFlags reads the arguments of gotpu fit, other than --json and --report. The model may be left out.
func ParseFlags(args []string) (Question, error) {
	q := Question{Settings: map[string]string{}}
	flags := pflag.NewFlagSet("fit", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	AddFlags(flags, &q)
	for _, name := range SettingNames {
		flags.Func(name, "", func(value string) error {
			q.Settings[name] = value
			return nil
		})
	}
	if err := flags.Parse(args); err != nil {
		if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
			err = fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
		} else if errors.Is(err, pflag.ErrHelp) {
			err = errors.New("the flags are those that gotpu fit --help lists")
		}
		return q, err
	}
	if flags.NArg() > 1 {
		return q, fmt.Errorf("it takes one model, and was given %q", flags.Args())
	}
	q.Model = flags.Arg(0)
	return q, nil
}

// Args returns the arguments from which [ParseFlags] makes the same question.
func (q *Question) Args() (args []string) {
	if strings.HasPrefix(q.Model, "-") { // which is a file's name
		args = append(args, "./"+q.Model)
	} else if q.Model != "" {
		args = append(args, q.Model)
	}
	for _, name := range SettingNames {
		if value := q.Settings[name]; value != "" {
			args = append(args, "--"+name, value)
		}
	}
	for _, o := range options {
		for _, value := range o.get(q) {
			args = append(args, "--"+o.name)
			if !o.isSwitch {
				args = append(args, value)
			}
		}
	}
	return args
}

// givenIf returns a flag's one value, or none if it was not given.
func givenIf(given bool, value string) []string {
	if !given {
		return nil
	}
	return []string{value}
}

func toggle(name, usage string, field func(*Question) *bool) option {
	return option{
		name: name, usage: usage, isSwitch: true,
		set: func(q *Question, text string) (err error) {
			*field(q), err = strconv.ParseBool(text)
			return err
		},
		get: func(q *Question) []string { return givenIf(*field(q), "true") },
	}
}

func size(name, usage string, most int, field func(*Question) *int) option {
	return option{
		name: name, usage: usage,
		set: func(q *Question, text string) (err error) {
			*field(q), err = parseSize(text, 1, most)
			return err
		},
		get: func(q *Question) []string { return givenIf(*field(q) != 0, strconv.Itoa(*field(q))) },
	}
}

func parseSize(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
	}
	return n, nil
}

func word(name, usage string, words []string, field func(*Question) *string) option {
	return option{
		name: name, usage: usage, words: words,
		set: func(q *Question, text string) error {
			*field(q) = strings.ToLower(text)
			return nil
		},
		get: func(q *Question) []string { return givenIf(*field(q) != "", *field(q)) },
	}
}

// list is a flag of names with commas between them.
func list(name, usage string, field func(*Question) *[]string) option {
	return option{
		name: name, usage: usage, words: transformer.CheckpointNames(),
		set: func(q *Question, text string) error {
			for item := range strings.SplitSeq(strings.ToLower(text), ",") {
				item = strings.TrimSpace(item)
				if item == "" {
					return fmt.Errorf("%q is not a list of names, such as q,k,v", text)
				}
				if !slices.Contains(*field(q), item) {
					*field(q) = append(*field(q), item)
				}
			}
			return nil
		},
		get: func(q *Question) []string { return givenIf(len(*field(q)) > 0, strings.Join(*field(q), ",")) },
	}
}

// patterns is a flag that may be repeated.
func patterns(name, usage string, field func(*Question) *[]string) option {
	return option{
		name: name, usage: usage,
		set: func(q *Question, text string) error {
			*field(q) = append(*field(q), text)
			return nil
		},
		get: func(q *Question) []string { return *field(q) },
	}
}

var floats = []string{"bf16", "f16", "f32"}

// dtypes has gotpu's name for each first, and then XLA's and PyTorch's.
var dtypes = map[tensor.DType][]string{
	tensor.BFloat16:     {"bf16", "bfloat16"},
	tensor.Float16:      {"f16", "fp16", "float16"},
	tensor.Float32:      {"f32", "fp32", "float32"},
	tensor.Float8E4M3FN: {"fp8", "f8e4m3fn", "float8_e4m3fn"},
	tensor.Int8:         {"int8", "s8"},
}

// dtypeName is empty for 0.
func dtypeName(d tensor.DType) string {
	if names := dtypes[d]; names != nil {
		return names[0]
	} else if d == 0 {
		return ""
	}
	return d.String()
}

func parseDType(text string, choices []string) (tensor.DType, error) {
	for d, names := range dtypes {
		if slices.Contains(choices, names[0]) && slices.Contains(names, strings.TrimPrefix(strings.ToLower(text), "torch.")) {
			return d, nil
		}
	}
	last := len(choices) - 1
	return 0, fmt.Errorf("%q is not %s or %s", text, strings.Join(choices[:last], ", "), choices[last])
}

func dtype(name, usage string, choices []string, field func(*Question) *tensor.DType) option {
	return option{
		name: name, usage: usage, words: choices,
		set: func(q *Question, text string) (err error) {
			*field(q), err = parseDType(text, choices)
			return err
		},
		get: func(q *Question) []string { return givenIf(*field(q) != 0, dtypeName(*field(q))) },
	}
}

func setOptimizerDTypes(q *Question, text string) (err error) {
	first, second, hasTwo := strings.Cut(text, ",")
	q.SquaresDType = 0
	if q.OptimizerDType, err = parseDType(first, floats); err == nil && hasTwo {
		q.SquaresDType, err = parseDType(second, floats)
	}
	if q.SquaresDType == q.OptimizerDType {
		q.SquaresDType = 0
	}
	return err
}

func getOptimizerDTypes(q *Question) []string {
	return givenIf(q.OptimizerDType != 0, strings.TrimSuffix(dtypeName(q.OptimizerDType)+","+dtypeName(q.SquaresDType), ","))
}

func setKVLength(q *Question, text string) (err error) {
	if q.KVLength, err = parseSize(text, 0, MaxSize); q.KVLength == 0 {
		q.KVLength = NoCache
	}
	return err
}

func getKVLength(q *Question) []string {
	return givenIf(q.KVLength != 0, strconv.Itoa(max(q.KVLength, 0)))
}

func setInput(q *Question, text string) (err error) {
	if q.Inputs == nil {
		q.Inputs = map[string][]int{}
	}
	at := strings.LastIndexByte(text, '=')
	q.Inputs[text[:max(at, 0)]], err = parseShape(text[at+1:])
	return err
}

func getInputs(q *Question) (values []string) {
	for _, name := range slices.Sorted(maps.Keys(q.Inputs)) {
		values = append(values, strings.TrimPrefix(name+"="+shapeText(q.Inputs[name]), "="))
	}
	return values
}

func setShapes(q *Question, list string) error {
	for text := range strings.SplitSeq(list, ",") {
		shape, err := parseShape(text)
		if err != nil {
			return err
		}
		q.Shapes = append(q.Shapes, shape)
	}
	return nil
}

func getShapes(q *Question) []string {
	var shapes []string
	for _, shape := range q.Shapes {
		shapes = append(shapes, shapeText(shape))
	}
	return givenIf(len(shapes) > 0, strings.Join(shapes, ","))
}

func parseShape(text string) ([]int, error) {
	var shape []int
	for size := range strings.SplitSeq(strings.NewReplacer("×", "x", "X", "x").Replace(text), "x") {
		n, err := parseSize(strings.TrimSpace(size), 1, MaxSize)
		if err != nil {
			return nil, fmt.Errorf("%q is not a shape such as 8x128, with sizes from 1 to %d", text, MaxSize)
		}
		shape = append(shape, n)
	}
	return shape, nil
}

func shapeText(shape []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(shape), "[]"), " ", "x")
}

func setMesh(q *Question, text string) error {
	var axes mesh
	for part := range strings.SplitSeq(strings.ToLower(text), ",") {
		name, number, _ := strings.Cut(strings.TrimSpace(part), "=")
		n, err := parseSize(number, 1, MaxSize)
		switch {
		case !slices.Contains(dist.Roles(), name):
			return fmt.Errorf("%q is not an axis; choose from %s, as in fsdp=16,tp=4", name, strings.Join(dist.Roles(), ", "))
		case err != nil:
			return fmt.Errorf("the size of %s: %w", name, err)
		case axes.index(name) >= 0:
			return fmt.Errorf("it has the axis %s twice", name)
		case n > MaxSize/axes.devices():
			return fmt.Errorf("it has more than %d devices", MaxSize)
		}
		axes = append(axes, dist.Axis{Name: name, Size: n})
	}
	q.Mesh = axes
	return nil
}

func getMesh(q *Question) []string { return givenIf(len(q.Mesh) > 0, mesh(q.Mesh).join(",")) }
