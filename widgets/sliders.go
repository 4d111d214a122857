package widgets

import (
	"fmt"
	"math"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/termtext"
)

// Slider is a control for a number in a range.
type Slider struct{ m *model }

func (s *Slider) model() *model { return s.m }

// NewSlider makes a slider from low to high, which starts at value:
//
//	gain := widgets.NewSlider("gain", 0, 2, 1)
//	widgets.Interact(func() { widgets.Show(x.Mul(gain.Value())) }, gain)
func NewSlider(label string, low, high, value float64) *Slider {
	m := newSlider("NewSlider", "FloatSlider", label, low, high, value)
	// A power of ten keeps the values round, and gives from 100 to 1,000 of them.
	m.attributes["step"] = math.Pow10(int(math.Floor(math.Log10(high-low)+1e-9)) - 2)
	return &Slider{m}
}

// NewLogSlider makes a slider whose steps are equal ratios, as a learning rate needs.
func NewLogSlider(label string, low, high, value float64) *Slider {
	if low <= 0 {
		dispatch.Fail("NewLogSlider", "the range must be above 0, and it starts at %v", low)
	}
	m := newSlider("NewLogSlider", "FloatLogSlider", label, low, high, value)
	// Log10 misses some powers of ten by a little, and the front end would show that.
	exponent := func(x float64) float64 { return math.Round(math.Log10(x)*1e12) / 1e12 }
	a, from, to := m.attributes, exponent(low), exponent(high)
	a["base"], a["min"], a["max"], a["step"], a["readout_format"] = 10, from, to, (to-from)/120, ".3~g"
	return &Slider{m}
}

func newSlider(op, kind, label string, low, high, value float64) *model {
	if !(low < high) || math.IsInf(high-low, 0) {
		dispatch.Fail(op, "the range must be finite and rising, and it is from %v to %v", low, high)
	} else if !(low <= value && value <= high) {
		dispatch.Fail(op, "the value %v is not between %v and %v; the arguments are the label, low, high and value", value, low, high)
	}
	return &model{
		kind: kind, key: "value", value: value,
		attributes: display.State{"description": label, "min": low, "max": high, "readout_format": ".6~g"},
		accept: func(sent any) (any, bool) {
			x, ok := sent.(float64)
			return min(max(x, low), high), ok && !math.IsNaN(x)
		},
		describe: func(value any) display.Bundle {
			return described(label, fmt.Sprintf("%.6g (from %.6g to %.6g)", value, low, high))
		},
	}
}

// Value returns the number. The user's moves reach it between cells, and never during one.
func (s *Slider) Value() float64 { return modelOf("Value", s).get().(float64) }

// Set moves the slider as near to a value as its range allows, and calls the callbacks if that is a change.
func (s *Slider) Set(value float64) {
	m := modelOf("Set", s)
	near, ok := m.accept(value)
	if !ok {
		dispatch.Fail("Set", "a slider cannot be set to NaN")
	}
	m.set(near)
}

// OnChange adds a function to call with each new value. For the user's moves it runs as a cell
// does: between other cells, and until it ends or is interrupted.
func (s *Slider) OnChange(f func(value float64)) *Slider {
	modelOf("OnChange", s).listen("OnChange", f, func(value any) { f(value.(float64)) })
	return s
}

// IntSlider is a control for a whole number in a range.
type IntSlider struct{ m *model }

func (s *IntSlider) model() *model { return s.m }

// maxExact is the largest whole number that a browser holds exactly.
const maxExact = 1 << 53

// NewIntSlider makes a slider from low to high, both included, which starts at value.
func NewIntSlider(label string, low, high, value int) *IntSlider {
	if int64(low) < -maxExact || int64(high) > maxExact {
		dispatch.Fail("NewIntSlider", "the range must be within ±2⁵³, and it is from %d to %d", low, high)
	}
	m := newSlider("NewIntSlider", "IntSlider", label, float64(low), float64(high), float64(value))
	clamp := m.accept
	m.value, m.attributes["readout_format"] = value, "d"
	m.accept = func(sent any) (any, bool) {
		x, ok := clamp(sent)
		return int(math.Round(x.(float64))), ok
	}
	m.describe = func(value any) display.Bundle {
		return described(label, fmt.Sprintf("%d (from %d to %d)", value, low, high))
	}
	return &IntSlider{m}
}

// Value returns the number.
func (s *IntSlider) Value() int { return modelOf("Value", s).get().(int) }

// Set moves the slider as near to a value as its range allows, and calls the callbacks if that is a change.
func (s *IntSlider) Set(value int) {
	m := modelOf("Set", s)
	near, _ := m.accept(float64(value))
	m.set(near)
}

// OnChange adds a function to call with each new value, as [Slider.OnChange] does.
func (s *IntSlider) OnChange(f func(value int)) *IntSlider {
	modelOf("OnChange", s).listen("OnChange", f, func(value any) { f(value.(int)) })
	return s
}

// Gauge is a bar that shows a share. Unlike a [Progress], it can go in a box, and back down.
type Gauge struct{ m *model }

func (g *Gauge) model() *model { return g.m }

// NewGauge makes an empty gauge.
func NewGauge(label string) *Gauge {
	return &Gauge{&model{
		kind: "FloatProgress", key: "value", value: 0.0, attributes: display.State{"description": label, "min": 0, "max": 1},
		describe: func(value any) display.Bundle {
			return described(label, fmt.Sprintf("%.0f%% │%-20s│", 100*value.(float64), termtext.Bar(value.(float64), 20)))
		},
	}}
}

// Set fills a share of the gauge, from 0 to 1. Any goroutine may call it, at every step.
func (g *Gauge) Set(share float64) {
	if math.IsNaN(share) { // as 0 of 0 is
		share = 0
	}
	modelOf("Set", g).set(min(max(share, 0), 1))
}
