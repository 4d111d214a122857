package nn_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExampleNamedParameters() {
	net := nn.Sequential{nn.NewLinear(4, 3), nn.NewBatchNorm(3)}
	nn.Freeze(net, func(path string) bool { return strings.HasPrefix(path, "0.") })
	for path, p := range nn.NamedParameters(net) {
		fmt.Println(path, p.Shape(), p.RequiresGrad())
	}
	// Output:
	// 0.weight [3 4] false
	// 0.bias [3] false
	// 1.weight [3] true
	// 1.bias [3] true
}

func TestUnfreezingLeavesBuffersAlone(t *testing.T) {
	start(t)
	net, all := newNetwork(), func(string) bool { return true }
	want(t, "4 0", nn.Freeze(net, all), len(nn.Parameters(net)))
	var paths []string
	for path, p := range nn.NamedParameters(net) {
		paths = append(paths, path)
		if path == "norm.bias" {
			p.RequireGrad()
		}
	}
	want(t, "[First.weight First.bias norm.weight norm.bias] true", paths, net.Norm.Bias.RequiresGrad())
	want(t, "2", nn.Unfreeze(net, func(path string) bool { return strings.HasPrefix(path, "Again.") }))
	want(t, "1 4 false", nn.Unfreeze(net, all), len(nn.Parameters(net)), net.Norm.RunningMean.RequiresGrad())
	net.Forward(tensor.Randn(4, 2)).Sum().Backward()
	want(t, "[3 2]", net.First.Weight.Grad().Shape())
}

func TestNamedModulesGivesTheModelsOwn(t *testing.T) {
	net := newNetwork()
	var listed []string
	for path, m := range nn.NamedModules(nn.Sequential{net, nn.ReLU{}, nn.ReLU{}}) {
		listed = append(listed, fmt.Sprintf("%s:%T", path, m))
		if dropout, is := m.(*nn.Dropout); is {
			dropout.P = 0.25
		}
	}
	want(t, "[:nn.Sequential 0:*nn_test.network 0.First:*nn.Linear 0.norm:*nn.BatchNorm 0.Drop:*nn.Dropout 1:nn.ReLU 2:nn.ReLU] 0.25", listed, net.Drop.P)
}
