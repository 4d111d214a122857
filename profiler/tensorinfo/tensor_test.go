package tensorinfo_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// freshRuntime starts one that writes no cache folder.
func freshRuntime(t testing.TB, mode string) {
	t.Setenv("GOTPU_CACHE_SHARED", "off")
	t.Setenv("GOTPU_CACHE_REMOTE", "off")
	if _, err := dispatch.Start(dispatch.Options{Settings: map[string]string{"mode": mode}}); err != nil {
		t.Fatal(err)
	}
	dispatch.Current().BeginCell(t.Name())
}

// list makes x the tensor of a variable, for as long as the test lasts.
func list(t testing.TB, name string, x *tensor.Tensor) {
	inspect.Catalogue(name, inspect.Listed((*dispatch.Handle)(x), name))
	t.Cleanup(func() { inspect.Catalogue(name); runtime.KeepAlive(x) })
}

func lookAt(t testing.TB, x *tensor.Tensor, look tensorinfo.Look) tensorinfo.Detail {
	t.Helper()
	list(t, "x", x)
	r, err := tensorinfo.Read(context.Background(), "x", look)
	if _, failed := json.Marshal(r); err != nil || failed != nil {
		t.Fatal(err, failed)
	}
	return r
}

func TestStatistics(t *testing.T) {
	freshRuntime(t, "strict")
	nan, inf := math.NaN(), math.Inf(1)
	histogram := func(low, high float64, counts ...int64) tensorinfo.Histogram {
		return tensorinfo.Histogram{Low: low, High: high, Counts: append([]int64{}, counts...)}
	}
	for name, c := range map[string]struct {
		x    *tensor.Tensor
		want tensorinfo.Statistics
	}{
		"what is not finite": {tensor.From([]float64{0, 4, 8, nan, inf, -inf, inf}), tensorinfo.Statistics{
			Count: 7, Finite: 3, NaN: 1, PositiveInf: 2, NegativeInf: 1, Zeros: 1, Max: 8, Mean: 4, Std: 4, Histogram: histogram(0, 8, 1, 0, 1, 1)}},
		"integers": {tensor.From([]int{1, 2, 3}), tensorinfo.Statistics{
			Count: 3, Finite: 3, Min: 1, Max: 3, Mean: 2, Std: 1, Histogram: histogram(0.5, 3.5, 1, 1, 1)}},
		"the largest doubles": {tensor.FromAs(tensor.Float64, []float64{-0x1p1023, 0, 0x1p1023}), tensorinfo.Statistics{
			Count: 3, Finite: 3, Zeros: 1, Min: -0x1p1023, Max: 0x1p1023, Std: 0x1p1023, Histogram: histogram(-0x1p1023, 0x1p1023, 1, 0, 1, 1)}},
		"magnitudes": {tensor.From([]complex64{3 + 4i}), tensorinfo.Statistics{Count: 1, Finite: 1, Min: 5, Max: 5, Mean: 5, Histogram: histogram(5, 5, 1)}},
		"a trillion repeats": {tensor.Ones(1).Expand(1e6, 1e6), tensorinfo.Statistics{
			Count: 1e12, Finite: 1e12, Min: 1, Max: 1, Mean: 1, Histogram: histogram(1, 1, 1e12)}},
		"nothing": {tensor.Zeros(0, 3), tensorinfo.Statistics{Histogram: histogram(0, 0)}},
	} {
		if got := lookAt(t, c.x, tensorinfo.Look{Bins: 4, Window: &tensorinfo.Window{}}).Statistics; !reflect.DeepEqual(*got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, *got, c.want)
		}
	}
}

func TestStatisticsOfAViewAreThoseOfTheOps(t *testing.T) {
	freshRuntime(t, "strict")
	x := tensor.Call("slice.Tensor", tensor.Randn(40, 50, 30).Cast(tensor.Float64).Add(1000).Permute(2, 0, 1), 2, 3, 47, 2)[0]
	s := lookAt(t, x, tensorinfo.Look{Bins: 16}).Statistics
	for i, want := range []*tensor.Tensor{x.Min(), x.Max(), x.Mean(), x.Std()} {
		if got := []float64{s.Min, s.Max, s.Mean, s.Std}[i]; math.Abs(got-want.Item()) > 1e-9 {
			t.Errorf("statistic %d is %v, want %v", i, got, want.Item())
		}
	}
	if want := tensor.Call("histc", x, 16)[0].Int64s(); !slices.Equal(s.Histogram.Counts, want) {
		t.Errorf("the histogram is %v, want %v", s.Histogram.Counts, want)
	}
}

