// Package sentence reads the files that sentence-transformers saves beside a model. They say how
// long a text may be, how its tokens' vectors become one, and how a reranker's logits become scores.
// A module or a setting that is not followed is refused by name.
package sentence

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// A Reader decodes one of a model's JSON files, and reports whether there is such a file.
type Reader func(name string, into any) (found bool, err error)

// Settings is what the files say. A model that has none of them is pooled by its mean.
type Settings struct {
	// MaxLength is 0 if it is left to the tokenizer.
	MaxLength int
	Lowercase bool

	Pooling []string
	// SkipsPrompt leaves a prompt's tokens out of the pooling.
	SkipsPrompt bool
	// After has the modules that follow the pooling, in order.
	After []Module
	// Dimensions, unless it is 0, is how many of an embedding's elements are kept.
	Dimensions int

	// Prompts always has "query" and "document", which may be empty.
	Prompts       map[string]string
	DefaultPrompt string
	// ScoreActivation is the full name of the class in torch.nn that a reranker's logits go through, or empty.
	ScoreActivation string
}

// A Module is a Dense, or else a Normalize.
type Module struct {
	// Folder has its config.json and its weights.
	Folder string
	Dense  *Dense
}

// Dense is a linear layer and an activation.
type Dense struct {
	In         int    `json:"in_features"`
	Out        int    `json:"out_features"`
	Bias       bool   `json:"bias"`
	Activation string `json:"activation_function"`
}

const maxModules = 32

