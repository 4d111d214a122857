package hub

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/units"
)

// Fewer bytes than this come without a progress bar.
const progressFrom = 4 << 20

// progress is one bar for all the transfers of a call.
type progress struct {
	transfers []*transfer
	size      int64
	quiet     bool
	start     time.Time
	// received counts the bytes that have come since start, and not those from an earlier run.
	received atomic.Int64

	once  sync.Once
	shown atomic.Pointer[display.Live]
}

func newProgress(transfers []*transfer, quiet bool) *progress {
	p := &progress{transfers: transfers, quiet: quiet}
	for _, t := range transfers {
		t.bar = p
		p.size += min(max(t.size, 0), 1<<48) // so that no sizes that a server claims overflow
	}
	return p
}

// show puts up the bar as the first download starts. Files whose blobs are in the cache already need none.
func (p *progress) show() {
	if p.quiet || p.size < progressFrom {
		return
	}
	p.once.Do(func() {
		p.start = time.Now()
		p.shown.Store(display.NewLive(p.draw))
	})
}

func (p *progress) advance(bytes int) {
	p.received.Add(int64(bytes))
	if shown := p.shown.Load(); shown != nil {
		shown.Changed()
	}
}

func (p *progress) settle() {
	if shown := p.shown.Load(); shown != nil {
		shown.Settle()
	}
}

func (p *progress) draw(bool) display.Bundle {
	var have int64
	done := 0
	for _, t := range p.transfers {
		have += max(min(t.have.Load(), t.size), 0)
		if t.done.Load() {
			done++
		}
	}
	name := fmt.Sprintf("%d of %d files", done, len(p.transfers))
	if len(p.transfers) == 1 {
		name = strings.Trim(fmt.Sprintf("%q", p.transfers[0].name), `"`)
	}
	share := float64(have) / float64(p.size)
	text := fmt.Sprintf("%s %3d%% │%-20s│ %s of %s", name, int(100*share), strings.Repeat("█", int(20*share)), units.Bytes(have), units.Bytes(p.size))
	if received, seconds := p.received.Load(), time.Since(p.start).Seconds(); received > 0 && seconds > 0 {
		text += ", " + units.Bytes(int64(float64(received)/seconds)) + "/s"
	}
	return display.Bundle{display.Text: text}
}
