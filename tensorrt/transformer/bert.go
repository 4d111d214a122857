package transformer

// BERT, RoBERTa, DistilBERT and MPNet are one network under different names. So their blocks are
// three types with the same fields and other tags, and all three run as a BERTBlock.

import (
	"math"
	"reflect"
	"strconv"

	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A MaskedModule is a layer that takes a mask for its attention, as [nn.Attention] does. Its Forward is ForwardMasked with none.
type MaskedModule interface {
	nn.Module
	ForwardMasked(x, mask *tensor.Tensor) *tensor.Tensor
}

// BERT is a text encoder without a head, under the names of transformers' BertModel and its kin.
type BERT struct {
	Embeddings *BERTEmbeddings `nn:"embeddings"`
	// Blocks is empty for DistilBERT, whose blocks have another path, and DistilBlocks for the others.
	Blocks       []MaskedModule `nn:"encoder.layer"`
	DistilBlocks []MaskedModule `nn:"transformer.layer"`
	// RelativeBias is nil but for MPNet. It takes one of 32 buckets of distance to a number for each head, which is added to the scores.
	RelativeBias nn.Module `nn:"encoder.relative_attention_bias"`
	// Pooler is nil, or the layer that BERT's classifier applies to the first token. Forward does not use it.
	Pooler nn.Module `nn:"pooler.dense"`
}

// Forward takes tokens [batch, length] to [batch, length, size].
func (b *BERT) Forward(ids *tensor.Tensor) *tensor.Tensor { return b.Encode(ids, nil, nil) }

// Encode is Forward with a mask, which is 0 at padding, and with type ids. Each has the tokens' shape, or is nil.
func (b *BERT) Encode(ids, mask, types *tensor.Tensor) *tensor.Tensor {
	embed := func(ids *tensor.Tensor) *tensor.Tensor { return b.Embeddings.Embed(ids, types) }
	runBlocks := func(x *tensor.Tensor) *tensor.Tensor {
		bias := b.scoreBias(x, mask)
		steps := append(maskedSteps("encoder.layer", b.Blocks, bias), maskedSteps("transformer.layer", b.DistilBlocks, bias)...)
		return tensor.Pipe(x, steps...)
	}
	return nn.Run(b, ids, func(ids *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(ids, nn.PartFunc("embeddings", b.Embeddings, embed), runBlocks)
	})
}

func maskedSteps(name string, blocks []MaskedModule, mask *tensor.Tensor) (steps []nn.Step) {
	for i, block := range blocks {
		path := name + "." + strconv.Itoa(i)
		if block == nil {
			tensor.Fail("BERT", "%s is nil; to leave a block out, take it from the list", path)
		}
		steps = append(steps, nn.PartFunc(path, block, func(x *tensor.Tensor) *tensor.Tensor { return block.ForwardMasked(x, mask) }))
	}
	return steps
}

// scoreBias returns the mask that every block's attention takes, or nil.
func (b *BERT) scoreBias(x, mask *tensor.Tensor) *tensor.Tensor {
	var visible *tensor.Tensor
	if mask != nil {
		visible = mask.Ne(0).Unsqueeze(1).Unsqueeze(1)
	}
	if b.RelativeBias == nil {
		return visible
	}
	return tensor.Pipe(x, distanceBuckets, nn.Part("encoder.relative_attention_bias", b.RelativeBias), func(bias *tensor.Tensor) *tensor.Tensor {
		bias = bias.Permute(2, 0, 1).Unsqueeze(0)
		if visible == nil {
			return bias
		}
		return tensor.Where(visible, bias, math.Inf(-1))
	})
}

// distanceBuckets gives the bucket of each query and key of x [batch, length, size], as [length, length].
// The first 16 are for a key at or before the query, and the rest for one after it. Distances below
// 8 have a bucket each, and from there each bucket starts √2 times as far as the one before.
func distanceBuckets(x *tensor.Tensor) *tensor.Tensor {
	const perSide, exact = 16, 8
	length := x.Size(1)
	byOffset := make([]int, 2*length-1)
	for distance := range length {
		bucket := distance
		if distance >= exact {
			bucket = min(exact+int(math.Log2(float64(distance*distance)/(exact*exact))), perSide-1)
		}
		byOffset[length-1+distance] = perSide + bucket
		byOffset[length-1-distance] = bucket
	}
	positions := tensor.Arange(length).To(x.Device())
	offsets := positions.Sub(positions.Unsqueeze(1)).Add(length - 1)
	return tensor.From(byOffset).To(x.Device()).Index(offsets)
}

// BERTEmbeddings adds the vectors of each token, its type and its position, and normalises the sum.
type BERTEmbeddings struct {
	Tokens    nn.Module `nn:"word_embeddings"`
	Positions nn.Module `nn:"position_embeddings"`
	// Types is nil for a model that does not tell the texts of a pair apart.
	Types   nn.Module  `nn:"token_type_embeddings"`
	Norm    nn.Module  `nn:"LayerNorm"`
	Dropout nn.Dropout `nn:"dropout"`
	// Padding is nil if positions count from 0. As in RoBERTa, it is otherwise the id of the
	// padding token, and also that token's position. The others count from the next.
	Padding *int
}

// Forward takes tokens [batch, length] to [batch, length, size].
func (e *BERTEmbeddings) Forward(ids *tensor.Tensor) *tensor.Tensor { return e.Embed(ids, nil) }

// Embed is Forward with type ids of the tokens' shape. If those are nil, they are all 0.
func (e *BERTEmbeddings) Embed(ids, types *tensor.Tensor) *tensor.Tensor {
	sum := func(ids *tensor.Tensor) *tensor.Tensor {
		x := nn.Part("word_embeddings", e.Tokens)(ids)
		if e.Types != nil {
			if types == nil {
				types = tensor.ZerosLike(ids)
			}
			x = x.Add(nn.Part("token_type_embeddings", e.Types)(types))
		}
		return x.Add(tensor.Pipe(ids, e.positions, nn.Part("position_embeddings", e.Positions)))
	}
	return nn.Run(e, ids, func(ids *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(ids, sum, nn.Part("LayerNorm", e.Norm), dropping(&e.Dropout))
	})
}

func (e *BERTEmbeddings) positions(ids *tensor.Tensor) *tensor.Tensor {
	if e.Padding == nil {
		return tensor.Arange(ids.Size(-1)).To(ids.Device())
	}
	isToken := ids.Ne(*e.Padding)
	return isToken.CumSum(-1).Mul(isToken).Add(*e.Padding)
}

// dropping returns a step that drops out, and records nothing where it would drop nothing.
func dropping(d *nn.Dropout) nn.Step { return new(Sequence).Dropout(d) }

// BERTBlock is attention and then a perceptron. Each is added to its input, and the sum is normalised.
type BERTBlock struct {
	Query            nn.Module  `nn:"attention.self.query"`
	Key              nn.Module  `nn:"attention.self.key"`
	Value            nn.Module  `nn:"attention.self.value"`
	AttentionDropout nn.Dropout `nn:"attention.self.dropout"`
	Out              nn.Module  `nn:"attention.output.dense"`
	AttentionNorm    nn.Module  `nn:"attention.output.LayerNorm"`
	OutDropout       nn.Dropout `nn:"attention.output.dropout"`
	Up               nn.Module  `nn:"intermediate.dense"`
	Activation       nn.Module  `nn:"intermediate.intermediate_act_fn"`
	Down             nn.Module  `nn:"output.dense"`
	MLPNorm          nn.Module  `nn:"output.LayerNorm"`
	MLPDropout       nn.Dropout `nn:"output.dropout"`
	Heads            int
}

// DistilBERTBlock is a [BERTBlock] under DistilBERT's names.
type DistilBERTBlock struct {
	Query            nn.Module  `nn:"attention.q_lin"`
	Key              nn.Module  `nn:"attention.k_lin"`
	Value            nn.Module  `nn:"attention.v_lin"`
	AttentionDropout nn.Dropout `nn:"attention.dropout"`
	Out              nn.Module  `nn:"attention.out_lin"`
	AttentionNorm    nn.Module  `nn:"sa_layer_norm"`
	OutDropout       nn.Dropout `nn:"attention.out_dropout"`
	Up               nn.Module  `nn:"ffn.lin1"`
	Activation       nn.Module  `nn:"ffn.activation"`
	Down             nn.Module  `nn:"ffn.lin2"`
	MLPNorm          nn.Module  `nn:"output_layer_norm"`
	MLPDropout       nn.Dropout `nn:"ffn.dropout"`
	Heads            int
}

// MPNetBlock is a [BERTBlock] under MPNet's names.
type MPNetBlock struct {
	Query            nn.Module  `nn:"attention.attn.q"`
	Key              nn.Module  `nn:"attention.attn.k"`
	Value            nn.Module  `nn:"attention.attn.v"`
	AttentionDropout nn.Dropout `nn:"attention.attn.dropout"`
	Out              nn.Module  `nn:"attention.attn.o"`
	AttentionNorm    nn.Module  `nn:"attention.LayerNorm"`
	OutDropout       nn.Dropout `nn:"attention.dropout"`
	Up               nn.Module  `nn:"intermediate.dense"`
	Activation       nn.Module  `nn:"intermediate.intermediate_act_fn"`
	Down             nn.Module  `nn:"output.dense"`
	MLPNorm          nn.Module  `nn:"output.LayerNorm"`
	MLPDropout       nn.Dropout `nn:"output.dropout"`
	Heads            int
}

// Forward keeps the shape [batch, length, size].
func (b *BERTBlock) Forward(x *tensor.Tensor) *tensor.Tensor { return b.ForwardMasked(x, nil) }

// ForwardMasked implements [MaskedModule].
func (b *BERTBlock) ForwardMasked(x, mask *tensor.Tensor) *tensor.Tensor { return b.runAs(b, x, mask) }

// Forward keeps the shape [batch, length, size].
func (b *DistilBERTBlock) Forward(x *tensor.Tensor) *tensor.Tensor { return b.ForwardMasked(x, nil) }

// ForwardMasked implements [MaskedModule].
func (b *DistilBERTBlock) ForwardMasked(x, mask *tensor.Tensor) *tensor.Tensor {
	return (*BERTBlock)(b).runAs(b, x, mask)
}

// Forward keeps the shape [batch, length, size].
func (b *MPNetBlock) Forward(x *tensor.Tensor) *tensor.Tensor { return b.ForwardMasked(x, nil) }

// ForwardMasked implements [MaskedModule].
func (b *MPNetBlock) ForwardMasked(x, mask *tensor.Tensor) *tensor.Tensor {
	return (*BERTBlock)(b).runAs(b, x, mask)
}

// runAs takes the names of the parts from the tags of self, which is b under its own type.
func (b *BERTBlock) runAs(self nn.Module, x, mask *tensor.Tensor) *tensor.Tensor {
	part := func(field string, m nn.Module) nn.Step {
		declared, _ := reflect.TypeOf(self).Elem().FieldByName(field)
		return nn.Part(declared.Tag.Get("nn"), m)
	}
	splitHeads := func(x *tensor.Tensor) *tensor.Tensor {
		return x.Reshape(x.Size(0), x.Size(1), b.Heads, -1).Transpose(1, 2)
	}
	joinHeads := func(x *tensor.Tensor) *tensor.Tensor { return x.Transpose(1, 2).Flatten(2, 3) }
	attend := func(x *tensor.Tensor) *tensor.Tensor {
		query := tensor.Pipe(x, part("Query", b.Query), splitHeads)
		key := tensor.Pipe(x, part("Key", b.Key), splitHeads)
		value := tensor.Pipe(x, part("Value", b.Value), splitHeads)
		return tensor.CallAs("Attention", "scaled_dot_product_attention", query, key, value, mask, b.AttentionDropout.Rate())[0]
	}
	return nn.Run(self, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(x,
			residual(attend, joinHeads, part("Out", b.Out), dropping(&b.OutDropout)),
			part("AttentionNorm", b.AttentionNorm),
			residual(part("Up", b.Up), part("Activation", b.Activation), part("Down", b.Down), dropping(&b.MLPDropout)),
			part("MLPNorm", b.MLPNorm),
		)
	})
}

