package deferfuse

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// An outline is a key in the user's terms: arguments and ops, where a graph has
// primitives. Entries store it as JSON, so one may come from a hostile file.
type outline struct {
	key cache.Key

	At            source.Pos
	Backend, Chip string
	Precision     string          `json:",omitempty"` // of its first product
	Options       backend.Options `json:",omitzero"`
	Arguments     []ir.Type
	Steps         []step
	// Donated lists arguments, and Kept the steps whose results are outputs.
	Donated []int `json:",omitempty"`
	Kept    []int
}

// A step is one call of an op.
type step struct {
	Op     string
	Result ir.Type
	// Form hashes its primitives with their fixed parameters, and Reads their edges.
	Form, Reads uint32
}

var precisionNames = map[ir.Precision]string{ir.Medium: "medium", ir.High: "high", ir.Highest: "highest", ir.PlainFloat: "the host's"}

func (e *Engine) outline(t *trace, key cache.Key) *outline {
	g := t.graph
	o := &outline{key: key, At: t.values[len(t.values)-1].site.At, Backend: t.device().backend().Name(), Chip: e.chip.Name}
	// Edges are hashed by argument and step, so a change within one op stays there.
	places := make([]int, len(g.Nodes))
	previous := -1
	for i, n := range g.Nodes {
		if n.Prim == ir.Param {
			places[i] = ^len(o.Arguments)
			o.Arguments = append(o.Arguments, n.Type)
			continue
		}
		if site := t.values[i].site; previous < 0 || site != t.values[previous].site {
			name, _, _ := strings.Cut(site.Op, ".")
			if site.Backward {
				name = "∇" + name
			}
			o.Steps = append(o.Steps, step{Op: name})
		}
		places[i], previous = len(o.Steps)-1, i
		s := &o.Steps[places[i]]
		s.Form = mix(s.Form, int(n.Prim), int(n.Type.DType), int(n.Lit), int(n.Lit>>32))
		s.Result = n.Type
		if n.Prim != ir.Scalar {
			s.Form = mix(s.Form, n.Attr...)
		}
		if n.Sharding != nil {
			s.Form = mix(s.Form, append(n.Sharding.Local(n.Type).Dims, int(n.Sharding.Mesh.ID))...)
		}
		for _, arg := range n.Args {
			s.Reads = mix(s.Reads, places[arg])
		}
		if n.Prim.IsProduct() && o.Precision == "" {
			o.Precision = precisionNames[ir.Precision(n.Attr[0])]
		}
	}
	for _, node := range g.Donated {
		o.Donated = append(o.Donated, ^places[node])
	}
	o.Kept = slices.Compact(ir.Pick(places, g.Outputs))
	return o
}

func mix(hash uint32, numbers ...int) uint32 {
	for _, n := range numbers {
		hash = uint32(ir.SplitMix(uint64(hash), uint64(n)))
	}
	return hash
}

// sharedOps counts the steps at the start and at the end that name the same ops.
func sharedOps(a, b []step) (head, tail int) {
	most := min(len(a), len(b))
	for head < most && a[head].Op == b[head].Op {
		head++
	}
	for head+tail < most && a[len(a)-1-tail].Op == b[len(b)-1-tail].Op {
		tail++
	}
	return head, tail
}

// distance ranks how well an older outline would explain this one. It is infinite
// if they have no op in common at either end.
func (o *outline) distance(old *outline) (d float64) {
	if o.At != old.At {
		d += 2
	}
	if o.key.Options != old.key.Options {
		d++
	}
	if o.key.Structure != old.key.Structure {
		head, tail := sharedOps(old.Steps, o.Steps)
		if head+tail == 0 {
			return math.Inf(1)
		}
		d += 1 + 1000*float64(max(len(old.Steps), len(o.Steps))-head-tail)
	}
	d += 2 * math.Abs(float64(len(o.Arguments)-len(old.Arguments)))
	for i := range min(len(o.Arguments), len(old.Arguments)) {
		d += typeDistance(old.Arguments[i], o.Arguments[i])
	}
	// A graph that makes a tensor from nothing has its sizes only here.
	if len(old.Steps) > 0 {
		d += typeDistance(old.Steps[len(old.Steps)-1].Result, o.Steps[len(o.Steps)-1].Result) / 4
	}
	return d
}

func typeDistance(a, b ir.Type) (d float64) {
	if a.DType != b.DType {
		d++
	}
	if len(a.Dims) != len(b.Dims) {
		return d + float64(len(b.Dims)+2)
	}
	for i, n := range a.Dims {
		if x, y := math.Abs(float64(n)), float64(b.Dims[i]); n != b.Dims[i] {
			d += 0.5 + math.Abs(x-y)/(x+y)/2
		}
	}
	return d
}

