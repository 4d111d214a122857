package history

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "history")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(t *testing.T, path string) *History {
	t.Helper()
	h, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func TestVersion1IsReadAndAddedTo(t *testing.T) {
	data, err := os.ReadFile("testdata/version1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	sample, want := string(data), []string{"x := tensor.Ones(2)", "for range 2 {\n\tfmt.Println(\"世界\")\n}", "new"}
	for name, text := range map[string]string{
		"as it is":         sample,
		"saved by Notepad": "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"with no last end": strings.TrimSpace(sample),
		"cut by a crash":   sample + `{"time":"2026-01-02T03:05:00Z","te`,
	} {
		path := fileWith(t, text)
		if err := open(t, path).Add("new"); err != nil || !slices.Equal(open(t, path).Cells, want) {
			t.Errorf("%s: %q, %v", name, open(t, path).Cells, err)
		}
	}
}

func TestAnotherVersionIsLeftAlone(t *testing.T) {
	const newer = `{"format":"gotpu history","version":2}` + "\n"
	path := fileWith(t, "")
	early := open(t, path)
	if err := os.WriteFile(path, []byte(newer), 0o600); err != nil {
		t.Fatal(err)
	}
	late, err := Open(path)
	for _, err := range []error{err, early.Add("1")} {
		if err == nil || !strings.Contains(err.Error(), "version 2") {
			t.Error(err)
		}
	}
	if err := late.Add("2"); err != nil || len(late.Cells) != 1 {
		t.Error(late.Cells, err)
	}
	if data, _ := os.ReadFile(path); string(data) != newer {
		t.Errorf("%q", data)
	}
}

func TestSessionsAtOnceLoseOnlyTheOldest(t *testing.T) {
	const sessions, each = 4, 40
	path, padding := filepath.Join(t.TempDir(), "new", "history"), strings.Repeat("x", 30_000)
	var all sync.WaitGroup
	for session := range sessions {
		h := open(t, path)
		all.Go(func() {
			for i := range each {
				if err := h.Add(fmt.Sprintln(session, i, padding)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	cells, last := open(t, path).Cells, map[int]int{}
	for _, cell := range cells {
		var session, i int
		_, _ = fmt.Sscan(cell, &session, &i)
		if last[session] != 0 && last[session] != i {
			t.Errorf("session %d goes from %d to %d", session, last[session]-1, i)
		}
		last[session] = i + 1
	}
	for session, n := range last {
		if n != each {
			t.Errorf("session %d ends at %d", session, n)
		}
	}
	info, _ := os.Stat(path)
	if info.Size() > maxBytes || len(cells) < maxBytes/2/len(padding) || runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("%d cells in %d bytes, with mode %v", len(cells), info.Size(), info.Mode())
	}
}

// Whatever damage follows the heading, the next line is read.
func FuzzParse(f *testing.F) {
	f.Add("{\"text\":\"a\"}\n{\"text\":1}\n{\"te", "b\n\x1b\u2028")
	f.Fuzz(func(t *testing.T, damage, text string) {
		_, _ = parse([]byte(damage))
		text = "." + strings.ToValidUTF8(text, "")
		cells, err := parse(slices.Concat(encode(current), []byte(damage+"\n"), encode(entry{Text: text})))
		if err != nil || len(cells) == 0 || cells[len(cells)-1] != text {
			t.Errorf("%q, %v", cells, err)
		}
	})
}

// The sample was saved by the REPL.
func TestEveryCellOfVersion1IsRead(t *testing.T) {
	want := []string{"x := tensor.Ones(2)", "for range 2 {\n\tfmt.Println(\"<世界> \\\"é\\\" 🙂\")\n}", "%env GREETING=hello", "!echo a && echo b"}
	if got := open(t, "testdata/version1-typed.jsonl").Cells; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestTheFileIsPrivateAndGetsNoSecret(t *testing.T) {
	const cell = "%env HF_TOKEN=hf_example\n%env THREADS=4\nlogin(\"hf_example\")"
	path := fileWith(t, "")
	if err := os.Chmod(path, 0o644); err != nil {
		t.Fatal(err)
	}
	h := open(t, path)
	if err := h.Add(cell); err != nil || h.Cells[0] != cell {
		t.Errorf("this session recalls %q, %v", h.Cells, err)
	}
	if got := open(t, path).Cells; !slices.Equal(got, []string{"%env HF_TOKEN=<hidden>\n%env THREADS=4\nlogin(\"<hidden>\")"}) {
		t.Errorf("the next session recalls %q", got)
	}
	if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("the mode is %v", info.Mode())
	}
}
