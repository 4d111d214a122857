package replay

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"

	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/walk"
)

// boundless is the capacity of a replay, so that one that does not fit still has a peak.
const boundless = "1024PiB"

// Cell is the name of the cell that a replay runs its steps in.
const Cell = "replay"

// An Outcome is what a replay has learnt of the cell.
type Outcome struct {
	// Facts goes by Ref.
	Facts   []Fact
	Gathers []Gather
}

// A Fact describes a handle's tensor as it was made. It is zero if the replay did not make the handle.
type Fact struct {
	ir.Type
	// Tracked is set if a gradient flows through it. A Parameter collects one, or did until it was frozen.
	Tracked, Parameter bool
}

// A Gather is an op that could not work on the shards of an operand.
type Gather struct {
	Site       event.Site
	Operand    ir.Type
	Collective *ir.Collective
}

// A player runs one program.
type player struct {
	Program
	Outcome
	ctx  context.Context
	host standIn
	// main has the handles of the steps that run for the first time.
	main frame
	// ends gives the index at which each block ends, and lastUses the lost handles that each step is the last to use.
	ends     map[int]int
	lastUses map[int][]record.Ref
	compiled map[*record.Routine]*compiledFunction
	// held has the references to older tensors that the cell never saw.
	held []*core.Tensor
}

// Run replays a program on a goroutine of its own, as a cell that follows one which makes the older tensors.
// It then calls measure, for which the replay's runtime is the current one, as it is for a step's Instead.
func Run(ctx context.Context, program Program, measure func()) (Outcome, error) {
	p := &player{Program: program, ctx: ctx, compiled: map[*record.Routine]*compiledFunction{}}
	failure := make(chan error)
	go func() {
		var err error
		defer func() {
			// A changed program may be wrong in ways that no cell can be, and the session must outlive that.
			if r := recover(); r != nil {
				err = fmt.Errorf("the replay failed: %v", r)
			}
			failure <- err
		}()
		err = p.run(measure)
	}()
	err := <-failure
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return p.Outcome, err
}

func (p *player) run(measure func()) error {
	settings := maps.Clone(p.Settings)
	settings["backend"], settings["capacity"] = "dry", boundless
	if settings["mode"] == "debug" { // whose checks read values
		settings["mode"] = "strict"
	}
	rt, err := dispatch.New(dispatch.Options{Settings: settings, Host: &p.host, Isolated: true})
	if err != nil {
		return err
	}
	defer rt.Close()
	defer rt.Bind()()
	rt.OnGather(func(by *event.Site, operand ir.Type, cost *ir.Collective) {
		p.Gathers = append(p.Gathers, Gather{Site: *by, Operand: operand, Collective: cost})
	})
	p.index()
	return dispatch.Try(func() {
		asCell(rt, "before", p.restore)
		asCell(rt, Cell, func() { p.play(&p.main, 0, len(p.Steps)) })
		p.copyFacts()
		measure()
		runtime.KeepAlive(p)
	})
}

func asCell(rt *dispatch.Runtime, name string, f func()) {
	rt.BeginCell(name)
	f()
	if err := rt.EndCell(); err != nil {
		panic(err)
	}
}

// index finds where blocks end, and where lost handles are last used.
func (p *player) index() {
	p.Facts, p.main.handles = make([]Fact, p.Refs), make([]*dispatch.Handle, p.Refs)
	p.ends, p.lastUses = map[int]int{}, map[int][]record.Ref{}
	lastUse := map[record.Ref]int{}
	for _, ref := range p.Lost {
		lastUse[ref] = -1
	}
	var open []int
	for i, s := range p.Steps {
		if s.Kind.Begins() {
			open = append(open, i)
		} else if s.Kind.Ends() {
			p.ends[open[len(open)-1]] = i
			open = open[:len(open)-1]
		}
		if len(lastUse) == 0 {
			continue
		}
		for _, ref := range slices.Concat(s.Operands(), s.Results) {
			if _, lost := lastUse[ref]; lost {
				lastUse[ref] = i
			}
		}
	}
	for ref, i := range lastUse {
		p.lastUses[i] = append(p.lastUses[i], ref)
	}
}

func (p *player) learn(ref record.Ref, h *dispatch.Handle) {
	h.IfLive(func(_ *dispatch.Locked, t *core.Tensor) {
		p.Facts[ref] = Fact{Type: t.Type, Tracked: autograd.Tracked(t), Parameter: t.Store.Owner.Parameter}
		if p.Counted {
			t.Store.Flag(func(o *deferfuse.Owner) { o.Counted = true })
		}
	})
}

// copyFacts describes the handles in compiled calls that did not run their functions.
func (p *player) copyFacts() {
	for ref, original := range p.originals {
		if p.Facts[ref].DType == 0 {
			p.Facts[ref] = p.Facts[original]
		}
	}
}

// A compiledFunction stands for one of the user's traces.
type compiledFunction struct {
	*trace.Compiled
	// body runs the steps of the call that is being made.
	body func(given []*dispatch.Handle) []*dispatch.Handle
}

// standIn takes the interpreter's place, since a cell's graphs are cut only where a host counts references.
type standIn struct{ at source.Pos }

func (s *standIn) Here() source.Pos           { return s.at }
func (*standIn) SourceText(string) string     { return "" }
func (*standIn) Swallowed(*dispatch.Error)    {}
func (*standIn) Alone(f func())               { f() }
func (*standIn) Host(f func())                { f() }
func (*standIn) Watch(_ *guard.Set, f func()) { f() }
func (*standIn) Parts(any) map[walk.ID]string { return nil }
