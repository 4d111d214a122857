package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Config is a language model's architecture and sizes, as in its config.json.
type Config struct {
	// Type is "gpt2", "llama", "mistral", "qwen2" or "qwen3".
	Type string
	// Vocabulary counts the tokens, and Context the positions.
	Vocabulary, Context int
	// Hidden is the size of a token's vector, and Intermediate that inside a block's perceptron.
	Layers, Hidden, Intermediate int
	// Heads counts the query's, and KVHeads the key's and the value's.
	Heads, KVHeads, HeadSize int
	// Window, unless it is 0, is how many positions a query sees, its own among them.
	Window int
	// Tied says that the output layer's weight is the embedding's. A loaded model is not tied,
	// whatever its config.json says, if its file has an output layer that differs from the embedding.
	Tied bool
	// DType is that of the published weights. If config.json does not say, it is Float32
	// until they are loaded.
	DType tensor.DType
	// Quantization names the method by which they are packed, or is empty.
	Quantization string

	activation       string
	eps, spread      float64
	qkvBias, outBias bool
	mlpBias          bool
	rope             ropeSettings
	// The dropouts' probabilities.
	dropEmbedding, dropAttention, dropResidual float64
	// GPT-2 can leave its scores unscaled, and divide them by the layer's number.
	unscaled, scaleByLayer bool
	// padToken is the token whose embedding collects no gradient, if there is one. It may count from the end.
	padToken *int
	// weightsFile is transformers_weights, which names the weights' file or index.
	weightsFile string
	// dtypeStated is false if DType is only the default.
	dtypeStated  bool
	quantization quantizationConfig
	generation   generationConfig
	// cacheWindow, unless it is 0, is a window that transformers applies to its cache alone.
	cacheWindow int
}

// The limits on what describes a model.
const (
	maxConfigBytes = 4 << 20
	maxLayers      = 1024
	maxModelSize   = 1 << 24
	maxHeadSize    = 1 << 12
)

