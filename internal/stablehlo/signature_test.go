package stablehlo

import (
	"fmt"
	"strings"
	"testing"
)

func TestSignatureSkipsAttributesAndComments(t *testing.T) {
	const module = `// func.func @main(%x: tensor<9xf64>) -> tensor<9xf64>
module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
  func.func public @main(%arg0: tensor<2x3xbf16> {mhlo.sharding = "{devices=[2,1]<=[2]}"} loc("x, )"), %arg1: tensor<i1>)
      -> (tensor<0xui8> {jax.result_info = "result[0]"}, tensor<4xf8E4M3FN>) {
  }
}`
	in, out, err := Signature(module)
	if got := fmt.Sprint(in, out); err != nil || got != "[bf16[2,3] pred[]] [u8[0] f8e4m3fn[4]]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestSignatureSaysWhatIsWrong(t *testing.T) {
	for module, want := range map[string]string{
		"ML\xefR\x01":                                                "bytecode",
		"func.func @other() -> tensor<f32> {":                        "with a function main",
		"func.func @main(%x: tensor<f32>) {":                         "no results",
		"func.func @main(%x: tensor<?xf32>) -> tensor<f32> {":        `argument 0 is "tensor<?xf32>"`,
		"func.func @main() -> tensor<2xcomplex<f32>> {":              "result 0",
		"func.func @main() -> tensor<99999999999999999999999xf32> {": "result 0",
	} {
		if _, _, err := Signature(module); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", module, err, want)
		}
	}
}
