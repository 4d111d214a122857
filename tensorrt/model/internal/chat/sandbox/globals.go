package sandbox

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// A Refusal is the error that a template raises with raise_exception.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// globals are the functions that a template may call by name. The library adds cycler.
var globals = map[string]function{
	"range": positional((*run).numbers),
	"dict":  (*run).merge,
	"namespace": func(r *run, args []Value, named map[string]Value) Value {
		v := r.merge(args, named)
		r.namespaces[v.AsDict()] = true
		return v
	},
	"joiner": positional(func(r *run, args []Value) Value {
		separator, calls := append(args, jinja.NewString(", "))[0], 0
		return r.callable("joiner", positional(func(*run, []Value) Value {
			calls++
			if calls == 1 {
				return jinja.NewString("")
			}
			return separator
		}))
	}),
	"raise_exception": positional(func(r *run, args []Value) Value { panic(Refusal(substring(r.join(args, " ").AsString(), 0, 1000))) }),
	"strftime_now": positional(func(r *run, args []Value) Value {
		return r.strftime(r.text(r.unpack(jinja.NewList(args), 1)[0]), time.Now())
	}),
}

func (r *run) numbers(args []Value) Value {
	start, stop, step := 0, 0, 1
	switch len(args) {
	case 1:
		stop = integer(args[0])
	case 3:
		step = integer(args[2])
		fallthrough
	case 2:
		start, stop = integer(args[0]), integer(args[1])
	default:
		failf("range takes from 1 to 3 arguments")
	}
	count := -integer(calculate(calculate(number(start), "-", number(stop)), "//", number(step)))
	if count > maxRange {
		failf("%w of %d items in a range", ErrLimit, maxRange)
	}
	items := make([]Value, max(count, 0))
	r.step(len(items) / 8)
	for i := range items {
		items[i] = number(start + i*step)
	}
	return r.list(items)
}

// merge makes one dict of some dicts or lists of pairs, and of named arguments.
func (r *run) merge(args []Value, named map[string]Value) Value {
	var flat []Value
	for _, arg := range args {
		if arg.IsDict() {
			arg = jinja.NewList(r.pairs(arg))
		}
		for _, pair := range r.items(arg) {
			r.step(2)
			flat = append(flat, r.unpack(pair, 2)...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		flat = append(flat, jinja.NewString(name), named[name])
	}
	return r.dict(flat)
}

// timeLayouts has Go's layout for each directive of strftime.
var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "d": "02", "-d": "2", "e": "_2", "j": "002",
	"A": "Monday", "a": "Mon", "H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM",
	"F": "2006-01-02", "T": "15:04:05", "R": "15:04", "D": "01/02/06", "x": "01/02/06", "X": "15:04:05", "c": time.ANSIC,
	"%": "%",
	// The time that transformers formats has no zone.
	"z": "", "Z": "",
}

func (r *run) strftime(format string, now time.Time) Value {
	var b strings.Builder
	for {
		r.step(1)
		before, after, found := strings.Cut(format, "%")
		r.append(&b, before)
		if !found {
			return jinja.NewString(b.String())
		}
		directive := substring(after, 0, 1)
		if directive == "-" {
			directive = substring(after, 0, 2)
		}
		layout, known := timeLayouts[directive]
		if !known {
			failf("strftime_now does not support %%%s", directive)
		}
		r.append(&b, now.Format(layout))
		format = after[len(directive):]
	}
}
