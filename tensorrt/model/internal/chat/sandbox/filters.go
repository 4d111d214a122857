package sandbox

// This file has Jinja's filters, with transformers' tojson.

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

func (r *run) filter(name string, v Value, args []Value, named map[string]Value) Value {
	switch name {
	case "map":
		return r.mapItems(v, args, named)
	case "select", "reject", "selectattr", "rejectattr":
		return r.selectItems(name, v, args)
	case "format":
		return r.printf(r.read(r.str(v)), args)
	}
	for _, family := range []func(string) builtin{textFilter, listFilter, valueFilter} {
		if b := family(name); b.run != nil {
			return b.call(r, name, v, args, named)
		}
	}
	failf("the filter %.40q is not supported", name)
	return undefined
}

// textFilter returns one that first turns its operand into a string.
func textFilter(name string) builtin {
	withText := func(parameters string, f func(r *run, text string, a []Value) Value) builtin {
		return builtin{parameters: parameters, run: func(r *run, v Value, a []Value) Value { return f(r, r.read(r.str(v)), a) }}
	}
	switch name {
	case "string", "safe":
		return withText("", func(_ *run, text string, _ []Value) Value { return jinja.NewString(text) })
	case "trim":
		return withText("chars", func(r *run, text string, a []Value) Value { return r.strip("strip", text, a[0]) })
	case "lower", "upper", "capitalize":
		return withText("", func(r *run, text string, _ []Value) Value { return r.newText(r.changeCase(name, text)) })
	case "title":
		return withText("", func(r *run, text string, _ []Value) Value {
			return r.newText(r.capitalizeAfter(text, func(c rune) bool { return isSpace(c) || strings.ContainsRune("-({[<", c) }))
		})
	case "replace":
		return withText("old new count", func(r *run, text string, a []Value) Value {
			return r.replace(text, r.read(r.str(a[0])), r.str(a[1]), integerOr(a[2], -1))
		})
	case "indent":
		return withText("width first blank", (*run).indent)
	case "escape", "e":
		return withText("", func(r *run, text string, _ []Value) Value { return r.newText(htmlEscapes.Replace(text)) })
	}
	return builtin{}
}

var htmlEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&#34;", "'", "&#39;")

func (r *run) indent(text string, a []Value) Value {
	margin, first, blank := "    ", a[1].IsTruthy(), a[2].IsTruthy()
	if given(a[0]) {
		margin = r.indentation(a[0])
	}
	var b strings.Builder
	for i, line := range r.lines(text+"\n", false) {
		if i > 0 {
			r.append(&b, "\n")
		}
		if i == 0 && first || i > 0 && (line != "" || blank) {
			r.append(&b, margin)
		}
		r.append(&b, line)
	}
	return jinja.NewString(b.String())
}

// listFilter returns one that takes its operand's items.
func listFilter(name string) builtin {
	withItems := func(parameters string, f func(r *run, items, a []Value) Value) builtin {
		return builtin{parameters: parameters, run: func(r *run, v Value, a []Value) Value { return f(r, r.items(v), a) }}
	}
	switch name {
	case "list":
		return withItems("", func(r *run, items, _ []Value) Value { return r.list(items) })
	case "first":
		return withItems("", func(r *run, items, _ []Value) Value { return r.item(jinja.NewList(items), number(0)) })
	case "last":
		return withItems("", func(r *run, items, _ []Value) Value { return r.item(jinja.NewList(items), number(-1)) })
	case "join":
		return withItems("d attribute", func(r *run, items, a []Value) Value { return r.join(r.pluck(items, a[1], true), r.str(a[0])) })
	case "sort":
		return withItems("reverse case_sensitive attribute", func(r *run, items, a []Value) Value {
			return r.list(r.sorted(items, r.pluck(items, a[2], a[1].IsTruthy()), a[0].IsTruthy()))
		})
	case "min", "max":
		return withItems("case_sensitive attribute", func(r *run, items, a []Value) Value {
			return r.item(r.list(r.sorted(items, r.pluck(items, a[1], a[0].IsTruthy()), name == "max")), number(0))
		})
	case "unique":
		return withItems("case_sensitive attribute", func(r *run, items, a []Value) Value {
			return r.unique(items, r.pluck(items, a[1], a[0].IsTruthy()))
		})
	case "sum":
		return withItems("attribute start", func(r *run, items, a []Value) Value {
			total := orElse(a[1], number(0))
			for _, item := range r.pluck(items, a[0], true) {
				total = r.operate(total, "+", item)
			}
			return total
		})
	}
	return builtin{}
}

func orElse(v, otherwise Value) Value {
	if v.IsUndefined() {
		return otherwise
	}
	return v
}

// pluck returns an attribute of each item, or the items themselves if none is given. The attribute may be a path, as "a.0.b".
func (r *run) pluck(items []Value, attribute Value, keepCase bool) []Value {
	var path []Value
	if attribute.IsString() {
		path = r.texts(r.split(r.text(attribute), jinja.NewString("."), -1, false))
	} else if given(attribute) {
		path = []Value{attribute}
	}
	for i, part := range path {
		if n, err := strconv.ParseUint(r.str(part), 10, 31); err == nil {
			path[i] = number(int(n))
		}
	}
	r.step(len(items) * (1 + len(path)))
	plucked := make([]Value, len(items))
	for i, item := range items {
		for _, part := range path {
			item = r.item(item, part)
		}
		if item.IsString() && !keepCase {
			item = r.newText(r.changeCase("lower", item.AsString()))
		}
		plucked[i] = item
	}
	return plucked
}

