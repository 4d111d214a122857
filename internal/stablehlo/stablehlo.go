// Package stablehlo prints a graph as a StableHLO module, for XLA to compile.
package stablehlo

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

type value struct {
	name string
	ir.Type
}

type printer struct {
	Options
	graph *ir.Graph
	// partitions counts the devices of the graph's mesh, if it has one.
	partitions int
	// mesh is that one, and meshes lists those that Shardy is told of.
	mesh   *ir.Mesh
	meshes []*ir.Mesh
	// location ends each op that is printed.
	location string
	body     strings.Builder
	count    int
}

var elementTypes = map[ir.DType]string{
	ir.Bool: "i1", ir.Uint8: "ui8", ir.Int8: "i8", ir.Int16: "i16", ir.Int32: "i32", ir.Int64: "i64",
	ir.Float8E4M3FN: "f8E4M3FN", ir.Float8E5M2: "f8E5M2", ir.Complex64: "complex<f32>", ir.Complex128: "complex<f64>",
}

func typeOf(t ir.Type) string {
	text := "tensor<"
	for _, n := range t.Dims {
		text += strconv.Itoa(n) + "x"
	}
	return text + cmp.Or(elementTypes[t.DType], t.DType.String()) + ">"
}

func list(values []value) (names, types string) {
	var n, t []string
	for _, v := range values {
		n, t = append(n, v.name), append(t, typeOf(v.Type))
	}
	return strings.Join(n, ", "), strings.Join(t, ", ")
}

func ints(numbers []int) string { return strings.ReplaceAll(fmt.Sprint(numbers), " ", ", ") }

func array(numbers []int) string {
	if len(numbers) == 0 {
		return "array<i64>"
	}
	return "array<i64: " + strings.Trim(ints(numbers), "[]") + ">"
}

// emit writes an op in MLIR's generic form, and in StableHLO's dialect unless its
// name has another. Extra holds its regions and attributes.
func (p *printer) emit(op string, t ir.Type, extra string, args ...value) value {
	result := value{name: fmt.Sprint("%", p.count), Type: t}
	p.count++
	names, types := list(args)
	if !strings.Contains(op, ".") {
		op = "stablehlo." + op
	}
	fmt.Fprintf(&p.body, "    %s = \"%s\"(%s)%s : (%s) -> %s%s\n", result.name, op, names, extra, types, typeOf(t), p.location)
	return result
}

func attrs(format string, args ...any) string { return " {" + fmt.Sprintf(format, args...) + "}" }

func (p *printer) constant(n ir.Number, t ir.Type) value {
	literal, x := strconv.FormatInt(int64(n), 10), n.Float(t.DType)
	switch t.DType { // floats as bit patterns, which lose nothing
	case ir.Float64:
		literal = fmt.Sprintf("0x%016X", math.Float64bits(x))
	case ir.Float32:
		literal = fmt.Sprintf("0x%08X", math.Float32bits(float32(x)))
	case ir.BFloat16:
		literal = fmt.Sprintf("0x%04X", ir.ToBFloat16(float32(x)))
	case ir.Float16:
		literal = fmt.Sprintf("0x%04X", ir.ToFloat16(float32(x)))
	case ir.Float8E4M3FN, ir.Float8E5M2:
		literal = fmt.Sprintf("0x%02X", ir.ToFloat8(t.DType, float32(x)))
	case ir.Bool:
		literal = strconv.FormatBool(n != 0)
	}
	return p.emit("constant", t, attrs("value = dense<%s> : %s", literal, typeOf(t)))
}

// combiner is the region of a reduce, a scan or a scatter.
func combiner(prim ir.Prim, d ir.DType) string {
	if prim == ir.Copy {
		return fmt.Sprintf(" ({\n    ^bb0(%%a: %[1]s, %%b: %[1]s):\n      stablehlo.return %%b : %[1]s\n    })", typeOf(ir.Type{DType: d}))
	}
	return fmt.Sprintf(" ({\n    ^bb0(%%a: %[2]s, %%b: %[2]s):\n      %%c = stablehlo.%[1]v %%a, %%b : %[2]s\n      stablehlo.return %%c : %[2]s\n    })",
		prim, typeOf(ir.Type{DType: d}))
}
