package accuracy

// This file fits the constants. It minimises a robust loss on the logarithms of prediction over measurement, by
// damped Gauss-Newton steps. A weak prior holds a constant that the rows say little about near a round guess.

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/gotpu/gotpu/internal/hbm"
	"github.com/gotpu/gotpu/profiler/cost"
)

// A parameter is one of the constants.
type parameter struct {
	name, meaning string
	// unit is "share", for a number from 0 to 1; "µs"; or "", for a count.
	unit  string
	guess float64
	// field finds it. It is nil for the efficiency of the chip that is named.
	field func(*cost.Constants) *float64
	chip  string
}

const share, microseconds = "share", "µs"

// parameters has the efficiency of other chips first. That is the guess for each chip's own.
var parameters = func() []parameter {
	all := []parameter{{name: "Matrix efficiency, other chips", chip: cost.OtherChips, unit: share, guess: 0.85, meaning: "The share of its peak that the matrix unit reaches"}}
	for _, chip := range hbm.Chips {
		all = append(all, parameter{name: "Matrix efficiency, " + chip.Name, chip: chip.Name, unit: share, guess: 0.85})
	}
	type constants = *cost.Constants
	return append(all, []parameter{
		{name: "Memory efficiency", unit: share, guess: 0.8, meaning: "The same for HBM", field: func(c constants) *float64 { return &c.MemoryEfficiency }},
		{name: "Elementwise efficiency", unit: share, guess: 0.8, meaning: "The same, in a kernel that has the vector unit compute", field: func(c constants) *float64 { return &c.ElementwiseEfficiency }},
		{name: "Link efficiency", unit: share, guess: 0.9, meaning: "The same for every kind of link", field: func(c constants) *float64 { return &c.LinkEfficiency }},
		{name: "Kernel start", unit: microseconds, guess: 1e-6, meaning: "Added to each kernel", field: func(c constants) *float64 { return &c.KernelStart }},
		{name: "Transfer start", unit: microseconds, guess: 5e-6, meaning: "Added to each collective, offload and reload", field: func(c constants) *float64 { return &c.TransferStart }},
		{name: "Pipeline fill", unit: microseconds, guess: 5e-6, meaning: "A matmul's wait for its first tiles", field: func(c constants) *float64 { return &c.PipelineFill }},
		{name: "Fused share", unit: share, guess: 0.5, meaning: "The part of the fusible traffic and kernels that XLA avoids", field: func(c constants) *float64 { return &c.FusedShare }},
		{name: "Overlap share", unit: share, guess: 0.5, meaning: "The part of the core's time that can hide collectives", field: func(c constants) *float64 { return &c.OverlapShare }},
		{name: "Overlap loss", unit: share, guess: 0.2, meaning: "The part of a hidden collective that the core still waits for", field: func(c constants) *float64 { return &c.OverlapLoss }},
		{name: "Softmax operations", guess: 10, meaning: "The vector unit's work for each score of flash attention", field: func(c constants) *float64 { return &c.SoftmaxOps }},
		{name: "Wasted keys", guess: 256, meaning: "What each query costs beyond the keys that its mask shows", field: func(c constants) *float64 { return &c.WastedKeys }},
		{name: "Paged efficiency", unit: share, guess: 0.5, meaning: "The share of HBM's bandwidth that paged attention reaches", field: func(c constants) *float64 { return &c.PagedEfficiency }},
		{name: "Sequence start", unit: microseconds, guess: 1e-6, meaning: "Added to paged attention for each sequence and head of the keys", field: func(c constants) *float64 { return &c.SequenceStart }},
	}...)
}()

func (p parameter) of(c *cost.Constants) float64 {
	if p.field == nil {
		return c.MatrixEfficiency[p.chip]
	}
	return *p.field(c)
}

// The search is over a point that has the logit of each share, and the logarithm of each other parameter.
func (p parameter) encode(value float64) float64 {
	if p.unit == share {
		value /= 1 - value
	}
	return math.Log(value)
}

func (p parameter) decode(x float64) float64 {
	if p.unit == share {
		return 1 / (1 + math.Exp(-x))
	}
	return math.Exp(x)
}

