package emulated

// A tracer finds the origins of the NaNs and infinities that one worker is writing. It computes their tile
// again, step by step, with a register for each instruction. That gives the bits that the kernel got, since
// fusing changes no number. From the last instruction it then follows each element back through the operands
// that are to blame: those that are NaNs for a NaN, the infinite ones for an infinity, and the chosen one for a
// Select. The path ends at the instruction that first made such a number, or at a load. What was loaded from a buffer
// has that buffer's origins, and what an earlier stage has made is traced through that stage: see sources.go.

import (
	"math"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
	"github.com/gotpu/gotpu/internal/simd"
)

type tracer struct {
	owner *worker
	// launch is nil between stages.
	launch   *launch
	findings origin.Findings
	// replays has one for each stage of the kernel.
	replays []*replay
	// made has the origins that it has found so far, and lines the sources of rows and columns of products.
	made  map[cause]*origin.Origin
	lines map[line]origin.Sources
	// inputs has the origins of the buffers that it has come to, and body the sources of a custom kernel.
	inputs  []input
	body    *origin.Sources
	scratch [64]float64
	// groups has the products of one item of a ragged stage's batch.
	groups     []groupProduct
	groupsItem int

	// steps counts those that the backend's effort has yet to be told of. Once that is spent, it traces a sample, and stops.
	steps int
	spent bool
	// firstIntact is the first row of a row kernel whose inputs are all still there.
	firstIntact int
}

// sampled is how many of a mask's infinities a tracer follows in a tile, and how many NaNs once the allowance is spent.
const sampled = 16

// A cause tells one origin from another within a kernel.
type cause struct {
	node     int
	isNaN    bool
	infinity *origin.Origin
}

// trace returns the worker's tracer, ready for the stage that is running.
func (w *worker) trace(l *launch) *tracer {
	if w.tracer == nil {
		w.tracer = &tracer{owner: w, made: map[cause]*origin.Origin{}, lines: map[line]origin.Sources{}}
	}
	t := w.tracer
	if t.launch != l {
		t.reset(l)
		l.alarmed.Store(true)
	}
	t.account()
	return t
}

func (t *tracer) reset(l *launch) {
	if t.launch != nil {
		t.account()
	}
	t.launch, t.findings, t.spent, t.firstIntact = l, origin.Findings{}, false, 0
	t.inputs, t.body, t.groups = nil, nil, nil
	clear(t.made)
	clear(t.lines)
	for _, r := range t.replays {
		r.stepwise, r.launch, r.fold = nil, nil, fold{}
	}
}

// account tells the backend of the steps so far, and finds out whether there may be more.
func (t *tracer) account() {
	effort := &t.launch.program.backend.effort
	effort.steps.Add(int64(t.steps))
	t.steps = 0
	t.spent = t.spent || effort.spent() || len(t.findings.Runs[origin.NaN]) > origin.MaxRuns
}

// tile traces n loop positions of a Copy stage, from first.
func (t *tracer) tile(s *stage, first, n int) {
	if kernel := &t.launch.program.x.Kernels[t.launch.kernel]; kernel.Rows > 0 && t.launch.overwrites {
		t.firstIntact = ceilDiv(first, ir.Count(s.Loops)/kernel.Rows)
	}
	for _, r := range t.replays {
		r.n = 0 // since their registers may point at what has been overwritten
	}
	r, last := t.replay(s.index, first, n), len(s.Code)-1
	var pass pass
	s.dest.runs(&r.worker, func(lo, hi, at int) {
		stride := s.dest.stride()
		for e := lo; e < hi; e++ {
			if e == lo || stride != 1 {
				pass.joinable = [origin.Classes]bool{}
			}
			if c, wanted := t.wants(&pass, r.value(last, e)); wanted {
				t.note(&pass, c, at+(e-lo)*stride, t.element(r, e))
			}
		}
	})
	t.endPass(&pass)
}

