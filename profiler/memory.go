package profiler

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
)

// ReadStatus reports the settings.
func ReadStatus() (s Status) {
	dispatch.Glance(func(e *deferfuse.Engine, settings map[string]string) {
		s = Status{e.Backend.Name(), e.Chip().Name, settings["mode"], settings["precision"]}
	})
	return s
}

// ReadHBM reports the TPU's memory. It forces a garbage collection, so that
// what it reports does not depend on when the last one ran.
func ReadHBM() HBM {
	r := readHBM(dispatch.Inspect, (*deferfuse.Device).HBM)
	r.Variables = holdingsOf(dispatch.Holdings(), r.Buffers)
	return r
}

// PeekHBM is ReadHBM for a view that polls while a cell runs. Its report is Provisional.
func PeekHBM() HBM {
	r := readHBM(dispatch.Glance, (*deferfuse.Device).Usage)
	r.Provisional = true
	return r
}

func readHBM(inspect func(func(*deferfuse.Engine, map[string]string)), list func(*deferfuse.Device) ([]event.Buffer, int64, int64)) HBM {
	r := HBM{Modelled: true, Variables: []Holding{}}
	var buffers []event.Buffer
	var chip hbm.Chip
	var refusal *event.Refusal
	inspect(func(e *deferfuse.Engine, _ map[string]string) {
		buffers, r.LiveBytes, r.PeakBytes = list(e.TPU)
		r.Device = deviceMemory(e)
		chip, refusal, r.Backend, r.Cell = e.Chip(), e.Refusal, e.Backend.Name(), e.Log.Cell
	})
	r.Chip, r.CapacityBytes, r.Buffers = chip.Name, chip.Capacity, buffersOf(buffers, chip)
	r.Kinds = arrange(r.Buffers)
	if refusal != nil {
		wanted := bufferOf(refusal.Wanted, refusal.Chip)
		m := &Moment{
			Cell: refusal.Cell, At: wanted.MadeAt, Key: wanted.Key, Node: wanted.Node, KernelBytes: []int64{},
			Buffers: append(buffersOf(refusal.Buffers, refusal.Chip), wanted), Refused: &wanted,
		}
		m.Kinds, r.OutOfMemory = arrange(m.Buffers), m
		for _, u := range m.Kinds {
			m.Bytes += u.PaddedBytes
		}
	}
	return r
}

func bufferOf(b event.Buffer, chip hbm.Chip) Buffer {
	return Buffer{
		ID: b.ID, Owner: b.Owner(), Kind: b.Kind.String(), Shape: b.Type.String(),
		PaddedBytes: b.Padded, UnpaddedBytes: b.Type.Bytes(), RowMajorBytes: chip.RowMajorSize(b.Type),
		MadeAt: b.Site.At.String(), Module: b.Site.Module, Op: b.Site.Op, Key: b.Key, Node: b.Node,
	}
}

func buffersOf(buffers []event.Buffer, chip hbm.Chip) []Buffer {
	list := make([]Buffer, len(buffers))
	for i, b := range buffers {
		list[i] = bufferOf(b, chip)
	}
	return list
}

// arrange sorts buffers, largest first, and sums them by kind.
func arrange(buffers []Buffer) []Usage {
	slices.SortFunc(buffers, func(a, b Buffer) int {
		return cmp.Or(cmp.Compare(b.PaddedBytes, a.PaddedBytes), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node))
	})
	kinds := []Usage{}
	for _, b := range buffers {
		i := slices.IndexFunc(kinds, func(u Usage) bool { return u.Kind == b.Kind })
		if i < 0 {
			i, kinds = len(kinds), append(kinds, Usage{Kind: b.Kind})
		}
		kinds[i].Buffers++
		kinds[i].PaddedBytes += b.PaddedBytes
		kinds[i].UnpaddedBytes += b.UnpaddedBytes
	}
	slices.SortStableFunc(kinds, func(a, b Usage) int { return cmp.Compare(b.PaddedBytes, a.PaddedBytes) })
	return kinds
}

const maxSharers = 8

func holdingsOf(variables []dispatch.Holding, buffers []Buffer) []Holding {
	sizes, holders := map[int64]int64{}, map[int64][]string{}
	for _, b := range buffers {
		sizes[b.ID] = b.PaddedBytes
	}
	for _, v := range variables {
		for _, id := range v.Buffers {
			if len(holders[id]) <= maxSharers {
				holders[id] = append(holders[id], cmp.Or(v.Variable, "an optimiser"))
			}
		}
	}
	holdings := []Holding{}
	for _, v := range variables {
		h := Holding{Name: v.Variable, SharedWith: []string{}}
		for _, id := range v.Buffers {
			size, inHBM := sizes[id]
			if !inHBM {
				continue
			}
			if h.HeldBytes, h.Buffers = h.HeldBytes+size, append(h.Buffers, id); len(holders[id]) == 1 {
				h.FreesBytes += size
			}
			for _, name := range holders[id] {
				if name != h.Name && len(h.SharedWith) < maxSharers && !slices.Contains(h.SharedWith, name) {
					h.SharedWith = append(h.SharedWith, name)
				}
			}
		}
		if len(h.Buffers) > 0 && h.Name != "" {
			holdings = append(holdings, h)
		}
	}
	slices.SortStableFunc(holdings, func(a, b Holding) int {
		return cmp.Or(cmp.Compare(b.FreesBytes, a.FreesBytes), cmp.Compare(b.HeldBytes, a.HeldBytes))
	})
	return holdings
}

// ReadLayout reports the size of a shape in XLA's notation.
func ReadLayout(shape string) (r Layout, err error) {
	dispatch.Glance(func(e *deferfuse.Engine, _ map[string]string) {
		r = Layout{Shape: shape, Chip: e.Chip().Name}
		r.PaddedBytes, r.UnpaddedBytes, err = e.Chip().Measure(shape)
	})
	return r, err
}
