package dispatch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/gotpu/gotpu/internal/ir"
)

// A watch is what Debug mode knows of a unit's inputs.
type watch struct {
	rt               *runtime
	inputs           []watched
	nans, infinities int
}

type watched struct {
	name string
	ir.Type
	t *tensor
	// before stands in for a tensor that the unit may overwrite or free.
	before *statistics
}

func (w *watch) add(name string, t *tensor, fleeting bool) {
	nans, infinities := nonFinite(t)
	in := watched{name: name, Type: t.Type, t: t}
	if fleeting {
		in.t, in.before = nil, new(measure(t))
	}
	w.inputs, w.nans, w.infinities = append(w.inputs, in), w.nans+nans, w.infinities+infinities
}

// addNumbers notes an infinity that the user has asked for.
func (w *watch) addNumbers(args []any) {
	for _, arg := range args {
		if n, ok := arg.(number); ok && n.real+n.imag-(n.real+n.imag) != 0 {
			w.nans++
		}
	}
}

// watchUnit returns the watch for an op. One in an atomic section is not launched alone, so it
// has none of its own, and the section's counts the inputs that come from outside.
func (c *call) watchUnit() *watch {
	if !c.rt.inAtomicSection() {
		return c.watchArguments()
	}
	if w := c.rt.transaction.watch; w != nil {
		c.eachTensor(func(_, _ int, t *tensor) {
			if t.store.value.Launched() {
				nans, infinities := nonFinite(t)
				w.nans, w.infinities = w.nans+nans, w.infinities+infinities
			}
		})
		w.addNumbers(c.args)
	}
	return nil
}

// checkWritten is check for an atomic section.
func (w *watch) checkWritten(stores []*storage) {
	must(w.rt.engine.Drain()())
	for _, s := range stores {
		if s.value == nil || w.nans+w.infinities > 0 {
			continue
		}
		if nans, infinities := nonFinite(w.rt.newTensor(s.Type, s, nil)); nans+infinities > 0 {
			fail("its update made %d NaN and %d Inf in %v from finite inputs", nans, infinities, s.Type)
		}
	}
}

// watchArguments returns nil for an op that only makes views, whatever they hold.
func (c *call) watchArguments() *watch {
	base, _, _ := strings.Cut(c.op.name, ".")
	inPlace := strings.HasSuffix(base, "_")
	if c.op.Shares && !inPlace && base != "to" && base != "type_as" {
		return nil
	}
	w := &watch{rt: c.rt}
	c.eachTensor(func(arg, item int, t *tensor) {
		name := c.op.params[arg].name
		if _, isList := c.args[arg].([]*tensor); isList {
			name = fmt.Sprintf("%s[%d]", name, item)
		}
		w.add(name, t, inPlace && t.store == c.self().store)
	})
	w.addNumbers(c.args)
	return w
}

func (p *pass) watchGradient(nodes []*node) *watch {
	w := &watch{rt: p.rt}
	for _, n := range nodes {
		if g := p.pending[n]; g != nil {
			w.add("gradient", g, true)
		}
		for _, e := range n.edges {
			if sum := p.pending[e.to]; sum != nil {
				nans, infinities := nonFinite(sum)
				w.nans += nans + infinities
			}
		}
	}
	for _, s := range kept(nodes) {
		w.add(cmp.Or(s.name, "input"), s.restore(nodes[0].site), true)
	}
	return w
}

// check waits for the unit. If its inputs were finite, its results must be.
func (w *watch) check(u unit, results []*tensor) {
	must(w.rt.engine.Drain()())
	where := ""
	if u.site.Backward {
		where = ", in this line's gradient,"
	}
	for _, t := range results {
		if t == nil || w.nans > 0 {
			continue
		}
		switch nans, infinities := nonFinite(t); {
		case w.infinities == 0 && nans+infinities > 0:
			fail("aten.%s%s made %d NaN and %d Inf in %v from finite inputs%s", u.site.Op, where, nans, infinities, t.Type, w.table())
		case nans > 0: // as a row that is all masked does, which the program may go on to mend
			w.rt.warnOnce(u.site.At.String(), "%v: aten.%s%s made %d NaN in %v from infinite inputs%s", u.site.At, u.site.Op, where, nans, t.Type, w.table())
		}
	}
}

// table describes each input on a new line.
func (w *watch) table() string {
	const most = 8
	var text strings.Builder
	out := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, in := range w.inputs[:min(len(w.inputs), most)] {
		if in.before == nil {
			in.before = new(measure(in.t))
		}
		fmt.Fprintf(out, "\n  %s\t%v\t%v", in.name, in.Type, in.before)
	}
	_ = out.Flush()
	if len(w.inputs) > most {
		fmt.Fprintf(&text, "\n  and %d more", len(w.inputs)-most)
	}
	return text.String()
}

// findBadIndex fails, in Debug mode, at the first index that is not in [lo, size), nor allowed.
func (c *call) findBadIndex(name string, index *tensor, lo, size int, allowed []int) {
	if !c.rt.debugging() || !index.store.value.Launched() {
		return
	}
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
		w := watch{inputs: []watched{{name: name, Type: index.Type, t: index}}}
		fail("element %d of %s is %d, which is out of bounds for size %d%s", at, name, bad, size, w.table())
	}
}

// findZeroDivisor fails, in Debug mode, if an integer tensor holds a zero.
func (c *call) findZeroDivisor(name string, divisor *tensor) {
	if c.rt.debugging() && divisor.store.value.Launched() && measure(divisor).zeros > 0 {
		w := watch{inputs: []watched{{name: name, Type: divisor.Type, t: divisor}}}
		fail("integer division by zero%s", w.table())
	}
}
