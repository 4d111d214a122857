package sandbox

// This file has the methods of Python's strings, dicts and lists. As in transformers, none changes its receiver.

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// A builtin is a method or a filter.
type builtin struct {
	// parameters names those after the receiver. In args, one that was left out is undefined.
	parameters string
	run        func(r *run, self Value, args []Value) Value
}

func (b builtin) call(r *run, name string, self Value, args []Value, named map[string]Value) Value {
	parameters := strings.Fields(b.parameters)
	if len(args) > len(parameters) {
		failf("%s takes at most %d arguments, not %d", name, len(parameters), len(args))
	}
	all := slices.Repeat([]Value{undefined}, len(parameters))
	copy(all, args)
	for parameter, v := range named {
		i := slices.Index(parameters, parameter)
		if i < 0 {
			failf("%s has no argument named %.40s", name, parameter)
		}
		all[i] = v
	}
	return b.run(r, self, all)
}

// method returns a value's method, or undefined.
func (r *run) method(self Value, name string) Value {
	var b builtin
	switch {
	case self.IsString() && name == "format":
		return r.callable(name, func(r *run, args []Value, named map[string]Value) Value { return r.format(r.text(self), args, named) })
	case self.IsString():
		b = stringMethod(name)
	case self.IsList():
		b = listMethod(name)
	case self.IsDict() && !r.isNamespace(self):
		b = dictMethod(name)
	}
	if b.run == nil {
		return undefined
	}
	return r.callable(name, func(r *run, args []Value, named map[string]Value) Value { return b.call(r, name, self, args, named) })
}

func dictMethod(name string) builtin {
	switch name {
	case "get":
		return builtin{parameters: "key default", run: func(r *run, self Value, a []Value) Value {
			if v, found := self.AsDict().Get(r.key(a[0])); found {
				return v
			}
			if a[1].IsUndefined() {
				return none
			}
			return a[1]
		}}
	case "keys":
		return builtin{run: func(r *run, self Value, _ []Value) Value { return r.list(r.items(self)) }}
	case "values":
		return builtin{run: func(r *run, self Value, _ []Value) Value {
			return r.list(r.entries(self, func(_, value Value) Value { return value }))
		}}
	case "items":
		return builtin{run: func(r *run, self Value, _ []Value) Value { return r.list(r.pairs(self)) }}
	case "copy":
		return builtin{run: func(_ *run, self Value, _ []Value) Value { return self }}
	}
	return builtin{}
}

func listMethod(name string) builtin {
	if name != "index" && name != "count" {
		return builtin{}
	}
	return builtin{parameters: "value", run: func(r *run, self Value, a []Value) Value {
		var places []int
		for i, item := range r.items(self) {
			if r.equal(item, a[0], 0) {
				places = append(places, i)
			}
		}
		switch {
		case name == "count":
			return number(len(places))
		case len(places) == 0:
			failf("index does not find the value in the list")
		}
		return number(places[0])
	}}
}

func stringMethod(name string) builtin {
	withText := func(parameters string, f func(r *run, text string, a []Value) Value) builtin {
		return builtin{parameters: parameters, run: func(r *run, self Value, a []Value) Value { return f(r, r.text(self), a) }}
	}
	switch name {
	case "strip", "lstrip", "rstrip":
		return withText("chars", func(r *run, text string, a []Value) Value { return r.strip(name, text, a[0]) })
	case "split", "rsplit":
		return withText("sep maxsplit", func(r *run, text string, a []Value) Value {
			return jinja.NewList(r.texts(r.split(text, a[0], integerOr(a[1], -1), name == "rsplit")))
		})
	case "splitlines":
		return withText("keepends", func(r *run, text string, a []Value) Value {
			return jinja.NewList(r.texts(r.lines(text, a[0].IsTruthy())))
		})
	case "partition", "rpartition":
		return withText("sep", func(r *run, text string, a []Value) Value {
			return r.partition(text, r.text(a[0]), name == "rpartition")
		})
	case "startswith", "endswith":
		return withText("affix", func(r *run, text string, a []Value) Value { return r.hasAffix(text, a[0], name == "endswith") })
	case "removeprefix":
		return withText("prefix", func(r *run, text string, a []Value) Value {
			return jinja.NewString(strings.TrimPrefix(text, r.text(a[0])))
		})
	case "removesuffix":
		return withText("suffix", func(r *run, text string, a []Value) Value {
			return jinja.NewString(strings.TrimSuffix(text, r.text(a[0])))
		})
	case "find", "rfind", "index", "rindex", "count":
		return withText("sub start end", func(r *run, text string, a []Value) Value { return search(name, text, r.text(a[0]), a[1], a[2]) })
	case "replace":
		return withText("old new count", func(r *run, text string, a []Value) Value {
			return r.replace(text, r.text(a[0]), r.text(a[1]), integerOr(a[2], -1))
		})
	case "join":
		return withText("items", func(r *run, text string, a []Value) Value { return r.join(r.items(a[0]), text) })
	case "lower", "upper", "capitalize", "title":
		return withText("", func(r *run, text string, _ []Value) Value { return r.newText(r.changeCase(name, text)) })
	case "islower", "isupper":
		return withText("", func(r *run, text string, _ []Value) Value {
			return boolean(strings.ContainsFunc(text, isCased) && r.changeCase(name[len("is"):], text) == text)
		})
	}
	if class := characterClasses[name]; class != nil {
		return withText("", func(_ *run, text string, _ []Value) Value {
			return boolean(text != "" && strings.TrimLeftFunc(text, class) == "")
		})
	}
	return builtin{}
}

