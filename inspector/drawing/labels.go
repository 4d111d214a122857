package drawing

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
)

// label is a group's title, with ∇ before a gradient's.
func (p *part) label() string { return p.decorated(p.title) }

func (p *part) decorated(title string) string {
	if title != "" && title[0] >= '0' && title[0] <= '9' && p.kind != round && !strings.Contains(title, " ") {
		title = "module " + title
	}
	if p.backward {
		title = "∇ " + title
	}
	if p.rounds > 0 {
		title = fmt.Sprintf("%s ×%d", title, p.rounds)
	}
	return title
}

func (o *outline) moduleGroup(path string, children []*part) *part {
	p := o.group(module, "", children)
	p.module, p.title = path, event.ModuleName(path, p.types)
	return p
}

// repeated is the title of a repeat that names no module.
const repeated = "repeated"

// repeatTitle names the modules that a stretch goes through, as "net.blocks.0 … 3 Block".
func repeatTitle(stretch []*part, period int, within string) string {
	inner := slices.DeleteFunc(slices.Clone(stretch), func(p *part) bool { return p.module == within })
	switch {
	case len(inner) == 0 && period == 1 && stretch[0].kind == module:
		return stretch[0].title
	case len(inner) == 0:
		return repeated
	}
	first, last := inner[0], inner[len(inner)-1]
	title := first.module + " … " + strings.TrimPrefix(last.module, within+".")
	if name := event.ModuleType(first.module, first.types); name != "" && period == 1 {
		title += " " + name
	}
	return title
}

// maxWholePath is the longest that is written out inside a frame that has its beginning.
const maxWholePath = 16

// labelWithin is label, for a part in the frame of a module.
func (p *part) labelWithin(path string) string {
	title := p.title
	if p.kind == "" {
		title = event.ModuleName(p.module, p.types)
	}
	if path != "" && len(p.module) > maxWholePath && strings.HasPrefix(title, path+".") {
		title = title[len(path):]
	}
	return p.decorated(title)
}

// quote returns the beginning of a line's text, or its name if that is not known.
func (o *outline) quote(at string) string {
	text := []rune(profiler.Quote(o.Sources, at))
	switch {
	case len(text) == 0:
		return at
	case len(text) > lineWidth-4:
		return string(text[:lineWidth-5]) + "…"
	}
	return string(text)
}

func opNames(calls []*profiler.Call, most int) []string {
	ops := make([]profiler.Op, len(calls))
	for i, c := range calls {
		ops[i] = c.Op
	}
	return profiler.OpNames(ops, most)
}

// stepLines returns the text of a step's box.
func stepLines(n *Node, p *part, within string) []string {
	lines, ops := []string{n.Kind + " " + n.Shape}, opNames(n.Calls, 9)
	if n.Kind == string(Ops) {
		lines, ops = []string{ops[0], n.Shape}, nil
	}
	for i, op := range ops {
		if last := len(lines) - 1; i > 0 && len(lines[last])+len(op) < lineWidth {
			lines[last] += " " + op
		} else {
			lines = append(lines, op)
		}
	}
	if p.module != within {
		lines = append(lines, "in "+tail(strings.TrimPrefix(p.labelWithin(within), "∇ "), lineWidth-3))
	}
	if n.Owner != "" {
		lines = append(lines, "→ "+tail(relative(n.Owner, within), lineWidth-2))
	}
	return lines
}

// overviewLines returns the text of a closed box in an overview.
func (o *outline) overviewLines(p *part, within string) []string {
	n := o.resultOf(p)
	// A gradient has several results, and the last is often only a bias's.
	result := n.Shape
	if p.backward {
		result = units.Count(len(n.Kernels), "kernel")
	}
	switch {
	case p.kind == "" && p.module != within:
		return []string{tail(p.labelWithin(within), lineWidth+8), result}
	case p.kind == "" && n.Owner != "" && !p.backward:
		return []string{strings.Join(opNames(n.Calls, 3), " ") + " → " + tail(n.Owner, lineWidth/2), n.Shape}
	case p.kind == "":
		return []string{strings.Join(opNames(n.Calls, 3), " "), result}
	case p.kind == module && !p.backward:
		return []string{tail(p.labelWithin(within), lineWidth+8), n.Shape + " · " + o.sizeOf(p)}
	}
	return []string{tail(p.labelWithin(within), lineWidth+8), o.sizeOf(p)}
}

// resultOf returns the last step of a part that is read after it, or else its last. What follows that
// is bookkeeping, such as a batch norm's count.
func (o *outline) resultOf(p *part) *Node {
	for _, node := range slices.Backward(o.steps[p.first : p.last+1]) {
		// A count is read again too, but only by the module's next call.
		isOutside := func(reader int) bool {
			return reader > p.last && o.leaves[reader].module != o.leaves[o.position[node]].module
		}
		if slices.ContainsFunc(o.readers[node], isOutside) {
			return &o.Nodes[node]
		}
	}
	return &o.Nodes[o.steps[p.last]]
}

// sizeOf says how many steps a closed group has, or for a loop each of its rounds.
func (o *outline) sizeOf(p *part) string {
	switch {
	case p.note != "":
		return p.note
	case p.kind != loop:
		return units.Count(p.last-p.first+1, string(o.Form))
	case p.sample != nil:
		p = p.sample
	}
	return units.Count(p.last-p.first+1, string(o.Form)) + " each"
}

// toneOf returns the kind of a part's matmuls or convolutions, or else of its kernel that takes longest.
func (o *outline) toneOf(p *part) (kind string) {
	longest := -1.0
	for _, node := range o.steps[p.first : p.last+1] {
		n := &o.Nodes[node]
		for _, kernel := range n.Kernels {
			k := &o.Program(n).Nodes[kernel]
			if k.Cost.MatrixFLOPs > 0 {
				return k.Kind
			}
			if k.Cost.ModelledSeconds > longest {
				longest, kind = k.Cost.ModelledSeconds, k.Kind
			}
		}
	}
	return kind
}

func inputLines(n *Node, within string) []string {
	name := relative(n.Owner, within)
	if name == "" && len(n.Calls) > 0 {
		name = "from " + opNames(n.Calls[len(n.Calls)-1:], 1)[0]
	}
	if name == "" {
		return []string{n.Shape}
	}
	return []string{tail(name, lineWidth*2/3), n.Shape}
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
	for _, text := range lines {
		b.Width = max(b.Width, math.Ceil(float64(termtext.Width(text))*charWidth)+2*padding)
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
