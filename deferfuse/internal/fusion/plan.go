package fusion

import (
	"slices"

	"github.com/gotpu/gotpu/internal/ir"
)

// plan numbers the buffers, and ends each one's life at its last reader, which
// takes it over for its own result where that is safe.
func (u *unit) plan() {
	x := &ir.Executable{Kernels: u.kernels}
	buffer := make([]int, len(u.Nodes))
	add := func(node int) {
		buffer[node] = len(x.Buffers)
		x.Buffers = append(x.Buffers, u.Nodes[node].Type)
	}
	for i, n := range u.Nodes {
		switch n.Prim {
		case ir.Param:
			add(i)
			x.Params++
		case ir.Scalar:
			x.Scalars++
		}
	}
	// A donated input that folding has left unread is freed by the first kernel.
	lastReader := make([]int, x.Params+len(x.Kernels))
	for k := range x.Kernels {
		add(resultOf(&x.Kernels[k]))
		eachLoad(&x.Kernels[k], func(_ int, a *ir.Access) {
			a.Buffer = buffer[a.Buffer]
			lastReader[a.Buffer] = k
		})
	}
	// What a fused operand is made from is read by the products, and must last until they end.
	feeds := make([]bool, len(x.Buffers))
	for k := range x.Kernels {
		if result := x.Result(k); x.Buffers[result].Space == ir.InVMEM {
			eachLoad(&x.Kernels[k], func(_ int, a *ir.Access) {
				if lastReader[a.Buffer] <= lastReader[result] {
					lastReader[a.Buffer], feeds[a.Buffer] = lastReader[result], true
				}
			})
		}
	}

	dies := make([]bool, len(x.Buffers))
	for b := range dies {
		dies[b] = b >= x.Params
	}
	for _, node := range u.Donated {
		dies[buffer[node]] = true
	}
	for _, node := range u.Outputs {
		x.Outputs = append(x.Outputs, buffer[node])
		dies[buffer[node]] = false
	}
	for b, t := range x.Buffers {
		if !dies[b] {
			continue
		}
		k := &x.Kernels[lastReader[b]]
		result := x.Buffers[x.Result(lastReader[b])]
		alike := t.DType.Size() == result.DType.Size() && t.Bytes() == result.Bytes() && t.Space == result.Space
		if k.Reuses == ir.NoBuffer && alike && !feeds[b] && mayOverwrite(k, b, t) {
			k.Reuses = b
		} else {
			k.Frees = append(k.Frees, b)
		}
	}
	u.result = x
}

// mayOverwrite reports whether a kernel reads each element of a buffer only
// just before it first writes the same element of its result.
func mayOverwrite(k *ir.Kernel, buffer int, t ir.Type) bool {
	if k.Rows > 0 { // its last stage writes a row once the others have read it
		safe := k.Stages[len(k.Stages)-1].Prim == ir.Copy
		eachLoad(k, func(stage int, a *ir.Access) {
			loops := k.Stages[stage].Loops
			safe = safe && (a.Buffer != buffer || a.Contiguous(loops) && ir.Count(loops) == ir.Count(t.Dims))
		})
		return safe
	}
	first := slices.IndexFunc(k.Stages, func(s ir.Stage) bool { return s.Prim == ir.Copy })
	if first < 0 {
		return false
	}
	loops := k.Stages[first].Loops
	safe := ir.Count(loops) == ir.Count(t.Dims) && k.Stages[first].Dest.Contiguous(loops)
	// An update of a window of the buffer may read that same window.
	head := k.Stages[0]
	updates := len(k.Stages) == 2 && first == 0 && len(head.Code) == 1 && len(head.Loads) == 1 && head.Loads[0].Buffer == buffer
	eachLoad(k, func(stage int, a *ir.Access) {
		safe = safe && (a.Buffer != buffer || stage == first && a.Contiguous(loops) || updates && stage == 1 && samePlaces(a, &k.Stages[1]))
	})
	return safe
}

// samePlaces reports whether a load visits the positions that its stage stores to.
func samePlaces(a *ir.Access, s *ir.Stage) bool {
	for d, n := range s.Loops {
		if n > 1 && a.Strides[d] != s.Dest.Strides[d] {
			return false
		}
	}
	return a.Base == s.Dest.Base && slices.Equal(a.Shifts, s.Dest.Shifts) && a.Index == nil && s.Dest.Index == nil
}
