package main

import (
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// An exportedRequest loads a .pt2 file, and calls it on each list of inputs in turn.
type exportedRequest struct {
	Path  string    `json:"path"`
	Calls [][]array `json:"calls"`
	// Rate, if set, follows each call with a step of SGD on its first output.
	Rate float64 `json:"rate"`
	// State asks for the state dict after the last call.
	State    bool `json:"state"`
	Compiled bool `json:"compiled"`
	// Switch is "train" or "eval", for nn.Train or nn.Eval before the calls.
	Switch string `json:"switch"`
}

type exportedReply struct {
	Signature       string
	Inputs, Outputs []model.TensorSpec
	Parameters      int
	Calls           []exportedCall
	State           map[string]array
}

// An exportedCall has its inputs too, which the program may have changed.
type exportedCall struct{ Inputs, Outputs []*array }

func (r *exportedRequest) run() *exportedReply {
	program, err := model.LoadExported(r.Path)
	if err != nil {
		panic(err)
	}
	defer func() {
		for _, t := range nn.Parameters(program) {
			t.Free()
		}
	}()
	switch r.Switch {
	case "train":
		nn.Train(program)
	case "eval":
		nn.Eval(program)
	}
	answer := &exportedReply{program.String(), program.Inputs(), program.Outputs(), len(nn.Parameters(program)), nil, map[string]array{}}
	call := program.Call
	if r.Compiled {
		call = tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return program.Call(in...) }).Call
	}
	for _, given := range r.Calls {
		var inputs, outputs []*tensor.Tensor
		for _, a := range given {
			inputs = append(inputs, a.tensor())
		}
		if r.Rate == 0 {
			tensor.NoGrad(func() { outputs = call(inputs...) })
		} else {
			outputs = call(inputs...)
			outputs[0].Backward()
			sgd := optim.NewSGD(nn.Parameters(program), r.Rate)
			sgd.Step()
			sgd.ZeroGrad()
		}
		answer.Calls = append(answer.Calls, exportedCall{arraysOf(inputs), arraysOf(outputs)})
	}
	if r.State {
		for name, t := range nn.StateDict(program) {
			answer.State[name] = arrayOf(t)
		}
	}
	return answer
}

func arraysOf(tensors []*tensor.Tensor) []*array {
	all := make([]*array, len(tensors))
	for i, t := range tensors {
		if t != nil {
			all[i] = new(arrayOf(t))
		}
	}
	return all
}
