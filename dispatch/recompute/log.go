package recompute

// The first run of a checkpointed function logs what each op is given from outside: Go values, and
// tensors that the function has not made. The second run's ops get those in place of their own, for
// as long as the two runs do the same ops on what they have made. So a variable that has been
// reassigned meanwhile, such as a loop's layer, mask or scale, does not change the gradient.

import (
	"hash/maphash"
	"maps"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
)

// A loggedOp is one op of the first run.
type loggedOp struct {
	// outline is a digest of the op, the arrangement of its arguments, and the tensors among them that the function has made.
	outline uint64
	// leaves has each argument, or each item of one. A captured tensor is a *core.Tensor, with a reference.
	// The function's input is theInput, and a tensor that the function has made is madeInside.
	leaves []any
}

type (
	theInput   struct{}
	madeInside struct{}
	keyword    string
)

// mapLeaves returns a copy of an argument in which each item, in a fixed order, is what f makes of it.
func mapLeaves(arg any, f func(leaf any) any) any {
	switch arg := arg.(type) {
	case []any:
		items := slices.Clone(arg)
		for i, item := range arg {
			items[i] = mapLeaves(item, f)
		}
		return items
	case []*dispatch.Handle:
		items := slices.Clone(arg)
		for i, item := range arg {
			items[i], _ = f(item).(*dispatch.Handle)
		}
		return items
	case core.Keywords:
		items := core.Keywords{}
		for _, name := range slices.Sorted(maps.Keys(arg)) {
			f(keyword(name))
			items[name] = mapLeaves(arg[name], f)
		}
		return items
	}
	return f(arg)
}

// describe returns an op as the log would have it, without taking references.
func (r *run) describe(o *core.Op, args []any) loggedOp {
	logged := loggedOp{outline: maphash.String(digestSeed, o.Name)}
	mapLeaves(args, func(leaf any) any {
		kept, part := r.describeLeaf(leaf)
		logged.outline = mix(logged.outline, part)
		logged.leaves = append(logged.leaves, kept)
		return leaf
	})
	return logged
}

// describeLeaf returns what the log keeps of one item, and its part in the outline.
func (r *run) describeLeaf(leaf any) (kept any, part uint64) {
	switch leaf := leaf.(type) {
	case *dispatch.Handle:
		switch t := r.l.Live(leaf); {
		case t == nil:
		case t == r.input:
			return theInput{}, 0
		case r.hasMade(t.Store) || t.SharesWith(r.input):
			return madeInside{}, r.digestOf(t)
		default:
			return t, 0
		}
	case keyword:
		return leaf, maphash.String(digestSeed, string(leaf))
	case []int:
		return slices.Clone(leaf), 0
	case []float64:
		return slices.Clone(leaf), 0
	case []bool:
		return slices.Clone(leaf), 0
	}
	return leaf, 0
}

func (r *run) Arguments(o *core.Op, args []any) []any {
	now := r.describe(o, args)
	switch {
	case !r.isRepeat:
		for _, t := range now.captured() {
			t.Retain()
		}
		r.log = append(r.log, now)
	case len(r.log) > 0:
		first := r.log[0]
		r.log = r.log[1:]
		if first.outline == now.outline && !o.Rebinds {
			args, now = r.substitute(first, args), first
		}
	}
	values := []any{o.Name}
	for _, leaf := range now.leaves {
		switch leaf.(type) {
		case *core.Tensor, theInput:
			leaf = madeInside{} // for the digest, every tensor is an operand
		}
		values = append(values, leaf)
	}
	r.DependsOn(values...)
	return args
}

// substitute gives an op what it had in the first run. Any trace has met those tensors then, so
// they come in handles of its own, and are no new captures.
func (r *run) substitute(first loggedOp, args []any) []any {
	leaves := first.leaves
	return mapLeaves(args, func(given any) any {
		logged := leaves[0]
		leaves = leaves[1:]
		switch logged := logged.(type) {
		case madeInside:
			return given
		case theInput:
			return r.l.Borrow(r.input)
		case *core.Tensor:
			return r.l.Borrow(logged)
		}
		return logged
	}).([]any)
}

func (o loggedOp) captured() (tensors []*core.Tensor) {
	for _, leaf := range o.leaves {
		if t, ok := leaf.(*core.Tensor); ok {
			tensors = append(tensors, t)
		}
	}
	return tensors
}
