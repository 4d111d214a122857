package drawing

// The outline groups a graph's steps. The flow's loops come first, each with one round of each kind. In an overview
// a round is then split into its phases. Consecutive steps of one module become a module group, and those that
// one line has run outside any inner module become a line group. Last, what repeats is folded: see repeats.go.

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/loops"
)

// A part is one step of a graph, which is a kernel or an op, or a group of parts.
// A group is always a run of consecutive steps, so closing it cannot make a cycle.
// That is why a module has one group for each call, and another for its gradient.
type part struct {
	// first and last index the graph's steps.
	first, last int
	// kind is "" for a step.
	kind, title string
	// module is the path that all of its steps are within, and types is as in profiler.Op.
	module, types string
	backward      bool
	// lines leads from the outermost line that has run all of its steps to the innermost.
	lines    []string
	children []*part
	// sample is the round that is drawn for a loop or a repeat, and rounds is how many that has.
	sample *part
	rounds int
	// aside marks what is beside the main work, and so stays closed in an overview. note is said in place of its size.
	aside bool
	note  string
	// signature is a hash that is equal for parts that do the same work at the same lines.
	signature uint64
	// id numbers the groups, from 0 for the whole graph.
	id     int
	parent *part
	// unexpanded is set for a loop that has no children yet. They depend on the module that it is drawn in.
	unexpanded *loops.Loop
}

// minLineSteps is the fewest that make a line group.
const minLineSteps = 4

// An outline is a graph's steps, in groups.
type outline struct {
	*Graph
	Options
	// steps lists the nodes that are not inputs, and position is its inverse, or -1.
	steps, position []int
	// leaves has each step's part, and firstStep each launch's first.
	leaves    []*part
	firstStep []int
	// readers has the positions of the steps that read each node.
	readers [][]int
	// boundaries has the last step of each launch whose end is drawn.
	boundaries []int
	groups     []*part
	seed       maphash.Seed
}

func newOutline(g *Graph, options Options) *outline {
	o := &outline{Graph: g, Options: options, position: make([]int, len(g.Nodes)), readers: make([][]int, len(g.Nodes)), seed: maphash.MakeSeed()}
	chains := map[*profiler.Call][]string{}
	for i, n := range g.Nodes {
		o.position[i] = -1
		if n.Kind == input {
			continue
		}
		for len(o.firstStep) <= n.Launch {
			o.firstStep = append(o.firstStep, len(o.steps))
		}
		o.position[i] = len(o.steps)
		o.addStep(i, chains)
	}
	o.markSeeds()
	for len(o.firstStep) <= len(g.Launches) {
		o.firstStep = append(o.firstStep, len(o.steps))
	}
	for launch := range g.Launches {
		if end := o.firstStep[launch+1]; end > o.firstStep[launch] && isBoundary(&g.Launches[launch]) {
			o.boundaries = append(o.boundaries, end-1)
		}
	}
	parts := o.arrange(0, len(g.Launches), g.Loops, "")
	if o.Overview {
		parts = o.aroundMainLoop(parts)
	}
	o.number(&part{kind: run, last: len(o.steps) - 1, children: parts})
	return o
}

func (o *outline) addStep(node int, chains map[*profiler.Call][]string) {
	n, p := &o.Nodes[node], &part{first: len(o.steps), last: len(o.steps)}
	for _, in := range n.Inputs {
		o.readers[in] = append(o.readers[in], p.first)
	}
	p.signature = maphash.Comparable(o.seed, [2]string{n.Kind, n.Shape})
	for _, c := range n.Calls {
		p.signature = o.mix(p.signature, maphash.Comparable(o.seed, profiler.Op{Name: c.Name, At: c.At, Backward: c.Backward}))
	}
	// A kernel runs where its last op was recorded.
	if c := lastCall(n); c != nil {
		if chains[c] == nil {
			chains[c] = append([]string{c.At}, c.Callers...)
			slices.Reverse(chains[c])
		}
		p.module, p.types, p.backward, p.lines = c.Module, c.ModuleTypes, c.Backward, chains[c]
	}
	o.steps = append(o.steps, node)
	o.leaves = append(o.leaves, p)
}

// markSeeds counts the ones that a backward pass begins with as part of it.
func (o *outline) markSeeds() {
	for i := 1; i < len(o.steps); i++ {
		seed, next := &o.Nodes[o.steps[i-1]], lastCall(&o.Nodes[o.steps[i]])
		if c := lastCall(seed); c != nil && next != nil && c.At == next.Pass && len(seed.Inputs) == 0 {
			o.leaves[i-1].backward = true
		}
	}
}

func lastCall(n *Node) *profiler.Call {
	if len(n.Calls) == 0 {
		return nil
	}
	return n.Calls[len(n.Calls)-1]
}

func (o *outline) mix(a, b uint64) uint64 { return maphash.Comparable(o.seed, [2]uint64{a, b}) }

