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

// EndUpdate tells the monitor, if there is one, that an optimiser has written all its parameters.
func EndUpdate() {
	With("", func(l *Locked) {
		if l.monitor != nil {
			l.monitor.EndUpdate()
		}
	})
}

// Monitored reports whether the calling goroutine's runtime has a monitor.
func Monitored() (yes bool) {
	Current().Lock(func(l *Locked) { yes = l.monitor != nil })
	return yes
}

// Monitor tells the monitor that the origin's module is called from another's, with an input that may be nil.
// It is for modules whose ops carry their own origins, so it labels nothing, and the result has no Leave.
func (from Origin) Monitor(caller Origin, x *Handle) (e Entered) {
	With("", func(l *Locked) {
		if l.monitor == nil {
			return
		}
		module, types := l.Module, l.ModuleTypes
		from.assume(l)
		call := MonitoredCall{Path: l.Module, Types: l.ModuleTypes, Input: l.monitored(x)}
		l.Module, l.ModuleTypes = module, types
		caller.assume(l)
		e.returns = l.monitor.EnterModule(call)
	})
	return e
}

// monitorModule tells the monitor of a call that is about to change the goroutine's thread to inner.
// It returns what is to be given the module's output, or nil.
func (rt *Runtime) monitorModule(inner Thread, model any, x *Handle) (returns func(*core.Tensor)) {
	rt.with("", func(l *Locked) {
		if l.monitor == nil {
			return
		}
		if l.Tracer != nil {
			l.OwnTracer().EntersModule()
		}
		returns = l.monitor.EnterModule(MonitoredCall{Path: inner.Module, Types: inner.ModuleTypes, Model: model, Input: l.monitored(x)})
	})
	return returns
}

// monitored returns a handle's tensor, or nil if it has none. Only a trace is told that it is used.
func (l *Locked) monitored(h *Handle) *core.Tensor {
	t := l.Live(h)
	if t != nil && l.Tracing() && l.OwnTracer().Detail() > 0 {
		l.OwnTracer().Uses(h)
	}
	return t
}
