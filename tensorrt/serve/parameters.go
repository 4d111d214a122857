package serve

// A request is read one parameter at a time. Each read notes the parameter's name, so
// whatever is left at the end is unknown, and is refused. A null counts as not given.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/typo"
)

// An object is a JSON object of a request. It keeps the first problem that reading finds, and after
// one the values that it returns mean nothing.
type object struct {
	// path is empty for the request itself, and otherwise as "messages[2].".
	path   string
	fields map[string]any
	known  []string
	// problem is shared with the objects inside it.
	problem *error
}

func parseObject(body []byte) (*object, error) {
	malformed := func(cause any) error {
		return &apiError{status: http.StatusBadRequest, code: "invalid_json", message: fmt.Sprint("the body is not a JSON object: ", cause)}
	}
	if !utf8.Valid(body) {
		return nil, malformed("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
		return nil, malformed("it is empty")
	} else if err != nil {
		return nil, malformed(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, malformed("there is more after its end")
	}
	fields, isObject := value.(map[string]any)
	if !isObject {
		return nil, malformed("it is " + describe(value))
	}
	return &object{fields: fields, problem: new(error)}, nil
}

// describe names a value's type, and gives a number itself.
func describe(value any) string {
	switch value := value.(type) {
	case json.Number:
		return fmt.Sprintf("%.40s", value)
	case bool:
		return strconv.FormatBool(value)
	case string:
		return "a string"
	case []any:
		return "an array"
	case map[string]any:
		return "an object"
	}
	return "null"
}

func (o *object) fail(err error) {
	if *o.problem == nil {
		*o.problem = err
	}
}

// reject notes that a parameter is wrong. The message goes on from the parameter's name.
func (o *object) reject(name, format string, args ...any) {
	o.rejectAs("invalid_value", name, format, args...)
}

func (o *object) rejectAs(code, name, format string, args ...any) {
	param := o.path + name
	o.fail(&apiError{status: http.StatusBadRequest, code: code, param: param, message: param + " " + fmt.Sprintf(format, args...)})
}

// take returns nil for a parameter that is not given.
func (o *object) take(name string) any {
	o.known = append(o.known, name)
	return o.fields[name]
}

func (o *object) has(name string) bool { return o.fields[name] != nil }

func (o *object) require(name string) {
	if !o.has(name) {
		o.rejectAs("missing_required_parameter", name, "is required")
	}
}

// typed returns the zero value for a parameter that is not given. What says what it must be.
func typed[T any](o *object, name, what string) T {
	given := o.take(name)
	value, ok := given.(T)
	if !ok && given != nil {
		o.rejectAs("invalid_type", name, "must be %s, not %s", what, describe(given))
	}
	return value
}

func (o *object) text(name string) string { return typed[string](o, name, "a string") }
func (o *object) flag(name string) bool   { return typed[bool](o, name, "true or false") }

// number returns otherwise if the parameter is not given.
func (o *object) number(name string, low, high, otherwise float64) float64 {
	given := typed[json.Number](o, name, "a number")
	if given == "" {
		return otherwise
	}
	value, err := given.Float64()
	if err != nil || value < low || value > high {
		o.reject(name, "must be from %v to %v, not %s", low, high, describe(given))
	}
	return value
}

// maxInteger bounds the parameters that have no limit of their own.
const maxInteger = math.MaxInt32

// integer returns otherwise if the parameter is not given.
func (o *object) integer(name string, low, high, otherwise int) int {
	given := o.take(name)
	if given == nil {
		return otherwise
	}
	value, whole := asInteger(given)
	if !whole || value < int64(low) || value > int64(high) {
		o.reject(name, "must be a whole number from %d to %d, not %s", low, high, describe(given))
		return otherwise
	}
	return int(value)
}

// asInteger takes 16.0 and 1e3 too, as JSON Schema does.
func asInteger(given any) (value int64, whole bool) {
	number, _ := given.(json.Number)
	if value, err := number.Int64(); err == nil {
		return value, true
	}
	x, err := number.Float64()
	return int64(x), err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53
}

// inner returns a value that must be an object, which the caller finishes. Its name is as "stream_options" or "messages[2]".
func (o *object) inner(name string, value any) *object {
	fields, isObject := value.(map[string]any)
	if !isObject {
		o.rejectAs("invalid_type", name, "must be an object, not %s", describe(value))
	}
	return &object{path: o.path + name + ".", fields: fields, problem: o.problem}
}

// each calls read for the objects of an array, and finishes them.
func (o *object) each(name string, items []any, read func(item *object)) {
	for i := 0; i < len(items) && *o.problem == nil; i++ {
		item := o.inner(fmt.Sprintf("%s[%d]", name, i), items[i])
		read(item)
		_ = item.finish() // o has its problem too
	}
}

// An unsupported parameter is one of the specification's that is refused, unless it has a value that asks for nothing.
type unsupported struct {
	name string
	// neutral has those values, as compact JSON.
	neutral []string
}

func (o *object) refuse(parameters []unsupported) {
	for _, p := range parameters {
		given := o.take(p.name)
		text, _ := json.Marshal(given)
		switch {
		case given == nil || slices.Contains(p.neutral, string(text)):
		case p.neutral == nil:
			o.rejectAs("unsupported_parameter", p.name, "is not supported")
		default:
			o.rejectAs("unsupported_parameter", p.name, "is not supported, except as %s", strings.Join(p.neutral, " or "))
		}
	}
}

// finish refuses what has not been read, and returns the first problem.
func (o *object) finish() error {
	for _, name := range slices.Sorted(maps.Keys(o.fields)) {
		if *o.problem == nil && o.has(name) && !slices.Contains(o.known, name) {
			name = fmt.Sprintf("%.60s", name)
			o.rejectAs("unknown_parameter", name, "is not a known parameter%s", typo.Hint(name, o.known))
		}
	}
	return *o.problem
}
