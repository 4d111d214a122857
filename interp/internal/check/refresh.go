package check

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
)

// checkWithUsers checks the cell together with the earlier declarations that it affects.
// One that no longer compiles is left as it was, and if it is a function, calling it becomes an error.
func (u *Unit) checkWithUsers() []problem {
	own, failed := map[string]bool{}, map[*declaration]string{}
	for _, d := range u.Decls {
		for _, key := range declaredKeys(d) {
			own[key] = true
		}
	}
	for _, s := range u.Stmts {
		for _, id := range DeclaredIn(s) {
			own[id.Name] = true
		}
	}
	changed, widened := u.reloaded(), false
	for {
		u.stale, u.Refreshed = u.affected(own, changed, failed), nil
		for _, d := range u.stale {
			u.Refreshed = append(u.Refreshed, u.reparse(d, own))
		}
		problems := u.check()
		if !widened {
			widened = true
			u.findChanged(changed, own, len(problems) > 0)
			if len(u.affected(own, changed, failed)) > len(u.stale) {
				continue
			}
		}
		count := len(failed)
		for _, p := range problems {
			i := slices.IndexFunc(u.Refreshed, func(d ast.Decl) bool { return d.Pos() <= p.pos && p.pos <= d.End() })
			if i >= 0 && failed[u.stale[i]] == "" {
				message, _, _ := strings.Cut(p.Message, "\n")
				failed[u.stale[i]] = fmt.Sprintf("%v: %s", p.Pos, message)
				u.Notes = append(u.Notes, note(u.scope.left(u.stale[i], own)[0], own, failed[u.stale[i]]))
			}
		}
		if len(failed) == count {
			if len(problems) == 0 {
				u.noteLiterals(own)
				u.findFailures(failed)
			}
			return problems
		}
	}
}

// findFailures has Commit mark the functions among the declarations that no longer compile.
func (u *Unit) findFailures(failed map[*declaration]string) {
	u.failures = map[*Func]*failure{}
	for d, problem := range failed {
		if f := d.entities[0].Func; f != nil {
			waits := slices.ContainsFunc(u.AllVariables(), func(v *types.Var) bool {
				return !u.Known(u.entities[v]) && slices.Contains(u.scope.users[v.Name()], d)
			})
			u.failures[f] = &failure{problem: problem, waits: waits}
		}
	}
}

// builtin starts the key of one of Go's own functions.
const builtin = "builtin "

// noteLiterals tells of the variables whose function literals use what the cell replaces.
func (u *Unit) noteLiterals(own map[string]bool) {
	for _, e := range slices.SortedFunc(slices.Values(u.Entities()), func(a, b *Entity) int { return a.order - b.order }) {
		if u.Known(e) {
			continue
		}
		for _, d := range u.scope.users[e.Key()] {
			if left := u.scope.left(d, own); d.Text == "" && len(left) > 0 {
				u.Notes = append(u.Notes, fmt.Sprintf("note: the function literal in %s uses the earlier %s, and cannot be called until %s is run again", left[0].Name, e.Key(), d.Unit))
			}
		}
	}
}

// findChanged adds the keys that mean something else once the cell is in. If it has errors,
// those may be there only because the users of what it declares are out of date.
func (u *Unit) findChanged(changed, own map[string]bool, hasErrors bool) {
	for key := range own {
		changed[key] = hasErrors
	}
	for _, e := range u.Entities() {
		if !u.Known(e) {
			changed[e.Key()] = true
			if e.Of != nil {
				changed["."+e.Name] = true
			} else if e.Kind != token.VAR {
				changed[builtin+e.Name] = true
			}
		}
		// A type that loses a method may no longer fit in an interface.
		for name, m := range e.Methods {
			i := slices.IndexFunc(u.Funcs, func(f *Func) bool { return f.Entity.Of == e && f.Entity.Name == name })
			if i >= 0 && u.Funcs[i].Entity != m || !own[m.Key()] && m.source.dropped(own) {
				changed[m.Key()], changed[e.Name] = true, true
			}
		}
	}
}

// dropped reports whether d is a method that was typed with its type, which is among the names
// that a cell now declares again.
func (d *declaration) dropped(own map[string]bool) bool {
	of := d.entities[0].Of
	return of != nil && own[of.Name] && of.source != nil && of.source.unit == d.unit
}

func note(e *Entity, own map[string]bool, problem string) string {
	outcome := "keeps using the earlier definitions"
	if e.Of != nil && own[e.Of.Name] {
		outcome = "is not carried over to the new " + e.Of.Name
	} else if e.Kind == token.FUNC {
		outcome = "cannot be called until it is declared again"
	}
	return fmt.Sprintf("note: %s %s, since it no longer compiles: %s", e.Key(), outcome, problem)
}

// reloaded returns the names of the imports whose source has changed since it was used.
func (u *Unit) reloaded() map[string]bool {
	changed := map[string]bool{}
	if len(u.imports) == 0 {
		return changed
	}
	for name, p := range u.interpretedImports() {
		changed[name] = slices.ContainsFunc(u.scope.users[name], func(d *declaration) bool {
			old := d.packages[name]
			return old != nil && old.Path() == p.Package.Path() && old != p.Package && len(u.scope.left(d, nil)) > 0
		})
	}
	return changed
}

// affected returns the declarations to check again, when a cell declares own and changed
// are other entities than they were.
func (u *Unit) affected(own, changed map[string]bool, failed map[*declaration]string) (all []*declaration) {
	s, seen, visited := u.scope, map[*declaration]bool{}, map[string]bool{}
	take := func(d *declaration) bool {
		usable := failed[d] == "" && d.Text != "" && len(s.left(d, own)) > 0
		if usable && !seen[d] {
			all, seen[d] = append(all, d), true
		}
		return usable
	}
	var visit func(key string)
	visit = func(key string) {
		if visited[key] {
			return
		}
		visited[key] = true
		for _, d := range s.users[key] {
			if len(d.entities) > 0 && !d.dropped(own) && take(d) && d.exposes[key] {
				for _, e := range d.entities {
					visit(e.Key())
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if old := s.names[key]; old != nil {
			for _, name := range slices.Sorted(maps.Keys(old.Methods)) {
				if d := old.Methods[name].source; !d.dropped(own) && u.declaresType(key) {
					take(d)
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		if changed[key] {
			visit(key)
		}
	}
	return all
}

func (u *Unit) declaresType(name string) bool {
	return slices.ContainsFunc(u.Decls, func(d ast.Decl) bool {
		gen, ok := d.(*ast.GenDecl)
		return ok && gen.Tok == token.TYPE && slices.Contains(declaredKeys(d), name)
	})
}
