package interp

import (
	"strings"
	"testing"
)

// In each case the last cell calls code that would use what an earlier one replaced.
var outdatedCalls = []struct{ name, cells, want string }{
	{
		name: "a literal and a variable of another type",
		cells: `net := nn.NewLinear(2, 2)
			---
			step := func() { net.Forward(tensor.Ones(1, 2)).Sum().Backward() }
			---
			net := nn.NewEmbedding(2, 2)
			---
			step()`,
		want: "[4]:2: fatal error: the function literal at [2]:2 still uses the net that [3] replaced; run [2] again",
	},
	{
		name: "a literal in a field, assigned later, and a constant",
		cells: `const rate = 1
			var trainer struct{ hooks map[string]any }
			---
			trainer.hooks = map[string]any{"rate": func() int { return rate }}
			---
			const rate = 2
			---
			trainer.hooks["rate"].(func() int)()`,
		want: "still uses the rate that [3] replaced; run [2] again",
	},
	{
		name: "a literal above the redeclaration, in one cell",
		cells: `net := 1
			---
			show := func() { fmt.Println(net) }
			net := "one"
			---
			show()`,
		want: "still uses the net that [2] replaced; run [2] again",
	},
	{
		name: "a literal in a statement that redeclares its variable with the same type",
		cells: `net := 1
			---
			net, show := 2, func() { fmt.Println(net) }
			---
			net := "one"
			---
			show()`,
		want: "still uses the net that [3] replaced; run [2] again",
	},
	{
		name: "a literal and a type",
		cells: `type model struct{ A int }
			build := func() any { return model{} }
			---
			type model struct{ A, B int }
			---
			build()`,
		want: "still uses the model that [2] replaced; run [1] again",
	},
	{
		name: "a literal and a function with another signature",
		cells: `func loss() int { return 1 }
			show := func() { fmt.Println(loss()) }
			---
			func loss() float64 { return 2 }
			---
			show()`,
		want: "still uses the loss that [2] replaced; run [1] again",
	},
	{
		name: "a literal that a declared function returned",
		cells: `size := 1
			func counter() func() any { return func() any { return size } }
			---
			count := counter()
			---
			size := 1.5
			---
			count()`,
		want: "the function literal at [1]:2 still uses the size that [3] replaced; run [2] again",
	},
	{
		name: "a literal and a method that now hides a promoted one",
		cells: `type base struct{}
			func (base) Name() string { return "base" }
			type outer struct{ base }
			name := func() string { return outer{}.Name() }
			---
			func (outer) Name() string { return "outer" }
			---
			name()`,
		want: "still uses the outer.Name that [2] replaced; run [1] again",
	},
	{
		name: "a literal that recovers",
		cells: `x := 1
			f := func() { x++ }
			---
			x := "one"
			---
			func() { defer func() { recover() }(); f() }()`,
		want: "run [1] again",
	},
	{
		name: "a compiled function with a trace",
		cells: `net := nn.NewLinear(2, 2)
			x := tensor.Ones(1, 2)
			---
			forward := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{net.Forward(in[0])} })
			for range 3 { forward.Call(x) }
			---
			net := nn.NewEmbedding(2, 2)
			---
			forward.Call(x)`,
		want: "still uses the net that [3] replaced; run [2] again",
	},
	{
		name: "a method value of a variable",
		cells: `net := nn.NewLinear(2, 2)
			x := tensor.Ones(1, 2)
			---
			forward := net.Forward
			forward(x)
			---
			net := nn.NewEmbedding(2, 2)
			---
			forward(x)`,
		want: "the method value net.Forward at [2]:2 still uses the net that [3] replaced; run [2] again",
	},
	{
		name: "a method value of a method with another signature",
		cells: `type model struct{}
			func (model) Size() int { return 1 }
			---
			size := model{}.Size
			---
			func (model) Size() int64 { return 2 }
			---
			size()`,
		want: "still uses the model.Size that [3] replaced; run [2] again",
	},
	{
		name: "a declared function as a value",
		cells: `func train() int { return 1 }
			---
			steps := []func() int{train}
			---
			func train(epochs int) int { return epochs }
			---
			steps[0]()`,
		want: "this is the train that [3] replaced, which an earlier value still holds; run [2] again",
	},
	{
		name: "a function that no longer compiles, through another",
		cells: `net := nn.NewLinear(2, 2)
			---
			func bias() *tensor.Tensor { return net.Bias }
			func train() { bias() }
			---
			net := nn.NewEmbedding(2, 2)
			---
			train()`,
		want: "bias no longer compiles: [2]:2: net.Bias undefined (type *nn.Embedding has no field or method Bias); correct it, and run [2] again",
	},
	{
		name: "a generic function that no longer compiles",
		cells: `scale := 2
			---
			func times[T ~int](v T) int { return int(v) * scale }
			times(1)
			---
			scale := 0.5
			---
			times(1)`,
		want: "times no longer compiles",
	},
	{
		name: "a method that no longer compiles, through an interface",
		cells: `prefix := "#"
			type id int
			func (i id) Label() string { return prefix + "1" }
			var labelled interface{ Label() string } = id(1)
			---
			prefix := 3
			---
			labelled.Label()`,
		want: "id.Label no longer compiles",
	},
	{
		name: "a function whose result no longer fits its interface",
		cells: `type fault int
			func (fault) Error() string { return "" }
			func fail() error { return fault(1) }
			---
			func (fault) Error() int { return 0 }
			---
			fail()`,
		want: "fail no longer compiles",
	},
	{
		name: "a function that was waiting for a variable when its cell panicked",
		cells: `const k = 1
			x := 1
			func sum() any { return k + x }
			---
			const k = 2
			x := []float64{}[k]
			---
			sum()`,
		want: "sum at [1]:3 still uses the k that [2] replaced; run [1] again",
	},
	{
		name: "a method of an earlier type, and a variable",
		cells: `steps := 0
			type model struct{}
			func (model) Step() { steps++ }
			old := model{}
			---
			type model struct{ N int }
			---
			steps := 0.5
			---
			old.Step()`,
		want: "model.Step at [1]:3 belongs to a type that was declared again, and still uses the steps that [3] replaced",
	},
}