func TestAViewThatOverlapsItselfIsSampled(t *testing.T) {
	freshRuntime(t, "strict")
	x := tensor.Call("as_strided", tensor.Ones(400_000), []int{200_000, 200_000}, []int{1, 1})[0]
	r := lookAt(t, x, tensorinfo.Look{Bins: 1, Window: &tensorinfo.Window{}})
	if !r.Statistics.Sampled || !r.Slice.Sampled || r.Statistics.Mean != 1 || math.Abs(r.Slice.Min-1) > 1e-9 {
		t.Errorf("got %+v, and a heat map from %v", r.Statistics, r.Slice.Min)
	}
}

func TestSlices(t *testing.T) {
	freshRuntime(t, "strict")
	cube := tensor.Arange(24).Reshape(2, 3, 4)
	for _, c := range []struct {
		x      *tensor.Tensor
		window tensorinfo.Window
		want   string
	}{
		{cube, tensorinfo.Window{Index: []int{1, 1, 2}}, "2×2 [18 19 22 23] [18 19 22 23]"},
		{cube, tensorinfo.Window{Axes: []int{2, 0}, Index: []int{0, 1, 0}, Rows: 2}, "2×2 [4 16 5 17] [4 16 5 17]"},
		{cube, tensorinfo.Window{MaxRows: 2, MaxColumns: 2}, "2×2 [2.5 4.5 8.5 10.5] []"},
		{tensor.From([]float64{1, 3, math.NaN(), 2, math.Inf(-1)}), tensorinfo.Window{MaxColumns: 3}, "1×3 [2 NaN -Inf] []"},
		{tensor.From([]int{1<<60 + 1}), tensorinfo.Window{}, "1×1 [1.152921504606847e+18] [1152921504606846977]"},
		{tensor.Full(0.1), tensorinfo.Window{}, "1×1 [0.10000000149011612] [0.1]"},
	} {
		s := lookAt(t, c.x, tensorinfo.Look{Window: &c.window}).Slice
		if got := fmt.Sprintf("%d×%d %v %v", s.Rows, s.Columns, s.Values, s.Text); got != c.want {
			t.Errorf("%+v gives %s, want %s", c.window, got, c.want)
		}
	}
	list(t, "cube", cube)
	for want, window := range map[string]tensorinfo.Window{
		"different dimensions": {Axes: []int{1, 1}}, "one entry for each": {Index: []int{0}}, "out of bounds": {Index: []int{2, 0, 0}}, "at most 1,024": {MaxRows: 5000},
	} {
		if _, err := tensorinfo.Read(context.Background(), "cube", tensorinfo.Look{Window: &window}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want an error with %q", window, err, want)
		}
	}
}

func TestAPendingTensorIsNotRun(t *testing.T) {
	freshRuntime(t, "fuse")
	x := tensor.Ones(4).Add(1)
	if r := lookAt(t, x, tensorinfo.Look{Bins: 1}); r.State != "pending" || r.Statistics != nil || r.Unavailable == "" || profiler.GraphAfterCompiles().Launches != 0 {
		t.Errorf("got %+v, after %d launches", r, profiler.GraphAfterCompiles().Launches)
	}
	x.Float64s()
	if r := lookAt(t, x, tensorinfo.Look{Bins: 1}); r.State != "ready" || r.Statistics.Mean != 2 {
		t.Errorf("once it is read: %+v", r)
	}
}

func TestATensorRunsAndThenIsReady(t *testing.T) {
	freshRuntime(t, "strict")
	a, huge := tensor.Ones(500, 500), tensor.Ones(1).Expand(2000, 1e4)
	list(t, "done", a)
	dispatch.Synchronize()
	list(t, "product", huge.MatMul(huge.T()))
	states := func() string { all := profiler.TensorsNow().Tensors; return all[0].State + " " + all[1].State }
	running := states()
	dispatch.Current().Interrupt()
	if got := running + ", " + states(); got != "ready running, ready pending" {
		t.Errorf("before and after an interrupt: %s", got)
	}
	if r, err := tensorinfo.Read(context.Background(), "done", tensorinfo.Look{Bins: 1}); err != nil || r.Statistics.Mean != 1 {
		t.Errorf("after an interrupt: %+v, %v", r, err)
	}
	dispatch.Current().BeginCell("next")
	if r := lookAt(t, a.MatMul(a), tensorinfo.Look{Bins: 1}); r.State != "ready" || r.Statistics.Min != 500 {
		t.Errorf("it is not waited for: %+v", r)
	}
}

func BenchmarkStatistics(b *testing.B) {
	freshRuntime(b, "strict")
	x := tensor.Randn(4096, 4096)
	dispatch.Synchronize()
	b.SetBytes(4096 * 4096 * 4)
	for b.Loop() {
		lookAt(b, x, tensorinfo.Look{Bins: 32})
	}
}
