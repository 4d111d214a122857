package hooks

import (
	"fmt"
	"io"
	"reflect"
	"regexp"
)

// addPrinting overrides fmt's functions, which would recurse for ever on a slice or a map that
// contains itself, and end the process.
func (rt *Runtime) addPrinting(overrides map[string]any) {
	plain := func(args []any) []any { return rt.Printable("", args...) }
	for name, f := range map[string]any{
		"Print":    func(a ...any) (int, error) { return fmt.Print(plain(a)...) },
		"Println":  func(a ...any) (int, error) { return fmt.Println(plain(a)...) },
		"Sprint":   func(a ...any) string { return fmt.Sprint(plain(a)...) },
		"Sprintln": func(a ...any) string { return fmt.Sprintln(plain(a)...) },
		"Fprint":   func(w io.Writer, a ...any) (int, error) { return fmt.Fprint(w, plain(a)...) },
		"Fprintln": func(w io.Writer, a ...any) (int, error) { return fmt.Fprintln(w, plain(a)...) },
		"Append":   func(b []byte, a ...any) []byte { return fmt.Append(b, plain(a)...) },
		"Appendln": func(b []byte, a ...any) []byte { return fmt.Appendln(b, plain(a)...) },
		"Appendf":  func(b []byte, f string, a ...any) []byte { return fmt.Appendf(b, f, rt.Printable(f, a...)...) },
		"Printf":   func(f string, a ...any) (int, error) { return fmt.Printf(f, rt.Printable(f, a...)...) },
		"Sprintf":  func(f string, a ...any) string { return fmt.Sprintf(f, rt.Printable(f, a...)...) },
		"Errorf":   func(f string, a ...any) error { return fmt.Errorf(f, rt.Printable(f, a...)...) },
		"Fprintf":  func(w io.Writer, f string, a ...any) (int, error) { return fmt.Fprintf(w, f, rt.Printable(f, a...)...) },
	} {
		overrides["fmt."+name] = f
	}
}

// shallowVerb matches the verbs that do not look inside a value.
var shallowVerb = regexp.MustCompile(`%[^A-Za-z%]*[Tp]`)

// Printable returns args, or ends the goroutine if printing one would not end.
func (rt *Runtime) Printable(format string, args ...any) []any {
	for _, arg := range args {
		v := reflect.ValueOf(arg)
		if v.Kind() == reflect.Pointer && !printsItself(v) { // fmt follows only the outermost
			v = v.Elem()
		}
		if bottomless(v, 0) && !shallowVerb.MatchString(format) {
			rt.within(func(t *Thread) {
				t.end(Panic{Kind: Fatal, Message: fmt.Sprintf("stack overflow: a %T that contains itself cannot be printed", arg)})
			})
		}
	}
	return args
}

func printsItself(v reflect.Value) bool {
	return v.CanInterface() && v.Type().NumMethod() > 0 &&
		(v.Type().Implements(reflect.TypeFor[fmt.Stringer]()) || v.Type().Implements(reflect.TypeFor[error]()) || v.Type().Implements(reflect.TypeFor[fmt.Formatter]()))
}

// bottomless reports whether a value nests deeper than any that fmt could print.
func bottomless(v reflect.Value, depth int) bool {
	holds := func(t reflect.Type) bool {
		k := t.Kind()
		return k == reflect.Interface || k == reflect.Struct || k == reflect.Slice || k == reflect.Array || k == reflect.Map
	}
	if !v.IsValid() || !holds(v.Type()) || v.Kind() != reflect.Interface && printsItself(v) {
		return false
	}
	switch {
	case depth > maxDepth:
		return true
	case v.Kind() == reflect.Interface:
		return bottomless(v.Elem(), depth+1)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if bottomless(v.Field(i), depth+1) {
				return true
			}
		}
	case holds(v.Type().Elem()):
		for _, element := range v.Seq2() {
			if bottomless(element, depth+1) {
				return true
			}
		}
	}
	return false
}
