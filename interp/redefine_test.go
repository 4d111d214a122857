package interp

import (
	"strings"
	"testing"
)

// Each script's cells are separated by a line of dashes, and print what stands beside it.
var scripts = map[string][2]string{
	"a constant": {`const k = 2
		---
		func scale(x int) int { return k * x }
		type grid [k]int
		---
		const k = 3
		fmt.Println(scale(1), len(grid{}))`, "3 3\n"},
	"functions whose names are not ASCII": {`func σ() int { return 1 }
		func Σ() int { return σ() + 10 }
		fmt.Println(Σ())
		---
		func σ() int { return 2 }
		fmt.Println(Σ())
		---
		func Σ() int { return σ() + 20 }
		fmt.Println(Σ())`, "11\n12\n22\n"},
	"one of a group of constants": {`const k = 1
		---
		const (first = k + iota; second; twice = 2 * first)
		---
		const first = 50
		---
		const k = 10
		fmt.Println(first, second, twice)`, "50 11 100\n"},
	"a builtin": {`func f() int { return max(1, 2) }
		---
		func max(a, b int) int { return 100 }
		fmt.Println(f())`, "100\n"},
	"variables named main and init": {`main, init := 4, "a"
		---
		func both() string { return fmt.Sprint(main, init) }
		main++
		init := init + "b"
		---
		fmt.Println(both(), main)`, "5ab 5\n"},
	"a method that is taken away": {`type t struct{}
		func (t) String() string { return "old" }
		---
		type t struct{}
		fmt.Println(t{})`, "{}\n"},
	"a variable of another type": {`lr := 1
		func show() { fmt.Println(lr) }
		---
		show()
		lr := "one"
		show()`, "1\none\n"},
	"a function with another signature": {`func base() int { return 1 }
		func twice() any { return 2 * base() }
		---
		func base(more ...int) float64 { return 1.25 }
		fmt.Println(twice())`, "2.5\n"},
	"a generic function": {`func tag[T any](v T) string { return fmt.Sprint("old", v) }
		func use() string { return tag(1) }
		fmt.Println(use())
		---
		func tag[T any](v T) string { return fmt.Sprint("new", v) }
		fmt.Println(use(), tag(true))`, "old1\nnew1 newtrue\n"},
	"a generic that sees its cell's variables": {`count := "none"
		---
		count := 0
		type note struct{ N int }
		last := note{}
		func tick[T any](T) { count++; last = note{count} }
		tick(1); tick("")
		fmt.Println(count, last)`, "2 {2}\n"},
	"the same types again": {`type tree struct{ kids []forest; n int }
		type forest map[string]*tree
		---
		func (t tree) N() int { return t.n }
		func size(t tree) int { return t.N() }
		t := tree{n: 4}
		var held any = t
		---
		type tree struct{ kids []forest; n int }
		type forest map[string]*tree
		t = tree{n: t.n + 1}
		fmt.Println(size(t), held.(tree).N())`, "5 4\n"},
	"a type with a new field": {`type point struct{ X int }
		---
		type line struct{ point; To point }
		func (l line) Len() int { return span(l) }
		func span(l line) int { return l.To.X - l.X }
		---
		func (p point) Twice() int { return 2 * p.X }
		---
		type point struct{ X, Y int }
		l := line{point{1, 2}, point{4, 6}}
		fmt.Println(l, l.Len(), l.Twice())`, "{{1 2} {4 6}} 3 2\n"},
	"a method with another signature": {`type net struct{ k int }
		func (n net) Step() int { return n.k }
		func train(n net) { fmt.Println(n.Step()) }
		n := net{2}
		---
		func (n *net) Step() float64 { return float64(n.k) / 4 }
		train(n)`, "0.5\n"},
	"a method that hides a promoted one": {`type base struct{}
		func (base) Name() string { return "base" }
		type outer struct{ base; time.Month }
		func names(o outer) string { return o.Name() + o.String() }
		---
		func (outer) Name() string { return "outer " }
		---
		func (outer) String() string { return "text" }
		fmt.Println(names(outer{}))`, "outer text\n"},
	"a method of a generic type": {`type box[T any] struct{ v T }
		b := box[int]{3}
		---
		func (b box[T]) Get() T { return b.v }
		---
		func (b box[U]) Pair() [2]U { return [2]U{b.Get(), b.v} }
		fmt.Println(any(b).(interface{ Pair() [2]int }).Pair())`, "[3 3]\n"},
	"a variable that was a function": {`func f() int { return 1 }
		func g() int { return f() }
		---
		f := func() int { return 2 }
		fmt.Println(g())`, "2\n"},
	"names that hide Go's own": {`s, n := "text", 3
		---
		string, int, len := 1, "i", 2.5
		fmt.Println(s, n, string, int, len)`, "text 3 1 i 2.5\n"},
	"embedded and defined from compiled types": {`type buffer = bytes.Buffer
		type locked struct{ sync.Mutex; *buffer; error }
		type builder strings.Builder
		---
		l, b := locked{buffer: new(buffer)}, new(builder)
		---
		l.Mutex.Lock(); l.buffer.WriteString("a"); (*strings.Builder)(b).WriteString("b")
		fmt.Println(l.buffer, l.error, (*strings.Builder)(b))`, "a <nil> b\n"},
	"a dot import": {`import . "time"
		---
		type wait Duration
		fmt.Println(Duration(wait(Second)))`, "1s\n"},
	"jumps between statements": {`i := 0
		again:
		defer fmt.Print(i)
		for range func(yield func() bool) { yield() } { if i++; i < 3 { goto again } }
		if i == 3 { return }
		fmt.Print("unreached")
		---
		again:
		for j, unused := range []int{1} { fmt.Println(i + j); continue again }`, "2103\n"},
	"a cell that panics": {`a := 1
		fmt.Println("before")
		b := []int{}[a]
		fmt.Println("after")
		---
		b := "second"
		fmt.Println(a, b)`, "before\n1 second\n"},
	"a program, twice": {`package main
		import "flag"
		var total, verbose = start(), flag.Bool("v", false, "")
		func start() int { return 1 }
		func init() { total++ }
		func main() { fmt.Println(total) }
		---
		package main
		var total, verbose = start(), flag.Bool("v", false, "")
		func start() int { return 5 }
		func main() { fmt.Println(total) }
		---
		total`, "2\n5\n5\n"},
	"a program without its first line": {`var table = map[int]int{}
		func init() { table[1] = 2 }
		func main() { fmt.Println(table) }`, "map[1:2]\n"},
	"GoNB's line of two percent signs": {"func twice(n int) int { return 2 * n }\n\n%%\nfmt.Println(twice(2))\n" +
		"---\n  %% // main\nx := 7 %\n2\ntext := `\n%%\n`\n%%\n---\nfmt.Printf(\"%d %q\", x, text)", `4
1 "\n%%\n"`},
	"values that are shown": {`data := []int{1}
		var err error
		---
		data, err := strconv.Atoi("12")
		var other, data2 = "a", data
		strconv.Atoi("7")
		---
		other
		---
		err
		---
		tensor.Ones(2).Mul(data2)`, "7\n\"a\"\nf32[2] [12 12]\n"},
}

