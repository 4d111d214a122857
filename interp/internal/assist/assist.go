// Package assist completes and explains the name at the end of some code, by checking that
// code as far as it goes.
package assist

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/symbols"
)

// Match is a word that could be typed. Kind is one of Jupyter's, such as "function".
type Match struct{ Text, Kind, Signature string }

// InName reports whether a character can be part of an identifier.
func InName(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

// A cursor is the identifier that some code ends with, once that has been checked.
type cursor struct {
	*check.Unit
	id     *ast.Ident
	around []ast.Node
}

// postponed matches the start of a function literal that must be called.
var postponed = regexp.MustCompile(`\b(go|defer)\s+func\b[^{]*\{$`)

// find closes what text leaves open, and checks it. If that does not parse, as when an
// earlier line has a mistake, it checks only the chain that ends the text.
func find(scope *check.Scope, text string) *cursor {
	open, _ := cell.Open(text)
	closed, block := text, -1
	for _, at := range open {
		if text[at] == '{' && block < 0 {
			block = len(closed)
		}
		closed += map[byte]string{'(': ")", '[': "]", '{': "}"}[text[at]]
		if postponed.MatchString(text[strings.LastIndex(text[:at], "\n")+1 : at+1]) {
			closed += "()"
		}
	}
	if block < 0 {
		block = len(closed)
	}
	chain := lastChain(text)
	attempts := [][2]string{{text, closed}, {chain, chain}}
	for _, ending := range []string{" {}", "; ; {}", "; {}", ":", "()"} { // of an if, a for, a case or a defer
		attempts = slices.Insert(attempts, len(attempts)-1, [2]string{text, closed[:block] + ending + closed[block:]})
	}
	for _, attempt := range attempts {
		code, err := cell.Parse(cell.Part{Text: attempt[1], Pos: source.Pos{Line: 1}})
		if err != nil {
			continue
		}
		c := &cursor{Unit: scope.Probe(code)}
		start := len(strings.TrimRightFunc(attempt[0], InName))
		c.id, c.around = c.Find(func(id *ast.Ident) bool { return code.Offset(id.Pos()) == start })
		if c.id != nil {
			return c
		}
	}
	return nil
}

// lastChain returns the names, calls and indices that text ends with.
func lastChain(text string) string {
	runes, depth := []rune(text), 0
	for i, r := range slices.Backward(runes) {
		switch {
		case strings.ContainsRune(")]}", r):
			depth++
		case depth > 0 && strings.ContainsRune("([{", r):
			depth--
		case depth == 0 && r != '.' && !InName(r):
			return string(runes[i+1:])
		}
	}
	return text
}

var importing = regexp.MustCompile(`\bimport\s*(\([^)]*)?(\S+\s+)?"([\w./-]*)\z`)

// Complete returns what could finish the word that text ends with, and that word.
func Complete(scope *check.Scope, text string) (matches []Match, word string) {
	if _, inCode := cell.Open(text); !inCode {
		if m := importing.FindStringSubmatch(text); m != nil {
			for _, importPath := range symbols.Paths() {
				matches, word = append(matches, Match{Text: importPath, Kind: "module"}), m[3]
			}
		}
		return Narrow(matches, word), word
	}
	before := strings.TrimRightFunc(text, InName)
	word = text[len(before):]
	afterDot := strings.HasSuffix(strings.TrimSpace(before), ".")
	if word == "" && !afterDot {
		return nil, ""
	}
	// The word so far may be a keyword, or nothing.
	c := find(scope, before+"x_")
	var objects []types.Object
	var names []string
	if c != nil {
		objects, names = c.Candidates(c.id, c.around)
	} else if !afterDot {
		names = scope.Names()
	}
	for _, obj := range objects {
		if strings.HasPrefix(obj.Name(), word) && obj.Name() != "x_" && obj.Name() != "_" {
			matches = append(matches, Match{obj.Name(), kind(obj), c.describe(obj).signature()})
		}
	}
	for _, name := range names {
		if strings.HasPrefix(name, word) {
			matches = append(matches, named(scope, name))
		}
	}
	for t := token.BREAK; t.IsKeyword() && names != nil; t++ {
		matches = append(matches, Match{Text: t.String(), Kind: "keyword"})
	}
	return Narrow(matches, word), word
}

// named describes a top-level name without checking it, since there may be thousands.
func named(scope *check.Scope, name string) Match {
	if e := scope.Lookup(name); e != nil {
		kinds := map[token.Token]string{token.VAR: "variable", token.FUNC: "function", token.TYPE: "type", token.CONST: "constant"}
		return Match{name, kinds[e.Kind], ofEntity(e).signature()}
	} else if obj := types.Universe.Lookup(name); obj != nil {
		return Match{Text: name, Kind: kind(obj)}
	}
	return Match{Text: name, Kind: "module"}
}

func kind(obj types.Object) string {
	switch obj := obj.(type) {
	case *types.Func, *types.Builtin:
		return "function"
	case *types.TypeName:
		return "type"
	case *types.Const, *types.Nil:
		return "constant"
	case *types.PkgName:
		return "module"
	case *types.Var:
		if obj.IsField() {
			return "field"
		}
	}
	return "variable"
}

// Narrow returns the matches that start with word, sorted. Of two with one text, the first stands.
func Narrow(matches []Match, word string) []Match {
	matches = slices.DeleteFunc(matches, func(m Match) bool { return !strings.HasPrefix(m.Text, word) })
	slices.SortStableFunc(matches, func(a, b Match) int { return strings.Compare(a.Text, b.Text) })
	return slices.CompactFunc(matches, func(a, b Match) bool { return a.Text == b.Text })
}
