package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A run is a safetensors file. The model's tensors are under "model.", those of
// optimiser i under "optimizer.i.", and the rest is JSON in the metadata.
const (
	runKey      = "gotpu.run"
	runVersion  = 1
	modelPrefix = "model."
)

type run struct {
	Version int    `json:"version"`
	Step    int    `json:"step"`
	Seed    uint64 `json:"seed"`
	Draws   uint64 `json:"draws"`
	// Optimizers has the fields of each.
	Optimizers []map[string]json.RawMessage `json:"optimizers"`
}

func optimizerPrefix(i int) string { return fmt.Sprintf("optimizer.%d.", i) }

// SaveRun writes all that training needs to go on exactly: a model's tensors, each
// optimiser's state, fields and place in its schedule, and the state of the random numbers.
// Step is any count of the caller's, as of epochs, which [LoadRun] gives back. Gradients
// are not saved, and nor are quantised weights, which training cannot change. If it fails or is
// killed, what was at the path stays.
func SaveRun(path string, step int, model any, optimizers ...optim.Optimizer) (err error) {
	if err := checkParts(model, optimizers); err != nil {
		return cannotSave(path, err)
	}
	tensors := map[string]*tensor.Tensor{}
	defer freeAll(tensors)
	add := func(prefix string, state map[string]*tensor.Tensor) {
		for name, t := range state {
			tensors[prefix+name] = t
		}
	}
	r := run{Version: runVersion, Step: step}
	err = tensor.Try(func() {
		state, packed := stateApart(model)
		freeAll(packed)
		add(modelPrefix, state)
		for i, o := range optimizers {
			add(optimizerPrefix(i), stateOf(o, (*tensor.Tensor).Keep))
		}
		random := dispatch.Random()
		r.Seed, r.Draws = random.Seed, random.Draws
	})
	for i, o := range optimizers {
		r.Optimizers = append(r.Optimizers, map[string]json.RawMessage{})
		for name, field := range fieldsOf(o) {
			text, failed := json.Marshal(field.Interface())
			r.Optimizers[i][name] = text
			if failed != nil {
				err = fmt.Errorf("the optimiser's %s is %v", name, field)
			}
		}
	}
	if err != nil {
		return cannotSave(path, err)
	}
	text, _ := json.Marshal(r)
	return save(path, tensors, map[string]string{runKey: string(text)})
}

// stateApart returns a model's state dict in two parts, of which the second has its quantised weights.
func stateApart(model any) (ordinary, packed map[string]*tensor.Tensor) {
	ordinary, packed = nn.StateDict(model), map[string]*tensor.Tensor{}
	for name, t := range ordinary {
		if IsPacked(t) {
			packed[name] = t
			delete(ordinary, name)
		}
	}
	return ordinary, packed
}

// LoadRun undoes [SaveRun], for a model and optimisers that are made as those were, and
// returns its step. A schedule is code, so the caller gives it again. If the file does not
// fit them, or the load fails or is interrupted, nothing changes. If there is no file, the error matches fs.ErrNotExist.
func LoadRun(path string, model any, optimizers ...optim.Optimizer) (step int, err error) {
	if err := checkParts(model, optimizers); err != nil {
		return 0, err
	}
	f, err := Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	r, err := f.readRun()
	if err == nil {
		if failed := tensor.Try(func() { err = r.restore(f, model, optimizers) }); failed != nil {
			err = failed
		}
	}
	if err != nil {
		return 0, fmt.Errorf("cannot resume from %s: %w", path, err)
	}
	return r.Step, nil
}

func checkParts(model any, optimizers []optim.Optimizer) error {
	if _, swapped := model.(optim.Optimizer); swapped || model == nil {
		return errors.New("a run needs a model, and then its optimisers")
	}
	for i, o := range optimizers {
		if v := reflect.ValueOf(o); o == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			return fmt.Errorf("optimiser %d is nil", i)
		}
	}
	return nil
}

func (f *File) readRun() (r run, err error) {
	text, found := f.metadata[runKey]
	if !found {
		return r, errors.New("it is not from SaveRun; Load and nn.LoadStateDict take weights alone")
	}
	err = json.Unmarshal([]byte(text), &r)
	switch {
	case r.Version > runVersion:
		return r, fmt.Errorf("it is in version %d of the format, and this gotpu reads up to %d; use a newer one", r.Version, runVersion)
	case err != nil || r.Version < 1:
		return r, fmt.Errorf("its description is damaged: %.200q", text)
	}
	return r, nil
}

