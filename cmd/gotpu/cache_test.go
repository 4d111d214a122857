package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/profiler"
)

// TestMain lets the test binary stand in for gotpu.
func TestMain(m *testing.M) {
	if os.Getenv("GOTPU_TEST_MAIN") != "" {
		main()
	}
	os.Exit(m.Run())
}

const program = `w := tensor.Ones(4, 4).RequireGrad()
w.MatMul(w).Tanh().Sum().Backward()
tpu.Synchronize()
`

// A user has new cache folders, and a working directory with some files in it.
type user struct {
	*testing.T
	shared, remote string
}

func newUser(t *testing.T) user {
	u := user{t, t.TempDir(), t.TempDir()}
	binary, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("GOTPU_TEST_MAIN", binary)
	t.Setenv("GOTPU_CACHE_SHARED", u.shared)
	t.Setenv("GOTPU_CACHE_REMOTE", u.remote)
	t.Chdir(t.TempDir())
	u.write("train.go", program+`fmt.Println("trained")`)
	u.write("report.go", program+"%cache --json")
	u.write("read.go", program+"fmt.Println(w.Sum().Item())")
	return u
}

func (u user) write(path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		u.Fatal(err)
	}
}

func (u user) gotpu(line string, status int) (stdout, stderr string) {
	u.Helper()
	var out, errs strings.Builder
	cmd := exec.CommandContext(u.Context(), os.Getenv("GOTPU_TEST_MAIN"), strings.Fields(line)...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		u.Errorf("gotpu %s: %v, want status %d\n%s", line, err, status, &errs)
	}
	return out.String(), errs.String()
}

func report[T any](u user, line string, status int) (r T) {
	u.Helper()
	out, _ := u.gotpu(line, status)
	if err := json.Unmarshal([]byte(out), &r); err != nil {
		u.Errorf("gotpu %s: %v in %q", line, err, out)
	}
	return r
}

func TestLaterProcessesCompileNothing(t *testing.T) {
	u := newUser(t)
	var runs [8]profiler.Cache
	var wg sync.WaitGroup
	for i := range runs {
		wg.Go(func() { runs[i] = report[profiler.Cache](u, "run report.go", 0) })
	}
	wg.Wait()
	keys, compiles := len(runs[0].Entries), 0
	for _, r := range runs {
		compiles += r.Compiles
	}
	if compiles != keys || keys == 0 {
		t.Errorf("eight processes compiled %d keys %d times", keys, compiles)
	}
	if r := report[profiler.Cache](u, "run report.go", 0); r.Compiles != 0 || r.Hits.Shared != keys {
		t.Errorf("%d compiles, %+v", r.Compiles, r.Hits)
	}
	os.RemoveAll(u.shared)
	if r := report[profiler.Cache](u, "run report.go", 0); r.Compiles != 0 || r.Hits.Remote != keys {
		t.Errorf("with the shared tier wiped: %d compiles, %+v", r.Compiles, r.Hits)
	}
	listed := report[command.Listing](u, "cache --json --tier remote", 0).Entries
	for _, e := range listed {
		if e.Hits != 1 || e.SavedSeconds != e.CompileSeconds || !strings.HasPrefix(e.MadeAt, "report.go:") || e.Parts.Dims == "" || len(listed) != keys {
			t.Errorf("one of %d is %+v", len(listed), e)
		}
	}
}

func TestWarmLeavesNothingToCompile(t *testing.T) {
	for _, c := range []struct{ mode, backend string }{{"strict", "emulated"}, {"strict", "dry"}, {"fuse", "dry"}} {
		u := newUser(t)
		w := report[command.Warmed](u, fmt.Sprintf("cache warm --json --mode %s --backend %s train.go", c.mode, c.backend), 0)
		os.RemoveAll(u.shared)
		if r := report[profiler.Cache](u, "run report.go --mode "+c.mode, 0); r.Compiles != 0 || r.Hits.Remote != w.Compiles || w.Tiers[0].Entries != w.Executables {
			t.Errorf("%v: after %+v, %d compiles and %+v", c, w, r.Compiles, r.Hits)
		}
	}
}

func TestWarmFailsIfALaterRunWouldCompile(t *testing.T) {
	u := newUser(t)
	if _, errs := u.gotpu("cache warm --backend dry read.go", 1); !strings.Contains(errs, "read.go did not finish") {
		t.Error(errs)
	}
	t.Setenv("GOTPU_CACHE_REMOTE", "train.go")
	if _, errs := u.gotpu("cache warm read.go", 1); !strings.Contains(errs, "the remote tier holds only 0 of") {
		t.Error(errs)
	}
	t.Setenv("GOTPU_CACHE_REMOTE", "off")
	t.Setenv("GOTPU_CACHE_SHARED", "off")
	u.gotpu("cache warm read.go", 1)
}

func TestAHostileEntryIsFoundShownInertlyAndPruned(t *testing.T) {
	u := newUser(t)
	u.gotpu("run train.go", 0)
	all := report[command.Listing](u, "cache list --json", 0).Entries
	e := all[0]
	body := `{"Summary":"\u001b[2J\u009b","MadeAt":"\u001b]0;title\u0007"}` + "\n" + `{"Params":-1}`
	u.write(e.Path, fmt.Sprintf("gotpu cache entry 1\n%x\n%s", sha256.Sum256([]byte(e.Key+body)), body))
	for _, line := range []string{"cache", "cache --json", "cache show " + e.Key[:8]} {
		if out, _ := u.gotpu(line, 0); strings.ContainsAny(out, "\x1b\u009b\a") || !strings.Contains(out, "[2J") {
			t.Errorf("gotpu %s: %q", line, out)
		}
	}
	if r := report[command.Listing](u, "cache verify --json", 1); len(r.Entries) != 1 || !strings.Contains(r.Entries[0].Problem, "not valid") {
		t.Errorf("%+v", r)
	}
	if r := report[command.Listing](u, "cache prune --json", 0); len(r.Entries) != 1 || r.Entries[0].Path != e.Path {
		t.Errorf("%+v", r)
	}
	u.gotpu("cache verify", 0)
	if r := report[command.Listing](u, "cache remove --json "+all[1].Key[:10], 0); len(r.Entries) != 2 {
		t.Errorf("%+v", r)
	}
	if r := report[command.Listing](u, "cache prune --max-size 8KiB --older-than 30d --json", 0); r.Tiers[0].Entries != 2 || r.Tiers[1].Bytes != 8<<10 {
		t.Errorf("%+v", r.Tiers)
	}
	u.gotpu("cache remove --all", 0)
	if left, _ := filepath.Glob(filepath.Join(u.remote, "*", "[0-9a-f]*")); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestMistakesInCacheCommands(t *testing.T) {
	u := newUser(t)
	for line, want := range map[string]string{
		"wram":                  "did you mean warm?",
		"show":                  "the form is show KEY",
		"remove":                "the form is remove KEY",
		"remove --all ab":       "the form is remove KEY",
		"remove ../x":           "not a key",
		"list --max-size 1MiB":  "--max-size goes with gotpu cache prune",
		"prune --older-than -1": "not an age",
		"--tier memory":         "the tiers are",
		"warm":                  "the form is gotpu cache warm",
	} {
		if _, errs := u.gotpu("cache "+line, 2); !strings.Contains(errs, want) || !strings.Contains(errs, "\nRun gotpu cache ") {
			t.Errorf("gotpu cache %s: %s", line, errs)
		}
	}
	u.gotpu("cache show abc", 1)
	u.gotpu("cache warm missing.go", 1)
}
