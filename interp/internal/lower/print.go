package lower

import (
	"fmt"
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/code"
)

// Linker gives lowered code what it refers to.
type Linker interface {
	// Twin returns a type, and Slot the same for a variable that yaegi will allocate.
	Twin(types.Type) reflect.Type
	Slot(types.Type) reflect.Type
	// Value returns a constant, a pointer to a global, or a function.
	Value(code.Value) reflect.Value
	// Hook returns the function that does an instruction.
	Hook(*code.Instr) reflect.Value
	// Watches reports whether an instruction's hook must run, even if yaegi could do without it.
	// That of a Load or a Store has no result, and comes before the instruction itself.
	Watches(*code.Instr) bool
	Mark(source.Pos) int
	// Thread is the type of each function's first parameter: a pointer to a struct with
	// an int At, and bools Stop and Abort.
	Thread() reflect.Type
}

// Host is the import path of the package that holds what lowered code refers to.
const Host = "host"

// File is source for yaegi. Everything in it but variables and labels is a name from Symbols.
type File struct {
	Symbols map[string]reflect.Value

	linker Linker
	pieces []string
	text   strings.Builder
	types  map[reflect.Type]string
	funcs  int
	// These belong to the function that is being written.
	body   strings.Builder
	vars   map[*code.Var]string
	zeroes map[reflect.Type]string
	locals []string
	labels map[*code.Label]string
}

// NewFile returns a file without functions.
func NewFile(l Linker) *File {
	f := &File{Symbols: map[string]reflect.Value{}, linker: l, types: map[reflect.Type]string{}}
	// With a package's name before it, each mention of a symbol would get a slot.
	fmt.Fprintf(&f.text, "package main\nimport . %q\n", Host)
	return f
}

// pieceBytes is the size past which a function starts a new piece. For each frame that a panic
// passes through, yaegi walks all of the syntax that was evaluated together with it.
const pieceBytes = 1500

// Pieces returns the text, to be evaluated piece by piece.
func (f *File) Pieces() []string { return append(f.pieces, f.text.String()) }

func (f *File) symbol(v reflect.Value) string {
	name := "s" + strconv.Itoa(len(f.Symbols)) // yaegi would list one with a capital among the functions
	f.Symbols[name] = v
	return name
}

// typ makes even int a symbol, since yaegi works out its own types anew at each call.
func (f *File) typ(t reflect.Type) string {
	switch {
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Array && t.Name() == "":
		return "*" + f.typ(t.Elem())
	case f.types[t] == "":
		f.types[t] = f.symbol(reflect.Zero(reflect.PointerTo(t)))
	}
	return f.types[t]
}

func (f *File) local(t types.Type) string {
	name := "v" + strconv.Itoa(len(f.locals))
	f.locals = append(f.locals, name+" "+f.typ(f.linker.Slot(t)))
	return name
}

func (f *File) value(v code.Value) string {
	switch v := v.(type) {
	case *code.Var:
		if f.vars[v] == "" {
			f.vars[v] = f.local(v.T)
		}
		return f.vars[v]
	case *code.Const:
		// yaegi takes a nil pointer for a type, so such a zero is a variable that is never set.
		if twin := f.linker.Twin(v.T); v.Boxed == nil && !code.Has(v.T, types.IsConstType) {
			if f.zeroes[twin] == "" {
				f.zeroes[twin] = f.local(v.T)
			}
			return f.zeroes[twin]
		}
	}
	return f.symbol(f.linker.Value(v))
}

func list[V code.Value](f *File, values []V) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = f.value(v)
	}
	return strings.Join(texts, ", ")
}

func (f *File) label(l *code.Label) string {
	if f.labels[l] == "" {
		f.labels[l] = "L" + strconv.Itoa(len(f.labels))
	}
	return f.labels[l]
}

func (f *File) line(parts ...string) {
	for _, part := range parts {
		f.body.WriteString(part)
	}
	f.body.WriteByte('\n')
}

// Add writes a lowered function, but not those inside it, and returns its name.
func (f *File) Add(fn *code.Func) string {
	f.body.Reset()
	f.vars, f.zeroes, f.labels, f.locals = map[*code.Var]string{}, map[reflect.Type]string{}, map[*code.Label]string{}, nil
	for _, v := range slices.Concat(fn.Free, fn.Params) {
		f.value(v)
	}
	params, results := append([]string{"t " + f.typ(f.linker.Thread())}, f.locals...), []string{}
	for _, t := range fn.Results {
		results = append(results, f.typ(f.linker.Slot(t)))
	}
	for _, in := range fn.Body {
		f.instruction(in)
	}
	if f.funcs > 0 && f.text.Len()+f.body.Len() > pieceBytes {
		f.pieces = f.Pieces()
		f.text.Reset()
		f.text.WriteString("package main\n")
	}
	f.funcs++
	name := "F" + strconv.Itoa(f.funcs)
	fmt.Fprintf(&f.text, "func %s(%s) (%s) {\n", name, strings.Join(params, ", "), strings.Join(results, ", "))
	// Running a declaration would allocate its variable a second time.
	if locals := f.locals[len(params)-1:]; len(locals) > 0 {
		fmt.Fprintf(&f.text, "goto start\nvar (\n%s\n)\nstart:\n", strings.Join(locals, "\n"))
	}
	f.text.WriteString(f.body.String())
	if n := len(fn.Body); n == 0 || fn.Body[n-1].Op != code.Return { // it cannot be reached
		f.text.WriteString("panic(0)\n")
	}
	f.text.WriteString("}\n")
	return name
}