// ClassificationHead is RoBERTa's classifier: two linear layers, with tanh between them.
type ClassificationHead struct {
	Dense   nn.Module  `nn:"dense"`
	Dropout nn.Dropout `nn:"dropout"`
	Out     nn.Module  `nn:"out_proj"`
}

// Forward takes [..., size] to [..., labels].
func (h *ClassificationHead) Forward(x *tensor.Tensor) *tensor.Tensor {
	drop := dropping(&h.Dropout)
	return nn.Run(h, x, func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Pipe(x, drop, nn.Part("dense", h.Dense), (*tensor.Tensor).Tanh, drop, nn.Part("out_proj", h.Out))
	})
}

// PoolTokens makes one vector of each text's, as sentence-transformers does. It takes x [batch, length, size] and a
// mask [batch, length], which is 0 at the tokens that do not count. It returns [batch, modes × size]. The modes are:
//
//	"mean"                  their mean
//	"cls", "lasttoken"      the first that counts, or the last
//	"max"                   the greatest of each element
//	"mean_sqrt_len_tokens"  their sum, over the root of their number
//	"weightedmean"          their mean, weighted by position in the row, from 1
func PoolTokens(x, mask *tensor.Tensor, modes ...string) *tensor.Tensor {
	const op = "PoolTokens"
	if len(modes) == 0 {
		tensor.Fail(op, `it needs a mode, such as "mean"`)
	}
	if len(x.Shape()) != 3 || len(mask.Shape()) != 2 || x.Size(0) != mask.Size(0) || x.Size(1) != mask.Size(1) {
		tensor.Fail(op, "x must be [batch, length, size] and the mask [batch, length], and they are %v and %v", x.Shape(), mask.Shape())
	}
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor {
		// Sums are taken in Float32 at least.
		wide := x.Cast(max(x.DType(), tensor.Float32))
		counts := mask.Ne(0).Unsqueeze(-1).Cast(wide.DType())
		var parts []*tensor.Tensor
		for _, mode := range modes {
			if !IsPoolingMode(mode) {
				tensor.Fail(op, "the mode %q is not cls, lasttoken, max, mean, mean_sqrt_len_tokens or weightedmean", mode)
			}
			parts = append(parts, poolers[mode](wide, counts))
		}
		return tensor.Cat(-1, parts...).Cast(x.DType())
	})
}

