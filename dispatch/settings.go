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
	"github.com/gotpu/gotpu/internal/hbm"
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
	// Values lists the choices, the default first.
	Values []string
	// unlisted has choices that are taken and not offered.
	unlisted []string
	// others describes any values besides those, which apply checks.
	others string
	apply  func(l *Locked, value string) error
}

const (
	auto       = "auto"
	noTopology = "none"
	anySize    = "or a size such as 512MiB"
)

var (
	modes      = []string{strict: "strict", debugging: "debug", fuse: "fuse"}
	precisions = []string{ir.Medium: "medium", ir.High: "high", ir.Highest: "highest"}
	synonyms   = map[string]string{"eager": "strict", "deferandfuse": "fuse"}
)

// Settings lists a runtime's settings, in the order that they are applied.
var Settings = []Setting{
	{Name: "mode", Help: "how ops are launched", Values: modes, apply: (*Locked).setMode},
	{Name: "precision", Help: "how matmul and convolution multiply f32", Values: precisions, apply: (*Locked).setPrecision},
	{Name: "chip", Help: "the TPU that is modelled", Values: chipNames(hbm.Chips), unlisted: chipNames(hbm.OtherChips), apply: (*Locked).setChip},
	{Name: "capacity", Help: "HBM size, in place of the chip's", Values: []string{auto}, others: anySize, apply: (*Locked).setCapacity},
	{Name: "hostmem", Help: "host memory that the emulator may use", Values: []string{auto}, others: anySize, apply: (*Locked).setHostMemory},
	{Name: "tpu", Help: "which of the machine's TPU chips to open", Values: []string{backend.AllTPUs}, others: "or one's number", apply: (*Locked).setTPU},
	{Name: "topology", Help: "a slice that XLA only compiles for", Values: []string{noTopology, auto}, others: "or a name such as v5e:2x4", apply: (*Locked).setTopology},
	{Name: "backend", Help: "what runs the kernels", Values: registry.Names(), apply: (*Locked).setBackend},
	{Name: "devices", Help: "how many TPUs are emulated", Values: []string{"1"}, others: "or any number", apply: (*Locked).setDevices},
}

// Variable is the environment variable that gives the setting its first value.
func (s Setting) Variable() string { return "GOTPU_" + strings.ToUpper(s.Name) }

// Choices describes the values that the setting takes.
func (s Setting) Choices() string {
	if s.others != "" {
		return strings.Join(s.Values, ", ") + ", " + s.others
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
	if slices.Contains(s.Values, word) || slices.Contains(s.unlisted, word) {
		value = word
	} else if s.others == "" {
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

// WithCompilerOptions runs f with options for the graphs that this goroutine launches. Pending work
// is launched before f and after it, so that no graph has ops from both sides.
func WithCompilerOptions(options map[string]string, f func()) {
	const op = "WithCompilerOptions"
	enter := func(l *Locked, t *Thread) {
		if f == nil {
			fault.Fail("the function is nil")
		}
		flags, err := t.compilerFlags.With(options)
		fault.Must(err)
		l.BreakGraph("it sets compiler options")
		l.OpenDevices()
		if compiler := l.Engine.Backend().Capabilities().Compiler; compiler != nil {
			// A launch that waits for its compile could report a bad one only by losing its results.
			l.Unlocked(func() { err = compiler.CheckOptions(backend.Options{Flags: flags}) })
			fault.Must(err)
		}
		l.flushHeld(reasonOptions)
		t.compilerFlags = flags
	}
	Within(op, enter, func() {
		f()
		With(op, func(l *Locked) { l.flushHeld(reasonOptions) })
	})
}
