package magics

// This file runs the device's own profiler around a cell, and writes its trace for XProf.

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/atomicfile"
)

// parseXProf returns the folder that %%profile is to write a trace in, or "".
func parseXProf(arguments []string) (dir string, err error) {
	switch {
	case len(arguments) == 0:
		return "", nil
	case len(arguments) >= 2 && arguments[0] == "--xprof":
		return fileName(strings.Join(arguments[1:], " ")), nil
	}
	return "", errors.New("the form is %%profile [--xprof DIR] [--json], with the code on the lines below")
}

// profileDevice starts the backend's profiler, if it has one. A fault of the profiler's is only a
// note, unless a trace was asked for.
func (m *Magics) profileDevice(ctx context.Context, dir string) (finish func() error, err error) {
	release := m.session.InterruptDevice(ctx)
	stop, err := dispatch.ProfileDevice()
	release()
	switch {
	case err != nil && (dir != "" || ctx.Err() != nil):
		return nil, err
	case stop == nil && dir != "":
		return nil, errors.New("--xprof needs the xla backend, and a plugin that has a profiler, as libtpu does")
	case err != nil:
		m.note("There will be no times for single kernels: %v", err)
	}
	return func() error {
		if stop == nil {
			return nil
		}
		space, err := stop()
		if dir != "" && space == nil {
			return err
		}
		if err != nil {
			m.note("Times of kernels may be missing: %v", err)
		}
		if dir == "" {
			return nil
		}
		return m.writeTrace(dir, space)
	}, nil
}

// writeTrace puts it where XProf looks for a run.
func (m *Magics) writeTrace(dir string, space []byte) error {
	run := filepath.Join(dir, "plugins", "profile", time.Now().Format("2006_01_02_15_04_05.000"))
	if err := os.MkdirAll(run, 0o700); err != nil {
		return err
	}
	host, _ := os.Hostname()
	name := filepath.Join(run, cmp.Or(host, "host")+".xplane.pb")
	err := atomicfile.WritePrivate(name, func(w io.Writer) error {
		_, err := w.Write(space)
		return err
	})
	if err == nil {
		m.note("Wrote %s, which xprof --logdir %s opens", name, dir)
	}
	return err
}
