package inspect_test

import (
	"errors"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

func list(name string, x *tensor.Tensor) *dispatch.Handle {
	h := (*dispatch.Handle)(x)
	inspect.Catalogue(name, inspect.Listed(h, name))
	return h
}

func TestTheCatalogueListsLiveTensorsAndTheirGradients(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	w, gone := tensor.Ones(2).RequireGrad(), tensor.Ones(1)
	w.Sum().Backward()
	list("gone", gone).Free()
	defer list("w", w).Free()
	var names []string
	for _, d := range inspect.Catalogued() {
		names = append(names, d.Name)
	}
	dispatchtest.Want(t, names, "[w w.grad]")
}

func TestPinnedValuesOutlastAWriteAndAFree(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	x := tensor.Arange(3)
	p := inspect.Pin("test", (*dispatch.Handle)(x))
	defer p.Close()
	x.AddInPlace(10).Int64s()
	x.Free()
	layout, storage, err := p.Values(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	dispatchtest.Want(t, dispatch.Decode[int64](layout, storage), "[0 1 2]")
}

func TestLookingComputesNothing(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t, "mode", "fuse")
	h := (*dispatch.Handle)(tensor.Arange(3).Neg())
	for range 2 {
		p := inspect.Pin("test", h)
		if _, _, err := p.Values(t.Context()); !errors.Is(err, inspect.ErrPending) {
			t.Errorf("a pending tensor gave %v", err)
		}
		p.Close()
	}
}

func TestASnapshotBringsBackValuesGraphsAndFreedTensors(t *testing.T) {
	dispatchtest.InEachMode(t, func(t *testing.T) {
		w := tensor.From([]float32{1, 2}).RequireGrad()
		loss := w.Square().Sum()
		s, err := inspect.TakeSnapshot([]*dispatch.Handle{(*dispatch.Handle)(w), (*dispatch.Handle)(loss)})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		for range 2 {
			loss.Backward()
			dispatchtest.Want(t, w.Grad().Float32s(), "[2 4]")
			tensor.NoGrad(func() { w.SubInPlace(w.Grad()) })
			loss.Free()
			if err := s.Restore(nil); err != nil {
				t.Fatal(err)
			}
			dispatchtest.Want(t, []any{w.Float32s(), loss.Item(), w.Grad() == nil}, "[[1 2] 5 true]")
		}
	})
}
