package fit

// This file searches for the quickest ways to run a question that does not fit. A plan has the question's
// model, dtypes, optimiser and sequences in a step, so it computes the same. It may differ in its mesh, in what a block
// keeps, in its passes and in its kernels. Estimates narrow those down, and the best are then run whole.

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const (
	// mostPlans are printed, and mostWholeRuns are run to find them.
	mostPlans, mostWholeRuns = 3, 7
	// leeway is how far past the capacity an estimate may be, and still be worth running.
	leeway = 1.04
)

// A policy is what a block keeps for its gradient.
type policy struct {
	checkpoint    bool
	save, offload []string
}

var (
	recomputeAll = policy{checkpoint: true}
	// leanest keeps nothing of a block in HBM.
	leanest = policy{offload: []string{"input"}}
	// policies has those of published recipes.
	policies = []policy{
		{},
		{save: []string{"q", "k", "v", "attention", "out", "mlp-in"}},
		{save: []string{"q", "k", "v", "attention", "out"}},
		{save: []string{"attention"}},
		{offload: []string{"input", "q", "k", "v", "attention", "out"}},
		recomputeAll,
		leanest,
	}
)

// manyLossChunks go with the leanest policy.
const manyLossChunks = 32

func (s *study) findPlans(r *profiler.Fit) {
	switch {
	case s.step != nil:
		r.Plans = s.step.plans(r)
	case !s.asked.Train:
		r.Plans = s.servingPlans(s.planned(s.asked))
	default:
		search := &search{estimator: s.newEstimator(), limit: leeway * float64(s.capacity), wholeRuns: map[string]bool{}}
		if r.Plans = search.plansOn(s.planned(s.asked)); len(r.Plans) == 0 {
			r.Plans = search.plansOnMore()
		}
	}
	if len(r.Plans) == 0 || r.Plans[0].Assumptions.Devices != s.asked.devices() {
		r.Notes = append(r.Notes, "No plan was found that fits "+units.Count(s.asked.devices(), r.Chip+" device")+".")
	}
}

// planned returns a question in the form that a search varies: with a mesh, and the batch of all devices.
// A batch that an export has frozen is left alone.
func (s *study) planned(q Question) Question {
	return q.with(func(q *Question) {
		_ = q.followGlobalBatch() // which has been checked
		if _, _, frozen := s.subject.batches(); frozen == nil {
			q.GlobalBatch, q.Batch = s.subject.shape(q)[0]*q.groups()*q.passes(), 0
		}
		q.Mesh, q.Strategy, q.TP = q.mesh(), "", 0
		q.Attention, q.KeepGathered = "", false
	})
}

// planOf runs a question whole.
func (s *study) planOf(q Question) (profiler.FitPlan, error) {
	r, err := s.verdict(verdictAlone(q))
	if err != nil {
		return profiler.FitPlan{}, err
	}
	plan := r.AsPlan()
	plan.Command = s.command(q)
	return plan, nil
}

// A search is for plans of training.
type search struct {
	*estimator
	// limit is the highest estimate of a peak that may fit.
	limit float64
	// pool has every estimate on the devices that are being searched.
	pool []estimate
	// wholeRuns has the commands that have been run.
	wholeRuns map[string]bool
}

// plansOn keeps the question's devices. If estimates prove too low, it searches again with a lower limit.
func (s *search) plansOn(base Question) (plans []profiler.FitPlan) {
	s.pool = nil
	for before := math.Inf(1); len(plans) < mostPlans && s.limit < before; {
		before = s.limit
		for _, q := range s.bestMeshes(base) {
			s.varyPolicy(q)
		}
		plans = append(plans, s.runBest(mostPlans-len(plans))...)
	}
	slices.SortStableFunc(plans, func(a, b profiler.FitPlan) int { return cmp.Compare(a.StepSeconds, b.StepSeconds) })
	return plans
}

// plansOnMore searches the smallest larger slice on which the leanest plan seems to fit.
func (s *search) plansOnMore() []profiler.FitPlan {
	var larger []Question
	for _, size := range s.sliceSizes() {
		if q, ok := s.onSlices(size); ok && q.devices() > s.asked.devices() {
			larger = append(larger, s.planned(q))
		}
	}
	s.left = max(s.left, s.budget/2)
	clear(s.wholeRuns)
	at := firstThat(0, len(larger), func(i int) bool {
		e, ok := s.fewestPasses(s.withPolicy(larger[i], leanest))
		return !ok || e.peak <= float64(s.capacity)
	})
	if at == len(larger) {
		return nil
	}
	return s.plansOn(larger[at])
}

