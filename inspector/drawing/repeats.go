package drawing

// A stretch of parts that repeats exactly becomes a repeat, which is drawn as its first round. Parts are
// compared without their modules' paths, so a stack of equal blocks is one. A list that is still too long is cut into runs.

import (
	"fmt"
	"slices"
)

const (
	// maxChildren bounds what is laid out at once, since long edges make that quadratic.
	maxChildren = 64
	maxPeriod   = 512
	// minFolded is the fewest steps that are worth folding.
	minFolded = 8
)

// folded replaces each stretch that repeats with one part.
func (o *outline) folded(parts []*part) (result []*part) {
	for len(parts) > 0 {
		period, rounds := longestRepeat(parts)
		if rounds < 2 {
			result = append(result, parts[0])
			parts = parts[1:]
			continue
		}
		stretch := parts[:period*rounds]
		var each []*part
		for one := range slices.Chunk(stretch, period) {
			if period > 1 {
				one = o.bounded(o.folded(one))
			}
			if len(one) > 1 {
				one = []*part{o.group(round, fmt.Sprintf("round %d", len(each)+1), one)}
			}
			each = append(each, one[0])
		}
		p := o.group(repeat, "", o.bounded(each))
		p.title, p.sample, p.rounds = repeatTitle(stretch, period, p.module), each[0], rounds
		result = append(result, p)
		parts = parts[period*rounds:]
	}
	return result
}

// longestRepeat finds the repeat that covers the most of parts from their start.
func longestRepeat(parts []*part) (period, rounds int) {
	for p := 1; p <= min(maxPeriod, len(parts)/2); p++ {
		end := p
		for end < len(parts) && parts[end].signature == parts[end-p].signature {
			end++
		}
		if n := end / p; n > 1 && n*p > period*rounds && parts[n*p-1].last-parts[0].first+1 >= minFolded {
			period, rounds = p, n
		}
	}
	return period, rounds
}

// bounded gathers parts into runs, until there are at most maxChildren.
func (o *outline) bounded(parts []*part) []*part {
	for len(parts) > maxChildren {
		var runs []*part
		for some := range slices.Chunk(parts, min(maxChildren/2, len(parts)/4)) {
			if len(some) > 1 {
				some = []*part{o.group(run, fmt.Sprintf("%ss %d to %d", o.Form, some[0].first+1, some[len(some)-1].last+1), some)}
			}
			runs = append(runs, some[0])
		}
		parts = runs
	}
	return parts
}

// shown returns what is drawn inside an open group. That is one round of a loop or a repeat,
// and beside it any that does something else as well.
func (p *part) shown() []*part {
	switch {
	case p.sample == nil:
		return p.children
	case p.kind == loop && slices.ContainsFunc(p.children, func(kind *part) bool { return kind.aside }):
		return slices.DeleteFunc(slices.Clone(p.children), func(kind *part) bool { return !kind.aside && kind != p.sample })
	case p.sample.kind == round || p.sample.kind == module:
		return p.sample.children
	}
	return []*part{p.sample}
}

// scope is the module that what a group shows is within.
func (p *part) scope() string {
	if p.kind == repeat && p.sample.kind == module {
		return p.sample.module
	}
	return p.module
}
