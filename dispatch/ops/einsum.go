package ops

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
		{Schema: "einsum(str equation, Tensor[] tensors, *, int[]? path=None)", AutocastFor: einsumAutocast, Compose: func(c *Call) Tensor {
			terms, result := parseEquation(c.Get("equation").(string), c.Tensors("tensors"))
			return contract(terms, result)
		}},
		{Schema: "tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)", Compose: func(c *Call) Tensor {
			a, b := term{c.Self(), shape.Range(0, c.Self().Rank())}, term{c.Tensor("other"), shape.Range(ir.MaxRank, ir.MaxRank+c.Tensor("other").Rank())}
			left, right, result := c.Ints("dims_self"), c.Ints("dims_other"), slices.Concat(a.labels, b.labels)
			if len(left) != len(right) {
				fault.Fail("the lists of dimensions, %v and %v, differ in length", left, right)
			}
			for i := range left {
				shared, dim := shape.WrapBelow(left[i], a.Rank(), a.Type), shape.WrapBelow(right[i], b.Rank(), b.Type)
				if !slices.Contains(result, shared) || !slices.Contains(result, b.labels[dim]) {
					fault.Fail("a dimension is given twice in %v or in %v", left, right)
				}
				result = slices.DeleteFunc(result, func(label int) bool { return label == shared || label == b.labels[dim] })
				b.labels[dim] = shared
			}
			return contract([]term{a, b}, result)
		}},
		{Schema: "bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)", Compose: func(c *Call) Tensor {
			y := c.Context().Call("einsum", "...i,oij,...j->...o", []Tensor{c.Self().Wide(), c.Tensor("weight").Wide(), c.Tensor("input2").Wide()})
			return affine(y, nil, c.Optional("bias")).To(c.Self().DType)
		}},
	}
}

// A term is a tensor with a label for each dimension. Those of an ellipsis count back from −1.
type term struct {
	Tensor
	labels []int
}

func parseEquation(equation string, tensors []Tensor) (terms []term, result []int) {
	left, right, explicit := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	labelsOf := func(text string, elided int) (labels []int) {
		before, after, hasEllipsis := strings.Cut(text, "...")
		for _, letter := range before + after {
			if letter|0x20 < 'a' || letter|0x20 > 'z' {
				fault.Fail("%q is not a letter or an ellipsis, in %q", letter, equation)
			}
			labels = append(labels, int(letter))
		}
		if hasEllipsis {
			labels = slices.Insert(labels, len(before), shape.Range(-max(elided, 0), 0)...)
		}
		return labels
	}
	texts := strings.Split(left, ",")
	if len(texts) != len(tensors) {
		fault.Fail("%q has %d operands, and there are %d tensors", equation, len(texts), len(tensors))
	}
	seen, elided := map[int]int{}, 0
	for i, text := range texts {
		labels := labelsOf(text, tensors[i].Rank()-len(text)+len("..."))
		if len(labels) != tensors[i].Rank() {
			fault.Fail("%q does not name each dimension of %v", text, tensors[i].Type)
		}
		for _, label := range labels {
			seen[label]++
			elided = max(elided, -label)
		}
		terms = append(terms, term{tensors[i], labels})
	}
	if !explicit {
		right = "..."
		for letter := 'A'; letter <= 'z'; letter++ {
			if seen[int(letter)] == 1 {
				right += string(letter)
			}
		}
	}
	result = labelsOf(right, elided)
	for i, label := range result {
		if seen[label] == 0 || slices.Index(result, label) < i {
			fault.Fail("the result's %q is repeated, or is in no operand, in %q", rune(label), equation)
		}
	}
	return terms, result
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
	return x.only(result).arranged(result)
}

// withoutRepeats takes the diagonal of dimensions that have one label.
func (t term) withoutRepeats() term {
	for i, label := range t.labels {
		if first := slices.Index(t.labels, label); first < i {
			if t.Dims[first] != t.Dims[i] {
				fault.Fail("%q names dimensions of different sizes in %v", rune(label), t.Type)
			}
			return term{t.Diagonal(0, first, i), append(ir.Pick(t.labels, ir.Others(t.Rank(), []int{first, i})), label)}.withoutRepeats()
		}
	}
	return t
}

// only sums over the labels that are not kept.
func (t term) only(kept []int) term {
	var over []int
	for d, label := range t.labels {
		if !slices.Contains(kept, label) {
			over = append(over, d)
		}
	}
	if over == nil {
		return t
	}
	return term{t.Sum(over...), ir.Pick(t.labels, ir.Others(t.Rank(), over))}
}

// arranged orders the dimensions by their labels, with one of size 1 for each that t lacks.
func (t term) arranged(labels []int) Tensor {
	x, order := t.Tensor, make([]int, len(labels))
	for i, label := range labels {
		if order[i] = slices.Index(t.labels, label); order[i] < 0 {
			order[i], x = x.Rank(), x.Unsqueeze(-1)
		}
	}
	return x.Permute(order...)
}

func (t term) times(u term, needed []int) term {
	t, u = t.only(slices.Concat(needed, u.labels)), u.only(slices.Concat(needed, t.labels))
	var batch, left, inner, right []int
	for _, label := range t.labels {
		switch {
		case !slices.Contains(u.labels, label):
			left = append(left, label)
		case slices.Contains(needed, label):
			batch = append(batch, label)
		default:
			inner = append(inner, label)
		}
	}
	right = slices.DeleteFunc(slices.Clone(u.labels), func(label int) bool { return slices.Contains(t.labels, label) })
	labels := slices.Concat(batch, left, right)
	if len(inner) == 0 {
		return term{t.arranged(labels).Mul(u.arranged(labels)), labels}
	}
	a, b := t.arranged(slices.Concat(batch, left, inner)), u.arranged(slices.Concat(batch, inner, right))
	start, middle, end := len(batch), len(batch)+len(left), len(batch)+len(inner)
	shared, ok := shape.Broadcast(a.Dims[middle:], b.Dims[start:end])
	if !ok {
		fault.Fail("the sizes to sum over differ: %v and %v", t.Type, u.Type)
	}
	rows, columns := a.Dims[start:middle], b.Dims[end:]
	a = a.Expand(slices.Concat(a.Dims[:middle], shared)).MergeDims(middle, a.Rank()).MergeDims(start, middle)
	b = b.Expand(slices.Concat(b.Dims[:start], shared, columns)).MergeDims(end, b.Rank()).MergeDims(start, end)
	y := a.MatMul(b)
	return term{y.Reshape(slices.Concat(y.Dims[:start], rows, columns)), labels}
}

// contracts reports whether an einsum sums over a dimension that two operands have. Only then does PyTorch make it a matmul.
func contracts(c *Call) bool {
	terms, result := parseEquation(c.Get("equation").(string), c.Tensors("tensors"))
	first := map[int]int{}
	for i, t := range terms {
		for d, label := range t.labels {
			if t.Dims[d] == 1 || slices.Contains(result, label) {
				continue
			}
			if earlier, seen := first[label]; seen && earlier != i {
				return true
			}
			first[label] = i
		}
	}
	return false
}

func einsumAutocast(c *Call) core.CastPolicy {
	if contracts(c) {
		return core.ToNarrow
	}
	return 0
}
