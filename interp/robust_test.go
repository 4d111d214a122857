package interp

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
)

// Each of these ends a compiled program.
func TestNothingIsLost(t *testing.T) {
	n := open(t)
	n.run("kept, x := 5, tensor.Ones(2)\nnext := func() int { kept++; return kept }\nvar wg sync.WaitGroup")
	n.linker.HeapLimit = heap() + 1<<30
	for text, want := range map[string]string{
		"func down(n int) int { return down(n+1) + 1 }\ndown(0)":                                       ":1: fatal error: stack overflow",
		"type r int\nfunc (v r) String() string { return fmt.Sprint(v) }\nr(1)":                        "stack overflow",
		"c := []any{nil}\nc[0] = c\nc":                                                                 ":3: fatal error: stack overflow: a []interface {} that contains itself",
		"m := map[int]any{}\nm[0] = m\nfmt.Sprintf(\"%v\", m)":                                         "contains itself",
		"func() { defer func() { recover() }(); os.Exit(3) }()":                                        "exit with status 3",
		"go os.Exit(4)\nselect {}":                                                                     "exit with status 4",
		"import \"syscall\"\nsyscall.Exit(5)":                                                          "exit with status 5",
		"type l struct{ *log.Logger }\nvar f interface{ Fatal(...any) } = l{log.Default()}\nf.Fatal()": "exit with status 1",
		"fatal := log.New(io.Discard, \"\", 0).Fatalf\nfatal(\"\")":                                    "exit with status 1",
		"import \"flag\"\nflag.NewFlagSet(\"\", flag.ExitOnError).Parse([]string{\"-z\"})":             "exit with status 2",
		"runtime.Breakpoint()":                                                                         ":1: fatal error: runtime.Breakpoint",
		"runtime.SetFinalizer(5, func(int) {})":                                                        "first argument is int, not pointer",
		"runtime.SetFinalizer((*int)(nil), func(*int) {})":                                             "first argument is a nil pointer",
		"runtime.SetFinalizer(new(int), 5)":                                                            "second argument is int, not a function",
		"runtime.SetFinalizer(new(int), func(string) {})":                                              "cannot pass *int to finalizer func(string)",
		"import \"testing\"\ntesting.Main(nil, nil, nil, nil)":                                         "testing.Main would end the session",
		"var mu sync.Mutex\nmu.Unlock()":                                                               ":2: fatal error: sync: unlock of unlocked mutex",
		"var l interface{ Unlock() } = new(sync.RWMutex).RLocker()\nl.Unlock()":                        "RUnlock of unlocked RWMutex",
		"sync.NewCond(new(sync.Mutex)).Wait()":                                                         "unlock of unlocked mutex",
		"loop := []any{nil}\nloop[0] = loop\nlog.Print(loop)":                                          "contains itself",
		"loop := []any{nil}\nloop[0] = loop\npanic(loop)":                                              ":3: panic: a []interface {}",
		"time.AfterFunc(0, nil)\nselect {}":                                                            "nil pointer dereference",
		"var rw sync.RWMutex\nrw.RUnlock()":                                                            "RUnlock of unlocked RWMutex",
		"done := make(chan int)\ngo func() { panic(\"worker\") }()\n<-done":                            ":2: panic: worker",
		"package main\nfunc main() { go panic(\"worker\"); time.Sleep(time.Hour) }":                    "panic: worker",
		"make([]float64, 1<<40)":                                                                       "out of host memory: make needs 8.0 TiB",
		"make(map[int]int, 1<<36)":                                                                     "out of host memory",
		"make(chan int, 1<<36)":                                                                        "out of host memory",
		"new([1 << 40]int)":                                                                            "out of host memory",
		"var big [1 << 40]int":                                                                         "out of host memory: big needs 8.0 TiB",
		"func() { big := [1 << 38]int{1}; _ = big }()":                                                 "out of host memory",
		"strings.Repeat(\"a\", 1<<40)":                                                                 "out of host memory",
		"slices.Repeat([]int{1}, 1<<40)":                                                               "out of host memory",
		"for s := \"a\"; ; s += s {}":                                                                  "out of host memory: a longer string",
		"for s := []int{1}; ; s = append(s, s...) {}":                                                  "out of host memory: append",
		"for all := [][]byte{}; ; all = append(all, make([]byte, 4<<20)) {}":                           "out of host memory: Go's heap has grown",
	} {
		n.wantError(text, want)
	}
	n.want("fmt.Sprint(next(), x.Sum().Item())", `"6 2"`)
}

