package sandbox

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
)

// FromJSON returns what encoding/json makes of a Go value, with objects' keys in the order in which
// they are written. Each string, and each key, goes through edit.
func FromJSON(value any, edit func(string) string) (Value, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return undefined, err
	}
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	return decode(d, edit)
}

// List returns a list of some values.
func List(items []Value) Value { return jinja.NewList(items) }

func decode(d *json.Decoder, edit func(string) string) (Value, error) {
	next, err := d.Token()
	if err != nil {
		return undefined, err
	}
	switch t := next.(type) {
	case string:
		return jinja.NewString(edit(t)), nil
	case json.Number:
		v := jinja.FromGoValue(t)
		if fits := v.IsInt() || v.IsFloat() && strings.ContainsAny(t.String(), ".eE"); !fits {
			return undefined, fmt.Errorf("the number %.40s does not fit in 64 bits", t)
		}
		return v, nil
	case json.Delim:
		return decodeMembers(d, edit, t == '{')
	}
	return jinja.FromGoValue(next), nil
}

func decodeMembers(d *json.Decoder, edit func(string) string, isObject bool) (Value, error) {
	var items []Value
	for d.More() {
		item, err := decode(d, edit)
		if err != nil {
			return undefined, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil || !isObject {
		return jinja.NewList(items), err
	}
	object := jinja.NewDict()
	for i := 0; i < len(items); i += 2 {
		object.AsDict().Set(items[i].AsString(), items[i+1])
	}
	return object, nil
}
