package dispatch

// A monitor measures the tensors that pass through a model, for %numerics. Its package builds on this one,
// so the runtime knows it only by an interface. While there is none, each place that would tell it tests one field.

import "github.com/gotpu/gotpu/dispatch/core"

// A Monitor is told how a model runs. Its methods are called under the lock and between units. They may
// record primitives, but they change no tensor, draw no random number, and do not fail.
type Monitor interface {
	// BeginCell and EndCell are called as the runtime's are. EndCell comes after the cell's last flush.
	BeginCell(name string)
	EndCell()

	// EnterModule says that a module is called, from the scopes that the runtime has open. If it
	// returns a function, that is given the module's output.
	EnterModule(call MonitoredCall) (returns func(output *core.Tensor))
	// BeforeOp is given each op that the user calls.
	BeforeOp(c *core.Call)
	// EndUpdate says that no parameter is part of the way through its update.
	EndUpdate()

	// BeginPass reports whether a backward pass is one that trains the model. The inputs are nil for Backward.
	BeginPass(output *core.Tensor, inputs []*core.Tensor) (trains bool)
	// Reached gives the gradient of a node that has a tag, in such a pass.
	Reached(tag any, gradient *core.Tensor)
	// Collected gives the gradient that a leaf has at the end of such a pass.
	Collected(leaf, gradient *core.Tensor)

	// BeginCompiled says that a compiled function is about to be traced or replayed. The key is nil if it
	// is known to run no module. The result stands for what is to be measured, and is 0 for nothing.
	BeginCompiled(key any) (detail int)
}

// A MonitoredCall is a call of a module.
type MonitoredCall struct {
	// Path and Types are the module's, as in event.Site.
	Path, Types string
	// Model is set if the module is the outermost. It is a key for that model.
	Model any
	// Input may be nil.
	Input *core.Tensor
}

// SetMonitor gives the runtime its one monitor, or with nil takes that away.
func (l *Locked) SetMonitor(m Monitor) { l.monitor = m }

// Monitor returns nil if there is none.
func (l *Locked) Monitor() Monitor { return l.monitor }
