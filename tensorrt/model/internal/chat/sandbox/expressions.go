package sandbox

// This file lowers the expressions of one tag, by Jinja's grammar. Each method takes some tokens, and
// returns text for the library to which a filter may be appended.

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// reserved starts the names of helpers and of the lowering's own variables. No template may use it.
const reserved = "__"

type expressions struct {
	tokens   []token
	depth    int
	template *lowering
}

func (e *expressions) peek(ahead int) token {
	if ahead < len(e.tokens) {
		return e.tokens[ahead]
	}
	return token{kind: endToken}
}

func (e *expressions) next() token {
	t := e.peek(0)
	if t.kind == endToken {
		failf("a tag ends too soon")
	}
	e.tokens = e.tokens[1:]
	return t
}

// is reports whether the token is one of some keywords or symbols.
func (t token) is(words ...string) bool {
	return (t.kind == nameToken || t.kind == symbolToken) && slices.Contains(words, t.text)
}

func (e *expressions) accept(word string) bool {
	if !e.peek(0).is(word) {
		return false
	}
	e.next()
	return true
}

func (e *expressions) expect(word string) {
	if t := e.next(); !t.is(word) {
		failf("expected %q, not %.40q", word, t.text)
	}
}

func (e *expressions) word() string {
	t := e.next()
	if t.kind != nameToken {
		failf("expected a name, not %.40q", t.text)
	}
	return t.text
}

func (e *expressions) variable() string {
	name := e.word()
	switch {
	case strings.HasPrefix(name, reserved):
		failf("the name %.40s is not supported, since it starts with %s", name, reserved)
	case name == "null": // which the library takes for None
		return reserved + name
	}
	e.template.mentioned[name] = true
	return name
}

func quote(text string) string { return `"` + quoting.Replace(text) + `"` }

var quoting = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func call(helper string, args ...string) string {
	return reserved + helper + "(" + strings.Join(args, ", ") + ")"
}

// pipe is call with x as the first argument. A long chain of these needs no brackets within brackets.
func pipe(x, helper string, args ...string) string { return x + "|" + call(helper, args...) }

func (e *expressions) nested(lower func() string) string {
	e.depth++
	checkDepth(e.depth, "expressions")
	defer func() { e.depth-- }()
	return lower()
}

// tuple takes one item, or several with commas.
func (e *expressions) tuple(item func() string) string {
	items := []string{item()}
	if !e.peek(0).is(",") {
		return items[0]
	}
	for e.accept(",") && e.peek(0).kind != endToken && !e.peek(0).is(")") {
		items = append(items, item())
	}
	return call("tuple", items...)
}

// until takes items with commas between them, and then the closing bracket.
func (e *expressions) until(closing string, item func() string) (items []string) {
	for !e.accept(closing) {
		items = append(items, item())
		if !e.peek(0).is(closing) {
			e.expect(",")
		}
	}
	return items
}

func (e *expressions) expression() string {
	return e.nested(func() string {
		x := e.or()
		for e.accept("if") {
			x += " if " + e.or()
			if e.accept("else") {
				x += " else " + e.expression()
			}
			x = "(" + x + ")"
		}
		return x
	})
}

func (e *expressions) or() string  { return e.logic("or", e.and) }
func (e *expressions) and() string { return e.logic("and", e.not) }

func (e *expressions) logic(word string, operand func() string) string {
	operands := []string{operand()}
	for e.accept(word) {
		operands = append(operands, operand())
	}
	if len(operands) == 1 {
		return operands[0]
	}
	return "(" + strings.Join(operands, " "+word+" ") + ")"
}

func (e *expressions) not() string {
	if e.accept("not") {
		return "(not " + e.nested(e.not) + ")"
	}
	return e.comparison()
}

func (e *expressions) comparison() string {
	x := e.arithmetic(0)
	var chain []string
	for e.peek(0).is("==", "!=", "<", "<=", ">", ">=", "in", "not") {
		operator := e.next().text
		if operator == "not" {
			e.expect("in")
			operator = "not in"
		}
		chain = append(chain, quote(operator), e.arithmetic(0))
	}
	if chain == nil {
		return x
	}
	return pipe(x, "compare", chain...)
}

// precedence lists the operators from the loosest to the tightest.
var precedence = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (e *expressions) arithmetic(level int) string {
	if level == len(precedence) {
		return e.filters(e.signed())
	}
	x := e.arithmetic(level + 1)
	for e.peek(0).is(precedence[level]...) {
		operator := e.next().text
		x = pipe(x, "operate", quote(operator), e.arithmetic(level+1))
	}
	return x
}

