package tensorinfo

import (
	"context"
	"iter"
	"math"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/internal/ir"
)

// Drift says how far one run's results are from another's.
type Drift struct {
	// Compared counts the results that both runs have values for, and Different those that are not equal.
	Compared  int `json:"compared"`
	Different int `json:"different"`
	// A result's relative drift is its greatest difference over the reference's greatest magnitude.
	// Worst names the result with the greatest, which is MaxRelative, and MaxAbs is its greatest
	// difference. Both are infinite where the shapes differ, or only one side is finite.
	Worst       string `json:"worst"`
	MaxAbs      Number `json:"max_abs"`
	MaxRelative Number `json:"max_relative"`
}

// Results holds what one run left, on the host.
type Results struct {
	names  []string
	values map[string]elements
	peeks  []*inspect.Pinned
}

func (r *Results) add(name string, l dispatch.Layout, storage []byte) {
	if r.values == nil {
		r.values = map[string]elements{}
	}
	if _, known := r.values[name]; !known {
		r.names = append(r.names, name)
	}
	r.values[name] = elements{Layout: l, storage: storage}
}

// AddTensor takes over a peek, and waits for it.
func (r *Results) AddTensor(name string, p *inspect.Pinned) {
	r.peeks = append(r.peeks, p)
	if l, storage, err := p.Values(context.Background()); err == nil {
		r.add(name, l.Parts(), storage)
	}
}

// AddNumbers copies numbers of the host's.
func (r *Results) AddNumbers(name string, values []float64) {
	e := hostElements(values)
	r.add(name, e.Layout, e.storage)
}

// Close lets go of the tensors' values.
func (r *Results) Close() {
	for _, p := range r.peeks {
		p.Close()
	}
	*r = Results{}
}

// DriftFrom compares the results that both runs have. Its answer is incomplete if ctx has ended.
func (r *Results) DriftFrom(ctx context.Context, reference *Results) (d Drift) {
	for _, name := range r.names {
		want, known := reference.values[name]
		if !known {
			continue
		}
		got := r.values[name]
		got.stop, want.stop = ctx.Err, ctx.Err
		d.Compared++
		abs, size := difference(got, want)
		if abs == 0 {
			continue
		}
		d.Different++
		if relative := Number(abs / size); d.Worst == "" || relative > d.MaxRelative {
			d.Worst = name
			d.MaxAbs = Number(abs)
			d.MaxRelative = relative
		}
	}
	return d
}

// difference returns the greatest difference between two tensors' elements, and the greatest finite magnitude in want.
func difference(got, want elements) (abs, size float64) {
	if !slices.Equal(got.Dims, want.Dims) {
		return math.Inf(1), 0
	}
	dims := slices.Clone(got.Dims)
	for d := range dims {
		if got.Strides[d] == 0 && want.Strides[d] == 0 {
			dims[d] = min(dims[d], 1)
		}
	}
	got.Type, want.Type = ir.Type{DType: got.DType, Dims: dims}, ir.Type{DType: want.DType, Dims: dims}
	next, stop := iter.Pull(want.pieces)
	defer stop()
	for values := range got.pieces {
		wanted, _ := next()
		for i, y := range wanted[:min(len(wanted), len(values))] {
			if Number(y).finite() {
				size = max(size, math.Abs(y))
			}
			if x := values[i]; math.IsNaN(x) != math.IsNaN(y) {
				abs = math.Inf(1)
			} else if x != y && !math.IsNaN(x) {
				abs = max(abs, math.Abs(x-y))
			}
		}
	}
	return abs, size
}
