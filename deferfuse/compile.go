package deferfuse

// The cache answers a key with a compileRequest as its source: Compile makes the bytes of an entry,
// and Load makes an executable of them, wherever they came from. For most backends the bytes are
// gotpu's own executable as JSON, which is checked on every load. A backend that has a compiler of
// its own stores that compiler's machine code instead.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/deferfuse/internal/spmd"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
)

// An executable is loaded on a backend, and measured for a chip.
type executable struct {
	*ir.Executable
	program backend.Program
	// unrolledFrom is set if the program is an unrolled graph's, and gives the graph's node for each of that one's.
	unrolledFrom []int
	event.Plan
}

// A compileRequest is the cache's source for one trace. It is used on the compiler's
// goroutine, so it holds no value, and nothing that the engine changes.
type compileRequest struct {
	graph   *ir.Graph
	scalars int
	backend backend.Backend
	chip    hbm.Chip
	outline *outline
	meta    cache.Meta
	site    *event.Site // of its last op

	// sites, options and compiled are for a backend's own compiler.
	sites    []*event.Site
	options  backend.Options
	compiled backend.Compiled
	// These are what Compile has made for the emulator, so that Load need not make them again.
	fused    *ir.Executable
	encoded  []byte
	unrolled *spmd.Unrolled

	// missed is set if it came to a compile, and similar then has what folders hold of its structure.
	missed  *cache.Miss
	similar []cache.Meta
	// familiar is set if the session has met its structure, so that folders need not be asked.
	familiar bool
	// modelSizes is taken when the request is made, so that no warning depends on when its compile ends.
	modelSizes map[int]bool
	// start and end are of its time on the compiler's goroutine.
	start, end time.Duration
}

func (d *Device) newRequest(t *trace, key cache.Key, options backend.Options) *compileRequest {
	e := d.engine
	o := e.outline(t, key)
	o.Options = options
	r := &compileRequest{
		graph: t.compiled(), scalars: len(t.scalars), backend: d.backend(), chip: e.chip, outline: o, site: t.values[len(t.values)-1].site,
		meta:       cache.Meta{Summary: t.summary(), MadeAt: o.At.String(), Options: d.target(options) + " " + o.Chip},
		familiar:   len(e.history.alike[key.Structure]) > 0,
		modelSizes: e.modelSizes(),
		options:    options,
	}
	if d.compiler() != nil {
		r.sites = t.describe().Sites
	}
	return r
}

func (r *compileRequest) Missed(miss cache.Miss) {
	r.missed = &miss
	if !r.familiar {
		r.similar = miss.Similar()
	}
}

func (r *compileRequest) Compile() (data []byte, meta cache.Meta, err error) {
	defer func() { // nothing else would on this goroutine, and the session would end
		if fault := recover(); fault != nil {
			err = fmt.Errorf("the compiler failed, which is a bug in gotpu: %v", fault)
		}
	}()
	if err := r.graph.Verify(); err != nil {
		return nil, meta, fmt.Errorf("an op lowered to a bad graph, which is a bug in gotpu: %w", err)
	}
	meta = r.meta
	meta.Signature = signature(r.graph)
	if c := r.backend.Capabilities().Compiler; c != nil {
		data, err = r.compileNatively(c)
	} else {
		r.fused = r.fuse()
		data, err = json.Marshal(r.fused)
		r.encoded = data
	}
	if err == nil {
		meta.Outline, err = json.Marshal(r.outline)
	}
	return data, meta, err
}

// compileNatively seals the result, since machine code cannot be checked when it is loaded.
func (r *compileRequest) compileNatively(c backend.Compiler) (data []byte, err error) {
	if r.compiled, data, err = c.Compile(r.graph, r.sites, r.options); err != nil {
		return nil, err
	}
	return cache.Seal(r.outline.key, data), nil
}

// loadNatively returns an executable whose kernels only describe the compiler's, for the ledger and reports.
func (r *compileRequest) loadNatively(c backend.Compiler, sealed []byte) (*executable, error) {
	if r.compiled == nil {
		data, err := cache.Unseal(r.outline.key, sealed)
		if err != nil {
			return nil, err
		}
		if r.compiled, err = c.Restore(r.graph, data, r.options); err != nil {
			return nil, err
		}
	}
	x := r.compiled.Kernels(r.graph.OnOneDevice())
	if x.Analysis != nil && r.backend.Capabilities().ShapesOnly {
		x.Analysis.ModelledBytes = r.modelledBytes()
	}
	return &executable{Executable: x, Plan: event.NewPlan(x, r.chip.Size), program: r.compiled}, nil
}

// modelledBytes is the graph's peak with gotpu's own kernels, arguments included. A foreign module has none.
func (r *compileRequest) modelledBytes() int64 {
	if r.graph.Nodes[len(r.graph.Nodes)-1].Prim == ir.Foreign {
		return 0
	}
	own := fusion.Compile(r.graph.OnOneDevice())
	plan := event.NewPlan(own, r.chip.Size)
	bytes := plan.Peak
	for _, size := range plan.Sizes[:own.Params] {
		bytes += size
	}
	return bytes
}

