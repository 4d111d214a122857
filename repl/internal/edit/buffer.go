// Package edit is the text of a cell that is being typed, with readline's keys. It draws nothing.
package edit

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/repl/internal/style"
	"github.com/gotpu/gotpu/repl/internal/syntax"
)

type state struct {
	text   string
	cursor int // in bytes
}

// A Buffer is empty to begin with.
type Buffer struct {
	state
	undo []state
	// kills is the kill ring, newest last. It outlasts a cell.
	kills []string
	// last is what the previous key did, which the next may join in with.
	last action
	// yanked is where the last yank began, and which kill it took.
	yanked struct{ start, kill int }
	// column is where a run of Up and Down began.
	column int
}

type action int

const (
	other action = iota
	typing
	killing
	yanking
	climbing
)

const maxUndo, maxKills = 200, 32

// Text returns all of it.
func (b *Buffer) Text() string { return b.text }

// Cursor is an offset in bytes.
func (b *Buffer) Cursor() int { return b.cursor }

// Before returns the text up to the cursor.
func (b *Buffer) Before() string { return b.text[:b.cursor] }

// After returns the rest.
func (b *Buffer) After() string { return b.text[b.cursor:] }

// AtIndent reports whether the line is blank up to the cursor.
func (b *Buffer) AtIndent() bool { return strings.TrimSpace(b.text[b.lineStart():b.cursor]) == "" }

// Reset begins another cell.
func (b *Buffer) Reset() { *b = Buffer{kills: b.kills} }

// Set replaces the text, and puts the cursor at its end.
func (b *Buffer) Set(text string) { b.Replace(0, len(b.text), text) }

// Insert adds text as it is, but for its line ends.
func (b *Buffer) Insert(text string) { b.Replace(b.cursor, b.cursor, text) }

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Replace puts text in place of a range, and the cursor after it. That is one step to undo.
func (b *Buffer) Replace(from, to int, text string) {
	b.last = other
	if from == to && text == "" {
		return
	}
	b.undo = append(b.undo[max(len(b.undo)-maxUndo, 0):], b.state)
	b.splice(from, to, strings.ToValidUTF8(lineEnds.Replace(text), "\ufffd"))
}

func (b *Buffer) splice(from, to int, text string) {
	b.text, b.cursor = b.text[:from]+text+b.text[to:], from+len(text)
}

// Newline breaks the line, and indents the new one.
func (b *Buffer) Newline() {
	indent, inCode := syntax.Indent(b.Before(), b.After())
	from, to := b.cursor, b.cursor
	if inCode {
		from, to = len(strings.TrimRight(b.Before(), " \t")), len(b.text)-len(strings.TrimLeft(b.After(), " \t"))
	}
	b.Replace(from, to, "\n"+indent)
}

// Type adds what a key types. A word is one step to undo.
func (b *Buffer) Type(text string) {
	joins := b.last == typing && text != " " && len(b.undo) > 0
	b.Insert(text)
	if joins && text != "" {
		b.undo = b.undo[:len(b.undo)-1]
	}
	b.last = typing
	start := b.lineStart()
	switch line := strings.TrimLeft(b.text[start:b.cursor], " \t"); line {
	case ")", "]", "}", "case ", "default:":
		if indent, inCode := syntax.Indent(b.text[:start], line); inCode {
			b.splice(start, b.cursor, indent+line)
		}
	}
}

func (b *Buffer) lineStart() int { return syntax.LineStart(b.text, b.cursor) }
func (b *Buffer) lineEnd() int   { return syntax.LineEnd(b.text, b.cursor) }

func (b *Buffer) next(at int) int { return at + len(style.Cluster(b.text[at:])) }

// previous reads forwards from the start of the line, since only so can clusters be told apart.
func (b *Buffer) previous(at int) int {
	start := syntax.LineStart(b.text, max(at-1, 0))
	for b.next(start) < at {
		start = b.next(start)
	}
	return start
}

func inWord(r rune) bool   { return unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) }
func offWord(r rune) bool  { return !inWord(r) }
func notSpace(r rune) bool { return !unicode.IsSpace(r) }

func (b *Buffer) wordStart() int {
	return len(strings.TrimRightFunc(strings.TrimRightFunc(b.Before(), offWord), inWord))
}

func (b *Buffer) wordEnd() int {
	return len(b.text) - len(strings.TrimLeftFunc(strings.TrimLeftFunc(b.After(), offWord), inWord))
}

