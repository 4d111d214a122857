package tensor_test

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// A loop makes a new view at each of its steps, and returns a number that grows by perStep with each.
type loop struct {
	name    string
	perStep float64
	run     func(steps int) float64
}

const rowLength = 64

// freed returns next, and frees t, as a cell does when it assigns to a variable.
func freed(t, next *tensor.Tensor) *tensor.Tensor {
	t.Free()
	return next
}

// consume reads the first row of a matrix of ones and drops it, until none is left.
func consume(steps int, drop func(s *tensor.Tensor) *tensor.Tensor) (total float64) {
	s := tensor.Ones(steps, rowLength)
	for range steps {
		tensor.Scope(func() { total += s.Index(0).Sum().Item() })
		s = freed(s, drop(s))
	}
	return total
}

// backwardThrough returns the sum of the gradient of a matrix, when each of the rows that cut gives is summed.
func backwardThrough(steps int, cut func(x *tensor.Tensor) []*tensor.Tensor) float64 {
	x, loss := tensor.Ones(steps, rowLength).RequireGrad(), tensor.Zeros()
	for _, row := range cut(x) {
		sum := row.Sum()
		loss = freed(loss, loss.Add(sum))
		sum.Free()
	}
	loss.Item()
	loss.Backward()
	return x.Grad().Sum().Item()
}

func eachRow(row func(x *tensor.Tensor, i int) *tensor.Tensor) func(steps int) float64 {
	return func(steps int) float64 {
		return backwardThrough(steps, func(x *tensor.Tensor) (rows []*tensor.Tensor) {
			for i := range steps {
				rows = append(rows, row(x, i))
			}
			return rows
		})
	}
}

var loops = []loop{
	{"slice", rowLength, func(steps int) float64 {
		return consume(steps, func(s *tensor.Tensor) *tensor.Tensor { return s.Slice(0, 1, tensor.End) })
	}},
	{"mixed", rowLength, func(steps int) float64 {
		return consume(steps, func(s *tensor.Tensor) *tensor.Tensor {
			return s.Reshape(-1).Slice(0, rowLength, tensor.End).Reshape(-1, rowLength).T().Detach().T()
		})
	}},
	{"reshape", 6, func(steps int) float64 {
		x := tensor.Zeros(6)
		for i := range steps {
			x = freed(x, x.Reshape(2+i%2, -1))
			x.AddInPlace(1).Free()
		}
		return x.Sum().Item()
	}},
	{"reshape_backward", 6, func(steps int) float64 {
		x, w := tensor.Zeros(6), tensor.Ones().RequireGrad()
		for i := range steps {
			x = freed(x, x.Reshape(2+i%2, -1))
			x.AddInPlace(w).Free()
		}
		x.Sum().Backward()
		return w.Grad().Item()
	}},
	{"unbind", rowLength, func(steps int) float64 {
		return backwardThrough(steps, func(x *tensor.Tensor) []*tensor.Tensor { return x.Unbind(0) })
	}},
	{"unbind_stack", rowLength, func(steps int) float64 {
		return backwardThrough(steps, func(x *tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{tensor.Stack(0, x.Unbind(0)...)} })
	}},
	{"split", rowLength, func(steps int) float64 {
		return backwardThrough(steps, func(x *tensor.Tensor) []*tensor.Tensor { return x.Split(0, 1) })
	}},
	{"rows", rowLength, eachRow(func(x *tensor.Tensor, i int) *tensor.Tensor { return x.Index(i) })},
	{"windows", rowLength, eachRow(func(x *tensor.Tensor, i int) *tensor.Tensor {
		return x.Reshape(-1, 2).T().Narrow(1, i*rowLength/2, rowLength/2)
	})},
	{"slice_backward", rowLength, func(steps int) float64 {
		return backwardThrough(steps, func(s *tensor.Tensor) (rows []*tensor.Tensor) {
			for range steps {
				rows, s = append(rows, s.Index(0)), s.Slice(0, 1, tensor.End)
			}
			return rows
		})
	}},
}

// work counts what the present cell has launched: the primitives, the elements of the
// buffers that were written afresh and not in place, and the different executables.
func work() (primitives, elements, executables int) {
	tpu.Synchronize()
	keys := map[string]bool{}
	for _, p := range dispatch.LogNow(0, 0, 0).Programs() {
		keys[p.First.Key] = true
		primitives += p.Launches * len(p.Graph.Nodes)
		for k, kernel := range p.Executable.Kernels {
			if kernel.Reuses == ir.NoBuffer {
				elements += p.Launches * ir.Count(p.Executable.Buffers[p.Executable.Result(k)].Dims)
			}
		}
	}
	return primitives, elements, len(keys)
}

