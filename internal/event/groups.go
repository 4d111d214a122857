package event

// A model has the same buffer in each layer, and a loop makes the same one at each step. Reports and
// errors show such buffers as one row, under a path that has * for each index in which they differ.

import "strings"

// Family gives a path with * for each index, as "layers.*.mlp".
func Family(path string) string {
	if !strings.ContainsAny(path, "0123456789") {
		return path
	}
	parts := strings.Split(path, ".")
	for i, part := range parts {
		if part != "" && strings.Trim(part, "0123456789") == "" {
			parts[i] = "*"
		}
	}
	return strings.Join(parts, ".")
}

// Pattern gives two paths of one Family as one, with * for each index in which they differ.
func Pattern(a, b string) string {
	if a == b {
		return a
	}
	parts, others := strings.Split(a, "."), strings.Split(b, ".")
	for i := range parts {
		if parts[i] != others[i] {
			parts[i] = "*"
		}
	}
	return strings.Join(parts, ".")
}

// GroupBy collects the items that have the same key, in the order of each key's first.
func GroupBy[T any, K comparable](items []T, key func(T) K) (groups [][]T) {
	places := map[K]int{}
	for _, item := range items {
		k := key(item)
		place, known := places[k]
		if !known {
			place = len(groups)
			places[k] = place
			groups = append(groups, nil)
		}
		groups[place] = append(groups[place], item)
	}
	return groups
}
