package core

// This file reads ATen schemas, and binds a call's Go values to one. After binding, each argument has
// one of a few types, so ops need not check: *Tensor, []*Tensor, Number, int, []int, []float64,
// bool, []bool, ir.DType, string or nil.

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/ir"
)

// Keywords holds a call's arguments by name. It comes last.
type Keywords map[string]any

// A Holder is what users pass in a tensor's place.
type Holder interface {
	// Argument returns the tensor, or nil if the Holder is a nil pointer.
	Argument(ctx *Context) *Tensor
}

// A Param is one parameter of a schema.
type Param struct {
	// Kind is the type as the schema writes it, such as "int[]", without a last question mark.
	Name, Kind string

	optional     bool // it may be nil
	keywordOnly  bool
	hasDefault   bool
	defaultValue any
}

func parseSchema(schema string) (name string, params []Param) {
	name, list, _ := strings.Cut(strings.TrimSuffix(schema, ")"), "(")
	keywordOnly := false
	for field := range strings.SplitSeq(list, ", ") {
		if field == "*" {
			keywordOnly = true
			continue
		}
		declaration, defaultText, hasDefault := strings.Cut(field, "=")
		kind, name, _ := strings.Cut(declaration, " ")
		kind, optional := strings.CutSuffix(kind, "?")
		p := Param{Name: name, Kind: kind, optional: optional, keywordOnly: keywordOnly, hasDefault: hasDefault}
		if hasDefault {
			p.defaultValue = p.convert(nil, parseDefault(defaultText))
		}
		params = append(params, p)
	}
	return name, params
}

var namedDefaults = map[string]any{"None": nil, "True": true, "False": false, "long": ir.Int64}

func parseDefault(text string) any {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	if x, err := strconv.ParseFloat(text, 64); err == nil {
		return x
	}
	switch inner := text[1 : len(text)-1]; text[0] {
	case '\'':
		return inner
	case '[':
		var list []any
		for item := range strings.FieldsFuncSeq(inner, func(r rune) bool { return r == ',' }) {
			list = append(list, parseDefault(item))
		}
		return list
	}
	return namedDefaults[text]
}

// bind converts a call's arguments, and puts them in the order of the schema.
func (o *Op) bind(ctx *Context, given []any) []any {
	var named Keywords
	if last := len(given) - 1; last >= 0 {
		if kw, ok := given[last].(Keywords); ok {
			named, given = kw, given[:last]
		}
	}
	if len(given) > len(o.Params) || len(given) > 0 && o.Params[len(given)-1].keywordOnly {
		fault.Fail("too many arguments for %s; those after * go in a last tensor.Kw", o.Schema)
	}
	for name := range named {
		if o.Index(name) < len(given) {
			fault.Fail("the keyword %q is unknown or repeated in %s", name, o.Schema)
		}
	}
	args := make([]any, len(o.Params))
	for i := range o.Params {
		p := &o.Params[i]
		switch x, isNamed := named[p.Name]; {
		case i < len(given):
			args[i] = p.convert(ctx, given[i])
		case isNamed:
			args[i] = p.convert(ctx, x)
		case p.hasDefault:
			args[i] = p.defaultValue
		default:
			fault.Fail("%s is missing in a call of %s", p.Name, o.Schema)
		}
	}
	return args
}

func (p *Param) convert(ctx *Context, x any) any {
	switch t, isTensor := toTensor(ctx, x); {
	case t != nil:
		x = t
	case isTensor:
		x = nil
	}
	if x == nil && p.optional {
		return nil
	}
	converted, ok := convertTo(ctx, p.Kind, x)
	if !ok {
		fault.Fail("%s must be %s, not %s", p.Name, kindNames[p.Kind], describe(x))
	}
	return converted
}

// toTensor returns a stored tensor, or nil for one that is absent.
func toTensor(ctx *Context, x any) (t *Tensor, ok bool) {
	switch x := x.(type) {
	case nil:
		return nil, true
	case *Tensor:
		return x.Stored(), true
	case Holder:
		return x.Argument(ctx), true
	}
	return nil, false
}

