// Package hub finds a model's files: in a folder, or by name on the Hugging Face Hub.
// It shares huggingface_hub's cache and variables, so that either reads what the other
// has downloaded.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/cenkalti/backoff/v5"
)

// A Source gives the files of one model. Those from the Hub are all of one commit.
type Source struct {
	// Name is what the user called it.
	Name string
	// folder is set for a local model, and the rest for one on the Hub.
	folder string

	settings
	repo, revision string
	// commit is what the revision stands for, once that is known.
	commit string
}

var (
	repoName   = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// Open takes a folder, or a name such as "Qwen/Qwen3-8B" with an optional "@revision".
// It asks the Hub nothing yet.
func Open(name string) (*Source, error) {
	if info, err := os.Stat(name); err == nil {
		if !info.IsDir() {
			return nil, fmt.Errorf("%s is a file; give the folder that holds the model", name)
		}
		return &Source{Name: name, folder: name}, nil
	}
	repo, revision, pinned := strings.Cut(name, "@")
	if !repoName.MatchString(repo) || strings.Contains(repo, "--") || strings.Contains(repo, "..") || strings.HasSuffix(repo, ".json") {
		return nil, fmt.Errorf("%q does not exist, and is not a model's name such as \"Qwen/Qwen3-0.6B\"", name)
	}
	if !pinned {
		revision = "main"
	} else if !inside(revision) {
		return nil, fmt.Errorf("%q is not a branch, a tag or a commit", revision)
	}
	s := &Source{Name: name, repo: repo, revision: revision}
	if commitHash.MatchString(revision) {
		s.commit = revision
	}
	var err error
	s.settings, err = readSettings()
	return s, err
}

// inside reports whether a name with slashes stays within a folder, on every system.
func inside(name string) bool {
	return name != "." && fs.ValidPath(name) && filepath.IsLocal(name) && !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == '\\' || r == ':' })
}

// absent is the error for a file that the model does not have.
type absent string

func (a absent) Error() string      { return string(a) }
func (absent) Is(target error) bool { return target == fs.ErrNotExist }

// IsAbsent reports whether an error from File says that the model has no such file.
// No failure to reach the Hub or to write to the cache does.
func IsAbsent(err error) bool { return errors.As(err, new(absent)) }

// File returns the path of one of the model's files, which it downloads if it must.
// With HF_HUB_OFFLINE set, the model is what the cache holds, as it is for transformers.
func (s *Source) File(ctx context.Context, name string) (string, error) {
	if !inside(name) {
		return "", fmt.Errorf("%s names the file %q, which is outside its folder", s.Name, name)
	}
	if s.folder != "" {
		return s.local(name)
	}
	if s.offline && s.commit == "" {
		s.commit = s.lastCommit()
	}
	if path, err := s.cached(s.commit, name); path != "" || err != nil {
		return path, err
	}
	if s.offline {
		return "", absent(fmt.Sprintf("%s of %s is not in the cache at %s, and HF_HUB_OFFLINE is set", name, s.Name, s.cache))
	}
	return s.fetch(ctx, name)
}

func (s *Source) local(name string) (string, error) {
	path := filepath.Join(s.folder, name)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if target, err := os.Readlink(path); err == nil {
			return "", fmt.Errorf("%s is a link to %s, which does not exist", path, target)
		}
		return "", s.lacks(name)
	case err == nil && !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	return path, err
}

func (s *Source) lacks(name string) error { return absent(s.Name + " has no " + name) }

// fetch asks the Hub about a file, and puts it in the cache. If the Hub does not say what
// the revision stands for, the commit that it last stood for serves, where the cache has that.
func (s *Source) fetch(ctx context.Context, name string) (string, error) {
	last := cmp.Or(s.commit, s.lastCommit())
	fallback, knownAbsent := s.cached(last, name)
	canFallBack := fallback != "" || knownAbsent != nil

	file, err := s.ask(ctx, name, canFallBack)
	if file.commit != "" && s.commit == "" {
		s.commit = file.commit
		// A cache that cannot be written to still serves what it has.
		_ = s.noteCommit()
	}
	switch {
	case IsAbsent(err):
		if file.commit != "" {
			_ = s.noteAbsent(name)
		}
		return "", err
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err != nil && canFallBack:
		s.commit = last
		return fallback, knownAbsent
	case err != nil && exists(s.path("snapshots")):
		return "", fmt.Errorf("%s of %s is not in the cache at %s, and %w; to load only what is cached, set HF_HUB_OFFLINE=1", name, s.Name, s.cache, err)
	case err != nil:
		return "", fmt.Errorf("%s of %s is not in the cache at %s, and %w", name, s.Name, s.cache, err)
	}
	if path, _ := s.cached(s.commit, name); path != "" {
		return path, nil
	}
	if err := s.store(ctx, name, file); err != nil {
		return "", fmt.Errorf("downloading %s of %s: %w", name, s.Name, err)
	}
	return s.path("snapshots", s.commit, name), nil
}

// ask is describe with retries. When the cache can answer instead, it waits only briefly for
// a busy Hub, and not at all for a network that is down.
func (s *Source) ask(ctx context.Context, name string, canFallBack bool) (file remoteFile, err error) {
	limit := patience
	if canFallBack {
		limit = briefPatience
	}
	err = s.retry(ctx, limit, func() (err error) {
		file, err = s.describe(ctx, name)
		if canFallBack && !isBusy(err) {
			return backoff.Permanent(err)
		}
		return err
	})
	return file, err
}
