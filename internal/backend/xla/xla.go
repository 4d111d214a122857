// Package xla runs graphs as StableHLO through a PJRT plugin: libtpu on a TPU machine, XLA's
// CPU plugin, or a GPU's. Only the CPU's has ever been run, alone and inside package xlatest's imitation.
package xla

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
	"github.com/gotpu/gotpu/internal/ir"
)

// Backend implements backend.Backend on one of a plugin's devices. The first also runs the
// work of meshes.
type Backend struct {
	*plugin
	device pjrt.Device
	index  int
}

// A plugin is what its devices' backends share.
type plugin struct {
	client   *pjrt.Client
	target   string
	queue    queue
	hardware *backend.Hardware
	slice
	scalars   *vectors
	hasShardy func() bool
	// goodFlags holds the backend.Flags that the compiler has accepted.
	goodFlags sync.Map
	// profile is nil unless the profiler is running.
	profile atomic.Pointer[profile]
}

func newPlugin(client *pjrt.Client, file os.FileInfo) *plugin {
	p := &plugin{client: client, scalars: &vectors{client: client, kept: map[vectorKey]pjrt.Buffer{}}}
	p.arrange()
	p.queue.changed.L = &p.queue.mu
	p.target = p.fingerprint(file)
	p.hardware = p.describeHardware()
	p.hasShardy = sync.OnceValue(p.each[0].probeShardy)
	runtime.AddCleanup(p, (*vectors).drop, p.scalars)
	return p
}

// Name selects the backend.
const Name = "xla"

// Name implements backend.Backend.
func (*Backend) Name() string { return Name }

// Capabilities implements backend.Backend.
func (b *Backend) Capabilities() backend.Capabilities {
	can := backend.Capabilities{Compiler: b.checkingKernels(), MultiDevice: b, Copier: b, Queue: b, Hardware: b.hardware}
	if b.client.HasProfiler() {
		can.Profiler = b
	}
	return can
}

// Description is what a plugin says of itself.
type Description struct {
	Plugin   string   `json:"plugin"`
	API      string   `json:"api"`
	Platform string   `json:"platform"`
	Version  string   `json:"version"`
	Devices  []Device `json:"devices"`
	// Host is this process's index among Hosts, which have AllDevices.
	Host       int `json:"host"`
	Hosts      int `json:"hosts"`
	AllDevices int `json:"all_devices"`
	// Shardy and Profiler say whether it has that partitioner and that extension.
	Shardy   bool `json:"shardy"`
	Profiler bool `json:"profiler"`
}

// Device is one that this process can use. Its bytes are 0 if the plugin does not say.
type Device struct {
	ID         int    `json:"id"`
	Kind       string `json:"kind"`
	InUseBytes int64  `json:"in_use_bytes"`
	PeakBytes  int64  `json:"peak_bytes"`
	LimitBytes int64  `json:"limit_bytes"`
}

// Describe asks the plugin. Its devices are in the order of their names.
func (b *Backend) Describe() Description {
	c := b.client
	d := Description{Plugin: c.Path, API: fmt.Sprint(c.Major, ".", c.Minor), Platform: c.Platform, Version: c.Version,
		Host: b.Host(), Hosts: b.Hosts(), AllDevices: b.Devices(), Shardy: b.hasShardy(), Profiler: c.HasProfiler()}
	for _, own := range b.each {
		device := own.device
		stats, _ := c.MemoryStats(device)
		d.Devices = append(d.Devices, Device{ID: device.ID, Kind: device.Kind, InUseBytes: stats.InUse, PeakBytes: stats.Peak, LimitBytes: stats.Limit})
	}
	return d
}

// chips gives the setting that models each kind of device.
var chips = map[string]string{
	"TPU v4": "v4", "TPU v5 lite": "v5e", "TPU v5e": "v5e", "TPU v5": "v5p", "TPU v5p": "v5p", "TPU v6 lite": "v6e", "TPU v6e": "v6e",
	"TPU7": "v7x", "TPU7x": "v7x", "TPU8i": "v8i", "TPU8t": "v8t", "TPU v2": "v2", "TPU v3": "v3", "TPU v4 lite": "v4i",
}

func (p *plugin) describeHardware() *backend.Hardware {
	first := p.each[0].device
	cores, dims := p.Shape()
	offered, _ := p.client.MemoryStats(first)
	return &backend.Hardware{
		Platform:   p.client.Platform,
		DeviceKind: first.Kind,
		Chip:       chips[first.Kind],
		Capacity:   offered.Limit,
		Devices:    p.Devices(),
		Hosts:      p.Hosts(),
		Host:       p.Host(),
		Own:        p.Own(),
		Dims:       dims,
		Cores:      cores,
		Memory: func() backend.MemoryStats {
			stats, _ := p.client.MemoryStats(first)
			return backend.MemoryStats{InUse: stats.InUse, Peak: stats.Peak, Limit: stats.Limit}
		},
	}
}

// Counts returns how many tensors' buffers the process holds in plugins, and how often it has called their compilers.
func Counts() (buffers, compiles int64) {
	keptVectors.Lock()
	defer keptVectors.Unlock()
	return pjrt.LiveBuffers() - keptVectors.count, pjrt.Compiles()
}

