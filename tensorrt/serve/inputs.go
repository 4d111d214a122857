package serve

import (
	"fmt"

	"github.com/gotpu/gotpu/internal/units"
)

// An input is a prompt, or a text to embed. It is given as a text, or else as tokens.
type input struct {
	isTokens bool
	text     string
	tokens   []int
}

// maxInputs is the specification's limit for one request's embeddings.
const maxInputs = 2048

// inputs reads a string, an array of strings, an array of tokens, or an array of such arrays.
func (o *object) inputs(name string, vocabulary int) []input {
	o.require(name)
	given := o.take(name)
	if text, isText := given.(string); isText {
		return []input{{text: text}}
	}
	items, _ := given.([]any)
	if len(items) == 0 {
		o.reject(name, "must be a string, or an array of one or more strings, tokens or arrays of tokens")
		return nil
	}
	if _, isToken := asInteger(items[0]); isToken {
		return []input{{isTokens: true, tokens: o.tokens(name, items, vocabulary)}}
	}
	if len(items) > maxInputs {
		o.fail(tooLarge("too_many_inputs", name, "%s has %d items, and the limit is %d", name, len(items), maxInputs))
		return nil
	}
	inputs := make([]input, len(items))
	for i, item := range items {
		switch item := item.(type) {
		case string:
			inputs[i].text = item
		case []any:
			inputs[i] = input{isTokens: true, tokens: o.tokens(fmt.Sprintf("%s[%d]", name, i), item, vocabulary)}
		default:
			o.reject(fmt.Sprintf("%s[%d]", name, i), "must be a string or an array of tokens, not %s", describe(item))
		}
	}
	return inputs
}

func (o *object) tokens(name string, items []any, vocabulary int) []int {
	if len(items) == 0 {
		o.reject(name, "has no tokens")
	}
	ids := make([]int, len(items))
	for i, item := range items {
		id, whole := asInteger(item)
		if !whole || id < 0 || id >= int64(vocabulary) {
			o.reject(name, "must have tokens from 0 to %d, not %s", vocabulary-1, describe(item))
			break
		}
		ids[i] = int(id)
	}
	return ids
}

// maxBytesPerToken lets a text that is far too long be refused before it is tokenized. English has about four.
const maxBytesPerToken = 32

// checkBytes refuses a text that is too long for a limit on its tokens.
func checkBytes(param string, size, limit int) error {
	if size > limit*maxBytesPerToken {
		return tooLarge("context_length_exceeded", param, "the text in %s has %s, and the limit is %d tokens, or %s",
			param, units.Bytes(int64(size)), limit, units.Bytes(int64(limit*maxBytesPerToken)))
	}
	return nil
}

func checkTokens(param string, tokens []int, limit int) error {
	if len(tokens) > limit {
		return tooLarge("context_length_exceeded", param, "the text in %s has %d tokens, and the limit is %d", param, len(tokens), limit)
	}
	return nil
}

// tokenize gives each input its tokens, of which it may have up to a limit.
func tokenize(param string, inputs []input, limit int, encode func(param, text string) ([]int, error)) (err error) {
	for i := range inputs {
		in, name := &inputs[i], param
		if len(inputs) > 1 {
			name = fmt.Sprintf("%s[%d]", param, i)
		}
		if err := checkBytes(name, len(in.text), limit); err != nil {
			return err
		}
		if !in.isTokens {
			if in.tokens, err = encode(name, in.text); err != nil {
				return err
			}
		}
		if err := checkTokens(name, in.tokens, limit); err != nil {
			return err
		}
	}
	return nil
}