// number gives each group its id and each part its parent.
func (o *outline) number(p *part) {
	if p.kind == "" {
		return
	}
	p.id = len(o.groups)
	o.groups = append(o.groups, p)
	for _, child := range p.children {
		child.parent = p
		o.number(child)
	}
}

func (o *outline) group(kind, title string, children []*part) *part {
	first := children[0]
	p := &part{
		kind: kind, title: title, first: first.first, last: children[len(children)-1].last,
		module: first.module, types: first.types, lines: first.lines, backward: true, children: children,
	}
	for _, child := range children {
		p.signature = o.mix(p.signature, child.signature)
		p.module = profiler.CommonModule(p.module, child.module)
		p.backward = p.backward && child.backward
		shared := 0
		for shared < min(len(p.lines), len(child.lines)) && p.lines[shared] == child.lines[shared] {
			shared++
		}
		p.lines = p.lines[:shared]
	}
	return p
}

// arrange groups the steps of some launches, which are within a module.
func (o *outline) arrange(start, end int, within []loops.Loop, path string) []*part {
	var parts []*part
	next := o.firstStep[start]
	for i, l := range within {
		first, after := o.firstStep[l.Start()], o.firstStep[l.End()]
		typical := l.Kinds[l.Typical]
		if o.firstStep[typical.Start] == o.firstStep[typical.End] {
			continue
		}
		p := o.group(loop, "", o.leaves[first:after])
		p.children, p.rounds, p.unexpanded = nil, l.Rounds, &within[i]
		p.signature = o.mix(uint64(l.Rounds), o.group(round, "", o.leaves[o.firstStep[typical.Start]:o.firstStep[typical.End]]).signature)
		parts = append(append(parts, o.leaves[next:first]...), p)
		next = after
	}
	parts = append(parts, o.leaves[next:o.firstStep[end]]...)
	if phases := o.phasesOf(parts, path); phases != nil {
		return phases
	}
	return o.byModule(parts, path)
}

// expand gives a loop a child for each kind of round.
func (o *outline) expand(p *part, within string) {
	l := p.unexpanded
	p.unexpanded = nil
	for i, kind := range l.Kinds {
		parts := o.arrange(kind.Start, kind.End, kind.Loops, within)
		if len(parts) == 0 {
			continue
		}
		title := fmt.Sprintf("round %d", kind.Number)
		if kind.Count > 1 {
			title = fmt.Sprintf("%s like round %d", units.Count(kind.Count, "round"), kind.Number)
		}
		child := o.group(round, title, parts)
		child.module = within
		p.children = append(p.children, child)
		if i == l.Typical {
			p.sample = child
		}
	}
	p.module, p.title = within, loop
	if isStep := slices.ContainsFunc(o.leaves[p.sample.first:p.sample.last+1], func(q *part) bool { return q.backward }); isStep && !p.backward {
		p.title = "step"
	}
	o.noteOtherLines(p)
	if len(p.children) == 1 {
		p.sample = nil
		p.children = p.children[0].children
	}
}

// maxAsides bounds the kinds of round that are drawn beside the typical one.
const maxAsides = 3

// noteOtherLines marks the kinds of round that run lines which the typical one does not.
func (o *outline) noteOtherLines(p *part) {
	seen, asides := map[string]bool{}, 0
	for _, kind := range append([]*part{p.sample}, p.children...) {
		var fresh []string
		for _, step := range o.leaves[kind.first : kind.last+1] {
			if i := slices.IndexFunc(step.lines, func(at string) bool { return !seen[at] }); i >= 0 {
				fresh = append(fresh, step.lines[i])
			}
			for _, at := range step.lines {
				seen[at] = true
			}
		}
		if kind == p.sample || len(fresh) == 0 || asides == maxAsides {
			continue
		}
		kind.aside, kind.note = true, "also runs "+fresh[0]
		if len(fresh) > 1 {
			kind.note += " …"
		}
		asides++
	}
}

// maxPhases is as many as there is room for, side by side.
const maxPhases = 5

// phasesOf splits parts where a backward pass begins or ends. It returns nil unless this is an overview of a few phases.
func (o *outline) phasesOf(parts []*part, within string) (phases []*part) {
	if !o.Overview {
		return nil
	}
	var runs [][]*part
	for len(parts) > 0 && len(runs) <= maxPhases {
		n := slices.IndexFunc(parts, func(p *part) bool { return p.backward })
		if n < 0 {
			n = len(parts)
		} else if n == 0 {
			n = o.passLength(parts)
		}
		runs = append(runs, parts[:n])
		parts = parts[n:]
	}
	if len(runs) < 2 || len(runs) > maxPhases {
		return nil
	}
	for i, steps := range runs {
		title := "forward"
		switch {
		case steps[0].backward:
			title = "backward"
		case i < len(runs)-1:
		case o.updates(steps):
			title = "update"
		default:
			title = "then"
		}
		p := o.group(phase, title, o.byModule(steps, within))
		p.module, p.backward = within, false
		phases = append(phases, p)
	}
	return phases
}

