package interp

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// A keyboard presses Ctrl-C for each "^C" that a cell prints.
type keyboard struct {
	*notebook
	interrupt func()
}

func (k keyboard) Stream(name, text string) {
	k.notebook.Stream(name, strings.ReplaceAll(text, "^C", ""))
	for range strings.Count(text, "^C") {
		k.interrupt()
	}
}

// runInterrupted runs a cell that interrupts itself, and returns the text of its error.
func (n *notebook) runInterrupted(text string) string {
	n.t.Helper()
	n.run("")
	ctx, interrupt := Interruptible(context.Background())
	err := n.Execute(ctx, "[9]", text, keyboard{notebook: n, interrupt: interrupt})
	if err == nil || err.Kind != "Interrupted" {
		n.t.Fatalf("%s\ngives %v, want an interrupt", text, err)
	}
	return err.Error()
}

// busy keeps the device occupied for hours, and mostly waits inside an op.
const busy = `func busy() {
	big := tensor.Ones(1024, 1024)
	for i := 0; ; i++ {
		big = big.MatMul(big)
		if i == 1 { fmt.Print("^C") }
	}
}`

// Recursion has no loop at whose top it could stop. So the channel that lingering returns is closed only when
// an interrupt has stopped waiting for goroutines to end by themselves.
const lingering = `
func fib(n int) int { if n < 2 { return n }; return fib(n-1) + fib(n-2) }
func lingering() <-chan int {
	started, forced := make(chan int), make(chan int)
	go func() { defer close(forced); close(started); fib(200) }()
	<-started
	return forced
}`

func TestDeferredCallsRunAfterAnInterrupt(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(busy + lingering + fmt.Sprintf("\npath := %q", filepath.Join(n.t.TempDir(), "w.safetensors")))
		n.runInterrupted(`w, forced := tensor.Ones(4), lingering()
			defer fmt.Print("top")
			func train() {
				defer func() {
					fmt.Print(recover(), " ")
					<-forced
					sum := make(chan float64)
					go func() { sum <- w.Sum().Item() }()
					fmt.Print(<-sum, " ")
					var wg sync.WaitGroup
					wg.Go(func() { w.AddInPlace(1) })
					wg.Wait()
					fmt.Print(checkpoint.Save(path, map[string]*tensor.Tensor{"w": w.Mul(2)}), " ")
				}()
				w.AddInPlace(1)
				tensor.NoGrad(func() { defer fmt.Print("inner "); busy() })
			}
			train()`)
		if got, want := n.stdout.String(), "inner <nil> 8 <nil> top"; got != want {
			n.t.Errorf("got %q, want %q", got, want)
		}
		n.want("saved, _ := checkpoint.Load(path)\nsaved[`w`]", "f32[4] [6 6 6 6]")
	})
}

