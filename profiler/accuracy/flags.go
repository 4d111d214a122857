package accuracy

// This file is the one mapping from a row's fields to the flags of gotpu fit.

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Flags returns those that ask for the run of a row that has a model.
func (r Row) Flags() ([]string, error) {
	flags := []string{"--verdict-only", "--chip", r.Chip}
	flags = append(flags, r.meshFlags()...)
	batch := r.Batch
	if r.BatchOf == "device" {
		batch *= float64(r.Devices)
	}
	if r.Seq > 0 {
		flags = append(flags, "--seq", strconv.Itoa(r.Seq))
	}
	if r.Attention == "plain" {
		flags = append(flags, "--attention", "plain")
	}
	if r.Kind == "serve" {
		flags = append(flags, "--batch", fmt.Sprint(batch), "--kv-length", strconv.Itoa(r.KVLength), "--dtype", r.DTypes.Compute, "--kv-dtype", r.DTypes.Cache)
		if r.DTypes.Weights != r.DTypes.Compute {
			flags = append(flags, "--quantize", r.DTypes.Weights)
		}
		return flags, nil
	}
	flags = append(flags, "--train", "--global-batch", fmt.Sprint(batch), "--optimizer", r.Optimizer)
	flags = append(flags, r.dtypeFlags()...)
	// A loss that is chunked in some way that its source does not give has fit's own chunks.
	if tiles, found := strings.CutSuffix(r.Loss, " vocabulary tiles"); found {
		flags = append(flags, "--loss-chunks", tiles)
	} else if r.Loss == "full logits" {
		flags = append(flags, "--loss-chunks", "1")
	}
	if strings.Contains(r.Note, "weights stay gathered") {
		flags = append(flags, "--keep-gathered")
	}
	policy, err := policyFlags(r.Remat, r.Attention)
	return append(flags, policy...), err
}

func (r Row) meshFlags() []string {
	var axes []string
	slices := 1
	for _, axis := range []struct{ published, own string }{
		{published: "data", own: "data"}, {published: "fsdp", own: "fsdp"}, {published: "expert", own: "expert"},
		{published: "context", own: "context"}, {published: "tensor", own: "tp"},
	} {
		across := cmp.Or(r.Mesh["dcn_"+axis.published], 1)
		if size := across * cmp.Or(r.Mesh[axis.published], 1); size > 1 {
			axes = append(axes, fmt.Sprint(axis.own, "=", size))
		}
		slices *= across
	}
	flags := []string{"--devices", strconv.Itoa(r.Devices), "--mesh", strings.Join(axes, ",")}
	if slices > 1 {
		flags = append(flags, "--slices", strconv.Itoa(slices))
	}
	return flags
}

func (r Row) dtypeFlags() []string {
	d := r.DTypes
	state := strings.NewReplacer("mu ", "", " nu ", "").Replace(d.State)
	flags := []string{"--dtype", d.Weights, "--optimizer-dtype", state}
	if d.Compute != d.Weights {
		flags = append(flags, "--autocast", d.Compute)
	}
	if d.Weights != "f32" && state != d.Weights { // a master copy would have been given as the weights
		flags = append(flags, "--no-master")
	}
	return flags
}

// savedTensors has fit's names for what the sources say that a block keeps.
var savedTensors = map[string]string{
	"layer input":           "input",
	"q/k/v":                 "q,k,v",
	"q/k/v proj":            "q,k,v",
	"q/k/v/out proj":        "q,k,v,out",
	"attention output":      "attention",
	"MLP output":            "mlp-out",
	"dots":                  "q,k,v,out,mlp-in,mlp-out",
	"dots except MLP input": "q,k,v,out,mlp-out",
}

func policyFlags(remat, attention string) ([]string, error) {
	verb, list, _ := strings.Cut(remat, " ")
	switch verb = strings.TrimSuffix(verb, ":"); verb {
	case "none": // XLA keeps what matmuls and attention make, and repeats elementwise work in the kernels that need it
		names := "attention," + savedTensors["dots"]
		if attention == "plain" {
			names += ",softmax"
		}
		return []string{"--save", names}, nil
	case "full":
		return []string{"--checkpoint"}, nil
	case "selective": // PyTorch's term for saving the results of matmuls and attention
		return []string{"--save", "attention," + savedTensors["dots"]}, nil
	}
	var names []string
	for phrase := range strings.SplitSeq(list, ", ") {
		if savedTensors[phrase] == "" || verb != "save" && verb != "offload" {
			return nil, fmt.Errorf("the policy %q is not known", remat)
		}
		names = append(names, savedTensors[phrase])
	}
	return []string{"--" + verb, strings.Join(names, ",")}, nil
}
