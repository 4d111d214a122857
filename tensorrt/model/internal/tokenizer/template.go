package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// A template is a post-processor: it says which tokens go around one text, or around a pair.
type template struct{ single, pair []slot }

// A slot is one of the texts, or one token.
type slot struct {
	// text is firstText or secondText, or 0 for a token.
	text       int
	id, typeID int
}

const (
	firstText = 1 + iota
	secondText
)

// bare adds no tokens.
var bare = &template{
	single: []slot{{text: firstText}},
	pair:   []slot{{text: firstText}, {text: secondText, typeID: 1}},
}

func bertTemplate(start, separator int) *template {
	single := []slot{{id: start}, {text: firstText}, {id: separator}}
	return &template{single: single, pair: slices.Concat(single, []slot{{text: secondText, typeID: 1}, {id: separator, typeID: 1}})}
}

func robertaTemplate(start, separator int) *template {
	single := []slot{{id: start}, {text: firstText}, {id: separator}}
	return &template{single: single, pair: slices.Concat(single, []slot{{id: separator}, {text: secondText}, {id: separator}})}
}

// A templateItem is a slot as the file has it. It sets one of its fields.
type templateItem struct {
	SpecialToken, Sequence *struct {
		ID     string
		TypeID int `json:"type_id"`
	}
}

func (t *Tokenizer) addTemplate(s *step) (err error) {
	if s.Type == "ByteLevel" { // which changes only offsets
		return nil
	}
	if t.template != bare {
		return errors.New("it follows another that adds tokens")
	}
	switch s.Type {
	case "TemplateProcessing":
		t.template = &template{pair: bare.pair}
		t.template.single, err = s.slots(s.Single, 1)
		if err == nil && s.Pair != nil {
			t.template.pair, err = s.slots(s.Pair, 2)
		}
		return err
	case "BertProcessing":
		return t.frameWith(bertTemplate, s)
	case "RobertaProcessing":
		return t.frameWith(robertaTemplate, s)
	}
	return errUnsupported
}

func (t *Tokenizer) frameWith(build func(start, separator int) *template, s *step) error {
	start, hasStart := s.Cls[1].(float64)
	separator, hasSeparator := s.Sep[1].(float64)
	if !hasStart || !hasSeparator {
		return errors.New("its cls and its sep must each be a token and an id")
	}
	t.template = build(int(start), int(separator))
	return nil
}

// slots reads the template for one text or for two.
func (s *step) slots(items []templateItem, texts int) (slots []slot, err error) {
	uses := map[int]int{}
	for _, item := range items {
		switch {
		case item.SpecialToken != nil:
			token, known := s.SpecialTokens[item.SpecialToken.ID]
			if !known {
				return nil, fmt.Errorf("it does not define %.40q", item.SpecialToken.ID)
			}
			for _, id := range token.IDs {
				slots = append(slots, slot{id: id, typeID: item.SpecialToken.TypeID})
			}
		case item.Sequence != nil:
			text := firstText
			if item.Sequence.ID == "B" {
				text = secondText
			}
			uses[text]++
			slots = append(slots, slot{text: text, typeID: item.Sequence.TypeID})
		}
		if len(slots) > texts*maxTemplate {
			return nil, fmt.Errorf("it adds more than %d tokens to a text", maxTemplate)
		}
	}
	if uses[firstText] != 1 || uses[secondText] != texts-1 {
		return nil, fmt.Errorf("it has the first text %d times, and the second %d times", uses[firstText], uses[secondText])
	}
	return slots, nil
}

// An Encoding is a text or a pair, with the template's tokens around it.
type Encoding struct {
	IDs []int
	// TypeIDs tell the texts of a pair apart. They are 0 for a model that is not given them.
	TypeIDs []int
}

func (p *template) slotsFor(texts int) []slot {
	if texts == 2 {
		return p.pair
	}
	return p.single
}

// frame takes the tokens of one text or of two.
func (t *Tokenizer) frame(texts ...[]int) Encoding {
	e := Encoding{IDs: []int{}}
	for _, s := range t.template.slotsFor(len(texts)) {
		ids := []int{s.id}
		if s.text != 0 {
			ids = texts[s.text-firstText]
		}
		e.IDs = append(e.IDs, ids...)
		e.TypeIDs = append(e.TypeIDs, slices.Repeat([]int{s.typeID}, len(ids))...)
	}
	if t.hidesTypes {
		clear(e.TypeIDs)
	}
	return e
}
