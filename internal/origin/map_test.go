package origin

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

func made(op string, line int) *Origin {
	return &Origin{Kind: Computed, Site: &event.Site{Op: op, At: source.Pos{Unit: "[1]", Line: line}}, Cell: "[1]", Order: line}
}

// The judge is an array with an origin for each element that is a NaN.
func TestAMapFollowsOverlappingWrites(t *testing.T) {
	r, origins := rand.New(rand.NewPCG(1, 2)), []*Origin{nil, nil, made("log", 1), made("sqrt", 2), made("div", 3)}
	for trial := range 2000 {
		var m *Map
		want, partial := make([]*Origin, 40), false
		for range 1 + r.IntN(4) {
			var f Findings
			from, step, kinds := r.IntN(len(want)), 1+r.IntN(2), 3+r.IntN(3)
			f.Partial[NaN] = r.IntN(8) == 0
			partial = partial || f.Partial[NaN]
			for i := from; i < min(from+15, len(want)); i += step {
				want[i] = origins[r.IntN(kinds)]
				if want[i] != nil && (!f.Partial[NaN] || i < from+5) {
					f.Runs[NaN] = append(f.Runs[NaN], Run{From: i, To: i + 1, Origin: want[i]})
				}
			}
			r.Shuffle(len(f.Runs[NaN]), func(i, j int) { f.Runs[NaN][i], f.Runs[NaN][j] = f.Runs[NaN][j], f.Runs[NaN][i] })
			if f.Partial[NaN] && len(f.Runs[NaN]) == 0 { // a tracer gives up only after it has found some
				want[from] = origins[2]
				f.Runs[NaN] = []Run{{From: from, To: from + 1, Origin: want[from]}}
			}
			m = m.Overwritten(&f)
		}
		for i, o := range want {
			if got := m.At(NaN, i); o != nil && got != o && (!partial || !got.Presumed) {
				t.Fatalf("trial %d, element %d: got %+v, want %+v", trial, i, got, o)
			}
		}
	}
}

func TestAMapIsBounded(t *testing.T) {
	a, b := made("log", 1), made("sqrt", 2)
	var f Findings
	for i := range 3 * MaxRuns {
		f.Runs[NaN] = append(f.Runs[NaN], Run{From: i, To: i + 1, Origin: []*Origin{a, b}[i%2]})
	}
	m := new(Map).Overwritten(&f)
	if last := m.At(NaN, 3*MaxRuns-1); len(m.classes[NaN].runs) != MaxRuns || m.At(NaN, 1) != b || !last.Presumed {
		t.Errorf("it has %d runs, and ends with %+v", len(m.classes[NaN].runs), last)
	}
	if merged := Merged(m).At(NaN, 1); merged.Site != a.Site || !merged.Presumed {
		t.Errorf("merged, it gives %+v", merged)
	}
}

func TestSentences(t *testing.T) {
	overflow, nan := made("exp", 1), made("sub.Tensor", 2)
	overflow.Prim, overflow.Operands = ir.Exp, []float64{100}
	nan.Prim, nan.Operands, nan.Infinity = ir.Sub, []float64{math.Inf(1), math.Inf(1)}, Presume(overflow)
	nan.Site.Module, nan.Site.Backward, nan.Cell = "net.2", true, "[4]"
	want := "It began in the gradient of aten.sub.Tensor at [1]:2 in net.2, while [4] ran, as Inf - Inf. " +
		"The infinity behind it probably began in aten.exp at [1]:1, as exp(100)"
	if got := nan.Sentence("It"); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestALabelTakesAnyNode(t *testing.T) {
	last := &event.Site{Op: "add"}
	l := Label{Sites: []*event.Site{nil, {Op: "log"}}, Last: last, Nodes: []int{1, 7}}
	for _, node := range []int{-1, 1, 1 << 40} {
		if got := l.New(Computed, node).Site; got != last {
			t.Errorf("node %d is of %+v", node, got)
		}
	}
	if got := l.New(Computed, 0).Site.Op; got != "log" {
		t.Errorf("node 0 is of %s", got)
	}
}
