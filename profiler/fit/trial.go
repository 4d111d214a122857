package fit

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A trial names its tensors as if variables of these names held them.
const (
	modelRoot     = "model"
	optimizerRoot = "optimizer"
	cacheRoot     = "cache"
	inputRoot     = "input"
	outputRoot    = "output"
)

// boundless is the capacity of a trial, so that one that does not fit still has a peak.
const boundless = "1024PiB"

// A trial is one run of the subject, in a runtime of its own. So no figure depends on which
// trials came before it.
type trial struct {
	*study
	target
	// mesh is nil on one device.
	mesh *dist.Mesh
	// gathered is a note of the largest operand that an op could not take in shards.
	gathered      string
	gatheredBytes int64
	model         any
	// running names the latest stage.
	running string
	// bounds has, for each dimension of the first input, its bound or 0.
	bounds []int
	census
	updater
	// held is what the latest stage took and gave.
	held []*tensor.Tensor
}

// counted stands in for the interpreter. A trial frees each tensor as a cell would, so its
// graphs are cut as a cell's are.
type counted struct {
	// stage stands for the user's line.
	stage string
}

func (c *counted) Here() source.Pos { return source.Pos{Unit: c.stage} }

func (*counted) SourceText(string) string { return "" }

func (*counted) Swallowed(*dispatch.Error) {}

func (*counted) Alone(f func()) { f() }

func (*counted) Host(f func()) { f() }

func (*counted) Watch(_ *guard.Set, f func()) { f() }

func (*counted) Parts(model any) map[walk.ID]string { return walk.Parts[tensor.Tensor](model, 0) }

// start closes the last trial's runtime, and binds the goroutine to a new one.
func (s *study) start(settings map[string]string) error {
	all := map[string]string{"backend": "dry", "mode": "fuse"}
	maps.Copy(all, s.Settings)
	maps.Copy(all, settings)
	s.stop()
	rt, err := dispatch.New(dispatch.Options{Settings: all, Host: &s.host})
	if err == nil {
		s.runtime, s.unbind = rt, rt.Bind()
	}
	return err
}

func (s *study) stop() {
	if s.runtime != nil {
		s.unbind()
		s.runtime.Close()
		s.runtime = nil
	}
}

// try loads the model on a target, and calls run.
func (s *study) try(on target, run func(*trial)) (*trial, error) {
	return s.tryWith(map[string]string{}, on, run)
}

// tryWith is try, with more settings.
func (s *study) tryWith(settings map[string]string, on target, run func(*trial)) (*trial, error) {
	maps.Copy(settings, map[string]string{"chip": on.chip, "devices": strconv.Itoa(on.devices), "capacity": boundless})
	if err := s.start(settings); err != nil {
		return nil, err
	}
	t := &trial{study: s, target: on}
	s.latest = t
	var unloaded error
	err := tensor.Try(func() {
		t.stage("load", func() { unloaded = t.load() })
		if unloaded == nil {
			run(t)
		}
	})
	if err != nil { // whose line and call are the trial's, and mean nothing to the user
		err = errors.New(strings.TrimPrefix(strings.TrimPrefix(err.Error(), t.running+": "), "Call: "))
	}
	return t, cmp.Or(unloaded, err)
}

func (t *trial) load() (err error) {
	t.makeMesh()
	t.offMesh(func() { t.model, err = t.subject.load() })
	if err != nil {
		return err
	}
	label(modelRoot, t.model)
	t.spreadModel()
	if err := t.takeCensus(); err != nil || !t.Train {
		return err
	}
	t.updater = newUpdater(t.Question, t.trained)
	return nil
}

// stage runs f as a cell. Its ops have the stage's name for a line, unless they have one in Python.
func (t *trial) stage(name string, f func()) {
	t.running = name
	t.host.stage = name
	t.runtime.BeginCell(name)
	f()
	if err := t.runtime.EndCell(); err != nil {
		panic(err)
	}
}

// label names the tensors that something leads to, which also has them computed.
func label(root string, holder any) {
	var found []inspect.Listing
	walk.Find(holder, 0, func(path string, t *tensor.Tensor) {
		if root == cacheRoot && strings.HasPrefix(path, "-") { // the model that it is for
			return
		}
		h := (*dispatch.Handle)(t)
		name := strings.TrimSuffix(strings.ReplaceAll(root+"."+path, ".-.", "."), ".")
		h.Label(name)
		found = append(found, inspect.Listed(h, name))
	})
	inspect.Catalogue(root, found...)
}

func free(tensors ...*tensor.Tensor) {
	for _, t := range tensors {
		t.Free()
	}
}

// feed drops what the last stage held, and sends new inputs from the host.
func (t *trial) feed(shape []int) []*tensor.Tensor {
	free(t.held...)
	var in []*tensor.Tensor
	named := map[string]*tensor.Tensor{}
	for i, spec := range t.subject.inputs(t.whole(shape)) {
		var x *tensor.Tensor
		t.offMesh(func() { x = (*tensor.Tensor)(dispatch.Write("input", spec.Type, func(b []byte) { clear(b) })) })
		x = t.spreadInput(x, t.whole(shape))
		for d, bound := range t.boundsOf(i, shape) {
			if unbounded := x; bound > 0 {
				x = x.Bound(d, bound)
				unbounded.Free()
			}
		}
		in = append(in, x)
		named[spec.name] = x
	}
	label(inputRoot, named)
	t.held = slices.Clone(in)
	return in
}

// hold has results computed, and keeps them until the next stage.
func (t *trial) hold(results ...*tensor.Tensor) {
	label(outputRoot, results)
	t.held = append(t.held, results...)
}

func (t *trial) autocast(f func()) { tensor.Autocast(cmp.Or(t.Autocast, tensor.Float32), f) }

// predict is a stage of inference.
func (t *trial) predict(name string, shape []int, f func(in []*tensor.Tensor) []*tensor.Tensor) {
	t.stage(name, func() {
		in := t.feed(shape)
		tensor.NoGrad(func() { t.autocast(func() { t.hold(f(in)...) }) })
	})
}

// train is a stage of training.
func (t *trial) train(name string, shape []int) {
	t.stage(name, func() {
		var loss *tensor.Tensor
		in := t.feed(shape)
		t.autocast(func() { loss = t.subject.loss(t.model, in) })
		t.hold(loss)
		loss.Backward()
		t.update()
	})
}

// run takes two steps of training, since an optimiser has no state until the first ends.
func (t *trial) run(shape []int) {
	if !t.Train {
		t.subject.infer(t, shape)
		return
	}
	t.train("first step", shape)
	t.train("step", shape)
}

func (t *trial) runAsked() { t.run(t.subject.shape()) }

// stages lists the cells of the latest trial.
func stages() []profiler.Cell {
	profiler.HBMAfterGC() // which settles the peaks
	return profiler.TimelineNow().Cells
}

// highest returns the last stage that has the peak.
func highest(cells []profiler.Cell) (top profiler.Cell) {
	for _, c := range cells {
		if c.PeakBytes >= top.PeakBytes {
			top = c
		}
	}
	return top
}

// timed returns the stage whose time is the step's.
func timed(cells []profiler.Cell) (step profiler.Cell) {
	for _, c := range cells {
		if c.Name != "decode" {
			step = c
		}
	}
	return step
}
