// Package folder replaces the files of a saved model: its weights, and the small files that describe them.
//
// No system renames several files at once. So the small files are first written under other names, then the weights
// are replaced in one step, and then the small files are renamed. A failure before that last part changes nothing,
// and the last part writes no data.
package folder

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/scratch"
)

// draftPrefix is that of every draft of gotpu's, so any later save to the folder removes those of a killed one.
const draftPrefix = ".gotpu-"

// Files has the contents of small files, by their names with slashes. Nil contents mean that the file must not exist.
type Files map[string][]byte

// Replace writes files to a folder, which it makes if need be. saveWeights must act whole or not at all.
func Replace(folder string, files Files, saveWeights func() error) error {
	if folder == "" {
		return errors.New("the folder's name is empty")
	}
	if isHubSnapshot(folder) {
		return errors.New("it is in Hugging Face's cache, whose files must stay as they were downloaded; choose another folder")
	}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	drafts, err := scratch.New(folder, draftPrefix)
	if err != nil {
		return err
	}
	defer drafts.Remove()
	names := slices.Sorted(maps.Keys(files))
	draftOf := func(i int) string { return filepath.Join(drafts.Path, strconv.Itoa(i)) }
	for i, name := range names {
		if err := writeDraft(draftOf(i), filepath.Join(folder, name), files[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if err := saveWeights(); err != nil {
		return err
	}
	var failures []error
	for i, name := range names {
		if path := filepath.Join(folder, name); files[name] != nil {
			failures = append(failures, os.Rename(draftOf(i), path))
		} else if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// writeDraft also checks that the draft can take its file's place.
func writeDraft(draft, path string, contents []byte) error {
	old, err := os.Stat(path)
	switch {
	case err == nil && !old.Mode().IsRegular():
		return errors.New("it is not a plain file")
	case err == nil && old.Mode().Perm()&0o222 == 0:
		return errors.New("it is read-only")
	case contents == nil:
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.Create(draft)
	if err != nil {
		return err
	}
	_, err = file.Write(contents)
	if old != nil {
		_ = file.Chmod(old.Mode().Perm()) // not every file system can
	}
	return cmp.Or(err, file.Sync(), file.Close())
}

// isHubSnapshot reports whether a folder is models--NAME/snapshots/COMMIT, whose files are links to shared blobs.
func isHubSnapshot(folder string) bool {
	folder, _ = filepath.Abs(folder)
	if linked, err := filepath.EvalSymlinks(folder); err == nil {
		folder = linked
	}
	snapshots := filepath.Dir(folder)
	return filepath.Base(snapshots) == "snapshots" && strings.HasPrefix(filepath.Base(filepath.Dir(snapshots)), "models--")
}
