package nn

// Flash attention never holds the whole matrix of scores. A step of its kernel has one block of queries and one
// of keys. For each query it carries the greatest score and the sum of exponentials so far, and rescales the
// output as those change. The gradient computes each block of weights again, from the logarithms of the sums.

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// FlashAttention is [Attention] without a mask, as a [tensor.Kernel]. It takes the scores
// a block at a time, so its HBM grows with the length and not with its square, in the
// gradient too. The method is FlashAttention-2's (Dao, 2023).
func FlashAttention(query, key, value *tensor.Tensor, causal bool) *tensor.Tensor {
	return FlashAttentionWith(query, key, value, FlashOptions{Causal: causal})
}

// FlashOptions say which keys a query sees, which are those that all of them allow, and how it scores them.
type FlashOptions struct {
	// Causal hides the keys that come after the query.
	Causal bool
	// Window, if not 0, hides the keys that are so many places from the query, or more. Blocks
	// that it hides whole are skipped, so the time grows with the length and not with its square.
	Window int
	// Segments, if not nil, gives each query an Int32 or Int64, as [..., length] without the heads.
	// A query sees only the keys that have its number, so several texts can be packed in one row.
	// The numbers must fit Int32.
	Segments *tensor.Tensor
	// KeySegments numbers the keys, if they are not the same tokens as the queries.
	KeySegments *tensor.Tensor
	// Scale multiplies the scores. If it is 0, it is 1/√size.
	Scale float64
	// SoftCap, unless it is 0, bounds each score as SoftCap × tanh(score / SoftCap).
	SoftCap float64
	// Sinks is nil, or has one more score for each of the query's heads, which takes its share of the softmax and has no value.
	Sinks *tensor.Tensor
}

// FlashAttentionWith is [FlashAttention] with a sliding window, segments, a cap or sinks. A query that sees no key gives zeros.
func FlashAttentionWith(query, key, value *tensor.Tensor, options FlashOptions) *tensor.Tensor {
	return tensor.Pipe(query, func(query *tensor.Tensor) *tensor.Tensor {
		return attendByBlocks(autocast(query), autocast(key), autocast(value), options)
	})
}

// autocast converts an operand as [tensor.Autocast] does those of [Attention].
func autocast(x *tensor.Tensor) *tensor.Tensor {
	if to, d := tensor.AutocastDType(), x.DType(); to != 0 && d != to && d >= tensor.Float16 && d <= tensor.Float32 {
		return x.Cast(to)
	}
	return x
}

func attendByBlocks(query, key, value *tensor.Tensor, options FlashOptions) *tensor.Tensor {
	f := newFlash(query, key, value, options)
	forGradient := query.RequiresGrad() || key.RequiresGrad() || value.RequiresGrad() || f.hasSinks && options.Sinks.RequiresGrad()
	batched := func(t *tensor.Tensor, dims ...int) *tensor.Tensor { return t.Reshape(slices.Concat(f.batch, dims)...) }
	shape := query.Shape()
	shape[len(shape)-1] = f.out
	return tensor.Pipe(query, func(query *tensor.Tensor) *tensor.Tensor {
		in := []*tensor.Tensor{batched(query, f.heads, f.rows, f.size), batched(key, f.cols, f.size), batched(value, f.cols, f.out)}
		if f.segmented {
			in = append(in, f.forEachHead(options.Segments, f.rows, 1), f.forEachHead(cmp.Or(options.KeySegments, options.Segments), 1, f.cols))
		}
		if f.hasSinks {
			in = append(in, f.forEachRow(options.Sinks))
		}
		if turns := query.Interleaving(-2); turns > 1 {
			f = f.inTurns(turns)
			in = f.dealt(in)
		}
		results := f.forward(forGradient).Call(in...)
		for i, t := range results { // the gradient needs both, so a policy that kept one would spare no work
			results[i] = t.Named("attention")
		}
		if f.turns > 1 {
			results[0] = f.collected(results[0])
		}
		return results[0].Reshape(shape...)
	})
}

// forEachHead repeats segments for each head of the key, as a column or a row.
func (f flash) forEachHead(segments *tensor.Tensor, rows, cols int) *tensor.Tensor {
	outer := slices.Clone(f.batch)
	if len(outer) > 0 {
		outer[len(outer)-1] = 1
	}
	return segments.Cast(tensor.Int32).Reshape(append(outer, rows, cols)...).Expand(slices.Concat(f.batch, []int{rows, cols})...)
}

