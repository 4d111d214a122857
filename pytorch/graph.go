package pytorch

// A captured graph is one of the server's functions. It makes its calls again inside a compiled function, so the
// runtime launches them as one executable, and later calls replay only the trace.

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/strided"
	"github.com/gotpu/gotpu/dispatch/trace"
	"github.com/gotpu/gotpu/internal/source"
)

// A graph names storages by the numbers that they had when it was captured.
type graph struct {
	inputs  []graphInput
	steps   []graphStep
	outputs []int64

	compiled *trace.Compiled
	// lent has the handles that the latest replay was given, and those that it returned.
	lent []*dispatch.Handle
}

// A graphInput is all of a storage.
type graphInput struct {
	tensor
	// Bounds has pairs of a dimension and its bound.
	Bounds [][2]int `json:"bounds"`
}

// A graphStep is a call, or without a plan the freeing of some storages.
type graphStep struct {
	plan     *plan
	operands []byte
	// numbers has those of the storages that it makes or frees.
	numbers []int64
	// site has the lines and the module within the compiled function.
	site *site
}

func graphSite(r siteRequest) *site {
	at := &site{module: r.Module, moduleTypes: r.ModuleTypes}
	for _, line := range r.Lines {
		at.stack = at.stack.Push(source.Pos{Unit: line.File, Line: line.Line})
	}
	return at
}

func init() {
	handle("forget_graph", func(s *Server, name string) any {
		delete(s.functions, name)
		delete(*stateOf[map[string]*graph](s), name)
		return nil
	})
}

// addGraph makes a function of a graph. A plan that outlives "forget_graph" holds only its name.
func (s *Server) addGraph(name string, g *graph) {
	graphs := stateOf[map[string]*graph](s)
	if *graphs == nil {
		*graphs = map[string]*graph{}
	}
	g.compiled = trace.Compile(func(args []*dispatch.Handle) []*dispatch.Handle { return s.replay(g, args) })
	(*graphs)[name] = g
	s.functions[name] = func(args []any) []*dispatch.Handle { return (*graphs)[name].call(args) }
}

func (g *graph) call(operands []any) (results []*dispatch.Handle) {
	args := make([]*dispatch.Handle, len(operands))
	for i, operand := range operands {
		args[i] = operand.(*dispatch.Handle)
	}
	// While it traces, the compiled function makes handles of its own for the arguments and the results.
	defer func() {
		for _, h := range g.lent {
			if !slices.Contains(args, h) && !slices.Contains(results, h) {
				h.Free()
			}
		}
		g.lent = nil
	}()
	return g.compiled.Call(args)
}

// replay makes a graph's calls, on a table of storages that has nothing else.
func (s *Server) replay(g *graph, args []*dispatch.Handle) (results []*dispatch.Handle) {
	g.lent = append(g.lent, args...)
	caller, lines, own := strided.CurrentCaller(), s.host.Stack(), s.storages
	s.storages = storages{chip: own.chip}
	defer func() {
		for number := range s.storages.slots {
			s.storages.release(number)
		}
		s.storages = own
		s.host.stack.Store(lines)
	}()

	for i, input := range g.inputs {
		if input.Address != 0 {
			s.storages.put(input.Address>>addressBits, slot{storage: input.borrow(args[i])})
		}
	}
	for _, step := range g.steps {
		if step.plan != nil {
			s.replayCall(step, s.callerWithin(caller, lines, step.site))
			continue
		}
		for _, number := range step.numbers {
			s.storages.release(number)
		}
	}
	for _, address := range g.outputs {
		h := s.storages.at(address).Whole()
		if slices.ContainsFunc(g.inputs, func(input graphInput) bool { return input.Address>>addressBits == address>>addressBits }) {
			g.lent = append(g.lent, h)
			h = dispatch.Call("clone", "clone", h)[0]
		}
		g.lent = append(g.lent, h)
		results = append(results, h)
	}
	return results
}

func (input graphInput) borrow(arg *dispatch.Handle) *strided.Storage {
	h := arg.Share("")
	for _, bound := range input.Bounds {
		unbounded := h
		h = unbounded.Bound(bound[0], bound[1])
		unbounded.Free()
	}
	order := strided.OrderOf(input.Strides)
	if input.at(0).Contiguous() {
		order = nil
	}
	return strided.Borrow(h, order)
}

func (s *Server) replayCall(step graphStep, caller strided.Caller) {
	caller.Run(func() {
		numbers := step.numbers
		for _, made := range s.run(step.plan, caller, &words{rest: step.operands}, false) {
			if made != nil {
				s.storages.put(numbers[0], slot{storage: made})
				numbers = numbers[1:]
			}
		}
	})
}

// callerWithin is callerAt for a place inside a graph, which a caller has called from some lines.
func (s *Server) callerWithin(caller strided.Caller, lines *source.Stack, inner *site) strided.Caller {
	if caller.Forward != nil {
		caller.Forward = pushAll(caller.Forward, inner.stack)
	} else {
		s.host.stack.Store(pushAll(lines, inner.stack))
	}
	if caller.Module != "" && inner.module != "" {
		caller.Module += "."
		caller.ModuleTypes += "."
	}
	caller.Module += inner.module
	caller.ModuleTypes += inner.moduleTypes
	return caller
}

func pushAll(outer, inner *source.Stack) *source.Stack {
	if inner == nil {
		return outer
	}
	return pushAll(outer, inner.Caller).Push(inner.Pos)
}
