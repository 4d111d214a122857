package pytorch

// A graph of torch.compile is captured once for each set of shapes. Python runs it op by op on empty tensors, between
// the requests "begin_capture" and "end_capture". Meanwhile the server answers from a dry runtime, and keeps the calls.
// So a compiled graph goes through the same kernels and decompositions as eager code, and gets the same strides.

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/strided"
)

// boundless is a capacity that nothing reaches.
const boundless = "1024PiB"

// dryRuntime returns a runtime that has shapes alone, and shows in no report.
func (s *Server) dryRuntime() *dispatch.Runtime {
	return s.sideRuntime(map[string]string{"backend": "dry", "mode": "fuse", "capacity": boundless})
}

// sideRuntimes has the server's other runtimes, by their backends.
type sideRuntimes map[string]*dispatch.Runtime

func (s *Server) sideRuntime(settings map[string]string) *dispatch.Runtime {
	all := stateOf[sideRuntimes](s)
	if *all == nil {
		*all = sideRuntimes{}
	}
	if (*all)[settings["backend"]] == nil {
		settings["devices"] = "1"
		rt, err := dispatch.New(dispatch.Options{Settings: settings, Host: s.host, Isolated: true})
		must(err)
		(*all)[settings["backend"]] = rt
	}
	return (*all)[settings["backend"]]
}

// A callHead is the first words of a call, as call.go lists them.
type callHead struct {
	// plan is nil if the signature was refused.
	plan *plan
	// site is nil if there is none. tracked is set if autograd has recorded the op.
	site    *site
	tracked bool
	// numbers has those of the results' storages, unless Python waits.
	numbers []int64
	// operands is the rest of the body.
	operands []byte
}

func (s *Server) headOf(m message) callHead {
	body := words{rest: m.body}
	head := callHead{plan: s.plans[body.int()], site: s.sites[body.int()]}
	body.int() // the site of the forward op
	head.tracked = body.int() != 0
	for range body.int() {
		head.numbers = append(head.numbers, body.int())
	}
	if head.plan != nil && head.plan.Seeded {
		body.bytes(2 * wordBytes)
	}
	head.operands = body.rest
	return head
}

// numbersOf returns those of a call's new storages, given its reply.
func (head callHead) numbersOf(answer any) []int64 {
	reply, waited := answer.(callReply)
	if !waited {
		return head.numbers
	}
	var numbers []int64
	for _, r := range reply.Results {
		if r != nil && r.Storage != 0 {
			numbers = append(numbers, r.Storage)
		}
	}
	return numbers
}

// freedBy lists the storages that a message of kind kindFree names.
func freedBy(m message) (numbers []int64) {
	for body := (words{rest: m.body}); len(body.rest) > 0; {
		numbers = append(numbers, body.int())
	}
	return numbers
}

// A capture is a graph that is being recorded.
type capture struct {
	graph
	// site is that of the node that Python is running.
	site *site
	// outer is the server's intercept from before the capture.
	outer func(m message) any
}

// capturable has the requests that a graph's kernels may make. Any other has an effect that a replay would leave out.
var capturable = wordSet("plan forget_plans site source variables capture_inputs capture_site end_capture abandon_capture")

func init() {
	handle("begin_capture", func(s *Server, _ struct{}) any {
		s.dryRuntime()
		*stateOf[capture](s) = capture{site: new(site), outer: s.intercept}
		s.intercept = s.captureMessage
		return nil
	})
	handle("capture_inputs", func(s *Server, inputs []graphInput) any {
		stateOf[capture](s).graph = graph{inputs: inputs} // without the calls that have made them
		return nil
	})
	handle("capture_site", func(s *Server, text json.RawMessage) any {
		var r siteRequest
		must(json.Unmarshal(text, &r))
		stateOf[capture](s).site = graphSite(r)
		return nil
	})
	handle("end_capture", (*Server).endCapture)
	handle("abandon_capture", func(s *Server, _ struct{}) any {
		s.stopCapturing()
		return nil
	})
}

func (s *Server) captureMessage(m message) (answer any) {
	c := stateOf[capture](s)
	switch m.kind {
	case kindCall:
		head := s.headOf(m)
		defer s.dryRuntime().Bind()()
		strided.WithoutLaunching(func() { answer = s.carryOut(m) })
		c.steps = append(c.steps, graphStep{plan: head.plan, operands: slices.Clone(head.operands), numbers: head.numbersOf(answer), site: c.site})
		return answer
	case kindFree:
		c.steps = append(c.steps, graphStep{numbers: freedBy(m)})
	case kindRequest:
		if name, _, _ := bytes.Cut(m.body, []byte(" ")); !capturable[string(name)] {
			must(errors.New("one of its ops needs a tensor's values or its storage"))
		}
	}
	if c.outer != nil {
		return c.outer(m)
	}
	return s.carryOut(m)
}

// stopCapturing does nothing if no graph is being captured.
func (s *Server) stopCapturing() {
	if c := stateOf[capture](s); c.site != nil {
		s.intercept = c.outer
		*c = capture{}
	}
}

type endCaptureRequest struct {
	// Name is what plans are to call the graph.
	Name string `json:"name"`
	// Outputs has an address in each storage that the graph gives.
	Outputs []int64 `json:"outputs"`
}

// A captureReply has the fields that the graph's plan needs.
type captureReply struct {
	Orders [][]int `json:"orders"`
	Seeded bool    `json:"seeded"`
}

func (s *Server) endCapture(r endCaptureRequest) any {
	g := new(stateOf[capture](s).graph)
	s.stopCapturing()
	g.outputs = r.Outputs
	reply := captureReply{
		Orders: make([][]int, len(g.outputs)),
		Seeded: slices.ContainsFunc(g.steps, func(step graphStep) bool { return step.plan != nil && step.plan.Seeded }),
	}
	for i, address := range g.outputs {
		reply.Orders[i] = s.storages.at(address).Order()
	}
	s.addGraph(r.Name, g)
	return reply
}
