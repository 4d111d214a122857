package interp

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A generator writes well-typed programs that mix globals, locals, captured
// variables, fields and elements in every kind of expression and statement.
type generator struct {
	*rand.Rand
	depth, loops, names int
}

const generatedPrelude = `package main

import ("errors"; "fmt"; "maps"; "math"; "slices"; "strconv"; "strings"; "github.com/gotpu/gotpu/tensorrt/tensor")

type rec struct { I int; F float64; B bool; S string; U uint8 }
func (r rec) Sum(k int) int { return r.I + k }
func (r *rec) Set(k int) { r.I = k }
type summer interface{ Sum(int) int }
var (gI int; gF float64; gB bool; gS string; gU uint8; gR rec; log []string)
func note(i int) int { log = append(log, strconv.Itoa(i)); return i }
func both(i int, b bool) (bool, int) { return !b, i + 1 }
func pick[T any](b bool, x, y T) T { if b { return x }; return y }
func short(s string) string { return s[:min(len(s), 6)] }
type outer struct { *rec; extra [2]int }
type pair[T any] struct { a, b T }
func (p pair[T]) swap() pair[T] { return pair[T]{p.b, p.a} }
type code int
func (c code) Error() string { return "code " + strconv.Itoa(int(c)) }
func upTo(n uint8) func(func(int, int) bool) {
	return func(yield func(int, int) bool) { defer note(-1); for i := 0; i < int(n%3) && yield(i, i*i); i++ {} }
}
func try[T any](f func() T, otherwise T) (v T) {
	defer func() { if r := recover(); r != nil { log, v = append(log, fmt.Sprint(r)), otherwise } }()
	return f()
}
var gX *tensor.Tensor
func keep(x *tensor.Tensor) *tensor.Tensor { gX = x; return x }
func last(xs ...*tensor.Tensor) *tensor.Tensor { return xs[len(xs)-1] }
var _, _, _, _, _ = math.Abs, strings.ToUpper, errors.Is, maps.Keys[map[int]int], slices.Max[[]int]
`

var zeroes = map[string]string{"I": "int", "F": "float64", "B": "bool", "S": "string", "U": "uint8", "R": "rec", "X": "*tensor.Tensor"}

func (g *generator) oneOf(choices ...string) string { return choices[g.IntN(len(choices))] }

// expand replaces $I, $F, $B, $S, $U, $R and $X with expressions of that type, and @I
// and its kin with places.
func (g *generator) expand(pattern string) string {
	var b strings.Builder
	for i := 0; i < len(pattern); i++ {
		switch pattern[i] {
		case '$':
			i++
			b.WriteString(g.expr(pattern[i : i+1]))
		case '@':
			i++
			b.WriteString(g.place(pattern[i : i+1]))
		default:
			b.WriteByte(pattern[i])
		}
	}
	return b.String()
}

func (g *generator) place(t string) string {
	if t == "R" {
		return g.oneOf("gR", "r", "(*p)", "list[1]", "array[0]")
	}
	if t == "X" {
		return g.oneOf("gX", "lX", "lX", "otherX", "otherX", "held.a", `mX["k"]`, "(*pX)")
	}
	return g.oneOf("g"+t, "l"+t, "l"+t, g.place("R")+"."+t, "p."+t, "m"+t+`["k"]`, "(*p"+t+")")
}