// written traces n elements of the result from first, which a stage that is no Copy has written.
func (t *tracer) written(s *stage, first, n int) {
	for _, r := range t.replays {
		r.n = 0
	}
	var values [tile]float64
	ir.Decode(values[:n], t.launch.resultType().DType, t.launch.result, first, 1)
	var pass pass
	for e, x := range values[:n] {
		if c, wanted := t.wants(&pass, x); wanted {
			t.note(&pass, c, first+e, t.resultOf(s.index, first+e, c))
		}
	}
	t.endPass(&pass)
}

// A pass is what a tracer has met in one tile.
type pass struct {
	// met counts the elements of each class, and masked the infinities that were traced to a literal, as a mask's are.
	met, masked [origin.Classes]int
	// joinable is set for a class whose last run may grow, since all from there on has been written and traced.
	joinable [origin.Classes]bool
}

// wants reports whether a number is to be traced, and if so gives its class.
func (t *tracer) wants(p *pass, x float64) (origin.Class, bool) {
	c, nonFinite := origin.ClassOf(x)
	if !nonFinite || t.owner.tolerance.Allows(x) {
		return c, false
	}
	p.met[c]++
	if t.spent && p.met[c] > sampled || p.masked[c] >= sampled {
		t.findings.Partial[c] = true
		return c, false
	}
	return c, true
}

func (t *tracer) note(p *pass, c origin.Class, position int, o *origin.Origin) {
	if c != origin.NaN && o.Kind == origin.Literal {
		p.masked[c]++
	}
	runs := t.findings.Runs[c]
	if last := len(runs) - 1; p.joinable[c] && runs[last].Origin.Equal(o) {
		runs[last].To = position + 1
		return
	}
	t.findings.Runs[c] = append(runs, origin.Run{From: position, To: position + 1, Origin: o})
	p.joinable[c] = true
}

// endPass has the worker tolerate, for the rest of the stage, what it has seen enough of.
func (t *tracer) endPass(p *pass) {
	tolerance := &t.owner.tolerance
	switch {
	case p.met[origin.NaN] > 0 && t.spent:
		*tolerance = simd.Anything
	case p.met[origin.PlusInf] > 0:
		*tolerance = simd.Infinities
	case p.met[origin.MinusInf] > 0:
		*tolerance = max(*tolerance, simd.MinusInf)
	case p.met[origin.NaN] == 0: // huge numbers have raised a false alarm
		*tolerance = min(*tolerance+1, simd.Infinities)
	}
	if ir.Count(t.launch.resultType().Dims) <= tile && !t.spent { // there is so little more that all can be traced
		*tolerance = simd.OnlyFinite
	}
	for c, x := range [...]float64{origin.NaN: math.NaN(), origin.PlusInf: math.Inf(1), origin.MinusInf: math.Inf(-1)} {
		t.findings.Partial[c] = t.findings.Partial[c] || tolerance.Allows(x)
	}
}

// A stepwise is a stage whose instructions are all steps, each with a register that it keeps.
type stepwise struct {
	stage
	// banks and places give each instruction's register.
	banks, places []int
}

func (s *stage) stepByStep() *stepwise {
	if made := s.stepwise.Load(); made != nil {
		return made
	}
	made := &stepwise{stage: stage{Stage: s.Stage, loads: s.loads, dest: s.dest}}
	for _, in := range s.Code {
		var args [3]int
		for j, a := range s.operands(in) {
			args[j] = made.places[a]
		}
		class := classOf(in.DType)
		bank := class.number()
		made.steps = append(made.steps, class.instruction(s, in, made.registers[bank], args))
		made.banks = append(made.banks, bank)
		made.places = append(made.places, made.registers[bank])
		made.registers[bank]++
	}
	s.stepwise.Store(made)
	return made
}

// A replay is the registers of one stage, for the tile that was last computed again.
type replay struct {
	worker
	*stepwise
	// origins has those of the element that is being traced, for each instruction whose turn is this one.
	origins []*origin.Origin
	turns   []int
	turn    int
	fold    fold
}

