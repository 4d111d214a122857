// Package rewrite finds Go syntax by its line in a session's cells, and turns changes to that into whole
// lines that a user can paste. It has no types, and knows a name only by its spelling.
//
// A cell mixes declarations, statements and magics, so it is no Go file. It is cut at the end of each
// line that leaves no bracket open, and each piece is parsed alone. A piece that is not Go is passed over.
package rewrite

import (
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/source"
)

// Sources is the text of some cells and files, which are parsed when they are first needed.
type Sources struct {
	// names is oldest first.
	names  []string
	textOf func(name string) string
	units  map[string]*unit
}

// New returns the sources with some names, oldest first. Others are found by their lines, but are not searched.
func New(names []string, textOf func(name string) string) *Sources {
	return &Sources{names: names, textOf: textOf, units: map[string]*unit{}}
}

type unit struct {
	name, text string
	// tops has its statements and declarations, and nodes all its syntax, each before its parts.
	tops, nodes []*Node
}

// A Node is a piece of syntax, with its place.
type Node struct {
	Syntax ast.Node
	// Parent is nil for a statement or a declaration of the cell itself.
	Parent *Node

	unit *unit
	// shift turns a position in Syntax into an offset in the unit's text.
	shift int
	// firstLine and lastLine count from 1.
	firstLine, lastLine int
}

var magicLine = regexp.MustCompile(`(?m)^[ \t]*[%!].*$`)

func (s *Sources) unit(name string) *unit {
	if s.units[name] != nil {
		return s.units[name]
	}
	u := &unit{name: name, text: s.textOf(name)}
	s.units[name] = u
	code := magicLine.ReplaceAllStringFunc(u.text, func(line string) string { return strings.Repeat(" ", len(line)) })
	start, line := 0, 1
	for _, end := range pieceEnds(code) {
		u.parse(code[start:end], start, line)
		start, line = end, line+strings.Count(code[start:end], "\n")
	}
	return u
}

// pieceEnds returns the offsets at which a line ends a statement or a declaration.
func pieceEnds(code string) (ends []int) {
	file := token.NewFileSet().AddFile("", -1, len(code))
	var tokens scanner.Scanner
	tokens.Init(file, []byte(code), nil, 0)
	for depth := 0; ; {
		switch pos, t, text := tokens.Scan(); t {
		case token.LPAREN, token.LBRACK, token.LBRACE:
			depth++
		case token.RPAREN, token.RBRACK, token.RBRACE:
			depth--
		case token.SEMICOLON:
			if depth == 0 && text == "\n" {
				ends = append(ends, file.Offset(pos))
			}
		case token.EOF:
			return ends
		}
	}
}

// parse adds a piece that begins at an offset, on a line.
func (u *unit) parse(piece string, offset, line int) {
	const asStatements, asDeclarations = "package p; func _() {", "package p;"
	files := token.NewFileSet()
	var tops []ast.Node
	prefix := asStatements
	file, err := parser.ParseFile(files, "", prefix+piece+"\n}", parser.SkipObjectResolution)
	if err == nil {
		for _, statement := range file.Decls[0].(*ast.FuncDecl).Body.List {
			tops = append(tops, statement)
		}
	} else {
		prefix = asDeclarations
		if file, err = parser.ParseFile(files, "", prefix+piece, parser.SkipObjectResolution); err != nil {
			return
		}
		for _, declaration := range file.Decls {
			tops = append(tops, declaration)
		}
	}
	shift := offset - len(prefix) - int(file.FileStart)
	lineOf := func(pos token.Pos) int { return line + files.PositionFor(pos, false).Line - 1 }
	for _, top := range tops {
		var parent *Node
		ast.Inspect(top, func(syntax ast.Node) bool {
			if syntax == nil {
				parent = parent.Parent
				return true
			}
			n := &Node{Syntax: syntax, Parent: parent, unit: u, shift: shift, firstLine: lineOf(syntax.Pos()), lastLine: lineOf(syntax.End())}
			if parent == nil {
				u.tops = append(u.tops, n)
			}
			u.nodes, parent = append(u.nodes, n), n
			return true
		})
	}
}

