package nn

// An adapter is a field of the layer that it adapts. So attaching one replaces no module, and works whatever
// the type of the field that holds the layer. Attaching first makes every new tensor, which may fail, and then
// changes the model, which cannot.

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/statedict"
	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// LoRAOptions are for [AttachLoRA]. A pattern is the end of a path, in whole names, and * in it stands
// for any text: "q_proj", "mlp.*" or "layers.0.*.q_proj". A pattern that matches nothing is an error.
type LoRAOptions struct {
	// Rank is that of each adapter. 0 means 8.
	Rank int
	// Alpha over the rank is the scale of an adapter's result. 0 means Rank.
	Alpha float64
	// Dropout is the probability that an element of an adapter's input is zeroed in training.
	Dropout float64
	// RankStabilized divides Alpha by the square root of the rank instead, as rsLoRA does.
	RankStabilized bool

	// Targets are patterns for the layers to adapt. With neither these nor Match, that is each linear layer but
	// lm_head, routers and experts. A MultiheadAttention counts as one, and then its output layer is adapted too.
	Targets []string
	// Match, if it is set, must also accept a layer's path.
	Match func(path string) bool
	// Ranks and Alphas give the layers that match a pattern their own. The longest pattern that matches counts.
	Ranks  map[string]int
	Alphas map[string]float64
	// TrainFully has patterns for modules, such as a classifier, whose own tensors are trained and belong to the
	// adapter. It is PEFT's modules_to_save. They get copies of their tensors, which unties them, and no LoRA.
	TrainFully []string

	// State, if it is not nil, has the first values of all that [LoRAState] will list.
	State map[string]*tensor.Tensor
}

// maxLoRARank is far above any that saves work.
const maxLoRARank = 1 << 16

// AttachLoRA freezes a model, gives some of its linear layers an adapter each, and returns how many. [Parameters] then
// has only the adapters' tensors. The model's results stay the same until it is trained. If it fails, it changes nothing.
//
// The layers' weights may be quantised. Adapters are Float32, or Float64 for such weights, and start as PEFT's do.
// They are in evaluation mode if the model is.
func AttachLoRA(model any, options LoRAOptions) (count int) {
	const op = "AttachLoRA"
	options.Rank = cmp.Or(options.Rank, 8)
	options.Alpha = cmp.Or(options.Alpha, float64(options.Rank))
	all := projectionsOf(op, model)
	if i := slices.IndexFunc(all, func(p *projection) bool { return *p.lora != nil }); i >= 0 {
		tensor.Fail(op, "%s already has an adapter; call MergeLoRA or RemoveLoRA first", partName(all[i].paths[0]))
	}
	copies := fieldsToTrain(op, model, options.TrainFully)
	layers := options.choose(op, all, copies)
	options.check(op, layers)
	if options.State != nil {
		options.checkState(op, layers, copies)
	}

	adapters, evaluating := make([]*LoRA, len(layers)), isEvaluating(model)
	tensor.Scope(func() {
		dispatch.Load(op, func() {
			for i, p := range layers {
				adapters[i] = options.newLoRA(p)
			}
			options.makeCopies(copies)
		})
		for _, l := range adapters {
			l.A, l.B = l.A.Keep(), l.B.Keep()
		}
		for _, c := range copies {
			c.trained = c.trained.Keep()
		}
	})

	dispatch.Uninterrupted(func() {
		done := freezeAround(model, copies)
		for i, p := range layers {
			adapters[i].attachment, adapters[i].Dropout.evaluating = done, evaluating
			*p.lora = adapters[i]
		}
	})
	return len(layers)
}

