package source

import "hash/maphash"

// maxDepth bounds a Stack, so that recursion does not make ever more of them.
const maxDepth = 32

// A Stack is a line of the user's, and the lines that called it. It never changes, so callees
// share their callers. The nil Stack is empty.
type Stack struct {
	Pos
	Caller *Stack

	depth int
	hash  uint64
}

var seed = maphash.MakeSeed()

// Push returns the stack of a line that s has called. A stack that is too deep loses its innermost caller.
func (s *Stack) Push(at Pos) *Stack {
	depth := 1
	switch {
	case at.Line == 0 || s != nil && s.Pos == at:
		return s
	case s != nil && s.depth == maxDepth:
		return s.Caller.Push(at)
	case s != nil:
		depth = s.depth + 1
	}
	own := maphash.Comparable(seed, at)
	return &Stack{Pos: at, Caller: s, depth: depth, hash: maphash.Comparable(seed, [2]uint64{own, s.Hash()})}
}

// Hash is the same for stacks of the same lines.
func (s *Stack) Hash() uint64 {
	if s == nil {
		return 0
	}
	return s.hash
}

// Moved returns the stack that s would be if its outer part were not from, but to. It returns s if that is not its outer part.
func (s *Stack) Moved(from, to *Stack) *Stack {
	switch {
	case s == nil:
		return nil
	case s.hash == from.Hash():
		return to
	}
	caller := s.Caller.Moved(from, to)
	if caller == s.Caller {
		return s
	}
	return caller.Push(s.Pos)
}
