package emulated

// A launch gets the memory of all its kernels before it is queued, so it either fails at once and
// changes nothing, or runs to its end. Its job then has one step for each kernel, and runKernel
// chooses the implementation by the kernel's first stage.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// A program is an executable whose stages have been turned into closures.
type program struct {
	backend *Backend
	x       *ir.Executable
	kernels [][]*stage
	donated []int // the inputs that it frees or reuses
	// weighted lists the kernels that may keep a copy of an input.
	weighted []int
	work     int
	// watched is unset for the body of a custom kernel, in which nothing looks for NaNs.
	watched bool
}

// Load implements backend.Backend.
func (b *Backend) Load(x *ir.Executable) (backend.Program, error) {
	return b.load(x, !testUnwatched), nil
}

// testUnwatched lets a benchmark tell what it costs to look for NaNs.
var testUnwatched bool

func (b *Backend) load(x *ir.Executable, watched bool) *program {
	p := &program{backend: b, x: x, kernels: make([][]*stage, len(x.Kernels)), watched: watched}
	for k, kernel := range x.Kernels {
		p.kernels[k] = newStages(&kernel, watched && x.Buffers[x.Result(k)].DType.IsFloat())
		for _, s := range p.kernels[k] {
			if s.Prim.IsProduct() {
				// The high part of a bf16, or of a narrower float, is all of it.
				s.DType = x.Buffers[s.Loads[0].Buffer].DType
				if s.DType == ir.BFloat16 || s.DType.Size() == 1 {
					s.Precision = ir.PlainFloat
				}
			}
			if s.keepsWeights() && s.Loads[1].Buffer < x.Params {
				p.weighted = append(p.weighted, k)
			}
			p.work += s.work
		}
		for _, in := range append([]int{kernel.Reuses}, kernel.Frees...) {
			if in != ir.NoBuffer && in < x.Params {
				p.donated = append(p.donated, in)
			}
		}
	}
	return p
}

// A launch is the memory and the numbers that one run of a program works on. Its
// job's steps are the program's kernels.
type launch struct {
	job
	program *program
	// order, plus a kernel's index, places the kernel among all that were asked for.
	order   int
	buffers [][]byte
	// owners goes with buffers. A temporary has none, unless the launch is parked.
	owners []*buffer
	// accumulators holds, per kernel, where its reduction or product goes.
	accumulators [][]byte
	// weights, unless it is nil, holds each kernel's copy of its right operand.
	weights []weightsInUse
	scalars []ir.Number
	// result and accumulator belong to the kernel that is running.
	result, accumulator []byte
	timing
	watch
	// outer is set for the body of a custom kernel.
	outer *launch
}

// timing says who, if anyone, is told how long a launch's kernels take.
type timing struct {
	timer  backend.Timer
	number int
}

// Run implements backend.Program.
func (p *program) Run(inputs []backend.Buffer, scalars []ir.Number) ([]backend.Buffer, error) {
	return p.RunTimed(inputs, scalars, nil, 0)
}

// RunTimed implements backend.Timed.
func (p *program) RunTimed(inputs []backend.Buffer, scalars []ir.Number, timer backend.Timer, launch int) ([]backend.Buffer, error) {
	b, owners := p.backend, make([]*buffer, len(p.x.Buffers))
	for i, in := range inputs {
		own, ok := in.(*buffer)
		if !ok {
			return nil, backend.ErrForeignBuffer
		}
		owners[i] = own
	}
	if err := b.queue.waitForRoom(); err != nil {
		return nil, err
	}
	if err := unpark(owners[:len(inputs)]...); err != nil {
		return nil, err
	}
	outputs := make([]backend.Buffer, len(p.x.Outputs))
	for i, out := range p.x.Outputs {
		owners[out] = &buffer{pool: &b.Memory, holds: 1}
		outputs[i] = owners[out]
	}
	if err := p.start(owners, scalars, b.kernels, timing{timer: timer, number: launch}, &b.label); err != nil {
		return nil, err
	}
	b.kernels += len(p.kernels)
	return outputs, nil
}

// start gives the outputs among owners their memory, and queues a launch.
func (p *program) start(owners []*buffer, scalars []ir.Number, order int, t timing, label *origin.Label) error {
	slots := make([][]byte, len(p.x.Buffers)+len(p.kernels))
	l := &launch{
		program: p, order: order, owners: owners, scalars: scalars, timing: t, watch: watch{label: *label},
		buffers: slots[:len(p.x.Buffers)], accumulators: slots[len(p.x.Buffers):],
	}
	for i, in := range owners[:p.x.Params] {
		l.buffers[i] = in.data
	}
	if err := p.place(l); err != nil {
		return err
	}
	for _, in := range p.donated {
		owners[in].holds--
		if owners[in].holds == 0 { // and place has dealt with its memory
			owners[in].dropCopies()
		}
	}
	for _, out := range p.x.Outputs {
		owners[out].data = l.buffers[out]
	}
	l.job = job{task: l, work: p.work, steps: len(p.kernels), pausable: true}
	p.backend.queue.submit(&l.job)
	return nil
}

func (l *launch) step(pool workerPool, k int) {
	if l.timer == nil {
		l.runStep(pool, k)
		return
	}
	start := event.Now()
	l.runStep(pool, k)
	if !l.slept {
		l.timer.Ran(l.number, k, start, event.Now())
	}
	// An idle worker still points to its last launch, which must not keep a cell's log alive.
	if k == len(l.program.kernels)-1 {
		l.timer = nil
	}
}

