package model

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/model/internal/tokenizer"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Batch is some texts as a model takes them. Each tensor is Int64, of the shape [texts, length].
type Batch struct {
	// IDs are the tokens, and the padding.
	IDs *tensor.Tensor
	// Mask is 1 at a token, and 0 at padding.
	Mask *tensor.Tensor
	// TypeIDs tell the texts of a pair apart. They are all 0 where transformers gives the model none.
	TypeIDs *tensor.Tensor
}

// Free releases the batch's tensors now. Otherwise the collector does.
func (b Batch) Free() {
	for _, t := range []*tensor.Tensor{b.IDs, b.Mask, b.TypeIDs} {
		if t != nil {
			t.Free()
		}
	}
}

// BatchOptions are for [Tokenizer.EncodeBatch]. With none set, nothing is truncated, and texts are padded to the longest.
type BatchOptions struct {
	// Pairs has a second text for each of the first.
	Pairs []string
	// MaxLength is the most tokens that a row keeps, special ones included. [Tokenizer.MaxLength] gives the model's.
	MaxLength int
	// Truncate says which text of a pair loses tokens: "longest_first", which is the default, "only_first" or "only_second".
	Truncate string
	// PadTo is the least length of the batch.
	PadTo int
	// PadToMultipleOf rounds that length up, so that similar batches have one shape and share executables.
	PadToMultipleOf int
	// PadSide is "left" or "right". The default is the tokenizer's.
	PadSide string
	// PadToken is for a tokenizer that has none of its own, as GPT-2's.
	PadToken string
}

// maxBatchTokens bounds a batch with its padding.
const maxBatchTokens = 1 << 26

var truncations = map[string]tokenizer.Strategy{
	"":              tokenizer.LongestFirst,
	"longest_first": tokenizer.LongestFirst,
	"only_first":    tokenizer.OnlyFirst,
	"only_second":   tokenizer.OnlySecond,
}

// MaxLength is the most tokens that the model takes, by the tokenizer's files, or 0 if they state no limit.
func (t *Tokenizer) MaxLength() int { return t.need("MaxLength").Lengths.Max }

// EncodePair returns the tokens of two texts, with those that the model expects around and between them.
func (t *Tokenizer) EncodePair(first, second string) []int {
	return t.encodeRows("EncodePair", []string{first}, BatchOptions{Pairs: []string{second}})[0].IDs
}

// EncodeBatch encodes texts or pairs, and pads them to one length.
func (t *Tokenizer) EncodeBatch(texts []string, options ...BatchOptions) Batch {
	const op = "EncodeBatch"
	if len(options) > 1 {
		dispatch.Fail(op, "it takes at most one set of options")
	}
	var o BatchOptions
	if len(options) == 1 {
		o = options[0]
	}
	o.check(op, len(texts))
	rows := t.encodeRows(op, texts, o)
	length := max(o.PadTo, longestRow(rows))
	if o.PadToMultipleOf > 0 {
		length += (o.PadToMultipleOf - length%o.PadToMultipleOf) % o.PadToMultipleOf
	}
	if length < 0 || length > maxBatchTokens/len(rows) {
		dispatch.Fail(op, "the padded batch would have more than the limit of %d tokens", maxBatchTokens)
	}
	left := o.PadSide == "left" || o.PadSide == "" && t.inner.Lengths.PadsLeft
	return padRows(rows, length, t.padID(op, o.PadToken), left)
}

func (o BatchOptions) check(op string, texts int) {
	_, known := truncations[o.Truncate]
	switch {
	case texts == 0:
		dispatch.Fail(op, "there are no texts")
	case o.Pairs != nil && len(o.Pairs) != texts:
		dispatch.Fail(op, "Pairs must have one text for each of the %d, and has %d", texts, len(o.Pairs))
	case min(o.MaxLength, o.PadTo, o.PadToMultipleOf) < 0:
		dispatch.Fail(op, "MaxLength, PadTo and PadToMultipleOf cannot be negative")
	case !known:
		dispatch.Fail(op, `Truncate is "longest_first", "only_first" or "only_second", not %q`, o.Truncate)
	case o.Truncate != "" && o.MaxLength == 0:
		dispatch.Fail(op, "Truncate needs a MaxLength")
	case o.Truncate == "only_second" && o.Pairs == nil:
		dispatch.Fail(op, `Truncate is "only_second", and there are no Pairs`)
	case o.PadSide != "" && o.PadSide != "left" && o.PadSide != "right":
		dispatch.Fail(op, `PadSide is "left" or "right", not %q`, o.PadSide)
	case o.PadToMultipleOf > 0 && o.MaxLength%o.PadToMultipleOf != 0:
		dispatch.Fail(op, "MaxLength is %d, which padding to a multiple of %d would exceed", o.MaxLength, o.PadToMultipleOf)
	}
}

func (t *Tokenizer) encodeRows(op string, texts []string, o BatchOptions) []tokenizer.Encoding {
	inner := t.need(op)
	rows := make([]tokenizer.Encoding, len(texts))
	for i, text := range texts {
		parts := []string{text}
		if o.Pairs != nil {
			parts = append(parts, o.Pairs[i])
		}
		var err error
		if rows[i], err = inner.EncodeTexts(parts, o.MaxLength, truncations[o.Truncate]); err != nil {
			dispatch.Fail(op, "text %d: %v", i, err)
		}
	}
	return rows
}

func longestRow(rows []tokenizer.Encoding) int {
	return len(slices.MaxFunc(rows, func(a, b tokenizer.Encoding) int { return len(a.IDs) - len(b.IDs) }).IDs)
}

// padID is the id of the given token, or if that is empty of the tokenizer's own for padding.
func (t *Tokenizer) padID(op, token string) int {
	token = cmp.Or(token, t.inner.Special("pad_token"))
	if token == "" {
		dispatch.Fail(op, "the tokenizer has no token for padding; set PadToken, as to %q", cmp.Or(t.inner.Special("eos_token"), "</s>"))
	}
	id, known := t.inner.ID(token)
	if !known {
		dispatch.Fail(op, "%q cannot pad, since it is not one of the tokenizer's tokens", token)
	}
	return id
}

func padRows(rows []tokenizer.Encoding, length, padID int, left bool) Batch {
	var ids, mask, types [][]int
	for _, row := range rows {
		pad := func(values []int, with int) []int {
			padding := slices.Repeat([]int{with}, length-len(values))
			if left {
				return slices.Concat(padding, values)
			}
			return slices.Concat(values, padding)
		}
		ids = append(ids, pad(row.IDs, padID))
		mask = append(mask, pad(slices.Repeat([]int{1}, len(row.IDs)), 0))
		types = append(types, pad(row.TypeIDs, 0))
	}
	return Batch{IDs: tensor.From(ids), Mask: tensor.From(mask), TypeIDs: tensor.From(types)}
}
