package sandbox

// This file has the state of a run, its accounts, and the helpers that lowered code calls.

import (
	"context"
	"strings"

	"github.com/ardanlabs/jinja"
)

// These are about what the library's values take.
const (
	itemBytes  = 32
	entryBytes = 96
	dictBytes  = 512
)

type run struct {
	ctx          context.Context
	line         int
	steps, built int
	// calls counts the macros that are running. Text goes to the output only while there is none.
	calls int

	// The library has neither of these kinds, so they are lists and dicts that are remembered here.
	tuples     map[*jinja.List]bool
	namespaces map[*jinja.Dict]bool

	written strings.Builder
	output  Output
	// watched gives each watched dict's place, counting from 1.
	watched map[*jinja.Dict]int
	// loops has, for each running loop, the place of the watched dict that it or a loop around it is at, or 0.
	loops []int
}

func newRun(ctx context.Context, watched []Value) *run {
	r := &run{
		ctx: ctx, tuples: map[*jinja.List]bool{}, namespaces: map[*jinja.Dict]bool{},
		watched: map[*jinja.Dict]int{}, loops: []int{0},
	}
	r.output.Watched = make([][]Span, len(watched))
	for i, v := range watched {
		r.watched[v.AsDict()] = i + 1
	}
	return r
}

func (r *run) step(count int) {
	r.steps += count
	if r.steps > maxSteps {
		failf("%w of %d million steps", ErrLimit, maxSteps/1_000_000)
	}
	if r.ctx.Err() != nil {
		panic(context.Cause(r.ctx))
	}
}

// read pays for going through a text, and returns it.
func (r *run) read(text string) string {
	r.step(len(text) / bytesPerStep)
	return text
}

// build pays for so many things of a size, before they are made.
func (r *run) build(count, size int) {
	if size > 0 && count > (maxBuiltBytes-r.built)/size {
		failf("%w of %d MiB for all that it builds", ErrLimit, maxBuiltBytes>>20)
	}
	r.built += max(count, 0) * size
}

func checkTextSize(bytes int) {
	if bytes > maxTextBytes {
		failf("%w of %d MiB for a text", ErrLimit, maxTextBytes>>20)
	}
}

// append adds to a text that is being built.
func (r *run) append(b *strings.Builder, texts ...string) {
	for _, text := range texts {
		checkTextSize(b.Len() + len(text))
		r.build(len(text), 1)
		b.WriteString(r.read(text))
	}
}

// A function is called with the run, and with positional and named arguments.
type function func(r *run, args []Value, named map[string]Value) Value

func (r *run) callable(name string, f function) Value {
	return jinja.NewCallable(name, func(args []Value, named map[string]Value) (Value, error) { return f(r, args, named), nil })
}

func (r *run) bind(functions map[string]function) map[string]Value {
	scope := map[string]Value{}
	for name, f := range functions {
		scope[name] = r.callable(name, f)
	}
	return scope
}

// positional makes a function of one that has no named arguments.
func positional(f func(r *run, args []Value) Value) function {
	return func(r *run, args []Value, _ map[string]Value) Value { return f(r, args) }
}

// A helper that is called for its effect returns none, which the library prints as nothing.
var helpers = map[string]function{
	"__at": positional(func(r *run, a []Value) Value {
		r.line = integer(a[0])
		r.step(integer(a[1]))
		return none
	}),
	"__write":      positional(func(r *run, a []Value) Value { return r.write(r.str(a[0])) }),
	"__generation": positional(func(r *run, a []Value) Value { return r.generation(a[0].AsString()) }),
	"__enter": positional(func(r *run, _ []Value) Value {
		r.loops = append(r.loops, r.loops[len(r.loops)-1])
		return none
	}),
	"__round": positional(func(r *run, a []Value) Value { return r.round(a[0]) }),
	"__leave": positional(func(r *run, _ []Value) Value {
		r.loops = r.loops[:len(r.loops)-1]
		return none
	}),
	"__iterate": positional(func(r *run, a []Value) Value { return jinja.NewList(r.items(a[0])) }),
	"__unpack":  positional(func(r *run, a []Value) Value { return jinja.NewList(r.unpack(a[0], integer(a[1]))) }),
	"__assign":  positional(func(r *run, a []Value) Value { return r.assign(a[0], a[1], a[2]) }),
	// It is also the value of a parameter that was left out.
	"__isMissing": positional(func(_ *run, a []Value) Value {
		return boolean(a[0].IsCallable() && a[0].AsCallable().Name == "__isMissing")
	}),
	"__list":      positional((*run).list),
	"__tuple":     positional((*run).tuple),
	"__dict":      positional((*run).dict),
	"__attribute": positional(func(r *run, a []Value) Value { return r.attribute(a[0], a[1].AsString()) }),
	"__item":      positional(func(r *run, a []Value) Value { return r.item(a[0], a[1]) }),
	"__slice":     positional(func(r *run, a []Value) Value { return r.slice(a[0], a[1], a[2], a[3]) }),
	"__operate":   positional(func(r *run, a []Value) Value { return r.operate(a[0], a[1].AsString(), a[2]) }),
	"__compare":   positional((*run).compareChain),
	"__test":      positional(func(r *run, a []Value) Value { return boolean(r.test(a[1].AsString(), a[0], a[2:])) }),
	"__filter": func(r *run, a []Value, named map[string]Value) Value {
		return r.filter(a[1].AsString(), a[0], a[2:], named)
	},
	"__call": func(r *run, a []Value, named map[string]Value) Value {
		return r.call(a[0], a[1].AsString(), a[2:], named)
	},
}

// write adds to the output. Within a macro it returns the text, for the library to collect.
func (r *run) write(text string) Value {
	r.step(1)
	if r.calls > 0 {
		r.build(len(text), 1)
		return jinja.NewString(text)
	}
	start := r.written.Len()
	r.append(&r.written, text)
	if place := r.loops[len(r.loops)-1]; place > 0 && text != "" {
		spans := &r.output.Watched[place-1]
		if last := len(*spans) - 1; last >= 0 && (*spans)[last].End == start {
			(*spans)[last].End += len(text)
		} else {
			*spans = append(*spans, Span{Start: start, End: r.written.Len()})
		}
	}
	return none
}

func (r *run) generation(text string) Value {
	if start := r.written.Len(); r.calls == 0 {
		r.output.Generated = append(r.output.Generated, Span{Start: start, End: start + len(text)})
	}
	return r.write(text)
}

func (r *run) round(item Value) Value {
	if item.IsDict() && r.watched[item.AsDict()] > 0 {
		r.loops[len(r.loops)-1] = r.watched[item.AsDict()]
	}
	return none
}

func (r *run) call(f Value, name string, args []Value, named map[string]Value) Value {
	if !f.IsCallable() {
		failf("%s is %s, and cannot be called; it may be a function or a method that is not supported", name, r.kind(f))
	}
	r.calls++
	checkDepth(r.calls, "calls")
	result, err := f.AsCallable().Fn(args, named)
	if err != nil {
		panic(err)
	}
	r.calls--
	if result.IsString() {
		checkTextSize(len(result.AsString()))
	}
	return result
}

// assign is the only change that a template can make to a value.
func (r *run) assign(namespace, name, v Value) Value {
	if !r.isNamespace(namespace) {
		failf("only a namespace has attributes that can be set, and this is %s", r.kind(namespace))
	}
	namespace.AsDict().Set(r.key(name), v)
	return none
}
