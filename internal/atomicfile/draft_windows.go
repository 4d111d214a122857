package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A draft stands in for renameio.PendingFile, which is not built for Windows.
type draft struct {
	*os.File
	target string
}

// newDraft creates a file in dir that will replace target.
func newDraft(target, dir string, mode fs.FileMode) (draft, error) {
	f, err := os.OpenFile(filepath.Join(dir, "draft"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	return draft{File: f, target: target}, err
}

// Cleanup closes the file, so that its folder can be removed.
func (d draft) Cleanup() error { return d.Close() }

// CloseAtomicallyReplace puts the file in its target's place.
func (d draft) CloseAtomicallyReplace() error {
	if err := errors.Join(d.Sync(), d.Close()); err != nil {
		return err
	}
	return os.Rename(d.Name(), d.target)
}
