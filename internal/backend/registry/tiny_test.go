package registry_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// tiny is a whole backend, which declares no capability. It interprets sums and products of f32
// vectors as it is asked for them, so it has no queue.
type tiny struct{ launches int }

type vector struct{ data []byte }

func (*vector) Free() {}

func (*tiny) Name() string                       { return "tiny" }
func (*tiny) Capabilities() backend.Capabilities { return backend.Capabilities{} }
func (*tiny) Drain() backend.Future              { return backend.Finished(nil) }

func (b *tiny) Mark(reached func()) backend.Future {
	reached()
	return b.Drain()
}

func (*tiny) Write(t ir.Type, fill func([]byte)) (backend.Buffer, error) {
	v := &vector{data: t.NewBytes()}
	fill(v.data)
	return v, nil
}

func (b *tiny) Read(from backend.Buffer, _ int64, use func([]byte)) backend.Future {
	if !b.Pin(from) {
		return backend.Finished(backend.ErrForeignBuffer)
	}
	use(b.Bytes(from))
	return b.Drain()
}

func (*tiny) Progress() func(backend.Buffer) backend.Progress {
	return func(backend.Buffer) backend.Progress { return backend.Ready }
}

// Pin has nothing to do, since no launch overwrites a vector.
func (*tiny) Pin(of backend.Buffer) bool {
	_, own := of.(*vector)
	return own
}

func (*tiny) Bytes(of backend.Buffer) []byte {
	if v, own := of.(*vector); own {
		return v.data
	}
	return nil
}

func (b *tiny) Load(x *ir.Executable) (backend.Program, error) {
	for _, k := range x.Kernels {
		if s := k.Stages[0]; k.Kind() != "map" || s.DType != ir.Float32 || len(s.Loops) != 1 {
			return nil, fmt.Errorf("the tiny backend has no %s kernel", k.Kind())
		}
	}
	return &program{backend: b, x: x}, nil
}

type program struct {
	backend *tiny
	x       *ir.Executable
}

func (p *program) Run(inputs []backend.Buffer, scalars []ir.Number) (outputs []backend.Buffer, err error) {
	p.backend.launches++
	buffers := slices.Clone(inputs)
	for i, k := range p.x.Kernels {
		result := &vector{data: p.x.Buffers[p.x.Result(i)].NewBytes()}
		for at := range k.Stages[0].Loops[0] {
			if ir.As[float32](result.data)[at], err = element(k.Stages[0], at, buffers, scalars); err != nil {
				return nil, err
			}
		}
		buffers = append(buffers, result)
	}
	for _, b := range p.x.Outputs {
		outputs = append(outputs, buffers[b])
	}
	return outputs, nil
}

func element(s ir.Stage, at int, buffers []backend.Buffer, scalars []ir.Number) (float32, error) {
	r := make([]float32, len(s.Code))
	for i, in := range s.Code {
		switch in.Prim {
		case ir.Param:
			load := s.Loads[in.Args[0]]
			r[i] = ir.As[float32](buffers[load.Buffer].(*vector).data)[at*load.Strides[0]]
		case ir.Scalar:
			r[i] = float32(scalars[in.Args[0]].Float(in.DType))
		case ir.Add:
			r[i] = r[in.Args[0]] + r[in.Args[1]]
		case ir.Mul:
			r[i] = r[in.Args[0]] * r[in.Args[1]]
		default:
			return 0, fmt.Errorf("the tiny backend has no %v", in.Prim)
		}
	}
	return r[len(r)-1], nil
}

// driver is the backend's row of the table.
func (b *tiny) driver() backend.Driver {
	return backend.Driver{Name: b.Name(), Open: func(backend.Request) (backend.Backend, error) { return b, nil }}
}

func TestMain(m *testing.M) { cachetest.Main(m) }

func TestANewBackendIsOneRow(t *testing.T) {
	device := new(tiny)
	if _, err := dispatch.Start(dispatch.Options{Settings: map[string]string{"mode": "fuse"}, Backends: []backend.Driver{device.driver()}}); err != nil {
		t.Fatal(err)
	}
	x := tensor.Arange(1.0, 4.0)
	onHost := x.To("cpu")
	squarePlusOne := func(x *tensor.Tensor) []float32 { return x.Mul(x).Add(1).Float32s() }

	// The same graph runs on each in turn, and x moves along.
	for _, step := range []struct {
		backend  string
		launches int
	}{{backend: "emulated"}, {backend: "tiny", launches: 1}, {backend: "emulated", launches: 1}, {backend: "tiny", launches: 2}} {
		if err := tpu.Set("backend", step.backend); err != nil {
			t.Fatal(err)
		}
		got := slices.Concat(squarePlusOne(x), squarePlusOne(onHost))
		if !slices.Equal(got, []float32{2, 5, 10, 2, 5, 10}) || device.launches != step.launches {
			t.Errorf("on %s: got %v after %d of tiny's launches, want %d", step.backend, got, device.launches, step.launches)
		}
	}

	pinned := inspect.Pin("", (*dispatch.Handle)(x))
	defer pinned.Close()
	if _, data, err := pinned.Values(t.Context()); err != nil || !slices.Equal(ir.As[float32](data), []float32{1, 2, 3}) {
		t.Errorf("a view sees %v, %v", ir.As[float32](data), err)
	}
	if s := dispatch.StateAfterGC(snapshot.Query{}); s.Backend.Name != "tiny" || s.LiveBytes == 0 {
		t.Errorf("reports see %d bytes on %s", s.LiveBytes, s.Backend.Name)
	}
	if err := tensor.Try(func() { x.Sum().Item() }); err == nil || !strings.Contains(err.Error(), "has no reduce kernel") {
		t.Errorf("a kernel that it lacks gave %v", err)
	}
}
