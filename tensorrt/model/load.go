package model

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/model/internal/family"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/model/internal/weights"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LoadOptions are for [LoadLanguageModel].
type LoadOptions struct {
	// DType is what the weights are converted to. If it is 0, it is the configuration's, or else the weights' own.
	DType tensor.DType
	// Mesh, unless it is nil, has the model spread as [dist.Mesh.Spread] does, with the options in Spread. The host then
	// holds one tensor at a time, and each device is sent only its shards.
	Mesh   *dist.Mesh
	Spread dist.SpreadOptions
}

// LoadLanguageModel reads a model that transformers has saved, in evaluation mode. The source is
// a folder, or a name on the Hugging Face Hub, as "Qwen/Qwen3-0.6B" or "Qwen/Qwen3-0.6B@revision".
// Int8, FP8, MXFP4 and NVFP4 weights stay packed, and collect no gradients.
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
		return nil, withRemedy(err, source)
	}
	if err := c.checkHead(); err != nil {
		return nil, withRemedy(fmt.Errorf("%s: %w", source, err), source)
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
	m, err := loadWeights(files, c, cmp.Or(options...))
	if err != nil {
		return nil, err
	}
	m.Tokenizer, m.source = tokenizer, files
	nn.Eval(m)
	return m, nil
}

func (c *Config) checkWeightsFile() error {
	if c.weightsFile != "" && !strings.HasSuffix(c.weightsFile, weightsSuffix) && !strings.HasSuffix(c.weightsFile, indexSuffix) {
		return fmt.Errorf("transformers_weights is %q, and must end in %s or %s", c.weightsFile, weightsSuffix, indexSuffix)
	}
	return nil
}

func loadWeights(files *hub.Source, c Config, o LoadOptions) (*LanguageModel, error) {
	path, err := fetchWeights(files, c.weightsFile)
	if err != nil {
		return nil, err
	}
	dtype := o.DType
	if dtype == 0 && c.dtypeStated {
		dtype = c.DType
	}
	architecture := c.architecture()
	w, err := weights.Open(path, dtype, architecture.Rename)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if o.Mesh != nil {
		w.ReadOnHost()
	}
	if !c.dtypeStated {
		c.DType, c.dtypeStated = cmp.Or(w.OwnDType(), c.DType), true
	}
	if c.Tied {
		if c.Tied, err = w.Tie(architecture.Embedding(), family.Head+".weight"); err != nil {
			return nil, err
		}
	}
	m, err := buildOn(o.Mesh, c, w, o.Spread)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Name, err)
	}
	return m, nil
}

// NewLanguageModelOn is [NewLanguageModel] and then [dist.Mesh.Spread], except that each device draws only its own
// shards. The weights are those that one device would draw. A nil mesh is one device.
func NewLanguageModelOn(mesh *dist.Mesh, c Config, dtype tensor.DType, options ...dist.SpreadOptions) (*LanguageModel, error) {
	return buildOn(mesh, c, weights.Random(cmp.Or(dtype, c.DType)), options...)
}

// buildOn builds the model twice: first of shapes alone, to learn where each tensor goes.
func buildOn(mesh *dist.Mesh, c Config, w *weights.Source, options ...dist.SpreadOptions) (m *LanguageModel, err error) {
	if mesh == nil {
		return buildLanguageModel(c, w)
	}
	var layout *dist.Layout
	failed := tensor.Try(func() {
		tensor.Scope(func() {
			var outline *LanguageModel
			if outline, err = buildLanguageModel(c, weights.Shapes(w.DType())); err == nil {
				layout = mesh.Layout(outline, options...)
			}
		})
	})
	if err = cmp.Or(failed, err); err != nil {
		return nil, err
	}
	w.PlaceBy(layout)
	if m, err = buildLanguageModel(c, w); err != nil {
		return nil, err
	}
	if err := tensor.Try(func() { mesh.Spread(m, options...) }); err != nil {
		w.Free()
		return nil, err
	}
	return m, nil
}
