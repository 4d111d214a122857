package pt2

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/source"
)

// Graph is a list of calls. Its values are numbered in the order that they are made,
// inputs first, and each is made before it is read.
type Graph struct {
	Inputs, Values int
	Nodes          []Node
	// Outputs are arguments.
	Outputs []any
	// names and record are kept only while the program is read.
	names  []string
	record *graphRecord
}

// Node is a call of an op, of a function of numbers, or of graphs.
type Node struct {
	// Target is as "aten.add.Tensor", "higher_order.cond" or "_operator.mul".
	Target string
	// An argument is a Ref, a []any of arguments, a *Graph, or a constant that an op takes.
	Args     []any
	Keywords map[string]any
	Results  []Result
	// Frees lists the values that are dead after it.
	Frees []Ref
	// Module is the path of the innermost module that ran it, ModuleTypes the types along that, and At the line there.
	Module, ModuleTypes string
	At                  source.Pos
	// Strides are those that its first argument had in PyTorch, if it looks at them.
	Strides []Size
	// Device is the kind that an autocast region's operands were on.
	Device string
	// Written is set on a view if an op later writes through it.
	Written bool
	// FromDropout is set if it is a dropout, or a part of one that was decomposed.
	FromDropout bool
	// Widening is set if it reads or makes a dtype that gotpu lacks.
	Widening *Widening
}

// Name is that of an ATen op without its overload, as "add".
func (n *Node) Name() string {
	name, _, _ := strings.Cut(strings.TrimPrefix(n.Target, "aten."), ".")
	return name
}

// InPlace reports whether the op writes to its first argument.
func (n *Node) InPlace() bool {
	name := n.Name()
	return strings.HasPrefix(name, "__i") || strings.HasSuffix(name, "_") && !strings.HasSuffix(name, "__")
}

// Argument returns the one at a position or else of a keyword, and nil if it is left out.
func (n *Node) Argument(position int, keyword string) any {
	if position < len(n.Args) {
		return n.Args[position]
	}
	return n.Keywords[keyword]
}

// Ref is the number of a value.
type Ref int

// Nowhere is the place of a result that is None.
const Nowhere Ref = -1

// Result is where a node puts a tensor or a number.
type Result struct {
	Ref
	IsNumber bool
}

// Each visits the nodes of g and of the graphs in it.
func (g *Graph) Each(visit func(n *Node)) {
	for i := range g.Nodes {
		visit(&g.Nodes[i])
		for _, arg := range g.Nodes[i].Args {
			if inner, ok := arg.(*Graph); ok {
				inner.Each(visit)
			}
		}
	}
}

// A graphReader numbers the values of one graph.
type graphReader struct {
	*Graph
	origins *origins
	refs    map[string]Ref
	// lastUse has the node that last makes or reads each value, and now is the one being read.
	lastUse []int
	now     int
}

func readGraph(record *graphRecord, o *origins) *Graph {
	r := graphReader{Graph: &Graph{record: record, Inputs: len(record.Inputs)}, origins: o, refs: map[string]Ref{}}
	for _, in := range record.Inputs {
		name, _ := nameOf(in)
		r.define(name)
	}
	for ; r.now < len(record.Nodes); r.now++ {
		within(fmt.Sprintf("node %d", r.now), func() { r.Nodes = append(r.Nodes, r.node(decode[nodeRecord](record.Nodes[r.now]))) })
	}
	for _, out := range record.Outputs {
		r.Outputs = append(r.Outputs, r.argument(out))
	}
	for ref, last := range r.lastUse {
		if last < len(r.Nodes) {
			r.Nodes[last].Frees = append(r.Nodes[last].Frees, Ref(ref))
		}
	}
	r.Values = len(r.lastUse)
	r.markWrittenViews()
	return r.Graph
}

// views are the common ops whose results share their first argument's elements.
var views = strings.Fields(`alias chunk detach diagonal expand flatten movedim narrow permute reshape select slice split split_with_sizes
	squeeze t transpose unbind unflatten unsqueeze view view_as`)

func (g *Graph) markWrittenViews() {
	written := make([]bool, g.Values)
	for i := range slices.Backward(g.Nodes) {
		n := &g.Nodes[i]
		n.Written = slices.ContainsFunc(n.Results, func(r Result) bool { return r.Ref != Nowhere && written[r.Ref] }) && slices.Contains(views, n.Name())
		if len(n.Args) > 0 && (n.Written || n.InPlace()) {
			if self, ok := n.Args[0].(Ref); ok {
				written[self] = true
			}
		}
	}
}

// nameOf returns "" for a constant.
func nameOf(u union) (name string, isNumber bool) {
	switch u.kind {
	case "as_tensor":
		return decode[struct{ Name string }](u.body).Name, false
	case "as_sym_int", "as_sym_bool", "as_sym_float":
		if inner := decode[union](u.body); inner.kind == "as_name" {
			return decode[string](inner.body), true
		}
	}
	return "", true
}

func (r *graphReader) define(name string) Ref {
	ref := Ref(len(r.lastUse))
	r.refs[name], r.lastUse, r.names = ref, append(r.lastUse, r.now), append(r.names, name)
	return ref
}

func (r *graphReader) use(name string) Ref {
	ref, known := r.refs[name]
	if !known || name == "" {
		refuse("%.80q is read before it is made", name)
	}
	r.lastUse[ref] = r.now
	return ref
}

