package ops_test

// This file reads and replays what test/record_ops.py has recorded from PyTorch. A family's file has
// one statement on each line:
//
//	tolerance DTYPE RTOL ATOL    how far an element may be from PyTorch's
//	case OP                      begins a case of that overload
//	input NAME TYPE ELEMENTS     makes a tensor
//	leaf NAME TYPE ELEMENTS      makes one that collects a gradient
//	call NAMES = OP JSON         applies an op, or "gradients"
//	want LABEL NAME TYPE ELEMENTS
//	type LABEL NAME TYPE         expects only the type, where test/exceptions.py excuses the elements
//
// A case takes the gradient of a weighted sum of the op's results. If there is none, it zeroes the
// results, so that the inputs show which of them share storage.

import (
	"encoding/json"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
)

type tolerance struct{ relative, absolute float64 }

// allows reports whether got is near enough to want. A NaN is near only a NaN.
func (tol tolerance) allows(got, want float64) bool {
	if math.IsNaN(want) || math.IsInf(want, 0) {
		return got == want || math.IsNaN(got) && math.IsNaN(want)
	}
	return math.Abs(got-want) <= tol.absolute+tol.relative*math.Abs(want)
}

type statement struct{ keyword, rest string }

type recordedCase struct {
	op         string
	statements []statement
}

// checksElements reports whether the case holds the op to more than the types of its results.
func (c recordedCase) checksElements() bool {
	for _, s := range c.statements {
		if s.keyword == "type" && strings.HasPrefix(s.rest, "result0 ") {
			return false
		}
	}
	return true
}

type recording struct {
	tolerances map[ir.DType]tolerance
	cases      []recordedCase
}

func readRecording(t *testing.T, path string) recording {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v; run python test/record_ops.py", err)
	}
	r := recording{tolerances: map[ir.DType]tolerance{}}
	for line := range strings.Lines(string(text)) {
		keyword, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch keyword {
		case "", "#":
		case "tolerance":
			fields := strings.Fields(rest)
			limits := parseFloats(fields[1:], ir.Float64)
			r.tolerances[parseDType(fields[0])] = tolerance{relative: limits[0], absolute: limits[1]}
		case "case":
			r.cases = append(r.cases, recordedCase{op: rest})
		default:
			last := &r.cases[len(r.cases)-1]
			last.statements = append(last.statements, statement{keyword: keyword, rest: rest})
		}
	}
	return r
}

// A replay is one case being run.
type replay struct {
	t          *testing.T
	op         string
	tolerances map[ir.DType]tolerance
	tensors    map[string]*dispatch.Handle
}

// run replays a case in the calling goroutine's runtime.
func (r recording) run(t *testing.T, c recordedCase) {
	defer reportPanic(t, c.op)
	p := replay{t: t, op: c.op, tolerances: r.tolerances, tensors: map[string]*dispatch.Handle{}}
	dispatch.Scope(func() {
		for _, s := range c.statements {
			p.execute(s)
		}
	})
}

// reportPanic is deferred, so that one op's failure does not hide the next one's.
func reportPanic(t *testing.T, op string) {
	if failure := recover(); failure != nil {
		t.Errorf("%s: %v", op, failure)
	}
}

func (p replay) execute(s statement) {
	fields := strings.Fields(s.rest)
	switch s.keyword {
	case "input":
		p.tensors[fields[0]] = newTensor(parseType(fields[1]), fields[2:])
	case "leaf":
		p.tensors[fields[0]] = newTensor(parseType(fields[1]), fields[2:]).RequireGrad()
	case "call":
		names, call, _ := strings.Cut(s.rest, "= ")
		op, arguments, _ := strings.Cut(call, " ")
		p.call(strings.Fields(names), op, p.arguments(arguments))
	case "type":
		p.hasType(fields[0], p.tensors[fields[1]], parseType(fields[2]))
	case "want":
		if p.hasType(fields[0], p.tensors[fields[1]], parseType(fields[2])) {
			p.compareElements(fields[0], p.tensors[fields[1]], fields[3:])
		}
	default:
		panic("unknown statement " + s.keyword)
	}
}

func (p replay) call(names []string, op string, args []any) {
	var results []*dispatch.Handle
	if op == "gradients" {
		results = gradients(args)
	} else {
		results = dispatch.Call(op, op, args...)
	}
	if len(results) != len(names) {
		dispatch.Fail(op, "it gave %d results, not %d", len(results), len(names))
	}
	for i, name := range names {
		p.tensors[name] = results[i]
	}
}

