package cell

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/source"
)

// Code is a parsed Part, or the files of a package.
type Code struct {
	Files *token.FileSet
	// Decls holds imports, types, constants and functions, and in a program, variables.
	Decls []ast.Decl
	Stmts []ast.Stmt
	// Program is set if the code starts with a package clause.
	Program bool
	// Quiet is set if a semicolon at the end hides the last value.
	Quiet bool

	// Comments holds those among the statements.
	Comments []*ast.CommentGroup

	// parts gives the text that each file was made from, by putting a line before it.
	parts map[*token.File]Part
}

// At returns an Error at a position in the code.
func (c *Code) At(pos token.Pos, format string, args ...any) *Error {
	return c.at(c.Files.File(pos), c.Files.PositionFor(pos, false), fmt.Sprintf(format, args...))
}

// Pos returns the line of a cell or a file that a position is on.
func (c *Code) Pos(pos token.Pos) source.Pos {
	return c.at(c.Files.File(pos), c.Files.PositionFor(pos, false), "").Pos
}

func (c *Code) at(file *token.File, p token.Position, message string) *Error {
	part, ok := c.parts[file]
	if !ok {
		return &Error{source.Pos{Unit: p.Filename, Line: p.Line}, p.Column, message}
	}
	if p.Offset > len(head)+len(part.Text) { // in what was added at the end
		p.Line, p.Column = strings.Count(part.Text, "\n")+2, 0
	}
	return &Error{source.Pos{Unit: part.Unit, Line: part.Line + max(p.Line-2, 0)}, p.Column, message}
}

// Offset returns how far into its Part a position is, or -1 if it is in none.
func (c *Code) Offset(pos token.Pos) int {
	if _, ok := c.parts[c.Files.File(pos)]; !ok {
		return -1
	}
	return c.Files.File(pos).Offset(pos) - len(head)
}

// Excerpt returns the text between two positions of a Part's code.
func (c *Code) Excerpt(from, to token.Pos) Part {
	return Part{Text: c.parts[c.Files.File(from)].Text[c.Offset(from):c.Offset(to)], Pos: c.Pos(from)}
}

// The two first lines have one length.
const (
	head         = "package main            \n"
	functionHead = "package main; func _() {\n"
)

// parse reads source, in which the text of a part starts on the second line.
func (c *Code) parse(part Part, source string) ([]ast.Decl, *Error) {
	f, err := parser.ParseFile(c.Files, "", source, parser.SkipObjectResolution|parser.ParseComments)
	file := c.Files.File(f.FileStart)
	c.parts[file] = part
	if list := (scanner.ErrorList{}); errors.As(err, &list) {
		first := slices.MinFunc(list, func(a, b *scanner.Error) int { return a.Pos.Offset - b.Pos.Offset })
		at := file.PositionFor(file.Pos(first.Pos.Offset), false)
		return nil, c.at(file, at, syntaxError(first.Msg, at.Offset > len(head)+len(part.Text)))
	}
	if strings.HasPrefix(source, functionHead) {
		c.Comments = f.Comments
	}
	return f.Decls, nil
}

var (
	expectedFound = regexp.MustCompile(`^expected (.*), found (.*)$`)
	quotedToken   = regexp.MustCompile(`'([^']+)'`)
)

// syntaxError gives go/parser's message the compiler's wording.
func syntaxError(message string, atEnd bool) string {
	if message == "method must have no type parameters" { // which only the parser of Go 1.26 says
		return "syntax error: " + message + "; a generic method needs a gotpu built with Go 1.27"
	}
	m := expectedFound.FindStringSubmatch(message)
	if m == nil {
		return "syntax error: " + message
	}
	expected, found := quotedToken.ReplaceAllString(m[1], "$1"), quotedToken.ReplaceAllString(m[2], "$1")
	switch {
	case atEnd:
		found = "end of cell"
	case token.IsIdentifier(m[2]) && m[2] != "newline":
		found = "name " + found
	case token.IsKeyword(found):
		found = "keyword " + found
	}
	words := map[string]string{"operand": "expression", ",": "comma", ";": "semicolon"}
	if expected == ";" {
		return fmt.Sprintf("syntax error: unexpected %s at end of statement", cmp.Or(words[found], found))
	}
	return fmt.Sprintf("syntax error: unexpected %s, expected %s", cmp.Or(words[found], found), cmp.Or(words[expected], expected))
}

// Declaration parses a declaration from another cell, so that its positions are among the code's.
func (c *Code) Declaration(part Part) ast.Decl {
	decls, _ := c.parse(part, head+part.Text)
	return decls[0]
}

