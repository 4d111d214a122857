package widgets

import (
	"fmt"
	"html"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
)

// Progress is a bar with a count, a rate and the time that is left. It redraws itself a
// few times a second, so it can be told of every step, and from any goroutine.
type Progress struct {
	live *display.Live

	mu           sync.Mutex
	label, note  string
	count, total int
	start, last  time.Time
}

// NewProgress shows a bar for so many steps, or with a total of 0 only a count.
func NewProgress(label string, total int) *Progress {
	if total < 0 {
		dispatch.Fail("NewProgress", "the total cannot be negative, as %d is", total)
	}
	now := time.Now()
	p := &Progress{label: termtext.Inert(label), total: total, start: now, last: now}
	p.live = display.NewLive(p.bundle)
	return p
}

// Range counts from 0 to n − 1, with a bar:
//
//	for epoch := range widgets.Range("epochs", 10) { … }
func Range(label string, n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		p := NewProgress(label, max(n, 0))
		defer p.Done()
		for i := 0; i < n && yield(i); i++ {
			p.Add(1)
		}
	}
}

func (p *Progress) change(op string, f func()) {
	if p == nil || p.live == nil {
		dispatch.Fail(op, "the bar is nil or a zero value; make one with NewProgress")
	}
	p.mu.Lock()
	f()
	p.mu.Unlock()
	p.live.Changed()
}

// Add counts steps that are finished.
func (p *Progress) Add(steps int) {
	p.change("Add", func() { p.count, p.last = p.count+steps, time.Now() })
}

// SetNote replaces the text after the bar.
func (p *Progress) SetNote(text string) {
	p.change("SetNote", func() { p.note = termtext.Inert(text) })
}

// Done draws the bar as it is now. The end of a cell does so too, so only a compiled program needs it.
func (p *Progress) Done() {
	p.change("Done", func() {})
	p.live.Settle()
}

func (p *Progress) bundle(last bool) display.Bundle {
	p.mu.Lock()
	defer p.mu.Unlock()
	figures, seconds := units.Count(p.count, ""), p.last.Sub(p.start).Seconds()
	if p.total > 0 {
		figures += " of " + units.Count(p.total, "")
	}
	if rate := float64(p.count) / seconds; p.count > 0 && seconds > 0 {
		figures += " in " + clock(seconds)
		if rate < 1 {
			figures += ", " + clock(1/rate) + " each"
		} else if rate < 100 {
			figures += fmt.Sprintf(", %.1f/s", rate)
		} else {
			figures += ", " + units.Count(int(rate), "") + "/s"
		}
		if p.count < p.total && !last {
			figures += ", " + clock(float64(p.total-p.count)/rate) + " left"
		}
	}
	figures = strings.TrimSpace(figures + "  " + p.note)
	text, markup := "", ""
	if p.total > 0 {
		share := min(max(float64(p.count)/float64(p.total), 0), 1)
		text = fmt.Sprintf("%3d%% │%-20s│ ", int(100*share), termtext.Bar(share, 20))
		// Spans with inline styles are what an untrusted notebook keeps.
		markup = fmt.Sprintf(`<span style="display:inline-block;width:240px;height:10px;background-color:rgba(128,128,128,0.25)">`+
			`<span style="display:block;width:%dpx;height:10px;background-color:%s"></span></span>&ensp;`, int(240*share), display.Accent)
	}
	return display.Bundle{
		display.Text: strings.TrimPrefix(p.label+" "+text+figures, " "),
		display.HTML: fmt.Sprintf("<div><b>%s</b>&ensp;%s%s</div>", html.EscapeString(p.label), markup, html.EscapeString(figures)),
	}
}

// clock spells a time that may be long.
func clock(seconds float64) string {
	switch whole := int(seconds); {
	case seconds < 60:
		return units.Duration(seconds)
	case seconds < 3600:
		return fmt.Sprintf("%d min %d s", whole/60, whole%60)
	default:
		return fmt.Sprintf("%d h %d min", whole/3600, whole/60%60)
	}
}
