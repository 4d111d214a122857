//go:build xla

package xla_test

// These meet the imitation of libtpu as a program does, through a runtime.

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	. "github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/backendtest"
	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/internal/backend/xla/xlatest"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

var v6e = xlatest.Pose{Kind: "TPU v6 lite", Devices: 4}

func sum() float64 { return tensor.From([]float32{1, 2, 3}).Sum().Item() }

func try() { sum() }

func set(t *testing.T, name, value string) {
	t.Helper()
	if err := tpu.Set(name, value); err != nil {
		t.Fatal(err)
	}
}

// wantGosHandlers ends the process if the imitation's are in place.
func wantGosHandlers(t *testing.T) {
	t.Helper()
	received := make(chan os.Signal, 1)
	signal.Notify(received, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(received)
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		if err := syscall.Kill(os.Getpid(), s); err != nil || <-received != s {
			t.Errorf("%v was not received: %v", s, err)
		}
	}
	defer func() {
		if recover() == nil {
			t.Error("a nil pointer was read")
		}
	}()
	var missing *xlatest.Pose
	t.Log(missing.Devices)
}

func TestTheFirstOpOpensTheDeviceAndGoKeepsItsSignals(t *testing.T) {
	m := xlatest.Imitate(t, v6e)
	Bind(t, "backend", "xla")
	profiler.HBMAfterGC()
	set(t, "mode", "fuse")
	Want(t, tensor.Call("ones", []int{2}, tensor.Kw{"device": "cpu"})[0].Sum().Item(), "2")
	Want(t, m.Log("load"), "[]")
	Want(t, sum(), "6")
	Want(t, dist.Devices(), "4")
	wantGosHandlers(t)
}

func TestABusyTPUIsAnErrorUntilItIsFree(t *testing.T) {
	release := xlatest.Imitate(t, v6e).Occupy()
	Bind(t, "backend", "xla")
	WantError(t, try, "the TPU is busy: TPU initialization failed")
	WantError(t, func() { dist.Devices() }, "%tpu 0, %tpu 1")
	wantGosHandlers(t)
	set(t, "backend", "emulated")
	kept := tensor.From([]float32{4})
	if err := tpu.Set("backend", "xla"); err == nil || tpu.Get("backend") != "emulated" {
		t.Errorf("got %v, on %s", err, tpu.Get("backend"))
	}
	release()
	set(t, "backend", "xla")
	Want(t, kept.Neg().Item(), "-4")
}

func TestASettingPicksOneChip(t *testing.T) {
	m := xlatest.Imitate(t, v6e)
	m.Occupy()
	Bind(t, "backend", "xla", "tpu", "0")
	WantError(t, try, "busy")
	set(t, "tpu", "all")
	WantError(t, try, "busy")
	set(t, "tpu", "2")
	Want(t, fmt.Sprint(sum(), dist.Devices()), "6 1")
	Want(t, m.Log("client"), "[chips=0 bounds=1,1,1/1,1,1 chips= bounds=/ chips=2 bounds=1,1,1/1,1,1]")
	for value, want := range map[string]string{"3": "restart", "-1": "not a TPU chip's number", "0,1": "not a TPU chip's number"} {
		if err := tpu.Set("tpu", value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", value, err)
		}
	}
	Want(t, fmt.Sprint(sum(), tpu.Get("tpu"), os.Getenv("TPU_VISIBLE_CHIPS")), "622")
}

func TestAWaitForATPUEndsAndTheAttemptGoesOn(t *testing.T) {
	m := xlatest.Imitate(t, v6e)
	release := m.Block()
	t.Setenv("GOTPU_OPEN_TIMEOUT", "1ms")
	Bind(t, "backend", "xla")
	WantError(t, try, "--worker=all")

	t.Setenv("GOTPU_OPEN_TIMEOUT", "1h")
	rt := Bind(t, "backend", "xla")
	ended := make(chan error)
	go func() { ended <- tensor.Try(try) }()
	for len(m.Log("client")) == 0 {
		time.Sleep(time.Millisecond)
	}
	profiler.HBMNow() // which the wait must not hold up
	rt.Interrupt()
	if err := <-ended; !errors.Is(err, dispatch.ErrInterrupted) {
		t.Errorf("got %v", err)
	}
	rt.BeginCell("again")
	release()
	Want(t, fmt.Sprint(sum(), len(m.Log("client"))), "6 1")
}

func TestTheDeviceGivesTheChipAndTheCapacity(t *testing.T) {
	for kind, want := range map[string]string{
		"TPU8i": "v8i 140 95", "TPU7": "v7x 140 95", "TPU v3": "v3 140 95", "TPU9z": "v6e 140 140", "NVIDIA H200": "v6e 140 140",
	} {
		t.Run(kind, func(t *testing.T) {
			xlatest.Imitate(t, xlatest.Pose{Kind: kind, HBM: 140 << 30})
			Bind(t, "backend", "xla")
			sum()
			own, chips := profiler.HBMNow(), profiler.ProfileOfRun(0, 0).Chips
			set(t, "chip", "v5p")
			Want(t, fmt.Sprint(own.Chip, " ", own.CapacityBytes>>30, profiler.HBMNow().CapacityBytes>>30), want)
			for _, c := range chips {
				if (c.CapacityBytes == 140<<30) != (c.Chip == own.Chip) {
					t.Errorf("%s is compared with %d bytes", c.Chip, c.CapacityBytes)
				}
			}
			set(t, "backend", "emulated")
			Want(t, profiler.HBMNow().CapacityBytes>>30, "95")
		})
	}
}

