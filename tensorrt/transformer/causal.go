package transformer

// This file has the attention that every decoder's layers share. It takes one of three ways: the
// flash kernel, PyTorch's op, or the formula itself, for the caps and sinks that the op lacks.

import (
	"cmp"
	"math"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// AttendOptions are for [Sequence.Attend].
type AttendOptions struct {
	// Window, unless it is 0, is how many positions a query sees, its own among them.
	Window int
	// Scale multiplies the scores. If it is 0, it is 1/√size.
	Scale float64
	// SoftCap, unless it is 0, bounds each score as SoftCap × tanh(score / SoftCap).
	SoftCap float64
	// Sinks is nil, or has one more score for each head, which takes its share of the softmax and has no value.
	Sinks *tensor.Tensor
	// Dropout is the probability that a weight is zeroed.
	Dropout float64
}

// SelfAttend is [Sequence.Remember] and then [Sequence.Attend]. With a [PagedCache] it is much faster than those two.
func (s *Sequence) SelfAttend(query, key, value *tensor.Tensor, options AttendOptions) *tensor.Tensor {
	if pages, isPaged := s.Cache.(PagedCache); isPaged && !s.Flash && value != nil {
		s.store(pages, key, value)
		return pages.Attend(query, value.Size(-1), options)
	}
	return tensor.Pipe(query, func(query *tensor.Tensor) *tensor.Tensor {
		keys, values := s.Remember(key, value)
		return s.Attend(query, keys, values, options)
	})
}

func (s *Sequence) refuseMask() {
	if s.Mask != nil {
		tensor.Fail("Sequence", "it has both a Mask and a Cache")
	}
}

func (s *Sequence) store(pages PagedCache, key, value *tensor.Tensor) {
	s.refuseMask()
	pages.Store(key, value)
}

// Remember adds a layer's new keys and values to any cache, and returns those that its queries choose from.
func (s *Sequence) Remember(key, value *tensor.Tensor) (keys, values *tensor.Tensor) {
	if s.Cache == nil {
		return key, value
	}
	if pages, isPaged := s.Cache.(PagedCache); isPaged && s.Flash {
		s.store(pages, key, value)
		return key, value
	}
	s.refuseMask()
	keys, values = s.Cache.Extend(key, value)
	if s.Flash {
		return key, value
	}
	return keys, values
}

// Attend is causal attention over [batch, heads, length, size], with the keys and values that [Sequence.Remember]
// has returned. Groups of the query's heads may share a key's and a value's. A query that sees no key gives zeros.
func (s *Sequence) Attend(query, keys, values *tensor.Tensor, options AttendOptions) *tensor.Tensor {
	named := func(query *tensor.Tensor) *tensor.Tensor {
		return s.attend(query.Named("q"), keys.Named("k"), values.Named("v"), options)
	}
	if s.Flash { // which names its own results
		return tensor.Pipe(query, named)
	}
	return tensor.Pipe(query, named, nn.Named("attention"))
}

func (s *Sequence) attend(query, keys, values *tensor.Tensor, options AttendOptions) *tensor.Tensor {
	return tensor.Pipe(query, func(query *tensor.Tensor) *tensor.Tensor {
		switch {
		case s.Flash:
			return s.attendByKernel(query, keys, values, options)
		case s.Cache != nil:
			return s.attendToCache(query, keys, values, options)
		}
		if options.Sinks != nil {
			options.Sinks = options.Sinks.Reshape(-1, 1, 1)
		}
		length := query.Size(2)
		if options.Window >= length {
			options.Window = 0
		}
		var visible *tensor.Tensor
		if options.Window != 0 || s.Mask != nil || !options.fitOp() {
			visible = s.visible(length, options.Window)
		}
		if slices.Contains(s.Policy.Save, "softmax") || slices.Contains(s.Policy.Offload, "softmax") {
			return options.inSteps(query, keys, values, visible)(query)
		}
		return options.attend(query, keys, values, visible)
	})
}

func (s *Sequence) attendByKernel(query, keys, values *tensor.Tensor, o AttendOptions) *tensor.Tensor {
	flash := nn.FlashOptions{Causal: true, Window: o.Window, Scale: o.Scale, SoftCap: o.SoftCap, Sinks: o.Sinks}
	if s.Mask != nil {
		flash.KeySegments = s.Mask.Cast(tensor.Int32)
		flash.Segments = tensor.OnesLike(flash.KeySegments)
	}
	return nn.FlashAttentionWith(query, keys, values, flash)
}

// attendToCache makes the heads of a group into more queries of one head, so that
// the cache is read once, and never copied for each head.
func (s *Sequence) attendToCache(query, keys, values *tensor.Tensor, o AttendOptions) *tensor.Tensor {
	batch, heads, length, groups := query.Size(0), query.Size(1), query.Size(2), keys.Size(1)
	type visibleKey struct{ window, repeats int }
	key := visibleKey{window: o.Window, repeats: heads / groups}
	visible := s.Shared(key, func() *tensor.Tensor { return s.Cache.Visible(key.window, key.repeats) })
	if o.Sinks != nil {
		o.Sinks = o.Sinks.Unsqueeze(1).Expand(heads, length).Reshape(groups, -1, 1)
	}
	return o.attend(query.Reshape(batch, groups, -1, query.Size(3)), keys, values, visible).Reshape(batch, heads, length, -1)
}

// visible says which of the tokens each may look at, as [length, length] or [batch, 1, length, length].
func (s *Sequence) visible(length, window int) *tensor.Tensor {
	keys := tensor.Arange(length)
	queries := keys.Unsqueeze(1)
	visible := keys.Le(queries)
	if window > 0 {
		visible = visible.And(queries.Sub(window).Lt(keys))
	}
	if s.Mask != nil {
		visible = visible.And(s.Mask.Reshape(-1, 1, 1, length))
	}
	return visible
}

// fitOp reports whether scaled_dot_product_attention can follow the options.
func (o AttendOptions) fitOp() bool { return o.SoftCap == 0 && o.Sinks == nil }

// attend takes Sinks that broadcast to [batch, heads, queries, 1]. If the options fit the op, visible may be nil for a causal mask.
func (o AttendOptions) attend(query, keys, values, visible *tensor.Tensor) *tensor.Tensor {
	if o.fitOp() {
		keywords := tensor.Kw{"enable_gqa": true}
		if o.Scale != 0 {
			keywords["scale"] = o.Scale
		}
		return tensor.Call("scaled_dot_product_attention", query, keys, values, visible, o.Dropout, visible == nil, keywords)[0]
	}
	// Like the op, this saves its arguments and not its scores.
	return nn.Recomputed(o.inSteps(query, keys, values, visible))(query)
}

// inSteps returns attend as a step from the query. It saves its weights, which a checkpoint's policy knows as "softmax".
func (o AttendOptions) inSteps(query, keys, values, visible *tensor.Tensor) nn.Step {
	dtype, repeats := query.DType(), query.Size(1)/keys.Size(1)
	scale := cmp.Or(o.Scale, 1/math.Sqrt(float64(query.Size(-1))))
	widened := func(x *tensor.Tensor) *tensor.Tensor { return x.Cast(max(dtype, tensor.Float32)) }
	forEachHead := func(x *tensor.Tensor) *tensor.Tensor {
		if repeats == 1 {
			return x
		}
		return x.RepeatInterleave(1, repeats)
	}
	scores := func(query *tensor.Tensor) *tensor.Tensor {
		return widened(query).MatMul(forEachHead(widened(keys)).Transpose(2, 3))
	}
	masked := func(scores *tensor.Tensor) *tensor.Tensor {
		return tensor.Where(visible, nn.SoftCap(widened(scores).Mul(scale), o.SoftCap), math.Inf(-1))
	}
	weights := func(scores *tensor.Tensor) *tensor.Tensor {
		if o.Sinks == nil {
			return tensor.Call("_safe_softmax", scores, -1)[0]
		}
		sinks := widened(o.Sinks)
		greatest := scores.Max(-1).Unsqueeze(-1).Maximum(sinks).Detach()
		shares := scores.Sub(greatest).Exp()
		return shares.Div(shares.Sum(-1).Unsqueeze(-1).Add(sinks.Sub(greatest).Exp()))
	}
	heard := func(weights *tensor.Tensor) *tensor.Tensor {
		if o.Dropout > 0 {
			weights = tensor.Call("dropout", weights, o.Dropout, true)[0]
		}
		return weights.MatMul(forEachHead(values.Cast(weights.DType()))).Cast(dtype)
	}
	if !o.fitOp() {
		return func(query *tensor.Tensor) *tensor.Tensor {
			return tensor.Pipe(query, scores, masked, weights, nn.Named("softmax"), heard)
		}
	}
	if narrow := tensor.AutocastDType(); narrow != 0 && dtype != tensor.Float64 { // which the op would give
		dtype = narrow
	}
	opWeights := func(query *tensor.Tensor) *tensor.Tensor {
		return query.AttentionWeights(keys, visible, visible == nil, scale)
	}
	return func(query *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(query, opWeights, nn.Named("softmax"), heard)
	}
}
