package hooks

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
)

// addPrinting overrides fmt's functions. They would hide a tensor's failure in their text, and
// would recurse for ever on a slice or a map that contains itself, which ends the process.
func (rt *Runtime) addPrinting(overrides map[string]any) {
	write := func(w io.Writer, text string) (int, error) { return w.Write([]byte(text)) }
	for suffix, join := range map[string]func(...any) string{"": rt.sprint, "ln": rt.sprintln} {
		overrides["fmt.Sprint"+suffix] = join
		overrides["fmt.Print"+suffix] = func(a ...any) (int, error) { return write(os.Stdout, join(a...)) }
		overrides["fmt.Fprint"+suffix] = func(w io.Writer, a ...any) (int, error) { return write(w, join(a...)) }
		overrides["fmt.Append"+suffix] = func(b []byte, a ...any) []byte { return append(b, join(a...)...) }
	}
	overrides["fmt.Sprintf"] = rt.sprintf
	overrides["fmt.Printf"] = func(f string, a ...any) (int, error) { return write(os.Stdout, rt.sprintf(f, a...)) }
	overrides["fmt.Fprintf"] = func(w io.Writer, f string, a ...any) (int, error) { return write(w, rt.sprintf(f, a...)) }
	overrides["fmt.Appendf"] = func(b []byte, f string, a ...any) []byte { return append(b, rt.sprintf(f, a...)...) }
	overrides["fmt.Errorf"] = func(f string, a ...any) (err error) {
		rt.Format(func() { err = fmt.Errorf(f, rt.Printable(f, a...)...) })
		return err
	}
}

func (rt *Runtime) sprint(args ...any) (text string) {
	rt.Format(func() { text = fmt.Sprint(rt.Printable("", args...)...) })
	return text
}

func (rt *Runtime) sprintln(args ...any) (text string) {
	rt.Format(func() { text = fmt.Sprintln(rt.Printable("", args...)...) })
	return text
}

func (rt *Runtime) sprintf(format string, args ...any) (text string) {
	rt.Format(func() { text = fmt.Sprintf(format, rt.Printable(format, args...)...) })
	return text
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
			rt.fatal("stack overflow: a %T that contains itself cannot be printed", arg)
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
