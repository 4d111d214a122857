package interp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/widgets"
)

// Backend says what runs the kernels now, in words that can follow "on".
func (*Session) Backend() string {
	g := profiler.PeekGauges()
	switch {
	case g.Platform != "":
		return fmt.Sprintf("the %s backend (platform %s, device %s)", g.Backend, g.Platform, g.DeviceKind)
	case g.ShapesOnly:
		return fmt.Sprintf("the %s backend (a modelled TPU %s, with shapes and no values)", g.Backend, g.Chip)
	}
	return "an emulated TPU " + g.Chip
}

// A panel is the session's switches and its gauge, however often they are shown.
type panel struct {
	switches       map[string]*widgets.Dropdown
	gauge          *widgets.Gauge
	usage, backend *widgets.Label
	whole          *widgets.Box
	// measuring keeps an old figure from replacing a newer one.
	measuring sync.Mutex
}

func (s *Session) showPanel(_ context.Context, text string) error {
	if text != "" {
		return errors.New("it takes no argument")
	}
	if s.panel.Load() == nil {
		s.panel.Store(s.newPanel())
	}
	s.refreshPanel()
	widgets.Show(s.panel.Load().whole)
	if display.LiveControls() == nil {
		s.streams.write("stderr", "The switches are live in Jupyter; here %mode, %precision and %chip set them.\n")
	}
	return nil
}

func (s *Session) newPanel() *panel {
	p := &panel{switches: map[string]*widgets.Dropdown{}, gauge: widgets.NewGauge("HBM"), usage: widgets.NewLabel(""), backend: widgets.NewLabel("")}
	var row []widgets.Widget
	refusal := widgets.NewLabel("")
	for _, setting := range dispatch.Settings {
		if !slices.Contains([]string{"mode", "precision", "chip"}, setting.Name) {
			continue
		}
		choice := widgets.NewDropdown(setting.Name, setting.Values...)
		choice.OnChange(func(value string) {
			if value == dispatch.Get(setting.Name) { // the switch is following the setting
				return
			}
			if err := s.set(setting.Name, value); err != nil {
				refusal.Set(fmt.Sprintf("The %s stays %s: %v", setting.Name, dispatch.Get(setting.Name), err))
			} else {
				refusal.Set("")
			}
		})
		p.switches[setting.Name], row = choice, append(row, choice)
	}
	p.whole = widgets.Column(widgets.Row(row...), widgets.Row(p.gauge, p.usage), widgets.Row(p.backend, refusal))
	return p
}

// id is that of the panel's model, if there is a panel.
func (p *panel) id() string {
	if p == nil {
		return ""
	}
	return widgets.Render(p.whole)[display.View]
}

// refreshPanel must not be called while a cell's code runs, since it forces a collection.
func (s *Session) refreshPanel() {
	p := s.panel.Load()
	if p == nil {
		return
	}
	for name, choice := range p.switches {
		choice.Set(dispatch.Get(name))
	}
	p.backend.Set("Running on " + s.Backend() + ".")
	p.measure(profiler.ReadHBM)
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

// followPanel keeps a live panel's gauge moving, until the function that it returns is called.
func (s *Session) followPanel() (ended func()) {
	if display.LiveControls() == nil {
		return func() {}
	}
	p := s.panel.Load()
	if p == nil {
		return s.refreshPanel // for one that this cell makes
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-time.After(gaugePause):
				p.measure(profiler.PeekHBM)
			case <-stop:
				return
			}
		}
	}()
	return func() {
		close(stop)
		<-stopped
		s.refreshPanel()
	}
}
