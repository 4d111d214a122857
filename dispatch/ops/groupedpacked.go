package ops

// This file multiplies groups of rows by packed matrices without decoding the whole stack. A step of generation has
// fewer rows than a model has experts, so it decodes only a matrix for each row. A large stack is decoded in pieces.

import (
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// A stack is decoded in up to maxDecodedPieces, of at least minPieceBytes.
const maxDecodedPieces, minPieceBytes = 8, 32 << 20

// A packedStack is packed matrices that can be decoded one by one.
type packedStack struct {
	Parts
	transposed bool
}

// packedStackOf returns false for a stack on a mesh, where each device decodes all that it has.
func packedStackOf(t Tensor) (s packedStack, ok bool) {
	transposed, isWhole := t.PackedMatrices()
	if !isWhole || t.Rank() != 3 || ir.Count(t.Dims) == 0 || t.Store.Value.Sharding != nil {
		return s, false
	}
	s = packedStack{Parts: PartsOf(t), transposed: transposed}
	return s, !s.hasGlobals() || ir.Count(s.Global.Dims)%s.blocks() == 0
}

// blocks counts those along the stack.
func (s packedStack) blocks() int { return shape.CeilDiv(s.Dims[0], s.Block[0]) }

func (s packedStack) hasGlobals() bool { return s.Global != nil && ir.Count(s.Global.Dims) > 1 }

// decode returns the matrices that a lowered vector names.
func (s packedStack) decode(index Tensor) Tensor {
	c := index.LoweredBy()
	pick := func(scales Tensor) Tensor {
		if ctx := c.Context(); ctx.Tracing() {
			ctx.Tracer.Constant(scales)
		}
		byBlock := c.Read(scales).Reshape([]int{s.blocks(), ir.Count(scales.Dims) / s.blocks()})
		return byBlock.IndexSelect(0, index.Div(s.Block[0]))
	}
	d := weightDecoder{Packing: s.Packing, scale: pick(s.Scale), global: s.Global}
	if s.hasGlobals() {
		d.global = pick(s.Global)
	}
	d.Dims, d.Block = shape.Resized(d.Dims, 0, index.Dims[0]), shape.Resized(d.Block, 0, 1)
	matrices := d.decode(c.Read(s.Elements).IndexSelect(0, index))
	if s.transposed {
		return matrices.Permute(0, 2, 1)
	}
	return matrices
}

// dot is RaggedDot, for lowered rows and ends. It returns nil if the stack might as well be decoded whole.
func (s packedStack) dot(rows, ends Tensor) Tensor {
	c, length := rows.LoweredBy(), rows.Dims[0]
	count := min(length, s.Dims[0])
	// Each piece moves all the rows and products, which must cost less than decoding it.
	moved := int64(length * (s.Dims[1] + s.Dims[2]) * ir.Wide(s.DType).Size())
	decoded := ir.Type{DType: s.DType, Dims: shape.Resized(s.Dims, 0, count)}.Bytes()
	pieces := min(int(decoded/max(minPieceBytes, 2*moved)), maxDecodedPieces, count)
	if length == 0 || count == s.Dims[0] && pieces <= 1 {
		return nil
	}

	index := c.Arange(count)
	if count < s.Dims[0] {
		index, ends = groupForEachRow(length, ends)
	}
	if pieces <= 1 {
		return recordRagged(ir.RaggedDot, rows, s.decode(index), ends, 1)
	}
	var result Tensor
	start, places, size := c.Constant(0, ir.Int64, nil), c.Arange(length), shape.CeilDiv(count, pieces)
	for first := 0; first < count; first += size {
		own := c.Arange(min(size, count-first)).Add(first)
		matrices, ownEnds := s.decode(index.Gather(0, own)), ends.Gather(0, own)
		// The piece's rows move to the front, and its products move back.
		products := recordRagged(ir.RaggedDot, rows.IndexSelect(0, places.Add(start)), matrices, ownEnds.Sub(start.To(ir.Int32)), pieces)
		products = products.IndexSelect(0, places.Sub(start))
		if result != nil {
			products = places.Ge(start).BroadcastInDim(result.Dims, []int{0}).Where(products, result)
		}
		result, start = products, ownEnds.Reduce(ir.ReduceMax, []int{0}, false)
	}
	return result
}

// groupForEachRow returns the group that each row is in, and ends that make each of those rows a group of its own.
func groupForEachRow(rows int, ends Tensor) (groups, ownEnds Tensor) {
	c, pairs := ends.LoweredBy(), []int{rows, ends.Dims[0]}
	hasEnded := ends.To(ir.Int64).Expand(pairs).Le(c.Iota(pairs, 0))
	last := ends.Reduce(ir.ReduceMax, []int{0}, false)
	return hasEnded.To(ir.Int64).Reduce(ir.ReduceSum, []int{1}, false), c.Arange(rows).Add(1).Minimum(last).To(ir.Int32)
}
