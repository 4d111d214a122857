package hbm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Offer is a slice that Cloud TPU rents out.
type Offer struct {
	// Name is its accelerator type, such as v6e-8. The number counts cores, of which a chip of v4, v5p or v7x has two.
	Name  string
	Chip  Chip
	Torus Torus
}

// offerPrefixes has the other names that accelerator types give to chips.
var offerPrefixes = map[string]string{"v5litepod": "v5e", "tpu7x": "v7x"}

// coresPerDevice is what a device counts for in the name of an Offer.
func (c Chip) coresPerDevice() int {
	if c.Megacore {
		return 2
	}
	return 1
}

// OfferOf returns the slice of so many devices, if there is one. A flat slice has 1 chip, or a power of two
// from 4. A solid one has a power of two from 4, or any number of whole cubes. Only those of Chips are known.
func (c Chip) OfferOf(devices int) (Offer, bool) {
	if devices < 1 || c.mostChips == 0 || devices%c.Devices != 0 {
		return Offer{}, false
	}
	chips := devices / c.Devices
	isPowerOfTwo := chips >= 4 && chips&(chips-1) == 0
	isCubes := c.Dimensions == 3 && chips%cubeChips == 0
	isSingle := chips == 1 && c.Dimensions == 2
	if chips > c.mostChips || !isPowerOfTwo && !isCubes && !isSingle {
		return Offer{}, false
	}
	prefix := c.Name
	if prefix == "v7x" {
		prefix = "tpu7x"
	}
	return Offer{Name: fmt.Sprint(prefix, "-", devices*c.coresPerDevice()), Chip: c, Torus: c.Slice(devices)}, true
}

// Offers lists the usual slices, smallest first: each power of two, and the largest.
func (c Chip) Offers() (offers []Offer) {
	for chips := 1; chips < 2*c.mostChips; chips *= 2 {
		if offer, ok := c.OfferOf(min(chips, c.mostChips) * c.Devices); ok {
			offers = append(offers, offer)
		}
	}
	return offers
}

// ParseOffer finds a slice by its name.
func ParseOffer(name string) (Offer, error) {
	prefix, number, _ := strings.Cut(strings.ToLower(name), "-")
	if own, renamed := offerPrefixes[prefix]; renamed {
		prefix = own
	}
	chip := Named(prefix)
	if !slices.Contains(Chips, chip) {
		return Offer{}, fmt.Errorf("%.40q is not a slice that is known; those are of v4, v5e, v5p, v6e and tpu7x, and have names such as v6e-8", name)
	}
	if cores, err := strconv.Atoi(number); err == nil && cores%chip.coresPerDevice() == 0 {
		if offer, ok := chip.OfferOf(cores / chip.coresPerDevice()); ok {
			return offer, nil
		}
	}
	var names []string
	for _, offer := range chip.Offers() {
		names = append(names, offer.Name)
	}
	return Offer{}, fmt.Errorf("%.40q is not on offer; choose from %s", name, strings.Join(names, ", "))
}
