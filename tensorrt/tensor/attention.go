package tensor

// AttentionWeights is scaled dot-product attention as far as its softmax. It takes queries t [..., heads, queries, size] and
// keys [..., heads, keys, size] to [..., heads, queries, keys]. Groups of t's heads may share a head of the keys.
// The mask is nil, Bool and true where a query may look, or added to the scores. A query that sees no key gives zeros.
// Half-precision operands give Float32, except that BFloat16 stays so at medium precision.
func (t *Tensor) AttentionWeights(keys, mask *Tensor, causal bool, scale float64) *Tensor {
	return private("AttentionWeights", "attention_weights", t, keys, mask, causal, scale)[0]
}
