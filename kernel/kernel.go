// Package kernel speaks Jupyter's messaging protocol for one interp.Session. It
// exports only what the gotpu command needs.
//
// One goroutine takes the shell channel's messages in order, so cells and callbacks never
// overlap. The other channels are answered on their peers' goroutines.
package kernel

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/google/uuid"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/kernel/internal/socket"
)

const (
	// maxMessage bounds a request, and maxSignal a subscription or a heartbeat, which nobody signs.
	maxMessage, maxSignal = 64 << 20, 64 << 10
	// maxWaiting is how many requests are queued. Further ones stay with their senders.
	maxWaiting = 4096
)

type kernel struct {
	session      *interp.Session
	connection   connection
	codec        codec
	iopub, stdin *socket.Socket
	comms        comms
	questions    questions
	quit         context.CancelFunc
	// shell holds the requests that wait for the running cell.
	shell chan *request
	// current is the shell request that is being answered, or was last. shown is the last that ran a cell aloud.
	current, shown atomic.Pointer[request]
	// backend is what the session last said, so that the control channel never waits for it.
	backend   atomic.Value
	complaint atomic.Int64 // when the last was logged, in Unix seconds

	// These belong to the shell's goroutine.
	count   int
	history history

	mu        sync.Mutex
	interrupt func()
}

// Serve runs the kernel until it is shut down, or the process that started it ends.
func Serve(session *interp.Session, connectionFile string) error {
	c, err := readConnection(connectionFile)
	if err != nil {
		return err
	}
	ctx, quit := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer quit()
	k := &kernel{session: session, connection: c, shell: make(chan *request, maxWaiting), quit: quit, interrupt: func() {}}
	k.codec.key, k.codec.hash, k.codec.session = []byte(c.Key), schemes[c.Scheme], uuid.NewString()
	k.comms.publish = func(kind string, metadata, content object) { k.publishWith(k.current.Load(), kind, metadata, content) }
	k.questions.turn = make(chan struct{}, 1)
	k.backend.Store(session.Backend())
	go k.watchSignals(ctx)()
	go watchParent(ctx, quit)

	sockets, err := k.listen()
	defer func() {
		deadline := time.Now().Add(time.Second)
		for _, s := range sockets {
			s.Close(deadline)
		}
	}()
	if err != nil {
		return err
	}
	display.SetControls(&k.comms)
	defer display.SetControls(nil)
	for ctx.Err() == nil {
		select {
		case r := <-k.shell:
			k.handleShell(ctx, r)
		case <-ctx.Done():
		}
	}
	return nil
}

// listen returns the sockets that it has opened, even with an error.
func (k *kernel) listen() (sockets []*socket.Socket, err error) {
	open := func(port int, kind zmq4.SocketType, limit int, handle func(*socket.Peer, [][]byte)) (s *socket.Socket) {
		if err == nil {
			network, address := k.connection.address(port)
			if s, err = socket.Listen(network, address, socket.Channel{Kind: kind, MaxMessage: limit, Handle: handle}); err == nil {
				sockets = append(sockets, s)
			}
		}
		return s
	}
	c := k.connection
	// It is first, since the others publish on it.
	k.iopub = open(c.IOPub, zmq4.Pub, maxSignal, func(*socket.Peer, [][]byte) {})
	if err == nil {
		k.status(nil, "starting")
	}
	k.stdin = open(c.Stdin, zmq4.Router, maxMessage, k.verified(k.questions.receive))
	open(c.Heartbeat, zmq4.Rep, maxSignal, (*socket.Peer).Send)
	open(c.Control, zmq4.Router, maxMessage, k.verified(k.handleControl))
	open(c.Shell, zmq4.Router, maxMessage, k.verified(func(r *request) { k.shell <- r }))
	return sockets, err
}

// log is the process's own standard error, which Jupyter keeps. Package os has the cells'.
var log = os.Stderr

func (k *kernel) verified(handle func(*request)) func(*socket.Peer, [][]byte) {
	return func(from *socket.Peer, frames [][]byte) {
		r, err := k.codec.decode(frames)
		if err == nil {
			r.peer = from
			handle(r)
		} else if now := time.Now().Unix(); k.complaint.Swap(now) != now { // or a stranger could fill the log
			fmt.Fprintf(log, "gotpu: a message was dropped: %v\n", err)
		}
	}
}

// watchSignals takes SIGINT at once, and returns what turns each into an interrupt.
func (k *kernel) watchSignals(ctx context.Context) (watch func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt)
	return func() {
		for {
			select {
			case <-signals:
				k.interruptCell()
			case <-ctx.Done():
				return
			}
		}
	}
}

// interruptible returns a context that the next interrupt ends. The one after it stops deferred calls.
func (k *kernel) interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	k.mu.Lock()
	defer k.mu.Unlock()
	ctx, release := context.WithCancel(ctx)
	ctx, k.interrupt = interp.Interruptible(ctx)
	return ctx, release
}

func (k *kernel) interruptCell() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.interrupt()
}

func (k *kernel) publish(parent *request, kind string, content object) {
	k.publishWith(parent, kind, object{}, content)
}

func (k *kernel) publishWith(parent *request, kind string, metadata, content object) {
	k.iopub.Publish(k.codec.encode([][]byte{[]byte(kind)}, parent, kind, metadata, content))
}

func (k *kernel) status(parent *request, state string) {
	k.publish(parent, "status", object{"execution_state": state})
}
