package advice

// A read makes the host wait until the device is idle, and in DeferAndFuse it ends the graph. This file finds
// reads of one number that a loop makes again and again. What to do depends on the statement:
//
//	sum += loss.Item()                add on the device, and read the sum once
//	xs = append(xs, loss.Item())      collect on the device, and read them all at once
//	fmt.Println(step, loss.Item())    do so every tenth step
//
// The first two write in place, since a value that is only held would be fused away, and its recipe would keep
// the whole step alive. A read in a condition decides what the loop does, so it stays.

import (
	"fmt"
	"go/ast"
	"go/token"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

const (
	// leastReads is how often a line must read to be in a loop.
	leastReads = 3
	// readEvery is how many steps a loop makes for each read that is left.
	readEvery = 10
)

// A hostRead is one line's reads.
type hostRead struct {
	*study
	steps []int
	// item is the call, statement what it is in, and loops those around that, innermost first.
	item      rewrite.Call
	statement *rewrite.Node
	loops     []*rewrite.Node
}

func (s *study) hostReads() (proposals []*proposal) {
	var reads groups[*record.Site, int]
	for i, step := range s.Steps {
		if step.Kind == record.Read && !step.Traced && ir.Count(s.factOf(step.Args[0]).Dims) == 1 {
			reads.add(step.Site, i)
		}
	}
	for site, steps := range reads.all {
		items := s.sources.Calls(site.At, "Item")
		if len(steps) < leastReads || len(items) != 1 || items[0].Receiver == nil {
			continue
		}
		r := hostRead{study: s, steps: steps, item: items[0], statement: items[0].Statement(), loops: items[0].Loops()}
		count := s.timesInCell(steps)
		p := &proposal{at: site.At, measures: []Measure{Time}, group: site.At.String()}
		p.Kind, p.Why = KindHostRead, fmt.Sprintf("The line reads a value %s, and each time the host waits until the device is idle.", units.Count(count, "time"))
		p.accepts = func(t trial) bool { return t.PeakBytes <= s.base.PeakBytes*5/4+leastBytes }
		if r.sum(p) || r.collect(p, count) || r.thin(p) {
			proposals = append(proposals, p)
		}
	}
	return proposals
}

// timesInCell extends the count of some of the replay's steps to the whole cell.
func (s *study) timesInCell(steps []int) int {
	inStride := func(i int) bool { return i >= s.stride.from }
	return len(steps) + int(s.stride.repeats*float64(len(steps)-max(slices.IndexFunc(steps, inStride), 0)))
}

// onDevice has each read call keep in its place, on a tensor of zeros that is read at the end.
func (r hostRead) onDevice(dims []int, keep func(kept, value *dispatch.Handle, count int)) func(*draft) {
	return func(d *draft) {
		kept := d.NewRef()
		first := r.steps[0]
		d.before[0] = append(d.before[0], d.custom(-1, nil, []record.Ref{kept}, func([]any) []*dispatch.Handle {
			return []*dispatch.Handle{call("zeros", dims)}
		}))
		for count, i := range r.steps {
			d.Steps[i] = d.custom(i, []any{kept, d.Steps[i].Args[0]}, nil, func(args []any) []*dispatch.Handle {
				value := call("detach", args[1])
				defer value.Free()
				keep(replay.Handle(args[0]), value, count)
				return nil
			})
		}
		d.last = append(d.last, d.custom(first, []any{kept}, nil, func(args []any) []*dispatch.Handle {
			replay.Read("Item", replay.Handle(args[0]))
			return nil
		}))
	}
}

// canMove reports whether the statement could run after the outermost loop: it assigns a variable from outside
// that, which nothing else in the loop uses. The loop's own names may be only in the read, but for the one that is allowed.
func (r hostRead) canMove(assignment *ast.AssignStmt, allowed string) bool {
	if len(r.loops) == 0 || len(assignment.Lhs) != 1 || assignment.Tok == token.DEFINE {
		return false
	}
	loop := r.loops[len(r.loops)-1]
	variable, _, _ := strings.Cut(r.statement.Text(assignment.Lhs[0]), "[")
	if !token.IsIdentifier(variable) || rewrite.Mentions(loop.Syntax, variable) > rewrite.Mentions(assignment, variable) {
		return false
	}
	return !slices.ContainsFunc(rewrite.Declared(loop.Syntax), func(name string) bool {
		return name != allowed && rewrite.Mentions(assignment, name) > rewrite.Mentions(r.item.CallExpr, name)
	})
}

// moved returns the statement with some text in the place of its read.
func (r hostRead) moved(text string) string {
	return strings.Replace(r.statement.Text(r.statement.Syntax), r.item.Text(r.item.CallExpr), text, 1)
}

// nameFor names the tensor that stands for a variable, so that the remedies for two reads can both be followed.
func (r hostRead) nameFor(assignment *ast.AssignStmt) string {
	variable, _, _ := strings.Cut(r.statement.Text(assignment.Lhs[0]), "[")
	return r.sources.FreshName(variable + "OnDevice")
}

const roundsCaveat = "The values reach the host when the loop ends, and are kept in Float32 until then."

func (r hostRead) sum(p *proposal) bool {
	assignment, ok := r.statement.Syntax.(*ast.AssignStmt)
	if !ok || assignment.Tok != token.ADD_ASSIGN || assignment.Rhs[0] != ast.Expr(r.item.CallExpr) || len(r.factOf(r.Steps[r.steps[0]].Args[0]).Dims) > 0 {
		return false
	}
	// A sum that is read at the end of each epoch moves out of the inner loop only.
	epochs := 1
	for len(r.loops) > 1 && !r.canMove(assignment, "") {
		epochs *= r.sources.Turns(r.loops[len(r.loops)-1])
		r.loops = r.loops[:len(r.loops)-1]
	}
	if !r.canMove(assignment, "") {
		return false
	}
	loop, name := r.loops[len(r.loops)-1], r.nameFor(assignment)
	p.Title, p.Caveat = "Keep the sum in "+r.statement.Text(assignment.Lhs[0])+" on the device", roundsCaveat
	if epochs == 0 {
		p.Caveat += " The figure leaves out the one read that remains in each step of the outer loop."
	}
	add := r.onDevice([]int{}, func(sum, value *dispatch.Handle, _ int) { call("add_.Tensor", sum, value).Free() })
	p.change = func(d *draft) {
		add(d)
		d.waits += max(epochs-1, 0)
	}
	p.splices = func() []rewrite.Splice {
		return []rewrite.Splice{
			loop.Before(name + " := tensor.Zeros()"),
			r.statement.Replace(assignment, fmt.Sprintf("%s.AddInPlace(%s.Detach())", name, r.item.Text(r.item.Receiver))),
			loop.After(r.moved(name + ".Item()")),
		}
	}
	return true
}

func (r hostRead) collect(p *proposal, count int) bool {
	assignment, ok := r.statement.Syntax.(*ast.AssignStmt)
	if !ok || len(r.loops) != 1 || r.statement.Parent.Parent != r.loops[0] || len(r.factOf(r.Steps[r.steps[0]].Args[0]).Dims) > 1 {
		return false
	}
	loop := r.loops[0]
	index, limit := r.sources.Counter(loop)
	if limit == "" || !r.canMove(assignment, index) || leavesEarly(loop.Syntax) {
		return false
	}
	name, value := r.nameFor(assignment), r.sources.FreshName("value")
	p.Title, p.Caveat = "Collect the values on the device", roundsCaveat
	p.change = r.onDevice([]int{count}, func(all, value *dispatch.Handle, k int) {
		place := call("narrow", all, 0, k, 1)
		defer place.Free()
		call("copy_", place, value).Free()
	})
	p.splices = func() []rewrite.Splice {
		key := "_"
		if rewrite.Mentions(assignment, index) > rewrite.Mentions(r.item.CallExpr, index) {
			key = index
		}
		return []rewrite.Splice{
			loop.Before(fmt.Sprintf("%s := tensor.Zeros(%s)", name, limit)),
			r.statement.Replace(assignment, fmt.Sprintf("%s.Narrow(0, %s, 1).CopyInPlace(%s.Detach())", name, index, r.item.Text(r.item.Receiver))),
			loop.After(fmt.Sprintf("for %s, %s := range %s.Float64s() {\n\t%s\n}", key, value, name, r.moved(value))),
		}
	}
	return true
}

func leavesEarly(loop ast.Node) (leaves bool) {
	ast.Inspect(loop, func(part ast.Node) bool {
		switch part.(type) {
		case *ast.BranchStmt, *ast.ReturnStmt:
			leaves = true
		}
		return !leaves
	})
	return leaves
}

// thin leaves one read in ten. It has edits only for a call in the body of a loop that counts.
func (r hostRead) thin(p *proposal) bool {
	var index string
	switch statement := r.statement.Syntax.(type) {
	case *ast.ExprStmt:
		if len(r.loops) > 0 && r.statement.Parent.Parent == r.loops[0] {
			index, _ = r.sources.Counter(r.loops[0])
		}
	case *ast.AssignStmt:
		if len(r.loops) > 0 && r.steersLoop(statement) {
			return false
		}
	case *ast.ReturnStmt:
	default:
		return false
	}
	p.Title, p.Caveat = "Read only every tenth step", "This holds if the loop can go on without the other values."
	p.Example = fmt.Sprintf("if step%%%d == 0 {\n\tfmt.Println(step, %s)\n}", readEvery, r.item.Text(r.item.CallExpr))
	_, computes := r.item.Receiver.(*ast.CallExpr)
	p.change = func(d *draft) {
		for count, i := range r.steps {
			d.dropped[i] = count%readEvery != 0
			// So do the ops that only the read needs.
			for ref := r.Steps[i].Args[0].(record.Ref); computes && r.isOnlyFor(ref, i); ref = r.Steps[r.makers[ref]].Operands()[0] {
				d.dropped[r.makers[ref]] = d.dropped[i]
			}
		}
	}
	if index != "" {
		p.splices = func() []rewrite.Splice {
			return []rewrite.Splice{r.statement.Wrap(fmt.Sprintf("if %s%%%d == 0 {", index, readEvery), r.statement.Text(r.statement.Syntax), "}")}
		}
	}
	return true
}

// isOnlyFor reports whether a handle is made from another by an op on the line of a read, and by its statement.
func (r hostRead) isOnlyFor(ref record.Ref, read int) bool {
	if r.makers[ref] < 0 {
		return false
	}
	step := r.Steps[r.makers[ref]]
	return step.Kind == record.Op && step.At == r.Steps[read].At && !step.Op.Mutates && len(step.Operands()) > 0 &&
		rewrite.Mentions(r.item.Receiver, step.Label) > 0
}

// steersLoop reports whether a variable that the read is assigned to is in a condition, or goes back to the device.
func (r hostRead) steersLoop(assignment *ast.AssignStmt) (steers bool) {
	variable, _, _ := strings.Cut(r.statement.Text(assignment.Lhs[0]), "[")
	ast.Inspect(r.loops[len(r.loops)-1].Syntax, func(part ast.Node) bool {
		var decides ast.Node
		switch part := part.(type) {
		case *ast.IfStmt:
			decides = part.Cond
		case *ast.ForStmt:
			decides = part.Cond
		case *ast.CallExpr:
			if rewrite.Mentions(part.Fun, "fmt")+rewrite.Mentions(part.Fun, "append")+rewrite.Mentions(part.Fun, "log") == 0 {
				decides = part
			}
		}
		steers = steers || decides != nil && rewrite.Mentions(decides, variable) > 0
		return !steers
	})
	return steers
}
