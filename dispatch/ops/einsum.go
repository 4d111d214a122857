package ops

// This file has einsum, and the contractions that reduce to it. Each operand becomes a term, which has a
// label for each dimension. The terms are multiplied from left to right, each pair by one batched matmul.
// No better order is looked for, and the argument path is ignored.

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/internal/shape"
	"github.com/gotpu/gotpu/internal/ir"
)

func einsumOps() []Op {
	return []Op{
		{
			Schema:      "einsum(str equation, Tensor[] tensors, *, int[]? path=None)",
			AutocastFor: einsumAutocast,
			Compose:     func(c *Call) Tensor { return contract(parseEquation(c)) },
		},
		{
			Schema:   "tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)",
			Autocast: core.ToNarrow,
			Compose:  tensorDot,
		},
		{
			Schema: "bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)",
			Compose: func(c *Call) Tensor {
				y := einsum("...i,oij,...j->...o", c.Self().Wide(), c.Tensor("weight").Wide(), c.Tensor("input2").Wide())
				return affine(y, nil, c.Optional("bias")).To(c.Self().DType)
			},
		},
	}
}

func einsum(equation string, tensors ...Tensor) Tensor {
	return tensors[0].Context().Call("einsum", equation, tensors)
}

// einsumAutocast narrows the operands only if the op sums over a dimension that two of them have.
// Only then does PyTorch make it a matmul.
func einsumAutocast(c *Call) core.CastPolicy {
	terms, result := parseEquation(c)
	termWith := map[int]int{}
	for i, t := range terms {
		for d, label := range t.labels {
			if t.Dims[d] == 1 || slices.Contains(result, label) {
				continue
			}
			if earlier, seen := termWith[label]; seen && earlier != i {
				return core.ToNarrow
			}
			termWith[label] = i
		}
	}
	return 0
}

// tensorDot gives every dimension a label of its own, and then gives each pair to sum over the same one.
func tensorDot(c *Call) Tensor {
	x, y := c.Self(), c.Tensor("other")
	a := term{Tensor: x, labels: shape.Range(0, x.Rank())}
	b := term{Tensor: y, labels: shape.Range(ir.MaxRank, ir.MaxRank+y.Rank())}
	left, right := c.Ints("dims_self"), c.Ints("dims_other")
	if len(left) != len(right) {
		fault.Fail("the lists of dimensions, %v and %v, differ in length", left, right)
	}
	result := slices.Concat(a.labels, b.labels)
	for i := range left {
		aDim := shape.WrapBelow(left[i], a.Rank(), a.Type)
		bDim := shape.WrapBelow(right[i], b.Rank(), b.Type)
		aLabel, bLabel := a.labels[aDim], b.labels[bDim]
		if !slices.Contains(result, aLabel) || !slices.Contains(result, bLabel) {
			fault.Fail("a dimension is given twice in %v or in %v", left, right)
		}
		result = slices.DeleteFunc(result, func(label int) bool { return label == aLabel || label == bLabel })
		b.labels[bDim] = aLabel
	}
	return contract([]term{a, b}, result)
}

// A term is a tensor with a label for each dimension. A letter's label is its code point. The
// dimensions of an ellipsis have negative labels, and the last of them has −1, so that they broadcast.
type term struct {
	Tensor
	labels []int
}

const ellipsis = "..."

// parseEquation returns an einsum's operands as terms, and the labels of its result.
func parseEquation(c *Call) (terms []term, result []int) {
	equation, tensors := c.Get("equation").(string), c.Tensors("tensors")
	inputs, output, isExplicit := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	operands := strings.Split(inputs, ",")
	if len(operands) != len(tensors) {
		fault.Fail("%q has %d operands, and there are %d tensors", equation, len(operands), len(tensors))
	}
	uses := map[int]int{}
	ellipsisRank := 0
	for i, subscripts := range operands {
		t := tensors[i]
		letters := len(subscripts) - len(ellipsis) // This counts only if there is an ellipsis.
		labels := parseSubscripts(equation, subscripts, t.Rank()-letters)
		if len(labels) != t.Rank() {
			fault.Fail("%q does not name each dimension of %v", subscripts, t.Type)
		}
		for _, label := range labels {
			uses[label]++
			ellipsisRank = max(ellipsisRank, -label)
		}
		terms = append(terms, term{Tensor: t, labels: labels})
	}
	if !isExplicit {
		output = implicitOutput(uses)
	}
	result = parseSubscripts(equation, output, ellipsisRank)
	for i, label := range result {
		if uses[label] == 0 || slices.Contains(result[:i], label) {
			fault.Fail("the result's %q is repeated, or is in no operand, in %q", rune(label), equation)
		}
	}
	return terms, result
}

