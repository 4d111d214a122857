package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model/internal/family"
	"github.com/gotpu/gotpu/tensorrt/model/internal/folder"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/model/internal/peft"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// SaveOptions are for [LanguageModel.Save] and [Encoder.Save].
type SaveOptions struct {
	// ShardBytes is the most that one file of weights holds. 0 means 5 GB.
	ShardBytes int64
	// Decode writes quantised weights as ordinary ones, which any library reads.
	Decode bool
}

const usualShardBytes = 5e9

// Save writes the model to a folder, from which [LoadLanguageModel] and transformers load it: its configuration and
// weights, and the generation settings, tokenizer and chat templates that it was loaded with. An adapter must be merged first.
//
// The folder may be the one that the model came from. If the save fails or is interrupted, the files that were there stay.
func (m *LanguageModel) Save(path string, options ...SaveOptions) error {
	return saveModel(path, m, options, func() (*savedModel, error) {
		m.need("Save")
		c, state := m.config, nn.StateDict(m)
		const head = family.Head + ".weight"
		c.Tied = isSameTensor(state[head], state[c.architecture().Embedding()])
		if m.Model != nil {
			c.Layers = len(m.Model.Blocks)
		} else {
			c.Layers = len(m.Transformer.Blocks)
		}
		fresh := func() (any, error) { return NewLanguageModel(c, tensor.BFloat16) }
		if err := cmp.Or(checkLayers(state, fresh), checkNothingIsLost(path, m.config.architecture().LeavesOut)); err != nil {
			return nil, err
		}
		if c.Tied {
			delete(state, head)
		}
		settings, err := c.architecture().Write([]byte(c.text))
		if err != nil {
			return nil, err
		}
		saved := &savedModel{settings: settings, dtype: m.dtype(), state: c.architecture().Published(state), files: folder.Files{}}
		return saved, cmp.Or(saved.copyFiles(m.source, "generation_config.json"), saved.copyTokenizer(m.Tokenizer))
	})
}

func isSameTensor(a, b *tensor.Tensor) bool {
	return a != nil && b != nil && (*dispatch.Handle)(a).Identity() == (*dispatch.Handle)(b).Identity()
}

// checkLayers refuses a model whose layers were replaced by ones that its configuration would not make.
// It calls build for that configuration's model on a dry runtime of its own, which takes no memory.
func checkLayers(state map[string]*tensor.Tensor, build func() (any, error)) error {
	given := shapesOf(state)
	rt, err := dispatch.New(dispatch.Options{Settings: map[string]string{"backend": "dry", "mode": "fuse"}})
	if err != nil {
		return err
	}
	defer rt.Close()
	defer rt.Bind()()
	var fresh any
	tensor.OnDevice("cpu", func() { fresh, err = build() })
	if err != nil {
		return err
	}
	if err := statedict.Mismatch(shapesOf(nn.StateDict(fresh)), given); err != nil {
		return fmt.Errorf("its layers are not those of its configuration; checkpoint.Save can write its nn.StateDict: %w", err)
	}
	return nil
}

func shapesOf(state map[string]*tensor.Tensor) map[string][]int {
	shapes := map[string][]int{}
	for name, t := range state {
		shapes[name] = t.Shape()
	}
	return shapes
}

// A savedModel is what goes into a model's folder.
type savedModel struct {
	// settings is config.json. Its dtype and quantization_config are yet to be made to fit the state.
	settings family.Settings
	dtype    tensor.DType
	state    map[string]*tensor.Tensor
	// files has the other small files.
	files folder.Files
}

// saveModel writes what describe returns for a model.
func saveModel(path string, net any, options []SaveOptions, describe func() (*savedModel, error)) error {
	err := scoped(func() error {
		if len(options) > 1 {
			return errors.New("Save takes at most one set of options")
		}
		for layer := range nn.NamedLoRAs(net) {
			return fmt.Errorf("%q has an adapter; call nn.MergeLoRA first, or save the adapter alone with SaveAdapter", layer)
		}
		if isFile(filepath.Join(path, peft.ConfigName)) {
			return errors.New("the folder holds an adapter, which transformers would apply on top of this model; choose another")
		}
		saved, err := describe()
		if err != nil {
			return err
		}
		return saved.write(path, cmp.Or(options...))
	})
	if err != nil {
		return fmt.Errorf("cannot save the model to %s: %w", path, err)
	}
	return nil
}

