package inspector

import (
	"bytes"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"

	"github.com/gotpu/gotpu/internal/servelog"
	"github.com/gotpu/gotpu/profiler"
)

const (
	refresh = 300 * time.Millisecond
	// restFactor is how many times as long as a state took to make the next one waits, while a
	// cell runs. It bounds the share of one core that a page can take from the cell.
	restFactor = 25
	maxRest    = 10 * time.Second
)

// A pulse is cheap to read, and changes whenever the state of an idle session has.
type pulse struct {
	running       bool
	serial        int
	step, changes int64
	served        int64
}

func (s *Server) pulse() pulse {
	p := pulse{changes: s.changes.Load(), served: servelog.Changes()}
	if session, live := s.subject.(running); live {
		_, p.running, p.serial = session.Activity()
		if p.running {
			return p
		}
		if cells := profiler.TimelineNow().Cells; len(cells) > 0 {
			p.step = cells[len(cells)-1].LastStep
		}
	}
	return p
}

// live sends a page the state whenever it has changed. Each page has its own goroutine,
// which holds no lock while it writes. Once a page has said "paced", no state is even made
// for it until it has answered the last with "next", so a stalled one costs nothing.
func (s *Server) live(w http.ResponseWriter, r *http.Request) {
	// The guard has checked the origin.
	upgrader := websocket.Upgrader{EnableCompression: true, CheckOrigin: func(*http.Request) bool { return true }}
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	conn.SetReadLimit(1024)
	f := &follower{conn: conn, last: pulse{serial: -1}}
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		f.listen()
	}()
	for f.inform(s) == nil {
		select {
		case <-time.After(refresh):
		case <-gone:
			return
		case <-s.closed:
			return
		}
	}
}

// A follower is one page.
type follower struct {
	conn              *websocket.Conn
	paced, unanswered atomic.Bool

	sent []byte
	last pulse
	// wasBusy is set while what was sent is provisional. The next such state waits until it is due.
	wasBusy bool
	due     time.Time
	took    time.Duration
}

func (f *follower) listen() {
	for {
		_, message, err := f.conn.ReadMessage()
		switch {
		case err != nil:
			return
		case string(message) == "paced":
			f.paced.Store(true)
		case string(message) == "next":
			f.unanswered.Store(false)
		}
	}
}

// inform sends the state, if the page is ready for it and it may have changed.
func (f *follower) inform(s *Server) error {
	if f.paced.Load() && f.unanswered.Load() {
		return nil
	}
	last, wasBusy, now := f.last, f.wasBusy, s.pulse()
	// A goroutine that outlives its cell keeps the session busy too, as a server does.
	busy := now.running || now.serial == last.serial && (now.step != last.step || now.served != last.served)
	f.last, f.wasBusy = now, busy
	if now.changes == last.changes && (busy && time.Now().Before(f.due) || !busy && !wasBusy && now == last) {
		return nil
	}
	began := time.Now()
	defer func() {
		// One slow state has more likely waited for a lock or a core than used one.
		took := time.Since(began)
		f.due, f.took = time.Now().Add(min(restFactor*min(took, f.took), maxRest)), took
	}()
	message := stateOf(s.subject, busy)
	message.Changes = now.changes
	text, err := json.Marshal(message)
	if err != nil || bytes.Equal(text, f.sent) {
		return err
	}
	f.sent = text
	f.unanswered.Store(true)
	_ = f.conn.SetWriteDeadline(time.Now().Add(30 * time.Second))
	return f.conn.WriteMessage(websocket.TextMessage, text)
}
