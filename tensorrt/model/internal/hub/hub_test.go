package hub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gotpu/gotpu/internal/display"
)

var (
	first, second = strings.Repeat("a", 40), strings.Repeat("b", 40)
	weights       = bytes.Repeat([]byte("0123456789abcdef"), progressFrom/16)
)

// A mock answers as the Hub does: a small file after a redirect to itself, and a large one from a store.
type mock struct {
	hub, store *httptest.Server
	cache      string

	sync.Mutex
	refs  map[string]string
	files map[string][]byte // by "COMMIT/NAME"
	// log has each request's server, method, last name, range and token.
	log []string
	// meddle, if it is set, may answer a request in their place.
	meddle func(w http.ResponseWriter, r *http.Request) bool
}

func newMock(t *testing.T) *mock {
	m := &mock{refs: map[string]string{"main": first, "refs/pr/1": second}, files: map[string][]byte{
		first + "/config.json": []byte("old"), first + "/big": weights, second + "/config.json": []byte("new"), second + "/big": weights,
	}}
	m.hub, m.store = m.serve(t, "hub", m.resolve), m.serve(t, "store", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(weights))
	})
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", m.hub.URL)
	t.Setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
	m.cache, pause = filepath.Join(home, "hub", "models--some--model"), time.Millisecond
	return m
}

func (m *mock) serve(t *testing.T, name string, answer http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.Lock()
		m.log = append(m.log, strings.Join(strings.Fields(fmt.Sprintln(name, r.Method, filepath.Base(r.URL.Path), r.Header.Get("Range"), r.Header.Get("Authorization"))), " "))
		meddle := m.meddle
		m.Unlock()
		if meddle == nil || !meddle(w, r) {
			answer(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server
}

func (m *mock) resolve(w http.ResponseWriter, r *http.Request) {
	m.Lock()
	defer m.Unlock()
	refuse := func(status int, code string) {
		w.Header().Set("X-Error-Code", code)
		w.WriteHeader(status)
	}
	path, again := strings.CutPrefix(r.URL.Path, "/again")
	rest, known := strings.CutPrefix(path, "/some/model/resolve/")
	if !known {
		refuse(http.StatusUnauthorized, map[bool]string{true: "GatedRepo", false: "RepoNotFound"}[strings.Contains(path, "gated")])
		return
	}
	slash := strings.LastIndex(rest, "/")
	commit := rest[:slash]
	if !commitHash.MatchString(commit) {
		commit = m.refs[commit]
		if commit == "" {
			refuse(http.StatusNotFound, "RevisionNotFound")
			return
		}
	}
	w.Header().Set("X-Repo-Commit", commit)
	switch body := m.files[commit+rest[slash:]]; {
	case body == nil:
		refuse(http.StatusNotFound, "EntryNotFound")
	case len(body) >= progressFrom:
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(body)))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(body)))
		http.Redirect(w, r, m.store.URL+"/blob?signature=secret", http.StatusFound)
	case !again:
		http.Redirect(w, r, "/again"+r.URL.EscapedPath(), http.StatusTemporaryRedirect)
	default:
		w.Header().Set("ETag", fmt.Sprintf(`W/"%x"`, body))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	}
}

// requests returns those since it was last called that contain a text.
func (m *mock) requests(containing string) []string {
	m.Lock()
	defer m.Unlock()
	log := slices.DeleteFunc(m.log, func(line string) bool { return !strings.Contains(line, containing) })
	m.log = nil
	return log
}

// meddleWith has f answer the requests of a method, for a path that contains a text.
func (m *mock) meddleWith(method, path string, f http.HandlerFunc) {
	m.Lock()
	defer m.Unlock()
	m.meddle = func(w http.ResponseWriter, r *http.Request) bool {
		if f == nil || r.Method != method || !strings.Contains(r.URL.Path, path) {
			return false
		}
		f(w, r)
		return true
	}
}

