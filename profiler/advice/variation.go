package advice

// This file lets package fit replay a cell under changes that the user has asked for. They are those of the remedies,
// but a batch may also grow, and may be shared among devices.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/dispatch/sharding"
	"github.com/gotpu/gotpu/internal/ir"
)

// A Cell is a recording that is ready to be replayed.
type Cell struct {
	study *study
	batch batch
	// ownSteps is 0, or counts the entries that are the cell's own if a part of a second step follows them.
	ownSteps int
	// Batch is the first size of what its model is given, or 0 if that is not known.
	Batch int
	// Steps counts those of its loop that a replay has, and is 1 if it has no loop.
	Steps int
	// Trains is set if it takes a gradient.
	Trains bool
	// Notes say how a replay falls short of the cell, if it does.
	Notes []string
}

// A Variation is a change to a cell. The zero value changes nothing.
type Variation struct {
	// Settings take the place of the cell's own.
	Settings map[string]string
	// Batch is that of all devices.
	Batch    int
	Autocast ir.DType
	// Checkpoint takes the way that saves most.
	Checkpoint, Flash bool
	// Mesh, if not nil, shares the batch among all of its devices. Shards lists the axes along which they also share
	// the parameters and the optimiser's state, as under FSDP.
	Mesh   *ir.Mesh
	Shards []int
}

// Open replays a recording as it is, to learn what can be changed in it.
func Open(ctx context.Context, r *dispatch.Recording) (c *Cell, err error) {
	if r.Obstacle != "" {
		return nil, fmt.Errorf("%s cannot be replayed, since at %v %s", r.Cell, r.ObstacleAt, r.Obstacle)
	}
	s := newStudy(ctx, r, sourcesOf(replay.Host(), r.Cell))
	s.takesAnySaving = true
	c = &Cell{study: s}
	fault := contained(func() {
		if err = s.replayAsItIs(); err == nil {
			c.addSecondStep()
			c.measure()
		}
	})
	if err = errors.Join(fault, err); err != nil {
		return nil, fmt.Errorf("%s cannot be replayed: %w", r.Cell, err)
	}
	return c, nil
}

// addSecondStep is for a cell whose one step makes its optimiser's state. Later steps begin with that.
func (c *Cell) addSecondStep() {
	s := c.study
	update := slices.IndexFunc(s.Steps, isUpdate)
	makesState := func(step replay.Step) bool {
		return step.Label == "State" && step.Kind == record.Op && slices.Contains([]string{"zeros_like", "full_like", "new_full"}, step.Op.Name)
	}
	if s.recording.Unfinished || update < 0 || slices.ContainsFunc(s.Steps[update+1:], isUpdate) || !slices.ContainsFunc(s.Steps[update:], makesState) {
		return
	}
	asItRan := s.excerpt
	s.Steps = slices.Clone(s.Steps)
	var t trial
	var err error
	fault := contained(func() {
		s.stepAgain(update)
		t, err = s.try()
	})
	if fault != nil || err != nil {
		s.excerpt = asItRan
		c.Notes = append(c.Notes, "The cell took its optimiser's first step. Later steps begin with its state, and need more; run another, and plan that.")
		return
	}
	s.base, s.flow, c.ownSteps = t, newFlow(s.Program, t.Facts), len(asItRan.Steps)
}

func (c *Cell) measure() {
	s := c.study
	c.batch = s.findBatch()
	c.Batch = c.batch.size
	inStep := false
	for _, step := range s.Steps {
		if takesGradient(step) && !inStep {
			c.Steps++
			c.Trains, inStep = true, true
		} else if isUpdate(step) {
			inStep = false
		}
	}
	if s.stride.steps > 0 && !slices.ContainsFunc(s.Steps, isUpdate) {
		c.Steps = int(s.steps - s.stride.repeats*float64(s.stride.steps) + 0.5)
	}
	c.Steps = max(c.Steps, 1)
	if s.recording.Unfinished || s.recording.Cut && s.stride.steps == 0 {
		c.Notes = append(c.Notes, s.covers)
	}
	c.Notes = append(c.Notes, s.report.Notes[1:]...) // which compare the replay with the cell
}

// Replay runs the cell under a variation, and calls measure, for which the replay's runtime is the current one. It returns the
// HBM that this leaves out: that of the session's other tensors, and what the rest of a loop would leak.
// If it adds a part of a second step, for the sake of its peak, it calls afterFirst before that.
func (c *Cell) Replay(v Variation, afterFirst, measure func()) (beside int64, err error) {
	s := c.study
	var changes []func(*draft)
	if fault := contained(func() { changes, err = c.changesFor(v) }); fault != nil || err != nil {
		return 0, errors.Join(fault, err)
	}
	t, err := s.try(append(changes, func(d *draft) {
		d.measure = measure
		if c.ownSteps > 0 {
			d.before[c.ownSteps] = slices.Insert(d.before[c.ownSteps], 0, d.custom(-1, nil, nil, func([]any) []*dispatch.Handle {
				afterFirst()
				return nil
			}))
		}
	})...)
	return s.ballast + int64(s.stride.repeats*t.growth*float64(s.stride.steps)), err
}

