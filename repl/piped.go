package repl

// Piped input is read as a file is, but it runs as it arrives, so that another program can hold a
// conversation with gotpu. It is cut into pieces, each the fewest lines that make a whole cell.

import (
	"context"
	"errors"
	"fmt"
	"go/scanner"
	"go/token"
	"io"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/repl/internal/syntax"
)

// declarationWait is how long the input may pause, while a piece waits for a name to be declared below it.
const declarationWait = 500 * time.Millisecond

// RunPiped runs each complete piece of its input as a cell, and a program whole.
// It goes on after an error, and returns 1 if there was any.
func RunPiped(s *interp.Session, input io.Reader) (int, error) {
	lines := textfile.NewStream("the input", input)
	defer lines.Close()
	// A terminal that cannot move its cursor, such as an editor's, still gets a prompt.
	prompts := input == stdin && term.IsTerminal(int(stdin.Fd()))
	t := newTranscript(s)
	end := ending{session: s, printer: t.printer}
	for {
		if prompts {
			fmt.Fprint(stderr, cellName(t.count+1)+" ")
		}
		text, err := nextCell(s, lines)
		if errors.Is(err, io.EOF) {
			return end.status(), nil
		} else if err != nil {
			return 1, err
		}
		if strings.TrimSpace(text) == "" {
			continue
		}
		end.afterCell(t.run(text), false)
		if end.exited || len(text) > interp.MaxCellBytes {
			return end.status(), nil
		}
	}
}

// nextCell returns the next piece, joined with those after it as far as the declarations that it uses.
func nextCell(s *interp.Session, lines *textfile.Stream) (string, error) {
	text, err := nextPiece(lines.Line)
	if err != nil || len(text) > interp.MaxCellBytes || strings.TrimSpace(text) == "" {
		return text, err
	}
	needed := s.PiecesNeeded(context.Background(), text, func() []string { return piecesIn(lines.Ahead(declarationWait)) })
	for range needed {
		piece, err := nextPiece(lines.Line)
		if err != nil {
			return "", err
		}
		text += piece
	}
	return text, nil
}

func piecesIn(lines []string) (pieces []string) {
	nextLine := func() (string, error) {
		if len(lines) == 0 {
			return "", io.EOF
		}
		line := lines[0]
		lines = lines[1:]
		return line, nil
	}
	for {
		piece, err := nextPiece(nextLine)
		if err != nil {
			return pieces
		}
		pieces = append(pieces, piece)
	}
}

// nextPiece reads lines until they are a whole cell, or too large for one. After the last piece it returns [io.EOF].
func nextPiece(nextLine func() (string, error)) (string, error) {
	var p partialCell
	for p.text.Len() <= interp.MaxCellBytes {
		line, err := nextLine()
		if errors.Is(err, io.EOF) && p.text.Len() > 0 {
			break
		} else if err != nil {
			return "", err
		}
		if p.add(line) {
			break
		}
	}
	return p.text.String(), nil
}

// A partialCell is the lines of a piece so far. It follows their brackets, so that a long function
// or table is not read again for each line.
type partialCell struct {
	text strings.Builder
	// hasCode is set once there is more than comments, and isProgram if that began with a package clause.
	hasCode, isProgram bool
	// depth counts the open brackets, and inText is set inside a raw string or a block comment.
	depth  int
	inText bool
}

// add reports whether a line completes the piece. Comments go with the code below them, and
// a program runs to the end of the input.
func (p *partialCell) add(line string) (complete bool) {
	p.text.WriteString(line)
	text := p.text.String()
	if !p.hasCode {
		tokens := tokensOf(text)
		if len(tokens) == 0 {
			return strings.TrimSpace(text) == ""
		}
		p.hasCode, p.isProgram = true, tokens[0] == token.PACKAGE
	}
	if p.isProgram {
		return false
	}
	switch {
	case strings.Contains(line, "`") || strings.Contains(line, "/*") || strings.Contains(line, "*/"):
		p.inText = syntax.Read(text).InText
	case p.inText:
		return false
	case p.depth > 0:
		p.depth += bracketsOpened(line)
		if p.depth > 0 {
			return false
		}
	}
	complete, p.depth = interp.IsComplete(text)
	// A line such as !ok && looks like a command for the shell, and goes on either way.
	trimmed := strings.TrimSpace(line)
	goesOn := strings.HasPrefix(trimmed, "!") && (strings.HasSuffix(trimmed, "&&") || strings.HasSuffix(trimmed, "||"))
	return complete && !goesOn
}

// bracketsOpened returns how many more brackets a line opens than it closes.
func bracketsOpened(line string) (n int) {
	for _, t := range tokensOf(line) {
		switch t {
		case token.LPAREN, token.LBRACK, token.LBRACE:
			n++
		case token.RPAREN, token.RBRACK, token.RBRACE:
			n--
		}
	}
	return n
}

// tokensOf leaves out comments.
func tokensOf(text string) (tokens []token.Token) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(text)), []byte(text), nil, 0)
	for {
		_, t, _ := s.Scan()
		if t == token.EOF {
			return tokens
		}
		tokens = append(tokens, t)
	}
}
