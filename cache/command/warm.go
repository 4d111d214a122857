package command

import (
	"errors"
	"fmt"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/units"
)

// Warmed reports what a session leaves in the folders for the next one. Its JSON names are offered to users.
type Warmed struct {
	Executables int          `json:"executables"`
	Compiles    int          `json:"compiles"`
	Tiers       []WarmedTier `json:"tiers"`
}

// WarmedTier is a folder, and how many of a session's executables it holds.
type WarmedTier struct {
	cache.TierReport
	Entries int `json:"entries"`
}

// Warm makes both folders hold the executables that a session's cache has in memory.
// It returns an error as well as the report if a folder that is on lacks some.
func Warm(b cache.Browser) (Warmed, error) {
	spread := b.Spread()
	report := Warmed{Executables: spread.Entries, Compiles: spread.Compiles}
	var failures error
	for _, tier := range FolderTiers() {
		folder := WarmedTier{TierReport: spread.Tiers[tier].Report(tier), Entries: spread.Held[tier]}
		report.Tiers = append(report.Tiers, folder)
		if !folder.On || folder.Entries == spread.Entries {
			continue
		}
		why := folder.Problem
		if why == "" {
			why = "they do not fit in its limit of " + units.Bytes(folder.LimitBytes)
		}
		failures = errors.Join(failures, fmt.Errorf("the %v tier holds only %d of %s: %s", tier, folder.Entries, units.Count(spread.Entries, "executable"), why))
	}
	return report, failures
}
