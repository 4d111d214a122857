package display

import (
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
)

// A Live is output that changes far more often than it is worth drawing. It is drawn on
// a goroutine of its own, at most so often that drawing takes about a twentieth of one core.
type Live struct {
	// draw may wait for what it shows only if it is the last time for now.
	draw func(last bool) Bundle
	id   string

	drawing sync.Mutex
	shown   string

	// unsettled's lock guards these.
	timer *time.Timer
	pause time.Duration
}

// A file keeps every state that it is given, so it is given few.
const (
	screenPause = 150 * time.Millisecond
	filePause   = 30 * time.Second
)

// unsettled holds the outputs that have changed since they were last settled.
var unsettled struct {
	sync.Mutex
	all []*Live
}

// NewLive takes a place in the output, except in a file, which gets none until there is news.
func NewLive(draw func(last bool) Bundle) *Live {
	l := &Live{draw: draw, id: uuid.NewString()}
	if Current() != File {
		Show(l.id, draw(false), false)
	}
	return l
}

// Changed has the output drawn again soon. It never waits for that.
func (l *Live) Changed() {
	unsettled.Lock()
	defer unsettled.Unlock()
	if l.timer != nil {
		return
	}
	if !slices.Contains(unsettled.all, l) {
		unsettled.all = append(unsettled.all, l)
	}
	pause := max(l.pause, screenPause)
	if Current() == File {
		pause = filePause
	}
	l.timer = time.AfterFunc(pause, func() { l.redraw(false) })
}

// Settle draws the output now, if it has changed since it was last settled.
func (l *Live) Settle() { l.redraw(true) }

// Unsettled reports whether Settle has anything to do.
func Unsettled() bool {
	unsettled.Lock()
	defer unsettled.Unlock()
	return len(unsettled.all) > 0
}

// Settle settles every output, as the end of a cell must.
func Settle() {
	unsettled.Lock()
	all := slices.Clone(unsettled.all)
	unsettled.Unlock()
	for _, l := range all {
		l.Settle()
	}
}

func (l *Live) redraw(last bool) {
	l.drawing.Lock()
	defer l.drawing.Unlock()
	if !l.begin(last) {
		return
	}
	start := time.Now()
	b := l.draw(last)
	if file := Current() == File; !file || b[Text] != l.shown {
		Show(l.id, b, !file)
	}
	l.shown = b[Text]
	unsettled.Lock()
	defer unsettled.Unlock()
	if !last {
		l.pause = 20 * time.Since(start)
	}
}

// begin reports whether there is anything to draw.
func (l *Live) begin(last bool) bool {
	unsettled.Lock()
	defer unsettled.Unlock()
	i := slices.Index(unsettled.all, l)
	if l.timer != nil {
		l.timer.Stop()
	}
	l.timer = nil
	if last && i >= 0 {
		unsettled.all = slices.Delete(unsettled.all, i, i+1)
	}
	return i >= 0
}
