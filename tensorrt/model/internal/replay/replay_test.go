package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/model/internal/pt2"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// graph returns one whose nodes each make one value, after its inputs, and which gives the last of them.
func graph(inputs int, nodes ...pt2.Node) *pt2.Graph {
	for i := range nodes {
		nodes[i].Results = []pt2.Result{{Ref: pt2.Ref(inputs + i)}}
	}
	values := inputs + len(nodes)
	return &pt2.Graph{Inputs: inputs, Values: values, Nodes: nodes, Outputs: []any{pt2.Ref(values - 1)}}
}

func node(target string, args ...any) pt2.Node { return pt2.Node{Target: target, Args: args} }

const first, second, third = pt2.Ref(0), pt2.Ref(1), pt2.Ref(2)

// run returns a graph's output as text, or else its error's.
func run(g *pt2.Graph, inputs ...*tensor.Tensor) (text string) {
	var handles []any
	for _, x := range inputs {
		handles = append(handles, (*dispatch.Handle)(x))
	}
	err := tensor.Try(func() {
		outputs := new(Machine).Run(g, handles)
		defer Release(outputs)
		if h, isTensor := outputs[0].(*dispatch.Handle); isTensor {
			text = fmt.Sprint((*tensor.Tensor)(h).Shape(), (*tensor.Tensor)(h).Float64s())
		} else {
			text = fmt.Sprint(outputs[0])
		}
	})
	if err != nil {
		return err.Error()
	}
	return text
}

func TestGraphs(t *testing.T) {
	double, negate := graph(1, node("aten.mul.Tensor", first, 2)), graph(1, node("aten.neg", first))
	sumBelow := func(limit int) *pt2.Graph {
		return graph(1, node("aten.sum", first), node("aten.less.Scalar", second, limit))
	}
	choose := func(limit int) *pt2.Graph {
		return graph(1, node("aten.sum", first), node("aten.lt.Scalar", second, limit), node("higher_order.cond", third, double, negate, []any{first}))
	}
	x := tensor.From([][]float32{{1, 2, 3}, {4, 5, 6}})
	for name, c := range map[string]struct {
		graph *pt2.Graph
		want  string
	}{
		"an op":           {graph: double, want: "[2 3] [2 4 6 8 10 12]"},
		"a size":          {graph: graph(1, node("aten.sym_size.int", first, -1), node("_operator.mul", second, 7)), want: "21"},
		"a true branch":   {graph: choose(22), want: "[2 3] [2 4 6 8 10 12]"},
		"a false branch":  {graph: choose(21), want: "[2 3] [-1 -2 -3 -4 -5 -6]"},
		"a loop":          {graph: graph(1, node("higher_order.while_loop", sumBelow(100), double, []any{first}, []any{})), want: "[2 3] [8 16 24 32 40 48]"},
		"a map over rows": {graph: graph(1, node("higher_order.map_impl", graph(1, node("aten.sum", first)), []any{first}, []any{})), want: "[2] [6 15]"},
		"a view that needs a copy": {
			graph: graph(1, node("aten.t", first), node("aten.view", second, []int{6})), want: "[6] [1 4 2 5 3 6]",
		},
		"a missing dimension": {graph: graph(1, node("aten.sym_size.int", first, 2)), want: "there is no dimension 2 of 2"},
		"a failed assertion":  {graph: graph(1, node("aten._assert_scalar", false, "the batch is odd")), want: "the batch is odd"},
		"too few operands":    {graph: graph(1, node("higher_order.cond", true, double, negate, []any{})), want: "its graph takes 1 values, and is given 0"},
	} {
		if got := run(c.graph, x); !strings.HasSuffix(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestRunLeavesItsInputsShapes(t *testing.T) {
	x := tensor.Ones(1, 2)
	if got := run(graph(1, node("aten.squeeze_.dim", first, 0)), x); got != "[2] [1 1]" || !slices.Equal(x.Shape(), []int{1, 2}) {
		t.Errorf("the output is %s, and the input's shape has become %v", got, x.Shape())
	}
}

func TestUnsupportedLooksInsideBranches(t *testing.T) {
	branch := graph(1, node("custom.kernel", first), node("custom.kernel", second))
	missing := Unsupported(graph(1, node("aten.neg", first), node("higher_order.cond", true, branch, graph(1, node("aten.ravel", first)), []any{second})))
	if len(missing) != 1 || len(missing["custom.kernel"]) != 2 {
		t.Errorf("the unsupported targets are %v", slices.Collect(maps.Keys(missing)))
	}
}

func TestEverySynonymNamesAnOp(t *testing.T) {
	for synonym, op := range synonyms {
		if !ops.Knows("aten." + op) {
			t.Errorf("%s stands for %s, which is not in the table", synonym, op)
		}
	}
}
