package widgets

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

func TestUsersTextStaysText(t *testing.T) {
	const name = "<script>\x1b[2J"
	program := profiler.Program{
		Launch: profiler.Launch{Key: "0123456789", Ops: 2, Kernels: 1, At: name},
		Nodes:  []profiler.Node{{Kind: "input", Name: name}, {Kind: "map", Name: name, Inputs: []int{0}}},
	}
	described := cache.Description{MadeAt: name, Summary: name}
	stored := []command.StoredEntry{{Key: "0123456789", State: "damaged", Problem: name, Description: described}}
	for _, report := range []any{
		profiler.HBM{Cell: name, Buffers: []profiler.Buffer{{Owner: name}}},
		profiler.Graph{Launches: 1, Programs: []profiler.Program{program}},
		profiler.Cache{Entries: []profiler.Entry{{Key: "0123456789", Description: described}}, Misses: []profiler.Miss{{Key: "0123456789", Reason: name}}},
		command.Listing{Command: "list", Tiers: make([]command.StoredTier, 1), Entries: stored},
		command.Listing{Command: "show", Entries: stored},
		command.Listing{Command: "verify", Entries: stored},
		profiler.Layout{Shape: name},
		profiler.Tensors{Tensors: []tensorinfo.Tensor{{Name: name}}},
		tensorinfo.Detail{Tensor: tensorinfo.Tensor{Name: name}, Slice: &tensorinfo.Slice{Columns: 1, Text: []string{"1"}}},
		profiler.Moment{Cell: name, Buffers: []profiler.Buffer{{Owner: name}}},
		profiler.Timeline{Cells: []profiler.Cell{{Name: name}}},
		profiler.Profile{Launches: 1, Lines: []profiler.Row{{Source: name}}, Modules: []profiler.Row{{Name: name}}},
		profiler.Comparison{Runs: []profiler.Variant{{Error: name}, {Drift: tensorinfo.Drift{Different: 1, Worst: name}}}},
		NewProgress(name, 1),
	} {
		forms := Render(report)
		markup := forms["text/html"]
		for _, image := range regexp.MustCompile(`base64,([^"]*)`).FindAllStringSubmatch(markup, -1) {
			svg, _ := base64.StdEncoding.DecodeString(image[1])
			markup += string(svg)
		}
		if text := forms["text/plain"]; !strings.Contains(text, "<script>") || strings.Contains(text, "\x1b") {
			t.Errorf("as text: %q", text)
		}
		if !strings.Contains(markup, "&lt;script&gt;") || strings.Contains(markup, "<script>") {
			t.Errorf("as HTML: %q", markup)
		}
	}
}

func ExampleShow() {
	// In a notebook the second takes the place of the first.
	progress := Show("step 1")
	progress.Update("step 2")
	// Output:
	// step 1
	// step 2
}
