package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const (
	singleName  = "model.safetensors"
	indexSuffix = ".index.json"
	maxShards   = 4096
)

// An index says which file beside it holds each tensor.
type index struct {
	Metadata  json.RawMessage   `json:"metadata"`
	WeightMap map[string]string `json:"weight_map"`
}

// findIn returns a folder's checkpoint: that of transformers' name, or else the only one.
func findIn(folder string) (string, error) {
	files, err := os.ReadDir(folder)
	if err != nil {
		return "", err
	}
	ending := func(suffix string) (names []string) {
		for _, f := range files {
			if strings.HasSuffix(f.Name(), suffix) && !strings.HasPrefix(f.Name(), ".") {
				names = append(names, f.Name())
			}
		}
		return names
	}
	singles, indexes := ending(".safetensors"), ending(".safetensors"+indexSuffix)
	for _, name := range []string{singleName, singleName + indexSuffix} {
		if slices.Contains(singles, name) || slices.Contains(indexes, name) {
			return filepath.Join(folder, name), nil
		}
	}
	for _, names := range [][]string{indexes, singles} {
		switch {
		case len(names) == 1 && strings.Contains(names[0], "-of-0"):
			return "", fmt.Errorf("%s holds the shard %q, and no %s", folder, names[0], singleName+indexSuffix)
		case len(names) == 1:
			return filepath.Join(folder, names[0]), nil
		case len(names) > 1:
			return "", fmt.Errorf("%s holds %d checkpoints, such as %q and %q, and no %s; name one", folder, len(names), names[0], names[1], singleName+indexSuffix)
		}
	}
	if pickles := slices.Concat(ending(".bin"), ending(".pt"), ending(".pth")); pickles != nil {
		return "", fmt.Errorf("%s holds no .safetensors file, and %q is %s", folder, pickles[0], pickled)
	}
	return "", fmt.Errorf("%s holds no .safetensors file", folder)
}

