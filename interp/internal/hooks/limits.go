package hooks

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/hostmem"
	"github.com/gotpu/gotpu/internal/units"
)

// Go ends the process when a stack or the heap cannot grow, so code is stopped short of that.
const (
	maxDepth   = 120_000
	depthCheck = 1000
	// deepEnoughToRelease is a depth at which a goroutine has taken tens of megabytes.
	deepEnoughToRelease = 10_000
	// maxStack is the largest stack that Go can have. One of this size could not double again.
	maxStack = 1 << 30
	// worthChecking is the size from which an allocation is compared with the room left.
	worthChecking = 16 << 20
	tick          = 20 * time.Millisecond
)

func init() { debug.SetMaxStack(maxStack) }

func metric(name string) int64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/" + name + ":bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func (rt *Runtime) room() int64 {
	return min(rt.HeapLimit-metric("objects")-metric("stacks"), hostmem.DefaultBudget()+metric("free"))
}

// fits reports whether so many bytes more can be had, and how many can.
func (rt *Runtime) fits(bytes int64) (bool, int64) {
	room := rt.room()
	if bytes > room && bytes < rt.HeapLimit {
		runtime.GC()
		room = rt.room()
	}
	return bytes <= room, max(room, 0)
}

// Reserve panics unless there is room for count elements of a size.
func (rt *Runtime) Reserve(what string, count int, size uintptr) {
	bytes := int64(min(float64(count)*float64(size), 1<<62))
	if bytes < worthChecking {
		return
	}
	if ok, room := rt.fits(bytes); !ok {
		panic(fmt.Errorf("out of host memory: %s needs %s, and %s are free", what, units.Bytes(bytes), units.Bytes(room)))
	}
}

func (t *Thread) checkDepth() {
	t.deep = t.deep || t.depth >= deepEnoughToRelease
	stacks := metric("stacks")
	if t.depth >= maxDepth || t.depth > 10*depthCheck && (stacks >= maxStack || stacks > worthChecking && 2*stacks > t.rt.room()) {
		t.end(Panic{Kind: Fatal, Message: fmt.Sprintf("stack overflow: calls nest %d deep; is there endless recursion?", t.depth)})
	}
}

// releaseStacks gives the system back the memory of goroutines that recursed deeply and have ended,
// with the tensors that their calls held. Go would keep it until its next collections, which an
// idle session may not have for minutes.
func (rt *Runtime) releaseStacks() {
	rt.releasing.Lock()
	defer rt.releasing.Unlock()
	if !rt.deepThreadEnded.Swap(false) {
		return
	}
	// A goroutine announces its end from its own stack, which is free only a moment later.
	const tries = 5
	before := metric("stacks")
	for range tries {
		dispatch.ReleaseMemory()
		debug.FreeOSMemory()
		if after := metric("stacks"); after < worthChecking || after < before/8 {
			return
		}
		time.Sleep(tick)
	}
}

// watch sees to it that something looks at the heap while code runs.
func (rt *Runtime) watch() {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if !rt.watching {
		rt.watching = true
		go rt.monitor()
	}
}

func (rt *Runtime) monitor() {
	checked, stuck, wakes := metric("objects"), time.Duration(0), int64(0)
	for {
		time.Sleep(tick)
		if rt.deepThreadEnded.Load() {
			go rt.releaseStacks() // which may wait for the device
		}
		rt.mu.Lock()
		idle, r := rt.running.Load() == 0 && !rt.deepThreadEnded.Load(), rt.active
		var failure *Panic
		if r != nil {
			failure = r.failure
		}
		rt.watching = !idle || r != nil
		rt.mu.Unlock()
		if idle && r == nil {
			return
		}
		// A cell that waits for a goroutine which has panicked would wait for ever. So would a
		// program that nothing outside it can wake, whereas a later cell may wake a goroutine.
		if failure == nil && r != nil && r.program && !rt.MayBeWoken.Load() {
			failure = &Panic{Kind: Fatal, Message: "all goroutines are asleep - deadlock!"}
		}
		stuck += tick
		if !idle || failure == nil || rt.sleeping.Load() > 0 || wakes != rt.wakes.Load() {
			// Goroutines that hand over to each other may be idle at every look.
			stuck, wakes = 0, rt.wakes.Load()
		} else if stuck > time.Second {
			r.Stop(failure)
		}
		if used := metric("objects"); used < checked {
			checked = used
		} else if used > checked+worthChecking {
			if ok, _ := rt.fits(worthChecking); !ok {
				rt.StopAll(&Panic{Kind: Fatal, Message: "out of host memory: Go's heap has grown to " + units.Bytes(metric("objects"))})
			}
			checked = metric("objects")
		}
	}
}
