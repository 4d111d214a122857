package interp

import (
	"testing"
)

func TestErrorsAreShortAndKeepVariables(t *testing.T) {
	for text, want := range map[string]string{
		"n++\nx = x.MatMul(tensor.Ones(128, 10))": "[2]:2: MatMul: inner sizes differ: f32[32,64] × f32[128,10]\n    x = x.MatMul(tensor.Ones(128, 10))",
		"n++\nx = (x,":      "[2]:2:7: syntax error: unexpected comma, expected )\n    x = (x,\n          ^",
		"n++\nx = 1":        "[2]:2:5: cannot use 1 (untyped int constant) as *tensor.Tensor value in assignment\n    x = 1\n        ^",
		"%mode\nx = fail()": "[1]:3: panic: no data\n    func fail() *tensor.Tensor { panic(\"no data\") }\n  from [2]:2: x = fail()",
		"\nx = tensor.Ones(1<<17, 1<<17)": "[2]:2: out of HBM on tpu:0 (emulated v6e): f32[131072,131072] needs 64.0 GiB, and 31.2 GiB of 31.2 GiB are free\n" +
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
		"x := 1\nimport \"example.com/x\"": ":2:8: cannot import",
		"var p *int\n*p":                   "nil pointer dereference",
		"%nothing":                         "%help lists them",
		"%hbm --xml":                       "the form is %hbm [peak | timeline] [--json]",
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

func TestCompileErrors(t *testing.T) {
	n := open(t)
	n.run("weights := tensor.Ones(2)\ntype config struct{ Steps int }")
	for text, want := range map[string]string{
		"wegihts.Sum()":                ":1:1: undefined: wegihts; did you mean weights?",
		"weights.Summ()":               "has no field or method Summ); did you mean Sum?",
		"tensor.Zeroes(2)":             ":1:8: undefined: tensor.Zeroes; did you mean Zeros?",
		"config{Step: 1}":              "unknown field Step in struct literal of type config; did you mean Steps?",
		"func f(total int) { totl++ }": "did you mean total?",
		"Println(1)":                   "did you mean fmt.Println?",
		"var s strng":                  "did you mean string?",
		"template.New(\"\")":           `did you mean to import "html/template" or "text/template"?`,
		"func f()":                     ":1:6: missing function body",
		"x := 1 2":                     ":1:8: syntax error: unexpected 2 at end of statement",
		"if true {":                    "syntax error: unexpected end of cell, expected }",
		"s := \"世界\"; s = 1":           "\n    s := \"世界\"; s = 1\n                     ^",
		"3 – 1":                        "– is a typographic dash",
		"1 << 70":                      "cannot show 1180591620717411303424, which overflows int",
		"func f() int { return 1, 2 }": "too many return values\n\thave (number, number)\n\twant (int)\n    func f()",
	} {
		n.wantError(text, want)
	}
}

func TestAPanicShowsTheUsersFrames(t *testing.T) {
	n := open(t)
	n.run("type byName []string\nfunc (b byName) Less(i, j int) bool {\n\treturn b[i] < b[j+5]\n}")
	n.run("func order[T any](all []T, less func(i, j int) bool) {\n\tdefer func() {}()\n\tsort.Slice(all, less)\n}")
	const want = `[1]:3: panic: runtime error: index out of range [5] with length 2
    return b[i] < b[j+5]
  from [2]:3: sort.Slice(all, less)
  from [3]:3: order(names, names.Less)
  from [3]:2: for range slices.Values(names) {`
	if err := n.try("names := byName{\"b\", \"a\"}\nfor range slices.Values(names) {\n\torder(names, names.Less)\n}"); err == nil || err.Error() != want {
		t.Errorf("got\n%v", err)
	}
	// The user's own mistake with reflection is not taken for the interpreter's.
	n.wantError("reflect.ValueOf(nil).Field(0)", "reflect: call of reflect.Value.Field on zero Value")
	n.want("logger := log.New(os.Stdout, \"> \", log.Lshortfile|log.Lmsgprefix)\nlogger.Print(1)", "[5]:2: > 1\n")
}
