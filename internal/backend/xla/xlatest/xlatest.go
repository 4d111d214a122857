// Package xlatest builds an imitation of libtpu around XLA's CPU plugin, for tests. It needs gcc, and
// the CPU plugin in GOTPU_PJRT_PLUGIN. testdata/imitation.c says what the imitation does.
package xlatest

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

//go:embed testdata/imitation.c
var source []byte

var cpuPlugin = os.Getenv("GOTPU_PJRT_PLUGIN")

var build = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "imitation")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	library := filepath.Join(dir, "imitation.so")
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-x", "c", "-o", library, "-")
	gcc.Stdin = bytes.NewReader(source)
	if output, err := gcc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("gcc: %w\n%s", err, output)
	}
	return os.ReadFile(library)
})

// A Pose says what the imitation claims to be. The zero one stays the CPU.
type Pose struct {
	// Kind is as "TPU v6 lite". Any that does not begin with TPU is a GPU's.
	Kind string
	// Width is how many chips lie in a row, if not all.
	Devices, Width int
	HBM            int64
	// Lacks has any of the words shardy, costs, profiler and restore.
	Lacks string
	// Wrong is "old=new", which is replaced in the text of each module.
	Wrong string
}

// An Imitation is a copy of the library, which nothing has loaded.
type Imitation struct {
	t   testing.TB
	dir string
}

// Imitate names a new imitation in GOTPU_PJRT_PLUGIN, until the test ends. It turns the cache's folders off.
func Imitate(t testing.TB, p Pose) Imitation {
	t.Helper()
	library, err := build()
	if err != nil {
		t.Fatal(err)
	}
	m := Imitation{t: t, dir: t.TempDir()}
	m.must(os.WriteFile(m.path("imitation.so"), library, 0o600))
	for name, value := range map[string]string{
		"GOTPU_PJRT_PLUGIN": m.path("imitation.so"), "GOTPU_CACHE_SHARED": "off", "GOTPU_CACHE_REMOTE": "off",
		"GOTPU_CACHE_SECRET": "for the tests alone",
		"IMITATE_AROUND":     cpuPlugin, "IMITATE_KIND": p.Kind, "IMITATE_LACKS": p.Lacks, "IMITATE_WRONG": p.Wrong,
		"IMITATE_DEVICES": strconv.Itoa(p.Devices), "IMITATE_WIDTH": strconv.Itoa(p.Width), "IMITATE_HBM": strconv.FormatInt(p.HBM, 10),
		"IMITATE_BUSY": m.path("busy"), "IMITATE_WAITING": m.path("waiting"), "IMITATE_LOG": m.path("log"),
		// An earlier test's plugin may have been given these.
		"TPU_SKIP_MDS_QUERY": "", "TPU_VISIBLE_CHIPS": "", "TPU_CHIPS_PER_PROCESS_BOUNDS": "", "TPU_PROCESS_BOUNDS": "",
	} {
		t.Setenv(name, value)
	}
	return m
}

func (m Imitation) path(name string) string { return filepath.Join(m.dir, name) }

func (m Imitation) must(err error) {
	if err != nil {
		m.t.Error(err)
	}
}

// Occupy has another process seem to hold chip 0, until release is called.
func (m Imitation) Occupy() (release func()) { return m.until("busy") }

// Block has the making of a client wait, as for other hosts, until release is called.
func (m Imitation) Block() (release func()) { return m.until("waiting") }

func (m Imitation) until(name string) (release func()) {
	m.must(os.WriteFile(m.path(name), nil, 0o600))
	return func() { m.must(os.Remove(m.path(name))) }
}

// Log returns the rest of each line that the imitation has begun with a word: load, client, topology, compile or upload.
func (m Imitation) Log(word string) (lines []string) {
	text, _ := os.ReadFile(m.path("log")) // which is missing until it is loaded
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, word); found {
			lines = append(lines, strings.TrimSpace(rest))
		}
	}
	return lines
}
