package nn

// AttachLoRA and Quantize choose among a model's linear layers in the same way, by patterns on their paths.

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A projection is a weight that a layer multiplies its input by. It points to the layer's fields.
type projection struct {
	// paths has each path of the layer. A shared one has several. Experts have two projections, which go by their weights' paths.
	paths  []string
	weight **tensor.Tensor
	// name is the weight's within that path.
	name string
	// transposed is set if the weight's last two dimensions are [in, out].
	transposed bool
	lora       **LoRA
	// isRouter is set for a layer that lies beside experts, and has one of transformers' names for what chooses among them.
	isRouter bool
	// out is set for a MultiheadAttention, and is its output layer.
	out *Linear
}

// isStack reports whether the weight has a matrix for each of some experts.
func (p *projection) isStack() bool { return len((*p.weight).Shape()) == 3 }

// sizes returns the numbers of features.
func (p *projection) sizes() (in, out int) {
	in, out = (*p.weight).Size(-1), (*p.weight).Size(-2)
	if p.transposed {
		return out, in
	}
	return in, out
}

// projectionsOf lists a model's projections, in the order of its fields.
func projectionsOf(op string, model any) (all []*projection) {
	refuseHidden(op, model, findParameters, findLayerState)
	if copies := walk.Copies[Linear](model); len(copies) > 0 {
		tensor.Fail(op, "%s is held by value, so only a copy would change; "+
			"hold the layer by a pointer, or pass a pointer to the struct that has it", partName(copies[0]))
	}
	var routers []string
	byField := map[**tensor.Tensor]*projection{}
	add := func(path string, p projection) {
		if byField[p.weight] == nil {
			byField[p.weight] = &p
			all = append(all, &p)
		}
		if known := byField[p.weight]; !slices.Contains(known.paths, path) {
			known.paths = append(known.paths, path)
		}
	}
	for _, part := range partsOf(model) {
		switch layer := part.module.(type) {
		case *Linear:
			add(part.path, projection{weight: &layer.Weight, name: "weight", transposed: layer.Transposed, lora: &layer.LoRA})
		case *MultiheadAttention:
			add(part.path, projection{weight: &layer.InWeight, name: "in_proj_weight", lora: &layer.LoRA, out: layer.Out})
		case *Experts:
			mixture := strings.TrimSuffix(part.path, lastName(part.path))
			routers = append(routers, mixture+"gate", mixture+"router")
			add(joinPath(part.path, "gate_up_proj"), projection{weight: &layer.GateUp, transposed: layer.Transposed, lora: &layer.GateUpLoRA})
			add(joinPath(part.path, "down_proj"), projection{weight: &layer.Down, transposed: layer.Transposed, lora: &layer.DownLoRA})
		}
	}
	for _, p := range all {
		p.isRouter = slices.Contains(routers, p.paths[0])
	}
	return all
}

// mustBeNamed reports whether a layer is a router, or a language model's last, by transformers' name for that.
func (p *projection) mustBeNamed() bool { return p.isRouter || p.matches("lm_head") }

func lastName(path string) string { return path[strings.LastIndex(path, ".")+1:] }

func joinPath(outer, inner string) string { return strings.Trim(outer+"."+inner, ".") }

// matches reports whether a path ends with the whole names of a pattern, in which * stands for any text.
func matches(pattern, path string) bool {
	if !strings.Contains(pattern, "*") {
		return path == pattern || strings.HasSuffix(path, "."+pattern)
	}
	wild := strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")
	matched, _ := regexp.MatchString(`(^|\.)`+wild+"$", path)
	return matched
}

func (p *projection) matches(pattern string) bool {
	return slices.ContainsFunc(p.paths, func(path string) bool { return matches(pattern, path) })
}

// choose returns the projections that some patterns match, or with no pattern, all that need not be named.
// It fails if a pattern matches nothing.
func choose(op string, all []*projection, patterns []string) (chosen []*projection) {
	if len(all) == 0 {
		tensor.Fail(op, "the model has no nn.Linear")
	}
	for _, pattern := range patterns {
		needMatch(op, pattern, "linear layers", pathsOf(all))
	}
	for _, p := range all {
		if slices.ContainsFunc(patterns, p.matches) || len(patterns) == 0 && !p.mustBeNamed() {
			chosen = append(chosen, p)
		}
	}
	if len(chosen) == 0 {
		tensor.Fail(op, "the model's linear layers are left out unless they are named; they are %s", listPaths(pathsOf(all)))
	}
	return chosen
}

func pathsOf(projections []*projection) (paths []string) {
	for _, p := range projections {
		paths = append(paths, p.paths...)
	}
	return paths
}

// needMatch fails unless a pattern matches one of some paths, which are those of a kind of part.
func needMatch(op, pattern, kind string, paths []string) {
	if slices.ContainsFunc(paths, func(path string) bool { return matches(pattern, path) }) {
		return
	}
	var names []string
	for _, path := range paths {
		names = append(names, lastName(path))
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	tensor.Fail(op, "%q matches none of the %s, which are %s%s", pattern, kind, listPaths(paths), typo.Hint(pattern, names))
}

// innerIndex matches the number of a block, as in "layers.3.mlp".
var innerIndex = regexp.MustCompile(`\.\d+\.`)

// listPaths gives paths in a line, with one * for all the numbers of blocks.
func listPaths(paths []string) string {
	const limit = 40
	var forms []string
	for _, path := range paths {
		if form := fmt.Sprintf("%q", innerIndex.ReplaceAllString(path, ".*.")); !slices.Contains(forms, form) {
			forms = append(forms, form)
		}
	}
	if len(forms) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(forms[:limit], ", "), len(forms)-limit)
	}
	return strings.Join(forms, ", ")
}