// parseSubscripts returns the labels in one part of an equation. An ellipsis there stands for ellipsisRank dimensions.
func parseSubscripts(equation, subscripts string, ellipsisRank int) (labels []int) {
	before, after, hasEllipsis := strings.Cut(subscripts, ellipsis)
	for _, r := range before + after {
		isLetter := ('a' <= r && r <= 'z') || ('A' <= r && r <= 'Z')
		if !isLetter {
			fault.Fail("%q is not a letter or an ellipsis, in %q", r, equation)
		}
		labels = append(labels, int(r))
	}
	if hasEllipsis {
		labels = slices.Insert(labels, len(before), shape.Range(-max(ellipsisRank, 0), 0)...)
	}
	return labels
}

// implicitOutput returns the subscripts of a result that an equation leaves out: an ellipsis, and
// then in order the letters that are used once.
func implicitOutput(uses map[int]int) string {
	output := ellipsis
	for letter := 'A'; letter <= 'z'; letter++ {
		if uses[int(letter)] == 1 {
			output += string(letter)
		}
	}
	return output
}

// contract multiplies the terms from left to right, and sums over each label as soon as it can.
func contract(terms []term, result []int) Tensor {
	x := terms[0].withoutRepeats()
	for i := 1; i < len(terms); i++ {
		needed := slices.Clone(result)
		for _, later := range terms[i+1:] {
			needed = append(needed, later.labels...)
		}
		x = x.times(terms[i].withoutRepeats(), needed)
	}
	return x.summedTo(result).arranged(result)
}

// labelsWithout returns t's labels, but for those of some dimensions.
func (t term) labelsWithout(dims ...int) []int { return ir.Pick(t.labels, ir.Others(t.Rank(), dims)) }

// withoutRepeats takes the diagonal of dimensions that have the same label.
func (t term) withoutRepeats() term {
	for d, label := range t.labels {
		first := slices.Index(t.labels, label)
		if first == d {
			continue
		}
		if t.Dims[first] != t.Dims[d] {
			fault.Fail("%q names dimensions of different sizes in %v", rune(label), t.Type)
		}
		diagonal := term{Tensor: t.Diagonal(0, first, d), labels: append(t.labelsWithout(first, d), label)}
		return diagonal.withoutRepeats()
	}
	return t
}

// summedTo sums over the labels that are not kept.
func (t term) summedTo(kept []int) term {
	var dims []int
	for d, label := range t.labels {
		if !slices.Contains(kept, label) {
			dims = append(dims, d)
		}
	}
	if dims == nil {
		return t
	}
	return term{Tensor: t.Sum(dims...), labels: t.labelsWithout(dims...)}
}

// arranged puts the dimensions in the order of some labels, with one of size 1 for each label that t lacks.
func (t term) arranged(labels []int) Tensor {
	x := t.Tensor
	order := make([]int, len(labels))
	for i, label := range labels {
		order[i] = slices.Index(t.labels, label)
		if order[i] < 0 {
			order[i] = x.Rank()
			x = x.Unsqueeze(-1)
		}
	}
	return x.Permute(order...)
}

// times multiplies two terms, and sums over the labels that are not needed later.
func (t term) times(u term, needed []int) term {
	t, u = t.summedTo(slices.Concat(needed, u.labels)), u.summedTo(slices.Concat(needed, t.labels))
	var batch, rows, inner []int
	for _, label := range t.labels {
		switch {
		case !slices.Contains(u.labels, label):
			rows = append(rows, label)
		case slices.Contains(needed, label):
			batch = append(batch, label)
		default:
			inner = append(inner, label)
		}
	}
	columns := slices.DeleteFunc(slices.Clone(u.labels), func(label int) bool { return slices.Contains(t.labels, label) })
	labels := slices.Concat(batch, rows, columns)
	if len(inner) == 0 {
		return term{Tensor: t.arranged(labels).Mul(u.arranged(labels)), labels: labels}
	}

	// Merging each group of dimensions into one makes a [batch..., rows, inner] and b [batch..., inner, columns].
	a := t.arranged(slices.Concat(batch, rows, inner))
	b := u.arranged(slices.Concat(batch, inner, columns))
	batchEnd := len(batch)
	rowsEnd, innerEnd := batchEnd+len(rows), batchEnd+len(inner)
	innerSizes, ok := shape.Broadcast(a.Dims[rowsEnd:], b.Dims[batchEnd:innerEnd])
	if !ok {
		fault.Fail("the sizes to sum over differ: %v and %v", t.Type, u.Type)
	}
	rowSizes, columnSizes := a.Dims[batchEnd:rowsEnd], b.Dims[innerEnd:]
	a = a.Expand(slices.Concat(a.Dims[:rowsEnd], innerSizes))
	a = a.MergeDims(rowsEnd, a.Rank()).MergeDims(batchEnd, rowsEnd)
	b = b.Expand(slices.Concat(b.Dims[:batchEnd], innerSizes, columnSizes))
	b = b.MergeDims(innerEnd, b.Rank()).MergeDims(batchEnd, innerEnd)
	y := a.MatMul(b)
	return term{Tensor: y.Reshape(slices.Concat(y.Dims[:batchEnd], rowSizes, columnSizes)), labels: labels}
}
