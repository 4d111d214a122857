package trace

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/ir"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

type handles = []*dispatch.Handle

func call(name string, args ...any) *dispatch.Handle { return dispatch.Call(name, name, args...)[0] }

func valuesOf(h *dispatch.Handle) (values []float64) {
	h.Read("test", 8, func(l dispatch.Layout, storage []byte) { values = dispatch.Decode[float64](l, storage) })
	return values
}

// onlyTrace returns the one trace that a function must have.
func onlyTrace(t *testing.T, c *Compiled) *trace {
	t.Helper()
	traces := c.cache.Load().traces
	if len(traces) != 1 {
		t.Fatalf("the function has %d traces", len(traces))
	}
	return traces[0]
}

func TestATapeNeedsOnlyWhatLeadsToAResultOrAWrite(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	total := call("zeros", []int{2})
	c := Compile(func(in handles) handles {
		call("sin", in[0])
		call("add_.Tensor", total, in[0])
		return handles{call("neg", in[0])}
	})
	for range 3 {
		dispatchtest.Want(t, valuesOf(c.Call(handles{call("ones", []int{2})})[0]), "[-1 -1]")
	}
	dispatchtest.Want(t, valuesOf(total), "[3 3]")
	var needed []ir.Prim
	for _, s := range onlyTrace(t, c).steps {
		if s.needed && s.input == nil {
			needed = append(needed, s.Prim)
		}
	}
	if !slices.Equal(needed, []ir.Prim{ir.Add, ir.Neg}) {
		t.Errorf("the tape needs %v", needed)
	}
}

func TestWhereASliceStartsIsNoPartOfTheSignature(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	x := call("arange", 6.0)
	c := Compile(func(in handles) handles { return handles{call("sum", in[0])} })
	for start := range 5 {
		dispatchtest.Want(t, valuesOf(c.Call(handles{call("narrow", x, 0, start, 2)})[0])[0], fmt.Sprint(2*start+1))
	}
	onlyTrace(t, c)
}

func TestIntegersAreFixedUnlessTheFunctionKeepsBeingTraced(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	x, start := call("arange", 20.0), 0
	c := Compile(func(in handles) handles {
		Guard(func() int { return start })
		return handles{call("sum", call("narrow", in[0], 0, start, 2))}
	})
	var fixed []bool
	for start = range 6 {
		dispatchtest.Want(t, valuesOf(c.Call(handles{call("narrow", x, 0, 1, 10)})[0])[0], fmt.Sprint(2*start+3))
		fixed = append(fixed, slices.ContainsFunc(onlyTrace(t, c).steps, func(s step) bool {
			return s.Prim == ir.Scalar && slices.Equal(s.Attr, ir.FixedAttr(start))
		}))
	}
	dispatchtest.Want(t, fixed, "[true true true false false false]")
}

func TestAGuardThatFailsBringsANewTrace(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	factor, rate := 2, 0.0
	c := Compile(func(in handles) handles {
		Guard(func() int { return factor })
		return handles{call("add.Tensor", call("mul.Tensor", in[0], factor), VaryOne(func() float64 { return rate }))}
	})
	x := call("ones", []int{})
	for _, next := range []int{2, 2, 2, 5, 5} {
		factor = next
		rate += 0.5
		dispatchtest.Want(t, valuesOf(c.Call(handles{x})[0])[0], fmt.Sprint(float64(factor)+rate))
	}
	onlyTrace(t, c)
}

func TestChecksComeAtWideningIntervals(t *testing.T) {
	t.Parallel()
	var s checkSchedule
	var due []int
	for n := 2; n <= 3072; n++ { // the first call makes the trace
		if s.due() {
			due = append(due, n)
		}
	}
	dispatchtest.Want(t, due, "[2 4 8 16 32 64 128 256 512 1024 2048 3072]")
}

func TestOutputsThatShareANodeShareALabel(t *testing.T) {
	t.Parallel()
	a, b, c := new(autograd.Node), new(autograd.Node), new(autograd.Node)
	labels := labelSharers([][]*autograd.Node{{a}, {b}, {c}, {b, a}})
	if labels[0] != labels[1] || labels[1] != labels[3] || labels[2] == labels[0] {
		t.Errorf("the labels are %v", labels)
	}
}

// The second output is √x at 0, whose derivative is infinite.
func TestAnUnusedOutputStaysOutOfTheGradient(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	c := Compile(func(in handles) handles { return handles{call("mul.Tensor", in[0], 3), call("sqrt", in[0])} })
	for range 3 {
		x := call("zeros", []int{}).RequireGrad()
		c.Call(handles{x})[0].Backward("Backward", nil)
		dispatchtest.Want(t, valuesOf(x.Grad()), "[3]")
	}
	dispatchtest.Want(t, len(onlyTrace(t, c).branches), "2")
}
