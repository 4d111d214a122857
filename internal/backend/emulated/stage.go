package emulated

// A stage is interpreted a tile at a time. Each instruction becomes a closure, called a step, which
// applies one vector routine to registers of 512 elements. Registers are allocated by last use, so a
// long chain stays in the first-level cache. In a large kernel, fused.go replaces the last steps
// with one loop of machine code.

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd"
)

const (
	tile  = 512       // elements in a register
	chunk = 64 * tile // the fewest elements in a task
	// maxHoisted bounds the registers that are filled once a task with a number,
	// and not once a tile, so that a long chain's registers still fit the cache.
	maxHoisted = 8
)

// A worker is one thread's registers, and the tile that they hold.
type worker struct {
	f32      bank[float32] // Bool, as 0 and 1, and floats of up to 32 bits
	f64      bank[float64]
	i64      bank[int64]
	matmul   simd.Workspace
	operands [2]simd.Matrix
	region   region
	frame    *simd.Frame
	launch   *launch
	// out is where the stage stores, and locals are what a row kernel's earlier stages made.
	out      window
	locals   []window
	first, n int
	// ahead, if not nil, is what a fusion prefetches.
	ahead []byte
	// numbers has the scalars that it reads.
	numbers  []float32
	rowPlans []rowPlan
	// tolerance is what it stores without a closer look, which tracer then takes. guard is its frame's.
	tolerance, guard simd.Tolerance
	tracer           *tracer
	_                [falseSharingGap]byte
}

// falseSharingGap is the bytes that keep what two cores write at every tile out of one cache line, and its neighbour.
const falseSharingGap = 128

// paddedSlice returns an empty slice that shares no cache line with another.
func paddedSlice[T any]() []T {
	return make([]T, falseSharingGap, 2*falseSharingGap)[falseSharingGap/4:][:0:falseSharingGap]
}

// A bank is the registers of one Go type. A register's values are in its own
// space, or in the buffer that they were loaded from.
type bank[T simd.Real] struct {
	space, values [][]T
	block         []T // of a result that is not yet in its place
}

func (b *bank[T]) reserve(registers int) {
	if b.space == nil && registers > 0 {
		b.space, b.values = paddedSlice[[]T](), paddedSlice[[]T]()
	}
	for len(b.space) < registers {
		b.space = append(b.space, simd.Aligned[T](tile))
		b.values = append(b.values, nil)
	}
}

// output returns the space in which to compute a register's next values.
func (b *bank[T]) output(register, n int) []T {
	b.values[register] = b.space[register][:n]
	return b.values[register]
}

// A step computes one instruction for the worker's tile.
type step func(*worker)

// A stage is an ir.Stage with registers allocated and routines chosen.
type stage struct {
	ir.Stage
	loads        []*access
	dest         *access
	typed        typed // of the last value
	setup, steps []step
	fused        fusion
	registers    [3]int // how many, by bank
	// result and destIndex are the registers of the last value and of Dest.Index.
	result, destIndex int
	work              int
	body              *program   // of a custom kernel
	idleCores         *sync.Pool // that ran its body in earlier launches
	product           product    // of a Dot
	pooling           *pooling
	// index is its place in its kernel. A stage is watched if it writes floats to the kernel's result.
	index   int
	watched bool
	// stepwise is made when a NaN first has to be traced through the stage.
	stepwise atomic.Pointer[stepwise]
}

func newStages(k *ir.Kernel, watched bool) []*stage {
	large := simd.Fuses(ir.Copy) && slices.ContainsFunc(k.Stages, func(s ir.Stage) bool { return ir.Count(s.Loops) >= minFused })
	load := func(all []ir.Stage) (stages []*stage) {
		for i := range all {
			writesResult := i == len(all)-1 || k.Rows == 0 && all[i].Prim == ir.Copy
			stages = append(stages, newStage(&all[i], large, watched && writesResult))
			stages[i].index = i
		}
		return stages
	}
	if large && k.Rows > 0 {
		if stages := load(inlineLocals(k)); !slices.ContainsFunc(stages, func(s *stage) bool { return len(s.steps) > 0 }) {
			return stages
		}
	}
	return load(k.Stages)
}