func (c *Cell) changesFor(v Variation) (changes []func(*draft), err error) {
	s := c.study
	changes = append(changes, func(d *draft) {
		d.Settings = maps.Clone(d.Settings)
		maps.Copy(d.Settings, v.Settings)
		if v.Mesh != nil {
			d.Settings["devices"] = strconv.Itoa(len(v.Mesh.Devices))
		}
	})
	if v.Batch != 0 && v.Batch != c.Batch || v.Mesh != nil {
		if c.Batch == 0 {
			return nil, errors.New("no batch was found in the cell, which would be the first size of what meets a parameter in a product")
		}
		changes = append(changes, func(d *draft) { c.resize(d, v) })
	}
	if v.Mesh != nil {
		changes = append(changes, func(d *draft) { c.spread(d, v) })
	}
	if v.Autocast != 0 {
		changes = append(changes, func(d *draft) { d.changeSites(func(site *record.Site) { site.Autocast = v.Autocast }) })
	}
	if v.Flash {
		found := s.flashAttention()
		if len(found) == 0 {
			return nil, errors.New("the cell has no attention that flash attention could replace")
		}
		changes = append(changes, found[0].change)
	}
	if v.Checkpoint {
		found := s.checkpointing()
		if len(found) == 0 {
			return nil, errors.New("the cell has no module that checkpointing would save memory in")
		}
		changes = append(changes, found[0].change)
	}
	return changes, nil
}

// resize gives the batch any size. Data that it was a part of may be too small for that, so it is then sent anew.
func (c *Cell) resize(d *draft, v Variation) {
	s, b := c.study, c.batch
	resized := func(t ir.Type) ir.Type { return ir.Type{DType: t.DType, Dims: append([]int{v.Batch}, t.Dims[1:]...)} }
	r := &resizing{study: s, from: b.size, to: v.Batch, sizes: func(step int, sizes []int) []int {
		if !b.makes[step] || len(sizes) == 0 || sizes[0] < 0 {
			return nil
		}
		return resized(ir.Type{Dims: sizes}).Dims
	}}
	r.apply(d)
	isPart := v.Mesh == nil && v.Batch <= b.size
	for i := range b.makes {
		if step := s.Steps[i]; takesRows(step) && !isPart {
			d.Steps[i].Instead = func([]any) []*dispatch.Handle {
				return []*dispatch.Handle{dispatch.Write(step.Label, resized(s.result(step).Type), func([]byte) {})}
			}
		}
	}
	for _, old := range b.olders {
		t := &d.Tensors[old]
		if !isPart && (len(t.Views) > 0 || t.Base >= 0) {
			own := d.Storages[t.Storage]
			own.Refs = 1
			d.Storages = append(d.Storages, own)
			t.Storage, t.Base, t.Views = len(d.Storages)-1, -1, nil
		}
		d.TakeFirstRows(old, v.Batch)
	}
}

// spread places the batch and the model's state. Any other tensor is replicated when it meets those.
func (c *Cell) spread(d *draft, v Variation) {
	s, byRows := c.study, v.Mesh.Replicate()
	for a := range v.Mesh.Axes {
		byRows = byRows.With(a, 0, false)
	}
	asWeight := func(t ir.Type) *ir.Sharding {
		to := v.Mesh.Replicate()
		for _, a := range v.Shards {
			if dim := slices.IndexFunc(t.Dims, func(size int) bool { return size >= v.Mesh.Axes[a].Size }); dim >= 0 {
				to = to.With(a, ir.Placement(dim), true)
			}
		}
		return to
	}
	for i, storage := range d.Storages {
		if storage.Device != "cpu" && (storage.Parameter || storage.Mutated) {
			d.Storages[i].Sharding = asWeight(storage.Type)
		}
	}
	for _, t := range d.Tensors {
		if t.Grad >= 0 {
			grad := &d.Storages[d.Tensors[t.Grad].Storage]
			grad.Sharding = asWeight(grad.Type)
		}
	}
	for _, old := range c.batch.olders {
		d.Storages[d.Tensors[old].Storage].Sharding = byRows
	}
	for i, step := range s.Steps {
		switch {
		case c.batch.makes[i]:
			d.replaceAfter(i, step.Results[0], func(h *dispatch.Handle) *dispatch.Handle { return sharding.Distribute(step.Label, h, byRows) })
		case step.Kind == record.RequireGrad:
			d.after[i] = append(d.after[i], d.custom(i, []any{step.Results[0]}, nil, func(args []any) []*dispatch.Handle {
				h := replay.Handle(args[0])
				sharding.Place(step.Label, h, asWeight(h.Type(step.Label)))
				return nil
			}))
		}
	}
}