var expressions = map[string][]string{
	"I": {"($I + $I)", "($I - 3*$I)", "($I %% 7)", "($I / 3)", "-($I)", "($I & $I)", "($I >> ($U & 3))", "int($U)", "len($S)", "note($I)", "min($I, $I)",
		"($R).Sum($I)", "summer($R).Sum(1)", "pick($B, $I, $I)", "func() int { return $I }()", "list[$U&1].I", "any($I).(int)", "^($I)", "[]int{$I, $I}[1]",
		"(outer{rec: &@R}).Sum($I)", "summer(&outer{rec: p}).Sum($I)", "rec.Sum($R, 2)", "slices.Max([]int{$I, $I})", "try(func() int { return 100 / $I }, 0)",
		"try(func() int { return list[$U%%3].I }, -1)", "(pair[int]{$I, $I}).swap().a", "(map[rec]int{$R: 1})[$R]", "int(int8($I))"},
	"F": {"($F + $F)", "($F / 4)", "($F - 0.5)", "float64($U)", "math.Abs($F)", "max($F, 1)", "pick($B, $F, 2)", "float64(float32($F))"},
	"B": {"($B && $B)", "($B || $B)", "!($B)", "($I < $I)", "($I == 2)", "($F >= $F)", "($S != $S)", "($B == $B)", "($R == $R)", "(p != nil)",
		"strings.Contains($S, \"1\")", "pick($B, $B, $B)", "(any($I) == any($I))", "(3 > $U)",
		"errors.Is(fmt.Errorf(\"%w\", code($U&1)), code(1))", "(($X).Item() > 2)"},
	"S": {"short($S + $S)", "strconv.Itoa($I)", "strings.ToUpper($S)", "short(fmt.Sprint($B, $U))", "string(rune('a' + $U%%26))",
		"try(func() string { return ($S)[$U%%3:2] }, \"\")", "short(fmt.Sprintf(\"%v\", code($I)))", "try(func() string { return pick[any]($B, $S, code(1)).(string) }, \"\")"},
	"X": {"($X).Add(1)", "($X).Sub($X)", "pick($B, $X, $X)", "last($X, $X)", "func() *tensor.Tensor { y := $X; if $B { return y.Mul(2) }; return y }()",
		"(pair[*tensor.Tensor]{$X, $X}).swap().a", "any($X).(*tensor.Tensor)", "try(func() *tensor.Tensor { y := $X; _ = list[$U%%3]; return y }, $X)", "tensor.Full(float64($U))"},
	"U": {"($U + $U)", "($U * 37)", "uint8($I)", "($U ^ $U)", "($U << 2)", "-($U)", "($S + \"x\")[0]"},
	"R": {"(rec{$I, $F, $B, $S, $U})", "(rec{S: $S, I: $I})", "pick($B, $R, $R)", "*(&rec{B: $B})"},
}

func (g *generator) expr(t string) string {
	g.depth++
	if g.depth > 3 || g.IntN(4) == 0 {
		g.depth--
		return g.place(t)
	}
	defer func() { g.depth-- }()
	return g.expand(strings.ReplaceAll(g.oneOf(expressions[t]...), "%%", "%"))
}

func (g *generator) block() string {
	g.loops++
	if g.loops > 3 {
		g.loops--
		return "{ " + g.expand("@I += $I") + " }"
	}
	defer func() { g.loops-- }()
	return "{\n" + g.stmt() + "\n" + g.stmt() + "\n}"
}

