package interp

import (
	"context"
	"go/ast"
	"regexp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/check"
)

// PiecesNeeded returns how many of the pieces of input that follow one must be in its cell, because
// it uses what they declare. In a file, code may call a function that is declared further down.
// It returns 0 if they would not make the piece compile. It runs nothing, and asks for the later
// pieces only if some name is missing.
func (s *Session) PiecesNeeded(ctx context.Context, piece string, later func() []string) int {
	if strings.HasPrefix(strings.TrimSpace(piece), "import") { // which would be checked twice, and slowly
		return 0
	}
	missing, _ := s.missingNames(ctx, piece)
	if len(missing) == 0 {
		return 0
	}
	declaresOne := func(text string) bool {
		return slices.ContainsFunc(missing, func(name string) bool { return declares(text, name) })
	}
	pieces, needed := later(), 0
	for {
		next := slices.IndexFunc(pieces[needed:], declaresOne)
		if next < 0 {
			return 0
		}
		needed += next + 1
		joined := piece + strings.Join(pieces[:needed], "")
		if len(joined) > cell.MaxBytes {
			return 0
		}
		still, compiles := s.missingNames(ctx, joined)
		if compiles {
			return needed
		} else if slices.Equal(still, missing) {
			return 0
		}
		missing = still
	}
}

// missingName matches the checker's messages about a name that a later declaration might supply.
var missingName = regexp.MustCompile(`(?:undefined:|has no field or method|missing method) ([\pL\pN_]+)`)

func (s *Session) missingNames(ctx context.Context, text string) (names []string, compiles bool) {
	var parts []cell.Part
	s.locked(func() { parts = cell.Split("", cell.Clean(text), s.declared) })
	failure := s.rehearse(ctx, parts)
	if failure == nil {
		return nil, true
	}
	for _, match := range missingName.FindAllStringSubmatch(failure.Error(), -1) {
		names = append(names, match[1])
	}
	return names, false
}

// declares reports whether code declares a name, or a method of that name, at its top level.
func declares(text, name string) bool {
	if !strings.Contains(text, name) {
		return false
	}
	code, err := cell.Parse(cell.Part{Text: cell.Clean(text)})
	if err != nil {
		return false
	}
	var declared []*ast.Ident
	for _, d := range code.Decls {
		if function, ok := d.(*ast.FuncDecl); ok {
			declared = append(declared, function.Name)
		} else {
			declared = append(declared, check.DeclaredIn(d)...)
		}
	}
	for _, stmt := range code.Stmts {
		declared = append(declared, check.DeclaredIn(stmt)...)
	}
	return slices.ContainsFunc(declared, func(id *ast.Ident) bool { return id.Name == name })
}
