package xla

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
	"github.com/gotpu/gotpu/internal/ir"
)

// A slice is the devices of all hosts, in the order that a Torus counts them.
type slice struct {
	all []pjrt.Device
	// own lists the places in all of this process's, and each has their backends.
	own  []int
	each []*Backend
}

func (p *plugin) arrange() {
	p.all = slices.Clone(p.client.All)
	slices.SortStableFunc(p.all, func(a, b pjrt.Device) int {
		for d := min(len(a.Coordinates), len(b.Coordinates)) - 1; d >= 0; d-- {
			if order := cmp.Compare(a.Coordinates[d], b.Coordinates[d]); order != 0 {
				return order
			}
		}
		return cmp.Compare(a.Core, b.Core)
	})
	for i, d := range p.all {
		if slices.ContainsFunc(p.client.Devices, func(own pjrt.Device) bool { return own.ID == d.ID }) {
			p.own = append(p.own, i)
			p.each = append(p.each, &Backend{plugin: p, device: d, index: len(p.each)})
		}
	}
}

// Devices counts those of all hosts.
func (p *plugin) Devices() int { return len(p.all) }

// Own gives the place among those of each device of this process.
func (p *plugin) Own() []int { return p.own }

// Host is this process's index.
func (p *plugin) Host() int { return p.client.Process }

// Hosts counts the processes.
func (p *plugin) Hosts() int {
	return 1 + slices.MaxFunc(p.all, func(a, b pjrt.Device) int { return cmp.Compare(a.Process, b.Process) }).Process
}

// Shape returns the devices on a chip, and the chips along each dimension. Cores is 0 if the plugin does not say.
func (p *plugin) Shape() (cores int, dims []int) {
	last := p.all[len(p.all)-1]
	for _, n := range last.Coordinates {
		dims = append(dims, n+1)
	}
	if dims == nil || !p.isTPU() {
		return 0, nil
	}
	return last.Core + 1, dims
}

// On implements backend.MultiDevice.
func (p *plugin) On(device int) backend.Backend { return p.each[device] }

// Layout implements backend.MultiDevice. Each device has a buffer, in their order, and partial sums have been added up.
func (p *plugin) Layout(t ir.Type, s *ir.Sharding) (pieces *backend.Pieces, owners []backend.Backend) {
	pieces = &backend.Pieces{Type: t, Sharding: s.Settled()}
	for i, device := range p.own {
		if position := slices.Index(s.Mesh.Devices, device); position >= 0 {
			pieces.At = append(pieces.At, s.Mesh.Coordinates(position))
			owners = append(owners, p.each[i])
		}
	}
	return pieces, owners
}

// Copy implements backend.Copier. On one device it shares the buffer, which no launch then takes over.
func (b *Backend) Copy(from backend.Buffer) (backend.Buffer, error) {
	own, ok := from.(*buffer)
	switch {
	case !ok:
		return nil, backend.ErrForeignBuffer
	case own.backend == b:
		own.holds++
		return own, nil
	}
	handle, err := b.client.Copy(own.handle, b.device)
	if err != nil {
		return nil, explain(err)
	}
	return &buffer{backend: b, Type: own.Type, stored: own.stored, handle: handle, holds: 1, made: own.made}, nil
}

// pieceFor returns the part of an input for a launch's kth device, which is a copy, to be freed, if the input is on fewer devices.
func (b *Backend) pieceFor(input backend.Buffer, k int) (piece *buffer, copied bool, err error) {
	all := backend.Each(input)
	from := all[k%len(all)]
	copied = k >= len(all)
	if copied {
		from, err = b.Copy(from)
	}
	piece, ok := from.(*buffer)
	if err == nil && !ok {
		err = backend.ErrForeignBuffer
	}
	return piece, copied, err
}

// result wraps one output of each of the program's devices. It keeps those of the devices that the value is on.
func (p *program) result(i int, made [][]pjrt.Buffer, job int64) backend.Buffer {
	wrap := func(device int, t ir.Type) *buffer {
		return &buffer{backend: p.devices[device], Type: t, stored: p.stored[i].Dims, handle: made[device][p.results[i]], holds: 1, made: job}
	}
	var result backend.Buffer
	t, s, kept := p.outputs[i], p.shardings[i], 1
	if s == nil {
		result = wrap(0, t)
	} else {
		pieces, _ := p.backend.Layout(t, s)
		for device, at := range pieces.At {
			_, shard := s.Shard(t, at)
			pieces.Of = append(pieces.Of, wrap(device, shard))
		}
		result, kept = pieces, len(pieces.Of)
	}
	for _, rest := range made[kept:] {
		p.backend.client.Destroy(rest[p.results[i]])
	}
	return result
}
