package vector

import (
	"math"
	"slices"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
)

// Frame is all that assembled code is told. It goes over Rows of Cols elements, of which there must
// be some, and touches no element outside them. It uses up Rows and the Streams' addresses.
type Frame struct {
	// Slots that hold what registers cannot. They come first, so that they are aligned if the Frame is.
	_          [maxSlots][8]float32
	Guard      Guard
	Rows, Cols int
	// Stopped is the column at which Guarded code has stopped, if it leaves Rows above 0. Rows then counts that column's row.
	Stopped int
	// Streams has the result's first, and then the inputs'. A Folded row has one result.
	Streams [MaxStreams]Stream
	// Ahead is an address from which it prefetches four bytes for each element, unless it is far below 0.
	Ahead int
}

// A Guard stops Guarded code before it stores some vectors, unless each lane of their sum, under the mask, is at most the limit.
type Guard struct {
	mask  [8]uint32
	limit [8]float32
}

// NewGuard returns a Guard whose lanes are all alike.
func NewGuard(mask uint32, limit float32) (g Guard) {
	for lane := range g.mask {
		g.mask[lane], g.limit[lane] = mask, limit
	}
	return g
}

// A Stream is the address of a first row, and the bytes from each row to the next.
type Stream struct {
	At   uintptr
	Step int
}

// Point sets a stream, whose rows are step bytes apart. The caller must keep them alive, and off its stack.
func (f *Frame) Point(stream int, rows []byte, step int) {
	f.Streams[stream] = Stream{uintptr(unsafe.Pointer(&rows[0])), step}
}

// InputOf returns the Imm of a step that reads input n. An element of 1 or 2 bytes is in the low bits of its lane.
func InputOf(n, size int) uint32 { return uint32(n | (4-size)<<16) }

func (in *Instr) stream() int { return 1 + int(in.Imm&0xffff) }
func (in *Instr) size() int   { return 4 - int(in.Imm>>16) }

// Bounds on a Frame.
const (
	MaxStreams = 256
	maxSlots   = 768
)

// Stored, in the place of an Op that folds each row, has every element stored. So does Guarded, until the Frame's Guard stops it.
const Stored, Guarded = Const, Input

// When a value is computed.
const (
	never = iota
	atStart
	eachRow
	eachElement
)

type assembler struct {
	code
	program Program
	fold    Op
	size    int // of a stored element
	// stops has the jumps that a guard takes, if the code is guarded.
	guarded bool
	stops   []int
	when    []int
	// homes is where each constant is, and each value that is computed before the loop that reads it.
	homes     []operand
	slots     int
	most      int // slots in use at once
	constants []uint32
}

func field(offset uintptr) operand { return operand{base: rsi, offset: int(offset)} }

var colsField = field(unsafe.Offsetof(Frame{}.Cols))

func address(stream int) operand {
	return field(unsafe.Offsetof(Frame{}.Streams) + uintptr(stream)*unsafe.Sizeof(Stream{}))
}

// Assemble returns x86-64 code that stores a program's last value, or folds each row of it with Add, Max or Min.
// It stores all of the value, its high two bytes or its lowest byte, as size says. It returns nil if the program is
// too large. The code takes a Frame's address in RSI, and uses no stack.
//
// A fold takes whole groups of four vectors in four sums, folds those to one, and takes the rest in that.
func Assemble(p Program, fold Op, size int) []byte {
	p = slices.Clip(p)
	if fold == Max { // which is the opposite of the least opposite
		p.Primitive(ir.Neg, Value(len(p)-1))
	}
	a := &assembler{code: make(code, 0, 2048), program: p, fold: fold, size: size, homes: make([]operand, len(p))}
	if fold == Guarded {
		a.fold, a.guarded = Stored, true
	}
	streams := a.schedule()
	a.put(0x48, 0x8d, 0x15, 0, 0, 0, 0) // lea rdx, [rip + data]
	start := len(a.code)
	a.block(atStart, 1, false)

	top := len(a.code)
	a.block(eachRow, 1, false)
	a.row()
	for _, stream := range streams {
		step := address(stream)
		step.offset += int(unsafe.Offsetof(Stream{}.Step))
		a.integer(move, rax, step)
		a.integer(addTo, rax, address(stream))
	}
	a.put(0x48, 0x6b, 0xc1, 4) // imul rax, rcx
	a.integer(addTo, rax, field(unsafe.Offsetof(Frame{}.Ahead)))
	a.integer(decrement, 1, field(unsafe.Offsetof(Frame{}.Rows)))
	again := a.jump(0x0f, 0x8f) // jg
	a.aim(again, top)
	for _, stop := range a.stops {
		a.aim(stop, len(a.code))
	}
	a.integer(moveTo, rcx, field(unsafe.Offsetof(Frame{}.Stopped)))
	a.put(0xc5, 0xf8, 0x77, 0xc3) // vzeroupper; ret

	a.put(make([]byte, -len(a.code)&63)...)
	a.aim(start, len(a.code))
	// The data is eight lanes of ones and eight of zeros, for masks, and then each constant eight times.
	for _, pattern := range append([]uint32{math.MaxUint32, 0}, a.constants...) {
		for range 8 {
			a.word(int(pattern))
		}
	}
	if a.most > maxSlots || slices.Max(streams) >= MaxStreams {
		return nil
	}
	return a.code
}

