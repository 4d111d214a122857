package profiler

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
)

// HBM reports the device's memory.
type HBM struct {
	Chip    string `json:"chip"`
	Backend string `json:"backend"`
	// Modelled is set when the sizes come from gotpu's model of the chip's
	// tiling and not from a device.
	Modelled      bool  `json:"modelled"`
	CapacityBytes int64 `json:"capacity_bytes"`
	LiveBytes     int64 `json:"live_bytes"`
	// PeakBytes is the most that was in use during Cell.
	PeakBytes int64 `json:"peak_bytes"`
	// Cell is the last cell that ran ops, as "[3]"; empty if none has.
	Cell string `json:"cell"`
	// Buffers lists every live buffer, largest first.
	Buffers []Buffer `json:"buffers"`
	// Groups has a row for each set of equal Buffers, and Kinds sums them by their Kind. Both are largest first.
	Groups []Group `json:"groups"`
	Kinds  []Usage `json:"kinds"`
	// Variables lists the session's variables that hold any, those that would free
	// most first. It is empty in a Provisional report.
	Variables []Holding `json:"variables"`
	// Provisional is set when no collection was forced, so that buffers which nothing
	// can reach may still be counted.
	Provisional bool `json:"provisional"`
	// Refused is the last allocation that Cell was refused, on any device. PeakBytes leaves it out.
	Refused *Refusal `json:"refused,omitempty"`
	// OutOfMemory is what would have been in use at the latest allocation that the
	// latest cell was refused, if there was one.
	OutOfMemory *Moment `json:"out_of_memory,omitempty"`
	// Device is set if the backend's device reports its memory. It is not modelled.
	Device *DeviceMemory `json:"device,omitempty"`
}

// Usage sums the buffers of one kind.
type Usage struct {
	Kind          string `json:"kind"`
	Buffers       int    `json:"buffers"`
	PaddedBytes   int64  `json:"padded_bytes"`
	UnpaddedBytes int64  `json:"unpadded_bytes"`
}

// Holding is the HBM that a variable keeps: its tensors, their gradients, what is
// saved for their backward pass, and what their pending work reads.
type Holding struct {
	Name      string `json:"name"`
	HeldBytes int64  `json:"held_bytes"`
	// FreesBytes is the part that no other variable holds, which dropping this one frees.
	FreesBytes int64 `json:"frees_bytes"`
	// SharedWith names up to 8 of the variables that hold the rest, or "an optimiser".
	SharedWith []string `json:"shared_with"`
	// Buffers has the IDs of the buffers that it holds.
	Buffers []int64 `json:"buffers"`
}

// Buffer is one allocation in HBM.
type Buffer struct {
	// ID is its number in the session. It is 0 for what lives only inside a launch.
	ID int64 `json:"id"`
	// Owner is a variable ("w"), a path into one ("net.0.weight"), a gradient
	// ("w.grad"), or the Kind where nothing names it.
	Owner string `json:"owner"`
	// Replaced is set if pending work, which still reads the buffer, has given its Owner another.
	Replaced bool `json:"replaced,omitempty"`
	// Refused marks the allocation that did not fit, in the list of a refusal.
	Refused bool `json:"refused,omitempty"`
	// Kind is "variable", "parameter", "gradient", "optimiser state", "saved for backward" or
	// "temporary".
	Kind          string `json:"kind"`
	Shape         string `json:"shape"` // as "f32[32,64]"
	PaddedBytes   int64  `json:"padded_bytes"`
	UnpaddedBytes int64  `json:"unpadded_bytes"`
	// RowMajorBytes is the padded size if the dimensions kept their order.
	// PaddedBytes is for the most compact order.
	RowMajorBytes int64  `json:"row_major_bytes"`
	MadeAt        string `json:"made_at"` // as "[3]:2"
	// Module is the path of the module whose op made it, as "net.blocks.3.mlp". ModuleTypes has the type of each part of it.
	Module      string `json:"module"`
	ModuleTypes string `json:"module_types,omitempty"`
	// Op is the ATen name of the op that made it, or "transfer".
	Op string `json:"op"`
	// Key and Node are the kernel that made it. Key is empty for a transfer.
	Key  string `json:"key"`
	Node int    `json:"node"`
}

// Group sums buffers that differ only in their ops and in the indices of their paths. Its Owner and Module have * for
// each of those indices, as "net.*.weight", and its Op lists the ops. Its ID, Key and Node are those of the first.
type Group struct {
	Buffer
	Count int `json:"count"`
}

// StatusNow reports the settings.
func StatusNow() Status { return statusOf(dispatch.StateNow(snapshot.Query{})) }

func statusOf(s dispatch.State) Status {
	return Status{Backend: s.Backend.Name, Chip: s.Chip.Name, Mode: s.Mode, Precision: s.Precision}
}

