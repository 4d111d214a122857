package model

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
)

// generationConfig is what generation_config.json, or else config.json, says of how a text goes
// on. How long it is and how its tokens are drawn are for the caller's GenerateOptions to say,
// as if transformers' generate were given those arguments.
type generationConfig struct {
	Start   idList  `json:"bos_token_id"`
	End     idList  `json:"eos_token_id"`
	Penalty float64 `json:"repetition_penalty"`
	// unfollowed names the settings that would change even the likeliest text, and that are not supported.
	unfollowed []string
}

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
	for _, name := range slices.Sorted(maps.Keys(unsupportedGeneration)) {
		if value, given := settings[name]; given && hasEffect(value, unsupportedGeneration[name]) {
			g.unfollowed = append(g.unfollowed, name)
		}
	}
	return g, nil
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