func (l *launch) runStep(pool workerPool, k int) {
	l.result = l.buffers[l.program.x.Result(k)]
	l.accumulator = l.accumulators[k]
	l.beginWatch(k)
	if kernel := &l.program.x.Kernels[k]; kernel.Rows > 0 {
		pool.runRows(l, kernel, l.program.kernels[k])
	} else if len(l.result) > 0 {
		pool.runKernel(l, l.program.kernels[k])
	}
	l.endWatch(pool)
}

// mayTake reports whether a buffer that the program is done with can be written
// over. A parked kernel may have yet to read it.
func (l *launch) mayTake(b int) bool { return b >= l.program.x.Params || l.owners[b].holds == 1 }

// place gives every buffer its memory. What the launch frees is kept from the
// pool until the end, so that a failure can leave the inputs as they were.
func (p *program) place(l *launch) error {
	pool := &p.backend.Memory
	var taken, spare [][]byte
	get := func(size int64) ([]byte, error) {
		want := int(hostmem.BlockSize(size))
		for i, block := range slices.Backward(spare) {
			if cap(block) == want {
				spare = slices.Delete(spare, i, i+1)
				return block[:size], nil
			}
		}
		block, err := pool.Get(size)
		if err != nil {
			return nil, err
		}
		taken = append(taken, block)
		return block[:size], nil
	}
	for k, kernel := range p.x.Kernels {
		result, first := p.x.Result(k), kernel.Stages[0]
		t := p.x.Buffers[result]
		var err error
		inPlace := kernel.Reuses != ir.NoBuffer && l.mayTake(kernel.Reuses)
		if inPlace {
			l.buffers[result] = l.buffers[kernel.Reuses]
		} else {
			l.buffers[result], err = get(t.Bytes())
		}
		l.accumulators[k] = l.buffers[result]
		if err == nil && kernel.Rows == 0 && first.Prim != ir.Copy && (first.DType != t.DType || inPlace) {
			l.accumulators[k], err = get(ir.Type{DType: first.DType, Dims: t.Dims}.Bytes())
			spare = append(spare, l.accumulators[k])
		}
		if scratch := p.kernels[k][0].scratch(ir.Count(t.Dims), len(p.backend.queue.workers)); err == nil && scratch > stagingLimit {
			err = pool.MakeRoom(scratch)
		}
		if err != nil {
			for _, block := range taken {
				pool.Put(block)
			}
			return &backend.KernelError{Kernel: k, Err: err}
		}
		for _, b := range kernel.Frees {
			if l.mayTake(b) {
				spare = append(spare, l.buffers[b])
			}
		}
	}
	p.findWeights(l)
	for _, block := range spare {
		pool.Put(block)
	}
	return nil
}

func (pool workerPool) runKernel(l *launch, stages []*stage) {
	first, epilogue := stages[0], stages[1:]
	switch {
	case first.Prim == ir.Dot:
		pool.dot(l, first, epilogue)
		return
	case first.Prim.IsRagged():
		pool.ragged(l, first)
		pool.runStores(l, epilogue)
	case first.Prim == ir.Custom:
		pool.runCustom(l, first)
	case first.Prim.IsRowwise():
		first.typed.rows(pool, l, first)
	case first.Prim == ir.Conv && first.slides():
		pool.slide(l, first, epilogue)
	case first.Prim == ir.Conv:
		first.typed.convolve(pool, l, first)
		pool.runStores(l, epilogue)
	case first.Prim.IsPool():
		classOf(l.program.x.Buffers[first.Loads[0].Buffer].DType).pool(pool, l, first)
		pool.runStores(l, epilogue)
	case first.Prim.IsReduce():
		first.typed.reduce(pool, l, first)
		pool.runStores(l, epilogue)
	default:
		pool.runStores(l, stages)
		return
	}
	if first.watched {
		pool.checkResult(l, first)
	}
}

// runStores runs stages that are each a Copy or a scatter.
func (pool workerPool) runStores(l *launch, stages []*stage) {
	for _, s := range stages {
		count := ir.Count(s.Loops)
		switch {
		case count == 0:
		case s.copiesOntoItself(l):
			l.found = l.originsOf(s.loads[s.Code[0].Args[0]].Buffer)
		case s.transposes() && l.originsOf(s.loads[0].Buffer).IsUniform():
			pool.transpose(l, s)
			l.found = l.originsOf(s.loads[0].Buffer)
		case s.Prim.IsScatter(): // one thread, since updates may collide
			s.begin(&pool[0], l)
			s.typed.scatter(&pool[0], s, count)
		default:
			share := pool.share(count, chunk, maxShare)
			pool.each(ceilDiv(count, share), s.work, func(w *worker, task int) {
				s.begin(w, l)
				s.typed.store(w, s, task*share, min((task+1)*share, count))
			})
		}
		l.collect(pool)
	}
}

// copiesOntoItself spots the first stage of an update that is done in place.
func (s *stage) copiesOntoItself(l *launch) bool {
	if s.Prim != ir.Copy || len(s.Code) != 1 || s.Code[0].Prim != ir.Param || !s.dest.contiguous {
		return false
	}
	from := s.loads[s.Code[0].Args[0]]
	return from.contiguous && from.Buffer >= 0 && &l.buffers[from.Buffer][0] == &l.result[0]
}
