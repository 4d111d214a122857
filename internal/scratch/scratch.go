// Package scratch makes temporary folders, and removes those whose process was killed.
//
// A process holds a lock on a file in its folder, which the system releases however the
// process ends. So a folder whose lock can be taken is abandoned. Some shared file systems
// keep each machine's locks to itself, and some have none. The folder therefore also records
// which machine locked it, and any other folder must lie untouched for an hour before it counts
// as abandoned. That rule also covers the moment between making a folder and locking it.
package scratch

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockName = ".lock"
	hostName = ".host"
	// idleLimit is how long a folder is spared when its lock proves nothing.
	idleLimit = time.Hour
)

// randomPart matches what rand.Text returns, so that nothing of the user's is taken for a folder of ours.
var randomPart = regexp.MustCompile(`^[A-Z2-7]{26,}$`)

// A Folder is a temporary folder that only its owner can read.
type Folder struct {
	Path string
	lock *flock.Flock
}

// New makes a folder in parent, whose name starts with prefix. The caller must Remove it.
func New(parent, prefix string) (*Folder, error) {
	path := filepath.Join(parent, prefix+rand.Text())
	if err := os.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	f := &Folder{Path: path, lock: flock.New(filepath.Join(path, lockName))}
	if locked, _ := f.lock.TryLock(); locked {
		// If this fails, the folder is judged by its age.
		_ = os.WriteFile(filepath.Join(path, hostName), []byte(thisHost()), 0o600)
	}
	return f, nil
}

// Remove removes the folder with all that is in it.
func (f *Folder) Remove() {
	_ = f.lock.Close() // Windows does not remove a file that is open
	_ = os.RemoveAll(f.Path)
}

// Sweep removes what killed processes left in parent under a prefix, as far as it is allowed to.
func Sweep(parent, prefix string) {
	for _, path := range Abandoned(parent, prefix) {
		_ = os.RemoveAll(path)
	}
}

// Abandoned returns the paths that Sweep would remove. In a very large parent it looks
// only now and then, so that writing many files there does not take quadratic time.
func Abandoned(parent, prefix string) (paths []string) {
	key := filepath.Join(parent, prefix)
	if !pace.due(key) {
		return nil
	}
	entries, _ := os.ReadDir(parent)
	pace.listed(key, len(entries))
	for _, entry := range entries {
		rest, found := strings.CutPrefix(entry.Name(), prefix)
		if !found || !randomPart.MatchString(rest) || entry.Type()&fs.ModeSymlink != 0 {
			continue
		}
		if path := filepath.Join(parent, entry.Name()); isAbandoned(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func isAbandoned(path string) bool {
	host, _ := os.ReadFile(filepath.Join(path, hostName))
	lockedHere := len(host) > 0 && string(host) == thisHost()
	if !lockedHere && !isIdle(path) {
		return false
	}
	lock := flock.New(filepath.Join(path, lockName), flock.SetFlag(os.O_RDWR))
	defer lock.Close()
	free, err := lock.TryLock()
	if err != nil {
		return isIdle(path)
	}
	return free
}

// isIdle reports whether nothing at or under a path has changed within idleLimit.
func isIdle(path string) bool {
	idle := true
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		idle = idle && err == nil && time.Since(info.ModTime()) > idleLimit
		return nil
	})
	return idle
}

func thisHost() string {
	name, _ := os.Hostname()
	return name
}

// entriesPerCall is how many of a parent's entries one call may list, on average.
const entriesPerCall = 1000

// A pacer counts, for each large parent, the calls to pass over before it is listed again.
type pacer struct {
	mu    sync.Mutex
	skips map[string]int
}

var pace = pacer{skips: map[string]int{}}

func (p *pacer) due(key string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.skips[key] == 0 {
		delete(p.skips, key)
		return true
	}
	p.skips[key]--
	return false
}

func (p *pacer) listed(key string, entries int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if entries >= entriesPerCall {
		p.skips[key] = entries / entriesPerCall
	}
}
