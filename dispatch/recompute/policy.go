package recompute

// A policy keeps some of a checkpointed function's tensors, which the function names. The second run launches
// nothing until it ends, in any mode. By then each kept tensor has replaced the one that was recorded again,
// so the work that led only to those is never done.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/typo"
)

// Input is the name of a checkpointed function's argument.
const Input = "input"

// Policy lists the names of the tensors that are kept in HBM, and of those that are kept on the host.
type Policy struct{ Save, Offload []string }

func (p Policy) isEmpty() bool { return len(p.Save)+len(p.Offload) == 0 }

func (p Policy) check() {
	for _, name := range p.Save {
		if slices.Contains(p.Offload, name) {
			fault.Fail("the policy both saves and offloads %q; choose one", name)
		}
	}
}

// A naming is a tensor that the first run has kept, and its place in the region.
type naming struct {
	name  string
	place int
}

// Name returns a new handle to x. Inside a checkpointed function, it does with x what the policy says of that name.
func Name(name string, x *dispatch.Handle) (same *dispatch.Handle) {
	dispatch.With("Named", func(l *dispatch.Locked) {
		l.Note(record.Share, x)
		t := l.Tensor(x)
		if r, inside := autograd.VerifierOf(&l.Context).(*run); inside && !r.policy.isEmpty() {
			r.name(name, t)
		}
		same = l.NewHandle(t)
	})
	return same
}

func (r *run) name(name string, t *core.Tensor) {
	if !r.isRepeat {
		r.names[name] = true
	}
	onHost := slices.Contains(r.policy.Offload, name)
	if !onHost && !slices.Contains(r.policy.Save, name) || !r.hasMade(t.Store) {
		return
	}
	region := autograd.CheckpointOf(&r.l.Context)
	if !r.isRepeat {
		r.keep(region, name, t, onHost)
		return
	}
	if len(r.namings) == 0 || r.namings[0].name != name {
		fault.Fail("the checkpointed function named other tensors when it ran again for the gradient; it must do the same each time")
	}
	place := r.namings[0].place
	r.namings = r.namings[1:]
	if region.Adopt(t, place) {
		r.adopted[t.Store] = true
	}
}

func (r *run) keep(region *autograd.Region, name string, t *core.Tensor, onHost bool) {
	outer, nested := region.Outer().(*run)
	if nested {
		outer.BeginCall()
		outer.Reads(t)
	}
	r.namings = append(r.namings, naming{name: name, place: region.KeepValue(t, onHost)})
	if nested {
		outer.call.end(nil) // since the outer function has just saved t
	}
}

// hasMade reports whether a storage is the run's own, or stands for one that is.
func (r *run) hasMade(s *core.Storage) bool { return s.Lineage.Run >= r.number || r.adopted[s] }

// warnOfUnusedNames is no error, since the blocks of one model may differ in what they have.
func (r *run) warnOfUnusedNames() {
	known := append(slices.Sorted(maps.Keys(r.names)), Input)
	for _, name := range slices.Concat(r.policy.Save, r.policy.Offload) {
		if !slices.Contains(known, name) {
			r.l.WarnOnce(fmt.Sprint("policy ", name, r.l.At), "%v", fault.New(r.l.At, "Checkpoint", fmt.Sprintf(
				"the policy keeps %q, but the function has no tensor of that name, only %s%s", name, strings.Join(known, ", "), typo.Hint(name, known))))
		}
	}
}