func lastModule() string {
	modules := profiler.HLOAfterCompiles(false).Modules
	return modules[len(modules)-1].Text
}

func TestAGPUMultipliesInBF16(t *testing.T) {
	xlatest.Imitate(t, xlatest.Pose{Kind: "NVIDIA H100"})
	Bind(t, "backend", "xla")
	for _, d := range []tensor.DType{tensor.Float32, tensor.BFloat16} {
		x := tensor.FromAs(d, [][]float64{{1.001, 2}, {3, 4}})
		Want(t, x.MatMul(x).Float64s(), "[7 10 15 22]")
		if text := lastModule(); !strings.Contains(text, "(tensor<2x2xbf16>, tensor<2x2xbf16>) -> tensor<2x2xf32>") {
			t.Errorf("%v:\n%s", d, text)
		}
	}
}

func TestEachPartitionerTakesUnevenShardsAndTwoMeshes(t *testing.T) {
	for lacks, attribute := range map[string]string{"": "sdy.sharding", "shardy": "mhlo.sharding"} {
		t.Run(attribute, func(t *testing.T) {
			m := xlatest.Imitate(t, xlatest.Pose{Kind: "TPU v5 lite", Devices: 4, Width: 2, Lacks: lacks})
			Bind(t, "backend", "xla", "mode", "fuse")
			// A line snakes through the square of chips, so its devices are out of order.
			line, pair := dist.NewMesh(dist.Axis{Name: "x", Size: 4}), dist.NewMesh(dist.Axis{Name: "y", Size: 2})
			x := line.Distribute(tensor.From([]float32{1, 2, 3, 4, 5, 6, 7}), dist.Shard(0))
			y := pair.Distribute(tensor.From([]float32{1, 2, 3}), dist.Shard(0))
			both := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
				return []*tensor.Tensor{in[0].Mul(in[0].Sum()), in[1].Neg()}
			}).Call(x, y)
			if text := lastModule(); !strings.Contains(text, attribute) {
				t.Error(text)
			}
			Want(t, both[0].Float64s(), "[28 56 84 112 140 168 196]")
			Want(t, fmt.Sprint(both[1].Float64s(), dist.Local(both[0], 3).Float64s()), "[-1 -2 -3] [196]")
			Want(t, strings.Contains(fmt.Sprint(m.Log("compile")), "shardy=1"), fmt.Sprint(lacks == ""))
		})
	}
}

func TestEffortFollowsTheModeAndTheScope(t *testing.T) {
	m := xlatest.Imitate(t, v6e)
	Bind(t, "backend", "xla")
	x := tensor.From([]float32{1, 2})
	latest := func() string {
		tpu.Synchronize()
		all := m.Log("compile")
		reason, _, _ := strings.Cut(profiler.CacheAfterCompiles().Misses[0].Reason, ", at ")
		return fmt.Sprint(len(all), " ", strings.Fields(all[len(all)-1])[0], ", ", reason)
	}
	x.Neg()
	Want(t, latest(), "1 effort=19, the first graph of its kind")
	tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{in[0].Neg()} }).Call(x)
	Want(t, latest(), "2 effort=0, optimised for: eager ops → a compiled call")
	tpu.WithCompilerOptions(map[string]string{"xla_optimization_level": "O3"}, func() {
		x.Neg()
		tpu.WithCompilerOptions(map[string]string{"xla_allow_excess_precision": "true"}, func() { x.Neg() })
	})
	x.Neg()
	Want(t, latest(), "4 effort=39, compiler options: xla_optimization_level=O3 → xla_allow_excess_precision=true xla_optimization_level=O3")
	for option, want := range map[string]string{"xla_nonsense": "xla_nonsense", "--xla_x": "not the name", "xla_optimization_level": "choose O0"} {
		WantError(t, func() { tpu.WithCompilerOptions(map[string]string{option: "1"}, func() { t.Error("it ran") }) }, want)
	}
}

func TestWhatATPUCannotRunIsRefusedAndTheSessionGoesOn(t *testing.T) {
	xlatest.Imitate(t, v6e)
	Bind(t, "backend", "xla")
	x := tensor.From([][]int{{1, 2}, {3, 4}})
	WantError(t, func() { x.MatMul(x).Int64s() }, "a TPU cannot run aten.matmul")
	narrow := x.Cast(tensor.Int32)
	Want(t, narrow.MatMul(narrow).Int64s(), "[7 10 15 22]")
}