func read(ctx context.Context, source, name string) ([]byte, error) {
	s, err := Open(source)
	if err != nil {
		return nil, err
	}
	path, err := s.File(ctx, name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func wantFile(t *testing.T, source, name string, want []byte) {
	t.Helper()
	if got, err := read(t.Context(), source, name); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s of %s: got %.20q of %d bytes, %v", name, source, got, len(got), err)
	}
}

func wantError(t *testing.T, source, name, part string) {
	t.Helper()
	_, err := read(t.Context(), source, name)
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "secret") {
		t.Errorf("%s of %s: got %v, want an error with %q", name, source, err, part)
	}
}

func wantLog(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the requests were %q, want %q", got, want)
	}
}

func TestRevisionsShareBlobsAndASourceKeepsToOneCommit(t *testing.T) {
	m := newMock(t)
	s, _ := Open("some/model")
	if _, err := s.File(t.Context(), "big"); err != nil {
		t.Fatal(err)
	}
	m.Lock()
	m.refs["main"] = second
	m.Unlock()
	if path, err := s.File(t.Context(), "config.json"); err != nil || path != filepath.Join(m.cache, "snapshots", first, "config.json") {
		t.Errorf("after the branch moved: %s, %v", path, err)
	}
	for _, source := range []string{"some/model", "some/model@refs/pr/1", "some/model@" + second} {
		wantFile(t, source, "config.json", []byte("new"))
		wantFile(t, source, "big", weights)
	}
	wantLog(t, m.requests("store"), "store GET blob")
	wantFile(t, "some/model@"+first, "config.json", []byte("old"))
	wantLog(t, m.requests(""))
}

func TestOfflineOrOutOfReachTheCacheAnswers(t *testing.T) {
	m := newMock(t)
	wantFile(t, "some/model", "config.json", []byte("old"))
	wantError(t, "some/model", "other", "some/model has no other")
	m.requests("")
	for _, cause := range []string{"HF_HUB_OFFLINE is set", "cannot be reached"} {
		t.Setenv("HF_HUB_OFFLINE", "yes")
		if cause == "cannot be reached" {
			t.Setenv("HF_HUB_OFFLINE", "0")
			m.hub.Close()
		}
		wantFile(t, "some/model", "config.json", []byte("old"))
		wantError(t, "some/model", "other", "some/model has no other")
		wantError(t, "some/model", "big", cause)
		if _, err := read(t.Context(), "some/model", "big"); errors.Is(err, fs.ErrNotExist) != (cause == "HF_HUB_OFFLINE is set") {
			t.Errorf("only offline is a file that is not cached a missing one: %v", err)
		}
	}
	wantLog(t, m.requests(""))
}

func TestTheTokenGoesToTheEndpointAlone(t *testing.T) {
	m := newMock(t)
	if err := os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("\ufeffsaved\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantFile(t, "some/model", "big", weights)
	wantLog(t, m.requests(""), "hub HEAD big Bearer saved", "hub GET big Bearer saved", "store GET blob")
	t.Setenv("HF_TOKEN", "given")
	wantFile(t, "some/model", "big", weights)
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true")
	wantFile(t, "some/model", "big", weights)
	wantLog(t, m.requests(""), "hub HEAD big Bearer given", "hub HEAD big")
}

func TestADownloadGoesOnFromWhereItBroke(t *testing.T) {
	m := newMock(t)
	m.meddleWith(http.MethodGet, "blob", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") != "" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(weights)))
		_, _ = w.Write(weights[:1024])
	})
	wantError(t, "some/model", "big", "503 Service Unavailable; 1.0 KiB are kept")
	m.requests("")
	m.meddleWith("", "", nil)
	t.Setenv("HF_HUB_DISABLE_PROGRESS_BARS", "")
	var shown string
	display.SetSink(func(_ string, b display.Bundle, _ bool) { shown = b[display.Text] })
	defer display.SetSink(nil)
	wantFile(t, "some/model", "big", weights)
	wantLog(t, m.requests("store"), "store GET blob bytes=1024-")
	if !strings.HasPrefix(shown, "big 100% ") || !strings.Contains(shown, "4.0 MiB of 4.0 MiB") {
		t.Errorf("the progress was %q", shown)
	}
}

