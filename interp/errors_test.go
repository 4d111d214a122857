package interp

import (
	"context"
	"strings"
	"testing"
)

func TestErrorsAreShortAndKeepVariables(t *testing.T) {
	for text, want := range map[string]string{
		"n++\nx = x.MatMul(tensor.Ones(128, 10))": "[2]:2: MatMul: inner sizes differ: f32[32,64] × f32[128,10]\n    x = x.MatMul(tensor.Ones(128, 10))",
		"n++\nx = (x,":      "[2]:2:7: syntax error: unexpected comma, expected )\n    x = (x,\n          ^",
		"n++\nx = 1":        "[2]:2:5: cannot use 1 (untyped int constant) as *tensor.Tensor value in assignment\n    x = 1\n        ^",
		"%mode\nx = fail()": "[1]:3: panic: no data\n    func fail() *tensor.Tensor { panic(\"no data\") }\n  from [2]:2: x = fail()",
		"\nx = tensor.Ones(1<<17, 1<<17)": "[2]:2: out of HBM on tpu:0 (emulated v6e): f32[131072,131072] needs 64.0 GiB, and 32.0 GiB of 32.0 GiB are free\n" +
			"    x = tensor.Ones(1<<17, 1<<17)\n  x  16.0 KiB  f32[32,64]  made at [1]:1",
		"\nx := tensor.Ones(1 << 30)": "[2]:2: out of host memory for f32[1073741824]: it needs 4.0 GiB, and 1.0 GiB of the 1.0 GiB budget are free\n" +
			"    x := tensor.Ones(1 << 30)\nThis machine is full, not the chip. The dry backend (%backend dry) plans HBM without computing.\n" +
			"  x  16.0 KiB  f32[32,64]  made at [1]:1",
		"%mode turbo": `[2]:1: %mode: "turbo" is not a mode; choose strict, debug or fuse`,
	} {
		inEachMode(t, func(n *notebook) {
			n.run("x := tensor.Ones(32, 64)\nn := 7\nfunc fail() *tensor.Tensor { panic(\"no data\") }")
			if err := n.try(text); err == nil || err.Error() != want {
				n.t.Errorf("got\n%v\nwant\n%s", err, want)
			}
			n.want("x.Sum().Item() == 2048 && n >= 7", "true")
		}, "hostmem", "1GiB")
	}
}

func TestAFusedOpThatDoesNotFitNamesItsOwnLine(t *testing.T) {
	n := open(t, "mode", "fuse", "capacity", "1MiB")
	n.run("x := tensor.Ones(1024, 1)")
	n.wantError("kept := x.Add(1)\ntotal := x.MatMul(x.T()).\n\tSum()\nother := 1", "[2]:2: out of HBM", "f32[1024,1024]")
	n.want("kept.Max().Item()", "2")
	n.wantError("total", "[2]:2: out of HBM", "from [4]:1")
	n.want("%capacity auto\ntotal.Item()", "1.048576e+06")
}

func TestRefusals(t *testing.T) {
	n := open(t)
	for text, want := range map[string]string{
		"fmt.Println(“hi”)":                "“ is a curly quote",
		"}":                                "[",
		"if true {":                        "syntax error",
		"x := 1\nimport \"example.com/x\"": ":2:8: cannot import",
		strings.Repeat("(", 300):           "nest deeper than the limit of 200",
		strings.Repeat("1+", 1<<20):        "larger than the limit of 1.0 MiB",
		"make([]float64, 1<<40)":           "out of host memory: make needs 8.0 TiB",
		"var p *int\n*p":                   "nil pointer dereference",
		"%nothing":                         "%help lists them",
		"%hbm --xml":                       "the form is %hbm [--json]",
		"%capacity lots":                   `"lots" is not a size`,
		"%layout f32":                      "not a shape",
		"%inspect a:b":                     "not an address",
	} {
		n.wantError(text, want)
	}
}

func TestLastValues(t *testing.T) {
	n := open(t)
	for text, want := range map[string]string{
		"1 + 2":                                "3",
		`"a" + "b"`:                            `"ab"`,
		"1 + 2;":                               "",
		`fmt.Println("x")`:                     "x\n",
		`strconv.Atoi("12")`:                   "12",
		`strings.Cut("a=b", "=")`:              `"a", "b", true`,
		"nil":                                  "",
		"tensor.Ones(2)":                       "f32[2] [1 1]",
		"\ufeffx :=\u00a0\"\u00a0\"\r\nlen(x)": "2",
		"s := `\n%mode`\ns":                    `"\n%mode"`,
		"%mode eager // a synonym\n%mode":      "strict\n",
		"type c int\nfunc (c) String() string { return \"C\" }\nc(1)": "C",
	} {
		n.want(text, want)
	}
}

// An interrupter cancels a cell as soon as it prints.
type interrupter struct {
	*notebook
	cancel func()
}

func (i interrupter) Stream(string, string) { i.cancel() }

func TestInterrupt(t *testing.T) {
	n := open(t, "mode", "fuse")
	n.run("x, steps := tensor.Ones(2), 0\nvar mu sync.Mutex\nblock := make(chan int)\nnext := func() int { steps++; return steps }")
	for _, text := range []string{
		"for {}",
		"time.Sleep(time.Hour)",
		"for { x = x.Mul(1) }",
		"mu.Lock(); defer mu.Unlock(); for { func() { defer func() { recover() }(); for {} }() }",
		"late := <-block",
	} {
		ctx, cancel := context.WithCancel(context.Background())
		err := n.Execute(ctx, "[9]", "fmt.Println(); "+text+"; steps = 100", interrupter{n, cancel})
		if cancel(); err == nil || err.Kind != "Interrupted" {
			t.Errorf("%s: %v", text, err)
		}
	}
	n.want("close(block); time.Sleep(10 * time.Millisecond)\nfmt.Sprint(next(), mu.TryLock(), x.Sum().Item())", `"1 true 2"`)
	n.wantError("late", "undefined: late")
}

func TestCompletion(t *testing.T) {
	n := open(t)
	n.run("weights := tensor.Ones(2)\ndata := struct{ Rows int }{}")
	for text, want := range map[string]string{
		"x := wei":                "weights",
		"f(1, weights.Mul(2).Log": "Log LogSoftmax",
		"tensor.Ran":              "Rand Randn",
		"data.R":                  "ReadCSV Rows",
		"%m":                      "%mode",
		"%precision hi":           "high highest",
		"nothing.":                "",
		"(.":                      "",
	} {
		if matches, _ := n.Complete(text); texts(matches) != want {
			t.Errorf("%q gives %q", text, matches)
		}
	}
}

func texts(matches []Match) string {
	var all []string
	for _, m := range matches {
		all = append(all, m.Text)
	}
	return strings.Join(all, " ")
}
