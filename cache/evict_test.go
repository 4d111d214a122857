package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

var everywhere = Query{Tiers: []Tier{Memory, Shared, Remote}}

// unhurried returns a cache that waits for its folders however busy the machine is.
func unhurried(shared, remote string) *Cache[string] {
	c := New[string](shared, remote, "v2")
	for _, f := range c.folders {
		f.ioWait.total, f.lockWait.total, f.trimWait.total, f.stepWait = time.Hour, time.Hour, time.Hour, time.Hour
	}
	return c
}

func stored(t *testing.T, root string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "v2", "[0-9a-f]*"))
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

// put writes a file that was last used some time ago.
func put(t *testing.T, path string, content []byte, age time.Duration) string {
	t.Helper()
	then := time.Now().Add(-age)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600), os.Chtimes(path, then, then)); err != nil {
		t.Fatal(err)
	}
	return path
}

func putEntry(t *testing.T, dir string, n int, age time.Duration) string {
	id := numbered(n).ID()
	return put(t, filepath.Join(dir, id), encode(id, []byte("two\nlines"), Meta{}), age)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestFoldersStayWithinTheirLimitsAndAreSeldomListed(t *testing.T) {
	t.Setenv("GOTPU_CACHE_SHARED_SIZE", "160KiB")
	t.Setenv("GOTPU_CACHE_REMOTE_SIZE", "400KiB")
	shared, remote := t.TempDir(), t.TempDir()
	var listings atomic.Int32
	for n := range 300 {
		c := unhurried(shared, remote) // a process for each write
		c.folders[1].openFile = func(path string, flag int, mode fs.FileMode) (*os.File, error) {
			if path == remote {
				listings.Add(1)
			}
			return os.OpenFile(path, flag, mode)
		}
		get(t, c, n)
		if s, r := len(stored(t, shared)), len(stored(t, remote)); s > 40 || r > 100 || s < min(n, 30) || r < min(n, 75) {
			t.Fatalf("after %d writes the folders hold %d and %d", n+1, s, r)
		}
	}
	if n := listings.Load(); n > 10 {
		t.Errorf("300 writes listed the folder %d times", n)
	}
}

func TestEvictionKeepsWhatWasUsedLast(t *testing.T) {
	t.Setenv("GOTPU_CACHE_SHARED_SIZE", "32KiB")
	root := t.TempDir()
	oldest := putEntry(t, filepath.Join(root, "v1"), 0, 100*time.Hour)
	for n := range 7 {
		putEntry(t, filepath.Join(root, "v2"), n, time.Duration(10-n)*time.Hour)
	}
	get(t, unhurried(root, ""), 0, 7)
	if got := get(t, unhurried(root, ""), 0, 3, 4, 5, 6, 7); got != [4]int{Shared: 6} || exists(oldest) || len(stored(t, root)) != 6 {
		t.Errorf("answers = %v, and the folder holds %v", got, stored(t, root))
	}
}

func TestTheDefaultLimitLeavesRoomInASmallFileSystem(t *testing.T) {
	f := newFolder(Shared, t.TempDir(), "v2")
	for size, want := range map[int64]int64{64 << 20: 16 << 20, 1 << 40: 128 << 20, 0: 128 << 20} {
		f.capacity.Store(size)
		if f.limit() != want {
			t.Errorf("on %d bytes the limit is %d", size, f.limit())
		}
	}
}

func TestOnlyTheCachesOwnFilesAreRemoved(t *testing.T) {
	t.Setenv("GOTPU_CACHE_SHARED_SIZE", "8KiB")
	root, elsewhere, id := t.TempDir(), t.TempDir(), numbered(99).ID()
	var others []string
	for _, name := range []string{id, "notes.txt", ".writing-x", "thumbnails/" + id, "v2/notes.txt", "v2/" + id + ".bak", "v2/" + id + "/inner", "v2-old/" + id} {
		others = append(others, put(t, filepath.Join(root, name), []byte("mine"), 1000*time.Hour))
	}
	others = append(others, putEntry(t, elsewhere, 1, 1000*time.Hour), put(t, filepath.Join(root, "v2", ".writing-now"), nil, 0))
	if err := os.Symlink(elsewhere, filepath.Join(root, "v3")); err != nil {
		t.Fatal(err)
	}
	c := unhurried(root, "")
	get(t, c, upTo(10)...)
	_, pruned := c.Prune(everywhere, 0, time.Hour)
	if _, err := c.Remove(c.List(everywhere).Items); err != nil || pruned != nil || len(c.List(everywhere).Items) > 0 {
		t.Fatal(err, pruned, c.List(everywhere).Items)
	}
	if gone := slices.DeleteFunc(others, exists); len(gone) > 0 {
		t.Errorf("removed %v", gone)
	}
}

func TestListAndPrune(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "v2")
	used, stale, foreign := putEntry(t, dir, 0, 50*time.Hour), putEntry(t, dir, 1, 49*time.Hour), putEntry(t, filepath.Join(root, "v1"), 2, 0)
	newer := put(t, filepath.Join(dir, numbered(3).ID()), []byte("gotpu cache entry 2\nwho knows"), 0)
	cut := put(t, filepath.Join(dir, numbered(4).ID()), []byte("gotpu cache"), 0)
	junk := put(t, filepath.Join(dir, numbered(5).ID()), encode(numbered(5).ID(), []byte("panic"), Meta{}), 0)
	for range 3 {
		get(t, unhurried(root, ""), 0, 0)
	}
	c, q := unhurried(root, ""), everywhere
	q.Check = func(data []byte) error {
		_, err := new(counting).Load(data)
		return err
	}
	items := c.List(q).Items
	for _, item := range items {
		if item.Foreign != (item.Path == foreign || item.Path == newer) || (item.Damage != "") != (item.Path == cut || item.Path == junk) || (item.Hits == 3) != (item.Path == used) {
			t.Errorf("%+v", item)
		}
	}
	if len(items) != 6 || items[5].Path != stale {
		t.Errorf("listed %+v", items)
	}
	if removed, err := c.Prune(q, 0, 0); len(removed) != 4 || err != nil || !exists(stale) {
		t.Errorf("removed %+v, %v", removed, err)
	}
	if removed, err := c.Prune(q, 0, 48*time.Hour); len(removed) != 1 || err != nil || !slices.Equal(stored(t, root), []string{used}) {
		t.Errorf("removed %+v, %v", removed, err)
	}
}

func TestSpreadFillsAFolderThatAHitPassedOver(t *testing.T) {
	shared, remote := t.TempDir(), t.TempDir()
	get(t, unhurried(shared, ""), 1, 2)
	c := unhurried(shared, remote)
	get(t, c, 1, 2, 3)
	if got := c.Spread(); got.Entries != 3 || got.Held != [3]int{Shared: 3, Remote: 3} {
		t.Errorf("%+v", got)
	}
	if got := get(t, unhurried("", remote), 1, 2, 3); got != [4]int{Remote: 3} {
		t.Errorf("answers = %v", got)
	}
}
