package pytorch

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/inspector"
)

// A watcher is the server as the inspector sees it. It implements inspector.Session.
type watcher struct {
	runtime *dispatch.Runtime
	host    *host
	// address is where the page is to be served, and page is nil until it is.
	address string
	page    *inspector.Server

	mu      sync.Mutex
	run     string
	running bool
	serial  int
	// waiting has the settings that were chosen on the page during a run.
	waiting map[string]string
}

// Inspect starts the inspector if it is not running, and returns directions to it.
func (s *Server) Inspect() (string, error) {
	w := s.watcher
	if w.page == nil {
		page, err := inspector.Start(w.address, w)
		if err != nil {
			return "", err
		}
		w.page = page
	}
	return w.page.Directions(), nil
}

func (w *watcher) close() {
	if w.page != nil {
		w.page.Close()
	}
}

func (w *watcher) setActivity(run string, running bool) {
	w.applyChoices()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.run, w.running = run, running
	w.serial++
}

func (w *watcher) Activity() (run string, running bool, serial int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.run, w.running, w.serial
}

func (w *watcher) Sources() []inspector.Source {
	run, _, _ := w.Activity()
	return w.host.allSources(run)
}

// Choose changes a setting at once between runs, and otherwise after the optimiser's next step.
func (w *watcher) Choose(setting, value string) error {
	i := slices.IndexFunc(dispatch.Settings, func(known dispatch.Setting) bool { return known.Name == setting })
	if i < 0 {
		return fmt.Errorf("there is no setting %q", setting)
	}
	if !slices.Contains(dispatch.Settings[i].Values, value) {
		return fmt.Errorf("%.40q is not a %s; choose %s", value, setting, dispatch.Settings[i].Choices())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.running {
		return w.runtime.Set(setting, value)
	}
	if w.waiting == nil {
		w.waiting = map[string]string{}
	}
	w.waiting[setting] = value
	return nil
}

func (w *watcher) Chosen() map[string]string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.waiting)
}

// applyChoices changes the settings that are waiting, and says so, since the script has not asked for that.
func (w *watcher) applyChoices() {
	w.mu.Lock()
	waiting := w.waiting
	w.waiting = nil
	w.mu.Unlock()
	for _, setting := range slices.Sorted(maps.Keys(waiting)) {
		if err := w.runtime.Set(setting, waiting[setting]); err != nil {
			fmt.Fprintf(os.Stderr, "The inspector could not set %s: %v\n", setting, err)
		} else {
			fmt.Fprintf(os.Stderr, "The inspector set %s to %s.\n", setting, waiting[setting])
		}
	}
}
