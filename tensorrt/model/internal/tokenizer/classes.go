package tokenizer

import "encoding/json"

// A class is one of transformers' tokenizer classes.
type class struct {
	// defaults are the special tokens that it has unless the files name others. An empty one is None.
	defaults roles
	// rebuild gives the pipeline the class's own steps. It is nil if the class keeps the file's.
	rebuild func(file *pipeline, s *settings)
	// resetsSpecial is set if special tokens lose their other settings, such as lstrip.
	resetsSpecial bool
	// finish, if it is set, makes the last changes.
	finish func(t *Tokenizer, s *settings)
}

// These are the classes' names, without "Fast".
const (
	plainClass = "TokenizersBackend"
	gpt2Class  = "GPT2Tokenizer"
	neoXClass  = "GPTNeoXTokenizer"
	llamaClass = "LlamaTokenizer"
	qwen2Class = "Qwen2Tokenizer"
)

const endOfText = "<|endoftext|>"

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
	},
	"CodeLlamaTokenizer": {
		defaults: named("unk_token", "<unk>", "bos_token", "<s>", "eos_token", "</s>", "prefix_token", "▁<PRE>",
			"middle_token", "▁<MID>", "suffix_token", "▁<SUF>", "eot_token", "▁<EOT>", "fill_token", "<FILL_ME>"),
		rebuild: rebuildCodeLlama,
		finish:  finishCodeLlama,
	},
}

// named takes pairs of a role and a token.
func named(pairs ...string) (tokens roles) {
	for i := 0; i < len(pairs); i += 2 {
		tokens = append(tokens, namedToken{role: pairs[i], addedToken: addedToken{Content: pairs[i+1], Special: true}})
	}
	return tokens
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
	const space = "▁"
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
	file.Model.Unknown = new(s.token("unk_token"))
	file.PostProcessor = nil
}

// finishCodeLlama starts every text with the BOS token, whatever the file's template is.
func finishCodeLlama(t *Tokenizer, s *settings) {
	t.fillMarker = s.token("fill_token")
	for id, a := range t.added {
		if a.Content == s.token("bos_token") {
			t.before = []int{id}
		}
	}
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
