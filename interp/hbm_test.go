package interp

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
)

const leaky = `w := tensor.Ones(512, 512).RequireGrad()
x := tensor.Ones(512, 512)
loss := func() *tensor.Tensor { return x.MatMul(w).Tanh().Sum() }`

// past gives all that reports say of the HBM of the cells so far.
func past(cells int) (all []any) {
	t := profiler.DetailedTimelineNow()
	for _, c := range t.Cells[:cells] {
		all = append(all, c, t.Moment(c.PeakStep, profiler.RefusedNode))
		for _, p := range t.Points {
			if p.Run == c.Run {
				all = append(all, p.Bytes, p.LowBytes, t.Moment(p.Step, profiler.PeakNode))
			}
		}
	}
	return all
}

func TestDroppingAVariableLeavesThePastAlone(t *testing.T) {
	for name, c := range map[string]struct{ holder, add, drop string }{
		"a slice": {holder: "var history []*tensor.Tensor", add: "history = append(history, loss())", drop: "history = nil"},
		"a map":   {holder: "byStep := map[int]*tensor.Tensor{}", add: "byStep[len(byStep)] = loss()", drop: "clear(byStep)"},
		"a closure": {
			holder: "add := func() func() { var own []*tensor.Tensor; return func() { own = append(own, loss()) } }()",
			add:    "add()", drop: "add = nil",
		},
		"a channel": {holder: "queue := make(chan *tensor.Tensor, 100)", add: "queue <- loss()", drop: "queue = nil"},
	} {
		for _, steps := range []int{10, 100} { // of which the second runs out
			t.Run(fmt.Sprint(name, steps), func(t *testing.T) {
				inEachMode(t, func(n *notebook) {
					n.run(leaky + "\n" + c.holder)
					err := n.try(fmt.Sprintf("for range %d { %s; tpu.Synchronize() }", steps, c.add))
					n.run("y := x.Sum()\ny = nil")
					cells := profiler.TimelineNow().Cells
					before, peak := past(len(cells)), cells[1].PeakBytes>>20
					if refused := steps == 100; refused != (err != nil) || refused != (cells[1].Refused != nil) || peak < 12 || refused && peak < 14 {
						n.t.Fatalf("got %v, and %+v", err, cells[1])
					}
					n.run(c.drop)
					n.run("z := x.Sin()")
					if live := profiler.HBMAfterGC().LiveBytes >> 20; live != 3 {
						n.t.Errorf("%d MiB are left", live)
					}
					if after := past(len(cells)); !reflect.DeepEqual(after, before) {
						n.t.Errorf("the cells were\n%+v\nand are\n%+v", cells, profiler.TimelineNow().Cells)
					}
				}, "capacity", "16MiB", "backend", "dry")
			})
		}
	}
}

func TestLookingBetweenCellsChangesNoFigure(t *testing.T) {
	run := func(look bool) (figures string) {
		t.Run(fmt.Sprint(look), func(t *testing.T) {
			n := open(t, "backend", "dry")
			for _, cell := range []string{
				leaky + "\nvar history []*tensor.Tensor", "for range 5 { history = append(history, loss()) }", "history = history[:1:1]\nhistory = slices.Clone(history)",
				"for range 5 { history[0] = loss() }", "history = nil", "y := x.Exp()",
			} {
				n.run(cell)
				if look {
					profiler.HBMAfterGC()
				}
			}
			for _, p := range profiler.TimelineNow().Points {
				figures += fmt.Sprintln(p.Run, p.Bytes, p.LowBytes)
			}
		})
		return figures
	}
	if looked, plain := run(true), run(false); looked != plain {
		t.Errorf("with collections:\n%s\nwithout:\n%s", looked, plain)
	}
}

func TestACellWhoseVariablesHoldEverythingForcesNoCollection(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run(trained)
		before := collections()
		n.run("kept := []*tensor.Tensor{net.Forward(x).Sum()}\nstep(net, opt)")
		if forced := collections() - before; forced != 0 {
			n.t.Errorf("%d collections", forced)
		}
	})
}

func TestARefusalIsInEveryReportOfItsCell(t *testing.T) {
	for device, cell := range map[string]string{
		"tpu:0": "big := tensor.Ones(1024, 1024).Expand(3, -1, -1).Exp()",
		"tpu:1": `big := tensor.Ones(1, 1024).To("tpu:1").Expand(3072, -1).Exp()`,
		// The second device is the fuller, and has half of the result.
		"tpu:1 of a mesh": "big := mesh.Distribute(tensor.Ones(2, 1, 1024), dist.Shard(0)).Expand(-1, 3072, -1).Exp()",
	} {
		t.Run(device, func(t *testing.T) {
			inEachMode(t, func(n *notebook) {
				device, _, _ := strings.Cut(device, " ")
				n.run(`mesh := dist.NewMesh(dist.Axis{Name: "data", Size: 2})` + "\n" + `other := tensor.Ones(256, 1024).To("tpu:1")`)
				n.wantError(cell, "out of HBM on "+device)
				n.run("other = nil")
				said := "[2] was refused 12.0 MiB on " + device
				for _, magic := range []string{"%hbm", "%hbm peak", "%hbm timeline", "%mesh", "%profile"} {
					n.wantShown(magic, said)
				}
				peak, cells := read[profiler.Moment](n, "%hbm peak"), read[profiler.Timeline](n, "%hbm timeline").Cells
				refused := cells[len(cells)-1].Refused
				if m := peak.OutOfMemory; m.Device != device || m.Bytes != refused.Bytes || m.UnlistedBytes != 0 || refused.WantedBytes != 12<<20 {
					n.t.Errorf("the peak has %+v, and the timeline %+v", m, refused)
				}
			}, "capacity", "8MiB", "devices", "2")
		})
	}
}

