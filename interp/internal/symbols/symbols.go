// Package symbols is the compiled code that cells can import, in the two forms
// that they need: values to run, and packages for go/types.
package symbols

//go:generate go run ./gen

import (
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A listing is what a package exports, but for its generics.
type listing struct {
	path, name string
	entries    []entry
}

// An entry's kind is f for a function, v for a pointer to a variable, t for a nil
// pointer to a type, and c for a typed constant. An untyped one is i for an integer,
// x for the exact text of a fraction, or else u.
type entry struct {
	name  string
	kind  byte
	value any
}

// additions holds what the release that built this program has beyond the oldest supported one.
// Files with build constraints fill it.
var additions []listing

var listings = sync.OnceValue(func() map[string]listing {
	// Importing time/tzdata only makes a program bigger.
	all := map[string]listing{"time/tzdata": {name: "tzdata"}, Instances: instances}
	for _, l := range slices.Concat(standard, unix, additions, own) {
		if more := all[l.path].entries; more != nil {
			l.entries = slices.Concat(l.entries, more)
		}
		all[l.path] = l
	}
	return all
})

// Value returns a function, or a pointer to a variable.
func Value(importPath, name string) reflect.Value {
	entries := listings()[importPath].entries
	return reflect.ValueOf(entries[slices.IndexFunc(entries, func(e entry) bool { return e.name == name })].value)
}

// Paths lists the compiled packages.
func Paths() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(listings())), Private)
}

// Private reports whether a package is only for the interpreted generics of the standard library.
func Private(importPath string) bool { return strings.HasPrefix(importPath+"/", Instances+"/") }

// Name returns the name of a compiled package, or "" if there is no such package.
func Name(importPath string) string { return listings()[importPath].name }

// Own reports whether a package is one of those that gotpu offers.
func Own(importPath string) bool {
	return slices.ContainsFunc(own, func(l listing) bool { return l.path == importPath })
}

// Implicit maps the names of the packages that need no import to their paths.
func Implicit() map[string]string {
	paths := strings.Fields(`bufio bytes cmp context errors fmt io iter log maps math os reflect regexp runtime slices sort strconv strings sync time
		unicode encoding/csv encoding/json math/bits math/rand path/filepath sync/atomic unicode/utf8`)
	for _, l := range own {
		paths = append(paths, l.path)
	}
	names := map[string]string{}
	for _, p := range paths {
		names[path.Base(p)] = p
	}
	return names
}
