// Command tuner does what test_lora.py asks of adapters and of saving models. It is run interpreted,
// so its own model is declared as one in a cell is.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A job's steps are taken in the order of its fields. Its results go to the folder Out.
type job struct {
	// Model is a language model, unless Kind is "encoder" or "own".
	Model, Kind string
	DType       string
	// Sizes changes the model's configuration, and then its weights are random.
	Sizes json.RawMessage
	// Labels gives an encoder a new head, and Fields changes its fields.
	Labels   []string
	Fields   json.RawMessage
	Quantize string
	Adapter  string
	Attach   *nn.LoRAOptions
	// Steps of AdamW are taken, under Compile and Checkpointing if Compiled is set, and then the adapter is saved.
	Steps              int
	Compiled, Autocast bool
	Merge              bool
	// Save is where the model is saved, in shards of ShardBytes.
	Save       string
	ShardBytes int64

	IDs [][]int
	Out string
}

var dtypes = map[string]tensor.DType{"bfloat16": tensor.BFloat16, "int8": tensor.Int8, "fp8": tensor.Float8E4M3FN}

// own is test_lora.py's Own.
type own struct {
	embed *nn.Embedding
	block *nn.TransformerBlock
	mlp   nn.Sequential
	head  *nn.Linear
}

func (n *own) Forward(ids *tensor.Tensor) *tensor.Tensor {
	return n.head.Forward(n.mlp.Forward(n.block.Forward(n.embed.Forward(ids))))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func loadOwn(path string) *own {
	n := &own{
		embed: nn.NewEmbedding(200, 16),
		block: nn.NewTransformerBlock(16, 2, 24),
		mlp:   nn.Sequential{nn.NewLinear(16, 8), nn.Tanh{}, nn.NewLinear(8, 16)},
		head:  nn.NewLinear(16, 200),
	}
	state, err := checkpoint.Load(path)
	must(err)
	must(nn.LoadStateDict(n, state))
	return n
}

func (j *job) load() nn.Module {
	if j.Kind == "own" {
		return loadOwn(j.Model)
	}
	if j.Kind == "encoder" {
		e, err := model.LoadEncoder(j.Model, model.EncoderOptions{Labels: j.Labels})
		must(err)
		if j.Fields != nil {
			must(json.Unmarshal(j.Fields, e))
		}
		return e
	}
	if j.Sizes == nil {
		lm, err := model.LoadLanguageModel(j.Model, model.LoadOptions{DType: dtypes[j.DType]})
		must(err)
		return lm
	}
	config, err := model.ReadConfig(j.Model)
	must(err)
	must(json.Unmarshal(j.Sizes, &config))
	lm, err := model.NewLanguageModel(config, 0)
	must(err)
	for _, p := range nn.Parameters(lm) {
		nn.Initialize(p, nn.Normal(0, 0.3))
	}
	nn.Eval(lm)
	return lm
}

// outputs are an encoder's logits, or its embeddings if it has no head.
func outputs(net nn.Module, ids *tensor.Tensor) *tensor.Tensor {
	e, isEncoder := net.(*model.Encoder)
	switch {
	case !isEncoder:
		return net.Forward(ids)
	case e.Classifier != nil:
		return e.Logits(model.Batch{IDs: ids})
	}
	return e.Pooled(model.Batch{IDs: ids})
}

// train returns each step's loss, which is the mean square of the outputs.
func (j *job) train(net nn.Module, ids *tensor.Tensor) *tensor.Tensor {
	opt := optim.NewAdamW(nn.Parameters(net), 0.01)
	opt.Eps = 1e-3 // so that a gradient which is only rounding error moves nothing
	step := func(in []*tensor.Tensor) []*tensor.Tensor {
		opt.ZeroGrad()
		dtype := tensor.Float32
		if j.Autocast {
			dtype = tensor.BFloat16
		}
		var loss *tensor.Tensor
		tensor.Autocast(dtype, func() { loss = outputs(net, in[0]).Cast(tensor.Float32).Square().Mean() })
		loss.Backward()
		opt.Step()
		return []*tensor.Tensor{loss.Detach()}
	}
	compiled := tensor.Compile(step)
	var losses []*tensor.Tensor
	for range j.Steps {
		if j.Compiled {
			net.(*model.LanguageModel).Checkpointing = true
			losses = append(losses, compiled.Call(ids)[0])
		} else {
			losses = append(losses, step([]*tensor.Tensor{ids})[0])
		}
	}
	return tensor.Stack(0, losses...)
}

func (j *job) run() {
	net, ids, results := j.load(), tensor.From(j.IDs), map[string]*tensor.Tensor{}
	if j.Quantize != "" {
		nn.Quantize(net, dtypes[j.Quantize])
	}
	if j.Adapter != "" {
		must(model.LoadAdapter(j.Adapter, net))
	}
	if j.Attach != nil {
		nn.AttachLoRA(net, *j.Attach)
	}
	results["first"] = outputs(net, ids).Detach()
	if j.Steps > 0 {
		results["losses"] = j.train(net, ids)
		results["trained"] = outputs(net, ids).Detach()
		must(model.SaveAdapter(j.Out, net))
	}
	if j.Merge {
		nn.MergeLoRA(net)
	}
	if j.Save != "" {
		saver := net.(interface {
			Save(string, ...model.SaveOptions) error
		})
		must(saver.Save(j.Save, model.SaveOptions{ShardBytes: j.ShardBytes}))
	}
	must(checkpoint.Save(filepath.Join(j.Out, "results.safetensors"), results))
	must(checkpoint.Save(filepath.Join(j.Out, "state.safetensors"), nn.StateDict(net)))
}

// main reads jobs from the file that JOBS names, and writes each one's error there, or "".
func main() {
	path := os.Getenv("JOBS")
	text, err := os.ReadFile(path)
	must(err)
	var jobs []*job
	must(json.Unmarshal(text, &jobs))
	failures := make([]string, len(jobs))
	for i, j := range jobs {
		func() {
			defer func() {
				if failure := recover(); failure != nil {
					failures[i] = fmt.Sprint(failure)
				}
			}()
			j.run()
		}()
	}
	text, err = json.Marshal(failures)
	must(err)
	must(os.WriteFile(path, text, 0o600))
}
