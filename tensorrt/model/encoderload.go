package model

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/model/internal/bert"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/model/internal/sentence"
	"github.com/gotpu/gotpu/tensorrt/model/internal/weights"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// EncoderOptions are for [LoadEncoder].
type EncoderOptions struct {
	// DType is what the weights are converted to. If it is 0, it is the configuration's, or else the weights' own.
	DType tensor.DType
	// Labels, unless it is nil, gives the model a new head for these classes, with random weights, in place of any that it has.
	Labels []string
}

// LoadEncoder reads a model of BERT's family that transformers or sentence-transformers has saved, in evaluation
// mode. Its type is bert, distilbert, roberta, xlm-roberta or mpnet. The source is as for [LoadLanguageModel].
func LoadEncoder(source string, options ...EncoderOptions) (*Encoder, error) {
	if len(options) > 1 {
		return nil, errors.New("LoadEncoder takes at most one set of options")
	}
	var o EncoderOptions
	if len(options) == 1 {
		o = options[0]
	}
	files, err := hub.Open(source)
	if err != nil {
		return nil, err
	}
	// The small files come first, so that a model that cannot run is refused before its weights are fetched.
	e := &Encoder{source: files, BatchSize: 32}
	if err := e.readConfig(source, o.Labels); err != nil {
		return nil, err
	}
	stored, err := e.storage(o.DType)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if err := e.readSettings(); err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if err := e.loadWeights(stored); err != nil {
		return nil, err
	}
	nn.Eval(e)
	return e, nil
}

// Load returns a *[LanguageModel] or an *[Encoder], whichever the source's config.json describes.
func Load(source string, options ...LoadOptions) (nn.Module, error) {
	lm, err := LoadLanguageModel(source, options...)
	if err == nil {
		return lm, nil
	}
	if refusal, ok := errors.AsType[*unsupportedError](err); !ok || !slices.Contains(bert.Types(), refusal.purpose.Type) {
		return nil, err
	}
	encoder, err := LoadEncoder(source, EncoderOptions{DType: cmp.Or(options...).DType})
	if err != nil {
		return nil, err
	}
	return encoder, nil
}

func (e *Encoder) readConfig(source string, labels []string) error {
	file, err := fetchFile(e.source, "config.json")
	if err != nil {
		return err
	}
	return parseFile(file, maxConfigBytes, func(text []byte) (err error) {
		e.config, err = bert.Parse(text)
		switch {
		case errors.Is(err, bert.ErrUnsupported):
			return fmt.Errorf("%w.\n%s", err, encoderRemedy(text, source))
		case err == nil && labels != nil:
			return e.config.NewHead(labels)
		}
		return err
	})
}

// encoderRemedy says what would run a model that LoadEncoder does not.
func encoderRemedy(config []byte, source string) string {
	purpose := readPurpose(config)
	head, inputs := purpose.head(), `"input_ids", "attention_mask"`
	if purpose.Type == "" {
		return "It is not one of transformers' models. Export it with torch.export, as docs/exported.md shows, and use model.LoadExported"
	}
	if _, err := parseConfig(config); err == nil && head == "ForCausalLM" {
		return fmt.Sprintf("It is a language model, so load it with model.LoadLanguageModel(%q)", source)
	}
	if !slices.Contains(otherHeads, head) || head == "ForMaskedLM" {
		head = ""
	}
	if purpose.EncoderDecoder {
		inputs += `, "decoder_input_ids"`
	}
	command := fmt.Sprintf(exportCommand, head, pretrainedArguments(source), inputs)
	return "If it takes text, this command exports it, for model.LoadExported(\"model.pt2\"):\n\n" + command
}

// encoderStorage is how an encoder's weights are read. A dtype of 0 is their own.
type encoderStorage struct {
	file  string
	dtype tensor.DType
}

// storage checks the settings that an encoder has in common with a language model.
func (e *Encoder) storage(asked tensor.DType) (encoderStorage, error) {
	var common commonFile
	if err := pyjson.Unmarshal(e.config.Text, &common); err != nil {
		return encoderStorage{}, err
	}
	stated := cmp.Or(common.DType, common.TorchDType)
	stored := encoderStorage{file: common.Weights, dtype: cmp.Or(asked, dtypeNames[stated])}
	switch {
	case stored.dtype == 0 && stated != "":
		return stored, fmt.Errorf("the dtype %q is not supported, as float32, bfloat16, float16 and float64 are", stated)
	case stored.dtype != 0 && !weights.IsModelDType(stored.dtype):
		return stored, fmt.Errorf("an encoder's dtype is Float32, BFloat16, Float16 or Float64, not %v", stored.dtype)
	}
	c := Config{Hidden: e.config.Hidden, Intermediate: e.config.Intermediate, weightsFile: common.Weights}
	if common.Quantization != nil {
		c.quantization, c.Quantization = *common.Quantization, common.Quantization.Method
	}
	return stored, cmp.Or(c.checkQuantization(), c.checkWeightsFile())
}

