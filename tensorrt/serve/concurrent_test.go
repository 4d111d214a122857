package serve_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// These are the calls that docs/service.md says are safe at once. The race detector runs this too.
func TestConcurrentCallsOfOneModelGiveWhatEachGivesAlone(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		t.Run(mode, func(t *testing.T) {
			dispatchtest.Bind(t, "mode", mode)
			net := nn.Sequential{nn.NewLinear(2, 8), nn.NewBatchNorm(8), nn.NewDropout(0.5), nn.NewLinear(8, 2)}
			nn.Eval(net)
			compiled := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{net.Forward(in[0])} })
			lm, encoder := tinyModel(t), tinyEncoder(t)
			all := func(i int) (results string) {
				tensor.Scope(func() {
					tensor.NoGrad(func() {
						x, text, seed := tensor.Full(float64(i), 1, 2), []string{"good", "bad film"}[i%2], new(uint64(i))
						results = fmt.Sprint(
							net.Forward(x).Float32s(), compiled.Call(x)[0].Float32s(), encoder.Embed(text).Float32s(),
							lm.Generate(text, model.GenerateOptions{MaxTokens: 4, Temperature: 1, Seed: seed}),
							lm.Chat([]model.Message{{Role: "user", Content: text}}, model.GenerateOptions{MaxTokens: 2}),
						)
					})
				})
				return results
			}
			together := make([]string, 6)
			var callers sync.WaitGroup
			for i := range together {
				callers.Go(func() { together[i] = all(i) })
			}
			callers.Wait()
			for i, got := range together {
				dispatchtest.Want(t, got, all(i))
			}
		})
	}
}
