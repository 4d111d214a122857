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
	"slices"
	"strings"
	"sync"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"
)

// A Source gives the files of one model. Those from the Hub are all of one commit.
// It is safe for concurrent use.
type Source struct {
	// Name is what the user called it.
	Name string
	// folder is set for a local model, and the rest for one on the Hub.
	folder string

	settings
	repo, revision string
	// commit is what the revision stands for, once that is known.
	commit string
	// resolving is held by the one request that may set commit. After that, commit never changes.
	resolving sync.Mutex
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

// parallel is how many files are asked about, or downloaded, at once.
const parallel = 8

// File returns the path of one of the model's files, which it downloads if it must.
// With HF_HUB_OFFLINE set, the model is what the cache holds, as it is for transformers.
func (s *Source) File(ctx context.Context, name string) (string, error) {
	paths, err := s.Files(ctx, name)
	if err != nil {
		return "", err
	}
	return paths[0], nil
}

// Files is [Source.File] for several names. It asks about them all before it downloads any, so a name
// that is wrong costs no download. The first failure stops the other downloads, which keep what they have.
func (s *Source) Files(ctx context.Context, names ...string) ([]string, error) {
	return s.files(ctx, names, false)
}

// SpareFiles is [Source.Files] for files that the caller can do without. The path of one that is absent
// is "". It waits only briefly for a busy Hub, and not at all for a network that is down.
func (s *Source) SpareFiles(ctx context.Context, names ...string) ([]string, error) {
	return s.files(ctx, names, true)
}

func (s *Source) files(ctx context.Context, names []string, spare bool) ([]string, error) {
	paths, remote := make([]string, len(names)), make([]*remoteFile, len(names))
	err := inParallel(ctx, len(names), func(ctx context.Context, i int) (err error) {
		paths[i], remote[i], err = s.locate(ctx, names[i], spare)
		if spare && IsAbsent(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var transfers []*transfer
	for i, file := range remote {
		if file != nil && slices.Index(names, names[i]) == i {
			transfers = append(transfers, &transfer{remoteFile: *file, name: names[i]})
		}
	}
	bar := newProgress(transfers, s.quiet)
	defer bar.settle()
	err = inParallel(ctx, len(transfers), func(ctx context.Context, i int) error {
		if err := s.store(ctx, transfers[i]); err != nil {
			return fmt.Errorf("downloading %s of %s: %w", transfers[i].name, s.Name, err)
		}
		transfers[i].finish()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return paths, nil
}

// inParallel returns the first error, which cancels the other calls, once all have ended.
func inParallel(ctx context.Context, count int, work func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i := range count {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return work(ctx, i)
		})
	}
	return group.Wait()
}

// locate returns a file's path. If the file has yet to be downloaded there, it also returns what the Hub says of it.
func (s *Source) locate(ctx context.Context, name string, hurry bool) (string, *remoteFile, error) {
	if !inside(name) {
		return "", nil, fmt.Errorf("%s names the file %q, which is outside its folder", s.Name, name)
	}
	if s.folder != "" {
		path, err := s.local(name)
		return path, nil, err
	}
	s.resolving.Lock()
	if s.commit == "" {
		defer s.resolving.Unlock()
	} else {
		s.resolving.Unlock()
	}
	if s.offline && s.commit == "" {
		s.commit = s.lastCommit()
	}
	if path, err := s.cached(s.commit, name); path != "" || err != nil {
		return path, nil, err
	}
	if s.offline {
		return "", nil, absent(fmt.Sprintf("%s of %s is not in the cache at %s, and HF_HUB_OFFLINE is set", name, s.Name, s.cache))
	}
	return s.locateOnHub(ctx, name, hurry)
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

// locateOnHub asks the Hub about a file. If the Hub does not say what
// the revision stands for, the commit that it last stood for serves, where the cache has that.
func (s *Source) locateOnHub(ctx context.Context, name string, hurry bool) (string, *remoteFile, error) {
	last := cmp.Or(s.commit, s.lastCommit())
	fallback, knownAbsent := s.cached(last, name)
	canFallBack := fallback != "" || knownAbsent != nil

	file, err := s.ask(ctx, name, hurry || canFallBack)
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
		return "", nil, err
	case ctx.Err() != nil:
		return "", nil, ctx.Err()
	case err != nil && canFallBack:
		if s.commit == "" {
			s.commit = last
		}
		return fallback, nil, knownAbsent
	case err != nil && exists(s.path("snapshots")):
		return "", nil, fmt.Errorf("%s of %s is not in the cache at %s, and %w; to load only what is cached, set HF_HUB_OFFLINE=1", name, s.Name, s.cache, err)
	case err != nil:
		return "", nil, fmt.Errorf("%s of %s is not in the cache at %s, and %w", name, s.Name, s.cache, err)
	}
	if path, _ := s.cached(s.commit, name); path != "" {
		return path, nil, nil
	}
	return s.path("snapshots", s.commit, name), &file, nil
}

// ask is describe with retries. In a hurry, as when the cache can answer instead, it waits only briefly for
// a busy Hub, and not at all for a network that is down.
func (s *Source) ask(ctx context.Context, name string, hurry bool) (file remoteFile, err error) {
	limit := patience
	if hurry {
		limit = briefPatience
	}
	err = s.retry(ctx, limit, func() (err error) {
		file, err = s.describe(ctx, name)
		if hurry && !isBusy(err) {
			return backoff.Permanent(err)
		}
		return err
	})
	return file, err
}