func (f *File) instruction(in *code.Instr) {
	// After a label, yaegi loses another label, and turns a bare return into endless recursion.
	if text := f.body.String(); (in.Op == code.Place || in.Op == code.Return && len(in.In) == 0) && (text == "" || strings.HasSuffix(text, ":\n")) {
		f.line("{}")
	}
	if (in.Op == code.Load || in.Op == code.Store) && f.linker.Watches(in) {
		f.line(f.hook(in))
	}
	switch in.Op {
	case code.Place:
		f.line(f.label(in.Label), ":")
	case code.Jump:
		f.line("goto ", f.label(in.Label))
	case code.If:
		test := f.operation(in)
		if in.Variant {
			test += " {} else"
		}
		f.line("if ", test, " { goto ", f.label(in.Label), " }")
	case code.Return:
		f.line("return ", list(f, in.In))
	case code.Mark:
		f.line("t.At = ", strconv.Itoa(f.linker.Mark(in.Pos)))
	case code.Poll:
		flag := "t.Stop"
		if in.Variant {
			flag = "t.Abort"
		}
		f.line("if ", flag, " { ", f.symbol(f.linker.Hook(in)), "() }")
	case code.Store:
		f.line(f.path(in), " = ", f.value(in.In[len(in.In)-1]))
	default:
		switch text := f.expression(in); {
		case in.Guard:
			f.line("if ", f.operation(in), " { ", text, " }")
		case len(in.Out) == 0:
			f.line(text)
		case len(in.Out) == 1 && code.Is[*types.Signature](in.Out[0].T):
			// Without these, a call's result would take the place of the variable, for good.
			f.line(f.value(in.Out[0]), " = (", text, ")")
		default:
			f.line(list(f, in.Out), " = ", text)
		}
	}
}

func (f *File) expression(in *code.Instr) string {
	if in.Op != code.Load && f.linker.Watches(in) {
		return f.hook(in)
	}
	switch in.Op {
	case code.Move, code.Binary:
		return f.operation(in)
	case code.Unary:
		return in.Token.String() + f.value(in.In[0])
	case code.Load:
		return f.path(in)
	case code.Addr:
		return "&" + f.path(in)
	case code.Convert:
		return f.typ(f.linker.Twin(in.Out[0].T)) + "(" + f.value(in.In[0]) + ")"
	case code.Len, code.Cap:
		return strings.ToLower(string(in.Op)) + "(" + f.value(in.In[0]) + ")"
	case code.Push:
		return "append(" + list(f, in.In) + ")"
	case code.Call:
		return f.value(in.In[0]) + "(" + list(f, in.In[1:]) + ")"
	}
	return f.hook(in)
}

func (f *File) hook(in *code.Instr) string {
	return f.symbol(f.linker.Hook(in)) + "(" + list(f, in.In) + ")"
}

// operation writes the first input, or the first two with the token between them.
func (f *File) operation(in *code.Instr) string {
	switch {
	case in.Token == token.ILLEGAL:
		return f.value(in.In[0])
	case isZero(in.In[1]) && !code.Has(in.In[1].Type(), types.IsConstType):
		return f.value(in.In[0]) + " " + in.Token.String() + " nil"
	}
	return f.value(in.In[0]) + " " + in.Token.String() + " " + f.value(in.In[1])
}

func (f *File) path(in *code.Instr) string {
	text, indices := f.value(in.In[0]), in.In[1:]
	for _, step := range in.Path {
		switch {
		case step.Kind == code.Index:
			text, indices = text+"["+f.value(indices[0])+"]", indices[1:]
		case step.Kind == code.Field && step.Field == tableField:
			text += ".Table"
		case step.Kind == code.Field:
			text += ".F" + strconv.Itoa(step.Field)
		case len(in.Path) == 1:
			text = "*" + text
		case in.Path[1].Kind == code.Index && f.linker.Twin(in.In[0].Type()).Name() != "":
			text = "(*" + text + ")"
		}
	}
	return text
}
