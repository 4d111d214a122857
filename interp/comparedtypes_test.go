package interp

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

func valuesOf(r profiler.Comparison) (values []string) {
	for _, v := range r.Runs {
		values = append(values, v.Value+v.Error)
	}
	return values
}

// 1 + 2⁻¹⁰ rounds to 1 in bf16, and is exact in f16.
func TestDriftBetweenDTypes(t *testing.T) {
	n := open(t, "precision", "highest")
	n.run("a, unused := tensor.Full(1+1.0/1024, 1, 1), tensor.Rand(3)")
	const code = "product := a.MatMul(tensor.Full(4.0, 1, 1)).MatMul(tensor.From([][]float64{{1}}))\nfmt.Println(product.DType())"
	drift := tensorinfo.Drift{Compared: 1, Different: 1, Worst: "product", MaxAbs: 4.0 / 1024, MaxRelative: 1.0 / 1025}
	for magic, want := range map[string][]string{
		"dtype":                  {"f32", "bf16", "f16"},
		"dtype BFloat16":         {"f32", "bf16"},
		"dtype bf16 f64 float16": {"f64", "f32", "bf16", "f16"},
		"autocast":               {"off", "bf16", "f16"},
		"autocast on off":        {"off", "bf16"},
	} {
		r, printed, failure := reported[profiler.Comparison](n, "%%compare "+magic, code)
		if failure != nil || !slices.Equal(valuesOf(r), want) || r.Reference != want[0] || printed != "f32\n" {
			t.Fatalf("%s: %v, %q, %+v", magic, failure, printed, r)
		}
		for _, v := range r.Runs {
			if v.Value == "bf16" && v.Drift != drift || v.Value != "bf16" && v.Drift != (tensorinfo.Drift{Compared: 1}) {
				t.Errorf("%s: %s has %+v", magic, v.Value, v.Drift)
			}
		}
		n.want("fmt.Print(a.DType(), a.Item()*1024, a.MatMul(tensor.Ones(1, 1)).DType());", "f32 1025 f32")
	}
	n.wantError("%%compare dtype f32\na", "two or more values")
	n.wantError("%%compare dtype s32\na", `"s32" is not a dtype`)
	n.wantError("%%compare autocast f32\na", "choose off, bf16 or f16")
}

// The judge is a session that runs the cell once.
func TestComparingDTypesLeavesTheRunThatIsAsWritten(t *testing.T) {
	for name, start := range map[string]string{
		"a new optimiser":  "",
		"one that has run": "step(); step()",
		"a bf16 model":     "nn.Cast(net, tensor.BFloat16); x = x.Cast(tensor.BFloat16); step()",
		"a compiled step":  compiledStep + "f.Call(x); f.Call(x)\nfunc step2() float64 { return f.Call(x)[0].Item() }",
	} {
		code := "loss := step()"
		if name == "a compiled step" {
			code = "loss := step2()"
		}
		left := func(t *testing.T, magic string) (string, profiler.Comparison) {
			n := open(t, "mode", "fuse")
			n.run(learner + start)
			r, _, failure := reported[profiler.Comparison](n, magic, code)
			return n.run("fmt.Println(loss, step(), x.DType(), nn.Parameters(net)[0].Sum());") + fmt.Sprint(failure, profiler.HBMAfterGC().LiveBytes, listed()), r
		}
		var want string
		t.Run(name, func(t *testing.T) { want, _ = left(t, "%%time") })
		for _, setting := range []string{"dtype", "autocast"} {
			t.Run(name+"/"+setting, func(t *testing.T) {
				got, r := left(t, "%%compare "+setting+" bf16")
				if got != want || len(r.Runs) != 2 || r.Runs[0].Error+r.Runs[1].Error != "" {
					t.Errorf("it leaves\n%s\nwant\n%s\nafter %+v", got, want, r)
				}
				if d := r.Runs[1].Drift; d.Compared == 0 || (d.Different == 0) != (name == "a bf16 model") {
					t.Errorf("its drift is %+v", d)
				}
			})
		}
	}
}
