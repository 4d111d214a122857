package profiler_test

import (
	"math"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const mib = 1 << 20

// newSession takes settings in pairs of name and value.
func newSession(t testing.TB, settings ...string) {
	t.Helper()
	t.Setenv("GOTPU_CACHE_SHARED", "off")
	t.Setenv("GOTPU_CACHE_REMOTE", "off")
	choices := map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		choices[settings[i]] = settings[i+1]
	}
	if _, err := dispatch.Start(dispatch.Options{Settings: choices}); err != nil {
		t.Fatal(err)
	}
}

// runCell frees what f has made and has not given to a variable, as a cell does.
func runCell(t testing.TB, name string, f func()) {
	t.Helper()
	dispatch.Current().BeginCell(name)
	tensor.Scope(f)
	if err := dispatch.Current().EndCell(); err != nil {
		t.Fatal(err)
	}
}

// variable gives x to a session variable, until the test ends or the result is dropped.
func variable(t testing.TB, name string, x *tensor.Tensor) *tensor.Tensor {
	h := (*dispatch.Handle)(x).Alias("")
	h.Bind(name)
	inspect.Catalogue(name, inspect.Listed(h, name))
	t.Cleanup(func() { drop(name, (*tensor.Tensor)(h)) })
	return (*tensor.Tensor)(h)
}

func drop(name string, x *tensor.Tensor) {
	inspect.Catalogue(name)
	(*dispatch.Handle)(x).Unbind(name)
	(*dispatch.Handle)(x).Free()
}

// trainer returns a function that takes one step of Adam on a perceptron.
func trainer(batch, width int) func() {
	net := nn.Sequential{nn.NewLinear(width, width), nn.GELU{}, nn.NewLinear(width, width), nn.GELU{}, nn.NewLinear(width, 10)}
	return stepOf(net, tensor.Randn(batch, width))
}

func stepOf(net nn.Module, x *tensor.Tensor) func() {
	opt := optim.NewAdam(nn.Parameters(net), 1e-3)
	return func() {
		tensor.Scope(func() {
			opt.ZeroGrad()
			y := net.Forward(x)
			y.Mul(y).Mean().Backward()
			opt.Step()
		})
	}
}

func wantNear(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) <= 1e-9*math.Abs(want)) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
