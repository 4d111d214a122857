package dist

// This file spreads a whole model, by the names of a mesh's axes. layout.go says where its tensors go, and
// activations.go where its activations do.

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const dataAxis, fsdpAxis, expertAxis, contextAxis, tensorAxis = "data", "fsdp", "expert", "context", "tp"

// Roles returns the names of the axes that [Mesh.Spread] knows, from the one that exchanges least to the busiest.
// That is the best order for a mesh.
func Roles() []string { return []string{dataAxis, fsdpAxis, expertAxis, contextAxis, tensorAxis} }

// role returns the place of the axis that has a name, or -1 if there is none or it has one device.
func role(m *ir.Mesh, name string) int {
	return slices.IndexFunc(m.Axes, func(a ir.Axis) bool { return a.Name == name && a.Size > 1 })
}

// withRoles returns the mesh, if each of its axes has one.
func (m *Mesh) withRoles(op string) *ir.Mesh {
	for _, a := range m.checked(op).Axes {
		if !slices.Contains(Roles(), a.Name) {
			dispatch.Fail(op, "%v has the axis %q, and each must be one of %s%s", m, a.Name, strings.Join(Roles(), ", "), typo.Hint(a.Name, Roles()))
		}
	}
	return m.inner
}

// SpreadOptions are for [Mesh.Spread].
type SpreadOptions struct {
	// KeepGathered has a weight that the forward pass has gathered stay so until the backward pass has used it.
	// That saves an all-gather, and takes room for all the gathered weights. It leaves out lm_head.
	KeepGathered bool
	// ExpertCapacity is the Capacity of each [nn.Experts], on a mesh with an expert axis. With 0 there is room
	// for any choices. A number such as 2 takes far less memory, and a step whose choices do not fit it is an error.
	ExpertCapacity float64
}

func oneOf(op string, options []SpreadOptions) SpreadOptions {
	if len(options) > 1 {
		dispatch.Fail(op, "it takes at most one set of options")
	}
	o := cmp.Or(options...)
	if o.ExpertCapacity != 0 && !(o.ExpertCapacity >= 1) {
		dispatch.Fail(op, "ExpertCapacity must be at least 1, which is room for an even share, not %v", o.ExpertCapacity)
	}
	return o
}

// Spread shares a model among the mesh's devices, in place. The name of each axis says how:
//
//   - "data" splits the batch, and replicates the weights.
//   - "fsdp" splits the batch, and the weights, which are gathered for each use.
//   - "expert" is "fsdp", except that each device keeps some of a mixture's experts, and tokens go to them.
//   - "context" is "fsdp", except that it splits each sequence. Attention gathers the keys and values.
//   - "tp" splits each layer by heads, hidden features or vocabulary, and what passes between layers by sequence.
//
// Call it before making the optimiser, whose state then lies as the weights do, and feed the model with [Mesh.Batch].
// A model that is too large for one chip is built on "cpu", with [tensor.OnDevice]. Calling it again moves only what is new.
func (m *Mesh) Spread(model any, options ...SpreadOptions) {
	const op = "Spread"
	o := oneOf(op, options)
	layout := m.layout(op, model, o)
	for _, w := range m.weights(op, model) {
		sharding.Place(op, handle(w.Tensor), layout.byName[w.names[0]])
	}
	layout.warnOfReplicas()
	walk.Implementers(model, func(_ string, part nn.Module) {
		if experts, ok := part.(*nn.Experts); ok && role(m.inner, expertAxis) >= 0 {
			experts.Capacity = o.ExpertCapacity
		}
		placeActivations(op, m.inner, part)
	})
}

// batchSharding splits the first dimension along the axes that have sequences of their own.
func (m *Mesh) batchSharding(op string) *ir.Sharding {
	s := m.withRoles(op).Replicate()
	for _, name := range []string{dataAxis, fsdpAxis, expertAxis} {
		if a := role(m.inner, name); a >= 0 {
			s = s.With(a, 0, false)
		}
	}
	return s
}

// BatchWays returns how many parts [Mesh.Batch] makes: the product of the axes "data", "fsdp" and "expert".
func (m *Mesh) BatchWays() int { return m.batchSharding("BatchWays").Ways(0) }

// Batch returns a copy of a whole batch, from any device, that is placed for a model that [Mesh.Spread] has shared.
// It splits the first dimension, which must be a multiple of [Mesh.BatchWays]. A gradient flows back.
func (m *Mesh) Batch(x *tensor.Tensor) *tensor.Tensor {
	const op = "Batch"
	s, t := m.batchSharding(op), handle(x).Type(op)
	if ways := s.Ways(0); ways > 1 && (len(t.Dims) == 0 || t.Dims[0]%ways != 0) {
		dispatch.Fail(op, "%v splits a batch %d ways, so the first size must be a multiple of that, and this is %v", m, ways, t)
	}
	return (*tensor.Tensor)(sharding.Distribute(op, handle(x), s))
}
