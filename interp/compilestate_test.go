package interp

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
)

// These two declare wrap, through which a test's program passes the function under test.
const (
	wrapPlainly = `type T = *tensor.Tensor
		func wrap(f func([]T) []T) func(...T) []T { return func(in ...T) []T { return f(in) } }
		tensor.Seed(1)`
	wrapCompiled = `type T = *tensor.Tensor
		func wrap(f func([]T) []T) func(...T) []T { return tensor.Compile(f).Call }
		tensor.Seed(1)`
)

// bothWays runs cells with a plain function and with a compiled one, and returns what the second warned.
func bothWays(t *testing.T, mode string, cells ...string) (warnings string) {
	t.Helper()
	var printed [2]string
	for i, prelude := range []string{wrapPlainly, wrapCompiled} {
		n := open(t, "mode", mode)
		n.run(prelude)
		for _, cell := range cells {
			n.run(cell)
			printed[i] += n.stdout.String()
			warnings += n.stderr.String()
		}
		n.Close()
	}
	if printed[0] != printed[1] || printed[0] == "" {
		t.Errorf("compiled, it prints\n%s\nand plainly\n%s\nfrom\n%s", printed[1], printed[0], strings.Join(cells, "\n\n"))
	}
	return warnings
}

// A stateCase is a function of x, and a change that is made between its calls.
type stateCase struct{ setup, body, change string }

func (c stateCase) run(t *testing.T) (warnings string) {
	t.Helper()
	return bothWays(t, "fuse", c.setup+"\nf := wrap(func(in []T) []T {\nx := in[0]\n"+c.body+"\nreturn []T{x}\n})", `
		for i := range 9 {
			if i == 3 || i == 6 { `+c.change+` }
			fmt.Println(f(tensor.Arange(4).Cast(tensor.Float32).Add(i))[0].Float32s())
		}`)
}

