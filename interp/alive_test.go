package interp

// These tests force many collections, which take longer after each session that a process has had.
// So this file's name has it run first.

import (
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/profiler"
)

var modes = []string{"strict", "debug", "fuse"}

func inEachMode(t *testing.T, f func(n *notebook), settings ...string) {
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) { f(open(t, append([]string{"mode", mode}, settings...)...)) })
	}
}

func collections() int {
	return dispatch.StateAfterCompiles(snapshot.Query{}).Collections
}

const regression = `
tensor.Seed(3)
x := tensor.Randn(32, 8)
y := x.MatMul(tensor.Arange(8.0))
w := tensor.Zeros(8).RequireGrad()
type holder struct{ W *tensor.Tensor }
h := &holder{tensor.Zeros(8).RequireGrad()}
func lossOf(w *tensor.Tensor) *tensor.Tensor {
	miss := x.MatMul(w).Sub(y)
	return miss.Mul(miss).Mean()
}`

var loops = map[string]string{
	"reassigned": `for range %d {
		lossOf(w).Backward()
		tensor.NoGrad(func() { w = w.Sub(w.Grad().Mul(0.05)).RequireGrad() })
	}`,
	"in place": `for range %d {
		loss := lossOf(w)
		loss.Backward()
		tensor.NoGrad(func() { w.SubInPlace(w.Grad().Mul(0.05)) })
		w.ZeroGrad()
		if loss.Item() < 0 { break }
	}`,
	"by hand, in a local": `func() {
		v := w.Detach()
		for range %d { v = v.Sub(x.T().MatMul(x.MatMul(v).Sub(y)).Mul(0.003)) }
		w = v
	}()`,
	// Nothing releases a field's old value, so this one needs the collector.
	"in a field": `for range %d {
		lossOf(h.W).Backward()
		tensor.NoGrad(func() { h.W = h.W.Sub(h.W.Grad().Mul(0.05)).RequireGrad() })
	}
	w = h.W`,
}

func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// heapWithoutLogs first runs small cells, until the session has dropped the logs of all earlier ones.
func (n *notebook) heapWithoutLogs() int64 {
	const keptLogs = 64
	for range keptLogs + 1 {
		n.run("tensor.Ones(1).Item()")
	}
	return heap()
}

func TestValuesKeptInATrainingLoopKeepNoOldWeights(t *testing.T) {
	const loop = `
		net := nn.NewLinear(512, 512)
		opt := optim.NewSGD(nn.Parameters(net), 0.01)
		x := tensor.Randn(8, 512)
		step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
			net.Forward(in[0]).Sum().Backward()
			opt.Step()
			return nil
		})
		var kept []*tensor.Tensor
		for range 30 {
			y := net.Forward(x)
			kept = append(kept, y.Mean().Detach())
			%s
			opt.ZeroGrad()
		}`
	for name, update := range map[string]string{
		"an optimiser":    "loss := y.Sum()\nloss.Backward()\nopt.Step()\nkept = append(kept, loss.Detach())",
		"a read first":    "loss := y.Sum()\nloss.Item()\nloss.Backward()\nopt.Step()",
		"a compiled step": "step.Call(x)",
		"by hand":         "loss := y.Sum()\nloss.Backward()\ntensor.NoGrad(func() { net.Weight.SubInPlace(net.Weight.Grad()) })\nloss.Item()",
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(n *notebook) {
				n.run(fmt.Sprintf(loop, update))
				const weights = 512 * 512 * 4
				if peak := profiler.HBMAfterGC().PeakBytes; peak > 4*weights {
					n.t.Errorf("the peak is %d times the weights", peak/weights)
				}
			})
		})
	}
}

func TestACellsLogsStopGrowing(t *testing.T) {
	n := open(t, "mode", "strict")
	n.run(`import "runtime"
		heapAfter := func(launches int) int64 {
			x := tensor.Ones(2)
			for range launches { x = x.Neg() }
			x.Sum().Item()
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}`)
	n.run(fmt.Sprintf("full := heapAfter(%[1]d)\ngrown := heapAfter(%[1]d) - full", event.MaxFlowLaunches+1000))
	n.want("max(grown >> 20, 0)", "0")
}

