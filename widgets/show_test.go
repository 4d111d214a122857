package widgets

import (
	"strings"
	"testing"
)

func TestUsersTextStaysText(t *testing.T) {
	const name = "<script>\x1b[2J"
	for _, widget := range []any{NewProgress(name, 1), NewLabel(name), NewCheckbox(name, true)} {
		forms := Render(widget)
		if text := forms["text/plain"]; !strings.Contains(text, "<script>") || strings.Contains(text, "\x1b") {
			t.Errorf("as text: %q", text)
		}
		if markup := forms["text/html"]; !strings.Contains(markup, "&lt;script&gt;") || strings.Contains(markup, "<script>") {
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
