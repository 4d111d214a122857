package advice

// Attention holds all its scores in HBM while it runs. This file puts nn.FlashAttention in its place, where
// the user can: in their own call of nn.Attention, or by a field of the layer or the model that makes the call.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// languageModel is the type of tensorrt/model that has fields for flash attention and for checkpointing.
const languageModel = "LanguageModel"

func (m *moduleCall) typeName() string { return event.ModuleType(m.Module, m.Label) }

// inLanguageModel returns the call of such a model that m is, or is in, or else nil.
func inLanguageModel(m *moduleCall) *moduleCall {
	for m != nil && m.typeName() != languageModel {
		m = m.parent
	}
	return m
}

// isPlainAttention reports whether a step is attention that FlashAttention can do.
func isPlainAttention(step replay.Step) bool {
	if step.Kind != record.Op || step.Op.Name != "scaled_dot_product_attention" {
		return false
	}
	dropout := step.Arg("dropout_p")
	return step.Arg("attn_mask") == nil && step.Arg("scale") == nil && (dropout == nil || dropout == 0 || dropout == 0.0)
}

func (s *study) flashAttention() []*proposal {
	var steps []int
	var splices []rewrite.Splice
	var scores ir.Type
	for i, step := range s.Steps {
		if !isPlainAttention(step) {
			continue
		}
		switched := s.switchToFlash(i)
		if switched == nil {
			continue
		}
		steps = append(steps, i)
		for _, splice := range switched {
			if !slices.Contains(splices, splice) {
				splices = append(splices, splice)
			}
		}
		query, key := s.factOf(step.Arg("query")), s.factOf(step.Arg("key"))
		own := ir.Type{DType: ir.Float32, Dims: slices.Concat(query.Dims[:len(query.Dims)-1], key.Dims[len(key.Dims)-2:len(key.Dims)-1])}
		if scores.DType == 0 || own.Bytes() > scores.Bytes() {
			scores = own
		}
	}
	if len(steps) == 0 {
		return nil
	}
	return []*proposal{{
		Remedy: Remedy{
			Kind: KindFlash, Title: "Use flash attention",
			Why: fmt.Sprintf("Attention writes its scores, %v, to HBM. FlashAttention takes them a block at a time.", scores),
		},
		at: s.Steps[steps[0]].At, measures: []Measure{Peak, Time},
		change: func(d *draft) {
			for _, i := range steps {
				causal := d.Steps[i].Arg("is_causal") == true
				d.Steps[i].Instead = func(args []any) []*dispatch.Handle {
					operand := func(k int) *tensor.Tensor { return (*tensor.Tensor)(replay.Handle(args[k])) }
					return []*dispatch.Handle{(*dispatch.Handle)(nn.FlashAttention(operand(0), operand(1), operand(2), causal))}
				}
			}
		},
		splices: func() []rewrite.Splice { return splices },
	}}
}

// switchToFlash returns the splices that have a step's attention use the kernel, or nil if there is no way.
func (s *study) switchToFlash(i int) (splices []rewrite.Splice) {
	step := s.Steps[i]
	if m := inLanguageModel(s.moduleOf[i]); m != nil {
		return s.configure(m, m.Module, "%s.FlashAttention = true")
	}
	if m := s.moduleOf[i]; m != nil && step.Label == "MultiheadAttention" {
		variable, _, _ := strings.Cut(m.Module, ".")
		const code = "for _, m := range nn.NamedModules(%s) {\n\tif a, ok := m.(*nn.MultiheadAttention); ok {\n\t\ta.Flash = true\n\t}\n}"
		return s.configure(m.root(), variable, code)
	}
	for _, c := range s.sources.Calls(step.At, "Attention") {
		if len(c.Args) == 5 && isName(c.Args[3], "nil") {
			text := fmt.Sprintf("nn.FlashAttention(%s, %s, %s, %s)", c.Text(c.Args[0]), c.Text(c.Args[1]), c.Text(c.Args[2]), c.Text(c.Args[4]))
			splices = append(splices, c.Replace(c.CallExpr, text))
		}
	}
	return splices
}

// configure returns the splice that runs some code on a model before it is called. The code has %s for the model.
// If a variable of the session has that path, it goes before the cell's statement, and otherwise before the call's.
func (s *study) configure(m *moduleCall, path, code string) []rewrite.Splice {
	if isVariable := !strings.Contains(path, ".") && path != m.typeName(); isVariable {
		if statements := s.sources.Running(s.recording.Cell, []source.Pos{m.root().At}); len(statements) > 0 {
			return []rewrite.Splice{statements[0].Before(fmt.Sprintf(code, path))}
		}
	}
	if c, found := s.forwardCall(m); found {
		return []rewrite.Splice{c.Statement().Before(fmt.Sprintf(code, c.Text(c.Receiver)))}
	}
	return nil
}

// forwardCall finds the user's call of a module: the only one on its line, or the one whose receiver ends as its path does.
func (s *study) forwardCall(m *moduleCall) (call rewrite.Call, found bool) {
	if m.parent != nil && m.parent.At == m.At {
		return call, false
	}
	calls := s.forwardCalls(m.At)
	if len(calls) > 1 {
		last := m.Module[strings.LastIndexByte(m.Module, '.')+1:]
		calls = slices.DeleteFunc(calls, func(c rewrite.Call) bool {
			receiver := c.Text(c.Receiver)
			return !strings.EqualFold(receiver[strings.LastIndexByte(receiver, '.')+1:], last)
		})
	}
	if len(calls) != 1 {
		return call, false
	}
	return calls[0], true
}

func (s *study) forwardCalls(at source.Pos) []rewrite.Call {
	return slices.DeleteFunc(s.sources.Calls(at, "Forward"), func(c rewrite.Call) bool { return c.Receiver == nil || len(c.Args) != 1 })
}