// withPolicy leaves an exported program as it is, since that has no blocks to checkpoint.
func (s *search) withPolicy(q Question, p policy) Question {
	if _, isBuilt := s.subject.(*languageModel); isBuilt {
		q.Checkpoint, q.Save, q.Offload, q.LossChunks = p.checkpoint, p.save, p.offload, 0
		if s.asked.LossChunks > usualLossChunks {
			q.LossChunks = s.asked.LossChunks
		}
	}
	return q
}

// compare puts what fits before what does not; the former by time, and the latter by memory.
func (s *search) compare(a, b estimate) int {
	if a.peak > s.limit || b.peak > s.limit {
		return cmp.Compare(a.peak, b.peak)
	}
	return cmp.Compare(a.seconds, b.seconds)
}

// fewestPasses returns the estimate with the fewest passes that fit, or else that with the most.
func (s *search) fewestPasses(q Question) (best estimate, ok bool) {
	choices := []int{q.Accumulate}
	if q.GlobalBatch > 0 {
		choices = passChoices(q.GlobalBatch / q.groups())
	}
	try := func(i int) (estimate, bool) {
		q.Accumulate = choices[i]
		e, ok := s.estimate(q)
		if ok {
			s.pool = append(s.pool, e)
		}
		return e, ok
	}
	first, ok := try(0)
	if !ok || first.peak <= s.limit || len(choices) == 1 {
		return first, ok
	}
	last := len(choices) - 1
	if best, ok = try(last); !ok || best.peak > s.limit {
		return best, ok
	}
	// The peak is near a line in the batch of a pass, which says where to look.
	share := func(i int) float64 { return 1 / float64(max(choices[i], 1)) }
	slope, leanestPeak := (first.peak-best.peak)/(1-share(last)), best.peak
	for i := 1; i < last; i++ {
		if leanestPeak+slope*(share(i)-share(last)) > s.limit {
			continue
		}
		if e, ok := try(i); ok && e.peak <= s.limit {
			return e, true
		}
	}
	return best, true
}

// passChoices lists the numbers of passes that share a batch evenly. The first, for one pass, is 0.
func passChoices(batch int) []int {
	choices := []int{0}
	for n := 2; n <= min(batch, MaxPasses); n++ {
		if batch%n == 0 {
			choices = append(choices, n)
		}
	}
	return choices
}

// bestMeshes moves devices between fsdp and each other axis in turn, for as long as that helps. It returns the two best meshes.
func (s *search) bestMeshes(base Question) (best []Question) {
	var tried []estimate
	try := func(m mesh) (e estimate, ok bool) {
		q := base
		q.Mesh = m
		if e, ok = s.fewestPasses(s.withPolicy(q, recomputeAll)); ok && e.peak > s.limit {
			e, ok = s.fewestPasses(s.withPolicy(q, leanest))
		}
		if ok && !slices.ContainsFunc(tried, func(other estimate) bool { return slices.Equal(other.Mesh, m) }) {
			tried = append(tried, e)
		}
		slices.SortStableFunc(tried, s.compare)
		return e, ok
	}
	try(base.mesh())
	try(mesh{}.resized(fsdpAxis, base.devices()))
	for _, axis := range []string{expertAxis, tpAxis, contextAxis, dataAxis} {
		if len(tried) == 0 {
			break
		}
		from := tried[0]
		for _, size := range s.sizesOf(axis, from.Question) {
			m := from.mesh()
			shared := m.size(fsdpAxis) * m.size(axis)
			e, ok := try(m.resized(axis, size).resized(fsdpAxis, shared/size))
			if ok && size > m.size(axis) && s.compare(e, tried[0]) > 0 && !s.mayYetHelp(axis, size) {
				break
			}
		}
	}
	for _, e := range tried[:min(len(tried), 2)] {
		best = append(best, e.Question)
	}
	return best
}

// mayYetHelp reports whether a larger axis may be better although this one is worse. The first few experts that are
// spread pay for an all-to-all, and save little.
func (s *search) mayYetHelp(axis string, size int) bool { return axis == expertAxis && size < 16 }

