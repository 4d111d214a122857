package widgets

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/typo"
)

// Dropdown is a control for one of some options.
type Dropdown struct {
	m       *model
	options []string
}

func (d *Dropdown) model() *model { return d.m }

// NewDropdown makes a dropdown, which starts at the first option.
func NewDropdown(label string, options ...string) *Dropdown {
	if len(options) == 0 {
		dispatch.Fail("NewDropdown", "it needs at least one option after the label")
	}
	options = slices.Clone(options)
	return &Dropdown{&model{
		kind: "Dropdown", key: "index", value: 0, attributes: display.State{"description": label, "_options_labels": options},
		accept: func(sent any) (any, bool) {
			i, ok := sent.(float64)
			return int(i), ok && 0 <= i && i < float64(len(options))
		},
		describe: func(value any) display.Bundle {
			marked := slices.Clone(options)
			marked[value.(int)] = "[" + marked[value.(int)] + "]"
			return described(label, strings.Join(marked, " "))
		},
	}, options}
}

// Value returns the option that is chosen.
func (d *Dropdown) Value() string {
	i := modelOf("Value", d).get().(int)
	return d.options[i]
}

// Set chooses an option, and calls the callbacks if that is a change.
func (d *Dropdown) Set(option string) {
	m := modelOf("Set", d)
	i := slices.Index(d.options, option)
	if i < 0 {
		dispatch.Fail("Set", "%q is not among the dropdown's options%s", option, typo.Hint(option, d.options))
	}
	m.set(i)
}

// OnChange adds a function to call with each new choice, as [Slider.OnChange] does.
func (d *Dropdown) OnChange(f func(option string)) *Dropdown {
	modelOf("OnChange", d).listen("OnChange", f, func(value any) { f(d.options[value.(int)]) })
	return d
}

// Checkbox is a control for yes or no.
type Checkbox struct{ m *model }

func (c *Checkbox) model() *model { return c.m }

// NewCheckbox makes a checkbox.
func NewCheckbox(label string, checked bool) *Checkbox {
	return &Checkbox{&model{
		kind: "Checkbox", key: "value", value: checked, attributes: display.State{"description": label}, accept: only[bool],
		describe: func(value any) display.Bundle {
			return described(label, map[any]string{true: "[x]", false: "[ ]"}[value])
		},
	}}
}

func only[T any](sent any) (any, bool) {
	value, ok := sent.(T)
	return value, ok
}

// Value reports whether the box is checked.
func (c *Checkbox) Value() bool { return modelOf("Value", c).get().(bool) }

// Set checks or clears the box, and calls the callbacks if that is a change.
func (c *Checkbox) Set(checked bool) { modelOf("Set", c).set(checked) }

// OnChange adds a function to call at each change, as [Slider.OnChange] does.
func (c *Checkbox) OnChange(f func(checked bool)) *Checkbox {
	modelOf("OnChange", c).listen("OnChange", f, func(value any) { f(value.(bool)) })
	return c
}

// Text is a control for a line of text.
type Text struct{ m *model }

func (t *Text) model() *model { return t.m }

// NewText makes a text field. Its value changes when the user presses Enter or leaves it.
func NewText(label, value string) *Text {
	return &Text{&model{
		kind: "Text", key: "value", value: value, attributes: display.State{"description": label, "continuous_update": false}, accept: only[string],
		describe: func(value any) display.Bundle { return described(label, strconv.Quote(value.(string))) },
	}}
}

// Value returns the text.
func (t *Text) Value() string { return modelOf("Value", t).get().(string) }

// Set replaces the text, and calls the callbacks if that is a change.
func (t *Text) Set(text string) { modelOf("Set", t).set(text) }

// OnChange adds a function to call with each new text, as [Slider.OnChange] does.
func (t *Text) OnChange(f func(text string)) *Text {
	modelOf("OnChange", t).listen("OnChange", f, func(value any) { f(value.(string)) })
	return t
}

// Button is a control to click.
type Button struct{ m *model }

func (b *Button) model() *model { return b.m }

// NewButton makes a button.
func NewButton(label string) *Button {
	return &Button{&model{
		kind: "Button", attributes: display.State{"description": label, "tooltip": label},
		describe: func(any) display.Bundle { return described("", "[ "+label+" ]") },
	}}
}

// Click calls the callbacks, as the user's click does.
func (b *Button) Click() {
	if call := modelOf("Click", b).receive(display.Event{Name: "click"}); call != nil {
		call()
	}
}

// OnClick adds a function to call at each click, as [Slider.OnChange] does.
func (b *Button) OnClick(f func()) *Button {
	modelOf("OnClick", b).listen("OnClick", f, func(any) { f() })
	return b
}

// Label is a line of text that code can change.
type Label struct{ m *model }

func (l *Label) model() *model { return l.m }

// NewLabel makes a label.
func NewLabel(text string) *Label {
	return &Label{&model{kind: "Label", key: "value", value: text, describe: func(value any) display.Bundle { return described("", value.(string)) }}}
}

// Set replaces the text. Any goroutine may call it, at every step.
func (l *Label) Set(text string) { modelOf("Set", l).set(text) }
