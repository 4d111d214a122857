package ir

// An executable may come from a shared cache, and backends run it without checking bounds. So Check
// proves from its data alone that it is safe: it follows each buffer's life through the kernels, and
// bounds every access by its strides and by the clamps of its shifts and indices.

import (
	"errors"
	"fmt"
	"slices"
)

// Check returns an error unless the executable is well typed, reads only
// buffers that are live, and stays inside them whatever its scalars are.
func (x *Executable) Check() error {
	if x.Params < 0 || x.Scalars < 0 || len(x.Buffers) != x.Params+len(x.Kernels) {
		return errors.New("the counts of buffers and kernels disagree")
	}
	c := checker{x: x, live: make([]bool, len(x.Buffers))}
	for i, t := range x.Buffers {
		if err := t.Check(); err != nil {
			return err
		}
		if t.DType.IsComplex() {
			return fmt.Errorf("buffer %d is complex", i)
		}
		c.live[i] = i < x.Params
	}
	for i := range x.Kernels {
		if err := c.kernel(&x.Kernels[i], x.Result(i)); err != nil {
			return fmt.Errorf("kernel %d: %w", i, err)
		}
	}
	for _, out := range x.Outputs {
		if out < x.Params || !c.take(out) {
			return fmt.Errorf("output %d is not a live result", out)
		}
	}
	if slices.Contains(c.live[x.Params:], true) {
		return errors.New("a result is neither freed nor returned")
	}
	return nil
}

type checker struct {
	x           *Executable
	live        []bool
	accumulator Type
	locals      []Type
}

func (c *checker) isLive(b int) bool { return b >= 0 && b < len(c.live) && c.live[b] }

// take ends a buffer's life, and reports whether it had one.
func (c *checker) take(b int) bool {
	if !c.isLive(b) {
		return false
	}
	c.live[b] = false
	return true
}

func (c *checker) kernel(k *Kernel, result int) error {
	if len(k.Stages) == 0 || len(k.Nodes) == 0 {
		return errors.New("it is empty")
	}
	c.accumulator = Type{}
	stages := c.stages
	if k.Stages[0].Prim == Custom {
		stages = c.custom
	} else if k.Rows != 0 {
		stages = c.rowStages
	}
	if err := stages(k, c.x.Buffers[result]); err != nil {
		return err
	}
	if k.Reuses != NoBuffer && (!c.take(k.Reuses) || c.x.Buffers[k.Reuses].Bytes() != c.x.Buffers[result].Bytes()) {
		return errors.New("it reuses a buffer that is dead or of another size")
	}
	c.live[result] = true
	for _, b := range k.Frees {
		if !c.take(b) {
			return fmt.Errorf("it frees dead buffer %d", b)
		}
	}
	return nil
}

func (c *checker) stages(k *Kernel, result Type) error {
	for i := range k.Stages {
		s, dest := &k.Stages[i], result
		if s.Prim.IsRowwise() && (len(k.Stages) > 1 || k.Reuses != NoBuffer) {
			return fmt.Errorf("%v is misplaced", s.Prim)
		}
		if s.Prim.accumulates() {
			if i > 0 || len(k.Stages) > 2 || s.DType != Wide(s.DType) {
				return fmt.Errorf("%v is misplaced", s.Prim)
			}
			if len(k.Stages) == 2 {
				dest.DType = s.DType
			}
		}
		if err := c.stage(s, dest); err != nil {
			return fmt.Errorf("stage %d: %w", i, err)
		}
		c.accumulator = Type{}
		if s.Prim.accumulates() {
			c.accumulator = dest
		}
	}
	return nil
}

