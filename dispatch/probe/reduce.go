package probe

// A value that is pending is reduced in the pending graph, where that may fuse with the work that makes it. So is
// every value in fuse mode and in a trace. In the eager modes a launched value waits with others, for one launch
// apart: small ones are many, and a launch for each would cost more than they do.

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/dispatch/probe/series"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Op is what reports call the recorder's work, and the reason for its launches.
const Op = "numerics"

// The values that wait are launched once they are so many, or take so many bytes.
const (
	maxReady      = 128
	maxReadyBytes = 1 << 20
)

// A form is the numbers that a tensor is reduced to.
type form int

const (
	// largest is the greatest size of an element, which is not finite if any element is not.
	largest form = iota
	// moments is the greatest size of a finite element, the sum of the finite elements' squares over the square
	// of that, and the counts of zeros and of elements that are not finite.
	moments
	// infinities is the count of those.
	infinities
	// itself is the one element.
	itself
)

func (f form) width() int {
	if f == moments {
		return 4
	}
	return 1
}

// A probe is one reduction of a tensor. A trace's probes serve each of its replays.
type probe struct {
	form  form
	count int
	dtype ir.DType
	// subjects says what the tensor is. One module's output is often its parent's too, and the next one's input.
	subjects []series.Subject
}

// A source is a tensor's elements at one moment.
type source struct {
	value *deferfuse.Value
	views []core.View
	// less, if it is set, is another value of the same storage, whose elements are subtracted.
	less *deferfuse.Value
}

func (s source) values() []*deferfuse.Value {
	if s.less == nil {
		return []*deferfuse.Value{s.value}
	}
	return []*deferfuse.Value{s.value, s.less}
}

func (s source) launched() bool { return s.value.Launched() && (s.less == nil || s.less.Launched()) }

// isPlainFloat32 reports whether the value's bytes are the source's elements, as a vector has them.
func (s source) isPlainFloat32() bool {
	return len(s.views) == 0 && s.value.DType == ir.Float32 && s.value.Sharding == nil
}

// measurements is the part of a step that is on its way to the host.
type measurements struct {
	// probes is in the order that the tensors were met. Readings and vectors refer to them by index.
	probes []*probe
	last   lastProbe
	// ready has the launched values that wait for a launch apart, which are kept.
	ready      []reading
	readyBytes int64
	vectors    []vector
	// copies is complete once the vectors have been joined and sent.
	copies []hostVector
	isSent bool
}

// lastProbe is the newest probe, with the tensor that it is of and the trace that it is in.
type lastProbe struct {
	*probe
	tensor *core.Tensor
	value  *deferfuse.Value
	trace  int
}

type reading struct {
	source
	probe int
}

// A vector is a held value that has some probes' numbers, one after another.
type vector struct {
	value  *deferfuse.Value
	probes []int
}

func measurable(t *core.Tensor) bool {
	return t != nil && t.Store != nil && t.DType.IsFloat() && !t.Store.DType.IsComplex() && ir.Count(t.Dims) > 0 &&
		!t.Device().Gone() && !t.Device().Blocks()
}

func (r *recorder) sourceOf(t *core.Tensor) source {
	if r.l.Tracing() {
		r.l.Tracer.Input(t.Store)
	}
	return source{value: t.Store.Value, views: t.Views}
}

func (r *recorder) wants(t *core.Tensor, q series.Quantity) bool {
	if q == series.Loss {
		return r.detail() >= lossOnly && measurable(t) && ir.Count(t.Dims) == 1
	}
	return r.detail() >= checked && measurable(t)
}

// measure reduces a tensor, unless that has just been done.
func (r *recorder) measure(t *core.Tensor, subject series.Subject) {
	if !r.wants(t, subject.Quantity) {
		return
	}
	last := r.step.last
	same := last.value == t.Store.Value && last.trace == r.traceID() && (last.tensor == t || len(last.tensor.Views)+len(t.Views) == 0)
	if same && last.form == r.formFor(subject) && len(last.subjects) < 4*maxTags {
		last.subjects = append(last.subjects, subject)
		return
	}
	if p := r.record(r.sourceOf(t), t, subject); p != nil {
		r.step.last = lastProbe{probe: p, tensor: t, value: t.Store.Value, trace: r.traceID()}
	}
}

