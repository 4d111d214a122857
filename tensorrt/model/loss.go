package model

import (
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// Loss is the mean cross-entropy, in Float32, of predicting each label from the tokens before
// it. As in transformers, the labels are usually the tokens themselves, with -100 for those
// that are left out. A mixture of experts adds what its BalanceWeight asks for.
func (m *LanguageModel) Loss(ids, labels *tensor.Tensor) *tensor.Tensor {
	return m.loss("Loss", ids, nil, labels)
}

// LossMasked is Loss with a mask, as for [LanguageModel.ForwardMasked]. As in transformers,
// the mask leaves no label out, so those of padding should be -100.
func (m *LanguageModel) LossMasked(ids, mask, labels *tensor.Tensor) *tensor.Tensor {
	return m.loss("LossMasked", ids, mask, labels)
}

func (m *LanguageModel) loss(op string, ids, mask, labels *tensor.Tensor) *tensor.Tensor {
	m.measure(op, ids)
	m.measure(op, labels)
	needSameShape(op, ids, "labels", labels)
	// Shifting the labels spares a copy of the logits.
	following := labels.Pad(-100, -1, 1)
	defer following.Free()

	routes := new(routeLog)
	defer routes.close()
	trace.Temporary(routes)
	var observer transformer.RouteObserver
	if m.BalanceWeight != 0 {
		observer = routes
	}
	loss := chain(m.crossEntropy(op, ids, mask, following, observer))
	if len(routes.routes) == 0 {
		return loss.end()
	}
	return loss.with("add.Tensor", chain(routes.imbalance(mask)).op("mul.Tensor", m.BalanceWeight)).end()
}

func (m *LanguageModel) crossEntropy(op string, ids, mask, labels *tensor.Tensor, routes transformer.RouteObserver) *tensor.Tensor {
	if m.LossChunks == 0 || m.LossChunks == 1 {
		logits := func(ids *tensor.Tensor) *tensor.Tensor { return m.forward(op, ids, mask, routes, m.head) }
		return tensor.Pipe(ids, logits, func(logits *tensor.Tensor) *tensor.Tensor {
			return nn.ChunkedCrossEntropy(m.forLoss, logits, labels, 1)
		})
	}
	head := func(x *tensor.Tensor) *tensor.Tensor { return tensor.Pipe(x, m.head, m.forLoss) }
	return m.forward(op, ids, mask, routes, func(x *tensor.Tensor) *tensor.Tensor {
		return nn.ChunkedCrossEntropy(head, x, labels, m.LossChunks)
	})
}

// forLoss is a step that follows WideLogits.
func (m *LanguageModel) forLoss(logits *tensor.Tensor) *tensor.Tensor {
	if m.WideLogits && logits.DType() < tensor.Float32 {
		return logits.Cast(tensor.Float32)
	}
	return logits
}

// A routeLog has what each of a model's routers made of one batch.
type routeLog struct {
	routes []route
	// closed is set before any checkpointed block runs again.
	closed bool
}

// A route has the [tokens, experts] logits from which each token took k experts.
type route struct {
	logits *tensor.Tensor
	k      int
}

func (l *routeLog) Routed(logits *tensor.Tensor, k int) {
	if !l.closed {
		l.routes = append(l.routes, route{logits: logits.Keep(), k: k})
	}
}

func (l *routeLog) close() {
	for _, r := range l.routes {
		r.logits.Free()
	}
	l.routes, l.closed = nil, true
}

// imbalance is the auxiliary loss of Fedus et al. (2022), as transformers computes it. For each expert it multiplies the share
// of tokens that took it by its mean probability, each over all layers and the tokens that the mask, if any, has kept.
func (l *routeLog) imbalance(mask *tensor.Tensor) *tensor.Tensor {
	return tensor.Pipe(l.routes[0].logits, func(first *tensor.Tensor) *tensor.Tensor {
		var counted, tokens any = 1, first.Size(0)
		if mask != nil {
			kept := mask.Ne(0).Cast(tensor.Float32).Reshape(-1, 1)
			counted, tokens = kept, kept.Sum()
		}
		var taken, likely []*tensor.Tensor
		for _, r := range l.routes {
			probabilities := r.logits.Cast(max(r.logits.DType(), tensor.Float32)).Softmax(-1)
			_, chosen := probabilities.Detach().TopK(-1, r.k)
			taken = append(taken, tensor.ZerosLike(probabilities).Scatter(1, chosen, 1).Mul(counted).Sum(0))
			likely = append(likely, probabilities.Mul(counted).Sum(0))
		}
		mean := func(sums []*tensor.Tensor) *tensor.Tensor { return tensor.Stack(0, sums...).Mean(0).Div(tokens) }
		return mean(taken).Mul(mean(likely)).Sum().Mul(first.Size(1))
	})
}
