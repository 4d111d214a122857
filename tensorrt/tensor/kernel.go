package tensor

import (
	"cmp"
	"math"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/custom"
	"github.com/gotpu/gotpu/internal/ir"
)

// Kernel is an op of your own, as in Pallas: a function over blocks, which is run at each
// position of a grid. It is fused, cached and reported as one kernel. What it computes on
// the way stays in the chip's VMEM, and takes no HBM.
//
// A TPU compiles it with Mosaic. The last two sizes of each block must then be multiples of 8 and 128, or
// the tensor's own. A kernel that Mosaic cannot have runs as a slow loop there, and every backend warns of it.
type Kernel struct {
	// Name is what errors and reports call it.
	Name string
	// Batched counts leading dimensions that all inputs and results share. The kernel is run on
	// each slice along them, and Grid, the blocks and Out describe one slice. Grad has the whole.
	Batched int
	// Grid gives the positions. They are visited in order, the last dimension fastest.
	Grid []int
	// Skip, if not nil, says which positions to leave out.
	Skip func(at []int) bool
	// Key, if set, promises that Skip and each Index answer as they did in any call with the
	// same Name, Key, Grid and shapes. They then need not be called again.
	Key string
	// Table, if not nil, takes the place of Grid: each of its rows is a position. So the steps and their blocks
	// can depend on data, and change from call to call with no compile. Every slice along Batched has the same.
	Table *Table
	// In has a block for each input.
	In []Block
	// Out describes each result. Steps that have the same blocks of them make a run, and
	// must follow each other. A block is zeros at the start of its run, or if it has none.
	Out []Output
	// Scratch is state that lasts for a run.
	Scratch []Scratch
	// Body changes a step's Out and Scratch in place. It is traced once for each call of
	// the kernel, and not at each step, so it cannot read values or use other tensors.
	Body func(s Step)
	// Grad, if not nil, takes the inputs, the results and the results' gradients, and returns
	// a gradient or nil for each input. It may call any op or kernel. The tensors that it is
	// given and makes are freed when it returns.
	Grad func(in, out, grads []*Tensor) []*Tensor
}

// Table lists the steps of a [Kernel] in a tensor, as scalar prefetch does in Pallas. Nothing checks that
// the steps of a run follow each other. If they do not, its block holds what one of its parts has made.
type Table struct {
	// Rows is Int32 [steps, columns].
	Rows *Tensor
	// Count says how many of the first rows are taken. If it is nil, all are. A compiled
	// function asks it again at each call, and it must not use tensors.
	Count func() int
}

// Block is the part of a tensor that a step of a [Kernel] has. The zero Block is all of it.
// Where a block overhangs its tensor, it reads zeros, and what is written there is dropped.
type Block struct {
	// Shape is that of the tensor's last dimensions. Along any others a block has one
	// element, and the body does not see them.
	Shape []int
	// Index gives the block's place along each of the tensor's dimensions, counted in blocks.
	// If it is nil, that is the position's first numbers, and then zeros.
	Index func(at []int) []int
	// Columns takes the place of Index in a kernel with a [Table]. For each of the tensor's dimensions it has
	// the column that holds the block's place, or -1 if that is 0. A place past the edge stands for the nearest.
	Columns []int
}

// Output describes a result of a [Kernel].
type Output struct {
	Shape []int
	// DType is the first input's if it is not set.
	DType DType
	Block Block
}

// Scratch describes a tensor that the steps of a [Kernel]'s run pass on.
type Scratch struct {
	Shape []int
	// DType is Float32 if it is not set.
	DType DType
	// Fill is its value at the start of each run.
	Fill float64
}

// Step is what the body of a [Kernel] works on.
type Step struct {
	// At holds the position in the grid, or the table's row, as Int64 tensors of no dimensions.
	At               []*Tensor
	In, Out, Scratch []*Tensor
}

// Call runs the kernel, and returns its results. It fails if a step does not fit the chip's VMEM.
func (k Kernel) Call(in ...*Tensor) []*Tensor {
	inner := custom.Kernel{Name: cmp.Or(k.Name, "kernel"), Batched: k.Batched, Grid: slices.Clone(k.Grid), Skip: k.Skip, Key: k.Key}
	for _, b := range k.In {
		inner.In = append(inner.In, custom.Block(b))
	}
	for _, out := range k.Out {
		inner.Out = append(inner.Out, custom.Output{Type: ir.Type{DType: ir.DType(out.DType), Dims: out.Shape}, Block: custom.Block(out.Block)})
	}
	for _, s := range k.Scratch {
		inner.Scratch = append(inner.Scratch, custom.Scratch{Type: ir.Type{DType: ir.DType(s.DType), Dims: s.Shape}, Fill: s.Fill})
	}
	if k.Body != nil {
		inner.BuiltIn = isLayerCode(k.Body)
		inner.Body = func(at, in, out, scratch []*dispatch.Handle) {
			k.Body(Step{wrapAll(at), wrapAll(in), wrapAll(out), wrapAll(scratch)})
		}
	}
	if k.Grad != nil {
		inner.Grad = func(in, out, grads []*dispatch.Handle) []*dispatch.Handle {
			return handles(k.Grad(wrapAll(in), wrapAll(out), wrapAll(grads)))
		}
	}
	if k.Table != nil {
		if k.Table.Rows == nil {
			Fail(inner.Name, "its Table has no Rows")
		}
		in, inner.Count = append(slices.Clip(in), k.Table.Rows), k.Table.Count
		if inner.Count == nil {
			inner.Count = func() int { return math.MaxInt }
		}
	}
	return wrapAll(inner.Call(handles(in)))
}

// isLayerCode reports whether a function is declared in one of gotpu's packages that have kernels.
func isLayerCode(f any) bool {
	name := runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name()
	rest, _ := strings.CutPrefix(name, path.Dir(reflect.TypeFor[Kernel]().PkgPath()))
	return strings.HasPrefix(rest, "/nn.") || strings.HasPrefix(rest, "/internal/paged.")
}
