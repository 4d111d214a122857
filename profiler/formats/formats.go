// Package formats writes a session's reports to files: a capture, a Chrome trace or a pprof
// profile. It also opens captures.
package formats

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/atomicfile"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/advice"
)

// A PageWriter writes a capture as one HTML page. Package inspector has one.
type PageWriter func(w io.Writer, c *profiler.Capture) error

// WriteFile writes a capture to a file, which is either whole or as it was before. The name's
// ending chooses what is written: ".html" the page, ".json" a Chrome trace, ".pprof" or
// ".pb.gz" a pprof profile, and ".gotpu" the capture itself. Only its owner can read the file,
// since it quotes the session's cells.
func WriteFile(name string, c *profiler.Capture, page PageWriter) error {
	write, err := writerFor(name, page)
	if err != nil {
		return err
	}
	return atomicfile.WritePrivate(name, func(w io.Writer) error { return write(w, c) })
}

// Write writes to w what WriteFile would write to a file of that name.
func Write(w io.Writer, name string, c *profiler.Capture, page PageWriter) error {
	write, err := writerFor(name, page)
	if err != nil {
		return err
	}
	return write(w, c)
}

// CaptureFor takes the session's reports, for files with some names. Advice takes replays, so it is left
// out unless one of the files is a page or a capture. It fails only if ctx ends.
func CaptureFor(ctx context.Context, names ...string) (c *profiler.Capture, err error) {
	c = profiler.CaptureAfterGC()
	showsAdvice := func(name string) bool {
		return slices.Contains([]string{".html", ".htm", ".gotpu"}, filepath.Ext(strings.ToLower(name)))
	}
	if slices.ContainsFunc(names, showsAdvice) {
		c.Advice, err = advice.ForCapture(ctx)
	}
	return c, err
}

// CheckName returns the error that WriteFile would give for a name, as far as that can be
// known, so that a long run does not end in it.
func CheckName(name string) error {
	if _, err := writerFor(name, nil); err != nil {
		return err
	}
	return atomicfile.Check(name)
}

func writerFor(name string, page PageWriter) (func(io.Writer, *profiler.Capture) error, error) {
	switch lower := strings.ToLower(name); filepath.Ext(lower) {
	case ".html", ".htm":
		return page, nil
	case ".json":
		return writeTrace, nil
	case ".gotpu":
		return writeCapture, nil
	case ".pprof", ".gz":
		if !strings.HasSuffix(lower, ".gz") || strings.HasSuffix(lower, ".pb.gz") {
			return writePprof, nil
		}
	}
	return nil, fmt.Errorf("%q does not say what to write: end it in .html for a page, .gotpu for a capture, "+
		".json for a Chrome trace or .pprof for a pprof profile", name)
}
