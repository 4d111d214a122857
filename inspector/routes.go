package inspector

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/formats"
	"github.com/gotpu/gotpu/profiler/serving"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// exports are the files that the page offers. Their endings say what is in them.
var exports = []string{"trace.json", "profile.pprof", "capture.gotpu", "report.html"}

func (s *Server) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /{$}", s.index)
	routes.HandleFunc("GET /live", s.live)
	routes.HandleFunc("GET /export/{name}", s.export)
	routes.Handle("GET /", http.FileServerFS(page))
	for _, route := range questions {
		routes.Handle("GET /"+route, asJSON(func(r *http.Request) (any, error) { return s.answer(r.Context(), route, r.URL.Query()) }))
	}
	for pattern, handle := range map[string]func(Session, *http.Request) (any, error){
		"GET /tensor": lookAtTensor, "GET /pending": pending, "GET /cache": listCache, "POST /evict": evict, "POST /setting": choose,
		"GET /pin": showPin, "POST /pin": pinTensor, "POST /unpin": unpin, "GET /servers": listServers,
	} {
		routes.Handle(pattern, asJSON(func(r *http.Request) (any, error) {
			session, live := s.subject.(running)
			if !live {
				return nil, errors.New("this is a capture, and that needs a running session")
			}
			if r.Method == http.MethodPost {
				defer s.changes.Add(1)
			}
			return handle(session, r)
		}))
	}
	return routes
}

func asJSON(answer func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := answer(r)
		var text []byte
		if err == nil {
			text, err = json.Marshal(value)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		// The page may be at the far end of an SSH connection.
		if len(text) > 64<<10 && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			text = zipped(text)
		}
		_, _ = w.Write(text)
	}
}

// zippers saves a megabyte of tables for each of a report's thousands of answers.
var zippers = sync.Pool{New: func() any {
	z, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	return z
}}

func zipped(data []byte) []byte {
	var b bytes.Buffer
	z := zippers.Get().(*gzip.Writer)
	defer zippers.Put(z)
	z.Reset(&b)
	_, _ = z.Write(data)
	_ = z.Close()
	return b.Bytes()
}

func (s *Server) export(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if !slices.Contains(exports, name) {
		http.Error(w, "The exports are "+strings.Join(exports, ", ")+".", http.StatusNotFound)
		return
	}
	var file bytes.Buffer
	capture, err := s.capture(r.Context(), name)
	if err == nil {
		err = formats.Write(&file, name, capture, WriteReport)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment; filename="+name)
	_, _ = file.WriteTo(w)
}

func lookAtTensor(_ Session, r *http.Request) (any, error) {
	var look tensorinfo.Look
	if text := r.URL.Query().Get("look"); text != "" {
		if err := json.Unmarshal([]byte(text), &look); err != nil {
			return nil, fmt.Errorf("the look is not understood: %w", err)
		}
	}
	return tensorinfo.Read(r.Context(), r.URL.Query().Get("name"), look)
}

func pending(_ Session, r *http.Request) (any, error) {
	name := r.URL.Query().Get("name")
	p, waiting := profiler.PreviewTensor(name)
	if !waiting {
		return nil, fmt.Errorf("%.100s is not pending", name)
	}
	return pendingGraph(p)
}

// listServers costs far less than a whole state, so the page can ask for it more often.
func listServers(Session, *http.Request) (any, error) {
	return append([]serving.Server{}, serving.Now()...), nil
}

func listCache(Session, *http.Request) (any, error) {
	// A folder that cannot be read says so in the listing.
	request := command.Request{Action: command.List, Tiers: command.AllTiers()}
	listing, err := request.Run(dispatch.CacheAfterCompiles(), nil)
	if listing == nil {
		return nil, err
	}
	listed := map[string]int{}
	listing.Entries = slices.DeleteFunc(listing.Entries, func(e command.StoredEntry) bool {
		listed[e.Tier]++
		return e.Tier == "memory" || listed[e.Tier] > maxRows
	})
	return listing, nil
}

func evict(_ Session, r *http.Request) (any, error) {
	tier, err := command.ParseTier(r.URL.Query().Get("tier"), command.AllTiers())
	if err != nil {
		return nil, err
	}
	request := command.Request{Action: command.Remove, Tiers: []cache.Tier{tier}}
	if text := r.URL.Query().Get("key"); text != "all" {
		key, err := command.ParseKey(text)
		if err != nil {
			return nil, err
		}
		request.Keys = []string{key}
	}
	listing, err := request.Run(dispatch.CacheAfterCompiles(), nil)
	if err != nil {
		return nil, err
	}
	return map[string]int{"removed": len(listing.Entries)}, nil
}

func choose(session Session, r *http.Request) (any, error) {
	name := r.URL.Query().Get("name")
	if !slices.Contains(switchable, name) {
		return nil, fmt.Errorf("the page switches %s, and not %.40q", strings.Join(switchable, ", "), name)
	}
	if err := session.Choose(name, r.URL.Query().Get("value")); err != nil {
		return nil, err
	}
	return map[string]bool{"waiting": session.Chosen()[name] != ""}, nil
}
