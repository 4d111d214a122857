package check

import (
	"fmt"
	"go/ast"
	"go/build"
	"go/types"
	"go/version"
	"slices"
	"strings"
)

// newestLanguage is the latest version of Go whose forms the translator knows. A later release's
// checker is told to keep to it, and so refuses by name what the translator could misread.
const newestLanguage = "go1.27"

// Language is the version of Go that cells are written in, such as "go1.27". It is that of the
// release that built this program, whose parser and checker are the ones in use.
var Language = slices.MinFunc([]string{newestLanguage, build.Default.ReleaseTags[len(build.Default.ReleaseTags)-1]}, version.Compare)

// Supports reports whether cells have the forms and the library of a version of Go, such as "go1.27".
func Supports(release string) bool { return version.Compare(release, Language) <= 0 }

// tooNew says why source that asks for a version of Go cannot be read, or returns "".
func tooNew(wanted string) string {
	wanted = version.Lang(wanted)
	if Supports(wanted) {
		return ""
	}
	remedy := "build gotpu with that release"
	if version.Compare(wanted, newestLanguage) > 0 {
		remedy = "update gotpu"
	}
	return fmt.Sprintf("needs Go %s, and this gotpu interprets Go %s; %s", strings.TrimPrefix(wanted, "go"), strings.TrimPrefix(Language, "go"), remedy)
}

// newerForm returns what to add to an error that Go 1.27 would not have given, or "".
func (u *Unit) newerForm(p problem) string {
	if Supports("go1.27") {
		return ""
	}
	if strings.HasPrefix(p.Message, "cannot use generic function") {
		return "; give its type arguments, which Go 1.27 infers in more places"
	}
	if !strings.HasPrefix(p.Message, "unknown field") {
		return ""
	}
	key, around := u.Find(func(id *ast.Ident) bool { return id.Pos() == p.pos })
	if key == nil {
		return ""
	}
	literal := around[len(around)-2].(*ast.CompositeLit)
	if u.TypeOf(literal) == nil {
		return ""
	}
	member, _, _ := types.LookupFieldOrMethod(Pointee(u.TypeOf(literal)), false, u.Package, key.Name)
	if _, isField := member.(*types.Var); !isField {
		return ""
	}
	return "; a promoted field as a key needs a gotpu built with Go 1.27"
}

// literalKeys returns the fields that a struct's literal may name. From Go 1.27 on, those include
// the fields of the structs that it embeds by value.
func literalKeys(outer *types.Struct) (keys []types.Object) {
	structs := []*types.Struct{outer}
	for i := 0; i < len(structs); i++ {
		for f := range structs[i].Fields() {
			keys = append(keys, f)
			// A cell with errors may have a struct that embeds itself.
			if inner, ok := f.Type().Underlying().(*types.Struct); ok && f.Embedded() && Supports("go1.27") && !slices.Contains(structs, inner) {
				structs = append(structs, inner)
			}
		}
	}
	return keys
}

// recordInstances gives each use of a generic function or method the type of its instance. The
// checker leaves the generic signature on some, as on the f of f[int] and of []func(int){f}.
func (u *Unit) recordInstances() {
	if len(u.Instances) == 0 {
		return
	}
	for e, tv := range u.Types {
		generic, ok := tv.Type.(*types.Signature)
		if !ok || generic.TypeParams().Len() == 0 || !tv.IsValue() {
			continue
		}
		if args := u.Instances[Named(e)].TypeArgs; args.Len() == generic.TypeParams().Len() {
			tv.Type, _ = types.Instantiate(nil, generic, slices.Collect(args.Types()), false)
			u.Types[e] = tv
		}
	}
}
