package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
)

// generationConfig is what generation_config.json, or else config.json, says of how a text goes
// on. Outside a chat, how long it is and how its tokens are drawn are for the caller's GenerateOptions
// to say, as if transformers' generate were given those arguments.
type generationConfig struct {
	Start   idList  `json:"bos_token_id"`
	End     idList  `json:"eos_token_id"`
	Penalty float64 `json:"repetition_penalty"`
	// unfollowed names the settings that would change even the likeliest text, and that are not supported.
	unfollowed []string
	chat       chatSettings
}

// chatSettings are those that only a chat follows.
type chatSettings struct {
	Sample      pyjson.Truth `json:"do_sample"`
	Temperature *float64     `json:"temperature"`
	TopK        *int         `json:"top_k"`
	TopP        *float64     `json:"top_p"`
	MinP        float64      `json:"min_p"`
	MaxNew      int          `json:"max_new_tokens"`
	MaxLength   int          `json:"max_length"`
	// unfollowed names the ways of drawing tokens that are asked for, and are not supported.
	unfollowed []string
	// problem is why they cannot be read. That stops a chat, and not the model from loading.
	problem error
}

const (
	// defaultReplyTokens bounds a reply where neither the caller nor the model does.
	defaultReplyTokens = 1024
	// defaultTopK is transformers'.
	defaultTopK = 50
)

// unsupportedSampling is as unsupportedGeneration, for the settings that change only how tokens are drawn.
var unsupportedSampling = map[string]*float64{"typical_p": new(1.0), "epsilon_cutoff": new(0.0), "eta_cutoff": new(0.0), "top_h": nil}

// unsupportedGeneration has, for each such setting, the number with which it does nothing.
// None of them does anything if it is null, false or an empty list.
var unsupportedGeneration = map[string]*float64{
	"num_beams": new(1.0), "guidance_scale": new(1.0), "encoder_repetition_penalty": new(1.0),
	"min_length": new(0.0), "min_new_tokens": new(0.0), "penalty_alpha": new(0.0),
	"no_repeat_ngram_size": new(0.0), "encoder_no_repeat_ngram_size": new(0.0),
	"bad_words_ids": nil, "suppress_tokens": nil, "begin_suppress_tokens": nil, "sequence_bias": nil,
	"forced_bos_token_id": nil, "forced_eos_token_id": nil, "force_words_ids": nil, "constraints": nil,
	"exponential_decay_length_penalty": nil, "stop_strings": nil, "watermarking_config": nil,
	"dola_layers": nil, "token_healing": nil,
}

// readGenerationConfig lets generation_config.json, if there is one, replace what config.json says of generating.
func (c *Config) readGenerationConfig(files *hub.Source) error {
	path, err := fetchFile(files, "generation_config.json")
	if hub.IsAbsent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return parseFile(path, maxConfigBytes, func(text []byte) (err error) {
		c.generation, err = parseGenerationConfig(text)
		return err
	})
}

func parseGenerationConfig(text []byte) (g generationConfig, err error) {
	var settings map[string]json.RawMessage
	if err := pyjson.Unmarshal(text, &settings); err != nil {
		return g, err
	}
	if err := pyjson.Unmarshal(text, &g); err != nil {
		return g, err
	}
	if g.Penalty < 0 {
		return g, fmt.Errorf("repetition_penalty cannot be %v", g.Penalty)
	}
	g.unfollowed = withEffect(settings, unsupportedGeneration)
	g.chat.unfollowed = withEffect(settings, unsupportedSampling)
	g.chat.problem = cmp.Or(pyjson.Unmarshal(text, &g.chat), g.chat.check())
	return g, nil
}

func (s *chatSettings) check() error {
	outside := func(p *float64, high float64) bool { return p != nil && (*p < 0 || *p > high) }
	if outside(s.Temperature, math.Inf(1)) || outside(s.TopP, 1) || outside(&s.MinP, 1) || s.MaxNew < 0 || s.MaxLength < 0 {
		return errors.New("temperature, top_p, min_p, max_new_tokens or max_length is out of range")
	}
	return nil
}

// forChat fills in the options that the caller has left to the model, as transformers' generate does.
func (g *generationConfig) forChat(op string, o GenerateOptions, promptLength int) GenerateOptions {
	s := g.chat
	if o.IgnoreConfig {
		s = chatSettings{TopK: new(0)}
	}
	if s.problem != nil {
		dispatch.Fail(op, "the model's settings for generating cannot be followed: %v; to chat without them, set IgnoreConfig", s.problem)
	}
	o.MaxTokens = cmp.Or(o.MaxTokens, s.MaxNew)
	if o.MaxTokens == 0 && s.MaxLength > 0 {
		if promptLength >= s.MaxLength {
			dispatch.Fail(op, "the conversation has %d tokens, and the model's settings have a max_length of %d; set MaxTokens", promptLength, s.MaxLength)
		}
		o.MaxTokens = s.MaxLength - promptLength
	}
	o.MaxTokens = cmp.Or(o.MaxTokens, defaultReplyTokens)

	temperature := *cmp.Or(s.Temperature, new(1.0))
	if o.Greedy || !o.draws() && (!bool(s.Sample) || temperature == 0) {
		return o
	}
	if len(s.unfollowed) > 0 {
		dispatch.Fail(op, "the model's settings for drawing tokens have %s, which is not supported; set Greedy or IgnoreConfig", strings.Join(s.unfollowed, " and "))
	}
	o.Temperature = cmp.Or(o.Temperature, temperature, 1)
	o.TopK = cmp.Or(o.TopK, max(*cmp.Or(s.TopK, new(defaultTopK)), 0))
	if o.TopP == 0 && s.TopP != nil {
		// A top_p of 0 keeps one token, and a TopP of 0 all.
		o.TopP = max(*s.TopP, math.SmallestNonzeroFloat32)
	}
	o.MinP = cmp.Or(o.MinP, s.MinP)
	return o
}

// withEffect returns the names among some settings whose values are not neutral.
func withEffect(settings map[string]json.RawMessage, neutral map[string]*float64) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(neutral)) {
		if value, given := settings[name]; given && hasEffect(value, neutral[name]) {
			names = append(names, name)
		}
	}
	return names
}

func hasEffect(value json.RawMessage, neutral *float64) bool {
	var number *float64
	if json.Unmarshal(value, &number) == nil && number != nil {
		return neutral == nil || *number != *neutral
	}
	var isSet pyjson.Truth
	return json.Unmarshal(value, &isSet) != nil || bool(isSet)
}

// idList is a token, or several.
type idList []int

func (l *idList) UnmarshalJSON(text []byte) error {
	list := text
	if text[0] != '[' && text[0] != 'n' {
		list = slices.Concat([]byte("["), text, []byte("]"))
	}
	if json.Unmarshal(list, (*[]int)(l)) != nil {
		return fmt.Errorf("%.40s is not a token's id, or a list of them", text)
	}
	return nil
}
