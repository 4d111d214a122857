package sandbox

// This file makes values, and takes them apart, as Python and Jinja do.

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

var (
	none      = jinja.None()
	undefined = jinja.Undefined()
)

func boolean(b bool) Value { return jinja.NewBool(b) }
func number(n int) Value   { return jinja.NewInt(int64(n)) }

// given reports whether an optional argument has a value.
func given(v Value) bool { return !v.IsUndefined() && !v.IsNone() }

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

func isInteger(v Value) bool { return v.IsInt() || v.IsBool() }
func isNumber(v Value) bool  { return isInteger(v) || v.IsFloat() }

func integer(v Value) int {
	switch {
	case v.IsInt():
		return int(v.AsInt())
	case !v.IsBool():
		failf("expected an integer")
	case v.AsBool():
		return 1
	}
	return 0
}

func integerOr(v Value, otherwise int) int {
	if given(v) {
		return integer(v)
	}
	return otherwise
}

func float(v Value) float64 {
	if v.IsFloat() {
		return v.AsFloat()
	}
	return float64(integer(v))
}

func checkNumber(fits bool) {
	if !fits {
		failf("a number does not fit in 64 bits")
	}
}

func (r *run) isTuple(v Value) bool     { return v.IsList() && r.tuples[v.AsList()] }
func (r *run) isNamespace(v Value) bool { return v.IsDict() && r.namespaces[v.AsDict()] }

// kind names a value's type for an error.
func (r *run) kind(v Value) string {
	switch {
	case v.IsUndefined():
		return "undefined"
	case v.IsNone():
		return "None"
	case isNumber(v):
		return "a number"
	case v.IsString():
		return "a string"
	case r.isTuple(v):
		return "a tuple"
	case v.IsList():
		return "a list"
	case v.IsDict():
		return "a dict"
	}
	return "a function"
}

// text returns a string that is about to be read.
func (r *run) text(v Value) string {
	if !v.IsString() {
		failf("expected a string, not %s", r.kind(v))
	}
	return r.read(v.AsString())
}

// newText pays for a string that has been made from one of about its size.
func (r *run) newText(text string) Value {
	checkTextSize(len(text))
	r.build(len(text), 1)
	return jinja.NewString(text)
}

func (r *run) list(items []Value) Value {
	r.build(len(items)+1, itemBytes)
	return jinja.NewList(items)
}

func (r *run) tuple(items []Value) Value {
	v := r.list(items)
	r.tuples[v.AsList()] = true
	return v
}

// like returns a tuple if the model is one, and otherwise a list.
func (r *run) like(model Value, items []Value) Value {
	if r.isTuple(model) {
		return r.tuple(items)
	}
	return r.list(items)
}

func (r *run) texts(texts []string) []Value {
	r.step(len(texts))
	r.build(len(texts), itemBytes)
	items := make([]Value, len(texts))
	for i, text := range texts {
		items[i] = jinja.NewString(text)
	}
	return items
}

// dict takes keys and values in turn.
func (r *run) dict(pairs []Value) Value {
	r.build(1, dictBytes+len(pairs)/2*entryBytes)
	d := jinja.NewDict()
	for i := 0; i < len(pairs); i += 2 {
		key := r.key(pairs[i])
		if key == noKey {
			failf("a dict's keys must be strings or integers, not %s", r.kind(pairs[i]))
		}
		d.AsDict().Set(key, pairs[i+1])
	}
	return d
}

// The library's keys are strings. These two are not UTF-8, so that no string is taken for one.
const (
	integerKeyPrefix = "\xfe"
	noKey            = "\xfd"
)

func (r *run) key(v Value) string {
	switch {
	case v.IsString():
		return r.text(v)
	case v.IsInt():
		return integerKeyPrefix + strconv.Itoa(integer(v))
	}
	return noKey
}

func keyValue(key string) Value {
	if digits, found := strings.CutPrefix(key, integerKeyPrefix); found {
		n, _ := strconv.Atoi(digits)
		return number(n)
	}
	return jinja.NewString(key)
}

