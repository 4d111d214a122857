package tensor_test

import (
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestModulesThatCannotBeCalled(t *testing.T) {
	for text, problem := range map[string]string{
		"":                                    "not a StableHLO module",
		"// func.func @main() -> tensor<f32>": "not a StableHLO module",
		"ML\xefR\x0d":                         "bytecode",
		strings.Repeat(" ", 16<<20+1):         "limit of 16 MiB",
		"func.func @main(":                    "has no results",
		"func.func @main(%a: tensor<f32>) {":  "has no results",
		"func.func @main(%a: tensor<?x2xf32>) -> tensor<f32> {":                           `argument 0 is "tensor<?x2xf32>"`,
		"func.func @main() -> (tensor<i1>, tensor<2xui32>) {":                             `result 1 is "tensor<2xui32>"`,
		"func.func @main() -> tensor<99999999999999999999x2xf32> {":                       "result 0 is",
		`func.func public @main(%a: tensor<2xbf16> {x = "), ("} loc("a")) -> tensor<f32>`: "",
	} {
		if _, err := tensor.ParseStableHLO(text); (err == nil) != (problem == "") || err != nil && !strings.Contains(err.Error(), problem) {
			t.Errorf("%.60q: got %v", text, err)
		}
	}
	start(t)
	module, _ := tensor.ParseStableHLO("func.func @main() -> tensor<f32> {}")
	wantError(t, func() { module.Call() }, "only on the xla backend")
	wantError(t, func() {
		tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { in[0].Item(); return in }).Export(tensor.Ones())
	}, "Export: the function has a graph break at "+sourcetest.File()+":")
}
