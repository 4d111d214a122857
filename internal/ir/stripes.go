package ir

// A plain shard is one run of a dimension. That cannot describe the rows of a [batch, length] that is split by
// length, nor a fused [query, key, value] that is split by heads. A striped shard can: the dimension is cut into
// equal stripes, and the axis splits each of them. DTensor calls that a strided shard.
//
// Write an index in a mixed radix, and each axis's coordinate is one of its digits. The plain axes have the leading
// digits, and a device keeps its elements in the order of the digits that are left. So a reshape to those digits
// moves nothing, and gives plain shards. Whatever must know where an element is goes through that reshape.

import "slices"

// StripesAlong returns how many stripes an axis splits, or 0 if its shards are plain.
func (s *Sharding) StripesAlong(axis int) int {
	if s == nil || s.Stripes == nil {
		return 0
	}
	return s.Stripes[axis]
}

// IsStriped reports whether any axis is.
func (s *Sharding) IsStriped() bool { return s != nil && s.Stripes != nil }

// StripesOf returns the fewest stripes that any axis cuts a dimension into, or 0 if none does.
func (s *Sharding) StripesOf(dim int) (fewest int) {
	for a := 0; s.IsStriped() && a < len(s.Of); a++ {
		if k := s.Stripes[a]; k > 0 && s.Of[a] == Placement(dim) && (fewest == 0 || k < fewest) {
			fewest = k
		}
	}
	return fewest
}

// WithStripes returns s with an axis splitting each of so many stripes of its dimension. Up to 1 is a plain shard.
func (s *Sharding) WithStripes(axis, stripes int) *Sharding {
	if stripes <= 1 || s.Of[axis] < 0 || s.Mesh.Axes[axis].Size == 1 {
		stripes = 0
	}
	if stripes == s.StripesAlong(axis) {
		return s
	}
	changed := *s
	changed.Stripes = make([]int, len(s.Of))
	copy(changed.Stripes, s.Stripes)
	changed.Stripes[axis] = stripes
	if slices.Max(changed.Stripes) == 0 {
		changed.Stripes = nil
	}
	return &changed
}

// Like returns a copy of s that lies along one axis as another sharding does.
func (s *Sharding) Like(axis int, other *Sharding) *Sharding {
	return s.With(axis, other.Along(axis), other.Yielding(axis)).WithStripes(axis, other.StripesAlong(axis))
}

// SameAlong reports whether two shardings give the devices along an axis the same parts.
func (s *Sharding) SameAlong(axis int, other *Sharding) bool {
	return s.Along(axis) == other.Along(axis) && s.StripesAlong(axis) == other.StripesAlong(axis)
}

// blocksAbove returns how many blocks of its dimension an axis splits, whether it is striped or plain.
func (s *Sharding) blocksAbove(axis int) int {
	if k := s.StripesAlong(axis); k > 0 {
		return k
	}
	blocks := 1
	for a := range axis {
		if s.Of[a] == s.Of[axis] && s.StripesAlong(a) == 0 {
			blocks *= s.Mesh.Axes[a].Size
		}
	}
	return blocks
}

// Digits returns a shape with each striped dimension split, so that all the shardings are plain, and what they are
// in that shape. It returns nil if there is none, because shards are uneven or two axes' digits overlap.
func Digits(dims []int, shardings ...*Sharding) (digits []int, plain []*Sharding) {
	digits = []int{}
	for _, s := range shardings {
		if s != nil {
			s = &Sharding{Mesh: s.Mesh, Of: slices.Clone(s.Of), Yields: s.Yields, Keeps: s.Keeps}
		}
		plain = append(plain, s)
	}
	for d, size := range dims {
		cuts := cutsOf(d, size, shardings)
		first, blocks := len(digits), 1
		for _, cut := range cuts {
			if cut%blocks != 0 || size > 0 && cut > size {
				return nil, nil
			}
			digits, blocks = append(digits, cut/blocks), max(cut, 1)
		}
		for i, s := range shardings {
			if s != nil && !s.toDigits(plain[i], d, first, cuts) {
				return nil, nil
			}
		}
	}
	return digits, plain
}

// cutsOf lists, ascending, the numbers of blocks at which a striped axis's digit begins or ends, and the dimension's size.
func cutsOf(dim, size int, shardings []*Sharding) []int {
	cuts := []int{size}
	for _, s := range shardings {
		for a := 0; s.IsStriped() && a < len(s.Of); a++ {
			if k := s.Stripes[a]; k > 0 && s.Of[a] == Placement(dim) {
				cuts = append(cuts, k, k*s.Mesh.Axes[a].Size)
			}
		}
	}
	slices.Sort(cuts)
	return slices.Compact(cuts)
}

