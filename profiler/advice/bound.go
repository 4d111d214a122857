package advice

// Each new shape is a new executable. This file finds the tensors in which a varying size first appears, and bounds it.

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

// leastSizes is how many sizes a dimension must have had to be said to vary.
const leastSizes = 3

// A varying is the results of one call, which differ in one dimension.
type varying struct {
	*record.Site
	steps []int
	dim   int
	sizes []int
}

// varyingSources lists the calls whose results vary, though their operands do not.
func (s *study) varyingSources() (found []varying) {
	type form struct {
		site  *record.Site
		dtype ir.DType
		rank  int
	}
	var calls groups[form, int]
	isState := s.modelState()
	for i, step := range s.Steps {
		if step.Kind == record.Bound {
			return nil
		}
		if t := s.result(step); len(t.Dims) > 0 && (step.Kind == record.Op || step.Kind == record.Write) && !isState[step.Results[0]] && !s.inUpdate[i] {
			calls.add(form{site: step.Site, dtype: t.DType, rank: len(t.Dims)}, i)
		}
	}
	for f, steps := range calls.all {
		v := varying{Site: f.site, steps: steps, dim: -1}
		if !slices.ContainsFunc(steps, func(i int) bool { return !s.differsInOne(&v, i) }) && len(v.sizes) >= leastSizes {
			found = append(found, v)
		}
	}
	return found
}

// differsInOne adds a step's size to v. It reports false if another dimension differs from the first step's, or an operand does.
func (s *study) differsInOne(v *varying, i int) bool {
	first, step := s.Steps[v.steps[0]], s.Steps[i]
	sameDims := func(a, b record.Ref) bool { return slices.Equal(s.facts[a].Dims, s.facts[b].Dims) }
	if !slices.EqualFunc(first.Operands(), step.Operands(), sameDims) {
		return false
	}
	for d, n := range s.result(step).Dims {
		was := s.result(first).Dims[d]
		if n == was {
			continue
		}
		if v.dim < 0 {
			v.dim, v.sizes = d, []int{was}
		}
		if d != v.dim {
			return false
		}
		if !slices.Contains(v.sizes, n) {
			v.sizes = append(v.sizes, n)
		}
	}
	return true
}

func (s *study) bounds() []*proposal {
	sources := s.varyingSources()
	if len(sources) == 0 {
		return nil
	}
	var sizes []int
	for _, v := range sources {
		sizes = append(sizes, v.sizes...)
	}
	longest := slices.Max(sizes)
	bound := 1 << bits.Len(uint(longest-1))
	caveat := fmt.Sprintf("A size past %d is an error. Padded ops do more work, and give the same results.", bound)
	if s.stride.repeats > 0 {
		bound = 2 * bound
		caveat = fmt.Sprintf("The replay has seen only the first steps, so check that %d is the most there can be. Padded ops do more work.", bound)
	}
	first := sources[0]
	return []*proposal{{
		Remedy: Remedy{
			Kind: KindBound, Title: fmt.Sprintf("Bound dimension %d at %d", first.dim, bound),
			Why:    fmt.Sprintf("Its size varies from %d to %d, and each size is compiled anew. With a bound they share a few padded sizes.", slices.Min(sizes), longest),
			Caveat: caveat, Example: fmt.Sprintf("x = x.Bound(%d, %d)", first.dim, bound),
		},
		at: first.At, measures: []Measure{Compiles},
		change: func(d *draft) {
			for _, v := range sources {
				for _, i := range v.steps {
					d.replaceAfter(i, d.Steps[i].Results[0], func(h *dispatch.Handle) *dispatch.Handle { return h.Bound(v.dim, bound) })
				}
			}
		},
		splices: func() []rewrite.Splice { return s.boundSplices(sources, bound) },
	}}
}

// boundSplices returns nothing unless each call of a function on a line is known to be one of the sources.
func (s *study) boundSplices(sources []varying, bound int) (splices []rewrite.Splice) {
	for _, v := range sources {
		calls := s.sources.Calls(v.At, v.Label)
		alike := slices.DeleteFunc(slices.Clone(sources), func(other varying) bool { return other.Site != v.Site })
		if len(calls) == 0 || len(calls) > 1 && len(alike) != len(calls) && !s.alternates(v, len(calls)) {
			return nil
		}
		if len(alike) == len(calls) { // which are made from left to right
			calls = calls[slices.IndexFunc(alike, func(other varying) bool { return other.steps[0] == v.steps[0] }):][:1]
		}
		for _, c := range calls {
			splices = append(splices, c.Append(c.CallExpr, fmt.Sprintf(".Bound(%d, %d)", v.dim, bound)))
		}
	}
	return splices
}

// alternates reports whether a source's sizes come in runs of some length, as when so many calls on its line have each size.
func (s *study) alternates(v varying, calls int) bool {
	for run := range slices.Chunk(v.steps, calls) {
		if s.result(s.Steps[run[0]]).Dims[v.dim] != s.result(s.Steps[run[len(run)-1]]).Dims[v.dim] {
			return false
		}
	}
	return true
}