func TestCallingOutdatedCodeNamesTheCellToRunAgain(t *testing.T) {
	for _, c := range outdatedCalls {
		t.Run(c.name, func(t *testing.T) {
			n, cells := open(t), strings.Split(c.cells, "---")
			for _, text := range cells[:len(cells)-1] {
				if err := n.try(text); err != nil && err.Kind != "Panic" {
					t.Fatal(err)
				}
			}
			n.wantError(cells[len(cells)-1], c.want)
		})
	}
}

func TestRunningTheNamedCellAgainTrainsTheNewModel(t *testing.T) {
	const step = "step := func() { net.Weight.Sum().Backward() }"
	n := open(t)
	n.run("net := nn.NewLinear(2, 2)\nfirst := net")
	n.run(step)
	n.run("net := nn.NewEmbedding(1, 2)")
	n.wantError("step()", "run [2] again")
	n.run(step)
	n.want("step()\nfmt.Sprint(first.Weight.Grad() == nil, net.Weight.Grad().Sum().Item())", `"true 2"`)
}

// In each case the last cell calls code that a redefinition must leave working.
var currentCalls = []struct{ name, cells, want string }{
	{
		name: "the same type, value and signature again",
		cells: `const k = 2
			type model struct{ N int }
			func twice(n int) int { return 2 * n }
			net := model{1}
			f := func() int { return k * twice(model(net).N) }
			---
			const k = 2
			type model struct{ N int }
			func twice(n int) int { return n + n + 1 }
			net := model{10}
			---
			f()`,
		want: "42",
	},
	{
		name: "a name that is built from its old meaning",
		cells: `net := strings.NewReplacer("a", "b")
			func square(n int) int { return n * n }
			limit := 3
			---
			net := net.Replace
			square := func(n int) int { return square(n) + 1 }
			limit := func() int { return limit }
			---
			fmt.Sprint(net("a"), square(2), limit())`,
		want: `"b5 3"`,
	},
	{
		name: "a value of an earlier type",
		cells: `const width = 2
			type model struct{ W [width]int }
			func total(m model) int { return func() int { return len(model(m).W) * width }() }
			func (m model) Size() int { return total(m) + width }
			old := model{}
			size := old.Size
			---
			const width = 3
			---
			fmt.Sprint(old.Size(), size(), model{}.Size())`,
		want: `"6 6 12"`,
	},
	{
		name: "a cell that does not compile, after a magic",
		cells: `x := 1
			f := func() int { return x }
			---
			x := "one"
			%mode
			x + 1
			---
			f()`,
		want: "1",
	},
	{
		name: "a cell that panics before it replaces the variable",
		cells: `x := 1
			f := func() int { return x }
			func g() int { return x }
			---
			x := []string{}[x]
			---
			f() + g()`,
		want: "2",
	},
	{
		name: "a local variable with the name",
		cells: `x := 1
			f := func(y int) func() int { x := y; return func() int { return x } }(x)
			---
			x := "one"
			---
			f()`,
		want: "1",
	},
}

func TestCodeThatIsNotOutdatedGoesOnWorking(t *testing.T) {
	for _, c := range currentCalls {
		t.Run(c.name, func(t *testing.T) {
			n, cells := open(t), strings.Split(c.cells, "---")
			n.run(cells[0])
			_ = n.try(cells[1]) // Some are meant to fail.
			n.want(cells[2], c.want)
		})
	}
}

func TestAGoroutineKeepsCallingAFunctionThatFollowsRedefinitions(t *testing.T) {
	n := open(t)
	n.run(`const k = 0
		func current() int { return k }
		var seen atomic.Int64
		go func() { for seen.Load() < 20 { seen.Store(int64(current())) } }()`)
	for k := 1; k <= 20; k++ {
		n.run("const k = 0" + strings.Repeat("+1", k))
	}
	n.want("for deadline := time.Now().Add(time.Minute); seen.Load() < 20 && time.Now().Before(deadline); { runtime.Gosched() }\nseen.Load()", "20")
}

func TestAnOutdatedCallbackGivesWayWhenItsCellIsRunAgain(t *testing.T) {
	const listen = "gain.OnChange(func(v float64) { fmt.Println(net, v) });"
	n := open(t)
	n.run("net, gain := 1, widgets.NewSlider(\"gain\", 0, 4, 1)")
	n.run(listen)
	n.run(`net := "new"`)
	n.wantError("gain.Set(2)", "still uses the net that [3] replaced; run [2] again")
	n.run(listen)
	n.want("gain.Set(3)", "new 3\n")
}

func TestAnExportLeavesOutTheCallOfOutdatedCode(t *testing.T) {
	n := open(t)
	n.run("x := 1\nf := func() { fmt.Println(x) }")
	n.run(`x := "one"`)
	n.wantError("fmt.Println(x)\nf()", "run [1] again")
	if got := n.exported(); got != "one\n" {
		t.Errorf("the export prints %q", got)
	}
}
