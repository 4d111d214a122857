package emulated

// This file traces an element through a stage that computes it from many others: a reduction, a scan,
// a product or a scatter. The element has the first origin among those that it was computed from. If none
// of them is to blame, the stage itself has made it, by overflowing or from infinities.

import (
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// loaded returns the origin of an element of a tile that an access has read.
func (t *tracer) loaded(r *replay, a *access, e int, c origin.Class) *origin.Origin {
	switch {
	case a.Buffer == ir.Accumulator:
		return t.resultOf(0, r.position(a, e), c)
	case a.Buffer < ir.Positions:
		return t.resultOf(ir.Local(a.Buffer), r.position(a, e), c)
	}
	m := t.input(a.Buffer)
	if m.IsUniform() {
		return m.At(c, 0)
	}
	return m.At(c, r.position(a, e))
}

// input is the launch's originsOf, which is too slow to ask for each element.
func (t *tracer) input(buffer int) *origin.Map {
	for _, known := range t.inputs {
		if known.buffer == buffer {
			return known.origins
		}
	}
	m := t.launch.originsOf(buffer)
	t.inputs = append(t.inputs, input{buffer: buffer, origins: m})
	return m
}

type input struct {
	buffer  int
	origins *origin.Map
}

// resultOf returns the origin of an element that one of the kernel's stages has made.
func (t *tracer) resultOf(stage, position int, c origin.Class) *origin.Origin {
	t.steps++
	s := t.stage(stage)
	var from origin.Sources
	switch last := len(s.Loops) - 1; {
	case s.Prim == ir.Copy:
		return t.local(s, position, c)
	case s.Prim == ir.Dot:
		from = t.dot(s, position)
	case s.Prim.IsRagged():
		from = t.ragged(s, position)
	case s.Prim == ir.Conv:
		from = t.convolution(s, position)
	case s.Prim.IsPool():
		from = t.pooled(s, position)
	case s.Prim == ir.Custom:
		from = t.custom(s)
	case s.Prim.IsScan():
		from = t.folded(s, block{first: position - position%s.Loops[last], stride: 1, width: 1}, position%s.Loops[last]+1, 0, c)
	case s.Prim == ir.FFT:
		length := ir.Count(s.Loops[last-1:])
		from = t.folded(s, block{first: position - position%length, stride: 1, width: 1}, length, 0, c)
	default:
		length, inner := ir.Count(s.Loops[s.Reduced[0]:s.Reduced[1]]), ir.Count(s.Loops[s.Reduced[1]:])
		column := position % inner
		strip := column - column%tile
		from = t.folded(s, block{first: position/inner*length*inner + strip, stride: inner, width: min(tile, inner-strip)}, length, column-strip, c)
	}
	o, _ := t.computed(s.Node, s.Prim, c, &from)
	return o
}

// local traces an element that a Copy stage of a row kernel has made. Only the rows that are in hand can be computed again.
func (t *tracer) local(s *stage, position int, c origin.Class) *origin.Origin {
	r := t.replayOf(s.index)
	if position < r.first || position >= r.first+r.n {
		length := ir.Count(s.Loops) / t.launch.program.x.Kernels[t.launch.kernel].Rows
		t.replay(s.index, position, min(tile, length-position%length))
	}
	e := position - r.first
	if again, nonFinite := origin.ClassOf(r.value(len(r.Code)-1, e)); !nonFinite || again != c {
		return t.overwritten(s, c)
	}
	return t.element(r, e)
}

// overwritten guesses at the origin of an element of a row kernel whose inputs are gone, since the
// start of its row has been stored over them.
func (t *tracer) overwritten(s *stage, c origin.Class) *origin.Origin {
	if reused := t.launch.program.x.Kernels[t.launch.kernel].Reuses; reused != ir.NoBuffer && t.input(reused).Knows(c) {
		return origin.Presume(origin.Merged(t.input(reused)).At(c, 0))
	}
	return origin.Presume(t.launch.label.New(origin.Computed, s.Node))
}

// A block is loop positions in rows of some width, which are a stride apart.
type block struct{ first, stride, width int }

// A fold is the sources of each column of a block, over the rows that have been gone through.
type fold struct {
	block
	rows    int
	columns []origin.Sources
}

// folded returns the sources of one column of a block, over so many rows. Once the allowance is spent,
// it makes do with the rows up to the first that has the wanted class.
func (t *tracer) folded(s *stage, b block, rows, column int, wanted origin.Class) origin.Sources {
	r := t.replayOf(s.index)
	f, last := &r.fold, len(s.Code)-1
	if f.block != b || f.rows > rows {
		*f = fold{block: b, columns: append(f.columns[:0], make([]origin.Sources, b.width)...)}
		if kernel := &t.launch.program.x.Kernels[t.launch.kernel]; kernel.Rows > 0 && b.first/(ir.Count(s.Loops)/kernel.Rows) < t.firstIntact {
			f.columns[column][wanted] = t.overwritten(s, wanted)
		}
	}
	for f.rows < rows && (!t.spent || f.columns[column][wanted] == nil) {
		some := 1
		if b.width == b.stride {
			some = min(tile/b.width, rows-f.rows)
		}
		t.replay(s.index, b.first+f.rows*b.stride, some*b.width)
		f.rows += some
		for e := range r.n {
			c, nonFinite := origin.ClassOf(r.value(last, e))
			if !nonFinite {
				continue
			}
			if sources := &f.columns[e%b.width]; sources[c] == nil || c == origin.NaN && !t.spent {
				sources.Add(c, t.element(r, e))
			}
		}
		t.steps += r.n / 8
		t.account()
	}
	return f.columns[column]
}

// A line is evenly spaced elements of a buffer.
type line struct{ buffer, first, stride, count int }

// along returns the sources among a line's elements.
func (t *tracer) along(l line) (from origin.Sources) {
	m := t.input(l.buffer)
	if m == nil {
		return from
	}
	d, data := t.launch.program.x.Buffers[l.buffer].DType, t.launch.buffers[l.buffer]
	for done := 0; done < l.count; done += len(t.scratch) {
		t.launch.pause()
		values := t.scratch[:min(len(t.scratch), l.count-done)]
		ir.Decode(values, d, data, l.first+done*l.stride, l.stride)
		t.steps += 1 + len(values)/4
		for i, x := range values {
			c, nonFinite := origin.ClassOf(x)
			if !nonFinite {
				continue
			}
			from.Add(c, m.At(c, l.first+(done+i)*l.stride))
			if c == origin.NaN && (t.spent || m.IsUniform()) {
				return from
			}
		}
	}
	return from
}

// maxLines bounds the lines whose sources a tracer remembers.
const maxLines = 1 << 16

// remembered is along for a line that many elements share.
func (t *tracer) remembered(l line) origin.Sources {
	if t.input(l.buffer) == nil {
		return origin.Sources{}
	}
	from, known := t.lines[l]
	if !known {
		if len(t.lines) == maxLines {
			clear(t.lines)
		}
		from = t.along(l)
		t.lines[l] = from
	}
	t.steps += 2
	return from
}

// placeOf returns where an access is at the position among some of its outer loops.
func (l *launch) placeOf(a *ir.Access, loops []int, position int) int {
	at := startOf(a, l)
	for d := len(loops) - 1; d >= 0; d, position = d-1, position/loops[d] {
		at += position % loops[d] * a.Strides[d]
	}
	return at
}

func (t *tracer) dot(s *stage, position int) (from origin.Sources) {
	k := len(s.Loops) - 1
	for i := range s.Loads {
		if a := &s.Loads[i]; from[origin.NaN] == nil || !t.spent {
			from.Merge(t.remembered(line{buffer: a.Buffer, first: t.launch.placeOf(a, s.Loops[:k], position), stride: a.Strides[k], count: s.Loops[k]}))
		}
	}
	return from
}

// convolution takes the input features at each element of the kernel as a line.
func (t *tracer) convolution(s *stage, position int) (from origin.Sources) {
	w, input, kernel := s.Window, &s.Loads[0], &s.Loads[1]
	positions := ir.Count(s.Loops[3:])
	feature, group, item := position/positions%s.Loops[2], position/positions/s.Loops[2]%s.Loops[1], position/positions/s.Loops[2]/s.Loops[1]
	filter := startOf(kernel, t.launch) + group*kernel.Strides[0] + feature*kernel.Strides[1]
	image := startOf(input, t.launch) + group*input.Strides[0] + item*input.Strides[1]
	result := unravel(position%positions, s.Loops[3:])
	for tap := range ir.Count(w.Kernel[3:]) {
		weights, pixel, inside := filter, image, true
		at := unravel(tap, w.Kernel[3:])
		for d, spread := range w.Spread {
			place := result[d]*w.Stride[d] + at[d]*w.Dilation[d] - w.Padding[d]
			inside = inside && place >= 0 && place%spread == 0 && place/spread < w.Input[3+d]
			pixel += place / spread * input.Strides[3+d]
			weights += at[d] * kernel.Strides[3+d]
		}
		from.Merge(t.remembered(line{buffer: kernel.Buffer, first: weights, stride: kernel.Strides[2], count: w.Kernel[2]}))
		if inside {
			from.Merge(t.remembered(line{buffer: input.Buffer, first: pixel, stride: input.Strides[2], count: w.Kernel[2]}))
		}
	}
	return from
}

// custom does not look into a kernel's body, which may have masked a NaN of its inputs and made another.
func (t *tracer) custom(s *stage) origin.Sources {
	if t.body == nil {
		t.body = new(origin.Sources)
		for _, a := range s.Loads {
			t.body.Merge(t.along(line{buffer: a.Buffer, stride: 1, count: ir.Count(t.launch.program.x.Buffers[a.Buffer].Dims)}))
		}
		for c, o := range t.body {
			t.body[c] = origin.Presume(o)
		}
	}
	return *t.body
}

// scatter traces the elements that a scatter has left not finite, once it has applied all its updates.
func (t *tracer) scatter(s *stage, count int) {
	result := func(position int) (origin.Class, bool) {
		ir.Decode(t.scratch[:1], s.DType, t.launch.result, position, 1)
		return origin.ClassOf(t.scratch[0])
	}
	updated := map[int]origin.Sources{}
	for first := 0; first < count; first += tile {
		r := t.replay(s.index, first, min(tile, count-first))
		for e := range r.n {
			to := r.position(s.dest, e)
			if _, nonFinite := result(to); !nonFinite {
				continue
			}
			from := updated[to]
			if s.Prim == ir.ScatterSet {
				from = origin.Sources{}
			}
			if c, nonFinite := origin.ClassOf(r.value(len(s.Code)-1, e)); nonFinite {
				from.Add(c, t.element(r, e))
			}
			updated[to] = from
			t.steps += 8
		}
		t.steps += r.n
		t.account()
		if left := first+tile < count; left && (t.spent && len(updated) > 0 || len(updated) > origin.MaxRuns) {
			t.findings.Partial = [origin.Classes]bool{true, true, true}
			break
		}
	}
	for to, from := range updated {
		c, _ := result(to)
		if o := t.scattered(s, to, c, from); o != nil {
			t.findings.Runs[c] = append(t.findings.Runs[c], origin.Run{From: to, To: to + 1, Origin: o})
		}
	}
}

// scattered returns the origin of an element, given the sources among its updates. It returns nil if
// the element keeps the one that it had. Its old value is gone, so that may be a guess.
func (t *tracer) scattered(s *stage, position int, c origin.Class, from origin.Sources) *origin.Origin {
	if inherited := from.Inherited(c); inherited != nil {
		return inherited
	}
	before := t.launch.found
	if before.Knows(c) && from.Infinity() == nil {
		return nil
	}
	o, _ := t.computed(s.Node, s.Prim, c, &from)
	if before.Knows(c) && before.At(c, position).Kind == origin.Computed {
		return origin.Presume(o)
	}
	return o
}