// tensor returns what PyTorch knew of a value.
func (g *Graph) tensor(ref Ref) tensorRecord {
	text, known := g.record.Tensors[g.names[ref]]
	if !known {
		refuse("the tensor %.80q has no shape", g.names[ref])
	}
	return decode[tensorRecord](text)
}

func (r *graphReader) node(record nodeRecord) Node {
	target := strings.TrimPrefix(printable(record.Target), "torch.ops.")
	n := Node{Target: strings.TrimSuffix(target, ".default"), At: r.origins.line(record.Metadata.Trace)}
	n.Module, n.ModuleTypes = moduleOf(record.Metadata.Modules)
	for _, in := range record.Inputs {
		x := r.argument(in.Arg)
		if in.Kind != keywordArgument && n.Keywords == nil {
			n.Args = append(n.Args, x)
			continue
		}
		if n.Keywords == nil {
			n.Keywords = map[string]any{}
		}
		n.Keywords[in.Name] = x
	}
	r.noteTensors(&n)
	for _, out := range record.Outputs {
		if out.kind != "as_tensors" {
			name, isNumber := nameOf(out)
			n.Results = append(n.Results, Result{Nowhere, isNumber})
			if name != "" {
				n.Results[len(n.Results)-1].Ref = r.define(name)
			}
			continue
		}
		for _, item := range decode[[]struct{ Name string }](out.body) {
			n.Results = append(n.Results, Result{Ref: r.define(item.Name)})
		}
	}
	n.FromDropout = strings.Contains(record.Metadata.Function, "dropout")
	n.Widening = r.widening(&n)
	return n
}

// noteTensors keeps what the few nodes that need it must know of their first tensor.
func (r *graphReader) noteTensors(n *Node) {
	strided := strings.HasPrefix(n.Target, "aten.as_strided") || n.Target == "aten.sym_stride.int"
	if !strided && n.Target != "higher_order.wrap_with_autocast" {
		return
	}
	for _, arg := range n.Args {
		if ref, ok := arg.(Ref); ok && r.record.Tensors[r.names[ref]] != nil {
			t := r.tensor(ref)
			n.Device = t.Device.Type
			if strided {
				n.Strides = sizesOf(t.Strides)
			}
			return
		}
	}
}

// A float is a JSON number, or one of the strings that stand for the rest.
type float float64

func (f *float) UnmarshalJSON(text []byte) error {
	if x, ok := map[string]float64{`"Infinity"`: math.Inf(1), `"-Infinity"`: math.Inf(-1), `"NaN"`: math.NaN()}[string(text)]; ok {
		*f = float(x)
		return nil
	}
	return json.Unmarshal(text, (*float64)(f))
}

var memoryFormats = map[int]string{1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}

// itemKinds says what each kind of list holds. The items of the others are unions.
var itemKinds = map[string]string{
	"as_tensors": "as_tensor", "as_floats": "as_float", "as_bools": "as_bool", "as_strings": "as_string", "as_int_lists": "as_ints",
	"as_sym_ints": "as_sym_int", "as_sym_bools": "as_sym_bool", "as_sym_floats": "as_sym_float", "as_optional_tensors": "as_optional_tensor",
	"as_float_lists": "as_floats", "as_nested_tensors": "as_tensors",
}

func (r *graphReader) argument(u union) any {
	if kind, isList := itemKinds[u.kind]; isList {
		items := []any{}
		for _, body := range decode[[]json.RawMessage](u.body) {
			items = append(items, r.argument(union{kind, body}))
		}
		return items
	}
	switch u.kind {
	case "as_tensor":
		return r.use(decode[struct{ Name string }](u.body).Name)
	case "as_name":
		return r.use(decode[string](u.body))
	case "as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor":
		inner := decode[union](u.body)
		if !slices.Contains([]string{"as_name", "as_int", "as_bool", "as_float", "as_tensor", "as_none"}, inner.kind) {
			refuse("%s cannot hold %.40q", u.kind, inner.kind)
		}
		return r.argument(inner)
	case "as_string_to_argument": // no op of the table takes a dict, so this only lets the op be named as unsupported
		entries := map[string]any{}
		for key, value := range decode[map[string]union](u.body) {
			entries[key] = r.argument(value)
		}
		return entries
	case "as_graph":
		record := decode[struct{ Graph graphRecord }](u.body).Graph
		inner := readGraph(&record, r.origins)
		inner.names, inner.record = nil, nil
		return inner
	}
	return constant(u)
}

func constant(u union) any {
	switch u.kind {
	case "as_none":
		return nil
	case "as_int":
		return decode[int](u.body)
	case "as_ints":
		return append([]int{}, decode[[]int](u.body)...)
	case "as_float":
		return float64(decode[float](u.body))
	case "as_complex":
		z := decode[struct{ Real, Imag float }](u.body)
		return complex(float64(z.Real), float64(z.Imag))
	case "as_bool":
		return decode[bool](u.body)
	case "as_string", "as_operator":
		return printable(decode[string](u.body))
	case "as_scalar_type":
		return dtypeOf(decode[int](u.body))
	case "as_memory_format":
		return cmp.Or(memoryFormats[decode[int](u.body)], "unknown")
	case "as_layout":
		if decode[int](u.body) != stridedLayout {
			refuse("sparse and MKL-DNN layouts are not supported")
		}
		return "strided"
	case "as_device": // wherever the program was exported, all of it runs in one place
		return "tpu"
	}
	refuse("an argument of kind %.40q is not supported", u.kind)
	return nil
}
