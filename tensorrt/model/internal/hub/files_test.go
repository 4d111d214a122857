package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gotpu/gotpu/internal/display"
)

func openModel(t *testing.T) *Source {
	t.Helper()
	s, err := Open("some/model")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func addShards(m *mock, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("shard", i))
		m.files[first+"/"+names[i]] = []byte(names[i])
	}
	return names
}

// beforeDownload runs f before the mock answers a request for a small file's bytes. If f returns true, it has answered.
func (m *mock) beforeDownload(f func(w http.ResponseWriter, r *http.Request) bool) {
	m.Lock()
	defer m.Unlock()
	m.meddle = func(w http.ResponseWriter, r *http.Request) bool {
		return r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/again") && f(w, r)
	}
}

func TestFilesComeSeveralAtOnceAndFromOneCommit(t *testing.T) {
	m := newMock(t)
	names := addShards(m, 3*parallel)
	var begun atomic.Int32
	allBegun := make(chan struct{})
	m.beforeDownload(func(_ http.ResponseWriter, r *http.Request) bool {
		if begun.Add(1) == parallel {
			m.Lock()
			m.refs["main"] = second
			m.Unlock()
			close(allBegun)
		}
		select {
		case <-allBegun:
			return false
		case <-r.Context().Done():
			return true
		}
	})
	names = append(names, names[0])
	paths, err := openModel(t).Files(t.Context(), names...)
	if err != nil {
		t.Fatal(err)
	}
	for i, path := range paths {
		if text, _ := os.ReadFile(path); string(text) != names[i] || !strings.Contains(path, first) {
			t.Errorf("%s is at %s, and holds %q", names[i], path, text)
		}
	}
	if begun.Load() != 3*parallel {
		t.Errorf("%d files took %d downloads", 3*parallel, begun.Load())
	}
}

func TestAWrongNameCostsNoDownload(t *testing.T) {
	m := newMock(t)
	_, err := openModel(t).Files(t.Context(), "big", "config.json", "misspelt")
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "has no misspelt") {
		t.Errorf("the error is %v", err)
	}
	wantLog(t, m.requests("GET"))
}

func TestAFailureOrAnInterruptStopsEveryDownload(t *testing.T) {
	for cause, want := range map[string]string{"failure": "downloading shard1 of some/model", "interrupt": "context canceled"} {
		t.Run(cause, func(t *testing.T) {
			m := newMock(t)
			t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "3600")
			names := addShards(m, 3)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			m.beforeDownload(func(w http.ResponseWriter, r *http.Request) bool {
				switch {
				case !strings.HasSuffix(r.URL.Path, "shard1"):
				case cause == "failure":
					w.WriteHeader(http.StatusGone)
					return true
				default:
					cancel()
				}
				<-r.Context().Done()
				return true
			})
			if _, err := openModel(t).Files(ctx, names...); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("the error is %v", err)
			}
			m.meddleWith("", "", nil)
			if _, err := openModel(t).Files(t.Context(), names...); err != nil {
				t.Errorf("the next try fails: %v", err)
			}
		})
	}
}

func TestFilesShareOneProgressBar(t *testing.T) {
	m := newMock(t)
	m.files[first+"/copy"] = bytes.Clone(weights)
	t.Setenv("HF_HUB_DISABLE_PROGRESS_BARS", "")
	var mu sync.Mutex
	bars := map[string]string{}
	display.SetSink(func(id string, b display.Bundle, _ bool) {
		mu.Lock()
		defer mu.Unlock()
		bars[id] = b[display.Text]
	})
	defer display.SetSink(nil)
	if _, err := openModel(t).Files(t.Context(), "big", "copy", "config.json"); err != nil {
		t.Fatal(err)
	}
	if shown := fmt.Sprint(bars); len(bars) != 1 || !strings.Contains(shown, "3 of 3 files 100% ") || !strings.Contains(shown, "8.0 MiB of 8.0 MiB") {
		t.Errorf("the progress was %s", shown)
	}
	wantLog(t, m.requests("store"), "store GET blob")
}

func TestSpareFilesMayBeAbsentAndAreNotWaitedFor(t *testing.T) {
	m := newMock(t)
	s := openModel(t)
	if paths, err := s.SpareFiles(t.Context(), "none", "config.json"); err != nil || paths[0] != "" || paths[1] == "" {
		t.Errorf("got %q and %v", paths, err)
	}
	m.meddleWith(http.MethodHead, "other", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	http.DefaultClient.CloseIdleConnections() // or net/http itself would try again
	if _, err := s.SpareFiles(t.Context(), "other"); err == nil || IsAbsent(err) {
		t.Errorf("the error is %v", err)
	}
	wantLog(t, m.requests("other"), "hub HEAD other")
}