const trained = `func model() nn.Sequential { return nn.Sequential{nn.NewLinear(512, 512), nn.GELU{}, nn.NewLinear(512, 512)} }
x := tensor.Ones(8, 512)
func step(net nn.Module, opt optim.Optimizer) {
	opt.ZeroGrad()
	net.Forward(x).Sum().Backward()
	opt.Step()
}
net := model()
opt := optim.NewAdam(nn.Parameters(net), 0.01)
step(net, opt)`

// large describes the groups of 1 MiB and more, in order of their names.
func large(groups []profiler.Group) string {
	var rows []string
	for _, g := range groups {
		if g.PaddedBytes >= 1<<20 {
			rows = append(rows, fmt.Sprint(g.Count, " ", g.Owner, ": ", g.Kind))
		}
	}
	slices.Sort(rows)
	return strings.Join(rows, "\n")
}

func TestWhatOnlyAnOldOptimiserHoldsIsNamedAfterIt(t *testing.T) {
	const state = "2 opt.state.*.exp_avg: optimiser state\n2 opt.state.*.exp_avg_sq: optimiser state"
	for _, replace := range []string{"net = model()", "net := model()"} {
		inEachMode(t, func(n *notebook) {
			n.run(trained)
			before := past(1)
			if got := large(read[profiler.HBM](n, "%hbm").Groups); got != "2 net.*.weight.grad: gradient\n2 net.*.weight: parameter\n"+state {
				n.t.Errorf("at first:\n%s", got)
			}
			n.run(replace)
			r := read[profiler.HBM](n, "%hbm")
			want := "2 net.*.weight: parameter\n2 opt.parameters.*.grad: gradient\n2 opt.parameters.*: parameter\n" + state
			if got := large(r.Groups); got != want {
				n.t.Errorf("after %s:\n%s", replace, got)
			}
			if !reflect.DeepEqual(past(1), before) {
				n.t.Error("the first cell's buffers have other names now")
			}
			n.run("opt = nil")
			if top, freed := r.Variables[0], r.LiveBytes-profiler.HBMAfterGC().LiveBytes; top.Name != "opt" || top.FreesBytes != freed {
				n.t.Errorf("dropping opt freed %d bytes, and the report had %+v", freed, top)
			}
		})
	}
}

func TestAnErrorNamesWhatItsOwnCellAppended(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run("var kept []*tensor.Tensor")
		err := n.try("for i := range 20 { kept = append(kept, tensor.Full(float64(i), 512, 512)); tpu.Synchronize() }")
		if text := strings.Join(strings.Fields(fmt.Sprint(err)), " "); !strings.Contains(text, "kept.* 8.0 MiB 8 × f32[512,512] made at [2]:1") {
			n.t.Error(err)
		}
		if got := large(read[profiler.HBM](n, "%hbm").OutOfMemory.Groups); !strings.HasSuffix(got, "8 kept.*: variable") {
			n.t.Error(got)
		}
	}, "capacity", "8MiB")
}

func TestARefusedStepNamesTheWeightsThatItWouldReplace(t *testing.T) {
	inEachMode(t, func(n *notebook) {
		n.run("net := nn.Sequential{nn.NewLinear(512, 512), nn.NewLinear(512, 512)}\nopt := optim.NewAdam(nn.Parameters(net), 0.01)")
		n.run("net.Forward(tensor.Ones(8, 512)).Sum().Backward()")
		n.run("%capacity 5MiB")
		n.wantError("opt.Step()", "net.*.weight (old)")
		for _, b := range read[profiler.HBM](n, "%hbm").OutOfMemory.Buffers {
			if b.Kind == "temporary" && b.ID != 0 {
				n.t.Errorf("%+v is called a temporary", b)
			}
		}
	})
}

// A tensor that only a map leads to, and that no parameter has a part in, stays a recipe until its cell ends.
// So it keeps the operand of its step.
func TestAPeakTellsOldWeightsFromTheCurrentOne(t *testing.T) {
	n := open(t, "mode", "fuse")
	n.run("net := &nn.Linear{Weight: tensor.Randn(512, 512)}\nlogs := map[int]*tensor.Tensor{}")
	n.run(`for i := range 6 {
	logs[i] = net.Forward(tensor.Ones(8, 512))
	net.Weight.AddInPlace(1)
	tensor.Randn(1).Item()
}`)
	old, current := 0, 0
	for _, b := range read[profiler.Moment](n, "%hbm peak").Buffers {
		if b.Owner == "net.weight" && b.Replaced {
			old++
		} else if b.Owner == "net.weight" {
			current++
		}
	}
	if old < 4 || current < 1 || current > 2 {
		t.Errorf("the peak has %d old weights and %d others", old, current)
	}
}
