package tensor_test

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// thenRead returns a function that calls f, and reads a tensor that has nothing to do with it.
func thenRead(f func()) func() {
	other := tensor.From([]float32{1})
	return func() {
		f()
		other.Item()
	}
}

func TestBadIndices(t *testing.T) {
	uses := map[string]func(x, index *tensor.Tensor) *tensor.Tensor{
		"IndexSelect": func(x, i *tensor.Tensor) *tensor.Tensor { return x.IndexSelect(0, i) },
		"Gather":      func(x, i *tensor.Tensor) *tensor.Tensor { return x.Gather(1, i.Unsqueeze(1)) },
		"Scatter":     func(x, i *tensor.Tensor) *tensor.Tensor { return x.Scatter(1, i.Unsqueeze(1), 2) },
		"IndexAdd":    func(x, i *tensor.Tensor) *tensor.Tensor { return x.IndexAdd(0, i, x) },
		"Index":       func(x, i *tensor.Tensor) *tensor.Tensor { return x.Index(i.Expand(2, 3).T(), []int{0, 1}) },
		"IndexPut":    func(x, i *tensor.Tensor) *tensor.Tensor { return x.IndexPut(2, tensor.All, i) },
		"OneHot":      func(_, i *tensor.Tensor) *tensor.Tensor { return i.OneHot(3) },
		"Embedding":   func(x, i *tensor.Tensor) *tensor.Tensor { return (&nn.Embedding{Weight: x}).Forward(i) },
		"CrossEntropy": func(x, i *tensor.Tensor) *tensor.Tensor {
			return nn.CrossEntropy(x.T().Expand(2, 3, 3), i.Expand(2, 3))
		},
		"Call embedding_bag": func(x, i *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("embedding_bag", x, i, tensor.Arange(2))[0]
		},
		"Call take_along_dim": func(x, i *tensor.Tensor) *tensor.Tensor {
			return tensor.Call("take_along_dim", x, i.Unsqueeze(0), 0)[0]
		},
		"Call index_copy": func(x, i *tensor.Tensor) *tensor.Tensor { return tensor.Call("index_copy", x, 0, i, x)[0] },
	}
	inEachMode(t, func(t *testing.T) {
		for name, use := range uses {
			for _, bad := range []int{3, -4, 1 << 40, math.MinInt + 1} {
				// The rows around x share its storage.
				all, index := tensor.Full(7.0, 5, 3), tensor.From([]int{0, bad, 1})
				x := all.Slice(0, 1, 4).CopyInPlace(1)
				before := fmt.Sprint(all)
				wantError(t, thenRead(func() { use(x, index) }), sourcetest.File()+":", name+": ", fmt.Sprintf(" %d, which is out of bounds for size 3", bad))
				if after := fmt.Sprint(all); after != before {
					t.Errorf("%s with the index %d left %s", name, bad, after)
				}
			}
			x := tensor.Ones(3, 3)
			wantError(t, thenRead(func() { use(x, tensor.From([]int{0, math.MinInt, 1})) }), "out of bounds")
			if err := tensor.Try(thenRead(func() { use(x, tensor.From([]int{0, 2, 1})) })); err != nil {
				t.Errorf("%s with good indices: %v", name, err)
			}
		}
	})
}

func TestOtherBadValues(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	floats := func(x ...float64) *tensor.Tensor { return tensor.From(x) }
	ints := func(n ...int) *tensor.Tensor { return tensor.From(n) }
	for message, f := range map[string]func(){
		"FloorDiv: integer division by zero":  func() { ints(7, 8).FloorDiv(ints(2, 0)) },
		"Remainder: integer division by zero": func() { ints(7, 8).Remainder(tensor.Full(0)) },
		"fmod.Tensor: integer division":       func() { tensor.Call("fmod.Tensor", ints(7), tensor.From([]bool{false})) },
		"weights that include a NaN":          func() { floats(1, nan).Multinomial(1, true) },
		"weights that include a negative":     func() { floats(2, -1).Multinomial(1, false) },
		"weights that include an infinity":    func() { floats(2, inf).Multinomial(1, true) },
		"row 1, whose weights are all zero":   func() { floats(1, 0, 0, 0).Reshape(2, 2).Multinomial(1, true) },
		"which is no probability":             func() { tensor.Call("bernoulli", floats(0.5, 1.5)) },
		"std holds a negative number":         func() { tensor.Call("normal.Tensor_Tensor", floats(0), floats(-1)) },
		"the mask asks for 2 elements":        func() { tensor.Call("masked_scatter", floats(1, 2), floats(1, 2).Gt(0), floats(5)) },
		"output_size is not the sum":          func() { tensor.Call("repeat_interleave.Tensor", ints(1, 2), tensor.Kw{"output_size": 4}) },
		" 2, which is out of bounds":          func() { tensor.Call("searchsorted.Tensor", floats(1, 2), floats(1), tensor.Kw{"sorter": ints(0, 2)}) },
		"targets holds 5":                     func() { tensor.Call("ctc_loss.IntList", tensor.Zeros(4, 1, 3), ints(1, 5), 4, 2) },
	} {
		inEachMode(t, func(t *testing.T) {
			wantError(t, thenRead(f), sourcetest.File()+":", message)
			want(t, ints(7).Sum().Item(), "7")
		})
	}
}