// forEachRow repeats each head's sink for all of its queries.
func (f flash) forEachRow(sinks *tensor.Tensor) *tensor.Tensor {
	keyHeads := f.batch[max(len(f.batch)-1, 0):]
	column := sinks.Cast(f.wide).Reshape(slices.Concat(keyHeads, []int{f.heads, 1, 1})...)
	return column.Expand(slices.Concat(f.batch, []int{f.heads, f.rows, 1})...)
}

const (
	flashName  = "FlashAttention"
	flashBlock = 256
	// From flashLong tokens on, blocks are twice as large. A mask then wastes little of them, each key is
	// fetched half as often, and the list of steps is a quarter as long.
	flashLong = 1 << 12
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
	// window is 0 if it hides nothing.
	window int
	// segmented is set if the kernels' fourth and fifth inputs are the segments of the rows and of the columns.
	segmented bool
	// turns is above 1 if the rows are every so many of the queries, and the next input is their positions: see flashcontext.go.
	turns int
	// hasSinks is set if the input that follows those is each row's sink.
	hasSinks bool
	// softCap is 0 if there is none.
	scale, softCap float64
	// dtype is that of the operands and the results, and wide that of sums.
	dtype, wide tensor.DType
}

func newFlash(query, key, value *tensor.Tensor, options FlashOptions) flash {
	q, k, v := query.Shape(), key.Shape(), value.Shape()
	rank, d := len(q), query.DType()
	if !shapesFit(q, k, v) {
		tensor.Fail(flashName, "the query, key and value must be [..., heads, length, size], with one batch and no size of 0, not %v, %v and %v", q, k, v)
	}
	if key.DType() != d || value.DType() != d || d < tensor.Float16 || d > tensor.Float64 {
		tensor.Fail(flashName, "the query, key and value must have one floating-point dtype, not %v, %v and %v", d, key.DType(), value.DType())
	}
	f := flash{rows: q[rank-2], cols: k[rank-2], size: q[rank-1], out: v[rank-1], causal: options.Causal, turns: 1, dtype: d, wide: max(d, tensor.Float32)}
	f.batch, f.heads = k[:rank-2], query.NumElements()/f.rows/(key.NumElements()/f.cols)
	side, length := flashBlock, max(f.rows, f.cols)
	if length >= flashLong {
		side *= 2
	}
	f.height, f.width = min(f.rows, side), min(f.cols, side)
	if options.Window < 0 {
		tensor.Fail(flashName, "the window must be 0, for none, or more, and not %d", options.Window)
	}
	if options.Window < length {
		f.window = options.Window
	}
	f.segmented = options.Segments != nil
	if f.segmented {
		checkSegments("queries", options.Segments, q)
		checkSegments("keys", cmp.Or(options.KeySegments, options.Segments), k)
	} else if options.KeySegments != nil {
		tensor.Fail(flashName, "KeySegments needs Segments, for the queries")
	}
	f.scale, f.softCap = cmp.Or(options.Scale, 1/math.Sqrt(float64(f.size))), options.SoftCap
	f.hasSinks = options.Sinks != nil
	if heads := product(q[max(rank-3, 0) : rank-2]); f.hasSinks && !slices.Equal(options.Sinks.Shape(), []int{heads}) {
		tensor.Fail(flashName, "the sinks must have the shape [%d], with one for each head, not %v", heads, options.Sinks.Shape())
	}
	return f
}

