package pt2

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// Program is a graph with the meaning of its inputs and outputs.
type Program struct {
	Graph *Graph
	// Weights are the graph's inputs that the archive provides.
	Weights []*Weight
	// Inputs and Outputs are the caller's.
	Inputs, Outputs []Port
	// Frozen has the arguments whose values were fixed by the export, as "use_cache=False".
	Frozen    []string
	Mutations []Mutation
	Ranges    []Range
	Guards    []Guard
	// Lines has the text of each node's line.
	Lines map[source.Pos]string
	// rangeOf has the Ranges by their expressions' text.
	rangeOf map[string]Range
}

// Port is one of the caller's inputs or outputs.
type Port struct {
	Name string
	// Index is its place among the graph's inputs or outputs.
	Index int
	// DType is 0 for an output that is None, or text.
	DType ir.DType
	Sizes []Size
	// IsNumber is set if it is one of Python's. An input that is an int has a Number.
	IsNumber bool
	Number   *Size
	// Python is how guards name an input.
	Python string
}

// Mutation says that one of the graph's outputs is the new value of one of its inputs.
type Mutation struct {
	Output, Input int
	IsWeight      bool
}

// Range is what an expression of the inputs' sizes may be. Max may be math.MaxInt.
type Range struct {
	*Expr
	Min, Max int
}

// Guard is what the export assumed of the inputs' sizes, beyond their ranges.
type Guard struct {
	*Expr
	Text string
}

type specRecord struct {
	Arg       struct{ Name string } `json:"arg"`
	Parameter string                `json:"parameter_name"`
	Buffer    string                `json:"buffer_name"`
	Constant  string                `json:"tensor_constant_name"`
	UserInput string                `json:"user_input_name"`
	// Persistent is false for a buffer that state dicts leave out.
	Persistent bool `json:"persistent"`
}

func readProgram(text []byte) *Program {
	record := decodeBounded[programRecord](text)
	if v := record.Version; v.Major != schemaMajor {
		refuse("its schema is version %d.%d, from PyTorch %.40q, and only version %d can be read; export it again with PyTorch 2.10", v.Major, v.Minor, record.Torch, schemaMajor)
	}
	module, o := &record.GraphModule, newOrigins()
	p := &Program{Graph: readGraph(&module.Graph, o), Lines: o.lines, rangeOf: map[string]Range{}}
	if len(module.Signature.Inputs) != p.Graph.Inputs || len(module.Signature.Outputs) != len(p.Graph.Outputs) {
		refuse("the signature has %d inputs and %d outputs, but the graph has %d and %d",
			len(module.Signature.Inputs), len(module.Signature.Outputs), p.Graph.Inputs, len(p.Graph.Outputs))
	}
	if len(module.Calls) == 0 || module.Calls[0].Signature == nil {
		refuse("the structure of the inputs and the outputs is missing")
	}
	tuples := map[string][]string{}
	for name, t := range module.NamedTuples {
		tuples[name] = t.Fields
	}
	p.readInputs(module.Signature.Inputs, inputLeaves(module.Calls[0].Signature, tuples))
	p.readOutputs(module.Signature.Outputs, outputLeaves(module.Calls[0].Signature, tuples))
	p.readConditions(&record)
	return p
}

func nextLeaf(leaves *[]leaf, taken map[string]bool, index int) leaf {
	if len(*leaves) == 0 {
		refuse("the signature has more inputs or outputs than their structure")
	}
	l := (*leaves)[0]
	*leaves = (*leaves)[1:]
	if taken[l.name] || l.name == "" {
		l.name += fmt.Sprintf("#%d", index)
	}
	taken[l.name] = true
	return l
}

