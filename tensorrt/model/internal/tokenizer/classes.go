package tokenizer

import (
	"encoding/json"
	"fmt"
	"slices"
)

// A class is one of transformers' tokenizer classes.
type class struct {
	// defaults are the special tokens that it has unless the files name others. An empty one is None.
	defaults roles
	// rebuild gives the pipeline the class's own steps. It is nil if the class keeps the file's.
	rebuild func(file *pipeline, s *settings)
	// model is the type that rebuild reads the vocabulary as. It is empty for BPE.
	model string
	// padsLeft and givesTypes are its defaults for padding_side, and for whether the model is given type ids.
	padsLeft, givesTypes bool
	// resetsSpecial is set if special tokens lose their other settings, such as lstrip.
	resetsSpecial bool
	// finish, if it is set, makes the last changes.
	finish func(t *Tokenizer) error
}

// These are the classes' names, without "Fast".
const (
	plainClass      = "TokenizersBackend"
	gpt2Class       = "GPT2Tokenizer"
	neoXClass       = "GPTNeoXTokenizer"
	llamaClass      = "LlamaTokenizer"
	qwen2Class      = "Qwen2Tokenizer"
	gemmaClass      = "GemmaTokenizer"
	bertClass       = "BertTokenizer"
	mpnetClass      = "MPNetTokenizer"
	robertaClass    = "RobertaTokenizer"
	xlmRobertaClass = "XLMRobertaTokenizer"
	t5Class         = "T5Tokenizer"
	clipClass       = "CLIPTokenizer"
)

const (
	endOfText = "<|endoftext|>"
	// space is how SentencePiece writes one.
	space = "▁"
)

var classes = map[string]class{
	plainClass:            {},
	"PreTrainedTokenizer": {},
	"PythonBackend":       {},
	gpt2Class: {
		defaults: named("unk_token", endOfText, "bos_token", endOfText, "eos_token", endOfText, "pad_token", ""),
		rebuild:  rebuildGPT2,
	},
	neoXClass: {
		defaults: named("unk_token", endOfText, "bos_token", endOfText, "eos_token", endOfText, "pad_token", "<|padding|>"),
		rebuild: func(file *pipeline, s *settings) {
			rebuildGPT2(file, s)
			file.Normalizer, file.PostProcessor = &step{Type: "NFC"}, nil
		},
	},
	qwen2Class: {
		defaults:      named("unk_token", endOfText, "eos_token", endOfText, "pad_token", endOfText),
		rebuild:       rebuildQwen2,
		resetsSpecial: true,
	},
	llamaClass: {
		defaults: named("unk_token", "<unk>", "bos_token", "<s>", "eos_token", "</s>"),
		rebuild:  rebuildLlama,
		padsLeft: true,
	},
	"CodeLlamaTokenizer": {
		defaults: named("unk_token", "<unk>", "bos_token", "<s>", "eos_token", "</s>", "prefix_token", "▁<PRE>",
			"middle_token", "▁<MID>", "suffix_token", "▁<SUF>", "eot_token", "▁<EOT>", "fill_token", "<FILL_ME>"),
		rebuild:  rebuildCodeLlama,
		finish:   finishCodeLlama,
		padsLeft: true,
	},
	gemmaClass: {
		defaults: named("unk_token", "<unk>", "bos_token", "<bos>", "eos_token", "<eos>", "pad_token", "<pad>", "mask_token", "<mask>"),
		rebuild:  rebuildGemma,
		padsLeft: true,
	},
	bertClass: {
		defaults:   bertTokens,
		model:      "WordPiece",
		rebuild:    rebuildBERT,
		finish:     framing(bertTemplate, "cls_token", "sep_token"),
		givesTypes: true,
	},
	"DistilBertTokenizer": {
		defaults: bertTokens,
		model:    "WordPiece",
		rebuild:  rebuildBERT,
		finish:   framing(bertTemplate, "cls_token", "sep_token"),
	},
	mpnetClass: {
		defaults: slices.Concat(robertaTokens, named("unk_token", "[UNK]")),
		model:    "WordPiece",
		rebuild:  rebuildMPNet,
		finish:   framing(robertaTemplate, "cls_token", "sep_token"),
	},
	robertaClass: {
		defaults: robertaTokens,
		rebuild:  rebuildGPT2,
		finish:   framing(robertaTemplate, "cls_token", "sep_token"),
	},
	xlmRobertaClass: {
		defaults: robertaTokens,
		model:    "Unigram",
		rebuild:  rebuildXLMRoberta,
		finish:   framing(robertaTemplate, "bos_token", "eos_token"),
	},
	t5Class: {
		defaults: named("eos_token", "</s>", "unk_token", "<unk>", "pad_token", "<pad>"),
		model:    "Unigram",
		rebuild:  rebuildT5,
		finish:   framing(t5Template, "eos_token", "eos_token"),
	},
	clipClass: {
		defaults: named("unk_token", endOfText, "bos_token", "<|startoftext|>", "eos_token", endOfText, "pad_token", endOfText),
		rebuild:  rebuildCLIP,
		finish:   finishCLIP,
	},
}

