package tokenizer

// transformers does not use a tokenizer.json as it stands. AutoTokenizer picks a class, by the
// model's type and by the name in tokenizer_config.json. Most classes then keep only the file's
// vocabulary, merges and template, and bring steps of their own; classes.go and encoders.go have those. Last, the
// tokens that the other files name are added; settings.go reads those. All of this follows
// transformers 5, in which add_bos_token and add_eos_token give way to the file's template.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Reader decodes one of a model's files: into a *string as it is, and into anything else as JSON.
// If there is no such file, it does nothing.
type Reader func(name string, into any) error

// modelConfig is the part of config.json that bears on the tokenizer.
type modelConfig struct {
	Type    string `json:"model_type"`
	Class   string `json:"tokenizer_class"`
	Version string `json:"transformers_version"`
}

// maxExtraIDs bounds the sentinel tokens of T5.
const maxExtraIDs = 1 << 14

// Load reads the tokenizer of the model that has a name, as AutoTokenizer does.
func Load(name string, read Reader) (*Tokenizer, error) {
	var file pipeline
	var model modelConfig
	if err := read("tokenizer.json", &file); err != nil {
		return nil, err
	}
	origin := "tokenizer.json"
	if file.Model == nil {
		origin = "vocab.txt"
		if err := file.readWordList(read); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	if err := read("config.json", &model); err != nil {
		return nil, err
	}
	s, err := readSettings(read, &file)
	if err != nil {
		return nil, err
	}
	class, err := chooseClass(name, model, s, &file)
	if err = cmp.Or(err, s.refusal(file.Model)); err != nil {
		return nil, fmt.Errorf("%s: %w; to read tokenizer.json alone, give LoadTokenizer its path", name, err)
	}
	if origin == "vocab.txt" && class.model != "WordPiece" {
		return nil, fmt.Errorf("%s: its tokenizer_class does not read a vocab.txt", name)
	}
	file.apply(class, s)
	if bool(s.FixMistralRegex) && model.needsMistralFix() {
		fixMistralRegex(&file)
	}
	t, err := file.build()
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", name, origin, err)
	}
	if err := t.configure(class, s, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return t, nil
}

// readWordList reads vocab.txt, which has one of WordPiece's tokens on each line.
func (file *pipeline) readWordList(read Reader) error {
	var text string
	if err := read("vocab.txt", &text); err != nil {
		return err
	}
	ids, id := map[string]int{}, 0
	for line := range strings.Lines(text) {
		ids[strings.TrimRightFunc(line, unicode.IsSpace)] = id
		id++
	}
	if id == 0 {
		return fmt.Errorf("vocab.txt is empty or missing, and as for tokenizer.json, %w", errNoModel)
	}
	vocab, err := json.Marshal(ids)
	file.Model = &modelFile{Type: "WordPiece", Vocab: vocab}
	return err
}

// apply gives a pipeline the steps of its class, and the tokens that the settings add.
func (file *pipeline) apply(c class, s *settings) {
	s.settleRoles(c, file)
	if c.rebuild != nil {
		// The class starts from a bare vocabulary, without the file's added tokens.
		// Of its normalizers, SentencePiece's classes keep the table of replacements.
		file.Model = &modelFile{Type: cmp.Or(c.model, "BPE"), Vocab: file.Model.Vocab, Merges: file.Model.Merges}
		steps := file.Normalizer.flat()
		file.Added, file.Normalizer = nil, nil
		if i := slices.IndexFunc(steps, func(s *step) bool { return s.Type == "Precompiled" }); i >= 0 && c.model == "Unigram" {
			file.Normalizer = steps[i]
		}
		c.rebuild(file, s)
	}
	file.Added = s.addTo(file.Added)
	if c.resetsSpecial {
		for _, special := range s.specials() {
			file.Added = append(file.Added, addedToken{Content: special.Content, Special: true})
		}
	}
}

// configure makes the changes that come after a tokenizer is built.
func (t *Tokenizer) configure(c class, s *settings, file *pipeline) (err error) {
	t.roles, t.splitSpecial = s.named, bool(s.SplitSpecial)
	t.hidesTypes = !c.givesTypes
	if s.InputNames != nil {
		t.hidesTypes = !slices.Contains(s.InputNames, "token_type_ids")
	}
	if file.Padding == nil {
		t.Lengths.PadsLeft = c.padsLeft
	}
	if t.Lengths, err = s.lengths(t.Lengths); err != nil {
		return err
	}
	if bool(s.CleanUp) && file.Model.kind() != "BPE" {
		t.decoders = append(t.decoders, wholeText(cleanUpSpaces))
	}
	if c.finish != nil {
		return c.finish(t)
	}
	return nil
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
		"gemma gemma2 gemma3 gemma3_text":                                               {class: gemmaClass},
		"bert distilbert electra":                                                       {class: bertClass},
		"roberta bart":                                                                  {class: robertaClass},
		"xlm-roberta":                                                                   {class: xlmRobertaClass},
		"mpnet":                                                                         {class: mpnetClass},
		"t5 mt5":                                                                        {class: t5Class},
		"clip":                                                                          {class: clipClass},
		"qwen2":                                                                         {class: qwen2Class, overrules: true},
		"mistral ministral mixtral phi3 gpt_bigcode granite granitemoe olmo2 olmo3 stablelm glm4 modernbert": {class: plainClass, overrules: true},
	} {
		for name := range strings.FieldsSeq(types) {
			all[name] = r
		}
	}
	return all
}()

// aliases are other names for classes.
var aliases = map[string]string{"ElectraTokenizer": bertClass, "BartTokenizer": robertaClass}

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
	c, known := classes[cmp.Or(aliases[chosen], chosen)]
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
func (s *settings) refusal(model *modelFile) error {
	switch {
	case bool(s.VersionedFiles):
		return errors.New("fast_tokenizer_files, which picks another file by transformers' version, is not supported")
	case bool(s.Inputs):
		return errors.New("init_inputs in tokenizer_config.json is not supported")
	case bool(s.CleanUp && s.CleanUpBPE) && model.kind() == "BPE":
		return errors.New("clean_up_tokenization_spaces is not supported")
	case s.ExtraIDs != nil && *s.ExtraIDs > maxExtraIDs:
		return fmt.Errorf("extra_ids is more than the limit of %d", maxExtraIDs)
	}
	return nil
}

// needsMistralFix reports whether the model is one of Mistral's from before transformers 5.
func (m modelConfig) needsMistralFix() bool {
	major, _, _ := strings.Cut(m.Version, ".")
	version, _ := strconv.Atoi(major)
	return version < 5 && (m.Type == "mistral" || m.Type == "ministral")
}
