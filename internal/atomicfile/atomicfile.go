// Package atomicfile writes files that are either whole or as they were before.
//
// Package renameio does the replacing. What is added here is where the draft is kept: in a scratch
// folder beside the file, so that the draft of a writer that was killed can be told from one in use, and removed.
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
func Write(name string, write func(io.Writer) error) error { return replace(name, 0o666, 0o777, write) }

// WritePrivate is Write for a file that only its owner may read, whatever it replaces.
func WritePrivate(name string, write func(io.Writer) error) error {
	return replace(name, 0o600, 0o600, write)
}

// WriteProgram is Write for a file that is executable if it is new.
func WriteProgram(name string, write func(io.Writer) error) error {
	return replace(name, 0o777, 0o777, write)
}

// replace gives a new file the permissions in mode. Of an old file's permissions, it keeps those that are allowed.
func replace(name string, mode, allowed fs.FileMode, write func(io.Writer) error) (err error) {
	defer func() {
		// The temporary file's name would mean nothing to the user.
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			err = failed.Err
		}
		if err != nil {
			err = fmt.Errorf("cannot write %s: %w", name, err)
		}
	}()
	target := name
	if linked, err := filepath.EvalSymlinks(name); err == nil {
		target = linked
	}
	if old, err := os.Stat(target); err == nil {
		mode = old.Mode()
		if !mode.IsRegular() {
			return errors.New("it is not a plain file")
		}
	}
	scratch.Sweep(filepath.Dir(target), draftPrefix)
	drafts, err := scratch.New(filepath.Dir(target), draftPrefix)
	if err != nil {
		return err
	}
	defer drafts.Remove()
	draft, err := newDraft(target, drafts.Path, mode&allowed)
	if err != nil {
		return err
	}
	defer func() { _ = draft.Cleanup() }()
	buffered := bufio.NewWriterSize(draft, 64<<10)
	if err := write(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return draft.CloseAtomicallyReplace()
}
