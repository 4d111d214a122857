package main

// A toolchain has only its own standard library, so each writes the tables of its own release and
// leaves the others as they are. The oldest supported release writes the whole library. The newest
// writes what it adds to that, under a build constraint. Any other writes neither.

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"log"
	"slices"
	"strconv"
	"strings"
)

const (
	oldestRelease = "go1.26"
	newestRelease = "go1.27"

	onUnix = "(linux || darwin) && (amd64 || arm64)"
	// jsonExperiment is on by default in the newest release. Without it, encoding/json/v2 is missing.
	jsonExperiment = "goexperiment.jsonv2"
)

func writeStandard(linux *system) {
	switch release := build.Default.ReleaseTags[len(build.Default.ReleaseTags)-1]; release {
	case oldestRelease:
		everywhere, unix := readStandard(linux)
		everywhere.write("standard.go", "", "var standard = []listing{\n%s}\n", linux)
		unix.write("standard_unix.go", onUnix, "var unix = []listing{\n%s}\n", linux)
	case newestRelease:
		writeAdditions(linux)
	default:
		log.Printf("the standard library's tables are left as they are; %s and %s write them, and this is %s", oldestRelease, newestRelease, release)
	}
}

func writeAdditions(linux *system) {
	everywhere, unix := readStandard(linux)
	everywhere.removeListed("standard.go")
	unix.removeListed("standard_unix.go")

	without := newSystem("linux", "amd64")
	without.context.ToolTags = slices.DeleteFunc(slices.Clone(without.context.ToolTags), func(tag string) bool { return tag == jsonExperiment })
	json := table{}
	for path, entries := range everywhere {
		for name, entry := range entries {
			if without.entries(path)[name] != entry {
				json.add(path, name, entry)
				everywhere.remove(path, name)
			}
		}
	}

	const frame = "func init() {\nadditions = append(additions, []listing{\n%s}...)\n}\n"
	prefix := "standard_" + strings.ReplaceAll(newestRelease, ".", "")
	everywhere.write(prefix+".go", newestRelease, frame, linux)
	json.write(prefix+"_json.go", newestRelease+" && "+jsonExperiment, frame, linux)
	if len(unix) > 0 {
		unix.write(prefix+"_unix.go", newestRelease+" && "+onUnix, frame, linux)
	}
}

// readStandard returns the names that are alike on every system, and those that only Linux and macOS share.
func readStandard(linux *system) (everywhere, unix table) {
	darwin, windows := newSystem("darwin", "amd64"), newSystem("windows", "amd64")
	others := []*system{darwin, newSystem("linux", "arm64"), newSystem("darwin", "arm64")}
	everywhere, unix = table{}, table{}
	for _, path := range slices.DeleteFunc(list("{{.ImportPath}}", "std"), leftOut.MatchString) {
		if linux.entries(path) != nil && windows.entries(path) != nil {
			everywhere[path] = map[string]string{}
		}
		for name, entry := range linux.entries(path) {
			switch {
			case darwin.entries(path)[name] != entry:
			case windows.entries(path)[name] == entry:
				everywhere.add(path, name, entry)
			case !slices.ContainsFunc(others, func(s *system) bool { return s.entries(path)[name] != entry }):
				unix.add(path, name, entry)
			}
		}
	}
	return everywhere, unix
}

// remove takes a name out of the table, and its package too if that leaves it empty.
func (t table) remove(path, name string) {
	delete(t[path], name)
	if len(t[path]) == 0 {
		delete(t, path)
	}
}

// removeListed takes out the packages and names that a generated file has already.
func (t table) removeListed(file string) {
	parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
	if err != nil {
		log.Fatal(err)
	}
	first := func(literal ast.Expr) string {
		text, _ := strconv.Unquote(literal.(*ast.CompositeLit).Elts[0].(*ast.BasicLit).Value)
		return text
	}
	listings := parsed.Decls[len(parsed.Decls)-1].(*ast.GenDecl).Specs[0].(*ast.ValueSpec).Values[0].(*ast.CompositeLit)
	for _, listing := range listings.Elts {
		path := first(listing)
		for _, entry := range listing.(*ast.CompositeLit).Elts[2].(*ast.CompositeLit).Elts {
			delete(t[path], first(entry))
		}
		if len(t[path]) == 0 {
			delete(t, path)
		}
	}
}