// At returns the line on which the node begins.
func (n *Node) At() source.Pos { return source.Pos{Unit: n.unit.name, Line: n.firstLine} }

// Covers reports whether a part of the node is on a line.
func (n *Node) Covers(at source.Pos) bool {
	return at.Unit == n.unit.name && n.firstLine <= at.Line && at.Line <= n.lastLine
}

// Text returns the source of the node's syntax, or of any other in the same statement of the cell.
func (n *Node) Text(part ast.Node) string {
	return n.unit.text[n.shift+int(part.Pos()) : n.shift+int(part.End())]
}

// Loops lists those around n that are in the same function, innermost first.
func (n *Node) Loops() (loops []*Node) {
	for around := n.Parent; around != nil; around = around.Parent {
		switch around.Syntax.(type) {
		case *ast.ForStmt, *ast.RangeStmt:
			loops = append(loops, around)
		case *ast.FuncLit:
			return loops
		}
	}
	return loops
}

// OnLine lists the nodes that cover a line and whose syntax is a T, each before its parts.
func OnLine[T ast.Node](s *Sources, at source.Pos) (found []*Node) {
	for _, n := range s.unit(at.Unit).nodes {
		if _, is := n.Syntax.(T); is && n.Covers(at) {
			found = append(found, n)
		}
	}
	return found
}

// All lists the nodes whose syntax is a T, in the sources that are searched.
func All[T ast.Node](s *Sources) (found []*Node) {
	for _, name := range s.names {
		for _, n := range s.unit(name).nodes {
			if _, is := n.Syntax.(T); is {
				found = append(found, n)
			}
		}
	}
	return found
}

// A Call is a call of a function or a method.
type Call struct {
	*Node
	*ast.CallExpr
	// Name is the function's, and Receiver what comes before its dot, or nil.
	Name     string
	Receiver ast.Expr
}

// Calls lists the calls on a line of functions with any of some names, each before those in its arguments.
func (s *Sources) Calls(at source.Pos, names ...string) (calls []Call) {
	for _, n := range OnLine[*ast.CallExpr](s, at) {
		c := Call{Node: n, CallExpr: n.Syntax.(*ast.CallExpr)}
		switch f := c.Fun.(type) {
		case *ast.SelectorExpr:
			c.Name, c.Receiver = f.Sel.Name, f.X
		case *ast.Ident:
			c.Name = f.Name
		}
		if slices.Contains(names, c.Name) {
			calls = append(calls, c)
		}
	}
	return calls
}

// Mentions counts the times that some syntax has a name.
func Mentions(syntax ast.Node, name string) (count int) {
	ast.Inspect(syntax, func(part ast.Node) bool {
		if id, ok := part.(*ast.Ident); ok && id.Name == name {
			count++
		}
		return true
	})
	return count
}

// FreshName returns a name like the one that is wanted, which no source has.
func (s *Sources) FreshName(wanted string) string {
	for name, n := wanted, 2; ; n++ {
		word := regexp.MustCompile(`\b` + name + `\b`)
		if !slices.ContainsFunc(s.names, func(unit string) bool { return word.MatchString(s.textOf(unit)) }) {
			return name
		}
		name = wanted + strconv.Itoa(n)
	}
}

// Statement returns the innermost statement around n that stands in a block, or in the cell itself.
func (n *Node) Statement() *Node {
	for ; n.Parent != nil; n = n.Parent {
		switch n.Parent.Syntax.(type) {
		case *ast.BlockStmt, *ast.CaseClause, *ast.CommClause:
			if _, isStatement := n.Syntax.(ast.Stmt); isStatement {
				return n
			}
		}
	}
	return n
}
