package deferfuse

// A graph that is refused or interrupted stays behind as recipes. The failure usually unwinds
// the code that had their handles, so only the collector can tell that they are dead. Until it
// does, they count as readers of their inputs, and a later update of those weights would need
// room for a second copy. So the engine watches such recipes, and a sweep releases the inputs of
// those that have been collected.

import (
	"slices"
	"weak"
)

// A stranded recipe is one that reads buffers, and was left by a flush that failed.
type stranded struct {
	recipe weak.Pointer[Value]
	// inputs is cleared once the recipe has let go of them by itself. It is weak too, so that
	// one collection frees a model that the failure has left unreachable.
	inputs []weak.Pointer[Value]
}

func (e *Engine) strand(graph []*Value) {
	e.stranded = slices.DeleteFunc(e.stranded, func(s *stranded) bool { return s.inputs == nil })
	for _, v := range graph {
		if v.dead || v.stranded != nil {
			continue
		}
		var inputs []weak.Pointer[Value]
		for _, arg := range v.args {
			if arg.buffer != nil {
				inputs = append(inputs, weak.Make(arg))
			}
		}
		if len(inputs) > 0 {
			v.stranded = &stranded{recipe: weak.Make(v), inputs: inputs}
			e.stranded = append(e.stranded, v.stranded)
		}
	}
}

// unstrand is called before v lets go of its operands.
func (v *Value) unstrand() {
	if v.stranded != nil {
		v.stranded.inputs = nil
		v.stranded = nil
	}
}

// releaseStranded follows a collection.
func (e *Engine) releaseStranded() {
	e.stranded = slices.DeleteFunc(e.stranded, func(s *stranded) bool {
		if s.inputs != nil && s.recipe.Value() != nil {
			return false
		}
		for _, pointer := range s.inputs {
			if input := pointer.Value(); input != nil {
				input.Unkeep()
				e.unstranded++
			}
		}
		return true
	})
}
