package emulated

// A product of few rows spends its time on reading and rounding its right operand, which in a
// model is weights that do not change. So from its second use on, a buffer has a copy that is
// packed for that. Copies only take memory that is plentiful, and go as soon as it is needed.

import (
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

// minWeights is the fewest elements that are worth a copy, and maxCopies the most views of one buffer that get one.
const minWeights, maxCopies = 1 << 15, 4

// weights is the copy of one matrix in a buffer.
type weights struct {
	of matrixIn
	// memory is nil until the second use.
	memory *buffer
	// filled belongs to the running job.
	filled bool
}

type matrixIn struct{ first, rowStride, colStride, k, n int }

// keepsWeights reports whether a Dot stage gains by a copy of its right operand.
func (s *stage) keepsWeights() bool {
	isBF16 := s.DType == ir.BFloat16 || s.DType == ir.Float32 && s.Precision == ir.Medium
	if s.Prim != ir.Dot || !isBF16 || !simd.HasWeights() {
		return false
	}
	p := s.product
	return ir.Count(p.batch) == 1 && p.m > 0 && p.m <= simd.MaxWeightsRows && p.n*p.k >= minWeights && p.n >= simd.WeightsUnit
}

// findWeights gives each of a launch's kernels that can use a copy its own. It never fails.
func (p *program) findWeights(l *launch) {
	for _, k := range p.weighted {
		s := p.kernels[k][0]
		a, rank := &s.Loads[1], len(s.Loops)
		owner := l.owners[a.Buffer]
		of := matrixIn{first: startOf(a, l), rowStride: a.Strides[rank-1], colStride: a.Strides[rank-2], k: s.product.k, n: s.product.n}
		i := slices.IndexFunc(owner.copies, func(w *weights) bool { return w.of == of })
		if i < 0 {
			if len(owner.copies) < maxCopies {
				owner.copies = append(owner.copies, &weights{of: of})
			}
			continue
		}
		if w := owner.copies[i]; w.memory != nil || p.backend.reserveCopy(owner, w) {
			if l.weights == nil {
				l.weights = make([]weightsInUse, len(p.kernels))
			}
			l.weights[k] = weightsInUse{weights: w, held: w.memory}
		}
	}
}

// weightsInUse has the memory too, since the copy may be shed while the launch is queued.
type weightsInUse struct {
	*weights
	held *buffer
}

// kept returns the running kernel's copy, or the zero value.
func (l *launch) kept() weightsInUse {
	if l.weights == nil {
		return weightsInUse{}
	}
	return l.weights[l.next]
}

func (w weightsInUse) words() simd.Weights {
	return unsafe.Slice((*uint32)(unsafe.Pointer(&w.held.data[0])), len(w.held.data)/4)
}

func (b *Backend) reserveCopy(owner *buffer, w *weights) bool {
	size := simd.WeightsType(w.of.n, w.of.k).Bytes()
	block := b.Memory.GetSpare(size)
	if block == nil {
		return false
	}
	w.memory = &buffer{pool: &b.Memory, data: block[:size], holds: 1}
	owner.copiedIn = b
	b.copied[owner] = true
	return true
}

// dropCopies is called when a buffer's values are gone, or memory is short.
func (b *buffer) dropCopies() {
	for _, w := range b.copies {
		if w.memory != nil {
			w.memory.Free()
		}
	}
	if b.copiedIn != nil {
		delete(b.copiedIn.copied, b)
	}
	b.copies, b.copiedIn = nil, nil
}

func (b *Backend) shedCopies() {
	for owner := range b.copied {
		owner.dropCopies()
	}
}
