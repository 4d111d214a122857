//go:build go1.27 && goexperiment.jsonv2

package symbols

// The generic functions of encoding/json/v2 register a function for the values of one type. A
// type from a cell has no compiled instance, so the function is registered for every value, and
// declines those of other types.

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
)

// They have a package of their own, which spares every other generic the types of encoding/json/v2.
func init() {
	additions = append(additions, listing{path: Instances + "/json", name: instances.name, entries: []entry{
		{"AppendFormat", 'f', jsontext.AppendFormat[[]byte]},
		{"AppendQuote", 'f', jsontext.AppendQuote[[]byte]},
		{"AppendUnquote", 'f', jsontext.AppendUnquote[[]byte]},
		{"Option", 'f', jsonOption},
		{"MarshalFunc", 'f', marshalFunc},
		{"MarshalToFunc", 'f', marshalToFunc},
		{"UnmarshalFunc", 'f', unmarshalFunc},
		{"UnmarshalFromFunc", 'f', unmarshalFromFunc},
	}})
}

// jsonOption returns the value that opts has for the option that sample sets.
func jsonOption(opts, sample json.Options) (value any, isSet bool) {
	value, isSet = json.GetOption(opts, func(any) json.Options { return sample })
	if value != nil {
		return value, isSet
	}
	return "", false // Only an option that is a string has no value while it is not set.
}

// argumentFor returns what a function for type t is given for the value behind a pointer. It
// reports false if that function is not for this value.
func argumentFor(t reflect.Type, pointer any) (any, bool) {
	switch p := reflect.ValueOf(pointer); {
	case p.Type() == t, t.Kind() == reflect.Interface && p.Type().Implements(t):
		return pointer, true
	case p.Type().Elem() == t && t.Kind() != reflect.Pointer && t.Kind() != reflect.Interface:
		return p.Elem().Interface(), true
	}
	return nil, false
}

// forType returns a function for any value that calls f for those of type t, and has f's errors
// name that type.
func forType[Coder any](t reflect.Type, f func(*Coder, any) error) func(*Coder, any) error {
	return func(coder *Coder, pointer any) error {
		argument, applies := argumentFor(t, pointer)
		if !applies {
			return errors.ErrUnsupported
		}
		err := f(coder, argument)
		if err == nil || errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		switch err := err.(type) { //nolint:errorlint // Package json also looks only at the outermost error.
		case *json.SemanticError:
			err.GoType = cmp.Or(err.GoType, t)
			return err
		case *jsontext.SyntacticError:
			if _, decoding := any(coder).(*jsontext.Decoder); decoding {
				return err
			}
		}
		return &json.SemanticError{GoType: t, Err: err}
	}
}

// mayNotDecline replaces the error by which a function declines a value. Only one that is given the coder may.
func mayNotDecline(err error, function string) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return errors.New(function + " may not return errors.ErrUnsupported")
	}
	return err
}

func marshalToFunc(t reflect.Type, f func(*jsontext.Encoder, any) error) *json.Marshalers {
	if t.Kind() == reflect.Pointer && t.Name() != "" {
		panic(fmt.Sprintf("input type %v must be an interface type, an unnamed pointer type, or a non-pointer type", t))
	}
	return json.MarshalToFunc(forType(t, f))
}

func marshalFunc(t reflect.Type, f func(any) ([]byte, error)) *json.Marshalers {
	return marshalToFunc(t, func(e *jsontext.Encoder, value any) error {
		text, err := f(value)
		if err != nil {
			return mayNotDecline(err, "marshal function of type func(T) ([]byte, error)")
		}
		return e.WriteValue(text)
	})
}

func unmarshalFromFunc(t reflect.Type, f func(*jsontext.Decoder, any) error) *json.Unmarshalers {
	if t.Kind() != reflect.Interface && (t.Kind() != reflect.Pointer || t.Name() != "") {
		panic(fmt.Sprintf("input type %v must be an interface type or an unnamed pointer type", t))
	}
	return json.UnmarshalFromFunc(forType(t, f))
}

func unmarshalFunc(t reflect.Type, f func([]byte, any) error) *json.Unmarshalers {
	return unmarshalFromFunc(t, func(d *jsontext.Decoder, target any) error {
		text, err := d.ReadValue()
		if err != nil {
			return err
		}
		kind := text.Kind()
		if err := f(text, target); err != nil {
			return &json.SemanticError{JSONKind: kind, Err: mayNotDecline(err, "unmarshal function of type func([]byte, T) error")}
		}
		return nil
	})
}
