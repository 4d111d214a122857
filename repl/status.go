package repl

import (
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/internal/version"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/repl/internal/style"
)

func banner(g profiler.Gauges) string {
	where := "an emulated TPU " + g.Chip
	switch {
	case g.Unopened:
		where = fmt.Sprintf("the %s backend, whose device opens at the first op", g.Backend)
	case g.ShapesOnly:
		where = fmt.Sprintf("the %s backend: shapes, and the modelled HBM of a TPU %s, but no values", g.Backend, g.Chip)
	case g.Platform == "tpu":
		where = fmt.Sprintf("the %s backend, on a TPU", g.Backend)
	case g.Platform != "":
		where = fmt.Sprintf("the %s backend, on its %s platform and not on a TPU", g.Backend, style.Inert(g.Platform))
	}
	return fmt.Sprintf("gotpu %s\nGo on %s.\nTry tensor.Randn(2, 3), or %%help. F1 lists the keys, and Ctrl-D leaves.", version.String(), where)
}

// statusLine returns the fullest form that fits.
func statusLine(g profiler.Gauges, width int) (line string) {
	device := g.Backend + " " + g.Chip
	if g.Platform != "" && g.Platform != "tpu" {
		device = fmt.Sprintf("%s %s as %s", g.Backend, style.Inert(g.Platform), g.Chip)
	}
	if g.Unopened {
		device = g.Backend + ", not open yet"
	}
	mode, precision, live := g.Mode+" mode", g.Precision+" precision", units.Bytes(g.LiveBytes)
	hbm, hits := "modelled HBM "+live+"/"+units.Bytes(g.CapacityBytes), units.Count(g.Hits, "cache hit")
	for _, parts := range [][]string{
		{device, mode, precision, hbm, hits + ", " + units.Count(g.Compiles, "compile")},
		{device, mode, precision, hbm, hits},
		{device, mode, hbm, hits},
		{device, mode, hbm, units.Count(g.Hits, "hit")},
		{device, g.Mode, "modelled HBM " + live, units.Count(g.Hits, "hit")},
		{device, g.Mode, "HBM ~" + live, units.Count(g.Hits, "hit")},
	} {
		line = strings.Join(parts, " · ")
		if termtext.Width(line) <= width {
			break
		}
	}
	return line
}

// The gauges are read again from time to time, since goroutines and the inspector change them too.
type (
	tick    struct{}
	reading struct {
		profiler.Gauges
		serial int
	}
)

func watchGauges() tea.Cmd {
	return tea.Tick(500*time.Millisecond, func(time.Time) tea.Msg { return tick{} })
}

// readGauges forces one collection after a cell, off the way of the keys.
func (m *model) readGauges() tea.Cmd {
	if m.hidden {
		return watchGauges()
	}
	r, read := reading{serial: m.serial}, profiler.GaugesNow
	if m.unsettled {
		m.unsettled, read = false, profiler.GaugesAfterGC
	}
	return func() tea.Msg {
		r.Gauges = read()
		return r
	}
}

func (m *model) cycleMode() error {
	modes := []string{"strict", "debug", "fuse"}
	err := m.session.Set("mode", modes[(slices.Index(modes, profiler.StatusNow().Mode)+1)%len(modes)])
	m.gauges = profiler.GaugesNow()
	return err
}
