package advice

// This file finds modules to checkpoint. A user can do that in three ways: at a line of their own that calls
// Forward, by cutting a Sequential into segments, or by a field of a language model.

import (
	"cmp"
	"fmt"
	"go/ast"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch/record"
	"github.com/gotpu/gotpu/dispatch/replay"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/profiler/advice/internal/rewrite"
)

const (
	// maxCheckpointings bounds the ways that are tried.
	maxCheckpointings = 3
	// worthRecomputing is the least saving for which it is advised, unless memory is tight.
	worthRecomputing = 16 << 20
)

// A span is the steps from one index to another, both included.
type span struct{ first, last int }

// A checkpointing is one way to checkpoint the cell.
type checkpointing struct {
	what    string
	at      source.Pos
	spans   []span
	splices []rewrite.Splice
}

func (s *study) checkpointing() (proposals []*proposal) {
	if !slices.ContainsFunc(s.Steps, takesGradient) || !s.isTight() && s.base.PeakBytes < worthRecomputing {
		return nil
	}
	var byLine, byPath groups[string, *moduleCall]
	for _, m := range s.modules {
		if m.end < 0 || m.NoGrad || s.inCheckpoint[m.begin] {
			continue
		}
		if m.parent == nil || m.parent.At != m.At {
			byLine.add(m.At.String(), m)
		}
		byPath.add(m.Module+" "+m.At.String(), m)
	}
	var ways []checkpointing
	for _, calls := range byLine.all {
		ways = append(ways, s.atLine(calls)...)
	}
	for _, calls := range byPath.all {
		switch calls[0].typeName() {
		case "Sequential":
			ways = append(ways, s.inSegments(calls)...)
		case languageModel:
			ways = append(ways, s.inLayers(calls)...)
		}
	}
	ways = slices.DeleteFunc(ways, func(way checkpointing) bool { return s.promise(way) <= 0 })
	slices.SortStableFunc(ways, func(a, b checkpointing) int { return cmp.Compare(s.promise(b), s.promise(a)) })
	for _, way := range ways[:min(len(ways), maxCheckpointings)] {
		proposals = append(proposals, &proposal{
			Remedy: Remedy{
				Kind: KindCheckpoint, Title: "Checkpoint " + way.what,
				Why:    "What the forward pass saves stays in HBM until the backward pass. A checkpointed part saves only its input.",
				Caveat: "The backward pass runs each such part again.",
			},
			at: way.at, measures: []Measure{Peak},
			change:  func(d *draft) { s.addCheckpoints(d, way.spans) },
			splices: func() []rewrite.Splice { return way.splices },
			accepts: func(t trial) bool { return s.isTight() || s.base.PeakBytes-t.PeakBytes >= worthRecomputing },
		})
	}
	return proposals
}

// promise only orders the ways that are to be tried. It is the bytes that are made inside the spans of the first
// forward pass, less their last results and less the largest span, which is held while it runs again.
func (s *study) promise(way checkpointing) (bytes int64) {
	var largest int64
	passEnd := way.spans[0].first + slices.IndexFunc(s.Steps[way.spans[0].first:], takesGradient)
	for _, span := range way.spans {
		if span.first > passEnd {
			break
		}
		var inside, last int64
		for _, step := range s.Steps[span.first:span.last] {
			if fact := s.result(step); step.Kind == record.Op && step.Op.View == nil && !step.Op.Shares && fact.Tracked {
				last = fact.Bytes()
				inside += last
			}
		}
		bytes, largest = bytes+inside-last, max(largest, inside-last)
	}
	// One span can still help, if the peak is in what comes after it.
	return bytes - largest*9/10
}

func spansOf(calls []*moduleCall) (spans []span) {
	for _, m := range calls {
		if m.end >= 0 {
			spans = append(spans, span{first: m.begin, last: m.end})
		}
	}
	return spans
}

// atLine checkpoints each call of Forward on a line.
func (s *study) atLine(calls []*moduleCall) []checkpointing {
	way := checkpointing{what: family(calls), at: calls[0].At, spans: spansOf(calls)}
	for _, c := range s.forwardCalls(way.at) {
		way.splices = append(way.splices, c.Between(c.Pos(), c.Lparen+1, "tensor.Checkpoint("+c.Text(c.Fun)+", "))
	}
	if len(way.splices) == 0 {
		return nil
	}
	return []checkpointing{way}
}

