package pytorch

// The dry backend has no values, yet a script reads some: its loss, a count of tokens, whether a mask is all ones. So
// gotpu fit also computes the small tensors, on an emulator. One that follows from the script's own data has its true
// value. A scalar that follows from a large tensor gets a stand-in, and what is computed from that is consistent with it:
// a loss is 1, and so it is finite.

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/strided"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/profiler"
)

const (
	// maxFollowed is the most elements of a tensor of integers or booleans that is computed. Of floats only scalars are.
	maxFollowed = 1 << 16
	maxStandIns = 100
)

// usuallyTrue has the ops whose boolean stands in as true. A script asks them to see that all is well.
var usuallyTrue = wordSet("all equal allclose")

type standIns struct {
	// known has the values of the small storages, under the server's numbers. doubted marks those that follow from a stand-in.
	known   storages
	doubted map[int64]bool
	reads   []profiler.StandIn
}

func isFollowed(t ir.Type) bool {
	count := ir.Count(t.Dims)
	return count == 1 && !t.DType.IsComplex() || count <= maxFollowed && !t.DType.Part().IsFloat()
}

// onEmulator runs f with the known storages in the place of the server's.
func (in *standIns) onEmulator(s *Server, f func()) error {
	defer s.sideRuntime(map[string]string{"backend": "emulated", "mode": "fuse", "capacity": boundless}).Bind()()
	in.known.chip = s.storages.chip
	s.storages, in.known = in.known, s.storages
	defer func() { s.storages, in.known = in.known, s.storages }()
	return try(func() { strided.Caller{}.Run(f) })
}

func (in *standIns) forget(numbers ...int64) {
	for _, number := range numbers {
		in.known.release(number)
		delete(in.doubted, number)
	}
}

func (in *standIns) doubt(addresses []int64) {
	if in.doubted == nil {
		in.doubted = map[int64]bool{}
	}
	for _, address := range addresses {
		in.doubted[address>>addressBits] = true
	}
}

// follow is given each call that the dry backend has made.
func (in *standIns) follow(s *Server, head callHead, answer any) {
	p, given := head.plan, operands{body: &words{rest: head.operands}}
	given.read(p.Args)
	computable, doubtful := !p.Seeded && (p.function == nil || p.Op == opUpload), false
	var written []int64
	for _, t := range given.tensors {
		if t.address == 0 {
			continue
		}
		computable = computable && in.known.computed(t.address) != nil
		doubtful = doubtful || in.doubted[t.address>>addressBits]
		if t.Written {
			written = append(written, t.address)
		}
	}
	var results []*result
	for _, r := range p.results {
		if r != nil && r.Bytes > 0 {
			results = append(results, r)
			computable = computable && isFollowed(r.irType())
		}
	}

	numbers := head.numbersOf(answer)
	step := graphStep{plan: p, operands: head.operands, numbers: numbers}
	if !computable || in.onEmulator(s, func() { s.replayCall(step, strided.Caller{}) }) != nil {
		doubtful = true
		for _, address := range written {
			in.forget(address >> addressBits)
		}
		for i, r := range results {
			in.makeUp(s, p.Op, r.irType(), numbers[i])
		}
	}
	if doubtful {
		for _, number := range numbers {
			written = append(written, number<<addressBits)
		}
		in.doubt(written)
	}
}

// makeUp gives an op's result its stand-in, if it is a scalar.
func (in *standIns) makeUp(s *Server, op string, t ir.Type, number int64) {
	if ir.Count(t.Dims) == 1 && isFollowed(t) {
		must(in.onEmulator(s, func() { s.storages.put(number, slot{storage: standInFor(op, t)}) }))
	}
}

// standInFor returns ones, or for most booleans false.
func standInFor(op string, t ir.Type) *strided.Storage {
	value := 1
	if name, _, _ := strings.Cut(op, "."); t.DType == ir.Bool && !usuallyTrue[name] {
		value = 0
	}
	return strided.Adopt(dispatch.Call("full", "full", t.Dims, value, dispatch.Keywords{"dtype": t.DType})[0], nil)
}

// read answers the request of that name. It launches what a real read would.
func (in *standIns) read(s *Server, r readRequest) (data payload) {
	s.callerAt(r.Site, 0).Run(func() { s.storages.at(r.Address).Launch("read") })
	t := r.irType()
	isKnown := in.known.computed(r.Address) != nil &&
		in.onEmulator(s, func() { data = s.storages.at(r.Address).Read("read", r.at(r.Address)) }) == nil
	if isKnown && !in.doubted[r.Address>>addressBits] {
		return data
	}
	var first float64
	must(in.onEmulator(s, func() {
		scalar := ir.Type{DType: t.DType, Dims: []int{}}
		if !isKnown {
			made := standInFor("", scalar)
			defer made.Free()
			data = bytes.Repeat(made.Read("read", made.Layout()), ir.Count(t.Dims))
		}
		first = numberIn(scalar, data)
	}))
	in.note(s, t, first)
	return data
}

// numberIn returns the first element of some bytes.
func numberIn(scalar ir.Type, data []byte) float64 {
	h := dispatch.Write("read", scalar, func(dst []byte) { copy(dst, data) })
	defer h.Free()
	wide := strided.Adopt(dispatch.Call("read", "to.dtype", h, ir.Float64)[0], nil)
	defer wide.Free()
	return math.Float64frombits(binary.LittleEndian.Uint64(wide.Read("read", wide.Layout())))
}

func (in *standIns) note(s *Server, t ir.Type, first float64) {
	read := profiler.StandIn{At: s.host.Here().String(), Shape: t.String(), Value: fmt.Sprintf("%.6g", first)}
	if t.DType == ir.Bool {
		read.Value = fmt.Sprint(first != 0)
	}
	for line := s.host.Stack(); line != nil && line.Caller != nil; line = line.Caller {
		read.From = line.Caller.String()
	}
	i := slices.IndexFunc(in.reads, func(other profiler.StandIn) bool {
		return other.At == read.At && other.From == read.From && other.Shape == read.Shape
	})
	if i < 0 && len(in.reads) < maxStandIns {
		i, in.reads = len(in.reads), append(in.reads, read)
	}
	if i >= 0 {
		in.reads[i].Count++
	}
}

// blame ends the error of a script that has failed.
func (in *standIns) blame() string {
	if len(in.reads) == 0 {
		return ""
	}
	last := in.reads[len(in.reads)-1]
	return fmt.Sprintf("; a stand-in value may be the cause, such as the %s that %s has read", last.Value, last.At)
}
