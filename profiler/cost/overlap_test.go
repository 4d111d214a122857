package cost

import (
	"testing"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A launchBuilder makes kernels that each take a whole number of units of time on chip().
type launchBuilder struct{ event.Program }

const (
	side = 4096
	unit = 2 * side * side * side / 1e14
)

var axis = ir.Axis{Name: "x", Size: 4, Lanes: 1}

// newLaunch has one input, which is buffer 0.
func newLaunch() *launchBuilder {
	return &launchBuilder{Program: event.Program{Graph: new(ir.Graph), Executable: &ir.Executable{Params: 1, Buffers: []ir.Type{f32(side, side)}}}}
}

func (b *launchBuilder) add(s ir.Stage, nodes ...int) (buffer int) {
	x := b.Executable
	x.Kernels = append(x.Kernels, ir.Kernel{Stages: []ir.Stage{s}, Reuses: ir.NoBuffer, Nodes: nodes})
	x.Buffers = append(x.Buffers, f32(side, side))
	return len(x.Buffers) - 1
}

// matmul takes one unit.
func (b *launchBuilder) matmul(operand int) int {
	return b.add(ir.Stage{Prim: ir.Dot, Loops: []int{side, side, side}, Precision: ir.Medium, Loads: []ir.Access{{Buffer: operand}, {Buffer: 0}}})
}

func (b *launchBuilder) collective(kind string, units float64, operand int, nodes ...int) int {
	c := &ir.Collective{Kind: kind, Axis: axis, Bytes: 1 << 20}
	c.Bytes = int64(units * unit * chip().Link / c.Sent() * (1 << 20))
	return b.add(ir.Stage{Prim: ir.Foreign, Collective: c, Loads: []ir.Access{{Buffer: operand}}}, nodes...)
}

func (b *launchBuilder) gatherWeight(units float64) int {
	whole := (&ir.Mesh{Axes: []ir.Axis{axis}}).Replicate()
	b.Graph.Nodes = []ir.Node{{Prim: ir.Param, Sharding: whole.With(0, 0, true)}, {Prim: ir.Reshard, Args: []int{0}, Sharding: whole}}
	return b.collective("all-gather", units, 0, 1)
}

func TestACollectiveHidesBehindWhatDoesNotNeedIt(t *testing.T) {
	for name, c := range map[string]struct {
		build           func(b *launchBuilder)
		exposed, hidden float64
	}{
		"an all-reduce between matmuls": {exposed: 1, build: func(b *launchBuilder) { b.matmul(b.collective("all-reduce", 1, b.matmul(0))) }},
		"an all-reduce beside a matmul": {exposed: 0.5, hidden: 1, build: func(b *launchBuilder) {
			b.collective("all-reduce", 1.5, b.matmul(0))
			b.matmul(0)
		}},
		"an all-gather in pieces":        {exposed: 0.25, hidden: 0.75, build: func(b *launchBuilder) { b.matmul(b.matmul(b.collective("all-gather", 1, 0))) }},
		"a reduce-scatter in pieces":     {exposed: 0.25, hidden: 0.75, build: func(b *launchBuilder) { b.collective("reduce-scatter", 1, b.matmul(b.matmul(0))) }},
		"a weight that is fetched ahead": {hidden: 1.5, build: func(b *launchBuilder) { b.matmul(b.matmul(b.gatherWeight(1.5))) }},
		"more weights than there is time for": {exposed: 3, hidden: 1, build: func(b *launchBuilder) {
			b.gatherWeight(2)
			b.matmul(b.gatherWeight(2))
		}},
	} {
		b := newLaunch()
		c.build(b)
		run := Run{Launches: []Launch{{Kernels: Measure(&b.Program, chip(), nil), Count: 1}}}
		for _, loss := range []float64{0, 0.25} {
			constants := ideal()
			constants.OverlapLoss = loss
			got := constants.Price(run)
			isAbout := func(seconds, units float64) bool { return seconds/unit > units-1e-6 && seconds/unit < units+1e-6 }
			if !isAbout(got.Parts.Collectives, c.exposed+loss*c.hidden) || !isAbout(got.HiddenSeconds, (1-loss)*c.hidden) ||
				!near(got.ModelledSeconds, got.Parts.Matmuls+got.LinkSeconds) {
				t.Errorf("%s, losing %v: %+v, in units of %v", name, loss, got, unit)
			}
		}
	}
}

func TestOffloadingAndCollectivesHideBehindTheSameKernels(t *testing.T) {
	kernels := []Work{
		{Part: Matmuls, MatrixSeconds: 4},
		{Part: Collectives, TrafficSeconds: 3, Background: true},
		{Part: Offloading, TrafficSeconds: 5, Background: true},
	}
	var twice Run
	twice.Add(Run{Launches: []Launch{{Kernels: kernels, Count: 1}}}, 2)
	if got := ideal().Price(twice); got.Parts != (Parts{Matmuls: 8, Offloading: 2}) || got.HiddenSeconds != 14 {
		t.Errorf("got %+v", got)
	}
}

func TestTrafficIsFusibleOnlyUpToTheNextMatmul(t *testing.T) {
	b := newLaunch()
	negate := func(operand int) int {
		return b.add(ir.Stage{Prim: ir.Copy, Loops: []int{side, side}, Loads: []ir.Access{{Buffer: operand, Strides: []int{side, 1}}}})
	}
	saved := negate(0)
	sibling := negate(0) // whose read and write are both fusible
	b.matmul(sibling)
	b.Executable.Outputs = []int{negate(saved)}
	works, buffer := Measure(&b.Program, chip(), nil), 4*side*side/chip().Bandwidth
	if works[0].FusibleSeconds != 0 || !near(works[1].FusibleSeconds, 2*buffer) || works[3].FusibleSeconds != 0 {
		t.Errorf("got %+v", works)
	}
}
