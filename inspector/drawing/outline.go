package drawing

// The outline groups a graph's steps three ways, from the inside out. Consecutive steps of one
// module become a module group. A stretch of parts that repeats becomes a repeat, which is drawn
// as its first round. A list that is still too long is cut into runs.

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/profiler"
)

// A part is one step of a graph, which is a kernel or an op, or a group of parts.
// A group is always a run of consecutive steps, so closing it cannot make a cycle.
// That is why a module has one group for each call, and another for its gradient.
type part struct {
	// first and last index the graph's steps.
	first, last int
	// kind is "" for a step, or "module", "repeat" or "run".
	kind, title string
	// module is the path that all of its steps are within.
	module   string
	backward bool
	children []*part
	// sample is a repeat's first round, and rounds is how many it has.
	sample *part
	rounds int
	// signature is a hash that is equal for parts that do the same work at the same lines.
	signature uint64
	// id numbers the groups, from 0 for the whole graph.
	id     int
	parent *part
}

const (
	// maxChildren bounds what is laid out at once, since long edges make that quadratic.
	maxChildren = 64
	maxPeriod   = 512
	// minFolded is the fewest steps that are worth folding.
	minFolded = 8
)

// An outline is a graph's steps, in groups.
type outline struct {
	nodes []profiler.Node
	// steps lists the nodes that are not inputs, and position is its inverse, or -1.
	steps, position []int
	// readers has the positions of the steps that read each node.
	readers [][]int
	noun    string
	groups  []*part
	seed    maphash.Seed
}

func newOutline(nodes []profiler.Node, noun string) *outline {
	o := &outline{nodes: nodes, noun: noun, position: make([]int, len(nodes)), readers: make([][]int, len(nodes)), seed: maphash.MakeSeed()}
	var steps []*part
	for i, n := range nodes {
		if n.Kind == "input" {
			o.position[i] = -1
			continue
		}
		p := &part{first: len(o.steps), last: len(o.steps)}
		for _, in := range n.Inputs {
			o.readers[in] = append(o.readers[in], p.first)
		}
		p.signature = maphash.Comparable(o.seed, [2]string{n.Kind, n.Shape})
		for _, op := range n.Ops {
			p.signature = o.mix(p.signature, maphash.Comparable(o.seed, [2]string{op.Name, op.At}))
			// A kernel runs where its last op was recorded.
			p.module, p.backward = op.Module, op.Backward
		}
		o.position[i] = len(o.steps)
		o.steps = append(o.steps, i)
		steps = append(steps, p)
	}
	o.number(&part{kind: "run", last: len(steps) - 1, children: o.byModule(steps, "")})
	return o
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
		module: first.module, backward: true, children: children,
	}
	for _, child := range children {
		p.signature = o.mix(p.signature, child.signature)
		p.module = profiler.CommonModule(p.module, child.module)
		p.backward = p.backward && child.backward
	}
	return p
}

// byModule groups steps that are within a module by the modules just below it.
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
		for path != within && n < len(steps) && below(steps[n]) == path && steps[n].backward == steps[0].backward {
			n++
		}
		inner := steps[:1]
		if n > 1 {
			inner = o.byModule(steps[:n], path)
		}
		if len(inner) > 1 {
			inner = []*part{o.group("module", path, inner)}
		}
		parts = append(parts, inner[0])
		steps = steps[n:]
	}
	return o.bounded(o.folded(parts))
}

// folded replaces each stretch that repeats with one part.
func (o *outline) folded(parts []*part) (result []*part) {
	for len(parts) > 0 {
		period, rounds := longestRepeat(parts)
		if rounds < 2 {
			result = append(result, parts[0])
			parts = parts[1:]
			continue
		}
		var each []*part
		for round := range slices.Chunk(parts[:period*rounds], period) {
			if period > 1 {
				round = o.bounded(o.folded(round))
			}
			if len(round) > 1 {
				round = []*part{o.group("run", fmt.Sprintf("round %d", len(each)+1), round)}
			}
			each = append(each, round[0])
		}
		title := "repeated"
		if first, last := each[0], each[rounds-1]; first.module != last.module {
			title = first.module + " … " + last.module
		}
		repeat := o.group("repeat", title, o.bounded(each))
		repeat.sample, repeat.rounds = each[0], rounds
		result = append(result, repeat)
		parts = parts[period*rounds:]
	}
	return result
}

// longestRepeat finds the repeat that covers the most of parts from their start.
func longestRepeat(parts []*part) (period, rounds int) {
	for p := 1; p <= min(maxPeriod, len(parts)/2); p++ {
		end := p
		for end < len(parts) && parts[end].signature == parts[end-p].signature {
			end++
		}
		if n := end / p; n > 1 && n*p > period*rounds && parts[n*p-1].last-parts[0].first+1 >= minFolded {
			period, rounds = p, n
		}
	}
	return period, rounds
}

// bounded gathers parts into runs, until there are at most maxChildren.
func (o *outline) bounded(parts []*part) []*part {
	for len(parts) > maxChildren {
		var runs []*part
		for run := range slices.Chunk(parts, min(maxChildren/2, len(parts)/4)) {
			if len(run) > 1 {
				run = []*part{o.group("run", fmt.Sprintf("%ss %d to %d", o.noun, run[0].first+1, run[len(run)-1].last+1), run)}
			}
			runs = append(runs, run[0])
		}
		parts = runs
	}
	return parts
}

// label is a group's title, with ∇ before a gradient's.
func (p *part) label() string {
	title := p.title
	if title != "" && title[0] >= '0' && title[0] <= '9' {
		title = "module " + title
	}
	if p.backward {
		title = "∇ " + title
	}
	if p.kind == "repeat" {
		title = fmt.Sprintf("%s ×%d", title, p.rounds)
	}
	return title
}

// shown returns what is drawn inside an open group. A repeat is folded to its first round.
func (p *part) shown() []*part {
	if p.kind == "repeat" {
		return []*part{p.sample}
	}
	return p.children
}
