// Package debug is Debug mode's look at values. An op whose inputs are all finite must give finite
// results, and if it does not, the error describes those inputs.
package debug

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/dtype"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// A Watch is what Debug mode knows of the inputs of one op, or of an atomic section.
type Watch struct {
	inputs           []input
	nans, infinities int
	// sources has the origins among the inputs, and literals the classes among the op's numbers.
	sources  origin.Sources
	literals [origin.Classes]bool
	given    *givenNaN
}

type input struct {
	name string
	ir.Type
	t *core.Tensor
	// measured stands in for a tensor that the op may overwrite or free.
	measured *statistics
}

// Add notes an input. One that is fleeting may not outlast the op, and so is measured at once.
func (w *Watch) Add(name string, t *core.Tensor, fleeting bool) {
	w.count(name, t)
	in := input{name: name, Type: t.Type, t: t}
	if fleeting {
		in.t, in.measured = nil, new(measure(t))
	}
	w.inputs = append(w.inputs, in)
}

// count is Add for an input that no table will list.
func (w *Watch) count(name string, t *core.Tensor) {
	s := nonFinite(t)
	w.nans += s.nans
	w.infinities += s.infinities
	w.noteOrigins(name, t, &s)
}

// Excuse notes a partial sum of gradients. If that is not finite already, the op is not to blame.
func (w *Watch) Excuse(t *core.Tensor) {
	s := nonFinite(t)
	w.nans += s.nans + s.infinities
	w.noteOrigins("", t, &s)
}

// excuseNumbers does the same for an infinity or a NaN that the user has asked for.
func (w *Watch) excuseNumbers(args []any) {
	for _, arg := range args {
		n, _ := arg.(core.Number)
		if c, nonFinite := origin.ClassOf(n.Real + n.Imag); nonFinite {
			w.nans++
			w.literals[c] = true
		}
	}
}

// WatchCall returns the watch for an op, or nil for one that only makes views, whatever they hold.
func WatchCall(c *core.Call) *Watch {
	inPlace := c.Op.WritesSelf()
	if c.Op.View != nil || c.Op.Shares && !inPlace && !c.Op.Converts {
		return nil
	}
	w := &Watch{}
	c.EachTensor(func(arg, item int, t *core.Tensor) {
		name := c.Op.Params[arg].Name
		if _, isList := c.Args[arg].([]*core.Tensor); isList {
			name = fmt.Sprintf("%s[%d]", name, item)
		}
		w.Add(name, t, inPlace && t.SharesWith(c.Self()))
	})
	w.excuseNumbers(c.Args)
	return w
}

// AddToSection notes those inputs of an op that come from outside the section that w is for.
func (w *Watch) AddToSection(c *core.Call) {
	c.EachTensor(func(_, _ int, t *core.Tensor) {
		if t.Store.Value.Launched() {
			w.count("a tensor", t)
		}
	})
	w.excuseNumbers(c.Args)
}

// CheckSection is given the storages that a section has written, once the device has done that.
func (w *Watch) CheckSection(ctx *core.Context, written []*core.Storage) {
	for _, store := range written {
		if store.Value == nil {
			continue
		}
		t := ctx.Whole(store)
		site, s := store.Value.Site(), nonFinite(t)
		w.record(site, t, &s)
		if w.nans+w.infinities == 0 && s.nans+s.infinities > 0 {
			fault.Fail("its update made %d NaN and %d Inf in %v from finite inputs", s.nans, s.infinities, store.Type)
		}
	}
}

// WarnOfSection says so if an input of the section already had a NaN.
func (w *Watch) WarnOfSection(ctx *core.Context, warn Warner) {
	w.warnOfInput(ctx, fmt.Sprintf("%v: %s", ctx.At, ctx.Label), warn)
}

// Check is given an op's results, once the device has computed them. A NaN that comes from infinite
// inputs is only a warning, since a row that is all masked makes one, and the program may go on to mend it.
// So is one that an input already has, unless this is the op that mends it.
func (w *Watch) Check(ctx *core.Context, site *event.Site, results []*core.Tensor, warn Warner) {
	op := "aten." + site.Op
	if site.Backward {
		op += ", in this line's gradient,"
	}
	mends := true
	for _, t := range results {
		if t == nil {
			continue
		}
		s := nonFinite(t)
		w.record(site, t, &s)
		mends = mends && s.nans == 0 && (len(results) > 1 || dtype.Differentiable(t.DType))
		switch {
		case w.nans > 0:
		case w.infinities == 0 && s.nans+s.infinities > 0:
			fault.Fail("%s made %d NaN and %d Inf in %v from finite inputs%s", op, s.nans, s.infinities, t.Type, table(w.inputs...))
		case s.nans > 0:
			message := fmt.Sprintf("%v: %s made %d NaN in %v from infinite inputs%s", site.At, op, s.nans, t.Type, table(w.inputs...))
			if infinity := cmp.Or(sight(t, &s, origin.NaN).origin.Infinity, w.sources.Infinity()); infinity != nil && infinity.Kind != origin.Unknown {
				message += "\n  " + infinity.Sentence("The infinity")
			}
			warn(message, site.At.String(), topicOf(ctx, site))
		}
	}
	if !mends && !expectsNaN(site.Op) {
		w.warnOfInput(ctx, fmt.Sprintf("%v: %s", site.At, op), warn)
	}
}

// table describes each input on a new line.
func table(inputs ...input) string {
	const most = 8
	var text strings.Builder
	out := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, in := range inputs[:min(len(inputs), most)] {
		if in.measured == nil {
			in.measured = new(measure(in.t))
		}
		fmt.Fprintf(out, "\n  %s\t%v\t%v", in.name, in.Type, in.measured)
	}
	_ = out.Flush()
	if len(inputs) > most {
		fmt.Fprintf(&text, "\n  and %d more", len(inputs)-most)
	}
	return text.String()
}

// diagnose has Debug mode call f with t if a check of the open unit fails. That is only for
// a tensor that has its values already, and that outlasts the unit.
func diagnose(t *core.Tensor, f func(t *core.Tensor)) {
	ctx := t.Context()
	if !ctx.Debugging() || !t.Store.Value.Launched() {
		return
	}
	typ, store, views := t.Type, t.Store, t.Views
	ctx.Unit.Diagnoses = append(ctx.Unit.Diagnoses, func() {
		if store.Value != nil {
			f(ctx.NewTensor(typ, store, views))
		}
	})
}

// DiagnoseIndices has a failed check name the first index that is not in [lo, size), nor allowed.
func DiagnoseIndices(name string, index *core.Tensor, lo, size int, allowed []int) {
	diagnose(index, func(index *core.Tensor) {
		bad, at, seen := int64(0), -1, 0
		scan(index, func(part []int64) {
			for i, n := range part {
				if at < 0 && (n < int64(lo) || n >= int64(size)) && !slices.Contains(allowed, int(n)) {
					bad, at = n, seen+i
				}
			}
			seen += len(part)
		})
		if at >= 0 {
			described := table(input{name: name, Type: index.Type, t: index})
			fault.Fail("element %d of %s is %d, which is out of bounds for size %d%s", at, name, bad, size, described)
		}
	})
}

// DiagnoseDivisor has a failed check describe an integer divisor that holds a zero.
func DiagnoseDivisor(name string, divisor *core.Tensor) {
	diagnose(divisor, func(divisor *core.Tensor) {
		if measure(divisor).zeros > 0 {
			fault.Fail("integer division by zero%s", table(input{name: name, Type: divisor.Type, t: divisor}))
		}
	})
}
