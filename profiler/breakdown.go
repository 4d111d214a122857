package profiler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/profiler/cost"
)

// A breakdown shares a cell's kernel time among the ops that asked for it.
type breakdown struct {
	*event.Snapshot
	model *model
	// programs goes with the snapshot's Tallies.
	programs []describedProgram
	// total and chipKernels are of the TPU's launches.
	total       cost.Estimate
	chipKernels int
	sites       sums[event.Site]
}

// A describedProgram has the spans of a launch and of its kernels, without their times.
type describedProgram struct {
	span    Span
	kernels []describedKernel
}

type describedKernel struct {
	span        Span
	cost        cost.Cost
	moduleTypes string
}

// sums adds up rows by key, in the order that keys come.
type sums[K comparable] struct {
	keys  []K
	byKey map[K]*sum
}

type sum struct {
	cost.Sum
	calls    int
	measured float64
}

func (s *sums[K]) of(key K) *sum {
	if s.byKey == nil {
		s.byKey = map[K]*sum{}
	}
	if s.byKey[key] == nil {
		s.byKey[key] = new(sum)
		s.keys = append(s.keys, key)
	}
	return s.byKey[key]
}

func newBreakdown(s *event.Snapshot, on *model) *breakdown {
	b := &breakdown{Snapshot: s, model: on, total: on.run(s).Price(), programs: make([]describedProgram, len(s.Tallies))}
	for i, t := range s.Tallies {
		b.programs[i] = b.add(t)
	}
	return b
}

func (b *breakdown) add(t event.Tally) describedProgram {
	x, runs := t.Executable, float64(t.Count)
	var calls []*event.Site
	for _, site := range t.Sites {
		if site != nil && (len(calls) == 0 || site != calls[len(calls)-1]) {
			calls = append(calls, site)
			b.sites.of(*site).calls += t.Count
		}
	}
	last := calls[len(calls)-1]
	p := describedProgram{span: Span{Kind: "launch", Name: namesOf(calls), Key: t.First.Key, Node: -1, At: last.At.String(), Module: last.Module}}
	for k, once := range cost.Fitted.Schedule(b.model.work(t.Program), b.model.chip.Name) {
		if !t.OnHost {
			b.chipKernels += t.Count
		}
		sites, shares, product := sharesOf(t.Program, x.Kernels[k].Nodes)
		for i, site := range sites {
			part := once.Share(shares[i])
			if i == product {
				part.MatrixFLOPs = once.MatrixFLOPs
			}
			row := b.sites.of(*site)
			row.Add(part, runs)
			row.measured += t.Times[k].Seconds() * shares[i]
		}
		main := sites[slices.Index(shares, slices.Max(shares))]
		span := Span{Kind: x.Kernels[k].Kind(), Name: namesOf(sites), Key: t.First.Key, Node: x.Result(k), At: main.At.String(), Module: main.Module}
		p.kernels = append(p.kernels, describedKernel{span: span, cost: once, moduleTypes: main.ModuleTypes})
	}
	return p
}

// kind says which of the published measurements the cell is most like.
func (b *breakdown) kind() cost.Kind {
	if slices.ContainsFunc(b.sites.keys, func(s event.Site) bool { return s.Backward }) {
		return cost.Training
	}
	return cost.Kernels
}

// sharesOf lists the ops that have some of a kernel's nodes, with each one's share of its
// arithmetic, and the index of the one that has its matmul or convolution.
func sharesOf(p *event.Program, nodes []int) (sites []*event.Site, shares []float64, product int) {
	var total float64
	for _, node := range slices.Sorted(slices.Values(nodes)) {
		site := p.Sites[node]
		if site == nil {
			continue
		}
		if len(sites) == 0 || site != sites[len(sites)-1] {
			sites = append(sites, site)
			shares = append(shares, 0)
		}
		if prim := p.Graph.Nodes[node].Prim; prim.IsProduct() || prim == ir.Custom {
			product = len(sites) - 1
		}
		work := cost.Arithmetic(p.Graph, node)
		shares[len(sites)-1] += work
		total += work
	}
	if len(sites) == 0 {
		return []*event.Site{p.Sites[len(p.Sites)-1]}, []float64{1}, 0
	}
	for i := range shares {
		if total == 0 {
			shares[i] = 1 / float64(len(shares))
		} else {
			shares[i] /= total
		}
	}
	return sites, shares, product
}