// None of these has an effect, so each stays one graph.
var readsOfState = map[string]stateCase{
	"a variable":             {"k := 2.0", "x = x.Mul(k)", "k++"},
	"a captured local":       {"get, set := func() (func() int, func(int)) { k := 1; return func() int { return k }, func(n int) { k = n } }()", "x = x.Mul(get())", "set(i)"},
	"a chain of pointers":    {"type node struct { next *node; k int }\nhead := &node{next: &node{k: 1}}", "x = x.Mul(head.next.k)", "head.next.k++"},
	"a replaced link":        {"type node struct { next *node; k int }\nhead := &node{next: &node{k: 1}}", "x = x.Mul(head.next.k)", "head.next = &node{k: i}"},
	"a tensor in a field":    {"m := &struct{ W T }{tensor.Ones(4)}", "x = x.Mul(m.W)", "m.W = m.W.Add(1)"},
	"an element":             {"ks := []float64{1, 2}", "x = x.Mul(ks[1])", "ks[1]++"},
	"an array":               {"ks := &[2000]int{}", "x = x.Add(ks[1500])", "ks[1500]++"},
	"a copied array":         {"var ks [3]int", "for _, k := range ks { x = x.Add(k) }", "ks[2]++"},
	"a slice's length":       {"ks := make([]int, 1, 9)", "x = x.Mul(len(ks))", "ks = append(ks, 1)"},
	"a slice as an array":    {"ks := []int{1, 2}", "x = x.Mul([2]int(ks)[1])", "ks[1]++"},
	"bytes as a string":      {`b := []byte("1")`, "k, _ := strconv.Atoi(string(b)); x = x.Mul(k)", "b[0]++"},
	"a map's value":          {`m := map[string]float64{"k": 1}`, `x = x.Mul(m["k"])`, `m["k"]++`},
	"a map's miss":           {`m := map[int]T{}`, "if w, ok := m[6]; ok { x = x.Mul(w) }", "m[i] = tensor.Full(2.0)"},
	"a map's length":         {`m := map[int]bool{}`, "x = x.Mul(len(m))", "m[i] = true"},
	"a map's entries":        {`m := map[int]int{0: 1}`, "k := 0; for a, b := range m { k += a * b }; x = x.Mul(k)", "clear(m); m[i] = 2"},
	"a deleted key":          {`m := map[int]int{3: 2, 6: 3}`, "x = x.Mul(m[3] + m[6])", "delete(m, i)"},
	"an appended copy":       {"ks := []int{1}", "x = x.Mul(append(ks, 2)[0])", "ks[0]++"},
	"a spread slice":         {"ks := []int{1}", "x = x.Mul(append([]int{5}, ks...)[1])", "ks[0]++"},
	"copy":                   {"ks := []int{1}", "own := make([]int, 1); copy(own, ks); x = x.Mul(own[0])", "ks[0]++"},
	"a package's variable":   {"was := os.Args", "x = x.Mul(len(os.Args) - len(was))", `if i == 3 { os.Args = append(slices.Clone(was), "") } else { os.Args = was }`},
	"an interface":           {"var k any = 1", "x = x.Mul(k)", "k = 0.5 * float64(i)"},
	"a function variable":    {"act := (*tensor.Tensor).Sin", "x = act(x)", "act = []func(T) T{3: T.Cos, 6: T.Neg}[i]"},
	"a value receiver":       {"type S struct{ k int }\nfunc (s S) Forward(x T) T { return x.Mul(s.k) }\ns := &S{1}\nnet := nn.Sequential{s}", "x = net.Forward(x)", "s.k++"},
	"an embedded pointer":    {"type S struct{ *nn.Linear }\ns := &S{nn.NewLinear(4, 4)}\nvar m nn.Module = s", "x = m.Forward(x)", "s.Linear = nn.NewLinear(4, 4)"},
	"a method value":         {"d := nn.NewLayerNorm(4)\nforward := d.Forward", "x = forward(x)", "d.Eps++"},
	"a layer of a sequence":  {"net := nn.Sequential{nn.ReLU{}}", "x = net.Forward(x)", "net[0] = nn.NewLinear(4, 4)"},
	"a pool by pointer":      {"p := &nn.MaxPool2d{Size: 1}\nnet := nn.Sequential{p}", "x = net.Forward(x.Reshape(1, 2, 2))", "p.Size = 3 - p.Size"},
	"a shape":                {"shape := []int{1, 4}", "x = x.Reshape(shape...).Sum(0)", "shape[0], shape[1] = shape[1], shape[0]"},
	"data for From":          {"rows := [][]float32{{1, 2, 3, 4}}", "x = x.Mul(tensor.From(rows))", "rows[0][2]++"},
	"keywords":               {`kw := tensor.Kw{"alpha": 1}`, `x = tensor.Call("add.Tensor", x, x, kw)[0]`, `kw["alpha"] = i`},
	"a list of tensors":      {"ws := []T{tensor.Ones(4)}", "x = x.Mul(tensor.Cat(0, ws...))", "ws[0] = ws[0].Add(1)"},
	"a model's parameters":   {"m := &struct{ A, B T; steps int }{A: tensor.Ones(4).RequireGrad()}", "for _, p := range nn.Parameters(m) { x = x.Add(p) }", "m.B = tensor.Full(float64(i)).RequireGrad()"},
	"what is a parameter":    {"m := []T{tensor.Ones(4)}", "x = x.Mul(len(nn.Parameters(m)))", "if i == 3 { m[0].RequireGrad() } else { m[0].Freeze() }"},
	"the returned slice":     {"out := []T{tensor.Ones(1)}", "if x != nil { return out }", "out[0] = out[0].Add(1)"},
	"what Sprint reads":      {"p := &struct{ k int }{1}", "x = x.Mul(len(fmt.Sprint(p)))", "p.k *= 10"},
	"a builder's text":       {"var b strings.Builder", "x = x.Mul(b.Len())", `b.WriteString("ab")`},
	"a deferred call":        {"k := 1", "func() { defer func() { x = x.Mul(k) }() }()", "k++"},
	"a kernel's gradient":    {"k := 1", "x = tensor.Gradients(tensor.Kernel{Grid: []int{1}, In: []tensor.Block{{}}, Out: []tensor.Output{{Shape: []int{4}}},\nBody: func(s tensor.Step) { s.Out[0].CopyInPlace(s.In[0]) }, Grad: func(_, _, g []T) []T { return []T{g[0].Mul(k)} }}.Call(func() T { x = x.Clone().RequireGrad(); return x }())[0].Sum(), x)[0].Detach()", "k++"},
	"data of its own":        {"k := 1", "own := map[int][]int{}; own[0] = append(own[0], 3, k); sort.Ints(own[0]); s := x.Shape(); s[0] = -1; in[0] = nil; x = x.Reshape(s...).Mul(own[0][1])", "k += 2"},
	"a generator of its own": {"seed := int64(1)", "r := rand.New(rand.NewSource(seed)); x = x.Mul(r.Float64()).Add(r.Intn(9))", "seed++"},
	"a cache filled once":    {"masks, n := map[int]T{}, 1", "if masks[n] == nil { masks[n] = tensor.Full(float64(n)) }; x = x.Mul(masks[n])", "n++"},
	"a flag put back":        {"on, k := false, 1\nfunc scale(x T) T { if on { return x.Mul(k) }; return x }", "on = true; x = scale(x); on = false", "k++"},
	"a mode that it sets":    {"d := nn.NewDropout(0.5)", "nn.Train(d); x = d.Forward(x)", "nn.Eval(d)"},
}

