package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LoadOptions are for [LoadLanguageModel].
type LoadOptions struct {
	// DType is what the weights are converted to. If it is 0, it is the configuration's.
	DType tensor.DType
}

const (
	maxIndexBytes = 64 << 20
	maxHubShards  = 4096
)

// LoadLanguageModel reads a model that transformers has saved, in evaluation mode. The source is
// a folder, or a name on the Hugging Face Hub, as "Qwen/Qwen3-0.6B" or "Qwen/Qwen3-0.6B@revision".
// FP8, MXFP4 and NVFP4 weights stay packed, and collect no gradients.
// Downloads go to huggingface_hub's cache, and obey its variables, such as HF_HUB_OFFLINE and HF_TOKEN.
func LoadLanguageModel(source string, options ...LoadOptions) (*LanguageModel, error) {
	if len(options) > 1 {
		return nil, errors.New("LoadLanguageModel takes at most one set of options")
	}
	files, err := hub.Open(source)
	if err != nil {
		return nil, err
	}
	// The small files come first, so that a model that cannot run is refused before its weights are fetched.
	path, err := fetchFile(files, "config.json")
	if err != nil {
		return nil, err
	}
	c, err := readConfigFile(path)
	if err != nil {
		return nil, err
	}
	dtype := cmp.Or(cmp.Or(options...).DType, c.DType)
	if err := cmp.Or(checkModelDType(dtype), c.checkQuantization()); err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if err := c.readEndTokens(files); err != nil {
		return nil, err
	}
	var tokenizer *Tokenizer
	if path, err = fetchFile(files, "tokenizer.json"); err == nil {
		tokenizer, err = readTokenizer(path)
	}
	if err != nil && !hub.IsAbsent(err) {
		return nil, err
	}
	m, err := loadWeights(files, c, dtype)
	if err != nil {
		return nil, err
	}
	m.Tokenizer = tokenizer
	nn.Eval(m)
	return m, nil
}

// checkQuantization goes by the method's name. Some have several schemes, which only their weights tell apart.
func (c *Config) checkQuantization() error {
	if !slices.Contains([]string{"", "unnamed", "fp8", "fbgemm_fp8", "mxfp4", "modelopt", "compressed-tensors"}, c.Quantization) {
		return fmt.Errorf("the quant_method %q is not supported; weights may be FP8, MXFP4 or NVFP4", c.Quantization)
	}
	return nil
}

// readEndTokens takes those of generation_config.json, which for a chat model are more than config.json's.
func (c *Config) readEndTokens(files *hub.Source) error {
	var file struct {
		End idList `json:"eos_token_id"`
	}
	_, err := fetchJSON(files, "generation_config.json", maxConfigBytes, &file)
	if hub.IsAbsent(err) {
		return nil
	}
	if file.End != nil {
		c.endTokens = file.End
	}
	return err
}

func fetchJSON(files *hub.Source, name string, limit int64, into any) (path string, err error) {
	if path, err = fetchFile(files, name); err != nil {
		return "", err
	}
	text, err := textfile.Read(path, limit)
	if err != nil {
		return "", err
	}
	if err := decodeJSON([]byte(text), into); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return path, nil
}

func loadWeights(files *hub.Source, c Config, dtype tensor.DType) (*LanguageModel, error) {
	path, err := fetchWeights(files)
	if err != nil {
		return nil, err
	}
	weights, err := openWeights(path, &c, dtype)
	if err != nil {
		return nil, err
	}
	defer weights.close()
	m, err := buildLanguageModel(c, weights)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Name, err)
	}
	return m, nil
}

// fetchWeights returns the path of the one file, or of an index whose shards are all beside it.
func fetchWeights(files *hub.Source) (string, error) {
	path, noSingle := fetchFile(files, "model.safetensors")
	if !hub.IsAbsent(noSingle) {
		return path, noSingle
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	path, err := fetchJSON(files, "model.safetensors.index.json", maxIndexBytes, &index)
	if hub.IsAbsent(err) {
		return "", fmt.Errorf("%w; weights are read only from safetensors, and never unpickled", noSingle)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(shards) > maxHubShards {
		return "", fmt.Errorf("%s: %d shards are more than the limit of %d", path, len(shards), maxHubShards)
	}
	for i := 0; i < len(shards) && err == nil; i++ {
		_, err = fetchFile(files, shards[i])
	}
	return path, err
}
