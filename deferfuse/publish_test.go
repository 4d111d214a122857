package deferfuse

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/ir"
)

var everything = snapshot.Query{UsageOfAll: true, Cache: true, Timeline: true, Detail: snapshot.AllPoints}

// cell runs steps of x = -√|x| as a cell, with a flush and a call of look after each.
func (r *rig) cell(x *Value, steps int, look func(pending *Value)) *Value {
	r.BeginCell("[1]", "fuse")
	for range steps {
		for _, p := range []ir.Prim{ir.Abs, ir.Sqrt, ir.Neg} {
			y := named("x", r.op(p, x))
			x.Drop()
			x = y
		}
		look(x)
		r.flush()
	}
	return x
}

func TestLaterWorkChangesNoSnapshot(t *testing.T) {
	r := newRig(t, 8)
	x := r.cell(r.tileOf(1), 3, func(*Value) {})
	r.must(r.Drain()())
	state, log := r.Snapshot(everything), r.LogOf(0)(10, 10)
	encode := func() string {
		text, err := json.Marshal([]any{state.Usage, state.Cache, state.Timeline, log})
		r.must(err)
		return string(text)
	}
	before := encode()
	r.flush(r.op(ir.Exp, x))
	r.cell(x, 3, func(*Value) {}).Drop()
	r.Collect()
	if after := encode(); after != before {
		t.Errorf("the snapshot was\n%s\nand is now\n%s", before, after)
	}
}

func TestLookingChangesNoKeyOrFigure(t *testing.T) {
	run := func(look func(r *rig, pending *Value)) (summary string) {
		r := newRig(t, 8)
		r.tileOf(0) // which only the collector frees
		x := r.cell(r.tileOf(1), 3, func(pending *Value) { look(r, pending) })
		r.Collect()
		r.want(x, -1)
		s := r.Snapshot(everything)
		for _, p := range s.Timeline.Points {
			summary += fmt.Sprintln(p.Step, p.High, p.Low)
		}
		for _, l := range r.launches() {
			summary += fmt.Sprintln(l.Key)
		}
		return summary + fmt.Sprint(s.Collections, s.Cache.Answers)
	}
	unwatched := run(func(*rig, *Value) {})
	watched := run(func(r *rig, pending *Value) {
		r.Snapshot(everything)
		pending.Preview()()
	})
	if watched != unwatched {
		t.Errorf("watched:\n%s\nunwatched:\n%s", watched, unwatched)
	}
}

func TestAnEmptyQueryCopiesNothing(t *testing.T) {
	r := newRig(t, 8)
	r.cell(r.tileOf(1), 3, func(*Value) {})
	r.must(r.Drain()())
	if s := r.Snapshot(snapshot.Query{}); s.Usage != nil || s.Cache.Entries != nil || s.Timeline.Points != nil || s.LiveBytes != tile {
		t.Errorf("got %+v", s)
	}
}

func TestDetailListsTheBuffersOfItsPoint(t *testing.T) {
	r := newRig(t, 8)
	// After the cell's own first step, these are steps 2 to 5. Two tiles are in use at steps 3 and 5.
	first, second := named("first", r.tileOf(1)), named("second", r.tileOf(2))
	first.Drop()
	second.Drop()
	named("third", r.tileOf(3))
	named("fourth", r.tileOf(4))
	for _, c := range []struct {
		query snapshot.Query
		want  []string
	}{
		{query: snapshot.Query{Detail: snapshot.NoPoints}},
		{query: snapshot.Query{Detail: snapshot.AtPeak}, want: []string{"first", "second"}},
		{query: snapshot.Query{Detail: snapshot.AtStep, Step: 4}, want: []string{"third"}},
		{query: snapshot.Query{Detail: snapshot.AtStep, Step: 99}, want: []string{"third", "fourth"}},
		{query: snapshot.Query{Detail: snapshot.AllPoints}, want: []string{"first", "second", "third", "fourth"}},
	} {
		c.query.Timeline = true
		var got []string
		for _, l := range r.Snapshot(c.query).Timeline.Lifetimes {
			got = append(got, l.Name)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v lists %v, want %v", c.query, got, c.want)
		}
	}
}
