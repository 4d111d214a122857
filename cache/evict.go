package cache

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Limits count whole blocks, as file systems do: most entries are smaller than one.
const blockBytes = 4096

func footprint(size int64) int64 { return (size + blockBytes - 1) / blockBytes * blockBytes }

// A temporary this old has lost its writer.
const abandonedAfter = time.Minute

const digits = "0123456789"

// addUsage counts a file that is about to be written, and reports whether the
// folder needs a trim. Appending is atomic, so processes share the count without
// a lock, and none has to list the folder to learn its size.
func (f *folder) addUsage(size int64) (over bool, err error) {
	err = f.use(f.path(usageName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, func(file *os.File, blocks int64) error {
		// With no count, what is here already is not known.
		over = blocks == 0 || blocks > (f.limit()-footprint(size))/blockBytes
		_, err := file.Write(make([]byte, footprint(size)/blockBytes))
		return err
	})
	return over, err
}

// changeUsage returns the count of blocks, as it was before the change.
func (f *folder) changeUsage(change func(blocks int64) int64) int64 {
	before, _ := patiently(f, func() (before int64, err error) {
		err = f.use(f.path(usageName), os.O_WRONLY, func(file *os.File, blocks int64) error {
			before = blocks
			if change(blocks) == blocks {
				return nil
			}
			return file.Truncate(max(change(blocks), 0))
		})
		return before, err
	})
	return before
}

// trim evicts, and if that takes long leaves it to finish in the background.
func (f *folder) trim(diskFull bool) {
	if f.trimming.Swap(true) {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer f.trimming.Store(false)
		f.evict(diskFull)
	}()
	defer f.trimWait.charge(time.Now())
	select {
	case <-done:
	case <-time.After(f.trimWait.left()):
	}
}

// evict removes the least recently used entries. It frees a quarter of the
// limit, so that many writes pass before the folder is listed again.
func (f *folder) evict(diskFull bool) {
	before := f.changeUsage(func(blocks int64) int64 { return blocks })
	items, litter, err := f.scan()
	if err != nil {
		return
	}
	f.sweep(litter)
	var used int64
	for _, item := range items {
		used += item.Footprint()
	}
	target := f.limit() / 4 * 3
	if diskFull {
		target = min(target, used/4*3)
	} else if before < f.limit()/blockBytes && used <= f.limit() {
		target = used // the folder only needed counting
	}
	for i, item := range slices.Backward(items) {
		if used <= target || i == 0 && !diskFull {
			break
		}
		if f.remove(item) == nil {
			used -= item.Footprint()
		}
	}
	// What other processes have added meanwhile stays counted.
	f.changeUsage(func(blocks int64) int64 { return used/blockBytes + max(blocks-before, 0) })
}

func (f *folder) remove(item Item) error {
	_, err := patiently(f, func() (any, error) {
		_ = os.Remove(filepath.Join(filepath.Dir(item.Path), hitsPrefix+item.ID)) // most have none
		return nil, os.Remove(item.Path)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (f *folder) sweep(litter []string) {
	for _, path := range litter {
		_, _ = patiently(f, func() (any, error) { return nil, os.Remove(path) })
	}
}

// scan lists the entries of every version of the compiler, most recently used
// first, without opening them. The litter is abandoned temporaries, and counts of
// entries that are gone. The root may hold anything else, so only regular files
// with the cache's names count, in folders named as the fingerprint is but for
// its number.
func (f *folder) scan() (items []Item, litter []string, err error) {
	stem := strings.TrimRight(filepath.Base(f.dir), digits)
	versions, err := f.readDir(f.root, func(e fs.DirEntry) bool { return e.IsDir() && strings.TrimRight(e.Name(), digits) == stem })
	if err != nil {
		return nil, nil, err
	}
	for _, version := range versions {
		dir := filepath.Join(f.root, version.Name())
		files, err := f.readDir(dir, func(e fs.DirEntry) bool {
			return e.Type().IsRegular() && (isID(strings.TrimPrefix(e.Name(), hitsPrefix)) || strings.HasPrefix(e.Name(), temporaryPrefix))
		})
		if err != nil && dir == f.dir || errors.Is(err, errSlow) {
			return nil, nil, err
		}
		hits := map[string]fs.FileInfo{}
		for _, file := range files {
			if id, ok := strings.CutPrefix(file.Name(), hitsPrefix); ok {
				hits[id] = file
			}
		}
		for _, file := range files {
			name := file.Name()
			if isID(name) {
				item := Item{ID: name, Tier: f.tier, Path: filepath.Join(dir, name), Bytes: file.Size(), Used: file.ModTime(), Foreign: dir != f.dir}
				if count, ok := hits[name]; ok {
					item.Hits = int(min(count.Size(), math.MaxInt32))
					if count.ModTime().After(item.Used) {
						item.Used = count.ModTime()
					}
				}
				items = append(items, item)
				delete(hits, name)
			} else if strings.HasPrefix(name, temporaryPrefix) && time.Since(file.ModTime()) > abandonedAfter {
				litter = append(litter, filepath.Join(dir, name))
			}
		}
		for _, count := range hits {
			litter = append(litter, filepath.Join(dir, count.Name()))
		}
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(b.Used.Compare(a.Used), cmp.Compare(a.Path, b.Path)) })
	return items, litter, nil
}

func isID(name string) bool {
	return len(name) == 2*idBytes && strings.Trim(name, digits+"abcdef") == ""
}

// readDir describes some of a folder's files, in steps that are each short. A
// folder that is not there is empty.
func (f *folder) readDir(path string, wanted func(fs.DirEntry) bool) (all []fs.FileInfo, err error) {
	dir, err := patiently(f, func() (*os.File, error) { return f.openFile(path, os.O_RDONLY, 0) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { go dir.Close() }()
	for err == nil {
		var batch []fs.FileInfo
		batch, err = patiently(f, func() (infos []fs.FileInfo, err error) {
			entries, err := dir.ReadDir(64)
			for _, e := range entries {
				if !wanted(e) {
					continue
				}
				if info, err := e.Info(); err == nil { // or else it has just been removed
					infos = append(infos, info)
				}
			}
			return infos, err
		})
		all = append(all, batch...)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return all, err
}
