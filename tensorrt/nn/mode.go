package nn

import (
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/fixedmode"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Mode is the flag that [Train] and [Eval] switch. A layer that acts differently in training embeds one.
// Its zero value is training mode.
type Mode struct{ evaluating bool }

// Training is true until [Eval], and again after [Train].
func (m *Mode) Training() bool {
	trace.GuardFields(m)
	return !m.evaluating
}

// Train puts each [Mode] that a model reaches in training mode, as it is when new.
// If it cannot switch one of them, that is an error, and it switches none.
func Train(model any) { switchMode("Train", model, true) }

// Eval takes each [Mode] that a model reaches out of training mode. That turns a [Dropout] off, and has a
// [BatchNorm] use its running statistics. Gradients are still recorded, outside [tensor.NoGrad].
// If it cannot switch one of them, that is an error, and it switches none.
func Eval(model any) { switchMode("Eval", model, false) }

func switchMode(op string, model any, training bool) {
	if copies := walk.Copies[Mode](model); len(copies) > 0 {
		tensor.Fail(op, "cannot switch %s, which is held by value, so only a copy would change; "+
			"hold the layer by a pointer, or pass a pointer to the struct that has it", partName(copies[0]))
	}
	walk.Find(model, 0, func(path string, part *fixedmode.Part) {
		if part.Training != training {
			tensor.Fail(op, "cannot switch %s: %s", partName(path), part.Reason)
		}
	})
	refuseHidden(op, model, findModes)
	walk.Find(model, 0, func(_ string, m *Mode) {
		trace.GuardFields(m) // so that a trace sees the switch as an effect
		m.evaluating = !training
	})
}

// findModes is the finder of whatever acts differently in training.
func findModes(root any, visit func(path string, key any)) {
	walk.Find(root, 0, func(path string, m *Mode) { visit(path, m) })
	walk.Find(root, 0, func(path string, part *fixedmode.Part) { visit(path, part) })
}
