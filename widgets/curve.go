package widgets

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LossCurve is a plot that grows while a model trains. It redraws itself in the
// background, so it can be given every step's loss.
//
// A value is a Go number, or a tensor of one element. A tensor is neither flushed nor
// waited for: its point appears once the device has got to it. An interrupt loses no point.
type LossCurve struct {
	live *display.Live

	mu    sync.Mutex
	plot  Plot
	steps int
	// awaited holds the points that have yet to be plotted, oldest first.
	awaited []reading
	// interruptions is dispatch.Interruptions as of the latest point.
	interruptions int
}

// A reading is a point. Its value is first in pending, if no flush has launched it, then
// in launched, and last in value.
type reading struct {
	series, step int
	pending      *dispatch.Handle
	launched     *inspect.Pinned
	value        float64
	// lost is set if it could not be computed.
	lost bool
}

// NewLossCurve shows an empty curve.
func NewLossCurve() *LossCurve {
	c := &LossCurve{plot: Plot{xLabel: "step", series: []series{{name: "loss"}}}}
	c.live = display.NewLive(c.bundle)
	return c
}

// Add plots the loss of the next step, counting from 1.
func (c *LossCurve) Add(loss any) {
	c.change("Add", func() {
		r := read("Add", loss)
		c.steps++
		c.await(r, 0)
	})
}

// Mark plots a value of another series, such as "validation", at the latest step.
func (c *LossCurve) Mark(name string, value any) {
	c.change("Mark", func() {
		r, i := read("Mark", value), slices.IndexFunc(c.plot.series, func(s series) bool { return s.name == termtext.Inert(name) })
		if i < 0 {
			i, c.plot.series = len(c.plot.series), append(c.plot.series, series{name: termtext.Inert(name)})
		}
		c.await(r, i)
	})
}

// LogY makes the curve's y axis logarithmic, and returns the curve.
func (c *LossCurve) LogY() *LossCurve {
	c.change("LogY", func() { c.plot.logY = true })
	return c
}

// Plot waits for every point so far, and returns them as a plot that can be saved or added to.
func (c *LossCurve) Plot() *Plot { return c.current(true) }

// Done waits for every point, and draws the curve. The end of a cell does so too, so
// only a compiled program needs it.
func (c *LossCurve) Done() {
	c.change("Done", func() {})
	c.live.Settle()
}

func (c *LossCurve) change(op string, f func()) {
	if c == nil || c.live == nil {
		dispatch.Fail(op, "the curve is nil or a zero value; make one with NewLossCurve")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
	c.live.Changed()
}

func read(op string, value any) (r reading) {
	t, isTensor := value.(*tensor.Tensor)
	if x, ok := number(reflect.ValueOf(value)); ok {
		return reading{value: x}
	} else if !isTensor {
		dispatch.Fail(op, "it takes a number or a tensor of one element, not %T", value)
	}
	h := (*dispatch.Handle)(t)
	if info := h.Type(op); ir.Count(info.Dims) != 1 || info.DType.IsComplex() {
		dispatch.Fail(op, "it takes a number or a real tensor of one element, not %v", info)
	}
	r.launched = inspect.Pin(op, h)
	if r.launched.Progress != backend.Pending {
		return r
	}
	// A copy, since the caller may go on to change the tensor. Its label makes it a result of the next flush.
	tensor.NoGrad(func() {
		clone := t.Clone()
		defer clone.Free()
		r = reading{pending: (*dispatch.Handle)(clone.Keep())}
	})
	r.pending.Label("loss curve")
	return r
}

func (c *LossCurve) await(r reading, series int) {
	r.series, r.step = series, c.steps
	// Nothing else would finish the points whose work an interrupt has set aside.
	if now := dispatch.Interruptions(); now != c.interruptions {
		c.interruptions = now
		c.finish()
	}
	c.release()
	c.awaited = append(c.awaited, r)
	c.collect()
}

// release frees the copies that have been launched. Only the user's own calls do so, and not
// the timer, or HBM figures would depend on the clock.
func (c *LossCurve) release() {
	for i := range c.awaited {
		r := &c.awaited[i]
		if dispatch.Try(r.release) != nil || r.pending != nil {
			return
		}
	}
}

func (r *reading) release() {
	if r.pending == nil {
		return
	}
	if p := inspect.Pin("", r.pending); p.Progress != backend.Pending {
		r.pending.Free()
		r.pending, r.launched = nil, p
	}
}

// finish computes every point, and waits for them. An interrupt ends that early,
// and leaves the rest for later. Any other error costs the point that it came from.
func (c *LossCurve) finish() {
	for i := range c.awaited {
		r := &c.awaited[i]
		err := dispatch.Try(r.finish)
		dispatch.Swallowed(err)
		if errors.Is(err, dispatch.ErrInterrupted) {
			return
		}
		if err != nil && r.pending != nil {
			r.pending.Free()
			r.pending, r.lost = nil, true
		}
	}
}

func (r *reading) finish() {
	if r.pending != nil {
		r.pending.Read("", 0, func(dispatch.Layout, []byte) {})
		r.release()
	}
	if r.launched != nil {
		r.launched.Finish("")
	}
}

// collect plots the oldest points, as far as they are ready. On the dry backend they have no values.
func (c *LossCurve) collect() {
	for ; len(c.awaited) > 0 && c.awaited[0].ready(); c.awaited = c.awaited[1:] {
		r := c.awaited[0]
		if value, ok := r.result(); ok {
			s := &c.plot.series[r.series]
			s.x, s.y = append(s.x, float64(r.step)), append(s.y, value)
		}
	}
}

func (r reading) ready() bool {
	if r.launched == nil {
		return r.pending == nil
	}
	return !r.launched.Running() && r.launched.Progress == backend.Ready
}

func (r reading) result() (value float64, ok bool) {
	if r.launched == nil {
		return r.value, !r.lost
	}
	defer r.launched.Close()
	l, storage, err := r.launched.Values(context.Background())
	if err != nil {
		return 0, false
	}
	var decoded [1]float64
	ir.Decode(decoded[:], l.DType, storage, l.First, 1)
	return decoded[0], true
}

func (c *LossCurve) current(wait bool) *Plot {
	c.mu.Lock()
	defer c.mu.Unlock()
	if wait {
		c.finish()
	}
	c.collect()
	return c.plot.changed(func(p *Plot) {
		var latest []string
		for _, s := range p.series {
			if n := len(s.y); n > 0 {
				latest = append(latest, s.name+" "+units.Number(s.y[n-1]))
			}
		}
		p.title = "no steps yet"
		if c.steps > 0 {
			p.title = strings.TrimSuffix("step "+units.Number(float64(c.steps))+": "+strings.Join(latest, ", "), ": ")
		}
		if len(p.series) == 1 {
			p.series[0].name = ""
		}
	})
}

func (c *LossCurve) bundle(last bool) display.Bundle { return c.current(last).bundle() }
