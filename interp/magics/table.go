package magics

import (
	"context"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/interp/internal/assist"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/fit"
)

// A magic is one row of the table. It has one of run, read and measure.
type magic struct {
	name, argument, help string

	// run does something, given the rest of the line.
	run func(m *Magics, ctx context.Context, text string) error
	// read returns a report, which is shown, or with --json printed. One that comes with an error is shown before it.
	read func(m *Magics, ctx context.Context, argument string) (document.Report, error)
	// measure runs the rest of its cell, and reports on that.
	measure func(m *Magics, ctx context.Context, c cellCall) error

	// flags is set if read parses flags of its own.
	flags bool
	// words are offered as its argument. For offers that are not a fixed list there is complete,
	// which is given the argument so far.
	words    []string
	complete func(argument string) (matches []assist.Match, word string)
}

// table lists the magics in the order of %help, those of the settings last.
func table() []magic {
	all := []magic{
		{name: "%who", argument: "[NAME]", help: "the tensors that variables hold, or one's statistics", read: (*Magics).who},
		{name: "%hbm", argument: "[peak | timeline]", help: "what is in HBM, and who holds it; or at the last peak, or over time",
			read: (*Magics).hbm, words: []string{"peak", "timeline"}},
		{name: "%graph", argument: "[KEY]", help: "the kernels of the last cell that ran ops, or of one of its executables", read: (*Magics).graph},
		{name: "%mesh", help: "each device's HBM, how tensors lie on a mesh, and that cell's collectives", read: reading(profiler.MeshAfterGC)},
		{name: "%hlo", argument: "[--for tpu] [KEY]", help: "the StableHLO of that cell's largest executable, or of another; or as a TPU is sent it",
			read: (*Magics).hlo, flags: true, words: []string{"--for", "tpu"}},
		{name: "%profile", help: "where the time of that cell went", read: reading(lastProfile)},
		{name: "%advise", help: "what would make that cell take less HBM or time, with the line to change and the figure to expect", read: (*Magics).advise},
		{name: "%fit", argument: "[MODEL] [FLAG...]", help: "whether that cell's step, or a model, fits a chip or a slice, and the plans that would; the flags are gotpu fit's",
			read: (*Magics).fit, flags: true, words: fit.FlagNames()},
		{name: "%numerics", argument: "[on [N] | off | WHAT]", help: "record each module's activations, gradients and weights over steps; show them, and the first at fault",
			read: (*Magics).numerics, words: numericsWords},
		{name: "%cache", argument: "[COMMAND]", help: "the compile cache and its misses; list, show KEY, remove KEY, prune or verify its entries",
			read: (*Magics).cache, flags: true, words: []string{"list", "show", "remove", "prune", "verify"}},
		{name: "%layout", argument: "SHAPE", help: "the padded size of a shape such as f32[8,3], or of a variable's", read: (*Magics).layout},
		{name: "%inspect", argument: "[ADDRESS]", help: "a link to the live inspector", read: (*Magics).inspect},
		{name: "%report", argument: "FILE", help: "write the reports as a page (.html), a Chrome trace (.json), a profile (.pprof) or a capture (.gotpu)",
			run: (*Magics).writeReport},
		{name: "%get", argument: "MODULE[@VERSION]...", help: "fetch pure-Go modules for this session to import", run: (*Magics).get},
		{name: "%export", argument: "DIR", help: "write the session as a Go module", run: (*Magics).export},
		{name: "%save", argument: "[-f] FILE", help: "in the REPL, write the session as a notebook", run: (*Magics).save},
		{name: "%panel", help: "switches for the mode, the precision and the chip, and a gauge of HBM", run: (*Magics).showPanel},
		{name: "%load", argument: "FILE", help: "run a file's code in this session; in Jupyter, it also becomes the cell's text",
			run: (*Magics).load, complete: completeFile},
		{name: "%reset", help: "forget all variables, functions, types and imports, and stop goroutines", run: (*Magics).reset},
		{name: "%cd", argument: "[DIR]", help: "change the working folder: to DIR, to home, or with - to the last",
			run: (*Magics).changeDir, complete: completeFolder},
		{name: "%env", argument: "[NAME[=VALUE]]", help: "list, show or set environment variables", run: (*Magics).env, complete: completeVariable},
		{name: "%help", argument: "[NAME]", help: "this list, or the signature and doc comment of a name; also ?NAME and NAME?",
			run: (*Magics).help, complete: completeMagic},
		{name: "%%time", help: "the time, kernels and peak HBM of the rest of the cell", measure: (*Magics).timeOnce},
		{name: "%%timeit", argument: "[-n RUNS]", help: "the same, as the median of many runs", measure: (*Magics).timeMany},
		{name: "%%profile", argument: "[--xprof DIR]", help: "the time of the rest of the cell by line, module and op", measure: (*Magics).profile},
		{name: "%%compare", argument: "[SETTING [VALUE...]]", help: "the rest of the cell under each mode, precision, chip, dtype or autocast, from the same state",
			measure: (*Magics).compare, words: varied},
	}
	for _, setting := range dispatch.Settings {
		all = append(all, magic{
			name: "%" + setting.Name, argument: "[VALUE]", words: setting.Values,
			help: fmt.Sprintf("%s: %s (now %s)", setting.Help, setting.Choices(), dispatch.Current().Get(setting.Name)),
			run:  func(m *Magics, ctx context.Context, value string) error { return m.set(ctx, setting.Name, value) },
		})
	}
	return all
}

// reading makes a magic's read of a report that takes no argument.
func reading[R document.Report](read func() R) func(*Magics, context.Context, string) (document.Report, error) {
	return func(*Magics, context.Context, string) (document.Report, error) { return read(), nil }
}

func lookUp(name string) (row magic, found bool) {
	for _, row := range table() {
		if row.name == name {
			return row, true
		}
	}
	return row, false
}

func (row magic) takesJSON() bool { return row.run == nil }

func (row magic) usage() string {
	form := strings.TrimSpace(row.name + " " + row.argument)
	if row.takesJSON() {
		form += " [--json]"
	}
	return form
}
