package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/registry"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
)

type mode int

const (
	strict mode = iota
	debug
	fuse
)

// debugging is not so in a kernel's body, which has no values to check.
func (rt *runtime) debugging() bool { return rt.mode == debug && rt.blocks == nil }

// Setting has one name as a magic, a flag and, after GOTPU_, a variable.
type Setting struct {
	Name, Help string
	// Values lists the choices, the default first. A size may follow "auto" alone, and a number "1".
	Values []string
	apply  func(rt *runtime, value string) error
}

const auto = "auto"

var (
	modes      = []string{strict: "strict", debug: "debug", fuse: "fuse"}
	precisions = []string{ir.Medium: "medium", ir.High: "high", ir.Highest: "highest"}
	synonyms   = map[string]string{"eager": "strict", "deferandfuse": "fuse"}
)

// Settings lists the runtime's settings, in the order that they are applied.
var Settings = []Setting{
	{"mode", "how ops are launched", modes, func(rt *runtime, value string) error {
		rt.mode = mode(slices.Index(modes, value))
		return nil
	}},
	{"precision", "how matmul and convolution multiply f32", precisions, func(rt *runtime, value string) error {
		rt.precision = ir.Precision(slices.Index(precisions, value))
		return nil
	}},
	{"chip", "the TPU that is modelled", chipNames(), func(rt *runtime, value string) error {
		return rt.setChip(value, rt.chosen["capacity"])
	}},
	{"capacity", "HBM size, in place of the chip's", []string{auto}, func(rt *runtime, value string) error {
		return rt.setChip(rt.chosen["chip"], value)
	}},
	{"hostmem", "host memory that the emulator may use", []string{auto}, func(rt *runtime, value string) error {
		if value == auto {
			rt.backends.HostMemory().Budget = hostmem.DefaultBudget()
			return nil
		}
		size, err := units.ParseBytes(value)
		if err == nil {
			rt.backends.HostMemory().Budget = size
		}
		return err
	}},
	{"backend", "what runs the kernels", registry.Names(), func(rt *runtime, value string) error {
		return rt.setBackend(value, cmp.Or(rt.chosen["devices"], "1"))
	}},
	{"devices", "how many TPUs are emulated", []string{"1"}, func(rt *runtime, value string) error {
		if value == cmp.Or(rt.chosen["devices"], "1") {
			return nil
		}
		return rt.setBackend(rt.chosen["backend"], value)
	}},
}

func chipNames() (names []string) {
	for _, c := range hbm.Chips {
		names = append(names, c.Name)
	}
	return names
}

func (rt *runtime) setChip(name, capacity string) (err error) {
	chip := hbm.Chips[slices.Index(chipNames(), name)]
	if cmp.Or(capacity, auto) != auto {
		if chip.Capacity, err = units.ParseBytes(capacity); err != nil {
			return err
		}
	}
	if need, ok := rt.engine.SetChip(chip); !ok {
		return fmt.Errorf("the live tensors need %s of HBM, and that would leave %s", units.Bytes(need), units.Bytes(chip.Capacity))
	}
	return nil
}

// Variable is the environment variable that gives the setting its first value.
func (s Setting) Variable() string { return "GOTPU_" + strings.ToUpper(s.Name) }

// Choices describes the values that the setting takes.
func (s Setting) Choices() string {
	if s.Values[0] == "1" {
		return "1, or any number"
	} else if len(s.Values) == 1 {
		return "auto, or a size such as 512MiB"
	}
	last := len(s.Values) - 1
	return strings.Join(s.Values[:last], ", ") + " or " + s.Values[last]
}

func (rt *runtime) set(s Setting, given string) error {
	if s.Name == "backend" { // of which this runtime may have extra ones
		s.Values = rt.backends.Names()
	}
	value := strings.TrimSpace(given)
	if word := strings.ToLower(value); slices.Contains(s.Values, cmp.Or(synonyms[word], word)) {
		value = cmp.Or(synonyms[word], word)
	} else if len(s.Values) > 1 {
		return fmt.Errorf("%q is not a %s; choose %s", given, s.Name, s.Choices())
	}
	if err := s.apply(rt, value); err != nil {
		return err
	}
	rt.chosen[s.Name] = value
	return nil
}

func (rt *runtime) configure(choices map[string]string) error {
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
		if err := rt.set(s, cmp.Or(choices[s.Name], os.Getenv(s.Variable()), torch[s.Name], s.Values[0])); err != nil {
			return fmt.Errorf("%s: %w", origin, err)
		}
	}
	return nil
}

// Set changes a setting for the ops that follow.
func Set(name, value string) (err error) {
	i := slices.IndexFunc(Settings, func(s Setting) bool { return s.Name == name })
	if i < 0 {
		return fmt.Errorf("there is no setting %q", name)
	}
	flushed := Try(func() {
		with("", func(rt *runtime) {
			// What an interrupt leaves pending is shelved before another op runs.
			if err := cmp.Or(rt.flush(reasonSettings), rt.engine.CatchUp()); !errors.Is(err, backend.ErrInterrupted) {
				must(err)
			}
			rt.tracer.giveUp(rt.at, "it changes a setting")
			before := rt.precision
			err = rt.set(Settings[i], value)
			rt.warnOfRaising(before, rt.precision)
		})
	})
	return cmp.Or(flushed, err)
}

func (rt *runtime) warnOfRaising(from, to ir.Precision) {
	if to > from {
		rt.warnOnce("precision", "at %s precision, an f32 matmul or convolution takes %d passes of the matrix unit, where medium takes 1",
			precisions[to], len(to.Passes()))
	}
}

// WithPrecision runs f with a precision for this goroutine's ops, and for their gradients.
func WithPrecision(name string, f func()) {
	within("WithPrecision", func(s *scopes) {
		level := ir.Precision(slices.Index(precisions, strings.ToLower(name)))
		if level < 0 {
			fail("%q is not a precision; choose %s", name, Setting{Values: precisions}.Choices())
		}
		current.warnOfRaising(current.precision, level)
		s.level = &level
	}, f)
}

// precision returns the level at which the call multiplies.
func (c *call) precision() ir.Precision {
	switch {
	case c.device == c.rt.engine.CPU():
		return ir.PlainFloat
	case c.rt.level != nil:
		return *c.rt.level
	}
	return c.rt.precision
}

// Get returns a setting's value.
func Get(name string) (value string) {
	with("", func(rt *runtime) { value = rt.chosen[name] })
	return value
}