// A buffer may be stored at a larger shape than its own, as a padded launch has left it.
type buffer struct {
	backend *Backend
	ir.Type
	stored []int
	handle pjrt.Buffer
	// holds counts the caller's one, and pins.
	holds int
	// made is the number of the job that fills it.
	made int64
}

// Free gives up one hold.
func (b *buffer) Free() {
	b.holds--
	if b.holds == 0 {
		b.backend.client.Destroy(b.handle)
	}
}

// Write implements backend.Backend.
func (b *Backend) Write(t ir.Type, fill func([]byte)) (backend.Buffer, error) {
	if err := b.queue.waitForRoom(); err != nil {
		return nil, err
	}
	data := t.NewBytes()
	fill(data)
	handle, made, err := b.upload(t, data)
	if err != nil {
		return nil, err
	}
	return &buffer{backend: b, Type: t, stored: t.Dims, handle: handle, holds: 1, made: made}, nil
}

func (b *Backend) upload(t ir.Type, data []byte) (handle pjrt.Buffer, job int64, err error) {
	handle, done, err := b.client.FromHost(b.device, t, data)
	if err != nil {
		return 0, 0, explain(err)
	}
	return handle, b.queue.submit(&done, nil).number, nil
}

// explain says that an error is the plugin's.
func explain(err error) error {
	if full := (*pjrt.Error)(nil); errors.As(err, &full) && full.Exhausted() {
		return fmt.Errorf("the device is out of memory, XLA says: %w", err)
	}
	return fmt.Errorf("XLA says: %w", err)
}

// download starts a copy to the host. Once the event has come, the function gives it at the buffer's own shape.
func (b *buffer) download() (pjrt.Event, func() []byte, error) {
	stored, own := ir.Type{DType: b.DType, Dims: b.stored}, b.Dims
	data := stored.NewBytes()
	done, err := b.backend.client.ToHost(b.handle, len(own), data)
	if err != nil {
		err = explain(err)
	}
	return done, func() []byte { return resized(data, stored, own) }, err
}

// fetch waits for the buffer's values, and for nothing else.
func (b *buffer) fetch() ([]byte, error) {
	done, data, err := b.download()
	if err != nil {
		return nil, err
	}
	if err := done.Await(); err != nil {
		return nil, explain(err)
	}
	return data(), nil
}

// storeAs pads or crops the buffer through the host, if a launch takes it at another shape. That
// is only where a bounded dimension is first used, or changes its padded size.
func (b *buffer) storeAs(dims []int) error {
	if slices.Equal(b.stored, dims) {
		return nil
	}
	if err := b.backend.queue.waitFor(b.made); err != nil {
		return err
	}
	data, err := b.fetch()
	if err != nil {
		return err
	}
	handle, made, err := b.backend.upload(ir.Type{DType: b.DType, Dims: dims}, resized(data, b.Type, dims))
	if err == nil {
		b.backend.client.Destroy(b.handle)
		b.handle, b.stored, b.made = handle, dims, made
	}
	return err
}

// resized keeps the corner that two shapes share.
func resized(data []byte, from ir.Type, to []int) []byte {
	if slices.Equal(from.Dims, to) {
		return data
	}
	result := ir.Type{DType: from.DType, Dims: to}.NewBytes()
	var corner func(dst, src []byte, d int)
	corner = func(dst, src []byte, d int) {
		count := min(from.Dims[d], to[d])
		dstStride := ir.Count(to[d+1:]) * from.DType.Size()
		srcStride := ir.Count(from.Dims[d+1:]) * from.DType.Size()
		if d == len(to)-1 {
			copy(dst, src[:count*srcStride])
			return
		}
		for i := range count {
			corner(dst[i*dstStride:], src[i*srcStride:], d+1)
		}
	}
	corner(result, data, 0)
	return result
}

// Read implements backend.Backend.
func (b *Backend) Read(from backend.Buffer, _ int64, use func([]byte)) backend.Future {
	own, ok := from.(*buffer)
	if !ok {
		return backend.Finished(backend.ErrForeignBuffer)
	}
	if b.Interrupted() {
		return backend.Finished(backend.ErrInterrupted)
	}
	done, data, err := own.download()
	if err != nil {
		return backend.Finished(err)
	}
	return b.queue.future(b.queue.submit(&done, func() { use(data()) }))
}

// Drain implements backend.Backend.
func (b *Backend) Drain() backend.Future { return b.Mark(func() {}) }

// Mark implements backend.Backend.
func (b *Backend) Mark(reached func()) backend.Future {
	return b.queue.future(b.queue.submit(nil, reached))
}

// Progress implements backend.Viewer. A buffer from a client with another number of devices is in another queue.
func (b *Backend) Progress() func(backend.Buffer) backend.Progress {
	finished := b.queue.lastFinished()
	return func(of backend.Buffer) backend.Progress {
		if own, ok := of.(*buffer); ok && own.backend.plugin == b.plugin && own.made > finished {
			return backend.Running
		}
		return backend.Ready
	}
}

// Pin implements backend.Viewer.
func (*Backend) Pin(of backend.Buffer) bool {
	own, ok := of.(*buffer)
	if ok {
		own.holds++
	}
	return ok
}

// Bytes implements backend.Viewer. It returns nil if the launch that made the buffer has failed.
func (b *Backend) Bytes(of backend.Buffer) []byte {
	own, ok := of.(*buffer)
	if !ok {
		return nil
	}
	data, _ := own.fetch()
	return data
}
