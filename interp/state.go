package interp

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/interp/internal/check"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/interp/internal/snapshot"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// A state is the session's variables and all that they lead to, at one moment.
type state struct {
	data      *snapshot.Snapshot
	tensors   *inspect.Snapshot
	variables map[*check.Entity]variable
	// held has what each variable that is a tensor held, and sums a hash of each that is floats.
	held map[*check.Entity]*dispatch.Handle
	sums map[*check.Entity]uint64
}

func (st *state) close() { st.tensors.Close() }

func (s *Session) allVariables() (all map[*check.Entity]variable) {
	s.locked(func() { all = maps.Clone(s.variables.all) })
	return all
}

func inOrder(variables map[*check.Entity]variable) []variable {
	return slices.SortedFunc(maps.Values(variables), func(a, b variable) int { return a.Order() - b.Order() })
}

// alone runs f once no goroutine of a cell is running. One that a cell has waited for may take a moment to end.
func (s *Session) alone(ctx context.Context, f func() error) (err error) {
	for deadline, done := time.Now().Add(4*grace), false; ; time.Sleep(time.Millisecond) {
		s.linker.Alone(func() { done, err = true, f() })
		if done {
			return err
		} else if ctx.Err() != nil || time.Now().After(deadline) {
			return errors.New("a goroutine that a cell started is still running, and could be using the variables")
		}
	}
}

func (s *Session) takeState(ctx context.Context, name string) (*state, error) {
	st := &state{variables: s.allVariables(), held: map[*check.Entity]*dispatch.Handle{}, sums: map[*check.Entity]uint64{}}
	var pointers []reflect.Value
	for _, v := range inOrder(st.variables) {
		pointers = append(pointers, v.value())
	}
	s.runtime.BeginCell(name)
	defer interruptDevice(ctx)()
	return st, s.alone(ctx, func() (err error) {
		for e, v := range st.variables {
			if v.isTensor() {
				st.held[e] = v.handle()
			} else if numbers, ok := v.floats(); ok {
				st.sums[e] = hash(numbers)
			}
		}
		if st.data, err = snapshot.Take(pointers, hostmem.DefaultBudget()/2); err == nil {
			st.tensors, err = inspect.TakeSnapshot(st.data.Tensors)
		}
		return err
	})
}

// restore also empties the variables that have been defined since. An interrupt does not stop it half way.
func (s *Session) restore(ctx context.Context, st *state) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	all := s.allVariables()
	maps.Copy(all, st.variables)
	defer s.labelAll()
	return s.alone(ctx, func() error {
		var regained []*dispatch.Handle
		for e, h := range st.held {
			if all[e].handle() != h {
				regained = append(regained, h)
			}
		}
		if err := st.tensors.Restore(regained); err != nil {
			return err
		}
		for e, v := range all {
			if _, old := st.variables[e]; !old {
				v.empty()
			} else if v.isTensor() && v.handle() != st.held[e] {
				hooks.Rebind(e.Name, v.handle(), st.held[e])
			}
		}
		st.data.Restore()
		return nil
	})
}

// dropDisplaced empties the variables whose names the code has given to others. Its first
// run does that by itself, but later ones find the names given already.
func (s *Session) dropDisplaced(st *state) {
	now, dropped := s.allVariables(), false
	for e, v := range st.variables {
		if _, named := now[e]; !named && !e.Captured {
			s.linker.Alone(v.empty)
			dropped = true
		}
	}
	if dropped {
		s.labelAll()
	}
}

// addChanges adds the tensors, and the variables of floats, that are not as they were. It
// returns how many tensors have changed that the state does not have.
func (s *Session) addChanges(results *tensorinfo.Results, st *state) (missed int) {
	changed, missed := st.tensors.Changed()
	for _, p := range changed {
		results.AddTensor(p.Name, p)
	}
	variables := inOrder(s.allVariables())
	s.linker.Alone(func() {
		for _, v := range variables {
			if numbers, ok := v.floats(); ok && hash(numbers) != st.sums[v.Entity] {
				results.AddNumbers(v.Name, numbers)
			}
		}
	})
	return missed
}

func (v variable) floats() ([]float64, bool) {
	if kind := v.value().Elem().Kind(); kind != reflect.Float32 && kind != reflect.Float64 && kind != reflect.Slice {
		return nil, false
	}
	return floats(v.value().Elem().Interface())
}

func floats(value any) (numbers []float64, ok bool) {
	switch value := value.(type) {
	case float32:
		return []float64{float64(value)}, true
	case float64:
		return []float64{value}, true
	case []float32:
		for _, x := range value {
			numbers = append(numbers, float64(x))
		}
		return numbers, true
	case []float64:
		return value, true
	}
	return nil, false
}

var hashSeed = maphash.MakeSeed()

func hash(numbers []float64) uint64 {
	return maphash.Bytes(hashSeed, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(numbers))), 8*len(numbers)))
}