// play runs a script, and returns what it printed and showed.
func (n *notebook) play(script string) (output string) {
	n.t.Helper()
	for text := range strings.SplitSeq(script, "---") {
		if err := n.try(text); err != nil && err.Kind != "Panic" || n.stderr.Len() > 0 {
			n.t.Fatal(err, n.stderr.String())
		}
		output += n.stdout.String() + n.result
		if n.result != "" {
			output += "\n"
		}
	}
	return output
}

func TestRedefinitionsReachEarlierCode(t *testing.T) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			if got := open(t).play(script[0]); got != script[1] {
				t.Errorf("got %q, want %q", got, script[1])
			}
		})
	}
}

func TestAFunctionThatNoLongerCompilesIsNotedAndMayComeBack(t *testing.T) {
	n := open(t)
	n.run("steps := 1\nfunc tick() int { steps++; return steps }\ntype p struct{ name string }\nold := p{\"a\"}")
	n.run("func (v p) Name() string { return v.name }")
	n.want("before := tick()\nsteps := \"many\"\ntype p struct{}\nfmt.Sprint(before, old.Name())", `"2a"`)
	for _, want := range []string{"note: tick cannot be called until it is declared again, since it no longer compiles: [1]:2: ", "note: p.Name is not carried over to the new p"} {
		if !strings.Contains(n.stderr.String(), want) {
			t.Errorf("stderr is %q, without %q", n.stderr.String(), want)
		}
	}
	n.wantError("tick()", "tick no longer compiles")
	n.wantError("old = p{}", "p (as declared in [1])")
	n.want("steps := 10\ntick()", "11")

	n.run("const k = 1\nf := func() int { return k }")
	n.run("const k = 2")
	if want := "the function literal in f uses the earlier k, and cannot be called until [7] is run again"; !strings.Contains(n.stderr.String(), want) {
		t.Errorf("stderr is %q, without %q", n.stderr.String(), want)
	}
}

func TestAMethodReachesValuesThatAreAlreadyInInterfaces(t *testing.T) {
	n := open(t)
	n.run("type point struct{ X int }\nvar one any = point{1}\nall := map[any][]any{point{2}: {&point{3}, []point{{4}}}}\nlater := func(x any) func() any { return func() any { return x } }(point{5})")
	n.want("fmt.Sprint(one)", `"{1}"`)
	n.run("func (p point) String() string { return fmt.Sprint(\"#\", p.X) }")
	n.want("fmt.Sprint(one, all[point{2}], later().(fmt.Stringer), later() == point{5})", `"#1 [#3 [#4]] #5 true"`)
	n.run("type mark int\nfunc (mark) String() string { return \"m\" }\nm := mark(1)")
	n.want("type mark int\nm", "1")
	n.run("type inner struct{}\nfunc (inner) N() int { return 1 }\ntype outer struct{ inner }\nfunc (outer) N() int { return 2 }")
	n.run("func n() int { return outer{}.N() }")
	n.want("type outer struct{ inner }\nn()", "1")
}

func TestAWriteThatEndsACellFailsWithItsError(t *testing.T) {
	n := open(t)
	n.want("f, _ := os.Open(os.DevNull)\nf.Close()\nfmt.Print(1)", "1")
	n.wantError("f.Write([]byte{1})", "error: write")
	n.want("f.Write([]byte{1});", "")
}

func TestACellThatDoesNotCompileChangesNothing(t *testing.T) {
	n := open(t)
	n.run("x := 1\ntype p struct{}\nfunc f() int { return 1 }")
	n.wantError("%mode fuse\nx := \"two\"\nfunc f() int { return 2 }\nfunc (p) String() string { return x }\n%precision high\nx + 1", ":6:1: invalid operation")
	n.wantError("x = 2\n%mdoe fuse", "did you mean %mode?")
	n.want("%mode\n%precision\nfmt.Sprint(x, f(), p{})", "strict\nmedium\n\"1 1 {}\"")
}
