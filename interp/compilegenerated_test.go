package interp

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// generatedState is what every generated function may read and write.
const generatedState = `
type cell struct { k int; w T; next *cell }
type scaler interface{ scale(T) T }
func (c cell) scale(x T) T { return x.Mul(c.k%3 + 1) }
n, on, ks, table := 1, true, []int{1, 2, 3}, map[int]int{0: 1}
var grid [2][2]int
head := &cell{1, tensor.Ones(3), &cell{k: 2, w: tensor.Arange(3.0)}}
var through scaler = head.next
act := T.Tanh
get, bump := func() (func() int, func()) { own := 0; return func() int { return own }, func() { own++ } }()
queue := make(chan int, 1000)
draws := rand.New(rand.NewSource(1))
drop, total := nn.NewDropout(0.25), tensor.Zeros(3)
p := tensor.Ones(3).RequireGrad()
opt := optim.NewSGD([]T{p}, 0.125)
func show(y T) { fmt.Println(y.Float32s(), n, on, ks, table, grid, head.k, head.w.Float32s(), get(), len(queue), total.Float32s(), p.Float32s()) }`

// A functionWriter makes random statements about a tensor x and that state. In its templates # stands
// for a small constant, $ for an integer expression, and @ for more statements.
type functionWriter struct {
	*rand.Rand
	statements []string
}

var (
	integerReads = []string{
		"n", "ks[#%len(ks)]", "len(ks)", "table[#]", "len(table)", "grid[#%2][1]", "head.k", "head.next.k", "get()", "slices.Max(ks)", "#",
	}
	pureStatements = []string{
		"x = x.Add($)", "x = x.Mul($%3 - 1).Add(0.5)", "x = act(x)", "x = x.Mul(head.w)", "x = x.Sub(head.next.w)", "x = through.scale(x)",
		"x = x.Add(tensor.From(ks).Sum())", "x = drop.Forward(x)", "x = x.Add(tensor.Rand(3))", "total.AddInPlace(x)",
		"p.Mul(x).Sum().Backward()", "opt.Step(); opt.ZeroGrad()", "x = x.Add(p.Detach())",
		"{ own := append([]int{$}, ks...); own[1] = $; x = x.Add(own[#%2]) }",
		"if $%2 == 0 { @ } else { @ }", "if on { @ }", "for range $ % 3 { @ }", "switch $ % 3 { case 0: @; case 1: return []T{x} }",
		"func() { defer func() { x = x.Neg() }(); x = x.Add($) }()",
	}
	stateChanges = []string{
		"n++", "n = $ % 7", "on = !on", "ks[#%len(ks)] = $ % 7", "ks = append(ks, #)", "slices.Reverse(ks)", "table[#] = $ % 7", "delete(table, #)",
		"grid[#%2][1]++", "head.k++", "head.next.k = #", "head.w = head.w.Neg()", "head.next = &cell{k: #, w: tensor.Rand(3)}", "through = head.next",
		"act = []func(T) T{T.Sin, T.Cos}[$%2]", "bump()", "drop.P = 0.125 * #", "nn.Eval(drop)", "nn.Train(drop)", "opt.LR = 0.125 * #",
	}
	otherEffects = []string{
		"queue <- $", "select { case k := <-queue: x = x.Add(k); default: }", "x = x.Add(draws.Intn(5))", "fmt.Println($)", "head.w = x.Tanh()",
		"{ var wg sync.WaitGroup; parts := make([]T, 2); for i := range parts { wg.Go(func() { parts[i] = x.Add(i + $) }) }; wg.Wait(); x = parts[0].Mul(parts[1]).Tanh() }",
		"{ done := make(chan bool); go func() { total.AddInPlace($); close(done) }(); <-done }",
	}
)

func (w functionWriter) pick(templates []string, depth int) string {
	template := templates[w.IntN(len(templates))]
	if depth > 2 && strings.Contains(template, "@") {
		return w.pick(templates, depth)
	}
	var text strings.Builder
	for _, r := range template {
		switch r {
		case '#':
			fmt.Fprint(&text, w.IntN(4))
		case '$':
			text.WriteString(w.pick(integerReads, depth))
		case '@':
			text.WriteString(w.pick(w.statements, depth+1) + "; " + w.pick(w.statements, depth+1))
		default:
			text.WriteRune(r)
		}
	}
	return text.String()
}

// For more, run go test ./interp -run GeneratedFunctions -seeds 100.
func TestGeneratedFunctionsAgreeWhenCompiled(t *testing.T) {
	for seed := range 8 * *seeds {
		w := functionWriter{Rand: rand.New(rand.NewPCG(seed, 17)), statements: pureStatements}
		// Half have no effect. In the rest, an effect is often on a path that only some calls take.
		pure := seed%2 == 0
		for i := 0; !pure && i < 3; i++ {
			effect := w.pick([][]string{stateChanges, otherEffects}[w.IntN(2)], 0)
			w.statements = append([]string{effect, "if $%3 == 0 { " + effect + " }"}, w.statements...)
		}
		function := "f := wrap(func(in []T) []T {\nx := in[0]\n"
		for range 7 {
			function += w.pick(w.statements, 0) + "\n"
		}
		function += "return []T{x}\n})"
		var calls string
		for range 8 {
			calls += fmt.Sprintf("for range %d { show(f(tensor.Rand(3))[0]) }\n", 1+w.IntN(4))
			calls += w.pick(stateChanges, 0) + "\n" + w.pick(stateChanges, 0) + "\n"
		}
		warnings := bothWays(t, []string{"strict", "fuse"}[seed/2%2], generatedState, function, calls)
		if pure && strings.Contains(warnings, "graph break") {
			t.Errorf("seed %d has no effect, and warned %q\n%s", seed, warnings, function)
		}
	}
}
