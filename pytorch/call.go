package pytorch

// The body of a call is these words, and then the bytes of its operands that are on the host:
//
//	plan     its number
//	site     its number, as sites.go explains
//	forward  in the backward pass, the site of the op whose gradient this is; otherwise 0
//	tracked  1 if autograd has recorded the op
//	count    how many numbers of results follow, which is 0 if Python waits
//	results  a storage's number for each result that is not empty
//	random   a seed and a count of draws, if the plan is seeded
//	operands an address for each tensor on the device, and each number that varies, in order

import (
	"slices"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/dispatch/strided"
	"github.com/gotpu/gotpu/internal/ir"
)

type callReply struct {
	// Results has nil for one that the op leaves out, or that is one of its operands.
	Results []*result `json:"results"`
	// Cost is what each call of the plan takes from Python's allowance.
	Cost int64 `json:"cost"`
}

// call runs an op. If Python waits, it returns a callReply.
func (s *Server) call(body *words, waits bool) any {
	p, planned := s.plans[body.int()]
	caller := s.callerAt(body.int(), body.int())
	tracked := body.int() != 0
	numbers := words{rest: body.bytes(wordBytes * max(body.int(), 0))}
	if !planned {
		dispatch.Fail("", "the op's signature was refused")
	}
	if p.Seeded {
		caller.Random = &dispatch.RandomState{Seed: uint64(body.int()), Draws: uint64(body.int())}
	}

	var made []*strided.Storage
	err := try(func() { caller.Run(func() { made = s.run(p, caller, body, waits) }) })
	for _, storage := range made {
		if storage != nil && tracked {
			storage.MarkSaved()
		}
	}
	if waits {
		must(err)
		return s.replyTo(p, made)
	}
	for _, storage := range made {
		if storage != nil {
			s.storages.put(numbers.int(), slot{storage: storage})
		}
	}
	for len(numbers.rest) > 0 {
		s.storages.put(numbers.int(), slot{failure: err})
	}
	must(err)
	return nil
}

// run returns a storage for each of the op's results, or nil for one that needs none.
func (s *Server) run(p *plan, caller strided.Caller, body *words, waits bool) []*strided.Storage {
	given := operands{storages: &s.storages, body: body}
	defer given.free()
	args := given.read(p.Args)
	given.resolve()

	handles := p.apply(caller, args)
	if waits && !p.inDefaultFloat && p.needsDefaultFloat(handles) {
		dispatch.FreeAll(handles)
		p.inDefaultFloat = true
		handles = p.apply(caller, args)
	}
	defer func() { dispatch.FreeAll(handles) }()
	for i, h := range handles {
		if h != nil && given.written(h) {
			h.Free()
			handles[i] = nil
		}
	}
	if waits {
		p.results = p.describe(handles)
	}
	p.check(handles)
	given.free() // so that an upload has its storage to itself

	made := make([]*strided.Storage, len(handles))
	for i, r := range p.results {
		if r != nil && r.Bytes > 0 {
			made[i] = strided.Adopt(handles[i], r.order)
			handles[i] = nil
		}
	}
	return made
}

// apply calls the op with a value for each of the plan's arguments.
func (p *plan) apply(caller strided.Caller, values []any) []*dispatch.Handle {
	if p.function != nil {
		return p.function(values)
	}
	args, keywords := make([]any, 0, len(values)+1), dispatch.Keywords{}
	for i, a := range p.Args {
		if a.Name == "" {
			args = append(args, values[i])
		} else {
			keywords[a.Name] = values[i]
		}
	}
	if p.Gradients != nil {
		return strided.Gradients(p.Op, args, keywords, keywords["cotangent"], p.Gradients)
	}
	if p.inDefaultFloat {
		defer dispatch.FreeAll(p.convertToDefaultFloat(caller, args, keywords))
	}
	return caller.Call(p.Op, append(args, keywords)...)
}

// needsDefaultFloat reports whether the op has chosen Float32 by itself, where the script has another default.
func (p *plan) needsDefaultFloat(results []*dispatch.Handle) bool {
	if p.function != nil || ir.DType(p.DefaultFloat) == ir.Float32 || len(results) == 0 || results[0] == nil || results[0].Type("").DType != ir.Float32 {
		return false
	}
	isFloat := func(t tensorType) bool { return ir.DType(t.DType).Part().IsFloat() }
	namesDType := func(a argument) bool { return a.DType != 0 }
	return !slices.ContainsFunc(p.tensors(), isFloat) && !slices.ContainsFunc(p.Args, namesDType)
}

