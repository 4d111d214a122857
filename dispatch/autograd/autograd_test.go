package autograd_test

import (
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// with calls f under the lock, with the tensors behind some handles.
func with(f func(l *dispatch.Locked, in []*core.Tensor), given ...*tensor.Tensor) {
	dispatch.With("test", func(l *dispatch.Locked) {
		var tensors []*core.Tensor
		for _, x := range given {
			tensors = append(tensors, l.Tensor((*dispatch.Handle)(x)))
		}
		f(l, tensors)
	})
}

func never(*autograd.Node) bool { return false }

func TestAPassHasOnlyTheNodesOnTheWayToItsTargets(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	a, b := tensor.Full(2.0).RequireGrad(), tensor.Full(3.0).RequireGrad()
	with(func(l *dispatch.Locked, in []*core.Tensor) {
		p := autograd.NewPass(&l.Context, autograd.NodeOf(in[0]), never, func(n *autograd.Node) bool { return n.Leaf == in[1] })
		defer p.Close()
		var names []string
		for nodes := range p.Units() {
			if site := nodes[0].Site; site != nil {
				names = append(names, site.Op)
			}
		}
		dispatchtest.Want(t, names, "[add.Tensor exp]")
	}, a.Exp().Add(b.Sin()), a)
}

func TestAGraphThatIsDroppedFreesWhatItSaved(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	w, x := tensor.Ones(3).RequireGrad(), tensor.Ones(3)
	saves := func() (count int) {
		with(func(_ *dispatch.Locked, in []*core.Tensor) { count = in[0].Store.Owner.Saved }, x)
		return count
	}
	y := w.Mul(x)
	dispatchtest.Want(t, saves(), "1")
	y.Free()
	dispatchtest.Want(t, saves(), "0")
}

func TestADeepGraphNeedsNoDeepStack(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	with(func(l *dispatch.Locked, _ []*core.Tensor) {
		abandoned := false
		n := autograd.NewNode(&l.Context)
		n.OnAbandon = func() { abandoned = true }
		l.Unit.Site = l.NewSite("test")
		defer l.CloseUnit()
		for range 200_000 {
			n = autograd.NewNode(&l.Context, autograd.Edge{To: n})
		}
		n.Retain().Release()
		dispatchtest.Want(t, abandoned, "true")
	})
}

// With x = [1 2 3], y is [x₀ x₁·x₂ x₂], and the sum of its squares has the gradient [2x₀ 2x₁x₂² 2x₁²x₂+2x₂].
func TestAWriteThroughAViewChangesItsBasesHistory(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		x := tensor.From([]float32{1, 2, 3}).RequireGrad()
		y := x.Clone()
		earlierView := y.Narrow(0, 0, 3)
		y.Select(0, 1).MulInPlace(x.Select(0, 2))
		earlierView.Square().Sum().Backward()
		dispatchtest.Want(t, x.Grad().Float32s(), "[2 36 30]")
	})
}

func TestARecomputedOpSavesOnlyItsArguments(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	x := tensor.From([]float32{1, 3}).RequireGrad()
	y := tensor.Call("var", x)[0]
	with(func(_ *dispatch.Locked, in []*core.Tensor) {
		stores := map[*core.Storage]bool{}
		new(autograd.Search).From(in[0], func(kept *core.Tensor) { stores[kept.Store] = true })
		if len(stores) != 2 || !stores[in[1].Store] {
			t.Errorf("the result keeps %d storages alive", len(stores))
		}
	}, y, x)
	y.Backward()
	dispatchtest.Want(t, x.Grad().Float32s(), "[-2 2]") // 2(x − mean) / (n − 1)
}

func TestAMultiOutputNodeIsCalledOnceWithEveryCotangent(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		x, calls := tensor.Full(1.0).RequireGrad(), 0
		outputs := []*tensor.Tensor{tensor.Full(0.0), tensor.Full(0.0), tensor.Full(0.0)}
		with(func(l *dispatch.Locked, in []*core.Tensor) {
			l.Unit.Site = l.NewSite("test")
			defer l.CloseUnit()
			autograd.MultiOutput{What: "a test", Inputs: in[:1], Outputs: in[1:], Backward: func(g, _ []*core.Tensor) []*core.Tensor {
				calls++
				return []*core.Tensor{g[0].Add(g[1].Mul(10)).Add(g[2].Mul(100))}
			}}.Attach(&l.Context)
		}, x, outputs[0], outputs[1], outputs[2])
		outputs[0].Mul(2).Add(outputs[2].Mul(3)).Backward()
		dispatchtest.Want(t, []any{x.Grad().Item(), calls}, "[302 1]")
	})
}

func TestManySlicesShareOneSum(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		x, total := tensor.Ones(10).RequireGrad(), tensor.Full(0.0)
		for i := range 9 {
			total = total.Add(x.Narrow(0, i, 2).Sum().Mul(i))
		}
		total.Backward()
		dispatchtest.Want(t, x.Grad().Float32s(), "[0 1 3 5 7 9 11 13 15 8]")
	})
}
