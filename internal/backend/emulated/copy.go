package emulated

import "github.com/gotpu/gotpu/internal/backend"

// Copy implements backend.Copier.
func (b *Backend) Copy(from backend.Buffer) (backend.Buffer, error) {
	source, ok := from.(*buffer)
	if !ok {
		return nil, backend.ErrForeignBuffer
	}
	if err := b.queue.waitForRoom(); err != nil {
		return nil, err
	}
	if err := unpark(source); err != nil {
		return nil, err
	}
	c := &bufferCopy{backend: b, order: b.kernels, from: source, to: &buffer{pool: &b.Memory, holds: 1}}
	if err := c.start(); err != nil {
		return nil, err
	}
	b.kernels++
	return c.to, nil
}

// A bufferCopy is the task of a Copy. It is ordered and parked as a kernel is.
type bufferCopy struct {
	backend  *Backend
	order    int
	from, to *buffer
	// src and dst are the buffers' memory as it was when the copy was queued.
	src, dst []byte
}

func (c *bufferCopy) start() error {
	c.src = c.from.data
	block, err := c.backend.Memory.Get(int64(len(c.src)))
	if err != nil {
		return err
	}
	c.dst = block[:len(c.src)]
	c.to.data = c.dst
	c.backend.queue.submit(&job{task: c, work: len(c.src) / 4, steps: 1})
	return nil
}

func (c *bufferCopy) step(workerPool, int) {
	copy(c.dst, c.src)
	c.to.origins = c.from.knownOrigins()
}

func (c *bufferCopy) park() {
	restart := func() error {
		if err := c.start(); err != nil {
			return err
		}
		c.from.Free()
		return nil
	}
	park(&parked{order: c.order, inputs: []*buffer{c.from}, result: c.to, start: restart})
}
