// A lexer, a precedence-climbing parser and an evaluator for a small language with closures.
package main

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"unicode"
)

type (
	expr   interface{ fmt.Stringer }
	number float64
	name   string
	binary struct {
		op   string
		l, r expr
	}
	call   struct{ fn, arg expr }
	lambda struct {
		param name
		body  expr
	}
	choice [3]expr
)

func (n number) String() string  { return strconv.FormatFloat(float64(n), 'g', 8, 64) }
func (n name) String() string    { return string(n) }
func (b *binary) String() string { return fmt.Sprintf("(%s %v %v)", b.op, b.l, b.r) }
func (c call) String() string    { return fmt.Sprintf("%v[%v]", c.fn, c.arg) }
func (l lambda) String() string  { return fmt.Sprintf("{%v: %v}", l.param, l.body) }
func (c choice) String() string  { return fmt.Sprint("if", c[:]) }

var operators = map[string]struct {
	power int
	right bool
	apply func(a, b float64) float64
}{
	"+": {power: 1, apply: func(a, b float64) float64 { return a + b }},
	"-": {power: 1, apply: func(a, b float64) float64 { return a - b }},
	"*": {power: 2, apply: func(a, b float64) float64 { return a * b }},
	"/": {power: 2, apply: func(a, b float64) float64 { return a / b }},
	"%": {2, false, math.Mod},
	"^": {3, true, math.Pow},
}

var token = regexp.MustCompile(`[\d.]+|\pL+|\S`)

type syntaxError struct{ want, got string }

func (e syntaxError) Error() string { return fmt.Sprintf("want %s, got %q", e.want, e.got) }

type parser []string

func (p *parser) next() (t string) { t, *p = (*p)[0], (*p)[1:]; return }

func (p *parser) expect(want string) {
	if got := p.next(); got != want {
		panic(syntaxError{want, got})
	}
}

func (p *parser) until(end string) expr { defer p.expect(end); return p.expression(1) }

func (p *parser) operand() (e expr) {
	switch t := p.next(); {
	case t == "(":
		e = p.until(")")
	case t == "-":
		return &binary{t, number(0), p.expression(3)}
	case t == "if":
		return choice{p.until("then"), p.until("else"), p.expression(1)}
	case t == "fn":
		return lambda{name(p.next()), p.expression(1)}
	case unicode.IsLetter([]rune(t)[0]):
		e = name(t)
	default:
		f, err := strconv.ParseFloat(t, 64)
		if err != nil {
			panic(err)
		}
		e = number(f)
	}
	for (*p)[0] == "(" {
		p.next()
		e = call{e, p.until(")")}
	}
	return e
}

func (p *parser) expression(least int) expr {
	left := p.operand()
	for op := operators[(*p)[0]]; op.power >= least; op = operators[(*p)[0]] {
		if !op.right {
			op.power++
		}
		symbol := p.next()
		left = &binary{symbol, left, p.expression(op.power)}
	}
	return left
}

type scope func(name) any

func (s scope) with(n name, v any) scope {
	return func(wanted name) any {
		if wanted == n {
			return v
		}
		return s(wanted)
	}
}

func (s scope) eval(e expr) any {
	switch e := e.(type) {
	case name:
		return s(e)
	case *binary:
		return number(operators[e.op].apply(float64(s.eval(e.l).(number)), float64(s.eval(e.r).(number))))
	case call:
		return s.eval(e.fn).(func(any) any)(s.eval(e.arg))
	case lambda:
		return func(v any) any { return s.with(e.param, v).eval(e.body) }
	case choice:
		if s.eval(e[0]) != number(0) {
			return s.eval(e[1])
		}
		return s.eval(e[2])
	}
	return e
}

func (s scope) run(text string) (v any, err error) {
	defer func() { err, _ = recover().(error) }()
	p := parser(append(token.FindAllString(text, -1), "$", "$"))
	tree := p.until("$")
	fmt.Println("tree:", tree)
	return s.eval(tree), nil
}

func main() {
	global := scope(func(n name) any { panic(fmt.Errorf("%v is undefined", n)) }).with("π", number(math.Pi))
	for _, text := range []string{
		"1 + 2 * 3 - 4", "2 ^ 3 ^ 2", "-2 ^ 2", "(1 + 2) * 10 % 7", "1 / 0", "π * 2.5 ^ 2",
		"(fn x fn y x - y)(10)(3)", "(fn x (fn x x * 2)(x + 1) + x)(5)",
		"(fn f f(f)(10))(fn f fn n if n then n * f(f)(n - 1) else 1)",
		"1 + y", "(1 + 2", "1.2.3", "3(4)", "1 + fn x x",
	} {
		v, err := global.run(text)
		fmt.Printf("%s = %v, %T %v\n", text, v, err, err)
	}
}
