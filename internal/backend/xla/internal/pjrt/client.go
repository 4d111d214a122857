package pjrt

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"runtime"
	"slices"
	"unsafe"
)

// Client is a plugin's hold on its devices. It and all that it makes are safe for concurrent use.
type Client struct {
	*Plugin
	// Platform is as "cpu" or "tpu".
	Platform, Version string
	// Devices lists those that this process can use, and All those of every process, of which this is Process.
	Devices, All []Device
	Process      int

	// A client has one of these: see ForTopology.
	handle, topology uintptr
}

// Device is one of a Client's. IDs need not be consecutive.
type Device struct {
	ID      int
	Kind    string
	Process int
	// Coordinates and Core place a TPU in its slice.
	Coordinates []int
	Core        int

	handle uintptr
}

type namedValue struct {
	_     head
	name  list[byte]
	kind  int32
	value uint64
	count uintptr
}

const (
	kindString = 0
	kindInt64  = 1
	kindList   = 2
	kindFloat  = 3
)

// namedValues takes ints, lists of ints and strings. They stay in place until unpin is called.
func namedValues(options map[string]any) (values list[namedValue], unpin func()) {
	var pinner runtime.Pinner
	address := func(first unsafe.Pointer) uint64 {
		pinner.Pin(first)
		return uint64(uintptr(first))
	}
	var named []namedValue
	for _, name := range slices.Sorted(maps.Keys(options)) {
		v := sized(&namedValue{name: listOf([]byte(name))})
		switch value := options[name].(type) {
		case int:
			v.kind, v.value, v.count = kindInt64, uint64(value), 1
		case []int:
			v.kind, v.value, v.count = kindList, address(unsafe.Pointer(&value[0])), uintptr(len(value))
		case string:
			v.kind, v.value, v.count = kindString, address(unsafe.Pointer(&[]byte(value)[0])), uintptr(len(value))
		}
		named = append(named, *v)
	}
	return listOf(named), pinner.Unpin
}

// NewClient takes the options that the plugin knows, such as the CPU's "cpu_device_count". On a
// slice of several hosts it blocks until all have called it.
func (p *Plugin) NewClient(options map[string]any) (*Client, error) {
	defer keepSignals()()
	named, unpin := namedValues(options)
	defer unpin()
	args := &struct {
		head
		options list[namedValue]
		_       [4]uintptr // callbacks for sharing values between hosts
		client  uintptr
		_       [2]uintptr
	}{options: named}
	if err := call(p, clientCreate, args); err != nil {
		return nil, err
	}
	c := &Client{Plugin: p, handle: args.client}
	if err := c.describe(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Client) describe() (err error) {
	platform, err1 := get[text](c.Plugin, clientPlatformName, c.handle)
	version, err2 := get[text](c.Plugin, clientPlatformVersion, c.handle)
	c.Devices, err = c.list(clientAddressable)
	if err := errors.Join(err1, err2, err); err != nil {
		return err
	}
	c.Platform, c.Version = platform.String(), version.String()
	if len(c.Devices) == 0 {
		return errors.New("it has no device that this process can use")
	}
	// A plugin that lacks these has one process.
	process, _ := get[int32](c.Plugin, clientProcess, c.handle)
	c.All, err = c.list(clientDevices)
	if errors.Is(err, errors.ErrUnsupported) {
		c.All, err = c.Devices, nil
	}
	c.Process = int(process)
	return err
}

func (c *Client) list(which slot) (all []Device, err error) {
	devices, err := get[handles](c.Plugin, which, c.handle)
	for _, handle := range devices.all() {
		description, err := get[uintptr](c.Plugin, deviceDescription, handle)
		if err != nil {
			return nil, err
		}
		d, err := c.describeDevice(description)
		if err != nil {
			return nil, err
		}
		d.handle = handle
		all = append(all, d)
	}
	return all, err
}

func (p *Plugin) describeDevice(description uintptr) (Device, error) {
	id, err1 := get[int32](p, descriptionID, description)
	kind, err2 := get[text](p, descriptionKind, description)
	process, _ := get[int32](p, descriptionProcess, description)
	d := Device{ID: int(id), Kind: kind.String(), Process: int(process)}
	attributes, _ := get[struct{ count, data uintptr }](p, descriptionAttributes, description)
	for _, v := range view[theirValue](attributes.data, attributes.count) {
		if name := v.name.String(); name == "coords" && v.kind == kindList {
			d.Coordinates = slices.Clone(view[int](uintptr(v.value), v.count))
		} else if name == "core_on_chip" && v.kind == kindInt64 {
			d.Core = int(v.value)
		}
	}
	return d, errors.Join(err1, err2)
}

// Close comes after the end of all that the client has made.
func (c *Client) Close() { c.destroy(clientDestroy, c.handle) }

// MemoryStats is what a device's allocator says. Peak and Limit are 0 if it does not.
type MemoryStats struct{ InUse, Peak, Limit int64 }

// MemoryStats is optional.
func (c *Client) MemoryStats(d Device) (MemoryStats, error) {
	if c.CompileOnly() {
		return MemoryStats{}, errors.ErrUnsupported
	}
	type optional struct {
		value int64
		set   bool
	}
	args := &struct {
		head
		device uintptr
		inUse  int64
		peak   optional
		_      [2]optional
		limit  optional
		_      [5]optional
		_      int64
		_      bool
	}{device: d.handle}
	err := call(c.Plugin, deviceMemoryStats, args)
	for _, o := range []*optional{&args.peak, &args.limit} {
		if !o.set {
			o.value = 0
		}
	}
	return MemoryStats{InUse: args.inUse, Peak: args.peak.value, Limit: args.limit.value}, err
}

// theirValue is a namedValue that the plugin owns.
type theirValue struct {
	_     head
	name  text
	kind  int32
	value uint64
	count uintptr
}

// numbers reads the values that are numbers, from a list that the plugin owns.
func numbers(address, count uintptr) map[string]float64 {
	found := map[string]float64{}
	for _, v := range view[theirValue](address, count) {
		switch v.kind {
		case kindInt64:
			found[v.name.String()] = float64(int64(v.value))
		case kindFloat:
			found[v.name.String()] = float64(math.Float32frombits(uint32(v.value)))
		}
	}
	return found
}

// Event is work that is under way, on one device or several. Its holder must call Await, once.
type Event struct {
	plugin  *Plugin
	handles []uintptr
	// after lets go of what the work was using.
	after func()
}

// Ready reports whether Await would return at once.
func (e Event) Ready() bool {
	return !slices.ContainsFunc(e.handles, func(handle uintptr) bool {
		ready, err := get[bool](e.plugin, eventIsReady, handle)
		return !ready && err == nil
	})
}

// Await waits for the work, frees the event, and returns the work's error.
func (e Event) Await() (err error) {
	for _, handle := range e.handles {
		err = cmp.Or(err, call(e.plugin, eventAwait, &object{handle: handle}))
		e.plugin.destroy(eventDestroy, handle)
	}
	if e.after != nil {
		e.after()
	}
	return err
}
