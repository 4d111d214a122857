//go:build xla

package kernelcheck_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/kernelcheck"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

// pretender stands for a TPU's compiler. It runs every kernel as a loop on XLA's CPU plugin, but one that
// is not Plain has the fault that its name says.
type pretender struct {
	backend.Compiler
	compiles int
	// mosaic has the names of the kernels that the latest graph did not have as Plain.
	mosaic []string
}

func (p *pretender) Compile(g *ir.Graph, sites []*event.Site, o backend.Options) (backend.Compiled, []byte, error) {
	if err := g.Verify(); err != nil {
		panic(err)
	}
	p.compiles, p.mosaic = p.compiles+1, nil
	faulty := &ir.Graph{Nodes: slices.Clone(g.Nodes), Outputs: g.Outputs, Donated: g.Donated}
	kernels := 0
	for i, n := range g.Nodes {
		if n.Prim != ir.Custom {
			continue
		}
		kernels++
		grid, body := ir.GridOf(n.Attr)
		if grid.Name == "hopeless" {
			return nil, nil, errors.New("out of memory")
		}
		if grid.Plain {
			continue
		}
		p.mosaic = append(p.mosaic, grid.Name)
		switch {
		case grid.Name == "refused" || grid.Name == "crowded" && kernels > 1:
			return nil, nil, errors.New("Mosaic failed\nand here is the module")
		case grid.Name == "wrong":
			body.Nodes[body.Outputs[1]].Prim = ir.Add
		case grid.Name == "nan":
			body.Nodes[body.Outputs[1]].Prim = ir.Pow
		}
		faulty.Nodes[i].Attr = grid.Attr(body)
	}
	return p.Compiler.Compile(faulty, sites, o)
}

var row = irtest.F32(1, 4)

// scaling returns a kernel whose results are 10⁶·x and scalar·x.
func scaling(name string) (*ir.Grid, *ir.Graph) {
	var body irtest.Builder
	body.Param(irtest.S64(1))
	block, _, _ := body.Param(row), body.Param(row), body.Param(row)
	body.Outputs = []int{body.Map(ir.Mul, block, body.Const(row, 1e6)), body.Map(ir.Mul, block, body.Scalar(row))}
	whole := ir.Blocked{Type: row, Block: row.Dims}
	return &ir.Grid{Name: name, In: []ir.Blocked{whole}, Out: []ir.Blocked{whole, whole}, Rank: 1, Steps: []int{1, 0, 0, 0, 0, 0, 0}}, &body.Graph
}

// call adds such a kernel, and returns its second result.
func call(b *irtest.Builder, name string, x int) int {
	grid, body := scaling(name)
	both := b.Add(ir.Custom, grid.Result(), grid.Attr(body), x, b.Scalar(irtest.F32()))
	return b.Reshape(b.Slice(both, 0, 4, 1), 1, 4)
}

// chain is a graph that donates its input, and passes it through some kernels.
func chain(t *testing.T, names ...string) *ir.Graph {
	var b irtest.Builder
	x := b.Donate(row)
	for _, name := range names {
		x = call(&b, name, x)
	}
	return b.Return(t, x)
}

// A process has a compiler that has checked nothing yet.
type process struct {
	*kernelcheck.Compiler
	t     *testing.T
	inner *pretender
}

func newProcess(t *testing.T) process {
	b, err := xla.Open(backend.Request{Devices: 2})
	if err != nil {
		t.Fatal(err)
	}
	inner := &pretender{Compiler: b}
	return process{t: t, inner: inner, Compiler: &kernelcheck.Compiler{Compiler: inner, Device: b, Verdicts: new(kernelcheck.Verdicts)}}
}

func (p process) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p process) compile(g *ir.Graph) (backend.Compiled, []byte) {
	p.t.Helper()
	program, data, err := p.Compile(g, nil, backend.Options{})
	p.must(err)
	return program, data
}

func (p process) restore(g *ir.Graph, data []byte) backend.Compiled {
	p.t.Helper()
	program, err := p.Restore(g, data, backend.Options{})
	p.must(err)
	return program
}

// run has each of so many kernels multiply by a factor, and fails unless they do. It returns the notes.
func (p process) run(program backend.Program, kernels int, factor float64) string {
	p.t.Helper()
	x := []float32{-1, 2, 3, 4}
	in, err := p.Device.Write(row, func(data []byte) { copy(ir.As[float32](data), x) })
	p.must(err)
	out, err := program.Run([]backend.Buffer{in}, slices.Repeat([]ir.Number{ir.FloatNumber(ir.Float32, factor), 4}, kernels))
	p.must(err)
	var got []float32
	p.must(p.Device.Read(out[0], 0, func(data []byte) { got = slices.Clone(ir.As[float32](data)) })())
	for i := range x {
		x[i] *= float32(math.Pow(factor, float64(kernels)))
	}
	if !slices.Equal(got, x) {
		p.t.Errorf("got %v, want %v", got, x)
	}
	return strings.Join(program.(backend.Noter).Notes(), "\n")
}

// wantVerdicts takes "name: problem" for each, in any order. A problem may be only the start of one.
func (p process) wantVerdicts(want ...string) {
	p.t.Helper()
	var got []string
	for _, v := range p.Verdicts.List() {
		got = append(got, fmt.Sprintf("%s: %s.", v.Name, v.Problem))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		p.t.Errorf("the verdicts are %q, want %q", got, want)
	}
}