func TestValuesThatOnlyLookBad(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x := tensor.Arange(3)
		want(t, x.Index(tensor.From([]int{-1, -3})), "s64[2] [2 0]")
		want(t, nn.CrossEntropy(tensor.Zeros(2, 1), tensor.From([]int{0, -100})).Abs().Item(), "0")
		want(t, x.Slice(0, 0, 0).FloorDiv(tensor.Full(0)).Shape(), "[0]")
		want(t, x.FloorDiv(x.Cast(tensor.Float32).Add(1)).Sum().Item(), "0")
		padded := tensor.From([][]int{{1, -100}})
		want(t, tensor.Call("ctc_loss.IntList", tensor.Zeros(1, 1, 3), padded, 1, 1)[0].Abs().Item(), "0")
	})
}

func TestABadValueOverwritesNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, bad := tensor.From([]int{4, 5, 6}), tensor.From([]int{0, 3})
		for _, write := range []func(){
			func() { tensor.Call("floor_divide_.Tensor", x, tensor.From([]int{2, 0, 2})) },
			func() { tensor.Call("index_add_", x, 0, bad, bad.Add(1)) },
			func() { tensor.Call("index_fill_.int_Scalar", x, 0, bad, 9) },
			func() { tensor.Call("scatter_reduce_.two", x, 0, bad, bad, "prod", tensor.Kw{"include_self": false}) },
			func() { tensor.Call("masked_scatter_", x, x.Gt(0), bad) },
		} {
			wantError(t, thenRead(write), sourcetest.File()+":")
			want(t, x, "s64[3] [4 5 6]")
		}
	})
}

func TestDebugModeStopsAtABadValue(t *testing.T) {
	start(t, "mode", "debug")
	x := tensor.Arange(3)
	wantError(t, func() { x.IndexSelect(0, x.Add(1)) }, "element 2 of index is 3, which is out of bounds for size 3")
	wantError(t, func() { x.Remainder(x) }, "integer division by zero", "other  s64[3]  min 0, max 2")
	wantError(t, func() { tensor.Zeros(2).Multinomial(1, true) }, "all zero")
}

func TestACheckWaitsForNothingAndNamesItsLine(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		start(t, "mode", mode)
		x := tensor.From([]int{0, 1, 2})
		wantError(t, func() { x.FloorDiv(0) }, "integer division by zero")
		tpu.Synchronize()
		live, bad := profiler.HBMAfterGC().LiveBytes, tensor.From([]int{3})
		line := nextLine()
		x.IndexSelect(0, bad).Free()
		bad.Free()
		for range 500 {
			x.IndexSelect(0, x).Free()
		}
		if err := fmt.Sprint(dispatch.Current().EndCell()); !strings.HasPrefix(err, line) {
			t.Errorf("%s: the cell ended with %s", mode, err)
		}
		dispatch.Current().BeginCell("next")
		if err := tensor.Try(tpu.Synchronize); err != nil || profiler.HBMAfterGC().LiveBytes != live {
			t.Errorf("%s: the next cell has %v, and %d bytes", mode, err, profiler.HBMAfterGC().LiveBytes)
		}
		x.Free()
	}
}

func TestACompiledFunctionChecksEachCall(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		table, line := tensor.Arange(3), ""
		f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
			line = nextLine()
			table.IndexSelect(0, in[0]) // though nothing uses it
			return []*tensor.Tensor{in[0].Sum()}
		})
		for _, index := range []int{1, 2, 3, 0, 4} {
			err := tensor.Try(func() { f.Call(tensor.From([]int{index}))[0].Item() })
			if strings.HasPrefix(fmt.Sprint(err), line) != (index >= 3) {
				t.Errorf("index %d gave %v", index, err)
			}
		}
	})
}

func TestAGoroutineHearsOfItsOwnBadValue(t *testing.T) {
	start(t)
	x := tensor.Arange(3)
	y := x.IndexSelect(0, x.Add(1))
	var other sync.WaitGroup
	other.Go(func() { wantError(t, func() { x.Sum().Item() }, "out of bounds") })
	other.Wait()
	wantError(t, func() { y.Sum().Item() }, "out of bounds")
}

func TestACheckOutlastsALaunchThatFails(t *testing.T) {
	for name, fail := range map[string]func(){
		"memory": func() { wantError(t, func() { tensor.Randn(1024, 1024).Float32s() }, "out of HBM") },
		"interrupt": func() {
			dispatch.Current().Interrupt()
			dispatch.Current().BeginCell("next")
		},
	} {
		t.Run(name, func(t *testing.T) {
			start(t, "mode", "fuse", "capacity", "1MiB")
			x := tensor.Arange(3)
			y := x.IndexSelect(0, x.Add(1))
			fail()
			want(t, x.Sum().Item(), "3")
			wantError(t, func() { y.Sum().Item() }, "out of bounds")
		})
	}
}

func TestACheckedWriteThatWasFusedAwayCanBeReadLater(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, index := tensor.Zeros(3), tensor.From([]int{2, 0})
		tensor.Call("index_copy_", x, 0, index, tensor.From([]float32{5, 7}))[0].Free()
		doubled := x.Mul(2)
		x.Free()
		want(t, index.Sum().Item(), "2")
		want(t, doubled.Float32s(), "[14 0 10]")
	})
}

func TestACompiledFunctionChecksItsWritesAtEachCall(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		counts := tensor.Zeros(3)
		f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
			return tensor.Call("index_add_", counts, 0, in[0], tensor.Ones(1))
		})
		for _, index := range []int{1, 2, 1, 3, 0, 5, 1} {
			err := tensor.Try(func() { f.Call(tensor.From([]int{index}))[0].Float32s() })
			if strings.Contains(fmt.Sprint(err), "out of bounds") != (index >= 3) {
				t.Errorf("index %d gave %v", index, err)
			}
		}
		want(t, counts.Float32s(), "[1 3 1]")
	})
}
