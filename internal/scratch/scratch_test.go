package scratch

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

const prefix = ".test-"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func backdate(t *testing.T, path string) {
	then := time.Now().Add(-2 * idleLimit)
	check(t, filepath.WalkDir(path, func(path string, _ fs.DirEntry, _ error) error { return os.Chtimes(path, then, then) }))
}

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	for name, c := range map[string]struct{ dead, elsewhere, old, removed bool }{
		"alive":                      {},
		"alive and idle":             {old: true},
		"dead":                       {dead: true, removed: true},
		"busy on another machine":    {dead: true, elsewhere: true},
		"locked by another machine":  {elsewhere: true, old: true},
		"given up by the other host": {dead: true, elsewhere: true, old: true, removed: true},
	} {
		parent := t.TempDir()
		f, err := New(parent, prefix)
		check(t, err)
		if c.dead {
			check(t, f.lock.Close())
		}
		if c.elsewhere {
			check(t, os.WriteFile(filepath.Join(f.Path, hostName), []byte("not "+thisHost()), 0o600))
		}
		if c.old {
			backdate(t, f.Path)
		}
		Sweep(parent, prefix)
		if _, err := os.Stat(f.Path); (err != nil) != c.removed {
			t.Errorf("%s: after a sweep, Stat gives %v", name, err)
		}
		f.Remove()
	}
}

func TestFilesGoByTheirNameAndAge(t *testing.T) {
	parent := t.TempDir()
	users, recent, old := prefix+"notes", prefix+rand.Text(), prefix+rand.Text()
	for _, name := range []string{users, recent, old} {
		check(t, os.WriteFile(filepath.Join(parent, name), nil, 0o600))
	}
	backdate(t, filepath.Join(parent, users))
	backdate(t, filepath.Join(parent, old))
	if got := Abandoned(parent, prefix); len(got) != 1 || filepath.Base(got[0]) != old {
		t.Errorf("got %v, want only %s", got, old)
	}
}

func TestSweepsSpareFoldersThatAreBeingMade(t *testing.T) {
	parent := t.TempDir()
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 100 {
				Sweep(parent, prefix)
				f, err := New(parent, prefix)
				if err == nil {
					err = os.WriteFile(filepath.Join(f.Path, "draft"), nil, 0o600)
					f.Remove()
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

func TestALargeParentIsListedLessOften(t *testing.T) {
	p, listings := pacer{skips: map[string]int{}}, 0
	for range 40 {
		if p.due("parent") {
			listings++
			p.listed("parent", 9*entriesPerCall)
		}
	}
	if listings != 4 {
		t.Errorf("it was listed %d times, want 4", listings)
	}
}