// passLength counts the parts of the backward pass that they begin with. A pass includes what
// its own line runs between its gradients, such as a checkpoint's second run, and after them up to an update.
func (o *outline) passLength(parts []*part) (n int) {
	pass := ""
	for i, p := range parts {
		if p.backward {
			n, pass = i+1, lastCall(&o.Nodes[o.steps[p.last]]).Pass
		} else if pass == "" || !slices.Contains(p.lines, pass) {
			return o.withTail(parts[:i], n)
		}
	}
	return o.withTail(parts, n)
}

// withTail counts the parts of a pass's line, of which n end with its last gradient. The rest store gradients, unless
// the line also updates the parameters.
func (o *outline) withTail(parts []*part, n int) int {
	if n < len(parts) && o.updates(parts[n:]) {
		return n
	}
	return len(parts)
}

// updates reports whether some parts write a parameter.
func (o *outline) updates(parts []*part) bool {
	return slices.ContainsFunc(o.steps[parts[0].first:parts[len(parts)-1].last+1], func(node int) bool { return o.Nodes[node].Parameter })
}

// aroundMainLoop closes what comes before and after a loop that does most of the work.
func (o *outline) aroundMainLoop(parts []*part) []*part {
	work := func(first, last int) (steps int) {
		for _, node := range o.steps[first : last+1] {
			steps += o.Runs[o.Nodes[node].Launch]
		}
		return steps
	}
	total := work(0, len(o.steps)-1)
	main := slices.IndexFunc(parts, func(p *part) bool { return p.kind == loop && 4*work(p.first, p.last) > 3*total })
	if main < 0 {
		return parts
	}
	closed := func(title string, parts []*part) []*part {
		if len(parts) > 1 {
			parts = []*part{o.group(run, title, parts)}
		}
		for _, p := range parts {
			p.aside = true
		}
		return parts
	}
	return slices.Concat(closed("before the loop", parts[:main]), parts[main:main+1], closed("after the loop", parts[main+1:]))
}

// byModule groups parts that are within a module by the modules just below it.
func (o *outline) byModule(steps []*part, within string) (parts []*part) {
	below := func(p *part) string {
		start := min(len(within)+1, len(p.module))
		if dot := strings.IndexByte(p.module[start:], '.'); dot >= 0 {
			return p.module[:start+dot]
		}
		return p.module
	}
	for len(steps) > 0 {
		path, n := below(steps[0]), 1
		for n < len(steps) && below(steps[n]) == path && (path == within || sameCall(steps[0], steps[n])) {
			n++
		}
		if path == within || n == 1 {
			parts = append(parts, o.byLine(steps[:n], within, 0)...)
		} else if inner := o.byModule(steps[:n], path); len(inner) > 1 || inner[0].kind == loop || inner[0].title == repeated {
			parts = append(parts, o.moduleGroup(path, inner))
		} else {
			parts = append(parts, inner[0])
		}
		steps = steps[n:]
	}
	return o.bounded(o.folded(parts))
}

// sameCall reports whether two parts of one module may be of the same call of it.
func sameCall(a, b *part) bool {
	return a.backward == b.backward && (len(a.lines) < 2 || len(b.lines) < 2 || a.lines[0] == b.lines[0])
}

// byLine groups parts by the line at some depth of their callers, or by the first below that at which they differ.
func (o *outline) byLine(steps []*part, within string, depth int) (parts []*part) {
	at := func(p *part) string {
		if depth >= len(p.lines) || p.kind == loop {
			return ""
		}
		return p.lines[depth]
	}
	for all := len(steps); len(steps) > 0; {
		n := 1
		for n < len(steps) && at(steps[n]) == at(steps[0]) && steps[n].backward == steps[0].backward {
			n++
		}
		same := steps[:n]
		steps = steps[n:]
		if at(same[0]) == "" || n < minLineSteps {
			for _, p := range same {
				if p.unexpanded != nil {
					o.expand(p, within)
				}
			}
			parts = append(parts, same...)
			continue
		}
		inner := o.byLine(same, within, depth+1)
		isInnermost := len(same[0].lines) == depth+1
		if len(inner) == 1 || n == all && (within != "" || !isInnermost) || !isInnermost && isShared(same[0], depth, within) {
			parts = append(parts, inner...)
			continue
		}
		p := o.group(line, o.quote(at(same[0])), o.bounded(o.folded(inner)))
		p.lines = same[0].lines[:depth+1]
		parts = append(parts, p)
	}
	return parts
}

// isShared reports whether a line that has called a part is outside the part's module, or began its backward pass.
// Such a line says nothing that the frames around the part do not.
func isShared(p *part, depth int, within string) bool {
	return within != "" || p.backward && depth == 0
}
