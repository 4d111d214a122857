package drawing

// A scene is laid out from the inside out. Each open group is sketched as boxes and wires and
// placed, and then becomes one box, a frame, in the sketch of the group around it. Wires that
// cross a frame's border pass through one port at its top and one at its bottom.

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/graphlayout"
	"github.com/gotpu/gotpu/internal/units"
)

// opened chooses the groups to open, among those that may be. Those at one depth that are alike go
// together, and so do a module and its gradient. It also counts the boxes that are then drawn.
func opened(root *part, budget int, may func(*part) bool) (open map[*part]bool, boxes int) {
	open, boxes = map[*part]bool{}, len(root.children)
	for level := root.children; len(level) > 0; {
		cost, fits := map[likeness]int{}, map[likeness]bool{}
		for _, p := range level {
			cost[p.likeness()] += len(p.shown()) - 1
		}
		var next []*part
		for _, p := range level {
			like := p.likeness()
			// Where a loop is drawn as one round, the others that it shows are only mentioned.
			if p.kind == "" || !may(p) || p.aside && p.kind == round && p.parent != root {
				continue
			}
			if _, decided := fits[like]; !decided {
				fits[like] = cost[like] == 0 || boxes+cost[like] <= budget
				if fits[like] {
					boxes += cost[like]
				}
			}
			open[p] = fits[like]
			if open[p] {
				next = append(next, p.shown()...)
			}
		}
		level = next
	}
	return open, boxes
}

// A likeness is equal for groups that are opened together.
type likeness struct {
	kind, module string
	signature    uint64
}

func (p *part) likeness() likeness {
	switch {
	case p.kind == phase:
		return likeness{kind: phase}
	case p.kind == module && event.ModuleType(p.module, p.types) != "":
		return likeness{kind: module, module: event.ModuleType(p.module, p.types)}
	case p.kind == repeat && p.sample.kind == module:
		return likeness{kind: repeat, module: p.module}
	}
	return likeness{kind: p.kind, signature: p.signature}
}

// hasStructure reports whether opening a group would show more of the model, and not just steps.
func (p *part) hasStructure() bool {
	if p.aside {
		return false
	}
	return p.kind == loop || p.kind == phase || p.parent.sample == p || slices.ContainsFunc(p.shown(), func(q *part) bool {
		return q.module != p.scope() || q.kind == loop || q.kind == phase
	})
}

// A scene is a group that is being drawn.
type scene struct {
	*outline
	root *part
	open map[*part]bool
	// terse gives each closed box of an overview one line.
	terse bool
}

// A sketch is the parts of one group, side by side, before they are placed.
type sketch struct {
	boxes   []Box
	insides []*Drawing
	// carried has the nodes whose results pass from one box to another.
	carried map[[2]int][]int
}

func (k *sketch) add(b Box, inside *Drawing) int {
	k.boxes = append(k.boxes, b)
	k.insides = append(k.insides, inside)
	return len(k.boxes) - 1
}

// wire adds a box, with the nodes that it reads from each earlier box.
func (k *sketch) wire(b Box, inside *Drawing, from map[int][]int) int {
	b.Inputs = slices.Sorted(maps.Keys(from))
	for source, nodes := range from {
		slices.Sort(nodes)
		k.carried[[2]int{source, len(k.boxes)}] = slices.Compact(nodes)
	}
	return k.add(b, inside)
}

func (s scene) draw() Drawing {
	d, _, _ := s.layOut(s.root.children, s.root.module)
	return d
}

// layOut places parts, which are within a module. It also returns their ports.
func (s scene) layOut(parts []*part, within string) (d Drawing, entry, exit *Box) {
	k := s.sketch(parts, within)
	switch {
	case len(parts) > 1 && parts[0].kind == phase:
		return k.placeAcross()
	case s.Overview:
		return k.place(tight)
	}
	return k.place(roomy)
}

// A route says how a step's reading of a node is drawn.
type route int

const (
	undrawn route = iota
	wired
	// asInput gives the node a box beside its reader.
	asInput
)

