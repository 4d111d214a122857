// Package atomicfile writes files that are either whole or as they were before.
package atomicfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gotpu/gotpu/internal/scratch"
)

// draftPrefix starts the name of the folder in which a file is written.
const draftPrefix = ".gotpu-"

// Check returns the error that Write would give for a name, as far as that can be known.
func Check(name string) error {
	rehearsal := errors.New("only a check")
	if err := Write(name, func(io.Writer) error { return rehearsal }); !errors.Is(err, rehearsal) {
		return err
	}
	return nil
}

// Write writes a file beside the one that is named, and renames it once it is whole.
// It first removes what killed writers left in the same folder.
func Write(name string, write func(io.Writer) error) error { return replace(name, 0o777, write) }

// WritePrivate is Write for a file that only its owner may read, whatever it replaces.
func WritePrivate(name string, write func(io.Writer) error) error { return replace(name, 0o600, write) }

// replace keeps those of the old file's permissions that are allowed.
func replace(name string, allowed fs.FileMode, write func(io.Writer) error) (err error) {
	defer func() {
		// The temporary file's name would mean nothing to the user.
		if failed := (*fs.PathError)(nil); errors.As(err, &failed) {
			err = failed.Err
		}
		if err != nil {
			err = fmt.Errorf("cannot write %s: %w", name, err)
		}
	}()
	target, mode := name, fs.FileMode(0o666)
	if linked, err := filepath.EvalSymlinks(name); err == nil {
		target = linked
	}
	if old, err := os.Stat(target); err == nil {
		if mode = old.Mode(); !mode.IsRegular() {
			return errors.New("it is not a plain file")
		}
	}
	scratch.Sweep(filepath.Dir(target), draftPrefix)
	drafts, err := scratch.New(filepath.Dir(target), draftPrefix)
	if err != nil {
		return err
	}
	defer drafts.Remove()
	f, err := os.OpenFile(filepath.Join(drafts.Path, "draft"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode&allowed)
	if err != nil {
		return err
	}
	defer f.Close()
	buffered := bufio.NewWriterSize(f, 64<<10)
	if err := write(buffered); err != nil {
		return err
	}
	for _, step := range []func() error{buffered.Flush, f.Sync, f.Close} {
		if err := step(); err != nil {
			return err
		}
	}
	return os.Rename(f.Name(), target)
}
