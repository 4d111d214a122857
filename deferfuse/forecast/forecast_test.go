package forecast_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/forecast"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/interp"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

type noOutput struct{}

func (noOutput) Stream(string, string)                {}
func (noOutput) Display(string, display.Bundle, bool) {}
func (noOutput) Result(display.Bundle)                {}
func (noOutput) Screen() display.Screen               { return display.File }

// secondRun returns the log of a cell's second run, by which time fuse mode has learnt what to store.
func secondRun(t *testing.T, mode, setup, cell string) *event.Snapshot {
	t.Helper()
	session, err := interp.New(interp.Options{Settings: map[string]string{"mode": mode}})
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	for i, text := range []string{setup, cell, cell} {
		if err := session.Execute(context.Background(), fmt.Sprintf("[%d]", i+1), text, noOutput{}); err != nil {
			t.Fatal(err)
		}
	}
	return dispatch.LogAfterCompiles(0, 0)
}

// launchesOf gives each launch's reason, and the kind and result of each of its kernels.
func launchesOf(f *event.Flow) (launches []string) {
	for launch := range f.Launches {
		x, text := f.Program(launch).Executable, f.Reason(launch)+":"
		for i, k := range x.Kernels {
			text += fmt.Sprint(" ", k.Kind(), " ", x.Buffers[x.Result(i)])
		}
		launches = append(launches, text)
	}
	return launches
}

func TestAForecastIsWhatFuseModeLaunches(t *testing.T) {
	const (
		matrix = "x := tensor.Randn(8, 16)\n"
		train  = `
for range 3 {
	opt.ZeroGrad()
	loss := net.Forward(x).Square().Mean()
	loss.Backward()
	opt.Step()
	fmt.Println(loss.Item())
}`
		adam = "\nopt := optim.NewAdamW(nn.Parameters(net), 1e-3)"
	)
	for _, c := range []struct {
		name, setup, cell string
		// uncompiled is the cell as debug mode runs it, which calls a compiled function plainly.
		uncompiled string
	}{
		{name: "a chain", setup: matrix, cell: "y := x.Mul(0.5).Add(1).Tanh().Mul(x)"},
		{name: "two variables", setup: matrix, cell: "h := x.MatMul(x.T()).Tanh()\ny := h.Sum(0).Exp()"},
		{name: "an unused result", setup: matrix, cell: "x.Cos().Sum()\ny := x.Sin().Neg()"},
		{name: "host reads", setup: matrix, cell: "for range 3 { fmt.Println(x.Exp().Add(1).Sum().Item()) }"},
		{name: "a short loop", setup: matrix, cell: "for range 100 { x = x.Mul(0.5).Add(1).Tanh() }"},
		{name: "writes in place", setup: matrix, cell: "x.AddInPlace(x.Sin())\nx.MulInPlace(x.Cos())"},
		{name: "a copy to the host", setup: matrix, cell: `y := x.Exp().Neg().To("cpu").Add(1).Tanh()`},
		{
			name:       "a compiled call",
			setup:      matrix + "f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{in[0].Tanh().Exp()} })",
			cell:       "y := f.Call(x.Add(1).Sin())[0].Neg().Cos()",
			uncompiled: "y := x.Add(1).Sin().Tanh().Exp().Neg().Cos()",
		},
		{name: "a perceptron", setup: matrix + "net := nn.Sequential{nn.NewLinear(16, 32), nn.GELU{}, nn.NewLinear(32, 4)}" + adam, cell: train},
		{
			name: "a convolutional network",
			setup: `x := tensor.Randn(2, 1, 8, 8)
net := nn.Sequential{nn.NewConv2d(1, 4, 3), nn.NewBatchNorm(4), nn.ReLU{}, nn.MaxPool2d{Size: 2}, nn.Flatten{}, nn.NewLinear(36, 4)}` + adam,
			cell: train,
		},
		{
			name: "a transformer",
			setup: `x := tensor.Randn(2, 4, 16)
var net nn.Sequential
for range 4 { net = append(net, nn.NewTransformerBlock(16, 2, 32)) }` + adam,
			cell: train,
		},
		{
			name: "a mesh",
			setup: `%devices 2
mesh := dist.NewMesh(dist.Axis{Name: "data", Size: 2})
x := mesh.Distribute(tensor.Ones(4, 8), dist.Shard(0))`,
			cell: "fmt.Println(x.Tanh().Mul(x).Sum().Item())",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			want := launchesOf(&secondRun(t, "fuse", c.setup, c.cell).Flow)
			for _, mode := range []string{"strict", "debug"} {
				if mode == "debug" && c.uncompiled != "" {
					want = launchesOf(&secondRun(t, "fuse", c.setup, c.uncompiled).Flow)
				}
				log := secondRun(t, mode, c.setup, c.cell)
				f := forecast.Fuse(&log.Flow, log.Chip)
				if got := launchesOf(f.Flow); !slices.Equal(got, want) || f.Covered != log.Launches {
					t.Errorf("from %d of %s mode's %d launches, the forecast is\n%s\nbut fuse mode launches\n%s",
						f.Covered, mode, log.Launches, strings.Join(got, "\n"), strings.Join(want, "\n"))
				}
			}
		})
	}
}