func TestWhatAnEarlierRunLeftIsNotTrusted(t *testing.T) {
	for name, left := range map[string][]byte{"damaged": []byte("wrong"), "too long": append(weights, 0), "whole": weights, "no resuming": weights[:9]} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t)
			blobs := filepath.Join(m.cache, "blobs")
			if err := errors.Join(os.MkdirAll(blobs, 0o777), os.WriteFile(fmt.Sprintf("%s/%x.incomplete", blobs, sha256.Sum256(weights)), left, 0o666)); err != nil {
				t.Fatal(err)
			}
			if name == "no resuming" {
				m.meddleWith(http.MethodGet, "blob", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(weights) })
			}
			wantFile(t, "some/model", "big", weights)
		})
	}
}

func TestAServerThatErrsLeavesNothingInTheCache(t *testing.T) {
	header := func(commit, etag string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Repo-Commit", commit)
			w.Header().Set("ETag", etag)
		}
	}
	for _, c := range []struct {
		want, method string
		answer       http.HandlerFunc
	}{
		{"came damaged", http.MethodGet, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(bytes.ToUpper(weights)) }},
		{"sends more than the 4.0 MiB", http.MethodGet, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(append(weights, 0)) }},
		{"HF_HUB_DOWNLOAD_TIMEOUT", http.MethodGet, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
		{"redirects too often", http.MethodGet, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/big?secret", http.StatusFound) }},
		{`the ETag "../../up"`, http.MethodHead, header(first, "../../up")},
		{`the commit "../up"`, http.MethodHead, header("../up", "abc")},
	} {
		t.Run(c.want, func(t *testing.T) {
			m := newMock(t)
			if strings.HasPrefix(c.want, "HF_") {
				t.Setenv(c.want, "0.02")
			}
			m.meddleWith(c.method, "big", c.answer)
			wantError(t, "some/model", "big", c.want)
			t.Setenv("HF_HUB_OFFLINE", "1")
			wantError(t, "some/model", "big", "not in the cache")
		})
	}
}

func TestCancellingStopsADownload(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	newMock(t).meddleWith(http.MethodGet, "blob", func(_ http.ResponseWriter, r *http.Request) { cancel(); <-r.Context().Done() })
	if _, err := read(ctx, "some/model", "big"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestConcurrentReadersDownloadOnceWithOrWithoutLinks(t *testing.T) {
	for _, noLinks := range []string{"0", "1"} {
		m := newMock(t)
		t.Setenv("HF_HUB_DISABLE_SYMLINKS", noLinks)
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() { wantFile(t, "some/model", "big", weights) })
		}
		all.Wait()
		wantLog(t, m.requests("store"), "store GET blob")
		if info, err := os.Lstat(filepath.Join(m.cache, "snapshots", first, "big")); err != nil || noLinks == "1" && !info.Mode().IsRegular() {
			t.Errorf("the snapshot has %v, %v", info, err)
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	m := newMock(t)
	wantError(t, "some/gated", "big", "is gated")
	wantError(t, "some/typo", "big", "no folder or model some/typo")
	wantError(t, "some/model@v9", "big", `no revision "v9"`)
	m.requests("")
	for _, source := range []string{"", "./nowhere", "a/b/c", "a--b", "../up", "missing/config.json"} {
		wantError(t, source, "big", "does not exist")
	}
	for _, path := range []string{"", "../up", "/etc", `a\..\b`, "a/../../b", "C:x"} {
		wantError(t, "some/model@"+path, "big", "not a branch")
		wantError(t, "some/model", path, "outside its folder")
		wantError(t, t.TempDir(), path, "outside its folder")
	}
	t.Setenv("HF_ENDPOINT", "me:secret@mirror")
	wantError(t, "some/model", "big", "HF_ENDPOINT must be")
	wantLog(t, m.requests(""))
}
