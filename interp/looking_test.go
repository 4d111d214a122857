package interp

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

func listed() (names []string) {
	for _, t := range profiler.TensorsNow().Tensors {
		names = append(names, t.Name+" "+t.Shape)
	}
	return names
}

func TestVariablesListTheirTensors(t *testing.T) {
	n := open(t)
	for _, step := range [][2]string{
		{"x := tensor.Ones(2, 3); row := x.Sum(0)", "x f32[2,3], row f32[3]"},
		{"row := 5; net := nn.NewLinear(3, 1); net.Forward(x).Sum().Backward()",
			"x f32[2,3], net.weight f32[1,3], net.weight.grad f32[1,3], net.bias f32[1], net.bias.grad f32[1]"},
		{`net = nil; m := map[string]*tensor.Tensor{}; m["t"] = x.T(); x = nil`, "m.t f32[3,2]"},
		{`delete(m, "t")`, ""},
	} {
		n.run(step[0])
		if strings.Join(listed(), ", ") != step[1] {
			t.Errorf("after %s: %v, want %s", step[0], listed(), step[1])
		}
	}
}

func TestLookingChangesNothing(t *testing.T) {
	const training = `
net := nn.NewLinear(128, 128); opt := optim.NewAdam(nn.Parameters(net), 0.01)
x, even := tensor.Randn(64, 128), tensor.Zeros(256, 256)
kept := map[int]*tensor.Tensor{}
for step := range 100 {
	opt.ZeroGrad(); net.Forward(x).Tanh().Sum().Backward(); opt.Step()
	even.AddInPlace(1)
	kept[step%3] = even
}
net.Forward(x).Sum().Item()`
	for _, mode := range []string{"strict", "fuse"} {
		var outcomes []string
		for _, looking := range []bool{false, true} {
			t.Run(fmt.Sprint(mode, looking), func(t *testing.T) {
				t.Setenv("GOTPU_CACHE_SHARED", "off")
				t.Setenv("GOTPU_CACHE_REMOTE", "off")
				n := open(t, "mode", mode)
				ctx, stop := context.WithCancel(context.Background())
				var looker sync.WaitGroup
				looker.Go(func() {
					for looking && ctx.Err() == nil {
						for _, x := range profiler.TensorsNow().Tensors {
							r, _ := tensorinfo.Read(ctx, x.Name, tensorinfo.Look{Bins: 8, Window: &tensorinfo.Window{}})
							if s := r.Statistics; s != nil && x.Name == "even" && s.Min != s.Max {
								t.Errorf("half of an update shows: from %v to %v", s.Min, s.Max)
							}
						}
					}
				})
				result := n.run(training)
				stop()
				looker.Wait()
				hbm := profiler.HBMAfterGC()
				outcomes = append(outcomes, fmt.Sprint(result, hbm.LiveBytes, hbm.PeakBytes, profiler.CacheAfterCompiles().Compiles, profiler.GraphAfterCompiles().Executables))
			})
		}
		if len(slices.Compact(outcomes)) != 1 {
			t.Errorf("in %s mode, looking changes\n%.300s\nto\n%.300s", mode, outcomes[0], outcomes[1])
		}
	}
}
