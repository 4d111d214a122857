package widgets

import (
	"fmt"
	"html"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
)

// Area is a place for output that is replaced again and again: ipywidgets' Output. Outside
// Jupyter it holds nothing, and what it is given is shown at once.
type Area struct{ m *model }

func (a *Area) model() *model { return a.m }

// NewArea makes an empty area.
func NewArea() *Area {
	return &Area{&model{kind: "Output", key: "outputs", value: []display.Item{}, describe: describeItems}}
}

// Capture replaces the area's contents with what is printed and shown while f runs.
func (a *Area) Capture(f func()) {
	c := &collector{m: modelOf("Capture", a), stale: true}
	if f == nil {
		dispatch.Fail("Capture", "the function is nil")
	} else if display.LiveControls() == nil {
		f()
		return
	}
	// Until there is new output the old stays, so that nothing flickers.
	defer c.change(func(items []display.Item) []display.Item { return items })
	display.CurrentHost().Capture(c, f)
}

// Show replaces the area's contents with a value.
func (a *Area) Show(value any) {
	c := &collector{m: modelOf("Show", a), stale: true}
	if display.LiveControls() == nil {
		Show(value)
	} else {
		c.Display("", Render(value), false)
	}
}

// Clear empties the area.
func (a *Area) Clear() {
	(&collector{m: modelOf("Clear", a)}).change(func([]display.Item) []display.Item { return []display.Item{} })
}

// Interact shows controls above an area, and fills that by calling f: now, and after each
// change or click. A control may be inside a box.
//
//	n := widgets.NewIntSlider("n", 1, 100, 10)
//	widgets.Interact(func() { widgets.Show(widgets.Line(tensor.Arange(n.Value()).Sin())) }, n)
func Interact(f func(), controls ...Widget) {
	if f == nil {
		dispatch.Fail("Interact", "the function is nil")
	}
	area := NewArea()
	whole := newBox("Interact", "VBox", "\n", append(slices.Clone(controls), area))
	var listen func(m *model)
	listen = func(m *model) {
		if m.accept != nil || m.kind == "Button" {
			m.listen("Interact", f, func(any) { area.Capture(f) })
		}
		for _, child := range m.children {
			listen(child)
		}
	}
	listen(whole.m)
	if display.LiveControls() == nil {
		Show(whole)
	} else {
		defer Show(whole) // last, so that the static forms, which a saved notebook shows, have f's output
	}
	area.Capture(f)
}

// Clear has the cell's next output replace all that it has shown, in a notebook or an area.
func Clear() { display.CurrentHost().Clear() }

// An area's contents are sent whole at each change, so it keeps only the latest.
const maxItems, maxAreaText = 100, 64 << 10

// A collector fills an area.
type collector struct {
	m *model
	// stale is set while the contents wait to be replaced. The model's lock guards it.
	stale bool
}

// change gives f a copy, since the front end may yet have to be sent the last value.
func (c *collector) change(f func([]display.Item) []display.Item) {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	items := []display.Item{}
	if !c.stale {
		items = append(items, c.m.value.([]display.Item)...)
	}
	c.m.value, c.stale = latest(f(items)), false
	c.m.tell()
}

func latest(items []display.Item) []display.Item {
	const note = "… earlier output is left out\n"
	items, room := items[max(len(items)-maxItems, 0):], maxAreaText
	for i := len(items) - 1; i >= 0; i-- {
		text := items[i].Text
		if len(text) > room {
			text = text[len(text)-room:]
			if _, lines, found := strings.Cut(text, "\n"); found {
				text = lines
			}
			items[i].Text = note + strings.TrimLeft(text, string(utf8.RuneError))
			return items[i:]
		}
		room -= len(text)
	}
	return items
}

func (c *collector) Stream(name, text string) {
	c.change(func(items []display.Item) []display.Item {
		if last := len(items) - 1; last >= 0 && items[last].Stream == name {
			items[last].Text += text
			return items
		}
		return append(items, display.Item{Stream: name, Text: text})
	})
}

func (c *collector) Display(id string, b display.Bundle, update bool) bool {
	holds := func(item display.Item) bool { return item.ID == id }
	if update && !slices.ContainsFunc(c.m.get().([]display.Item), holds) {
		return false
	}
	c.change(func(items []display.Item) []display.Item {
		if i := slices.IndexFunc(items, holds); update && i >= 0 {
			items[i].Bundle = b
			return items
		}
		return append(items, display.Item{ID: id, Bundle: b})
	})
	return true
}

func (c *collector) Clear() {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	c.stale = true
}

func describeItems(value any) display.Bundle {
	var texts []string
	var markup strings.Builder
	for _, item := range value.([]display.Item) {
		text := strings.TrimSuffix(item.Text+item.Bundle[display.Text], "\n")
		texts = append(texts, text)
		_, metadata := item.Bundle.Jupyter()
		if size, isImage := metadata[display.PNG].(map[string]any); item.Bundle[display.HTML] != "" {
			markup.WriteString(item.Bundle[display.HTML])
		} else if isImage {
			fmt.Fprintf(&markup, `<img width="%d" src="data:image/png;base64,%s">`, size["width"], item.Bundle[display.PNG])
		} else {
			markup.WriteString("<pre>" + html.EscapeString(text) + "</pre>")
		}
	}
	return display.Bundle{display.Text: strings.Join(texts, "\n"), display.HTML: "<div>" + markup.String() + "</div>"}
}
