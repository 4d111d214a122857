package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/gotpu/gotpu/internal/units"
)

// A file whose size the Hub does not give may have this many bytes.
const unsizedLimit = 1 << 30

// A transfer is one file on its way into the cache.
type transfer struct {
	remoteFile
	name string
	out  *os.File
	have atomic.Int64
	done atomic.Bool
	bar  *progress
}

// download leaves what it has got in BLOB.incomplete, and goes on from there the next time.
func (s *Source) download(ctx context.Context, t *transfer, blob string) error {
	partial := blob + ".incomplete"
	out, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer out.Close()
	t.out = out
	resumed, err := out.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	t.have.Store(resumed)
	t.bar.show()
	if err := s.complete(ctx, t); err != nil {
		return err
	}
	// What an earlier run left may be at fault, so that is worth one fresh start.
	if err = t.verify(); err != nil && resumed > 0 {
		if err := cmp.Or(t.restart(), s.complete(ctx, t)); err != nil {
			return err
		}
		err = t.verify()
	}
	if err = cmp.Or(err, out.Sync(), out.Close()); err != nil {
		os.Remove(partial)
		return err
	}
	return os.Rename(partial, blob)
}

// complete asks for the rest of a file until it has all come. A request that gets further
// than any before it starts the count of tries again.
func (s *Source) complete(ctx context.Context, t *transfer) error {
	for t.size < 0 || t.have.Load() < t.size {
		furthest, advanced := t.have.Load(), false
		err := s.retry(ctx, patience, func() error {
			err := s.receive(ctx, t)
			advanced = t.have.Load() > furthest && !errors.As(err, new(*backoff.PermanentError))
			if advanced {
				return backoff.Permanent(err)
			}
			return err
		})
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !advanced:
			return fmt.Errorf("%w; %s are kept for the next try", err, units.Bytes(t.have.Load()))
		}
	}
	return nil
}

// receive makes one request.
func (s *Source) receive(ctx context.Context, t *transfer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(s.stallTimeout, func() {
		cancel(fmt.Errorf("nothing came for %v, which is HF_HUB_DOWNLOAD_TIMEOUT", s.stallTimeout))
	})
	defer watchdog.Stop()
	response, err := s.request(ctx, http.MethodGet, t.name, t.have.Load())
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusOK: // from a server that cannot resume, too
		if err := t.restart(); err != nil {
			return backoff.Permanent(err)
		}
	case status == http.StatusPartialContent && strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.have.Load())):
	case status == http.StatusPartialContent || status == http.StatusRequestedRangeNotSatisfiable:
		return cmp.Or(t.restart(), errors.New("the server does not give the part that it is asked for"))
	default:
		return s.refusal(response, t.name)
	}
	limit, buffer := t.size, make([]byte, 256<<10)
	if limit < 0 {
		limit = unsizedLimit
	}
	for {
		n, err := response.Body.Read(buffer)
		if t.have.Load()+int64(n) > limit {
			return backoff.Permanent(cmp.Or(t.restart(), fmt.Errorf("the server sends more than the %s that are expected", units.Bytes(limit))))
		}
		if _, err := t.out.Write(buffer[:n]); err != nil {
			return backoff.Permanent(err)
		}
		watchdog.Reset(s.stallTimeout)
		t.have.Add(int64(n))
		t.bar.advance(n)
		switch {
		case errors.Is(err, io.EOF) && t.have.Load() < t.size:
			return io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return cmp.Or(context.Cause(ctx), err)
		}
	}
}

func (t *transfer) finish() {
	t.have.Store(max(t.size, 0))
	t.done.Store(true)
	t.bar.advance(0)
}

func (t *transfer) restart() error {
	t.have.Store(0)
	_, err := t.out.Seek(0, io.SeekStart)
	return cmp.Or(err, t.out.Truncate(0))
}

// verify checks the size, and for a large file, whose ETag is its SHA-256, the bytes.
func (t *transfer) verify() error {
	if t.size >= 0 && t.have.Load() != t.size {
		return fmt.Errorf("it has %d bytes, and not %d", t.have.Load(), t.size)
	}
	if sum, err := hex.DecodeString(t.etag); err != nil || len(sum) != sha256.Size {
		return nil
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(t.out, 0, t.have.Load())); err != nil {
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(sum, t.etag) {
		return fmt.Errorf("it came damaged: its SHA-256 is %s, and not %s", sum, t.etag)
	}
	return nil
}