func TestTheRuntimesOwnCrashesAreDisarmed(t *testing.T) {
	n := open(t)
	n.want(`import "runtime/debug"
		debug.SetMaxThreads(1)
		debug.SetMaxStack(1000)
		func sum(n int) int { if n == 0 { return 0 }; return n + sum(n-1) }
		fmt.Print(sum(1000), debug.SetMaxStack(2000))`, "500500 1000")
	n.want(`type big [100]int
		finalized := make(chan int, 1)
		func collect() int {
			for {
				runtime.GC()
				select {
				case n := <-finalized: return n
				default:
				}
			}
		}
		func() {
			new(runtime.Pinner).Pin(new(big)) // and never unpinned
			runtime.SetFinalizer(&big{1}, func(b *big) { finalized <- b[0]; panic("in a finalizer") })
		}()
		first := collect()
		func() {
			twice := &big{2}
			runtime.SetFinalizer(twice, func(*big) {})
			runtime.SetFinalizer(twice, func(b any) { finalized <- b.(*big)[0] })
		}()
		fmt.Print(first, collect())`, "1 2")
}

// Packages link and hooks test what is not a deadlock, on synctest's clock.
func TestAProgramThatNothingCanWakeIsADeadlock(t *testing.T) {
	open(t).wantError("package main\nfunc main() {\nvar wg sync.WaitGroup\nwg.Go(func() { select {} })\nwg.Wait() }", ":5: fatal error: all goroutines are asleep - deadlock!")
}

func TestAGoroutineThatFailsIsReported(t *testing.T) {
	n := open(t)
	n.run("var wg sync.WaitGroup\nfunc fail() { var p *int; *p = 1 }")
	for _, start := range []string{"go f()", "time.AfterFunc(0, f)", "new(sync.WaitGroup).Go(f)", "ctx, cancel := context.WithCancel(context.Background()); context.AfterFunc(ctx, f); cancel()"} {
		ctx, cancel := context.WithCancel(context.Background())
		out := &interrupter{notebook: n, cancel: cancel}
		_ = n.Execute(ctx, "[2]", "f := func() { fail() }\n"+start+"\ntime.Sleep(time.Hour)", out)
		if want := "in a goroutine: [1]:2: panic: runtime error: invalid memory address"; !strings.HasPrefix(out.first, want) || !strings.Contains(out.first, "from [2]:1") {
			t.Errorf("%s gives %q", start, out.first)
		}
	}
}

func TestGoroutinesMayRaceOnAMap(t *testing.T) {
	open(t).want(`plain, other := map[int]int{}, map[[1]int]any{}
		var wg sync.WaitGroup
		for range 4 { wg.Go(func() { for i := range 3000 { plain[i], other[[1]int{i}] = i, i; for range other { break } } }) }
		wg.Wait()
		len(plain) + len(other)`, "6000")
}

func TestDeepCallsThatEndAreNoError(t *testing.T) {
	n := open(t)
	n.run("func sum(n int, fail bool) int { if n > 0 { return n + sum(n-1, fail) } else if fail { panic(0) }; return 0 }")
	n.want(fmt.Sprintf("sum(%d, false)", deepestCall), fmt.Sprint(deepestCall*(deepestCall+1)/2))
	n.wantError("sum(20_000, true)", "[1]:1: panic: 0", "from [3]:1")
}

func TestEndlessRecursionGivesItsMemoryBack(t *testing.T) {
	held := func() uint64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.Sys - m.HeapReleased
	}
	n := open(t)
	n.run("func down(x *tensor.Tensor) *tensor.Tensor { return down(x.Add(1)).Add(x) }")
	before := held()
	n.wantError("down(tensor.Ones(500))", "stack overflow")
	if after := held(); after > before+128<<20 {
		t.Errorf("the process held %d MiB, and now holds %d MiB", before>>20, after>>20)
	}
}

