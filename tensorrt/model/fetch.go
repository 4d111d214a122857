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

// Fetch returns the local path of each named file of a model, and downloads those that are not in the
// cache, several at once. The source is a name on the Hugging Face Hub, with an optional "@revision",
// or a folder. The files are all of one commit. If one does not exist, the error is [os.ErrNotExist].
//
//	paths, err := model.Fetch("timm/resnet18.a1_in1k", "config.json", "model.safetensors")
func Fetch(source string, names ...string) ([]string, error) {
	if len(names) == 0 {
		return nil, fmt.Errorf("Fetch takes the names of some files of %s, such as \"config.json\"", source)
	}
	files, err := hub.Open(source)
	if err != nil {
		return nil, err
	}
	return fetchFiles(files, names...)
}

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
	return interruptibly(func(ctx context.Context) (string, error) { return files.File(ctx, name) })
}

// fetchFiles is fetchFile for several files at once.
func fetchFiles(files *hub.Source, names ...string) ([]string, error) {
	return interruptibly(func(ctx context.Context) ([]string, error) { return files.Files(ctx, names...) })
}

// interruptibly gives work a context that ends when the cell is interrupted. Its error is then dispatch.ErrInterrupted.
func interruptibly[T any](work func(ctx context.Context) (T, error)) (T, error) {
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
	result, err := work(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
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
