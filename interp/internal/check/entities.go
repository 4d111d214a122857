package check

import (
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"sync/atomic"
)

// Func is a declaration of a function or a method.
type Func struct {
	Obj  *types.Func
	Decl *ast.FuncDecl
	// Params and Results are the variables that its body uses, with any receiver first.
	Params, Results []*types.Var
	Entity          *Entity
	Unit            *Unit
	// After is set for a refreshed function that uses a variable which the cell has yet to
	// define. It takes the earlier function's place only then.
	After *Entity

	// failure is set if it did not compile when it was checked again.
	failure atomic.Pointer[failure]
}

// Generic reports whether the function or its receiver has type parameters.
func (f *Func) Generic() bool { return isGeneric(f.Decl) }

// Known reports whether an earlier cell declared e.
func (u *Unit) Known(e *Entity) bool { return e.first != u.serial }

// Variables returns the variables that a statement or a declaration declares.
func (u *Unit) Variables(n ast.Node) (vars []*types.Var) {
	for _, id := range DeclaredIn(n) {
		if v, ok := u.Defs[id].(*types.Var); ok {
			vars = append(vars, v)
		}
	}
	return vars
}

// AllVariables returns the variables that the unit declares at its top level.
func (u *Unit) AllVariables() (vars []*types.Var) {
	for _, d := range u.Decls {
		vars = append(vars, u.Variables(d)...)
	}
	for _, s := range u.Stmts {
		vars = append(vars, u.Variables(s)...)
	}
	return vars
}

// Entities returns those that the cell declares or needs.
func (u *Unit) Entities() []*Entity {
	return slices.DeleteFunc(slices.Collect(maps.Values(u.entities)), func(e *Entity) bool { return e == nil })
}

// entity gives an object the entity old, if that has this kind and type, or else a new one.
func (u *Unit) entity(obj types.Object, old *Entity, kind token.Token, typ string) *Entity {
	if old == nil || old.Kind != kind || old.typ != typ {
		old = &Entity{Name: obj.Name(), ID: u.scope.fresh(obj.Name()), Kind: kind, typ: typ, first: u.serial, cell: u.name, order: u.scope.count}
	}
	u.entities[obj] = old
	return old
}

// collect finds the entity for each top-level object.
func (u *Unit) collect() {
	u.Funcs, u.changes, u.declared = nil, nil, nil
	s, spell := u.scope, speller{Library: u.scope.Library}
	// Types come first, since the rest are spelt with them.
	u.collectTypes()
	for _, v := range u.AllVariables() {
		e := u.entity(v, s.names[v.Name()], token.VAR, spell.spell(v.Type()))
		e.stub = "var " + e.Name + " " + e.typ
		if reserved(e.Name) {
			e.stub = "type " + e.Name + renaming + " = " + e.typ
		}
		if u.renamedVariables[v.Name()+renaming] != "" {
			u.entities[u.Package.Scope().Lookup(v.Name()+renaming)] = e
		}
	}
	for _, d := range u.allDecls() {
		for _, id := range DeclaredIn(d) {
			if c, ok := u.Defs[id].(*types.Const); ok {
				e := u.entity(c, s.names[c.Name()], token.CONST, spell.constant(c))
				e.stub, u.declared = "const "+e.Name+" = "+e.typ, append(u.declared, e)
			}
		}
		if f, ok := d.(*ast.FuncDecl); ok && f.Name.Name != "_" {
			u.collectFunc(f, spell)
		}
	}
	for _, d := range u.allDecls() {
		u.remember(d)
	}
	for _, s := range u.Stmts {
		u.rememberLiterals(s)
	}
}

// findRepeatedTypes notes the types that the cell declares just as they were, and that the
// prelude has declared too, for the sake of earlier variables. It reports whether there are any.
func (u *Unit) findRepeatedTypes() bool {
	var twice []*Entity
	for _, e := range u.earlier {
		if _, isType := u.Package.Scope().Lookup(e.Name).(*types.TypeName); isType && u.earlier[e.Name] != e && u.scope.names[e.Name] == e {
			twice = append(twice, e)
		}
	}
	if len(twice) > 0 {
		u.collectTypes()
	}
	for _, e := range twice {
		if u.entities[u.Package.Scope().Lookup(e.Name)] == e {
			u.repeated[e] = true
		}
	}
	return len(u.repeated) > 0
}