// Climb moves a line up with -1 or down with 1, and reports false if there is none.
func (b *Buffer) Climb(step int) bool {
	width := func(text string) int { return termtext.Width(strings.ReplaceAll(text, "\t", tab)) }
	if b.last != climbing {
		b.column = width(b.text[b.lineStart():b.cursor])
	}
	switch {
	case step < 0 && b.lineStart() > 0:
		b.cursor = syntax.LineStart(b.text, b.lineStart()-1)
	case step > 0 && b.lineEnd() < len(b.text):
		b.cursor = b.lineEnd() + 1
	default:
		return false
	}
	for column, end := 0, b.lineEnd(); b.cursor < end; b.cursor = b.next(b.cursor) {
		column += width(style.Cluster(b.After()))
		if column > b.column {
			break
		}
	}
	b.last = climbing
	return true
}

// motion returns where a key moves the cursor to.
func (b *Buffer) motion(key string) (to int, moves bool) {
	switch key {
	case "left", "ctrl+b":
		return b.previous(b.cursor), true
	case "right", "ctrl+f":
		return b.next(b.cursor), true
	case "alt+b", "alt+left", "ctrl+left":
		return b.wordStart(), true
	case "alt+f", "alt+right", "ctrl+right":
		return b.wordEnd(), true
	case "home", "ctrl+a":
		return b.lineStart(), true
	case "end", "ctrl+e":
		return b.lineEnd(), true
	case "alt+<", "alt+shift+,", "ctrl+home":
		return 0, true
	case "alt+>", "alt+shift+.", "ctrl+end":
		return len(b.text), true
	}
	return 0, false
}

// Press handles a key by bubbletea's name for it, or else types its text.
func (b *Buffer) Press(key, text string) {
	if to, moves := b.motion(key); moves {
		b.cursor, b.last = to, other
		return
	}
	switch key {
	case "backspace", "shift+backspace", "ctrl+h":
		b.Replace(b.previous(b.cursor), b.cursor, "")
	case "delete", "ctrl+d":
		b.Replace(b.cursor, b.next(b.cursor), "")
	case "ctrl+w":
		b.kill(len(strings.TrimRightFunc(strings.TrimRightFunc(b.Before(), unicode.IsSpace), notSpace)))
	case "alt+backspace", "ctrl+backspace", "ctrl+alt+h":
		b.kill(b.wordStart())
	case "alt+d", "ctrl+delete":
		b.kill(b.wordEnd())
	case "ctrl+u": // At the edge of a line, this and the next take the line feed.
		b.kill(min(b.lineStart(), b.previous(b.cursor)))
	case "ctrl+k":
		b.kill(max(b.lineEnd(), b.next(b.cursor)))
	case "ctrl+y":
		b.yank(b.cursor, len(b.kills)-1)
	case "alt+y":
		if b.last == yanking {
			b.yank(b.yanked.start, (b.yanked.kill+len(b.kills)-1)%len(b.kills))
		}
	case "ctrl+t":
		b.transpose()
	case "alt+u":
		b.recase(strings.ToUpper)
	case "alt+l":
		b.recase(strings.ToLower)
	case "alt+c":
		b.recase(capitalize)
	case "ctrl+_", "ctrl+/", "ctrl+-", "ctrl+shift+-":
		if n := len(b.undo) - 1; n >= 0 {
			b.state, b.undo, b.last = b.undo[n], b.undo[:n], other
		}
	default:
		if text != "" {
			b.Type(text)
		}
	}
}

// kill cuts from the cursor to another place. Kills in a row are yanked as one.
func (b *Buffer) kill(to int) {
	from, end := min(to, b.cursor), max(to, b.cursor)
	switch cut, newest := b.text[from:end], len(b.kills)-1; {
	case cut == "":
		return
	case b.last != killing:
		b.kills = append(b.kills[max(len(b.kills)-maxKills, 0):], cut)
	case to < b.cursor:
		b.kills[newest] = cut + b.kills[newest]
	default:
		b.kills[newest] += cut
	}
	b.Replace(from, end, "")
	b.last = killing
}

func (b *Buffer) yank(from, kill int) {
	if kill >= 0 {
		b.Replace(from, b.cursor, b.kills[kill])
		b.last, b.yanked.start, b.yanked.kill = yanking, from, kill
	}
}

// transpose swaps the characters around the cursor, or at the end of a line the two before it.
func (b *Buffer) transpose() {
	middle := b.cursor
	if middle == b.lineEnd() {
		middle = b.previous(middle)
	}
	if middle > b.lineStart() {
		from, to := b.previous(middle), b.next(middle)
		b.Replace(from, to, b.text[middle:to]+b.text[from:middle])
	}
}

func (b *Buffer) recase(f func(string) string) {
	b.Replace(b.cursor, b.wordEnd(), f(b.text[b.cursor:b.wordEnd()]))
}

func capitalize(text string) string {
	word := strings.TrimLeftFunc(text, offWord)
	_, n := utf8.DecodeRuneInString(word)
	return text[:len(text)-len(word)] + strings.ToUpper(word[:n]) + strings.ToLower(word[n:])
}