// replayOf returns the replay of one of the kernel's stages, with whatever tile it has.
func (t *tracer) replayOf(stage int) *replay {
	for len(t.replays) <= stage {
		t.replays = append(t.replays, new(replay))
	}
	r := t.replays[stage]
	if r.stepwise == nil {
		r.stepwise = t.stage(stage).stepByStep()
		r.begin(&r.worker, t.launch)
		r.origins, r.turns = make([]*origin.Origin, len(r.Code)), make([]int, len(r.Code))
		r.n = 0
	}
	return r
}

func (t *tracer) stage(i int) *stage { return t.launch.program.kernels[t.launch.kernel][i] }

// replay computes n loop positions of a stage again, from first.
func (t *tracer) replay(stage, first, n int) *replay {
	t.launch.pause()
	r := t.replayOf(stage)
	r.first, r.n, r.locals = first, n, t.owner.locals
	for _, step := range r.steps {
		step(&r.worker)
	}
	t.steps += len(r.steps) * (1 + n/32)
	return r
}

// value returns an instruction's for an element of the tile. An integer's is only good for messages.
func (r *replay) value(instruction, e int) float64 {
	switch place := r.places[instruction]; r.banks[instruction] {
	case f32s.index:
		return float64(r.f32.values[place][e])
	case f64s.index:
		return r.f64.values[place][e]
	default:
		return float64(r.i64.values[place][e])
	}
}

// position returns where in its buffer an access finds an element of the tile.
func (r *replay) position(a *access, e int) int {
	at := startOf(&a.Access, r.launch) + a.offset(r.first+e)
	if a.Index != nil {
		at += clamp(*a.Index, r.i64.values[r.places[a.Index.From]][e])
	}
	return at
}

// element returns the origin of the last instruction's value, which is not finite.
func (t *tracer) element(r *replay, e int) *origin.Origin {
	r.turn++
	return t.instruction(r, len(r.Code)-1, e)
}

func (t *tracer) instruction(r *replay, i, e int) (o *origin.Origin) {
	if r.turns[i] == r.turn {
		return r.origins[i]
	}
	t.steps++
	in := &r.Code[i]
	c, _ := origin.ClassOf(r.value(i, e))
	switch in.Prim {
	case ir.Param:
		o = t.loaded(r, r.loads[in.Args[0]], e, c)
	case ir.Const, ir.Scalar:
		o, _ = t.first(origin.Literal, in.Node, c, nil)
	case ir.Select:
		chosen := in.Args[1]
		if r.value(in.Args[0], e) == 0 {
			chosen = in.Args[2]
		}
		o = t.instruction(r, chosen, e)
	default:
		o = t.arithmetic(r, in, e, c)
	}
	r.turns[i], r.origins[i] = r.turn, o
	return o
}

func (t *tracer) arithmetic(r *replay, in *ir.Instr, e int, c origin.Class) *origin.Origin {
	var from origin.Sources
	for _, arg := range in.Args {
		if class, nonFinite := origin.ClassOf(r.value(arg, e)); nonFinite {
			from.Add(class, t.instruction(r, arg, e))
		}
	}
	o, isNew := t.computed(in.Node, in.Prim, c, &from)
	if isNew {
		for _, arg := range in.Args {
			o.Operands = append(o.Operands, r.value(arg, e))
		}
	}
	return o
}

// computed returns the origin of a number that a primitive has made from some others. It also reports
// whether that origin is new, so that the caller may still add to it.
func (t *tracer) computed(node int, p ir.Prim, c origin.Class, from *origin.Sources) (o *origin.Origin, isNew bool) {
	if inherited := from.Inherited(c); inherited != nil {
		return inherited, false
	}
	o, isNew = t.first(origin.Computed, node, c, from.Infinity())
	if isNew {
		o.Prim = p
	}
	return o, isNew
}

// first returns the origin of a number that a node is the first to make.
func (t *tracer) first(kind origin.Kind, node int, c origin.Class, infinity *origin.Origin) (o *origin.Origin, isNew bool) {
	key := cause{node: node, isNaN: c == origin.NaN, infinity: infinity}
	if known := t.made[key]; known != nil {
		return known, false
	}
	o = t.launch.label.New(kind, node)
	t.made[key] = o
	if o.Kind == origin.Unknown {
		return o, false
	}
	o.Infinity = infinity
	return o, true
}
