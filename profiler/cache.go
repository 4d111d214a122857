package profiler

import (
	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
)

// Cache reports the compile cache since the session began.
type Cache struct {
	Backend  string `json:"backend"`
	Compiles int    `json:"compiles"`
	Hits     Hits   `json:"hits"`
	// SavedSeconds is the sum of the compile times of all hits.
	SavedSeconds float64            `json:"saved_seconds"`
	Tiers        []cache.TierReport `json:"tiers"`
	// Entries lists what is in the memory tier, most recently used first.
	Entries []Entry `json:"entries"`
	// Misses explains the latest 256 compiles, newest first.
	Misses []Miss `json:"misses"`
}

// Hits counts the look-ups that each tier answered.
type Hits struct {
	Memory int `json:"memory"`
	Shared int `json:"shared"`
	Remote int `json:"remote"`
}

// Entry is one executable in the cache.
type Entry struct {
	Key string `json:"key"`
	// Origin is "compiled", or the tier that this session loaded it from.
	Origin  string `json:"origin"`
	Hits    int    `json:"hits"`
	Bytes   int    `json:"bytes"`
	Kernels int    `json:"kernels"`
	cache.Description
}

// Miss explains one compile.
type Miss struct {
	Key string `json:"key"`
	// Nearest is the key that it was compared with; empty if none was like it.
	Nearest string `json:"nearest"`
	// Part is the part of the key that differs: "structure", "dims" or "options".
	// It is "entry" if the key's own entry was lost or refused, and "new" if there
	// is no Nearest.
	Part string `json:"part"`
	// Reason is as "argument 0, dim 1: 127 → 128, at [4]:2".
	Reason  string `json:"reason"`
	At      string `json:"at"`
	Summary string `json:"summary"`
}

// CacheAfterCompiles reports the compile cache. It touches no folder.
func CacheAfterCompiles() (r Cache) {
	state := dispatch.StateAfterCompiles(snapshot.Query{Cache: true})
	s := state.Cache
	r.Backend = state.Backend.Name
	r.Compiles, r.Hits = s.Answers[cache.Compiled], Hits{s.Answers[cache.Memory], s.Answers[cache.Shared], s.Answers[cache.Remote]}
	r.SavedSeconds = s.Saved.Seconds()
	for tier := range cache.Compiled {
		r.Tiers = append(r.Tiers, s.Tiers[tier].Report(tier))
	}
	r.Entries = make([]Entry, len(s.Entries))
	for i, e := range s.Entries {
		r.Entries[i] = Entry{e.ID, e.Origin.String(), e.Hits, e.Bytes, e.Value, e.Meta.Describe(e.Hits)}
	}
	r.Misses = make([]Miss, len(s.Misses))
	for i, m := range s.Misses {
		r.Misses[i] = Miss{m.ID, m.Nearest, m.Part, m.Change, m.At.String(), m.Summary}
		if at := m.At.String(); at != "" {
			r.Misses[i].Reason += ", at " + at
		}
	}
	return r
}
