// Package ops is the op table: one entry for each ATen overload, in the file of its family.
//
// An entry gives its result in one of three ways. A lowering records primitives, and has a formula for
// each gradient. A view says which elements its result shares, and has formulas too. A composition calls
// other ops, whose gradients then serve. All are written in the methods of Tensor, which package core
// explains. No entry knows of backends, modes or the lock.
//
// To add an op, add its entry to the list that its family's function returns. An elementwise op is best
// written as a unary, a binary or a ternary, which pointwise.go defines. If other families are to call it,
// give it a method in package core. A new family also needs a row in families.
package ops

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/internal/typo"
)

// These are the types that every entry is written in.
type (
	Op      = core.Op
	Tensor  = *core.Tensor
	Call    = core.Call
	Formula = core.Formula
	Saved   = core.Saved
)

// A family is a group of related ops.
type family struct {
	// name is its heading in the manual.
	name string
	ops  func() []Op
}

var families = []family{
	{name: "Functions of one element", ops: unaryOps},
	{name: "Arithmetic", ops: arithmeticOps},
	{name: "Comparison and logic", ops: comparisonOps},
	{name: "Complex numbers", ops: complexOps},
	{name: "Activations", ops: activationOps},
	{name: "Softmax", ops: softmaxOps},
	{name: "Reductions", ops: reductionOps},
	{name: "Statistics and norms", ops: statisticOps},
	{name: "Scans", ops: scanOps},
	{name: "Sorting and counting", ops: sortOps},
	{name: "Matrix products", ops: matmulOps},
	{name: "Mixtures of experts", ops: func() []Op { return slices.Concat(groupedOps(), routingOps(), exchangeOps(), shardOps()) }},
	{name: "Contractions", ops: einsumOps},
	{name: "Distances", ops: distanceOps},
	{name: "Convolution", ops: convolutionOps},
	{name: "Pooling", ops: poolOps},
	{name: "Upsampling", ops: upsampleOps},
	{name: "Grid sampling", ops: gridOps},
	{name: "Normalisation", ops: normOps},
	{name: "Attention", ops: attentionOps},
	{name: "Recurrent layers", ops: recurrentOps},
	{name: "Losses", ops: lossOps},
	{name: "Views", ops: viewOps},
	{name: "Reshaping and splitting", ops: reshapeOps},
	{name: "Strided views", ops: stridedOps},
	{name: "Joining and rearranging", ops: arrangeOps},
	{name: "Padding", ops: padOps},
	{name: "Gather and scatter", ops: indexOps},
	{name: "Advanced indexing", ops: advancedOps},
	{name: "Embedding", ops: embeddingOps},
	{name: "Fourier transforms", ops: fourierOps},
	{name: "Signals", ops: signalOps},
	{name: "Copies and conversions", ops: copyOps},
	{name: "Creation", ops: creationOps},
	{name: "Random numbers", ops: randomOps},
}

type table struct {
	byName map[string]*Op
	// familyOf gives the heading of each name.
	familyOf map[string]string
}

// load builds the table once. It never changes after that, so every runtime shares it.
var load = sync.OnceValue(func() *table {
	t := &table{byName: map[string]*Op{}, familyOf: map[string]string{}}
	for _, f := range families {
		for _, o := range f.ops() {
			pure := t.add(f.name, o)
			for alias := range strings.FieldsSeq(o.Aliases) {
				t.add(f.name, renamed(o, alias))
			}
			if o.InPlace {
				t.add(f.name, inPlaceForm(pure))
			}
		}
	}
	return t
})

// Load builds the table, if that has not been done. Its first use would do so otherwise.
func Load() { load() }

// add parses an entry, and puts it in the table under a family's heading.
func (t *table) add(heading string, o Op) *Op {
	o.Parse()
	hasSelfGrad := slices.ContainsFunc(o.Grads, func(f Formula) bool { return f.Of == "self" })
	if o.Mutates && !hasSelfGrad { // The op overwrites self, so no gradient may reach self's old values.
		o.Grads = append(slices.Clip(o.Grads), wrt("self", "", zeroGrad))
	}
	if t.byName[o.Name] != nil {
		panic("two ops are named " + o.Name)
	}
	t.byName[o.Name] = &o
	t.familyOf[o.Name] = heading
	return &o
}

// inPlaceForm returns the overload with a trailing underscore. Autocast leaves it alone.
func inPlaceForm(pure *Op) Op {
	o := *pure
	nameEnd := strings.IndexAny(o.Schema, ".(")
	o.Schema = o.Schema[:nameEnd] + "_" + o.Schema[nameEnd:]
	o.Autocast, o.AutocastFor = 0, nil
	switch {
	case o.View != nil || (o.Compose != nil && o.Shares):
		// An op that only makes views has the caller's handle refer to the result.
		o.Rebinds = true
	case o.Compose != nil:
		o.Shares, o.Recompute = true, false
		o.Compose = func(c *Call) Tensor { return composeInPlace(c, pure) }
	}
	// A lowering needs no change. Its new name has the result written to self.
	return o
}

// composeInPlace runs a composition, and copies its result to self.
func composeInPlace(c *Call, pure *Op) Tensor {
	self, args := c.Self(), slices.Clone(c.Args)
	for i, arg := range args {
		// A formula may save an argument, so one that is about to be overwritten is passed as a copy.
		if t, ok := arg.(Tensor); ok && t.SharesWith(self) && autograd.NeedsGrad(c) {
			args[i] = t.Clone()
		}
	}
	pureCall := c.Context().NewCall(c.Device, core.Arguments{Op: pure, Args: args})
	return self.Assign(autograd.Compose(pureCall)[0])
}

// Named returns the entry that has exactly this name, or nil.
func Named(name string) *Op { return load().byName[name] }

// Lookup takes a name as PyTorch prints it: "aten.add.Tensor", "aten::relu" or "relu.default".
// It ends the running call if users have no such op.
func Lookup(name string) *Op {
	short := strings.TrimSuffix(name, ".default")
	for _, prefix := range []string{"torch.ops.", "aten.", "aten::"} {
		short = strings.TrimPrefix(short, prefix)
	}
	if o := Named(short); o != nil && !isPrivate(short) {
		return o
	}
	base, _, _ := strings.Cut(short, ".")
	isOtherOp := func(known string) bool { return known != base && !strings.HasPrefix(known, base+".") }
	overloads := slices.DeleteFunc(publicNames(), isOtherOp)
	hint := typo.Hint(short, publicNames())
	if len(overloads) > 0 {
		hint = fmt.Sprintf("; there is aten.%s", strings.Join(overloads, ", aten."))
	}
	fault.Fail("unknown op %q%s", name, hint)
	return nil
}

// Knows reports whether users have an op, by a name such as "aten.add.Tensor" or "aten.relu".
func Knows(name string) bool {
	short, isATen := strings.CutPrefix(name, "aten.")
	return isATen && Named(short) != nil && !isPrivate(short)
}

func isPrivate(name string) bool { return strings.HasPrefix(name, core.Private) }

// publicNames returns the names that users can call, in order.
func publicNames() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(load().byName)), isPrivate)
}

// Overload describes an op, for the manual and the tests.
type Overload struct{ Family, Schema string }

// Overloads lists every op that users have, by family and then by name.
func Overloads() (all []Overload) {
	sorted := publicNames()
	for _, f := range families {
		for _, name := range sorted {
			if load().familyOf[name] == f.name {
				all = append(all, Overload{Family: f.name, Schema: Named(name).Schema})
			}
		}
	}
	return all
}
