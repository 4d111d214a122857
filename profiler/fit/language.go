package fit

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// usualLossChunks is the parts in which the loss takes the logits, unless that is given.
const usualLossChunks = 8

// A languageModel is built from its configuration alone.
type languageModel struct {
	config model.Config
	// length and kvLength have their defaults filled in. Without a cache, the latter is 0.
	length, kvLength int
	// published is the context that the configuration had. The one in config has room for the question.
	published int
	// like is nil, or a session's model that it imitates.
	like outline
}

func openLanguageModel(q *Question) (subject, error) {
	config, err := model.ReadConfig(q.Model)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, fmt.Errorf("%w\n\nfit takes any file from torch.export; gotpu fit --help has a script that needs no weights", err)
	}
	if err != nil {
		return nil, err
	}
	return newLanguageModel(q, config)
}

func newLanguageModel(q *Question, config model.Config) (*languageModel, error) {
	if err := q.refuse("is for an exported program; give a language model --batch and --seq", "input"); err != nil {
		return nil, err
	}
	if config.Experts == 0 && q.mesh().size(expertAxis) > 1 {
		return nil, fmt.Errorf("--mesh has an expert axis, and %s has no experts", q.Model)
	}
	m := &languageModel{published: config.Context, config: config, length: cmp.Or(q.Length, min(usualLength, (config.Context+1)/2))}
	longest := m.length
	for _, shape := range q.Shapes {
		if len(shape) != 2 {
			return nil, fmt.Errorf("--shapes for a language model are BATCHxLENGTH, as 1x128, and %v is not", shape)
		}
		longest = max(longest, shape[1])
	}
	var err error
	if m.kvLength, err = q.cacheLength(longest, config.Context); err != nil {
		return nil, err
	}
	m.config.Context = max(config.Context, longest, m.kvLength)
	if m.config.Context > config.Context && config.Type == "gpt2" { // whose positions are learned
		return nil, fmt.Errorf("a sequence of %d is longer than the %d positions of %s", m.config.Context, config.Context, q.Model)
	}
	return m, nil
}

func (m *languageModel) describe(t *trial, r *profiler.Fit) {
	c, a := m.config, &r.Assumptions
	r.Description = fmt.Sprintf("%s, %s of size %d", c.Type, units.Count(c.Layers, "layer"), c.Hidden)
	if c.Experts > 0 {
		r.Description += fmt.Sprintf(", %d of %d experts for each token", c.ActiveExperts, c.Experts)
	}
	a.Attention = cmp.Or(t.Attention, Attentions[0])
	if m.kvLength > 0 {
		a.Attention, a.KVLength, a.PrefillChunk = "paged", m.kvLength, cmp.Or(t.PrefillChunk, usualChunk)
		a.KVDType = dtypeName(cmp.Or(t.KVDType, t.DType, c.DType))
		if !t.splitsBatch() {
			a.KVDType = cmp.Or(dtypeName(t.cacheDType()), a.KVDType)
		}
		t.describeServing(r)
		if t.Attention == "plain" {
			r.Notes = append(r.Notes, "A KV cache is read by the paged kernel, so --attention plain applies only with --kv-length 0.")
		}
	}
	if t.Train {
		a.LossChunks = m.lossChunks(&t.Question)
		a.Loss = "cross-entropy of the next token, in " + units.Count(a.LossChunks, "chunk")
		if t.WideLogits {
			a.Loss += " of f32 logits"
		}
	}
	if m.length > m.published {
		r.Notes = append(r.Notes, fmt.Sprintf("The sequence is longer than the %s of the configuration, which was extended for it.", units.Count(m.published, "position")))
	}
	if t.Train {
		r.TokensPerSecond = float64(a.GlobalBatch) * float64(m.length) / r.StepSeconds
	}
	if t.Train && t.trainedCount == t.count {
		r.NominalMFU = m.nominalFLOPs(t.model, t.whole(t.shape())) / (r.StepSeconds * t.chip().FLOPs * float64(t.devices()))
	}
	switch a.Quantization = m.quantization(&t.Question); {
	case c.Quantization == "" || t.Quantize != "" || a.Quantization != "":
	case c.PackedAs() == "":
		r.Notes = append(r.Notes, fmt.Sprintf("Its published weights are quantised (%s) in a form that gotpu does not read. "+
			"These figures are for unpacked ones; --quantize plans the nearest form that it does.", c.Quantization))
	default:
		r.Notes = append(r.Notes, fmt.Sprintf("Its published weights are packed (%s), and are unpacked to be trained. With --lora they stay packed.", c.PackedAs()))
	}
	a.NarrowActivations = t.Autocast != 0 && t.Autocast != tensor.Float32 && !t.WideActivations && cmp.Or(t.DType, c.DType) == tensor.Float32
	if m.like != nil {
		m.like.describe(t, r)
	}
}

