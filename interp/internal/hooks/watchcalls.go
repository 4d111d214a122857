package hooks

// A watch cannot see what compiled code does. So it knows, by name, the compiled functions that depend only
// on their arguments, and guards on what those lead to. A call of any other is a graph break.

import (
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// CompiledCode tells a session's compiled functions from its interpreted ones.
type CompiledCode struct {
	functions sync.Map // the pointer that is a function's value → compiledFunction
	// interpreted holds the types whose methods are the session's.
	interpreted sync.Map // reflect.Type → true
}

type compiledFunction struct {
	// pkg is an import path, and name is the function's or the method's, without a receiver.
	pkg, name string
	// signature is nil if it is not known. A method's starts with its receiver.
	signature reflect.Type
}

// AddFunction notes a compiled function or method, which cells can hold as a value.
func (c *CompiledCode) AddFunction(pkg, name string, f reflect.Value) {
	c.functions.Store(identityOf(f), compiledFunction{pkg: pkg, name: name, signature: f.Type()})
}

// AddInterpreted notes a type whose methods are the session's.
func (c *CompiledCode) AddInterpreted(t reflect.Type) {
	c.interpreted.Store(t, true)
	c.interpreted.Store(reflect.PointerTo(t), true)
}

func identityOf(f reflect.Value) unsafe.Pointer { return *(*unsafe.Pointer)(forge.Address(f)) }

// describe reports whether a function value is compiled, and what it is.
func (c *CompiledCode) describe(f reflect.Value) (_ compiledFunction, compiled bool) {
	if known, ok := c.functions.Load(identityOf(f)); ok {
		return known.(compiledFunction), true
	}
	if f.Pointer() == sample.Pointer() { // it is from reflect.MakeFunc, and reports its own calls
		return compiledFunction{}, false
	}
	// It is a closure that compiled code has returned, with a name such as "a/b.Outer.func1".
	folder, rest := path.Split(runtime.FuncForPC(f.Pointer()).Name())
	pkg, rest, _ := strings.Cut(rest, ".")
	name, _, _ := strings.Cut(rest, ".func")
	return compiledFunction{pkg: folder + pkg, name: name}, true
}

const tensorrt = "github.com/gotpu/gotpu/tensorrt/"

// reach returns how far into its arguments a function can look, or nil if it may depend on anything else,
// or has an effect. What gotpu's functions do to tensors, dispatch traces or breaks on by itself.
func (f compiledFunction) reach() *reach {
	named := func(r *reach, names ...string) *reach {
		if slices.Contains(names, f.name) {
			return r
		}
		return nil
	}
	switch f.pkg {
	case tensorrt + "tensor", tensorrt + "transformer":
		return operands
	case tensorrt + "nn":
		switch f.name {
		case "Parameters", "NamedParameters", "ZeroGrad", "StateDict", "Freeze", "Unfreeze", "Cast", "To":
			return tensorsOfModel
		case "Train", "Eval", "NamedModules":
			return wholeModel
		case "LoadStateDict":
			return nil
		}
		return operands
	case tensorrt + "optim":
		return named(operands, "Step", "ZeroGrad", "ClipNorm", "ClipValue", "Warmup", "Cosine", "Linear", "StepDecay",
			"Accumulate", "AccumulateWeighted", "Apply", "State", "Vary", "Guard", "CheckSetting")
	case tensorrt + "model":
		return named(operands, "Forward", "ForwardMasked", "Loss", "LossMasked", "Next", "Call", "CallNamed", "Parameters", "Config", "Inputs", "Outputs", "Encode", "EncodeBare", "Decode",
			"Hidden", "Pooled", "Logits", "Body")
	case tensorrt + "data":
		return named(operands, "Batches", "ShuffledBatches", "batches")
	case tensorrt + "dist":
		return named(operands, "Forward", "ForwardBags", "Distribute", "FromLocal", "Full", "Local", "MeshOf", "Placements", "Shard", "StridedShard", "Replicate", "Partial",
			"Batch", "BatchWays", "Slices", "Axes", "Size", "Index", "Device")
	case tensorrt + "tpu":
		return named(operands, "WithPrecision", "WithStream", "DefaultStream", "NewStream", "Synchronize")
	case "math", "math/bits", "math/cmplx", "unicode", "sort", "errors", "container/heap", "container/list":
		return everything
	case "strings", "strconv", "unicode/utf8":
		// These write past the end of a slice, or are iterators with a state of their own.
		if strings.HasPrefix(f.name, "Append") || f.signature == nil {
			return nil
		}
		return everything
	case "fmt":
		return named(everything, "Sprint", "Sprintf", "Sprintln", "Errorf", "Fprint", "Fprintf", "Fprintln")
	case "math/rand", "math/rand/v2":
		// The other functions draw from the process's own generator.
		if strings.HasPrefix(f.name, "New") || f.signature != nil && f.signature.NumIn() > 0 && f.signature.In(0).Kind() == reflect.Pointer {
			return everything
		}
	case "gotpu/compiled":
		return named(everything, "Sort", "SortFunc")
	}
	return nil
}

// admit returns f's reach, or breaks the graph if it has none.
func (w *watch) admit(f compiledFunction) *reach {
	r := f.reach()
	if r == nil {
		w.Break(w.here(), "it calls "+path.Base(strings.TrimSuffix(f.pkg, "/v2"))+"."+f.name+", which may have an effect, or give another result the next time")
	}
	return r
}

// callCompiled tells the watch of a call's arguments, makes the call, and tells it of the results.
func (w *watch) callCompiled(f compiledFunction, args values, call func() values) values {
	r := w.admit(f)
	if r == nil {
		return call()
	}
	search := w.newSearch(r)
	for i, arg := range args {
		if f.signature != nil {
			arg = forge.As(arg, f.signature.In(i))
		}
		search.read(arg)
	}
	results := call()
	if f.signature != nil && w.Recording() {
		search = w.newSearch(newResults)
		for i, result := range results {
			search.read(forge.As(result, f.signature.Out(i)))
		}
	}
	return results
}

// callValue calls a function value of any kind.
func (rt *Runtime) callValue(f reflect.Value, args values) values {
	if f.IsNil() {
		panic(nilDereference)
	}
	if w := rt.recording(); w != nil {
		if known, compiled := w.compiled.describe(f); compiled {
			return w.callCompiled(known, args, func() values { return f.Call(args) })
		}
	}
	return f.Call(args)
}

// Caller returns what calls a compiled function, in a way that a watch can see.
func (rt *Runtime) Caller(f reflect.Value) reify.Callable {
	return func(args values) values { return rt.callValue(f, args) }
}

// WatchedMethod lets a watch see a call of an interface's method, if what the interface holds is compiled.
func (rt *Runtime) WatchedMethod(name string, invoke reify.Callable) reify.Callable {
	return func(args values) values {
		w := rt.recording()
		if w == nil || words(args[0]).Table == 0 {
			return invoke(args)
		}
		receiver := reflect.ValueOf(words(args[0]).Unpack(false))
		if _, interpreted := w.compiled.interpreted.Load(receiver.Type()); interpreted {
			return invoke(args)
		}
		named := receiver.Type()
		if named.Kind() == reflect.Pointer {
			named = named.Elem()
		}
		method, exported := receiver.Type().MethodByName(name)
		if !exported {
			w.Break(w.here(), "it calls the unexported method "+name+" of a compiled type")
			return invoke(args)
		}
		f := compiledFunction{pkg: named.PkgPath(), name: name, signature: method.Type}
		return w.callCompiled(f, append(values{receiver}, args[1:]...), func() values { return invoke(args) })
	}
}
