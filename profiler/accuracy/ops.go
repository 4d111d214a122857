package accuracy

// This file runs the rows that have no model: single ops and collectives.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// An opFunction makes its results from operands that are already on the device.
type opFunction func(in []*tensor.Tensor) []*tensor.Tensor

func list(tensors ...*tensor.Tensor) []*tensor.Tensor { return tensors }

// function returns the shapes of the op's operands too.
func (r Row) function() (shapes [][]int, f opFunction) {
	op := r.Op
	matrices := [][]int{{op.M, op.K}, {op.K, op.N}}
	switch {
	case op.Name == "matmul":
		return matrices, func(in []*tensor.Tensor) []*tensor.Tensor { return list(in[0].MatMul(in[1])) }
	case op.Name == "matmul and cross-entropy, forward":
		return matrices, func(in []*tensor.Tensor) []*tensor.Tensor {
			return list(nn.CrossEntropy(in[0].MatMul(in[1]), tensor.Arange(op.M)))
		}
	case op.Name == "copy":
		return [][]int{{op.Bytes / 2 / 1024, 1024}}, func(in []*tensor.Tensor) []*tensor.Tensor { return list(in[0].Clone()) }
	case op.Name == "rms norm":
		features := op.Shape[len(op.Shape)-1:]
		return [][]int{op.Shape, features}, func(in []*tensor.Tensor) []*tensor.Tensor { return tensor.Call("rms_norm", in[0], features, in[1]) }
	case strings.HasPrefix(op.Name, "causal attention"):
		query, key := []int{int(r.Batch), op.Heads, r.Seq, op.HeadDim}, []int{int(r.Batch), op.KVHeads, r.Seq, op.HeadDim}
		return [][]int{query, key, key, query}, r.attend
	}
	return nil, nil
}

// attend takes the query, the key, the value and the result's gradient.
func (r Row) attend(in []*tensor.Tensor) []*tensor.Tensor {
	backward := strings.HasSuffix(r.Op.Name, "backward")
	query, key, value := in[0], in[1], in[2]
	if backward {
		query, key, value = query.RequireGrad(), key.RequireGrad(), value.RequireGrad()
	}
	var out *tensor.Tensor
	if r.Attention == "plain" {
		out = nn.Attention(query, key, value, nil, true)
	} else {
		out = nn.FlashAttention(query, key, value, true)
	}
	if !backward {
		return list(out)
	}
	out.BackwardWith(in[3])
	return list(query.Grad(), key.Grad(), value.Grad())
}

// runOp runs it on bf16 operands, in a runtime of its own.
func (r Row) runOp() (work cost.Run, err error) {
	shapes, f := r.function()
	if f == nil || r.DTypes.Compute != "bf16" {
		return work, fmt.Errorf("the op %q in %s is not known", r.Op.Name, r.DTypes.Compute)
	}
	rt, err := dispatch.New(dispatch.Options{Settings: map[string]string{"backend": "dry", "mode": "fuse", "chip": r.Chip}})
	if err != nil {
		return work, err
	}
	defer rt.Close()
	defer rt.Bind()()
	var held []*tensor.Tensor
	cell := func(f opFunction) error {
		rt.BeginCell(r.ID)
		failure := tensor.Try(func() {
			tensor.Scope(func() {
				for i, t := range f(held) {
					kept := t.Keep()
					(*dispatch.Handle)(kept).Label(fmt.Sprint("tensor", len(held), i)) // which has it computed
					held = append(held, kept)
				}
			})
		})
		return cmp.Or(failure, rt.EndCell())
	}
	err = cell(func([]*tensor.Tensor) (operands []*tensor.Tensor) {
		for _, shape := range shapes {
			operands = append(operands, tensor.Zeros(shape...).Cast(tensor.BFloat16))
		}
		return operands
	})
	if err = cmp.Or(err, cell(f)); err != nil {
		return work, err
	}
	work = profiler.WorkOf(0, hbm.Named(r.Chip))
	for _, t := range held {
		t.Free()
	}
	return work, nil
}

// runCollective lays the row's mesh on its slices. The axis that crosses them comes first, and then the longest.
func (r Row) runCollective() (cost.Run, error) {
	const network = "dcn"
	var axes []ir.Axis
	for name, size := range r.Mesh {
		if name != network {
			axes = append(axes, ir.Axis{Name: name, Size: size})
		}
	}
	slices.SortFunc(axes, func(a, b ir.Axis) int { return cmp.Or(b.Size-a.Size, cmp.Compare(a.Name, b.Name)) })
	if r.Mesh[network] > 0 {
		axes = slices.Insert(axes, 0, ir.Axis{Name: network, Size: r.Mesh[network]})
	}
	chip := hbm.Named(r.Chip)
	kind, crosses := strings.CutSuffix(r.Op.Name, " between slices")
	for _, axis := range chip.Slices(r.Devices, r.Mesh[network]).Lay(axes).Axes {
		if crosses && axis.Name == network || !crosses && axis.Size == r.Op.Group {
			work := cost.OfCollective(&ir.Collective{Kind: kind, Axis: axis, Bytes: r.Op.ResultBytes}, chip)
			return cost.Run{Chip: chip.Name, Launches: []cost.Launch{{Kernels: []cost.Work{work}, Count: 1}}}, nil
		}
	}
	return cost.Run{}, fmt.Errorf("the mesh has no axis of %d devices", r.Op.Group)
}