// convertToDefaultFloat asks the op for the default dtype, or if it takes none converts its operands. It returns the new handles.
func (p *plan) convertToDefaultFloat(caller strided.Caller, args []any, keywords dispatch.Keywords) (converted []*dispatch.Handle) {
	if ops.Named(p.Op).Index("dtype") >= len(args) {
		keywords["dtype"] = ir.DType(p.DefaultFloat)
		return nil
	}
	for i, arg := range args {
		if h, isTensor := arg.(*dispatch.Handle); isTensor && p.Op != "where.self" {
			converted = append(converted, caller.Call("to.dtype", h, ir.DType(p.DefaultFloat))[0])
			args[i] = converted[len(converted)-1]
		}
	}
	return converted
}

// describe returns the types that Python is to give some results.
func (p *plan) describe(handles []*dispatch.Handle) []*result {
	results := make([]*result, len(handles))
	for i, h := range handles {
		if h == nil {
			continue
		}
		t := h.Type("")
		checkAddressable(t)
		order := p.orderOf(i, t.Dims)
		results[i] = &result{tensorType: typeOf(strided.InOrder(t, order)), Bytes: t.Bytes(), order: order}
	}
	return results
}

// check fails unless some results have the types that Python has given them.
func (p *plan) check(handles []*dispatch.Handle) {
	agrees := func(h *dispatch.Handle, r *result) bool {
		return (h == nil) == (r == nil) && (h == nil || h.Type("").Equal(r.irType()))
	}
	if !slices.EqualFunc(handles, p.results, agrees) {
		dispatch.Fail(p.Op, "internal error in gotpu: its results differ in type from those of an earlier call with the same signature")
	}
}

// maxCallsBetweenWaits bounds how far Python runs past a call that has failed.
const maxCallsBetweenWaits = 2048

// replyTo numbers the storages that a call has made.
func (s *Server) replyTo(p *plan, made []*strided.Storage) callReply {
	answer := callReply{Results: make([]*result, len(made))}
	for i, r := range p.results {
		if r == nil {
			continue
		}
		answer.Results[i] = new(*r)
		if made[i] != nil {
			answer.Results[i].Storage = s.storages.add(made[i])
		}
		answer.Cost += s.storages.padded(r.irType())
	}
	// An op may need temporaries, for which its operands stand.
	for _, t := range p.tensors() {
		answer.Cost += s.storages.padded(t.irType())
	}
	answer.Cost = max(answer.Cost, s.storages.chip.Capacity/2/maxCallsBetweenWaits, 1)
	return answer
}

// allowance is half of the HBM that is free, and Python waits for the call that spends the last of it. So it
// waits more often as HBM fills, and is waiting when it runs out. In Debug mode it waits for every call.
func (s *Server) allowance() int64 {
	now := dispatch.StateNow(snapshot.Query{})
	s.storages.chip = now.Chip
	if now.Mode == "debug" {
		return 0
	}
	return (now.Chip.Capacity - max(now.LiveBytes, s.storages.paddedBytes)) / 2
}

// operands turns a call's words into arguments, and holds the handles among them.
type operands struct {
	storages *storages
	body     *words
	tensors  []operand
}

type operand struct {
	*argument
	address int64
	// place is where its handle goes among the arguments.
	place  *any
	handle *dispatch.Handle
}

// read returns a value for each argument. The places of tensors are filled in by resolve.
func (o *operands) read(args []argument) []any {
	values := make([]any, len(args))
	for i := range args {
		switch a := &args[i]; {
		case a.Tensor != nil:
			o.tensors = append(o.tensors, operand{argument: a, address: o.body.int(), place: &values[i]})
		case a.Host != nil:
			o.tensors = append(o.tensors, operand{argument: a, place: &values[i]})
		case a.Varies == "float":
			values[i] = o.body.float()
		case a.Varies == "bool":
			values[i] = o.body.int() != 0
		case a.Varies != "":
			values[i] = o.body.int()
		case a.List != nil:
			values[i] = o.read(a.List)
		default:
			values[i] = a.constant()
		}
	}
	return values
}

// resolve makes the handles. Those that are written come last, since a view can move its storage from under an earlier one.
func (o *operands) resolve() {
	for _, written := range []bool{false, true} {
		for i := range o.tensors {
			t := &o.tensors[i]
			switch {
			case t.Written != written:
				continue
			case t.Host != nil:
				data := o.body.bytes(t.Host.irType().Bytes())
				t.handle = dispatch.Write("transfer", t.Host.irType(), func(dst []byte) { copy(dst, data) })
			default:
				t.handle = o.storages.view(*t.Tensor, t.address)
			}
			*t.place = t.handle
		}
	}
}

// written reports whether a result is an operand that the op has changed.
func (o *operands) written(result *dispatch.Handle) bool {
	return slices.ContainsFunc(o.tensors, func(t operand) bool { return t.Written && t.handle.Peek() == result.Peek() })
}

func (o *operands) free() {
	for _, t := range o.tensors {
		t.handle.Free()
	}
	o.tensors = nil
}
