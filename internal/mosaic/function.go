package mosaic

// This file prints ops. In the serialised form each has a prefix that no dialect owns, so all are in
// MLIR's generic syntax, with every attribute spelled out.

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

const prefix = "stable_mosaic."

// An element is MLIR's name for the type of a scalar.
type element string

const (
	f32   element = "f32"
	bf16  element = "bf16"
	i32   element = "i32"
	i8    element = "i8"
	i1    element = "i1"
	index element = "index"

	f8E4M3FN element = "f8E4M3FN"
	f8E5M2   element = "f8E5M2"
)

// elements has one for each dtype that VMEM may hold.
var elements = map[ir.DType]element{
	ir.Float32: f32, ir.BFloat16: bf16, ir.Int32: i32, ir.Int8: i8, ir.Float8E4M3FN: f8E4M3FN, ir.Float8E5M2: f8E5M2,
}

func (e element) isFloat() bool { return e == f32 || e == bf16 }

// An operand is a value or a memref. Its String is its type.
type operand interface {
	fmt.Stringer
	id() string
}

// A value is a vector, or if it has no dims, a scalar.
type value struct {
	name string
	elem element
	dims []int
}

func (v value) id() string     { return v.name }
func (v value) isScalar() bool { return len(v.dims) == 0 }

func (v value) String() string {
	if v.isScalar() {
		return string(v.elem)
	}
	return "vector<" + shaped(v.dims, v.elem) + ">"
}

// of returns the type that has v's shape and another element.
func (v value) of(elem element) value { return value{elem: elem, dims: v.dims} }

// A memref is an array in VMEM or SMEM.
type memref struct {
	name  string
	elem  element
	dims  []int
	space string
}

func (m memref) id() string { return m.name }

func (m memref) String() string {
	return fmt.Sprintf("memref<%s, #tpu.memory_space<%s>>", shaped(m.dims, m.elem), m.space)
}

func shaped(dims []int, elem element) string {
	text := ""
	for _, n := range dims {
		text += strconv.Itoa(n) + "x"
	}
	return text + string(elem)
}

func commas(numbers []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ", ")
}

func list(numbers []int) string { return "[" + commas(numbers) + "]" }

func array(elem string, numbers []int) string {
	if len(numbers) == 0 {
		return "array<" + elem + ">"
	}
	return "array<" + elem + ": " + commas(numbers) + ">"
}

// A function is one block of ops.
type function struct {
	// position has an argument for each dimension of the grid. The memrefs in SMEM follow, and prefetched counts those.
	position                []value
	table, integers, floats memref
	prefetched              int

	types []string
	text  strings.Builder
	// known has each op that has been printed, so that none is repeated. All loads come before all stores.
	known map[string]string
}

func newFunction() *function { return &function{known: map[string]string{}} }

// declare adds an argument of some type, and returns its name.
func (f *function) declare(t string) string {
	f.types = append(f.types, t)
	return fmt.Sprint("%arg", len(f.types)-1)
}

func (f *function) argument(elem element) value {
	return value{name: f.declare(string(elem)), elem: elem}
}

// end returns the function's text.
func (f *function) end(name string, results []value, attributes ...string) string {
	var arguments, resultTypes []string
	for i, t := range f.types {
		arguments = append(arguments, fmt.Sprintf("%%arg%d: %s", i, t))
	}
	for _, v := range results {
		resultTypes = append(resultTypes, v.String())
	}
	f.do("func.return", "", operands(results)...)
	attributes = append(attributes, fmt.Sprintf("function_type = (%s) -> (%s)", strings.Join(f.types, ", "), strings.Join(resultTypes, ", ")),
		fmt.Sprintf("sym_name = %q", name))
	return fmt.Sprintf("  \"%sfunc.func\"() ({\n  ^bb0(%s):\n%s  }) {%s} : () -> ()\n",
		prefix, strings.Join(arguments, ", "), f.text.String(), strings.Join(attributes, ", "))
}

func operands(values []value) []operand {
	all := make([]operand, len(values))
	for i, v := range values {
		all[i] = v
	}
	return all
}

// defaults returns the attributes that MLIR gives an op if it is not told otherwise.
func defaults(op string) string {
	switch op {
	case "arith.addi", "arith.subi", "arith.muli", "arith.shli", "arith.trunci":
		return "overflowFlags = #arith.overflow<none>"
	case "arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.remf", "arith.negf", "arith.maximumf", "arith.minimumf", "arith.cmpf":
		return "fastmath = #arith.fastmath<none>"
	}
	if strings.HasPrefix(op, "math.") && op != "math.absi" {
		return "fastmath = #arith.fastmath<none>"
	}
	return ""
}

