package pyjson

import (
	"fmt"
	"testing"
)

func TestNumbersThatAreNotFinite(t *testing.T) {
	for text, want := range map[string]string{
		`{"a": [NaN,Infinity, -Infinity], "b": {"c":NaN}, "x": 2}`: `{2 } <nil>`,
		`{"s": "a \" NaN \\", "Infinity": NaN}`:                    `{0 a " NaN \} <nil>`,
		`{"x": -Infinity}`:                                         `x cannot be a JSON number -Infinity`,
		`{"x": NaN}`:                                               `x cannot be a JSON number NaN`,
		"{\"a\": NaN,\n\"b\": 1NaN}":                               `line 2 is not valid JSON: invalid character 'N' after object key:value pair`,
		`{"a": NaN1}`:                                              `line 1 is not valid JSON: invalid character '1' after object key:value pair`,
	} {
		var file struct {
			X float64 `json:"x"`
			S string  `json:"s"`
		}
		err := Unmarshal([]byte(text), &file)
		if fmt.Sprint(file, err) != want && fmt.Sprint(err) != want {
			t.Errorf("%s gives %v, %v; want %s", text, file, err, want)
		}
	}
}

func TestTruth(t *testing.T) {
	var got []Truth
	err := Unmarshal([]byte(`[null, false, 0, 0.0, "", [ ], {}, true, 1, NaN, " ", [0], {"a": 0}]`), &got)
	if want := "[false false false false false false false true true true true true true]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v", got, err)
	}
}
