package command

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gotpu/gotpu/cache"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]Request{
		"":                           {Action: List, Tiers: AllTiers()},
		"--tier remote":              {Action: List, Tiers: []cache.Tier{cache.Remote}},
		"show AB12 cd --tier=memory": {Action: Show, Tiers: []cache.Tier{cache.Memory}, Keys: []string{"ab12", "cd"}},
		"--tier shared remove --all": {Action: Remove, Tiers: []cache.Tier{cache.Shared}},
		"prune --older-than 30d":     {Action: Prune, Tiers: AllTiers(), MaxAge: 720 * time.Hour},
		"prune --max-size 10MiB":     {Action: Prune, Tiers: AllTiers(), MaxBytes: 10 << 20},
		"verify 0f":                  {Action: Verify, Tiers: AllTiers(), Keys: []string{"0f"}},
	} {
		if got, err := Parse(strings.Fields(line)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v and %v, want %+v", line, got, err, want)
		}
	}
}

func TestParseNamesMistakes(t *testing.T) {
	for line, want := range map[string]string{
		"purne":                 "did you mean prune?",
		"warm a.go":             `"warm" is not a cache command`,
		"completion bash":       `"completion" is not a cache command`,
		"show":                  "the form is show KEY",
		"remove":                "the form is remove KEY",
		"remove ab --all":       "the form is remove KEY",
		"remove ../x":           "is not a key",
		"prune ab":              "the form is prune",
		"prune --older-than 0d": "is not an age",
		"list --max-size 1MiB":  "--max-size",
		"--tier disk":           "the tiers are memory, shared, remote",
		"--help":                "gotpu cache --help",
	} {
		if _, err := Parse(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", line, err, want)
		}
	}
}

// shelf is a cache whose entries are all in memory, and whose contents are their IDs.
type shelf struct {
	cache.Browser
	ids []string
}

func (s shelf) List(q cache.Query) (l cache.Listing) {
	for _, id := range s.ids {
		item := cache.Item{ID: id, Bytes: 10}
		if q.Check != nil && q.Check([]byte(id)) != nil {
			item.Damage = "it fails the check"
		}
		l.Items = append(l.Items, item)
	}
	return l
}

func (s shelf) Remove(items []cache.Item) ([]cache.Item, error) { return items, nil }

func TestRunSelectsEntriesByTheBeginningsOfKeys(t *testing.T) {
	check := func(data []byte) error {
		if string(data) == "ab2" {
			return errors.New("damaged")
		}
		return nil
	}
	for _, c := range []struct {
		line, listed, err string
		inTier            int
	}{
		{line: "list", listed: "ab1 ab2 cd3", inTier: 3},
		{line: "list ab", listed: "ab1 ab2", inTier: 3},
		{line: "show c", listed: "cd3", inTier: 3},
		{line: "show ab", err: "2 keys begin with ab"},
		{line: "remove ab", err: "2 keys begin with ab"},
		{line: "remove ef", err: "no entry's key begins with ef"},
		{line: "remove ab1 c", listed: "ab1 cd3", inTier: 1},
		{line: "remove --all", listed: "ab1 ab2 cd3"},
		{line: "verify ab", listed: "ab2", inTier: 2, err: "damage in 1 of 2 entries"},
		{line: "verify cd", inTier: 1},
	} {
		t.Run(c.line, func(t *testing.T) {
			request, err := Parse(strings.Fields(c.line))
			if err != nil {
				t.Fatal(err)
			}
			listing, err := request.Run(shelf{ids: []string{"ab1", "ab2", "cd3"}}, check)
			if (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
				t.Errorf("the error is %v, want %q", err, c.err)
			}
			var keys []string
			inTier := 0
			if listing != nil {
				inTier = listing.Tiers[cache.Memory].Entries
				for _, e := range listing.Entries {
					keys = append(keys, e.Key)
				}
			}
			if got := strings.Join(keys, " "); got != c.listed || inTier != c.inTier {
				t.Errorf("it lists %q and counts %d, want %q and %d", got, inTier, c.listed, c.inTier)
			}
		})
	}
}
