package trace_test

import (
	"sync"
	"testing"

	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// In compiled Go a check replaces a trace now and then, which another goroutine may be about to replay.
func TestATraceThatIsReplacedDuringAReplayStillServesIt(t *testing.T) {
	dispatchtest.Bind(t)
	var interfere func()
	f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		trace.Vary(func() []float64 {
			if now := interfere; now != nil {
				interfere = nil
				now()
			}
			return nil
		})
		return []*tensor.Tensor{in[0].Add(tensor.From([]float64{1, 2}))}
	})
	x := tensor.Ones(2)
	f.Call(x)
	f.Call(x)
	interfere = func() {
		var other sync.WaitGroup
		other.Go(func() {
			for range 8 {
				f.Call(x)
			}
		})
		other.Wait()
	}
	dispatchtest.Want(t, f.Call(x)[0].Float64s(), "[2 3]")
}