func TestClosingTheStandardFilesLastsOneCell(t *testing.T) {
	n := open(t)
	n.run("os.Stdout.Close()\nos.Stderr.Close()")
	n.want("log.Print(1)\nfmt.Print(2)", "2")
	if !strings.HasSuffix(n.stderr.String(), " 1\n") {
		t.Errorf("stderr is %q", n.stderr.String())
	}
}

// An interrupter cancels a cell as soon as it prints.
type interrupter struct {
	*notebook
	cancel func()
	first  string
}

func (i *interrupter) Stream(_, text string) {
	if i.first == "" {
		i.first = text
	}
	i.cancel()
}

func (n *notebook) interrupt(text string) {
	n.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if err := n.Execute(ctx, "[9]", text, &interrupter{notebook: n, cancel: cancel}); err == nil || err.Kind != "Interrupted" {
		n.t.Errorf("%s: %v", text, err)
	}
}

func TestInterrupt(t *testing.T) {
	n := open(t, "mode", "fuse")
	n.run(`x, steps := tensor.Ones(2), 0
		var mu, held sync.Mutex
		var wg sync.WaitGroup
		held.Lock(); wg.Add(1)
		block := make(chan int)
		r, w := io.Pipe()
		next := func() int { steps++; return steps }
		func fib(n int) int { if n < 2 { return n }; return fib(n-1) + fib(n-2) }`)
	for _, text := range []string{
		"for {}", "again: goto again", "fib(100)", "for range func(yield func() bool) { for yield() {} } {}",
		"time.Sleep(time.Hour)", "late := <-block", "block <- 1", "select {}", "for range block {}", "held.Lock()", "wg.Wait()",
		"r.Read(make([]byte, 1))",
		"for { x = x.Mul(1) }",
		"for { mu.Lock(); next(); steps--; mu.Unlock() }",
		"mu.Lock(); defer func() { mu.Unlock() }(); for { func() { defer func() { recover() }(); for {} }() }",
		"defer func() { for {} }(); for {}",
	} {
		n.interrupt("func() { fmt.Println(); " + text + "; steps = 100 }(); steps = 100")
	}
	// What was interrupted takes nothing from a channel, and keeps no lock.
	n.want(`w.Close(); held.Unlock(); wg.Done()
		go func() { block <- 7 }()
		held.Lock()
		for range 1000 { runtime.Gosched() }
		fmt.Sprint(next(), <-block, mu.TryLock(), x.Sum().Item())`, `"1 7 true 2"`)
}

func TestInterruptingTheDevice(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run("kept, big := tensor.Ones(2), tensor.Ones(2048, 2048)")
		// This is hours of work.
		n.interrupt("fmt.Println()\nfor range 100_000 { big = big.MatMul(big) }\nbig.Sum().Item()")
		n.interrupt("fmt.Println()\nfor { tensor.Try(func() { big.MatMul(big).Sum().Item() }) }")
		n.want("big = nil\nkept.Add(1).Sum().Item()", "4")
		if live := profiler.HBMAfterGC().LiveBytes; live > 1<<20 {
			n.t.Errorf("%d bytes are still live", live)
		}
	})
}

func TestLargeCells(t *testing.T) {
	n := open(t)
	var statements, table strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&statements, "total += %d\n", i)
		fmt.Fprintf(&table, "{%d, total},\n", i)
	}
	n.want("total := 0\n"+statements.String()+"total", "12497500")
	n.want("func again() {\n"+statements.String()+"}\nagain()\ntotal", "24995000")
	n.want("rows := [][2]int{\n"+table.String()+"}\nrows[4999]", "[4999 24995000]")
	n.wantError(strings.Repeat("(", 300), "nest deeper than the limit of 200")
	n.wantError(strings.Repeat("total+", 20_000)+"1", "nest deeper than the limit of 12000")
	n.wantError(strings.Repeat("1+", 1<<20), "larger than the limit of 1.0 MiB")
}
