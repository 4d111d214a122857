package rewrite

import (
	"cmp"
	"go/ast"
	"go/token"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/source"
)

// A Splice puts some text in the place of a part of a source.
type Splice struct {
	unit     *unit
	from, to int
	text     string
}

// Replace returns the splice that puts text in the place of a part of the node.
func (n *Node) Replace(part ast.Node, text string) Splice {
	return n.Between(part.Pos(), part.End(), text)
}

// Between is Replace for what lies between two positions in the node.
func (n *Node) Between(from, to token.Pos, text string) Splice {
	return Splice{unit: n.unit, from: n.shift + int(from), to: n.shift + int(to), text: text}
}

// Append returns the splice that calls a method on an expression in the node, given as ".Detach()".
func (n *Node) Append(part ast.Expr, call string) Splice {
	return n.Between(part.End(), part.End(), call)
}

// indent returns the spaces at the start of the node's first line.
func (n *Node) indent() string {
	before := n.unit.text[:n.shift+int(n.Syntax.Pos())]
	line := before[strings.LastIndexByte(before, '\n')+1:]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// Before returns the splice that puts some lines before the node, which is a statement.
func (n *Node) Before(lines string) Splice {
	start := n.shift + int(n.Syntax.Pos())
	return Splice{unit: n.unit, from: start, to: start, text: strings.ReplaceAll(lines+"\n", "\n", "\n"+n.indent())}
}

// After returns the splice that puts some lines after the node, which is a statement.
func (n *Node) After(lines string) Splice {
	end := n.shift + int(n.Syntax.End())
	return Splice{unit: n.unit, from: end, to: end, text: strings.ReplaceAll("\n"+lines, "\n", "\n"+n.indent())}
}

// Wrap returns the splice that replaces the node with a body, which is indented, between two lines.
func (n *Node) Wrap(opening, body, closing string) Splice {
	indent := n.indent()
	step := "\t"
	if strings.Contains(n.unit.text, "\n  ") && !strings.Contains(n.unit.text, "\n\t") {
		step = "    "
	}
	if !strings.Contains(body, "`") { // in which an indent would change a string
		body = strings.ReplaceAll(body, "\n", "\n"+step)
	}
	opening = strings.ReplaceAll(opening, "\n", "\n"+indent)
	return n.Replace(n.Syntax, opening+"\n"+indent+step+body+"\n"+indent+closing)
}

// An Edit replaces whole lines.
type Edit struct {
	// At is the first of them.
	At       source.Pos
	Old, New string
}

// Edits makes whole lines of some splices, in the order of the sources. Of splices that overlap, it takes the first.
func (s *Sources) Edits(splices []Splice) (edits []Edit) {
	splices = slices.Clone(splices)
	slices.SortStableFunc(splices, func(a, b Splice) int {
		return cmp.Or(cmp.Compare(slices.Index(s.names, a.unit.name), slices.Index(s.names, b.unit.name)), cmp.Compare(a.unit.name, b.unit.name), cmp.Compare(a.from, b.from))
	})
	splices = slices.Compact(splices)
	for len(splices) > 0 {
		u := splices[0].unit
		start := strings.LastIndexByte(u.text[:splices[0].from], '\n') + 1
		var changed strings.Builder
		done, end := start, start
		for ; len(splices) > 0 && splices[0].unit == u && (changed.Len() == 0 || splices[0].from <= end); splices = splices[1:] {
			next := splices[0]
			if next.from < done {
				continue
			}
			changed.WriteString(u.text[done:next.from] + next.text)
			done = next.to
			end = done + strings.IndexByte(u.text[done:]+"\n", '\n')
		}
		at := source.Pos{Unit: u.name, Line: strings.Count(u.text[:start], "\n") + 1}
		edits = append(edits, Edit{At: at, Old: u.text[start:end], New: changed.String() + u.text[done:end]})
	}
	return edits
}
