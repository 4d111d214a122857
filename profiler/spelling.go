package profiler

// This file spells the table cells and phrases that several reports' documents share.

import (
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
)

func countText(n int) string { return units.Count(n, "") }

// ShortKey returns enough of an executable's key to tell it by.
func ShortKey(key string) string { return key[:min(len(key), 8)] }

// inModule adds a module's path to some text, if there is one.
func inModule(text, path string) string {
	if path == "" {
		return text
	}
	return text + " in " + path
}

// paddingShare is the percentage of a buffer that holds no element.
func paddingShare(padded, unpadded int64) string {
	return fmt.Sprintf("%d%%", int(100*float64(padded-unpadded)/float64(max(padded, 1))))
}

// clipped puts text on one line of at most some width.
func clipped(text string, width int) string {
	return termtext.Cut(termtext.Inert(strings.Join(strings.Fields(text), " ")), width)
}

// joinSizes spells a list of sizes, as "2×4".
func joinSizes(sizes []int, separator string) string {
	texts := make([]string, len(sizes))
	for i, n := range sizes {
		texts[i] = fmt.Sprint(n)
	}
	return strings.Join(texts, separator)
}

// Where says what runs the kernels, in words that can follow "on".
func (g Gauges) Where() string {
	switch {
	case g.Unopened:
		return fmt.Sprintf("the %s backend (whose device opens at the first op)", g.Backend)
	case g.Platform != "" && g.ShapesOnly:
		return fmt.Sprintf("the %s backend (compiling for the %s, with shapes and no values)", g.Backend, g.DeviceKind)
	case g.Platform != "":
		return fmt.Sprintf("the %s backend (platform %s, device %s)", g.Backend, g.Platform, g.DeviceKind)
	case g.ShapesOnly:
		return fmt.Sprintf("the %s backend (a modelled TPU %s, with shapes and no values)", g.Backend, g.Chip)
	}
	return "an emulated TPU " + g.Chip
}
