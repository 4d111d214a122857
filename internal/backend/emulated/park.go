package emulated

// After an interrupt, the queue is taken apart into single kernels, each parked
// on the buffer that it makes. A parked kernel holds its inputs. It is queued
// again when its buffer is read, and dropped when its buffer is freed.
//
// Queued launches share blocks, on the promise that they run in order. So the
// kernels that have not begun give theirs back, and get new ones if they are
// revived, and inputs that were freed ahead of time are reclaimed from the pool.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// Interrupt pauses the running kernel at its next tile. Until Resume, waits and
// new work end in backend.ErrInterrupted. Unlike the other methods, it may be
// called at any time.
func (b *Backend) Interrupt() { b.queue.interrupt() }

// Interrupted reports whether Interrupt has been called since the last Resume. It
// too may be called at any time.
func (b *Backend) Interrupted() bool { return b.queue.interrupted.Load() }

// Resume ends an interrupt, and reports whether there was one. It parks what was
// queued, so new work waits only for the kernels whose results it reads.
func (b *Backend) Resume() bool {
	if !b.Interrupted() {
		return false
	}
	jobs := b.queue.empty()
	b.shedCopies() // which may have been given the blocks of inputs
	for _, j := range jobs {
		switch t := j.task.(type) {
		case *launch:
			t.vacate()
		case *upload:
			t.to.vacate()
		case *bufferCopy:
			t.to.vacate()
		}
	}
	// Readers come first, so that a result with no holds is known to be dead.
	for _, j := range slices.Backward(jobs) {
		switch t := j.task.(type) {
		case *launch:
			t.park()
		case *bufferCopy:
			t.park()
		case *upload:
			park(&parked{order: -1, result: t.to, start: t.start}) // it reads nothing, so it may go first
		}
	}
	return true
}

// A parked kernel or upload is off the queue, until its result is needed.
type parked struct {
	order  int
	inputs []*buffer
	result *buffer
	// start queues the work and gives up the holds on inputs, or changes nothing.
	start func() error
	// stop, if not nil, ends a kernel that has begun.
	stop func()
}

// park keeps p if anything holds its result.
func park(p *parked) {
	if p.result.holds == 0 {
		if p.stop != nil {
			p.stop()
		}
		return
	}
	p.result.maker = p
	for _, in := range p.inputs {
		in.holds++
		if in.holds == 1 && in.data != nil {
			in.pool.Reclaim(in.data)
		}
	}
}

func (p *parked) drop() {
	p.result.maker = nil
	if p.stop != nil {
		p.stop()
	}
	freeAll(p.inputs)
}

func freeAll(buffers []*buffer) {
	for _, b := range buffers {
		b.Free()
	}
}

// unpark queues the parked work that buffers depend on. It keeps the order in
// which that was asked for, and so the lifetimes that were planned.
func unpark(buffers ...*buffer) error {
	if !slices.ContainsFunc(buffers, func(b *buffer) bool { return b.maker != nil }) {
		return nil
	}
	var needed []*parked
	seen := map[*parked]bool{}
	need := func(buffers []*buffer) {
		for _, b := range buffers {
			if b.maker != nil && !seen[b.maker] {
				seen[b.maker] = true
				needed = append(needed, b.maker)
			}
		}
	}
	need(buffers)
	for i := 0; i < len(needed); i++ {
		need(needed[i].inputs)
	}
	slices.SortStableFunc(needed, func(a, b *parked) int { return cmp.Compare(a.order, b.order) })
	for _, p := range needed {
		if err := p.start(); err != nil {
			// The kernel's index would be taken for one of the caller's.
			if full := (*hostmem.Error)(nil); errors.As(err, &full) {
				return fmt.Errorf("out of host memory for the work that an interrupt left: %w", full)
			}
			return err
		}
		p.result.maker = nil
	}
	return nil
}

// vacate gives back the memory of a buffer that nothing has begun to fill.
func (b *buffer) vacate() {
	if b.holds > 0 {
		b.pool.Put(b.data)
	}
	b.data = nil
}

