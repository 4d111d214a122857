package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gotpu/gotpu/internal/display"
)

// failFirst has the first few requests of a method, for a path that contains a text, answered by fail.
func (m *mock) failFirst(count int32, method, path string, fail http.HandlerFunc) {
	var seen atomic.Int32
	m.Lock()
	defer m.Unlock()
	m.meddle = func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != method || !strings.Contains(r.URL.Path, path) || seen.Add(1) > count {
			return false
		}
		fail(w, r)
		return true
	}
}

func answer(status int, retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func TestPassingFailuresAreRetried(t *testing.T) {
	failures := []http.HandlerFunc{hangUp}
	for _, status := range []int{408, 429, 500, 502, 503, 504} {
		failures = append(failures, answer(status, ""))
	}
	for _, fail := range failures {
		for _, method := range []string{http.MethodHead, http.MethodGet} {
			m := newMock(t)
			m.failFirst(tries-1, method, "config.json", fail)
			wantFile(t, "some/model", "config.json", []byte("old"))
		}
	}
}

func TestOneFailureDoesNotServeAnOutdatedCommit(t *testing.T) {
	m := newMock(t)
	wantFile(t, "some/model", "config.json", []byte("old"))
	m.Lock()
	m.refs["main"] = second
	m.Unlock()
	m.failFirst(1, http.MethodHead, "config.json", answer(503, "3600"))
	wantFile(t, "some/model", "config.json", []byte("old"))
	m.failFirst(1, http.MethodHead, "config.json", answer(503, ""))
	wantFile(t, "some/model", "config.json", []byte("new"))
}

func TestADownloadThatAdvancesNeverRunsOutOfTries(t *testing.T) {
	m := newMock(t)
	var sent atomic.Int32
	m.failFirst(3*tries, http.MethodGet, "blob", func(w http.ResponseWriter, _ *http.Request) {
		at := sent.Add(1) - 1
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", at, len(weights)-1, len(weights)))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(weights[at : at+1])
	})
	wantFile(t, "some/model", "big", weights)
}

func TestTheWaitIsWhatTheServerAsksFor(t *testing.T) {
	for _, method := range []string{http.MethodHead, http.MethodGet} {
		m := newMock(t)
		t.Setenv("HF_HUB_DISABLE_PROGRESS_BARS", "")
		ctx, cancel := context.WithCancel(t.Context())
		var shown string
		display.SetSink(func(_ string, b display.Bundle, _ bool) {
			shown = b[display.Text]
			cancel()
		})
		m.meddleWith(method, "config.json", answer(429, "90"))
		_, err := read(ctx, "some/model", "config.json")
		display.SetSink(nil)
		if !errors.Is(err, context.Canceled) || !strings.HasSuffix(shown, "trying again in 1m30s") {
			t.Errorf("%s: got %v after %q", method, err, shown)
		}
		m.meddleWith(method, "config.json", answer(429, "7200"))
		wantError(t, "some/model", "config.json", "429 Too Many Requests, and asks for a wait of 2h0m0s")
	}
	for want, header := range map[time.Duration]http.Header{
		time.Minute:      {"Retry-After": {"Sun, 06 Nov 1994 08:50:37 GMT"}, "Date": {"Sun, 06 Nov 1994 08:49:37 GMT"}},
		55 * time.Second: {"Ratelimit": {`"resolvers";r=0;t=55`}},
		0:                {"Retry-After": {"-3"}},
	} {
		if got := askedWait(header); got != want {
			t.Errorf("%v asks for %v, want %v", header, got, want)
		}
	}
}

func TestAFailureIsNeverAMissingFile(t *testing.T) {
	for _, c := range []struct {
		method string
		fail   http.HandlerFunc
	}{
		{method: http.MethodHead, fail: hangUp},
		{method: http.MethodHead, fail: answer(503, "")},
		{method: http.MethodHead, fail: answer(403, "")},
		{method: http.MethodGet, fail: answer(404, "")},
	} {
		m := newMock(t)
		wantFile(t, "some/model", "config.json", []byte("old"))
		m.meddleWith(c.method, "big", c.fail)
		if _, err := read(t.Context(), "some/model", "big"); err == nil || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %v", c.method, err)
		}
		m.meddleWith("", "", nil)
		wantFile(t, "some/model", "big", weights)
	}
	folder := t.TempDir()
	if err := os.Symlink("gone", filepath.Join(folder, "config.json")); err != nil {
		t.Fatal(err)
	}
	wantError(t, folder, "config.json", "is a link to gone")
}
