package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model/internal/bert"
	"github.com/gotpu/gotpu/tensorrt/model/internal/family"
	"github.com/gotpu/gotpu/tensorrt/model/internal/folder"
	"github.com/gotpu/gotpu/tensorrt/model/internal/sentence"
	"github.com/gotpu/gotpu/tensorrt/model/internal/weights"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Save is [LanguageModel.Save] for an encoder, which [LoadEncoder], transformers and sentence-transformers load.
// It also saves Pooling, MaxLength, Dimensions and the prompts as they are now.
func (e *Encoder) Save(path string, options ...SaveOptions) error {
	return saveModel(path, e, options, func() (*savedModel, error) {
		e.need("Save")
		saved := &savedModel{dtype: e.firstScale().DType(), state: nn.StateDict(e), files: folder.Files{}}
		maps.DeleteFunc(saved.state, func(name string, _ *tensor.Tensor) bool { return strings.HasPrefix(name, "after_pooling.") })
		isLeftOut := func(stored string) bool {
			return e.config.Rename(stored) == "" && saved.state[stored] == nil && !strings.HasSuffix(stored, "_ids")
		}
		err := cmp.Or(checkLayers(saved.state, e.fresh), checkNothingIsLost(path, isLeftOut), pyjson.Unmarshal(e.config.Text, &saved.settings))
		if err != nil {
			return nil, err
		}
		if classes := readPurpose(e.config.Text).Architectures; e.config.Head == bert.NoHead && len(classes) > 0 {
			if start, _, hadHead := strings.Cut(classes[0], "For"); hadHead { // which was not loaded
				saved.settings.Set("architectures", []string{start + "Model"})
			}
		}
		if err := saved.copyTokenizer(e.Tokenizer); err != nil {
			return nil, err
		}
		return saved, e.saveSentenceFiles(saved)
	})
}

// fresh returns the layers that the encoder's configuration makes, with random weights.
func (e *Encoder) fresh() (any, error) {
	var parts bert.Parts
	w := weights.Random(tensor.BFloat16)
	if err := w.Build(func() { parts = e.config.Build(w) }); err != nil {
		return nil, err
	}
	if parts.Body.Pooler == nil && e.Body().Pooler != nil { // which a model without a head may have or lack
		parts.Body.Pooler = nn.NewLinear(e.config.Hidden, e.config.Hidden)
	}
	return map[string]any{e.config.Prefix(): parts.Body, "pre_classifier": parts.PreClassifier, "classifier": parts.Classifier}, nil
}

// The files of sentence-transformers that may be written anew.
const modulesFile, promptsFile, transformerFile = "modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"

// saveSentenceFiles copies the files that loading has read, and then puts the encoder's changes in them.
func (e *Encoder) saveSentenceFiles(saved *savedModel) error {
	loaded, err := sentence.Read(func(name string, into any) (bool, error) {
		if err := saved.copyFiles(e.source, name); err != nil {
			return false, err
		}
		return readOptional(e.source, name, maxConfigBytes, into)
	}, e.config.Hidden)
	if err != nil {
		return err
	}
	if activation, _ := e.scoreActivation(); !reflect.DeepEqual(activation, e.ScoreActivation) {
		return errors.New("its ScoreActivation has changed, which cannot be saved")
	}
	if err := e.saveDense(saved, loaded.After); err != nil {
		return err
	}
	if e.Tokenizer != nil && e.MaxLength != min(cmp.Or(loaded.MaxLength, e.Tokenizer.MaxLength(), e.config.MaxLength()), e.config.MaxLength()) {
		err = saved.edit("tokenizer_config.json", map[string]any{"model_max_length": e.MaxLength})
		if loaded.MaxLength != 0 {
			err = cmp.Or(err, saved.edit(transformerFile, map[string]any{"max_seq_length": e.MaxLength, "do_lower_case": loaded.Lowercase}))
		}
	}
	samePrompts := maps.Equal(e.Prompts, loaded.Prompts) && e.DefaultPrompt == loaded.DefaultPrompt
	if err != nil || samePrompts && e.Dimensions == loaded.Dimensions && slices.Equal(e.Pooling, loaded.Pooling) {
		return err
	}
	return e.savePooling(saved, loaded)
}