func (e *expressions) signed() string {
	if e.peek(0).is("-", "+") {
		sign := e.next().text
		return pipe("0", "operate", quote(sign), e.nested(e.signed))
	}
	return e.postfix()
}

// filters takes the filters and tests that follow x.
func (e *expressions) filters(x string) string {
	for {
		switch {
		case e.accept("|"):
			x = e.filter(x)
		case e.accept("is"):
			x = e.test(x)
		default:
			return x
		}
	}
}

func (e *expressions) filter(x string) string {
	args := []string{quote(e.word())}
	if e.accept("(") {
		args = append(args, e.until(")", e.argument)...)
	}
	return pipe(x, "filter", args...)
}

func (e *expressions) test(x string) string {
	negated := e.accept("not")
	args := []string{quote(e.word())}
	switch t := e.peek(0); {
	case e.accept("("):
		args = append(args, e.until(")", e.argument)...)
	case t.is("[", "{") || t.kind != endToken && t.kind != symbolToken && !t.is("and", "or", "if", "else", "is"):
		args = append(args, e.postfix())
	}
	if negated {
		return "(not " + pipe(x, "test", args...) + ")"
	}
	return pipe(x, "test", args...)
}

func (e *expressions) atNamedArgument() bool { return e.peek(0).kind == nameToken && e.peek(1).is("=") }

func (e *expressions) argument() string {
	if e.peek(0).is("*", "**") {
		failf("arguments with %s are not supported", e.next().text)
	}
	if !e.atNamedArgument() {
		return e.expression()
	}
	name := e.variable()
	e.expect("=")
	return name + "=" + e.expression()
}

// postfix takes a value with its attributes, subscripts and calls.
func (e *expressions) postfix() string {
	// name is what an error calls a function.
	name := e.peek(0).text
	x := e.primary()
	for {
		switch {
		case e.peek(0).is(".") && e.peek(1).kind == integerToken:
			e.next()
			x = pipe(x, "item", e.primary())
		case e.accept("."):
			name = e.word()
			x = pipe(x, "attribute", quote(name))
		case e.accept("["):
			x = e.subscript(x)
		case e.accept("("):
			x = call("call", append([]string{x, quote(fmt.Sprintf("%.40s", name))}, e.arguments(x)...)...)
		default:
			return x
		}
	}
}

func (e *expressions) arguments(function string) []string {
	if function != "dict" {
		return e.until(")", e.argument)
	}
	// The library keeps named arguments in no order, so those of dict become dicts of one key each.
	return e.until(")", func() string {
		if !e.atNamedArgument() {
			return e.expression()
		}
		key := e.word()
		e.expect("=")
		return call("dict", quote(key), e.expression())
	})
}

func (e *expressions) subscript(x string) string {
	bound := func() string {
		if e.peek(0).is(":", "]") {
			return "none"
		}
		return e.expression()
	}
	bounds := []string{bound()}
	for len(bounds) < 3 && e.accept(":") {
		bounds = append(bounds, bound())
	}
	e.expect("]")
	if len(bounds) == 1 {
		return pipe(x, "item", bounds...)
	}
	return pipe(x, "slice", append(bounds, "none")[:3]...)
}

func (e *expressions) primary() string {
	if t := e.peek(0); t.is("varargs", "kwargs") && !e.template.mentioned[t.text] {
		failf("a macro's %s is not supported", t.text)
	}
	if e.peek(0).kind == nameToken {
		return e.variable()
	}
	t := e.next()
	switch {
	case t.kind == stringToken:
		for e.peek(0).kind == stringToken {
			t.text += e.next().text
		}
		e.template.literals = append(e.template.literals, t.text)
		return quote(t.text)
	case t.kind == integerToken:
		n, err := strconv.ParseInt(t.text, 0, 64)
		checkNumber(err == nil)
		return strconv.FormatInt(n, 10)
	case t.kind == floatToken:
		f, err := strconv.ParseFloat(strings.ReplaceAll(t.text, "_", ""), 64)
		checkNumber(err == nil)
		return strconv.FormatFloat(f, 'e', 17, 64)
	case t.is("(") && e.accept(")"):
		return call("tuple")
	case t.is("("):
		x := e.tuple(e.expression)
		e.expect(")")
		return x
	case t.is("["):
		return call("list", e.until("]", e.expression)...)
	case t.is("{"):
		return call("dict", e.until("}", e.pair)...)
	}
	failf("unexpected %q", t.text)
	return ""
}

func (e *expressions) pair() string {
	key := e.expression()
	e.expect(":")
	return key + ", " + e.expression()
}
