package fusion

// XLA computes a product's operand inside the product, a tile at a time, if elementwise work makes it. That is how a packed
// weight is read as it is packed, and how a cast costs no pass over HBM. Here such an operand keeps its kernel,
// which the emulator runs as any other, and its result is marked as in VMEM. So it takes no HBM, and its reads are the product's.

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// fuseOperands does that for the kernels of mixed precision: those that read or make a narrow dtype.
func (u *unit) fuseOperands() {
	readers := map[int][]int{}
	for k := range u.kernels {
		eachLoad(&u.kernels[k], func(_ int, a *ir.Access) {
			if !slices.Contains(readers[a.Buffer], k) {
				readers[a.Buffer] = append(readers[a.Buffer], k)
			}
		})
	}
	for k := range u.kernels {
		kernel := &u.kernels[k]
		result := resultOf(kernel)
		products := readers[result]
		if kernel.Kind() != "map" || u.cuts[result] == cutOutput || len(products) == 0 ||
			slices.ContainsFunc(products, func(p int) bool { return !multiplies(&u.kernels[p], result) }) {
			continue
		}
		if u.isWorthFusing(k, products, readers) {
			u.Nodes[result].Type.Space, kernel.Cut = ir.InVMEM, cutFusedOperand
		}
	}
}

// multiplies reports whether a kernel reads a buffer only as a factor of its matmul.
func multiplies(k *ir.Kernel, buffer int) bool {
	is := k.Kind() == "matmul"
	eachLoad(k, func(stage int, a *ir.Access) { is = is && (a.Buffer != buffer || stage == 0) })
	return is && (k.Stages[0].Loads[0].Buffer == buffer || k.Stages[0].Loads[1].Buffer == buffer)
}

// isWorthFusing reports whether kernel k is of mixed precision, moves no more bytes if each of some products
// does its work, and holds no more HBM while those wait their turn.
func (u *unit) isWorthFusing(k int, products []int, readers map[int][]int) bool {
	made, last := u.Nodes[resultOf(&u.kernels[k])].Type, products[len(products)-1]
	mixed, read, held := isNarrow(made.DType), int64(0), int64(0)
	var inputs []int
	eachLoad(&u.kernels[k], func(_ int, a *ir.Access) { inputs = append(inputs, a.Buffer) })
	slices.Sort(inputs)
	for _, input := range slices.Compact(inputs) {
		t := u.Nodes[input].Type
		mixed = mixed || isNarrow(t.DType)
		read += min(t.Bytes(), int64(ir.Count(made.Dims)*t.DType.Size()))
		if !u.outlivesGraph(input) && slices.Max(readers[input]) < last {
			held += t.Bytes()
		}
	}
	waits := false
	for between := k + 1; between < last && !waits; between++ {
		waits = u.kernels[between].Kind() == "matmul" && !slices.Contains(products, between)
	}
	times := int64(len(products))
	return mixed && times*read <= read+(1+times)*made.Bytes() && (!waits || held <= made.Bytes())
}

func (u *unit) outlivesGraph(node int) bool {
	return u.cuts[node] == cutOutput || u.Nodes[node].Prim == ir.Param && !slices.Contains(u.Donated, node)
}

func isNarrow(d ir.DType) bool { return d != ir.Bool && d.Size() < 4 }
