// Package hlo reads what reports need from XLA's HloModuleProto.
package hlo

import (
	"errors"

	"github.com/gotpu/gotpu/internal/backend/xla/internal/wire"
	"github.com/gotpu/gotpu/internal/ir"
)

// Module is an optimised program.
type Module struct {
	Name         string
	Entry        *Computation
	Computations map[uint64]*Computation
}

// Computation lists each instruction after those that it reads.
type Computation struct {
	Instructions []*Instruction
	Root         uint64
}

// Instruction is one op of a Computation. Its Operands and Calls are IDs.
type Instruction struct {
	ID uint64
	// Name is as "fusion.3", and is how a profile refers to it.
	Name string
	// Opcode is as "dot" or "fusion", and Variety as "kLoop" or a custom call's target.
	Opcode, Variety string
	// Type is bytes, for a tuple or a dtype that gotpu lacks.
	Type  ir.Type
	Tuple bool
	// Number is a parameter's, or the index that a get-tuple-element takes.
	Number int
	// Origin is the name in the location of the op that it came from.
	Origin          string
	Operands, Calls []uint64
}

type reader struct{ wire.Reader }

// Parse reads a program in PJRT's format "hlo" or "hlo_with_config".
func Parse(code []byte, format string) (*Module, error) {
	r := new(reader)
	switch format {
	case "hlo":
	case "hlo_with_config":
		for number, f := range r.Fields(code) {
			if number == 1 {
				code = f.Bytes
			}
		}
	default:
		return nil, errors.ErrUnsupported
	}
	m, entry := &Module{Computations: map[uint64]*Computation{}}, uint64(0)
	for number, f := range r.Fields(code) {
		switch number {
		case 1:
			m.Name = string(f.Bytes)
		case 3:
			id, c := r.computation(f.Bytes)
			m.Computations[id] = c
		case 6:
			entry = f.Number
		}
	}
	m.Entry = m.Computations[entry]
	if r.Damaged || m.Entry == nil {
		return nil, errors.New("the optimised program cannot be read")
	}
	return m, nil
}

func (r *reader) computation(b []byte) (id uint64, c *Computation) {
	c = new(Computation)
	for number, f := range r.Fields(b) {
		switch number {
		case 2:
			c.Instructions = append(c.Instructions, r.instruction(f.Bytes))
		case 5:
			id = f.Number
		case 6:
			c.Root = f.Number
		}
	}
	return id, c
}

func (r *reader) instruction(b []byte) *Instruction {
	in := &Instruction{Type: bytes(0)}
	for number, f := range r.Fields(b) {
		switch number {
		case 1:
			in.Name = string(f.Bytes)
		case 2:
			in.Opcode = string(f.Bytes)
		case 3:
			in.Type = r.shape(f.Bytes, 0)
			in.Tuple = r.Get(f.Bytes, 2).Number == tuple
		case 7:
			for number, f := range r.Fields(f.Bytes) {
				if number == 2 {
					in.Origin = string(f.Bytes)
				}
			}
		case 9, 13:
			in.Number = int(f.Number)
		case 11, 28:
			in.Variety = string(f.Bytes)
		case 35:
			in.ID = f.Number
		case 36:
			in.Operands = r.Numbers(in.Operands, f)
		case 38:
			in.Calls = r.Numbers(in.Calls, f)
		}
	}
	return in
}

func bytes(n int64) ir.Type {
	return ir.Type{DType: ir.Uint8, Dims: []int{int(min(n, ir.MaxElements))}}
}

var (
	dtypes = map[uint64]ir.DType{
		1: ir.Bool, 2: ir.Int8, 3: ir.Int16, 4: ir.Int32, 5: ir.Int64, 6: ir.Uint8, 10: ir.Float16, 11: ir.Float32, 12: ir.Float64,
		16: ir.BFloat16, 19: ir.Float8E5M2, 20: ir.Float8E4M3FN,
	}
	// otherSizes is of u16, u32, u64, c64 and c128.
	otherSizes = map[uint64]int64{7: 2, 8: 4, 9: 8, 15: 8, 18: 16}
)

const (
	tuple    = 13
	maxDepth = 16
)

func (r *reader) shape(b []byte, depth int) ir.Type {
	var element uint64
	var dims []uint64
	var parts int64
	for number, f := range r.Fields(b) {
		switch {
		case number == 2:
			element = f.Number
		case number == 3:
			dims = r.Numbers(dims, f)
		case number == 4 && depth < maxDepth:
			parts += r.shape(f.Bytes, depth+1).Bytes()
		}
	}
	t := ir.Type{DType: max(dtypes[element], ir.Bool)}
	for _, n := range dims {
		t.Dims = append(t.Dims, int(n))
	}
	switch {
	case element == tuple || t.Check() != nil:
		return bytes(parts)
	case dtypes[element] == 0:
		return bytes(t.Bytes() * max(otherSizes[element], 1))
	}
	return t
}
