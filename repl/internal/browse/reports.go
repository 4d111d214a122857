package browse

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
)

func count(n int) string { return units.Count(n, "") }

func short(key string) string { return key[:min(len(key), 8)] }

func seconds(s float64) string {
	for _, unit := range []string{"s", "ms", "µs"} {
		if s >= 0.9995 || s == 0 {
			return fmt.Sprintf("%.3g %s", s, unit)
		}
		s *= 1000
	}
	return fmt.Sprintf("%.0f ns", s)
}

// facts makes lines of names and values, but for values that are empty.
func facts(pairs ...string) (lines []string) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			lines = append(lines, pair[0]+": "+pair[1])
		}
	}
	return lines
}

// graphPages has a page for each cell whose graph is still kept.
func graphPages() (pages []page, first int) {
	last := profiler.ReadGraph()
	for _, c := range profiler.PeekTimeline().Cells {
		if c.Kept && c.Launches > 0 && c.Run != last.Run {
			pages = append(pages, page{"cell " + strings.Trim(c.Name, "[]"), func() view { return executables(profiler.ReadGraphOf(c.Run)) }})
		}
	}
	return append(pages, page{"cell " + strings.Trim(last.Cell, "[]"), func() view { return executables(profiler.ReadGraph()) }}), len(pages)
}

func executables(g profiler.Graph) view {
	t := &table{
		summary: []string{fmt.Sprintf("%s in %s mode on the %s backend: %s ran as %s in %s. Times are modelled on %s.",
			g.Cell, g.Mode, g.Backend, units.Count(g.Ops, "op"), units.Count(g.Kernels, "kernel"), units.Count(g.Launches, "launch"), g.Chip)},
		headings: []string{"executable", ">launches", ">ops", ">kernels", ">modelled", "computes", "last op at"}, weight: "time", opens: "kernels",
	}
	if g.Launches == 0 {
		t.summary = []string{"No cell has launched anything on the " + g.Backend + " backend."}
	}
	for _, p := range g.Programs {
		var ops []profiler.Op
		for _, c := range p.Calls {
			ops = append(ops, c.Op)
		}
		t.add(row{
			cells:  []string{short(p.Key), count(p.Launches), count(p.Ops), count(p.Kernels), seconds(p.Cost.ModelledSeconds), strings.Join(profiler.OpNames(ops, 6), " "), p.At},
			weight: p.Cost.ModelledSeconds * float64(p.Launches),
			details: append(facts("flushed by", p.Reason, "bound by", p.Cost.Bound, "HBM that a launch adds at its peak", units.Bytes(p.PeakBytes)),
				byLine(g, ops)...),
			open: func() view { return kernels(g, p) },
		})
	}
	return t.ready()
}

// byLine quotes each line that some ops came from, with those ops under it.
func byLine(g profiler.Graph, ops []profiler.Op) (lines []string) {
	var order []string
	from := map[string][]profiler.Op{}
	for _, op := range ops {
		if from[op.At] == nil {
			order = append(order, op.At)
		}
		from[op.At] = append(from[op.At], op)
	}
	for _, at := range order {
		text := ""
		if colon := strings.LastIndexByte(at, ':'); colon >= 0 {
			number, _ := strconv.Atoi(at[colon+1:])
			if source := strings.Split(g.Sources[at[:colon]], "\n"); number >= 1 && number <= len(source) {
				text = strings.TrimSpace(source[number-1])
			}
		}
		lines = append(lines, at+"  "+text, "    "+strings.Join(profiler.OpNames(from[at], 24), " "))
	}
	return lines
}

