package ir

import (
	"errors"
	"fmt"
	"slices"
)

// Local is the buffer by which the stages of a row kernel read the result of its
// stage i. It is its own inverse.
func Local(i int) int { return Positions - 1 - i }

// RowLoops returns how many of the stage's loops count so many rows, if it can make
// its result a row at a time, and otherwise -1.
func (s *Stage) RowLoops(rows int) int {
	most := len(s.Loops)
	switch {
	case slices.Contains(s.Loops, 0) || s.Transfer != 0:
		return -1
	case s.Prim.IsReduce() && s.Reduced[1] == most:
		most = s.Reduced[0]
	case s.Prim != Copy || !s.Dest.Contiguous(s.Loops):
		return -1
	}
	for n := 0; n <= most; n++ {
		if Count(s.Loops[:n]) == rows {
			return n
		}
	}
	return -1
}

// StaysInRow reports whether each of the stage's rows reads only the same row of a buffer of count elements.
func (s *Stage) StaysInRow(a Access, rows, count int) bool {
	split, length := s.RowLoops(rows), count/rows
	reach := a.Base
	for d, n := range s.Loops {
		if d >= split {
			reach += (n - 1) * a.Strides[d]
		} else if n > 1 && a.Strides[d] != Count(s.Loops[d+1:split])*length {
			return false
		}
	}
	return reach < length && len(a.Shifts) == 0 && a.Index == nil
}

func (c *checker) rowStages(k *Kernel, result Type) error {
	if len(k.Locals) != len(k.Stages)-1 {
		return errors.New("its stages and their results differ in number")
	}
	defer func() { c.locals = nil }()
	for i, dest := range append(slices.Clip(k.Locals), result) {
		s := &k.Stages[i]
		c.locals = k.Locals[:i]
		if err := dest.Check(); err != nil {
			return err
		}
		if err := c.stage(s, dest); err != nil {
			return fmt.Errorf("stage %d: %w", i, err)
		}
		whole := s.RowLoops(k.Rows) >= 0 && (s.Prim == Copy && Count(s.Loops) == Count(dest.Dims) || s.Prim != Copy && s.DType == Wide(s.DType))
		if !whole || slices.ContainsFunc(s.Loads, func(a Access) bool {
			return a.Buffer < Positions && !s.StaysInRow(a, k.Rows, Count(k.Locals[Local(a.Buffer)].Dims))
		}) {
			return fmt.Errorf("stage %d does not keep to its rows", i)
		}
	}
	return nil
}