// family names some modules, with a star for each number in which their paths differ.
func family(calls []*moduleCall) string {
	var names []string
	for _, m := range calls {
		parts := strings.Split(m.Module, ".")
		for i, part := range parts {
			if isNumber(part) && slices.ContainsFunc(calls, func(other *moduleCall) bool { return other.Module != m.Module }) {
				parts[i] = "*"
			}
		}
		if name := strings.Join(parts, "."); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names[:min(len(names), 3)], ", ")
}

func isNumber(text string) bool {
	_, err := strconv.Atoi(text)
	return err == nil
}

// inSegments cuts a Sequential into runs of one module, of two, and of about the square root of their number.
func (s *study) inSegments(calls []*moduleCall) (ways []checkpointing) {
	first := calls[0]
	c, found := s.forwardCall(first)
	if !found || len(first.parts) < 2 {
		return nil
	}
	name, receiver := s.sources.FreshName("segments"), c.Text(c.Receiver)
	for _, size := range slices.Compact([]int{1, 2, max(int(math.Ceil(math.Sqrt(float64(len(first.parts))))), 2)}) {
		way := checkpointing{what: "each module of " + first.Module, at: first.At}
		parts := "_, part := range " + receiver
		if size > 1 {
			way.what = fmt.Sprintf("%s in segments of %d modules", first.Module, size)
			parts = fmt.Sprintf("part := range slices.Chunk(%s, %d)", receiver, size)
		}
		for _, m := range calls {
			for segment := range slices.Chunk(spansOf(m.parts), size) {
				way.spans = append(way.spans, span{first: segment[0].first, last: segment[len(segment)-1].last})
			}
		}
		code := fmt.Sprintf("var %s nn.Sequential\nfor %s {\n\t%[1]s = append(%[1]s, nn.Checkpointed{Module: part})\n}", name, parts)
		way.splices = []rewrite.Splice{setUpAt(c).Before(code), c.Replace(c.Receiver, name)}
		ways = append(ways, way)
	}
	return ways
}

// setUpAt returns the statement before which to prepare a call's receiver: the outermost loop in which
// nothing else names it, or else the call's own.
func setUpAt(c rewrite.Call) *rewrite.Node {
	statement := c.Statement()
	if name, isName := c.Receiver.(*ast.Ident); isName {
		for _, loop := range c.Loops() {
			if rewrite.Mentions(loop.Syntax, name.Name) == 1 {
				statement = loop.Statement()
			}
		}
	}
	return statement
}

// inLayers checkpoints the numbered layers of a language model.
func (s *study) inLayers(calls []*moduleCall) []checkpointing {
	var layers []*moduleCall
	for _, m := range s.modules {
		if slices.Contains(calls, inLanguageModel(m)) && isNumber(m.Module[strings.LastIndexByte(m.Module, '.')+1:]) && !s.inCheckpoint[m.begin] {
			layers = append(layers, m)
		}
	}
	model := calls[0]
	way := checkpointing{what: "the layers of " + model.Module, at: model.At, spans: spansOf(layers), splices: s.configure(model, model.Module, "%s.Checkpointing = true")}
	if len(way.spans) == 0 || way.splices == nil {
		return nil
	}
	return []checkpointing{way}
}

// addCheckpoints makes a block of each span. Its input is the first tensor from outside that is no parameter.
func (s *study) addCheckpoints(d *draft, spans []span) {
	for _, span := range spans {
		input, found := s.inputOf(span)
		if !found {
			continue
		}
		site := *d.Steps[span.first].Site
		site.Kind, site.Label = record.BeginCheckpoint, "Checkpoint"
		d.before[span.first] = append(d.before[span.first], replay.Step{Entry: record.Entry{Site: &site, Args: []any{input}}})
		d.after[span.last] = append(d.after[span.last], replay.Step{Entry: record.Entry{Site: &record.Site{Kind: record.EndCheckpoint}}})
	}
}

func (s *study) inputOf(span span) (input record.Ref, found bool) {
	for _, step := range s.Steps[span.first:span.last] {
		for _, ref := range step.Operands() {
			if step.Kind.IsCall() && s.makers[ref] < span.first && !s.facts[ref].Parameter {
				return ref, true
			}
		}
	}
	return 0, false
}