// collectTypes takes each type for the one that had its name, until that proves false of
// its definition, so that types which refer to each other can all stay the same.
func (u *Unit) collectTypes() {
	var specs []*ast.TypeSpec
	for _, d := range u.allDecls() {
		if gen, ok := d.(*ast.GenDecl); ok && gen.Tok == token.TYPE {
			for _, spec := range gen.Specs {
				specs = append(specs, spec.(*ast.TypeSpec))
			}
		}
	}
	for _, spec := range specs {
		if old := u.scope.names[spec.Name.Name]; old != nil && old.Kind == token.TYPE {
			u.entities[u.Defs[spec.Name]] = old
		} else {
			u.entity(u.Defs[spec.Name], nil, token.TYPE, "")
		}
	}
	for settled := false; !settled; {
		settled = true
		for _, spec := range specs {
			obj := u.Defs[spec.Name]
			e, definition := u.entities[obj], speller{Library: u.scope.Library}.definition(obj.Type(), u.TypeOf(spec.Type))
			if !u.Known(e) {
				e.typ, e.stub = definition, "type "+e.ID+definition
			} else if e.typ != definition {
				u.entity(obj, nil, token.TYPE, "")
				settled = false
			}
		}
	}
	for _, spec := range specs {
		if e := u.entities[u.Defs[spec.Name]]; e.Name != "_" {
			u.declared = append(u.declared, e)
			u.changes = append(u.changes, func() { set(u.scope, &e.Methods, map[string]*Entity{}) })
		}
	}
}

func (u *Unit) collectFunc(d *ast.FuncDecl, spell speller) {
	s, f := u.scope, u.newFunc(d)
	sig, name := f.Obj.Signature(), f.Obj.Name()
	switch {
	case sig.Recv() != nil:
		of := u.entities[Receiver(sig).Obj()]
		typ := "(" + spell.spell(sig.Recv().Type()) + ") " + name + spell.signature(sig)
		f.Entity = u.entity(f.Obj, of.Methods[name], token.FUNC, typ)
		f.Entity.Of, f.Entity.stub = of, "func "+typ+" { for {} }"
		u.changes = append(u.changes, func() { put(s, of.Methods, name, f.Entity) })
	case reserved(name):
		f.Entity = u.entity(f.Obj, nil, token.FUNC, "")
	default:
		f.Entity = u.entity(f.Obj, s.names[name], token.FUNC, spell.signature(sig))
		f.Entity.stub, u.declared = "func "+name+f.Entity.typ+" { for {} }", append(u.declared, f.Entity)
	}
	if !u.Known(f.Entity) {
		f.Entity.Func = f
	}
}

func (u *Unit) newFunc(d *ast.FuncDecl) *Func {
	f := &Func{Unit: u, Obj: u.Defs[d.Name].(*types.Func), Decl: d}
	sig := f.Obj.Signature()
	if closure := u.closures[d]; closure != nil {
		sig = u.TypeOf(closure).(*types.Signature)
	} else if sig.Recv() != nil {
		f.Params = []*types.Var{sig.Recv()}
	}
	f.Params, f.Results = slices.AppendSeq(f.Params, sig.Params().Variables()), slices.Collect(sig.Results().Variables())
	u.Funcs = append(u.Funcs, f)
	return f
}

// Receiver returns the type that a method is declared on.
func Receiver(sig *types.Signature) *types.Named {
	t := types.Unalias(sig.Recv().Type())
	if p, ok := t.(*types.Pointer); ok {
		t = types.Unalias(p.Elem())
	}
	return t.(*types.Named).Origin()
}

// Commit gives the session the cell's imports, types, constants and functions. It returns
// the entities that they displace, and the earlier types whose method sets have changed.
// Variables are defined as they are reached.
func (u *Unit) Commit() (displaced, altered []*Entity) {
	before := map[*Entity]map[string]*Entity{}
	for _, e := range u.Entities() {
		if e.Kind == token.TYPE && u.Known(e) {
			before[e] = maps.Clone(e.Methods)
		}
	}
	for name, importPath := range u.imports {
		put(u.scope, u.scope.imports, name, importPath)
	}
	for _, change := range u.changes {
		change()
	}
	u.markOutdated(before)
	for _, e := range u.declared {
		if old := u.scope.Define(e); old != nil {
			displaced = append(displaced, old)
		}
	}
	for e, methods := range before {
		if !maps.Equal(methods, e.Methods) {
			altered = append(altered, e)
		}
	}
	return displaced, altered
}