// parseIndex returns the index and its shards, sorted. Their names stay inside its folder.
// They may still be links that lead out of it, as in Hugging Face's cache.
func parseIndex(source *mapping) (x index, shards []string, err error) {
	if source.size() > maxHeaderBytes {
		return x, nil, fmt.Errorf("the index is larger than the limit of %s", units.Bytes(maxHeaderBytes))
	}
	text := make([]byte, source.size())
	if _, err := source.ReadAt(text, 0); err != nil {
		return x, nil, err
	}
	if err := pyjson.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &x); err != nil {
		return x, nil, fmt.Errorf("this is not the index of a sharded checkpoint: %w", err)
	}
	if x.WeightMap == nil {
		return x, nil, errors.New("this is not the index of a sharded checkpoint: it has no weight_map")
	}
	shards = slices.Compact(slices.Sorted(maps.Values(x.WeightMap)))
	if len(shards) > maxShards {
		return x, nil, fmt.Errorf("%d shards are more than the limit of %d", len(shards), maxShards)
	}
	for _, name := range shards {
		if !filepath.IsLocal(name) || strings.Contains(name, `\`) || slices.Contains(strings.Split(name, "/"), "..") {
			return x, nil, fmt.Errorf("the shard %.200q is outside the index's folder", name)
		}
	}
	return x, shards, nil
}

func (f *File) readIndex(source *mapping) error {
	x, shards, err := parseIndex(source)
	if err != nil {
		return err
	}
	for _, shard := range shards {
		part, err := f.open(filepath.Join(filepath.Dir(source.path), shard))
		if err != nil {
			return fmt.Errorf("a shard cannot be read: %w", err)
		}
		for _, earlier := range f.sources[:len(f.sources)-1] {
			if os.SameFile(earlier.info, part.info) {
				return fmt.Errorf("the shard %q is the same file as %s", shard, earlier.path)
			}
		}
		entries, err := readSafetensors(part, f.metadata)
		if err != nil {
			return fmt.Errorf("shard %q: %w", shard, err)
		}
		// As in transformers, a tensor that the index leaves out is loaded too.
		for name, e := range entries {
			if home, listed := x.WeightMap[name]; home == shard || !listed {
				f.entries[name] = e
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(x.WeightMap)) {
		if f.entries[name] == nil {
			return fmt.Errorf("it places tensor %.200q in %q, which does not hold it", name, x.WeightMap[name])
		}
	}
	return nil
}

// SaveSharded writes tensors to a folder as transformers does: files with up to shardBytes
// of them each, and model.safetensors.index.json. A larger tensor gets a file of its own.
// They replace the folder's model.safetensors or its shards, all at once or not at all.
func SaveSharded(folder string, tensors map[string]*tensor.Tensor, shardBytes int64) error {
	items, err := itemsOf(tensors)
	if err != nil {
		return cannotSave(folder, err)
	}
	var shards [][]item
	var size int64
	for _, it := range items {
		size += it.Bytes()
		if shards == nil || size > shardBytes {
			shards, size = append(shards, nil), it.Bytes()
		}
		shards[len(shards)-1] = append(shards[len(shards)-1], it)
	}
	switch {
	case shardBytes < 1:
		err = fmt.Errorf("a shard cannot be of %d bytes", shardBytes)
	case len(shards) > maxShards:
		err = fmt.Errorf("%d shards are more than the limit of %d", len(shards), maxShards)
	default:
		err = writeShards(folder, shards)
	}
	return cannotSave(folder, err)
}

// SaveFolder is [SaveSharded], except that tensors which fit in one shard go to model.safetensors, with no index.
func SaveFolder(folder string, tensors map[string]*tensor.Tensor, shardBytes int64) error {
	items, err := itemsOf(tensors)
	if err != nil {
		return cannotSave(folder, err)
	}
	var size int64
	for _, it := range items {
		size += it.Bytes()
	}
	if size > shardBytes || shardBytes < 1 {
		return SaveSharded(folder, tensors, shardBytes)
	}
	if err := Save(filepath.Join(folder, singleName), tensors); err != nil {
		return err
	}
	// The new file hides the old index, so the save has taken effect whatever happens to that.
	outdated, _ := indexedShards(folder)
	if os.Remove(filepath.Join(folder, singleName+indexSuffix)) == nil {
		removeShards(folder, outdated, nil)
	}
	return nil
}

// indexedShards returns the shards that a folder's index names, and none if it has no index.
func indexedShards(folder string) ([]string, error) {
	source, err := openMapping(filepath.Join(folder, singleName+indexSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	_, shards, err := parseIndex(source)
	return shards, errors.Join(err, source.close())
}

// writeShards takes effect when the index is renamed, or when a single file that hides it is removed.
func writeShards(folder string, shards [][]item) error {
	cleanUpKilledSaves(folder)
	outdated, _ := indexedShards(folder) // a damaged index is replaced like any other
	names, err := claimNames(folder, len(shards))
	if err != nil {
		return err
	}
	journal, err := startJournal(folder, slices.Concat(names, outdated))
	if err != nil {
		removeShards(folder, names, nil)
		return err
	}
	defer journal.Remove()
	if err := writeShardsAndIndex(folder, names, shards); err != nil {
		removeShards(folder, names, nil)
		return err
	}
	removeShards(folder, outdated, names)
	if err := os.Remove(filepath.Join(folder, singleName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func writeShardsAndIndex(folder string, names []string, shards [][]item) error {
	x, total := index{WeightMap: map[string]string{}}, int64(0)
	for i, items := range shards {
		if err := replace(filepath.Join(folder, names[i]), func(w io.Writer) error { return writeSafetensors(w, items, nil) }); err != nil {
			return err
		}
		for _, it := range items {
			x.WeightMap[it.name], total = names[i], total+it.Bytes()
		}
	}
	x.Metadata = fmt.Appendf(nil, `{"total_size": %d}`, total)
	text, err := json.MarshalIndent(x, "", "  ")
	if err != nil {
		return err
	}
	if len(text) >= maxHeaderBytes {
		return headerTooLong(uint64(len(text)))
	}
	return replace(filepath.Join(folder, singleName+indexSuffix), func(w io.Writer) error {
		_, err := w.Write(append(text, '\n'))
		return err
	})
}

var shardName = regexp.MustCompile(`^model-\d+-of-\d+(\.\d+)?\.safetensors$`)

// claimNames makes empty files for shards. While older ones have the usual names, these get a number more.
func claimNames(folder string, count int) (names []string, err error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	for try, suffix := 2, ""; len(names) < count; {
		name := fmt.Sprintf("model-%05d-of-%05d%s.safetensors", len(names)+1, count, suffix)
		f, err := os.OpenFile(filepath.Join(folder, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			names, _ = append(names, name), f.Close()
			continue
		}
		removeShards(folder, names, nil)
		if !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		names, suffix, try = nil, fmt.Sprint(".", try), try+1
	}
	return names, nil
}
