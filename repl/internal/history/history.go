// Package history keeps the cells that were typed, from one session to the next.
//
// The file is lines of JSON: a heading with the format's version, and then an entry for each
// cell, oldest first. Sessions only append to it, under a lock, until it is past its limit.
// A line that cannot be read, such as one that a crash has cut short, is passed over.
package history

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/gotpu/gotpu/internal/atomicfile"
	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/internal/units"
)

type heading struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

var current = heading{"gotpu history", 1}

type entry struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}

const (
	// Past maxBytes the file loses its older half.
	maxBytes = 4 << 20
	// A cell of more than maxEntry, as JSON, is not saved.
	maxEntry = maxBytes / 4
	// patience is how long another session may hold the lock.
	patience = 2 * time.Second
)

// Path returns the user's file, or "" if there is to be none.
func Path() string {
	if path := os.Getenv("GOTPU_HISTORY"); strings.EqualFold(path, "off") {
		return ""
	} else if path != "" {
		path, _ = filepath.Abs(path) // a cell may change the working directory
		return path
	}
	dir, err := os.Getenv("XDG_STATE_HOME"), error(nil)
	switch {
	case filepath.IsAbs(dir):
	case runtime.GOOS == "windows" || runtime.GOOS == "darwin":
		dir, err = os.UserConfigDir()
	default:
		dir, err = os.UserHomeDir()
		dir = filepath.Join(dir, ".local", "state")
	}
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "gotpu", "history.jsonl")
}

// A History has the cells that were in its file when it was opened, and this session's.
type History struct {
	// Cells is oldest first.
	Cells []string
	path  string
}

// Open reads a file, if there is one. With an error it returns a history that leaves the file alone.
func Open(path string) (*History, error) {
	if path == "" {
		return &History{}, nil
	}
	var cells []string
	data, err := read(path)
	if err == nil {
		cells, err = parse(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &History{}, failure(path, err)
	}
	return &History{cells, path}, nil
}

func failure(path string, err error) error {
	if failed := (*fs.PathError)(nil); errors.As(err, &failed) {
		err = failed.Err
	}
	return fmt.Errorf("the history is not saved in %s: %w; set GOTPU_HISTORY to another file, or to off", path, err)
}

func read(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a plain file")
	case info.Size() > 16*maxBytes:
		return nil, errors.New("it is larger than the limit of " + units.Bytes(16*maxBytes))
	}
	return os.ReadFile(path)
}

// checkHeading returns what follows the first line.
func checkHeading(data []byte) (entries []byte, err error) {
	first, entries, _ := bytes.Cut(bytes.TrimLeft(data, "\ufeff \r\n"), []byte("\n"))
	var h heading
	if len(first) == 0 {
		return nil, nil
	} else if json.Unmarshal(first, &h) != nil || h.Format != current.Format {
		return nil, errors.New("it is some other kind of file")
	} else if h.Version != current.Version {
		return nil, fmt.Errorf("it is of version %d, and this gotpu knows version %d", h.Version, current.Version)
	}
	return entries, nil
}

func parse(data []byte) (cells []string, err error) {
	entries, err := checkHeading(data)
	for line := range bytes.Lines(entries) {
		var e struct{ Text string }
		if json.Unmarshal(line, &e) == nil && e.Text != "" {
			cells = append(cells, e.Text)
		}
	}
	return slices.Compact(cells), err
}

func encode(value any) []byte {
	var line bytes.Buffer
	e := json.NewEncoder(&line)
	e.SetEscapeHTML(false)
	_ = e.Encode(value)
	return line.Bytes()
}

// Add keeps a cell, unless it repeats the last. One line that begins with a space is not
// saved, as in a shell. After an error, nothing more is. The file gets no secret that %env sets.
func (h *History) Add(text string) error {
	if n := len(h.Cells); n > 0 && h.Cells[n-1] == text {
		return nil
	}
	h.Cells = append(h.Cells, text)
	line := encode(entry{Time: time.Now().UTC().Truncate(time.Second), Text: secret.Hide(text)})
	if h.path == "" || len(line) > maxEntry || strings.HasPrefix(text, " ") && !strings.Contains(text, "\n") {
		return nil
	}
	err := h.save(line)
	if err != nil {
		err, h.path = failure(h.path, err), ""
	}
	return err
}

func (h *History) save(line []byte) error {
	if err := os.MkdirAll(filepath.Dir(h.path), 0o700); err != nil {
		return err
	}
	// The lock is a file of its own, since trimming replaces the other.
	lock := flock.New(h.path + ".lock")
	defer lock.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return errors.New("another process keeps it locked")
	} else if err != nil {
		return err
	}
	size, err := h.append(line)
	if err != nil || size <= maxBytes {
		return err
	}
	data, err := read(h.path)
	if err != nil {
		return err
	}
	_, newer, _ := bytes.Cut(data[max(len(data)-maxBytes/2, 0):], []byte("\n"))
	return atomicfile.WritePrivate(h.path, func(w io.Writer) error {
		_, err := w.Write(append(encode(current), newer...))
		return err
	})
}

func (h *History) append(line []byte) (size int64, err error) {
	f, err := os.OpenFile(h.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	start, last := make([]byte, 256), []byte{'\n'}
	n, _ := f.ReadAt(start, 0)
	// Another version may have taken the file over since it was opened.
	if _, err := checkHeading(start[:n]); err != nil {
		return 0, err
	}
	// A file that was already there may be open to others. Some file systems have no modes to change.
	_ = f.Chmod(0o600)
	if size, err = f.Seek(0, io.SeekEnd); err != nil {
		return 0, err
	}
	if len(bytes.TrimLeft(start[:n], "\ufeff \r\n")) == 0 {
		line = append(encode(current), line...)
	} else if _, err := f.ReadAt(last, size-1); err != nil || last[0] != '\n' {
		line = append([]byte{'\n'}, line...)
	}
	_, err = f.Write(line)
	return size + int64(len(line)), errors.Join(err, f.Close())
}

// Find returns the index of the nearest cell from one on, in steps of -1 or 1, that f holds of, or -1.
func (h *History) Find(from, step int, f func(cell string) bool) int {
	for i := from; i >= 0 && i < len(h.Cells); i += step {
		if f(h.Cells[i]) {
			return i
		}
	}
	return -1
}
