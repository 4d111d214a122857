package hub

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gotpu/gotpu/internal/textfile"
)

// settings are huggingface_hub's variables.
type settings struct {
	endpoint                   *url.URL
	cache, token               string
	offline, quiet, noSymlinks bool
	// askTimeout bounds a question about a file, and stallTimeout a pause in a download.
	askTimeout, stallTimeout time.Duration
}

func readSettings() (settings, error) {
	home := pathIn("HF_HOME", filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	s := settings{
		cache:        pathIn("HF_HUB_CACHE", pathIn("HUGGINGFACE_HUB_CACHE", filepath.Join(home, "hub"))),
		offline:      isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
		quiet:        isTrue(os.Getenv("HF_HUB_DISABLE_PROGRESS_BARS")),
		noSymlinks:   isTrue(os.Getenv("HF_HUB_DISABLE_SYMLINKS")),
		askTimeout:   secondsIn("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout: secondsIn("HF_HUB_DOWNLOAD_TIMEOUT"),
	}
	if strings.HasPrefix(s.cache, "~") {
		return s, fmt.Errorf("there is no home folder for the cache %s; set HF_HOME", s.cache)
	}
	if !isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		s.token = cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))
		if s.token == "" {
			s.token, _ = textfile.ReadUTF8(pathIn("HF_TOKEN_PATH", filepath.Join(home, "token")), 1<<16)
		}
		s.token = strings.TrimSpace(s.token)
	}
	var err error
	s.endpoint, err = url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || s.endpoint.Host == "" || s.endpoint.Scheme != "http" && s.endpoint.Scheme != "https" {
		return s, fmt.Errorf("HF_ENDPOINT must be an http or https address, not %q", withoutPassword(os.Getenv("HF_ENDPOINT")))
	}
	return s, nil
}

// withoutPassword hides what stands before the host, in an address that may be malformed.
func withoutPassword(address string) string {
	if at := strings.LastIndexByte(address, '@'); at >= 0 {
		return "…" + address[at:]
	}
	return address
}

// pathIn reads a variable as Python's expanduser and expandvars do.
func pathIn(variable, otherwise string) string {
	path := os.Expand(cmp.Or(os.Getenv(variable), otherwise), func(name string) string { return cmp.Or(os.Getenv(name), "$"+name) })
	if rest, found := strings.CutPrefix(path, "~"); found && (rest == "" || os.IsPathSeparator(rest[0])) {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func secondsIn(variable string) time.Duration {
	seconds, err := strconv.ParseFloat(os.Getenv(variable), 64)
	if err != nil || !(seconds > 0) {
		seconds = 10
	}
	return time.Duration(min(seconds, 1e9) * float64(time.Second))
}