// Parse reads the text twice, with its statements blanked out and then with its
// declarations, so that every position stays what it was. It returns an *Error.
func Parse(part Part) (*Code, error) {
	part.Text = strings.TrimRight(part.Text, " \t\n")
	text, c := part.Text, &Code{Files: token.NewFileSet(), parts: map[*token.File]Part{}}
	tokens := scan(text).tokens
	for _, t := range tokens {
		if problem := t.problem(text); problem != "" {
			before := text[:t.offset]
			part.Line += strings.Count(before, "\n")
			return nil, &Error{part.Pos, t.offset - strings.LastIndex(before, "\n"), problem}
		}
	}
	c.Program = len(tokens) > 1 && tokens[0].kind == token.PACKAGE
	c.Quiet = len(tokens) > 0 && tokens[len(tokens)-1].text == ";"

	// Imports get a pass of their own, since a file must have them first.
	imports, decls, stmts := blank(text), blank(text), []byte(text)
	for done := 0; len(tokens) > 0; {
		end := slices.IndexFunc(tokens, func(t lexeme) bool { return t.kind == token.SEMICOLON && t.depth == 0 })
		from, to := tokens[0].offset, len(text)
		// The comments above a declaration are its help.
		if comments := lineComments.FindStringIndex(text[done:from]); comments != nil && !strings.Contains(text[done:from], "/*") {
			from = done + comments[0]
		}
		if end >= 0 {
			to = min(tokens[end].offset+len(strings.Trim(tokens[end].text, "\n")), to)
		} else {
			end = len(tokens) - 1
		}
		if first := tokens[0].kind; first == token.IMPORT || c.declares(tokens[:end+1]) {
			copy(stmts[from:], blank(text[from:to]))
			switch first {
			case token.PACKAGE:
			case token.IMPORT:
				copy(imports[from:], text[from:to])
			default:
				copy(decls[from:], text[from:to])
			}
		}
		tokens, done = tokens[end+1:], to
	}

	var problems []*Error
	parse := func(source string) []ast.Decl {
		decls, problem := c.parse(part, source)
		if problem != nil {
			problems = append(problems, problem)
		}
		return decls
	}
	c.Decls = append(parse(head+string(imports)), parse(head+string(decls))...)
	wrapper := parse(functionHead + string(stmts) + "\n}")
	if len(problems) > 0 {
		return nil, slices.MinFunc(problems, func(a, b *Error) int { return cmp.Compare(a.Line, b.Line) })
	}
	if depth := tooDeep(wrapper[0], c.Decls); depth.IsValid() {
		return nil, c.At(depth, "operations nest deeper than the limit of %d", MaxChain)
	}
	c.Stmts = slices.DeleteFunc(wrapper[0].(*ast.FuncDecl).Body.List, func(s ast.Stmt) bool {
		_, empty := s.(*ast.EmptyStmt)
		return empty
	})
	return c, nil
}

var lineComments = regexp.MustCompile(`(?m)(^[ \t]*//.*\n)+[ \t]*\z`)

// tooDeep returns the position of a node with more than MaxChain around it, if there is one.
func tooDeep(first ast.Decl, rest []ast.Decl) (pos token.Pos) {
	for _, d := range append([]ast.Decl{first}, rest...) {
		ast.PreorderStack(d, nil, func(n ast.Node, stack []ast.Node) bool {
			if len(stack) > MaxChain && !pos.IsValid() {
				pos = n.Pos()
			}
			return !pos.IsValid()
		})
	}
	return pos
}

// problem says what is wrong with a token of some code, or returns "".
func (t lexeme) problem(code string) string {
	switch {
	case t.kind == token.REM && t.depth == 0 && strings.HasPrefix(code[t.offset:], "%% "):
		return "a line of %% takes no arguments here; set os.Args, and call flag.Parse"
	case t.depth < 0:
		return fmt.Sprintf("syntax error: unexpected %v", t.kind)
	case t.depth > MaxNesting:
		return fmt.Sprintf("brackets nest deeper than the limit of %d", MaxNesting)
	case t.kind == token.ILLEGAL && strings.ContainsAny(t.text, "“”‘’„"):
		return fmt.Sprintf("syntax error: %s is a curly quote; Go needs straight ones", t.text)
	case t.kind == token.ILLEGAL && strings.ContainsAny(t.text, "–—−"):
		return fmt.Sprintf("syntax error: %s is a typographic dash; Go needs a hyphen", t.text)
	case t.kind == token.IDENT && strings.Contains(t.text, Mark):
		return "the letter U+A78F is kept for gotpu's own names"
	}
	return ""
}

// Mark is a letter that is in every name which gotpu makes up, and in no user's.
const Mark = "ꞏ"

// declares reports whether a statement's tokens are a top-level declaration.
func (c *Code) declares(tokens []lexeme) bool {
	switch tokens[0].kind {
	case token.TYPE, token.CONST:
		return true
	case token.PACKAGE, token.VAR:
		return c.Program
	case token.FUNC:
		return len(tokens) > 2 && tokens[1].kind == token.IDENT || declaresMethod(tokens[1:])
	}
	return false
}

// declaresMethod reports whether what follows "func" is a receiver, a name, perhaps type parameters,
// and parameters. A function literal starts alike, but has no parameters after its result.
func declaresMethod(tokens []lexeme) bool {
	tokens, hasReceiver := skipBrackets(tokens, token.LPAREN, token.RPAREN)
	if !hasReceiver || len(tokens) == 0 || tokens[0].kind != token.IDENT {
		return false
	}
	tokens, _ = skipBrackets(tokens[1:], token.LBRACK, token.RBRACK)
	return len(tokens) > 0 && tokens[0].kind == token.LPAREN
}

// skipBrackets returns the tokens after the pair of brackets that they start with, if they do.
func skipBrackets(tokens []lexeme, opening, closing token.Token) (rest []lexeme, skipped bool) {
	end := slices.IndexFunc(tokens, func(t lexeme) bool { return t.kind == closing && t.depth == 0 })
	if end < 0 || tokens[0].kind != opening {
		return tokens, false
	}
	return tokens[end+1:], true
}

// blank returns spaces, with the text's line ends.
func blank(text string) []byte {
	spaces := []byte(text)
	for i, c := range spaces {
		if c != '\n' {
			spaces[i] = ' '
		}
	}
	return spaces
}