func (r *run) sorted(items, keys []Value, reverse bool) []Value {
	places := make([]int, len(items))
	for i := range places {
		places[i] = i
	}
	slices.SortStableFunc(places, func(i, j int) int {
		if reverse {
			i, j = j, i
		}
		return r.order(keys[i], keys[j], 0)
	})
	sorted := make([]Value, len(items))
	for i, place := range places {
		sorted[i] = items[place]
	}
	return sorted
}

func (r *run) unique(items, keys []Value) Value {
	var kept, seen []Value
	for i, key := range keys {
		if !r.contains(jinja.NewList(seen), key) {
			kept, seen = append(kept, items[i]), append(seen, key)
		}
	}
	return r.list(kept)
}

func (r *run) mapItems(v Value, args []Value, named map[string]Value) Value {
	if !v.IsTruthy() {
		return r.list(nil)
	}
	attribute, byAttribute := named["attribute"]
	if len(args) == 0 && byAttribute {
		items := r.pluck(r.items(v), attribute, true)
		if otherwise, found := named["default"]; found && given(otherwise) {
			for i, item := range items {
				items[i] = orElse(item, otherwise)
			}
		}
		return r.list(items)
	}
	if len(args) == 0 {
		failf("map takes a filter's name, or an attribute")
	}
	items := r.pluck(r.items(v), undefined, true)
	for i, item := range items {
		items[i] = r.filter(r.text(args[0]), item, args[1:], named)
	}
	return r.list(items)
}

func (r *run) selectItems(name string, v Value, args []Value) Value {
	if !v.IsTruthy() {
		return r.list(nil)
	}
	attribute := undefined
	if strings.HasSuffix(name, "attr") {
		if len(args) == 0 {
			failf("%s takes an attribute", name)
		}
		attribute, args = args[0], args[1:]
	}
	items := r.items(v)
	var kept []Value
	for i, subject := range r.pluck(items, attribute, true) {
		passes := subject.IsTruthy()
		if len(args) > 0 {
			passes = r.test(r.text(args[0]), subject, args[1:])
		}
		if passes == strings.HasPrefix(name, "select") {
			kept = append(kept, items[i])
		}
	}
	return r.list(kept)
}

// valueFilter returns one that takes its operand as it is.
func valueFilter(name string) builtin {
	switch name {
	case "tojson":
		return builtin{parameters: "ensure_ascii indent separators sort_keys", run: func(r *run, v Value, a []Value) Value {
			return r.toJSON(v, a[0], a[1], a[2], a[3])
		}}
	case "length", "count":
		return builtin{run: func(r *run, v Value, _ []Value) Value { return number(r.length(v)) }}
	case "default", "d":
		return builtin{parameters: "default_value boolean", run: func(_ *run, v Value, a []Value) Value {
			if v.IsUndefined() || a[1].IsTruthy() && !v.IsTruthy() {
				return orElse(a[0], jinja.NewString(""))
			}
			return v
		}}
	case "items":
		return builtin{run: func(r *run, v Value, _ []Value) Value { return r.list(r.pairs(orElse(v, jinja.NewDict()))) }}
	case "dictsort":
		return builtin{parameters: "case_sensitive by reverse", run: func(r *run, v Value, a []Value) Value {
			pairs, byValue := r.pairs(v), boolean(r.str(a[1]) == "value")
			return r.list(r.sorted(pairs, r.pluck(pairs, byValue, a[0].IsTruthy()), a[2].IsTruthy()))
		}}
	case "reverse":
		return builtin{run: func(r *run, v Value, _ []Value) Value {
			if !v.IsString() {
				v = jinja.NewList(r.items(v))
			}
			return r.slice(v, none, none, number(-1))
		}}
	case "abs":
		return builtin{run: func(_ *run, v Value, _ []Value) Value {
			if float(v) < 0 {
				return calculate(number(0), "-", v)
			}
			return v
		}}
	case "round":
		return builtin{parameters: "precision", run: func(_ *run, v Value, a []Value) Value { return round(v, integerOr(a[0], 0)) }}
	case "int", "float":
		return builtin{parameters: "default", run: func(r *run, v Value, a []Value) Value { return r.toNumber(v, a[0], name == "int") }}
	}
	return builtin{}
}

func round(v Value, digits int) Value {
	if digits < 0 || digits > 20 {
		failf("round takes a precision from 0 to 20")
	}
	if !v.IsFloat() {
		return number(integer(v))
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v.AsFloat(), 'f', digits, 64), 64)
	return jinja.NewFloat(rounded)
}

func (r *run) toNumber(v, otherwise Value, whole bool) Value {
	var f float64
	var err error
	switch {
	case v.IsUndefined():
		failf("an undefined value is not a number")
	case whole && v.IsInt():
		return v
	case isNumber(v):
		f = float(v)
	case v.IsString():
		f, err = strconv.ParseFloat(strings.TrimFunc(r.text(v), isSpace), 64)
	default:
		err = strconv.ErrSyntax
	}
	switch {
	case err != nil && whole:
		return orElse(otherwise, number(0))
	case err != nil:
		return orElse(otherwise, jinja.NewFloat(0))
	case whole:
		return calculate(jinja.NewInt(int64(math.Trunc(min(max(f, -1<<53), 1<<53)))), "+", number(0))
	}
	return jinja.NewFloat(f)
}
