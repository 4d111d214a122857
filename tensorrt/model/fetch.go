package model

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
)

func isFile(source string) bool {
	info, err := os.Stat(source)
	return err == nil && !info.IsDir()
}

// fileOf returns source if that is a file, and otherwise the file that it has by a name.
func fileOf(source, name string) (string, error) {
	if isFile(source) {
		return source, nil
	}
	files, err := hub.Open(source)
	if err != nil {
		return "", err
	}
	return fetchFile(files, name)
}

// fetchFile returns the path of one of a model's files. Interrupting the cell stops its download.
func fetchFile(files *hub.Source, name string) (string, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	task := dispatch.CurrentTask()
	go func() {
		for ctx.Err() == nil {
			time.Sleep(50 * time.Millisecond)
			if dispatch.Current().Stops(task) {
				cancel(dispatch.ErrInterrupted)
			}
		}
	}()
	path, err := files.File(ctx, name)
	if err != nil && ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	return path, err
}

// parseFile gives parse a file's text, and puts the file's name before an error.
func parseFile(path string, limit int64, parse func(text []byte) error) error {
	text, err := textfile.ReadUTF8(path, limit)
	if err != nil {
		return err
	}
	if err := parse([]byte(text)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func readJSON(path string, limit int64, into any) error {
	return parseFile(path, limit, func(text []byte) error { return pyjson.Unmarshal(text, into) })
}
