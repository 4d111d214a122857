package engine

import (
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/tensorrt/internal/paged"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/transformer"
)

// A Runner is the part of an engine that is on the device: its pages, and its compiled step. By itself it runs steps on
// made-up tokens and reads nothing, so that their time and memory can be found on any backend. One goroutine at a time may use it.
type Runner struct {
	op      string
	model   Model
	options Options
	cache   *paged.Cache
	// decodeBuckets and prefillBuckets list the numbers of rows that each kind of step may have.
	decodeBuckets, prefillBuckets []int
	compiled                      *tensor.Compiled
	// spans are those of the step that is running.
	spans   []paged.Span
	restore func()
}

// NewRunner takes the memory for the pages. It compiles each shape of step when that is first run.
func NewRunner(m Model, o Options) (r *Runner, err error) {
	if o, err = o.filled(&m); err != nil {
		return nil, err
	}
	err = tensor.Try(func() { r = newRunner("Runner", m, o) })
	return r, err
}

func newRunner(op string, m Model, o Options) *Runner {
	trace.BreakGraph("it makes a cache")
	r := &Runner{op: op, model: m, options: o, decodeBuckets: buckets(o.MaxSequences), prefillBuckets: buckets(o.prefillRows()), restore: func() {}}
	// One more page takes what padding writes.
	layout := paged.Layout{Groups: 1, Pages: o.pagesFor(o.CacheTokens) + 1, PageSize: o.PageSize, DType: o.CacheDType, LongAfter: m.LongAfter}
	r.onDevice(func() { r.cache = paged.NewCache(op, m.Layers, layout) })
	if m.Evaluate != nil {
		r.restore = m.Evaluate()
	}
	r.compiled = tensor.Compile(r.step)
	return r
}

func (r *Runner) onDevice(f func()) {
	if r.model.Device == "" {
		tensor.NoGrad(f)
		return
	}
	tensor.OnDevice(r.model.Device, func() { tensor.NoGrad(f) })
}

// Close frees the pages.
func (r *Runner) Close() {
	r.cache.Free()
	r.restore()
	r.restore = func() {}
}

// Options returns the runner's, with their defaults filled in.
func (r *Runner) Options() Options { return r.options }

// Cache returns what holds the pages' tensors, for a report to look through.
func (r *Runner) Cache() any { return r.cache }

// RowLength is the multiple to which each prompt's tokens in a step are padded.
func (r *Runner) RowLength() int { return r.options.rowLength() }

// Prefill runs one step in which each of some sequences holds so many tokens, and reads more.
// With their padding, the new tokens must fit ChunkSize.
func (r *Runner) Prefill(sequences, filled, tokens int) {
	if most := r.options.prefillRows(); sequences < 1 || tokens < 1 || paged.PagesFor(tokens, r.RowLength()) > most/sequences {
		tensor.Fail("Prefill", "%d sequences of %d new tokens do not make from 1 to %d rows of %d", sequences, tokens, most, r.RowLength())
	}
	r.rehearse("Prefill", true, sequences, filled, tokens)
}

// Decode runs one step in which each of some sequences holds so many tokens, and reads one more.
func (r *Runner) Decode(sequences, filled int) {
	if sequences < 1 || sequences > r.options.MaxSequences {
		tensor.Fail("Decode", "there can be from 1 to %d sequences, not %d", r.options.MaxSequences, sequences)
	}
	r.rehearse("Decode", false, sequences, filled, 1)
}

func (r *Runner) rehearse(op string, prefill bool, sequences, filled, tokens int) {
	o := &r.options
	if filled < 0 || filled > o.MaxLength-tokens {
		tensor.Fail(op, "a sequence cannot hold %d tokens and read %d, since MaxLength is %d", filled, tokens, o.MaxLength)
	}
	b, page := batch{prefill: prefill}, 0
	for range sequences {
		pages := make([]int, o.pagesFor(filled+tokens))
		for i := range pages {
			pages[i] = 1 + page%o.pagesFor(o.CacheTokens)
			page++
		}
		long := r.model.LongAfter > 0 && filled+tokens > r.model.LongAfter
		b.add(row{tokens: make([]int, tokens), first: filled, pages: pages, long: long}, r.RowLength())
	}
	r.run(&b).free()
}

