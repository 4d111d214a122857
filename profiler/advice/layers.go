package advice

// A model that runs out of memory in its first forward pass has layers that the record never reached. The
// session has their parameters, which say how many of them are like the last whole one. This file repeats
// that layer's steps for each. The copies share its weights, so their gradients take less room than they would.

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/internal/event"
)

// numbered splits a path such as "net.blocks.3" into "net.blocks." and 3.
func numbered(path string) (prefix string, number int, ok bool) {
	prefix = path[:strings.LastIndexByte(path, '.')+1]
	number, err := strconv.Atoi(path[len(prefix):])
	return prefix, number, err == nil
}

// layersAlike counts the modules after a numbered one, up to the first whose parameters differ in name or shape.
func layersAlike(path string) (count int) {
	buffers := dispatch.StateNow(snapshot.Query{Usage: true}).Usage[0].Buffers
	prefix, number, _ := numbered(path)
	parametersOf := func(number int) (all []string) {
		for _, b := range buffers {
			if name, inside := strings.CutPrefix(b.Name, prefix+strconv.Itoa(number)+"."); inside && b.Kind == event.Parameter {
				all = append(all, name+" "+b.Type.String())
			}
		}
		slices.Sort(all)
		return all
	}
	own := parametersOf(number)
	for len(own) > 0 && slices.Equal(own, parametersOf(number+count+1)) {
		count++
	}
	return count
}

// lastLayers finds the outermost numbered module around the refused call, and the one that ran before it.
func (e *excerpt) lastLayers(f flow) (whole, refused *moduleCall) {
	for m := f.moduleOf[lastCall(e.Steps)]; m != nil; m = m.parent {
		if _, _, ok := numbered(m.Module); ok {
			refused = m
		}
	}
	if refused == nil {
		return nil, nil
	}
	prefix, number, _ := numbered(refused.Module)
	for _, m := range f.modules {
		if m.Module == prefix+strconv.Itoa(number-1) && m.end >= 0 && m.end < refused.begin {
			whole = m
		}
	}
	return whole, refused
}

// operandsFrom lists those of the calls from a step on.
func (e *excerpt) operandsFrom(first int) (refs []record.Ref) {
	for _, step := range e.Steps[first:] {
		if step.Kind.IsCall() {
			refs = append(refs, step.Operands()...)
		}
	}
	return refs
}

// addLayers puts copies of the last whole layer in the place of the refused one and of those after it.
// It returns that layer's path and the number of copies, which is 0 if it has changed nothing.
func (e *excerpt) addLayers() (like string, count int) {
	f := newFlow(e.Program, nil)
	whole, refused := e.lastLayers(f)
	if whole == nil {
		return "", 0
	}
	// The whole layer's output is the first of its results that the next one uses. Its input is in the same place among its own operands.
	operands := e.operandsFrom(refused.begin)
	k := slices.IndexFunc(operands, func(ref record.Ref) bool { return f.makers[ref] > whole.begin && f.makers[ref] < refused.begin })
	layer := slices.Clone(e.Steps[whole.begin:refused.begin])
	count = min(layersAlike(whole.Module), maxAddedSteps/len(layer))
	if k < 0 || count == 0 {
		return "", 0
	}
	input, output := e.operandsFrom(whole.begin)[k], operands[k]
	lost := e.Lost
	e.Steps, e.Lost = slices.Clip(e.Steps[:refused.begin]), slices.Clip(lost)
	for given, left := output, count; left > 0; left-- {
		renamed := map[record.Ref]record.Ref{input: given}
		e.appendCopy(layer, renamed)
		for _, ref := range lost {
			if now, copied := renamed[ref]; copied {
				e.Lost = append(e.Lost, now)
			}
		}
		given = renamed[output]
	}
	e.ops = opsBefore(e.Steps)[len(e.Steps)]
	return whole.Module, count
}

// maxAddedSteps bounds the copies.
const maxAddedSteps = 1 << 15