func kernels(g profiler.Graph, p profiler.Program) view {
	t := &table{
		summary:  []string{fmt.Sprintf("The kernels of %s, in the order that they run. Times are modelled on %s.", short(p.Key), g.Chip)},
		headings: []string{">#", "kernel", "result", ">modelled", "fused ops", "written to HBM because"}, weight: "time",
	}
	inputs := len(p.Nodes) - p.Kernels
	result := func(n profiler.Node) string { return strings.TrimSpace(n.Shape + " " + n.Name) }
	for i, n := range p.Nodes[inputs:] {
		var reads []string
		for _, from := range n.Inputs {
			if text := result(p.Nodes[from]); from < inputs {
				reads = append(reads, text)
			} else {
				reads = append(reads, fmt.Sprintf("#%d %s", from-inputs+1, text))
			}
		}
		t.add(row{
			cells:  []string{count(i + 1), n.Kind, result(n), seconds(n.Cost.ModelledSeconds), strings.Join(profiler.OpNames(n.Ops, 8), " "), n.Cut},
			weight: n.Cost.ModelledSeconds,
			details: append(facts("reads", strings.Join(reads, ", "), "writes", result(n)+", "+units.Bytes(n.PaddedBytes)+" with its padding",
				"written to HBM because", n.Cut, "bound by", n.Cost.Bound, "module", n.Module()), byLine(g, n.Ops)...),
		})
	}
	return t.ready()
}

func memoryPages() ([]page, int) {
	return []page{{"buffers", liveBuffers}, {"variables", holdings}, {"peak", peakBuffers}}, 0
}

func gauge(part, whole int64) string {
	const columns = 20
	n := int(min(float64(part)/float64(max(whole, 1)), 1)*columns + 0.5)
	return strings.Repeat("█", n) + strings.Repeat("░", columns-n)
}

func memorySummary(r profiler.HBM) []string {
	origin := "measured"
	if r.Modelled {
		origin = "modelled"
	}
	lines := []string{fmt.Sprintf("HBM on %s %s (%s): %s of %s  %s", r.Backend, r.Chip, origin,
		units.Bytes(r.LiveBytes), units.Bytes(r.CapacityBytes), gauge(r.LiveBytes, r.CapacityBytes))}
	if d := r.Device; d != nil {
		lines = append(lines, fmt.Sprintf("The device says, through XLA: %s of %s in use.", units.Bytes(d.InUseBytes), units.Bytes(d.LimitBytes)))
	}
	return lines
}

func liveBuffers() view {
	r := profiler.ReadHBM()
	return buffers(memorySummary(r), r.Kinds, r.Buffers)
}

func peakBuffers() view {
	r := profiler.ReadHBM()
	if m := r.OutOfMemory; m != nil {
		return buffers([]string{fmt.Sprintf("Out of HBM at %s on %s %s (modelled), which would have needed %s of %s",
			m.At, r.Backend, r.Chip, units.Bytes(m.Bytes), units.Bytes(r.CapacityBytes))}, m.Kinds, m.Buffers)
	}
	m := profiler.ReadPeak()
	if m.Cell == "" {
		return buffers([]string{"No cell has used HBM yet."}, nil, nil)
	}
	summary := []string{fmt.Sprintf("The peak of %s on %s %s (modelled): %s, at %s", m.Cell, r.Backend, r.Chip, units.Bytes(m.Bytes), cmp.Or(m.At, "its start"))}
	if m.UnlistedBytes > 0 {
		summary = append(summary, units.Bytes(m.UnlistedBytes)+" of that is in buffers that are no longer on record.")
	}
	return buffers(summary, m.Kinds, m.Buffers)
}

func buffers(summary []string, kinds []profiler.Usage, all []profiler.Buffer) view {
	var shares []string
	for _, k := range kinds {
		shares = append(shares, k.Kind+" "+units.Bytes(k.PaddedBytes))
	}
	if len(shares) > 1 {
		summary = append(summary, strings.Join(shares, " · "))
	}
	t := &table{summary: summary, headings: []string{"owner", "shape", ">in HBM", ">padding", "kind", "made at", "module"}, weight: "padding"}
	for _, b := range all {
		wasted := b.PaddedBytes - b.UnpaddedBytes
		t.add(row{
			cells:  []string{b.Owner, b.Shape, units.Bytes(b.PaddedBytes), fmt.Sprintf("%d%%", int(100*float64(wasted)/float64(max(b.PaddedBytes, 1)))), b.Kind, b.MadeAt, b.Module},
			weight: float64(wasted),
			details: facts(b.Owner, fmt.Sprintf("%s of data and %s of padding", units.Bytes(b.UnpaddedBytes), units.Bytes(wasted)),
				"if it were row-major", units.Bytes(b.RowMajorBytes), "made by", b.Op, "at", b.MadeAt, "module", b.Module, "executable", short(b.Key)),
		})
	}
	return t.ready()
}

