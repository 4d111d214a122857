package widgets

import (
	"html"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/termtext"
)

// Widget is a control, a gauge, a label, an area or a box. It is shown as any value is. In
// Jupyter it is live; elsewhere it is described in text, and its Set method stands in for the user.
type Widget interface{ model() *model }

// A model is what a widget shares with the front end, in the terms of ipywidgets 8.
type model struct {
	// kind is the start of the front end's name for it, and attributes are those that never change.
	kind       string
	attributes display.State
	children   []*model
	// key names the attribute that holds the value.
	key string
	// accept turns what the front end sent into a value. It is nil if the user has no say.
	accept func(sent any) (value any, ok bool)
	// describe gives the forms for a reader without live controls.
	describe func(value any) display.Bundle

	mu        sync.Mutex
	value     any
	callbacks []callback
	id        string // once it has been shown
}

// modelOf is how every method reaches its widget's model.
func modelOf(op string, w Widget) *model {
	if v := reflect.ValueOf(w); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() || w.model() == nil {
		dispatch.Fail(op, "the widget is nil or a zero value; make one with a function such as NewSlider")
	}
	return w.model()
}

// identity returns the attributes that choose a class in the front end.
func identity(kind string) display.State {
	module, viewModule, version, view := "controls", "controls", "2.0.0", kind
	switch kind {
	case "Output":
		module, viewModule, version = "output", "output", "1.0.0"
	case "FloatProgress":
		view = "Progress"
	case "DescriptionStyle":
		viewModule, view = "base", "Style"
	}
	return display.State{
		"_model_module": "@jupyter-widgets/" + module, "_model_module_version": version, "_model_name": kind + "Model",
		"_view_module": "@jupyter-widgets/" + viewModule, "_view_module_version": version, "_view_name": view + "View",
	}
}

// open tells the front end of the model, unless it knows, and returns its id.
func (m *model) open(controls display.Controls) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if controls.IsOpen(m.id) {
		return m.id
	}
	state := identity(m.kind)
	maps.Copy(state, m.attributes)
	if m.key != "" {
		state[m.key] = m.value
	}
	if m.children != nil {
		children := []string{}
		for _, child := range m.children {
			children = append(children, display.Reference+child.open(controls))
		}
		state["children"] = children
	}
	if label, _ := state["description"].(string); len(label) > shortLabel && m.kind != "Button" {
		style := identity("DescriptionStyle")
		style["description_width"] = "initial"
		state["style"] = display.Reference + controls.Open(style, func(display.Event) func() { return nil })
	}
	m.id = controls.Open(state, m.receive)
	return m.id
}

// shortLabel is how much fits in the width that the front end gives a label, to line controls up.
const shortLabel = 10

func (m *model) bundle() display.Bundle {
	b := m.static()
	if controls := display.LiveControls(); controls != nil {
		b[display.View] = m.open(controls)
	}
	return b
}

func (m *model) static() display.Bundle { return m.describe(m.get()) }

func (m *model) get() any {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.value
}

// tell needs the lock.
func (m *model) tell() {
	if controls := display.LiveControls(); controls != nil && m.id != "" {
		controls.Update(m.id, display.State{m.key: m.value})
	}
}

// pending returns what calls the callbacks with the present value, or nil. It needs the lock.
func (m *model) pending() func() {
	callbacks, value := slices.Clone(m.callbacks), m.value
	if len(callbacks) == 0 {
		return nil
	}
	return func() {
		for _, c := range callbacks {
			c.call(value)
		}
	}
}

// set calls the callbacks only if the value is new, so two controls can follow each other.
func (m *model) set(value any) {
	var call func()
	m.mu.Lock()
	if value != m.value {
		m.value = value
		m.tell()
		call = m.pending()
	}
	m.mu.Unlock()
	if call != nil {
		call()
	}
}

// receive takes what the user did. The front end is corrected if it has sent what cannot be.
func (m *model) receive(e display.Event) func() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.Name == "click" && m.kind == "Button" {
		return m.pending()
	}
	sent, changed := e.Changes[m.key]
	if !changed || m.accept == nil {
		return nil
	}
	value, ok := m.accept(sent)
	if !ok {
		m.tell()
		return nil
	}
	old := m.value
	m.value = value
	if whole, isInt := value.(int); isInt && sent != float64(whole) || !isInt && sent != value {
		m.tell()
	}
	if value == old {
		return nil
	}
	return m.pending()
}

// A callback is a function of the user's, and what calls it with a control's value.
type callback struct {
	function any
	call     func(value any)
}

// listen adds a callback. It drops those that a redefinition has made outdated, which would fail
// before the one that is added when their cell is run again.
func (m *model) listen(op string, function any, call func(value any)) {
	if reflect.ValueOf(function).IsNil() {
		dispatch.Fail(op, "the function is nil")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.callbacks = slices.DeleteFunc(m.callbacks, func(c callback) bool { return display.Outdated(c.function) })
	m.callbacks = append(m.callbacks, callback{function: function, call: call})
}

// described is the static form of a widget with a label.
func described(label, text string) display.Bundle {
	if label != "" {
		label += ": "
	}
	return display.Bundle{
		display.Text: termtext.Inert(label + text),
		display.HTML: "<div><b>" + html.EscapeString(label) + "</b>" + html.EscapeString(text) + "</div>",
	}
}

// Box holds widgets in a row or a column.
type Box struct{ m *model }

func (b *Box) model() *model { return b.m }

// Row puts widgets side by side.
func Row(widgets ...Widget) *Box { return newBox("Row", "HBox", "   ", widgets) }

// Column puts widgets one above the other.
func Column(widgets ...Widget) *Box { return newBox("Column", "VBox", "\n", widgets) }

func newBox(op, kind, between string, widgets []Widget) *Box {
	m := &model{kind: kind, children: []*model{}}
	for _, w := range widgets {
		m.children = append(m.children, modelOf(op, w))
	}
	m.describe = func(any) display.Bundle {
		var texts []string
		var markup strings.Builder
		for _, child := range m.children {
			if b := child.static(); b[display.Text] != "" {
				texts = append(texts, b[display.Text])
				if kind == "HBox" {
					b[display.HTML] = `<div style="display:inline-block;vertical-align:top;margin-right:24px">` + b[display.HTML] + "</div>"
				}
				markup.WriteString(b[display.HTML])
			}
		}
		return display.Bundle{display.Text: strings.Join(texts, between), display.HTML: "<div>" + markup.String() + "</div>"}
	}
	return &Box{m}
}
