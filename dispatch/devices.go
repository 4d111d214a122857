package dispatch

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
)

// UsualDevice is where this goroutine's new tensors go.
func (l *Locked) UsualDevice() *deferfuse.Device {
	if l.Home != nil {
		return l.Home
	}
	l.OpenDevices()
	return l.Engine.TPU()
}

// OnDevice runs f with the tensors that this goroutine makes from nothing going to a device.
func OnDevice(op, name string, f func()) {
	Within(op, func(l *Locked, t *Thread) { t.Home = l.deviceNamed(name) }, f)
}

// deviceNamed takes "tpu" as the TPU that this goroutine uses.
func (l *Locked) deviceNamed(name string) *deferfuse.Device {
	lower, e := strings.ToLower(name), l.Engine
	if lower != e.CPU().Name() {
		l.OpenDevices()
	}
	if i := slices.IndexFunc(e.Devices(), func(d *deferfuse.Device) bool { return d.Name() == lower }); i >= 0 {
		return e.Devices()[i]
	}
	switch named := len(e.TPUs()); {
	case lower == "tpu" && l.Home == e.CPU():
		return e.TPU()
	case lower == "tpu":
		return l.UsualDevice()
	case named > 1:
		fault.Fail(`there is no device %q; choose "tpu:0" to "tpu:%d", or "cpu"`, name, named-1)
	case e.DeviceCount() > 1:
		fault.Fail(`there is no device %q; of these %d, only "tpu:0" can be named, and it stands for each`, name, e.DeviceCount())
	case strings.HasPrefix(lower, "tpu:"):
		fault.Fail(`there is no device %q; choose "tpu" or "cpu", or ask for more with the setting devices`, name)
	}
	fault.Fail(`there is no device %q; choose "tpu" or "cpu"`, name)
	return nil
}

// findDevice sets the call's device, and copies there the operands that may come from another.
func (l *Locked) findDevice(c *core.Call) {
	mixed := false
	c.Device = nil
	c.EachTensor(func(_, _ int, t *core.Tensor) {
		mixed = mixed || c.Device != nil && c.Device != t.Device()
		c.Device = t.Device()
		if l.Blocks != nil && c.Device != l.Blocks {
			fault.Fail("a kernel's body has only its blocks, and %v is not one; make it an input", t.Type)
		}
	})
	if mixed {
		c.Device = l.deviceAmong(c)
	}
	if c.Device == nil {
		c.Device = l.Unit.Device
	}
	named := c.Has("device")
	if c.Device == nil || named {
		c.Device = l.deviceAskedFor(c)
	}
	if mixed || named && c.Op.Devices == core.FetchToNamed {
		c.Arguments = c.MapTensors(func(t *core.Tensor) *core.Tensor { return l.Move(t, c.Device) })
	}
}

// deviceAmong chooses for a call whose operands are on several devices. As in PyTorch, only a
// tensor of no dimensions may be fetched, and only from the CPU.
func (l *Locked) deviceAmong(c *core.Call) (chosen *deferfuse.Device) {
	cpu := l.Engine.CPU()
	c.EachTensor(func(_, _ int, t *core.Tensor) {
		if t.Device() != cpu {
			chosen = t.Device()
		}
	})
	if c.Op.Mutates {
		chosen = c.Self().Device()
		if c.Op.Devices == core.FetchToSelf {
			return chosen
		}
	}
	c.EachTensor(func(_, _ int, t *core.Tensor) {
		if t.Device() != chosen && (t.Rank() > 0 || t.Device() != cpu) {
			fault.Fail("the operands are on %s and on %s; move one with To", chosen.Name(), t.Store.Value.Where())
		}
	})
	return chosen
}

// deviceAskedFor returns the argument "device", or else the usual one.
func (l *Locked) deviceAskedFor(c *core.Call) *deferfuse.Device {
	if l.Blocks != nil {
		return l.Blocks
	}
	if name, given := c.Get("device").(string); given {
		return l.deviceNamed(name)
	}
	return l.UsualDevice()
}
