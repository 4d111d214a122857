package source

import (
	"slices"
	"testing"
)

func stackOf(lines ...int) (s *Stack) {
	for _, line := range lines {
		s = s.Push(Pos{Unit: "[1]", Line: line})
	}
	return s
}

func linesOf(s *Stack) (lines []int) {
	for ; s != nil; s = s.Caller {
		lines = slices.Insert(lines, 0, s.Line)
	}
	return lines
}

func TestAStackIsMovedUnderAnotherCaller(t *testing.T) {
	s := stackOf(1, 2, 3, 4)
	moved := s.Moved(stackOf(1, 2), stackOf(9))
	if got := linesOf(moved); !slices.Equal(got, []int{9, 3, 4}) || moved.Hash() != stackOf(9, 3, 4).Hash() {
		t.Errorf("got the lines %v", got)
	}
	if s.Moved(stackOf(2), stackOf(9)) != s {
		t.Error("a stack was moved from under a caller that it does not have")
	}
}

func TestADeepStackKeepsItsEnds(t *testing.T) {
	var s *Stack
	for line := 1; line <= 1000; line++ {
		s = s.Push(Pos{Unit: "[1]", Line: line})
	}
	if lines := linesOf(s); len(lines) != maxDepth || lines[0] != 1 || s.Line != 1000 {
		t.Errorf("got the lines %v", lines)
	}
}