func TestCompileFollowsTheGoStateThatItReads(t *testing.T) {
	for name, c := range readsOfState {
		t.Run(name, func(t *testing.T) {
			if warnings := c.run(t); warnings != "" {
				t.Errorf("it warned %q", warnings)
			}
		})
	}
}

const optimiser = "p := tensor.Ones(4).RequireGrad()\nopt := optim.NewSGD([]T{p}, 1)\nfunc descend() { opt.ZeroGrad(); p.Sum().Backward(); opt.Step() }"

var effects = map[string]stateCase{
	"a counter":               {"calls := 0", "calls++", "fmt.Println(calls)"},
	"a closure's counter":     {"next := func() func() int { n := 0; return func() int { n++; return n } }()", "x = x.Mul(next())", ""},
	"a tensor in a field":     {"r := &struct{ H T }{tensor.Zeros(4)}", "r.H = r.H.Add(x); x = r.H", ""},
	"a log":                   {"var seen []T", "seen = append(seen, x)", "fmt.Println(len(seen))"},
	"spare capacity":          {"ks := make([]int, 2)", "_ = append(ks[:1], ks[1]+1)", "fmt.Println(ks)"},
	"copy":                    {"ks := []int{1, 2, 3, 4}", "copy(ks, ks[1:])", "fmt.Println(ks)"},
	"a map":                   {"m := map[int]int{}", "m[len(m)] = 1", "fmt.Println(m)"},
	"delete":                  {"m := map[int]int{}", "delete(m, 1)", "fmt.Println(m); m[1] = 1"},
	"a channel":               {"c := make(chan int, 9)", "c <- 1", "fmt.Println(len(c))"},
	"a goroutine":             {"", "done := make(chan T); go func() { done <- x.Neg() }(); x = <-done", ""},
	"printing":                {"", `fmt.Println("called")`, ""},
	"printing by value":       {"say := fmt.Println", `say("called")`, ""},
	"deferred printing":       {"", `defer fmt.Println("called")`, ""},
	"printing to a writer":    {"var w io.Writer = os.Stdout", `w.Write([]byte("called"))`, ""},
	"a promoted method":       {"var w io.Writer = struct{ *os.File }{os.Stdout}", `w.Write([]byte("called"))`, ""},
	"a compiled callback":     {"var b strings.Builder\nb.WriteString(\"a\")", `tensor.NoGrad(b.Reset); b.WriteString(strings.Repeat("a", 2))`, `fmt.Println(b.String()); b.WriteString("b")`},
	"a builder":               {"var b strings.Builder", `fmt.Fprint(&b, "a")`, "fmt.Println(b.String())"},
	"a generator":             {"r := rand.New(rand.NewSource(1))", "x = x.Mul(r.Float64())", ""},
	"the clock":               {"start := time.Now()", "if time.Now().After(start) { x = x.Neg() }", "start = start.Add(time.Hour)"},
	"an atomic":               {"var n atomic.Int64", "x = x.Mul(n.Add(1))", ""},
	"sorting":                 {"ks, up := []int{2, 1}, true", "sort.Slice(ks, func(a, b int) bool { return ks[a] < ks[b] == up }); x = x.Mul(ks[0]); slices.Reverse(ks); ks[0]++", "up = !up"},
	"two learning rates":      {optimiser, "opt.LR = 2; descend(); opt.LR = 1; descend(); x = p.Detach().Clone()", ""},
	"a scheduled rate":        {optimiser + "\nopt.Schedule = optim.Linear(9, 0)", "descend(); x = x.Mul(opt.Rate())", ""},
	"an optimiser of its own": {optimiser, "o := optim.NewAdam([]T{p}, 0.1); o.ZeroGrad(); p.Mul(x).Sum().Backward(); o.Step(); x = p.Detach().Clone()", ""},
}

func TestCompileKeepsAFunctionsEffects(t *testing.T) {
	for name, c := range effects {
		t.Run(name, func(t *testing.T) {
			c.run(t)
		})
	}
}

