// Package pyjson reads JSON as Python's json module writes it, which has the words NaN,
// Infinity and -Infinity among its numbers. Its errors are in the file's terms.
package pyjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Each word is replaced by a number that is too large for any Go type. So encoding/json
// passes over it in a field that is not read, and reports it in one that is.
const (
	infinity   = "1e99999"
	notANumber = "2e99999"
)

var restoreWords = strings.NewReplacer(infinity, "Infinity", notANumber, "NaN")

// Unmarshal is json.Unmarshal, but that a value which is not read may be NaN or infinite.
func Unmarshal(text []byte, into any) error {
	text = replaceWords(text)
	err := json.Unmarshal(text, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err
	case wrong.Field == "":
		return fmt.Errorf("it holds a JSON %s, and not an object", restoreWords.Replace(wrong.Value))
	}
	return fmt.Errorf("%s cannot be a JSON %s", wrong.Field, restoreWords.Replace(wrong.Value))
}

// replaceWords leaves strings as they are, and every line where it is.
func replaceWords(text []byte) []byte {
	var out []byte
	copied := 0
	replace := func(at int, word, number string) {
		startsValue := at == 0 || strings.IndexByte(":[,- \t\r\n", text[at-1]) >= 0
		if startsValue && bytes.HasPrefix(text[at:], []byte(word)) {
			out = append(append(out, text[copied:at]...), number+" "...)
			copied = at + len(word)
		}
	}
	inString := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case !inString && c == 'I':
			replace(i, "Infinity", infinity)
		case !inString && c == 'N':
			replace(i, "NaN", notANumber)
		}
	}
	if out == nil {
		return text
	}
	return append(out, text[copied:]...)
}

// A Truth is any JSON value, judged as Python's "if" judges it.
type Truth bool

// UnmarshalJSON takes null, false, 0 and whatever is empty for false.
func (t *Truth) UnmarshalJSON(text []byte) error {
	var number float64
	isZero := json.Unmarshal(text, &number) == nil && number == 0 // as null leaves it, too
	compact := string(bytes.Join(bytes.Fields(text), nil))
	*t = Truth(!isZero && compact != "false" && compact != "[]" && compact != "{}" && string(text) != `""`)
	return nil
}
