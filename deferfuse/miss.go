package deferfuse

// A miss is explained by comparing the new graph's outline with the nearest one that the session,
// or a folder of the cache, has seen. The same history shows when a line keeps recompiling.

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

const (
	maxMisses = 256
	// A miss is compared with the latest outlines of its structure, its ops, its
	// line and the session, so the search costs the same however many there are.
	maxAlike = 32
	// maxRemembered bounds the history, in steps and arguments.
	maxRemembered = 1 << 18
)

// A history holds what is needed to explain misses. Only a request that the memory
// tier cannot answer touches it.
type history struct {
	misses []snapshot.Miss
	warned map[source.Pos]bool

	byKey map[cache.Key]*outline
	// alike is keyed by what outline.groups returns.
	alike    map[any][]*outline
	compiles map[callSite][]*outline
	size     int
}

func newHistory() history {
	return history{warned: map[source.Pos]bool{}, byKey: map[cache.Key]*outline{}, alike: map[any][]*outline{}, compiles: map[callSite][]*outline{}}
}

type (
	sameOps    uint32
	anyOutline struct{}
)

func (o *outline) groups() [4]any {
	var ops uint32
	for _, s := range o.Steps {
		for _, letter := range s.Op {
			ops = mix(ops, int(letter))
		}
	}
	return [...]any{o.At, o.key.Structure, sameOps(ops), anyOutline{}}
}

func (h *history) remember(o *outline) {
	if h.byKey[o.key] != nil {
		return
	}
	// The rest of an outline takes about as much room as eight steps.
	size := 8 + len(o.Steps) + len(o.Arguments)
	h.size += size
	if h.size > maxRemembered {
		h.size = size
		clear(h.byKey)
		clear(h.alike)
		clear(h.compiles)
	}
	h.byKey[o.key] = o
	for _, group := range o.groups() {
		h.alike[group] = appendLatest(h.alike[group], o, maxAlike)
	}
}

func appendLatest[T any](list []T, item T, most int) []T {
	if len(list) >= most {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, item)
}

// nearest returns the outline that best explains a miss, or nil.
func (h *history) nearest(o *outline, similar []cache.Meta) (best *outline) {
	least := math.Inf(1)
	consider := func(old *outline) {
		if d := o.distance(old); d < least {
			best, least = old, d
		}
	}
	for _, group := range o.groups() {
		for _, old := range slices.Backward(h.alike[group]) {
			consider(old)
		}
	}
	if len(h.alike[o.key.Structure]) == 0 {
		for _, meta := range similar {
			if old := (&outline{key: meta.Key}); json.Unmarshal(meta.Outline, old) == nil {
				consider(old)
			}
		}
	}
	return best
}

// noteAnswered notes a request that the cache is done with, and explains it if it missed.
func (e *Engine) noteAnswered(r *compileRequest) {
	h, o := &e.history, r.outline
	defer h.remember(o)
	if r.missed == nil {
		return
	}
	m := snapshot.Miss{ID: o.key.ID(), Nearest: o.key.ID(), Part: "entry", Summary: r.meta.Summary, At: o.At}
	if r.missed.Refused != "" {
		m.Change = r.missed.Refused
	} else if h.byKey[o.key] != nil {
		m.Change = "its entry was evicted or removed"
	} else if old := h.nearest(o, r.similar); old == nil {
		m.Nearest, m.Part, m.Change = "", "new", "the first graph of its kind"
	} else {
		m.Nearest = old.key.ID()
		m.Part = differingPart(old.key, o.key)
		m.Change = o.changes(old)
	}
	h.misses = appendLatest(h.misses, m, maxMisses)
	if m.Part != "entry" {
		e.warnIfRecompiling(r, m)
	}
}

func differingPart(a, b cache.Key) string {
	switch {
	case a.Structure != b.Structure:
		return "structure"
	case a.Dims != b.Dims:
		return "dims"
	}
	return "options"
}

// A callSite is one op of one line. A line that calls a model is many callers.
type callSite struct {
	at         source.Pos
	op, module string
	backward   bool
}

// A caller keeps recompiling if it passes either of these. An op has dozens of
// structures in good health, by rank, dtype and what it may overwrite.
const (
	maxShapes = 8
	maxGraphs = 48
)

func (e *Engine) warnIfRecompiling(r *compileRequest, m snapshot.Miss) {
	h, o, site := &e.history, r.outline, r.site
	if o.At.Line == 0 || h.warned[o.At] {
		return
	}
	who := callSite{at: site.At, op: site.Op, module: site.Module, backward: site.Backward}
	compiles := appendLatest(h.compiles[who], o, 4*maxGraphs)
	h.compiles[who] = compiles
	if len(compiles) <= maxShapes {
		return
	}
	type graph struct {
		structure cache.Digest
		sizes     uint32
	}
	graphs, shapes := map[graph]bool{}, 0
	for _, c := range compiles {
		if g := (graph{structure: c.key.Structure, sizes: c.sizesBut(r.modelSizes)}); !graphs[g] {
			graphs[g] = true
			if g.structure == o.key.Structure {
				shapes++
			}
		}
	}
	var count, remedy string
	switch {
	case shapes > maxShapes:
		count = fmt.Sprint(shapes, " shapes")
		remedy = "Keep shapes fixed, or mark the dimension that varies with Bound"
	case len(graphs) > maxGraphs:
		count = fmt.Sprint(len(graphs), " graphs")
		remedy = "Run the same ops each time, and keep shapes fixed, or mark the dimension that varies with Bound"
	default:
		return
	}
	h.warned[o.At] = true
	e.host.Warn(fmt.Sprintf("%v keeps recompiling: %s so far (%s). %s.", o.At, count, m.Change, remedy))
}

// modelSizes returns the sizes that the live parameters have. There are only so
// many, so a line that meets them all, as an optimiser's does, will settle.
func (e *Engine) modelSizes() map[int]bool {
	sizes := map[int]bool{}
	for _, b := range e.buffers {
		if o := b.value.owner; o != nil && o.Parameter {
			sizes[ir.Count(b.typ.Dims)] = true
			for _, n := range b.typ.Dims {
				sizes[n] = true
			}
		}
	}
	return sizes
}

// sizesBut hashes an outline's sizes, and takes the given ones to be all alike.
func (o *outline) sizesBut(ignored map[int]bool) (hash uint32) {
	add := func(t ir.Type) {
		for _, n := range t.Dims {
			if ignored[n] {
				n = -1
			}
			hash = mix(hash, n)
		}
	}
	for _, t := range o.Arguments {
		add(t)
	}
	for _, s := range o.Steps {
		add(s.Result)
	}
	return hash
}
