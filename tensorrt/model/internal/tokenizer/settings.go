package tokenizer

// This file reads tokenizer_config.json. Before that had added_tokens_decoder, transformers kept
// the same facts in special_tokens_map.json and added_tokens.json, and it still reads those if
// the field is missing. Order matters throughout, because a new token gets the next free id.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
)

// settings is what the files beside a tokenizer.json say.
type settings struct {
	Class           string          `json:"tokenizer_class"`
	AutoMap         json.RawMessage `json:"auto_map"`
	AddPrefixSpace  *bool           `json:"add_prefix_space"`
	Legacy          pyjson.Truth    `json:"legacy"`
	SplitSpecial    pyjson.Truth    `json:"split_special_tokens"`
	FixMistralRegex pyjson.Truth    `json:"fix_mistral_regex"`
	VersionedFiles  pyjson.Truth    `json:"fast_tokenizer_files"`
	Inputs          pyjson.Truth    `json:"init_inputs"`
	CleanUp         pyjson.Truth    `json:"clean_up_tokenization_spaces"`
	CleanUpBPE      pyjson.Truth    `json:"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"`
	Lowercase       *bool           `json:"do_lower_case"`
	Chinese         *bool           `json:"tokenize_chinese_chars"`
	StripAccents    *bool           `json:"strip_accents"`
	ExtraIDs        *int            `json:"extra_ids"`
	InputNames      []string        `json:"model_input_names"`
	PaddingSide     string          `json:"padding_side"`
	TruncationSide  string          `json:"truncation_side"`
	// These may be as large as 1e30, or infinite, for no limit.
	MaxLength    json.RawMessage `json:"model_max_length"`
	OldMaxLength json.RawMessage `json:"max_len"`
	// Listed has the added tokens by the ids that they had when they were saved.
	Listed map[int]savedToken `json:"added_tokens_decoder"`

	specialTokens
}

func (s *settings) addsSpace(byDefault bool) bool { return *cmp.Or(s.AddPrefixSpace, &byDefault) }

// lengths starts from what tokenizer.json and the class say. The file's own limit does not count.
func (s *settings) lengths(l Lengths) (Lengths, error) {
	for _, side := range []string{s.PaddingSide, s.TruncationSide} {
		if side != "" && side != "left" && side != "right" {
			return l, fmt.Errorf("padding_side and truncation_side are left or right, not %.40q", side)
		}
	}
	l.PadsLeft = s.PaddingSide == "left" || s.PaddingSide == "" && l.PadsLeft
	l.TruncatesLeft = s.TruncationSide == "left" || s.TruncationSide == "" && l.TruncatesLeft
	stated := s.MaxLength
	if stated == nil {
		stated = s.OldMaxLength
	}
	var limit float64
	l.Max = 0
	if json.Unmarshal(stated, &limit) == nil && limit > 0 && limit < math.MaxInt32 {
		l.Max = int(limit)
	}
	return l, nil
}

// hasOwnCode reports whether auto_map names Python code for the tokenizer.
func (s *settings) hasOwnCode() bool {
	var byLoader struct{ AutoTokenizer pyjson.Truth }
	return s.AutoMap != nil && (json.Unmarshal(s.AutoMap, &byLoader) != nil || bool(byLoader.AutoTokenizer))
}

// A savedToken is a text, which is a special token, or the fields of Python's AddedToken.
type savedToken struct {
	addedToken
	// normalized is nil if it is left to its default, which is true but for a special token.
	normalized *bool
}

func (t *savedToken) UnmarshalJSON(text []byte) error {
	*t = savedToken{}
	if json.Unmarshal(text, &t.Content) == nil {
		t.Special = true
		return nil
	}
	var given struct{ Normalized *bool }
	if json.Unmarshal(text, &t.addedToken) != nil || json.Unmarshal(text, &given) != nil {
		return fmt.Errorf("%.60s is not a token", text)
	}
	t.normalized = given.Normalized
	return nil
}

// resolved returns the token, which is also special if the caller says so.
func (t savedToken) resolved(special bool) addedToken {
	a := t.addedToken
	a.Special = a.Special || special
	a.Normalized = *cmp.Or(t.normalized, new(!a.Special))
	return a
}

// A namedToken is a special token with a role, such as "bos_token". Its Content is empty for None.
type namedToken struct {
	role string
	addedToken
	// isConfigRecord is set if tokenizer_config.json gives it with its fields. transformers
	// does not recognise such a token among those of added_tokens.json.
	isConfigRecord bool
	// isText is set if it was given without its fields.
	isText bool
}

// standardRoles are those that every class has, in the order in which their tokens are added.
var standardRoles = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// specialTokens has those with a role, and a list of others.
type specialTokens struct {
	// named has the roles that are keys of a file. Those in declared override them, and come last:
	// the roles in a table of extra_special_tokens, and any of a model's own that tokenizer_config.json gives as a text.
	named, declared roles
	// extra is extra_special_tokens. If it is nil, additional, which is its older name, counts instead.
	extra, additional []savedToken
}

// roles is a table that keeps its order, as Python's dict does.
type roles []namedToken

func (r roles) place(role string) int {
	return slices.IndexFunc(r, func(t namedToken) bool { return t.role == role })
}

func (r *roles) set(t namedToken) {
	if i := r.place(t.role); i >= 0 {
		(*r)[i] = t
	} else {
		*r = append(*r, t)
	}
}

