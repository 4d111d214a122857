package cache

import (
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// failing puts a fault before each of a folder's opens. Permissions would not stop
// root, and a test cannot mount.
func failing(f *folder, fault func(path string, flag int) error) {
	f.openFile = func(path string, flag int, mode fs.FileMode) (*os.File, error) {
		if err := fault(path, flag); err != nil {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
		return os.OpenFile(path, flag, mode)
	}
}

func TestAReadOnlyFolderStillAnswers(t *testing.T) {
	root := t.TempDir()
	get(t, unhurried("", root), 1, 2)
	c := unhurried("", root)
	failing(c.folders[1], func(_ string, flag int) error {
		if flag&(os.O_WRONLY|os.O_RDWR) != 0 {
			return syscall.EROFS
		}
		return nil
	})
	if got := get(t, c, 1, 3, 2); got != [4]int{Remote: 2, Compiled: 1} || !strings.Contains(c.Stats().Tiers[Remote].Problem, "read-only") {
		t.Errorf("answers = %v, tiers = %+v", got, c.Stats().Tiers)
	}
}

func TestAFullDiskMakesRoomForNewEntries(t *testing.T) {
	root := t.TempDir()
	c := unhurried(root, "")
	failing(c.folders[0], func(path string, _ int) error {
		if strings.Contains(path, temporaryPrefix) && len(stored(t, root)) >= 20 {
			return syscall.ENOSPC
		}
		return nil
	})
	get(t, c, upTo(100)...)
	if got := get(t, unhurried(root, ""), 99); got != [4]int{Shared: 1} || len(stored(t, root)) < 15 || c.Stats().Tiers[Shared].Problem != "" {
		t.Errorf("answers = %v, with %d stored; tiers = %+v", got, len(stored(t, root)), c.Stats().Tiers)
	}
}

func TestADiskThatOthersHaveFilledIsNotEmptied(t *testing.T) {
	shared, remote := t.TempDir(), t.TempDir()
	get(t, unhurried(shared, ""), upTo(20)...)
	c := unhurried(shared, remote)
	failing(c.folders[0], func(path string, _ int) error {
		if strings.Contains(path, temporaryPrefix) {
			return syscall.ENOSPC
		}
		return nil
	})
	get(t, c, upTo(100)[20:]...)
	if s, r := len(stored(t, shared)), len(stored(t, remote)); s != 15 || r != 80 || !strings.Contains(c.Stats().Tiers[Shared].Problem, "no space") {
		t.Errorf("the folders hold %d and %d; tiers = %+v", s, r, c.Stats().Tiers)
	}
}

func TestAHungMountIsWaitedForOnce(t *testing.T) {
	for i := range 2 {
		synctest.Test(t, func(t *testing.T) { hangAndRecover(t, i) })
	}
}

// hangAndRecover needs synctest's clock, which stands still while the other folder does real work.
func hangAndRecover(t *testing.T, folder int) {
	roots := [2]string{t.TempDir(), t.TempDir()}
	c, release := unhurried(roots[0], roots[1]), make(chan struct{})
	hung := c.folders[folder]
	hung.ioWait.total = 200 * time.Millisecond
	var calls atomic.Int32
	failing(hung, func(string, int) error {
		calls.Add(1)
		<-release
		return fs.ErrNotExist
	})
	get(t, c, upTo(200)...)
	if calls.Load() > 1 || len(stored(t, roots[1-folder])) != 200 || c.Stats().Tiers[hung.tier].Problem != errSlow.Error() {
		t.Errorf("%d calls; tiers = %+v", calls.Load(), c.Stats().Tiers)
	}
	if l := c.List(everywhere); l.Tiers[hung.tier].Problem != errSlow.Error() || len(l.Items) != 400 {
		t.Errorf("listed %d, and %+v", len(l.Items), l.Tiers)
	}

	close(release)
	time.Sleep(2 * renewAfter)
	hung.openFile = os.OpenFile
	get(t, c, 200)
	if len(stored(t, roots[folder])) != 1 || c.Stats().Tiers[hung.tier].Problem != "" {
		t.Errorf("after it recovers, tiers = %+v", c.Stats().Tiers)
	}
}

func TestASlowMountIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New[string]("", t.TempDir(), "v2")
		slow := c.folders[1]
		slow.ioWait.free, slow.ioWait.total = time.Millisecond, 100*time.Millisecond
		var calls atomic.Int32
		failing(slow, func(string, int) error {
			calls.Add(1)
			time.Sleep(21 * time.Millisecond)
			return fs.ErrNotExist
		})
		get(t, c, upTo(200)...)
		if calls.Load() != 5 {
			t.Errorf("%d slow calls were waited for, want the 5 that use up the allowance", calls.Load())
		}
		time.Sleep(time.Second) // for a call that was given up on to return
	})
}

func TestAnAllowanceIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := allowance{free: time.Second, total: time.Minute}
		start := time.Now()
		time.Sleep(time.Hour)
		a.charge(start)
		if a.left() != 0 {
			t.Errorf("%v is left", a.left())
		}
		time.Sleep(2 * renewAfter)
		if a.left() != a.free+a.total {
			t.Errorf("later, %v is left", a.left())
		}
	})
}
