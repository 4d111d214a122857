package nn

// Flash attention never holds the whole matrix of scores. A step of its kernel has one block of queries and one
// of keys. For each query it carries the greatest score and the sum of exponentials so far, and rescales the
// output as those change. The gradient computes each block of weights again, from the logarithms of the sums.

import (
	"math"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// FlashAttention is [Attention] without a mask, as a [tensor.Kernel]. It takes the scores
// a block at a time, so its HBM grows with the length and not with its square, in the
// gradient too. The method is FlashAttention-2's (Dao, 2023).
func FlashAttention(query, key, value *tensor.Tensor, causal bool) *tensor.Tensor {
	f := newFlash(query, key, value, causal)
	kernel := f.forward(query.RequiresGrad() || key.RequiresGrad() || value.RequiresGrad())
	batched := func(t *tensor.Tensor, dims ...int) *tensor.Tensor { return t.Reshape(slices.Concat(f.batch, dims)...) }
	shape := query.Shape()
	shape[len(shape)-1] = f.out
	return tensor.Pipe(query, func(query *tensor.Tensor) *tensor.Tensor {
		results := kernel.Call(batched(query, f.heads, f.rows, f.size), batched(key, f.cols, f.size), batched(value, f.cols, f.out))
		return results[0].Reshape(shape...).Cast(query.DType())
	})
}

const (
	flashName  = "FlashAttention"
	flashBlock = 256
)

// flash is the geometry of one call. Its kernels are batched over the heads of the key, so a slice
// of the query is [head, position, feature], and one of the key or the value [position, feature].
type flash struct {
	batch []int
	// heads counts those of the query that share a key.
	heads int
	// The scores are rows × cols, in blocks of height × width.
	rows, cols, height, width int
	// size is that of a query and a key, and out that of a value.
	size, out int
	causal    bool
	// wide is the dtype of sums.
	wide tensor.DType
}

func newFlash(query, key, value *tensor.Tensor, causal bool) flash {
	q, k, v := query.Shape(), key.Shape(), value.Shape()
	rank, d := len(q), query.DType()
	if !shapesFit(q, k, v) {
		tensor.Fail(flashName, "the query, key and value must be [..., heads, length, size], with one batch and no size of 0, not %v, %v and %v", q, k, v)
	}
	if key.DType() != d || value.DType() != d || d < tensor.Float16 || d > tensor.Float64 {
		tensor.Fail(flashName, "the query, key and value must have one floating-point dtype, not %v, %v and %v", d, key.DType(), value.DType())
	}
	f := flash{rows: q[rank-2], cols: k[rank-2], size: q[rank-1], out: v[rank-1], causal: causal, wide: max(d, tensor.Float32)}
	f.batch, f.heads = k[:rank-2], query.NumElements()/f.rows/(key.NumElements()/f.cols)
	f.height, f.width = min(f.rows, flashBlock), min(f.cols, flashBlock)
	return f
}

// shapesFit reports whether a query, a key and a value of these shapes can be used together.
func shapesFit(q, k, v []int) bool {
	rank := len(q)
	if rank < 2 || len(k) != rank || len(v) != rank || slices.Contains(slices.Concat(q, k, v), 0) {
		return false
	}
	if !slices.Equal(k[:rank-1], v[:rank-1]) || q[rank-1] != k[rank-1] {
		return false
	}
	// Groups of the query's heads share one of the key's.
	return rank == 2 || slices.Equal(q[:rank-3], k[:rank-3]) && q[rank-3]%k[rank-3] == 0
}

// A place gives a step's head, and its block of the scores.
type place func(at []int) (head, row, col int)

// kernel returns one that visits the blocks of the scores in which anything is unmasked. It
// has blocks for the query, the key and the value, and then for those in more.
func (f flash) kernel(name string, grid []int, p place, more ...tensor.Block) tensor.Kernel {
	return tensor.Kernel{
		Name: name, Batched: len(f.batch), Grid: grid, Key: strconv.FormatBool(f.causal),
		In: append([]tensor.Block{f.byRow(p, f.size), f.byCol(p, f.size), f.byCol(p, f.out)}, more...),
		Skip: func(at []int) bool {
			_, row, col := p(at)
			return f.causal && col*f.width >= (row+1)*f.height
		},
	}
}

func (f flash) byRow(p place, size int) tensor.Block {
	return tensor.Block{Shape: []int{f.height, size}, Index: func(at []int) []int {
		head, row, _ := p(at)
		return []int{head, row, 0}
	}}
}

func (f flash) byCol(p place, size int) tensor.Block {
	return tensor.Block{Shape: []int{f.width, size}, Index: func(at []int) []int {
		_, _, col := p(at)
		return []int{col, 0}
	}}
}

func (f flash) blocks() (down, across int) {
	return (f.rows + f.height - 1) / f.height, (f.cols + f.width - 1) / f.width
}

func (f flash) scale() float64 { return 1 / math.Sqrt(float64(f.size)) }

// scores returns a step's block of them, with −Inf where a query may not look.
func (f flash) scores(s tensor.Step, row, col *tensor.Tensor) *tensor.Tensor {
	scores := s.In[0].Cast(f.wide).MatMul(s.In[1].Cast(f.wide).T()).Mul(f.scale())
	if !f.causal && f.cols%f.width == 0 {
		return scores
	}
	last := tensor.Full(f.cols-1, f.height)
	if f.causal {
		last = last.Minimum(tensor.Arange(f.height).Add(row.Mul(f.height)))
	}
	// Comparing floats is faster, and they are exact once both are within the block.
	last = last.Sub(col.Mul(f.width)).Clamp(-1, f.width).Cast(tensor.Float32)
	return scores.MaskedFill(tensor.Arange(f.width).Cast(tensor.Float32).Gt(last.Unsqueeze(1)), math.Inf(-1))
}

func rowByRow(at []int) (head, row, col int) { return at[0], at[1], at[2] }

// forward keeps each row's greatest score and sum so far, and rescales as they change.
// For the gradient it has a second result: the logarithm of each row's sum of exponentials.
func (f flash) forward(forGradient bool) tensor.Kernel {
	down, across := f.blocks()
	k := f.kernel("flash_attention", []int{f.heads, down, across}, rowByRow)
	k.Out = []tensor.Output{{Shape: []int{f.heads, f.rows, f.out}, DType: f.wide, Block: f.byRow(rowByRow, f.out)}}
	if forGradient {
		k.Out = append(k.Out, tensor.Output{Shape: []int{f.heads, f.rows, 1}, DType: f.wide, Block: f.byRow(rowByRow, 1)})
		k.Grad = f.backward
	}
	column := []int{f.height, 1}
	k.Scratch = []tensor.Scratch{{Shape: column, DType: f.wide, Fill: math.Inf(-1)}, {Shape: column, DType: f.wide}}
	k.Body = func(s tensor.Step) {
		greatest, sum, scores := s.Scratch[0], s.Scratch[1], f.scores(s, s.At[1], s.At[2])
		now := greatest.Maximum(scores.Max(1).Unsqueeze(1))
		weights, earlier := scores.Sub(now).Exp(), sum.Mul(greatest.Sub(now).Exp())
		sum.CopyInPlace(earlier.Add(weights.Sum(1).Unsqueeze(1)))
		greatest.CopyInPlace(now)
		s.Out[0].CopyInPlace(weights.MatMul(s.In[2].Cast(f.wide)).Add(s.Out[0].Mul(earlier)).Div(sum))
		if forGradient {
			s.Out[1].CopyInPlace(sum.Log().Add(now))
		}
	}
	return k
}

// backward makes the weights again, in one kernel for the query and one for the key and the value.
func (f flash) backward(in, out, grads []*tensor.Tensor) []*tensor.Tensor {
	down, across := f.blocks()
	given := slices.Concat(in, []*tensor.Tensor{grads[0], out[1], grads[0].Mul(out[0]).Sum(-1).Unsqueeze(-1)})
	kernel := func(name string, grid []int, p place) tensor.Kernel {
		return f.kernel(name, grid, p, f.byRow(p, f.out), f.byRow(p, 1), f.byRow(p, 1))
	}
	recompute := func(s tensor.Step, row, col *tensor.Tensor) (weights, ofScores *tensor.Tensor) {
		weights = f.scores(s, row, col).Sub(s.In[4]).Exp()
		return weights, s.In[3].MatMul(s.In[2].Cast(f.wide).T()).Sub(s.In[5]).Mul(weights).Mul(f.scale())
	}

	queries := kernel("flash_attention_dq", []int{f.heads, down, across}, rowByRow)
	queries.Out = []tensor.Output{{Shape: []int{f.heads, f.rows, f.size}, DType: f.wide, Block: queries.In[0]}}
	queries.Body = func(s tensor.Step) {
		_, ofScores := recompute(s, s.At[1], s.At[2])
		s.Out[0].AddInPlace(ofScores.MatMul(s.In[1].Cast(f.wide)))
	}

	keys := kernel("flash_attention_dkv", []int{across, f.heads, down}, func(at []int) (head, row, col int) { return at[1], at[2], at[0] })
	keys.Out = []tensor.Output{{Shape: []int{f.cols, f.size}, DType: f.wide, Block: keys.In[1]}, {Shape: []int{f.cols, f.out}, DType: f.wide, Block: keys.In[2]}}
	keys.Body = func(s tensor.Step) {
		weights, ofScores := recompute(s, s.At[2], s.At[0])
		s.Out[0].AddInPlace(ofScores.T().MatMul(s.In[0].Cast(f.wide)))
		s.Out[1].AddInPlace(weights.T().MatMul(s.In[3]))
	}
	return append(queries.Call(given...), keys.Call(given...)...)
}
