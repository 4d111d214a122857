package nn

// A model's layers are found by looking through its data. A layer that only a function holds has no
// path, and would silently be left untrained, unsaved or in the wrong mode. The checks here make that
// an error. In a cell the interpreter tells what each function holds, so only a real loss is refused.
// Compiled Go shows no more than whether a function has captured something, so there every such
// function from tensors to tensors is refused.

import (
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/walk"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A finder visits the things of one kind that root reaches, each with a key that tells it from the others.
type finder func(root any, visit func(path string, key any))

// findParameters is the finder of tensors that collect a gradient.
func findParameters(root any, visit func(path string, key any)) {
	walk.Find(root, 0, func(path string, t *tensor.Tensor) {
		if key := handle(t).Leaf(); key != nil {
			visit(path, key)
		}
	})
}

// findLayerState is the finder of the tensors in this package's layers, whether they collect a gradient or not.
func findLayerState(root any, visit func(path string, key any)) {
	walk.FindInside(root, isBuiltIn, func(path string, t *tensor.Tensor) { visit(path, t) })
}

// refuseHidden fails if one of a model's functions holds something that a finder finds, and that the
// model does not hold in its data as well.
func refuseHidden(op string, model any, finders ...finder) {
	walk.Find(model, 0, func(path string, _ *tensor.Compiled) {
		if !holdsTensors(model) && !slices.Contains(strings.Split(path, "."), "-") {
			tensor.Fail(op, "%s is a compiled function, in which no layer can be found; pass the model that it calls, or keep that in a field", partName(path))
		}
	})
	const otherwise = "or tag the function's field `nn:\"-\"`"
	for _, f := range walk.Functions(model, func(t reflect.Type) bool { return hasTensors(t.Outs()) }) {
		if f.Opaque && hasTensors(f.Type.Ins()) {
			tensor.Fail(op, "%s is a function that has captured variables, and a layer among them cannot be found; "+
				"keep them in the fields of a struct with a Forward method, %s if it hides no layer", partName(f.Path), otherwise)
		}
		for _, find := range finders {
			if what := firstHidden(model, f.Variables, find); what != "" {
				tensor.Fail(op, "%s is a function that uses %s, which is in none of the model's fields; "+
					"keep it in a field too, %s to leave it out", partName(f.Path), what, otherwise)
			}
		}
	}
}

// firstHidden describes the first thing that some variables reach and the model does not. It returns "" if there is none.
func firstHidden(model any, variables []walk.Variable, find finder) (what string) {
	var inModel map[any]bool
	for _, v := range variables {
		find(v.Value, func(path string, key any) {
			if inModel == nil {
				inModel = map[any]bool{}
				find(model, func(_ string, key any) { inModel[key] = true })
			}
			switch {
			case what != "" || inModel[key]:
			case v.Name == "":
				what = "a captured layer or parameter"
			default:
				what = strings.TrimSuffix(v.Name+"."+path, ".")
			}
		})
	}
	return what
}

func holdsTensors(model any) (holds bool) {
	walk.Find(model, 0, func(string, *tensor.Tensor) { holds = true })
	return holds
}

// hasTensors reports whether a value of one of some types can hold a tensor. An interface, such as error, does not count.
func hasTensors(types iter.Seq[reflect.Type]) bool {
	return slices.ContainsFunc(slices.Collect(types), func(t reflect.Type) bool {
		return t.Kind() != reflect.Interface && walk.MayHold[tensor.Tensor](t)
	})
}

// partName is what errors call the part of a model at a path.
func partName(path string) string {
	if path == "" {
		return "the model"
	}
	return fmt.Sprintf("the model's part %q", path)
}
