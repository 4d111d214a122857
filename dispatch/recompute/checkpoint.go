// Package recompute is Checkpoint: a function that saves only its input, and runs again for its gradient.
//
// By then a variable that the function reads may have changed. Two things keep the gradient right.
// The second run's ops are given the first run's numbers and captured tensors: see log.go. And
// whatever that cannot mend is an error: see digest.go.
package recompute

import (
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
}

// counter numbers a runtime's runs, and the storages that come to them from outside.
type counter int

func next(l *dispatch.Locked) int {
	count := dispatch.Local[counter](l)
	*count++
	return int(*count)
}

// Checkpoint returns f(x). It saves only x for the gradient, which calls f again.
func Checkpoint(f func(*dispatch.Handle) *dispatch.Handle, x *dispatch.Handle) (y *dispatch.Handle) {
	const op = "Checkpoint"
	var first *run
	var region *autograd.Region
	dispatch.With(op, func(l *dispatch.Locked) {
		t := l.Tensor(x)
		if l.NoGrad {
			return
		}
		l.Note(record.BeginCheckpoint, x)
		around := l.Thread()
		first = &run{l: l, number: next(l), input: t}
		region = autograd.NewRegion(&l.Context, []*core.Tensor{t}, first, func(inputs []*core.Tensor) {
			in := l.Borrow(inputs[0].Retain())
			l.RunUser(l.Resumed(around), func() {
				f(in).Lent()
				in.Lent()
			})
		})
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
	return y
}

func (r *run) Repeat(input *core.Tensor) autograd.Verifier {
	return &run{l: r.l, number: next(r.l), input: input, log: r.log, isRepeat: true}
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
