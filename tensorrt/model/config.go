package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/model/internal/family"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Config is a language model's architecture and sizes, as in its config.json.
type Config struct {
	// Type is transformers' model_type, such as "llama". That of a multimodal Gemma 3 is its text part's, "gemma3_text".
	Type string
	// Vocabulary counts the tokens, and Context the positions.
	Vocabulary, Context int
	// Hidden is the size of a token's vector, and Intermediate that inside a block's perceptron.
	Layers, Hidden, Intermediate int
	// Heads counts the query's, and KVHeads the key's and the value's.
	Heads, KVHeads, HeadSize int
	// ValueSize is that of a head's value in latent attention. It is otherwise 0, and values have the HeadSize.
	ValueSize int
	// Window, unless it is 0, is how many positions a query sees in the layers that slide, its own among them.
	Window int
	// Experts counts those in a mixture's layer, and ActiveExperts those that each token is routed to.
	// ExpertIntermediate is the size inside one, or 0 if that is Intermediate. A dense model has 0 for all three.
	Experts, ActiveExperts, ExpertIntermediate int
	// Tied says that the output layer's weight is the embedding's. A loaded model is not tied,
	// whatever its config.json says, if its file has an output layer that differs from the embedding.
	Tied bool
	// DType is that of the published weights. If config.json does not say, it is Float32
	// until they are loaded.
	DType tensor.DType
	// Quantization names the method by which they are packed, or is empty.
	Quantization string

	// text is that of config.json, and parsed is what its family has read from it.
	text   string
	parsed family.Config
	// weightsFile is transformers_weights, which names the weights' file or index.
	weightsFile string
	// dtypeStated is false if DType is only the default.
	dtypeStated  bool
	quantization quantizationConfig
	generation   generationConfig
	// cacheWindow, unless it is 0, is a window that transformers applies to its cache alone.
	cacheWindow int
}

const maxConfigBytes = 4 << 20

// ReadConfig reads a config.json, or that of a folder, or that of a model on the Hugging Face
// Hub, as "Qwen/Qwen3-8B" or "Qwen/Qwen3-8B@revision". It fetches no weights.
// For a model that is valid and is not supported, the error is an [errors.ErrUnsupported], and says what would run it.
func ReadConfig(source string) (Config, error) {
	path, err := fileOf(source, "config.json")
	if err != nil {
		return Config{}, err
	}
	c, err := readConfigFile(path)
	return c, withRemedy(err, source)
}

func readConfigFile(path string) (c Config, err error) {
	err = parseFile(path, maxConfigBytes, func(text []byte) (err error) {
		c, err = parseConfig(text)
		return err
	})
	if err != nil {
		return Config{}, err
	}
	return c, nil
}

// commonFile has the settings that transformers reads for every type of model.
type commonFile struct {
	Type         string              `json:"model_type"`
	DType        string              `json:"dtype"`
	TorchDType   string              `json:"torch_dtype"`
	Spread       float64             `json:"initializer_range"`
	Weights      string              `json:"transformers_weights"`
	Quantization *quantizationConfig `json:"quantization_config"`
	Window       int                 `json:"sliding_window"`
	Chunk        int                 `json:"attention_chunk_size"`

	Causal         pyjson.Truth `json:"is_causal"`
	PerLayer       pyjson.Truth `json:"per_layer_config"`
	SharedKV       pyjson.Truth `json:"kv_sharing_modes"`
	VersionedFiles pyjson.Truth `json:"configuration_files"`
}

// refusal names a setting that would change the model's results, and that is not followed.
func (file *commonFile) refusal() error {
	switch {
	case !bool(file.Causal):
		return errors.New("is_causal is off, and attention in both directions is not supported")
	case bool(file.PerLayer):
		return errors.New("per_layer_config is not supported")
	case bool(file.SharedKV):
		return errors.New("kv_sharing_modes is not supported")
	case bool(file.VersionedFiles):
		return errors.New("configuration_files, which picks another file by transformers' version, is not supported")
	}
	return nil
}