func (r *recorder) formFor(subject series.Subject) form {
	switch {
	case subject.Quantity == series.Loss:
		return itself
	case subject.Quantity == series.RootOperand:
		return infinities
	case r.detail() == checked:
		return largest
	}
	return moments
}

// record adds a probe of a source, which has t's type. It returns nil if the step has too many.
func (r *recorder) record(from source, t *core.Tensor, subject series.Subject) *probe {
	l, s := r.l, r.step
	s.last = lastProbe{}
	if len(s.probes) >= maxProbes {
		return nil
	}
	p := &probe{form: r.formFor(subject), count: ir.Count(t.Dims), dtype: t.DType, subjects: []series.Subject{subject}}
	if from.launched() && !l.Tracing() && p.form == itself && from.isPlainFloat32() { // which needs no launch
		s.copies = append(s.copies, hostVector{HostCopy: from.value.CopyToHost(), probes: []int{len(s.probes)}})
		s.probes = append(s.probes, p)
		return p
	}
	// An update may be the last thing in a cell, when no flush is to come.
	if from.launched() && !l.Tracing() && (!l.Deferring() || from.less != nil) {
		r.addReady(p, from)
		return p
	}
	site := &event.Site{Op: Op, At: l.At, Module: subject.Module.Path, ModuleTypes: subject.Module.Types}
	var result *deferfuse.Value
	r.recordAt(site, from.value.Device, func(c *core.Call) { result = p.reduce(c, from).Value() })
	if l.Tracing() {
		l.OwnTracer().IsMeasurement(func(v *deferfuse.Value) { r.addResult(p, v) })
		if l.OwnTracer().AheadOfTime() {
			return p
		}
	}
	r.addResult(p, result)
	return p
}

// recordAt has f record primitives that are no part of any unit.
func (r *recorder) recordAt(site *event.Site, d *deferfuse.Device, f func(c *core.Call)) {
	l := r.l
	unit, probing := l.Unit, l.Probing
	defer func() { l.Unit, l.Probing = unit, probing }()
	l.Unit, l.Probing = core.Unit{Site: site, Device: d}, true
	f(l.NewCall(d, core.Arguments{}))
}

// addResult has the next flush compute a probe's numbers. A replay calls it too, perhaps after the recording has stopped.
func (r *recorder) addResult(p *probe, v *deferfuse.Value) {
	s := r.step
	if s == nil || len(s.probes) >= maxProbes {
		return
	}
	v.HoldAsResult()
	s.vectors = append(s.vectors, vector{value: v, probes: []int{len(s.probes)}})
	s.probes = append(s.probes, p)
}

func (r *recorder) addReady(p *probe, from source) {
	s := r.step
	for _, v := range from.values() {
		v.Keep()
		s.readyBytes += v.Bytes()
	}
	s.ready = append(s.ready, reading{source: from, probe: len(s.probes)})
	s.probes = append(s.probes, p)
	if len(s.ready) == maxReady || s.readyBytes >= maxReadyBytes {
		r.launchReady(s)
	}
}

// launchReady reduces the values that wait.
func (r *recorder) launchReady(s *step) {
	for _, group := range byPlace(s.ready, func(x reading) *deferfuse.Value { return x.value }) {
		var probes []int
		joined := r.launchApart(group[0].value.Device, func(c *core.Call) (parts []*core.Tensor) {
			for _, x := range group {
				parts = append(parts, s.probes[x.probe].reduce(c, x.source))
				probes = append(probes, x.probe)
			}
			return parts
		})
		if joined != nil {
			s.vectors = append(s.vectors, vector{value: joined, probes: probes})
		}
	}
	s.dropReady()
}

func (m *measurements) dropReady() {
	for _, x := range m.ready {
		for _, v := range x.values() {
			v.Unkeep()
		}
	}
	m.ready, m.readyBytes = nil, 0
}