// waiting is the first kernel that has not begun.
func (l *launch) waiting() int {
	if l.begun() {
		return l.next + 1
	}
	return l.next
}

// vacate gives every temporary an owner, and takes the waiting kernels' memory.
func (l *launch) vacate() {
	for b, data := range l.buffers {
		if l.owners[b] == nil {
			l.owners[b] = &buffer{pool: &l.program.backend.Memory, data: data, earlier: func() *origin.Map { return l.temporary(b) }}
		}
	}
	for k := l.waiting(); k < l.steps; k++ {
		l.owners[l.program.x.Result(k)].vacate()
	}
}

// park parks each kernel that is not finished, from the last.
func (l *launch) park() {
	for k := l.steps - 1; k >= l.waiting(); k-- {
		park(l.waitingKernel(k))
	}
	if l.begun() {
		l.steps = l.next + 1
		park(l.pausedKernel())
	}
}

// waitingKernel is revived as a launch of its own.
func (l *launch) waitingKernel(k int) *parked {
	b, x, scalars, label := l.program.backend, l.program.x, l.scalars, l.label
	p := &parked{order: l.order + k, result: l.owners[x.Result(k)]}
	for _, in := range inputsOf(x.Kernels[k]) {
		p.inputs = append(p.inputs, l.owners[in])
	}
	p.start = func() error {
		return b.load(isolate(x, k), true).start(append(slices.Clone(p.inputs), p.result), scalars, p.order, timing{}, &label)
	}
	return p
}

// pausedKernel keeps all the memory that it was working on.
func (l *launch) pausedKernel() *parked {
	b, x, k := l.program.backend, l.program.x, l.next
	p := &parked{order: l.order + k, result: l.owners[x.Result(k)]}
	inResult := func(data []byte) bool { return unsafe.SliceData(data) == unsafe.SliceData(p.result.data) }
	for _, in := range inputsOf(x.Kernels[k]) {
		if !inResult(l.buffers[in]) {
			p.inputs = append(p.inputs, l.owners[in])
		}
	}
	if !inResult(l.accumulators[k]) {
		p.inputs = append(p.inputs, &buffer{pool: &b.Memory, data: l.accumulators[k]})
	}
	if held := l.kept().held; held != nil {
		p.inputs = append(p.inputs, held)
	}
	p.start = func() error {
		b.queue.submit(&l.job)
		freeAll(p.inputs)
		return nil
	}
	p.stop = func() { b.queue.drop(&l.job) }
	return p
}

// inputsOf lists the buffers that a kernel reads, each once.
func inputsOf(kernel ir.Kernel) (inputs []int) {
	for _, s := range kernel.Stages {
		for _, a := range s.Loads {
			if a.Buffer >= 0 {
				inputs = append(inputs, a.Buffer)
			}
		}
	}
	slices.Sort(inputs)
	return slices.Compact(inputs)
}

// isolate returns kernel k as an executable that takes over all its inputs.
func isolate(x *ir.Executable, k int) *ir.Executable {
	inputs := inputsOf(x.Kernels[k])
	one := &ir.Executable{Params: len(inputs), Scalars: x.Scalars, Outputs: []int{len(inputs)}}
	kernel := ir.Kernel{Stages: slices.Clone(x.Kernels[k].Stages), Rows: x.Kernels[k].Rows, Locals: x.Kernels[k].Locals, Reuses: ir.NoBuffer}
	for i, in := range inputs {
		one.Buffers = append(one.Buffers, x.Buffers[in])
		if in == x.Kernels[k].Reuses {
			kernel.Reuses = i
		} else {
			kernel.Frees = append(kernel.Frees, i)
		}
	}
	for i := range kernel.Stages {
		loads := slices.Clone(kernel.Stages[i].Loads)
		for j, a := range loads {
			if a.Buffer >= 0 {
				loads[j].Buffer, _ = slices.BinarySearch(inputs, a.Buffer)
			}
		}
		kernel.Stages[i].Loads = loads
	}
	one.Buffers = append(one.Buffers, x.Buffers[x.Result(k)])
	one.Kernels = []ir.Kernel{kernel}
	return one
}