// dtypeNames has PyTorch's names.
var dtypeNames = map[string]tensor.DType{
	"float16": tensor.Float16, "half": tensor.Float16, "bfloat16": tensor.BFloat16,
	"float32": tensor.Float32, "float": tensor.Float32, "float64": tensor.Float64, "double": tensor.Float64,
}

// parseConfig fills in what a file leaves out as transformers does. If the file is of a model that
// transformers may run and this package does not, the error is an [*unsupportedError].
func parseConfig(text []byte) (c Config, err error) {
	common := commonFile{Causal: true}
	// Other types of model may give the same names other meanings, so the type is checked first.
	err = pyjson.Unmarshal(text, &common)
	switch {
	case common.Type == "":
		return c, cmp.Or(err, errors.New("it has no model_type, so it is not a transformers configuration"))
	case common.Type == family.Multimodal:
		if text, err = family.TextPart(text); err != nil {
			return c, err
		}
		return parseConfig(text)
	case !slices.Contains(family.Types(), common.Type):
		return c, unsupported(text, fmt.Errorf("the model_type %q is not supported, as %s are", common.Type, supportedTypes()))
	case err != nil:
		return c, err
	}
	if err := common.refusal(); err != nil {
		return c, unsupported(text, err)
	}
	parsed, err := family.Read(common.Type, text, cmp.Or(common.Spread, 0.02))
	if err == nil {
		err = parsed.Check()
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return c, unsupported(text, err)
	} else if err != nil {
		return c, err
	}
	c = Config{
		Type: parsed.Type, Vocabulary: parsed.Vocabulary, Context: parsed.Context,
		Layers: parsed.Layers, Hidden: parsed.Hidden, Intermediate: parsed.Intermediate,
		Heads: parsed.Heads, KVHeads: parsed.KVHeads, HeadSize: parsed.HeadSize, ValueSize: parsed.ValueSize, Window: parsed.Window,
		Experts: parsed.Experts, ActiveExperts: parsed.ActiveExperts, ExpertIntermediate: parsed.ExpertIntermediate, Tied: parsed.Tied,
		text: strings.TrimSpace(strings.ReplaceAll(string(text), "\r\n", "\n")), parsed: parsed, weightsFile: common.Weights,
	}
	dtype := cmp.Or(common.DType, common.TorchDType)
	c.dtypeStated = dtype != ""
	c.DType = dtypeNames[cmp.Or(dtype, "float32")]
	if c.DType == 0 {
		return c, fmt.Errorf("the dtype %q is not supported, as float32, bfloat16, float16 and float64 are", dtype)
	}
	if common.Quantization != nil {
		c.quantization = *common.Quantization
		c.Quantization = cmp.Or(c.quantization.Method, "unnamed")
	}
	if !parsed.OwnsWindow {
		c.cacheWindow = cmp.Or(common.Window, common.Chunk)
	}
	c.generation, err = parseGenerationConfig(text)
	return c, err
}

func supportedTypes() string {
	types := slices.Sorted(slices.Values(append(family.Types(), family.Multimodal)))
	last := len(types) - 1
	return strings.Join(types[:last], ", ") + " and " + types[last]
}

// architecture returns what was read, with the sizes as they are now.
func (c *Config) architecture() *family.Config {
	a := c.parsed
	a.Vocabulary, a.Context, a.Tied = c.Vocabulary, c.Context, c.Tied
	a.Layers, a.Hidden, a.Intermediate = c.Layers, c.Hidden, c.Intermediate
	a.Heads, a.KVHeads, a.HeadSize, a.ValueSize, a.Window = c.Heads, c.KVHeads, c.HeadSize, c.ValueSize, c.Window
	a.Experts, a.ActiveExperts, a.ExpertIntermediate = c.Experts, c.ActiveExperts, c.ExpertIntermediate
	return &a
}

func (c *Config) check() error {
	switch {
	case c.parsed.Type == "":
		return errors.New("the configuration is not from ReadConfig; read one, and then change its fields")
	case c.Type != c.parsed.Type:
		return fmt.Errorf("the configuration was read as %q, and its Type cannot change to %q", c.parsed.Type, c.Type)
	}
	return c.architecture().Check()
}
