package sandbox

// This file turns values into text, as Python's str, repr, json.dumps and formats do.
// Bytes that are not UTF-8 pass through all of them, so a caller may use such bytes as marks.

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

func (r *run) str(v Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	}
	return r.repr(v)
}

func (r *run) repr(v Value) string {
	p := printer{run: r, comma: ", ", colon: ": "}
	p.value(v, 0)
	return p.out.String()
}

func (r *run) join(items []Value, separator string) Value {
	var b strings.Builder
	for i, item := range items {
		r.step(1)
		if i > 0 {
			r.append(&b, separator)
		}
		r.append(&b, r.str(item))
	}
	return jinja.NewString(b.String())
}

// A printer writes a value as Python's repr does, or as JSON.
type printer struct {
	run                     *run
	out                     strings.Builder
	asJSON, ascii, sortKeys bool
	comma, colon            string
	// indent is nil to keep to one line.
	indent *string
}

func (r *run) toJSON(v, ensureASCII, indent, separators, sortKeys Value) Value {
	p := printer{run: r, asJSON: true, ascii: ensureASCII.IsTruthy(), sortKeys: sortKeys.IsTruthy(), comma: ", ", colon: ": "}
	if given(indent) {
		p.indent, p.comma = new(r.indentation(indent)), ","
	}
	if given(separators) {
		both := r.unpack(separators, 2)
		p.comma, p.colon = r.text(both[0]), r.text(both[1])
	}
	p.value(v, 0)
	return jinja.NewString(p.out.String())
}

// indentation takes a text, or a number of spaces.
func (r *run) indentation(v Value) string {
	if v.IsString() {
		return v.AsString()
	}
	return r.repeat(jinja.NewString(" "), integer(v)).AsString()
}

func (p *printer) write(texts ...string) { p.run.append(&p.out, texts...) }

func (p *printer) value(v Value, depth int) {
	p.run.step(1)
	checkDepth(depth, "values")
	switch {
	case v.IsString():
		p.quoted(v.AsString())
	case v.IsList():
		p.sequence(v, depth)
	case v.IsDict():
		p.dict(v, depth)
	case v.IsFloat():
		p.write(formatFloat(v.AsFloat(), p.asJSON))
	case !p.asJSON:
		p.write(v.String())
	case v.IsNone():
		p.write("null")
	case isInteger(v):
		p.write(strings.ToLower(v.String()))
	default:
		failf("%s has no form in JSON", p.run.kind(v))
	}
}

func (p *printer) sequence(v Value, depth int) {
	items, opening, closing := v.AsList().Items, "[", "]"
	if p.run.isTuple(v) && !p.asJSON {
		opening, closing = "(", ")"
		if len(items) == 1 {
			closing = ",)"
		}
	}
	p.bracketed(opening, closing, len(items), depth, func(i int) { p.value(items[i], depth+1) })
}

func (p *printer) dict(v Value, depth int) {
	keys := p.run.items(v)
	if p.sortKeys {
		slices.SortFunc(keys, func(a, b Value) int { return p.run.order(a, b, 0) })
	}
	p.bracketed("{", "}", len(keys), depth, func(i int) {
		if p.asJSON {
			p.quoted(p.run.str(keys[i]))
		} else {
			p.value(keys[i], depth+1)
		}
		p.write(p.colon)
		p.value(p.run.item(v, keys[i]), depth+1)
	})
}

func (p *printer) bracketed(opening, closing string, count, depth int, item func(i int)) {
	p.write(opening)
	for i := range count {
		if i > 0 {
			p.write(p.comma)
		}
		p.newLine(depth + 1)
		item(i)
	}
	if count > 0 {
		p.newLine(depth)
	}
	p.write(closing)
}

func (p *printer) newLine(depth int) {
	if p.indent == nil {
		return
	}
	p.write("\n")
	p.run.step(depth / 8)
	for range depth {
		p.write(*p.indent)
	}
}