// Read takes the size of the model's vectors, to check that its Dense layers fit.
func Read(read Reader, hidden int) (*Settings, error) {
	s := &Settings{Pooling: []string{"mean"}, Prompts: map[string]string{"query": "", "document": ""}}
	var listed []struct{ Path, Type string }
	if found, err := read("modules.json", &listed); !found || err != nil {
		return s, err
	}
	if len(listed) == 0 || len(listed) > maxModules {
		return nil, fmt.Errorf("modules.json has %d modules, and must have from 1 to %d", len(listed), maxModules)
	}
	if err := s.readPrompts(read); err != nil {
		return nil, err
	}
	for i, m := range listed {
		var err error
		switch class := className(m.Type); {
		case i == 0 && class == "Transformer" && path.Clean(m.Path) == ".":
			err = s.readTransformer(read)
		case i == 1 && class == "Pooling":
			err = s.readPooling(read, m.Path)
		case i > 1 && (class == "Dense" || class == "Normalize"):
			err = s.readLater(read, m.Path, class == "Dense")
		default:
			err = fmt.Errorf("module %d of modules.json, a %.100s in %.40q, is not supported; "+
				"there may be a Transformer in the model's own folder, then a Pooling, and then any Dense and Normalize", i, m.Type, m.Path)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, s.checkSizes(hidden)
}

// className is empty for a class that is not one of sentence-transformers'. Those have moved between its packages.
func className(full string) string {
	if !strings.HasPrefix(full, "sentence_transformers.") {
		return ""
	}
	return full[strings.LastIndex(full, ".")+1:]
}

func (s *Settings) readPrompts(read Reader) error {
	const name = "config_sentence_transformers.json"
	var file struct {
		Kind       string            `json:"model_type"`
		Prompts    map[string]string `json:"prompts"`
		Default    string            `json:"default_prompt_name"`
		Dimensions int               `json:"truncate_dim"`
		Activation string            `json:"activation_fn"`
	}
	if _, err := read(name, &file); err != nil {
		return err
	}
	maps.Copy(s.Prompts, file.Prompts)
	s.DefaultPrompt, s.Dimensions, s.ScoreActivation = file.Default, file.Dimensions, file.Activation
	_, hasDefault := s.Prompts[file.Default]
	switch {
	case !slices.Contains([]string{"", "SentenceTransformer", "CrossEncoder"}, file.Kind):
		return fmt.Errorf("%s: the model_type %.40q is not supported, as SentenceTransformer and CrossEncoder are", name, file.Kind)
	case file.Default != "" && !hasDefault:
		return fmt.Errorf("%s: the default_prompt_name %.40q is not among its prompts", name, file.Default)
	case file.Dimensions < 0:
		return fmt.Errorf("%s: truncate_dim is %d", name, file.Dimensions)
	}
	return nil
}

// transformerFile is sentence_bert_config.json.
type transformerFile struct {
	MaxLength int    `json:"max_seq_length"`
	Lowercase bool   `json:"do_lower_case"`
	Task      string `json:"transformer_task"`
	Modality  map[string]struct {
		Output string `json:"method_output_name"`
	} `json:"modality_config"`
}

// harmless are its other settings that change no result.
var harmless = []string{"max_seq_length", "do_lower_case", "transformer_task", "modality_config", "module_output_name", "unpad_inputs"}

func (s *Settings) readTransformer(read Reader) error {
	// The first versions named the file after the model's type.
	for _, kind := range []string{"bert", "roberta", "distilbert", "xlm-roberta"} {
		name := "sentence_" + kind + "_config.json"
		var all map[string]pyjson.Truth
		var file transformerFile
		found, err := read(name, &all)
		if found && err == nil {
			_, err = read(name, &file)
		}
		if err != nil {
			return err
		}
		if found {
			s.MaxLength, s.Lowercase = file.MaxLength, file.Lowercase
			return file.refusal(name, all)
		}
	}
	return nil
}

func (f transformerFile) refusal(name string, all map[string]pyjson.Truth) error {
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if bool(all[key]) && !slices.Contains(harmless, key) {
			return fmt.Errorf("%s: %.40s is not supported", name, key)
		}
	}
	switch output := f.Modality["text"].Output; {
	case f.MaxLength < 0:
		return fmt.Errorf("%s: max_seq_length is %d", name, f.MaxLength)
	case !slices.Contains([]string{"", "feature-extraction", "sequence-classification"}, f.Task):
		return fmt.Errorf("%s: the transformer_task %.40q is not supported", name, f.Task)
	case len(f.Modality) > 1 || !slices.Contains([]string{"", "last_hidden_state", "logits"}, output):
		return fmt.Errorf("%s: its modality_config is not supported; it may take only text, to last_hidden_state or logits", name)
	}
	return nil
}

// poolingFlags are the older way to name the modes, in the order in which their results are joined.
var poolingFlags = []struct{ key, mode string }{
	{key: "pooling_mode_cls_token", mode: "cls"},
	{key: "pooling_mode_max_tokens", mode: "max"},
	{key: "pooling_mode_mean_tokens", mode: "mean"},
	{key: "pooling_mode_mean_sqrt_len_tokens", mode: "mean_sqrt_len_tokens"},
	{key: "pooling_mode_weightedmean_tokens", mode: "weightedmean"},
	{key: "pooling_mode_lasttoken", mode: "lasttoken"},
}

func (s *Settings) readPooling(read Reader, folder string) error {
	name := path.Join(folder, "config.json")
	var file map[string]json.RawMessage
	if found, err := read(name, &file); !found || err != nil {
		return cmp.Or(err, fmt.Errorf("there is no %s, which says how it pools", name))
	}
	isSet := func(key string) bool {
		var set pyjson.Truth
		return json.Unmarshal(file[key], &set) == nil && bool(set)
	}
	var modes []string
	if stated := file["pooling_mode"]; isSet("pooling_mode") {
		modes = []string{""}
		if json.Unmarshal(stated, &modes[0]) != nil && json.Unmarshal(stated, &modes) != nil {
			return fmt.Errorf("%s: pooling_mode is not a name or a list of names", name)
		}
	} else {
		for _, flag := range poolingFlags {
			if isSet(flag.key) {
				modes = append(modes, flag.mode)
			}
		}
	}
	if i := slices.IndexFunc(modes, func(mode string) bool { return !transformer.IsPoolingMode(mode) }); i >= 0 {
		return fmt.Errorf("%s: the pooling_mode %.40q is not supported", name, modes[i])
	}
	if len(modes) > maxModules {
		return fmt.Errorf("%s: it has more than %d modes", name, maxModules)
	}
	if modes != nil {
		s.Pooling = modes
	}
	s.SkipsPrompt = file["include_prompt"] != nil && !isSet("include_prompt")
	return nil
}

// readLater reads a Dense or a Normalize.
func (s *Settings) readLater(read Reader, folder string, isDense bool) error {
	const embedding = "sentence_embedding"
	name := path.Join(folder, "config.json")
	var file struct {
		Dense
		Input    string `json:"module_input_name"`
		Output   string `json:"module_output_name"`
		Residual bool   `json:"use_residual"`
	}
	file.Dense = Dense{Bias: true, Activation: "torch.nn.Tanh"}
	found, err := read(name, &file)
	switch {
	case err != nil:
		return err
	case cmp.Or(file.Input, embedding) != embedding || cmp.Or(file.Output, embedding) != embedding:
		return fmt.Errorf("%s: a module_input_name or module_output_name other than %s is not supported", name, embedding)
	case !isDense:
		s.After = append(s.After, Module{Folder: folder})
		return nil
	case !found:
		return fmt.Errorf("there is no %s, which describes its Dense layer", name)
	case file.Residual:
		return fmt.Errorf("%s: use_residual is not supported", name)
	}
	if _, err := Activation(file.Activation); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	s.After = append(s.After, Module{Folder: folder, Dense: &file.Dense})
	return nil
}

func (s *Settings) checkSizes(hidden int) error {
	size := hidden * len(s.Pooling)
	for _, m := range s.After {
		if m.Dense == nil {
			continue
		}
		if m.Dense.In != size || m.Dense.Out < 1 {
			return fmt.Errorf("the Dense layer in %.40q takes %d features to %d, and is given %d", m.Folder, m.Dense.In, m.Dense.Out, size)
		}
		size = m.Dense.Out
	}
	return nil
}

var activations = map[string]nn.Module{
	"Identity": nil, "Tanh": nn.Tanh{}, "Sigmoid": nn.Sigmoid{}, "ReLU": nn.ReLU{}, "GELU": nn.GELU{}, "SiLU": nn.SiLU{},
}

// Activation takes the full name of a class in torch.nn. It returns nil for Identity.
func Activation(full string) (nn.Module, error) {
	m, known := activations[full[strings.LastIndex(full, ".")+1:]]
	if !known || !strings.HasPrefix(full, "torch.nn.") {
		return nil, fmt.Errorf("the activation %.60q is not supported, as torch.nn's %s are", full, strings.Join(slices.Sorted(maps.Keys(activations)), ", "))
	}
	return m, nil
}
