// Goroutines, channels of every direction, select, pipelines, worker pools, timeouts and package sync.
package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

type job struct {
	id    int
	reply chan<- [2]int
}

type signal chan struct{}

func (s signal) fire() { close(s) }

func stage[A, B any](in <-chan A, f func(A) B) <-chan B {
	out := make(chan B)
	go func() {
		defer close(out)
		for v := range in {
			out <- f(v)
		}
	}()
	return out
}

func trace[T any](label string, v T) T { fmt.Print(label, " "); return v }

func selects() {
	var never chan int
	ready, boxes := make(chan int, 2), make(chan any, 1)
	slots := map[string]int{}
	ready <- 5
	select {
	case trace("send-chan", never) <- trace("send-value", 1):
	case slots[trace("unchosen", "a")] = <-trace("nil-chan", never):
	case slots[trace("chosen", "b")] = <-trace("ready-chan", ready):
	}
	fmt.Println("select:", slots, len(never), cap(ready))
	for i := range 2 {
		select {
		case boxes <- job{id: i}:
			fmt.Println("sent:", i)
		default:
			fmt.Println("full:", (<-boxes).(job).id)
		}
	}
	ready <- 6
	close(ready)
	for in := (<-chan int)(ready); in != nil; {
		var v any
		var ok bool
		select {
		case v, ok = <-in:
			if ok {
				break
			}
			in = nil
		}
		fmt.Println("drain:", v, ok)
	}
	fmt.Printf("directions: %T %T %v %v\n", (chan<- int)(ready), make(chan (<-chan job)), (<-chan int)(ready) == ready, any((<-chan int)(ready)) == any(ready))
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	select {
	case <-ctx.Done():
		fmt.Println("timeout:", ctx.Err())
	case <-time.After(time.Hour):
	}
	fired := make(signal)
	timer := time.AfterFunc(time.Millisecond, fired.fire)
	<-fired
	fmt.Println("timer:", timer.Stop())
}

func pool() {
	jobs, replies := make(chan job), make(chan [2]int, 20)
	var wg sync.WaitGroup
	var handled atomic.Int64
	var seen sync.Map
	buffers := sync.Pool{New: func() any { return new([2]int) }}
	for range 4 {
		wg.Go(func() {
			for j := range jobs {
				b := buffers.Get().(*[2]int)
				*b = [2]int{j.id, j.id * j.id}
				j.reply <- *b
				buffers.Put(b)
				seen.LoadOrStore(job{id: j.id % 3}, true)
				handled.Add(1)
			}
		})
	}
	for i := range cap(replies) {
		jobs <- job{i, replies}
	}
	close(jobs)
	wg.Wait()
	close(replies)
	var squares [20]int
	for r := range replies {
		squares[r[0]] = r[1]
	}
	keys := 0
	for k := range seen.Range {
		keys += 1 << k.(job).id
	}
	fmt.Println("pool:", handled.Load(), keys, squares)
}

func main() {
	selects()
	pool()
	source := make(chan int)
	go func(out chan<- int, values ...int) {
		for _, v := range values {
			out <- v
		}
		close(out)
	}(source, 1, 2, 3)
	for s := range stage(stage(source, func(n int) float64 { return float64(n) / 4 }), func(f float64) string { return fmt.Sprint(f) }) {
		fmt.Println("pipeline:", s)
	}
	gate, result, state := make(signal), make(chan [1]int), [1]int{1}
	go func(v [1]int) { <-gate; result <- v }(state)
	state[0] = 2
	go gate.fire()
	fmt.Println("arguments copied at go:", <-result, state)
	var wg sync.WaitGroup
	cond, turn := sync.NewCond(new(sync.Mutex)), 3
	for i := 0; i < 4; i++ {
		wg.Add(1)
		go func() {
			defer wg.Done()
			cond.L.Lock()
			defer cond.L.Unlock()
			defer func() { fmt.Println("turn:", recover()); turn--; cond.Broadcast() }()
			for turn != i {
				cond.Wait()
			}
			panic(i)
		}()
	}
	wg.Wait()
	done := make(chan int)
	go close(done)
	fmt.Println("go builtin:", <-done)
}