func (p *printer) quoted(text string) {
	mark := '\''
	if p.asJSON || strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		mark = '"'
	}
	p.write(string(mark))
	done := 0
	for i, c := range text {
		if escape := p.escape(c, mark); escape != "" && (c != utf8.RuneError || strings.HasPrefix(text[i:], "\uFFFD")) {
			p.run.step(1)
			p.write(text[done:i], escape)
			done = i + utf8.RuneLen(c)
		}
	}
	p.write(text[done:], string(mark))
}

// escape returns "" for a character that is written as it is.
func (p *printer) escape(c, mark rune) string {
	switch {
	case c == mark || c == '\\':
		return `\` + string(c)
	case c >= ' ' && c <= '~':
		return ""
	case c == '\n' || c == '\r' || c == '\t' || p.asJSON && (c == '\b' || c == '\f'):
		return strconv.QuoteRune(c)[1:3]
	case p.asJSON && c >= ' ' && !p.ascii, !p.asJSON && unicode.IsPrint(c):
		return ""
	case p.asJSON && c > 0xffff:
		high, low := utf16.EncodeRune(c)
		return fmt.Sprintf(`\u%04x\u%04x`, high, low)
	case c > 0xffff:
		return fmt.Sprintf(`\U%08x`, c)
	case p.asJSON || c > 0xff:
		return fmt.Sprintf(`\u%04x`, c)
	}
	return fmt.Sprintf(`\x%02x`, c)
}

func formatFloat(f float64, asJSON bool) string {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		word := strings.TrimPrefix(fmt.Sprint(f), "+")
		if asJSON {
			return strings.Replace(word, "Inf", "Infinity", 1)
		}
		return strings.ToLower(word)
	}
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// printf is Python's % on a string.
func (r *run) printf(format string, args []Value) Value {
	var b strings.Builder
	for {
		before, after, found := strings.Cut(format, "%")
		r.step(1)
		r.append(&b, before)
		if !found {
			break
		}
		// Longer flags could ask for a huge width.
		flags := len(after) - len(strings.TrimLeft(after, "-+ .0123456789"))
		if flags == len(after) || flags > 4 || !strings.Contains("%srdfx", after[flags:flags+1]) {
			failf("the format %%%.10s is not supported", after)
		}
		verb, prefix := after[flags], "%"+after[:flags]
		format = after[flags+1:]
		switch {
		case verb == '%':
			r.append(&b, "%")
			continue
		case len(args) == 0:
			failf("a format has too few arguments")
		case verb == 's':
			r.append(&b, fmt.Sprintf(prefix+"s", r.read(r.str(args[0]))))
		case verb == 'r':
			r.append(&b, fmt.Sprintf(prefix+"s", r.repr(args[0])))
		case verb == 'f':
			r.append(&b, fmt.Sprintf(prefix+"f", float(args[0])))
		default:
			r.append(&b, fmt.Sprintf(prefix+string(verb), int(float(args[0]))))
		}
		args = args[1:]
	}
	if len(args) > 0 {
		failf("a format has too many arguments")
	}
	return jinja.NewString(b.String())
}

// format is Python's str.format, for fields that are empty, numbers or names.
func (r *run) format(format string, args []Value, named map[string]Value) Value {
	var b strings.Builder
	for next := 0; ; {
		r.step(1)
		brace := strings.IndexAny(format, "{}")
		if brace < 0 {
			r.append(&b, format)
			return jinja.NewString(b.String())
		}
		r.append(&b, format[:brace])
		format = format[brace:]
		if strings.HasPrefix(format, "{{") || strings.HasPrefix(format, "}}") {
			r.append(&b, format[:1])
			format = format[2:]
			continue
		}
		field, rest, closed := strings.Cut(format[1:], "}")
		if field == "" {
			field = strconv.Itoa(next)
			next++
		}
		v, known := named[field]
		if i, err := strconv.Atoi(field); err == nil && i >= 0 && i < len(args) {
			v, known = args[i], true
		}
		if !closed || !known || format[0] != '{' {
			failf("the field at %.20q has no argument, or is not supported", format)
		}
		r.append(&b, r.str(v))
		format = rest
	}
}
