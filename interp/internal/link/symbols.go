package link

import (
	"fmt"
	"go/types"
	"reflect"
	"regexp"
	"slices"
	"sync"

	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/forge"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/interp/internal/reify"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

// Twin, Slot, Value, Hook and Thread implement lower.Linker.

func (b *batch) Twin(t types.Type) reflect.Type { return b.Types.Twin(t) }

func (b *batch) Slot(t types.Type) reflect.Type {
	twin := b.Twin(t)
	b.Reserve("a value", 1, twin.Size())
	return twin
}

func (b *batch) Thread() reflect.Type { return reflect.TypeFor[*hooks.Thread]() }

func (b *batch) Hook(in *code.Instr) reflect.Value {
	return hooks.Site{Runtime: b.Runtime, Instr: in, Function: b.closures[in.Func], Mentions: b.mentionsOfLiteral(in.Func), Watched: b.Watches(in)}.Hook()
}

func (b *batch) Value(v code.Value) reflect.Value {
	if linked, known := b.values[v]; known {
		return linked
	}
	switch v := v.(type) {
	case *code.Const:
		return b.Types.Constant(v)
	case *code.Global:
		b.values[v] = b.Variable(v)
	case *code.Callee:
		b.values[v] = forge.As(b.function(v).value, b.Twin(v.Type()))
	}
	return b.values[v]
}

// Variable returns a pointer to a variable of the session or of a package.
func (l *Linker) Variable(g *code.Global) reflect.Value {
	twin := l.Types.Twin(g.Type())
	if g.Entity == nil {
		return forge.As(symbols.Value(g.Obj.Pkg().Path(), g.Obj.Name()), twin)
	}
	if g.Entity.Linked == nil {
		l.Reserve(g.Entity.Name, 1, twin.Elem().Size())
		g.Entity.Linked = reflect.New(twin.Elem())
	}
	return g.Entity.Linked.(reflect.Value)
}

// linked is a function in the two forms that callers need.
type linked struct {
	value reflect.Value
	call  reify.Callable
}

func (l *Linker) function(c *code.Callee) *linked {
	if e := c.Entity(); e != nil {
		in := l.instance(e, c.TypeArgs)
		if in.call == nil {
			in.value, in.call = hooks.MakeFunc(l.Types.Twin(c.T), l.mentions(c.Obj), in.Call), in.Call
		}
		return &in.linked
	}
	key := c.Obj.FullName()
	if c.Obj.Signature().Recv() != nil {
		key = c.Obj.Id() + " " + l.Types.Library.Key(c.T.Params().At(0).Type())
	}
	if l.compiled[key] == nil {
		l.compiled[key] = l.compiledFunction(c)
		if !prompt.MatchString(c.Obj.FullName()) {
			l.MayBeWoken.Store(true)
		}
	}
	return l.compiled[key]
}

// prompt matches compiled functions that leave no timer or goroutine of their own behind.
var prompt = regexp.MustCompile(`^[(*]*(error\)|interface\)|time\.(Sleep|Now|Since|Duration|Time\))|os\.(Exit|File)|` +
	`(main|bufio|bytes|errors|fmt|log|math|math/rand|math/rand/v2|sort|strconv|strings|sync|sync/atomic|unicode|unicode/utf8|gotpu/compiled)\.)`)

func (l *Linker) compiledFunction(c *code.Callee) *linked {
	twin := l.Types.Twin(c.T)
	var v reflect.Value
	var recv types.Type
	if c.Obj.Signature().Recv() != nil {
		recv = c.T.Params().At(0).Type()
	}
	switch override := l.overrides[c.Obj.FullName()]; {
	case recv != nil && types.IsInterface(recv):
		call := l.invoke(recv, c)
		if f, ok := l.overrides["(sync.Locker)."+c.Obj.Name()].(func(sync.Locker)); ok && twin.NumIn()+twin.NumOut() == 1 {
			call = hooks.AsLocker(call, f)
		}
		call = l.WatchedMethod(c.Obj.Name(), call)
		return &linked{reflect.MakeFunc(twin, call), call}
	case override != nil:
		v = reflect.ValueOf(override)
	case recv == nil:
		v = symbols.Value(c.Obj.Pkg().Path(), c.Obj.Name())
	case !c.Obj.Exported(): // it is promoted to an interpreted type, and reflection cannot reach it
		return &linked{call: l.throughInterface(recv, c)}
	default:
		m, _ := l.Types.Real(recv).MethodByName(c.Obj.Name())
		v = m.Func
	}
	l.compiledCode.AddFunction(c.Obj.Pkg().Path(), c.Obj.Name(), v)
	v = forge.As(v, twin)
	return &linked{v, l.Caller(v)}
}

func (l *Linker) invoke(iface types.Type, c *code.Callee) reify.Callable {
	sig := l.Types.Twin(c.T)
	params := slices.Collect(sig.Ins())
	params[0] = l.Types.Twin(code.Opaque)
	return hooks.Invoke(l.Types.Of(iface), c.Obj, reflect.FuncOf(params, slices.Collect(sig.Outs()), false))
}

func (l *Linker) throughInterface(recv types.Type, c *code.Callee) reify.Callable {
	sig := c.Obj.Signature()
	method := types.NewFunc(0, c.Obj.Pkg(), c.Obj.Name(), types.NewSignatureType(nil, nil, nil, sig.Params(), sig.Results(), sig.Variadic()))
	iface := types.NewInterfaceType([]*types.Func{method}, nil).Complete()
	from, to, call := l.Types.Of(recv), l.Types.Of(iface), l.WatchedMethod(c.Obj.Name(), l.invoke(iface, c))
	return func(args []reflect.Value) []reflect.Value {
		packed, _ := forge.Pack(forge.As(args[0], from.Real()).Interface(), to.Real())
		args[0] = reflect.ValueOf(packed)
		return call(args)
	}
}

// An instance is an interpreted function, with its type arguments if it is generic.
type instance struct {
	*hooks.Function
	linked
	args  []types.Type
	epoch int64
}

func instances(e *check.Entity) map[string]*instance {
	if e.Linked == nil {
		e.Linked = map[string]*instance{}
	}
	return e.Linked.(map[string]*instance)
}

// instance returns a function that is compiled when it is first called, unless it is given a
// body before that.
func (l *Linker) instance(e *check.Entity, args []types.Type) *instance {
	key := ""
	for _, t := range args {
		key += l.Types.Library.Key(t) + ";"
	}
	in := instances(e)[key]
	if in == nil {
		declared := e.Func.Obj.Signature()
		results := (&reify.Instance{Args: args, Declared: declared}).Actual(declared).(*types.Signature).Results()
		in = &instance{Function: l.newFunction(code.TupleTypes(results)), args: args, epoch: l.epoch.Load()}
		in.Module = moduleOf(e.Func.Obj)
		in.Compile = func() reify.Callable { return l.compileLate(e, in) }
		instances(e)[key] = in
	}
	if args != nil && in.epoch != l.epoch.Load() { // the arguments know the methods of their own cell
		in.args, in.epoch = args, l.epoch.Load()
		in.SetBody(nil)
	}
	return in
}

// moduleOf returns the name of the type that a method makes an nn.Module, if its receiver is a pointer. Otherwise it returns "".
func moduleOf(method *types.Func) string {
	signature := method.Signature()
	isOneTensor := func(list *types.Tuple) bool { return list.Len() == 1 && code.IsTensor(list.At(0).Type()) }
	if method.Name() != "Forward" || signature.Recv() == nil || !isOneTensor(signature.Params()) || !isOneTensor(signature.Results()) {
		return ""
	}
	pointer, isPointer := types.Unalias(signature.Recv().Type()).(*types.Pointer)
	if !isPointer {
		return ""
	}
	if named, isNamed := types.Unalias(pointer.Elem()).(*types.Named); isNamed {
		return named.Obj().Name()
	}
	return ""
}

func (l *Linker) compileLate(e *check.Entity, in *instance) reify.Callable {
	l.Types.Lock()
	defer l.Types.Unlock()
	body, err := l.compileFunction(e.Func, in.args)
	if err != nil {
		panic(fmt.Errorf("%s is valid Go, but the interpreter cannot run it: %w", e.Name, err))
	}
	in.SetBody(body)
	return body
}

func (l *Linker) newFunction(results []types.Type) *hooks.Function {
	f := &hooks.Function{Runtime: l.Runtime}
	for _, t := range results {
		f.Results, f.Tensors = append(f.Results, l.Types.Twin(t)), append(f.Tensors, code.IsTensor(t))
	}
	return f
}
