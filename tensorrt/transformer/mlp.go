package transformer

import (
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// GatedMLP computes Down(Activation(Gate(x)) × Up(x)) (Shazeer, 2020). Its parts have transformers' names.
type GatedMLP struct {
	// The projections take [tokens, features].
	Gate nn.Module `nn:"gate_proj"`
	Up   nn.Module `nn:"up_proj"`
	// GateUp, unless it is nil, makes those two at once, side by side.
	GateUp     nn.Module `nn:"gate_up_proj"`
	Down       nn.Module `nn:"down_proj"`
	Activation nn.Module `nn:"act_fn"`
}

// NewGatedMLP returns Llama's, with SiLU and no biases, for vectors of a size.
func NewGatedMLP(size, hidden int) *GatedMLP {
	return &GatedMLP{Gate: newUnbiased(size, hidden), Up: newUnbiased(size, hidden), Down: newUnbiased(hidden, size), Activation: nn.SiLU{}}
}

// Forward keeps the shape [..., size].
func (m *GatedMLP) Forward(x *tensor.Tensor) *tensor.Tensor {
	return nn.Run(m, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(x, asRows, m.gated, nn.Part("down_proj", m.Down), shapedAs(x))
	})
}

func (m *GatedMLP) gated(rows *tensor.Tensor) *tensor.Tensor {
	if m.Activation == nil {
		tensor.Fail("GatedMLP", "the Activation is nil")
	}
	gate, up := nn.Part("gate_proj", m.Gate), nn.Part("up_proj", m.Up)
	if m.GateUp != nil {
		rows = nn.Part("gate_up_proj", m.GateUp)(rows)
		half := rows.Size(-1) / 2
		gate, up = features(0, half), features(half, half)
	}
	return tensor.Pipe(rows, gate, nn.Named("mlp-in"), m.Activation.Forward).Mul(tensor.Pipe(rows, up, nn.Named("mlp-in")))
}

// asRows takes [..., size] to [tokens, size].
func asRows(x *tensor.Tensor) *tensor.Tensor { return x.Reshape(-1, x.Size(-1)) }

// shapedAs undoes asRows, for any number of features.
func shapedAs(x *tensor.Tensor) nn.Step {
	shape := x.Shape()
	return func(rows *tensor.Tensor) *tensor.Tensor {
		shape[len(shape)-1] = rows.Size(-1)
		return rows.Reshape(shape...)
	}
}
