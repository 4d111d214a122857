// Package tensorinfo describes one tensor: its shape and place, its statistics, a slice of its
// values, where its NaNs came from, and how far it is from a pinned copy or from another run's. It reads
// the values on the host, launches no kernel, and changes no key or HBM figure.
package tensorinfo

import (
	"context"
	"errors"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/ir"
)

// Tensor is what is known of one without its values.
type Tensor struct {
	// Name is a variable ("w"), a path into one ("net.0.weight") or a gradient ("w.grad").
	Name string `json:"name"`
	// Variable is the one that Name starts with.
	Variable string `json:"variable"`
	// Kind is "variable", "parameter" or "gradient".
	Kind   string `json:"kind"`
	Shape  string `json:"shape"` // as "f32[32,64]"
	DType  string `json:"dtype"`
	Dims   []int  `json:"dims"`
	Device string `json:"device"`
	// Sharding is set if its storage is on a mesh, as "data: Shard(0), model: Replicate".
	Sharding string `json:"sharding,omitempty"`
	// Bytes is the size of the elements. PaddedBytes is what the storage takes on its
	// device once it is computed, and a View shares that with other tensors.
	Bytes        int64 `json:"bytes"`
	PaddedBytes  int64 `json:"padded_bytes"`
	View         bool  `json:"view"`
	RequiresGrad bool  `json:"requires_grad"`
	// State is "pending" until it is launched, "running" until that has finished, and then "ready".
	State  string `json:"state"`
	MadeAt string `json:"made_at"`
}

// Describe turns the runtime's description of a tensor into a report.
func Describe(d inspect.Description) Tensor {
	return Tensor{
		Name: d.Name, Variable: d.Variable, Kind: d.Kind, Shape: d.String(), DType: d.DType.String(), Dims: append([]int{}, d.Dims...),
		Device: d.Device, Sharding: d.Sharding.String(), Bytes: d.Bytes(), PaddedBytes: d.Stored, View: d.View, RequiresGrad: d.RequiresGrad,
		State: d.Progress.String(), MadeAt: d.At.String(),
	}
}

// Where gives its device, or how it lies on its mesh.
func (t Tensor) Where() string {
	if t.Sharding != "" {
		return "mesh(" + t.Sharding + ")"
	}
	return t.Device
}

// Detail is one tensor with its values summed up, all as of one moment.
type Detail struct {
	Tensor
	// Unavailable says why Statistics and Slice are nil: the tensor is pending, or the backend is dry.
	Unavailable string      `json:"unavailable"`
	Statistics  *Statistics `json:"statistics"`
	Slice       *Slice      `json:"slice"`
	Moment      Moment      `json:"moment"`
	// NaNs comes with Statistics. It has the first NaN, and then the first from each of a few other origins. So has Infinities.
	NaNs       []Finding `json:"nans,omitempty"`
	Infinities []Finding `json:"infinities,omitempty"`
	// Found answers a Search, unless there is nothing to find.
	Found *Finding `json:"found,omitempty"`
	// Difference comes with the Statistics of one.
	Difference *Difference `json:"difference,omitempty"`
}

// Moment says when a tensor had the values that were read.
type Moment struct {
	// Cell is the one that was running, or else the last. Step counts the launches and transfers, as HBM's timeline does.
	Cell string `json:"cell"`
	Step int64  `json:"step"`
	// Writes counts the times that its storage had been changed in place.
	Writes int `json:"writes"`
}

func momentOf(p *inspect.Pinned) Moment { return Moment{Cell: p.Cell, Step: p.Step, Writes: p.Writes} }

// Look says what Read should work out.
type Look struct {
	// Bins, from 1 to 1,024, asks for statistics with a histogram of at most that many.
	Bins int `json:"bins"`
	// Window asks for a slice.
	Window *Window `json:"window"`
	// Search asks for a NaN or an infinity.
	Search *Search `json:"search"`
	// MinusPin has the statistics and the slice be of the tensor's difference from the pinned one.
	MinusPin bool `json:"minus_pin"`
	// Patient gives a running cell a moment in which to launch a tensor that is pending.
	Patient bool `json:"patient"`
}

// patience is that moment, and patientPause the time between two tries.
const patience, patientPause = 500 * time.Millisecond, 2 * time.Millisecond

// open pins the buffer of the tensor that the session lists under name.
func open(ctx context.Context, name string, patient bool) (*inspect.Pinned, error) {
	for deadline := time.Now().Add(patience); ; time.Sleep(patientPause) {
		p, err := inspect.PinListed(name)
		if err != nil || p.Progress != backend.Pending || !patient || ctx.Err() != nil || time.Now().After(deadline) {
			return p, err
		}
		p.Close()
	}
}

// Read looks at the tensor that the session lists under name. It waits for one that
// is running, and leaves one that is pending so. It reads on the caller's goroutine, holds
// up no cell, and takes memory only for its answer.
func Read(ctx context.Context, name string, look Look) (Detail, error) {
	p, err := open(ctx, name, look.Patient)
	if err != nil {
		return Detail{}, err
	}
	defer p.Close()
	return look.at(ctx, p, ctx.Err)
}

// ReadHandle is Read for a tensor that a cell shows, and which an interrupt ends.
func ReadHandle(h *dispatch.Handle, look Look) (Detail, error) {
	p := inspect.Pin("", h)
	defer p.Close()
	return look.at(context.Background(), p, func() error {
		if dispatch.Interrupted() {
			return dispatch.ErrInterrupted
		}
		return nil
	})
}

func (look Look) at(ctx context.Context, p *inspect.Pinned, stop func() error) (r Detail, err error) {
	if look.Bins < 0 || look.Bins > MaxBins {
		return r, errors.New("a histogram has from 1 to 1,024 bins")
	}
	l, storage, err := p.Values(ctx)
	r.Tensor, r.Moment = Describe(p.Description), momentOf(p)
	if err != nil {
		r.Unavailable = err.Error()
		return r, ctx.Err()
	}
	all := elements{Layout: l, storage: storage, stop: stop}
	if look.MinusPin {
		return r, look.atDifference(&r, all)
	}
	if err := look.atValues(&r, all, l.DType <= ir.Int64); err != nil {
		return r, err
	}
	return r, look.atNonFinite(&r, newFinder(all, p))
}

func (look Look) atValues(r *Detail, all elements, whole bool) (err error) {
	if look.Window != nil {
		r.Slice, err = all.slice(*look.Window)
	}
	if look.Bins > 0 && err == nil {
		r.Statistics, err = all.statistics(look.Bins, whole)
	}
	return err
}

func (look Look) atNonFinite(r *Detail, f *finder) (err error) {
	if s := r.Statistics; s != nil && s.NaN > 0 {
		r.NaNs, err = f.firstOfEachOrigin(false)
	}
	if s := r.Statistics; s != nil && s.PositiveInf+s.NegativeInf > 0 && err == nil {
		r.Infinities, err = f.firstOfEachOrigin(true)
	}
	if look.Search != nil && err == nil {
		r.Found, err = f.next(*look.Search)
	}
	return err
}

func (look Look) atDifference(r *Detail, all elements) error {
	pinned := currentPin()
	difference, err := all.minus(pinned)
	if err != nil {
		return err
	}
	if err := look.atValues(r, difference, max(all.DType, difference.DType) <= ir.Int64); err != nil || look.Bins == 0 {
		return err
	}
	r.Difference, err = difference.summary(pinned)
	return err
}
