package command

import (
	"time"

	"github.com/gotpu/gotpu/cache"
)

// Listing is the result of a Request. Its JSON names are offered to users.
type Listing struct {
	Command string `json:"command"`
	// Tiers are those that the command covers, as it leaves them.
	Tiers []StoredTier `json:"tiers"`
	// Entries are those that were listed, shown or removed, or that failed to verify.
	Entries []StoredEntry `json:"entries"`
}

// StoredTier is a tier, and what it holds.
type StoredTier struct {
	cache.TierReport
	Entries int `json:"entries"`
	// Bytes is what counts against the limit: in a folder, whole blocks.
	Bytes int64 `json:"bytes"`
}

// StoredEntry is one tier's copy of an executable.
type StoredEntry struct {
	Key   string `json:"key"`
	Tier  string `json:"tier"`
	Path  string `json:"path"` // empty in memory
	Bytes int64  `json:"bytes"`
	// Hits counts the look-ups that this copy answered: in a folder, for all processes.
	Hits     int       `json:"hits"`
	LastUsed time.Time `json:"last_used,omitzero"` // absent in memory
	// State is "ok", "damaged", or "foreign" for another version of gotpu's.
	State   string `json:"state"`
	Problem string `json:"problem"` // what the damage is
	cache.Description
}

// report takes the tiers' totals from held, and lists the items.
func (r Request) report(held cache.Listing, items []cache.Item) *Listing {
	listing := &Listing{Command: string(r.Action), Entries: make([]StoredEntry, len(items))}
	for _, tier := range r.Tiers {
		stored := StoredTier{TierReport: held.Tiers[tier].Report(tier)}
		for _, item := range held.Items {
			if item.Tier == tier {
				stored.Entries++
				stored.Bytes += item.Footprint()
			}
		}
		listing.Tiers = append(listing.Tiers, stored)
	}
	for i, item := range items {
		listing.Entries[i] = StoredEntry{
			Key:         item.ID,
			Tier:        item.Tier.String(),
			Path:        item.Path,
			Bytes:       item.Bytes,
			Hits:        item.Hits,
			LastUsed:    item.Used,
			State:       stateOf(item),
			Problem:     item.Damage,
			Description: item.Meta.Describe(item.Hits),
		}
	}
	return listing
}

func stateOf(item cache.Item) string {
	switch {
	case item.Foreign:
		return "foreign"
	case item.Damage != "":
		return "damaged"
	default:
		return "ok"
	}
}
