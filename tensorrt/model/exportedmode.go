package model

// torch.export writes the mode that a model was in into the arguments of its dropouts and batch
// norms, and the graph has nothing of the other mode. This file finds those ops, so that nn.Train
// and nn.Eval can refuse a switch that they cannot make.

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/internal/fixedmode"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
)

// fixedParts returns at most one part for each mode, and none if the mode changes nothing.
func fixedParts(name string, g *pt2.Graph) (parts []*fixedmode.Part) {
	var training, evaluating, removed string
	g.Each(func(n *pt2.Node) {
		what, isTraining := modeOf(n)
		place := ""
		if n.Module != "" {
			place = " in " + n.Module
		}
		switch {
		case what != "" && isTraining:
			training = cmp.Or(training, what+place)
		case what != "":
			evaluating = cmp.Or(evaluating, what+place)
		case n.FromDropout && n.Name() == "clone":
			removed = cmp.Or(removed, "dropout"+place)
		}
	})
	// Decomposing leaves only a copy of a dropout that drops nothing. Beside ops
	// that are in training mode, that is because its probability is 0.
	if training == "" {
		evaluating = cmp.Or(evaluating, removed)
	}
	if training != "" {
		reason := fmt.Sprintf("%s was exported with its %s in training mode; call eval() on the model, and export it again", name, training)
		parts = append(parts, &fixedmode.Part{Training: true, Reason: reason})
	}
	if evaluating != "" {
		reason := fmt.Sprintf("%s was exported with its %s in evaluation mode; call train() on the model, and export it again", name, evaluating)
		parts = append(parts, &fixedmode.Part{Training: false, Reason: reason})
	}
	return parts
}

// modeOf says what kind of layer a node is and which mode it is in, or "" if it acts alike in both.
func modeOf(n *pt2.Node) (what string, training bool) {
	positive := func(i int, keyword string) bool {
		x := n.Argument(i, keyword)
		return pt2.IsNumber(x) && pt2.Truth(x)
	}
	switch strings.TrimSuffix(n.Name(), "_") {
	case "dropout", "feature_dropout", "native_dropout":
		if positive(1, "p") {
			return "dropout", n.Argument(2, "train") != false
		}
	case "bernoulli":
		if n.FromDropout {
			return "dropout", true
		}
	case "scaled_dot_product_attention":
		if positive(4, "dropout_p") {
			return "attention's dropout", true
		}
	case "_scaled_dot_product_flash_attention_for_cpu":
		if positive(3, "dropout_p") {
			return "attention's dropout", true
		}
	case "lstm", "gru":
		if n.Argument(4, "num_layers") != 1 && positive(5, "dropout") {
			return "dropout", positive(6, "train")
		}
	case "batch_norm", "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_functional", "instance_norm":
		if _, hasStatistics := n.Argument(3, "running_mean").(pt2.Ref); hasStatistics {
			return "batch norm", positive(5, "training") || positive(5, "use_input_stats")
		}
	case "_native_batch_norm_legit_no_training":
		return "batch norm", false
	}
	return "", false
}
