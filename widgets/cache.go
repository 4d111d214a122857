package widgets

import (
	"fmt"
	"slices"
	"time"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
)

// shownMisses leaves room on a screen for the entries.
const shownMisses = 10

func cacheView(r profiler.Cache) *document {
	d := new(document)
	d.paragraph(fmt.Sprintf("Compile cache of the %s backend: ", r.Backend), "%s since the session began, and %s saved by hits",
		units.Count(r.Compiles, "compile"), duration(r.SavedSeconds))
	var rows [][]string
	for i, t := range r.Tiers {
		rows = append(rows, []string{t.Name, units.Count([]int{r.Hits.Memory, r.Hits.Shared, r.Hits.Remote}[i], ""), limit(t), where(t)})
	}
	d.table([]string{"tier", ">hits", ">limit", "where"}, rows)
	if rows = nil; len(r.Entries) > 0 {
		d.paragraph(units.Count(len(r.Entries), "executable"), " in memory, most recently used first:")
	}
	for _, e := range r.Entries {
		rows = append(rows, []string{
			short(e.Key), e.Origin, units.Count(e.Hits, ""), duration(e.SavedSeconds), units.Bytes(int64(e.Bytes)), units.Count(e.Kernels, ""), e.MadeAt, e.Summary,
		})
	}
	d.table([]string{"key", "origin", ">hits", ">saved", ">size", ">kernels", "made at", "ops"}, rows)
	if rows = nil; len(r.Misses) > 0 {
		d.paragraph("Latest misses", ", newest first:")
	}
	for _, m := range r.Misses[:min(len(r.Misses), shownMisses)] {
		rows = append(rows, []string{short(m.Key), fmt.Sprintf("%.8s", m.Nearest), m.Reason, m.Summary})
	}
	d.table([]string{"key", "nearest", "why", "ops"}, rows)
	if more := len(r.Misses) - shownMisses; more > 0 {
		d.paragraph("", "  and %d more; --json lists them", more)
	}
	return d
}

func where(t cache.TierReport) string {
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

func limit(t cache.TierReport) string {
	if !t.On {
		return ""
	}
	return units.Bytes(t.LimitBytes)
}

func listingView(r command.Listing) *document {
	d := new(document)
	switch r.Command {
	case "show":
		for _, copies := range byKey(r.Entries) {
			d.entry(copies)
		}
		return d
	case "remove", "prune":
		var bytes int64
		for _, e := range r.Entries {
			bytes += e.Bytes
		}
		d.paragraph("Removed "+countEntries(len(r.Entries)), ", of %s. What is left:", units.Bytes(bytes))
		d.storedTiers(r.Tiers)
	case "verify":
		checked := 0
		for _, t := range r.Tiers {
			checked += t.Entries
		}
		d.paragraph("Checked "+countEntries(checked), ": %s damaged", units.Count(len(r.Entries), ""))
		var rows [][]string
		for _, e := range r.Entries {
			rows = append(rows, []string{short(e.Key), e.Tier, e.Problem})
		}
		d.table([]string{"key", "tier", "problem"}, rows)
	default:
		d.paragraph("Compile cache: ", "%s", countEntries(len(r.Entries)))
		d.storedTiers(r.Tiers)
		for _, t := range r.Tiers {
			d.storedEntries(t.Name, r.Entries)
		}
	}
	return d
}

func countEntries(n int) string {
	if n == 1 {
		return "1 entry"
	}
	return units.Count(n, "") + " entries"
}

func (d *document) storedTiers(tiers []command.StoredTier) {
	var rows [][]string
	for _, t := range tiers {
		rows = append(rows, []string{t.Name, units.Count(t.Entries, ""), units.Bytes(t.Bytes), limit(t.TierReport), where(t.TierReport)})
	}
	d.table([]string{"tier", ">entries", ">size", ">limit", "where"}, rows)
}

func (d *document) storedEntries(tier string, entries []command.StoredEntry) {
	var rows [][]string
	for _, e := range entries {
		if e.Tier != tier {
			continue
		}
		ops := e.Summary
		if e.State != "ok" {
			ops = "(" + state(e) + ")"
		}
		rows = append(rows, []string{
			short(e.Key), fmt.Sprintf("%.6s", e.Parts.Structure), fmt.Sprintf("%.6s", e.Parts.Dims), e.Parts.Options,
			units.Bytes(e.Bytes), units.Count(e.Hits, ""), duration(e.SavedSeconds), e.MadeAt, ops,
		})
	}
	if len(rows) > 0 {
		d.paragraph("In the "+tier+" tier", ", most recently used first:")
	}
	d.table([]string{"key", "structure", "dims", "options", ">size", ">hits", ">saved", "made at", "ops"}, rows)
}

func state(e command.StoredEntry) string {
	switch e.State {
	case "damaged":
		return "damaged: " + e.Problem
	case "foreign":
		return "from another version of gotpu"
	}
	return e.State
}

func byKey(entries []command.StoredEntry) (groups [][]command.StoredEntry) {
	for _, e := range entries {
		if i := slices.IndexFunc(groups, func(g []command.StoredEntry) bool { return g[0].Key == e.Key }); i >= 0 {
			groups[i] = append(groups[i], e)
		} else {
			groups = append(groups, []command.StoredEntry{e})
		}
	}
	return groups
}

// entry describes one executable, and each tier's copy of it.
func (d *document) entry(copies []command.StoredEntry) {
	e := copies[max(slices.IndexFunc(copies, func(e command.StoredEntry) bool { return e.State == "ok" }), 0)]
	d.paragraph("Entry "+e.Key, "")
	rows := slices.DeleteFunc([][]string{
		{"ops", e.Summary}, {"signature", e.Signature}, {"made at", e.MadeAt}, {"compile time", duration(e.CompileSeconds)},
		{"structure", e.Parts.Structure}, {"dims", e.Parts.Dims}, {"options", e.Parts.Options},
	}, func(row []string) bool { return row[1] == "" })
	for _, row := range rows {
		d.paragraph("  "+row[0]+": ", "%s", row[1])
	}
	rows = nil
	for _, c := range copies {
		used := ""
		if !c.LastUsed.IsZero() {
			used = c.LastUsed.Format(time.DateTime)
		}
		rows = append(rows, []string{c.Tier, units.Bytes(c.Bytes), units.Count(c.Hits, ""), duration(c.SavedSeconds), used, state(c), c.Path})
	}
	d.table([]string{"tier", ">size", ">hits", ">saved", "last used", "state", "file"}, rows)
}

func warmedView(r command.Warmed) *document {
	d := new(document)
	d.paragraph(units.Count(r.Executables, "executable"), " used, with %s:", units.Count(r.Compiles, "compile"))
	var rows [][]string
	for _, t := range r.Tiers {
		rows = append(rows, []string{t.Name, units.Count(t.Entries, ""), where(t.TierReport)})
	}
	d.table([]string{"tier", ">holds", "where"}, rows)
	return d
}