var characterClasses = map[string]func(rune) bool{
	"isspace": isSpace, "isalpha": unicode.IsLetter, "isdigit": unicode.IsDigit, "isdecimal": unicode.IsDigit, "isnumeric": unicode.IsNumber,
	"isalnum": func(c rune) bool { return unicode.IsLetter(c) || unicode.IsNumber(c) },
}

func (r *run) strip(method, text string, chars Value) Value {
	unwanted := isSpace
	if given(chars) {
		set := map[rune]bool{}
		r.step(r.length(chars))
		for _, c := range r.text(chars) {
			set[c] = true
		}
		unwanted = func(c rune) bool { return set[c] }
	}
	length := len(text)
	if method != "rstrip" {
		text = strings.TrimLeftFunc(text, unwanted)
	}
	if method != "lstrip" {
		text = strings.TrimRightFunc(text, unwanted)
	}
	r.step((length - len(text)) / 8)
	return jinja.NewString(text)
}

// split makes at most limit cuts, unless that is negative.
func (r *run) split(text string, separator Value, limit int, fromEnd bool) (parts []string) {
	atSpaces, sought := !given(separator), ""
	if !atSpaces {
		if sought = r.text(separator); sought == "" {
			failf("split's separator is empty")
		}
	}
	for ; ; limit-- {
		r.step(1)
		var at int
		width := len(sought)
		switch {
		case atSpaces && fromEnd:
			text = strings.TrimRightFunc(text, isSpace)
			at = strings.LastIndexFunc(text, isSpace)
		case atSpaces:
			text = strings.TrimLeftFunc(text, isSpace)
			at = strings.IndexFunc(text, isSpace)
		case fromEnd:
			at = strings.LastIndex(text, sought)
		default:
			at = strings.Index(text, sought)
		}
		if at < 0 || limit == 0 {
			break
		}
		if atSpaces {
			_, width = utf8.DecodeRuneInString(text[at:])
		}
		part, rest := text[:at], text[at+width:]
		if fromEnd {
			part, rest = rest, part
		}
		parts, text = append(parts, part), rest
	}
	if text != "" || !atSpaces {
		parts = append(parts, text)
	}
	if fromEnd {
		slices.Reverse(parts)
	}
	return parts
}

func (r *run) lines(text string, keepEnds bool) (lines []string) {
	isBreak := func(c rune) bool {
		return c >= '\n' && c <= '\r' || c >= 0x1c && c <= 0x1e || c == 0x85 || c == 0x2028 || c == 0x2029
	}
	for text != "" {
		r.step(1)
		end := strings.IndexFunc(text, isBreak)
		if end < 0 {
			return append(lines, text)
		}
		_, width := utf8.DecodeRuneInString(text[end:])
		if strings.HasPrefix(text[end:], "\r\n") {
			width = 2
		}
		line := text[:end]
		if keepEnds {
			line = text[:end+width]
		}
		lines, text = append(lines, line), text[end+width:]
	}
	return lines
}

func (r *run) partition(text, separator string, fromEnd bool) Value {
	parts := r.split(text, jinja.NewString(separator), 1, fromEnd)
	switch {
	case len(parts) == 2:
		parts = []string{parts[0], separator, parts[1]}
	case fromEnd:
		parts = []string{"", "", text}
	default:
		parts = []string{text, "", ""}
	}
	return r.tuple(r.texts(parts))
}

func (r *run) hasAffix(text string, affix Value, atEnd bool) Value {
	choices, has := []Value{affix}, strings.HasPrefix
	if r.isTuple(affix) {
		choices = r.items(affix)
	}
	if atEnd {
		has = strings.HasSuffix
	}
	return boolean(slices.ContainsFunc(choices, func(choice Value) bool { return has(text, r.text(choice)) }))
}

func search(method, text, sought string, start, stop Value) Value {
	from, to := bounds(utf8.RuneCountInString(text), start, stop, 1)
	text = substring(text, from, to)
	at := strings.Index(text, sought)
	switch {
	case method == "count":
		return number(strings.Count(text, sought))
	case at < 0 && strings.HasSuffix(method, "index"):
		failf("%s does not find %.40q", method, sought)
	case at < 0:
		return number(-1)
	case method[0] == 'r':
		at = strings.LastIndex(text, sought)
	}
	return number(from + utf8.RuneCountInString(text[:at]))
}

func (r *run) replace(text, old, replacement string, limit int) Value {
	count := strings.Count(text, old)
	if limit >= 0 {
		count = min(count, limit)
	}
	r.step(count)
	checkTextSize(len(text) + count*(len(replacement)-len(old)))
	return r.newText(strings.Replace(text, old, replacement, count))
}

func isCased(c rune) bool { return unicode.IsUpper(c) || unicode.IsLower(c) || unicode.IsTitle(c) }

func (r *run) changeCase(method, text string) string {
	r.step(len(text) / 8)
	switch method {
	case "upper":
		return cases.Upper(language.Und).String(text)
	case "lower":
		return cases.Lower(language.Und).String(text)
	case "capitalize":
		return r.capitalizeAfter(text, func(rune) bool { return false })
	}
	return r.capitalizeAfter(text, func(c rune) bool { return !isCased(c) })
}

// capitalizeAfter lowers a text, except for its first character and each that follows the end of a word.
func (r *run) capitalizeAfter(text string, endsWord func(rune) bool) string {
	title, lower := cases.Title(language.Und), cases.Lower(language.Und)
	var b strings.Builder
	for text != "" {
		r.step(4)
		end := len(text)
		if at := strings.IndexFunc(text, endsWord); at >= 0 {
			_, width := utf8.DecodeRuneInString(text[at:])
			end = at + width
		}
		_, first := utf8.DecodeRuneInString(text)
		b.WriteString(title.String(text[:first]))
		b.WriteString(lower.String(text[first:end]))
		text = text[end:]
	}
	return b.String()
}
