package autograd

// A node has one gradient, so an op whose results' gradients must be taken together has several nodes.
// Each result's node only leaves its cotangent with the pass, in a Joint. Those nodes lead to one for the
// whole op, which the pass comes to after them all. What goes along the edges between is only a token.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

// Token is the type of what passes from a result's node to the op's.
var Token = ir.Type{DType: ir.Float32}

// A Joint is one pass's state at a multi-output node. It has a reference to each tensor.
type Joint struct {
	// Cotangents has the gradient of each result, or nil if none has come.
	Cotangents []*core.Tensor
	// Gradients has those of the inputs, once they have been computed.
	Gradients []*core.Tensor

	// residuals has nil for one that no branch has restored.
	residuals []*core.Tensor
}

// Joint returns the state at the node of an op with so many results.
func (p *Pass) Joint(n *Node, results int) *Joint {
	if p.joints == nil {
		p.joints = map[*Node]*Joint{}
	}
	if p.joints[n] == nil {
		p.joints[n] = &Joint{Cotangents: make([]*core.Tensor, results)}
	}
	return p.joints[n]
}

func (p *Pass) leaveJoint(n *Node) {
	j := p.joints[n]
	if j == nil {
		return
	}
	for _, t := range slices.Concat(j.Cotangents, j.residuals, j.Gradients) {
		t.Release()
	}
	delete(p.joints, n)
}

// A Branch is some of an op's outputs, and the residuals that their gradients need, both by index.
// A pass through one branch frees only its own residuals, so the others can have a pass each.
type Branch struct{ Outputs, Residuals []int }

// A MultiOutput is an op whose gradient is one function, and cannot be differentiated again.
type MultiOutput struct {
	// What is how errors call the op, as in "a kernel".
	What string
	// Any input or output may be nil, for one that has no gradient. Residuals are saved for Backward.
	Inputs, Outputs, Residuals []*core.Tensor
	// Branches groups the outputs. If it is nil they make one branch, and Backward is given zeros
	// for an output that no gradient has reached. Otherwise it is given nil for that.
	Branches []Branch
	// Backward returns a gradient or nil for each input.
	Backward func(cotangents, residuals []*core.Tensor) []*core.Tensor
}

// Attach gives the outputs their history.
func (m MultiOutput) Attach(ctx *core.Context) {
	if m.Branches == nil {
		m.makeOneBranch(ctx)
	}
	// The nodes must not keep the tensors reachable, so they use only these.
	what, backward, outputs := m.What, m.Backward, len(m.Outputs)
	var edges []Edge
	for i, x := range m.Inputs {
		if x == nil || NodeOf(x) == nil {
			continue
		}
		edges = append(edges, Edge{To: NodeOf(x), Type: x.Type, Fn: func(_ *core.Tensor, p *Pass, whole *Node) *core.Tensor {
			j := p.Joint(whole, outputs)
			if j.Gradients == nil {
				j.compute(ctx, what, whole, backward)
			}
			return j.Gradients[i]
		}})
	}
	whole := NewNode(ctx, edges...).Retain()
	defer whole.Release()
	for _, b := range m.Branches {
		m.attachBranch(ctx, whole, b)
	}
}

func (m *MultiOutput) makeOneBranch(ctx *core.Context) {
	types := make([]ir.Type, len(m.Outputs))
	all := Branch{Residuals: shape.Range(0, len(m.Residuals))}
	for i, t := range m.Outputs {
		if t != nil {
			types[i] = t.Type
			all.Outputs = append(all.Outputs, i)
		}
	}
	backward := m.Backward
	m.Branches = []Branch{all}
	m.Backward = func(cotangents, residuals []*core.Tensor) []*core.Tensor {
		for _, i := range all.Outputs {
			if cotangents[i] == nil {
				cotangents[i] = ctx.Zeros(types[i])
			}
		}
		return backward(cotangents, residuals)
	}
}

// attachBranch puts a node that saves the branch's residuals between its outputs and the whole op.
func (m *MultiOutput) attachBranch(ctx *core.Context, whole *Node, b Branch) {
	outputs, residuals := len(m.Outputs), len(m.Residuals)
	saver := NewNode(ctx, Edge{To: whole, Type: Token, Fn: func(token *core.Tensor, p *Pass, saver *Node) *core.Tensor {
		j := p.Joint(whole, outputs)
		if j.residuals == nil {
			j.residuals = make([]*core.Tensor, residuals)
		}
		for at, i := range b.Residuals {
			if j.residuals[i] == nil {
				j.residuals[i] = saver.Saves[at].Restore(saver.Site).Retain()
			}
		}
		return token
	}}).Retain()
	defer saver.Release()
	saver.Saves = make([]Save, len(b.Residuals))
	for at, i := range b.Residuals {
		saver.Saves[at].Keep(m.Residuals[i])
	}
	for _, i := range b.Outputs {
		SetNode(m.Outputs[i], NewNode(ctx, Edge{To: saver, Type: Token, Fn: func(g *core.Tensor, p *Pass, _ *Node) *core.Tensor {
			p.Joint(whole, outputs).Cotangents[i] = g.Retain()
			return ctx.Zeros(Token)
		}}))
	}
}

// compute calls backward. If gradients are being recorded, its results get a node that refuses any pass.
func (j *Joint) compute(ctx *core.Context, what string, whole *Node, backward func(cotangents, residuals []*core.Tensor) []*core.Tensor) {
	dependsOn := slices.Clone(whole.Edges)
	cotangents := make([]*core.Tensor, len(j.Cotangents))
	for i, g := range j.Cotangents {
		if g == nil {
			continue
		}
		cotangents[i] = g.Detach().Dense()
		if n := NodeOf(g); n != nil {
			dependsOn = append(dependsOn, Edge{To: n})
		}
	}
	for i := range dependsOn {
		dependsOn[i].Fn = func(*core.Tensor, *Pass, *Node) *core.Tensor {
			fault.Fail("a gradient through %s cannot be differentiated again", what)
			return nil
		}
	}
	j.Gradients = backward(cotangents, j.residuals)
	for _, g := range j.Gradients {
		if g.Retain() != nil && !ctx.NoGrad {
			SetNode(g, NewNode(ctx, dependsOn...))
		}
	}
}
