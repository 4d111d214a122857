package dispatch_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

func TestTwoRuntimesShareNothing(t *testing.T) {
	t.Parallel()
	first := dispatchtest.Bind(t, "mode", "fuse", "chip", "v5e")
	tensor.Seed(7)
	x := tensor.Arange(3)
	drawn := tensor.Rand(2).Float32s()

	second, err := dispatch.New(dispatch.Options{Settings: map[string]string{"mode": "debug"}})
	if err != nil {
		t.Fatal(err)
	}
	unbind := second.Bind()
	dispatchtest.Want(t, dispatch.Current().Get("mode"), "debug")
	dispatchtest.Want(t, dispatch.Random(), "{0 0}")
	dispatchtest.WantError(t, func() { x.Neg() }, "belongs to another runtime")
	tensor.Seed(7)
	dispatchtest.Want(t, tensor.Rand(2).Float32s(), fmt.Sprint(drawn))
	y := tensor.Ones(2)
	second.Interrupt()
	unbind()

	dispatchtest.Want(t, x.Sum().Item(), "3")
	dispatchtest.Want(t, first.Get("chip"), "v5e")
	second.Close()
	dispatchtest.WantError(t, func() { y.Shape() }, "a session that has ended")
	dispatchtest.Want(t, x.Mul(2).Sum().Item(), "6")
}

func TestAGoroutineInheritsItsRuntime(t *testing.T) {
	t.Parallel()
	rt := dispatchtest.Bind(t)
	found := make(chan *dispatch.Runtime)
	go func() { go func() { found <- dispatch.Current() }() }()
	if <-found != rt {
		t.Error("a grandchild of the bound goroutine has another runtime")
	}
}

func TestOneCompiledFunctionServesTwoRuntimesAtOnce(t *testing.T) {
	t.Parallel()
	double := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{in[0].Mul(2)} })
	for _, mode := range []string{"strict", "fuse"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			dispatchtest.Bind(t, "mode", mode)
			for i := range 50 {
				dispatchtest.Want(t, double.Call(tensor.Full(i))[0].Item(), fmt.Sprint(2*i))
			}
		})
	}
}

// host stands for an interpreter whose user is always at one line.
type host struct{ swallowed []string }

func (*host) Here() source.Pos              { return source.Pos{Unit: "[9]", Line: 4} }
func (*host) SourceText(unit string) string { return "text of " + unit }
func (*host) Alone(f func())                { f() }
func (*host) Watch(_ *guard.Set, f func())  { f() }
func (*host) Host(f func())                 { f() }
func (*host) Parts(any) map[walk.ID]string  { return nil }
func (h *host) Swallowed(e *dispatch.Error) { h.swallowed = append(h.swallowed, e.Error()) }

func TestAHostBelongsToOneRuntime(t *testing.T) {
	t.Parallel()
	mismatch := func() { tensor.Ones(2).Add(tensor.Ones(3)) }
	h := new(host)
	rt, err := dispatch.New(dispatch.Options{Host: h})
	if err != nil {
		t.Fatal(err)
	}
	defer rt.Close()
	unbind := rt.Bind()
	dispatch.Swallowed(dispatch.Try(mismatch))
	dispatchtest.Want(t, h.swallowed, "[[9]:4: Add: shapes do not broadcast: f32[2] and f32[3]]")
	dispatchtest.Want(t, dispatch.SourceText("[9]"), "text of [9]")
	unbind()

	dispatchtest.Bind(t)
	if err := dispatch.Try(mismatch); strings.Contains(err.Error(), "[9]") {
		t.Errorf("a runtime without a host gave %v", err)
	}
}
