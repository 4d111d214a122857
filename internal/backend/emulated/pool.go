package emulated

// Pooling works on one line of windows at a time: those that differ only along the last dimension, up to a
// tile of them. Each element of the window then meets the input in one evenly spaced run, and the innermost
// loops go along such runs, with no index to load and no test for the padding. A sum is kept in 64 bits.

import (
	"math"
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
	"github.com/gotpu/gotpu/internal/simd"
)

// A poolAxis is one dimension of a plane.
type poolAxis struct {
	length, windows                         int
	size, stride, dilation, padding, spread int
}

// at returns where an element of a window is, and whether the input has it.
func (a *poolAxis) at(window, element int) (place int, inside bool) {
	place = window*a.stride + element*a.dilation - a.padding
	if a.spread > 1 {
		return place / a.spread, place >= 0 && place%a.spread == 0 && place/a.spread < a.length
	}
	return place, place >= 0 && place < a.length
}

// elements returns a range that has every element which some of the windows from lo up to hi have in the input.
func (a *poolAxis) elements(lo, hi int) (first, end int) {
	first = ceilDiv(max(a.padding-(hi-1)*a.stride, 0), a.dilation)
	return first, min(a.size, ceilDiv(max(a.length*a.spread+a.padding-lo*a.stride, 0), a.dilation))
}

// A poolRun is count windows of a line from window on, which are the axis's spread apart. Some one element
// of theirs is in the input from place on, the axis's stride apart.
type poolRun struct{ window, place, count int }

func (a *poolAxis) run(lo, hi, element int) poolRun {
	offset := element*a.dilation - a.padding
	first := max(lo, ceilDiv(max(-offset, 0), a.stride))
	first += (a.spread - (first*a.stride+offset)%a.spread) % a.spread
	end := min(hi, ceilDiv(max(a.length*a.spread-offset, 0), a.stride))
	return poolRun{window: first - lo, place: (first*a.stride + offset) / a.spread, count: ceilDiv(max(end-first, 0), a.spread)}
}

// A pooling is a stage's geometry, with a plane of three dimensions.
type pooling struct {
	axes    [ir.MaxSpatial]poolAxis
	leading []int
	// strides has those of each operand's plane.
	strides [2][ir.MaxSpatial]int
}

func newPooling(s *ir.Stage) *pooling {
	from := s.Pool
	p := &pooling{leading: from.Input[:from.Leading()]}
	for i := range p.axes {
		p.axes[i] = poolAxis{length: 1, windows: 1, size: 1, stride: 1, dilation: 1, spread: 1}
	}
	for d := range from.Size {
		i, dim := ir.MaxSpatial-len(from.Size)+d, len(p.leading)+d
		p.axes[i] = poolAxis{
			length: from.Input[dim], windows: from.Windows[dim],
			size: from.Size[d], stride: from.Stride[d], dilation: from.Dilation[d], padding: from.Padding[d], spread: from.Spread[d],
		}
		for operand, a := range s.Loads {
			p.strides[operand][i] = a.Strides[dim]
		}
	}
	return p
}

func (p *pooling) planeSize() int { return p.axes[0].length * p.axes[1].length * p.axes[2].length }

func (p *pooling) planeWindows() int {
	return p.axes[0].windows * p.axes[1].windows * p.axes[2].windows
}

// planeAt returns where a plane of an operand starts in its buffer.
func (p *pooling) planeAt(l *launch, a *ir.Access, plane int) int {
	at := startOf(a, l)
	for d, size := range slices.Backward(p.leading) {
		at += plane % size * a.Strides[d]
		plane /= size
	}
	return at
}

// pool runs a pooling stage. A PoolScatter's windows may overlap, so each of its planes belongs to one task.
func (c registerClass[T]) pool(pool workerPool, l *launch, s *stage) {
	p := s.pooling
	if s.Prim == ir.PoolScatter {
		clear(ir.As[T](l.accumulator)[:ir.Count(s.Loops)])
	}
	planes, last := ir.Count(p.leading), &p.axes[2]
	rows, pieces := p.axes[0].windows*p.axes[1].windows, ceilDiv(last.windows, tile)
	lines := planes * rows * pieces
	if lines == 0 {
		return
	}
	share := max(chunk/min(last.windows, tile)/4, 1)
	if s.Prim == ir.PoolScatter {
		share = ceilDiv(share, rows*pieces) * rows * pieces
	}
	pool.each(ceilDiv(lines, share), s.work, func(_ *worker, task int) {
		line := poolLine[T]{pooling: p, launch: l, stage: s, plane: -1}
		for i := task * share; i < min((task+1)*share, lines); i++ {
			line.moveTo(i/pieces/rows, i/pieces%rows, i%pieces*tile)
			line.compute()
		}
	})
}

