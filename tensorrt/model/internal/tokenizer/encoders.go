package tokenizer

// This file has the steps of the classes for text encoders. Their rows are in classes.go.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

var (
	bertTokens    = named("unk_token", "[UNK]", "sep_token", "[SEP]", "pad_token", "[PAD]", "cls_token", "[CLS]", "mask_token", "[MASK]")
	robertaTokens = named("bos_token", "<s>", "eos_token", "</s>", "sep_token", "</s>", "cls_token", "<s>",
		"unk_token", "<unk>", "pad_token", "<pad>", "mask_token", "<mask>")
)

func rebuildBERT(file *pipeline, s *settings) {
	file.Model.Prefix, file.Model.Unknown = "##", new(s.named.token("unk_token"))
	file.Normalizer = &step{
		Type: "BertNormalizer", CleanText: true,
		Chinese: unlessOff(s.Chinese), StripAccents: s.StripAccents, Lowercase: unlessOff(s.Lowercase),
	}
	file.PreTokenizer = &step{Type: "BertPreTokenizer"}
	file.Decoder = &step{Type: "WordPiece", Prefix: "##", Cleanup: true}
}

// rebuildMPNet also has the mask take the space before it.
func rebuildMPNet(file *pipeline, s *settings) {
	rebuildBERT(file, s)
	if mask := &s.named[s.named.place("mask_token")]; mask.isText {
		mask.LStrip = true
	}
}

func useSentencePiece(file *pipeline, unknownID int, addsSpace bool) {
	metaspace := &step{Type: "Metaspace", Replacement: space, AddPrefixSpace: &addsSpace}
	file.Model.UnknownID = &unknownID
	file.PreTokenizer = &step{Type: "Sequence", Pretokenizers: []*step{{Type: "WhitespaceSplit"}, metaspace}}
	file.Decoder = metaspace
}

func rebuildXLMRoberta(file *pipeline, s *settings) { useSentencePiece(file, 3, s.addsSpace(true)) }

// rebuildT5 also adds the sentinels, such as <extra_id_0>, unless the files list them.
func rebuildT5(file *pipeline, s *settings) {
	useSentencePiece(file, 2, true)
	if slices.ContainsFunc(s.additional, func(t savedToken) bool { return strings.Contains(t.Content, "<extra_id_") }) {
		return
	}
	for i := range *cmp.Or(s.ExtraIDs, new(100)) {
		s.additional = append(s.additional, savedToken{addedToken: addedToken{Content: fmt.Sprintf("<extra_id_%d>", i), Special: true}})
	}
}

// t5Template puts nothing before a text.
func t5Template(_, end int) *template {
	single := []slot{{text: firstText}, {id: end}}
	return &template{single: single, pair: slices.Concat(single, []slot{{text: secondText}, {id: end}})}
}

// endOfWord marks the last token of each of CLIP's words.
const endOfWord = "</w>"

func rebuildCLIP(file *pipeline, s *settings) {
	const words = `<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+`
	file.Model.Suffix, file.Model.Unknown = endOfWord, new(s.named.token("unk_token"))
	file.Normalizer = &step{Type: "Sequence", Normalizers: []*step{
		{Type: "NFC"},
		{Type: "Replace", Pattern: stepPattern{Regex: new(`\s+`)}, Content: " "},
		{Type: "Lowercase"},
	}}
	file.PreTokenizer = &step{Type: "Sequence", Pretokenizers: []*step{
		{Type: "Split", Pattern: stepPattern{Regex: new(words)}, Behavior: "Removed", Invert: true},
		{Type: "ByteLevel", AddPrefixSpace: new(false)},
	}}
	file.Decoder = &step{Type: "ByteLevel"}
}

func finishCLIP(t *Tokenizer) error {
	// Python's strip also takes ASCII's four separators for spaces.
	isSpace := func(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }
	t.decoders = append(t.decoders, wholeText(func(text string) string {
		return strings.TrimFunc(strings.ReplaceAll(text, endOfWord, " "), isSpace)
	}))
	return framing(robertaTemplate, "bos_token", "eos_token")(t)
}
