// Package recompute is Checkpoint: a function that saves only its input, and runs again for its gradient.
//
// By then a variable that the function reads may have changed. Two things keep the gradient right.
// The second run's ops are given the first run's numbers and captured tensors: see log.go. And
// whatever that cannot mend is an error: see digest.go.
package recompute

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/record"
)

// A run is one run of a checkpointed function. It implements dispatch.Observer.
type run struct {
	l *dispatch.Locked
	// number is greater than that of any earlier run, and input is what the function is given, while it runs.
	number int
	input  *core.Tensor
	// log has the first run's ops. A second run uses up its copy.
	log      []loggedOp
	isRepeat bool
	// call is about the user's call that is running.
	call derivation

	policy Policy
	// names has all that the first run has given to tensors, and namings those that it has kept. A second run uses up its copy.
	names   map[string]bool
	namings []naming
	// adopted has the kept storages that a second run has put in the place of its own.
	adopted map[*core.Storage]bool
}

// counter numbers a runtime's runs, and the storages that come to them from outside.
type counter int

func next(l *dispatch.Locked) int {
	count := dispatch.Local[counter](l)
	*count++
	return int(*count)
}

// Checkpoint returns f(x). It saves only x for the gradient, which calls f again.
func Checkpoint(f func(*dispatch.Handle) *dispatch.Handle, x *dispatch.Handle) *dispatch.Handle {
	return Policy{}.Checkpoint(f, x)
}

// Checkpoint is the function of that name, and also keeps the tensors that the policy names.
func (p Policy) Checkpoint(f func(*dispatch.Handle) *dispatch.Handle, x *dispatch.Handle) (y *dispatch.Handle) {
	const op = "Checkpoint"
	var first *run
	var region *autograd.Region
	dispatch.With(op, func(l *dispatch.Locked) {
		t := l.Tensor(x)
		p.check()
		if l.NoGrad {
			return
		}
		l.Note(record.BeginCheckpoint, x)
		around := l.Thread()
		first = &run{l: l, number: next(l), input: t, policy: Policy{Save: slices.Clone(p.Save), Offload: slices.Clone(p.Offload)}}
		region = autograd.NewRegion(&l.Context, []*core.Tensor{first.savedInput()}, first, func(inputs []*core.Tensor) {
			in := l.Borrow(inputs[0].Retain())
			again := l.Resumed(around)
			again.Deferred = again.Deferred || !p.isEmpty()
			l.RunUser(again, func() {
				f(in).Lent()
				in.Lent()
			})
		})
		if !p.isEmpty() {
			l.CannotReplay("it checkpoints with a policy")
			first.names = map[string]bool{}
			region.ExpectValues()
		}
		if outer, nested := autograd.VerifierOf(&l.Context).(*run); nested {
			outer.call.end(nil) // since the outer function has just saved x
		}
	})
	if region == nil {
		return f(x)
	}
	defer dispatch.With(op, func(l *dispatch.Locked) {
		l.Note(record.EndCheckpoint)
		first.input, first.call = nil, derivation{}
		region.Close()
	})
	dispatch.Within(op, func(_ *dispatch.Locked, t *dispatch.Thread) { t.Region = region }, func() { y = f(x) })
	if !p.isEmpty() {
		dispatch.With(op, func(*dispatch.Locked) { first.warnOfUnusedNames() })
	}
	return y
}

// savedInput returns the input, or a copy of it on the host if the policy says so.
func (r *run) savedInput() *core.Tensor {
	if !slices.Contains(r.policy.Offload, Input) {
		return r.input
	}
	r.digestOf(r.input) // which gives it the lineage that the copy must share
	saved := r.input.Offloaded()
	autograd.SetNode(saved, autograd.NodeOf(r.input))
	return saved
}

func (r *run) Repeat(input *core.Tensor) autograd.Verifier {
	return &run{l: r.l, number: next(r.l), input: input, log: r.log, isRepeat: true, policy: r.policy, namings: r.namings, adopted: map[*core.Storage]bool{}}
}

// Done lets go of the captured tensors.
func (r *run) Done() {
	log := r.log
	r.log = nil
	for _, logged := range log {
		for _, t := range logged.captured() {
			t.Release()
		}
	}
}
