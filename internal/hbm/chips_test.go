package hbm

import (
	"slices"
	"testing"
)

func TestTopologiesHaveLibtpusNames(t *testing.T) {
	for given, want := range map[string]string{"v5e:2x4": "v5e:2x4", "v5p:2x2x1": "v5:2x2x1", "TPU7x:4x4x4": "tpu7x:4x4x4", "v7x:1x1x1": "tpu7x:1x1x1"} {
		if chip, torus, err := ParseTopology(given); err != nil || chip.TopologyName(torus) != want {
			t.Errorf("%s gives %s, %v", given, chip.TopologyName(torus), err)
		}
	}
	for _, c := range slices.Concat(Chips, OtherChips) {
		if chip, torus, err := ParseTopology(c.TopologyName(c.Slice(16))); err != nil || chip != c || torus.Devices() != 16 {
			t.Errorf("%s comes back as %s with %v, %v", c.Name, chip.Name, torus, err)
		}
	}
	for _, bad := range []string{"", "v5e", "v5e:", "v9:2x2", "v5e:2x2x2", "v4:2x2", "v5e:0x2", "v5e:2x-2", "v5e:2x2x", "v5e:4294967296x4294967296"} {
		if _, _, err := ParseTopology(bad); err == nil {
			t.Errorf("%q is a topology", bad)
		}
	}
}