// readSettings reads sentence-transformers' files, and the tokenizer.
func (e *Encoder) readSettings() error {
	read := func(name string, into any) (bool, error) { return readOptional(e.source, name, maxConfigBytes, into) }
	s, err := sentence.Read(read, e.config.Hidden)
	if err != nil {
		return err
	}
	e.settings, e.Pooling, e.Dimensions, e.Prompts, e.DefaultPrompt = s, s.Pooling, s.Dimensions, s.Prompts, s.DefaultPrompt
	if e.ScoreActivation, err = e.scoreActivation(); err != nil {
		return err
	}
	if e.Tokenizer, err = loadTokenizerIfAny(e.source); err != nil {
		return err
	}
	stated := s.MaxLength
	if e.Tokenizer != nil {
		stated = cmp.Or(stated, e.Tokenizer.MaxLength())
		if s.Lowercase {
			e.Tokenizer.inner.Lowercase()
		}
	}
	e.MaxLength = min(cmp.Or(stated, e.config.MaxLength()), e.config.MaxLength())
	return nil
}

// loadTokenizerIfAny returns nil for a model that was saved without one, and an error for one that is in a form that is not read.
func loadTokenizerIfAny(files *hub.Source) (*Tokenizer, error) {
	t, err := loadTokenizer(files)
	if !hub.IsAbsent(err) {
		return t, err
	}
	for _, name := range []string{"tokenizer_config.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model"} {
		if _, other := fetchFile(files, name); other == nil {
			return nil, fmt.Errorf("%w; in Python, AutoTokenizer.from_pretrained(name).save_pretrained(folder) writes a tokenizer.json for most classes", err)
		} else if !hub.IsAbsent(other) {
			return nil, other
		}
	}
	return nil, nil
}

// scoreActivation looks in each place where some version of CrossEncoder has saved it.
func (e *Encoder) scoreActivation() (nn.Module, error) {
	var config struct {
		Newer struct {
			Activation string `json:"activation_fn"`
		} `json:"sentence_transformers"`
		Older string `json:"sbert_ce_default_activation_function"`
	}
	if err := pyjson.Unmarshal(e.config.Text, &config); err != nil {
		return nil, err
	}
	if name := cmp.Or(e.settings.ScoreActivation, config.Newer.Activation, config.Older); name != "" {
		return sentence.Activation(name)
	}
	if len(e.config.Labels) == 1 {
		return nn.Sigmoid{}, nil
	}
	return nil, nil
}

func (e *Encoder) loadWeights(stored encoderStorage) error {
	densePaths, err := e.fetchDense()
	if err != nil {
		return err
	}
	file, err := fetchWeights(e.source, stored.file)
	if err != nil {
		return err
	}
	w, err := weights.Open(file, stored.dtype, e.config.Rename)
	if err != nil {
		return err
	}
	defer w.Close()
	var parts bert.Parts
	if err := w.Build(func() { parts = e.config.Build(w) }); err != nil {
		return fmt.Errorf("%s: %w", e.source.Name, err)
	}
	e.PreClassifier, e.Classifier, e.Dropout.P = parts.PreClassifier, parts.Classifier, parts.Dropout
	if prefix := e.config.Prefix(); prefix == "" {
		e.bare = parts.Body
	} else {
		e.prefixed = map[string]*transformer.BERT{prefix: parts.Body}
	}
	for i, m := range e.settings.After {
		var module nn.Module = transformer.Normalize{}
		if m.Dense != nil {
			if module, err = loadDense(densePaths[i], m.Dense, w.DType()); err != nil {
				walk.Find(e, 0, func(_ string, t *tensor.Tensor) { t.Free() })
				return err
			}
		}
		e.AfterPooling = append(e.AfterPooling, module)
	}
	return nil
}

// fetchDense returns the path of each Dense module's weights, by its place after the pooling.
func (e *Encoder) fetchDense() (map[int]string, error) {
	paths := map[int]string{}
	for i, m := range e.settings.After {
		if m.Dense == nil {
			continue
		}
		file, err := fetchFile(e.source, path.Join(m.Folder, "model"+weightsSuffix))
		if hub.IsAbsent(err) {
			return nil, fmt.Errorf("%w; weights are read only from safetensors, which SentenceTransformer(name).save(folder) writes", err)
		}
		if err != nil {
			return nil, err
		}
		paths[i] = file
	}
	return paths, nil
}

func loadDense(file string, d *sentence.Dense, dtype tensor.DType) (nn.Module, error) {
	activation, err := sentence.Activation(d.Activation)
	if err != nil {
		return nil, err
	}
	w, err := weights.Open(file, dtype, func(stored string) string { return stored })
	if err != nil {
		return nil, err
	}
	defer w.Close()
	var layers nn.Sequential
	if err := w.Build(func() { layers = append(layers, w.Linear("linear", 0, d.In, d.Out, d.Bias)) }); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if activation != nil {
		layers = append(layers, activation)
	}
	return layers, nil
}
