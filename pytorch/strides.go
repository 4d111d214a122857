package pytorch

// The runtime's results are row-major, while PyTorch's often follow their operands' strides. Scripts rely on
// that, as when they permute a tensor, scale it, permute it back and call view. So each result is given the
// strides that it would have on the CPU. They move no element: see package strided.

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/strided"
	"github.com/gotpu/gotpu/internal/ir"
)

// likeFirst has the ops whose results lie as their first operand does.
var likeFirst = wordSet(`clone _to_copy upload empty_like zeros_like ones_like full_like rand_like randn_like randint_like
	flip native_dropout scaled_dot_product_attention`)

// keepChannelsLast has the prefixes of the ops whose results are channels-last if their first operand is.
var keepChannelsLast = strings.Fields(`convolution native_batch_norm _native_batch_norm native_group_norm max_pool avg_pool
	adaptive_max_pool _adaptive_avg_pool upsample_ _upsample_ pixel_shuffle pixel_unshuffle constant_pad_nd
	reflection_pad replication_pad`)

func wordSet(text string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(text) {
		set[word] = true
	}
	return set
}

// orderOf returns the order of a result's dimensions in its storage, outermost first, or nil for row-major.
func (p *plan) orderOf(index int, dims []int) []int {
	name, _, _ := strings.Cut(p.Op, ".")
	operands := p.tensors()
	format, _ := p.keyword("memory_format").(string)
	switch {
	case p.Orders != nil:
		return p.Orders[index]
	case len(dims) < 2 || p.Gradients != nil || format == "contiguous_format":
		return nil
	case p.Strides != nil:
		return strided.OrderOf(p.Strides)
	case strings.HasPrefix(format, "channels_last"):
		return channelsLast(len(dims))
	case len(operands) == 0:
		return nil
	case likeFirst[name]:
		return commonOrder(dims, operands[:1])
	case p.Pointwise:
		return commonOrder(dims, operands)
	case len(dims) != len(operands[0].Dims):
		return nil
	case name == "convolution" && isChannelsLast(operands[1]):
		return channelsLast(len(dims))
	case name == "cat" && slices.ContainsFunc(operands, func(t tensorType) bool { return !isChannelsLast(t) }):
		return nil
	}
	keeps := name == "cat" || slices.ContainsFunc(keepChannelsLast, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	if keeps && isChannelsLast(operands[0]) {
		return channelsLast(len(dims))
	}
	return nil
}

func channelsLast(rank int) []int {
	order := []int{0}
	for d := 2; d < rank; d++ {
		order = append(order, d)
	}
	return append(order, 1)
}

// isChannelsLast reports whether a batch of images or volumes has its channels innermost, and is not also row-major.
func isChannelsLast(t tensorType) bool {
	if rank := len(t.Dims); rank != 4 && rank != 5 || t.at(0).Contiguous() || t.Strides[1] == 0 {
		return false
	}
	least := 0
	for _, d := range slices.Backward(channelsLast(len(t.Dims))) {
		if t.Strides[d] < least {
			return false
		}
		least = t.Strides[d] * max(t.Dims[d], 1)
	}
	return true
}

// commonOrder sorts a result's dimensions by its operands' strides, as PyTorch does. Where the operands
// disagree about two dimensions, the first decides. One that is broadcast along either has no say.
func commonOrder(dims []int, operands []tensorType) []int {
	if ir.Count(dims) == 0 || !slices.ContainsFunc(operands, func(t tensorType) bool { return !t.at(0).Contiguous() }) {
		return nil
	}
	// compare is positive if dimension a belongs outside b, and 0 if no operand says.
	compare := func(a, b int) int {
		for _, t := range operands {
			strideA, strideB := broadcastStride(t, dims, a), broadcastStride(t, dims, b)
			switch {
			case strideA == 0 || strideB == 0:
			case strideA != strideB:
				return strideA - strideB
			case dims[a] > dims[b]:
				return 1
			}
		}
		return 0
	}
	// This is an insertion sort from the innermost dimension, which steps over pairs that have no order.
	order := make([]int, len(dims))
	for place := range order {
		order[place] = len(dims) - 1 - place
	}
	for next := range order {
		moving := next
		for place := next - 1; place >= 0; place-- {
			outside := compare(order[place], order[moving])
			if outside < 0 {
				break
			}
			if outside > 0 {
				order[place], order[moving] = order[moving], order[place]
				moving = place
			}
		}
	}
	slices.Reverse(order)
	return order
}

// broadcastStride returns an operand's stride along one of a result's dimensions, or 0 if it is repeated along that.
func broadcastStride(t tensorType, dims []int, d int) int {
	own := d - (len(dims) - len(t.Dims))
	if own < 0 || t.Dims[own] == 1 && dims[d] != 1 {
		return 0
	}
	return t.Strides[own]
}
