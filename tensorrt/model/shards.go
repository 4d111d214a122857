package model

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
)

const (
	maxIndexBytes = 64 << 20
	maxHubShards  = 4096

	weightsSuffix = ".safetensors"
	indexSuffix   = ".safetensors.index.json"
)

// fetchWeights returns the path of the one file, or of an index whose shards are all beside it.
// The name is that of either, or empty for the usual ones.
func fetchWeights(files *hub.Source, name string) (string, error) {
	switch {
	case strings.HasSuffix(name, indexSuffix):
		return fetchShards(files, path.Clean(name))
	case name != "":
		return fetchFile(files, path.Clean(name))
	}
	single, noSingle := fetchFile(files, "model"+weightsSuffix)
	if !hub.IsAbsent(noSingle) {
		return single, noSingle
	}
	if _, err := fetchFile(files, "model"+indexSuffix); hub.IsAbsent(err) {
		return "", fmt.Errorf("%w; weights are read only from safetensors, and never unpickled", noSingle)
	} else if err != nil {
		return "", err
	}
	return fetchShards(files, "model"+indexSuffix)
}

// fetchShards returns the path of their index.
func fetchShards(files *hub.Source, indexName string) (string, error) {
	// transformers looks for shards in the model's folder, and package checkpoint beside their index.
	if strings.Contains(indexName, "/") {
		return "", fmt.Errorf("%s: transformers_weights is %q, and an index in another folder is not supported", files.Name, indexName)
	}
	indexPath, err := fetchFile(files, indexName)
	if err != nil {
		return "", err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := readJSON(indexPath, maxIndexBytes, &index); err != nil {
		return "", err
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(shards) > maxHubShards {
		return "", fmt.Errorf("%s: %d shards are more than the limit of %d", indexPath, len(shards), maxHubShards)
	}
	if _, err := fetchFiles(files, shards...); err != nil {
		return "", err
	}
	return indexPath, nil
}
