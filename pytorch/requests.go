package pytorch

// Every message but a call or a free is a request: a name and some JSON. This file has the table of
// requests, and those of torch.tpu. Any file may add one with handle, in its init function.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/dispatch/strided"
	"github.com/gotpu/gotpu/internal/ir"
)

// protocolVersion changes whenever an older Python package could not use this server. _connection.py has the same.
const protocolVersion = 1

var requests = map[string]func(s *Server, text []byte) any{}

// handle adds a request, whose JSON is decoded into an R. What f returns is sent as JSON, or as it is if
// it is a payload. To fail, f calls must or dispatch.Fail, or lets an op's panic pass.
func handle[R any](name string, f func(s *Server, r R) any) {
	if requests[name] != nil {
		panic("two requests are named " + name)
	}
	requests[name] = func(s *Server, text []byte) any {
		var r R
		must(json.Unmarshal(text, &r))
		return f(s, r)
	}
}

func (s *Server) request(body []byte) any {
	name, text, _ := bytes.Cut(body, []byte(" "))
	f := requests[string(name)]
	if f == nil {
		must(fmt.Errorf("there is no request %q", name))
	}
	return f(s, text)
}

func init() {
	handle("hello", (*Server).hello)
	handle("goodbye", func(s *Server, abandon bool) any {
		s.leaving = true
		if abandon {
			s.runtime.Interrupt()
		}
		return nil
	})
	handle("read", (*Server).read)
	handle("copy_storage", func(s *Server, r struct{ To, From int64 }) any {
		s.storages.at(r.To).CopyFrom(s.storages.at(r.From))
		return nil
	})
	handle("resize_storage", (*Server).resizeStorage)

	handle("set", func(s *Server, r struct{ Name, Value string }) any {
		must(s.runtime.Set(r.Name, r.Value))
		return nil
	})
	handle("get", func(s *Server, name string) any { return s.runtime.Get(name) })
	handle("synchronize", func(s *Server, site int64) any {
		s.callerAt(site, 0)
		dispatch.Synchronize()
		return nil
	})
	handle("end_step", func(s *Server, site int64) any {
		s.callerAt(site, 0)
		strided.LaunchAll("optimiser step") // so that every step makes the same graphs
		for _, f := range s.afterStep {
			f()
		}
		return nil
	})
	handle("memory", (*Server).memory)
	handle("reset_peak", (*Server).resetPeak)
	handle("empty_cache", func(*Server, struct{}) any {
		dispatch.ReleaseMemory()
		return nil
	})
}

type greeting struct {
	// Ops has the overloads of the op table. Autocast narrows the operands of some, and makes those of others f32.
	Ops     []string `json:"ops"`
	Narrow  []string `json:"narrow"`
	Float32 []string `json:"float32"`
}

func (s *Server) hello(version int) any {
	if version != protocolVersion {
		must(fmt.Errorf("the Python package gotpu speaks version %d of the protocol, and the gotpu command version %d; install both from one clone",
			version, protocolVersion))
	}
	s.greeted = true
	var g greeting
	for _, o := range ops.Overloads() {
		name, _, _ := strings.Cut(o.Schema, "(")
		g.Ops = append(g.Ops, name)
	}
	g.Narrow, g.Float32 = strided.AutocastPolicies()
	return g
}

type readRequest struct {
	tensor
	Site int64 `json:"site"`
}

// read returns a tensor's elements in row-major order.
func (s *Server) read(r readRequest) any {
	var data payload
	s.callerAt(r.Site, 0).Run(func() { data = s.storages.at(r.Address).Read("read", r.at(r.Address)) })
	return data
}

type resizeRequest struct {
	Address int64 `json:"address"`
	Bytes   int   `json:"bytes"`
}

// resizeStorage frees a storage's memory, or gives memory again to one that has none. Its address stays.
func (s *Server) resizeStorage(r resizeRequest) any {
	number := r.Address >> addressBits
	if r.Bytes == 0 {
		s.storages.put(number, slot{former: s.storages.at(r.Address).Layout().Type})
		return nil
	}
	t := s.storages.slots[number].former
	if t.Bytes() != int64(r.Bytes) {
		t = ir.Type{DType: ir.Uint8, Dims: []int{r.Bytes}}
	}
	zeros := dispatch.Call("resize_", "empty.memory_format", t.Dims, dispatch.Keywords{"dtype": t.DType})[0]
	s.storages.put(number, slot{storage: strided.Adopt(zeros, nil)})
	return nil
}

type memoryReply struct {
	Chip     string `json:"chip"`
	Capacity int64  `json:"capacity"`
	Live     int64  `json:"live"`
	Peak     int64  `json:"peak"`
}

// memory returns the figures of HBM, with all that Python holds computed.
func (s *Server) memory(struct{}) any {
	strided.LaunchAll("memory statistics")
	now := dispatch.StateAfterCompiles(snapshot.Query{Usage: true})
	figures := memoryReply{Chip: now.Chip.Name, Capacity: now.Chip.Capacity, Live: now.LiveBytes, Peak: now.LiveBytes}
	if now.Run != s.runBeforeReset {
		figures.Peak = max(now.Usage[0].PeakBytes, now.LiveBytes)
	}
	return figures
}

// resetPeak begins a new run, since each has a peak of its own.
func (s *Server) resetPeak(struct{}) any {
	dispatch.Synchronize()
	name, _, _ := s.watcher.Activity()
	s.runBeforeReset = dispatch.StateNow(snapshot.Query{}).Run
	s.beginRun(name)
	return nil
}