func holdings() view {
	r := profiler.ReadHBM()
	t := &table{summary: memorySummary(r), headings: []string{"variable", ">holds", ">dropping it frees", ">buffers", "share"}, weight: "size", opens: "buffers"}
	for _, v := range r.Variables {
		t.add(row{
			cells:  []string{v.Name, units.Bytes(v.HeldBytes), units.Bytes(v.FreesBytes), count(len(v.Buffers)), gauge(v.HeldBytes, r.LiveBytes)},
			weight: float64(v.HeldBytes), details: facts("shared with", strings.Join(v.SharedWith, ", ")),
			open: func() view {
				own := slices.DeleteFunc(slices.Clone(r.Buffers), func(b profiler.Buffer) bool { return !slices.Contains(v.Buffers, b.ID) })
				return buffers(append(memorySummary(r), v.Name+" holds "+units.Bytes(v.HeldBytes)), nil, own)
			},
		})
	}
	return t.ready()
}

func cachePages() ([]page, int) {
	return []page{{"memory", cacheEntries}, {"misses", cacheMisses}, {"folders", storedEntries}}, 0
}

func cacheSummary(r profiler.Cache) []string {
	return []string{
		fmt.Sprintf("Compile cache of the %s backend: %s, and %s saved by hits", r.Backend, units.Count(r.Compiles, "compile"), seconds(r.SavedSeconds)),
		fmt.Sprintf("Hits: %s in memory, %s shared, %s remote", count(r.Hits.Memory), count(r.Hits.Shared), count(r.Hits.Remote)),
	}
}

func describe(key string, d cache.Description) []string {
	return facts("key", key, "ops", d.Summary, "signature", d.Signature, "made at", d.MadeAt, "compile time", seconds(d.CompileSeconds), "options", d.Parts.Options)
}

func cacheEntries() view {
	r := profiler.ReadCache()
	t := &table{summary: cacheSummary(r), headings: []string{"key", "origin", ">hits", ">kernels", ">size", "ops", "made at"}, weight: "hits"}
	for _, e := range r.Entries {
		t.add(row{
			cells:  []string{short(e.Key), e.Origin, count(e.Hits), count(e.Kernels), units.Bytes(int64(e.Bytes)), e.Summary, e.MadeAt},
			weight: float64(e.Hits), details: describe(e.Key, e.Description),
		})
	}
	return t.ready()
}

func cacheMisses() view {
	r := profiler.ReadCache()
	t := &table{summary: cacheSummary(r), headings: []string{"key", "why it was compiled", "ops"}}
	for _, m := range r.Misses {
		t.add(row{
			cells:   []string{short(m.Key), m.Reason, m.Summary},
			details: facts("why", m.Reason, "ops", m.Summary, "compared with", short(m.Nearest)),
		})
	}
	return t.ready()
}

func storedEntries() view {
	t := &table{headings: []string{"key", "tier", ">hits", ">size", "state", "ops"}, weight: "size"}
	request := command.Request{Action: command.List, Tiers: command.FolderTiers()}
	listing, err := request.Run(deferfuse.OpenCache(cache.Folders()), nil)
	if err != nil {
		t.summary = []string{err.Error()}
	}
	if listing == nil {
		return t.ready()
	}
	for _, tier := range listing.Tiers {
		if !tier.On {
			t.summary = append(t.summary, tier.Name+": off")
		} else {
			t.summary = append(t.summary, fmt.Sprintf("%s: %s of %s in %s %s", tier.Name, units.Bytes(tier.Bytes), units.Bytes(tier.LimitBytes), tier.Path, tier.Problem))
		}
	}
	for _, e := range listing.Entries {
		t.add(row{
			cells:  []string{short(e.Key), e.Tier, count(e.Hits), units.Bytes(e.Bytes), e.State, e.Summary},
			weight: float64(e.Bytes), details: append(facts("problem", e.Problem, "file", e.Path), describe(e.Key, e.Description)...),
		})
	}
	return t.ready()
}