func TestAGraphBreakNamesItsLineAndItsCause(t *testing.T) {
	for body, cause := range map[string]string{
		"calls++":                  "it changes Go data that outlives the call",
		"fmt.Println()":            "it calls fmt.Println",
		"_ = rand.Int()":           "it calls rand.Int",
		"go func() {}()":           "it starts a goroutine",
		"_ = len(make(chan int))":  "it uses a channel",
		"new(sync.Mutex).Lock()":   "it calls sync.Lock",
		"fmt.Fprint(os.Stdout, 1)": "it gives compiled code a *os.File",
	} {
		n := open(t)
		n.run("calls := 0\nf := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {\n" + body + "\nreturn nil\n})\nfor range 20 { f.Call() }")
		if got := n.stderr.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "[1]:3: graph break: "+cause) {
			t.Errorf("%s: it warned %q", body, got)
		}
		n.Close()
	}
}

// ran reports whether a cell that makes one compiled call, with one result, has run the function.
func (n *notebook) ran(call string) bool {
	before := dispatch.Current().HandlesMade()
	n.run(call + ";")
	return dispatch.Current().HandlesMade()-before > 1
}

func TestATrainingStepInACellIsTracedOnce(t *testing.T) {
	n := open(t, "mode", "strict")
	n.run(`type T = *tensor.Tensor
		type Block struct { Inner *nn.TransformerBlock; Gain float64 }
		func (b Block) Forward(x T) T { return b.Inner.Forward(x).Mul(b.Gain / math.Sqrt(float64(x.Size(-1)))) }
		type Net struct { Blocks []Block; Named map[string]nn.Module; Losses []float64 }
		func (m *Net) Forward(x T) T {
			for _, b := range m.Blocks { x = tensor.Checkpoint(b.Forward, x) }
			for _, name := range slices.Sorted(maps.Keys(m.Named)) { x = m.Named[name].Forward(x) }
			return x.Reshape(append(x.Shape()[:1], -1)...)
		}
		net := &Net{Blocks: []Block{{nn.NewTransformerBlock(8, 2, 16), 1}}, Named: map[string]nn.Module{"a": nn.NewBatchNorm(4), "b": nn.Sequential{nn.NewDropout(0.1), nn.GELU{}}}}
		adam := optim.NewAdamW(nn.Parameters(net), 0.01)
		adam.Schedule = optim.Warmup(2, func(step int) float64 { return 1 / float64(1+step+len(net.Losses)) })
		var opt optim.Optimizer = adam
		x := tensor.Randn(3, 4, 8)
		step := tensor.Compile(func(in []T) []T {
			opt.ZeroGrad()
			var loss T
			for batch := range data.Batches(2, in[0], nil) {
				tensor.Autocast(tensor.BFloat16, func() { loss = net.Forward(batch).Square().Mean() })
				loss.Backward()
			}
			optim.ClipNorm(nn.Parameters(net), 1)
			opt.Step()
			return []T{loss}
		})`)
	var runs []bool
	for _, between := range []string{"", "", "adam.LR /= 2", "net.Losses = append(net.Losses, 1)", "nn.Eval(net)", "", "nn.Train(net)", "net.Blocks[0].Gain = 2", ""} {
		n.run(between)
		runs = append(runs, n.ran("step.Call(x)"))
		if n.stderr.Len() > 0 {
			t.Errorf("it warned %q", n.stderr.String())
		}
	}
	if got := fmt.Sprint(runs); got != "[true false false false true false false true false]" {
		t.Errorf("the calls that ran the function are %s", got)
	}
}

func TestTracesInCellsKeepNoReplacedModel(t *testing.T) {
	const weight = 1 << 20
	for name, replace := range map[string]string{
		"variables": "net = build(); opt = optim.NewAdam(nn.Parameters(net), 0.1)",
		"declared":  "net := build()\nopt := optim.NewAdam(nn.Parameters(net), 0.1)",
		"an entry":  `net["only"] = nn.NewLinear(512, 512); *opt = *optim.NewAdam(nn.Parameters(net), 0.1)`,
	} {
		n := open(t, "mode", "fuse")
		n.run(`func build() map[string]*nn.Linear { return map[string]*nn.Linear{"only": nn.NewLinear(512, 512)} }
			net := build()
			opt := optim.NewAdam(nn.Parameters(net), 0.1)
			step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
				net["only"].Forward(in[0]).Sum().Backward()
				opt.Step()
				opt.ZeroGrad()
				return nil
			})
			for batch := 1; batch < 4; batch++ { step.Call(tensor.Ones(batch, 512)) }`)
		n.run(replace)
		if live := profiler.HBMAfterGC().LiveBytes; live < weight || live >= 2*weight {
			t.Errorf("%s: %d bytes are live, and the new weight has %d", name, live, weight)
		}
		n.Close()
	}
}
