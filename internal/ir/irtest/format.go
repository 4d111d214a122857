package irtest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

func prefixed(prefix string, numbers []int) string {
	text := ""
	for _, n := range numbers {
		text += fmt.Sprint(" ", prefix, n)
	}
	return text
}

// FormatGraph prints one node a line, as "%2 = f32[4] add %0 %1".
func FormatGraph(g *ir.Graph) string {
	var text strings.Builder
	for i, n := range g.Nodes {
		fmt.Fprintf(&text, "%%%d = %v %v", i, n.Type, n.Prim)
		if len(n.Attr) > 0 {
			fmt.Fprint(&text, n.Attr)
		}
		if n.Prim == ir.Const {
			fmt.Fprint(&text, " ", n.Lit.Float(n.Type.DType))
		}
		text.WriteString(prefixed("%", n.Args))
		if n.Sharding != nil {
			fmt.Fprintf(&text, " {%v}", n.Sharding)
		}
		if slices.Contains(g.Donated, i) {
			text.WriteString(" donated")
		}
		text.WriteString("\n")
	}
	fmt.Fprintf(&text, "return%s\n", prefixed("%", g.Outputs))
	return text.String()
}

// FormatExecutable prints each kernel, with the loops, accesses and code of its stages.
func FormatExecutable(x *ir.Executable) string {
	var text strings.Builder
	for b, t := range x.Buffers[:x.Params] {
		fmt.Fprintf(&text, "b%d = %v parameter\n", b, t)
	}
	for i, k := range x.Kernels {
		fmt.Fprintf(&text, "b%d = %v %s", x.Result(i), x.Buffers[x.Result(i)], k.Kind())
		if k.Reuses != ir.NoBuffer {
			fmt.Fprint(&text, ", reuses b", k.Reuses)
		}
		if len(k.Frees) > 0 {
			fmt.Fprint(&text, ", frees", prefixed("b", k.Frees))
		}
		fmt.Fprintf(&text, " (%s)\n", k.Cut)
		for _, s := range k.Stages {
			text.WriteString(formatStage(s))
		}
	}
	fmt.Fprintf(&text, "return%s\n", prefixed("b", x.Outputs))
	return text.String()
}

func formatStage(s ir.Stage) string {
	text := fmt.Sprintf("  %v over %v", s.Prim, s.Loops)
	if s.Dest.Strides != nil {
		text += " to " + formatPlace(s.Dest)
	}
	text += "\n"
	if len(s.Code) == 0 {
		for _, a := range s.Loads {
			text += "    " + formatLoad(a) + "\n"
		}
	}
	for r, in := range s.Code {
		var does string
		switch in.Prim {
		case ir.Param:
			does = formatLoad(s.Loads[in.Args[0]])
		case ir.Scalar:
			does = fmt.Sprint("s", in.Args[0])
		case ir.Const:
			does = fmt.Sprint(in.Lit.Float(in.DType))
		default:
			does = in.Prim.String() + prefixed("r", in.Args)
		}
		text += fmt.Sprintf("    r%d = %s\n", r, does)
	}
	return text
}

func formatLoad(a ir.Access) string {
	name := fmt.Sprint("b", a.Buffer)
	switch {
	case a.Buffer == ir.Accumulator:
		name = "accumulator"
	case a.Buffer == ir.Positions:
		name = "positions"
	case a.Buffer < ir.Positions:
		name = fmt.Sprint("local", ir.Local(a.Buffer))
	}
	return "load " + name + " " + formatPlace(a)
}

func formatPlace(a ir.Access) string {
	text := fmt.Sprint("strides ", a.Strides)
	if a.Base != 0 {
		text += fmt.Sprint(" + ", a.Base)
	}
	for _, shift := range a.Shifts {
		text += fmt.Sprintf(" + %d×min(s%d, %d)", shift.Stride, shift.From, shift.Max)
	}
	if a.Index != nil {
		text += fmt.Sprintf(" + %d×min(r%d, %d)", a.Index.Stride, a.Index.From, a.Index.Max)
	}
	return text
}