// fuse compiles what the emulator runs: for a mesh, all devices' shares in one executable.
func (r *compileRequest) fuse() *ir.Executable {
	switch {
	case r.graph.Mesh() == nil:
		return fusion.Compile(r.graph)
	case r.backend.Capabilities().ShapesOnly:
		return new(ir.Executable)
	}
	return fusion.Compile(r.unroll().Graph)
}

func (r *compileRequest) unroll() *spmd.Unrolled {
	if r.unrolled == nil {
		r.unrolled = spmd.Unroll(r.graph)
	}
	return r.unrolled
}

// loadOnMesh runs every device's share, and gives the ledgers and the reports one device's.
func (r *compileRequest) loadOnMesh(all *ir.Executable) (*executable, error) {
	one := fusion.Compile(r.graph.OnOneDevice())
	x := &executable{Executable: one, Plan: event.NewPlan(one, r.chip.Size)}
	var err error
	if r.backend.Capabilities().ShapesOnly {
		x.program, err = r.backend.Load(one)
		return x, err
	}
	unrolled := r.unroll()
	if !matches(all, unrolled.Graph, unrolled.Scalars()) {
		return nil, errAnotherGraph
	}
	x.program, err = r.backend.Load(all)
	x.program, x.unrolledFrom = unrolled.Program(x.program), unrolled.Sources
	return x, err
}

var errAnotherGraph = errors.New("the executable is for another graph")

// CheckExecutable returns an error unless data is an executable that is safe to run.
// One that is sealed is checked only when it is loaded.
func CheckExecutable(data []byte) error {
	if cache.Sealed(data) {
		return nil
	}
	_, err := decodeExecutable(data)
	return err
}

func decodeExecutable(data []byte) (*ir.Executable, error) {
	x := new(ir.Executable)
	err := json.Unmarshal(data, x)
	if err == nil {
		err = x.Check()
	}
	if err != nil {
		return nil, fmt.Errorf("the executable is not valid: %w", err)
	}
	return x, nil
}

// decode saves reading back what has just been compiled, which takes longer than compiling it.
func (r *compileRequest) decode(data []byte) (*ir.Executable, error) {
	if r.fused != nil && bytes.Equal(data, r.encoded) && r.fused.Check() == nil {
		return r.fused, nil
	}
	return decodeExecutable(data)
}

func (r *compileRequest) Load(data []byte) (*executable, error) {
	defer func() { r.end = event.Now() }()
	if c := r.backend.Capabilities().Compiler; c != nil {
		return r.loadNatively(c, data)
	}
	decoded, err := r.decode(data)
	if err != nil {
		return nil, err
	}
	if r.graph.Mesh() != nil {
		return r.loadOnMesh(decoded)
	}
	if !matches(decoded, r.graph, r.scalars) {
		return nil, errAnotherGraph
	}
	x := &executable{Executable: decoded, Plan: event.NewPlan(decoded, r.chip.Size)}
	x.program, err = r.backend.Load(x.Executable)
	return x, err
}

// matches reports whether an executable takes, gives and frees what the trace expects.
func matches(x *ir.Executable, g *ir.Graph, scalars int) bool {
	freed := map[int]bool{}
	for _, k := range x.Kernels {
		freed[k.Reuses] = true
		for _, b := range k.Frees {
			freed[b] = true
		}
		if slices.Min(k.Nodes) < 0 || slices.Max(k.Nodes) >= len(g.Nodes) {
			return false
		}
	}
	params, donated := 0, make([]bool, len(g.Nodes))
	for _, node := range g.Donated {
		donated[node] = true
	}
	for i, n := range g.Nodes {
		if n.Prim != ir.Param {
			continue
		}
		if params >= x.Params || !x.Buffers[params].Equal(n.Type) || freed[params] != donated[i] {
			return false
		}
		params++
	}
	return params == x.Params && x.Scalars == scalars &&
		slices.EqualFunc(x.Outputs, g.Outputs, func(b, node int) bool { return x.Buffers[b].Equal(g.Nodes[node].Type) })
}

// summary names a trace's distinct ops.
func (t *trace) summary() string {
	var names []string
	for _, v := range t.values {
		if v.buffer != nil {
			continue
		}
		if name, _, _ := strings.Cut(v.site.Op, "."); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return abridge(names, 8)
}

// signature gives the types that a graph takes and gives.
func signature(g *ir.Graph) string {
	var in, out []string
	for _, n := range g.Nodes {
		if n.Prim == ir.Param {
			in = append(in, n.Type.String())
		}
	}
	for _, node := range g.Outputs {
		out = append(out, g.Nodes[node].Type.String())
	}
	return "(" + abridge(in, 3) + ") → " + abridge(out, 2)
}

func abridge(items []string, most int) string {
	if len(items) > most+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}