// Time is linear if the work that a step launches and compiles does not grow.
// The benchmark below has the seconds.
func TestLongLoopsDoLinearWorkInFlatMemory(t *testing.T) {
	for name, loop := range loops {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(n *notebook) {
				n.run(regression)
				n.run(fmt.Sprintf(loop, 1000))
				short, hbm := profiler.GraphAfterCompiles().Kernels, profiler.HBMAfterGC()
				before := n.heapWithoutLogs()
				compiles := profiler.CacheAfterCompiles().Compiles
				forced := collections()
				n.run(fmt.Sprintf(loop, 5000))
				forced = collections() - forced
				if forced != 0 && name != "in a field" {
					n.t.Errorf("%d collections were forced", forced)
				}
				if long := profiler.GraphAfterCompiles().Kernels; long > short*5*11/10 {
					n.t.Errorf("1,000 steps ran %d kernels, and 5,000 ran %d", short, long)
				}
				if after := profiler.HBMAfterGC(); after.PeakBytes > hbm.PeakBytes+1024 || after.LiveBytes != hbm.LiveBytes {
					n.t.Errorf("HBM went from %d (peak %d) to %d (peak %d)", hbm.LiveBytes, hbm.PeakBytes, after.LiveBytes, after.PeakBytes)
				}
				if more := profiler.CacheAfterCompiles().Compiles - compiles; more > 4 {
					n.t.Errorf("%d more compiles", more)
				}
				if grown := n.heapWithoutLogs() - before; grown > 4<<20 {
					n.t.Errorf("the heap grew by %d bytes", grown)
				}
				n.want("w.Sub(tensor.Arange(8)).Abs().Max().Item() < 0.05", "true")
			})
		})
	}
}

func BenchmarkLongLoops(b *testing.B) {
	for _, mode := range modes {
		for _, name := range []string{"reassigned", "in place"} {
			b.Run(mode+"/"+name, func(b *testing.B) {
				n := open(b, "mode", mode)
				n.run(regression)
				var seconds [2]float64
				for b.Loop() {
					for i, steps := range []int{500, 5000} {
						start := b.Elapsed()
						n.run(fmt.Sprintf(loops[name], steps))
						seconds[i] += (b.Elapsed() - start).Seconds() / float64(steps)
					}
				}
				b.ReportMetric(1e6*seconds[1]/float64(b.N), "µs/step")
				b.ReportMetric(seconds[1]/seconds[0], "per-step-5000:500")
			})
		}
	}
}

func TestFiguresDoNotDependOnTheCollector(t *testing.T) {
	figures := func(mode string, percent int) (all []any) {
		defer debug.SetGCPercent(debug.SetGCPercent(percent))
		n := open(t, "mode", mode)
		n.run(regression)
		for _, text := range []string{
			fmt.Sprintf(loops["in a field"], 30), fmt.Sprintf(loops["reassigned"], 30), fmt.Sprintf(loops["in place"], 30),
			"var kept []*tensor.Tensor\nfor i := range 20 { kept = append(kept[:i%3], x.Mul(i).Exp()); kept[0].Sum().Item() }",
			"kept = nil\nx.Add(1).Sum()",
		} {
			n.run(text)
			all = append(all, profiler.GraphAfterCompiles(), profiler.HBMAfterGC(), profiler.CacheAfterCompiles().Compiles)
		}
		return all
	}
	for _, mode := range modes {
		off, eager := figures(mode, -1), figures(mode, 1)
		for i := range off {
			if !reflect.DeepEqual(off[i], eager[i]) {
				t.Errorf("%s: with GOGC=off\n%v\nwith GOGC=1\n%v", mode, off[i], eager[i])
			}
		}
	}
}

