package hooks

import (
	"fmt"
	"go/types"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// values are what a hook takes and returns. Those that it takes are of twin types, and those
// that it returns need only have the layout.
type values = []reflect.Value

// Site is an instruction that a hook is made for, while the table of types is locked.
type Site struct {
	*Runtime
	Instr *code.Instr
	// Function is that of a Closure.
	Function *Function
	// Mentions lists the variables of the session that a Closure's function uses.
	Mentions func() []walk.Variable
	// Watched is set for an instruction of a watched body that Watches reports.
	Watched bool

	in, out []*reify.Type
	twins   []reflect.Type // of the outputs
}

var operations = map[code.Op]func(Site) reify.Callable{
	code.Closure: Site.closure, code.Bind: Site.bind, code.Frame: Site.frame, code.Enter: Site.enter, code.Defer: Site.deferCall, code.Go: Site.goCall,
	code.Panic: Site.panic, code.Recover: Site.recover, code.Poll: Site.poll, code.BadYield: Site.badYield, code.Print: Site.print,
	code.Rebind: Site.rebind, code.Assigned: Site.assigned, code.Defined: Site.defined, code.Show: Site.show,

	code.Box: Site.box, code.Assert: Site.assert, code.Equal: Site.equal,

	code.New: Site.new, code.Make: Site.make, code.Literal: Site.literal, code.Offset: Site.offset, code.Unsafe: Site.unsafe,
	code.Slice: Site.slice, code.Append: Site.append, code.Extend: Site.extend, code.Copy: Site.copy, code.Clear: Site.clear,
	code.Reserve: Site.reserve, code.BadIndex: Site.badIndex,

	code.Size: Site.size, code.Lookup: Site.lookup, code.Update: Site.update, code.Delete: Site.update, code.Entries: Site.entries, code.Next: Site.next,
	code.Select: Site.choose, code.Close: Site.close,

	code.Cast: Site.cast, code.Recast: Site.recast, code.Extreme: Site.extreme, code.Complex: Site.complex, code.Parts: Site.parts,
	code.Rune: Site.rune, code.BadShift: Site.badShift,
}

// Hook returns the function that does the instruction.
func (s Site) Hook() reflect.Value {
	var inputs []reflect.Type
	for i, t := range s.Instr.Types {
		if i < len(s.Instr.In) {
			s.in, inputs = append(s.in, s.Types.Of(t)), append(inputs, s.Types.Twin(t))
		} else {
			s.out, s.twins = append(s.out, s.Types.Of(t)), append(s.twins, s.Types.Twin(t))
		}
	}
	if s.Instr.Op == code.Load { // its hook only looks on
		s.twins = nil
	}
	signature, twins := reflect.FuncOf(inputs, s.twins, false), s.twins
	var do reify.Callable
	if s.Watched {
		do = s.watched()
	} else if f := s.quick(inputs); f != nil {
		return forge.As(reflect.ValueOf(f), signature)
	} else {
		do = operations[s.Instr.Op](s)
	}
	return reflect.MakeFunc(signature, func(args values) values {
		results := do(args)[:len(twins)]
		for i, twin := range twins {
			results[i] = forge.As(results[i], twin)
		}
		return results
	})
}

// quick returns the hook as a compiled function whose arguments have the twins' layouts, or nil.
// yaegi calls one of those in half the time.
func (s Site) quick(inputs []reflect.Type) any {
	switch op := s.Instr.Op; {
	case op == code.Retain:
		return (*dispatch.Handle).Retain
	case op == code.Release && inputs[0].Kind() == reflect.Slice:
		return func(list []*dispatch.Handle) {
			for _, h := range list {
				h.Release()
			}
		}
	case op == code.Release:
		return (*dispatch.Handle).Release
	case op == code.Box && inputs[0].Kind() == reflect.Pointer:
		return s.boxPointer()
	case op == code.Lookup || op == code.Update:
		return s.quickMap(inputs)
	}
	return nil
}

func one(v reflect.Value) values { return values{v} }

func boxed(x any) values { return values{reflect.ValueOf(x)} }

// asReal gives a value the type that compiled code knows it by.
func asReal(v reflect.Value, t *reify.Type) reflect.Value { return forge.As(v, t.Real()) }

func (s Site) closure() reify.Callable {
	f, twin, holder := s.Function, s.twins[0], s.holder()
	return func(captured values) values {
		captured = slices.Clone(captured)
		call := func(args values) values { return f.call(captured, args) }
		return one(holder.makeFunc(twin, captured, s.UnlessOutdated(s.Instr.Dependencies, call)))
	}
}

func (s Site) bind() reify.Callable {
	twin, needsValue := s.twins[0], types.IsInterface(s.in[1].Type)
	holder, rt := s.holder(), s.Runtime
	return func(in values) values {
		method, receiver := in[0], in[1]
		if needsValue && words(receiver).Table == 0 {
			panic(nilDereference)
		}
		call := func(args values) values { return rt.callValue(method, append(values{receiver}, args...)) }
		return one(holder.makeFunc(twin, values{method, receiver}, s.UnlessOutdated(s.Instr.Dependencies, call)))
	}
}

var nilDereference = raised(func() { _ = *(*int)(nil) })

// later returns a call of the first of some values with the rest.
func (rt *Runtime) later(in values) func() {
	in = slices.Clone(in)
	return func() { rt.callValue(in[0], in[1:]) }
}

func (s Site) frame() reify.Callable {
	return func(results values) values {
		fr := s.find().top
		fr.results = append(fr.results, results...)
		return boxed(fr)
	}
}

func (Site) enter() reify.Callable {
	return func(in values) values {
		fr := (*frame)(in[0].UnsafePointer())
		entered := dispatch.EnterModule(words(in[1]).Unpack(true), handle(in[2]))
		fr.deferred = append(fr.deferred, entered.Leave)
		if entered.Monitored() {
			fr.module = new(entered)
		}
		return nil
	}
}

func (s Site) deferCall() reify.Callable {
	return func(in values) values {
		fr := (*frame)(in[0].UnsafePointer())
		fr.deferred = append(fr.deferred, s.later(in[1:]))
		return nil
	}
}

func (s Site) goCall() reify.Callable {
	return func(in values) values {
		s.find().start(s.later(in))
		return nil
	}
}

func (Site) panic() reify.Callable {
	return func(in values) values { panic(words(in[0]).Unpack(true)) }
}

func (s Site) recover() reify.Callable {
	return func(values) values { return one(reflect.ValueOf(new(s.find().recover(s.Instr.Variant))).Elem()) }
}

// runtimeError is one that only the compiler's own code could make the runtime raise.
type runtimeError string

func (e runtimeError) Error() string { return "runtime error: " + string(e) }
func (runtimeError) RuntimeError()   {}

var _ runtime.Error = runtimeError("")

func (Site) badYield() reify.Callable {
	return func(in values) values {
		const continued = "range function continued iteration after "
		panic(runtimeError([]string{
			code.InBody: continued + "loop body panic", code.Swallowed: "range function recovered a loop body panic and did not resume panicking",
			code.Finished: continued + "whole loop exit", code.Left: continued + "function for loop body returned false",
		}[min(in[2].Int(), code.Left)]))
	}
}

func (s Site) print() reify.Callable {
	return func(in values) values {
		var texts []string
		for _, v := range in {
			switch {
			case v.CanFloat():
				texts = append(texts, strconv.FormatFloat(v.Float(), 'g', -1, v.Type().Bits()))
			case v.Kind() == reflect.Struct:
				texts = append(texts, fmt.Sprintf("(%#x,%p)", words(v).Table, words(v).Data))
			case v.Kind() == reflect.Slice:
				texts = append(texts, fmt.Sprintf("[%d/%d]%p", v.Len(), v.Cap(), v.UnsafePointer()))
			case v.Kind() == reflect.Pointer || v.Kind() == reflect.UnsafePointer || v.Kind() == reflect.Func:
				texts = append(texts, fmt.Sprintf("%p", v.UnsafePointer()))
			default:
				texts = append(texts, fmt.Sprint(v))
			}
		}
		if s.Instr.Variant {
			fmt.Fprintln(os.Stderr, strings.Join(texts, " "))
		} else {
			fmt.Fprint(os.Stderr, strings.Join(texts, ""))
		}
		return nil
	}
}