func TestDeferredCallsOfEveryKindOfStop(t *testing.T) {
	n := open(t)
	n.run(busy + lingering + "\nfunc report() { time.Sleep(0); fmt.Print(tensor.Ones(3).Sum().Item()) }")
	for _, cell := range []string{
		// The interrupt arrives as an error, and the function returns by itself.
		"func() { defer report(); tensor.Try(busy) }()",
		"func() { defer report(); panic(fmt.Errorf(`training: %w`, tensor.Try(busy))) }()",
		"defer report()\ndist.NewMesh(dist.Axis{Name: `data`, Size: 1}).Run(func(*dist.Rank) { busy() })",
		// It arrives while the deferred call is running.
		"forced := lingering()\nfunc() { defer func() { fmt.Print(`^C`); <-forced; report() }() }()",
		// The deferred call is a goroutine's, and outlasts the cell's own.
		"forced := lingering()\ngo func() { defer report(); defer func() { <-forced }(); busy() }()\nselect {}",
		"func() { defer report(); defer panic(`another`); busy() }()",
	} {
		n.runInterrupted(cell)
		if n.stdout.String() != "3" {
			t.Errorf("%s\nprints %q", cell, n.stdout.String())
		}
	}
	n.runInterrupted(`cleaned := 0
		func deep(n int) {
			defer func() { cleaned++ }()
			if n == 20_000 { fmt.Print("^C"); for {} }
			deep(n + 1)
		}
		deep(1)`)
	n.want("cleaned", "20000")
	got := n.runInterrupted("defer func() { panic(`the disk is full`) }()\nbusy()")
	if want := "then, in a deferred call: [9]:1: panic: the disk is full"; !strings.Contains(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASecondInterruptStopsDeferredCalls(t *testing.T) {
	n := open(t, "mode", "fuse")
	n.run(busy + "\nvar mu sync.Mutex")
	for _, endless := range []string{"busy()", "fmt.Print(`^C`); for {}", "fmt.Print(`^C`); select {}", "go busy(); time.Sleep(time.Hour)"} {
		n.runInterrupted("mu.Lock()\ndefer mu.Unlock()\ndefer func() { " + endless + " }()\nbusy()")
	}
	n.want("fmt.Print(mu.TryLock(), tensor.Ones(2).Sum().Item())", "true 2")
}

func TestAnInterruptSparesOtherCellsGoroutines(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(busy + fmt.Sprintf("\npath := %q", filepath.Join(n.t.TempDir(), "w.safetensors")))
		n.run(`var finish atomic.Bool
			var workers sync.WaitGroup
			func work(step func(total *tensor.Tensor)) {
				total, count := tensor.Zeros(128, 128), 0
				for ; !finish.Load(); count++ { step(total) }
				if got := total.Mean().Item(); got != float64(count) { panic(fmt.Sprint(got, " is not ", count)) }
			}
			for _, step := range []func(*tensor.Tensor){
				func(total *tensor.Tensor) { total.AddInPlace(1); total.Sum().Item() },
				func(total *tensor.Tensor) { total.AddInPlace(tensor.From(make([]float32, 1<<17)).Sum().Add(1)) },
				func(total *tensor.Tensor) { total.AddInPlace(tensor.Call("nonzero", tensor.Ones(1))[0].Shape()[0]) },
				func(total *tensor.Tensor) {
					if err := checkpoint.Save(path, map[string]*tensor.Tensor{"total": total.AddInPlace(1)}); err != nil { panic(err) }
				},
				func(total *tensor.Tensor) { // on a goroutine that compiled code starts during a later cell
					var inner sync.WaitGroup
					inner.Go(func() {
						for range 20 { total.Sum().Item() }
						total.AddInPlace(1)
					})
					inner.Wait()
				},
			} {
				workers.Go(func() { work(step) })
			}`)
		for range 3 {
			n.runInterrupted("busy()")
		}
		n.run("finish.Store(true)\nworkers.Wait()")
		if failure := n.GoroutineFailure(); failure != nil {
			n.t.Error(failure)
		}
	})
}

func TestADeferredCallSeesTheStateOfAWholeStep(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(`net := nn.Sequential{nn.NewLinear(4, 4), nn.NewBatchNorm(4)}
			opt := optim.NewSGD(nn.Parameters(net), 0.1)
			func state() string { return fmt.Sprint(nn.StateDict(net)) }
			func step(between func()) {
				opt.ZeroGrad()
				loss := net.Forward(tensor.Randn(8, 4)).Sin().Sum()
				between()
				loss.Backward()
				opt.Step()
			}
			step(func() {})
			before := state()`)
		n.runInterrupted("defer func() { fmt.Print(state() == before) }()\nstep(func() { fmt.Print(`^C`); for {} })")
		if n.stdout.String() != "true" {
			n.t.Error("the deferred call saw the batch norm's statistics of half a step")
		}
		n.runInterrupted("step(func() { fmt.Print(`^C`); for {} })")
		n.want("state() == before", "true")
	})
}

func TestALossCurveKeepsItsPoints(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run("curve, added, ones := widgets.NewLossCurve(), [2]int{}, tensor.Ones(256, 256)")
		for cell := range 2 {
			n.runInterrupted(fmt.Sprintf(`for i := 0; ; i++ {
				curve.Add(ones.MatMul(ones).Mean().Add(i))
				added[%d]++
				if i == 20 { fmt.Print("^C") }
			}`, cell))
		}
		// An interrupt may come after a point has been added, and before it has been counted.
		n.want(`func has(counts ...int) bool {
				expected := widgets.NewLossCurve()
				for _, count := range counts {
					for i := range count { expected.Add(float64(256 + i)) }
				}
				return reflect.DeepEqual(curve.Plot(), expected.Plot())
			}
			first, second := added[0], added[1]
			has(first, second) || has(first+1, second) || has(first, second+1) || has(first+1, second+1)`, "true")
	})
}
