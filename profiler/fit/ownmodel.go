package fit

// A session's language model is on its own devices, so a trial builds another that is like it.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// An outline describes each of a model's tensors, by its name.
type outline map[string]outlined

type outlined struct {
	shape []int
	dtype tensor.DType
	// packed is one of Quantizations, or "".
	packed  string
	trained bool
}

func outlineOf(lm *model.LanguageModel) outline {
	o := outline{}
	eachWeight(lm, func(name string, t *tensor.Tensor) {
		o[name] = outlined{shape: t.Shape(), dtype: t.DType(), packed: packedForm(t), trained: t.RequiresGrad()}
	})
	return o
}

// eachWeight visits what a state dict has.
func eachWeight(lm *model.LanguageModel, visit func(name string, t *tensor.Tensor)) {
	walk.Find(lm, 0, func(name string, t *tensor.Tensor) {
		if !slices.Contains(strings.Split(name, "."), "-") {
			visit(name, t)
		}
	})
}

func packedForm(t *tensor.Tensor) string {
	parts, isPacked := (*dispatch.Handle)(t).PackedParts("%fit")
	if !isPacked {
		return ""
	}
	defer dispatch.FreeAll([]*dispatch.Handle{parts.Elements, parts.Scale, parts.Global})
	switch elements := (*tensor.Tensor)(parts.Elements).DType(); {
	case elements == tensor.Int8:
		return "int8"
	case elements != tensor.Uint8:
		return "fp8"
	case parts.Global == nil:
		return "mxfp4"
	}
	return "nvfp4"
}

// packedLayers lists the layers whose weights have each form.
func (o outline) packedLayers() map[string][]string {
	layers := map[string][]string{}
	for name, t := range o {
		if t.packed != "" {
			layers[t.packed] = append(layers[t.packed], strings.TrimSuffix(name, ".weight"))
		}
	}
	return layers
}

// ranks has that of each layer's adapter.
func (o outline) ranks() map[string]int {
	ranks := map[string]int{}
	for name, t := range o {
		if layer, isAdapter := strings.CutSuffix(name, ".lora_A.weight"); isAdapter {
			ranks[layer] = t.shape[len(t.shape)-2]
		}
	}
	return ranks
}

func (s *study) openOwnModel(q Question, lm *model.LanguageModel) error {
	if lm == nil || lm.Config().Type == "" {
		return fmt.Errorf("%s is nil, or a zero value", q.Model)
	}
	if err := s.ask(q); err != nil {
		return err
	}
	m, err := newLanguageModel(&s.asked, lm.Config())
	if err != nil {
		return err
	}
	m.like = outlineOf(lm)
	m.config.Quantization, m.config.DType = "", cmp.Or(m.like["model.embed_tokens.weight"].dtype, m.like["transformer.wte.weight"].dtype, m.config.DType)
	s.useSubject(m)
	return nil
}

// imitate gives a model that was built from a configuration the packed weights, the adapters and the frozen tensors of the session's.
// A model with fewer layers has those of its own.
func (o outline) imitate(lm *model.LanguageModel, t *trial) error {
	built := outlineOf(lm)
	isMissing := func(layer string) bool { return built[layer+".weight"].shape == nil && built[layer].shape == nil }
	packed := o.packedLayers()
	for _, form := range slices.Sorted(maps.Keys(packed)) {
		if layers := slices.DeleteFunc(packed[form], isMissing); len(layers) > 0 && t.Quantize == "" {
			pack(lm, form, layers...)
		}
	}
	ranks := o.ranks()
	maps.DeleteFunc(ranks, func(layer string, _ int) bool { return isMissing(layer) })
	if len(ranks) > 0 {
		nn.AttachLoRA(lm, nn.LoRAOptions{Targets: slices.Sorted(maps.Keys(ranks)), Ranks: ranks})
	}
	eachWeight(lm, func(name string, weight *tensor.Tensor) {
		if o[name].trained && !weight.RequiresGrad() && packedForm(weight) == "" {
			weight.RequireGrad()
		} else if !o[name].trained && weight.RequiresGrad() {
			weight.Freeze()
		}
	})
	if t.subject != t.study.subject {
		return nil
	}
	built = outlineOf(lm)
	for _, name := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(o)), maps.Keys(built)))) {
		if !slices.Equal(o[name].shape, built[name].shape) {
			return fmt.Errorf("%s differs from its configuration at %s, so it cannot be built again; run a step in a cell, and then %%fit", t.Model, name)
		}
	}
	return nil
}

func (o outline) describe(t *trial, r *profiler.Fit) {
	a := &r.Assumptions
	if t.Quantize == "" {
		a.Quantization = strings.Join(slices.Sorted(maps.Keys(o.packedLayers())), ", ")
	}
	for _, rank := range o.ranks() {
		a.LoRARank = max(a.LoRARank, rank)
	}
	if t.Train {
		r.Notes = append(r.Notes, fmt.Sprintf("It has the weights of %s, and is run as the flags say. "+
			"Its own fields for attention, checkpointing and the loss are not read; to plan with those, run a step and then %%fit.", t.Model))
	}
}