// warm compiles every shape of step, and calls read with each one's results. Its rows are all padding.
func (r *Runner) warm(read func(results)) {
	run := func(prefill bool, buckets []int) {
		for _, rows := range buckets {
			// The second call checks the first one's trace, and has the emulator pack the weights.
			for range 2 {
				made := r.run(&batch{prefill: prefill, rows: make([]row, rows)})
				read(made)
				made.free()
			}
		}
	}
	run(true, r.prefillBuckets)
	run(false, r.decodeBuckets)
}

// A row is some tokens of one sequence, and the position of the first.
type row struct {
	tokens []int
	first  int
	pages  []int
	long   bool
}

// A batch is the rows of one step.
type batch struct {
	prefill bool
	rows    []row
}

// add cuts some tokens into rows of a length.
func (b *batch) add(all row, length int) {
	for tokens := range slices.Chunk(all.tokens, length) {
		b.rows = append(b.rows, row{tokens: tokens, first: all.first, pages: all.pages, long: all.long})
		all.first += len(tokens)
	}
}

// shape returns that of the bucket in which a batch runs.
func (r *Runner) shape(b *batch) (rows, length int) {
	buckets, length := r.decodeBuckets, 1
	if b.prefill {
		buckets, length = r.prefillBuckets, r.RowLength()
	}
	i, _ := slices.BinarySearch(buckets, len(b.rows))
	return buckets[i], length
}

// results are those of a step, for the last token of each row.
type results struct {
	// logits is [rows, vocabulary]. likeliest has the place of each row's greatest, or -1 if that is not finite.
	logits, likeliest *tensor.Tensor
}

func (r results) free() {
	r.logits.Free()
	r.likeliest.Free()
}

// The columns of the step's second argument. A row's pages follow them.
const (
	firstColumn = iota
	countColumn
	longColumn
	spanColumns
)

// run launches a step, and does not wait for it.
func (r *Runner) run(b *batch) (made results) {
	rows, length := r.shape(b)
	width := spanColumns + r.options.pagesFor(r.options.MaxLength)
	ids, places := make([]int32, rows*length), make([]int32, rows*width)
	r.spans = make([]paged.Span, len(b.rows))
	for i, row := range b.rows {
		r.spans[i] = paged.Span{First: row.first, Count: len(row.tokens), Long: row.long}
		for j, id := range row.tokens {
			ids[i*length+j] = int32(id)
		}
		place := places[i*width:]
		place[firstColumn], place[countColumn] = int32(row.first), int32(len(row.tokens))
		if row.long {
			place[longColumn] = 1
		}
		for j, page := range row.pages {
			place[spanColumns+j] = int32(page)
		}
	}
	r.onDevice(func() {
		tensor.Scope(func() {
			out := r.compiled.Call(tensor.From(ids).Reshape(rows, length), tensor.From(places).Reshape(rows, width))
			made = results{logits: out[0].Keep(), likeliest: out[1].Keep()}
		})
	})
	return made
}

// step is the function that is compiled.
func (r *Runner) step(in []*tensor.Tensor) []*tensor.Tensor {
	trace.CheckOnce() // since tracing takes as long as many steps
	ids, places := in[0], in[1]
	logits := tensor.Pipe(ids, func(ids *tensor.Tensor) *tensor.Tensor {
		pass := r.cache.Begin(r.op, paged.Rows{
			Length: ids.Size(1),
			First:  places.Select(1, firstColumn), Count: places.Select(1, countColumn), Long: places.Select(1, longColumn),
			Pages: places.Slice(1, spanColumns, places.Size(1)),
			Spans: func() []paged.Span { return r.spans },
		})
		defer pass.End()
		return r.model.Logits(ids, &transformer.Sequence{Cache: pass}, pass.Last)
	})
	return []*tensor.Tensor{logits, tensor.Pipe(logits, likeliest)}
}

// likeliest is ArgMax in floats, which are faster than integers and hold every token exactly.
func likeliest(logits *tensor.Tensor) *tensor.Tensor {
	greatest := logits.Max(1)
	ids := tensor.Arange(logits.Size(1)).Cast(tensor.Float32)
	first := tensor.Where(logits.Eq(greatest.Unsqueeze(1)), ids, math.MaxFloat32).Min(1)
	return tensor.Where(greatest.IsFinite(), first, -1).Cast(tensor.Int32)
}
