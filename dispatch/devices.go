package dispatch

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/backend/registry"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

const (
	// maxNamed is the most devices that have values, or ledgers of their own. Of more, the first stands for all.
	maxNamed = registry.MaxEmulated
	// maxDevices is past the largest slice that there is.
	maxDevices = 1 << 16
)

func parseDevices(value string) (int, error) {
	count, err := strconv.Atoi(value)
	if err != nil || count < 1 || count > maxDevices {
		return 0, fmt.Errorf("%.40q is not a number of devices; choose from 1 to %d", value, maxDevices)
	}
	return count, nil
}

// eachDevice calls f for every TPU and the host, whatever it returns for one.
func (rt *runtime) eachDevice(f func(d *deferfuse.Device) error) (err error) {
	for _, d := range rt.engine.Devices() {
		if failed := f(d); failed != nil {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// usualDevice is where this goroutine's new tensors go.
func (rt *runtime) usualDevice() *deferfuse.Device {
	if rt.home != nil {
		return rt.home
	}
	return rt.engine.TPU()
}

// deviceNamed takes "tpu" as the TPU that this goroutine uses.
func (rt *runtime) deviceNamed(name string) *deferfuse.Device {
	lower, e := strings.ToLower(name), rt.engine
	if i := slices.IndexFunc(e.Devices(), func(d *deferfuse.Device) bool { return d.Name() == lower }); i >= 0 {
		return e.Devices()[i]
	}
	switch named := len(e.TPUs()); {
	case lower == "tpu" && rt.home == e.CPU():
		return e.TPU()
	case lower == "tpu":
		return rt.usualDevice()
	case named > 1:
		fail(`there is no device %q; choose "tpu:0" to "tpu:%d", or "cpu"`, name, named-1)
	case e.DeviceCount() > 1:
		fail(`there is no device %q; of these %d, only "tpu:0" can be named, and it stands for each`, name, e.DeviceCount())
	case strings.HasPrefix(lower, "tpu:"):
		fail(`there is no device %q; choose "tpu" or "cpu", or ask for more with the setting devices`, name)
	}
	fail(`there is no device %q; choose "tpu" or "cpu"`, name)
	return nil
}

// OnDevice runs f with the tensors that this goroutine makes from nothing going to a device.
func OnDevice(op, name string, f func()) {
	within(op, func(s *scopes) { s.home = current.deviceNamed(name) }, f)
}

// movedTo returns t if it is on d, and otherwise a copy there.
func (t *tensor) movedTo(d *deferfuse.Device) *tensor {
	if t.device() == d {
		return t
	}
	return t.sentTo(d, nil)
}

// sentTo copies t to another device, or from one to a mesh. Between TPUs it does not wait.
func (t *tensor) sentTo(d *deferfuse.Device, s *ir.Sharding) (moved *tensor) {
	rt, from, dense := t.rt, t.device(), t.alone()
	if source := dense.store.value; from != rt.engine.CPU() && d != rt.engine.CPU() && s == nil && source.Sharding == nil {
		moved = rt.assemble(d, t.Type, nil, []*tensor{dense}, func([]int) deferfuse.Source { return deferfuse.Source{Value: source} })
	} else {
		var staged []byte
		mustIfValues(dense.read(reasonRead, t.DType.Size(), func(_ Layout, storage []byte) { staged = append(staged, storage...) })())
		moved = rt.write(d, t.Type, s, func(dst []byte) { copy(dst, staged) })
	}
	moved.descendsFrom(t, func(g *tensor) *tensor { return g.movedTo(from) })
	return moved
}

// alone returns t's elements as the whole of a storage.
func (t *tensor) alone() *tensor {
	if len(t.views) > 0 {
		return t.detached().do("clone")
	}
	return t
}

// descendsFrom gives a copy a gradient, if its source needs one.
func (t *tensor) descendsFrom(source *tensor, back func(g *tensor) *tensor) {
	if !t.rt.noGrad && source.gradNode() != nil {
		t.setNode(t.rt.newNode(edge{to: source.node, Type: source.Type, fn: func(g *tensor, _ *saved) *tensor { return back(g) }}))
	}
}

// assemble is deferfuse's, for tensors that are alone.
func (rt *runtime) assemble(d *deferfuse.Device, t ir.Type, s *ir.Sharding, sources []*tensor, find func(at []int) deferfuse.Source) *tensor {
	stopIfInterrupted()
	rt.tracer.giveUp(rt.at, "it copies a tensor between devices")
	values := make([]*deferfuse.Value, len(sources))
	for i, source := range sources {
		values[i] = source.store.value
	}
	v, err := d.Assemble(&event.Site{Op: "transfer", At: rt.at, Module: rt.module.path}, packedType(t), s, values, find)
	must(err)
	return rt.own(t, v)
}
