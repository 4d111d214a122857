package backend

import (
	"fmt"
	"strconv"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// Capabilities declares how a backend differs from the simplest one, which has the zero value:
// it computes values from gotpu's own executables, never waits, and stands for every device.
type Capabilities struct {
	// ShapesOnly is set if it computes and stores nothing. Every read fails with ErrNoValues.
	ShapesOnly bool
	// Compiler is set if it compiles graphs itself. Its Load is then never called.
	Compiler Compiler
	// MultiDevice is set if each of its devices has memory of its own.
	MultiDevice MultiDevice
	// Copier is set if it can copy its own buffers without going through the host.
	Copier Copier
	// Queue is set if its work runs after the call that asks for it has returned.
	Queue Queue
	// Tracker is set if it finds the origins of the NaNs and infinities that its kernels store.
	Tracker Tracker
	// Hardware is set if it drives devices that exist. Otherwise they are modelled.
	Hardware *Hardware
	// Profiler is set if its devices can measure their kernels when they are asked to.
	Profiler Profiler
	// Opener is set if it only stands in for a backend whose devices have yet to be opened.
	Opener Opener
	// CPU, if set, runs the work of device cpu.
	CPU Backend
}

// Opener opens devices, which may take long or fail.
type Opener interface {
	// ExpectedChip guesses Hardware.Chip, or is "".
	ExpectedChip() string
	// Open starts an attempt, unless one is under way or has succeeded. An interrupt ends the wait, and not the attempt.
	Open() Future
	// Opened returns the real backend, or nil until an attempt has succeeded.
	Opened() Backend
}

// Profiler measures the launches between a start and a stop. Neither may be called at the same time as a Backend's methods.
type Profiler interface {
	StartProfile() (stop func() Trace, err error)
}

// A Trace must be called once, at any time. It gives each launch's Timer the times of its kernels,
// and returns an XSpace proto. That may come with an error, if a part of it is missing.
type Trace func() ([]byte, error)

// Compiler is a backend's own compiler. Its methods may be called at any time.
type Compiler interface {
	// Target names all that its executables depend on, besides their graphs.
	Target(o Options) string
	// CheckOptions returns the error that Compile would give for them.
	CheckOptions(o Options) error
	// Compile also returns what Restore takes, or nil if it cannot save executables. Sites
	// gives each node's op, or nil.
	Compile(g *ir.Graph, sites []*event.Site, o Options) (Compiled, []byte, error)
	// Restore takes machine code, which the caller must have authenticated.
	Restore(g *ir.Graph, data []byte, o Options) (Compiled, error)
	// Module returns the text that Compile would give the compiler.
	Module(g *ir.Graph, sites []*event.Site) string
}

// Compiled is a Compiler's Program. It takes over the graph's donated inputs, and accepts
// an input that is smaller than the graph's, which it pads.
type Compiled interface {
	Program
	// Kernels describes it, for reports and the ledger.
	Kernels(g *ir.Graph) *ir.Executable
	// Cropped returns it with results that are the corners of its own.
	Cropped(outputs []ir.Type) Program
}

// MultiDevice places buffers on devices that each have memory of their own.
type MultiDevice interface {
	// On returns the backend of one of this process's devices.
	On(device int) Backend
	// Layout returns Pieces that lack only their buffers, and the backend that each belongs on.
	Layout(t ir.Type, s *ir.Sharding) (*Pieces, []Backend)
}

// Copier copies buffers in the order of the queue.
type Copier interface {
	// Copy makes a buffer on this device from one on any of the backend's, without waiting for its values.
	Copy(from Buffer) (Buffer, error)
}

// Queue lets the runtime do a backend's waiting outside its own lock, and end it.
type Queue interface {
	// Backpressure returns nil, unless the queue is over its limit. A full queue takes one more
	// job at once, but only one, so whoever has queued work should wait for this before queueing more.
	Backpressure() Future
	// BeforeWrite returns what a Write of so many bytes would now wait for, or nil.
	BeforeWrite(bytes int64) Future
	// Interrupt makes every wait, and all new work, end in ErrInterrupted until Resume. It may be
	// called at any time.
	Interrupt()
	// Resume ends an interrupt, and reports whether there was one.
	Resume() bool
}

// Tracker keeps, with each buffer, the origins of its NaNs and infinities. Launches and copies pass them on.
type Tracker interface {
	// Label names the ops of the next launch.
	Label(*origin.Label)
	// Origins returns those of a buffer that is Ready.
	Origins(Buffer) *origin.Map
	// SetOrigins gives them to a buffer that has been written, and that nothing has read yet.
	SetOrigins(Buffer, *origin.Map)
}

// Hardware describes real devices, or under ShapesOnly those that a compiler is told of. It never changes.
type Hardware struct {
	// Platform is as "cpu" or "tpu", and DeviceKind as "TPU v6 lite".
	Platform, DeviceKind string
	// Chip is the value of the chip setting that models a device, or "" if none does.
	Chip string
	// Capacity is the memory that a device offers, or 0 if it does not say.
	Capacity int64
	// Devices counts those of all Hosts, of which this process is number Host.
	Devices, Hosts, Host int
	// Own gives the number, among those, of each device of this process.
	Own []int
	// Dims is the chips along each dimension of the torus, and Cores the devices on a chip. Cores
	// is 0 if the layout is not known.
	Dims  []int
	Cores int
	// Memory asks the first device's allocator. It may be nil, and may be called at any time.
	Memory func() MemoryStats
}

// MemoryStats is what a device's allocator says, in bytes. A figure that it does not give is 0.
type MemoryStats struct {
	InUse, Peak, Limit int64
}

// Torus returns the slice of the first so many devices. That is the hardware's own if they are
// all of it, and otherwise a modelled one. The receiver may be nil.
func (h *Hardware) Torus(chip hbm.Chip, devices int) hbm.Torus {
	if h != nil && h.Cores*ir.Count(h.Dims) == devices {
		return chip.SliceOf(h.Cores, h.Dims)
	}
	return chip.Slice(devices)
}

// A Request says which devices a runtime wants.
type Request struct {
	// Devices is the least number of them.
	Devices int
	// TPU is the number of the one chip to open, or "" for all.
	TPU string
	// Topology, if set, names a slice to compile for in place of opening any, as "v5e:2x4".
	Topology string
}

// AllTPUs is the setting that opens every chip.
const AllTPUs = "all"

// ParseTPU turns that setting into a Request's TPU.
func ParseTPU(setting string) (string, error) {
	if setting == AllTPUs {
		return "", nil
	}
	n, err := strconv.Atoi(setting)
	if err != nil || n < 0 {
		return "", fmt.Errorf("%.40q is not a TPU chip's number; choose all, or count from 0", setting)
	}
	return strconv.Itoa(n), nil
}

// Driver is a row of the table of backends.
type Driver struct {
	// Name is the value of the backend setting that selects it.
	Name string
	// Open returns a backend for one runtime. It must be quick, so it may return one that has an Opener.
	Open func(Request) (Backend, error)
	// Detect, if set, reports whether this machine has an accelerator for the backend, which
	// makes it the automatic choice. If it has one that cannot be used, problem says why.
	Detect func() (found bool, problem string)
	// AnyDevices is set if the backend can model a slice of any size.
	AnyDevices bool
	// Topologies is set if it serves a Request's Topology, which then makes it the automatic choice.
	Topologies bool
}