// savePooling writes the pooling, the prompts and the dimensions.
func (e *Encoder) savePooling(saved *savedModel, loaded *sentence.Settings) error {
	if saved.files[modulesFile] == nil {
		saved.files[modulesFile] = []byte(`[
  {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
  {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}
]
`)
	}
	var modules []struct{ Path string }
	if err := pyjson.Unmarshal(saved.files[modulesFile], &modules); err != nil {
		return err
	}
	if len(modules) > 1 && (!slices.Equal(e.Pooling, loaded.Pooling) || saved.files[path.Join(modules[1].Path, "config.json")] == nil) {
		pooling := path.Join(modules[1].Path, "config.json")
		saved.files[pooling] = nil
		settings := map[string]any{"embedding_dimension": e.config.Hidden, "pooling_mode": e.Pooling, "include_prompt": !loaded.SkipsPrompt}
		if err := saved.edit(pooling, settings); err != nil {
			return err
		}
	} else if !slices.Equal(e.Pooling, loaded.Pooling) {
		return errors.New("its Pooling has changed, and its modules.json has no module that pools")
	}
	prompts := map[string]any{"prompts": e.Prompts, "default_prompt_name": nil, "truncate_dim": nil}
	if e.DefaultPrompt != "" {
		prompts["default_prompt_name"] = e.DefaultPrompt
	}
	if e.Dimensions != 0 {
		prompts["truncate_dim"] = e.Dimensions
	}
	return saved.edit(promptsFile, prompts)
}

// saveDense gives each Dense module after the pooling a file of its own.
func (e *Encoder) saveDense(saved *savedModel, loaded []sentence.Module) error {
	if len(e.AfterPooling) != len(loaded) {
		return errors.New("its AfterPooling has other modules than it was loaded with, which cannot be saved")
	}
	for i, module := range loaded {
		wanted, state := map[string][]int{}, map[string]*tensor.Tensor{}
		for name, t := range nn.StateDict(e.AfterPooling[i]) {
			state[strings.Replace(name, "0.", "linear.", 1)] = t
		}
		if module.Dense != nil {
			wanted["linear.weight"] = []int{module.Dense.Out, module.Dense.In}
		}
		if module.Dense != nil && module.Dense.Bias {
			wanted["linear.bias"] = []int{module.Dense.Out}
		}
		err := statedict.Mismatch(wanted, shapesOf(state))
		if err == nil && module.Dense != nil {
			saved.files[path.Join(module.Folder, "model"+weightsSuffix)], err = asSafetensors(state)
		}
		if err != nil {
			return fmt.Errorf("module %d of its AfterPooling: %w", i, err)
		}
	}
	return nil
}

// asSafetensors returns the contents of a file that holds a few small tensors.
func asSafetensors(tensors map[string]*tensor.Tensor) ([]byte, error) {
	temporary, err := os.MkdirTemp("", "gotpu-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(temporary)
	file := filepath.Join(temporary, "model"+weightsSuffix)
	if err := checkpoint.Save(file, tensors); err != nil {
		return nil, err
	}
	return os.ReadFile(file)
}

// edit changes some settings in one of the JSON files that are to be saved, which it makes if need be.
func (s *savedModel) edit(name string, changes map[string]any) error {
	settings := family.Settings{}
	if s.files[name] != nil {
		if err := pyjson.Unmarshal(bytes.TrimPrefix(s.files[name], []byte("\ufeff")), &settings); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for key, value := range changes {
		settings.Set(key, value)
	}
	text, err := json.MarshalIndent(settings, "", "  ")
	s.files[name] = append(text, '\n')
	return err
}