// ReadConfig reads a config.json, or that of a folder, or that of a model on the Hugging Face
// Hub, as "Qwen/Qwen3-8B" or "Qwen/Qwen3-8B@revision". It fetches no weights.
func ReadConfig(source string) (Config, error) {
	path, err := fileOf(source, "config.json")
	if err != nil {
		return Config{}, err
	}
	return readConfigFile(path)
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
		return errors.New("is_causal is off, and attention in both directions is not supported; export the model with torch.export, and use LoadExported")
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

// parseConfig fills in what a file leaves out as transformers does.
func parseConfig(text []byte) (c Config, err error) {
	common := commonFile{Causal: true}
	// Other types of model may give the same names other meanings, so the type is checked first.
	err = pyjson.Unmarshal(text, &common)
	c = Config{Type: common.Type, spread: cmp.Or(common.Spread, 0.02), weightsFile: common.Weights}
	if err != nil && c.Type == "" {
		return c, err
	}
	if err := cmp.Or(c.checkType(), err, common.refusal()); err != nil {
		return c, err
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
	if c.generation, err = parseGenerationConfig(text); err != nil {
		return c, err
	}
	c.cacheWindow = cmp.Or(common.Window, common.Chunk)
	read := c.readLlama
	if c.Type == "gpt2" {
		read = c.readGPT2
	}
	if err := read(text); err != nil {
		return c, err
	}
	return c, c.check()
}

type gpt2File struct {
	Vocabulary    int     `json:"vocab_size"`
	Context       int     `json:"n_positions"`
	Hidden        int     `json:"n_embd"`
	Layers        int     `json:"n_layer"`
	Heads         int     `json:"n_head"`
	Intermediate  int     `json:"n_inner"`
	Activation    string  `json:"activation_function"`
	Eps           float64 `json:"layer_norm_epsilon"`
	DropEmbedding float64 `json:"embd_pdrop"`
	DropAttention float64 `json:"attn_pdrop"`
	DropResidual  float64 `json:"resid_pdrop"`
	Scaled        bool    `json:"scale_attn_weights"`
	Tied          bool    `json:"tie_word_embeddings"`
	ScaleByLayer  bool    `json:"scale_attn_by_inverse_layer_idx"`
	Cross         bool    `json:"add_cross_attention"`
	// The names that other models use take the place of GPT-2's own.
	OtherContext int `json:"max_position_embeddings"`
	OtherHidden  int `json:"hidden_size"`
	OtherLayers  int `json:"num_hidden_layers"`
	OtherHeads   int `json:"num_attention_heads"`
}

func (c *Config) readGPT2(text []byte) error {
	file := gpt2File{
		Vocabulary: 50257, Context: 1024, Hidden: 768, Layers: 12, Heads: 12, Activation: "gelu_new", Eps: 1e-5,
		DropEmbedding: 0.1, DropAttention: 0.1, DropResidual: 0.1, Scaled: true, Tied: true,
	}
	if err := pyjson.Unmarshal(text, &file); err != nil {
		return err
	}
	if file.Cross {
		return errors.New("add_cross_attention is not supported")
	}
	c.Vocabulary, c.Tied = file.Vocabulary, file.Tied
	c.Context, c.Layers = cmp.Or(file.OtherContext, file.Context), cmp.Or(file.OtherLayers, file.Layers)
	c.Hidden, c.Heads = cmp.Or(file.OtherHidden, file.Hidden), cmp.Or(file.OtherHeads, file.Heads)
	c.Intermediate, c.KVHeads, c.HeadSize = cmp.Or(file.Intermediate, 4*c.Hidden), c.Heads, c.Hidden/max(c.Heads, 1)
	c.activation, c.eps, c.unscaled, c.scaleByLayer = file.Activation, file.Eps, !file.Scaled, file.ScaleByLayer
	c.dropEmbedding, c.dropAttention, c.dropResidual = file.DropEmbedding, file.DropAttention, file.DropResidual
	return nil
}

// llamaFile has pointers where null means something other than a field that is left out.
type llamaFile struct {
	Vocabulary    int      `json:"vocab_size"`
	Context       int      `json:"max_position_embeddings"`
	Hidden        int      `json:"hidden_size"`
	Intermediate  int      `json:"intermediate_size"`
	Layers        int      `json:"num_hidden_layers"`
	Heads         int      `json:"num_attention_heads"`
	KVHeads       *int     `json:"num_key_value_heads"`
	HeadSize      int      `json:"head_dim"`
	Activation    string   `json:"hidden_act"`
	Eps           float64  `json:"rms_norm_eps"`
	Tied          bool     `json:"tie_word_embeddings"`
	AttentionBias bool     `json:"attention_bias"`
	MLPBias       bool     `json:"mlp_bias"`
	DropAttention float64  `json:"attention_dropout"`
	Window        *int     `json:"sliding_window"`
	UseWindow     bool     `json:"use_sliding_window"`
	FullLayers    int      `json:"max_window_layers"`
	LayerTypes    []string `json:"layer_types"`
	PadToken      *int     `json:"pad_token_id"`
}

func (c *Config) readLlama(text []byte) error {
	file := llamaFile{Vocabulary: 32000, Context: 2048, Hidden: 4096, Intermediate: 11008, Layers: 32, Heads: 32, Activation: "silu", Eps: 1e-6, Window: new(4096), FullLayers: 28}
	switch c.Type {
	case "mistral":
		file.Context, file.Intermediate, file.KVHeads = 131072, 14336, new(8)
	case "qwen3":
		file.HeadSize = 128
		fallthrough
	case "qwen2":
		file.Vocabulary, file.Context, file.Intermediate, file.KVHeads = 151936, 32768, 22016, new(32)
	}
	if err := pyjson.Unmarshal(text, &file); err != nil {
		return err
	}
	c.Vocabulary, c.Context, c.Layers, c.Hidden, c.Intermediate = file.Vocabulary, file.Context, file.Layers, file.Hidden, file.Intermediate
	c.Heads, c.KVHeads, c.HeadSize = file.Heads, *cmp.Or(file.KVHeads, &file.Heads), cmp.Or(file.HeadSize, file.Hidden/max(file.Heads, 1))
	c.Tied, c.activation, c.eps, c.dropAttention = file.Tied, file.Activation, file.Eps, file.DropAttention
	switch c.Type {
	case "llama":
		c.qkvBias, c.outBias, c.mlpBias = file.AttentionBias, file.AttentionBias, file.MLPBias
	case "qwen2":
		c.qkvBias = true
	case "qwen3":
		c.qkvBias, c.outBias = file.AttentionBias, file.AttentionBias
	}
	c.padToken = file.PadToken
	return cmp.Or(c.readWindow(&file), c.readRope(text))
}

// readWindow takes a sliding window that every layer has, or none has.
func (c *Config) readWindow(file *llamaFile) error {
	const full, sliding = "full_attention", "sliding_attention"
	isQwen := c.Type == "qwen2" || c.Type == "qwen3"
	window := 0
	if file.Window != nil && (c.Type == "mistral" || isQwen && file.UseWindow) {
		window = *file.Window
	}
	if c.Type != "llama" || file.LayerTypes != nil {
		c.cacheWindow = 0
	}
	switch kinds := slices.Compact(slices.Sorted(slices.Values(file.LayerTypes))); {
	case slices.Equal(kinds, []string{full}):
	case slices.Equal(kinds, []string{sliding}) && window != 0:
		c.Window = window
	case len(kinds) > 0:
		other := kinds[slices.IndexFunc(kinds, func(kind string) bool { return kind != full })]
		return fmt.Errorf("layer_types has %q, which is not supported; every layer must have full attention, or the same sliding window", other)
	case !isQwen || file.FullLayers <= 0:
		c.Window = window
	case window != 0 && file.FullLayers < file.Layers:
		return errors.New("use_sliding_window is not supported for only the layers after max_window_layers")
	}
	return nil
}

func (c *Config) checkType() error {
	switch c.Type {
	case "gpt2", "llama", "mistral", "qwen2", "qwen3":
		return nil
	case "":
		return errors.New("it has no model_type, so it is not a transformers configuration")
	}
	return fmt.Errorf("the model_type %q is not supported, as gpt2, llama, mistral, qwen2 and qwen3 are; export it with torch.export, and use LoadExported", c.Type)
}

func (c *Config) check() error {
	if c.activation == "" && c.eps == 0 {
		return errors.New("the configuration is not from ReadConfig; read one, and then change its fields")
	}
	for _, size := range []struct {
		what     string
		n, limit int
	}{
		{"the size of the vocabulary", c.Vocabulary, maxModelSize}, {"the number of positions", c.Context, maxModelSize}, {"the number of layers", c.Layers, maxLayers},
		{"the hidden size", c.Hidden, maxModelSize}, {"the intermediate size", c.Intermediate, maxModelSize}, {"the number of heads", c.Heads, maxHeadSize},
		{"the number of key-value heads", c.KVHeads, maxHeadSize}, {"the size of a head", c.HeadSize, maxHeadSize},
	} {
		if size.n < 1 || size.n > size.limit {
			return fmt.Errorf("%s must be from 1 to %d, not %d", size.what, size.limit, size.n)
		}
	}
	gpt2 := c.Type == "gpt2"
	switch {
	case c.Heads%c.KVHeads != 0 || gpt2 && c.Heads != c.KVHeads:
		return fmt.Errorf("%d heads cannot share %d key-value heads", c.Heads, c.KVHeads)
	case gpt2 && c.Heads*c.HeadSize != c.Hidden:
		return fmt.Errorf("a hidden size of %d does not make %d heads of %d", c.Hidden, c.Heads, c.HeadSize)
	case !gpt2 && c.HeadSize%2 != 0:
		return fmt.Errorf("rotary positions need heads of an even size, not %d", c.HeadSize)
	case c.Window < 0 || c.eps < 0 || c.spread < 0:
		return errors.New("the sliding window, the norms' epsilon and initializer_range cannot be negative")
	case min(c.dropEmbedding, c.dropAttention, c.dropResidual) < 0 || max(c.dropEmbedding, c.dropAttention, c.dropResidual) > 1:
		return errors.New("a dropout's probability must be from 0 to 1")
	case activations[c.activation] == nil:
		return fmt.Errorf("the activation %q is not supported", c.activation)
	case !gpt2:
		return cmp.Or(c.checkType(), c.rope.check())
	}
	return nil
}
