package selfcheck

import (
	"math"
	"testing"
)

func TestEachResultIsJudgedOnItsOwnScale(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	want := [][]float64{{1e6, nan, inf}, {-2, 1}}
	if d, err := difference(want, [][]float64{{1e6, nan, inf}, {-2, 1.5}}); d != 0.25 || err != nil {
		t.Errorf("got %v, %v", d, err)
	}
	for _, first := range [][]float64{{1e6, 0, inf}, {nan, nan, inf}, {1e6, nan, -inf}, {1e6, nan}} {
		if _, err := difference(want, [][]float64{first, {-2, 1}}); err == nil {
			t.Errorf("%v passes for %v", first, want[0])
		}
	}
}

func TestATimeMustBeOneThatTheChipCouldTake(t *testing.T) {
	for measured, passes := range map[float64]bool{0.5: false, 1: true, 3: true, 4: false} {
		if problem := judgeTime(measured, 1, 1.1); (problem == "") != passes {
			t.Errorf("%v s: %q", measured, problem)
		}
	}
}
