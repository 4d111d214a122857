package link

import (
	"fmt"
	"reflect"

	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/interp/internal/code"
	"github.com/gotpu/gotpu/interp/internal/hooks"
	"github.com/gotpu/gotpu/interp/internal/reify"
)

// Watch calls f, and tells state of all the Go state that this goroutine uses meanwhile.
// The caller does not hold the lock.
func (l *Linker) Watch(state *guard.Set, f func()) {
	// A later cell may make the code outdated, or give a type the method that an assertion asks for.
	outdatings, epoch := l.Types.Library.Outdatings(), l.epoch.Load()
	state.Require(source.Pos{}, 0, func() bool { return l.Types.Library.Outdatings() == outdatings && l.epoch.Load() == epoch })
	l.Runtime.Watch(state, &l.compiledCode, f)
}

// links is what the functions of a batch refer to. Their watched bodies must refer to the same,
// though those are compiled later, when a name may have come to mean something else.
type links struct {
	closures map[*code.Func]*hooks.Function
	// values has the variables and the declared functions.
	values map[code.Value]reflect.Value
}

// watchable gives a lowered function's body a second form, for when it is traced.
func (b *batch) watchable(lowered *code.Func, body reify.Callable) reify.Callable {
	l, shared := b.Linker, b.links
	return hooks.Watchable(body, func() (reify.Callable, error) { return l.compileWatched(lowered, shared) })
}

func (l *Linker) compileWatched(lowered *code.Func, shared links) (body reify.Callable, err error) {
	l.Types.Lock()
	defer l.Types.Unlock()
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	b := l.newBatch()
	b.links, b.watched = shared, true
	b.takers[b.file.Add(lowered)] = func(compiled reify.Callable) { body = compiled }
	err = b.compile()
	return body, err
}

// Watches implements lower.Linker.
func (b *batch) Watches(in *code.Instr) bool { return b.watched && hooks.Watches(in) }
