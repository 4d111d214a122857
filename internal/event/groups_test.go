package event

import (
	"fmt"
	"testing"
)

func TestAFamilyHidesOnlyWholeIndices(t *testing.T) {
	for path, want := range map[string]string{
		"":                       "",
		"net.12.linear1.weight":  "net.*.linear1.weight",
		"0.1":                    "*.*",
		"opt.state.3.exp_avg_sq": "opt.state.*.exp_avg_sq",
		"byName.7b..x":           "byName.7b..x",
	} {
		if got := Family(path); got != want {
			t.Errorf("%q gives %q, want %q", path, got, want)
		}
	}
}

func TestAPatternKeepsTheIndicesThatAgree(t *testing.T) {
	pattern := "net.0.mlp.2.weight"
	for _, path := range []string{"net.1.mlp.2.weight", "net.0.mlp.2.weight"} {
		pattern = Pattern(pattern, path)
	}
	if pattern != "net.*.mlp.2.weight" {
		t.Error(pattern)
	}
}

func TestGroupsKeepTheOrderOfTheirFirstItems(t *testing.T) {
	if got := fmt.Sprint(GroupBy([]string{"b.0", "a.0", "b.1", "c"}, Family)); got != "[[b.0 b.1] [a.0] [c]]" {
		t.Error(got)
	}
}