func TestAKernelThatAgreesIsCheckedOnce(t *testing.T) {
	p := newProcess(t)
	program, _ := p.compile(chain(t, "right", "right"))
	p.wantVerdicts()
	notes := p.run(program, 2, 0.5) + p.run(program.Cropped([]ir.Type{row}), 2, 2)
	p.wantVerdicts("right: .")
	later, _ := p.compile(chain(t, "right"))
	notes += p.run(later, 1, 3)
	if notes != "" || p.inner.compiles != 3 || len(p.inner.mosaic) != 1 {
		t.Errorf("want two graphs, one probe and no note; got %d compiles, and %q", p.inner.compiles, notes)
	}
}

func TestOnlyTheKernelAtFaultFallsBack(t *testing.T) {
	for name, problem := range map[string]string{
		"wrong":   "its result 1 differs from the plain loop's by 1.5, where that reaches 1",
		"nan":     "its result 1 differs from the plain loop's in an integer, a NaN or an infinity",
		"refused": "it does not compile: Mosaic failed",
	} {
		t.Run(name, func(t *testing.T) {
			p, g := newProcess(t), chain(t, "right", name, "after")
			early, _ := p.compile(chain(t, name)) // which is compiled before the kernel has failed, and runs after
			program, _ := p.compile(g)
			if notes := p.run(program, 3, 0.5); !strings.Contains(notes, fmt.Sprintf("%q runs as a plain loop", name)) || !strings.HasSuffix(notes, problem) {
				t.Errorf("the notes are %q", notes)
			}
			p.wantVerdicts("right: .", name+": "+problem+".", "after: .")
			if !slices.Equal(p.inner.mosaic, []string{"right", "after"}) {
				t.Errorf("Mosaic still has %v", p.inner.mosaic)
			}
			if notes := p.run(program, 3, 2) + p.run(early, 1, 2); notes != "" {
				t.Errorf("it notes again that %s", notes)
			}
		})
	}
}

func TestAKernelOnAMeshIsCheckedOnEveryDevice(t *testing.T) {
	for name, verdict := range map[string]string{"right": "right: .", "nan": "nan: its result 1 differs", "refused": "refused: it does not compile:"} {
		var b irtest.Builder
		p, batch, split := newProcess(t), irtest.F32(3, 1, 4), irtest.On(irtest.Mesh(2), 0)
		grid, body := scaling(name)
		grid.Batched = 1
		both := b.Add(ir.Custom, irtest.F32(3, 1, 8), grid.Attr(body), b.Place(b.Param(batch), split), b.Scalar(irtest.F32()))
		program, _ := p.compile(b.Return(t, b.Place(both, split)))

		// Half of x differs from its square root only in the last element, which the second device has.
		x := append(slices.Repeat([]float32{4}, 11), -2)
		in, err := backend.Write(p.Device, batch, split, func(data []byte) { copy(ir.As[float32](data), x) })
		p.must(err)
		out, err := program.Run([]backend.Buffer{in}, []ir.Number{ir.FloatNumber(ir.Float32, 0.5)})
		p.must(err)
		var last float32
		p.must(backend.Read(p.Device, out[0], 0, func(data []byte) { last = ir.As[float32](data)[23] })())
		if last != -1 {
			t.Errorf("the kernel %s gives %v", name, last)
		}
		p.wantVerdicts(verdict)
	}
}

func TestKernelsThatCompileOnlyAloneAllFallBack(t *testing.T) {
	p := newProcess(t)
	program, _ := p.compile(chain(t, "right", "crowded"))
	p.run(program, 2, 2)
	const problem = ": it does not compile with the rest of its graph: Mosaic failed."
	p.wantVerdicts("right"+problem, "crowded"+problem)
}

func TestNoKernelIsBlamedForAGraphThatNeverCompiles(t *testing.T) {
	p := newProcess(t)
	if _, _, err := p.Compile(chain(t, "hopeless"), nil, backend.Options{}); fmt.Sprint(err) != "out of memory" {
		t.Errorf("the error is %v", err)
	}
	p.wantVerdicts()
}

func TestAResultOfZerosDoesNotEndTheCheck(t *testing.T) {
	p := newProcess(t)
	program, _ := p.compile(chain(t, "right"))
	p.run(program, 1, 0)
	p.wantVerdicts()
	p.run(program, 1, 2)
	p.wantVerdicts("right: .")
}

func TestARestoredKernelIsCheckedWithoutACompile(t *testing.T) {
	g := chain(t, "right", "refused")
	_, data := newProcess(t).compile(g)
	p := newProcess(t)
	if notes := p.run(p.restore(g, data), 2, 2); !strings.Contains(notes, "Mosaic failed") || p.inner.compiles != 0 {
		t.Errorf("%d compiles, and the notes %q", p.inner.compiles, notes)
	}
	p.wantVerdicts("right: .", "refused: it does not compile")
}

func TestAWrongKernelIsCaughtAfterARestore(t *testing.T) {
	g, first := chain(t, "wrong"), newProcess(t)
	_, checked := first.compile(g)
	_, aheadOfTime, err := first.inner.Compile(g, nil, backend.Options{})
	first.must(err)
	for _, data := range [][]byte{checked, aheadOfTime} {
		p := newProcess(t)
		p.run(p.restore(g, data), 1, 2)
		p.wantVerdicts("wrong: its result 1 differs")
	}
}

func TestAnInterruptLeavesAKernelUnchecked(t *testing.T) {
	p := newProcess(t)
	program, _ := p.compile(chain(t, "wrong"))
	queue := p.Device.Capabilities().Queue
	queue.Interrupt()
	if _, err := program.Run(nil, nil); !errors.Is(err, backend.ErrInterrupted) {
		t.Errorf("the error is %v", err)
	}
	queue.Resume()
	p.wantVerdicts()
	p.run(program, 1, 2)
}
