package symbols

import (
	"go/constant"
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/forge"
)

// Importer describes compiled packages to go/types by reflection, so that it
// needs no Go installation.
type Importer struct {
	// iter returns the package of that name, whose generic types compiled code uses.
	iter     func() *types.Package
	packages map[string]*types.Package
	types    map[reflect.Type]types.Type
	origins  map[*types.Named]reflect.Type
	// iterators holds the instances of iter's types among origins.
	iterators []*types.Named
}

// NewImporter returns an importer that calls iter when it needs that package.
func NewImporter(iter func() *types.Package) *Importer {
	errorType := types.Universe.Lookup("error").Type().(*types.Named)
	return &Importer{
		iter: iter, packages: map[string]*types.Package{},
		origins: map[*types.Named]reflect.Type{errorType: reflect.TypeFor[error]()},
		types:   map[reflect.Type]types.Type{reflect.TypeFor[error](): errorType},
	}
}

func (im *Importer) pkg(importPath string) *types.Package {
	if im.packages[importPath] == nil && importPath != "" {
		name := Name(importPath)
		if name == "" {
			name = importPath[strings.LastIndex(importPath, "/")+1:]
		}
		im.packages[importPath] = types.NewPackage(importPath, name)
	}
	return im.packages[importPath]
}

// Import returns a compiled package without its generics, or nil if there is none.
func (im *Importer) Import(importPath string) *types.Package {
	l, ok := listings()[importPath]
	if !ok {
		return nil
	}
	p := im.pkg(importPath)
	if !p.Complete() {
		p.MarkComplete()
		for _, e := range l.entries {
			p.Scope().Insert(im.object(p, e))
		}
	}
	return p
}

// Origin returns the compiled type that t stands for, or nil.
func (im *Importer) Origin(t *types.Named) reflect.Type {
	if i := slices.IndexFunc(im.iterators, func(known *types.Named) bool { return types.Identical(known, t) }); i >= 0 {
		t = im.iterators[i]
	}
	return im.origins[t]
}

func (im *Importer) object(p *types.Package, e entry) types.Object {
	v := reflect.ValueOf(e.value)
	switch e.kind {
	case 'f':
		return types.NewFunc(0, p, e.name, im.signature(nil, v.Type(), 0))
	case 'v':
		return types.NewVar(0, p, e.name, im.typeOf(v.Type().Elem()))
	case 't':
		t := im.typeOf(v.Type().Elem())
		if named, ok := t.(*types.Named); ok && named.Obj().Pkg() == p && named.Obj().Name() == e.name {
			return named.Obj()
		}
		return types.NewAlias(types.NewTypeName(0, p, e.name, nil), t).Obj()
	case 'c':
		return types.NewConst(0, p, e.name, im.typeOf(v.Type()), constantOf(v))
	case 'x':
		numerator, denominator, _ := strings.Cut(v.String()+"/1", "/")
		denominator, _, _ = strings.Cut(denominator, "/")
		number := func(text string) constant.Value { return constant.MakeFromLiteral(text, token.FLOAT, 0) }
		return types.NewConst(0, p, e.name, types.Typ[types.UntypedFloat], constant.BinaryOp(number(numerator), token.QUO, number(denominator)))
	}
	untyped := map[reflect.Kind]types.BasicKind{
		reflect.Int64: types.UntypedInt, reflect.Uint64: types.UntypedInt, reflect.Int32: types.UntypedRune,
		reflect.String: types.UntypedString, reflect.Bool: types.UntypedBool,
	}
	return types.NewConst(0, p, e.name, types.Typ[untyped[v.Kind()]], constantOf(v))
}

func constantOf(v reflect.Value) constant.Value {
	switch {
	case v.CanInt():
		return constant.MakeInt64(v.Int())
	case v.CanUint():
		return constant.MakeUint64(v.Uint())
	case v.CanFloat():
		return constant.MakeFloat64(v.Float())
	case v.Kind() == reflect.String:
		return constant.MakeString(v.String())
	}
	return constant.MakeBool(v.Bool())
}

