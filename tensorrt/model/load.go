package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LoadOptions are for [LoadLanguageModel].
type LoadOptions struct {
	// DType is what the weights are converted to. If it is 0, it is the configuration's, or else the weights' own.
	DType tensor.DType
}

const (
	maxIndexBytes = 64 << 20
	maxHubShards  = 4096

	weightsSuffix = ".safetensors"
	indexSuffix   = ".safetensors.index.json"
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
	dtype := cmp.Or(options...).DType
	if err := cmp.Or(checkModelDType(cmp.Or(dtype, c.DType)), c.checkQuantization(), c.checkWeightsFile()); err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if err := c.readGenerationConfig(files); err != nil {
		return nil, err
	}
	tokenizer, err := loadTokenizer(files)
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

func (c *Config) checkWeightsFile() error {
	if c.weightsFile != "" && !strings.HasSuffix(c.weightsFile, weightsSuffix) && !strings.HasSuffix(c.weightsFile, indexSuffix) {
		return fmt.Errorf("transformers_weights is %q, and must end in %s or %s", c.weightsFile, weightsSuffix, indexSuffix)
	}
	return nil
}

// readGenerationConfig lets generation_config.json, if there is one, replace what config.json says of generating.
func (c *Config) readGenerationConfig(files *hub.Source) error {
	path, err := fetchFile(files, "generation_config.json")
	if hub.IsAbsent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return parseFile(path, maxConfigBytes, func(text []byte) (err error) {
		c.generation, err = parseGenerationConfig(text)
		return err
	})
}

func loadWeights(files *hub.Source, c Config, dtype tensor.DType) (*LanguageModel, error) {
	path, err := fetchWeights(files, c.weightsFile)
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
// The name is that of either, or empty for the usual ones.
func fetchWeights(files *hub.Source, name string) (string, error) {
	switch {
	case strings.HasSuffix(name, indexSuffix):
		return fetchShards(files, path.Clean(name))
	case name != "":
		return fetchFile(files, path.Clean(name))
	}
	single, noSingle := fetchFile(files, "model"+weightsSuffix)
	if !hub.IsAbsent(noSingle) {
		return single, noSingle
	}
	if _, err := fetchFile(files, "model"+indexSuffix); hub.IsAbsent(err) {
		return "", fmt.Errorf("%w; weights are read only from safetensors, and never unpickled", noSingle)
	} else if err != nil {
		return "", err
	}
	return fetchShards(files, "model"+indexSuffix)
}

// fetchShards returns the path of their index.
func fetchShards(files *hub.Source, indexName string) (string, error) {
	// transformers looks for shards in the model's folder, and package checkpoint beside their index.
	if strings.Contains(indexName, "/") {
		return "", fmt.Errorf("%s: transformers_weights is %q, and an index in another folder is not supported", files.Name, indexName)
	}
	indexPath, err := fetchFile(files, indexName)
	if err != nil {
		return "", err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := readJSON(indexPath, maxIndexBytes, &index); err != nil {
		return "", err
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(shards) > maxHubShards {
		return "", fmt.Errorf("%s: %d shards are more than the limit of %d", indexPath, len(shards), maxHubShards)
	}
	for _, shard := range shards {
		if _, err := fetchFile(files, shard); err != nil {
			return "", err
		}
	}
	return indexPath, nil
}
