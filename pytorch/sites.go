package pytorch

// Python numbers each place that calls an op, and describes it once. A site has the lines of the
// script that were running, and the path of the module.

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/strided"
	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/internal/guard"
	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/internal/source"
	"github.com/gotpu/gotpu/internal/walk"
)

type site struct {
	stack               *source.Stack
	module, moduleTypes string
}

type siteRequest struct {
	Number int64 `json:"number"`
	// Lines has the outermost first.
	Lines []struct {
		File string `json:"file"`
		Line int    `json:"line"`
	} `json:"lines"`
	Module      string `json:"module"`
	ModuleTypes string `json:"module_types"`
}

type sourceRequest struct {
	File string `json:"file"`
	Text string `json:"text"`
}

func init() {
	handle("site", func(s *Server, r siteRequest) any {
		described := &site{module: r.Module, moduleTypes: r.ModuleTypes}
		for _, line := range r.Lines {
			described.stack = described.stack.Push(source.Pos{Unit: line.File, Line: line.Line})
		}
		s.sites[r.Number] = described
		return nil
	})
	handle("source", func(s *Server, r sourceRequest) any {
		s.host.setSource(r.File, secret.Hide(r.Text))
		return nil
	})
}

// callerAt makes a site's lines the current ones. In the backward pass, forward is the site of the op whose gradient is computed.
func (s *Server) callerAt(number, forward int64) strided.Caller {
	at := s.sites[number]
	if at == nil {
		at = new(site)
	}
	s.host.stack.Store(at.stack)
	if op := s.sites[forward]; op != nil {
		return strided.Caller{Module: op.module, ModuleTypes: op.moduleTypes, Forward: op.stack}
	}
	return strided.Caller{Module: at.module, ModuleTypes: at.moduleTypes}
}

// host implements dispatch.Host. Python's code has no Go state to watch, and starts no goroutines.
type host struct {
	stack atomic.Pointer[source.Stack]

	mu      sync.Mutex
	sources map[string]string
}

func (h *host) Stack() *source.Stack { return h.stack.Load() }

func (h *host) Here() source.Pos {
	if stack := h.Stack(); stack != nil {
		return stack.Pos
	}
	return source.Pos{}
}

func (h *host) SourceText(unit string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sources[unit]
}

func (h *host) setSource(unit, text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sources == nil {
		h.sources = map[string]string{}
	}
	h.sources[unit] = text
}

// allSources returns the files in order of their names, but with one of them last.
func (h *host) allSources(last string) (all []inspector.Source) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(h.sources)) {
		if name != last {
			all = append(all, inspector.Source{Name: name, Text: h.sources[name]})
		}
	}
	if text, known := h.sources[last]; known {
		all = append(all, inspector.Source{Name: last, Text: text})
	}
	return all
}

func (*host) Alone(f func())               { f() }
func (*host) Watch(_ *guard.Set, f func()) { f() }
func (*host) Host(f func())                { f() }
func (*host) Parts(any) map[walk.ID]string { return nil }
func (*host) Swallowed(*dispatch.Error)    {}