func (im *Importer) typeOf(rt reflect.Type) types.Type {
	if t, ok := im.types[rt]; ok {
		return t
	}
	switch {
	case rt.PkgPath() == "" || rt.PkgPath() == "unsafe":
		return im.structure(rt)
	case rt.PkgPath() == "iter":
		return im.iterator(rt)
	}
	p := im.pkg(rt.PkgPath())
	named := types.NewNamed(types.NewTypeName(0, p, rt.Name(), nil), nil, nil)
	im.types[rt], im.origins[named] = named, rt
	named.SetUnderlying(im.structure(rt).Underlying())
	if rt.Kind() == reflect.Interface {
		return named
	}
	add := func(name string, onValue bool, signature reflect.Type, skip int) {
		var receiver types.Type = named
		if !onValue {
			receiver = types.NewPointer(named)
		}
		named.AddMethod(types.NewFunc(0, p, name, im.signature(types.NewParam(0, p, "", receiver), signature, skip)))
	}
	for m := range reflect.PointerTo(rt).Methods() {
		_, onValue := rt.MethodByName(m.Name)
		add(m.Name, onValue, m.Type, 1)
	}
	onValue := forge.Unexported(rt)
	for name, signature := range forge.Unexported(reflect.PointerTo(rt)) {
		add(name, onValue[name] != nil, signature, 0)
	}
	return named
}

func (im *Importer) iterator(rt reflect.Type) types.Type {
	var args []types.Type
	for t := range rt.In(0).Ins() {
		args = append(args, im.typeOf(t))
	}
	name, _, _ := strings.Cut(rt.Name(), "[")
	instance, _ := types.Instantiate(nil, im.iter().Scope().Lookup(name).Type(), args, false)
	named := instance.(*types.Named)
	im.types[rt], im.origins[named], im.iterators = named, rt, append(im.iterators, named)
	return named
}

func (im *Importer) structure(rt reflect.Type) types.Type {
	switch rt.Kind() {
	case reflect.Pointer:
		return types.NewPointer(im.typeOf(rt.Elem()))
	case reflect.Slice:
		return types.NewSlice(im.typeOf(rt.Elem()))
	case reflect.Array:
		return types.NewArray(im.typeOf(rt.Elem()), int64(rt.Len()))
	case reflect.Map:
		return types.NewMap(im.typeOf(rt.Key()), im.typeOf(rt.Elem()))
	case reflect.Chan:
		directions := map[reflect.ChanDir]types.ChanDir{reflect.BothDir: types.SendRecv, reflect.SendDir: types.SendOnly, reflect.RecvDir: types.RecvOnly}
		return types.NewChan(directions[rt.ChanDir()], im.typeOf(rt.Elem()))
	case reflect.Func:
		return im.signature(nil, rt, 0)
	case reflect.Interface:
		if rt.NumMethod() == 0 {
			return types.Universe.Lookup("any").Type()
		}
		var methods []*types.Func
		for m := range rt.Methods() {
			methods = append(methods, types.NewFunc(0, im.pkg(m.PkgPath), m.Name, im.signature(nil, m.Type, 0)))
		}
		return types.NewInterfaceType(methods, nil).Complete()
	case reflect.Struct:
		return im.fields(rt)
	case reflect.UnsafePointer:
		return types.Typ[types.UnsafePointer]
	}
	return types.Universe.Lookup(rt.Kind().String()).Type()
}

func (im *Importer) fields(rt reflect.Type) types.Type {
	var fields []*types.Var
	var tags []string
	for f := range rt.Fields() {
		describe := im.opaque
		if f.IsExported() || f.Anonymous {
			describe = im.typeOf
		}
		fields, tags = append(fields, types.NewField(0, im.pkg(f.PkgPath), f.Name, describe(f.Type), f.Anonymous)), append(tags, string(f.Tag))
	}
	return types.NewStruct(fields, tags)
}

// Opaque is the name of the types of the fields that cells cannot see. Only their size
// and whether they compare are described, which saves reading all that they lead to.
const Opaque = "opaque"

func (im *Importer) opaque(rt reflect.Type) types.Type {
	unit := map[int]types.BasicKind{1: types.Uint8, 2: types.Uint16, 4: types.Uint32, 8: types.Uint64}[rt.Align()]
	fields := []*types.Var{types.NewField(0, nil, "_", types.NewArray(types.Typ[unit], int64(rt.Size())/int64(rt.Align())), false)}
	if !rt.Comparable() {
		fields = slices.Insert(fields, 0, types.NewField(0, nil, "_", types.NewArray(types.NewSlice(types.Typ[unit]), 0), false))
	}
	named := types.NewNamed(types.NewTypeName(0, nil, Opaque, nil), types.NewStruct(fields, nil), nil)
	im.origins[named] = rt
	return named
}

func (im *Importer) signature(receiver *types.Var, rt reflect.Type, skip int) *types.Signature {
	tuple := func(list []reflect.Type) *types.Tuple {
		vars := make([]*types.Var, len(list))
		for i, t := range list {
			vars[i] = types.NewParam(0, nil, "", im.typeOf(t))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(receiver, nil, nil, tuple(slices.Collect(rt.Ins())[skip:]), tuple(slices.Collect(rt.Outs())), rt.IsVariadic())
}