// maxChanges is how many differences an explanation names.
const maxChanges = 3

// changes says how an older outline differs from this one. It names causes, and
// leaves out what follows from them.
func (o *outline) changes(old *outline) string {
	var found []string
	changed := func(what string, from, to any) {
		if from != to {
			found = append(found, fmt.Sprintf("%s: %v → %v", what, from, to))
		}
	}
	changed("chip", old.Chip, o.Chip)
	if o.key.Structure == old.key.Structure && o.key.Dims == old.key.Dims {
		changed("backend", old.Backend, o.Backend)
		changed("compiler options", old.Options.Flags, o.Options.Flags)
		if len(found) == 0 {
			changed("optimised for", purpose(old.Options), purpose(o.Options))
		}
	} else {
		if old.Precision != "" && o.Precision != "" {
			changed("precision", old.Precision, o.Precision)
		}
		if graph, certain := o.graphChanges(old); certain || len(found) == 0 {
			found = append(found, graph...)
		}
	}
	if len(found) > maxChanges {
		found = append(found[:maxChanges], fmt.Sprintf("and %d more", len(found)-maxChanges))
	}
	return cache.Inert(strings.Join(found, "; "))
}

func purpose(o backend.Options) string {
	if o.Eager {
		return "eager ops"
	}
	return "a compiled call"
}

// graphChanges is not certain of a change that a setting could also account for.
func (o *outline) graphChanges(old *outline) (found []string, certain bool) {
	head, tail := sharedOps(old.Steps, o.Steps)
	if o.key.Structure != old.key.Structure && head < max(len(old.Steps), len(o.Steps)) {
		from := opNames(old.Steps[head : len(old.Steps)-tail])
		to := opNames(o.Steps[head : len(o.Steps)-tail])
		if len(old.Steps) == len(o.Steps) {
			return []string{fmt.Sprintf("op %d: %s → %s", head, from, to)}, true
		}
		return []string{fmt.Sprintf("ops: %d → %d; op %d: %s → %s", len(old.Steps), len(o.Steps), head, from, to)}, true
	}
	if len(old.Arguments) != len(o.Arguments) {
		return []string{fmt.Sprintf("arguments: %d → %d", len(old.Arguments), len(o.Arguments))}, true
	}
	for i, t := range o.Arguments {
		if !t.Equal(old.Arguments[i]) {
			found = append(found, typeChanges(fmt.Sprintf("argument %d", i), old.Arguments[i], t)...)
		}
	}
	if len(found) > 0 {
		return found, true
	}
	steps := o.Steps[:min(len(o.Steps), len(old.Steps))]
	name := func(i int) string { return fmt.Sprintf("op %d (%s)", i, o.Steps[i].Op) }
	for i, s := range steps {
		if !s.Result.Equal(old.Steps[i].Result) {
			return typeChanges("result of "+name(i), old.Steps[i].Result, s.Result), true
		}
	}
	for i := range o.Arguments {
		if now := slices.Contains(o.Donated, i); now != slices.Contains(old.Donated, i) {
			found = append(found, fmt.Sprintf("argument %d: %s", i, transition(now, "still in use", "donated")))
		}
	}
	for i := range steps {
		if now := slices.Contains(o.Kept, i); now != slices.Contains(old.Kept, i) {
			found = append(found, fmt.Sprintf("result of %s: %s", name(i), transition(now, "fused away", "kept")))
		}
	}
	if len(found) > 0 {
		return found, true
	}
	for i, s := range steps {
		if s.Form != old.Steps[i].Form {
			return []string{name(i) + " has other parameters"}, false
		} else if s.Reads != old.Steps[i].Reads {
			return []string{name(i) + " reads other values"}, true
		}
	}
	if o.key.Dims != old.key.Dims {
		return []string{"a size or a position inside an op differs"}, true
	}
	return []string{"the ops keep other results"}, false
}

func typeChanges(what string, from, to ir.Type) (found []string) {
	if len(from.Dims) != len(to.Dims) {
		return []string{fmt.Sprintf("%s, rank: %v → %v", what, from, to)}
	}
	if from.DType != to.DType {
		found = append(found, fmt.Sprintf("%s, dtype: %v → %v", what, from.DType, to.DType))
	}
	for i, n := range from.Dims {
		if n != to.Dims[i] {
			found = append(found, fmt.Sprintf("%s, dim %d: %d → %d", what, i, n, to.Dims[i]))
		}
	}
	return found
}

func transition(forward bool, a, b string) string {
	if forward {
		return a + " → " + b
	}
	return b + " → " + a
}

func opNames(steps []step) string {
	if len(steps) == 0 {
		return "none"
	}
	names := make([]string, len(steps))
	for i, s := range steps {
		names[i] = s.Op
	}
	return abridge(names, 3)
}
