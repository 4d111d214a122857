package backend

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Options are what a Compiler is told besides the graph.
type Options struct {
	// Eager is set for a graph that no one has asked to have compiled, for which a quick compile
	// matters more than the fastest code.
	Eager bool
	Flags Flags
}

// Flags are the user's options for a compiler. Equal sets are equal strings: lines of name=value, in order.
type Flags string

var flagName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// With returns the flags with some added or replaced.
func (f Flags) With(changes map[string]string) (Flags, error) {
	all := f.Map()
	maps.Copy(all, changes)
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !flagName.MatchString(name) {
			return f, fmt.Errorf("%.60q is not the name of a compiler option, such as xla_allow_excess_precision", name)
		}
		if strings.Contains(all[name], "\n") {
			return f, fmt.Errorf("the value of %s has more than one line", name)
		}
		lines = append(lines, name+"="+all[name])
	}
	return Flags(strings.Join(lines, "\n")), nil
}

// Map returns a new map of the values by name.
func (f Flags) Map() map[string]string {
	all := map[string]string{}
	for line := range strings.Lines(string(f)) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		all[name] = value
	}
	return all
}

// String gives them on one line, or "none".
func (f Flags) String() string {
	if f == "" {
		return "none"
	}
	return strings.ReplaceAll(string(f), "\n", " ")
}
