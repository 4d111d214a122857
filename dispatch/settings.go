package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/registry"
	"github.com/gotpu/gotpu/internal/ir"
)

type mode int

const (
	strict mode = iota
	debugging
	fuse
)

// Setting has one name as a magic, a flag and, after GOTPU_, a variable.
type Setting struct {
	Name, Help string
	// Values lists the choices, the default first. A size may follow "auto" alone, and a number "1".
	Values []string
	apply  func(l *Locked, value string) error
}

const auto = "auto"

var (
	modes      = []string{strict: "strict", debugging: "debug", fuse: "fuse"}
	precisions = []string{ir.Medium: "medium", ir.High: "high", ir.Highest: "highest"}
	synonyms   = map[string]string{"eager": "strict", "deferandfuse": "fuse"}
)

// Settings lists a runtime's settings, in the order that they are applied.
var Settings = []Setting{
	{Name: "mode", Help: "how ops are launched", Values: modes, apply: (*Locked).setMode},
	{Name: "precision", Help: "how matmul and convolution multiply f32", Values: precisions, apply: (*Locked).setPrecision},
	{Name: "chip", Help: "the TPU that is modelled", Values: chipNames(), apply: (*Locked).setChip},
	{Name: "capacity", Help: "HBM size, in place of the chip's", Values: []string{auto}, apply: (*Locked).setCapacity},
	{Name: "hostmem", Help: "host memory that the emulator may use", Values: []string{auto}, apply: (*Locked).setHostMemory},
	{Name: "backend", Help: "what runs the kernels", Values: registry.Names(), apply: (*Locked).setBackend},
	{Name: "devices", Help: "how many TPUs are emulated", Values: []string{"1"}, apply: (*Locked).setDevices},
}

// Variable is the environment variable that gives the setting its first value.
func (s Setting) Variable() string { return "GOTPU_" + strings.ToUpper(s.Name) }

// Choices describes the values that the setting takes.
func (s Setting) Choices() string {
	switch {
	case s.Values[0] == "1":
		return "1, or any number"
	case len(s.Values) == 1:
		return "auto, or a size such as 512MiB"
	}
	last := len(s.Values) - 1
	return strings.Join(s.Values[:last], ", ") + " or " + s.Values[last]
}

func (l *Locked) setMode(value string) error {
	l.mode = mode(slices.Index(modes, value))
	l.DebugMode = l.mode == debugging
	return nil
}

// Deferring reports whether the mode leaves ops pending.
func (l *Locked) Deferring() bool { return l.mode == fuse }

func (l *Locked) setPrecision(value string) error {
	l.DefaultPrecision = ir.Precision(slices.Index(precisions, value))
	return nil
}

func (l *Locked) set(s Setting, given string) error {
	if s.Name == "backend" { // of which this runtime may have extra ones
		s.Values = l.rt.backends.Names()
	}
	value := strings.TrimSpace(given)
	word := strings.ToLower(value)
	word = cmp.Or(synonyms[word], word)
	if slices.Contains(s.Values, word) {
		value = word
	} else if len(s.Values) > 1 {
		return fmt.Errorf("%q is not a %s; choose %s", given, s.Name, s.Choices())
	}
	if err := s.apply(l, value); err != nil {
		return err
	}
	l.chosen[s.Name] = value
	return nil
}

// configure gives each setting its first value: the chosen one, or else the environment's, TorchTPU's or the default.
func (l *Locked) configure(choices map[string]string) error {
	torch := map[string]string{}
	if os.Getenv("TORCH_TPU_LAUNCH_BLOCKING") == "1" {
		torch["mode"] = "debug"
	} else if os.Getenv("TORCH_TPU_DEFER_AND_FUSE") == "1" {
		torch["mode"] = "fuse"
	}
	for _, s := range Settings {
		origin := "--" + s.Name
		if choices[s.Name] == "" {
			origin = s.Variable()
		}
		if err := l.set(s, cmp.Or(choices[s.Name], os.Getenv(s.Variable()), torch[s.Name], s.Values[0])); err != nil {
			return fmt.Errorf("%s: %w", origin, err)
		}
	}
	return nil
}

// Set changes a setting for the ops that follow.
func (rt *Runtime) Set(name, value string) (err error) {
	i := slices.IndexFunc(Settings, func(s Setting) bool { return s.Name == name })
	if i < 0 {
		return fmt.Errorf("there is no setting %q", name)
	}
	flushed := Try(func() {
		rt.with("", func(l *Locked) {
			// What an interrupt leaves pending is shelved before another op runs.
			if err := cmp.Or(l.flush(reasonSettings), l.Engine.CatchUp()); !errors.Is(err, backend.ErrInterrupted) {
				fault.Must(err)
			}
			l.BreakGraph("it changes a setting")
			before := l.DefaultPrecision
			err = l.set(Settings[i], value)
			l.warnOfRaising(before, l.DefaultPrecision)
		})
	})
	return cmp.Or(flushed, err)
}

// Get returns a setting's value.
func (rt *Runtime) Get(name string) (value string) {
	rt.Lock(func(l *Locked) { value = l.chosen[name] })
	return value
}

func (l *Locked) warnOfRaising(from, to ir.Precision) {
	if to > from {
		l.WarnOnce("precision", "at %s precision, an f32 matmul or convolution takes %d passes of the matrix unit, where medium takes 1",
			precisions[to], len(to.Passes()))
	}
}

// WithPrecision runs f with a precision for this goroutine's ops, and for their gradients.
func WithPrecision(name string, f func()) {
	Within("WithPrecision", func(l *Locked, t *Thread) {
		level := ir.Precision(slices.Index(precisions, strings.ToLower(name)))
		if level < 0 {
			fault.Fail("%q is not a precision; choose %s", name, Setting{Values: precisions}.Choices())
		}
		l.warnOfRaising(l.DefaultPrecision, level)
		t.Precision = &level
	}, f)
}
