package hub

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/gotpu/gotpu/internal/scratch"
	"github.com/gotpu/gotpu/internal/textfile"
)

// The layout is huggingface_hub's:
//
//	models--OWNER--NAME/refs/REVISION            holds a commit
//	models--OWNER--NAME/blobs/ETAG               a file's bytes
//	models--OWNER--NAME/snapshots/COMMIT/FILE    a link to a blob
//	models--OWNER--NAME/.no_exist/COMMIT/FILE    says that there is no such file
//	.locks/models--OWNER--NAME/ETAG.lock

func (s *Source) repoFolder() string { return "models--" + strings.ReplaceAll(s.repo, "/", "--") }

func (s *Source) path(parts ...string) string {
	return filepath.Join(s.cache, s.repoFolder(), filepath.Join(parts...))
}

func (s *Source) lockFolder() string { return filepath.Join(s.cache, ".locks", s.repoFolder()) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// cached returns neither a path nor an error if the cache knows nothing of a file.
func (s *Source) cached(commit, name string) (string, error) {
	switch path := s.path("snapshots", commit, name); {
	case commit == "":
	case exists(path):
		return path, nil
	case exists(s.path(".no_exist", commit, name)):
		return "", s.lacks(name)
	}
	return "", nil
}

// lastCommit returns what the revision stood for when the Hub was last asked, or "".
func (s *Source) lastCommit() string {
	text, _ := textfile.ReadUTF8(s.path("refs", s.revision), 1<<10)
	return commitHash.FindString(strings.TrimSpace(text))
}

func (s *Source) noteCommit() error {
	if s.lastCommit() == s.commit {
		return nil
	}
	return s.replace(s.path("refs", s.revision), func(draft string) error { return os.WriteFile(draft, []byte(s.commit), 0o666) })
}

func (s *Source) noteAbsent(name string) error {
	return s.replace(s.path(".no_exist", s.commit, name), func(draft string) error { return os.WriteFile(draft, nil, 0o666) })
}

// replace has create make a draft, which then takes path's place at once. Drafts lie among
// the locks, where huggingface_hub takes none of them for a ref or for one of the model's files.
func (s *Source) replace(path string, create func(draft string) error) error {
	const draftPrefix = "gotpu-"
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.MkdirAll(s.lockFolder(), 0o777)); err != nil {
		return err
	}
	scratch.Sweep(s.lockFolder(), draftPrefix)
	drafts, err := scratch.New(s.lockFolder(), draftPrefix)
	if err != nil {
		return err
	}
	defer drafts.Remove()
	draft := filepath.Join(drafts.Path, "draft")
	if err := create(draft); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// store downloads a file's blob, unless some commit has brought it already, and links it.
func (s *Source) store(ctx context.Context, t *transfer) error {
	blob, locks := s.path("blobs", t.etag), s.lockFolder()
	if err := errors.Join(os.MkdirAll(filepath.Dir(blob), 0o777), os.MkdirAll(locks, 0o777)); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(locks, t.etag+".lock"), flock.SetPermissions(0o664))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	defer lock.Close()
	link := s.path("snapshots", s.commit, t.name)
	if exists(link) {
		return nil
	}
	fresh := !exists(blob)
	if fresh {
		if err := s.download(ctx, t, blob); err != nil {
			return err
		}
	}
	return s.replace(link, func(draft string) error {
		target, err := filepath.Rel(filepath.Dir(link), blob)
		if err == nil && !s.noSymlinks && os.Symlink(target, draft) == nil {
			return nil
		}
		// Without links, as on most Windows machines, the snapshot holds the file itself.
		if fresh {
			return os.Rename(blob, draft)
		}
		return copyFile(blob, draft)
	})
}

func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = out.ReadFrom(in)
	return errors.Join(err, out.Close())
}