// IsPoolingMode reports whether [PoolTokens] takes a mode.
func IsPoolingMode(mode string) bool { return poolers[mode] != nil }

// poolers take weights [batch, length, 1], which are 1 at the tokens that count.
var poolers = map[string]func(x, weights *tensor.Tensor) *tensor.Tensor{
	"mean": weightedMean,
	"cls":  func(x, weights *tensor.Tensor) *tensor.Tensor { return tokenAt(x, weights.ArgMax(1)) },
	"lasttoken": func(x, weights *tensor.Tensor) *tensor.Tensor {
		return tokenAt(x.Mul(weights), weights.Mul(positionsFromOne(x)).ArgMax(1))
	},
	"max": func(x, weights *tensor.Tensor) *tensor.Tensor {
		return x.MaskedFill(weights.Eq(0), math.Inf(-1)).Max(1)
	},
	"mean_sqrt_len_tokens": func(x, weights *tensor.Tensor) *tensor.Tensor {
		return x.Mul(weights).Sum(1).Div(totalWeight(weights).Sqrt())
	},
	"weightedmean": func(x, weights *tensor.Tensor) *tensor.Tensor {
		return weightedMean(x, weights.Mul(positionsFromOne(x)))
	},
}

func weightedMean(x, weights *tensor.Tensor) *tensor.Tensor {
	return x.Mul(weights).Sum(1).Div(totalWeight(weights))
}

// totalWeight is never 0, so a text with no tokens gives zeros.
func totalWeight(weights *tensor.Tensor) *tensor.Tensor { return weights.Sum(1).Maximum(1e-9) }

// positionsFromOne returns [length, 1].
func positionsFromOne(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Arange(1, x.Size(1)+1).To(x.Device()).Unsqueeze(-1)
}

// tokenAt takes one position for each text, as [batch, 1].
func tokenAt(x, positions *tensor.Tensor) *tensor.Tensor {
	return x.Gather(1, positions.Unsqueeze(-1).Expand(-1, 1, x.Size(2))).Squeeze(1)
}

// Normalize is a module that gives each vector a length of 1, so that dot products are cosines.
type Normalize struct{}

// Forward scales the last dimension. A vector of zeros stays as it is.
func (Normalize) Forward(x *tensor.Tensor) *tensor.Tensor {
	return tensor.Pipe(x, func(x *tensor.Tensor) *tensor.Tensor { return x.Div(x.Norm(2, -1).Maximum(1e-12).Unsqueeze(-1)) })
}
