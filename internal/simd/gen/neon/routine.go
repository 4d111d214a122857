package main

import (
	"fmt"
	"go/token"
	"go/types"
	"log"
	"slices"
)

// A vec is a register of four lanes. It prints as Go's loads and stores name it.
type vec uint32

func (v vec) String() string { return fmt.Sprint("F", uint32(v)) }

// A scalar is a general register.
type scalar int

func (s scalar) String() string { return fmt.Sprint("R", int(s)) }

// table holds the address of the constants. Some registers above it belong to the linker, the system or Go.
const table scalar = 15

// The registers from firstConstant up hold a routine's constants, unless it has taken them for itself.
const firstConstant vec = 16

// A routine is a function that is being written.
type routine struct {
	file              *file
	name, declaration string
	offsets           map[string]int64
	argumentBytes     int64

	// The prelude loads constants, so that loops need not.
	prelude, body []string
	held          map[uint32]vec
	// A register that has ever been a temporary cannot hold a constant from the prelude on.
	busy, touched [32]bool
	scalars       scalar
}

// begin adds func nameNEON(parameters), which returns at the end of its body.
func (f *file) begin(name, parameters string) *routine {
	r := &routine{file: f, name: name + "NEON", offsets: map[string]int64{}, held: map[uint32]vec{}}
	r.declaration = fmt.Sprintf("func %s(%s)", r.name, parameters)
	signature, err := types.Eval(token.NewFileSet(), nil, token.NoPos, "func("+parameters+")")
	if err != nil {
		log.Fatalf("%s: %v", r.name, err)
	}
	sizes, all := types.SizesFor("gc", "arm64"), slices.Collect(signature.Type.(*types.Signature).Params().Variables())
	for i, offset := range sizes.Offsetsof(all) {
		name := all[i].Name()
		r.offsets[name], r.offsets[name+"_base"], r.offsets[name+"_len"] = offset, offset, offset+8
		r.argumentBytes = offset + sizes.Sizeof(all[i].Type())
	}
	f.routines = append(f.routines, r)
	return r
}

// line adds a label, or an instruction in Go's syntax.
func (r *routine) line(format string, operands ...any) {
	r.body = append(r.body, fmt.Sprintf(format, operands...))
}

// argument returns the address of a parameter, or of a slice's name_base or name_len.
func (r *routine) argument(name string) string {
	offset, known := r.offsets[name]
	if !known {
		log.Fatalf("%s has no parameter %s", r.name, name)
	}
	return fmt.Sprintf("%s+%d(FP)", name, offset)
}

func (r *routine) scalar() scalar {
	if r.scalars == table {
		log.Fatalf("%s needs too many general registers", r.name)
	}
	r.scalars++
	return r.scalars - 1
}

// integer loads an argument of eight bytes.
func (r *routine) integer(name string) scalar {
	s := r.scalar()
	r.line("MOVD %s, %v", r.argument(name), s)
	return s
}

func (r *routine) pointer(slice string) scalar { return r.integer(slice + "_base") }
func (r *routine) length(slice string) scalar  { return r.integer(slice + "_len") }

// stride loads a number of floats as one of bytes.
func (r *routine) stride(name string) scalar {
	s := r.integer(name)
	r.line("LSL $2, %v", s)
	return s
}

// repeat runs a body at least once, and until it has taken n down to zero by steps.
func (r *routine) repeat(label string, n scalar, step int, body func()) {
	r.line("%s:", label)
	body()
	r.line("SUBS $%d, %v", step, n)
	r.line("BGT %s", label)
}

// vector takes a register, until it is released.
func (r *routine) vector() vec {
	i := slices.Index(r.busy[:], false)
	if i < 0 {
		log.Fatalf("%s needs too many vector registers", r.name)
	}
	r.busy[i], r.touched[i] = true, true
	return vec(i)
}

func (r *routine) vectors(n int) []vec {
	all := make([]vec, n)
	for i := range all {
		all[i] = r.vector()
	}
	return all
}

// release frees registers, but for those of constants from the prelude.
func (r *routine) release(all ...vec) {
	for _, v := range all {
		if r.touched[v] {
			r.busy[v] = false
		}
	}
}

// constant returns a register with a pattern in each lane, which must be released and not written.
func (r *routine) constant(pattern uint32) vec {
	if v, known := r.held[pattern]; known {
		return v
	}
	v := vec(len(r.busy) - 1 - len(r.held))
	if v < firstConstant || r.touched[v] {
		return r.loadConstant(pattern)
	}
	address := r.addressOf(pattern)
	r.prelude = append(r.prelude, fmt.Sprintf("FMOVQ %s, %v // %#08x", address, v, pattern))
	r.held[pattern], r.busy[v] = v, true
	return v
}

// loadConstant returns a new register with a pattern in each lane.
func (r *routine) loadConstant(pattern uint32) vec {
	v := r.vector()
	r.line("FMOVQ %s, %v // %#08x", r.addressOf(pattern), v, pattern)
	return v
}

func (r *routine) addressOf(pattern uint32) string {
	if r.prelude == nil {
		r.prelude = []string{fmt.Sprintf("MOVD $constants<>(SB), %v", table)}
	}
	if !slices.Contains(r.file.constants, pattern) {
		r.file.constants = append(r.file.constants, pattern)
	}
	return fmt.Sprintf("%d(%v)", 16*slices.Index(r.file.constants, pattern), table)
}

// load sets an even number of registers from neighbouring floats.
func (r *routine) load(from scalar, all ...vec) {
	for i := 0; i < len(all); i += 2 {
		r.line("FLDPQ %d(%v), (%v, %v)", 16*i, from, all[i], all[i+1])
	}
}

// store is load's reverse.
func (r *routine) store(to scalar, all ...vec) {
	for i := 0; i < len(all); i += 2 {
		r.line("FSTPQ (%v, %v), %d(%v)", all[i], all[i+1], 16*i, to)
	}
}
