// Package ops is the op table: one entry for each ATen overload, in the file of its family.
//
// An entry gives its result in one of three ways. A lowering records primitives, and has a formula for
// each gradient. A view says which elements its result shares, and has formulas too. A composition calls
// other ops, whose gradients then serve. All are written in the methods of Tensor, which package core
// explains. No entry knows of backends, modes or the lock.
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
	for _, o := range t.byName {
		assignPolicies(o)
	}
	return t
})

// Load builds the table, if that has not been done. Its first use would do so otherwise.
func Load() { load() }

func (t *table) add(family string, o Op) *Op {
	o.Parse()
	if o.Mutates && !slices.ContainsFunc(o.Grads, func(f Formula) bool { return f.Of == "self" }) {
		o.Grads = append(slices.Clip(o.Grads), wrt("self", "", zeroGrad))
	}
	if t.byName[o.Name] != nil {
		panic("two ops are named " + o.Name)
	}
	t.byName[o.Name], t.familyOf[o.Name] = &o, family
	return &o
}

// inPlaceForm returns the overload with a trailing underscore. A lowering stays as it is, and its
// result is written to self. An op that only makes views has the caller's handle refer to the result.
// Any other composition computes its result, and copies that to self. Autocast leaves all of them alone.
func inPlaceForm(pure *Op) Op {
	o := *pure
	end := strings.IndexAny(o.Schema, ".(")
	o.Schema = o.Schema[:end] + "_" + o.Schema[end:]
	o.Autocast, o.AutocastFor = 0, nil
	if o.Compose == nil || o.Shares {
		o.Rebinds = o.Compose != nil || o.View != nil
		return o
	}
	o.Shares, o.Recompute = true, false
	o.Compose = func(c *Call) Tensor {
		self, args := c.Self(), slices.Clone(c.Args)
		for i, arg := range args {
			if t, ok := arg.(Tensor); ok && t.SharesWith(self) && autograd.NeedsGrad(c) {
				args[i] = t.Clone() // which a formula may save
			}
		}
		before := c.Context().NewCall(c.Device, core.Arguments{Op: pure, Args: args})
		return self.Assign(autograd.Compose(before)[0])
	}
	return o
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
	overloads := slices.DeleteFunc(names(), func(known string) bool { return known != base && !strings.HasPrefix(known, base+".") })
	hint := typo.Hint(short, names())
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

func names() []string { return slices.DeleteFunc(slices.Sorted(maps.Keys(load().byName)), isPrivate) }

// Overload describes an op, for the manual and the tests.
type Overload struct{ Family, Schema string }

// Overloads lists every op that users have, by family and then by name.
func Overloads() (all []Overload) {
	sorted := names()
	for _, f := range families {
		for _, name := range sorted {
			if load().familyOf[name] == f.name {
				all = append(all, Overload{Family: f.name, Schema: Named(name).Schema})
			}
		}
	}
	return all
}
