// Command trainer trains a model from PyTorch's initial state, for test_training.py.
// It reads a job as JSON from the file that TRAINER_JOB names, and prints its results.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/gotpu/gotpu/tensorrt/data"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type array struct {
	Shape  []int
	Values []float64
	Whole  bool
}

func (a array) tensor() *tensor.Tensor {
	if a.Whole {
		return tensor.FromAs(tensor.Int64, a.Values).Reshape(a.Shape...)
	}
	return tensor.From(a.Values).Reshape(a.Shape...)
}

func arrayOf(t *tensor.Tensor) array { return array{Shape: t.Shape(), Values: t.Float64s()} }

type job struct {
	Model, Optimizer, Schedule string
	State                      map[string]array
	Inputs, Targets            array
	Steps, Batch, Passes       int
	Clip                       float64
	Autocast                   bool
}

type results struct {
	Losses, Rates []float64
	State         map[string]array
	// Evaluated is the trained model's answer to the inputs.
	Evaluated array
}

type transformer struct {
	Tokens    *nn.Embedding  `nn:"tokens"`
	Positions *tensor.Tensor `nn:"positions"`
	Blocks    nn.Sequential  `nn:"blocks"`
	Norm      *nn.RMSNorm    `nn:"norm"`
	Head      *nn.Linear     `nn:"head"`
}

func (m *transformer) Forward(x *tensor.Tensor) *tensor.Tensor {
	return m.Head.Forward(m.Norm.Forward(m.Blocks.Forward(m.Tokens.Forward(x).Add(m.Positions)))).Transpose(1, 2)
}

func newTransformer() *transformer {
	const vocabulary, length, size = 17, 16, 32
	m := &transformer{
		Tokens: nn.NewEmbedding(vocabulary, size), Positions: tensor.Zeros(length, size).RequireGrad(),
		Norm: nn.NewRMSNorm(size), Head: nn.NewLinear(size, vocabulary),
	}
	m.Head.Weight = m.Tokens.Weight
	first, second := nn.NewTransformerBlock(size, 4, 64), nn.NewTransformerBlock(size, 4, 64)
	first.Attention.Causal, second.Attention.Causal = true, true
	m.Blocks = nn.Sequential{first, nn.Checkpointed{Module: second}}
	return m
}

func newModel(name string) nn.Module {
	switch name {
	case "cnn":
		return nn.Sequential{
			nn.NewConv2d(1, 8, 3, nn.ConvOptions{Padding: 1, NoBias: true}), nn.NewBatchNorm(8), nn.ReLU{}, nn.MaxPool2d{Size: 2},
			nn.NewConv2d(8, 16, 3, nn.ConvOptions{Padding: 1, Groups: 2}), nn.NewGroupNorm(4, 16), nn.SiLU{},
			nn.NewConv2d(16, 8, 2, nn.ConvOptions{Stride: 2, Transposed: true}), nn.GELU{}, nn.AvgPool2d{Size: 2}, nn.AdaptiveAvgPool2d{Size: 3},
			nn.Flatten{}, nn.NewLinear(72, 10),
		}
	case "bags":
		bags := nn.NewEmbeddingBag(1000, 8)
		bags.Sparse = true
		return nn.Sequential{bags, nn.NewLinear(8, 10)}
	case "mlp":
		return nn.Sequential{nn.Flatten{}, nn.NewLinear(64, 16), nn.NewLayerNorm(16), nn.Sigmoid{}, nn.NewLinear(16, 10)}
	}
	return newTransformer()
}

func newOptimizer(j job, parameters []*tensor.Tensor) optim.Optimizer {
	schedule := map[string]optim.Schedule{
		"cosine": optim.Warmup(10, optim.Cosine(j.Steps-10, 0.1)), "linear": optim.Linear(20, 0.2), "step": optim.StepDecay(7, 0.5),
	}[j.Schedule]
	switch j.Optimizer {
	case "sgd", "momentum", "nesterov":
		o := optim.NewSGD(parameters, 0.1)
		o.Schedule, o.Nesterov = schedule, j.Optimizer == "nesterov"
		if j.Optimizer != "sgd" {
			o.Momentum, o.WeightDecay = 0.9, 0.01
		}
		return o
	case "adagrad":
		o := optim.NewAdagrad(parameters, 0.1)
		o.Schedule = schedule
		return o
	case "adafactor":
		o := optim.NewAdafactor(parameters, 0.3)
		o.Schedule, o.WeightDecay = schedule, 0.01
		return o
	case "adam":
		o := optim.NewAdam(parameters, 3e-3)
		o.Schedule, o.WeightDecay, o.Beta1 = schedule, 0.01, 0.4
		return o
	}
	o := optim.NewAdamW(parameters, 3e-3)
	o.Schedule = schedule
	return o
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	var j job
	text, err := os.ReadFile(os.Getenv("TRAINER_JOB"))
	must(err)
	must(json.Unmarshal(text, &j))
	model, state := newModel(j.Model), map[string]*tensor.Tensor{}
	for name, a := range j.State {
		state[name] = a.tensor()
	}
	must(nn.LoadStateDict(model, state))

	parameters, dtype := nn.Parameters(model), tensor.Float32
	if j.Autocast {
		dtype = tensor.BFloat16
	}
	optimizer, inputs, r := newOptimizer(j, parameters), j.Inputs.tensor(), results{State: map[string]array{}}
	for len(r.Losses) < j.Steps {
		for x, y := range data.Batches(j.Batch, inputs, j.Targets.tensor()) {
			optimizer.ZeroGrad()
			loss := optim.Accumulate(max(j.Passes, 1), []*tensor.Tensor{x, y}, func(part []*tensor.Tensor) (loss *tensor.Tensor) {
				tensor.Autocast(dtype, func() { loss = nn.CrossEntropy(model.Forward(part[0]), part[1]) })
				return loss
			})
			if j.Clip > 0 {
				optim.ClipNorm(parameters, j.Clip)
			} else if j.Clip < 0 {
				optim.ClipValue(parameters, -j.Clip)
			}
			r.Rates = append(r.Rates, optimizer.Rate())
			optimizer.Step()
			r.Losses = append(r.Losses, loss.Item())
		}
	}
	nn.Eval(model)
	r.Evaluated = arrayOf(model.Forward(inputs))
	for name, t := range nn.StateDict(model) {
		r.State[name] = arrayOf(t)
	}
	must(json.NewEncoder(os.Stdout).Encode(r))
}
