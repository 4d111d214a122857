package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/cenkalti/backoff/v5"
)

// remoteFile is what the Hub says of a file.
type remoteFile struct {
	commit, etag string
	// size is -1 if it does not say.
	size int64
}

// An ETag becomes a file's name.
var safeETag = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

func (s *Source) isEndpoint(u *url.URL) bool {
	return u.Scheme == s.endpoint.Scheme && strings.EqualFold(u.Host, s.endpoint.Host)
}

// request asks for a file from an offset on.
func (s *Source) request(ctx context.Context, method, name string, offset int64) (*http.Response, error) {
	address := strings.TrimRight(s.endpoint.String(), "/") + "/" + s.repo + "/resolve/" + url.PathEscape(cmp.Or(s.commit, s.revision))
	for part := range strings.SplitSeq(name, "/") {
		address += "/" + url.PathEscape(part)
	}
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "gotpu")
	request.Header.Set("Accept-Encoding", "identity") // so that sizes and offsets are the file's
	if s.token != "" {
		request.Header.Set("Authorization", "Bearer "+s.token)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	client := http.Client{CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if len(earlier) >= 10 {
			return backoff.Permanent(errors.New("it redirects too often"))
		}
		if s.isEndpoint(next.URL) {
			return nil
		}
		// By itself net/http gives the token to subdomains, and to other ports.
		next.Header.Del("Authorization")
		// The Hub describes a large file as it redirects to a store, which knows less.
		if method == http.MethodHead && next.Response.Header.Get("X-Repo-Commit") != "" {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	response, err := client.Do(request)
	if detailed := (*url.Error)(nil); errors.As(err, &detailed) {
		err = detailed.Err // without the address, which may be a signed one
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		err = backoff.Permanent(err)
	}
	return response, err
}

// describe asks once about a file. It gives the commit for one that is absent too, if the Hub does.
func (s *Source) describe(ctx context.Context, name string) (file remoteFile, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.askTimeout)
	defer cancel()
	response, err := s.request(ctx, http.MethodHead, name, 0)
	if err != nil {
		return file, fmt.Errorf("%s cannot be reached: %w", s.endpoint.Host, err)
	}
	defer response.Body.Close()
	header := response.Header
	commit := commitHash.FindString(header.Get("X-Repo-Commit"))
	if response.StatusCode >= http.StatusBadRequest {
		if err = s.refusal(response, name); IsAbsent(err) {
			file.commit = commit
		}
		return file, err
	}
	etag := strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`)
	if commit == "" || !safeETag.MatchString(etag) {
		err := fmt.Errorf("%s does not answer as the Hub does: it gives the commit %.50q and the ETag %.80q", s.endpoint.Host, header.Get("X-Repo-Commit"), etag)
		return file, backoff.Permanent(err)
	}
	file = remoteFile{commit: commit, etag: etag, size: -1}
	if size, err := strconv.ParseInt(header.Get("X-Linked-Size"), 10, 64); err == nil && size >= 0 {
		file.size = size
	} else if response.StatusCode == http.StatusOK {
		file.size = response.ContentLength
	}
	return file, nil
}

// refusal explains an error's status, and marks it as permanent unless another try may cure it.
func (s *Source) refusal(response *http.Response, name string) error {
	status, code := response.StatusCode, response.Header.Get("X-Error-Code")
	answer := fmt.Sprintf("%s answers %d %s", response.Request.URL.Host, status, http.StatusText(status))
	err := errors.New(answer)
	// Only the Hub knows which files a model has. A store may lose one that the Hub has just described.
	fromHub := code == "EntryNotFound" || s.isEndpoint(response.Request.URL)
	switch {
	case isTransient(status):
		return &busyError{answer: answer, wait: askedWait(response.Header)}
	case code == "RevisionNotFound":
		err = fmt.Errorf("%s: %s has no revision %q", answer, s.repo, s.revision)
	case code == "GatedRepo":
		err = fmt.Errorf("%s: %s is gated; accept its terms on its page, and set HF_TOKEN", answer, s.repo)
	case code == "RepoNotFound" || status == http.StatusUnauthorized || status == http.StatusForbidden:
		err = fmt.Errorf("%s: there is no folder or model %s, or it needs an HF_TOKEN that may read it", answer, s.repo)
	case status == http.StatusNotFound && fromHub && response.Request.Method == http.MethodHead:
		err = s.lacks(name)
	}
	return backoff.Permanent(err)
}
