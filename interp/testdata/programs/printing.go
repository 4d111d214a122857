// Package fmt on a program's types: every verb, Stringer, GoStringer, Formatter, nil receivers and scanning.
package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

type color int

func (c color) String() string { return [...]string{"red", "green", "blue"}[c] }

type secret string

func (secret) GoString() string { return "secret(...)" }

type both struct{ N int }

func (both) String() string { return "as string" }
func (both) Error() string  { return "as error" }

type byPointer struct{ N int }

func (p *byPointer) String() string { return fmt.Sprint("pointer to ", p.N) }

type explosive struct{}

func (explosive) String() string { panic("boom") }

type custom float64

func (c custom) Format(f fmt.State, verb rune) {
	width, hasWidth := f.Width()
	precision, _ := f.Precision()
	fmt.Fprintf(f, "<%c %d %v %d %v %s>", verb, width, hasWidth, precision, f.Flag('+'), fmt.FormatString(f, verb))
}

type inner struct {
	A int
	b string
}

type record struct {
	inner
	Shown  color
	hidden color
	Wait   time.Duration
	wait   time.Duration
	Any    any
	Err    error
	Next   *record
	Run    func()
	Tags   map[color][]secret
	_      int
}

type (
	truth bool
	ratio float32
	label string
	data  []byte
	code  uint16
)

type shouted string

func (s *shouted) Scan(state fmt.ScanState, verb rune) error {
	token, err := state.Token(true, func(r rune) bool { return r != ' ' && r != ';' })
	*s = shouted(strings.ToUpper(string(token)) + string(verb))
	return err
}

func show(v any, verbs string) {
	fmt.Printf("%T:", v)
	for verb := range strings.FieldsSeq(verbs) {
		fmt.Printf(" ["+verb+"]", v)
	}
	fmt.Println()
}

func main() {
	show(code(233), "%v %#v %d %+d %6d %-6d %06d %b %o %O %#x %X %c %q %U %#U %s")
	show(ratio(1234.5678), "%v %#v %e %E %f %.1F %g %G %9.2f %x %b %d")
	show(label("hé\n"), "%#v %q %+q %x %#X %.2s %5.1s %-4.2s")
	show(truth(true), "%v %t %#v %6t %d")
	show(data("hi"), "%v %#v %s %q %x %d")
	show([2]code{1, 2}, "%v %#v %03d %x")
	show(complex64(1-2i), "%v %.1f %#v %e")
	show(color(1), "%v %#v %s %q %d %x %7v %-7s %.2v")
	show(color(7), "%v %d")
	show([]color{0, 2}, "%v %#v %d %q")
	show(map[color]*byPointer{2: {1}, 0: nil}, "%v %s")
	show(secret("key"), "%v %#v %q")
	show(both{1}, "%v %+v %#v %s %d")
	show(byPointer{2}, "%v %+v %s")
	show(&byPointer{2}, "%v %#v %d")
	show((*byPointer)(nil), "%v %#v %p")
	show((*color)(nil), "%v %s")
	show(explosive{}, "%v %#v %d")
	show(custom(1), "%v %+8.3z %#v %T")
	show([]any{custom(1), nil, color(0), inner{1, "x"}, errors.New("e")}, "%v %+v")
	show(map[inner]truth{{2, "a"}: true, {1, "b"}: false}, "%v %+v %#v")
	show(&[]inner{{1, "x"}}, "%v %#v")
	show(struct {
		X int `tag:"x"`
		y []label
	}{1, nil}, "%v %+v %#v")
	show(struct{ color }{2}, "%v %d %#v")
	show(struct {
		color
		explosive
	}{}, "%v")
	show(nil, "%v %#v %d")
	show((func(color, ...label) (data, error))(nil), "%v %#v")
	show((chan<- <-chan color)(nil), "%v %#v")
	r := record{inner: inner{1, "b"}, Shown: 1, hidden: 2, Wait: time.Second, wait: 5, Any: color(2), Err: both{}, Tags: map[color][]secret{1: {"k"}}}
	for _, verb := range []string{"%v", "%+v", "%#v"} {
		show(r, verb)
		show(&r, verb)
	}
	for _, format := range []string{"%[2]v %[1]d", "%v", "%v %v %v", "%[3]v", "%*d", "%!", "%.*f"} {
		fmt.Println("arguments:", fmt.Sprintf(format, color(2), ratio(0.5)))
	}
	fmt.Println("spacing:", fmt.Sprint(label("a"), label("b"), code(1), code(2), "c", color(0), color(1), nil))
	fmt.Println("append:", string(fmt.Appendf(data("> "), "%v%%", color(2))))
	var (
		n    code
		f    ratio
		l    label
		ok   truth
		s, t shouted
	)
	count, err := fmt.Sscan("12 0.25 word true loud", &n, &f, &l, &ok, &s)
	fmt.Println("Sscan:", count, err, n, f, l, ok, s)
	count, err = fmt.Sscanf("ff:ab;cd", "%x:%s;%q", &n, &s, &t)
	fmt.Println("Sscanf:", count, err, n, s, t)
	_, overflow := fmt.Sscan("70000", &n)
	_, unsupported := fmt.Sscan("1", &r)
	fmt.Println("scan errors:", overflow, "|", unsupported)
}
