// Package pt2 reads the archives that torch.export.save writes. It checks all that they
// claim, and runs nothing: pickles, such as the sample inputs, are never opened.
package pt2

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/archive"
	"github.com/gotpu/gotpu/internal/ir"
)

const maxJSONBytes = 256 << 20

// File is an open archive.
type File struct {
	*Program
	zip *archive.Archive
	// root is the folder that has everything, with its slash.
	root string
	// held is the last storage that was read for a part of it, and bytes its contents.
	held  *Storage
	bytes []byte
}

// Open reads all but the weights' values.
func Open(source io.ReaderAt, size int64) (_ *File, err error) {
	defer catch(&err)
	start := make([]byte, 4)
	if n, _ := source.ReadAt(start, 0); !archive.IsZip(start[:n]) {
		refuseOther(source)
	}
	f := &File{zip: must(archive.Open(source, size))}
	f.checkFormat()
	model := f.modelName()
	text := f.read("models/"+model+".json", maxJSONBytes)
	within("the graph", func() { f.Program = readProgram(text) })
	f.readWeights(model)
	f.Graph.names, f.Graph.record = nil, nil
	return f, nil
}

func refuseOther(source io.ReaderAt) {
	start := make([]byte, 32)
	switch n, _ := source.ReadAt(start, 0); {
	case n == 0:
		refuse("the file is empty")
	case strings.HasPrefix(string(start), "version https://git-lfs"):
		refuse("it is a Git LFS pointer, and not the file itself; fetch that with git lfs pull")
	}
	refuse("it is not a zip archive, as torch.export.save writes")
}

func (f *File) has(name string) bool {
	_, found := f.zip.Size(f.root + name)
	return found
}

func (f *File) size(name string) int64 {
	size, found := f.zip.Size(f.root + name)
	if !found {
		refuse("the archive has no member %.200q", f.root+name)
	}
	return size
}

func (f *File) read(name string, limit int64) []byte { return must(f.zip.ReadFile(f.root+name, limit)) }

func (f *File) word(name string) string { return strings.TrimSpace(string(f.read(name, 64))) }

func (f *File) checkFormat() {
	find := func(base string) bool {
		i := slices.IndexFunc(f.zip.Names(), func(name string) bool { return path.Base(name) == base })
		if i >= 0 {
			f.root = strings.TrimSuffix(f.zip.Names()[i], base)
		}
		return i >= 0
	}
	switch {
	case find("archive_format"):
	case find("serialized_exported_program.json"):
		refuse(oldFormat)
	case find("data.pkl"):
		refuse("it is a pickle from torch.save or torch.jit.save, and nothing is ever unpickled; use torch.export.export and torch.export.save")
	default:
		refuse("the archive is not from torch.export.save: it has no member \"archive_format\"")
	}
	if format, version := f.word("archive_format"), f.word("archive_version"); format != "pt2" || version != "0" {
		refuse("the archive's format is %q, version %q, and only pt2, version 0, can be read", format, version)
	}
	if f.has("byteorder") && f.word("byteorder") != "little" {
		refuse("it was saved on a big-endian machine")
	}
}

const oldFormat = "it is from an older PyTorch, which saved weights as a pickle, and nothing is ever unpickled; export it again with PyTorch 2.10"

// modelName is "model", unless package_pt2 was given another.
func (f *File) modelName() string {
	var names []string
	for _, name := range f.zip.Names() {
		if name, ok := strings.CutPrefix(name, f.root+"models/"); ok && path.Ext(name) == ".json" && !strings.Contains(name, "/") {
			names = append(names, strings.TrimSuffix(name, ".json"))
		}
	}
	switch {
	case slices.Contains(names, "model"):
		return "model"
	case len(names) == 0:
		refuse("the archive has no exported program; one from AOTInductor has only machine code")
	case len(names) > 1:
		refuse("the archive has %d programs, and none is named \"model\"; save one with torch.export.save", len(names))
	}
	return names[0]
}

func (f *File) readWeights(model string) {
	if f.has("data/weights/" + model + ".pt") {
		refuse(oldFormat)
	}
	payloads := func(kind string) (all map[string]payloadRecord) {
		text := f.read("data/"+kind+"/"+model+"_"+kind+"_config.json", maxJSONBytes)
		within("the list of "+kind, func() { all = decodeBounded[struct{ Config map[string]payloadRecord }](text).Config })
		return all
	}
	weights, constants := payloads("weights"), payloads("constants")
	storages, seen := map[string]*Storage{}, map[string]bool{}
	for _, w := range f.Weights {
		within("the weight "+printable(w.Name), func() {
			if seen[w.Name] || w.Name != printable(w.Name) {
				refuse("its name is repeated, or is not a name")
			}
			seen[w.Name] = true
			if payload, found := weights[w.Name]; found {
				f.locate(w, "data/weights/", payload, storages)
			} else if payload, found := constants[w.Name]; found {
				f.locate(w, "data/constants/", payload, storages)
			} else {
				refuse("the archive does not have it")
			}
		})
	}
	tie(f.Weights)
	f.tieValueless()
	slices.SortStableFunc(f.Weights, func(a, b *Weight) int { return a.Storage.place() - b.Storage.place() })
}

// ReadStorage fills dst with all of a storage's elements.
func (f *File) ReadStorage(s *Storage, dst []byte) error {
	r, err := f.zip.Open(f.root + s.name)
	if err != nil {
		return err
	}
	defer r.Close()
	if s.Widened != nil {
		stored := make([]byte, s.Count*s.Size())
		if _, err := io.ReadFull(r, stored); err != nil {
			return err
		}
		return s.Widened.Convert(dst, stored)
	}
	if _, err = io.ReadFull(r, dst); s.DType == ir.Bool {
		for i, b := range dst {
			dst[i] = min(b, 1)
		}
	}
	return err
}

// ReadWeight fills dst with the elements of w's Compact type. Weights of one storage
// are listed together, so reading them in order unpacks it once.
func (f *File) ReadWeight(w *Weight, dst []byte) error {
	if w.isWhole() {
		return f.ReadStorage(w.Storage, dst)
	}
	if f.held != w.Storage {
		f.held, f.bytes = nil, make([]byte, w.Storage.Count*w.DType.Size())
		if err := f.ReadStorage(w.Storage, f.bytes); err != nil {
			return err
		}
		f.held = w.Storage
	}
	w.gather(dst, f.bytes)
	return nil
}
