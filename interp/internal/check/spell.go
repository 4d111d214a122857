package check

import (
	"cmp"
	"fmt"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"
)

// A speller writes types for stubs, with aliases resolved and in names that nothing can shadow.
type speller struct {
	*Library
	// own, if set, is a package whose types have no entities yet.
	own *types.Package
	// key is set for text that need not be Go.
	key bool
}

// Key returns text that two types share if they are identical, whichever checks made them.
func (l *Library) Key(t types.Type) string { return speller{Library: l, key: true}.spell(t) }

func (s speller) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Basic:
		t = types.Default(t).(*types.Basic)
		if s.key {
			return types.Typ[t.Kind()].Name()
		}
		return s.foreignName(types.Typ[t.Kind()], "basic")
	case *types.Pointer:
		return "*" + s.spell(t.Elem())
	case *types.Slice:
		return "[]" + s.spell(t.Elem())
	case *types.Array:
		return "[" + strconv.FormatInt(t.Len(), 10) + "]" + s.spell(t.Elem())
	case *types.Map:
		return "map[" + s.spell(t.Key()) + "]" + s.spell(t.Elem())
	case *types.Chan:
		return []string{types.SendRecv: "chan (", types.SendOnly: "chan<- (", types.RecvOnly: "<-chan ("}[t.Dir()] + s.spell(t.Elem()) + ")"
	case *types.Signature:
		return "func" + s.signature(t)
	case *types.Struct:
		return s.fields(t)
	case *types.Interface:
		return s.methodSet(t)
	case *types.Union:
		var terms []string
		for term := range t.Terms() {
			text := s.spell(term.Type())
			if term.Tilde() {
				text = "~" + text
			}
			terms = append(terms, text)
		}
		return strings.Join(terms, " | ")
	case *types.TypeParam:
		return t.Obj().Name()
	case *types.Named:
		return s.name(t.Obj(), t.Origin()) + s.arguments(t.TypeArgs())
	}
	panic(fmt.Sprintf("cannot spell %T", t))
}

func inCell(obj types.Object) bool { return obj.Pkg() != nil && obj.Pkg().Path() == "main" }

func (s speller) name(obj *types.TypeName, t types.Type) string {
	switch e := EntityOf(obj); {
	case e != nil && inCell(obj):
		return e.ID
	case s.own != nil && obj.Parent() == s.own.Scope():
		return obj.Name()
	}
	return s.foreignName(t, "type")
}

// foreignName returns the name by which stubs know a type that they cannot declare.
func (l *Library) foreignName(t types.Type, hint string) string {
	if l.foreignNames[t] == "" {
		name := l.fresh(hint)
		l.foreignNames[t], l.foreign[name] = name, t
	}
	return l.foreignNames[t]
}

// embeddedPrefix turns a foreign name into that of a package which has the type under its
// own name, as an embedded field needs.
const embeddedPrefix = "in"

// provideForeign puts what a foreign name stands for in scope.
func (u *Unit) provideForeign(name string) {
	if t := u.scope.foreign[name]; t != nil {
		u.provided.Insert(types.NewTypeName(0, u.Package, name, t))
	} else if t, ok := u.scope.foreign[strings.TrimPrefix(name, embeddedPrefix)].(interface{ Obj() *types.TypeName }); ok {
		u.provided.Insert(types.NewPkgName(0, u.Package, name, t.Obj().Pkg()))
	}
}

func (s speller) arguments(list *types.TypeList) string {
	if list.Len() == 0 {
		return ""
	}
	return "[" + s.list(slices.Collect(list.Types())) + "]"
}

func (s speller) list(all []types.Type) string {
	var texts []string
	for _, t := range all {
		texts = append(texts, s.spell(t))
	}
	return strings.Join(texts, ", ")
}

// hidden reports whether a field or a method has a name that a cell cannot write.
func hidden(obj types.Object) bool { return !obj.Exported() && !inCell(obj) }

