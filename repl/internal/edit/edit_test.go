package edit

import (
	"math"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/repl/internal/style"
)

func press(b *Buffer, key string) {
	switch key {
	case "up":
		b.Climb(-1)
	case "down":
		b.Climb(1)
	case "enter":
		b.Newline()
	default:
		if utf8.RuneCountInString(key) == 1 {
			b.Press("", key)
		} else {
			b.Press(key, "")
		}
	}
}

func TestKeys(t *testing.T) {
	for _, c := range []struct{ before, keys, after string }{
		{"a.b c.d|", "ctrl+w", "a.b |"},
		{"a.b c.d|", "alt+backspace alt+backspace ctrl+a ctrl+y", "c.d|a.b "},
		{"|one two", "alt+d right ctrl+k ctrl+y alt+y", " one|"},
		{"a|\nb", "ctrl+k", "a|b"},
		{"a\n|b", "ctrl+u", "a|b"},
		{"ab|", "ctrl+t", "ba|"},
		{"a|世c", "ctrl+t", "世a|c"},
		{"|one TWO three", "alt+u alt+l alt+c", "ONE two Three|"},
		{"xe\u0301👩‍🔬|", "backspace left", "x|e\u0301"},
		{"世界世\n\nabcd|", "up up", "世界|世\n\nabcd"},
		{"a|", "b c ctrl+w ctrl+_", "abc|"},
		{"a|", "b c ctrl+_", "a|"},
		{"if x { |}", "enter", "if x {\n|}"},
		{"f(func() {|", "enter x enter } )", "f(func() {\n\tx\n})|"},
		{"{`a  |", "enter }", "{`a  \n}|"},
		{"|", "backspace delete ctrl+t ctrl+y alt+y ctrl+_ alt+c up", "|"},
	} {
		b := Buffer{state: state{strings.Replace(c.before, "|", "", 1), strings.Index(c.before, "|")}}
		for _, key := range strings.Fields(c.keys) {
			press(&b, key)
		}
		if got := b.Before() + "|" + b.After(); got != c.after {
			t.Errorf("%q and %s give %q, want %q", c.before, c.keys, got, c.after)
		}
	}
}

func TestAWideCharacterIsNotSplit(t *testing.T) {
	l := Lay("a世界\n\tb", len("a世"), 4, false, nil)
	if !slices.Equal(l.Rows, []string{"a世", "界", "    ", "b"}) || l.Row != 1 || l.Column != 0 {
		t.Errorf("%+v", l)
	}
}

// Any keys leave valid text, which is drawn inside its width with nothing that steers a terminal,
// and undoing them all gives the first text back.
func FuzzEditing(f *testing.F) {
	keys := strings.Fields(`left right up down enter alt+b alt+f home end backspace delete ctrl+w alt+d alt+backspace
		ctrl+u ctrl+k ctrl+y alt+y ctrl+t alt+u alt+l alt+c ctrl+_ } { 世 ß` + " \u0301 ` \x1b")
	f.Add("if x {\r\n\t\"e\u0301\x1b[2J\u009b\xff\"", []byte{0, 2, 4, 23, 18, 11, 15, 16, 17, 19, 22})
	f.Fuzz(func(t *testing.T, text string, presses []byte) {
		var b Buffer
		b.Insert(text)
		first := b.Text()
		b.undo = nil
		for _, i := range presses[:min(len(presses), maxUndo)] {
			press(&b, keys[int(i)%len(keys)])
			if !utf8.ValidString(b.Before()) || !utf8.ValidString(b.After()) {
				t.Fatalf("%q, %q", b.Before(), b.After())
			}
		}
		const width = 10
		plain, painted := Lay(b.Text(), b.Cursor(), width, false, nil), Lay(b.Text(), b.Cursor(), width, true, nil)
		for i, row := range plain.Rows {
			if strings.ContainsFunc(row, unicode.IsControl) || ansi.Strip(painted.Rows[i]) != row || termtext.Width(row) > width && style.Cluster(row) != row {
				t.Errorf("%q, painted as %q", row, painted.Rows[i])
			}
		}
		if rows := Lay(b.Text(), 0, math.MaxInt, false, nil).Rows; len(rows) != 1+strings.Count(b.Text(), "\n") || plain.Row >= len(plain.Rows) {
			t.Errorf("%q, %+v", rows, plain)
		}
		for len(b.undo) > 0 {
			b.Press("ctrl+_", "")
		}
		if b.Text() != first {
			t.Errorf("%q is undone to %q", first, b.Text())
		}
	})
}
