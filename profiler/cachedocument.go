package profiler

import (
	"fmt"
	"slices"
	"time"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// shownMisses leaves room on a screen for the entries.
const shownMisses = 10

// Document shows the tiers, the entries in memory and the latest misses. Its pages are "entries" and "misses".
func (r Cache) Document() *document.Document {
	d := new(document.Document)
	d.Paragraph(fmt.Sprintf("Compile cache of the %s backend: ", r.Backend), "%s since the session began, and %s saved by hits",
		units.Count(r.Compiles, "compile"), units.Duration(r.SavedSeconds))
	tiers := &document.Table{Columns: []document.Column{
		{Heading: "tier"},
		{Heading: "hits", Kind: document.Number},
		{Heading: "limit", Kind: document.Number},
		{Heading: "where"},
	}}
	hits := map[string]int{"memory": r.Hits.Memory, "shared": r.Hits.Shared, "remote": r.Hits.Remote}
	for _, t := range r.Tiers {
		tiers.Add(t.Name, countText(hits[t.Name]), tierLimit(t), tierPlace(t))
	}
	summary := append(d.Opening(),
		fmt.Sprintf("Hits: %s in memory, %s shared, %s remote", countText(r.Hits.Memory), countText(r.Hits.Shared), countText(r.Hits.Remote)))
	d.Table(tiers)
	d.Table(r.entryTable(summary))
	d.Table(r.missTable(summary))
	return d
}

func (r Cache) entryTable(summary []string) *document.Table {
	t := &document.Table{
		Caption: document.Paragraph{Lead: units.Count(len(r.Entries), "executable"), Rest: " in memory, most recently used first:"},
		Columns: []document.Column{
			{Heading: "key"},
			{Heading: "origin", Drop: 2},
			{Heading: "hits", Kind: document.Number},
			{Heading: "saved", Kind: document.Number, Drop: 3},
			{Heading: "size", Kind: document.Number, Drop: 5},
			{Heading: "kernels", Kind: document.Number, Drop: 4},
			{Heading: "made at", Drop: 1},
			{Heading: "ops"},
		},
		Name: "entries", Summary: summary, SortsBy: "hits",
	}
	for _, e := range r.Entries {
		t.Rows = append(t.Rows, document.Row{
			Cells: []string{
				ShortKey(e.Key), e.Origin, countText(e.Hits), units.Duration(e.SavedSeconds),
				units.Bytes(int64(e.Bytes)), countText(e.Kernels), e.MadeAt, e.Summary,
			},
			Weight: float64(e.Hits),
			Details: func() []string {
				return document.Facts(append([]string{"key", e.Key}, entryFacts(e.Description)...)...)
			},
		})
	}
	return t
}

func (r Cache) missTable(summary []string) *document.Table {
	t := &document.Table{
		Caption: document.Paragraph{Lead: "Latest misses", Rest: ", newest first:"},
		Columns: []document.Column{{Heading: "key"}, {Heading: "nearest", Drop: 1}, {Heading: "why"}, {Heading: "ops"}},
		Limit:   shownMisses, Name: "misses", Summary: summary,
	}
	for _, m := range r.Misses {
		t.Rows = append(t.Rows, document.Row{
			Cells: []string{ShortKey(m.Key), ShortKey(m.Nearest), m.Reason, m.Summary},
			Details: func() []string {
				return document.Facts("why", m.Reason, "ops", m.Summary, "compared with", ShortKey(m.Nearest))
			},
		})
	}
	return t
}

// entryFacts returns pairs of a name and a value.
func entryFacts(d cache.Description) []string {
	return []string{
		"ops", d.Summary,
		"signature", d.Signature,
		"made at", d.MadeAt,
		"compile time", units.Duration(d.CompileSeconds),
		"structure", d.Parts.Structure,
		"dims", d.Parts.Dims,
		"options", d.Parts.Options,
	}
}

func tierPlace(t cache.TierReport) string {
	switch {
	case !t.On:
		return "off"
	case t.Problem != "":
		return t.Path + " (not usable: " + t.Problem + ")"
	case t.Path == "":
		return "this process"
	}
	return t.Path
}

func tierLimit(t cache.TierReport) string {
	if !t.On {
		return ""
	}
	return units.Bytes(t.LimitBytes)
}

// CacheListing is the result of a cache command, as a report.
type CacheListing command.Listing

// Document shows what the command found or did. That of a list has the page "entries", with every tier's.
func (r CacheListing) Document() *document.Document {
	d := new(document.Document)
	switch command.Action(r.Command) {
	case command.Show:
		for _, copies := range r.byKey() {
			addEntry(d, copies)
		}
	case command.Remove, command.Prune:
		var bytes int64
		for _, e := range r.Entries {
			bytes += e.Bytes
		}
		d.Paragraph("Removed "+countEntries(len(r.Entries)), ", of %s. What is left:", units.Bytes(bytes))
		d.Table(r.tierTable())
	case command.Verify:
		r.addDamage(d)
	default:
		d.Paragraph("Compile cache: ", "%s", countEntries(len(r.Entries)))
		d.Table(r.tierTable())
		for _, t := range r.Tiers {
			own := slices.DeleteFunc(slices.Clone(r.Entries), func(e command.StoredEntry) bool { return e.Tier != t.Name })
			table := storedTable(own)
			table.Caption = document.Paragraph{Lead: "In the " + t.Name + " tier", Rest: ", most recently used first:"}
			d.Table(table)
		}
		all := storedTable(r.Entries)
		all.Name, all.BrowserOnly = "entries", true
		for _, t := range r.Tiers {
			all.Summary = append(all.Summary, tierSummary(t))
		}
		d.Table(all)
	}
	return d
}

func tierSummary(t command.StoredTier) string {
	if !t.On {
		return t.Name + ": off"
	}
	return fmt.Sprintf("%s: %s of %s in %s", t.Name, units.Bytes(t.Bytes), tierLimit(t.TierReport), tierPlace(t.TierReport))
}

func countEntries(n int) string {
	if n == 1 {
		return "1 entry"
	}
	return countText(n) + " entries"
}

func (r CacheListing) tierTable() *document.Table {
	t := &document.Table{Columns: []document.Column{
		{Heading: "tier"},
		{Heading: "entries", Kind: document.Number},
		{Heading: "size", Kind: document.Number},
		{Heading: "limit", Kind: document.Number},
		{Heading: "where"},
	}}
	for _, tier := range r.Tiers {
		t.Add(tier.Name, countText(tier.Entries), units.Bytes(tier.Bytes), tierLimit(tier.TierReport), tierPlace(tier.TierReport))
	}
	return t
}

func storedTable(entries []command.StoredEntry) *document.Table {
	t := &document.Table{
		Columns: []document.Column{
			{Heading: "key"},
			{Heading: "tier", BrowserOnly: true},
			{Heading: "structure", Drop: 6},
			{Heading: "dims", Drop: 5},
			{Heading: "options", Drop: 4},
			{Heading: "size", Kind: document.Number, Drop: 1},
			{Heading: "hits", Kind: document.Number},
			{Heading: "saved", Kind: document.Number, Drop: 3},
			{Heading: "made at", Drop: 2},
			{Heading: "ops"},
		},
		SortsBy: "size",
	}
	for _, e := range entries {
		ops := e.Summary
		if e.State != "ok" {
			ops = "(" + stateText(e) + ")"
		}
		t.Rows = append(t.Rows, document.Row{
			Cells: []string{
				ShortKey(e.Key), e.Tier, fmt.Sprintf("%.6s", e.Parts.Structure), fmt.Sprintf("%.6s", e.Parts.Dims), e.Parts.Options,
				units.Bytes(e.Bytes), countText(e.Hits), units.Duration(e.SavedSeconds), e.MadeAt, ops,
			},
			Weight: float64(e.Bytes),
			Details: func() []string {
				return document.Facts(append([]string{"problem", e.Problem, "file", e.Path, "key", e.Key}, entryFacts(e.Description)...)...)
			},
		})
	}
	return t
}

func stateText(e command.StoredEntry) string {
	switch e.State {
	case "damaged":
		return "damaged: " + e.Problem
	case "foreign":
		return "from another version of gotpu"
	}
	return e.State
}

func (r CacheListing) addDamage(d *document.Document) {
	checked := 0
	for _, t := range r.Tiers {
		checked += t.Entries
	}
	d.Paragraph("Checked "+countEntries(checked), ": %s damaged", countText(len(r.Entries)))
	t := &document.Table{Columns: []document.Column{{Heading: "key"}, {Heading: "tier"}, {Heading: "problem"}}}
	for _, e := range r.Entries {
		t.Add(ShortKey(e.Key), e.Tier, e.Problem)
	}
	d.Table(t)
}

// byKey groups the tiers' copies of each executable.
func (r CacheListing) byKey() (groups [][]command.StoredEntry) {
	for _, e := range r.Entries {
		if i := slices.IndexFunc(groups, func(g []command.StoredEntry) bool { return g[0].Key == e.Key }); i >= 0 {
			groups[i] = append(groups[i], e)
		} else {
			groups = append(groups, []command.StoredEntry{e})
		}
	}
	return groups
}

// addEntry describes one executable by its first sound copy, and then lists each tier's copy.
func addEntry(d *document.Document, copies []command.StoredEntry) {
	e := copies[max(slices.IndexFunc(copies, func(e command.StoredEntry) bool { return e.State == "ok" }), 0)]
	d.Paragraph("Entry "+e.Key, "")
	for fact := range slices.Chunk(entryFacts(e.Description), 2) {
		if fact[1] != "" {
			d.Paragraph("  "+fact[0]+": ", "%s", fact[1])
		}
	}
	t := &document.Table{Columns: []document.Column{
		{Heading: "tier"},
		{Heading: "size", Kind: document.Number, Drop: 2},
		{Heading: "hits", Kind: document.Number},
		{Heading: "saved", Kind: document.Number, Drop: 3},
		{Heading: "last used", Drop: 1},
		{Heading: "state"},
		{Heading: "file"},
	}}
	for _, c := range copies {
		used := ""
		if !c.LastUsed.IsZero() {
			used = c.LastUsed.Format(time.DateTime)
		}
		t.Add(c.Tier, units.Bytes(c.Bytes), countText(c.Hits), units.Duration(c.SavedSeconds), used, stateText(c), c.Path)
	}
	d.Table(t)
}

// Warmed is the result of warming the cache, as a report.
type Warmed struct {
	command.Warmed
	// XLA is set if the executables were compiled for a topology.
	XLA *Compiled `json:"xla,omitempty"`
}

// Document says how many of the session's executables each folder holds.
func (r Warmed) Document() *document.Document {
	d := new(document.Document)
	d.Paragraph(units.Count(r.Executables, "executable"), " used, with %s:", units.Count(r.Compiles, "compile"))
	t := &document.Table{Columns: []document.Column{{Heading: "tier"}, {Heading: "holds", Kind: document.Number}, {Heading: "where"}}}
	for _, tier := range r.Tiers {
		t.Add(tier.Name, countText(tier.Entries), tierPlace(tier.TierReport))
	}
	d.Table(t)
	r.XLA.addTo(d)
	return d
}
