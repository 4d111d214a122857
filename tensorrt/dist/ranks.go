package dist

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Rank is one device's part in [Mesh.Run]. It belongs to the goroutine that was given it.
type Rank struct {
	run  *run
	rank int
	// axis is the one that its group lies along, or -1 for the whole mesh.
	axis int
}

// Run calls f for each of this process's ranks, on a goroutine whose new tensors go to that rank's
// device, and waits for them. They may do different things, as the stages of a pipeline do.
// If one panics, or they could never go on, the rest are stopped, and Run panics.
//
// Each rank has random numbers of its own, which depend only on the caller's and on its place in
// the mesh. [tensor.Seed] in f restarts that rank's alone.
func (m *Mesh) Run(f func(r *Rank)) {
	const op = "Run"
	mesh, own := m.checked(op), sharding.ReadWorld(op).Own
	if f == nil {
		dispatch.Fail(op, "the function is nil")
	}
	x := &run{mesh: m, ranks: make([]*member, len(mesh.Devices)), mail: map[[2]int][]letter{}}
	x.changed.L = &x.mu
	_, hosts := Host()
	streams := dispatch.SplitRandom(op, len(mesh.Devices))
	for rank, device := range mesh.Devices {
		if hosts == 1 || slices.Contains(own, device) {
			x.ranks[rank] = &member{device: sharding.DeviceOf(op, mesh, rank), random: streams[rank]}
		}
	}
	var all sync.WaitGroup
	for rank, member := range x.ranks {
		if member != nil {
			all.Go(func() { x.live(rank, f) })
		}
	}
	all.Wait()
	x.end()
}

// A run is the ranks' meeting place.
type run struct {
	mesh    *Mesh
	mu      sync.Mutex
	changed sync.Cond
	// ranks is nil for those of other hosts.
	ranks []*member
	// mail holds what has been sent and not received, by sender and receiver.
	mail map[[2]int][]letter
	// meeting is the collective that some ranks have come to.
	meeting *meeting
	// failure is the first panic.
	failure any
}

type member struct {
	device string
	// random is where its random numbers start.
	random dispatch.RandomState
	done   bool
	// waits, if set, is the call that it is in, and ready says whether that can go on.
	waits *call
	ready func() bool
}

// A call is described with all that the ranks must agree on.
type call struct {
	what string
	at   source.Pos
	rank int
}

func (c *call) String() string {
	if c.at.String() == "" {
		return fmt.Sprintf("rank %d is in %s", c.rank, c.what)
	}
	return fmt.Sprintf("rank %d is in %s at %v", c.rank, c.what, c.at)
}

type letter struct {
	*tensor.Tensor
	at source.Pos
}

// stopIfFailed unwinds a rank once another has failed. It needs the lock.
func (x *run) stopIfFailed(op string) {
	if x.failure != nil {
		dispatch.Fail(op, "another rank has failed")
	}
}

