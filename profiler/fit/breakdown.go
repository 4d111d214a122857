package fit

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/profiler"
)

// family gives a path with * for each index, as "layers.*.mlp".
func family(path string) string {
	parts := strings.Split(path, ".")
	for i, part := range parts {
		if part != "" && strings.Trim(part, "0123456789") == "" {
			parts[i] = "*"
		}
	}
	return strings.Join(parts, ".")
}

func parent(path string) string { return path[:max(strings.LastIndexByte(path, '.'), 0)] }

// classify tells more kinds apart than the ledger does, by the names that a trial gives.
func classify(b profiler.Buffer) (kind, module string) {
	root, path, _ := strings.Cut(b.Owner, ".")
	path, isGradient := strings.CutSuffix(path, ".grad")
	switch {
	case root == modelRoot && isGradient:
		return "gradient", parent(path)
	case root == modelRoot:
		return "parameter", parent(path)
	case root == optimizerRoot:
		return "optimiser state", parent(parent(path))
	case root == cacheRoot:
		return "KV cache", b.Module
	case root == inputRoot || root == outputRoot:
		return root, b.Module
	}
	return b.Kind, b.Module
}

func add(kinds []profiler.Usage, kind string, b profiler.Buffer) []profiler.Usage {
	i := slices.IndexFunc(kinds, func(u profiler.Usage) bool { return u.Kind == kind })
	if i < 0 {
		i = len(kinds)
		kinds = append(kinds, profiler.Usage{Kind: kind})
	}
	kinds[i].Buffers++
	kinds[i].PaddedBytes += b.PaddedBytes
	kinds[i].UnpaddedBytes += b.UnpaddedBytes
	return kinds
}

func largestKind(a, b profiler.Usage) int {
	return cmp.Or(cmp.Compare(b.PaddedBytes, a.PaddedBytes), cmp.Compare(a.Kind, b.Kind))
}

// breakDown sums the buffers of a moment by kind and by module.
func breakDown(m profiler.Moment) ([]profiler.Usage, []profiler.ModuleUsage) {
	kinds, modules, byName := []profiler.Usage{}, []profiler.ModuleUsage{}, map[string]profiler.ModuleUsage{}
	count := func(kind, module string, b profiler.Buffer) {
		u := byName[module]
		kinds = add(kinds, kind, b)
		byName[module] = profiler.ModuleUsage{Module: module, PaddedBytes: u.PaddedBytes + b.PaddedBytes, Kinds: add(u.Kinds, kind, b)}
	}
	for _, b := range m.Buffers {
		kind, module := classify(b)
		count(kind, family(module), b)
	}
	if m.UnlistedBytes > 0 {
		count("no longer on record", "", profiler.Buffer{PaddedBytes: m.UnlistedBytes, UnpaddedBytes: m.UnlistedBytes})
	}
	for _, u := range byName {
		slices.SortFunc(u.Kinds, largestKind)
		modules = append(modules, u)
	}
	slices.SortFunc(kinds, largestKind)
	slices.SortFunc(modules, func(a, b profiler.ModuleUsage) int {
		return cmp.Or(cmp.Compare(b.PaddedBytes, a.PaddedBytes), cmp.Compare(a.Module, b.Module))
	})
	return kinds, modules
}

// worstPadding looks through all that the stages after loading read and made.
func worstPadding(cells []profiler.Cell) []profiler.Waste {
	const most = 5
	byShape := map[string]profiler.Waste{}
	for _, c := range cells {
		if c.Name == "load" {
			continue
		}
		for _, p := range profiler.GraphOfRun(c.Run).Programs {
			for _, n := range p.Nodes {
				if n.PaddedBytes > n.Bytes && byShape[n.Shape].Of == "" {
					byShape[n.Shape] = profiler.Waste{Shape: n.Shape, PaddedBytes: n.PaddedBytes, UnpaddedBytes: n.Bytes, Of: origin(n)}
				}
			}
		}
	}
	worst := slices.AppendSeq([]profiler.Waste{}, maps.Values(byShape))
	slices.SortFunc(worst, func(a, b profiler.Waste) int {
		return cmp.Or(cmp.Compare(b.PaddedBytes-b.UnpaddedBytes, a.PaddedBytes-a.UnpaddedBytes), cmp.Compare(a.Shape, b.Shape))
	})
	return worst[:min(len(worst), most)]
}

func origin(n profiler.Node) string {
	if name := strings.TrimPrefix(n.Name, modelRoot+"."); name != "" || len(n.Ops) == 0 {
		return name
	}
	last := n.Ops[len(n.Ops)-1]
	return strings.TrimSuffix(profiler.OpNames([]profiler.Op{last}, 1)[0]+" in "+last.Module, " in ")
}
