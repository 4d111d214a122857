// Package mosaic prints a custom kernel as a module of Mosaic, the TPU's compiler for kernels.
//
// The module has the form that Pallas gives one: a function of the position in a grid and of blocks in
// VMEM, and for each block a function that says where it lies. Mosaic compiles less than its dialect
// can express, so this package keeps to the ops, dtypes and block shapes that Pallas emits. Lower
// refuses any other kernel, which then stays a loop in StableHLO.
//
// No module from here has been compiled for a TPU. test/test_mosaic.py has jaxlib verify and read them.
package mosaic

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// version is that of Mosaic's serialised form. It is the one that JAX 0.10 exports, and a later
// libtpu upgrades it.
const version = 11

// Kernel is a Mosaic module, and what its caller must know. Its operands are Table, Integers and
// Floats, each as a vector unless it is empty, and then In. If the grid has a table of steps, two others
// take the place of Table: how many rows are taken, which is at least 1, and the rows as a vector.
type Kernel struct {
	// Name is the kernel's, in the characters that a symbol may have.
	Name string
	// Text is the module, as MLIR.
	Text string
	// Table has the positions and the blocks' indices that do not follow from the grid, for Int32.
	Table []int
	// Integers and Floats list the body's Scalars, counted in order, that it takes as Int32 and as Float32.
	Integers, Floats []int
	// In and Out are the types at which it takes its arrays and gives its results. Each has the
	// elements of the grid's, but may have more dimensions of 1 and a wider dtype.
	In, Out []ir.Type

	vmem, flops, bytes int64
}

// Lower prints a kernel for a batch of some sizes. Its error says why Mosaic cannot have the kernel.
func Lower(grid *ir.Grid, body *ir.Graph, batch []int) (k *Kernel, err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case refusal:
			k, err = nil, errors.New(string(failure))
		default:
			panic(failure)
		}
	}()
	if grid.Plain {
		refuse("its Mosaic form has failed on this device")
	}
	if grid.Count() == 0 || ir.Count(batch) == 0 {
		refuse("it has no steps")
	}
	k = &Kernel{Name: symbol(grid.Name), vmem: grid.VMEM}
	l := &lowering{Kernel: k, grid: grid, body: body, batch: batch}
	l.findWindows()
	if grid.Table != nil {
		l.schedule = tableSchedule(grid)
	} else {
		l.schedule = newSchedule(grid)
	}
	k.Table = l.schedule.table
	l.findScalars()
	k.Text = l.module()
	l.estimateCost()
	return k, nil
}

// A refusal unwinds to Lower.
type refusal string

func refuse(format string, args ...any) { panic(refusal(fmt.Sprintf(format, args...))) }

// symbol keeps the letters and digits of a name. Its prefix sets it apart from the module's other functions.
func symbol(name string) string {
	return "gotpu_" + strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, name)
}

// A lowering is one kernel on its way to being a module.
type lowering struct {
	*Kernel
	grid     *ir.Grid
	body     *ir.Graph
	batch    []int
	schedule *schedule
	// windows has the inputs' and then the results'.
	windows []window
	// slots gives the place in Integers or Floats of each Scalar node that is in one.
	slots map[int]int
}

func (l *lowering) findScalars() {
	l.slots = map[int]int{}
	count := 0
	for i, n := range l.body.Nodes {
		if n.Prim != ir.Scalar {
			continue
		}
		if _, fixed := literal(n); !fixed {
			list := &l.Integers
			if n.Type.DType.IsFloat() {
				list = &l.Floats
			}
			l.slots[i] = len(*list)
			*list = append(*list, count)
		}
		count++
	}
}

// begin starts a function with the arguments that all of them have: the position, and what is in SMEM.
func (l *lowering) begin() *function {
	f := newFunction()
	for range len(l.batch) + len(l.schedule.axes) {
		f.position = append(f.position, f.argument(i32))
	}
	inSMEM := func(elem element, length int) (ref memref) {
		if length == 0 {
			return ref
		}
		ref = memref{elem: elem, dims: []int{length}, space: "smem"}
		ref.name = f.declare(ref.String())
		f.prefetched++
		return ref
	}
	if l.grid.Table != nil {
		f.table = inSMEM(i32, ir.Count(l.grid.TableType().Dims))
	} else {
		f.table = inSMEM(i32, len(l.Table))
	}
	f.integers = inSMEM(i32, len(l.Integers))
	f.floats = inSMEM(f32, len(l.Floats))
	return f
}

// column gives a number of the step's row in the grid's Steps.
func (l *lowering) column(f *function, c int) value {
	if l.grid.Table != nil {
		return l.tableColumn(f, c)
	}
	return l.schedule.columns[c].read(f, f.position[len(l.batch):], l.schedule.axes)
}

func (l *lowering) module() string {
	var transforms, windows, semantics []string
	for i, w := range l.windows {
		name := fmt.Sprint("transform_", i)
		transforms = append(transforms, l.transform(w, name))
		windows = append(windows, fmt.Sprintf("{transform_indices = @%s, window_bounds = %s}", name, array("i64", w.bounds)))
	}
	bounds := slices.Concat(l.batch, l.schedule.axes)
	for axis := range bounds {
		kind := "arbitrary"
		if axis < len(l.batch)+l.schedule.parallel {
			kind = "parallel"
		}
		semantics = append(semantics, "#tpu.dimension_semantics<"+kind+">")
	}
	f := l.begin()
	scratch := l.lowerBody(f)
	main := f.end(l.Name, nil,
		fmt.Sprintf("dimension_semantics = [%s]", strings.Join(semantics, ", ")),
		"iteration_bounds = "+array("i64", bounds),
		fmt.Sprintf("scalar_prefetch = %d : i64", f.prefetched),
		fmt.Sprintf("scratch_operands = %d : i64", scratch),
		"tpu.core_type = #tpu.core_type<tc>",
		fmt.Sprintf("window_params = [%s]", strings.Join(windows, ", ")))
	return fmt.Sprintf("module attributes {%sversion = %d : i64} {\n%s%s}\n", prefix, version, main, strings.Join(transforms, ""))
}

// transform prints the function that gives the index of a window's block.
func (l *lowering) transform(w window, name string) string {
	f := l.begin()
	index := slices.Clone(f.position[:len(l.batch)])
	for len(index)+len(w.Dims) < len(w.bounds) {
		index = append(index, f.integer(0))
	}
	for d := range w.Dims {
		index = append(index, l.column(f, w.column+d))
	}
	return f.end(name, index)
}

// estimateCost counts the products, and one transfer of each array. XLA schedules by that.
func (l *lowering) estimateCost() {
	for node := range l.body.Nodes {
		l.flops += 2 * int64(l.body.Products(node)) * int64(l.grid.Count()) * int64(ir.Count(l.batch))
	}
	for _, t := range slices.Concat(l.In, l.Out) {
		l.bytes += t.Bytes()
	}
}

// Config returns the backend_config of the tpu_custom_call that runs the kernel.
func (k *Kernel) Config() string {
	limit := ""
	if k.vmem > 0 {
		limit = fmt.Sprintf(`, "scoped_memory_configs": [{"memory_space": 1, "offset": 0, "size": %d}]`, k.vmem)
	}
	return fmt.Sprintf(`{"custom_call_config": {"body": "%s", "cost_estimate": {"bytes_accessed": %d, "flops": %d, "transcendentals": 0}, `+
		`"serialization_format": 1, "needs_layout_passes": true}%s}`, base64.StdEncoding.EncodeToString([]byte(k.Text)), k.bytes, k.flops, limit)
}
