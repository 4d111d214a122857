package nn_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

func step(model nn.Module, loss func(y *tensor.Tensor) *tensor.Tensor, x *tensor.Tensor) (value float64) {
	tensor.Scope(func() {
		l := loss(model.Forward(x))
		l.Backward()
		tensor.NoGrad(func() {
			for _, p := range nn.Parameters(model) {
				p.SubInPlace(p.Grad().Mul(0.25))
			}
		})
		nn.ZeroGrad(model)
		value = l.Item()
	})
	return value
}

func Example() {
	x, xor := tensor.From([][]float32{{0, 0}, {0, 1}, {1, 0}, {1, 1}}), tensor.From([]int{0, 1, 1, 0})
	tensor.Seed(1)
	model := nn.Sequential{nn.NewLinear(2, 16), nn.Tanh{}, nn.NewLinear(16, 2)}
	for range 400 {
		step(model, func(y *tensor.Tensor) *tensor.Tensor { return nn.CrossEntropy(y, xor) }, x)
	}
	fmt.Println(model.Forward(x).ArgMax(1))
	// Output: s64[4] [0 1 1 0]
}

// A spy returns its input, and keeps it.
type spy struct {
	self   *spy
	layers map[string]*nn.Linear
	tied   *tensor.Tensor
	seen   *tensor.Tensor
}

func (s *spy) Forward(x *tensor.Tensor) *tensor.Tensor { s.seen = x; return x }

func TestParametersAreFoundOnceAndInOrder(t *testing.T) {
	s := &spy{layers: map[string]*nn.Linear{"b": {Weight: tensor.Ones(3, 1).RequireGrad()}, "a": nn.NewLinear(1, 2)}, seen: tensor.Ones(1)}
	s.self, s.tied = s, s.layers["a"].Weight.Keep()
	var shapes [][]int
	for _, p := range nn.Parameters(s) {
		shapes = append(shapes, p.Shape())
	}
	if got := fmt.Sprint(shapes); got != "[[2 1] [2] [3 1]]" {
		t.Errorf("got %s", got)
	}
}

func TestSequentialFreesNothingThatAModuleKeeps(t *testing.T) {
	s, x := new(spy), tensor.From([]float32{-1, 2})
	y := nn.Sequential{nn.ReLU{}, s, nn.ReLU{}, nn.Sequential{}}.Forward(x)
	if got := fmt.Sprint(x, s.seen, y); got != "f32[2] [-1 2] f32[2] [0 2] f32[2] [0 2]" {
		t.Errorf("got %s", got)
	}
}

func BenchmarkTrainingStep(b *testing.B) {
	defer func() { _ = tpu.Set("mode", "strict") }()
	x, labels := tensor.Rand(479, 64), tensor.Rand(479).Mul(10).Cast(tensor.Int64)
	model := nn.Sequential{nn.NewLinear(64, 256), nn.ReLU{}, nn.NewLinear(256, 10)}
	for _, mode := range []string{"strict", "fuse"} {
		b.Run(mode, func(b *testing.B) {
			if err := tpu.Set("mode", mode); err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				step(model, func(y *tensor.Tensor) *tensor.Tensor { return nn.CrossEntropy(y, labels) }, x)
			}
		})
	}
}