func (s speller) fields(t *types.Struct) string {
	var list []string
	for i := range t.NumFields() {
		f, text := t.Field(i), ""
		switch {
		case s.key:
			text = fmt.Sprint(Plain(f.Id()), " ", f.Embedded(), " ", s.spell(f.Type()))
		case hidden(f):
			return s.foreignName(t, "type")
		case f.Embedded():
			text = s.embedded(f.Type())
		default:
			text = f.Name() + " " + s.spell(f.Type())
		}
		if tag := t.Tag(i); tag != "" {
			text += " " + strconv.QuoteToASCII(tag)
		}
		list = append(list, text)
	}
	return "struct{" + strings.Join(list, "; ") + "}"
}

// embedded writes a type by the name that it gives its field.
func (s speller) embedded(t types.Type) string {
	switch t := t.(type) {
	case *types.Pointer:
		return "*" + s.embedded(t.Elem())
	case interface {
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}:
		obj := t.Obj()
		if name := s.name(obj, obj.Type()); inCell(obj) {
			return name + s.arguments(t.TypeArgs())
		} else if obj.Pkg() != nil {
			return embeddedPrefix + name + "." + obj.Name() + s.arguments(t.TypeArgs())
		}
		return obj.Name()
	}
	return t.String()
}

func (s speller) methodSet(t *types.Interface) string {
	var list []string
	for m := range t.Methods() {
		if !s.key && hidden(m) {
			return s.foreignName(t, "type")
		}
		name := m.Name()
		if s.key {
			name = m.Id()
		}
		list = append(list, name+s.signature(m.Signature()))
	}
	if t.IsComparable() && t.NumEmbeddeds() == 0 {
		return "comparable"
	}
	for embedded := range t.EmbeddedTypes() {
		if inner, ok := embedded.Underlying().(*types.Interface); !ok || !inner.IsMethodSet() {
			list = append(list, s.spell(embedded))
		}
	}
	return "interface{" + strings.Join(list, "; ") + "}"
}

func (s speller) typeParams(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	text := "["
	for p := range list.TypeParams() {
		text += p.Obj().Name() + " " + s.spell(p.Constraint()) + ", "
	}
	return text + "]"
}

// signature writes what follows a function's name.
func (s speller) signature(sig *types.Signature) string {
	var params, results []string
	for v := range sig.Params().Variables() {
		params = append(params, s.spell(v.Type()))
	}
	if last := len(params) - 1; sig.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	for v := range sig.Results().Variables() {
		results = append(results, s.spell(v.Type()))
	}
	return s.typeParams(sig.TypeParams()) + "(" + strings.Join(params, ", ") + ") (" + strings.Join(results, ", ") + ")"
}

// definition writes what follows the name in a type's declaration.
func (s speller) definition(declared, as types.Type) string {
	if alias, ok := declared.(*types.Alias); ok {
		return s.typeParams(alias.TypeParams()) + " = " + s.spell(as)
	}
	return s.typeParams(declared.(*types.Named).TypeParams()) + " " + s.spell(as)
}

func (s speller) constant(c *types.Const) string {
	basic, v := c.Type().Underlying().(*types.Basic), c.Val()
	text := v.ExactString()
	switch info := basic.Info(); {
	case info&types.IsBoolean != 0:
		text = "0 != 0"
		if constant.BoolVal(v) {
			text = "0 == 0"
		}
	case info&types.IsString != 0:
		text = strconv.QuoteToASCII(constant.StringVal(v))
	case info&types.IsComplex != 0:
		text = fraction(constant.Real(v)) + " + 1i*" + fraction(constant.Imag(v))
	case info&types.IsFloat != 0:
		text = fraction(v)
	case basic.Kind() == types.UntypedRune:
		text = `'\x00' + ` + text
	default:
		text = constant.ToInt(v).ExactString()
	}
	if basic.Info()&types.IsUntyped != 0 {
		return text
	}
	return s.spell(c.Type()) + "(" + text + ")"
}

func fraction(v constant.Value) string {
	numerator, denominator, _ := strings.Cut(constant.ToFloat(v).ExactString(), "/")
	if constant.MakeFromLiteral(strings.TrimPrefix(numerator, "-"), token.INT, 0).Kind() == constant.Int {
		numerator += ".0"
	}
	return "(" + numerator + " / " + cmp.Or(denominator, "1") + ".0)"
}
