//go:build xla

package selfcheck

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/backend/xla/xlatest"
)

func init() {
	// LLVM's passes take most of a compile, and have no part in what a module means.
	_ = os.Setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
}

func named(name string) Check {
	return Checks[slices.IndexFunc(Checks, func(c Check) bool { return c.Name == name })]
}

// swap is an edit that has one StableHLO op do the work of another.
func swap(op, other string) string { return `"stablehlo.` + op + `"="stablehlo.` + other + `"` }

func TestAWrongOpFailsEachCheck(t *testing.T) {
	wrong := map[string]string{
		"transfers of each dtype":        swap("transpose", "reshape"),
		"random numbers":                 swap("xor", "or"),
		"normal random numbers":          swap("xor", "or"),
		"elementwise ops and reductions": swap("tanh", "sine"),
		"NaNs in max and min":            swap("minimum", "maximum"),
		"sort, gather and scatter":       "stablehlo.add %a=stablehlo.maximum %a",
		"embedding, pooling and top-k":   "stablehlo.add %a=stablehlo.maximum %a",
		"matmul at medium":               swap("reduce_precision", "convert"),
		"matmul at high":                 swap("add", "subtract"),
		"matmul at highest":              swap("add", "subtract"),
		"matmul in bf16":                 swap("reduce_precision", "abs"),
		"convolution and its gradient":   swap("reverse", "convert"),
		"products by expert":             swap("multiply", "add"),
		"bounded lengths":                swap("exponential", "logistic"),
		"a custom kernel":                swap("exponential", "logistic"),
		"Mosaic kernels":                 swap("exponential", "logistic"),
		"a compiled training step":       swap("sqrt", "abs"),
		"a mesh":                         swap("tanh", "sine"),
		"a restore from the cache":       swap("tanh", "sine"),
		"a matmul's time":                swap("reduce_precision", "abs"),
	}
	xlatest.Imitate(t, xlatest.Pose{})
	for _, c := range Checks {
		t.Setenv("IMITATE_WRONG", wrong[c.Name])
		if r := c.Run(""); r.Passed || r.Difference <= r.Limit {
			t.Errorf("with %s: %+v", wrong[c.Name], r)
		}
	}
}

func TestProductsPassAsOnAGPU(t *testing.T) {
	xlatest.Imitate(t, xlatest.Pose{Kind: "NVIDIA H100", Devices: 2})
	for _, c := range Checks {
		if !strings.Contains(c.Name, "matmul") && !strings.Contains(c.Name, "convolution") {
			continue
		}
		if r := c.Run(""); !r.Passed {
			t.Errorf("%+v", r)
		}
	}
}

// The imitation has no matrix unit, no Mosaic and a CPU's speed.
func TestTheChecksKnowACPUFromATPU(t *testing.T) {
	xlatest.Imitate(t, xlatest.Pose{Kind: "TPU v6 lite", Lacks: "restore"})
	for name, problem := range map[string]string{
		"matmul at medium":         "",
		"Mosaic kernels":           "fell back to its plain loop: it does not compile",
		"a restore from the cache": "was refused",
		"a matmul's time":          "times the model's time",
	} {
		if r := named(name).Run(""); r.Passed || !strings.Contains(r.Problem, problem) {
			t.Errorf("%+v", r)
		}
	}
}