// entries returns what f makes of each key and value of a dict.
func (r *run) entries(v Value, f func(key, value Value) Value) []Value {
	if !v.IsDict() {
		failf("expected a dict, not %s", r.kind(v))
	}
	d := v.AsDict()
	r.step(d.Len())
	items := make([]Value, d.Len())
	for i, key := range d.Keys {
		items[i] = f(keyValue(r.read(key)), d.Data[key])
	}
	return items
}

func (r *run) pairs(v Value) []Value {
	return r.entries(v, func(key, value Value) Value { return r.tuple([]Value{key, value}) })
}

// items returns what a loop over a value would get. The caller must not change the slice.
func (r *run) items(v Value) []Value {
	switch {
	case v.IsUndefined():
		return nil
	case v.IsList():
		r.step(v.AsList().Len() / 8) // The caller pays for what it does with each.
		return v.AsList().Items
	case v.IsDict():
		return r.entries(v, func(key, _ Value) Value { return key })
	case v.IsString():
		r.step(r.length(v))
		return r.texts(strings.Split(v.AsString(), ""))
	}
	failf("%s has no items", r.kind(v))
	return nil
}

func (r *run) unpack(v Value, count int) []Value {
	items := r.items(v)
	if len(items) != count {
		failf("expected %d values, not %d", count, len(items))
	}
	return items
}

func (r *run) length(v Value) int {
	switch {
	case v.IsString():
		return utf8.RuneCountInString(r.text(v))
	case v.IsList():
		return v.AsList().Len()
	case v.IsDict():
		return v.AsDict().Len()
	case !v.IsUndefined():
		failf("%s has no length", r.kind(v))
	}
	return 0
}

// attribute is v.name, for which a method comes before a key.
func (r *run) attribute(v Value, name string) Value {
	if method := r.method(v, name); method.IsCallable() {
		return method
	}
	return r.item(v, jinja.NewString(name))
}

// item is v[key], for which a key comes before a method.
func (r *run) item(v, key Value) Value {
	switch {
	case v.IsUndefined():
		failf("%.60s is asked of a value that is undefined", r.repr(key))
	case v.IsDict():
		if found, ok := v.AsDict().Get(r.key(key)); ok {
			return found
		}
	case isInteger(key) && (v.IsList() || v.IsString()):
		i, length := integer(key), r.length(v)
		if i < 0 {
			i += length
		}
		if i < 0 || i >= length {
			return undefined
		}
		if v.IsList() {
			return v.AsList().Get(i)
		}
		return jinja.NewString(substring(v.AsString(), i, i+1))
	}
	if key.IsString() {
		return r.method(v, r.text(key))
	}
	return undefined
}

// substring takes places in characters, and keeps any bytes that are not UTF-8.
func substring(text string, start, stop int) string {
	from, place := len(text), 0
	for offset := range text {
		if place == start {
			from = offset
		}
		if place == stop {
			return text[min(from, offset):offset]
		}
		place++
	}
	return text[from:]
}

// bounds is Python's slice.indices.
func bounds(length int, start, stop Value, step int) (from, to int) {
	low, high := 0, length
	if step < 0 {
		low, high = -1, length-1
	}
	place := func(v Value, otherwise int) int {
		i := integerOr(v, otherwise)
		if given(v) && i < 0 {
			i += length
		}
		return min(max(i, low), high)
	}
	if step < 0 {
		return place(start, high), place(stop, low)
	}
	return place(start, low), place(stop, high)
}

func (r *run) slice(v, start, stop, stride Value) Value {
	if !v.IsList() && !v.IsString() {
		failf("%s cannot be sliced", r.kind(v))
	}
	length := r.length(v)
	step := min(max(integerOr(stride, 1), -length-1), length+1)
	from, to := bounds(length, start, stop, step)
	switch {
	case step == 0:
		failf("a slice's step cannot be 0")
	case step == 1 && v.IsString():
		return jinja.NewString(substring(v.AsString(), from, to))
	case step == 1 && !r.isTuple(v):
		return jinja.NewList(v.AsList().Items[from:max(from, to)])
	}
	var picked []Value
	for items, i := r.items(v), from; step > 0 && i < to || step < 0 && i > to; i += step {
		picked = append(picked, items[i])
	}
	if v.IsString() {
		return r.join(picked, "")
	}
	return r.like(v, picked)
}