func (s scene) routeOf(in, reader int) route {
	at := s.position[in]
	isParameter := s.Nodes[in].Parameter && at >= 0 && s.Nodes[in].Launch != s.Nodes[s.steps[reader]].Launch
	switch {
	case at < s.root.first || isParameter || s.isCarried(at, reader):
		if s.Overview {
			return undrawn
		}
		return asInput
	case s.Overview && s.isSaved(at, reader):
		return undrawn
	}
	return wired
}

// isCarried reports whether a step is in another round of a loop than its reader, and that loop is drawn as one round.
func (s scene) isCarried(at, reader int) bool {
	for p := s.leaves[reader]; p != s.root && p.parent != s.root; p = p.parent {
		if p.parent.first <= at {
			return p.parent.kind == loop && p.parent.sample != nil && at < p.first
		}
	}
	return false
}

// isSaved reports whether a step of a forward pass is read by a gradient that also reads a cotangent.
func (s scene) isSaved(at, reader int) bool {
	return !s.leaves[at].backward && s.leaves[reader].backward && slices.ContainsFunc(s.Nodes[s.steps[reader]].Inputs, func(in int) bool {
		return s.position[in] >= 0 && s.leaves[s.position[in]].backward
	})
}

// maxExits is the most parts of a frame that are wired to its bottom. In a forward pass
// nearly all are read again, by the backward one.
const maxExits = 3

// sketch joins up parts, which are within a module.
func (s scene) sketch(parts []*part, within string) *sketch {
	k := &sketch{carried: map[[2]int][]int{}}
	// sources has the box of each input and, under -1, the entry. An input gets a box in
	// each frame that reads it, which saves long wires.
	sources, own := map[int]int{}, make([]int, len(parts))
	sourceOf := func(p *part, in, reader int) (box int, drawn bool) {
		at := s.position[in]
		if at >= p.first || p.aside && p.kind == round {
			return 0, false
		}
		b, how := Box{Kind: port, Box: graphlayout.Box{First: true}}, s.routeOf(in, reader)
		switch {
		case how == undrawn || how == asInput && p.kind != "":
			return 0, false
		case how == asInput:
			b = Box{Kind: input, Node: in, End: in}.sized(inputLines(&s.Nodes[in], within)...)
		case at >= parts[0].first:
			sibling, _ := slices.BinarySearchFunc(parts, at, func(q *part, at int) int { return q.last - at })
			return own[sibling], parts[sibling].first <= at
		default:
			in = -1
		}
		if _, known := sources[in]; !known {
			sources[in] = k.add(b, nil)
		}
		return sources[in], true
	}
	leaving := map[int][]int{}
	for i, p := range parts {
		from, results := map[int][]int{}, []int(nil)
		for at := p.first; at <= p.last; at++ {
			step := s.steps[at]
			for _, in := range s.Nodes[step].Inputs {
				if source, drawn := sourceOf(p, in, at); drawn {
					from[source] = append(from[source], in)
				}
			}
			if slices.ContainsFunc(s.readers[step], func(reader int) bool {
				return reader > parts[len(parts)-1].last && reader <= s.root.last && s.routeOf(step, reader) == wired
			}) {
				results = append(results, step)
			}
		}
		// A gradient need not read the loss, but it is what the loss leads to.
		if ofPhase := p.parent.kind == phase && p.parent != s.root; ofPhase && i == 0 && p.backward {
			if _, known := sources[-1]; !known {
				sources[-1] = k.add(Box{Kind: port, Box: graphlayout.Box{First: true}}, nil)
			}
			from[sources[-1]] = append([]int{}, from[sources[-1]]...)
		} else if ofPhase && i == len(parts)-1 && p.last+1 < len(s.leaves) && s.leaves[p.last+1].backward {
			results = append([]int{}, results...)
		}
		b, inside := s.box(p, within)
		own[i] = k.wire(b, inside, from)
		if results != nil {
			leaving[own[i]] = results
		}
		if r, ends := s.ruleAfter(p); ends {
			k.add(r, nil)
		}
	}
	if exits := slices.Sorted(maps.Keys(leaving)); len(exits) > 0 {
		most := maxExits
		if s.Overview {
			most = 1
		}
		maps.DeleteFunc(leaving, func(box int, _ []int) bool { return len(exits) > most && box != exits[len(exits)-1] })
		k.wire(Box{Kind: port, Box: graphlayout.Box{Last: true}}, nil, leaving)
	}
	return k
}

