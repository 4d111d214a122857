package interp

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/profiler"
)

// modulesOf runs a cell, and lists the modules of its ops of one name, with ∇ before a gradient's.
func (n *notebook) modulesOf(op, text string) string {
	n.t.Helper()
	n.run(text)
	names := map[string]bool{}
	for _, tally := range dispatch.LogNow(0, 0, 0).Tallies {
		for _, site := range tally.Sites {
			if site != nil && site.Op == op {
				names[map[bool]string{true: "∇"}[site.Backward]+event.ModuleName(site.Module, site.ModuleTypes)] = true
			}
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(names)), ", ")
}

const namedModels = `
type T = *tensor.Tensor
type Scale struct{ by float64 }
func (s Scale) Forward(x T) T { return x.Mul(s.by) }

type Shift struct{ by float64 }
func (s *Shift) Forward(x T) T { return x.Sub(s.by) }

type Block struct {
	up          *nn.Linear
	half, twice Scale
	shifts      []*Shift
}
func (b *Block) Forward(x T) T { return b.twice.Forward(b.half.Forward(b.shifts[0].Forward(b.up.Forward(x)))).Tanh() }
func newBlock() *Block { return &Block{nn.NewLinear(4, 4), Scale{0.5}, Scale{2}, []*Shift{{1}}} }

net := nn.Sequential{nn.NewLinear(4, 4), nn.ReLU{}, newBlock()}
x := tensor.Ones(2, 4)`

func TestModulesAreNamedByVariableAndType(t *testing.T) {
	const both = "net.0 Linear, net.2.up Linear, ∇net.0 Linear, ∇net.2.up Linear"
	inEachMode(t, func(n *notebook) {
		n.run(namedModels)
		for _, c := range []struct{ op, cell, want string }{
			{op: "linear", cell: "net.Forward(x).Sum().Backward()", want: both},
			{op: "linear", cell: "tensor.Checkpoint(net.Forward, x).Sum().Backward()", want: both},
			{op: "linear", cell: "f := tensor.Compile(func(in []T) []T { return []T{net.Forward(in[0])} })\nf.Call(x)", want: "net.0 Linear, net.2.up Linear"},
			{op: "linear", cell: "f.Call(x)[0].Sum().Backward()", want: both},
			{op: "sub.Tensor", cell: "net.Forward(x)", want: "net.2.shifts.0 Shift"},
			{op: "relu", cell: "y := net.Forward(x)", want: "net.1 ReLU"},
			{op: "tanh", cell: "y = net[2].Forward(x)", want: "net.2 Block"},
			{op: "mul.Tensor", cell: "y = net.Forward(x)", want: "net.2.half Scale, net.2.twice Scale"},
			{op: "tanh", cell: "func local() T { return nn.Sequential{newBlock()}.Forward(x) }\ny = local()", want: "Sequential.0 Block"},
			{op: "tanh", cell: "y = newBlock().Forward(x)", want: "Block"},
			{op: "tanh", cell: "all := map[string]*Block{}\nall[\"a\"] = newBlock()\ny = all[\"a\"].Forward(x)", want: "all.a Block"},
			{op: "tanh", cell: "for range 9 {\n\tnet = nn.Sequential{nn.Checkpointed{Module: newBlock()}}\n\tnet.Forward(x).Sum().Backward()\n}",
				want: "net.0 Block, ∇net.0 Block"},
			{op: "linear", cell: "stop := make(chan int)\nbusy := newBlock()\ngo func() { <-stop }()\ny = busy.Forward(x)\nclose(stop)", want: "busy.up Linear"},
		} {
			if got := n.modulesOf(c.op, c.cell); got != c.want {
				n.t.Errorf("%s\nruns %s in %q, want %q", c.cell, c.op, got, c.want)
			}
		}
	})
}

func TestAModulesNameIsInNoKey(t *testing.T) {
	n := open(t, "mode", "fuse")
	n.run(namedModels + "\nother := nn.Sequential{nn.NewLinear(4, 4), nn.ReLU{}, newBlock()}")
	keys := func(text string) (all string) {
		n.run(text)
		for _, launch := range read[profiler.Graph](n, "%graph").Executables {
			all += fmt.Sprintln(launch.Key)
		}
		return all
	}
	if first, second := keys("a := net.Forward(x)"), keys("b := other.Forward(x)"); first != second || first == "" {
		t.Errorf("the keys are %q and %q", first, second)
	}
}
