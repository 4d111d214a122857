package checkpoint

// Shards are written under their final names, and count only once the index names them. A
// sharded save that is killed therefore leaves shards that nothing refers to: its own, or the
// ones that it replaced. So it first lists both kinds in a journal. The next save to the folder
// finds the abandoned journal, and removes those of its shards that the index does not name.

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/scratch"
)

const (
	journalPrefix = ".gotpu-shards-"
	journalName   = "journal"
)

// startJournal returns the folder that holds the journal, which the caller must remove.
func startJournal(folder string, shards []string) (*scratch.Folder, error) {
	holder, err := scratch.New(folder, journalPrefix)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(holder.Path, journalName), []byte(strings.Join(shards, "\n")), 0o600); err != nil {
		holder.Remove()
		return nil, err
	}
	return holder, nil
}

// cleanUpKilledSaves removes a folder's abandoned journals, with the shards that they leave unused.
func cleanUpKilledSaves(folder string) {
	for _, holder := range scratch.Abandoned(folder, journalPrefix) {
		inUse, err := indexedShards(folder)
		if err != nil {
			return // without the index, any shard may be needed
		}
		journal, _ := os.ReadFile(filepath.Join(holder, journalName))
		removeShards(folder, strings.Split(string(journal), "\n"), inUse)
		_ = os.RemoveAll(holder)
	}
}

// removeShards spares those that are in use. An index may name any file, and only those that
// are named as shards are ours to remove.
func removeShards(folder string, names, inUse []string) {
	for _, name := range names {
		if shardName.MatchString(name) && !slices.Contains(inUse, name) {
			_ = os.Remove(filepath.Join(folder, name))
		}
	}
}
