package tokenizer

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// test/test_tokenizers.py compares this package with the reference library.

func sample(t testing.TB) string {
	text, err := os.ReadFile("../../testdata/tokenizer.json")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// overBytes has a token for each byte, and a few more.
func overBytes() string {
	vocab := map[string]int{"ĠĠ": 256, "ab": 257, "abab": 258, "Ã©": 259}
	for b, r := range byteRunes {
		vocab[string(r)] = b
	}
	text, _ := json.Marshal(vocab)
	return fmt.Sprintf(`{"added_tokens": [{"id": 260, "content": "<|x|>"}], "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
		"decoder": {"type": "ByteLevel"}, "model": {"vocab": %s, "merges": ["Ġ Ġ", "a b", "ab ab", "Ã ©"]}}`, text)
}

func parse(t testing.TB, text string) *Tokenizer {
	tokenizer, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

func TestAStreamKeepsSpacesAndGivesWholeCharacters(t *testing.T) {
	tokenizer := parse(t, sample(t))
	prompt := tokenizer.Encode("ab", true)
	s, pieces := tokenizer.Stream(prompt), []string{}
	for _, id := range []int{8, 0, 7, 9, 10, 11, 2, 2, 3, 9} {
		pieces = append(pieces, s.Add(id))
	}
	if got := strings.Join(append(pieces, s.Rest()), "|"); got != " c|| ab|||€| | |a||\ufffd" || !slices.Equal(prompt, []int{0, 7}) {
		t.Errorf("after %v came %q", prompt, got)
	}
}

func TestWhatIsNotSupportedIsRefusedByName(t *testing.T) {
	for _, c := range [][3]string{
		{`"BPE"`, `"Morfessor"`, `the model "Morfessor" is not supported`},
		{`"BPE"`, `"Unigram"`, `its vocab is not a list of tokens with their scores`},
		{`"NFC"`, `"Uppercase"`, `the normalizer "Uppercase": it is not supported`},
		{`"NFC"`, `"Precompiled"`, `it has no precompiled_charsmap`},
		{`"NFC"`, `"Precompiled", "precompiled_charsmap": "/wAAAAAAAAA="`, `its precompiled_charsmap is damaged`},
		{`"Metaspace"`, `"UnicodeScripts"`, `the pre_tokenizer "UnicodeScripts"`},
		{`"Metaspace"`, `"FixedLength", "length": 0`, `its length is 0`},
		{`"TemplateProcessing"`, `"RobertaProcessing"`, `its cls and its sep must each be a token and an id`},
		{`"Fuse"`, `"Morse"`, `the decoder "Morse"`},
		{`"byte_fallback": true`, `"dropout": 0.1`, "BPE with dropout"},
		{`"a b"`, `"a c"`, `merge 0 needs the token "ac"`},
		{`"a b"`, `"ab"`, "merge 0 is of 1 tokens"},
		{`"?": 1`, `"?": -1`, "has the id -1"},
		{`\\s`, `a(?=b)`, `the pattern "a(?=b)" is not supported`},
		{`\\s`, `^a`, "it has an anchor"},
		{`\\s`, `a*`, "matches the empty text"},
		{`\\s`, `\\w`, `it has \w`},
		{`"content": " "}]}`, `"content": "` + strings.Repeat("x", 2000) + `"}]}`, "1024 times as long"},
		{`{"type": "NFC"}`, strings.Repeat(`{"type": "NFC"},`, 40) + "null", "more than 32"},
		{`"model"`, `"other"`, "it has no model"},
	} {
		if _, err := Parse([]byte(strings.Replace(sample(t), c[0], c[1], 1))); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %.40s: got %v, want %q", c[1], err, c[2])
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f), "ab c€ </s> é")
	f.Add(strings.Replace(sample(f), `"type": "Metaspace"`, `"type": "Split", "behavior": "Contiguous", "pattern": {"Regex": "[^\\s\\d]+|\\s+(?!\\S)|\\s+"}`, 1), "a  1")
	f.Add(`{"normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAEAABhAQAAYgA="}, "pre_tokenizer": {"type": "Whitespace"},
		"model": {"unk_id": 0, "byte_fallback": true, "vocab": [["?", 0], ["a", -1], ["ab", -1.5], ["<0x63>", -9]]}}`, "ab c\xff é")
	f.Add(`{"normalizer": {"type": "BertNormalizer", "lowercase": true}, "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
		"model": {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##", "vocab": {"?": 0, "a": 1, "##b": 2}}}`, "Abb")
	f.Fuzz(func(t *testing.T, file, text string) {
		tokenizer, err := Parse([]byte(file))
		if err != nil {
			return
		}
		ids := tokenizer.Encode(text, true)
		if decoded := tokenizer.Decode(ids, true); !utf8.ValidString(decoded) {
			t.Errorf("%v decode to %q", ids, decoded)
		}
	})
}

func FuzzBytesComeBack(f *testing.F) {
	f.Add("ababab  é\u3000<|x|> \n\n👩‍👧 'll")
	f.Add("\xff\xe2\x82")
	tokenizer := parse(f, overBytes())
	f.Fuzz(func(t *testing.T, text string) {
		ids, s, streamed := tokenizer.Encode(text, true), tokenizer.Stream(nil), ""
		for _, id := range ids {
			streamed += s.Add(id)
		}
		if whole := tokenizer.Decode(ids, true); streamed+s.Rest() != whole || utf8.ValidString(text) && whole != text {
			t.Errorf("%q came back as %q, and streamed as %q", text, whole, streamed+s.Rest())
		}
	})
}
