package tensor_test

import (
	"runtime"
	"testing"
	"weak"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestNothingKeepsAKernelsBodyAfterItsCall(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		var isKept []func() bool
		rows := tensor.Block{Shape: []int{8, 3}}
		k := tensor.Kernel{
			Name: "copy", Grid: []int{2}, In: []tensor.Block{rows}, Out: []tensor.Output{{Shape: []int{16, 3}, Block: rows}},
			Body: func(s tensor.Step) {
				s.Out[0].CopyInPlace(s.In[0])
				recorder := weak.Make((*dispatch.Handle)(s.In[0]).Peek().Device())
				isKept = append(isKept, func() bool { return recorder.Value() != nil })
			},
		}
		for range 20 {
			tensor.Scope(func() { k.Call(tensor.Ones(16, 3))[0].Float32s() })
		}
		runtime.GC()
		// The runtime's scratch may still point at the last few.
		for call, kept := range isKept[:10] {
			if kept() {
				t.Fatalf("what call %d recorded is still in memory", call)
			}
		}
	})
}
