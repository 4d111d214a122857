package dist

// Placements of weights alone would leave a transformer's activations whole along the axes "tp" and "context". Hooks on
// its layers split them, so the layers have no code for that. Each hook goes by the mesh that its tensor is on.

import (
	"reflect"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// placeActivations prepares one of a model's modules for a mesh.
func placeActivations(op string, mesh *ir.Mesh, part nn.Module) {
	if attention, ok := part.(*transformer.GroupedAttention); ok {
		attention.KVCopies = copiesOfHeads(attention, mesh)
	}
	if role(mesh, tensorAxis) < 0 && role(mesh, contextAxis) < 0 {
		return
	}
	decoder := func(tokens nn.Module) {
		addMoves(op, part, dealTokens, joinSequence)
		addMoves(op, tokens, nil, splitSequence)
	}
	block := func(attention, mlp nn.Module) {
		addMoves(op, attention, joinSequence, splitSequence)
		addMoves(op, mlp, joinSequence, splitSequence)
	}
	switch part := part.(type) {
	case *transformer.Decoder:
		decoder(part.Tokens)
	case *transformer.GPT2Decoder:
		decoder(part.Tokens)
	case *transformer.DecoderBlock:
		block(part.Attention, part.MLP)
	case *transformer.SandwichBlock:
		block(part.Attention, part.MLP)
	case *transformer.GPT2Block:
		block(part.Attention, part.MLP)
	}
}

// copiesOfHeads returns how often each key-value head must be repeated for the devices to have equal shares, or 0.
func copiesOfHeads(a *transformer.GroupedAttention, mesh *ir.Mesh) int {
	axis := role(mesh, tensorAxis)
	if axis < 0 || a.KVHeads < 1 || a.KVHeads%mesh.Axes[axis].Size == 0 {
		return 0
	}
	for heads := 2 * a.KVHeads; heads <= a.Heads; heads += a.KVHeads {
		if heads%mesh.Axes[axis].Size == 0 && a.Heads%heads == 0 {
			return heads / a.KVHeads
		}
	}
	return 0
}

// A move returns a copy of an activation with other placements, or nil if it needs none.
type move = func(x *dispatch.Handle) *dispatch.Handle

func addMoves(op string, m nn.Module, input, output move) {
	v := reflect.ValueOf(m)
	if v.Kind() != reflect.Pointer || v.IsNil() { // it can have no hooks, so the sharding rules decide
		return
	}
	name, _, _ := strings.Cut(v.Type().Elem().Name(), "[")
	dispatch.AddMoves(op, v.UnsafePointer(), name, input, output)
}

// movesOp is what errors and reports call the hooks' ops.
const movesOp = "Spread"

// sequences returns the shape and the sharding of a tensor, or nil unless it is on a mesh and has a rank.
func sequences(x *dispatch.Handle, rank int) ([]int, *ir.Sharding) {
	if x == nil || len(x.Type(movesOp).Dims) != rank {
		return nil, nil
	}
	return x.Type(movesOp).Dims, sharding.Of(movesOp, x)
}

func moved(x *dispatch.Handle, from, to *ir.Sharding) *dispatch.Handle {
	if from.Equal(to) {
		return nil
	}
	return sharding.Distribute(movesOp, x, to)
}

// dealt gives the tokens of each sequence to the devices along "context" in turn, so that
// causal attention is the same work for each (Brandon et al., 2023).
func dealt(dims []int, s *ir.Sharding) *ir.Sharding {
	a, length := role(s.Mesh, contextAxis), dims[1]
	if a < 0 || length <= 1 {
		return s
	}
	size := s.Mesh.Axes[a].Size
	if length%size != 0 {
		sharding.Warn(movesOp, "the %d devices along %q do not divide the length of a sequence, so each computes all of it; pad it to a multiple", size, contextAxis)
		return s
	}
	if to := s.With(a, 1, false).WithStripes(a, length/size); to.Fits(dims) {
		return to
	}
	return s
}

// dealTokens takes [batch, length].
func dealTokens(ids *dispatch.Handle) *dispatch.Handle {
	dims, s := sequences(ids, 2)
	if s == nil {
		return nil
	}
	return moved(ids, s, dealt(dims, s))
}

// splitSequence takes a layer's [batch, length, size], which is a partial sum along "tp". Each device gets the total
// for a part of the length. If the devices do not divide that, as in a step of generation, each gets all of it.
func splitSequence(x *dispatch.Handle) *dispatch.Handle {
	dims, s := sequences(x, 3)
	if s == nil {
		return nil
	}
	to := dealt(dims, s)
	if a := role(s.Mesh, tensorAxis); a >= 0 {
		if split := to.With(a, 1, false); dims[1]%split.Ways(1) == 0 && split.Fits(dims) {
			return moved(x, s, split)
		}
		to = to.With(a, ir.Replicated, false)
	}
	return moved(x, s, to)
}

// joinSequence gives each device along "tp" all of a layer's input. Under Autocast it sends the 16 bits that the layer will use.
func joinSequence(x *dispatch.Handle) *dispatch.Handle {
	_, s := sequences(x, 3)
	if s == nil {
		return nil
	}
	a := role(s.Mesh, tensorAxis)
	if a < 0 || s.Of[a] < 0 {
		return nil
	}
	if narrow := tensor.AutocastDType(); narrow != 0 && x.Type(movesOp).DType == ir.Float32 {
		x = handle((*tensor.Tensor)(x).Cast(narrow))
		defer x.Free()
	}
	return moved(x, s, s.With(a, ir.Replicated, false))
}
