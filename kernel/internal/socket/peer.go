package socket

import (
	"net"
	"sync"
	"time"
)

const (
	// A peer is behind with so many bytes unsent, and is disconnected with maxQueued.
	behind    = 2 << 20
	maxQueued = 64 << 20
	// One that has taken nothing for so long has stalled.
	stalled = 2 * time.Second
	// batch is how much is written at a time, so that progress shows.
	batch = 256 << 10
)

// Peer is one connection.
type Peer struct {
	// Identity is what it calls itself, which is the same on each channel of one client.
	Identity string

	conn      net.Conn
	maxQueued int

	mu    sync.Mutex
	queue [][]byte
	// queued also counts what is being written. While it is not 0, a goroutine is writing.
	queued int
	moved  time.Time
}

func (p *Peer) backlog() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queued
}

func (p *Peer) reading() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.moved) < stalled
}

// Send queues a message, and never blocks.
func (p *Peer) Send(frames [][]byte) { p.send(encode(frames)) }

func (p *Peer) send(wire []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(wire) == 0:
		return
	case p.queued > p.maxQueued:
		_ = p.conn.Close()
		return
	case p.queued == 0:
		p.moved = time.Now()
		go p.write()
	}
	p.queue, p.queued = append(p.queue, wire), p.queued+len(wire)
}

func (p *Peer) write() {
	for sent := 0; ; {
		next, size := p.next(sent)
		if size == 0 {
			return
		}
		if _, err := next.WriteTo(p.conn); err != nil {
			_ = p.conn.Close()
		}
		sent = size
	}
}

// next notes that some bytes have gone, and takes a batch off the queue.
func (p *Peer) next(sent int) (next net.Buffers, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queued, p.moved = p.queued-sent, time.Now()
	for len(p.queue) > 0 && size < batch {
		n := min(len(p.queue[0]), batch)
		next, size = append(next, p.queue[0][:n]), size+n
		p.queue[0] = p.queue[0][n:]
		if len(p.queue[0]) == 0 {
			p.queue[0], p.queue = nil, p.queue[1:]
		}
	}
	return next, size
}