func (p *Program) readInputs(specs []union, leaves []leaf) {
	taken := map[string]bool{}
	for i, spec := range specs {
		in := p.Graph.record.Inputs[i]
		switch spec.kind {
		case "parameter", "buffer", "tensor_constant":
			s := decode[specRecord](spec.body)
			p.Weights = append(p.Weights, &Weight{
				Name: s.Parameter + s.Buffer + s.Constant, Input: i,
				IsParameter: spec.kind == "parameter", InState: spec.kind == "parameter" || s.Persistent,
			})
		case "user_input", "constant_input":
			l := nextLeaf(&leaves, taken, i)
			if name, _ := nameOf(in); name == "" {
				p.Frozen = append(p.Frozen, l.name+"="+python(constant(in)))
				continue
			}
			port := p.port(l.name, i, in, Ref(i))
			port.Python = "L" + l.python
			if in.kind == "as_sym_int" {
				port.Number = new(sizeOf(decode[union](p.Graph.record.Ints[p.Graph.names[i]])))
			}
			p.Inputs = append(p.Inputs, port)
		case "custom_obj":
			refuse("it takes a TorchScript object, which is saved as a pickle, and nothing is ever unpickled")
		default:
			refuse("an input of kind %.40q is not supported", spec.kind)
		}
	}
}

func python(x any) string {
	switch x := x.(type) {
	case nil:
		return "None"
	case bool:
		return map[bool]string{false: "False", true: "True"}[x]
	case string:
		return fmt.Sprintf("%q", x)
	}
	return fmt.Sprint(x)
}

var numberTypes = map[string]ir.DType{"int": ir.Int64, "float": ir.Float64, "bool": ir.Bool}

func (p *Program) port(name string, index int, u union, value any) Port {
	port := Port{Name: name, Index: index}
	if ref, ok := value.(Ref); ok && u.kind == "as_tensor" {
		within(name, func() {
			t := p.Graph.tensor(ref)
			port.DType, port.Sizes = dtypeOf(t.DType), sizesOf(t.Sizes)
		})
		return port
	}
	port.DType = numberTypes[strings.TrimPrefix(strings.TrimPrefix(u.kind, "as_"), "sym_")]
	port.IsNumber = port.DType != 0
	if !port.IsNumber && u.kind != "as_none" && u.kind != "as_string" {
		refuse("%s is of kind %.40q, which is not supported", name, u.kind)
	}
	return port
}

func (p *Program) readOutputs(specs []union, leaves []leaf) {
	taken, weights, inputs := map[string]bool{}, map[string]int{}, map[string]int{}
	for _, w := range p.Weights {
		weights[w.Name] = w.Input
	}
	for _, in := range p.Inputs {
		inputs[p.Graph.names[in.Index]] = in.Index
	}
	for i, spec := range specs {
		switch spec.kind {
		case "user_output", "loss_output":
			p.Outputs = append(p.Outputs, p.port(nextLeaf(&leaves, taken, i).name, i, p.Graph.record.Outputs[i], p.Graph.Outputs[i]))
		case "buffer_mutation", "parameter_mutation", "user_input_mutation":
			s := decode[specRecord](spec.body)
			input, known := weights[s.Parameter+s.Buffer]
			if s.UserInput != "" {
				input, known = inputs[s.UserInput]
			}
			if !known {
				refuse("it changes %.80q, which it does not have", s.Parameter+s.Buffer+s.UserInput)
			}
			p.Mutations = append(p.Mutations, Mutation{i, input, s.UserInput == ""})
		default:
			refuse("an output of kind %.40q is not supported", spec.kind)
		}
	}
}

// readConditions passes over the text that it cannot read, which is Python's to judge.
func (p *Program) readConditions(record *programRecord) {
	for _, text := range slices.Sorted(maps.Keys(record.Ranges)) {
		e, err := ParseExpr(text)
		if err != nil {
			continue
		}
		r, limits := Range{e, 0, math.MaxInt}, record.Ranges[text]
		// PyTorch reasons as if no size were 0 or 1, and then accepts them.
		if limits.Min != nil && *limits.Min > 2 {
			r.Min = *limits.Min
		}
		if limits.Max != nil {
			r.Max = *limits.Max
		}
		p.Ranges, p.rangeOf[e.String()] = append(p.Ranges, r), r
	}
	for _, text := range record.Guards {
		if e, err := ParseExpr(text); err == nil {
			p.Guards = append(p.Guards, Guard{e, printable(text)})
		}
	}
}
