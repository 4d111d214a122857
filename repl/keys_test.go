package repl

import (
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/repl/internal/history"
)

// Each case gives keys by name, and text after an equals sign. None of them runs a cell.
func TestKeysAtThePrompt(t *testing.T) {
	session := newSession(t)
	cells := []string{"x := 1", "y := Two()", "x + two", "x + two"}
	for keys, want := range map[string]string{
		"up":                         "x + two",
		"up up":                      "y := Two()",
		"=x up up":                   "x := 1",
		"=x up down":                 "x",
		"=y right":                   "y := Two()",
		"ctrl+r =two enter":          "x + two",
		"ctrl+r =two ctrl+r enter":   "y := Two()",
		"ctrl+r =Two enter":          "y := Two()",
		"=draft ctrl+r =two ctrl+g":  "draft",
		"=strings.HasP tab":          "strings.HasPrefix",
		"=strings.Has tab tab tab":   "strings.HasSuffix",
		"=strings.Has tab tab esc":   "strings.Has",
		"=strings.Has tab =S tab":    "strings.HasSuffix",
		"=%hb tab":                   "%hbm",
		"=f( enter =1":               "f(\n\t1",
		"=a alt+enter =b up ctrl+k":  "ab",
		"=abc ctrl+w ctrl+x ctrl+u ": "abc",
	} {
		m := &model{session: session, paint: true, history: &history.History{Cells: cells}}
		for key := range strings.FieldsSeq(keys) {
			if text, typed := strings.CutPrefix(key, "="); typed {
				m.press("", text)
			} else {
				m.press(key, "")
			}
		}
		if got := m.buffer.Text(); got != want {
			t.Errorf("%s leaves %q, want %q", keys, got, want)
		}
	}
}

func TestTheStatusLineFitsAndSaysThatHBMIsModelled(t *testing.T) {
	g := profiler.Gauges{
		Status:    profiler.Status{Backend: "emulated", Chip: "v6e", Mode: "strict", Precision: "medium"},
		LiveBytes: 100 << 10, CapacityBytes: 32 << 30,
	}
	for width := 45; width < 130; width++ {
		line := statusLine(g, width)
		if termtext.Width(line) > width || !strings.Contains(line, "modelled HBM 100 KiB") && !strings.Contains(line, "HBM ~100 KiB") {
			t.Errorf("in %d columns: %q", width, line)
		}
	}
}
