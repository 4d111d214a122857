package deferfuse

import (
	"slices"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
	"github.com/gotpu/gotpu/internal/source"
)

var f32 = irtest.F32

// host keeps what an engine tells it.
type host struct {
	sync.Mutex
	warnings []string
	gathered []ir.Type
}

func (*host) Free() int64                          { return 1 << 32 }
func (*host) Flushed(_ []*Device, err error) error { return err }
func (*host) HoldsNoGarbage() bool                 { return false }
func (*host) CompilerFlags() backend.Flags         { return "" }
func (*host) Collecting()                          {}
func (*host) Retry(error) bool                     { return false }
func (h *host) Warn(message string)                { h.warnings = append(h.warnings, message) }

func (h *host) Gathered(_ *event.Site, operand ir.Type, _ *ir.Collective) {
	h.gathered = append(h.gathered, operand)
}

func (h *host) Locked(f func()) {
	h.Lock()
	defer h.Unlock()
	f()
}

// tile is the bytes of an f32[8,128], which has no padding.
const tile = 8 * 128 * 4

// A rig drives an engine on the emulator, as dispatch does.
type rig struct {
	*Engine
	t    *testing.T
	host *host
	// line is where its ops are said to be.
	line int
}

// newRig returns one whose chip has room for so many tiles. It holds the host's lock until the test ends.
func newRig(t *testing.T, tiles int64) *rig {
	h, chip := new(host), hbm.Chips[0]
	chip.Capacity = tiles * tile
	h.Lock()
	t.Cleanup(h.Unlock)
	return &rig{Engine: New(Options{Host: h, Emulator: emulated.New(), Chip: chip}), t: t, host: h, line: 1}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) site(op string) *event.Site {
	return &event.Site{Op: op, At: source.Pos{Unit: "[1]", Line: r.line}}
}

func held(v *Value) *Value {
	v.Hold(new(Owner))
	return v
}

// named flags a held value as a variable's.
func named(name string, v *Value) *Value {
	v.owner.Names = []string{name}
	return v
}

// write returns a held value whose elements are all x.
func (r *rig) write(x float32, t ir.Type, s *ir.Sharding) *Value {
	r.t.Helper()
	elements := slices.Repeat([]float32{x}, ir.Count(t.Dims))
	v, err := r.tpu.Write(r.site("transfer"), t, s, func(dst []byte) { ir.Encode(dst, t.DType, 0, 1, elements) })
	r.must(err)
	return held(v)
}

func (r *rig) tileOf(x float32) *Value { return r.write(x, f32(8, 128), nil) }

// op records an elementwise primitive, and holds its result.
func (r *rig) op(p ir.Prim, args ...*Value) *Value {
	return held(r.tpu.Record(r.site(p.String()), p, args[0].Type, 0, nil, args...))
}

// flush also waits for the compiler.
func (r *rig) flush(asked ...*Value) {
	r.t.Helper()
	r.must(r.tpu.Flush("test", asked...))
	r.must(r.CatchUp())
}

func values(v *Value) (got []float32, err error) {
	err = v.Read("test", 0, func(b []byte) { got = slices.Clone(ir.As[float32](b)) })()
	return got, err
}

// want reads a value, whose elements must all be x.
func (r *rig) want(v *Value, x float32) {
	r.t.Helper()
	got, err := values(v)
	r.must(err)
	if slices.Min(got) != x || slices.Max(got) != x {
		r.t.Errorf("the elements are from %g to %g, want %g", slices.Min(got), slices.Max(got), x)
	}
}

func (r *rig) launches() []event.Launch { return r.LogOf(0)(event.MaxLaunches, 0).Recent }

func (r *rig) wantReasons(want ...string) {
	r.t.Helper()
	var got []string
	for _, l := range r.launches() {
		got = append(got, l.Reason)
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the launches were for %q, want %q", got, want)
	}
}

func (r *rig) wantTiles(live, peak int64) {
	r.t.Helper()
	if u := r.Snapshot(snapshot.Query{Usage: true}).Usage[0]; u.LiveBytes != live*tile || u.PeakBytes != peak*tile {
		r.t.Errorf("%d bytes are live and the peak was %d; want %d tiles and %d", u.LiveBytes, u.PeakBytes, live, peak)
	}
}

func (r *rig) compiles() int { return r.cacheState().Answers[cache.Compiled] }

func TestAChipThatIsTooSmallChangesNothing(t *testing.T) {
	r := newRig(t, 4)
	x, y := r.tileOf(1), r.tileOf(2)
	small := r.Chip()
	small.Capacity = tile
	if need, ok := r.SetChip(small); ok || need != 2*tile || r.Chip().Capacity != 4*tile {
		t.Errorf("got %v, needing %d, and the capacity is now %d", ok, need, r.Chip().Capacity)
	}
	r.want(r.op(ir.Add, x, y), 3)
}