func newStage(in *ir.Stage, large, watched bool) *stage {
	s := &stage{Stage: *in, watched: watched, typed: classOf(in.DType), work: ir.Count(in.Loops) * (len(in.Code) + 1)}
	switch {
	case s.Prim == ir.Custom:
		s.body, s.idleCores = new(Backend).load(s.Loop.Body, false), new(sync.Pool)
		s.work = ir.Count(s.Loop.Batch) * s.Loop.Count() * (s.body.work + tile)
		return s
	case s.Prim == ir.Conv:
		s.work = s.work * ir.Count(s.Window.Kernel[2:]) / 4
		return s
	case s.Prim.IsPool():
		s.pooling = newPooling(in)
		s.work = int(min(2*float64(ir.Count(s.Pool.Windows))*s.Pool.Taps(), ir.MaxElements))
		return s
	case s.Prim == ir.Dot:
		s.product, s.work = newProduct(in), s.work/4
		return s
	case s.Prim.IsRagged():
		s.work = int(min(s.Ragged().Products()/4, ir.MaxElements))
		return s
	case len(s.Code) == 0: // it has been inlined
		return s
	case s.Prim.IsRowwise():
		s.typed = classOf(s.Code[len(s.Code)-1].DType)
		s.work = 16 * s.work
	}
	for _, a := range s.Loads {
		s.loads = append(s.loads, newAccess(a, s.Loops))
	}
	if s.Prim == ir.Copy || s.Prim.IsScatter() {
		s.dest = newAccess(s.Dest, s.Loops)
	}
	for _, a := range append(slices.Clip(s.loads), s.dest) {
		a.findConstantIndex(s)
	}
	s.tabulateMasks()
	if large && ir.Count(s.Loops) > 0 {
		s.fused = s.fuse()
	}
	s.allocate()
	return s
}

// operands lists the instructions that one reads.
func (s *stage) operands(in ir.Instr) []int {
	switch {
	case in.Prim.IsElementwise():
		return in.Args
	case in.Prim == ir.Param && s.loads[in.Args[0]].Index != nil:
		return []int{s.loads[in.Args[0]].Index.From}
	}
	return nil
}

// isUniform reports whether an instruction gives the same for every element, before the kernel starts.
func (s *stage) isUniform(in ir.Instr) bool {
	return in.Prim == ir.Const || in.Prim == ir.Scalar || in.Prim == ir.Param && s.loads[in.Args[0]].uniform()
}

// allocate gives each instruction a register, and makes its steps.
func (s *stage) allocate() {
	last := len(s.Code) - 1
	lastUse, fused := make([]int, len(s.Code)), &s.fused
	for i, in := range s.Code {
		for _, a := range s.operands(in) {
			lastUse[a] = i
		}
	}
	if s.Prim.IsScatter() {
		lastUse[s.Dest.Index.From] = len(s.Code)
	}
	for i, in := range fused.streams {
		if i > 0 && in.inRegister() {
			lastUse[in.instruction] = len(s.Code)
		}
	}
	var free [3][]int
	register := make([]int, len(s.Code))
	for i, in := range s.Code {
		class := classOf(in.DType)
		if fused.covers(i) || lastUse[i] == 0 && i < last { // nothing reads the operands of a mask
			continue
		}
		hoist := i < last && s.isUniform(in) && len(s.setup) < maxHoisted
		var args [3]int
		for j, a := range s.operands(in) {
			args[j] = register[a]
			if lastUse[a] == i {
				b := classOf(s.Code[a].DType).number()
				free[b] = append(free[b], register[a])
				lastUse[a] = -1
			}
		}
		// The last value needs a register to itself: see store.
		if b := class.number(); hoist || i == last || len(free[b]) == 0 {
			register[i] = s.registers[b]
			s.registers[b]++
		} else {
			register[i] = free[b][len(free[b])-1]
			free[b] = free[b][:len(free[b])-1]
		}
		if made := class.instruction(s, in, register[i], args); hoist {
			s.setup = append(s.setup, made)
			lastUse[i] = len(s.Code)
		} else {
			s.steps = append(s.steps, made)
		}
	}
	for i := range fused.streams {
		fused.streams[i].register = register[fused.streams[i].instruction]
	}
	if fused.covers(last) && fused.sink == toRegister {
		register[last] = s.registers[f32s.index]
		s.registers[f32s.index]++
		s.steps = append(s.steps, func(w *worker) { fused.run(w, bytesOf(w.f32.output(s.result, w.n)), -w.first, w.first, w.n) })
	}
	s.result = register[last]
	if s.Prim.IsScatter() {
		s.destIndex = register[s.Dest.Index.From]
	}
}

// begin readies a worker's registers for the stage, which must not be empty.
func (s *stage) begin(w *worker, l *launch) {
	w.f32.reserve(s.registers[0])
	w.f64.reserve(s.registers[1])
	w.i64.reserve(s.registers[2])
	w.launch = l
	w.out = window{data: l.result}
	w.ahead = nil
	w.first = 0
	w.n = min(tile, ir.Count(s.Loops))
	for _, step := range s.setup {
		step(w)
	}
}

// evaluate returns the stage's values at n loop positions from first.
func (c registerClass[T]) evaluate(w *worker, s *stage, first, n int) []T {
	w.launch.pause()
	w.first, w.n = first, n
	for _, step := range s.steps {
		step(w)
	}
	return c.bank(w).values[s.result][:n]
}
