package reify

import (
	"go/types"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/check"
)

// text returns a type's name as %T gives it.
func text(t types.Type) string { return writer{}.text(t) }

type writer struct{ inArguments bool }

// arguments writes lists of type arguments, inside which packages go by their paths.
func (w writer) arguments(lists ...[]types.Type) string {
	var texts []string
	for _, list := range lists {
		texts = append(texts, writer{true}.list(list, ","))
	}
	return "[" + strings.Join(texts, ";") + "]"
}

func (w writer) list(all []types.Type, separator string) string {
	var texts []string
	for _, t := range all {
		texts = append(texts, w.text(t))
	}
	return strings.Join(texts, separator)
}

func (w writer) qualified(obj types.Object) string {
	switch name := check.Plain(obj.Name()); {
	case obj.Pkg() == nil:
		return name
	case w.inArguments:
		return obj.Pkg().Path() + "." + name
	default:
		return obj.Pkg().Name() + "." + name
	}
}

func braces(word string, items []string) string {
	if len(items) == 0 {
		return word + " {}"
	}
	return word + " { " + strings.Join(items, "; ") + " }"
}

func (w writer) text(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Basic:
		return basics[t.Kind()].String()
	case *types.Pointer:
		return "*" + w.text(t.Elem())
	case *types.Slice:
		return "[]" + w.text(t.Elem())
	case *types.Array:
		return "[" + strconv.FormatInt(t.Len(), 10) + "]" + w.text(t.Elem())
	case *types.Map:
		return "map[" + w.text(t.Key()) + "]" + w.text(t.Elem())
	case *types.Chan:
		element := w.text(t.Elem())
		if t.Dir() == types.SendRecv && strings.HasPrefix(element, "<-") {
			element = "(" + element + ")"
		}
		return []string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + element
	case *types.Signature:
		return "func" + w.signature(t)
	case *types.Struct:
		var fields []string
		for i := range t.NumFields() {
			fields = append(fields, w.field(t.Field(i), t.Tag(i)))
		}
		return braces("struct", fields)
	case *types.Interface:
		var methods []string
		for m := range t.Methods() {
			name := m.Name()
			if !m.Exported() {
				name = w.qualified(m)
			}
			methods = append(methods, name+w.signature(m.Signature()))
		}
		return braces("interface", methods)
	case *types.Named:
		if t.TypeArgs().Len() > 0 {
			return w.qualified(t.Obj()) + w.arguments(slices.Collect(t.TypeArgs().Types()))
		}
		return w.qualified(t.Obj())
	}
	return t.String()
}

func (w writer) field(f *types.Var, tag string) string {
	name, text := check.Plain(f.Name()), w.text(f.Type())
	if w.inArguments && !f.Exported() {
		name = w.qualified(f)
	}
	if !f.Embedded() {
		text = name + " " + text
	} else if !strings.HasSuffix(text, "."+check.Plain(f.Name())) {
		text = name + " = " + text
	}
	if tag != "" {
		text += " " + strconv.Quote(tag)
	}
	return text
}

func (w writer) signature(sig *types.Signature) string {
	var params, results []string
	for v := range sig.Params().Variables() {
		params = append(params, w.text(v.Type()))
	}
	if last := len(params) - 1; sig.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	for v := range sig.Results().Variables() {
		results = append(results, w.text(v.Type()))
	}
	text := "(" + strings.Join(params, ", ") + ")"
	if len(results) > 1 {
		return text + " (" + strings.Join(results, ", ") + ")"
	}
	return strings.TrimSpace(text + " " + strings.Join(results, ""))
}