func spell(op, attributes, result string, args []operand) string {
	var names, types []string
	for _, a := range args {
		names, types = append(names, a.id()), append(types, a.String())
	}
	attributes = strings.Trim(defaults(op)+", "+attributes, ", ")
	if attributes != "" {
		attributes = " {" + attributes + "}"
	}
	return fmt.Sprintf(`"%s%s"(%s)%s : (%s) -> %s`, prefix, op, strings.Join(names, ", "), attributes, strings.Join(types, ", "), result)
}

// emit prints an op whose result has the type of t.
func (f *function) emit(op string, t value, attributes string, args ...operand) value {
	text := spell(op, attributes, t.String(), args)
	if f.known[text] == "" {
		f.known[text] = fmt.Sprint("%", len(f.known))
		fmt.Fprintf(&f.text, "    %s = %s\n", f.known[text], text)
	}
	t.name = f.known[text]
	return t
}

// do prints an op that has no result.
func (f *function) do(op, attributes string, args ...operand) {
	fmt.Fprintf(&f.text, "    %s\n", spell(op, attributes, "()", args))
}

// apply prints an op whose result and operands have one type.
func (f *function) apply(op string, args ...value) value {
	return f.emit(op, args[0], "", operands(args)...)
}

// numeral spells a number for f32, i32 or index. A float is its bits, which lose nothing.
func numeral(elem element, x float64) string {
	if elem == f32 {
		return fmt.Sprintf("0x%08X", math.Float32bits(float32(x)))
	}
	return strconv.FormatInt(int64(x), 10)
}

// constant fills the type of t with a number.
func (f *function) constant(t value, x float64) value {
	text := numeral(t.elem, x)
	if !t.isScalar() {
		text = "dense<" + text + ">"
	}
	return f.emit("arith.constant", t, fmt.Sprintf("value = %s : %v", text, t))
}

func (f *function) integer(n int) value { return f.constant(value{elem: i32}, float64(n)) }

func (f *function) loadScalar(from memref, at value) value {
	return f.emit("memref.load", value{elem: from.elem}, "", from, at)
}

// corner returns a memref and the indices of its first element.
func (f *function) corner(m memref) []operand {
	return append([]operand{m}, slices.Repeat([]operand{f.constant(value{elem: index}, 0)}, len(m.dims))...)
}

func (f *function) load(from memref) value {
	v := f.emit("vector.load", value{elem: from.elem, dims: from.dims}, "", f.corner(from)...)
	if v.elem == f8E4M3FN || v.elem == f8E5M2 { // which no other op takes
		return f.emit("arith.extf", v.of(f32), "", v)
	}
	return v
}

func (f *function) store(to memref, v value) {
	f.do("tpu.vector_store", fmt.Sprintf("add = false, operandSegmentSizes = %s, strides = array<i32>", array("i32", []int{1, 1, len(to.dims), 0})),
		append([]operand{v}, f.corner(to)...)...)
}

func (f *function) iota(dims []int, dim int) value {
	return f.emit("tpu.iota", value{elem: i32, dims: dims}, "dimensions = "+array("i32", []int{dim}))
}

// wide converts v to 32 bits, in which a TPU computes and moves elements.
func (f *function) wide(v value) value {
	switch v.elem {
	case bf16:
		return f.emit("arith.extf", v.of(f32), "", v)
	case i8:
		return f.emit("arith.extsi", v.of(i32), "", v)
	case i1:
		return f.emit("arith.extui", v.of(i32), "", v)
	}
	return v
}

// as converts v to the element of its kind that a memref or a product wants.
func (f *function) as(elem element, v value) value {
	switch {
	case v.elem == elem:
		return v
	case elem == bf16:
		return f.emit("arith.truncf", v.of(bf16), "", v)
	case elem == i8:
		return f.emit("arith.trunci", v.of(i8), "", f.wide(v))
	}
	return f.wide(v)
}

// reshape is for a vector.
func (f *function) reshape(v value, dims []int) value {
	if slices.Equal(v.dims, dims) {
		return v
	}
	if v.elem == i1 || !slices.Equal(squeezed(v.dims), squeezed(dims)) {
		v = f.wide(v)
	}
	return f.emit("vector.shape_cast", value{elem: v.elem, dims: dims}, "", v)
}

// broadcast takes a scalar, or a vector that has the rank of dims.
func (f *function) broadcast(v value, dims []int) value {
	if slices.Equal(v.dims, dims) {
		return v
	}
	if !v.isScalar() {
		v = f.wide(v)
	}
	if !v.isScalar() && ir.Count(v.dims) == 1 { // Mosaic does not broadcast a vector along both sublanes and lanes
		v = f.emit("vector.extract", value{elem: v.elem}, "static_position = "+array("i64", make([]int, len(v.dims))), v)
	}
	return f.emit("vector.broadcast", value{elem: v.elem, dims: dims}, "", v)
}
