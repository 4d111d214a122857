package interp

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/internal/loopback"
	"github.com/gotpu/gotpu/internal/source"
)

// watched is what the session keeps for the inspector's page.
type watched struct {
	// mu is held while a choice is applied, so that no cell starts meanwhile.
	mu      sync.Mutex
	running bool
	names   []string // of the latest cells, oldest first
	waiting map[string]string
	// notes tell the next cell's reader what was changed behind the notebook's back.
	notes []string
}

const maxWatchedCells = 200

// watchCell holds back the page's choices, until the function that it returns is called.
func (s *Session) watchCell(name string) (ended func()) {
	w := &s.watched
	w.mu.Lock()
	w.running = true
	w.names = append(slices.DeleteFunc(w.names, func(n string) bool { return n == name }), name)
	w.names = w.names[max(len(w.names)-maxWatchedCells, 0):]
	w.mu.Unlock()
	s.writeNotes()
	return func() {
		w.mu.Lock()
		for _, setting := range slices.Sorted(maps.Keys(w.waiting)) {
			if err := s.applyChoice(setting, w.waiting[setting]); err != nil {
				w.notes = append(w.notes, fmt.Sprintf("The inspector could not set %s: %v\n", setting, err))
			}
		}
		w.running, w.waiting = false, nil
		w.mu.Unlock()
		s.writeNotes()
	}
}

func (s *Session) writeNotes() {
	s.watched.mu.Lock()
	notes := s.watched.notes
	s.watched.notes = nil
	s.watched.mu.Unlock()
	for _, note := range notes {
		s.streams.write("stderr", note)
	}
}

func (s *Session) applyChoice(setting, value string) error {
	if s.runtime.Get(setting) == value {
		return nil
	}
	err := s.set(setting, value)
	if err == nil {
		s.watched.notes = append(s.watched.notes, fmt.Sprintf("The inspector set %s to %s.\n", setting, value))
	}
	return err
}

// Choose implements inspector.Session.
func (s *Session) Choose(setting, value string) error {
	i := slices.IndexFunc(dispatch.Settings, func(known dispatch.Setting) bool { return known.Name == setting })
	if i < 0 {
		return fmt.Errorf("there is no setting %q", setting)
	} else if !slices.Contains(dispatch.Settings[i].Values, value) {
		return fmt.Errorf("%.40q is not a %s; choose %s", value, setting, dispatch.Settings[i].Choices())
	}
	w := &s.watched
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.running {
		defer s.magics.RefreshPanel()
		return s.applyChoice(setting, value)
	}
	if w.waiting == nil {
		w.waiting = map[string]string{}
	}
	w.waiting[setting] = value
	return nil
}

// Chosen implements inspector.Session.
func (s *Session) Chosen() map[string]string {
	s.watched.mu.Lock()
	defer s.watched.mu.Unlock()
	return maps.Clone(s.watched.waiting)
}

// Sources implements inspector.Session. The files that were loaded, or that exported programs quote, come before the cells.
func (s *Session) Sources() (all []inspector.Source) {
	s.watched.mu.Lock()
	names := slices.Clone(s.watched.names)
	s.watched.mu.Unlock()
	files := source.QuotedUnits()
	s.mu.Lock()
	files = slices.AppendSeq(files, maps.Keys(s.sources))
	s.mu.Unlock()
	files = slices.DeleteFunc(files, func(name string) bool { return strings.HasPrefix(name, "[") || slices.Contains(names, name) })
	slices.Sort(files)
	for _, name := range append(slices.Compact(files), names...) {
		all = append(all, inspector.Source{Name: name, Text: cmp.Or(listener{s}.SourceText(name), source.Quoted(name))})
	}
	return all
}

// Inspect starts the inspector, and returns directions to it.
func (s *Session) Inspect() (string, error) {
	if err := s.startInspector(""); err != nil {
		return "", err
	}
	return s.inspector.Directions(), nil
}

// startInspector starts the inspector if it is not running, or not at the address given.
func (s *Session) startInspector(given string) error {
	address, err := loopback.Address(cmp.Or(given, s.address))
	if err != nil {
		return err
	}
	if s.inspector == nil || address != s.address {
		started, err := inspector.Start(address, s)
		if err != nil {
			return err
		}
		if s.inspector != nil {
			s.inspector.Close()
		}
		s.inspector, s.address = started, address
	}
	return nil
}
