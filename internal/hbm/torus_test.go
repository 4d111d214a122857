package hbm

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/ir"
)

func chipNamed(name string) Chip {
	return Chips[slices.IndexFunc(Chips, func(c Chip) bool { return c.Name == name })]
}

// The shapes are the topologies of Cloud TPU's manual.
func TestSlices(t *testing.T) {
	for chip, shapes := range map[string]map[int]string{
		"v6e": {1: "[1 1]", 4: "[2 2]", 8: "[2 4]", 16: "[4 4]", 32: "[4 8]", 256: "[16 16]"},
		"v5p": {4: "[2 2 1]", 8: "[2 2 2]", 16: "[2 2 4]", 64: "[4 4 4]", 128: "[4 4 8]", 512: "[8 8 8]"},
		"v7x": {8: "[2 2 1]", 128: "[4 4 4]"},
	} {
		for devices, want := range shapes {
			if got := fmt.Sprint(chipNamed(chip).Slice(devices).Dims); got != want {
				t.Errorf("%d devices of %s are %s, not %s", devices, chip, got, want)
			}
		}
	}
}

func TestNeighboursAreAsNearAsAMeshSays(t *testing.T) {
	for _, c := range []struct {
		chip        string
		sizes, hops []int
	}{
		{"v6e", []int{16}, []int{1}}, {"v6e", []int{4, 2}, []int{1, 1}}, {"v6e", []int{3}, []int{1}}, {"v6e", []int{2, 8}, []int{2, 1}},
		{"v5p", []int{16, 4}, []int{1, 1}}, {"v5p", []int{4, 8, 4}, []int{1, 1, 1}}, {"v7x", []int{64, 2}, []int{1, 0}}, {"v7x", []int{16, 8}, []int{1, 1}},
	} {
		var axes []ir.Axis
		for _, n := range c.sizes {
			axes = append(axes, ir.Axis{Size: n})
		}
		torus := chipNamed(c.chip).Slice(ir.Count(c.sizes))
		m, hops := torus.Lay(axes), make([]int, len(axes))
		if !slices.Equal(slices.Sorted(slices.Values(m.Devices)), ir.Others(len(m.Devices), nil)) {
			t.Errorf("%v has the devices %v", c, m.Devices)
		}
		for position, device := range m.Devices {
			for a := range axes {
				next := m.Coordinates(position)
				next[a]++
				if next[a] == c.sizes[a] {
					continue
				}
				_, here := torus.Place(device)
				_, there := torus.Place(m.Devices[m.Position(next)])
				apart := 0
				for d := range here {
					apart += max(here[d]-there[d], there[d]-here[d])
				}
				hops[a] = max(hops[a], apart)
			}
		}
		for a, axis := range m.Axes {
			if hops[a] != c.hops[a] || axis.Hops != hops[a] {
				t.Errorf("%v: along axis %d neighbours are %d apart, and it says %d", c, a, hops[a], axis.Hops)
			}
		}
	}
}

// On a ring an all-gather takes its bytes over the two-way bandwidth, less the share that a device has, and an all-reduce twice that.
func TestLinkTime(t *testing.T) {
	chip := chipNamed("v5p")
	ring := chip.Slice(64).Lay([]ir.Axis{{Size: 16}, {Size: 4}}).Axes[1]
	for _, c := range []struct {
		kind    string
		bytes   int64
		seconds float64
	}{{"all-gather", 240e6, 1e-3}, {"all-reduce", 240e6, 2e-3}, {"all-gather", 8, 2e-6}} {
		if got := chip.LinkSeconds(&ir.Collective{Kind: c.kind, Axis: ring, Bytes: c.bytes}); got != c.seconds {
			t.Errorf("%v takes %v s", c, got)
		}
	}
}
