package profiler

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/internal/units"
)

// CacheListing is the result of a CacheCommand.
type CacheListing struct {
	Command string `json:"command"`
	// Tiers are those that the command covers, as it leaves them.
	Tiers []StoredTier `json:"tiers"`
	// Entries are those that were listed, shown or removed, or that failed to verify.
	Entries []StoredEntry `json:"entries"`
}

// StoredTier is a tier, and what it holds.
type StoredTier struct {
	Tier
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
	Description
}

// CacheCommand is what follows %cache or gotpu cache.
type CacheCommand struct {
	name     string
	keys     []string
	all      bool
	tiers    []cache.Tier
	maxBytes int64
	maxAge   time.Duration
	session  bool
}

var cacheForms = map[string]string{
	"list":   "list [KEY...] [--tier TIER]",
	"show":   "show KEY... [--tier TIER]",
	"remove": "remove KEY...|--all [--tier TIER]",
	"prune":  "prune [--max-size SIZE] [--older-than AGE] [--tier TIER]",
	"verify": "verify [KEY...] [--tier TIER]",
}

// ParseCacheCommand reads a command, whose flags may be anywhere. One in a session
// covers that session's memory as well as the folders.
func ParseCacheCommand(args []string, session bool) (*CacheCommand, error) {
	c := &CacheCommand{name: "list", session: session, tiers: []cache.Tier{cache.Shared, cache.Remote}}
	if session {
		c.tiers = slices.Insert(c.tiers, 0, cache.Memory)
	}
	flags := c.flags()
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return nil, err
		}
		if args = flags.Args(); len(args) > 0 {
			c.keys, args = append(c.keys, strings.ToLower(args[0])), args[1:]
		}
	}
	if len(c.keys) > 0 {
		c.name, c.keys = c.keys[0], c.keys[1:]
	}
	form, known := cacheForms[c.name]
	if !known {
		names := []string{"list", "show", "remove", "prune", "verify"}
		if !session {
			names = append(names, "warm")
		}
		return nil, fmt.Errorf("%q is not a cache command, which are %s%s", c.name, strings.Join(names, ", "), typo.Hint(c.name, names))
	}
	hasKeys := len(c.keys) > 0
	if c.name == "show" && !hasKeys || c.name == "remove" && hasKeys == c.all || c.name != "remove" && c.all ||
		c.name == "prune" && hasKeys || c.name != "prune" && (c.maxBytes > 0 || c.maxAge > 0) {
		return nil, errors.New("the form is " + form)
	}
	for _, key := range c.keys {
		if key == "" || strings.Trim(key, "0123456789abcdef") != "" {
			return nil, fmt.Errorf("%q is not a key, or the beginning of one", key)
		}
	}
	return c, nil
}

func (c *CacheCommand) flags() *flag.FlagSet {
	flags, covered := flag.NewFlagSet("cache", flag.ContinueOnError), c.tiers
	flags.SetOutput(io.Discard)
	flags.BoolVar(&c.all, "all", false, "")
	flags.Func("tier", "", func(name string) error {
		i := slices.IndexFunc(covered, func(t cache.Tier) bool { return t.String() == name })
		if i < 0 {
			return fmt.Errorf("the tiers are %v", covered)
		}
		c.tiers = covered[i : i+1]
		return nil
	})
	flags.Func("max-size", "", func(size string) (err error) {
		c.maxBytes, err = units.ParseBytes(size)
		return err
	})
	flags.Func("older-than", "", func(age string) (err error) {
		c.maxAge, err = time.ParseDuration(age)
		if number, ok := strings.CutSuffix(age, "d"); ok {
			var days uint64
			days, err = strconv.ParseUint(number, 10, 16)
			c.maxAge = time.Duration(days) * 24 * time.Hour
		}
		if err != nil || c.maxAge <= 0 {
			return errors.New("it is not an age such as 30d or 12h")
		}
		return nil
	})
	return flags
}