// A poolLine is a task's place among the lines, and its scratch space.
type poolLine[T simd.Real] struct {
	*pooling
	launch *launch
	stage  *stage
	// The line is the windows from lo up to hi of one row of one plane, whose input starts at planeStart.
	plane, planeStart, row, lo, hi int

	// runs are those of the line that starts at runsFor[0], for a tile of elements from runsFor[1] on.
	runs    []poolRun
	runsFor [2]int

	decoded, greatest []T
	winners           []int
	sums              []float64
}

func (p *poolLine[T]) moveTo(plane, row, lo int) {
	if plane != p.plane {
		p.plane, p.planeStart = plane, p.planeAt(p.launch, &p.stage.Loads[0], plane)
	}
	p.row, p.lo, p.hi = row, lo, min(lo+tile, p.axes[2].windows)
}

func resized[T any](scratch *[]T, n int) []T {
	*scratch = slices.Grow((*scratch)[:0], n)[:n]
	return *scratch
}

func (p *poolLine[T]) compute() {
	n, result := p.hi-p.lo, p.launch.accumulator
	first := p.plane*p.planeWindows() + p.row*p.axes[2].windows + p.lo
	switch p.stage.Prim {
	case ir.PoolSum:
		p.sum(ir.As[T](result)[first:][:n])
	case ir.PoolMax:
		p.maximum(ir.As[T](result)[first:][:n])
	case ir.PoolArgMax:
		for i, winner := range p.argMax() {
			ir.As[int64](result)[first+i] = int64(min(winner, p.planeSize()-1))
		}
	default:
		p.scatter(ir.As[T](result)[p.plane*p.planeSize():][:p.planeSize()])
	}
}

func (p *poolLine[T]) dtype() ir.DType {
	return p.launch.program.x.Buffers[p.stage.Loads[0].Buffer].DType
}

// visit calls f with each run of the line's windows, and its elements, which are step apart. It also gives
// the position in the plane at which the run's row of the input starts.
func (p *poolLine[T]) visit(f func(r poolRun, elements []T, step, rowPosition int)) {
	outer, middle, last := &p.axes[0], &p.axes[1], &p.axes[2]
	i, j, strides := p.row/middle.windows, p.row%middle.windows, &p.strides[0]
	d, data := p.dtype(), p.launch.buffers[p.stage.Loads[0].Buffer]
	native, direct := d == ir.Wide(d) && d.Size() == int(unsafe.Sizeof(T(0))), ir.As[T](data)
	firstA, endA := outer.elements(i, i+1)
	firstB, endB := middle.elements(j, j+1)
	firstC, endC := last.elements(p.lo, p.hi)
	for c := firstC; c < endC; c += tile {
		runs := p.runsFrom(c, min(c+tile, endC))
		for a := firstA; a < endA; a++ {
			z, inside := outer.at(i, a)
			for b := firstB; inside && b < endB; b++ {
				y, inside := middle.at(j, b)
				if !inside {
					continue
				}
				p.launch.pause()
				start, position := p.planeStart+z*strides[0]+y*strides[1], (z*middle.length+y)*last.length
				for _, r := range runs {
					at, step := start+r.place*strides[2], last.stride*strides[2]
					if native {
						f(r, direct[at:], step, position)
					} else {
						p.decode(d, data, at, step, r.count)
						f(r, p.decoded, 1, position)
					}
				}
			}
		}
	}
}

// decode sets decoded to some elements of a buffer.
func (p *poolLine[T]) decode(d ir.DType, data []byte, first, stride, count int) {
	resized(&p.decoded, count)
	if floats, ok := any(&p.decoded).(*[]float32); ok {
		simd.Decode(*floats, d, data, first, stride)
	} else {
		ir.Decode(p.decoded, d, data, first, stride)
	}
}

// runsFrom returns the line's runs for some elements along the last dimension. Most lines have those of the one before.
func (p *poolLine[T]) runsFrom(first, end int) []poolRun {
	if key := [2]int{p.lo, first}; len(p.runs) == 0 || key != p.runsFor {
		p.launch.pause()
		p.runs, p.runsFor = p.runs[:0], key
		for element := first; element < end; element++ {
			if r := p.axes[2].run(p.lo, p.hi, element); r.count > 0 {
				p.runs = append(p.runs, r)
			}
		}
	}
	return p.runs
}

func (p *poolLine[T]) sum(dst []T) {
	spread := p.axes[2].spread
	if p.stage.DType != ir.Float32 {
		clear(dst)
		p.visit(func(r poolRun, elements []T, step, _ int) { addRun(dst[r.window:], spread, elements, step, r.count) })
		return
	}
	sums := resized(&p.sums, len(dst))
	clear(sums)
	p.visit(func(r poolRun, elements []T, step, _ int) { addRun(sums[r.window:], spread, elements, step, r.count) })
	for i, sum := range sums {
		dst[i] = T(sum)
	}
}

func addRun[Sum, T simd.Real](sums []Sum, spread int, elements []T, step, count int) {
	for i := range count {
		sums[i*spread] += Sum(elements[i*step])
	}
}