func TestChainsOnAQuarterOfHBM(t *testing.T) {
	for name, text := range map[string]string{
		"one expression": "y := x" + strings.Repeat(".Add(1)", 20),
		"a loop":         "y := x\nfor range 20 { y = y.Add(1) }",
		"functions":      "func up(x *tensor.Tensor) *tensor.Tensor { return x.Add(1) }\ny := " + strings.Repeat("up(", 20) + "x" + strings.Repeat(")", 20),
		"a closure":      "up := func(x *tensor.Tensor) (y *tensor.Tensor) { y = x.Add(1); return }\ny := x\nfor range 20 { y = up(y) }",
		"locals":         "y := x\nfor i := 0; i < 20; i++ { z := y.Add(1); y = z; if i > 0 { continue } }",
		"modules": `type up struct{}
			func (up) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Add(1) }
			var net nn.Sequential
			for range 20 { net = append(net, up{}) }
			y := net.Forward(x)`,
	} {
		t.Run(name, func(t *testing.T) {
			n := open(t, "capacity", "4MiB")
			n.run("x := tensor.Ones(512, 512)")
			before := collections()
			n.run(text)
			if collections() != before {
				t.Error("it needed the collector")
			}
			if peak := profiler.HBMAfterGC().PeakBytes; peak != 3<<20 {
				t.Errorf("the peak is %d", peak)
			}
			n.want("y.Max().Item()", "21")
		})
	}
}

// Wherever a tensor has been put, no release may take it away.
func TestNothingThatIsKeptIsFreed(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(`
			type T = *tensor.Tensor
			type box struct{ T T }
			func one() T { return tensor.Ones(1).Mul(1) }
			func two() (T, T) { a := one(); return a, a }
			func same[X any](x X) X { return x }
			func pass(x T) T { return x }
			func all(xs ...T) []T { return xs }
			func guarded() (x T) { defer func() { recover(); x = pass(x) }(); x = one(); panic(1) }
			global := one()
			func replace() T { global = one(); return one() }
			var reads []func() T
			func keep(x T) { reads = append(reads, func() T { return x }) }`)
		n.run(`for range 2 {
			a := one()
			s, m, b, c := []T{a}, map[int]T{0: one()}, box{one()}, make(chan T, 2)
			var e any = one()
			c <- one()
			c <- one()
			p, method := &a, one().Clone
			reads = append(reads, func() T { return s[0] }, func() T { return m[0] }, func() T { return b.T },
				func() T { return e.(T) }, func() T { return *p }, method)
			a = <-c
			select { case a = <-c: }
			for _, a = range s {}
			for _, v := range s { v = pass(v); keep(v) }
			v, _ := m[0]
			v = one()
			v, a = a, v
			q, r := two()
			q = nil
			keep(r)
			_, r = two()
			id := same[T]
			keep(id(r)); keep(same(one())); keep(all(r, one())[1]); keep(guarded()); keep(global.Mul(replace()))
			keep(slices.MaxFunc(slices.Concat(s, all(one())), func(x, y T) int { return 1 })); keep(slices.Collect(maps.Values(m))[0])
			keep(T(one())); keep(nn.Sequential{}.Forward(r))
			switch t := e.(type) { case T: t = pass(t); keep(t) }
			done := make(chan bool)
			go func(x T) { keep(x); done <- true }(one())
			<-done
			defer keep(one())
			tensor.Try(func() { keep(one()); pass(one()).MatMul(tensor.Ones(2)) })
		}`)
		profiler.HBMAfterGC()
		n.want("total := 0.0\nfor range 3 { for _, read := range reads { total += read().Item() } }\ntotal == float64(3*len(reads)) && len(reads) == 42", "true")
	})
}

func TestASliceOfResultsIsReleasedUnlessItIsKept(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(`
			x := tensor.Ones(2, 1024)
			func dropped() (total float64) {
				for range 3 {
					total += tensor.Call("neg", x)[0].Sum().Item()
					both := tensor.Call("aminmax", x.Neg())
					for i := range len(both) { total += both[i].Item() }
					for _, row := range x.Mul(2).Unbind(0) { total += row.Sum().Item() }
					tensor.Call("t_", x)
					tensor.Call("t_", x)
				}
				return total
			}`)
		live := func() int64 {
			return dispatch.StateAfterCompiles(snapshot.Query{}).LiveBytes
		}
		before := live()
		n.want("dropped()", "6138")
		if live() != before {
			n.t.Errorf("HBM went from %d to %d bytes", before, live())
		}
		n.run(`
			var kept [][]*tensor.Tensor
			held := []*tensor.Tensor{x.Neg()}
			same := tensor.Compile(func([]*tensor.Tensor) []*tensor.Tensor { return held })
			func keep() {
				a, b, c, d := tensor.Call("neg", x), tensor.Call("neg", x), tensor.Call("neg", x), tensor.Call("neg", x)
				first, p := tensor.Call("neg", x)[0], &c[0]
				_, _ = same.Call()[0], nn.Parameters(held)
				kept = append(kept, a, b[:1], []*tensor.Tensor{*p}, []*tensor.Tensor{first}, func() []*tensor.Tensor { return d }(), held)
			}`)
		n.want("keep()\ntotal := 0.0\nfor _, list := range kept { total += list[0].Mean().Item() }\ntotal", "-6")
	})
}

