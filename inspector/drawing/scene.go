package drawing

// A scene is laid out from the inside out. Each open group is sketched as boxes and wires and
// placed, and then becomes one box, a frame, in the sketch of the group around it. Wires that
// cross a frame's border pass through one port at its top and one at its bottom.

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/graphlayout"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
)

// opened chooses the groups to open. Those at one depth that are alike go together.
func opened(root *part, budget int) map[*part]bool {
	open, boxes := map[*part]bool{}, len(root.children)
	for level := root.children; len(level) > 0; {
		cost, fits := map[uint64]int{}, map[uint64]bool{}
		for _, p := range level {
			cost[p.signature] += len(p.shown()) - 1
		}
		var next []*part
		for _, p := range level {
			if _, decided := fits[p.signature]; !decided && p.kind != "" {
				added := cost[p.signature]
				fits[p.signature] = added == 0 || boxes+added <= budget
				if fits[p.signature] {
					boxes += added
				}
			}
			open[p] = fits[p.signature]
			if open[p] {
				next = append(next, p.shown()...)
			}
		}
		level = next
	}
	return open
}

// A scene is a group that is being drawn.
type scene struct {
	*outline
	View
	root *part
	open map[*part]bool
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

// A port is a point at a frame's top or bottom, through which its wires pass.
const port = "port"

// maxExits is the most parts of a frame that are wired to its bottom. In a forward pass
// nearly all are read again, by the backward one.
const maxExits = 3

// sketch joins up parts, which are within a module.
func (s scene) sketch(parts []*part, within string) *sketch {
	k := &sketch{carried: map[[2]int][]int{}}
	// sources has the box of each input and, under -1, the entry. An input gets a box in
	// each frame that reads it, which saves long wires.
	sources, own := map[int]int{}, make([]int, len(parts))
	sourceOf := func(p *part, in int) (box int, drawn bool) {
		at, b := s.position[in], Box{Kind: port, Box: graphlayout.Box{First: true}}
		switch {
		case at >= p.first || at < s.root.first && (p.kind != "" || s.Overview):
			return 0, false
		case at >= parts[0].first:
			sibling, _ := slices.BinarySearchFunc(parts, at, func(q *part, at int) int { return q.last - at })
			return own[sibling], true
		case at >= s.root.first:
			in = -1
		default:
			b = s.inputBox(in, within)
		}
		if _, known := sources[in]; !known {
			sources[in] = k.add(b, nil)
		}
		return sources[in], true
	}
	wire := func(b Box, inside *Drawing, from map[int][]int) int {
		b.Inputs = slices.Sorted(maps.Keys(from))
		for source, nodes := range from {
			slices.Sort(nodes)
			k.carried[[2]int{source, len(k.boxes)}] = slices.Compact(nodes)
		}
		return k.add(b, inside)
	}
	leaving := map[int][]int{}
	for i, p := range parts {
		from, results := map[int][]int{}, []int(nil)
		for _, step := range s.steps[p.first : p.last+1] {
			for _, in := range s.nodes[step].Inputs {
				if source, drawn := sourceOf(p, in); drawn {
					from[source] = append(from[source], in)
				}
			}
			if slices.ContainsFunc(s.readers[step], func(at int) bool { return at > parts[len(parts)-1].last && at <= s.root.last }) {
				results = append(results, step)
			}
		}
		b, inside := s.box(p, within)
		own[i] = wire(b, inside, from)
		if results != nil {
			leaving[own[i]] = results
		}
	}
	if exits := slices.Sorted(maps.Keys(leaving)); len(exits) > 0 {
		maps.DeleteFunc(leaving, func(box int, _ []int) bool { return len(exits) > maxExits && box != exits[len(exits)-1] })
		wire(Box{Kind: port, Box: graphlayout.Box{Last: true}}, nil, leaving)
	}
	return k
}

// place lays a sketch out, with all that is open inside it. It also returns its ports.
func (k *sketch) place() (d Drawing, entry, exit *Box) {
	placed := make([]graphlayout.Box, len(k.boxes))
	for i, b := range k.boxes {
		placed[i] = b.Box
	}
	edges, width, height := graphlayout.Place(placed)
	d = Drawing{Width: width, Height: height, Frames: []Box{}, Boxes: []Box{}, Edges: []Wire{}}
	for _, e := range edges {
		d.Edges = append(d.Edges, Wire{Path: e.Path, Carries: k.carried[[2]int{e.From, e.To}]})
	}
	for i, b := range k.boxes {
		b.Box = placed[i]
		switch {
		case b.First:
			entry = &b
		case b.Last:
			exit = &b
		case k.insides[i] == nil:
			d.Boxes = append(d.Boxes, b)
		default:
			d.Frames = append(d.Frames, b)
			d.include(k.insides[i], b.X, b.Y)
		}
	}
	return d, entry, exit
}

func (d *Drawing) include(inner *Drawing, x, y float64) {
	for _, b := range inner.Frames {
		b.X, b.Y = b.X+x, b.Y+y
		d.Frames = append(d.Frames, b)
	}
	for _, b := range inner.Boxes {
		b.X, b.Y = b.X+x, b.Y+y
		d.Boxes = append(d.Boxes, b)
	}
	for _, w := range inner.Edges {
		d.Edges = append(d.Edges, Wire{Path: graphlayout.Moved(w.Path, x, y), Carries: w.Carries})
	}
}

// box returns a part's box, and for an open group what is inside it.
func (s scene) box(p *part, within string) (Box, *Drawing) {
	b := Box{Kind: p.kind, Node: s.steps[p.first], End: s.steps[p.last], Group: p.id, Module: p.module}
	switch n := s.nodes[b.Node]; {
	case p.kind == "":
		b.Kind = n.Kind
		lines := nodeLines(n, within)
		if s.Overview && p.module != within {
			lines = append(lines, "in "+tail(p.module, lineWidth-3))
		}
		return b.sized(lines...), nil
	case s.open[p]:
		return s.frame(b.sized(tail(p.label(), 2*lineWidth)), p)
	}
	return b.sized(tail(p.label(), lineWidth), units.Count(p.last-p.first+1, s.noun)), nil
}

// frame grows a group's title into a frame around its parts.
func (s scene) frame(b Box, p *part) (Box, *Drawing) {
	inner, entry, exit := s.sketch(p.shown(), p.module).place()
	// The title takes the room above the first row, which an entry may have left already.
	top, bottom := float64(lineHeight), inner.Height
	if entry != nil && !slices.ContainsFunc(slices.Concat(inner.Boxes, inner.Frames), func(c Box) bool { return c.Y == entry.Y }) {
		top = -entry.Y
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

func (s scene) inputBox(node int, within string) Box {
	n, b := s.nodes[node], Box{Kind: "input", Node: node, End: node}
	name := relative(n.Name, within)
	if name == "" && len(n.Ops) > 0 {
		name = "from " + profiler.OpNames(n.Ops[len(n.Ops)-1:], 1)[0]
	}
	if name == "" {
		return b.sized(n.Shape)
	}
	return b.sized(tail(name, lineWidth*2/3), n.Shape)
}

// relative leaves out as much of a name as its frame's title says.
func relative(name, module string) string {
	if _, rest, found := strings.Cut("."+name, "."+module+"."); found && module != "" {
		return rest
	}
	return name
}

func (b Box) sized(lines ...string) Box {
	b.Lines = lines
	b.Height = float64(len(lines)*lineHeight + 2*padding)
	for _, line := range lines {
		b.Width = max(b.Width, math.Ceil(float64(termtext.Width(line))*charWidth)+2*padding)
	}
	return b
}

// tail shortens a path from the front, since its end says the most.
func tail(path string, width int) string {
	if runes := []rune(path); len(runes) > width {
		return "…" + string(runes[len(runes)-width+1:])
	}
	return path
}

// nodeLines returns the text of a node's box.
func nodeLines(n profiler.Node, within string) []string {
	lines, ops := []string{n.Kind + " " + n.Shape}, profiler.OpNames(n.Ops, 9)
	if n.Kind == "op" && len(ops) == 1 {
		lines, ops = []string{ops[0], n.Shape}, nil
	}
	for i, op := range ops {
		if last := len(lines) - 1; i > 0 && len(lines[last])+len(op) < lineWidth {
			lines[last] += " " + op
		} else {
			lines = append(lines, op)
		}
	}
	if n.Name != "" {
		lines = append(lines, "→ "+tail(relative(n.Name, within), lineWidth-2))
	}
	return lines
}