func constantsAt(point []float64, round func(float64) float64) *cost.Constants {
	c := &cost.Constants{MatrixEfficiency: map[string]float64{}}
	for i, p := range parameters {
		if value := round(p.decode(point[i])); p.field == nil {
			c.MatrixEfficiency[p.chip] = value
		} else {
			*p.field(c) = value
		}
	}
	return c
}

const (
	// These are the errors of a good prediction. Compiler flags alone have moved a real step by 11%. A kernel, or a
	// part of a step, is trusted more, so that a constant is not bent to make up for another part's error.
	stepNoise, partNoise = 0.1, 0.05
	// These are the priors' deviations, in a point's coordinates: from a guess, and of a chip from the others.
	guessSpread, chipSpread = 1.0, 0.5
)

// residuals has one for each case and then one for each parameter. The sum of their squares is the loss.
func residuals(cases []Case, point []float64) []float64 {
	constants := constantsAt(point, func(x float64) float64 { return x })
	var all []float64
	for i := range cases {
		noise := partNoise
		if kind := cases[i].Kind; kind == "train" || kind == "serve" {
			noise = stepNoise
		}
		miss := math.Log(cases[i].Predict(constants)/cases[i].Measured()) / noise
		// This is the pseudo-Huber loss, under which a row that is far off pulls no harder than one that is a little off.
		all = append(all, miss*math.Sqrt(2/(1+math.Sqrt(1+miss*miss))))
	}
	for i, p := range parameters {
		if i > 0 && p.field == nil {
			all = append(all, (point[i]-point[0])/chipSpread)
		} else {
			all = append(all, (point[i]-p.encode(p.guess))/guessSpread)
		}
	}
	return all
}

// Calibrate fits the constants to some cases, to three digits. Memory depends on none of them.
func Calibrate(cases []Case) *cost.Constants {
	cases = slices.DeleteFunc(slices.Clone(cases), func(c Case) bool { return c.Kind == "memory" || !(c.Predict(cost.Fitted) > 0) })
	var point []float64
	for _, p := range parameters {
		point = append(point, p.encode(p.guess))
	}
	const mostSteps, mostDamping, enough = 40, 1e4, 1e-3
	now, damping := residuals(cases, point), 1.0
	for range mostSteps {
		slopes, before := jacobian(cases, point, now), squares(now)
		for ; damping < mostDamping; damping *= 10 {
			next := dampedStep(point, slopes, now, damping)
			if then := residuals(cases, next); squares(then) < before {
				point, now, damping = next, then, damping/10
				break
			}
		}
		if before-squares(now) < enough {
			break
		}
	}
	return constantsAt(point, threeDigits)
}

func squares(values []float64) (sum float64) {
	for _, v := range values {
		sum += v * v
	}
	return sum
}

// jacobian has a row for each residual, and a column for each parameter.
func jacobian(cases []Case, point, now []float64) *mat.Dense {
	const nudge = 1e-4
	slopes := mat.NewDense(len(now), len(point), nil)
	for column := range point {
		moved := slices.Clone(point)
		moved[column] += nudge
		for row, then := range residuals(cases, moved) {
			slopes.Set(row, column, (then-now[row])/nudge)
		}
	}
	return slopes
}

func dampedStep(point []float64, slopes *mat.Dense, now []float64, damping float64) []float64 {
	var curvature mat.Dense
	var gradient, step mat.VecDense
	curvature.Mul(slopes.T(), slopes)
	gradient.MulVec(slopes.T(), mat.NewVecDense(len(now), now))
	for i := range point {
		curvature.Set(i, i, curvature.At(i, i)+damping)
	}
	next := slices.Clone(point)
	if step.SolveVec(&curvature, &gradient) == nil {
		for i := range next {
			next[i] -= step.AtVec(i)
		}
	}
	return next
}

// rowsBehind counts the cases whose predictions move by at least 1% when a parameter is halved.
func rowsBehind(cases []Case, constants *cost.Constants, parameter int) (count int) {
	var point []float64
	for i, p := range parameters {
		value := p.of(constants)
		if i == parameter {
			value /= 2
		}
		point = append(point, p.encode(value))
	}
	halved := constantsAt(point, threeDigits)
	for i := range cases {
		if math.Abs(cases[i].Predict(halved)/cases[i].Predict(constants)-1) >= 0.01 {
			count++
		}
	}
	return count
}
