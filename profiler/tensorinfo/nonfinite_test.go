package tensorinfo_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler/tensorinfo"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// brief gives each finding's index, and the kind and op of its origin.
func brief(found ...tensorinfo.Finding) string {
	var all []string
	for _, f := range found {
		all = append(all, fmt.Sprint(f.Index, " ", f.Origin.Kind, " ", f.Origin.Op))
	}
	return strings.Join(all, "; ")
}

func TestNaNsAreFoundInTheOrderOfAView(t *testing.T) {
	freshRuntime(t, "strict")
	x := tensor.From([][]float64{{1, -1, 1}, {math.NaN(), 0, -2}}).Log().T()
	r := lookAt(t, x, tensorinfo.Look{Bins: 4})
	if got, want := brief(r.NaNs...)+" | "+brief(r.Infinities...), "[0 1] data transfer; [1 0] computed log | [1 1] computed log"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	var after []int
	for _, want := range []string{"[0 1] data transfer", "[1 0] computed log", "[2 1] computed log", "[0 1] data transfer"} {
		found := lookAt(t, x, tensorinfo.Look{Search: &tensorinfo.Search{After: after}}).Found
		if brief(*found) != want {
			t.Errorf("after %v comes %s, and not %s", after, brief(*found), want)
		}
		after = found.Index
	}
	if _, err := tensorinfo.Read(context.Background(), "x", tensorinfo.Look{Search: &tensorinfo.Search{After: []int{1}}}); err == nil {
		t.Error("an index that is too short is taken")
	}
	if found := lookAt(t, tensor.Ones(3), tensorinfo.Look{Search: &tensorinfo.Search{}}).Found; found != nil {
		t.Errorf("among ones it finds %+v", found)
	}
}

func TestNaNsOfUnusualTensors(t *testing.T) {
	freshRuntime(t, "strict")
	roots := tensor.From([]float64{4, -4}).Sqrt()
	for want, x := range map[string]*tensor.Tensor{
		"[] computed sqrt":             roots.Sum(),
		"[0 0 1] computed sqrt":        roots.Expand(1e6, 1e6, 2),
		"[1] computed sqrt":            tensor.Call("complex", tensor.Ones(2), roots)[0],
		"[0 1] computed sqrt":          roots.To("cpu").Add(1).To("tpu").Reshape(1, 2),
		"[0] literal full":             tensor.Full(math.NaN(), 3).Add(1),
		"[1] computed to.dtype":        tensor.From([]float64{1, 1000}).Cast(tensor.Float8E4M3FN),
		"[1] computed sum.dim_IntList": tensor.From([][]float64{{1, 2}, {math.Inf(1), math.Inf(-1)}}).Sum(1),
	} {
		if got := brief(lookAt(t, x, tensorinfo.Look{Bins: 4}).NaNs...); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
