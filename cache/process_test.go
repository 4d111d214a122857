//go:build unix

package cache

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestMain lets the test binary be the other process.
func TestMain(m *testing.M) {
	role := os.Getenv("CACHE_TEST_ROLE")
	if role == "" {
		os.Exit(m.Run())
	}
	c := unhurried(os.Getenv("GOTPU_CACHE_SHARED"), os.Getenv("GOTPU_CACHE_REMOTE"))
	src := &busy{}
	stay := func() {
		fmt.Println("stuck")
		_, _ = os.Stdin.Read(make([]byte, 1)) // until the test kills it
	}
	switch role {
	case "racer":
		src.work = func() { sha256.Sum256(make([]byte, 4<<20)) } // long enough for the others to want the key
		fmt.Println("ready")
		_, _ = os.Stdin.Read(make([]byte, 1))
	case "holder":
		src.work = stay
	case "writer":
		src.work = func() {}
		failing(c.folders[0], func(path string, _ int) error {
			if strings.Contains(path, temporaryPrefix) {
				_ = os.WriteFile(path, []byte(header), 0o600)
				stay()
			}
			return nil
		})
	}
	for n := range 20 {
		if _, err := c.Get(numbered(n), src); err != nil {
			panic(err)
		}
	}
	fmt.Println(src.compiles.Load())
}

type busy struct {
	counting
	work func()
}

func (b *busy) Compile() ([]byte, Meta, error) {
	b.work()
	return b.counting.Compile()
}

// spawn returns once the process has said its first line. A racer goes on when
// the returned function is called.
func spawn(t *testing.T, role, shared, remote string) (*exec.Cmd, func(), *bufio.Scanner) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), "CACHE_TEST_ROLE="+role, "GOTPU_CACHE_SHARED="+shared, "GOTPU_CACHE_REMOTE="+remote)
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	if err := errors.Join(err1, err2, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	lines := bufio.NewScanner(out)
	if !lines.Scan() {
		t.Fatal("the process said nothing")
	}
	return cmd, func() { in.Close() }, lines
}

func TestEightProcessesCompileEachKeyOnce(t *testing.T) {
	for _, folders := range [][2]string{{t.TempDir(), t.TempDir()}, {"", t.TempDir()}} {
		var starts []func()
		var outputs []*bufio.Scanner
		for range 8 {
			_, start, lines := spawn(t, "racer", folders[0], folders[1])
			starts, outputs = append(starts, start), append(outputs, lines)
		}
		for _, start := range starts {
			start()
		}
		total := 0
		for _, lines := range outputs {
			lines.Scan()
			n, err := strconv.Atoi(lines.Text())
			total += n
			if err != nil {
				t.Fatal(err)
			}
		}
		if total != 20 {
			t.Errorf("with folders %q, 20 keys took %d compiles", folders, total)
		}
	}
}

func TestAStoppedLockHolderIsWaitedForOnce(t *testing.T) {
	root := t.TempDir()
	holder, _, _ := spawn(t, "holder", root, "")
	if err := holder.Process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	var behind []int
	for n := 0; len(behind) < 20; n++ {
		if numbered(n).ID()[:2] == numbered(0).ID()[:2] {
			behind = append(behind, n)
		}
	}
	c := unhurried(root, "")
	wait := &c.folders[0].lockWait
	wait.free, wait.total = 50*time.Millisecond, 50*time.Millisecond
	get(t, c, behind[0])
	if wait.left() != 0 {
		t.Fatalf("the lock was not waited for: %v is left", wait.left())
	}
	wait.free = time.Hour // which a second wait would take
	if got := get(t, c, behind[1:]...); got != [4]int{Compiled: 19} || len(stored(t, root)) != 20 {
		t.Errorf("answers = %v, with %d stored", got, len(stored(t, root)))
	}
}

func TestAKillInMidWriteLeavesOnlyLitter(t *testing.T) {
	root := t.TempDir()
	writer, _, _ := spawn(t, "writer", root, "")
	if err := writer.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	c := unhurried(root, "")
	if got := get(t, c, 0); got != [4]int{Compiled: 1} || get(t, unhurried(root, ""), 0) != [4]int{Shared: 1} {
		t.Errorf("answers = %v", got)
	}
	litter, _ := filepath.Glob(filepath.Join(root, "v2", temporaryPrefix+"*"))
	if len(litter) != 1 {
		t.Fatalf("temporaries: %v", litter)
	}
	put(t, litter[0], nil, 2*abandonedAfter)
	if removed, err := c.Prune(everywhere, 0, 0); len(removed) != 0 || err != nil || exists(litter[0]) {
		t.Errorf("removed %v, %v", removed, err)
	}
}

func TestLinksAndPipesInPlaceOfFilesAreHarmless(t *testing.T) {
	victim, id := put(t, filepath.Join(t.TempDir(), "victim"), []byte("mine"), 0), numbered(0).ID()
	for _, plant := range []func(string) error{
		func(path string) error { return os.Symlink(victim, path) },
		func(path string) error { return syscall.Mkfifo(path, 0o600) },
		func(path string) error { return os.Mkdir(path, 0o700) },
	} {
		for _, name := range []string{id, hitsPrefix + id, lockPrefix + id[:2], usageName, similarName} {
			root := t.TempDir()
			if err := errors.Join(os.Mkdir(filepath.Join(root, "v2"), 0o700), plant(filepath.Join(root, "v2", name))); err != nil {
				t.Fatal(err)
			}
			for range 2 {
				get(t, unhurried(root, ""), 0)
			}
			if content, _ := os.ReadFile(victim); string(content) != "mine" {
				t.Fatalf("through %s, a file became %q", name, content)
			}
		}
	}
}

func TestFoldersArePrivate(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	root := filepath.Join(t.TempDir(), "new")
	for range 2 {
		get(t, unhurried(root, ""), 0)
	}
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&0o077 != 0 {
			t.Errorf("%s is %v", path, info.Mode())
		}
		return err
	})
	c := unhurried(root, "")
	c.folders[0].guessable = true
	if got := get(t, c, 0); err != nil || got != [4]int{Shared: 1} {
		t.Fatal(got, err)
	}
	if err := os.Chmod(root, 0o777); err != nil {
		t.Fatal(err)
	}
	putEntry(t, filepath.Join(root, "v2"), 1, 0)
	if got := get(t, c, 1); got != [4]int{Compiled: 1} || !strings.Contains(c.Stats().Tiers[Shared].Problem, "not private") {
		t.Errorf("answers = %v, tiers = %+v", got, c.Stats().Tiers)
	}
}