func TestLoopsOfViewsDoWorkInProportionToTheirSteps(t *testing.T) {
	const few, many = 40, 200
	for _, l := range loops {
		t.Run(l.name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T) {
				measure := func(steps int) (primitives, elements, executables int) {
					dispatch.Current().BeginCell(fmt.Sprint(steps))
					if got := l.run(steps); got != l.perStep*float64(steps) {
						t.Errorf("%d steps give %v, want %v", steps, got, l.perStep*float64(steps))
					}
					return work()
				}
				primitives, elements, _ := measure(few)
				morePrimitives, moreElements, executables := measure(many)
				const limit = 1.2 * many / few
				if morePrimitives > limit*primitives || moreElements > limit*(elements+few) || executables > 20 {
					t.Errorf("from %d steps to %d, primitives go from %d to %d and elements from %d to %d, in %d executables",
						few, many, primitives, morePrimitives, elements, moreElements, executables)
				}
			})
		})
	}
}

func TestACompiledFunctionIsTracedOnceForAShrinkingView(t *testing.T) {
	start(t)
	traces := 0
	second := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		traces++
		return []*tensor.Tensor{in[0].Slice(0, 1, 3).Slice(0, 0, 1).Sum()}
	})
	s := tensor.Arange(12.0)
	for i := range 7 {
		s = s.Slice(0, 1, tensor.End)
		want(t, second.Call(s.Slice(0, 0, 4))[0].Item(), fmt.Sprint(i+2))
	}
	if traces > 3 {
		t.Errorf("it ran %d times in 7 calls", traces)
	}
}

// Row i of the argument is weighted by i, so that is its gradient.
func TestTheGradientOfManySlicesIsTheSameWhenWrapped(t *testing.T) {
	weighted := func(x *tensor.Tensor) *tensor.Tensor {
		loss := tensor.Zeros()
		for i, row := range x.Unbind(0) {
			loss = loss.Add(row.Mul(i).Sum())
		}
		return loss
	}
	inEachMode(t, func(t *testing.T) {
		compiled := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{weighted(in[0])} })
		for name, f := range map[string]func(x *tensor.Tensor) *tensor.Tensor{
			"plain":        weighted,
			"compiled":     func(x *tensor.Tensor) *tensor.Tensor { return compiled.Call(x)[0] },
			"checkpointed": func(x *tensor.Tensor) *tensor.Tensor { return tensor.Checkpoint(weighted, x) },
		} {
			for first := range 3 {
				x := tensor.Ones(12, 1).Cast(tensor.BFloat16).RequireGrad()
				f(x.Narrow(0, first, 10)).Backward()
				wanted := slices.Concat(make([]float32, first), tensor.Arange(10.0).Float32s(), make([]float32, 2-first))
				if got := x.Grad().Float32s(); !slices.Equal(got, wanted) {
					t.Errorf("%s, from row %d: got %v, want %v", name, first, got, wanted)
				}
			}
		}
	})
}

func TestDebugModeLetsAGivenInfinityThroughManySlices(t *testing.T) {
	start(t, "mode", "debug")
	x := tensor.Ones(10).RequireGrad()
	var rows []*tensor.Tensor
	for i := range 10 {
		rows = append(rows, x.Index(i))
	}
	tensor.Stack(0, rows...).BackwardWith(tensor.Ones(10).IndexPut(math.Inf(1), 5))
	want(t, x.Grad().Float32s(), "[1 1 1 1 1 +Inf 1 1 1 1]")
}

// BenchmarkGrowth gives how much longer each loop takes for ten times the steps. The target is 12.
// The short loop is timed over ten runs, so that it pays its share of garbage collection as the long one does.
func BenchmarkGrowth(b *testing.B) {
	const steps = 500
	for _, l := range loops {
		for _, mode := range modes {
			b.Run(l.name+"/"+mode, func(b *testing.B) {
				start(b, "mode", mode)
				seconds := func(steps, runs int) float64 {
					runtime.GC()
					began := time.Now()
					for range runs {
						tensor.Scope(func() { l.run(steps) })
					}
					tpu.Synchronize()
					return time.Since(began).Seconds() / float64(runs)
				}
				var few, many []float64
				for b.Loop() {
					few, many = append(few, seconds(steps, 10)), append(many, seconds(10*steps, 1))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(1e6*slices.Min(few)/steps, "µs/step")
				b.ReportMetric(slices.Min(many)/slices.Min(few), "×/10×steps")
			})
		}
	}
}
