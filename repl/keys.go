package repl

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/repl/internal/browse"
	"github.com/gotpu/gotpu/repl/internal/syntax"
)

const keyHelp = `Enter           run a complete cell from its last line; else add a line
Alt-Enter       add a line regardless
Tab             complete; again to choose from the menu
?NAME           a name's declaration and doc comment; %help lists the magics
Up, Down        earlier cells that begin with what is typed; also PgUp, PgDn
Right           at the end, take the suggestion from the history
Ctrl-R          search the history
Ctrl-X Ctrl-E   edit the cell in $EDITOR
Shift-Tab       cycle the mode: strict, debug, fuse
F2 F3 F4 F5     browse tensors, graph, HBM, cache; also Ctrl-O
Ctrl-C          interrupt the cell, or drop what is typed
Ctrl-D          leave
Readline's keys edit: Ctrl-A E B F K U W Y T L, Alt-B F D Y, and Ctrl-_ to undo.`

var browserKeys = map[string]browse.Tab{"ctrl+o": browse.Tensors, "f2": browse.Tensors, "f3": browse.Graph, "f4": browse.HBM, "f5": browse.Cache}

// press takes either a key's name or the text that it types.
func (m *model) press(key, text string) tea.Cmd {
	b, chord := &m.buffer, m.chord
	m.chord = false
	if m.search != nil && m.pressInSearch(key, text) || m.menu != nil && m.pressInMenu(key, text) {
		return nil
	}
	if tab, opens := browserKeys[key]; opens {
		return m.away(func() { m.noteError(browse.Run(tab, stdin, stdout)) })
	}
	switch {
	case chord && key == "ctrl+e":
		return m.away(func() { m.noteError(m.editOutside()) })
	case chord && key == "ctrl+u":
		b.Press("ctrl+_", "")
	case key == "ctrl+x":
		m.chord = true
	// Ctrl-J is what Enter becomes when it is typed during a cell.
	case key == "enter" || key == "ctrl+j" || key == "ctrl+enter":
		onLastLine := !strings.Contains(strings.TrimRight(b.After(), " \t\n"), "\n")
		if complete, _ := interp.IsComplete(b.Text()); complete && onLastLine || key == "ctrl+enter" {
			return m.submit(strings.TrimSpace(b.Text()) != "")
		}
		b.Newline()
	case key == "alt+enter" || key == "shift+enter":
		b.Newline()
	case key == "ctrl+c":
		return m.submit(false)
	case key == "ctrl+d" && b.Text() == "":
		m.quit = true
		return m.away(func() {})
	case key == "ctrl+l":
		return m.away(func() { fmt.Fprint(stdout, "\x1b[H\x1b[2J") })
	case key == "ctrl+z":
		return tea.Suspend
	case key == "f1":
		return m.away(func() { fmt.Fprintln(stdout, keyHelp) })
	case key == "shift+tab" || key == "alt+tab" || key == "alt+m": // Linux's console sends the second for the first
		m.noteError(m.cycleMode())
	case key == "tab" && b.AtIndent():
		b.Insert("\t")
	case key == "tab":
		m.complete()
	case key == "ctrl+r":
		m.search, m.recall = &search{draft: b.Text(), at: len(m.history.Cells)}, nil
	case key == "up" || key == "ctrl+p":
		m.climb(-1)
	case key == "down" || key == "ctrl+n":
		m.climb(1)
	case key == "pgup" || key == "alt+p":
		m.recallCell(-1)
	case key == "pgdown" || key == "alt+n":
		m.recallCell(1)
	case (key == "right" || key == "ctrl+f") && m.suggestion() != "":
		b.Insert(m.suggestion())
	default:
		b.Press(key, text)
	}
	return nil
}

func (m *model) noteError(err error) {
	if err != nil {
		m.note = err.Error()
	}
}

// paste runs nothing, and keeps the text's own indents.
func (m *model) paste(text string) {
	b := &m.buffer
	m.menu = nil
	switch {
	case len(text)+len(b.Text()) > interp.MaxCellBytes:
		m.note = fmt.Sprintf("Nothing is pasted: that is %s, and a cell's limit is %s.", units.Bytes(int64(len(text))), units.Bytes(interp.MaxCellBytes))
	case m.search != nil:
		m.pressInSearch("", text)
	case b.AtIndent() && strings.HasPrefix(text, "\t") && !syntax.Read(b.Before()).InText:
		b.Replace(syntax.LineStart(b.Text(), b.Cursor()), b.Cursor(), text)
	default:
		b.Insert(text)
	}
}

// editOutside puts what the user's editor saves at the prompt, and does not run it.
func (m *model) editOutside() error {
	dir, err := os.MkdirTemp("", "gotpu-")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, "cell.go")
	if err := cmp.Or(os.WriteFile(path, []byte(m.buffer.Text()+"\n"), 0o600), runEditor(path)); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	text, err := textfile.Read(path, interp.MaxCellBytes)
	if err != nil {
		return err // which names the file, so that it is not lost
	}
	m.buffer.Set(strings.TrimRight(text, "\n"))
	return os.RemoveAll(dir)
}

// runEditor has a shell read the variable, which may have arguments, as Git does.
func runEditor(path string) error {
	editor := cmp.Or(strings.TrimSpace(os.Getenv("VISUAL")), strings.TrimSpace(os.Getenv("EDITOR")))
	var cmd *exec.Cmd
	if runtime.GOOS != "windows" {
		editor = cmp.Or(editor, "vi")
		cmd = exec.Command("/bin/sh", "-c", editor+` "$1"`, "gotpu", path)
	} else if _, err := exec.LookPath(editor); err == nil { // a path with spaces
		cmd = exec.Command(editor, path)
	} else {
		words := append(strings.Fields(cmp.Or(editor, "notepad")), path)
		cmd = exec.Command(words[0], words[1:]...)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the editor %q failed, so the cell is as it was: %w", editor, err)
	}
	return nil
}