// nominalFLOPs is what published utilisations count for a training step (Chowdhery et al.,
// 2022, appendix B): for each token, 6 for each parameter that multiplies it, and attention
// without its causal mask or any window. Of a mixture's experts, only those that a token takes multiply it.
func (m *languageModel) nominalFLOPs(loaded any, shape []int) float64 {
	c, multiplying := m.config, 0.0
	for path, p := range nn.NamedParameters(loaded) {
		share := 1.0
		if strings.Contains(path, ".experts.") {
			share = float64(c.ActiveExperts) / float64(c.Experts)
		}
		multiplying += share * float64(p.NumElements())
	}
	if !c.Tied {
		multiplying -= float64(c.Vocabulary) * float64(c.Hidden)
	}
	attention := 6 * float64(c.Layers) * float64(c.Heads*(c.HeadSize+cmp.Or(c.ValueSize, c.HeadSize))) * float64(shape[1])
	return (6*multiplying + attention) * float64(shape[0]) * float64(shape[1])
}

func (m *languageModel) shape(q *Question) []int { return []int{cmp.Or(q.Batch, 1), m.length} }

func (m *languageModel) batches() (least, most int, err error) {
	if m.kvLength > 0 {
		return 1, mostSequences, nil
	}
	return 1, MaxSize, nil
}

// leastContextShare is the fewest tokens of a sequence that are worth a device of their own.
const leastContextShare = 1024

func (m *languageModel) divides(axis string, size int) bool {
	switch axis {
	case tpAxis:
		return m.config.Heads%size == 0 && size <= mostTP
	case expertAxis:
		return size == 1 || m.config.Experts > 0 && m.config.Experts%size == 0
	case contextAxis:
		return size == 1 || m.length%size == 0 && m.length/size >= leastContextShare
	}
	return true
}

func (m *languageModel) withLayers(count int) *languageModel {
	shorter := *m
	shorter.config.Layers = count
	return &shorter
}

// quantization is the form of the packed weights, or "". Published ones are unpacked to be trained.
func (m *languageModel) quantization(q *Question) string {
	if q.Quantize == "" && !q.trainsWeights() {
		return m.config.PackedAs()
	}
	return strings.TrimPrefix(q.Quantize, "none")
}

// pack does nothing for the form "". With no patterns, it leaves out the output layer and routers.
func pack(lm *model.LanguageModel, form string, patterns ...string) {
	switch form {
	case "int8":
		nn.Quantize(lm, tensor.Int8, patterns...)
	case "fp8":
		nn.Quantize(lm, tensor.Float8E4M3FN, patterns...)
	case "mxfp4":
		nn.QuantizeFP4(lm, nn.MXFP4, patterns...)
	case "nvfp4":
		nn.QuantizeFP4(lm, nn.NVFP4, patterns...)
	}
}

func (m *languageModel) inputs(_ *trial, shape []int) []input {
	return []input{{name: "input_ids", Type: ir.Type{DType: ir.Int64, Dims: shape}}}
}

func (m *languageModel) load(t *trial) (any, error) {
	if m.kvLength > 0 && t.splitsBatch() {
		if err := t.refuse("is for the serving engine, whose mesh has only data and tp axes", "kv-dtype"); err != nil {
			return nil, err
		}
	}
	lm, err := m.build(t)
	if err != nil {
		return nil, err
	}
	if t.LoRA > 0 {
		nn.AttachLoRA(lm, nn.LoRAOptions{Rank: t.LoRA})
		t.spreadModel(lm)
	}
	lm.FlashAttention, lm.LossChunks = t.Attention != "plain", m.lossChunks(&t.Question)
	lm.NarrowActivations, lm.WideLogits = !t.WideActivations, t.WideLogits
	lm.Checkpointing, lm.CheckpointPolicy = t.checkpoints(), tensor.Policy{Save: t.Save, Offload: t.Offload}
	if !t.Train {
		nn.Eval(lm)
	}
	return lm, nil
}

// build packs weights on the host, so that the devices never hold them unpacked, as they do not when packed ones are loaded.
func (m *languageModel) build(t *trial) (lm *model.LanguageModel, err error) {
	form := m.quantization(&t.Question)
	if form == "" && m.like == nil {
		return model.NewLanguageModelOn(t.onMesh, m.config, t.DType, t.spreadOptions())
	}
	if tensor.OnDevice("cpu", func() { lm, err = model.NewLanguageModel(m.config, t.DType) }); err != nil {
		return nil, err
	}
	if m.like != nil {
		if err := m.like.imitate(lm, t); err != nil {
			return nil, err
		}
	}
	var layers []string
	if t.Quantize == "" && m.config.Quantization == "mxfp4" && m.config.Experts > 0 { // as in transformers
		layers = []string{"experts.*"}
	}
	pack(lm, form, layers...)
	if t.onMesh == nil {
		nn.To(lm, "tpu")
	}
	t.spreadModel(lm)
	return lm, nil
}

// lossChunks is no more than the tokens of a sequence.
func (m *languageModel) lossChunks(q *Question) int {
	return min(cmp.Or(q.LossChunks, usualLossChunks), m.length)
}

func (m *languageModel) loss(t *trial, in []*tensor.Tensor) *tensor.Tensor {
	return t.model.(*model.LanguageModel).Loss(in[0], in[0])
}

func (m *languageModel) infer(t *trial, shape []int) {
	switch {
	case m.kvLength == 0 || t.countsCompiles:
		lm := t.model.(*model.LanguageModel)
		t.predict("forward", 1, shape, func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{lm.Forward(in[0])} })
	case t.splitsBatch():
		m.serveSplit(t, shape)
	default:
		m.serve(t, shape)
	}
}