// namesOf gives distinct ops, as "mm, add, ∇relu and 2 more".
func namesOf(sites []*event.Site) string {
	const most = 4
	var names []string
	for _, site := range sites {
		name, _, _ := strings.Cut(site.Op, ".")
		if site.Backward {
			name = "∇" + name
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) > most+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func longest(measuredA, measuredB float64, a, b cost.Cost) int {
	return cmp.Or(cmp.Compare(measuredB, measuredA), cmp.Compare(b.ModelledSeconds, a.ModelledSeconds))
}

func rowsOf[K comparable](s sums[K], name func(K) Row) []Row {
	rows := []Row{}
	for _, key := range s.keys {
		if r, sum := name(key), s.byKey[key]; sum.calls > 0 {
			r.Calls, r.MeasuredSeconds, r.Cost = sum.calls, sum.measured, sum.Cost
			rows = append(rows, r)
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return longest(a.MeasuredSeconds, b.MeasuredSeconds, a.Cost, b.Cost) })
	return rows
}

func (b *breakdown) siteRows() []Row {
	texts := sourceLines{}
	return rowsOf(b.sites, func(s event.Site) Row {
		return Row{Name: s.Op, At: s.At.String(), Source: texts.at(s.At), Module: s.Module, ModuleTypes: s.ModuleTypes, Backward: s.Backward}
	})
}

// regroup sums the rows to which name gives the same names.
func regroup(rows []Row, name func(Row) Row) []Row {
	var groups sums[Row]
	for _, r := range rows {
		group := groups.of(name(r))
		group.Add(r.Cost, 1)
		group.calls += r.Calls
		group.measured += r.MeasuredSeconds
	}
	return rowsOf(groups, func(r Row) Row { return r })
}

func (b *breakdown) kernelRows() []Kernel {
	type place struct {
		key  string
		node int
	}
	rows, index := []Kernel{}, map[place]int{}
	for i, t := range b.Tallies {
		if t.Count == 0 {
			continue
		}
		for k, kernel := range b.programs[i].kernels {
			s := kernel.span
			here := place{key: s.Key, node: s.Node}
			at, known := index[here]
			if !known {
				at = len(rows)
				index[here] = at
				rows = append(rows, Kernel{
					Key: s.Key, Node: s.Node, Kind: s.Kind, Name: s.Name, At: s.At, Module: s.Module, ModuleTypes: kernel.moduleTypes,
					Shape: t.Executable.Buffers[s.Node].String(),
				})
			}
			row := &rows[at]
			row.Runs += t.Count
			row.MeasuredSeconds += t.Times[k].Seconds()
			var all cost.Sum
			all.Add(kernel.cost, float64(row.Runs))
			row.Cost = all.Cost
		}
	}
	slices.SortStableFunc(rows, func(a, b Kernel) int { return longest(a.MeasuredSeconds, b.MeasuredSeconds, a.Cost, b.Cost) })
	return rows
}

// sourceLines holds the lines of the cells that have been asked for.
type sourceLines map[string][]string

// maxSourceLine is the most of a line that a row repeats, in characters.
const maxSourceLine = 200

func (s sourceLines) at(p source.Pos) string {
	if s[p.Unit] == nil {
		s[p.Unit] = strings.Split(dispatch.SourceText(p.Unit), "\n")
	}
	if p.Line < 1 || p.Line > len(s[p.Unit]) {
		return ""
	}
	return fmt.Sprintf("%.*s", maxSourceLine, strings.TrimSpace(s[p.Unit][p.Line-1]))
}
