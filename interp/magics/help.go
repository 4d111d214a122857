package magics

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/interp/internal/assist"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/profiler/document"
)

// Help returns the form of a magic and what it does, or "" if there is no such magic.
func Help(name string) string {
	row, found := lookUp(name)
	if !found {
		return ""
	}
	return row.usage() + "\n\n" + row.help
}

func (m *Magics) help(_ context.Context, name string) error {
	if name == "" {
		m.println(overview().Text(display.Columns()))
		return nil
	}
	text, err := m.session.Describe(name)
	if err == nil {
		m.println(text)
	}
	return err
}

// query is NAME?, which goes to the front end's pager if it has one.
func (m *Magics) query(ctx context.Context, name string) error {
	pager, ok := m.session.FrontEnd().(Pager)
	if !ok || name == "" {
		return m.help(ctx, name)
	}
	text, err := m.session.Describe(name)
	if err == nil {
		pager.Page(text)
	}
	return err
}

func overview() *document.Document {
	rows := table()
	t := &document.Table{Columns: make([]document.Column, 2), Limit: len(rows) + 1}
	for _, row := range rows {
		t.Add(row.usage(), row.help)
	}
	t.Add("!COMMAND", "run a line in the shell")
	d := new(document.Document)
	d.Sentence("Cells are Go, with tensor, nn, optim, data, tpu, widgets and common standard packages imported.")
	d.Table(t)
	return d
}

// Complete returns the words that could finish a magic's or a command's line, and the word so far.
func Complete(line string) (matches []assist.Match, word string) {
	if command, ok := strings.CutPrefix(line, cell.Command); ok {
		return completeFile(lastWord(command))
	}
	name, argument, started := strings.Cut(line, " ")
	if !started {
		return completeMagic(name)
	}
	row, found := lookUp(name)
	switch {
	case !found:
		return nil, lastWord(argument)
	case row.complete != nil:
		return row.complete(argument)
	case row.takesJSON():
		return completeAmong(append([]string{"--json"}, row.words...), argument)
	}
	return completeAmong(row.words, argument)
}

func lastWord(text string) string { return text[strings.LastIndex(text, " ")+1:] }

func completeAmong(words []string, argument string) (matches []assist.Match, word string) {
	for _, w := range words {
		matches = append(matches, assist.Match{Text: w, Kind: "keyword"})
	}
	word = lastWord(argument)
	return assist.Narrow(matches, word), word
}

func completeMagic(argument string) (matches []assist.Match, word string) {
	for _, row := range table() {
		matches = append(matches, assist.Match{Text: row.name, Kind: "magic", Signature: row.usage()})
	}
	word = lastWord(argument)
	return assist.Narrow(matches, word), word
}

func completeVariable(argument string) (matches []assist.Match, word string) {
	var names []string
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		names = append(names, name)
	}
	return completeAmong(names, argument)
}

func completeFile(argument string) ([]assist.Match, string)   { return completePath(argument, false) }
func completeFolder(argument string) ([]assist.Match, string) { return completePath(argument, true) }

// completePath takes the whole argument as the path, since a name may have spaces in it.
func completePath(argument string, onlyFolders bool) (matches []assist.Match, word string) {
	word = strings.TrimLeft(argument, " ")
	dir, base := filepath.Split(word)
	entries, _ := os.ReadDir(cmp.Or(fileName(dir), "."))
	for _, e := range entries {
		hidden := base == "" && strings.HasPrefix(e.Name(), ".")
		if hidden || !strings.HasPrefix(e.Name(), base) {
			continue
		}
		if info, err := os.Stat(fileName(dir) + e.Name()); err == nil && info.IsDir() {
			matches = append(matches, assist.Match{Text: dir + e.Name() + "/", Kind: "path"})
		} else if !onlyFolders {
			matches = append(matches, assist.Match{Text: dir + e.Name(), Kind: "path"})
		}
	}
	return matches, word
}