// sizesOf lists those that an axis could take from fsdp, other than its own.
func (s *search) sizesOf(axis string, q Question) (sizes []int) {
	m := q.mesh()
	shared, step := m.size(fsdpAxis)*m.size(axis), 2
	if axis == expertAxis && shared > 64 {
		step = 4
	}
	for size := 1; size <= shared; size *= step {
		if size != m.size(axis) && shared%size == 0 && s.subject.divides(axis, size) {
			sizes = append(sizes, size)
		}
	}
	if n := q.slices(); axis == dataAxis && n > 2 && n != m.size(axis) && shared%n == 0 {
		sizes = append([]int{n}, sizes...)
	}
	return sizes
}

// varyPolicy adds to the pool what else could be changed on a question's mesh.
func (s *search) varyPolicy(q Question) {
	var found []estimate
	for _, p := range policies {
		if e, ok := s.fewestPasses(s.withPolicy(q, p)); ok {
			found = append(found, e)
		}
	}
	if len(found) == 0 {
		return
	}
	best := slices.MinFunc(found, s.compare)
	_, isBuilt := s.subject.(*languageModel)
	switch {
	case best.peak <= s.limit && best.mesh().size(fsdpAxis) > 1:
		best.KeepGathered = true
	case best.peak > s.limit && isBuilt:
		best.LossChunks = max(manyLossChunks, s.asked.LossChunks)
	}
	s.fewestPasses(best.Question)
}

// runBest runs the pool's quickest estimates whole, until so many fit. Each that does not fit lowers the limit.
func (s *search) runBest(wanted int) (plans []profiler.FitPlan) {
	slices.SortStableFunc(s.pool, s.compare)
	for _, e := range slices.Clone(s.pool) {
		command := s.command(e.Question)
		if len(plans) == wanted || len(s.wholeRuns) == mostWholeRuns {
			break
		}
		if e.peak > s.limit || s.wholeRuns[command] {
			continue
		}
		s.wholeRuns[command] = true
		switch plan, err := s.planOf(e.Question); {
		case err != nil:
		case plan.Fits:
			plans = append(plans, plan)
		default:
			s.limit = min(s.limit, e.peak*float64(s.capacity)/float64(plan.PeakBytes))
		}
	}
	return plans
}

// servingPlans runs each mesh whole, since inference is quick. If none fits, it tries 8 bits for the cache and the weights.
func (s *study) servingPlans(base Question) (plans []profiler.FitPlan) {
	m, isBuilt := s.subject.(*languageModel)
	var meshes []mesh
	for tp := min(base.devices(), mostTP); tp >= 1 && len(meshes) < 6; tp-- {
		rest := base.devices() / tp
		if tp*rest != base.devices() || !s.subject.divides(tpAxis, tp) {
			continue
		}
		meshes = append(meshes, mesh{}.resized(dataAxis, rest).resized(tpAxis, tp))
		if rest > 1 && s.subject.divides(expertAxis, rest) {
			meshes = append(meshes, mesh{}.resized(expertAxis, rest).resized(tpAxis, tp))
		}
	}
	if !isBuilt {
		meshes = append(meshes, mesh{}.resized(fsdpAxis, base.devices()))
	}
	tried := map[string]bool{}
	leanest, least := base, int64(math.MaxInt64)
	try := func(q Question) {
		key := strings.Join(q.Args(), " ")
		if tried[key] {
			return
		}
		tried[key] = true
		plan, err := s.planOf(q)
		if err == nil && plan.Fits {
			plan.ChangesResults = q.Quantize != base.Quantize || q.KVDType != base.KVDType
			plans = append(plans, plan)
		} else if err == nil && plan.PeakBytes < least {
			leanest, least = q, plan.PeakBytes
		}
	}
	try(base)
	for _, axes := range meshes {
		try(base.with(func(q *Question) { q.Mesh = axes }))
	}
	if from := leanest; len(plans) == 0 && isBuilt {
		cache, weights := from, from
		if m.kvLength > 0 {
			cache.KVDType = cmp.Or(base.KVDType, tensor.Int8)
		}
		if m.quantization(&base) == "" {
			weights.Quantize = "int8"
		}
		try(cache)
		try(weights)
		try(cache.with(func(q *Question) { q.Quantize = weights.Quantize }))
	}
	slices.SortStableFunc(plans, func(a, b profiler.FitPlan) int {
		return cmp.Or(cmp.Compare(b.TokensPerSecond, a.TokensPerSecond), cmp.Compare(a.StepSeconds, b.StepSeconds))
	})
	return plans[:min(len(plans), mostPlans)]
}
