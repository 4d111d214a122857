// Package hlo reads what reports need from XLA's HloModuleProto.
package hlo

import (
	"errors"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gotpu/gotpu/internal/ir"
)

// Module is an optimised program.
type Module struct {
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
	// Opcode is as "dot" or "fusion", and Variety as "kLoop" or a custom call's target.
	Opcode, Variety string
	// Type is bytes, for a tuple or a dtype that gotpu lacks.
	Type ir.Type
	// Number is a parameter's.
	Number int
	// Origin is the name in the location of the op that it came from.
	Origin          string
	Operands, Calls []uint64
}

// A field is a number or bytes, by its wire type.
type field struct {
	number uint64
	bytes  []byte
}

type reader struct{ damaged bool }

func (r *reader) fields(b []byte) iter.Seq2[protowire.Number, field] {
	return func(yield func(protowire.Number, field) bool) {
		for len(b) > 0 {
			number, kind, size := protowire.ConsumeField(b)
			if size < 0 {
				r.damaged = true
				return
			}
			var f field
			switch _, _, tag := protowire.ConsumeTag(b); kind {
			case protowire.VarintType:
				f.number, _ = protowire.ConsumeVarint(b[tag:])
			case protowire.BytesType:
				f.bytes, _ = protowire.ConsumeBytes(b[tag:])
			}
			b = b[size:]
			if !yield(number, f) {
				return
			}
		}
	}
}

// numbers appends a repeated field, packed or not.
func (r *reader) numbers(list []uint64, f field) []uint64 {
	if f.bytes == nil {
		return append(list, f.number)
	}
	for b := f.bytes; len(b) > 0; {
		n, size := protowire.ConsumeVarint(b)
		if size < 0 {
			r.damaged = true
			break
		}
		list = append(list, n)
		b = b[size:]
	}
	return list
}

// Parse reads a program in PJRT's format "hlo" or "hlo_with_config".
func Parse(code []byte, format string) (*Module, error) {
	r := new(reader)
	switch format {
	case "hlo":
	case "hlo_with_config":
		for number, f := range r.fields(code) {
			if number == 1 {
				code = f.bytes
			}
		}
	default:
		return nil, errors.ErrUnsupported
	}
	m, entry := &Module{Computations: map[uint64]*Computation{}}, uint64(0)
	for number, f := range r.fields(code) {
		switch number {
		case 3:
			id, c := r.computation(f.bytes)
			m.Computations[id] = c
		case 6:
			entry = f.number
		}
	}
	m.Entry = m.Computations[entry]
	if r.damaged || m.Entry == nil {
		return nil, errors.New("the optimised program cannot be read")
	}
	return m, nil
}

func (r *reader) computation(b []byte) (id uint64, c *Computation) {
	c = new(Computation)
	for number, f := range r.fields(b) {
		switch number {
		case 2:
			c.Instructions = append(c.Instructions, r.instruction(f.bytes))
		case 5:
			id = f.number
		case 6:
			c.Root = f.number
		}
	}
	return id, c
}

func (r *reader) instruction(b []byte) *Instruction {
	in := &Instruction{Type: bytes(0)}
	for number, f := range r.fields(b) {
		switch number {
		case 2:
			in.Opcode = string(f.bytes)
		case 3:
			in.Type = r.shape(f.bytes, 0)
		case 7:
			for number, f := range r.fields(f.bytes) {
				if number == 2 {
					in.Origin = string(f.bytes)
				}
			}
		case 9:
			in.Number = int(f.number)
		case 11, 28:
			in.Variety = string(f.bytes)
		case 35:
			in.ID = f.number
		case 36:
			in.Operands = r.numbers(in.Operands, f)
		case 38:
			in.Calls = r.numbers(in.Calls, f)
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
	for number, f := range r.fields(b) {
		switch {
		case number == 2:
			element = f.number
		case number == 3:
			dims = r.numbers(dims, f)
		case number == 4 && depth < maxDepth:
			parts += r.shape(f.bytes, depth+1).Bytes()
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
