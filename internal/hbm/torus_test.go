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

// The names and shapes are those of Cloud TPU's manual, and of xpk's table of accelerator types.
func TestOffers(t *testing.T) {
	for name, want := range map[string]string{
		"v6e-1": "v6e-1 [1 1] 1", "V6E-8": "v6e-8 [2 4] 8", "v5litepod-128": "v5e-128 [8 16] 128", "v4-8": "v4-8 [2 2 1] 4",
		"v4-1536": "v4-1536 [8 8 12] 768", "v5p-64": "v5p-64 [2 4 4] 32", "v5p-1152": "v5p-1152 [4 12 12] 576",
		"v5p-12288": "v5p-12288 [16 16 24] 6144", "tpu7x-8": "tpu7x-8 [2 2 1] 8", "v7x-512": "tpu7x-512 [4 8 8] 512",
	} {
		offer, err := ParseOffer(name)
		if got := fmt.Sprint(offer.Name, " ", offer.Torus.Dims, offer.Torus.Devices()); err != nil || got != want {
			t.Errorf("%s is %s, %v", name, got, err)
		}
	}
	for _, bad := range []string{"", "v6e", "v6e-", "v6e-0", "v6e-2", "v6e-12", "v6e-512", "v6e--8", "v5p-4", "v5p-9", "v5p-96", "tpu7x-9", "v3-8", "v9-8"} {
		if offer, err := ParseOffer(bad); err == nil {
			t.Errorf("%q is %s", bad, offer.Name)
		}
	}
	for chip, want := range map[string]string{"v6e": "8 v6e-1 v6e-256", "v5p": "12 v5p-8 v5p-12288"} {
		offers := chipNamed(chip).Offers()
		if got := fmt.Sprint(len(offers), " ", offers[0].Name, " ", offers[len(offers)-1].Name); got != want {
			t.Errorf("the offers of %s are %s", chip, got)
		}
	}
}

func TestTheCoresOfAChipShareItsLinksUnlessTheyAreInOneGroup(t *testing.T) {
	torus := chipNamed("v7x").Slice(8)
	apart, together := torus.Lay([]ir.Axis{{Size: 4}, {Size: 2}}).Axes[0], torus.Lay([]ir.Axis{{Size: 8}}).Axes[0]
	if apart.Lanes != 1 || together.Lanes != 2 {
		t.Errorf("a device has %v links' bandwidth, and %v in one group", apart.Lanes, together.Lanes)
	}
}

func TestTheFirstAxesCrossSlices(t *testing.T) {
	chip := chipNamed("v6e")
	m := chip.Slices(32, 4).Lay([]ir.Axis{{Size: 2}, {Size: 8}, {Size: 2}})
	if got := []int{m.Axes[0].Slices, m.Axes[1].Slices, m.Axes[2].Slices}; !slices.Equal(got, []int{2, 2, 0}) {
		t.Errorf("the axes cross %v slices", got)
	}
	for position, device := range m.Devices {
		if device/8 != position/8 || slices.Index(m.Devices, device) != position {
			t.Fatalf("the devices are %v", m.Devices)
		}
	}
	// Four devices in each slice gather 3/4 over one link, and each has half of a quarter to fetch over the network.
	_, got := chip.LinkTime(&ir.Collective{Kind: "all-gather", Axis: m.Axes[1], Bytes: 8e9})
	if want := 1e9/chip.Network + 6e9/chip.Link; got != want {
		t.Errorf("a gather takes %v s, not %v", got, want)
	}
}
