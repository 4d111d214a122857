package dispatch

// A module is any value with a Forward method, so it has nowhere to keep hooks. The runtime keeps them
// instead, by the module's address, and refers to the module weakly.
//
// Three callers can see a module run: the Sequential that holds it, the interpreter if a cell has declared
// its Forward, and that method itself, as each built-in layer's does. The first of them calls the hooks.

import (
	"slices"
	"sync/atomic"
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

	id int64
	// module turns nil once the module has been collected, when another may come to have its address.
	module weak.Pointer[byte]
}

// forwardHooks is a runtime's table of them.
type forwardHooks struct {
	// byModule has lists that are never changed in place.
	byModule map[ModuleKey][]ForwardHook
	// digest stands for the set of hooks. It is part of a trace's signature, so removing a hook brings back the traces from before it.
	digest uint64
}

// forwardHookCount counts the hooks that have not been removed. While it is zero, no module looks for its own.
var forwardHookCount atomic.Int64

// AnyForwardHooks reports whether some module may have a hook.
func AnyForwardHooks() bool { return forwardHookCount.Load() > 0 }

// AddForwardHook gives a hook to the module of a type that lies at an address.
func AddForwardHook(op string, address unsafe.Pointer, typeName string, hook ForwardHook) (remove func()) {
	key := ModuleKey{Address: uintptr(address), Type: typeName}
	hook.id, hook.module = hookIDs.Add(1), weak.Make((*byte)(address))
	var table *forwardHooks
	change := func(rt *runtime, hooks []ForwardHook, added int64) {
		rt.tracer.giveUp(rt.at, "it changes a module's hooks")
		table.byModule[key] = hooks
		table.digest ^= ir.SplitMix(uint64(hook.id), 1)
		forwardHookCount.Add(added)
	}
	with(op, func(rt *runtime) {
		table = &rt.forwardHooks
		table.dropCollected()
		change(rt, append(slices.Clip(table.byModule[key]), hook), 1)
	})
	removed := false
	return func() {
		with(op, func(rt *runtime) {
			if !removed {
				removed = true
				change(rt, slices.DeleteFunc(slices.Clone(table.byModule[key]), func(h ForwardHook) bool { return h.id == hook.id }), -1)
			}
		})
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
	SeenBy Observer
	// OwnsOutput is set if the module gives its caller a reference to the output, which is released if a hook replaces that.
	OwnsOutput bool
}

// An Observer can see a module run.
type Observer int

// The observers, in the order in which they see one call.
const (
	ByContainer Observer = iota
	ByInterpreter
	ByModule
)

// Run returns forward(x), with the module's hooks around it, unless an earlier observer is calling them.
func (c ModuleCall) Run(x *Handle, forward func(*Handle) *Handle) *Handle {
	var hooks []ForwardHook
	var outer ModuleCall
	with("", func(rt *runtime) { hooks, outer = rt.forwardHooks.of(c.Key), rt.module.hooked })
	if hooks == nil {
		return forward(x)
	}
	marked := func(x *Handle) (y *Handle) {
		within("", func(s *scopes) { s.module.hooked = c }, func() { y = forward(x) })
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

func callHook(input, output *Handle, hook func(input, output *Handle) *Handle) (result *Handle) {
	Unscoped(func() {
		input, output = input.Share(""), output.Share("")
		result = hook(input, output)
		input.Lent()
		output.Lent()
	})
	return result
}