func (p *poolLine[T]) maximum(dst []T) {
	fill(dst, decode[T](ir.Identity(ir.PoolMax, p.dtype()), p.dtype()))
	p.visit(func(r poolRun, elements []T, step, _ int) {
		greatest := dst[r.window:][:r.count]
		for i := range greatest {
			greatest[i] = max(greatest[i], elements[i*step])
		}
	})
}

// argMax returns the position in the plane of each window's winner, or MaxInt if the window holds nothing.
func (p *poolLine[T]) argMax() []int {
	greatest, ranks := resized(&p.greatest, p.hi-p.lo), resized(&p.winners, p.hi-p.lo)
	p.maximum(greatest)
	for i := range ranks {
		ranks[i] = math.MaxInt
	}
	stride := p.axes[2].stride
	p.visit(func(r poolRun, elements []T, step, rowPosition int) {
		rankRun(ranks[r.window:][:r.count], greatest[r.window:], elements, step, rowPosition+r.place, stride)
	})
	for i, rank := range ranks {
		ranks[i] = max(rank, ^rank)
	}
	return ranks
}

// rankRun keeps each window's least rank. That is the position of an element which is the greatest,
// or its complement if the element is a NaN.
func rankRun[T simd.Real](ranks []int, greatest, elements []T, step, position, stride int) {
	greatest = greatest[:len(ranks)]
	for i := range ranks {
		x, rank := elements[i*step], position
		if x != greatest[i] {
			rank = math.MaxInt
		}
		if x != x {
			rank = ^position
		}
		ranks[i] = min(ranks[i], rank)
		position += stride
	}
}

// scatter adds the second operand's element for each window to that window's winner.
func (p *poolLine[T]) scatter(plane []T) {
	winners := p.argMax()
	p.decode(p.dtype(), p.launch.buffers[p.stage.Loads[1].Buffer], p.updateAt(), p.strides[1][2], len(winners))
	for i, winner := range winners {
		if winner < len(plane) {
			plane[winner] += p.decoded[i]
		}
	}
}

// updateAt returns where the line starts in the second operand's buffer.
func (p *poolLine[T]) updateAt() int {
	strides, across := &p.strides[1], p.axes[1].windows
	return p.planeAt(p.launch, &p.stage.Loads[1], p.plane) + p.row/across*strides[0] + p.row%across*strides[1] + p.lo*strides[2]
}

// pooled returns the sources of an element of a pooling stage's result.
func (t *tracer) pooled(s *stage, position int) (from origin.Sources) {
	p := s.pooling
	if s.Prim == ir.PoolScatter {
		return t.unpooled(s, position/p.planeSize(), position%p.planeSize())
	}
	outer, middle, last, strides := &p.axes[0], &p.axes[1], &p.axes[2], &p.strides[0]
	window := unravel(position%p.planeWindows(), []int{outer.windows, middle.windows, last.windows})
	start := p.planeAt(t.launch, &s.Loads[0], position/p.planeWindows())
	places := func(d int) (inside []int) {
		first, end := p.axes[d].elements(window[d], window[d]+1)
		for element := first; element < end; element++ {
			if place, ok := p.axes[d].at(window[d], element); ok {
				inside = append(inside, place*strides[d])
			}
		}
		return inside
	}
	rows, columns := places(1), places(2)
	if len(columns) == 0 {
		return from
	}
	step := columns[min(len(columns)-1, 1)] - columns[0]
	for _, z := range places(0) {
		for _, y := range rows {
			from.Merge(t.along(line{buffer: s.Loads[0].Buffer, first: start + z + y + columns[0], stride: step, count: len(columns)}))
		}
	}
	return from
}

// unpooled returns the sources among the updates of the windows that an element of a plane has won.
func (t *tracer) unpooled(s *stage, plane, position int) (from origin.Sources) {
	p := s.pooling
	place := unravel(position, []int{p.axes[0].length, p.axes[1].length, p.axes[2].length})
	var first, end [ir.MaxSpatial]int
	for d, a := range p.axes {
		first[d] = ceilDiv(max(place[d]+a.padding-a.size+1, 0), a.stride)
		end[d] = min((place[d]+a.padding)/a.stride+1, a.windows)
	}
	windows := poolLine[float64]{pooling: p, launch: t.launch, stage: s, plane: -1}
	for i := first[0]; i < end[0]; i++ {
		for j := first[1]; j < end[1]; j++ {
			for k := first[2]; k < end[2]; k++ {
				windows.moveTo(plane, i*p.axes[1].windows+j, k)
				windows.hi = k + 1
				t.steps += ir.Count(s.Pool.Size)
				if windows.argMax()[0] == position {
					from.Merge(t.along(line{buffer: s.Loads[1].Buffer, first: windows.updateAt(), count: 1}))
				}
			}
		}
	}
	return from
}
