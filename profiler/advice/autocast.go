package advice

import (
	"go/ast"
	"go/token"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

// autocast puts the cell's statements that multiply in Float32 under Autocast. A whole loop can go there, since
// gradients and optimisers take no notice of it.
func (s *study) autocast() []*proposal {
	products := s.outerLines(func(step replay.Step) bool {
		return step.Autocast == 0 && step.IsProduct() && s.factOf(step.Args[0]).DType == ir.Float32
	})
	// A cell that has it anywhere has left it out of the rest on purpose.
	if len(products) == 0 || slices.ContainsFunc(s.Steps, func(step replay.Step) bool { return step.Autocast != 0 }) {
		return nil
	}
	lines := s.outerLines(func(step replay.Step) bool { return step.Op.Autocast != 0 || step.Op.AutocastFor != nil })
	const opening = "tensor.Autocast(tensor.BFloat16, func() {"
	return []*proposal{{
		Remedy: Remedy{
			Kind: KindAutocast, Title: "Autocast to BFloat16", Example: opening + "\n\t// the forward pass and the loss\n})",
			Why:    "Products and what they save are in Float32. In BFloat16 they take half the bytes, to hold and to move.",
			Caveat: "Activations keep 8 bits of precision. Parameters and their gradients stay in Float32.",
		},
		at: products[0], measures: []Measure{Peak, Time},
		change:  func(d *draft) { d.changeSites(func(site *record.Site) { site.Autocast = ir.BFloat16 }) },
		splices: func() []rewrite.Splice { return s.wrapped(opening, lines) },
	}}
}

// maxWrapped bounds the statements that one remedy puts in a scope.
const maxWrapped = 4

// wrapped puts the cell's statements that run some lines in a function, which the opening begins.
// It returns nothing unless it can do so for them all.
func (s *study) wrapped(opening string, lines []source.Pos) (splices []rewrite.Splice) {
	statements := s.sources.Running(s.recording.Cell, lines)
	if len(statements) > maxWrapped {
		return nil
	}
	for _, n := range statements {
		before, body := "", n.Text(n.Syntax)
		switch statement := n.Syntax.(type) {
		case *ast.DeclStmt, *ast.DeferStmt, *ast.GoStmt:
			return nil
		case *ast.ExprStmt:
			if _, isCall := statement.X.(*ast.CallExpr); !isCall {
				return nil
			}
		case *ast.AssignStmt:
			if statement.Tok != token.DEFINE {
				break
			}
			names := rewrite.Declared(&ast.AssignStmt{Lhs: statement.Lhs, Tok: token.DEFINE})
			if slices.ContainsFunc(names, func(name string) bool { return !s.binds(name) }) {
				return nil
			}
			before, body = "var "+strings.Join(names, ", ")+" *tensor.Tensor\n", strings.Replace(body, ":=", "=", 1)
		}
		splices = append(splices, n.Wrap(before+opening, body, "})"))
	}
	return splices
}

// binds reports whether a variable is a tensor. Of one that the cell did not reach, it goes by the call that defines it.
func (s *study) binds(variable string) bool {
	return slices.ContainsFunc(s.Steps, func(step replay.Step) bool { return step.Kind == record.Bind && step.Args[1] == variable }) ||
		s.sources.IsCallOf(s.recording.Cell, variable, "Forward")
}