func TestADroppedSliceMakesRoomInTheSameCell(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.want(`xs := []*tensor.Tensor{tensor.Ones(768, 1024)}
			xs[0].Float32s()
			xs = nil
			y := tensor.Ones(768, 1024)
			y.Max().Item()`, "1")
	}, "capacity", "4MiB")
}

func TestBatchesThatAreNeverReadDoNotFillMemory(t *testing.T) {
	for _, setting := range []string{"capacity", "hostmem"} {
		inEachMode(t, func(n *notebook) {
			n.want(`func() float64 {
				batch, total := make([]float32, 70_000), tensor.Zeros()
				for i := range 50 {
					batch[0] = float32(i)
					total = total.Add(tensor.From(batch).Sum())
				}
				return total.Item()
			}()`, "1225")
		}, setting, "1MiB")
	}
}

func owners(r profiler.HBM) (names []string) {
	for _, b := range r.Buffers {
		names = append(names, b.Owner)
	}
	slices.Sort(names)
	return names
}

func TestBuffersAreNamedAfterTheirVariables(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(`type net struct{ first *nn.Linear; Rest nn.Sequential }
			func (m *net) Forward(x *tensor.Tensor) *tensor.Tensor { return m.Rest.Forward(m.first.Forward(x)) }
			var model nn.Module = &net{nn.NewLinear(2, 2), nn.Sequential{&nn.Linear{Weight: tensor.Ones(1, 2).RequireGrad()}}}
			data := map[string]*tensor.Tensor{"x": tensor.Ones(2)}
			gone, renamed := tensor.Ones(3), tensor.Ones(4)`)
		n.run("gone := \"text\"\nother := renamed\nrenamed = nil\nmodel.Forward(data[\"x\"]).Backward()\nnn.Parameters(model)[1].ZeroGrad()")
		want := []string{"data.x", "model.Rest.0.weight", "model.Rest.0.weight.grad", "model.first.bias", "model.first.weight", "model.first.weight.grad", "other"}
		if got := owners(read[profiler.HBM](n, "%hbm")); !slices.Equal(got, want) {
			n.t.Errorf("got %q", got)
		}
		n.wantError(`_, err := data.ReadCSV("none.csv"); panic(err)`, "none.csv")
	})
}

func TestAModelWhoseTypeIsRedefinedGivesUpItsTensors(t *testing.T) {
	n := open(t)
	for _, fields := range []string{"", "; a int", "; a, b int"} {
		n.run("type net struct{ W *tensor.Tensor" + fields + ` }
			func (m *net) Forward(x *tensor.Tensor) *tensor.Tensor { return x.Mul(m.W) }
			model := net{W: tensor.Ones(4)}
			func run(net) *tensor.Tensor { return model.Forward(tensor.Ones(4)) }
			run(model).Sum().Item()`)
	}
	if got := owners(profiler.HBMAfterGC()); !slices.Equal(got, []string{"model.W"}) {
		t.Errorf("got %q", got)
	}
}

func TestFusionInACell(t *testing.T) {
	for mode, want := range map[string][2]int{"strict": {7, 7}, "fuse": {1, 1}} {
		n := open(t, "mode", mode)
		n.run("x := tensor.Randn(64, 64)")
		n.run("y := x.Mul(0.5).Add(1).Tanh().Mul(x).Add(x.Mul(x).Mul(0.1))")
		n.run("unrelated := 1")
		if g := read[profiler.Graph](n, "%graph"); g.Cell != "[2]" || g.Ops != 7 || [2]int{len(g.Executables), g.Kernels} != want {
			t.Errorf("%s: %+v", mode, g)
		}
	}
}