func (r *roles) decode(role string, value json.RawMessage) error {
	var t savedToken
	if err := json.Unmarshal(value, &t); err != nil {
		return fmt.Errorf("%s: %w", role, err)
	}
	r.set(namedToken{role: role, addedToken: t.resolved(true), isText: value[0] == '"'})
	return nil
}

// token returns the text of the token that has a role, or "".
func (r roles) token(role string) string {
	if i := r.place(role); i >= 0 {
		return r[i].Content
	}
	return ""
}

// specialTokensFile reads tokenizer_config.json or special_tokens_map.json into specialTokens.
type specialTokensFile struct {
	*specialTokens
	isConfig bool
}

func (s *specialTokensFile) UnmarshalJSON(text []byte) error {
	var tables []json.RawMessage
	err := eachMember(text, func(key string, value json.RawMessage) error {
		isOwnRole := strings.HasSuffix(key, "_token") && !slices.Contains(standardRoles, key)
		switch {
		case key == "additional_special_tokens":
			return decodeList(key, value, &s.additional)
		case (key == "extra_special_tokens" || key == "model_specific_special_tokens") && value[0] == '{':
			tables = append(tables, value)
		case key == "extra_special_tokens" && value[0] != 'n':
			var list []savedToken
			err := decodeList(key, value, &list)
			s.extra = append(append([]savedToken{}, s.extra...), list...)
			return err
		case isOwnRole && value[0] == '"' && s.isConfig:
			return s.declared.decode(key, value)
		case isOwnRole && (value[0] == '"' || value[0] == '{'), slices.Contains(standardRoles, key):
			if err := s.named.decode(key, value); err != nil {
				return err
			}
			s.named[s.named.place(key)].isConfigRecord = s.isConfig && value[0] == '{'
		}
		return nil
	})
	for _, table := range tables {
		err = cmp.Or(err, eachMember(table, s.declared.decode))
	}
	return err
}

func decodeList(key string, value json.RawMessage, into *[]savedToken) error {
	if json.Unmarshal(value, into) != nil {
		return fmt.Errorf("%s is not a list of tokens", key)
	}
	return nil
}

// eachMember goes through a valid JSON object in the order in which it is written.
func eachMember(object []byte, visit func(key string, value json.RawMessage) error) error {
	d := json.NewDecoder(bytes.NewReader(object))
	if start, _ := d.Token(); start != json.Delim('{') {
		return errors.New("it does not hold a JSON object")
	}
	for d.More() {
		token, _ := d.Token()
		key, _ := token.(string)
		var value json.RawMessage
		if err := d.Decode(&value); err != nil {
			return err
		}
		if err := visit(key, value); err != nil {
			return err
		}
	}
	return nil
}

func readSettings(read Reader, file *pipeline) (*settings, error) {
	s := new(settings)
	for _, into := range []any{s, &specialTokensFile{specialTokens: &s.specialTokens, isConfig: true}} {
		if err := read("tokenizer_config.json", into); err != nil {
			return nil, err
		}
	}
	if len(s.extra) == 0 && s.additional != nil {
		s.extra = slices.Clone(s.additional)
	}
	if s.Listed != nil {
		return s, nil
	}
	if err := read("special_tokens_map.json", &specialTokensFile{specialTokens: &s.specialTokens}); err != nil {
		return nil, err
	}
	var ids map[string]int
	if err := read("added_tokens.json", &ids); err != nil {
		return nil, err
	}
	s.Listed = map[int]savedToken{}
	for _, content := range slices.Sorted(maps.Keys(ids)) {
		hasRole := slices.ContainsFunc(s.named, func(t namedToken) bool {
			return t.Content == content && !t.isConfigRecord && slices.Contains(standardRoles, t.role)
		})
		special := hasRole || slices.ContainsFunc(s.extra, func(t savedToken) bool { return t.Content == content })
		s.Listed[ids[content]] = savedToken{addedToken: addedToken{Content: content, Special: special}, normalized: new(!special)}
	}
	for _, a := range file.Added {
		s.Listed[a.ID] = savedToken{addedToken: a, normalized: new(a.Normalized)}
	}
	return s, nil
}

// settleRoles gives each role its final token and place: that of the class, unless the files name another.
func (s *specialTokens) settleRoles(c class, file *pipeline) {
	var all roles
	for _, role := range standardRoles {
		all.set(namedToken{role: role})
	}
	if file.Padding != nil {
		all.set(named("pad_token", file.Padding.Token)[0])
	}
	for _, t := range slices.Concat(c.defaults, s.named, s.declared) {
		all.set(t)
	}
	s.named, s.declared = all, nil
}

// specials returns them all, in the order in which they are added.
func (s *specialTokens) specials() (all []addedToken) {
	for _, t := range s.named {
		all = append(all, t.addedToken)
	}
	others := s.extra
	if others == nil {
		others = s.additional
	}
	for _, t := range others {
		all = append(all, t.resolved(false))
	}
	return all
}

// addTo appends the listed tokens to those that a pipeline has, and then any special ones that are new.
func (s *settings) addTo(tokens []addedToken) []addedToken {
	hasRole := map[string]bool{}
	for _, t := range s.named {
		hasRole[t.Content] = true
	}
	for _, id := range slices.Sorted(maps.Keys(s.Listed)) {
		tokens = append(tokens, s.Listed[id].resolved(hasRole[s.Listed[id].Content]))
	}
	present := map[string]bool{}
	for _, a := range tokens {
		present[a.Content] = true
	}
	for _, a := range s.specials() {
		if !present[a.Content] {
			tokens = append(tokens, a)
		}
	}
	return tokens
}
