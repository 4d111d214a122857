package dispatch

// This file changes quantised weights in place, as convert.go does other tensors, and takes them apart.

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/dispatch/autograd"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/internal/fault"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/internal/ir"
)

// IsPacked reports whether the tensor is a quantised weight, or a view of one.
func (h *Handle) IsPacked() (packed bool) {
	h.IfLive(func(_ *Locked, t *core.Tensor) { packed = t.IsPacked() })
	return packed
}

// IsSmallView reports whether the tensor is at most a quarter of its storage, all of which a read may fetch from the device.
// It is false on a mesh, where copying a part could gather the whole.
func (h *Handle) IsSmallView() (small bool) {
	h.IfLive(func(_ *Locked, t *core.Tensor) {
		small = !t.IsPacked() && t.Sharding() == nil && 4*t.Bytes() <= t.Store.Bytes()
	})
	return small
}

// PackedParts is what a quantised weight was made from, by Unpack. The handles are new.
type PackedParts struct {
	Packing
	Elements, Scale, Global *Handle
	// Transposed is set if the tensor is that weight with its last two dimensions swapped.
	Transposed bool
	// Rows is not 0 if the tensor is only so many rows of one matrix in a stack, from Row of Matrix on.
	Matrix, Row, Rows int
}

// PackedParts returns false for a tensor that is not packed, and for any other view of one than those that it can describe.
func (h *Handle) PackedParts(op string) (parts PackedParts, found bool) {
	if !h.IsPacked() {
		return parts, false
	}
	With(op, func(l *Locked) {
		t := l.Tensor(h)
		whole, layout := t.Views[0].Layout, t.Layout()
		isWhole := slices.Equal(layout.Dims, whole.Dims) && layout.Contiguous()
		isTransposed, _ := t.PackedMatrices()
		isRows := false
		if len(whole.Dims) == 3 && len(layout.Dims) == 2 && layout.Contiguous() {
			rows, columns := whole.Dims[1], whole.Dims[2]
			parts.Matrix, parts.Row, parts.Rows = layout.First/columns/rows, layout.First/columns%rows, layout.Dims[0]
			isRows = layout.Dims[1] == columns && layout.First%columns == 0 && parts.Rows > 0 && parts.Row+parts.Rows <= rows
		}
		if !isWhole && !isTransposed && !isRows {
			return
		}
		l.CannotReplay("it takes a quantised weight apart")
		p := ops.PartsOf(t)
		parts.Elements, parts.Scale, parts.Global = l.NewHandle(p.Elements), l.NewHandle(p.Scale), l.NewHandle(p.Global)
		parts.Packing, parts.Transposed = p.Packing, isTransposed && !isWhole
		found = true
	})
	return parts, found
}

// Become makes h's tensor, for every handle to it, share the elements of another, which it computes first.
// Either may be packed. A tensor that becomes packed is frozen.
func (h *Handle) Become(op string, other *Handle) {
	With(op, func(l *Locked) { l.become(l.Tensor(h), l.Tensor(other)) })
}

func (l *Locked) become(t, other *core.Tensor) {
	l.CannotReplay("it changes a quantised weight")
	if tr := l.OwnTracer(); tr != nil {
		tr.Unsettle(l.At, "it changes a quantised weight in place")
	}
	stored := []*core.Tensor{other}
	if other.IsPacked() {
		parts := ops.PartsOf(other)
		stored = append(stored, parts.Scale, parts.Global)
	}
	fault.Must(launchOn(other.Device(), reasonConvert, stored))
	if other.IsPacked() && autograd.IsLeaf(t) {
		l.SetGrad(t, nil)
		autograd.Freeze(t)
	}
	t.Rehouse(other.Type, other.Store, other.Views)
	autograd.ForgetBase(t)
}

// Repack is Convert for quantised weights. They stay packed, and decode to the dtype.
func Repack(op string, handles []*Handle, dtype ir.DType, device string) {
	With(op, func(l *Locked) {
		for _, t := range l.Tensors(handles) {
			to := t.Device()
			if device != "" {
				to = l.deviceNamed(device)
			}
			if to == t.Device() && cmp.Or(dtype, t.DType) == t.DType {
				continue
			}
			p := ops.PartsOf(t)
			p.DType = cmp.Or(dtype, p.DType)
			if p.Global != nil {
				p.Global = l.Move(p.Global, to)
			}
			weight := ops.Unpack(p.Name, p.Packing, l.Move(p.Elements, to), l.Move(p.Scale, to), p.Global)
			l.become(t, weight.Replay(t.Views[1:]))
			l.ReleaseScratch(0)
		}
	})
}
