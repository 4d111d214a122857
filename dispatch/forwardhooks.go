package dispatch

// A module is any value with a Forward method, so it has nowhere to keep hooks. The runtime keeps them
// instead, by the module's address, and refers to the module weakly.
//
// Three callers can see a module run: the Sequential that holds it, the interpreter if a cell has declared
// its Forward, and that method itself, as each built-in layer's does. The first of them calls the hooks.

import (
	"slices"
	"unsafe"
	"weak"

	"github.com/gotpu/gotpu/internal/ir"
)

// A ModuleKey identifies a module. A struct has the address of its first field, so the name of its type is needed too.
type ModuleKey struct {
	Address uintptr
	// Type has no package and no type arguments.
	Type string
}

// A ForwardHook sets one of Before and After. They may return a tensor to take the place of the input or the output.
type ForwardHook struct {
	Before func(input *Handle) *Handle
	After  func(input, output *Handle) *Handle

	// input and output are those of AddMoves.
	input, output func(*Handle) *Handle

	id int64
	// module turns nil once the module has been collected, when another may come to have its address.
	module weak.Pointer[byte]
}

// forwardHooks is a runtime's table of them.
type forwardHooks struct {
	// byModule has lists that are never changed in place.
	byModule map[ModuleKey][]ForwardHook
	digest   uint64
}

// AnyForwardHooks reports whether some module may have a hook. It takes no lock.
func AnyForwardHooks() bool {
	rt := existing()
	return rt != nil && rt.forwardHookCount.Load() > 0
}

// ForwardHookDigest stands for the set of hooks. It is part of a trace's signature, so removing a hook
// brings back the traces from before it.
func (l *Locked) ForwardHookDigest() uint64 { return l.forwardHooks.digest }

// AddForwardHook gives a hook to the module of a type that lies at an address.
func AddForwardHook(op string, address unsafe.Pointer, typeName string, hook ForwardHook) (remove func()) {
	key := ModuleKey{Address: uintptr(address), Type: typeName}
	hook.module = weak.Make((*byte)(address))
	rt := Current()
	var table *forwardHooks
	change := func(l *Locked, hooks []ForwardHook, added int64) {
		l.BreakGraph("it changes a module's hooks")
		table.byModule[key] = hooks
		table.digest ^= ir.SplitMix(uint64(hook.id), 1)
		l.rt.forwardHookCount.Add(added)
	}
	rt.with(op, func(l *Locked) {
		table, hook.id = &l.forwardHooks, l.nextHookID()
		table.dropCollected()
		change(l, append(slices.Clip(table.byModule[key]), hook), 1)
	})
	removed := false
	return func() {
		rt.with(op, func(l *Locked) {
			if !removed {
				removed = true
				change(l, slices.DeleteFunc(slices.Clone(table.byModule[key]), func(h ForwardHook) bool { return h.id == hook.id }), -1)
			}
		})
	}
}

// AddMoves gives a module a hook that places its input and its output on a mesh, unless it has one. Either function
// may be nil. Each keeps nothing, and returns nil or a new handle, which is freed as soon as it has served.
func AddMoves(op string, address unsafe.Pointer, typeName string, input, output func(*Handle) *Handle) {
	var hooks []ForwardHook
	With(op, func(l *Locked) { hooks = l.forwardHooks.of(ModuleKey{Address: uintptr(address), Type: typeName}) })
	if !slices.ContainsFunc(hooks, func(h ForwardHook) bool { return h.input != nil || h.output != nil }) {
		AddForwardHook(op, address, typeName, ForwardHook{input: input, output: output})
	}
}

// dropCollected lets go of the hooks of modules that are gone. It leaves the digest, so that no trace depends on the collector.
func (t *forwardHooks) dropCollected() {
	if t.byModule == nil {
		t.byModule = map[ModuleKey][]ForwardHook{}
	}
	for key, hooks := range t.byModule {
		if len(hooks) == 0 || hooks[0].module.Value() == nil {
			delete(t.byModule, key)
		}
	}
}

// A ModuleCall is a run of a module, as one of those who can see it does.
type ModuleCall struct {
	Key    ModuleKey
	SeenBy Witness
	// OwnsOutput is set if the module gives its caller a reference to the output, which is released if a hook replaces that.
	OwnsOutput bool
}

// A Witness can see a module run.
type Witness int

// The witnesses, in the order in which they see one call.
const (
	ByContainer Witness = iota
	ByInterpreter
	ByModule
)

// Run returns forward(x), with the module's hooks around it, unless an earlier witness is calling them.
func (c ModuleCall) Run(x *Handle, forward func(*Handle) *Handle) *Handle {
	var hooks []ForwardHook
	var outer ModuleCall
	With("", func(l *Locked) { hooks, outer = l.forwardHooks.of(c.Key), l.hooked })
	if hooks == nil {
		return forward(x)
	}
	marked := func(x *Handle) (y *Handle) {
		Within("", func(_ *Locked, t *Thread) { t.hooked = c }, func() { y = forward(x) })
		return y
	}
	if outer.Key == c.Key && outer.SeenBy < c.SeenBy {
		return marked(x)
	}
	return c.runHooks(hooks, x, marked)
}

func (t *forwardHooks) of(key ModuleKey) []ForwardHook {
	hooks := t.byModule[key]
	if len(hooks) == 0 || hooks[0].module.Value() == nil {
		return nil
	}
	return hooks
}

// runHooks gives the hooks handles of their own, outside every Scope, since the layers around this one free what is made in them.
func (c ModuleCall) runHooks(hooks []ForwardHook, x *Handle, forward func(*Handle) *Handle) *Handle {
	for _, hook := range hooks {
		if placed := moveBy(hook.input, x); placed != nil {
			defer placed.Release()
			x = placed
		}
		if hook.Before == nil {
			continue
		}
		replaced := callHook(x, nil, func(input, _ *Handle) *Handle { return hook.Before(input) })
		if replaced != nil {
			defer replaced.Lent()
			x = replaced
		}
	}
	y, owned := forward(x), c.OwnsOutput
	for _, hook := range hooks {
		if placed := moveBy(hook.output, y); placed != nil {
			if owned {
				y.Release()
			}
			y, owned = placed, true
		}
		if hook.After == nil {
			continue
		}
		replaced := callHook(x, y, hook.After)
		if replaced == nil {
			continue
		}
		shared := replaced.Share("")
		replaced.Lent()
		if owned {
			y.Release()
		}
		y, owned = shared, true
	}
	return y
}

func moveBy(move func(*Handle) *Handle, x *Handle) *Handle {
	if move == nil {
		return nil
	}
	return move(x)
}

func callHook(input, output *Handle, hook func(input, output *Handle) *Handle) (result *Handle) {
	Unscoped(func() {
		input, output = input.Share(""), output.Share("")
		result = hook(input, output)
		input.Lent()
		output.Lent()
	})
	return result
}
