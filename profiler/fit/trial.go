package fit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/optim"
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
	// Question has the Batch and the Accumulate that its GlobalBatch implies.
	Question
	study   *study
	subject subject
	runtime *dispatch.Runtime
	host    counted
	// after is called before the runtime is closed, even if the trial has failed.
	after func()
	// onMesh is nil on one device.
	onMesh *dist.Mesh
	// gathered is a note of the largest operand that an op could not take in shards.
	gathered      string
	gatheredBytes int64
	model         any
	// repeats has, for each cell that stands for some number of its like, that number.
	repeats map[int]float64
	// runner holds the KV cache. firstToken has how often each cell counts towards reading one prompt.
	runner     any
	firstToken map[int]float64
	// countsCompiles is set if it runs the question's Shapes. bounds then has, for each dimension of the first input, its bound or 0.
	countsCompiles bool
	bounds         []int
	census
	optimizer optim.Optimizer
	// objective says what the loss is.
	objective string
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

// inRuntime calls f with a new runtime as the goroutine's. It is on the dry backend, unless the settings name another.
func inRuntime(settings map[string]string, host *counted, f func(rt *dispatch.Runtime) error) error {
	all := map[string]string{"backend": "dry", "mode": "fuse"}
	maps.Copy(all, settings)
	rt, err := dispatch.New(dispatch.Options{Settings: all, Host: host, Isolated: true})
	if err != nil {
		return err
	}
	defer rt.Close()
	defer rt.Bind()()
	return f(rt)
}

// try loads the subject as a question says, and calls run, for which the trial's runtime is the current one.
func (s *study) try(q Question, run func(*trial)) error { return s.newTrial(s.subject, q).do(run) }

func (s *study) newTrial(subject subject, q Question) *trial {
	return &trial{Question: q, study: s, subject: subject, repeats: map[int]float64{}, firstToken: map[int]float64{}, after: func() {}}
}

func (t *trial) do(run func(*trial)) error {
	s := t.study
	if err := t.checkMesh(); err != nil {
		return err
	}
	if err := t.followGlobalBatch(); err != nil {
		return err
	}
	roomy := t.with(func(q *Question) {
		q.Settings["capacity"] = boundless
		if q.Settings["topology"] == "" || q.Settings["topology"] == "none" { // which would have all the devices
			q.Settings["devices"] = strconv.Itoa(q.devices() / t.replicas())
		}
	})
	return inRuntime(roomy.Settings, &t.host, func(rt *dispatch.Runtime) (err error) {
		t.runtime = rt
		defer runtime.KeepAlive(t) // or the ledger would refund its tensors
		defer context.AfterFunc(s.ctx, rt.Interrupt)()
		defer t.after()
		failure := tensor.Try(func() {
			t.stage("load", func() { err = t.load() })
			if err == nil {
				run(t)
			}
		})
		if failure != nil && err == nil { // whose line and call are the trial's, and mean nothing to the user
			err = errors.New(strings.TrimPrefix(strings.TrimPrefix(failure.Error(), t.host.stage+": "), "Call: "))
		}
		return cmp.Or(s.ctx.Err(), err)
	})
}

// verdict runs a question whole, as gotpu fit --verdict-only does.
func (s *study) verdict(q Question) (r profiler.Fit, err error) {
	if s.step != nil {
		return s.step.verdict(q)
	}
	err = s.try(q, func(t *trial) {
		t.runAsked()
		r = t.report()
	})
	return r, err
}

// peak is verdict for a search that needs no more of it.
func (s *study) peak(q Question) (bytes int64, err error) {
	if s.step != nil {
		r, err := s.step.verdict(q)
		return r.PeakBytes, err
	}
	err = s.try(q, func(t *trial) {
		t.runAsked()
		bytes = highest(cellsAfterGC()).PeakBytes
	})
	return bytes, err
}

func (t *trial) load() (err error) {
	t.makeMesh()
	if t.model, err = t.subject.load(t); err != nil {
		return err
	}
	label(modelRoot, t.model)
	if err := t.takeCensus(); err != nil || !t.Train {
		return err
	}
	t.optimizer = t.newOptimizer()
	return nil
}

