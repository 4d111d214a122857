package interp

import (
	"cmp"
	"os"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/loopback"
	"github.com/gotpu/gotpu/interp/internal/cell"
	"github.com/gotpu/gotpu/interp/internal/export"
	"github.com/gotpu/gotpu/profiler"
)

// Setting is something that has one name as a magic, a flag and a variable.
type Setting struct{ Name, Help string }

const inspectSetting = "inspect"

// Settings lists what Options.Settings may hold.
func Settings() []Setting {
	var all []Setting
	for _, s := range dispatch.Settings {
		all = append(all, Setting{Name: s.Name, Help: s.Help + ": " + s.Choices()})
	}
	return append(all, Setting{Name: inspectSetting, Help: "start the inspector at this address, such as 8080; 0 is a free port"})
}

func inspectorAddress(settings map[string]string) (string, error) {
	return loopback.Address(cmp.Or(settings[inspectSetting], os.Getenv("GOTPU_INSPECT")))
}

// Set changes a setting between cells, as its magic would.
func (s *Session) Set(name, value string) error {
	s.watched.mu.Lock()
	defer s.watched.mu.Unlock()
	return s.set(name, value)
}

func (s *Session) set(name, value string) error {
	err := s.runtime.Set(name, value)
	if err == nil {
		s.recordSetting(name, value)
	}
	return err
}

// recordSetting has an exported program make the same choice at this point.
func (s *Session) recordSetting(name, value string) {
	s.history = append(s.history, export.Step{Part: cell.Part{Magic: "%" + name, Text: value}})
}

// Backend says what runs the kernels now, in words that can follow "on".
func (*Session) Backend() string { return profiler.GaugesNow().Where() }
