package tensorinfo_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func pin(t *testing.T, x *tensor.Tensor) error {
	list(t, "w", x)
	_, err := tensorinfo.PinTensor(context.Background(), "w", false)
	return err
}

var minusPin = tensorinfo.Look{Bins: 4, Window: &tensorinfo.Window{}, MinusPin: true}

func TestATensorLessItsEarlierSelf(t *testing.T) {
	freshRuntime(t, "strict")
	nan, inf := math.NaN(), math.Inf(1)
	w := tensor.From([][]float64{{3, 4, nan}, {inf, 0, 5}})
	before := profiler.HBMAfterGC().LiveBytes
	if err := pin(t, w); err != nil || profiler.HBMAfterGC().LiveBytes != before {
		t.Fatal("it takes HBM, or", err)
	}
	w.AddInPlace(tensor.From([][]float64{{0, 1, 1}, {1, -2, nan}}))
	r := lookAt(t, w, minusPin)
	d := r.Difference
	got := fmt.Sprintf("%v %d %d %v %v %.6f %.6f %d %d", r.Slice.Text, d.Changed, d.NonFinite, d.MaxAbs, d.MaxIndex, d.RMS, d.Relative, d.From.Moment.Writes, r.Moment.Writes)
	// Over the five finite differences, the squares add up to 5, and those of the pinned values to 25.
	if want := "[0 1 0 0 -2 NaN] 3 1 2 [1 1] 1.000000 0.447214 0 1"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAViewOfAnotherDTypeLessAPinnedView(t *testing.T) {
	freshRuntime(t, "strict")
	a, b := tensor.Randn(90, 200).T().Narrow(0, 3, 150), tensor.Randn(90, 150).Cast(tensor.BFloat16).T()
	if err := pin(t, a); err != nil {
		t.Fatal(err)
	}
	want := b.Cast(tensor.Float64).Sub(a.Cast(tensor.Float64))
	r := lookAt(t, b, minusPin)
	largest := want.Abs().Max().Item()
	if d := r.Difference; float64(d.MaxAbs) != largest || math.Abs(float64(d.RMS)-want.Square().Mean().Sqrt().Item()) > 1e-9 || math.Abs(r.Statistics.Mean-want.Mean().Item()) > 1e-9 {
		t.Errorf("got %+v and %+v", d, r.Statistics)
	}
	if got := max(-r.Slice.Min, r.Slice.Max); got != largest {
		t.Errorf("the map's blocks reach %v, and hide the difference of %v", got, largest)
	}
}

func TestWhatCannotBePinnedOrCompared(t *testing.T) {
	freshRuntime(t, "fuse")
	wantError := func(err error, text string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
	compare := func(x *tensor.Tensor) error {
		list(t, "x", x)
		_, err := tensorinfo.Read(context.Background(), "x", minusPin)
		return err
	}
	x := tensor.From([][]float64{{1, 2, 3}})
	wantError(compare(x), "no tensor is pinned")
	if err := pin(t, x); err != nil {
		t.Fatal(err)
	}
	wantError(pin(t, x.Add(1)), "w cannot be pinned: the tensor is pending")
	wantError(pin(t, x.Expand(1<<25, 3)), "w has 384 MiB, and a pin holds at most 256 MiB")
	wantError(compare(x.T()), "f32[3,1] cannot be compared with the pinned w, which is f32[1,3]: the shapes differ")
	wantError(compare(tensor.From([][]complex64{{1, 2, 3}})), "only one is complex")
	tensorinfo.Unpin()
	if p := tensorinfo.Pinned(); p != nil {
		t.Errorf("%+v is still pinned", p)
	}
}