func (c *checker) stage(s *Stage, dest Type) error {
	if s.Prim.IsRagged() {
		return c.ragged(s, dest)
	}
	// A Dot's loops are not a tensor's shape, but its operands' and result's are.
	shape := s.Loops
	if s.Prim == Dot && len(shape) >= 3 && shape[len(shape)-1] >= 0 {
		shape = shape[:len(shape)-1]
	}
	if err := (Type{DType: s.DType, Dims: shape}).Check(); err != nil {
		return err
	}
	if s.DType != dest.DType {
		return fmt.Errorf("it stores %v in %v", s.DType, dest)
	}
	if s.Prim.IsPool() {
		return c.pool(s, dest)
	}
	if s.Prim == Conv && (s.Window == nil || len(s.Loads) != 2 || !s.Window.Makes(s.Loops)) {
		return errors.New("its window does not make its result")
	}
	loaded := make([]DType, len(s.Loads))
	for i, a := range s.Loads {
		loops := s.Loops
		if s.Prim == Conv {
			loops = [][]int{s.Window.Input, s.Window.Kernel}[i]
		}
		t, ok := c.source(a.Buffer)
		if !ok || !c.inside(a, loops, t) || a.Buffer == Positions && a.Index != nil {
			return fmt.Errorf("load %d is outside its buffer", i)
		}
		loaded[i] = t.DType
	}
	if s.Prim.IsProduct() {
		if s.Prim == Dot && len(shape) == len(s.Loops) || len(loaded) != 2 || loaded[0] != loaded[1] || Wide(loaded[0]) != s.DType ||
			s.Loads[0].Buffer < 0 || s.Loads[1].Buffer < 0 ||
			s.Precision < Medium || s.Precision > PlainFloat || Count(shape) != Count(dest.Dims) {
			return errors.New("its operands do not make its result")
		}
		return nil
	}
	if err := c.code(s, loaded); err != nil {
		return err
	}
	last := s.Code[len(s.Code)-1].DType
	if s.Prim.IsRowwise() {
		// The result may be reshaped, so only its count tells how much of each row is kept.
		rows := Type{DType: dest.DType, Dims: slices.Clone(s.Loops)}
		if n := len(s.Loops) - 1; n >= 0 && Count(s.Loops[:n]) > 0 {
			rows.Dims[n] = Count(dest.Dims) / Count(s.Loops[:n])
		}
		if !makesRows(s.Prim, Type{DType: last, Dims: s.Loops}, rows) || Count(rows.Dims) != Count(dest.Dims) {
			return errors.New("its rows do not make its result")
		}
		return nil
	}
	if last != s.DType {
		return errors.New("its code does not give its result")
	}
	if s.Prim.IsReduce() {
		lo, hi := s.Reduced[0], s.Reduced[1]
		if lo < 0 || lo > hi || hi > len(s.Loops) || Count(s.Loops[:lo])*Count(s.Loops[hi:]) != Count(dest.Dims) {
			return errors.New("its loops do not make its result")
		}
		return nil
	}
	if s.Prim != Copy && !s.Prim.IsScatter() || s.Prim.IsScatter() != (s.Dest.Index != nil) ||
		s.Prim.Combiner() != Copy && s.Prim != Copy && s.DType != Wide(s.DType) || !c.inside(s.Dest, s.Loops, dest) || !indexed(s.Dest, s.Code) {
		return errors.New("its store is outside its result")
	}
	return nil
}

func (c *checker) source(b int) (Type, bool) {
	switch {
	case b == Positions:
		return Type{DType: Int64, Dims: []int{MaxElements}}, true
	case b == Accumulator:
		return c.accumulator, c.accumulator.DType.Valid()
	case b < Positions && Local(b) < len(c.locals):
		return c.locals[Local(b)], true
	case c.isLive(b):
		return c.x.Buffers[b], true
	}
	return Type{}, false
}

// inside reports whether every position that a reaches is in a buffer of type t.
func (c *checker) inside(a Access, loops []int, t Type) bool {
	if len(a.Strides) != len(loops) {
		return false
	}
	room := Count(t.Dims) - 1 - a.Base
	fits := a.Base >= 0 && room >= 0
	reach := func(stride, steps int) {
		fits = fits && stride >= 0 && steps >= 0 && (stride == 0 || steps <= room/stride)
		room -= stride * steps
	}
	for d, n := range loops {
		reach(a.Strides[d], n-1)
	}
	for _, shift := range a.Shifts {
		if shift.From < 0 || shift.From >= c.x.Scalars {
			return false
		}
		reach(shift.Stride, shift.Max)
	}
	if a.Index != nil {
		reach(a.Index.Stride, a.Index.Max)
	}
	return fits || slices.Contains(loops, 0)
}

// indexed reports whether an access's Index, if any, is an Int64 of code.
func indexed(a Access, code []Instr) bool {
	return a.Index == nil || a.Index.From >= 0 && a.Index.From < len(code) && code[a.Index.From].DType == Int64
}

func (c *checker) code(s *Stage, loaded []DType) error {
	for i, in := range s.Code {
		below := func(n int) bool { return len(in.Args) == 1 && in.Args[0] >= 0 && in.Args[0] < n }
		ok := in.DType.Valid() && !in.DType.IsComplex()
		switch {
		case in.Prim == Param:
			ok = ok && below(len(loaded)) && loaded[in.Args[0]] == in.DType && indexed(s.Loads[in.Args[0]], s.Code[:i])
		case in.Prim == Scalar:
			ok = ok && below(c.x.Scalars)
		case in.Prim.IsElementwise():
			var operands []DType
			for _, a := range in.Args {
				if a < 0 || a >= i {
					return fmt.Errorf("instruction %d reads a later one", i)
				}
				operands = append(operands, s.Code[a].DType)
			}
			ok = ok && checkElementwise(in.Prim, in.DType, operands) == nil
		default:
			ok = ok && in.Prim == Const
		}
		if !ok {
			return fmt.Errorf("instruction %d is malformed", i)
		}
	}
	if len(s.Code) == 0 {
		return errors.New("it has no code")
	}
	return nil
}
