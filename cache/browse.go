package cache

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"time"
)

// Browser is a Cache of any type, for commands that look after it.
type Browser interface {
	List(Query) Listing
	Remove([]Item) ([]Item, error)
	Prune(q Query, maxBytes int64, maxAge time.Duration) ([]Item, error)
	Spread() Coverage
}

// Item is one tier's copy of an entry.
type Item struct {
	ID    string
	Tier  Tier
	Path  string // "" in memory
	Bytes int64
	// Hits counts the requests that this copy answered: in a folder, those of all processes.
	Hits int
	Used time.Time // zero in memory
	Meta Meta
	// Foreign is set if it is for another version of the compiler or the format.
	Foreign bool
	// Damage says why it would be a miss.
	Damage string
}

// Footprint is what the item counts for against its tier's limit.
func (i Item) Footprint() int64 {
	if i.Tier == Memory {
		return i.Bytes
	}
	return footprint(i.Bytes)
}

// Query chooses items.
type Query struct {
	Tiers []Tier
	// Check, if not nil, looks for damage that a checksum does not show.
	Check func(data []byte) error
}

// Listing is the answer to a Query.
type Listing struct {
	// Tiers has a Problem for each folder that could not be listed in full.
	Tiers [Compiled]Status
	// Items are by tier, and then most recently used first.
	Items []Item

	litter [Compiled][]string
}

// List describes items. It changes nothing, and counts as no hit.
func (c *Cache[T]) List(q Query) (l Listing) {
	var problems [Compiled]error
	if slices.Contains(q.Tiers, Memory) {
		for _, e := range c.Stats().Entries {
			l.Items = append(l.Items, Item{ID: e.ID, Bytes: int64(e.Bytes), Hits: e.Hits, Meta: e.Meta})
		}
	}
	for _, f := range c.folders {
		if f.root != "" && slices.Contains(q.Tiers, f.tier) {
			var items []Item
			items, l.litter[f.tier], problems[f.tier] = f.list(q)
			l.Items = append(l.Items, items...)
		}
	}
	l.Tiers = c.statuses()
	for tier, err := range problems {
		l.Tiers[tier].Problem = ""
		if err != nil {
			l.Tiers[tier].Problem = err.Error()
		}
	}
	return l
}

func (f *folder) list(q Query) (items []Item, litter []string, err error) {
	found, litter, err := f.scan()
	if size, _ := patiently(f, func() (int64, error) { return capacity(f.root), nil }); size > 0 {
		f.capacity.Store(size)
	}
	for _, item := range found {
		file, err := patiently(f, func() ([]byte, error) { return f.readFile(item.Path) })
		var data []byte
		switch {
		case errors.Is(err, errSlow):
			return items, litter, err
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err == nil:
			data, item.Meta, err = decode(item.ID, file)
			item.Meta.Outline = nil
		}
		item.Foreign = item.Foreign || errors.Is(err, errOtherFormat)
		if err == nil && !item.Foreign && q.Check != nil {
			err = distrusting(func() error { return q.Check(data) })
		}
		if err != nil && !item.Foreign {
			item.Damage = Inert(err.Error())
		}
		items = append(items, item)
	}
	return items, litter, err
}

// Remove deletes items that List gave. It returns those that are gone, and the
// first error.
func (c *Cache[T]) Remove(items []Item) (removed []Item, first error) {
	inMemory := map[string]bool{}
	var freed [2]int64
	for _, item := range items {
		if item.Tier == Memory {
			inMemory[item.ID] = true
		} else if err := c.folders[item.Tier-Shared].remove(item); err != nil {
			first = cmp.Or(first, err)
			continue
		} else {
			freed[item.Tier-Shared] += item.Footprint()
		}
		removed = append(removed, item)
	}
	for i, f := range c.folders {
		if freed[i] > 0 {
			f.changeUsage(func(blocks int64) int64 { return blocks - freed[i]/blockBytes })
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.futures {
		if f.place != nil && inMemory[f.entry.ID] {
			c.drop(f)
		}
	}
	return removed, first
}

// Prune removes litter, items that are damaged or foreign, those in folders that
// have gone unused for maxAge, and then the least recently used until each tier
// is within its limit and maxBytes. A zero maxBytes or maxAge is no bound.
func (c *Cache[T]) Prune(q Query, maxBytes int64, maxAge time.Duration) ([]Item, error) {
	l := c.List(q)
	var first error
	for _, f := range c.folders {
		f.sweep(l.litter[f.tier])
		if problem := l.Tiers[f.tier].Problem; problem != "" {
			first = cmp.Or(first, errors.New("the "+f.tier.String()+" tier cannot be read: "+problem))
		}
	}
	var used [Compiled]int64
	removed, err := c.Remove(slices.DeleteFunc(l.Items, func(item Item) (keep bool) {
		if item.Foreign || item.Damage != "" || maxAge > 0 && item.Tier != Memory && time.Since(item.Used) > maxAge {
			return false
		}
		used[item.Tier] += item.Footprint()
		return used[item.Tier] <= l.Tiers[item.Tier].Limit && (maxBytes == 0 || used[item.Tier] <= maxBytes)
	}))
	return removed, cmp.Or(first, err)
}

// Coverage says how much of what a cache has in memory its folders hold.
type Coverage struct {
	// Entries counts those in memory, and Compiles the cache's misses so far.
	Entries, Compiles int
	// Held counts the entries that each folder holds.
	Held  [Compiled]int
	Tiers [Compiled]Status
}

// Spread copies the entries in memory to a folder that lacks them, from the other.
// Get leaves that undone after a shared hit, so as not to wait for the remote
// tier.
func (c *Cache[T]) Spread() Coverage {
	stats := c.Stats()
	var held [Compiled]int
	ids := map[string]bool{}
	for _, e := range stats.Entries {
		ids[e.ID] = true
	}
	find := func(f *folder, id string) (data []byte, meta Meta, ok bool) {
		file, err := f.read(id)
		if err == nil {
			data, meta, err = decode(id, file)
		}
		return data, meta, err == nil
	}
	for i, f := range c.folders {
		for id := range ids {
			if _, _, ok := find(f, id); ok {
				continue
			}
			if data, meta, ok := find(c.folders[1-i], id); ok {
				f.write(id, data, meta)
			}
		}
		// Counting comes last, since one write may evict another.
		for id := range ids {
			if _, _, ok := find(f, id); ok {
				held[f.tier]++
			}
		}
	}
	return Coverage{Entries: len(ids), Compiles: stats.Answers[Compiled], Held: held, Tiers: c.statuses()}
}