// live is a rank's goroutine. In cells, a panic that is not a tensor's is shown at its own line, and ends the goroutine.
func (x *run) live(rank int, f func(*Rank)) {
	var failure any = unfinished(rank)
	defer func() {
		if value := recover(); value != nil {
			failure = value
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		x.ranks[rank].done = true
		if x.failure == nil {
			x.failure = failure
		}
		x.changed.Broadcast()
	}()
	own := x.ranks[rank]
	onDevice := func() {
		dispatch.OnDevice("Run", own.device, func() { f(&Rank{run: x, rank: rank, axis: -1}) })
	}
	dispatch.Hosted(func() {
		failure = tensor.Try(func() { dispatch.WithRandom("Run", own.random, onDevice) })
	})
}

// unfinished is the failure of a rank whose goroutine has exited.
type unfinished int

func (x *run) end() {
	lost := ""
	for from := range x.ranks {
		for to := range x.ranks {
			for _, l := range x.mail[[2]int{from, to}] {
				l.Free()
				lost = fmt.Sprintf("rank %d never received what rank %d sent at %v", to, from, l.at)
			}
		}
	}
	if x.meeting != nil {
		x.meeting.free()
	}
	if rank, exited := x.failure.(unfinished); exited {
		dispatch.Fail("Run", "rank %d ended before its function returned", rank)
	} else if x.failure != nil {
		panic(x.failure)
	} else if lost != "" {
		dispatch.Fail("Run", "%s", lost)
	}
}

// wait needs the lock. It fails if no rank could ever make ready true.
func (x *run) wait(op string, c *call, ready func() bool) {
	own := x.ranks[c.rank]
	own.waits, own.ready = c, ready
	defer func() { own.waits = nil }()
	for ; !ready(); x.changed.Wait() {
		x.stopIfFailed(op)
		if !slices.ContainsFunc(x.ranks, func(m *member) bool { return m != nil && !m.done && (m.waits == nil || m.ready()) }) {
			dispatch.Fail(op, "the ranks would wait for ever: %s", x.states())
		}
	}
}

func (x *run) states() string {
	const most = 8
	var states []string
	for rank, m := range x.ranks {
		if m != nil && m.done {
			states = append(states, fmt.Sprintf("rank %d has returned", rank))
		} else if m != nil {
			states = append(states, m.waits.String())
		}
	}
	if len(states) > most {
		states = append(states[:most], fmt.Sprintf("and %d more", len(states)-most))
	}
	return strings.Join(states, "; ")
}

func (r *Rank) checked(op string) *run {
	if r == nil || r.run == nil {
		dispatch.Fail(op, "the rank is nil or a zero value; Mesh.Run gives one")
	}
	return r.run
}

// Along returns the same rank, in the group of those that differ from it only along an axis.
// Index, Size, the ranks that its methods take and its collectives are then of that group.
// Every rank of the mesh still makes each collective call, in the same order.
func (r *Rank) Along(axis string) *Rank {
	return &Rank{r.checked("Along"), r.rank, r.run.mesh.axis("Along", axis)}
}

// Index returns its place in its group, from 0.
func (r *Rank) Index() int {
	r.checked("Index")
	if r.axis < 0 {
		return r.rank
	}
	return r.run.mesh.inner.Coordinates(r.rank)[r.axis]
}

// Size returns the number of ranks in its group.
func (r *Rank) Size() int {
	r.checked("Size")
	if r.axis < 0 {
		return len(r.run.ranks)
	}
	return r.run.mesh.inner.Axes[r.axis].Size
}

// Device returns the name of its device.
func (r *Rank) Device() string { return r.checked("Device").ranks[r.rank].device }

// peer returns the place in the mesh of a rank of its group.
func (r *Rank) peer(op string, index int) int {
	r.checked(op)
	if index < 0 || index >= r.Size() {
		dispatch.Fail(op, "there is no rank %d among %d", index, r.Size())
	}
	if m := r.run.mesh.inner; r.axis >= 0 {
		at := m.Coordinates(r.rank)
		at[r.axis] = index
		index = m.Position(at)
	}
	if r.run.ranks[index] == nil {
		dispatch.Fail(op, "rank %d is on another host, which only AllReduce, AllGather, ReduceScatter and AllToAll reach", index)
	}
	return index
}

// scoped returns f's result, without a gradient, and frees all else that f made.
func scoped(f func() *tensor.Tensor) *tensor.Tensor {
	kept := keep(f)
	defer kept.Free()
	return kept.Detach()
}

// keep is scoped for a result that belongs to no goroutine's Scope.
func keep(f func() *tensor.Tensor) (kept *tensor.Tensor) {
	tensor.Scope(func() { tensor.NoGrad(func() { kept = f().Keep() }) })
	return kept
}

// copyTo returns a tensor that shares nothing with t.
func copyTo(t *tensor.Tensor, device string) *tensor.Tensor {
	return tensor.Call("to.device", t, device, t.DType(), tensor.Kw{"copy": true})[0]
}

// Send starts a copy of a tensor to another rank, and does not wait for it to be received.
func (r *Rank) Send(t *tensor.Tensor, to int) {
	x, peer := r.checked("Send"), r.peer("Send", to)
	handle(t).Type("Send")
	l := letter{keep(func() *tensor.Tensor { return copyTo(t, x.ranks[peer].device) }), dispatch.Here()}
	x.mu.Lock()
	defer x.mu.Unlock()
	route := [2]int{r.rank, peer}
	x.mail[route] = append(x.mail[route], l)
	x.changed.Broadcast()
}

// Recv waits for the next tensor that a rank has sent to this one. It has no gradient: a stage of
// a pipeline calls RequireGrad on it, and later sends its Grad back.
func (r *Rank) Recv(from int) *tensor.Tensor {
	x, route := r.checked("Recv"), [2]int{r.peer("Recv", from), r.rank}
	c := &call{fmt.Sprintf("Recv from rank %d", route[0]), dispatch.Here(), r.rank}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.wait("Recv", c, func() bool { return len(x.mail[route]) > 0 })
	l := x.mail[route][0]
	x.mail[route] = slices.Delete(x.mail[route], 0, 1)
	defer l.Free()
	return l.Detach()
}