func TestHLOForATPUSaysWhatItWouldRefuse(t *testing.T) {
	Bind(t, "backend", "emulated")
	x := tensor.From([][]int{{1, 2}, {3, 4}})
	x.MatMul(x).Int64s()
	if text := profiler.HLOAfterCompiles(true).Document().Text(0); !strings.Contains(text, "a TPU cannot run aten.matmul") {
		t.Errorf("it prints\n%s", text)
	}
}

func TestAnOptionReachesXLAForItsScopeAlone(t *testing.T) {
	Bind(t, "backend", "xla", "mode", "fuse")
	x := tensor.From(slices.Repeat([]float32{float32(math.NaN()), 1}, 32))
	keepsNaN := func() bool { return math.IsNaN(tensor.Call("amax", x, []int{0})[0].Item()) }
	var inside bool
	tpu.WithCompilerOptions(map[string]string{"xla_cpu_enable_fast_min_max": "true"}, func() { inside = keepsNaN() })
	Want(t, fmt.Sprint(inside, keepsNaN()), "false true")
}

// Only two of the arguments are read, since the CPU's compiler takes minutes over a graph that reads all.
func TestManyArgumentsAreOneTuple(t *testing.T) {
	m := xlatest.Imitate(t, v6e)
	b, err := xla.Open(backend.Request{})
	if err != nil {
		t.Fatal(err)
	}
	pair := ir.Type{DType: ir.Float32, Dims: []int{2}}
	for _, count := range []int{2000, 2001} {
		g := &ir.Graph{Nodes: slices.Repeat([]ir.Node{{Prim: ir.Param, Type: pair}}, count), Outputs: []int{count}, Donated: []int{count - 1}}
		g.Nodes = append(g.Nodes, ir.Node{Prim: ir.Sub, Type: pair, Args: []int{count - 1, 7}})
		p, _, err := b.Compile(g, nil, backend.Options{})
		if err != nil {
			t.Fatal(err)
		}
		inputs := slices.Repeat([][]float64{{0, 0}}, count)
		inputs[7], inputs[count-1] = []float64{1, 2}, []float64{10, 20}
		Want(t, backendtest.Run(t, b, p, g, nil, inputs...), "[[9 18]]")
		var read []int
		for _, a := range p.Kernels(g).Kernels[0].Stages[0].Loads {
			read = append(read, a.Buffer)
		}
		Want(t, slices.Sorted(slices.Values(read)), fmt.Sprint([]int{7, count - 1}))
	}
	Want(t, m.Log("compile"), "[effort=0 tupled=0 shardy=0 effort=0 tupled=1 shardy=0]")
}

func TestAScalarIsUploadedOnce(t *testing.T) {
	m := xlatest.Imitate(t, v6e)
	Bind(t, "backend", "xla")
	x := tensor.From([]float32{1})
	for range 10 {
		x = x.Mul(2).Add(1)
	}
	Want(t, fmt.Sprint(x.Item(), len(m.Log("upload"))), "2047 3")
	for i := range 1500 { // which is more than are kept
		x = x.Add(i)
	}
	Want(t, x.Mul(2).Item(), fmt.Sprint(2*(2047+1500*1499/2.0)))
}

func TestTheTopologyIsInTheKey(t *testing.T) {
	keys := map[string]bool{}
	for _, width := range []int{2, 4, 2} {
		xlatest.Imitate(t, xlatest.Pose{Kind: "TPU v6 lite", Devices: 4, Width: width})
		Bind(t, "backend", "xla")
		sum()
		keys[profiler.CacheAfterCompiles().Entries[0].Key] = true
	}
	Want(t, len(keys), "2")
}

func TestMissingCostsAreNotZero(t *testing.T) {
	xlatest.Imitate(t, xlatest.Pose{Lacks: "costs"})
	Bind(t, "backend", "xla", "mode", "fuse")
	tensor.From([]float32{1, 2}).Tanh().Exp().Float64s()
	if text := profiler.GraphAfterCompiles().Document().Text(0); !strings.Contains(text, "the plugin gives no costs; 8 B of arguments") {
		t.Error(text)
	}
}

func TestTheProfilerTimesEachKernel(t *testing.T) {
	xlatest.Imitate(t, v6e)
	Bind(t, "backend", "xla")
	x := tensor.From([]float32{1, 2})
	x.Exp()
	tpu.Synchronize()
	stop, err := dispatch.ProfileDevice()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := dispatch.ProfileDevice(); err == nil {
		t.Error("a second profile has begun")
	}
	x.Tanh().Exp().Tanh()
	tpu.Synchronize()
	if space, err := stop(); err != nil || len(space) == 0 {
		t.Fatal(err)
	}
	times := map[string]float64{}
	for _, row := range profiler.ProfileOfRun(0, 0).Ops {
		times[row.Name] = row.MeasuredSeconds
	}
	Want(t, times, "map[exp:0.001 tanh:0.002]")
	wantGosHandlers(t)
}