// checkSegments takes the shape of the query or of the key.
func checkSegments(whose string, segments *tensor.Tensor, shape []int) {
	rank := len(shape)
	want := append(slices.Clone(shape[:max(rank-3, 0)]), shape[rank-2])
	if d := segments.DType(); d != tensor.Int32 && d != tensor.Int64 || !slices.Equal(segments.Shape(), want) {
		tensor.Fail(flashName, "the segments of the %s must be Int32 or Int64 of the shape %v, not %v of %v", whose, want, d, segments.Shape())
	}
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
// has blocks for the query, the key, the value and any segments and sinks, and then for those in more.
func (f flash) kernel(name string, grid []int, p place, more ...tensor.Block) tensor.Kernel {
	in := []tensor.Block{f.byRow(p, f.size), f.byCol(p, f.size), f.byCol(p, f.out)}
	if f.segmented {
		in = append(in, f.segmentBlocks(p)...)
	}
	if f.turns > 1 {
		in = append(in, f.segmentBlocks(p)[0])
	}
	if f.hasSinks {
		in = append(in, f.byRow(p, 1))
	}
	return tensor.Kernel{
		Name: name, Batched: len(f.batch), Grid: grid, Key: fmt.Sprint(f.causal, f.window, f.scale, f.softCap, f.segmented, f.hasSinks, f.turns), In: append(in, more...),
		Skip: func(at []int) bool {
			_, row, col := p(at)
			// These are the least and the greatest distance by which a key of the block follows a query.
			least, greatest := col*f.width-((row+1)*f.height*f.turns-1), (col+1)*f.width-1-row*f.height*f.turns
			return f.causal && least > 0 || f.window > 0 && (least >= f.window || greatest <= -f.window)
		},
	}
}

func (f flash) segmentBlocks(p place) []tensor.Block {
	ofRows := func(at []int) []int {
		_, row, _ := p(at)
		return []int{row, 0}
	}
	ofCols := func(at []int) []int {
		_, _, col := p(at)
		return []int{0, col}
	}
	return []tensor.Block{{Shape: []int{f.height, 1}, Index: ofRows}, {Shape: []int{1, f.width}, Index: ofCols}}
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

// scores returns a step's block of them.
func (f flash) scores(s tensor.Step) *tensor.Tensor {
	scores := s.In[0].Cast(f.wide).MatMul(s.In[1].Cast(f.wide).T()).Mul(f.scale)
	if f.softCap == 0 {
		return scores
	}
	return scores.Div(f.softCap).Tanh().Mul(f.softCap)
}

// masked puts −Inf where a query may not look.
func (f flash) masked(scores *tensor.Tensor, s tensor.Step, row, col *tensor.Tensor) *tensor.Tensor {
	if f.segmented {
		scores = scores.MaskedFill(s.In[3].Ne(s.In[4]), math.Inf(-1))
	}
	if !f.causal && f.window == 0 && f.cols%f.width == 0 {
		return scores
	}
	queries, last := tensor.Arange(f.height).Add(row.Mul(f.height)), tensor.Full(f.cols-1, f.height)
	if f.turns > 1 {
		queries = s.In[f.positionsInput()].Reshape(f.height).Cast(tensor.Int64)
	}
	if f.causal {
		last = last.Minimum(queries)
	} else if f.window > 0 {
		last = last.Minimum(queries.Add(f.window - 1))
	}
	// Comparing floats is faster, and they are exact once both are within the block.
	keys := tensor.Arange(f.width).Cast(tensor.Float32)
	inBlock := func(key *tensor.Tensor) *tensor.Tensor {
		return key.Sub(col.Mul(f.width)).Clamp(-1, f.width).Cast(tensor.Float32).Unsqueeze(1)
	}
	if f.window > 0 {
		scores = scores.MaskedFill(keys.Lt(inBlock(queries.Sub(f.window-1))), math.Inf(-1))
	}
	return scores.MaskedFill(keys.Gt(inBlock(last)), math.Inf(-1))
}

// unlessBlind replaces a statistic of each row that has seen no key yet, which would make a NaN. Without a
// window or segments there is no such row, since each sees the first key.
func (f flash) unlessBlind(x *tensor.Tensor, blind, instead float64) *tensor.Tensor {
	if f.window == 0 && !f.segmented {
		return x
	}
	return x.MaskedFill(x.Eq(blind), instead)
}

// withSums gives a kernel wide scratch in which to add up each of its first so many results, if those are narrow.
// The function that it returns takes a step, a result's number, and a function from its sum so far to the next.
func (f flash) withSums(k *tensor.Kernel, results int) func(s tensor.Step, i int, next Step) {
	if f.dtype == f.wide {
		return func(s tensor.Step, i int, next Step) { s.Out[i].CopyInPlace(next(s.Out[i])) }
	}
	first := len(k.Scratch)
	for _, out := range k.Out[:results] {
		k.Scratch = append(k.Scratch, tensor.Scratch{Shape: out.Block.Shape, DType: f.wide})
	}
	return func(s tensor.Step, i int, next Step) {
		sum := s.Scratch[first+i]
		s.Out[i].CopyInPlace(sum.CopyInPlace(next(sum)))
	}
}

func rowByRow(at []int) (head, row, col int) { return at[0], at[1], at[2] }

// forward keeps each row's greatest score and sum so far, and rescales as they change.
// For the gradient it has a second result: the logarithm of each row's sum of exponentials.
func (f flash) forward(forGradient bool) tensor.Kernel {
	down, across := f.blocks()
	k := f.kernel("flash_attention", []int{f.heads, down, across}, rowByRow)
	k.Out = []tensor.Output{{Shape: []int{f.heads, f.rows, f.out}, DType: f.dtype, Block: f.byRow(rowByRow, f.out)}}
	if forGradient {
		k.Out = append(k.Out, tensor.Output{Shape: []int{f.heads, f.rows, 1}, DType: f.wide, Block: f.byRow(rowByRow, 1)})
		k.Grad = f.backward
	}
	column := []int{f.height, 1}
	k.Scratch = []tensor.Scratch{{Shape: column, DType: f.wide, Fill: math.Inf(-1)}, {Shape: column, DType: f.wide}}
	update := f.withSums(&k, 1)
	k.Body = func(s tensor.Step) {
		greatest, sum, scores := s.Scratch[0], s.Scratch[1], f.masked(f.scores(s), s, s.At[1], s.At[2])
		now := greatest.Maximum(scores.Max(1).Unsqueeze(1))
		if f.hasSinks {
			now = now.Maximum(s.In[len(s.In)-1])
		}
		shift := f.unlessBlind(now, math.Inf(-1), 0)
		weights, earlier := scores.Sub(shift).Exp(), sum.Mul(greatest.Sub(shift).Exp())
		sum.CopyInPlace(earlier.Add(weights.Sum(1).Unsqueeze(1)))
		greatest.CopyInPlace(now)
		divisor := f.unlessBlind(sum, 0, 1)
		if f.hasSinks { // the sum leaves the sink out, so that it counts once however many steps there are
			ofSink := s.In[len(s.In)-1].Sub(shift).Exp()
			divisor, earlier = sum.Add(ofSink), earlier.Add(ofSink)
		}
		update(s, 0, func(out *tensor.Tensor) *tensor.Tensor {
			return weights.MatMul(s.In[2].Cast(f.wide)).Add(out.Mul(earlier)).Div(divisor)
		})
		if forGradient {
			s.Out[1].CopyInPlace(divisor.Log().Add(shift))
		}
	}
	return k
}

// backward makes the weights again, in one kernel for the query and one for the key and the value.
func (f flash) backward(in, out, grads []*tensor.Tensor) []*tensor.Tensor {
	down, across := f.blocks()
	given := slices.Concat(in, []*tensor.Tensor{grads[0], out[1], grads[0].Cast(f.wide).Mul(out[0]).Sum(-1).Unsqueeze(-1)})
	kernel := func(name string, grid []int, p place) tensor.Kernel {
		return f.kernel(name, grid, p, f.byRow(p, f.out), f.byRow(p, 1), f.byRow(p, 1))
	}
	// These are the places of the inputs that follow the forward kernel's.
	ofOut, logSum, dotted := len(in), len(in)+1, len(in)+2
	recompute := func(s tensor.Step, row, col *tensor.Tensor) (weights, ofScores *tensor.Tensor) {
		scores := f.scores(s)
		weights = f.masked(scores, s, row, col).Sub(s.In[logSum]).Exp()
		ofScores = s.In[ofOut].Cast(f.wide).MatMul(s.In[2].Cast(f.wide).T()).Sub(s.In[dotted]).Mul(weights).Mul(f.scale)
		if f.softCap != 0 {
			tanh := scores.Div(f.softCap)
			ofScores = ofScores.Mul(tanh.Mul(tanh).Neg().Add(1))
		}
		return weights, ofScores
	}

	queries := kernel("flash_attention_dq", []int{f.heads, down, across}, rowByRow)
	queries.Out = []tensor.Output{{Shape: []int{f.heads, f.rows, f.size}, DType: f.dtype, Block: queries.In[0]}}
	updateQuery := f.withSums(&queries, 1)
	queries.Body = func(s tensor.Step) {
		_, ofScores := recompute(s, s.At[1], s.At[2])
		updateQuery(s, 0, adding(ofScores.MatMul(s.In[1].Cast(f.wide))))
	}

	keys := kernel("flash_attention_dkv", []int{across, down, f.heads}, func(at []int) (head, row, col int) { return at[2], at[1], at[0] })
	keys.Out = []tensor.Output{{Shape: []int{f.cols, f.size}, DType: f.dtype, Block: keys.In[1]}, {Shape: []int{f.cols, f.out}, DType: f.dtype, Block: keys.In[2]}}
	updateKey := f.withSums(&keys, 2)
	keys.Body = func(s tensor.Step) {
		weights, ofScores := recompute(s, s.At[1], s.At[0])
		updateKey(s, 0, adding(ofScores.T().MatMul(s.In[0].Cast(f.wide))))
		updateKey(s, 1, adding(weights.T().MatMul(s.In[ofOut].Cast(f.wide))))
	}
	// Segments have no gradient. A sink is a key whose value is zeros.
	ofRest := make([]*tensor.Tensor, len(in)-3)
	if f.hasSinks {
		ofRest[len(ofRest)-1] = in[len(in)-1].Sub(given[logSum]).Exp().Mul(given[dotted]).Neg()
	}
	return slices.Concat(queries.Call(given...), keys.Call(given...), ofRest)
}

func adding(term *tensor.Tensor) Step {
	return func(sum *tensor.Tensor) *tensor.Tensor { return sum.Add(term) }
}