func convertTo(ctx *Context, kind string, x any) (any, bool) {
	switch kind {
	case "Tensor[]", "Tensor?[]":
		list, ok := convertList(x, func(item any) (*Tensor, bool) { return toTensor(ctx, item) })
		if ok && kind == "Tensor[]" && slices.Contains(list, nil) {
			fault.Fail("tensor %d of the list is nil", slices.Index(list, nil))
		}
		return list, ok
	case "int[]":
		if list, ok := x.([]int); ok {
			return slices.Clone(list), true
		}
		if n, ok := toInt(x); ok {
			return []int{n}, true
		}
		return convertList(x, toInt)
	case "float[]":
		return convertList(x, toFloat)
	case "bool[]":
		return convertList(x, toBool)
	case "int":
		return toInt(x)
	}
	switch x := x.(type) {
	case *Tensor:
		return x, kind == "Tensor"
	case ir.DType:
		return x, kind == "ScalarType" && x.Valid()
	case string:
		return convertString(kind, strings.TrimPrefix(x, "torch."))
	}
	if n, ok := toNumber(x); ok {
		return convertNumber(kind, n)
	}
	return nil, false
}

// memoryFormats change no value, so each is accepted and none is followed.
var memoryFormats = []string{"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"}

func convertString(kind, text string) (any, bool) {
	switch kind {
	case "Layout":
		return text, text == "strided"
	case "MemoryFormat":
		return text, slices.Contains(memoryFormats, text)
	}
	return text, kind == "str" || kind == "Device"
}

func convertNumber(kind string, n Number) (any, bool) {
	switch kind {
	case "bool":
		return n.Int != 0, n.Kind == ir.Bool
	case "float":
		return n, !n.Kind.IsComplex()
	case "Layout":
		return n, n == Int(0)
	case "MemoryFormat":
		if n.Kind == ir.Int64 && uint64(n.Int) < uint64(len(memoryFormats)) {
			return memoryFormats[n.Int], true
		}
	}
	return n, kind == "Tensor" || kind == "Scalar"
}

func toInt(x any) (int, bool) {
	n, ok := toNumber(x)
	return int(n.Int), ok && n.Kind == ir.Int64
}

func toFloat(x any) (float64, bool) {
	n, ok := toNumber(x)
	return n.Real, ok
}

func toBool(x any) (b, ok bool) {
	b, ok = x.(bool)
	return b, ok
}

func convertList[T any](x any, convert func(item any) (T, bool)) (list []T, ok bool) {
	v := reflect.ValueOf(x)
	if v.Kind() != reflect.Slice && v.Kind() != reflect.Array {
		return nil, false
	}
	list = make([]T, v.Len())
	for i := range list {
		if list[i], ok = convert(v.Index(i).Interface()); !ok {
			return nil, false
		}
	}
	return list, true
}

var kindNames = map[string]string{
	"Tensor":       "a tensor",
	"Tensor[]":     "a []*tensor.Tensor",
	"Tensor?[]":    "a []*tensor.Tensor",
	"Scalar":       "a number",
	"float":        "a real number",
	"float[]":      "a []float64",
	"int":          "an int",
	"int[]":        "an []int",
	"bool":         "a bool",
	"bool[]":       "a []bool",
	"str":          "a string",
	"ScalarType":   "a dtype",
	"Device":       "a device's name",
	"Layout":       `"strided"`,
	"MemoryFormat": `a format such as "contiguous_format"`,
	"Generator":    "nil, since tensor.Seed sets the only one",
}

// describe says what the user has passed, for an error.
func describe(x any) string {
	switch x := x.(type) {
	case nil:
		return "nil"
	case *Tensor:
		return "a tensor"
	case []*Tensor:
		return "a slice of tensors"
	case ir.DType:
		return x.String()
	}
	if t := reflect.TypeOf(x); t.Kind() == reflect.Slice && t.Elem().Implements(reflect.TypeFor[Holder]()) {
		return "a slice of tensors"
	}
	return fmt.Sprintf("a value of type %T", x)
}
