package dispatch

// The first run of a checkpointed function logs what each op is given from outside: Go values, and
// tensors that the function has not made. The second run's ops get those in place of their own, for
// as long as the two runs do the same ops on what they have made. So a variable that has been
// reassigned meanwhile, such as a loop's layer, mask or scale, does not change the gradient.

import (
	"hash/maphash"
	"maps"
	"slices"
)

// A loggedOp is one op of the first run.
type loggedOp struct {
	// outline is a digest of the op, the arrangement of its arguments, and the tensors among them that the function has made.
	outline uint64
	// leaves has each argument, or each item of one. A captured tensor is a *tensor, with a reference,
	// the function's input is theInput, and one that the function has made is madeInside.
	leaves []any
}

type (
	theInput   struct{}
	madeInside struct{}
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
	case []*Handle:
		items := slices.Clone(arg)
		for i, item := range arg {
			items[i], _ = f(item).(*Handle)
		}
		return items
	case Keywords:
		items := Keywords{}
		for _, name := range slices.Sorted(maps.Keys(arg)) {
			f(keyword(name))
			items[name] = mapLeaves(arg[name], f)
		}
		return items
	}
	return f(arg)
}

type keyword string

// isOwn reports whether a run has made t, or t is a view of its input.
func (r *region) isOwn(t *tensor) bool {
	return t.store.lineage.run >= r.run || t.store == r.given.store
}

// describe returns an op as the log would have it, without taking references.
func (r *region) describe(o *op, args []any) loggedOp {
	logged := loggedOp{outline: maphash.String(digestSeed, o.name)}
	mapLeaves(args, func(leaf any) any {
		kept, part := leaf, uint64(0)
		switch leaf := leaf.(type) {
		case *Handle:
			switch {
			case leaf == nil || leaf.t == nil:
			case leaf.t == r.given:
				kept = theInput{}
			case r.isOwn(leaf.t):
				kept, part = madeInside{}, leaf.t.digest()
			default:
				kept = leaf.t
			}
		case keyword:
			part = maphash.String(digestSeed, string(leaf))
		case []int:
			kept = slices.Clone(leaf)
		case []float64:
			kept = slices.Clone(leaf)
		case []bool:
			kept = slices.Clone(leaf)
		}
		logged.outline, logged.leaves = mix(logged.outline, part), append(logged.leaves, kept)
		return leaf
	})
	return logged
}

// repeatable returns the arguments that an op of the user's is to run with.
func (rt *runtime) repeatable(o *op, args []any) []any {
	r := rt.region.checkpoint()
	if r == nil {
		return args
	}
	now := r.describe(o, args)
	switch {
	case r.repeats == nil:
		now.eachCaptured(func(t *tensor) { t.retain() })
		r.log = append(r.log, now)
	case len(r.log) > 0:
		first := r.log[0]
		r.log = r.log[1:]
		if first.outline == now.outline && !o.Rebinds {
			args, now = first.substitute(r, args), first
		}
	}
	values := []any{o.name}
	for _, leaf := range now.leaves {
		switch leaf.(type) {
		case *tensor, theInput:
			leaf = madeInside{} // for the digest, every tensor is an operand
		}
		values = append(values, leaf)
	}
	rt.noteArguments(values...)
	return args
}

func (l loggedOp) substitute(r *region, args []any) []any {
	// Any trace has met these tensors in the first run, so they are no new captures.
	lend := func(t *tensor) *Handle { return &Handle{t: t, refs: 1, traced: t.rt.tracer.ident()} }
	leaves := l.leaves
	return mapLeaves(args, func(given any) any {
		logged := leaves[0]
		leaves = leaves[1:]
		switch logged := logged.(type) {
		case madeInside:
			return given
		case theInput:
			return lend(r.given)
		case *tensor:
			return lend(logged)
		}
		return logged
	}).([]any)
}

func (l loggedOp) eachCaptured(f func(*tensor)) {
	for _, leaf := range l.leaves {
		if t, captured := leaf.(*tensor); captured {
			f(t)
		}
	}
}

// dropLog lets go of the captured tensors, once the function will not run again.
func (r *region) dropLog() {
	if r.unmet > 0 || r.running {
		return
	}
	log := r.log
	r.log = nil
	for _, logged := range log {
		logged.eachCaptured((*tensor).release)
	}
}