// restore loads everything as one transaction, so that any failure undoes it all.
func (r run) restore(f *File, model any, optimizers []optim.Optimizer) (err error) {
	const op = "LoadRun"
	if len(r.Optimizers) != len(optimizers) {
		return fmt.Errorf("it was saved with %d optimisers, not %d", len(r.Optimizers), len(optimizers))
	}
	if err := f.fits(model); err != nil {
		return err
	}
	done := false
	for _, o := range optimizers {
		finish := keepOptimizer(o)
		defer func() { finish(done) }()
	}
	failed := tensor.Try(func() {
		dispatch.Load(op, func() {
			if err = r.load(f, model, optimizers); err != nil {
				dispatch.Fail(op, "%v", err)
			}
		})
	})
	if err = cmp.Or(err, failed); err != nil {
		return err
	}
	done = true
	dispatch.SetRandom(dispatch.RandomState{Seed: r.Seed, Draws: r.Draws})
	return nil
}

func (r run) load(f *File, model any, optimizers []optim.Optimizer) error {
	for i, o := range optimizers {
		err := setFields(o, r.Optimizers[i])
		if err == nil {
			err = f.loadUnder(optimizerPrefix(i), isOwn(o), o.LoadStateDict)
		}
		if err != nil {
			return fmt.Errorf("optimiser %d: %w", i, err)
		}
	}
	return f.loadUnder(modelPrefix, true, func(state map[string]*tensor.Tensor) error {
		ordinary, packed := stateApart(model)
		freeAll(ordinary)
		maps.Copy(state, packed) // which stay as they are
		return nn.LoadStateDict(model, state)
	})
}

// keepOptimizer remembers what a transaction does not undo: an optimiser's fields, and the state
// of one that the user wrote. The function that it returns puts them back, unless the load is done.
func keepOptimizer(o optim.Optimizer) (finish func(done bool)) {
	putFieldsBack := keepFields(o)
	var state map[string]*tensor.Tensor
	if !isOwn(o) {
		state = stateOf(o, (*tensor.Tensor).Clone)
	}
	return func(done bool) {
		if done {
			freeAll(state)
			return
		}
		putFieldsBack()
		if !isOwn(o) {
			// During an interrupt this fails if it copies tensors, but then the transaction has undone its copies.
			_ = tensor.Try(func() { _ = o.LoadStateDict(state) })
		}
	}
}

func (f *File) fits(model any) error {
	wanted, given := map[string][]int{}, map[string][]int{}
	for name, t := range nn.StateDict(model) {
		if !IsPacked(t) {
			wanted[name] = t.Shape()
		}
		t.Free()
	}
	for name, e := range f.entries {
		if rest, ok := strings.CutPrefix(name, modelPrefix); ok {
			given[rest] = e.dims
		}
	}
	return statedict.Mismatch(wanted, given)
}

// loadUnder gives into the tensors whose names have a prefix. If it copies them, they are freed.
func (f *File) loadUnder(prefix string, copies bool, into func(map[string]*tensor.Tensor) error) error {
	state := map[string]*tensor.Tensor{}
	if copies {
		defer freeAll(state)
	}
	for _, name := range f.Names() {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			t, err := f.Tensor(name)
			if err != nil {
				return err
			}
			state[rest] = t
		}
	}
	return into(state)
}

// isOwn reports whether o is of package optim, and so keeps no handle that it is given or gives.
func isOwn(o optim.Optimizer) bool {
	switch o.(type) {
	case *optim.Adam, *optim.SGD:
		return true
	}
	return false
}

// stateOf returns handles that are the caller's to free, whoever wrote the optimiser.
func stateOf(o optim.Optimizer, take func(*tensor.Tensor) *tensor.Tensor) map[string]*tensor.Tensor {
	state := o.StateDict()
	if !isOwn(o) {
		state = maps.Clone(state)
		for name, t := range state {
			state[name] = take(t)
		}
	}
	return state
}

// fieldsOf returns an optimiser's exported numbers and flags.
func fieldsOf(o optim.Optimizer) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	if v := reflect.Indirect(reflect.ValueOf(o)); v.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(v.Type()) {
			if value, err := v.FieldByIndexErr(field.Index); err == nil && value.CanSet() && (value.CanFloat() || value.CanInt() || value.Kind() == reflect.Bool) {
				fields[field.Name] = value
			}
		}
	}
	return fields
}

// keepFields returns a function that puts an optimiser's fields back as they are now.
func keepFields(o optim.Optimizer) func() {
	before := map[string]any{}
	for name, field := range fieldsOf(o) {
		before[name] = field.Interface()
	}
	return func() {
		for name, field := range fieldsOf(o) {
			field.Set(reflect.ValueOf(before[name]))
		}
	}
}

// setFields leaves a field that the file lacks as it is, so that an optimiser may gain some.
func setFields(o optim.Optimizer, saved map[string]json.RawMessage) error {
	fields := fieldsOf(o)
	for _, name := range slices.Sorted(maps.Keys(saved)) {
		if field, found := fields[name]; !found {
			return fmt.Errorf("it was of another kind than %T, with a field %.40q", o, name)
		} else if json.Unmarshal(saved[name], field.Addr().Interface()) != nil {
			return fmt.Errorf("its %s is %.40q", name, saved[name])
		}
	}
	return nil
}
