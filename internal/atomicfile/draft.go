//go:build !windows

package atomicfile

import (
	"io/fs"

	"github.com/google/renameio/v2"
)

// newDraft creates a file in dir that will replace target.
func newDraft(target, dir string, mode fs.FileMode) (*renameio.PendingFile, error) {
	return renameio.NewPendingFile(target, renameio.WithTempDir(dir), renameio.WithPermissions(mode))
}