// HBMAfterGC reports the TPU's memory. It forces a garbage collection, so that
// what it reports does not depend on when the last one ran.
func HBMAfterGC() HBM {
	r := hbmOf(dispatch.StateAfterGC(snapshot.Query{Usage: true}))
	r.Variables = holdingsOf(inspect.Holdings(), r.Buffers)
	return r
}

// HBMNow is HBMAfterGC for a view that polls while a cell runs. Its report is Provisional.
func HBMNow() HBM {
	r := hbmOf(dispatch.StateNow(snapshot.Query{Usage: true}))
	r.Provisional = true
	return r
}

func hbmOf(s dispatch.State) HBM {
	first := s.Usage[0]
	r := HBM{
		Chip:          s.Chip.Name,
		Backend:       s.Backend.Name,
		Modelled:      true,
		CapacityBytes: s.Chip.Capacity,
		LiveBytes:     first.LiveBytes,
		PeakBytes:     first.PeakBytes,
		Cell:          s.Cell,
		Buffers:       buffersOf(first.Buffers, s.Chip),
		Variables:     []Holding{},
		Device:        deviceMemory(s.Backend.Hardware),
	}
	r.Kinds = arrange(r.Buffers)
	r.Groups = groupsOf(r.Buffers)
	r.Refused = refusalOf(s.Outcome.Refusal)
	if s.Refusal != nil {
		r.OutOfMemory = new(momentOfRefusal(s.Refusal))
	}
	return r
}

func bufferOf(b event.Buffer, chip hbm.Chip) Buffer {
	return Buffer{
		ID: b.ID, Owner: b.Owner(), Replaced: b.Replaced, Kind: b.Kind.String(), Shape: b.Type.String(),
		PaddedBytes: b.Padded, UnpaddedBytes: b.Type.Bytes(), RowMajorBytes: chip.RowMajorSize(b.Type),
		MadeAt: b.Site.At.String(), Module: b.Site.Module, ModuleTypes: b.Site.ModuleTypes, Op: b.Site.Op, Key: b.Key, Node: b.Node,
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
			i = len(kinds)
			kinds = append(kinds, Usage{Kind: b.Kind})
		}
		kinds[i].Buffers++
		kinds[i].PaddedBytes += b.PaddedBytes
		kinds[i].UnpaddedBytes += b.UnpaddedBytes
	}
	slices.SortStableFunc(kinds, func(a, b Usage) int { return cmp.Compare(b.PaddedBytes, a.PaddedBytes) })
	return kinds
}

// equalBuffers puts together those that make one Group, and orders them by what they take.
func equalBuffers(buffers []Buffer) [][]Buffer {
	groups := event.GroupBy(buffers, func(b Buffer) Buffer {
		return Buffer{
			Owner: event.Family(b.Owner), Replaced: b.Replaced, Refused: b.Refused, Kind: b.Kind, Shape: b.Shape, PaddedBytes: b.PaddedBytes,
			MadeAt: b.MadeAt, Module: event.Family(b.Module), ModuleTypes: b.ModuleTypes,
		}
	})
	slices.SortStableFunc(groups, func(a, b []Buffer) int {
		return cmp.Compare(int64(len(b))*b[0].PaddedBytes, int64(len(a))*a[0].PaddedBytes)
	})
	return groups
}

func groupOf(equal []Buffer) Group {
	g, ops := Group{Buffer: equal[0], Count: len(equal)}, []string{equal[0].Op}
	for _, b := range equal[1:] {
		g.Owner = event.Pattern(g.Owner, b.Owner)
		g.Module = event.Pattern(g.Module, b.Module)
		g.PaddedBytes += b.PaddedBytes
		g.UnpaddedBytes += b.UnpaddedBytes
		g.RowMajorBytes += b.RowMajorBytes
		if !slices.Contains(ops, b.Op) {
			ops = append(ops, b.Op)
		}
	}
	g.Op = strings.Join(ops, ", ")
	return g
}

func groupsOf(buffers []Buffer) []Group {
	groups := []Group{}
	for _, equal := range equalBuffers(buffers) {
		groups = append(groups, groupOf(equal))
	}
	return groups
}

const maxSharers = 8

func holdingsOf(variables []inspect.Holding, buffers []Buffer) []Holding {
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
			h.HeldBytes += size
			h.Buffers = append(h.Buffers, id)
			if len(holders[id]) == 1 {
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

// LayoutOf reports the size of a shape in XLA's notation.
func LayoutOf(shape string) (r Layout, err error) {
	chip := dispatch.StateNow(snapshot.Query{}).Chip
	r = Layout{Shape: shape, Chip: chip.Name}
	r.PaddedBytes, r.UnpaddedBytes, err = chip.Measure(shape)
	return r, err
}