// named takes pairs of a role and a token.
func named(pairs ...string) (tokens roles) {
	for i := 0; i < len(pairs); i += 2 {
		tokens = append(tokens, namedToken{role: pairs[i], addedToken: addedToken{Content: pairs[i+1], Special: true}, isText: true})
	}
	return tokens
}

// framing replaces the file's template with one that is made of the tokens of two roles.
func framing(build func(start, separator int) *template, startRole, separatorRole string) func(*Tokenizer) error {
	return func(t *Tokenizer) error {
		var ids [2]int
		for i, role := range []string{startRole, separatorRole} {
			if t.Special(role) == "" {
				return fmt.Errorf("its tokenizer_class needs a %s", role)
			}
			ids[i], _ = t.ID(t.Special(role))
		}
		t.template = build(ids[0], ids[1])
		return nil
	}
}

func rebuildGPT2(file *pipeline, s *settings) {
	file.PreTokenizer = &step{Type: "ByteLevel", AddPrefixSpace: new(s.addsSpace(false))}
	file.Decoder = &step{Type: "ByteLevel"}
}

func isolating(regex string) *step {
	return &step{Type: "Split", Pattern: stepPattern{Regex: &regex}, Behavior: "Isolated"}
}

func rebuildQwen2(file *pipeline, s *settings) {
	const words = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+` + spaceTail
	bytes := &step{Type: "ByteLevel", AddPrefixSpace: new(s.addsSpace(false)), UseRegex: new(false)}
	file.Normalizer = &step{Type: "NFC"}
	file.PreTokenizer = &step{Type: "Sequence", Pretokenizers: []*step{isolating(words), bytes}}
	file.Decoder = &step{Type: "ByteLevel"}
}

// rebuildLlama puts a space before the text, or with legacy before each stretch between added tokens.
func rebuildLlama(file *pipeline, s *settings) {
	scheme := "first"
	if s.Legacy {
		scheme = "always"
	}
	useMetaspace(file, scheme, s.addsSpace(true), s.addsSpace(true))
}

func useMetaspace(file *pipeline, scheme string, addsSpace, stripsSpace bool) {
	file.Model.FuseUnknown, file.Model.ByteFallback = true, true
	file.PreTokenizer = &step{Type: "Metaspace", Replacement: space, PrependScheme: scheme, AddPrefixSpace: &addsSpace, Split: new(false)}
	decoders := []*step{{Type: "Replace", Pattern: stepPattern{String: new(space)}, Content: " "}, {Type: "ByteFallback"}, {Type: "Fuse"}}
	if stripsSpace {
		decoders = append(decoders, &step{Type: "Strip", Content: " ", Start: 1})
	}
	file.Decoder = &step{Type: "Sequence", Decoders: decoders}
}

func rebuildCodeLlama(file *pipeline, s *settings) {
	useMetaspace(file, "first", s.addsSpace(true), true)
	file.Model.Unknown = new(s.named.token("unk_token"))
	file.PostProcessor = nil
}

// finishCodeLlama starts every text with the BOS token, whatever the file's template is.
func finishCodeLlama(t *Tokenizer) error {
	t.fillMarker = t.Special("fill_token")
	if start, known := t.ID(t.Special("bos_token")); known {
		single := []slot{{id: start}, {text: firstText}}
		t.template = &template{single: single, pair: slices.Concat(single, []slot{{id: start, typeID: 1}, {text: secondText, typeID: 1}})}
	}
	return nil
}

// rebuildGemma puts no space before the text, and leaves it as one word.
func rebuildGemma(file *pipeline, s *settings) {
	useMetaspace(file, "never", false, false)
	file.Model.Unknown = new(s.named.token("unk_token"))
	file.Normalizer = &step{Type: "Replace", Pattern: stepPattern{String: new(" ")}, Content: space}
	file.PreTokenizer = nil
}

// fixMistralRegex puts back the pattern that Mistral's large vocabularies were trained with.
func fixMistralRegex(file *pipeline) {
	const (
		large = 100_000
		upper = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
		lower = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
		start = `[^\r\n\p{L}\p{N}]?`
		words = start + upper + `*` + lower + `+|` + start + upper + `+` + lower + `*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+` + spaceTail
	)
	var vocabulary map[string]int
	if json.Unmarshal(file.Model.Vocab, &vocabulary) != nil || file.PreTokenizer == nil {
		return
	}
	for _, a := range file.Added {
		vocabulary[a.Content] = a.ID
	}
	if len(vocabulary) <= large {
		return
	}
	rest := []*step{file.PreTokenizer}
	switch old := file.PreTokenizer; old.Type {
	case "Sequence":
		rest = old.Pretokenizers[min(1, len(old.Pretokenizers)):]
	case "Metaspace":
		rest = []*step{{Type: "ByteLevel", AddPrefixSpace: new(false), UseRegex: new(false)}}
	}
	file.PreTokenizer = &step{Type: "Sequence", Pretokenizers: append([]*step{isolating(words)}, rest...)}
}