func (g *generator) stmt() string {
	t := g.oneOf("I", "F", "B", "S", "U", "R", "X", "X")
	g.names++
	pattern := g.oneOf(
		"@T = $T", "@T = $T", "@T = $T", "@I, @T = $I, $T", "@B, @I = both($I, $B)", "@I++", "@U -= $U", "@F += $F", "@I ^= 5", "@B = true", "@S = \"c\"",
		"N := $T; @T = N", "var N = $T; func() { @T = N }()", "@R.Set($I)", "@T = <-func() chan typeT { c := make(chan typeT, 1); c <- $T; return c }()",
		"if $B #", "if N := $I; N > 2 # else if $B # else #", "for N := 0; N < 2 && $B; N++ #", "for range $U % 3 #", "for _, N := range list { @R = N; # }",
		"switch $U % 3 { case 0: #; case 1, $U: #; default: # }", "switch { case $B: #; fallthrough; case $B: # }", "func() { defer func() #(); # }()",
		"{ var N any = $T; if v, ok := N.(typeT); ok { @T = v } }", "{ N := &@R; @R = $R; @I = N.I }",
		"@T, @T = $T, $T", "lX, otherX = otherX, lX", "otherX = keep($X)", "tensor.NoGrad(func() #)", "N := $T; later = append(later, func() any { return N }); #",
		"for N := 0; N < 3; N++ { later = append(later, func() any { return N }); if $B { continue }; N += int($U & 1); # }",
		"N: for range 2 { for _, v := range upTo($U) { @I += v; if $B { continue N } else if $B { break N }; # } }",
		"@T = func() (out typeT) { out = $T; for range upTo($U) { defer func() { out = $T }(); if $B { return $T } }; return out }()",
		"{ if $B { goto N }; #; N: @I++ }", "{ c := make(chan typeT, $U&1); select { case c <- $T: @T = <-c; default: # } }",
		"switch N := pick[any]($B, $T, code($I)).(type) { case typeT: @T = N; case error: @S = short(N.Error()); # }",
		"{ N := (&@R).Sum; @R = $R; @I = N($I) }", "for _, N := range slices.Sorted(maps.Keys(mI)) { delete(mI, N); # }",
	)
	parts := strings.Split(g.expand(strings.NewReplacer("NoGrad", "NoGrad", "typeT", zeroes[t], "@T", "@"+t, "$T", "$"+t, "N", fmt.Sprint("v", g.names)).Replace(pattern)), "#")
	for i := range parts[1:] {
		parts[i] += g.block()
	}
	return strings.Join(parts, "")
}

func (g *generator) program(functions int) string {
	text, calls := generatedPrelude, ""
	for f := range functions {
		text += fmt.Sprintf("func f%d() {\n", f) +
			"gI, gF, gB, gS, gU, gR, log = 1, 0.5, true, \"g\", 200, rec{}, nil\nlI, lF, lB, lS, lU := 2, -1.5, false, \"l\", uint8(7)\n" +
			"r, p, list, array := rec{I: 3}, &rec{F: 2, B: true}, []rec{{}, {U: 9}}, [1]rec{{S: \"a\"}}\n" +
			"gX = tensor.Ones()\nlX, otherX, thirdX, later := gX.Add(1), gX.Add(2), gX.Add(3), []func() any{}\n" +
			"held, mX, pX := pair[*tensor.Tensor]{a: gX}, map[string]*tensor.Tensor{\"k\": lX}, &thirdX\n"
		shown := "gI, gF, gB, gS, gU, gR, lI, lF, lB, lS, lU, r, *p, list, array, log, gX.Item(), lX.Item(), otherX.Item(), held.a.Item(), mX[\"k\"].Item(), (*pX).Item()"
		for _, t := range []string{"I", "F", "B", "S", "U"} {
			text += fmt.Sprintf("m%s, p%[1]s := map[string]%s{}, &l%[1]s\n_ = p%[1]s\n", t, zeroes[t])
			shown += ", m" + t
		}
		for range 4 {
			text += g.stmt() + "\n"
		}
		text += fmt.Sprintf("fmt.Println(%d, %s)\nfor _, f := range later { v := f(); if x, ok := v.(*tensor.Tensor); ok { v = x.Item() }; fmt.Println(v) }\n}\n", f, shown)
		calls += fmt.Sprintf("f%d()\n", f)
	}
	return text + "func main() {\n" + calls + "}\n"
}

var seeds = flag.Uint64("seeds", 3, "how many programs to generate")

func TestGeneratedProgramsPrintWhatCompiledGoDoes(t *testing.T) {
	for seed := range *seeds {
		path := filepath.Join(t.TempDir(), "main.go")
		if err := os.WriteFile(path, []byte((&generator{Rand: rand.New(rand.NewPCG(seed, 0))}).program(40)), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) { compareWithGo(t, path) })
	}
}