// stage runs f as a cell. Its ops have the stage's name for a line, unless they have one in Python.
func (t *trial) stage(name string, f func()) {
	t.beginCell(name)
	f()
	t.endCell(1)
}

func (t *trial) beginCell(name string) {
	t.host.stage = name
	t.runtime.BeginCell(name)
	if t.study.ctx.Err() != nil { // of which BeginCell may have cleared the interrupt
		panic(dispatch.ErrInterrupted)
	}
}

// endCell counts the cell's work some number of times.
func (t *trial) endCell(times float64) {
	if err := t.runtime.EndCell(); err != nil {
		panic(err)
	}
	if times != 1 {
		t.repeats[latestRun()] = times
	}
}

// nextCell goes on with the stage in a new cell, and counts the work of the last some number of times.
func (t *trial) nextCell(times float64) {
	t.endCell(times)
	t.beginCell(t.host.stage)
}

func latestRun() int {
	profiler.CacheAfterCompiles()
	return dispatch.LogNow(0, 0, 0).Run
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
	for i, spec := range t.subject.inputs(t, t.whole(shape)) {
		x := t.spreadInput(t.send(spec.Type), t.whole(shape))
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

// send returns zeros, which are on the host if they are to be spread.
func (t *trial) send(typ ir.Type) (x *tensor.Tensor) {
	t.offMesh(func() { x = (*tensor.Tensor)(dispatch.Write("input", typ, func(b []byte) { clear(b) })) })
	return x
}

// hold has results computed, and keeps them until the next stage.
func (t *trial) hold(results ...*tensor.Tensor) {
	label(outputRoot, results)
	t.held = append(t.held, results...)
}

func (t *trial) autocast(f func()) { tensor.Autocast(cmp.Or(t.Autocast, tensor.Float32), f) }

// predict is a cell of inference, whose work counts some number of times.
func (t *trial) predict(name string, times float64, shape []int, f func(in []*tensor.Tensor) []*tensor.Tensor) {
	t.beginCell(name)
	in := t.feed(shape)
	tensor.NoGrad(func() { t.autocast(func() { t.hold(f(in)...) }) })
	t.endCell(times)
}

// train is a stage of training.
func (t *trial) train(name string, shape []int) {
	t.stage(name, func() {
		in := t.feed(shape)
		if t.passes() > 1 {
			t.hold(t.accumulate(in))
		} else {
			loss := t.loss(in)
			t.hold(loss)
			loss.Backward()
		}
		t.update()
	})
}

func (t *trial) loss(in []*tensor.Tensor) (loss *tensor.Tensor) {
	t.autocast(func() { loss = t.subject.loss(t, in) })
	return loss
}

// accumulate runs a step's passes. Each after the first does the same work in the same memory, so of those it runs
// the model only in the last, which it counts for all. The others give a loss that costs nothing.
func (t *trial) accumulate(in []*tensor.Tensor) *tensor.Tensor {
	pass, last := 0, t.passes()-1
	loss := optim.Accumulate(t.passes(), in, func(part []*tensor.Tensor) *tensor.Tensor {
		defer func() { pass++ }()
		switch {
		case pass == 0 || last == 1:
		case pass == last:
			t.nextCell(0)
		default:
			if pass == 1 {
				t.nextCell(1)
			}
			return t.nothing()
		}
		return t.loss(part)
	})
	if last > 1 {
		t.nextCell(float64(last))
	}
	return loss
}

// nothing is a loss that depends on no parameter. It is sent from the host, so that it takes a buffer as a real one does.
func (t *trial) nothing() *tensor.Tensor {
	return t.spreadInput(t.send(ir.Type{DType: ir.Float32}), nil).RequireGrad()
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

func (t *trial) runAsked() { t.run(t.shape()) }

// shape is that of the first input in one pass, for each group of devices.
func (t *trial) shape() []int { return t.subject.shape(&t.Question) }

// whole gives the shape for all devices and passes, from that for one group in one pass. A batch that an
// export has frozen is shared out instead.
func (t *trial) whole(shape []int) []int {
	groups := t.groups()
	if _, _, frozen := t.subject.batches(); frozen != nil {
		groups = 1
	}
	whole := slices.Clone(shape)
	if len(whole) > 0 {
		whole[0] *= groups * t.passes()
	}
	return whole
}
