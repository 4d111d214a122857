package tokenizer

// transformers does not use a tokenizer.json as it stands. AutoTokenizer picks a class, by the
// model's type and by the name in tokenizer_config.json. Most classes then keep only the file's
// vocabulary, merges and template, and bring steps of their own; classes.go has those. Last, the
// tokens that the other files name are added; settings.go reads those. All of this follows
// transformers 5, in which add_bos_token and add_eos_token give way to the file's template.

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A Reader decodes one of a model's JSON files. If there is no such file, it does nothing.
type Reader func(name string, into any) error

// modelConfig is the part of config.json that bears on the tokenizer.
type modelConfig struct {
	Type    string `json:"model_type"`
	Class   string `json:"tokenizer_class"`
	Version string `json:"transformers_version"`
}

// Load reads the tokenizer of the model that has a name, as AutoTokenizer does.
func Load(name string, read Reader) (*Tokenizer, error) {
	var file pipeline
	var model modelConfig
	if err := read("tokenizer.json", &file); err != nil {
		return nil, err
	}
	if file.Model == nil {
		return nil, fmt.Errorf("%s: tokenizer.json: %w", name, errNoModel)
	}
	if err := read("config.json", &model); err != nil {
		return nil, err
	}
	s, err := readSettings(read, &file)
	if err != nil {
		return nil, err
	}
	class, err := chooseClass(name, model, s, &file)
	if err = cmp.Or(err, s.refusal()); err != nil {
		return nil, fmt.Errorf("%s: %w; to read tokenizer.json alone, give LoadTokenizer its path", name, err)
	}
	s.settleRoles(class, &file)
	if class.rebuild != nil {
		// The class starts from a bare vocabulary, without the file's added tokens.
		file.Model = &modelFile{Type: file.Model.Type, Vocab: file.Model.Vocab, Merges: file.Model.Merges}
		file.Added, file.Normalizer = nil, nil
		class.rebuild(&file, s)
	}
	file.Added = s.addTo(file.Added)
	if class.resetsSpecial {
		for _, special := range s.specials() {
			file.Added = append(file.Added, addedToken{Content: special.Content, Special: true})
		}
	}
	if bool(s.FixMistralRegex) && model.needsMistralFix() {
		fixMistralRegex(&file)
	}
	t, err := file.build()
	if err != nil {
		return nil, fmt.Errorf("%s: tokenizer.json: %w", name, err)
	}
	t.splitSpecial = bool(s.SplitSpecial)
	if class.finish != nil {
		class.finish(t, s)
	}
	return t, nil
}

// A registration is what AutoTokenizer knows of a model type.
type registration struct {
	// class is for a model whose files name none.
	class string
	// overrules is set if it also replaces the one that they name.
	overrules bool
}

// registrations has the types that package model runs, and the commonest of those that are exported.
// Any other may have a class that we know nothing of.
var registrations = func() map[string]registration {
	// A lone tokenizer has no config.json, and so no type.
	all := map[string]registration{"": {}}
	for types, r := range map[string]registration{
		"llama bloom falcon smollm3 deepseek_v2 deepseek_v3 gpt_oss llama4 llama4_text": {},
		"gpt2 gpt_neo gptj opt phi starcoder2":                                          {class: gpt2Class},
		"gpt_neox mamba mamba2 olmo":                                                    {class: neoXClass},
		"qwen3 qwen2_moe qwen3_moe":                                                     {class: qwen2Class},
		"qwen2":                                                                         {class: qwen2Class, overrules: true},
		"mistral ministral mixtral phi3 gpt_bigcode granite granitemoe olmo2 olmo3 stablelm glm4": {class: plainClass, overrules: true},
	} {
		for name := range strings.FieldsSeq(types) {
			all[name] = r
		}
	}
	return all
}()

// misdeclared matches the models that transformers knows to name the wrong class.
var misdeclared = []string{"deepseek-ai/deepseek-r1-distill-llama-*", "deepseek-ai/deepseek-coder-*", "allenai/dolma2-tokenizer"}

func chooseClass(name string, model modelConfig, s *settings, file *pipeline) (class, error) {
	registered, known := registrations[model.Type]
	if !known {
		return class{}, fmt.Errorf("it is not known which tokenizer transformers gives the model_type %.40q", model.Type)
	}
	declared := strings.TrimSuffix(cmp.Or(s.Class, model.Class), "Fast")
	repo, _, _ := strings.Cut(strings.ToLower(name), "@")
	isMisdeclared := slices.ContainsFunc(misdeclared, func(pattern string) bool {
		matches, _ := path.Match(pattern, repo)
		return matches
	})
	chosen := cmp.Or(declared, registered.class, plainClass)
	switch {
	case s.hasOwnCode(): // which is never run, but turns the corrections below off
	case isMisdeclared:
		chosen = plainClass
	case registered.overrules:
		chosen = registered.class
	case declared == llamaClass && file.isByteLevel():
		chosen = plainClass
	}
	c, known := classes[chosen]
	if !known {
		return class{}, fmt.Errorf("the tokenizer_class %.60q is not supported", chosen)
	}
	return c, nil
}

func (file *pipeline) isByteLevel() bool {
	steps := slices.Concat(file.Normalizer.flat(), file.PreTokenizer.flat(), file.PostProcessor.flat(), file.Decoder.flat())
	return slices.ContainsFunc(steps, func(s *step) bool { return s.Type == "ByteLevel" })
}

// refusal names a setting that would change the tokens or the text, and that is not followed.
func (s *settings) refusal() error {
	switch {
	case bool(s.VersionedFiles):
		return errors.New("fast_tokenizer_files, which picks another file by transformers' version, is not supported")
	case bool(s.Inputs):
		return errors.New("init_inputs in tokenizer_config.json is not supported")
	case bool(s.CleanUp && s.CleanUpBPE):
		return errors.New("clean_up_tokenization_spaces is not supported")
	}
	return nil
}

// needsMistralFix reports whether the model is one of Mistral's from before transformers 5.
func (m modelConfig) needsMistralFix() bool {
	major, _, _ := strings.Cut(m.Version, ".")
	version, _ := strconv.Atoi(major)
	return version < 5 && (m.Type == "mistral" || m.Type == "ministral")
}