// ruleHeight leaves room for a rule's text.
const ruleHeight = 8

// ruleAfter returns a rule for the launches that end in a part, if the part does not show them itself.
func (s scene) ruleAfter(p *part) (r Box, ends bool) {
	first := p.first
	switch {
	case p.kind == loop || p.aside || p.kind == phase || s.open[p] && p.kind != repeat:
		return r, false
	case s.open[p]:
		first = p.sample.last + 1
	}
	from, _ := slices.BinarySearch(s.boundaries, first)
	to, _ := slices.BinarySearch(s.boundaries, p.last+1)
	if from == to {
		return r, false
	}
	node, text := s.steps[s.boundaries[to-1]], rule
	if to-from > 1 {
		text = units.Count(to-from, rule)
	}
	r = Box{Kind: rule, Node: node, End: node, Box: graphlayout.Box{Divides: true}}.sized(text + ": " + s.Launches[s.Nodes[node].Launch].Reason)
	r.Height = ruleHeight
	return r, true
}

// box returns a part's box, and for an open group what is inside it.
func (s scene) box(p *part, within string) (Box, *Drawing) {
	b := Box{Kind: p.kind, Node: s.steps[p.first], End: s.steps[p.last], Group: p.id, Module: p.module}
	if p.kind == line {
		b.At = p.lines[len(p.lines)-1]
	}
	if p.kind == "" {
		b.Kind = s.Nodes[b.Node].Kind
	}
	switch {
	case s.open[p]:
		return s.frame(b.sized(tail(p.labelWithin(within), 2*lineWidth)), p)
	case s.Overview:
		return s.overviewBox(b, p, within), nil
	case p.kind == "":
		return b.sized(stepLines(&s.Nodes[b.Node], p, within)...), nil
	}
	return b.sized(tail(p.labelWithin(within), lineWidth), s.sizeOf(p)), nil
}

// overviewPadding is less than a box's usual, above and below its text.
const overviewPadding = 3

func (s scene) overviewBox(b Box, p *part, within string) Box {
	lines := s.overviewLines(p, within)
	if s.terse && p.note != "" {
		lines = []string{lines[0] + ": " + p.note}
	} else if s.terse {
		lines = lines[:1]
	}
	if p.kind == "" && p.module != within {
		b.Kind = module
	}
	if !p.aside {
		b.Tone = s.toneOf(p)
	}
	b = b.sized(lines...)
	b.Height -= 2 * (padding - overviewPadding)
	return b
}

// frame grows a group's title into a frame around its parts.
func (s scene) frame(b Box, p *part) (Box, *Drawing) {
	inner, entry, exit := s.layOut(p.shown(), p.scope())
	// The title takes the room above the first row, which an entry may have left already.
	top, bottom := float64(lineHeight), inner.Height
	if entry != nil && !slices.ContainsFunc(slices.Concat(inner.Boxes, inner.Frames), func(c Box) bool { return c.Y == entry.Y }) {
		top = -entry.Y
		if s.Overview {
			top += float64(lineHeight + tight.Margin - tight.Gap)
		}
	}
	if exit != nil {
		bottom = exit.Y
	}
	b.Width, b.Height = max(b.Width+2*padding, inner.Width), top+bottom
	left, inside := math.Round((b.Width-inner.Width)/2), new(Drawing)
	inside.include(&inner, left, top)
	if entry != nil {
		b.Entry = left + entry.X
		inside.Edges = append(inside.Edges, Wire{Path: fmt.Sprintf("M%.0f 0v%.0f", b.Entry, top+entry.Y), Carries: []int{}})
	}
	if exit != nil {
		b.Exit = left + exit.X
	}
	return b, inside
}