// launchApart launches some vectors as one, and returns that. It returns nil if the launch is refused.
func (r *recorder) launchApart(d *deferfuse.Device, vectors func(c *core.Call) []*core.Tensor) (joined *deferfuse.Value) {
	if d.Gone() {
		return nil
	}
	tracer := r.l.Tracer
	defer func() { r.l.Tracer = tracer }()
	r.l.Tracer = nil
	// The site has no line, so these launches never count as one line's recompiling.
	r.recordAt(&event.Site{Op: Op}, d, func(c *core.Call) {
		joined = d.LaunchApart(Op, func() *deferfuse.Value { return concatenate(c, vectors(c)).Unowned() })
	})
	return joined
}

// byPlace groups things by the device or the mesh that their values are on, and keeps their order.
func byPlace[T any](all []T, valueOf func(T) *deferfuse.Value) (groups [][]T) {
	meshOf := func(v *deferfuse.Value) *ir.Mesh {
		if v.Sharding == nil {
			return nil
		}
		return v.Sharding.Mesh
	}
	for _, thing := range all {
		v := valueOf(thing)
		i := slices.IndexFunc(groups, func(group []T) bool {
			first := valueOf(group[0])
			return first.Device == v.Device && meshOf(first) == meshOf(v) && len(group) < maxReady
		})
		if i < 0 {
			i = len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], thing)
	}
	return groups
}

// reduce records the probe's numbers, as a vector of Float32 that every device of a mesh has whole.
func (p *probe) reduce(c *core.Call, from source) *core.Tensor {
	x := core.ReadThrough(c.FromValue(from.value), from.views).Wide()
	if from.less != nil {
		x = x.Sub(core.ReadThrough(c.FromValue(from.less), from.views).Wide())
	}
	var numbers []*core.Tensor
	switch p.form {
	case largest:
		numbers = append(numbers, reduceAll(ir.ReduceMax, x.Abs()))
	case moments:
		numbers = momentsOf(x)
	case infinities:
		numbers = append(numbers, countTrue(x.IsInf()))
	case itself:
		numbers = append(numbers, x)
	}
	for i, number := range numbers {
		numbers[i] = number.To(ir.Float32).Reshape([]int{1})
	}
	result := concatenate(c, numbers)
	if s := result.Sharding(); s != nil {
		result = result.Reshard(s.Mesh.Replicate())
	}
	if result.Value() == from.value { // a trace takes the newest primitive for the result
		result = result.Unary(ir.Copy)
	}
	return result
}

// smallestScale is the least normal Float32. Hardware that flushes smaller numbers to zero can still divide by it.
const smallestScale = 0x1p-126

// momentsOf scales the elements by the largest before it squares them, so the sum neither overflows nor underflows.
func momentsOf(x *core.Tensor) []*core.Tensor {
	size := x.Abs()
	isFinite := size.Lt(math.Inf(1))
	finite := isFinite.Where(size, 0)
	greatest := reduceAll(ir.ReduceMax, finite)
	scaled := finite.Div(greatest.Maximum(smallestScale))
	if x.DType == ir.Float64 {
		greatest = greatest.Minimum(math.MaxFloat32)
	}
	return []*core.Tensor{greatest, reduceAll(ir.ReduceSum, scaled.Mul(scaled)), countTrue(size.Eq(0)), countTrue(isFinite.Not())}
}

func reduceAll(p ir.Prim, x *core.Tensor) *core.Tensor {
	if x.Rank() == 0 {
		return x
	}
	return x.Reduce(p, shape.Range(0, x.Rank()), false)
}

func countTrue(x *core.Tensor) *core.Tensor { return reduceAll(ir.ReduceSum, x.To(ir.Float32)) }

func concatenate(c *core.Call, vectors []*core.Tensor) *core.Tensor {
	if len(vectors) == 1 {
		return vectors[0]
	}
	length := 0
	for _, v := range vectors {
		length += v.Dims[0]
	}
	return c.Record(ir.Concat, ir.Float32, []int{length}, []int{0}, vectors...)
}
