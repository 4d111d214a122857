package magics

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/widgets"
)

// A panel is the session's switches and its gauge. There is one, however often %panel shows it.
type panel struct {
	switches       map[string]*widgets.Dropdown
	gauge          *widgets.Gauge
	usage, backend *widgets.Label
	whole          *widgets.Box
	// measuring keeps an old figure from replacing a newer one.
	measuring sync.Mutex
}

func (m *Magics) showPanel(_ context.Context, text string) error {
	if text != "" {
		return errNoArgument
	}
	if m.panel.Load() == nil {
		m.panel.Store(m.newPanel())
	}
	m.RefreshPanel()
	widgets.Show(m.panel.Load().whole)
	if display.LiveControls() == nil {
		m.note("The switches are live in Jupyter; here %%mode, %%precision and %%chip set them.")
	}
	return nil
}

func (m *Magics) newPanel() *panel {
	p := &panel{
		switches: map[string]*widgets.Dropdown{},
		gauge:    widgets.NewGauge("HBM"),
		usage:    widgets.NewLabel(""),
		backend:  widgets.NewLabel(""),
	}
	refusal := widgets.NewLabel("")
	var row []widgets.Widget
	for _, name := range switchable {
		choice := widgets.NewDropdown(name, settingNamed(name).Values...)
		choice.OnChange(func(value string) {
			if value == dispatch.Current().Get(name) { // the switch is following the setting
				return
			}
			if err := m.session.Set(name, value); err != nil {
				refusal.Set(fmt.Sprintf("The %s stays %s: %v", name, dispatch.Current().Get(name), err))
			} else {
				refusal.Set("")
			}
		})
		p.switches[name] = choice
		row = append(row, choice)
	}
	p.whole = widgets.Column(widgets.Row(row...), widgets.Row(p.gauge, p.usage), widgets.Row(p.backend, refusal))
	return p
}

// panelID returns the front end's name for the panel, or "" if there is none.
func (m *Magics) panelID() string {
	p := m.panel.Load()
	if p == nil {
		return ""
	}
	return widgets.Render(p.whole)[display.View]
}

// RefreshPanel brings the panel up to date, if there is one. It forces a collection, so it must
// not be called while a cell's code runs.
func (m *Magics) RefreshPanel() {
	p := m.panel.Load()
	if p == nil {
		return
	}
	for name, choice := range p.switches {
		choice.Set(dispatch.Current().Get(name))
	}
	p.backend.Set("Running on " + profiler.GaugesNow().Where() + ".")
	p.measure(profiler.HBMAfterGC)
}

func (p *panel) measure(read func() profiler.HBM) {
	p.measuring.Lock()
	defer p.measuring.Unlock()
	r := read()
	text := fmt.Sprintf("%s of %s in use", units.Bytes(r.LiveBytes), units.Bytes(r.CapacityBytes))
	if r.Cell != "" {
		text += fmt.Sprintf(", %s at the peak of %s", units.Bytes(r.PeakBytes), r.Cell)
	}
	if r.Modelled {
		text += " (modelled)"
	}
	p.gauge.Set(float64(r.LiveBytes) / float64(r.CapacityBytes))
	p.usage.Set(text)
}

const gaugePause = 500 * time.Millisecond

// FollowPanel keeps a live panel's gauge moving during a cell, until the function that it returns is called.
func (m *Magics) FollowPanel() (ended func()) {
	if display.LiveControls() == nil {
		return func() {}
	}
	p := m.panel.Load()
	if p == nil {
		return m.RefreshPanel // for one that this cell makes
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-time.After(gaugePause):
				p.measure(profiler.HBMNow)
			case <-stop:
				return
			}
		}
	}()
	return func() {
		close(stop)
		<-stopped
		m.RefreshPanel()
	}
}