// Run carries the command out. With an error there may still be a listing, of what
// was found or done.
func (c *CacheCommand) Run() (*CacheListing, error) {
	var b cache.Browser
	if c.session {
		b = dispatch.CacheAfterCompiles()
	} else {
		b = deferfuse.OpenCache(cache.Folders())
	}
	query := cache.Query{Tiers: c.tiers}
	if c.name == "verify" || c.name == "prune" {
		query.Check = deferfuse.CheckExecutable
	}
	var chosen []cache.Item
	var err error
	if c.name == "prune" {
		chosen, err = b.Prune(query, c.maxBytes, c.maxAge)
		query.Check = nil
	}
	l := b.List(query)
	for _, tier := range c.tiers {
		if problem := l.Tiers[tier].Problem; problem != "" && err == nil {
			err = fmt.Errorf("the %v tier cannot be read: %s", tier, problem)
		}
	}
	if c.name != "prune" {
		var unknown error
		if chosen, unknown = c.choose(l.Items); unknown != nil {
			return nil, errors.Join(unknown, err)
		}
	}
	switch c.name {
	case "remove":
		var failed error
		chosen, failed = b.Remove(chosen)
		l.Items, err = without(l.Items, chosen), errors.Join(err, failed)
	case "verify":
		l.Items = slices.Clone(chosen)
		if chosen = slices.DeleteFunc(chosen, func(item cache.Item) bool { return item.Damage == "" }); len(chosen) > 0 {
			err = errors.Join(err, fmt.Errorf("found damage in %d of %d entries, which prune removes", len(chosen), len(l.Items)))
		}
	}
	return c.report(l, chosen), err
}

// choose returns the items that the keys name. Only list and verify let one key
// stand for several.
func (c *CacheCommand) choose(items []cache.Item) ([]cache.Item, error) {
	ids := map[string]bool{}
	for _, key := range c.keys {
		var found []string
		for _, item := range items {
			if strings.HasPrefix(item.ID, key) {
				found, ids[item.ID] = append(found, item.ID), true
			}
		}
		slices.Sort(found)
		if found = slices.Compact(found); len(found) == 0 {
			return nil, fmt.Errorf("no entry's key begins with %s", key)
		} else if len(found) > 1 && (c.name == "show" || c.name == "remove") {
			return nil, fmt.Errorf("%d keys begin with %s, such as %s and %s", len(found), key, found[0], found[1])
		}
	}
	return slices.DeleteFunc(slices.Clone(items), func(item cache.Item) bool { return len(c.keys) > 0 && !ids[item.ID] }), nil
}

func without(items, gone []cache.Item) []cache.Item {
	type place struct{ id, path string }
	places := map[place]bool{}
	for _, item := range gone {
		places[place{item.ID, item.Path}] = true
	}
	return slices.DeleteFunc(items, func(item cache.Item) bool { return places[place{item.ID, item.Path}] })
}

func (c *CacheCommand) report(l cache.Listing, chosen []cache.Item) *CacheListing {
	r := &CacheListing{Command: c.name, Entries: make([]StoredEntry, len(chosen))}
	for _, tier := range c.tiers {
		t := StoredTier{Tier: tierOf(tier, l.Tiers[tier])}
		for _, item := range l.Items {
			if item.Tier == tier {
				t.Entries, t.Bytes = t.Entries+1, t.Bytes+item.Footprint()
			}
		}
		r.Tiers = append(r.Tiers, t)
	}
	for i, item := range chosen {
		state := "ok"
		if item.Foreign {
			state = "foreign"
		} else if item.Damage != "" {
			state = "damaged"
		}
		r.Entries[i] = StoredEntry{item.ID, item.Tier.String(), item.Path, item.Bytes, item.Hits, item.Used, state, item.Damage, descriptionOf(item.Meta, item.Hits)}
	}
	return r
}

// Warmed reports what a session leaves in the folders for the next one.
type Warmed struct {
	Executables int          `json:"executables"`
	Compiles    int          `json:"compiles"`
	Tiers       []WarmedTier `json:"tiers"`
}

// WarmedTier is a folder, and how many of a session's executables it holds.
type WarmedTier struct {
	Tier
	Entries int `json:"entries"`
}

// WarmCache makes both folders hold what the session has used. It returns an error
// as well as the report if a folder that is on lacks some.
func WarmCache() (r Warmed, err error) {
	used, held := dispatch.CacheAfterCompiles().Spread()
	session := ReadCache()
	r.Executables, r.Compiles = used, session.Compiles
	for _, tier := range []cache.Tier{cache.Shared, cache.Remote} {
		t := session.Tiers[tier]
		if r.Tiers = append(r.Tiers, WarmedTier{t, held[tier]}); t.On && held[tier] < used {
			why := t.Problem
			if why == "" {
				why = "they do not fit in its limit of " + units.Bytes(t.LimitBytes)
			}
			err = errors.Join(err, fmt.Errorf("the %v tier holds only %d of %s: %s", tier, held[tier], units.Count(used, "executable"), why))
		}
	}
	return r, err
}