// toDigits places the axes that split a dimension, whose digits start at first, and reports whether each has one.
func (s *Sharding) toDigits(plain *Sharding, dim, first int, cuts []int) bool {
	leading := 1
	for a, p := range s.Of {
		if p != Placement(dim) {
			continue
		}
		k, size := s.StripesAlong(a), s.Mesh.Axes[a].Size
		if k == 0 {
			plain.Of[a], leading = Placement(first), leading*size
			continue
		}
		digit := slices.Index(cuts, k) + 1
		for earlier := range a {
			if s.Of[earlier] == p && s.StripesAlong(earlier) == k {
				return false
			}
		}
		if cuts[digit] != k*size {
			return false
		}
		plain.Of[a] = Placement(first + digit)
	}
	return len(cuts) == 1 || cuts[0]%leading == 0
}

// Fits reports whether a shape can have the sharding's stripes.
func (s *Sharding) Fits(dims []int) bool {
	if !s.IsStriped() {
		return true
	}
	digits, _ := Digits(dims, s)
	return digits != nil
}

// ByDevice returns a shape with each striped dimension split into digits, and the order of those that lists the
// dimension's elements shard after shard. That is how plain shards along the same axes would hold them.
func (s *Sharding) ByDevice(dims []int) (digits, order []int) {
	for d, size := range dims {
		if s.StripesOf(d) == 0 {
			digits, order = append(digits, size), append(order, len(digits))
			continue
		}
		var axes []int
		for a, p := range s.Of {
			if p == Placement(d) && s.Mesh.Axes[a].Size > 1 {
				axes = append(axes, a)
			}
		}
		own, blocks := make([]int, len(axes)), 1
		var rest []int
		for _, a := range slices.SortedFunc(slices.Values(axes), func(a, b int) int { return s.blocksAbove(a) - s.blocksAbove(b) }) {
			if above := s.blocksAbove(a); above > blocks {
				rest, digits = append(rest, len(digits)), append(digits, above/blocks)
			}
			own[slices.Index(axes, a)] = len(digits)
			digits = append(digits, s.Mesh.Axes[a].Size)
			blocks = s.blocksAbove(a) * s.Mesh.Axes[a].Size
		}
		if size > blocks {
			rest, digits = append(rest, len(digits)), append(digits, size/blocks)
		}
		order = slices.Concat(order, own, rest)
	}
	return digits, order
}

// Reshaped returns the sharding under which each device has the same elements, in the same order, once a value has
// another shape. If there is none it returns nil, and an axis that is in the way.
func (s *Sharding) Reshaped(from, to []int) (after *Sharding, blocked int) {
	after = &Sharding{Mesh: s.Mesh, Of: slices.Clone(s.Of), Yields: s.Yields, Keeps: s.Keeps}
	above := make([]int, len(s.Of))
	for a, p := range s.Of {
		if p < 0 {
			continue
		}
		size, before := s.Mesh.Axes[a].Size, Count(from[:p])
		after.Of[a] = Replicated
		for e := 0; e < len(to) && Count(to) > 0; e++ {
			blocks, outer := before*s.blocksAbove(a), Count(to[:e])
			untouched := outer == before && to[e] == from[p] && to[e] > 1
			even := from[p]%s.Ways(int(p)) == 0 && to[e] > 1
			if untouched || even && blocks%outer == 0 && outer*to[e]%(blocks*size) == 0 {
				after.Of[a], above[a] = Placement(e), blocks/outer
			}
		}
		if after.Of[a] == Replicated {
			return nil, a
		}
	}
	for a, p := range after.Of {
		if p >= 0 && above[a] != after.blocksAbove(a) {
			if above[a] == 1 && s.Mesh.Axes[a].Size > 1 { // it would lead, and an earlier axis does
				return nil, a
			}
			after = after.WithStripes(a, above[a])
		}
	}
	for a := range after.Of {
		if after.StripesAlong(a) > 0 && !after.Fits(to) {
			return nil, a
		}
	}
	return after, 0
}

// Interleaving returns how many devices take the elements of a dimension of some size in turn, or else 1.
func (s *Sharding) Interleaving(dim, size int) int {
	for a := 0; s != nil && a < len(s.Of); a++ {
		if k := s.StripesAlong(a); s.Of[a] == Placement(dim) && k*s.Mesh.Axes[a].Size == size && k > 0 {
			return s.Mesh.Axes[a].Size
		}
	}
	return 1
}