// choose returns the layers to adapt.
func (o *LoRAOptions) choose(op string, all []*projection, copies []*trainedCopy) []*projection {
	targets := o.Targets
	if len(targets) == 0 && o.Match != nil {
		targets = []string{"*"}
	}
	layers := slices.DeleteFunc(choose(op, all, targets), func(p *projection) bool {
		return len(targets) == 0 && p.isStack() || o.Match != nil && !slices.ContainsFunc(p.paths, o.Match)
	})
	if len(layers) == 0 {
		tensor.Fail(op, "none of the linear layers is chosen; they are %s", listPaths(pathsOf(all)))
	}
	for _, p := range all {
		isOutput := func(attention *projection) bool { return attention.out != nil && &attention.out.Weight == p.weight }
		if slices.ContainsFunc(layers, isOutput) && !slices.Contains(layers, p) {
			layers = append(layers, p)
		}
	}
	layers = slices.DeleteFunc(layers, func(p *projection) bool {
		return slices.ContainsFunc(copies, func(c *trainedCopy) bool { return c.field == p.weight })
	})
	if len(layers) == 0 {
		tensor.Fail(op, "TrainFully takes every layer that would get an adapter")
	}
	return layers
}

func (o *LoRAOptions) check(op string, layers []*projection) {
	patterns := slices.AppendSeq(slices.Collect(maps.Keys(o.Ranks)), maps.Keys(o.Alphas))
	slices.Sort(patterns)
	adapted := pathsOf(layers)
	for _, pattern := range patterns {
		needMatch(op, pattern, "adapted layers", adapted)
	}
	for _, rank := range append(slices.Sorted(maps.Values(o.Ranks)), o.Rank) {
		if rank < 1 || rank > maxLoRARank {
			tensor.Fail(op, "a rank must be from 1 to %d, not %d", maxLoRARank, rank)
		}
	}
	for _, alpha := range append(slices.Sorted(maps.Values(o.Alphas)), o.Alpha) {
		if math.IsNaN(alpha) || math.IsInf(alpha, 0) {
			tensor.Fail(op, "alpha must be finite, not %v", alpha)
		}
	}
	if !(o.Dropout >= 0 && o.Dropout <= 1) {
		tensor.Fail(op, "the dropout must be from 0 to 1, not %v", o.Dropout)
	}
}

// settingOf returns the value of the longest pattern that matches a layer, or else the usual one.
func settingOf[T any](p *projection, byPattern map[string]T, usual T) T {
	matching := slices.DeleteFunc(slices.Sorted(maps.Keys(byPattern)), func(pattern string) bool { return !p.matches(pattern) })
	if len(matching) == 0 {
		return usual
	}
	return byPattern[slices.MaxFunc(matching, func(a, b string) int { return len(a) - len(b) })]
}

// These are the paths of an adapter's tensors within its layer.
const pathOfA, pathOfB = "lora_A.weight", "lora_B.weight"

// checkState fails unless State has the names and the shapes that the adapter will have.
func (o *LoRAOptions) checkState(op string, layers []*projection, copies []*trainedCopy) {
	wanted, given := map[string][]int{}, map[string][]int{}
	for _, p := range layers {
		wanted[joinPath(p.paths[0], pathOfA)], wanted[joinPath(p.paths[0], pathOfB)] = o.shapes(p)
	}
	for _, c := range copies {
		wanted[c.path] = c.original.Shape()
	}
	for name, t := range o.State {
		given[name] = t.Shape()
	}
	if err := statedict.Mismatch(wanted, given); err != nil {
		tensor.Fail(op, "%v", err)
	}
}

// shapes returns those of a layer's A and B.
func (o *LoRAOptions) shapes(p *projection) (a, b []int) {
	in, out := p.sizes()
	shape, rank := (*p.weight).Shape(), settingOf(p, o.Ranks, o.Rank)
	experts := shape[:len(shape)-2]
	return slices.Concat(experts, []int{rank, in}), slices.Concat(experts, []int{out, rank})
}