func (s *savedModel) write(path string, options SaveOptions) (err error) {
	tensors := s.state
	if !options.Decode {
		if tensors, err = checkpoint.SplitQuantized(s.state); err != nil {
			return err
		}
	}
	describeQuantization(s.settings, s.state, tensors)
	dtypeName := map[tensor.DType]string{tensor.Float16: "float16", tensor.BFloat16: "bfloat16", tensor.Float32: "float32", tensor.Float64: "float64"}[s.dtype]
	s.settings.Set("dtype", dtypeName)
	if s.settings["torch_dtype"] != nil { // as transformers 4 calls it
		s.settings.Set("torch_dtype", dtypeName)
	}
	// These name files that are not saved: other weights, and Python code.
	delete(s.settings, "transformers_weights")
	delete(s.settings, "auto_map")
	config, err := json.MarshalIndent(s.settings, "", "  ")
	if err != nil {
		return err
	}
	s.files["config.json"] = append(config, '\n')
	return folder.Replace(path, s.files, func() error {
		return checkpoint.SaveFolder(path, tensors, cmp.Or(options.ShardBytes, usualShardBytes))
	})
}

// copyFiles takes some files from where a model was loaded. Those that it lacks are removed from the
// folder, where they would be another model's. Without a source it does nothing.
func (s *savedModel) copyFiles(source *hub.Source, names ...string) error {
	if source == nil {
		return nil
	}
	for _, name := range names {
		path, err := fetchFile(source, name)
		if hub.IsAbsent(err) {
			s.files[name] = nil
			continue
		}
		if err == nil {
			s.files[name], err = os.ReadFile(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Loading a tokenizer has looked for each of tokenizerFiles, so they need no network now. It has
// read olderTokenizerFiles only if it needed them, and the rest of those are copied if they can be had.
var (
	tokenizerFiles = []string{
		"tokenizer.json", "tokenizer_config.json",
		"chat_template.jinja", "additional_chat_templates/default.jinja", "additional_chat_templates/tool_use.jinja",
	}
	olderTokenizerFiles = []string{"special_tokens_map.json", "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "tokenizer.model"}
)

// copyTokenizer does nothing for a model that has none.
func (s *savedModel) copyTokenizer(t *Tokenizer) (err error) {
	if t == nil {
		return nil
	}
	if t.source == nil {
		for _, name := range slices.Concat(tokenizerFiles, olderTokenizerFiles) {
			s.files[name] = nil
		}
		// With this class, transformers too takes the file as it stands.
		s.files["tokenizer_config.json"] = []byte(`{"tokenizer_class": "PreTrainedTokenizerFast"}` + "\n")
		s.files["tokenizer.json"], err = os.ReadFile(t.file)
		return err
	}
	names := slices.Clone(tokenizerFiles)
	templates, _ := os.ReadDir(filepath.Join(t.source.Name, "additional_chat_templates"))
	for _, template := range templates {
		if strings.HasSuffix(template.Name(), ".jinja") {
			names = append(names, "additional_chat_templates/"+template.Name())
		}
	}
	if err := s.copyFiles(t.source, names...); err != nil {
		return err
	}
	if err := s.copyFiles(t.source, olderTokenizerFiles...); errors.Is(err, dispatch.ErrInterrupted) {
		return err
	}
	if s.files["tokenizer.json"] == nil {
		if err := s.copyFiles(t.source, "vocab.txt"); err != nil || s.files["vocab.txt"] == nil {
			return cmp.Or(err, fmt.Errorf("its tokenizer's files are no longer in %s; set Tokenizer to nil to save it without one", t.source.Name))
		}
	}
	return nil
}

// checkNothingIsLost refuses to replace weights that have more than was loaded from them, such as an image encoder.
func checkNothingIsLost(path string, isLeftOut func(stored string) bool) error {
	old, err := checkpoint.Open(path)
	if err != nil {
		return nil // there are none, or none that can be read
	}
	defer old.Close()
	if i := slices.IndexFunc(old.Names(), isLeftOut); i >= 0 {
		return fmt.Errorf("the weights there include %.200q, which is no part of this model and would be lost; choose another folder", old.Names()[i])
	}
	return nil
}
