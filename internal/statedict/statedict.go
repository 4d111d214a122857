// Package statedict compares the names and shapes of saved tensors with those that are wanted.
package statedict

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Mismatch returns an error that lists every difference, or nil if there is none.
func Mismatch(wanted, given map[string][]int) error {
	var missing, unexpected, misshapen []string
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if shape, found := given[name]; !found {
			missing = append(missing, fmt.Sprintf("%q", name))
		} else if !slices.Equal(shape, wanted[name]) {
			misshapen = append(misshapen, fmt.Sprintf("%q is %v and not %v", name, shape, wanted[name]))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if _, known := wanted[name]; !known {
			unexpected = append(unexpected, fmt.Sprintf("%q", name))
		}
	}
	problems := slices.Concat(listed("missing ", missing), listed("unexpected ", unexpected), listed("", misshapen))
	if len(problems) == 0 {
		return nil
	}
	return errors.New("the state does not fit: " + strings.Join(problems, "; "))
}

// listed returns one phrase for the first few of some items, or none if there are none.
func listed(prefix string, items []string) []string {
	const most = 6
	if len(items) == 0 {
		return nil
	}
	if len(items) > most {
		items = append(items[:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return []string{prefix + strings.Join(items, ", ")}
}