func (o *LoRAOptions) newLoRA(p *projection) *LoRA {
	weight := *p.weight
	parameter := func(name string, initializer Initializer, shape []int) *tensor.Tensor {
		values := o.State[joinPath(p.paths[0], name)]
		if values == nil {
			tensor.OnDevice(weight.Device(), func() { values = initializer(shape) })
		}
		return values.Detach().To(weight.Device()).Cast(max(weight.DType(), tensor.Float32)).Clone().RequireGrad()
	}
	in, _ := p.sizes()
	shapeOfA, shapeOfB := o.shapes(p)
	return &LoRA{
		A:              parameter(pathOfA, FanInUniform(in), shapeOfA),
		B:              parameter(pathOfB, Constant(0), shapeOfB),
		Alpha:          settingOf(p, o.Alphas, o.Alpha),
		RankStabilized: o.RankStabilized,
		Dropout:        Dropout{P: o.Dropout},
	}
}

func isEvaluating(model any) (evaluating bool) {
	walk.Find(model, 0, func(_ string, m *Mode) { evaluating = evaluating || m.evaluating })
	return evaluating
}

// A trainedCopy takes the place of a tensor in one field of a module that is trained fully.
type trainedCopy struct {
	path              string
	field             **tensor.Tensor
	original, trained *tensor.Tensor
}

// fieldsToTrain lists the tensors of the modules that some patterns match. Their copies are yet to be made.
func fieldsToTrain(op string, model any, patterns []string) (copies []*trainedCopy) {
	if len(patterns) == 0 {
		return nil
	}
	fields := map[string]**tensor.Tensor{}
	walk.FindAll(model, 0, func(path string, field **tensor.Tensor) { fields[path] = field })
	var modules []string
	for _, entry := range stateOf(model) {
		holders := modulesAround(entry.path)
		modules = append(modules, holders...)
		isWanted := slices.ContainsFunc(patterns, func(pattern string) bool {
			return slices.ContainsFunc(holders, func(module string) bool { return matches(pattern, module) })
		})
		field := fields[entry.path]
		switch {
		case !isWanted:
		case field == nil:
			tensor.Fail(op, "%s is in a map or in a struct that is held by value, so no copy can take its place", partName(entry.path))
		case !slices.ContainsFunc(copies, func(c *trainedCopy) bool { return c.field == field }):
			copies = append(copies, &trainedCopy{path: entry.path, field: field, original: entry.tensor})
		}
	}
	for _, pattern := range patterns {
		needMatch(op, pattern, "modules with tensors", modules)
	}
	return copies
}

// modulesAround returns the paths that lead to a tensor's, the outermost first.
func modulesAround(path string) (modules []string) {
	names := strings.Split(path, ".")
	for n := 1; n < len(names); n++ {
		modules = append(modules, strings.Join(names[:n], "."))
	}
	return modules
}

func (o *LoRAOptions) makeCopies(copies []*trainedCopy) {
	for _, c := range copies {
		c.trained = c.original.Detach().Clone()
		if values := o.State[c.path]; values != nil {
			c.trained.CopyInPlace(values.Detach())
		}
		if h := handle(c.original); h.Parameter() != nil || h.IsPacked() {
			c.trained.RequireGrad()
		}
	}
}

// freezeAround freezes a model, and then puts the copies that are trained in it.
func freezeAround(model any, copies []*trainedCopy) *attachment {
	var frozen []*tensor.Tensor
	walk.Find(model, 0, func(_ string, t *tensor.Tensor) {
		if handle(t).Leaf() != nil {
			frozen = append(frozen, t)
			t.Freeze()
		}
	})
	for _, c := range copies {
		*c.field = c.trained
	}
	return &attachment{
		trainsFully: func(t *tensor.Tensor) bool {
			return slices.ContainsFunc(copies, func(c *trainedCopy) bool { return c.trained == t })
		},
		restore: func() {
			for _, c := range copies {
				c.restore()
			}
		},
		unfreeze: func() {
			for _, t := range frozen {
				unfreeze(t)
			}
		},
	}
}

// restore puts the original back, cast and moved as the model has been meanwhile.
func (c *trainedCopy) restore() {
	if c.trained.DType() != c.original.DType() {
		Cast(c.original, c.trained.DType())
	}
	To(c.original, c.trained.Device())
	*c.field = c.original
}