// schedule computes each value as seldom as it can. It returns the streams that are used.
func (a *assembler) schedule() (streams []int) {
	p, last := a.program, len(a.program)-1
	needed := make([]bool, len(p))
	needed[last] = true
	for i, in := range slices.Backward(p) {
		for _, arg := range in.operands() {
			needed[arg] = needed[arg] || needed[i]
		}
	}
	a.when, streams = make([]int, len(p)), []int{0}
	a.slots = 1 // for the last few narrow elements
	for i, in := range p {
		switch {
		case !needed[i]:
		case in.Op == Const:
			a.homes[i] = a.constant(in.Imm)
		case in.Op <= Uniform:
			a.when[i] = [...]int{Input: eachElement, PerRow: eachRow, Uniform: atStart}[in.Op]
			if stream := in.stream(); !slices.Contains(streams, stream) {
				streams = append(streams, stream)
			}
		default:
			a.when[i] = atStart
			for _, arg := range in.operands() {
				a.when[i] = max(a.when[i], a.when[arg])
			}
		}
	}
	keep := func(v Value, reader int) {
		if when := a.when[v]; when != never && when < reader && a.homes[v] == (operand{}) {
			a.homes[v] = field(uintptr(32 * a.slots))
			a.slots++
		}
	}
	for i, in := range p {
		for _, arg := range in.operands() {
			keep(arg, a.when[i])
		}
	}
	keep(Value(last), eachElement)
	return streams
}

func (a *assembler) constant(pattern uint32) operand {
	at := slices.Index(a.constants, pattern)
	if at < 0 {
		at, a.constants = len(a.constants), append(a.constants, pattern)
	}
	return operand{base: rdx, offset: 64 + 32*at}
}

// The registers of a fold's four sums begin at firstSum. The last few elements' mask is in the second's.
const firstSum, mask = 12, 13

// row writes the loops over one row. RCX counts the elements that are done, and R8 those that are left.
func (a *assembler) row() {
	a.put(0x31, 0xc9) // xor ecx, ecx
	a.integer(move, r8, colsField)
	for i := 0; a.fold != Stored && i < 4; i++ {
		a.vex(load, firstSum+i, 0, a.constant(map[Op]uint32{Max: infinity, Min: infinity}[a.fold]))
	}
	// One vector's steps wait on each other, and a long chain of them would fill the
	// processor's queue before it came to the next vector's. So four take turns.
	a.loop(4)
	if a.fold != Stored {
		a.combine(firstSum, firstSum+2, 0)
		a.combine(firstSum+1, firstSum+3, 0)
		a.combine(firstSum, firstSum+1, 0)
	}
	a.loop(1)

	a.put(0x4d, 0x85, 0xc0) // test r8, r8
	done := a.jump(0x0f, 0x84)
	a.put(0x49, 0xf7, 0xd8, 0x4a, 0x8d, 0x04, 0x82) // neg r8; lea rax, [rdx + 4*r8]
	a.vex(load, mask, 0, operand{base: rax, offset: 32})
	a.block(eachElement, 1, true)
	a.aim(done, len(a.code))

	if a.fold != Stored {
		a.vex(permuteHalves, 1, firstSum, register(firstSum))
		a.put(1)
		a.combine(firstSum, 1, 0)
		for _, order := range []byte{0x4e, 0xb1} {
			a.vex(permute, 1, 0, register(firstSum))
			a.put(order)
			a.combine(firstSum, 1, 0)
		}
		if a.fold == Max {
			a.vex(encodings[Xor], firstSum, firstSum, a.constant(signBit))
		}
		if a.fold != Add {
			a.vex(encodings[Compare], 1, firstSum, register(firstSum))
			a.put(unordered)
			a.vex(encodings[Blend], firstSum, firstSum, a.constant(quietNaN))
			a.put(1 << 4)
		}
		a.integer(move, rax, address(0))
		a.vex(storeFirst, firstSum, 0, operand{base: rax})
	}
}

func (a *assembler) loop(vectors int) {
	a.integer(withByte, 7, register(r8)) // cmp
	a.put(byte(8 * vectors))
	end := a.jump(0x0f, 0x8c) // jl
	top := len(a.code)
	if vectors > 1 {
		a.integer(move, rax, field(unsafe.Offsetof(Frame{}.Ahead)))
		a.put(0x48, 0x85, 0xc0)    // test rax, rax
		skip := a.jump(0x0f, 0x88) // js
		for line := range vectors / 2 {
			a.put(0x0f, 0x18) // prefetcht1
			a.operands(2, operand{base: rax, offset: 64 * line, scale: 4})
		}
		a.aim(skip, len(a.code))
	}
	a.block(eachElement, vectors, false)
	a.put(0x48, 0x81, 0xc1) // add rcx
	a.word(8 * vectors)
	a.integer(withByte, 5, register(r8)) // sub
	a.put(byte(8 * vectors))
	a.integer(withByte, 7, register(r8)) // cmp
	a.put(byte(8 * vectors))
	again := a.jump(0x0f, 0x8d) // jge
	a.aim(again, top)
	a.aim(end, len(a.code))
}

// combine folds register x into a sum, with the help of a spare one. A minimum gives its second operand
// for a NaN or two zeros, so it is taken both ways round. Together their bits make the NaN, or −0.
func (a *assembler) combine(sum, x, spare int) {
	if a.fold == Add {
		a.vex(encodings[Add], sum, sum, register(x))
		return
	}
	a.vex(encodings[Min], spare, x, register(sum))
	a.vex(encodings[Min], sum, sum, register(x))
	a.vex(encodings[Or], sum, sum, register(spare))
}
