package fusion

// The rows pass joins kernels that can run together one row at a time, so that what passes between
// them never goes to HBM. Starting from each kernel, and for each way to count its rows, it grows a
// group backward through producers that only the group reads. A group is kept if it has a reduction,
// and a result that is broadcast back along its row.

import (
	"maps"
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// A row kernel's bounds: its stages, and the elements of a row, which must stay on the chip.
const (
	maxRowStages = 16
	maxRowLength = 1 << 16
)

// mergeRows makes one kernel of a reduction along rows, the kernel that spreads its
// result back over them, and what only those read. A softmax is one, and so is a norm.
func (u *unit) mergeRows() {
	g := rowGroups{unit: u, maker: map[int]int{}, readers: map[int][]int{}}
	for k := range u.kernels {
		g.maker[resultOf(&u.kernels[k])] = k
		eachLoad(&u.kernels[k], func(_ int, a *ir.Access) { g.readers[a.Buffer] = append(g.readers[a.Buffer], k) })
	}
	for k, kernel := range slices.Backward(u.kernels) {
		for split := len(loopsOfRows(kernel)); split >= 0 && len(kernel.Stages) == 1; split-- {
			rows := ir.Count(kernel.Stages[0].Loops[:split])
			if members := g.grow(k, rows); members != nil {
				g.merge(members, rows)
				break
			}
		}
	}
	u.dropMerged()
}

// loopsOfRows returns the loops that may count a kernel's rows.
func loopsOfRows(k ir.Kernel) []int {
	switch {
	case len(k.Stages) != 1:
		return nil
	case k.Stages[0].Prim.IsReduce():
		return k.Stages[0].Loops[:k.Stages[0].Reduced[0]]
	}
	return k.Stages[0].Loops
}

type rowGroups struct {
	*unit
	// These give, for a buffer, places in kernels.
	maker   map[int]int
	readers map[int][]int
}

func (g rowGroups) divides(k, rows int) bool {
	kernel := g.kernels[k]
	return len(kernel.Stages) == 1 && kernel.Stages[0].RowLoops(rows) >= 0 && ir.Count(kernel.Stages[0].Loops)/rows <= maxRowLength
}

// grow returns, in order, the kernels that can run with the last one a row at a time.
// It returns nil unless one of them is a reduction whose result is spread.
func (g rowGroups) grow(last, rows int) []int {
	if !g.divides(last, rows) {
		return nil
	}
	members, candidates, reduces, spreads := []int{last}, map[int]bool{}, false, false
	for newest := last; len(members) < maxRowStages; {
		if newest >= 0 {
			eachLoad(&g.kernels[newest], func(_ int, a *ir.Access) {
				if k, made := g.maker[a.Buffer]; made {
					candidates[k] = true
				}
			})
		}
		if len(candidates) == 0 {
			break
		}
		// The latest comes first, so that all its readers have been decided.
		k := slices.Max(slices.Collect(maps.Keys(candidates)))
		delete(candidates, k)
		newest = -1
		if joins, spread := g.joins(k, members, rows); joins {
			members = append(members, k)
			newest = k
			reduces = reduces || g.kernels[k].Stages[0].Prim.IsReduce()
			spreads = spreads || spread
		}
	}
	slices.Reverse(members)
	if !reduces || !spreads {
		return nil
	}
	return members
}

// joins reports whether only members read kernel k's result, each within its own
// row, and whether some read an element many times.
func (g rowGroups) joins(k int, members []int, rows int) (joins, spread bool) {
	if !g.divides(k, rows) {
		return false, false
	}
	result := resultOf(&g.kernels[k])
	count := ir.Count(g.Nodes[result].Type.Dims)
	joins = g.cuts[result] != cutOutput && !slices.ContainsFunc(g.readers[result], func(r int) bool { return !slices.Contains(members, r) })
	for _, reader := range members {
		s := &g.kernels[reader].Stages[0]
		for _, a := range s.Loads {
			if a.Buffer == result {
				joins = joins && s.StaysInRow(a, rows, count)
				spread = spread || ir.Count(s.Loops) > count
			}
		}
	}
	return joins, spread
}

func (g rowGroups) merge(members []int, rows int) {
	last := len(members) - 1
	merged, local := g.kernels[members[last]], map[int]int{}
	merged.Rows, merged.Stages, merged.Nodes = rows, nil, nil
	for i, k := range members {
		part := &g.kernels[k]
		eachLoad(part, func(_ int, a *ir.Access) {
			if at, isLocal := local[a.Buffer]; isLocal {
				a.Buffer = ir.Local(at)
			}
		})
		if result := resultOf(part); i < last {
			local[result] = i
			merged.Locals = append(merged.Locals, g.Nodes[result].Type)
		}
		merged.Stages = append(merged.Stages, part.Stages...)
		merged.Nodes = append(merged.Nodes, part.Nodes...)
		part.Stages = nil
	}
	g.kernels[members[last]] = merged
}
