package drawing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/profiler"
)

// chain returns an input and then one kernel for each module, which reads the one before.
func chain(modules ...string) []profiler.Node {
	nodes := []profiler.Node{{Kind: "input", Name: "x", Shape: "f32[8]"}}
	for i, module := range modules {
		nodes = append(nodes, profiler.Node{Kind: "map", Shape: "f32[8]", Inputs: []int{i}, Ops: []profiler.Op{{Name: "tanh", At: "[1]:1", Module: module}}})
	}
	return nodes
}

// drawer draws nodes as one launch.
func drawer(nodes []profiler.Node) func(View) (Drawing, error) {
	p := profiler.Program{Nodes: nodes}
	for _, n := range nodes {
		for i := range n.Ops {
			n.Ops[i].ID = len(p.Calls)
			p.Calls = append(p.Calls, profiler.Call{Op: n.Ops[i]})
		}
	}
	return Drawer(Join(profiler.FlowOfPrograms(p), Kernels), Options{})
}

func headings(boxes []Box) (all []string) {
	for _, b := range boxes {
		if b.Group != 0 {
			all = append(all, b.Lines[0])
		}
	}
	return all
}

func TestLikeBlocksAreFoldedToTheFirst(t *testing.T) {
	modules := []string{"embed"}
	for i := range 4 {
		for _, inner := range []string{"attn", "attn", "mlp.0", "mlp.1", "mlp.2"} {
			modules = append(modules, fmt.Sprintf("blocks.%d.%s", i, inner))
		}
	}
	draw := drawer(chain(modules...))
	whole, _ := draw(View{Boxes: 100})
	want := []string{"blocks.0 … 3 ×4", "blocks.0.attn", "blocks.0.mlp"}
	if got := headings(whole.Frames); !slices.Equal(got, want) || len(whole.Boxes) != 7 {
		t.Fatalf("got the frames %q, and %d boxes", got, len(whole.Boxes))
	}
	rounds, _ := draw(View{Group: whole.Frames[0].Group, Boxes: 4})
	want = []string{"blocks.0", "blocks.1", "blocks.2", "blocks.3"}
	if got := headings(rounds.Boxes); !slices.Equal(got, want) || len(rounds.Edges) != 3 || len(rounds.Trail) != 1 {
		t.Errorf("the repeat opens as %q, with %d edges and the trail %v", got, len(rounds.Edges), rounds.Trail)
	}
	if _, err := draw(View{Group: 99}); err == nil {
		t.Error("a group that does not exist was drawn")
	}
}

func TestBlocksThatDifferAreNotFolded(t *testing.T) {
	nodes := chain("a", "a", "a", "a", "a", "b", "b", "b", "b", "b")
	nodes[8].Shape = "f32[9]"
	if d, _ := drawer(nodes)(View{Boxes: 100}); !slices.Equal(headings(d.Frames), []string{"a", "b"}) {
		t.Errorf("got the frames %q", headings(d.Frames))
	}
}

func TestEveryKernelOfARandomGraphCanBeReached(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		modules := make([]string, 1+r.IntN(600))
		for i := range modules {
			modules[i] = modules[max(i-1, 0)]
			if r.IntN(4) == 0 {
				modules[i] = []string{"", "a", "a.b", "a.c", "ab", "d.0.e", "d.1.e", ".", "a..b"}[r.IntN(9)]
			}
		}
		nodes := chain(modules...)
		for i := 1; i < len(nodes); i++ {
			nodes[i].Inputs, nodes[i].Shape = append(nodes[i].Inputs, r.IntN(i)), fmt.Sprint(r.IntN(1+int(seed)))
		}
		draw, reached := drawer(nodes), map[int]bool{}
		for groups := []int{0}; len(groups) > 0; groups = groups[1:] {
			d, err := draw(View{Group: groups[0], Boxes: 40})
			if err != nil {
				t.Fatal(err)
			}
			for i, a := range d.Boxes {
				if a.X < 0 || a.Y < 0 || a.X+a.Width > d.Width || a.Y+a.Height > d.Height || slices.ContainsFunc(d.Boxes[:i], func(b Box) bool {
					return a.X < b.X+b.Width && b.X < a.X+a.Width && a.Y < b.Y+b.Height && b.Y < a.Y+a.Height
				}) {
					t.Fatalf("seed %d: %v is outside the drawing, or on another box", seed, a)
				}
				if a.Group != 0 {
					groups = append(groups, a.Group)
				} else if a.Kind != "input" {
					reached[a.Node] = true
				}
			}
			for _, f := range d.Frames {
				if f.Kind == "repeat" {
					groups = append(groups, f.Group)
				}
			}
		}
		if len(reached) != len(modules) {
			t.Errorf("seed %d: %d of %d kernels are drawn in some group", seed, len(reached), len(modules))
		}
	}
}

func TestUsersTextInADiagramStaysText(t *testing.T) {
	const name = "<script>\x1b[2J"
	nodes := chain(name, name, "other")
	nodes[0].Name, nodes[1].Name = name, name
	whole, _ := drawer(nodes)(View{Boxes: cellBoxes})
	// The name is that of an input, of a kernel's result and of a frame.
	if svg := whole.svg(); strings.Count(svg, "&lt;script&gt;") != 3 || strings.Contains(svg, "<script>") || strings.Contains(svg, "\x1b") {
		t.Errorf("got %q", svg)
	}
}
