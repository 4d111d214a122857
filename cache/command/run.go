// Package command implements the commands that look after the compile cache.
//
// gotpu cache and the magic %cache share one parser, the cobra command that New returns.
// Parsing yields a Request, and running that yields a Listing, which is a report like any other.
// The inspector and the REPL's browsers build their requests directly.
package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gotpu/gotpu/cache"
)

// An Action is what a Request does to the entries that it selects.
type Action string

// These are the actions, by their names on the command line.
const (
	List   Action = "list"
	Show   Action = "show"
	Remove Action = "remove"
	Prune  Action = "prune"
	Verify Action = "verify"
)

// FolderTiers returns the tiers that outlive a session, which gotpu cache covers.
func FolderTiers() []cache.Tier { return []cache.Tier{cache.Shared, cache.Remote} }

// AllTiers returns the tiers that a session covers.
func AllTiers() []cache.Tier { return []cache.Tier{cache.Memory, cache.Shared, cache.Remote} }

// A Request is one command on the cache.
type Request struct {
	Action Action
	Tiers  []cache.Tier
	// Keys are the beginnings of keys, in lower case. With none, every entry of Tiers is selected.
	Keys []string
	// MaxBytes and MaxAge are further bounds for Prune. Zero is no bound.
	MaxBytes int64
	MaxAge   time.Duration
}

// Run carries the request out. Verify and Prune call check on each entry's contents, to find
// damage that a checksum does not show; the other actions do not need it.
//
// A listing of what was found or done may come with an error. It is nil only if a key is unknown or ambiguous.
func (r Request) Run(b cache.Browser, check func(data []byte) error) (*Listing, error) {
	query := cache.Query{Tiers: r.Tiers}
	if r.Action == Prune {
		removed, err := b.Prune(cache.Query{Tiers: r.Tiers, Check: check}, r.MaxBytes, r.MaxAge)
		left := b.List(query)
		if err == nil {
			err = r.unreadableTier(left)
		}
		return r.report(left, removed), err
	}

	if r.Action == Verify {
		query.Check = check
	}
	found := b.List(query)
	err := r.unreadableTier(found)
	selected, keyErr := r.selectItems(found.Items)
	if keyErr != nil {
		return nil, errors.Join(keyErr, err)
	}

	switch r.Action {
	case Remove:
		removed, removeErr := b.Remove(selected)
		found.Items = without(found.Items, removed)
		return r.report(found, removed), errors.Join(err, removeErr)
	case Verify:
		found.Items = selected // so that the tiers' totals count what was checked
		damaged := slices.DeleteFunc(slices.Clone(selected), func(item cache.Item) bool { return item.Damage == "" })
		if len(damaged) > 0 {
			err = errors.Join(err, fmt.Errorf("found damage in %d of %d entries, which prune removes", len(damaged), len(selected)))
		}
		return r.report(found, damaged), err
	default:
		return r.report(found, selected), err
	}
}

// unreadableTier returns an error for the first of the request's tiers that could not be listed.
func (r Request) unreadableTier(found cache.Listing) error {
	for _, tier := range r.Tiers {
		if problem := found.Tiers[tier].Problem; problem != "" {
			return fmt.Errorf("the %v tier cannot be read: %s", tier, problem)
		}
	}
	return nil
}

// selectItems returns the items that the keys name. Only List and Verify let one abbreviated key stand for several.
func (r Request) selectItems(items []cache.Item) ([]cache.Item, error) {
	selected := slices.Clone(items)
	if len(r.Keys) == 0 {
		return selected, nil
	}
	named := map[string]bool{}
	for _, key := range r.Keys {
		var matches []string
		for _, item := range items {
			if strings.HasPrefix(item.ID, key) {
				matches = append(matches, item.ID)
				named[item.ID] = true
			}
		}
		slices.Sort(matches)
		matches = slices.Compact(matches)
		if len(matches) == 0 {
			return nil, fmt.Errorf("no entry's key begins with %s", key)
		}
		if len(matches) > 1 && (r.Action == Show || r.Action == Remove) {
			return nil, fmt.Errorf("%d keys begin with %s, such as %s and %s", len(matches), key, matches[0], matches[1])
		}
	}
	return slices.DeleteFunc(selected, func(item cache.Item) bool { return !named[item.ID] }), nil
}

func without(items, removed []cache.Item) []cache.Item {
	type place struct{ id, path string }
	gone := map[place]bool{}
	for _, item := range removed {
		gone[place{id: item.ID, path: item.Path}] = true
	}
	return slices.DeleteFunc(items, func(item cache.Item) bool { return gone[place{id: item.ID, path: item.Path}] })
}
