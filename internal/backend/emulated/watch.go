package emulated

// Every kernel watches the floats that it writes for NaNs and infinities. Machine code tests its vectors before
// it stores them, and all else is summed while it is still in the cache. If that finds nothing, as it usually
// does, nothing more happens. Otherwise the worker's tracer follows each such element back through the kernel
// (see tracer.go), and the result gets an origin.Map, from which its readers' tracers go on. So a NaN that is
// masked away or left out of a slice is never blamed, and no input has to be kept.
//
// Two things bound what tracing costs. Masks make infinities an everyday matter, so a worker traces only the
// first tile of them that it meets in a stage. And NaNs are traced one by one only until an allowance is spent,
// as it soon is once training has diverged. The elements that are left out are presumed to be like the others.

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
	"github.com/gotpu/gotpu/internal/simd"
)

// Label implements backend.Tracker. Each cell begins with a whole allowance.
func (b *Backend) Label(l *origin.Label) {
	if l.Cell != b.label.Cell {
		b.effort.steps.Store(0)
	}
	b.label = *l
}

// Origins implements backend.Tracker.
func (b *Backend) Origins(of backend.Buffer) *origin.Map {
	if own, ok := of.(*buffer); ok {
		return own.knownOrigins()
	}
	return nil
}

// SetOrigins implements backend.Tracker.
func (b *Backend) SetOrigins(of backend.Buffer, m *origin.Map) {
	if own, ok := of.(*buffer); ok {
		own.origins = m
	}
}

func (b *buffer) knownOrigins() *origin.Map {
	if b.origins == nil && b.earlier != nil {
		return b.earlier()
	}
	return b.origins
}

// An effort counts the steps that tracers have taken, less those that other work has since made up for.
type effort struct{ steps atomic.Int64 }

const (
	// allowance is about a third of a second's worth of steps.
	allowance = 1 << 25
	// workPerStep is how much of a kernel's work makes up for one.
	workPerStep = 1024
)

func (e *effort) spent() bool { return e.steps.Load() > allowance }

// ease makes up for some steps with the work of a launch.
func (e *effort) ease(work int) {
	if steps := e.steps.Load(); steps > 0 {
		e.steps.Store(max(min(steps, 2*allowance)-int64(work/workPerStep), 0))
	}
}

// A watch is the part of a launch that concerns origins. Only its job uses any but the label.
type watch struct {
	label origin.Label
	// temporaries has the origins of the buffers that are neither inputs nor outputs. It is nil until one has any.
	temporaries []*origin.Map

	// kernel is the one that is running, and found the origins of what its finished stages have written.
	kernel int
	found  *origin.Map
	// overwrites is set if its result takes the place of something that it reads.
	overwrites bool
	// alarmed is set once a worker has a tracer's findings to collect.
	alarmed atomic.Bool
}

func (l *launch) beginWatch(k int) {
	if k == 0 {
		l.program.backend.effort.ease(l.program.work)
	}
	kernel := &l.program.x.Kernels[k]
	isResult := func(data []byte) bool { return unsafe.SliceData(data) == unsafe.SliceData(l.result) }
	head := kernel.Stages[0].Prim
	l.kernel, l.found = k, nil
	l.overwrites = kernel.Reuses != ir.NoBuffer && isResult(l.buffers[kernel.Reuses]) || kernel.Rows == 0 && head != ir.Copy && isResult(l.accumulator)
}

// collect adds what the workers' tracers have found in a stage to the result's origins.
func (l *launch) collect(pool workerPool) {
	if !l.alarmed.Load() {
		return
	}
	l.alarmed.Store(false)
	var all origin.Findings
	for i := range pool {
		if t := pool[i].tracer; t != nil && t.launch == l {
			all.Add(&t.findings)
			t.reset(nil)
		}
		pool[i].tolerance = simd.OnlyFinite
	}
	l.found = l.found.Overwritten(&all)
}

// endWatch gives the kernel's result its origins.
func (l *launch) endWatch(pool workerPool) {
	l.collect(pool)
	x := l.program.x
	switch result := x.Result(l.kernel); {
	case l.found == nil:
	case slices.Contains(x.Outputs, result):
		l.owners[result].origins = l.found
	case l.temporaries == nil:
		l.temporaries = make([]*origin.Map, len(x.Buffers))
		fallthrough
	default:
		l.temporaries[result] = l.found
	}
}

func (l *launch) temporary(b int) *origin.Map {
	if l.temporaries == nil {
		return nil
	}
	return l.temporaries[b]
}

// originsOf returns those of a buffer that the running kernel reads.
func (l *launch) originsOf(b int) *origin.Map {
	x := l.program.x
	switch {
	case !l.program.watched:
		return nil
	case b < x.Params || slices.Contains(x.Outputs, b):
		return l.owners[b].knownOrigins()
	}
	return l.temporary(b)
}

// roughSum is finite only if all the values are.
func roughSum[T simd.Real](values []T) (sum float64) {
	if floats, ok := any(&values).(*[]float32); ok {
		return float64(simd.RoughSum(*floats))
	}
	for _, x := range values {
		sum += float64(x)
	}
	return sum
}

// checkResult looks through all that a kernel's only stage has written, which is no Copy. Such a stage overwrites no input.
func (pool workerPool) checkResult(l *launch, s *stage) {
	count := ir.Count(l.resultType().Dims)
	if count <= chunk {
		pool[0].checkResult(l, s, 0, count)
		return
	}
	share := pool.share(count, chunk, maxShare)
	pool.each(ceilDiv(count, share), count, func(w *worker, task int) { w.checkResult(l, s, task*share, min((task+1)*share, count)) })
}

// checkBlock is checkResult for some columns of rows that are a stride apart.
func (w *worker) checkBlock(l *launch, s *stage, first, rows, cols, stride int) {
	if cols == stride {
		rows, cols = 1, rows*cols
	}
	for i := range rows {
		w.checkResult(l, s, first+i*stride, first+i*stride+cols)
	}
}

// checkResult looks through the result's elements from lo up to hi.
func (w *worker) checkResult(l *launch, s *stage, lo, hi int) {
	if w.tolerates(l, lo, hi) {
		return
	}
	for first := lo; first < hi; first += tile {
		if end := min(first+tile, hi); !w.tolerates(l, first, end) {
			w.trace(l).written(s, first, end-first)
		}
	}
}

func (w *worker) tolerates(l *launch, lo, hi int) bool {
	switch d := l.resultType().DType; {
	case w.tolerance == simd.Anything:
		return true
	case d == ir.Float32:
		return w.tolerance.Allows(roughSum(ir.As[float32](l.result)[lo:hi]))
	case d == ir.Float64:
		return w.tolerance.Allows(roughSum(ir.As[float64](l.result)[lo:hi]))
	default: // which only a custom kernel writes
		w.f32.reserve(1)
		values := w.f32.space[0][:min(hi-lo, tile)]
		simd.Decode(values, d, l.result, lo, 1)
		return hi-lo <= tile && w.tolerance.Allows(roughSum(values))
	}
}

func (l *launch) resultType() ir.Type { return l.program.x.Buffers[l.program.x.Result(l.kernel)] }