// gradients takes a loss, and then its inputs.
func gradients(args []any) []*dispatch.Handle {
	loss := args[0].(*dispatch.Handle)
	if !loss.RequiresGrad("gradients") { // PyTorch's may have a history that gives only zeros
		loss = call("clone", loss).RequireGrad()
	}
	var inputs []*dispatch.Handle
	for _, input := range args[1:] {
		inputs = append(inputs, input.(*dispatch.Handle))
	}
	return dispatch.Gradients(loss, inputs)
}

// arguments decodes a list, or an object of a list "args" and keywords "kw".
func (p replay) arguments(text string) []any {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var decoded any
	if err := decoder.Decode(&decoded); err != nil {
		panic(err)
	}
	object, hasKeywords := decoded.(map[string]any)
	if !hasKeywords {
		return p.argument(decoded).([]any)
	}
	keywords := dispatch.Keywords{}
	for name, value := range object["kw"].(map[string]any) {
		keywords[name] = p.argument(value)
	}
	return append(p.argument(object["args"]).([]any), keywords)
}

// argument undoes Program.argument of test/programs.py.
func (p replay) argument(decoded any) any {
	switch a := decoded.(type) {
	case json.Number:
		return must(strconv.Atoi(a.String()))
	case []any:
		list := make([]any, len(a))
		for i, item := range a {
			list[i] = p.argument(item)
		}
		return list
	case map[string]any:
		switch {
		case a["ref"] != nil:
			return p.tensors[a["ref"].(string)]
		case a["dtype"] != nil:
			return parseDType(a["dtype"].(string))
		case a["float"] != nil:
			return must(strconv.ParseFloat(a["float"].(string), 64))
		}
		return must(strconv.ParseComplex(a["complex"].(string), 128))
	}
	return decoded
}

func (p replay) hasType(label string, x *dispatch.Handle, want ir.Type) bool {
	got := x.Type(label)
	if !got.Equal(want) {
		p.t.Errorf("%s: %s is %v, and PyTorch's is %v", p.op, label, got, want)
	}
	return got.Equal(want)
}

func (p replay) compareElements(label string, x *dispatch.Handle, texts []string) {
	d := x.Type(label).DType
	if !d.Part().IsFloat() {
		got := elements[int64](x)
		for i, want := range parseInts(texts) {
			if got[i] != want {
				p.t.Errorf("%s: element %d of %s is %d, and PyTorch's is %d", p.op, i, label, got[i], want)
				return
			}
		}
		return
	}
	got := elements[float64](x)
	for i, want := range parseFloats(texts, d.Part()) {
		if !p.tolerances[d].allows(got[i], want) {
			p.t.Errorf("%s: element %d of %s is %v, and PyTorch's is %v", p.op, i, label, got[i], want)
			return
		}
	}
}

// call applies an op, and returns its first result.
func call(op string, args ...any) *dispatch.Handle { return dispatch.Call(op, op, args...)[0] }

// elements reads a tensor in row-major order. A complex number gives its two parts.
func elements[T int64 | float64](x *dispatch.Handle) (values []T) {
	x.Read("elements", 16, func(l dispatch.Layout, storage []byte) {
		if l.DType.IsComplex() {
			l = l.Parts()
		}
		values = dispatch.Decode[T](l, storage)
	})
	return values
}

func newTensor(t ir.Type, texts []string) *dispatch.Handle {
	return dispatch.Write("input", t, func(dst []byte) {
		if part := t.DType.Part(); part.IsFloat() {
			ir.Encode(dst, part, 0, 1, parseFloats(texts, part))
		} else {
			ir.Encode(dst, part, 0, 1, parseInts(texts))
		}
	})
}

// parseType reads a type such as f32[2,3].
func parseType(text string) ir.Type {
	name, dims, _ := strings.Cut(text, "[")
	t := ir.Type{DType: parseDType(name)}
	if err := json.Unmarshal([]byte("["+dims), &t.Dims); err != nil {
		panic(err)
	}
	return t
}

func parseDType(name string) ir.DType {
	for d := ir.Bool; d.Valid(); d++ {
		if d.String() == name {
			return d
		}
	}
	panic("unknown dtype " + name)
}

// parseFloats reads elements of d. All but those of Float64 are written as Float32.
func parseFloats(texts []string, d ir.DType) []float64 {
	bits := 32
	if d == ir.Float64 {
		bits = 64
	}
	values := make([]float64, len(texts))
	for i, text := range texts {
		values[i] = must(strconv.ParseFloat(text, bits))
	}
	return values
}

func parseInts(texts []string) []int64 {
	values := make([]int64, len(texts))
	for i, text := range texts {
		values[i] = must(strconv.ParseInt(text, 10, 64))
	}
	return values
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
