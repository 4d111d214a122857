package pt2

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Expr is an expression of sizes. An archive has three kinds, all in Python's syntax:
// SymPy's srepr for a dimension, SymPy's str for what has a range, and plain Python
// for a guard. One parser reads them all, and runs nothing but [Apply].
type Expr struct {
	// An Expr is a function of operands, a symbol, or else a number.
	function string
	operands []*Expr
	symbol   string
	number   any
}

const (
	maxExprBytes = 16 << 10
	maxExprDepth = 100
)

// Symbol returns the name of an expression that is only a symbol, and otherwise "".
func (e *Expr) Symbol() string { return e.symbol }

// Symbols lists those that e depends on, once each.
func (e *Expr) Symbols() (names []string) {
	if e.symbol != "" {
		return []string{e.symbol}
	}
	for _, operand := range e.operands {
		names = append(names, operand.Symbols()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Eval returns an int, a float64 or a bool.
func (e *Expr) Eval(symbols map[string]int) (any, error) {
	switch n, bound := symbols[e.symbol]; {
	case e.number != nil:
		return e.number, nil
	case e.symbol != "" && bound:
		return n, nil
	case e.symbol != "":
		return nil, fmt.Errorf("%s has no value", e.symbol)
	}
	values := make([]any, len(e.operands))
	for i, operand := range e.operands {
		var err error
		if values[i], err = operand.Eval(symbols); err != nil {
			return nil, err
		}
	}
	return Apply(e.function, values...)
}

// Int is Eval for a whole number.
func (e *Expr) Int(symbols map[string]int) (n int, ok bool) {
	x, err := e.Eval(symbols)
	if err != nil {
		return 0, false
	}
	whole, err := Apply("int", x)
	if err != nil || compare(whole, x) != 0 {
		return 0, false
	}
	return whole.(int), true
}

// Solve gives the one symbol of a*s + b the value at which that is size. Every
// dimension that torch.export.Dim can derive has this form.
func (e *Expr) Solve(size int, symbols map[string]int) (ok bool) {
	names := e.Symbols()
	if len(names) != 1 {
		return false
	}
	b, first := e.Int(map[string]int{names[0]: 0})
	next, second := e.Int(map[string]int{names[0]: 1})
	if !first || !second || next == b {
		return false
	}
	symbols[names[0]] = (size - b) / (next - b)
	n, ok := e.Int(symbols)
	return ok && n == size
}

// precedence is Python's, of its binary operators.
var precedence = map[string]int{
	"or": 1, "and": 2, "==": 4, "!=": 4, "<": 4, "<=": 4, ">": 4, ">=": 4, "|": 5, "^": 6, "&": 7, "<<": 8, ">>": 8,
	"+": 9, "-": 9, "*": 10, "/": 10, "//": 10, "%": 10, "**": 12,
}

const ofNot, ofComparison, ofSign = 3, 4, 11

var operators = map[string]string{
	"Add": "+", "Mul": "*", "Rational": "/", "IntTrueDiv": "/", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "Pow": "**",
}

// String gives the expression as people write it: "2*s0 + 1".
func (e *Expr) String() string { return e.within(0) }

func (e *Expr) within(outer int) string {
	if e.function == "" {
		if e.symbol != "" {
			return e.symbol
		}
		return fmt.Sprint(e.number)
	}
	operator := e.function
	if short, ok := operators[operator]; ok {
		operator = short
	}
	level, texts := precedence[operator], make([]string, len(e.operands))
	for i, operand := range e.operands {
		texts[i] = operand.within(level)
	}
	switch {
	case level == 0:
		return operator + "(" + strings.Join(texts, ", ") + ")"
	case level < precedence["*"]:
		operator = " " + operator + " "
	}
	text := strings.ReplaceAll(strings.Join(texts, operator), "+ -", "- ")
	if level <= outer {
		return "(" + text + ")"
	}
	return text
}

// A name takes in its attributes and subscripts, so that L['x'].size()[0] is one symbol.
var token = regexp.MustCompile(`^(?:` +
	`[A-Za-z_]\w*(?:\.size\(\)|\.stride\(\)|\.storage_offset\(\)|\.[A-Za-z_]\w*|\[(?:\d+|'[ -&(-~]*')\])*` +
	`|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|'[ -&(-~]*'|\*\*|//|<<|>>|[=!<>]=|[-+*/%&|^<>(),=])`)

type parser struct {
	tokens []string
	depth  int
	err    error
}

// ParseExpr reads an expression, whose functions need not be known.
func ParseExpr(text string) (*Expr, error) {
	if len(text) > maxExprBytes {
		return nil, fmt.Errorf("an expression of %d bytes is past the limit of %d", len(text), maxExprBytes)
	}
	var p parser
	for rest := strings.TrimSpace(text); rest != "" && p.err == nil; {
		next := token.FindString(rest)
		if next == "" {
			p.fail("it cannot have %.1q", rest)
		}
		p.tokens, rest = append(p.tokens, next), strings.TrimSpace(rest[len(next):])
	}
	e := p.expression(0)
	if len(p.tokens) > 0 {
		p.fail("%q is out of place", p.tokens[0])
	}
	if p.err != nil {
		return nil, fmt.Errorf("the expression %.80q: %w", text, p.err)
	}
	return e, nil
}

func (p *parser) fail(format string, args ...any) *Expr {
	p.tokens = nil
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	return &Expr{number: 0}
}

func (p *parser) peek(ahead int) string {
	if ahead < len(p.tokens) {
		return p.tokens[ahead]
	}
	return ""
}

func (p *parser) take() string {
	next := p.peek(0)
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return next
}

func (p *parser) expect(want string) {
	if p.take() != want {
		p.fail("%q is missing", want)
	}
}

// expression reads on while operators bind more tightly than outer.
func (p *parser) expression(outer int) *Expr {
	defer func(depth int) { p.depth = depth }(p.depth)
	p.depth++
	if p.depth > maxExprDepth || p.err != nil {
		return p.fail("it is nested past the limit of %d", maxExprDepth)
	}
	left := p.operand()
	var compared *Expr
	for precedence[p.peek(0)] > outer {
		operator := p.take()
		level := precedence[operator]
		p.depth++
		if operator == "**" {
			level = ofSign - 1
		}
		right := p.expression(level)
		switch {
		case level != ofComparison:
			left, compared = call(operator, left, right), nil
		case compared == nil:
			left, compared = call(operator, left, right), right
		case compared.function == "": // which is safe to share, as a < b < c does
			left, compared = call("and", left, call(operator, compared, right)), right
		default:
			return p.fail("a chain of comparisons has an expression in its middle")
		}
	}
	return left
}

func call(function string, operands ...*Expr) *Expr {
	return &Expr{function: function, operands: operands}
}

func (p *parser) operand() *Expr {
	switch next := p.take(); {
	case next == "":
		return p.fail("it ends early")
	case next == "(":
		defer p.expect(")")
		return p.expression(0)
	case next == "not":
		return call("not", p.expression(ofNot))
	case next == "-":
		x := p.expression(ofSign)
		if n, ok := x.number.(int); ok {
			return &Expr{number: -n}
		}
		return call("*", &Expr{number: -1}, x)
	case next == "True" || next == "true" || next == "False" || next == "false":
		return &Expr{number: len(next) == len("true")}
	case next[0] >= '0' && next[0] <= '9':
		return p.literal(next)
	case precedence[next] > 0 || strings.Contains("'),=", next[:1]):
		return p.fail("%q is out of place", next)
	case p.peek(0) == "(":
		return p.application(next)
	default:
		return &Expr{symbol: next}
	}
}

func (p *parser) literal(text string) *Expr {
	if n, err := strconv.Atoi(text); err == nil {
		return &Expr{number: n}
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return p.fail("%q is not a number", text)
	}
	return &Expr{number: x}
}

// application passes over keywords, which are SymPy's assumptions.
func (p *parser) application(name string) *Expr {
	e := call(name)
	for p.take(); p.peek(0) != ")" && p.err == nil; {
		switch next := p.peek(0); {
		case p.peek(1) == "=":
			p.tokens = p.tokens[2:]
			p.expression(0)
		case len(next) > 2 && next[0] == '\'' && name == "Symbol":
			e.operands = append(e.operands, &Expr{symbol: strings.Trim(p.take(), "'")})
		case len(next) > 2 && next[0] == '\'' && name == "Float":
			e.operands = append(e.operands, p.literal(strings.Trim(p.take(), "'")))
		default:
			e.operands = append(e.operands, p.expression(0))
		}
		if p.peek(0) != ")" {
			p.expect(",")
		}
	}
	p.expect(")")
	if len(e.operands) == 1 && (name == "Symbol" || name == "Integer" || name == "Float") {
		return e.operands[0]
	}
	return e
}
