// Package checkpoint loads and saves tensors, as safetensors and in NumPy's formats.
//
// A tensor is copied to the device as it is loaded, so nothing that later happens
// to its file changes it. A save replaces its file at once or not at all. Nothing
// is ever unpickled. On the dry backend only headers are read.
package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/archive"
	"github.com/gotpu/gotpu/internal/typo"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Load returns all of a checkpoint's tensors by name. The path is a safetensors file,
// the index of a sharded one, a folder that holds either, an .npz file, or an .npy
// file, whose tensor is named as the file is without its extension.
func Load(path string) (map[string]*tensor.Tensor, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.all()
}

// LoadTensor returns the tensor of a file that holds one, as an .npy file does.
func LoadTensor(path string) (*tensor.Tensor, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if len(f.entries) != 1 {
		return nil, fmt.Errorf("%s holds %s; use Load", f.path, units.Count(len(f.entries), "tensor"))
	}
	return f.Tensor(f.Names()[0])
}

// File is an open checkpoint, whose tensors are read one at a time as they are asked for.
type File struct {
	path     string
	entries  map[string]*entry
	metadata map[string]string
	sources  []*mapping
}

// Open reads a checkpoint's headers, and maps the rest into memory. It takes what [Load] takes.
func Open(path string) (*File, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if path, err = findIn(path); err != nil {
			return nil, err
		}
	}
	f := &File{path: path, entries: map[string]*entry{}, metadata: map[string]string{}}
	source, err := f.open(path)
	if err != nil {
		return nil, err
	}
	if err := f.readHeaders(source); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func (f *File) open(path string) (*mapping, error) {
	source, err := openMapping(path)
	if err == nil {
		f.sources = append(f.sources, source)
	}
	return source, err
}

// readHeaders goes by a file's contents, since its name may be a hash or a mistake.
func (f *File) readHeaders(source *mapping) (err error) {
	start, err := source.start()
	if err != nil {
		return err
	}
	switch {
	case isSafetensors(start):
	case bytes.HasPrefix(start, []byte(npyMagic)):
		return f.readNpy(source)
	case archive.IsZip(start):
		return f.readNpz(source)
	case bytes.HasPrefix(bytes.TrimLeft(start, "\ufeff \t\r\n"), []byte("{")):
		return f.readIndex(source)
	}
	f.entries, err = readSafetensors(source, f.metadata)
	return err
}

// Names returns the names of the tensors, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.entries)) }

// Metadata returns the texts that a safetensors header holds beside its tensors.
func (f *File) Metadata() map[string]string { return maps.Clone(f.metadata) }

// Describe returns the dtype and the shape that a tensor will have, without reading
// it. The shape is nil if there is none of that name, or it cannot be a tensor.
func (f *File) Describe(name string) (tensor.DType, []int) {
	e := f.entries[name]
	if e == nil || e.refused != nil {
		return 0, nil
	}
	return tensor.DType(e.loaded), append([]int{}, e.dims...)
}

// Tensor copies one tensor to the device. It fails if the file has been written to
// since Open. A file that was replaced, as by [Save], still gives its old contents.
func (f *File) Tensor(name string) (*tensor.Tensor, error) {
	e := f.entries[name]
	if e == nil {
		return nil, fmt.Errorf("%s has no tensor %q%s", f.path, name, typo.Hint(name, f.Names()))
	}
	t, err := e.load()
	if err != nil {
		return nil, fmt.Errorf("%s: tensor %q: %w", e.source.path, name, err)
	}
	return t, nil
}

func (f *File) all() (map[string]*tensor.Tensor, error) {
	tensors := make(map[string]*tensor.Tensor, len(f.entries))
	for _, name := range f.Names() {
		t, err := f.Tensor(name)
		if err != nil {
			freeAll(tensors)
			return nil, err
		}
		tensors[name] = t
	}
	return tensors, nil
}

func freeAll(tensors map[string]*tensor.Tensor) {
	for _, t := range tensors {
		t.Free()
	}
}

// String gives the file and its size.
func (f *File) String() string {
	var size int64
	for _, source := range f.sources {
		size += source.size()
	}
	return fmt.Sprintf("%s: %s, %s", f.path, units.Count(len(f.entries), "tensor"), units.Bytes(size))
}

// Close lets go of the files. The tensors that were read stay as they are.
func (f *File) Close() error {
	var errs []error
	for _, source := range f.sources {
		errs = append(errs, source.close())
	}
	return errors.Join(errs...)
}

// Save writes tensors as safetensors, or for a path that ends in .npz or .npy, as that.
// If it fails or is killed, what was at the path stays.
func Save(path string, tensors map[string]*tensor.Tensor) error { return save(path, tensors, nil) }

// SaveTensor is [Save] for one tensor, which is named as the file is without its extension.
func SaveTensor(path string, t *tensor.Tensor) error {
	return Save(path, map[string]*tensor.Tensor{stem(path): t})
}

func stem(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

func save(path string, tensors map[string]*tensor.Tensor, metadata map[string]string) error {
	items, err := itemsOf(tensors)
	if err != nil {
		return cannotSave(path, err)
	}
	cleanUpKilledSaves(filepath.Dir(path))
	return cannotSave(path, replace(path, func(w io.Writer) error {
		switch extension := strings.ToLower(filepath.Ext(path)); {
		case extension != ".npy" && extension != ".npz":
			return writeSafetensors(w, items, metadata)
		case metadata != nil:
			return errors.New("a run is saved as safetensors")
		case extension == ".npz":
			return writeNpz(w, items)
		case len(items) != 1:
			return fmt.Errorf("an .npy file holds one tensor, not %d; use .npz", len(items))
		}
		return writeNpy(w, items[0])
	}))
}

func cannotSave(path string, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("cannot save %s: %w", path, cause)
}
