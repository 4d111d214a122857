package vector

import (
	"math"
	"slices"
	"unsafe"
)

// A block is straight code: the steps of one time, each written for several vectors in turn.
// When it runs out of registers, it gives up the one that it will need last.
type block struct {
	*assembler
	vectors int
	masked  bool
	// places is by value, and then by vector. What was computed before the block has only its first.
	places []place
	// held gives each register's place, and locked has a bit for those that the step is using.
	held   [16]*place
	locked uint
	// pointers gives the stream whose address each of pointerRegisters holds, plus 1.
	pointers [len(pointerRegisters)]int
	spare    []operand
	inUse    int // slots
}

// A place is where one vector of a value is.
type place struct {
	register int     // plus 1
	memory   operand // unless it is an Input's
	value    Value
	vector   int
	shared   bool // by all the vectors
	// uses lists the turns that have yet to read it.
	uses []int
}

var pointerRegisters = [...]int{3, 7, 9, 10, 11, 13, 15}

func (a *assembler) block(when, vectors int, masked bool) {
	b := &block{assembler: a, vectors: vectors, masked: masked, places: make([]place, len(a.program)*vectors), inUse: a.slots}
	type turn struct {
		value  Value // past the last, for the result
		vector int
	}
	var turns []turn
	last := Value(len(a.program) - 1)
	for v := range last + 2 {
		operands := []Value{last}
		if v <= last {
			operands = a.program[v].operands()
		}
		if v > last && when != eachElement || v <= last && (a.when[v] != when || b.lies(v)) {
			continue
		}
		for vector := range vectors {
			for _, arg := range operands {
				p := b.place(arg, vector, when)
				p.uses = append(p.uses, len(turns))
			}
			turns = append(turns, turn{v, vector})
		}
	}
	for _, t := range turns {
		b.locked = 0
		if t.value > last {
			if a.guarded && t.vector == 0 {
				b.guard(last)
			}
			b.finish(b.place(last, t.vector, when), t.vector)
			continue
		}
		in := a.program[t.value]
		var operands [3]*place
		for i, arg := range in.operands() {
			operands[i] = b.place(arg, t.vector, when)
		}
		made, dst := b.place(t.value, t.vector, when), b.step(in, operands[:in.Op.Arity()], t.vector)
		if made.memory != (operand{}) {
			a.vex(store, dst, 0, made.memory)
		}
		if len(made.uses) > 0 {
			made.register, b.held[dst] = dst+1, made
		}
	}
	a.most = max(a.most, b.inUse)
}

func (b *block) place(v Value, vector, when int) *place {
	shared := b.when[v] != when
	if shared {
		vector = 0
	}
	p := &b.places[int(v)*b.vectors+vector]
	if p.uses == nil {
		p.value, p.vector, p.shared, p.memory = v, vector, shared, b.homes[v]
	}
	return p
}

// element returns the address of a vector of a stream.
func (b *block) element(stream, size, vector int) operand {
	i := stream % len(pointerRegisters)
	if b.pointers[i] != stream+1 {
		b.pointers[i] = stream + 1
		b.integer(move, pointerRegisters[i], address(stream))
	}
	return operand{base: pointerRegisters[i], offset: 8 * size * vector, scale: size}
}

// lies reports whether an instruction can take a value straight from its input.
func (b *block) lies(v Value) bool {
	return b.program[v].Op == Input && b.program[v].size() == 4 && !b.masked
}

// take returns a register that holds nothing, and locks it.
func (b *block) take() int {
	best, latest := 0, -1
	for r, p := range b.held {
		next := math.MaxInt
		if p != nil {
			next = p.uses[0]
		}
		if reserved := b.fold != Stored && r >= firstSum || b.masked && r == mask; !reserved && b.locked&(1<<r) == 0 && next > latest {
			best, latest = r, next
		}
	}
	if p := b.held[best]; p != nil {
		if p.memory == (operand{}) && !b.lies(p.value) {
			if len(b.spare) == 0 {
				b.spare = append(b.spare, field(uintptr(32*b.inUse)))
				b.inUse++
			}
			p.memory, b.spare = b.spare[len(b.spare)-1], b.spare[:len(b.spare)-1]
			b.vex(store, best, 0, p.memory)
		}
		p.register, b.held[best] = 0, nil
	}
	b.locked |= 1 << best
	return best
}

// where returns the operand for a place as it is. If that is in memory, it holds until the next call.
func (b *block) where(p *place) operand {
	switch {
	case p.register > 0:
		return register(p.register - 1)
	case b.lies(p.value):
		return b.element(b.program[p.value].stream(), 4, p.vector)
	}
	return p.memory
}

// fetch returns the register of a place, which it loads if it must.
func (b *block) fetch(p *place) int {
	if p.register == 0 {
		r := b.take()
		b.vex(load, r, 0, b.where(p))
		p.register, b.held[r] = r+1, p
	}
	return p.register - 1
}

// prepare locks the registers of a step's operands, and loads those that the next vector's step will read too.
func (b *block) prepare(operands []*place) {
	for _, p := range operands {
		if p.register > 0 {
			b.locked |= 1 << (p.register - 1)
		}
	}
	for _, p := range operands {
		if p.shared && len(p.uses) > 2 && p.uses[2] <= p.uses[0]+2 {
			b.fetch(p)
		}
	}
}

// release notes that a step has read its operands.
func (b *block) release(operands []*place) {
	for _, p := range operands {
		p.uses = p.uses[1:]
		if len(p.uses) > 0 {
			continue
		}
		if p.register > 0 {
			b.held[p.register-1], p.register = nil, 0
		}
		if p.memory != b.homes[p.value] {
			b.spare = append(b.spare, p.memory)
		}
	}
}

// step returns the register in which it leaves an instruction's result.
func (b *block) step(in Instr, x []*place, vector int) int {
	b.prepare(x)
	e := encodings[in.Op]
	switch op := in.Op; {
	case op <= Uniform:
		return b.read(in, vector)
	case op >= MulAdd:
		return b.multiplyAdd(e, x)
	case len(x) == 2 && x[0].register == 0 && slices.Contains([]Op{Add, Mul, And, Or, Xor, AddInts}, op):
		x[0], x[1] = x[1], x[0]
	}
	first, third, from := 0, 0, x[min(1, len(x)-1)]
	if len(x) > 1 || shifts[in.Op] != 0 {
		first = b.fetch(x[0])
	}
	if in.Op == Blend {
		third = b.fetch(x[2])
	}
	dst := b.destination(x)
	if shifts[in.Op] != 0 {
		b.vex(e, shifts[in.Op], dst, register(first))
	} else {
		b.vex(e, dst, first, b.where(from))
	}
	if in.Op == Blend {
		b.put(byte(third << 4))
	} else if in.Op == Compare || shifts[in.Op] != 0 {
		b.put(byte(in.Imm))
	}
	b.release(x)
	return dst
}

// ends reports whether a place has a register, which it needs no more after this step.
func (p *place) ends() bool { return p.register > 0 && p.uses[len(p.uses)-1] == p.uses[0] }

func (b *block) destination(x []*place) int {
	if i := slices.IndexFunc(x, (*place).ends); i >= 0 {
		return x[i].register - 1
	}
	return b.take()
}

// multiplyAdd writes one of the three forms, each of which overwrites an operand and may read another from memory.
func (b *block) multiplyAdd(e encoding, x []*place) int {
	if !x[0].ends() && (x[1].ends() || x[1].register == 0) {
		x[0], x[1] = x[1], x[0]
	}
	dst, second, third := b.destination(x), x[1], x[2]
	switch {
	case x[0].ends():
	case x[2].ends():
		e[2], third = e[2]+0x10, x[0]
	default:
		b.vex(load, dst, 0, b.where(x[0]))
	}
	if second.register == 0 && third.register > 0 {
		second, third = third, second
		if e[2]&0xf0 == 0xa0 {
			e[2] -= 0x10
		}
	}
	r := b.fetch(second)
	b.vex(e, dst, r, b.where(third))
	b.release(x)
	return dst
}

// guard stops the code unless the Frame's Guard passes all the block's vectors of the result. None of them has
// been stored yet, so an input that they are to overwrite is still there.
func (b *block) guard(result Value) {
	sum := b.take()
	first := b.where(b.place(result, 0, eachElement))
	if !first.inRegister {
		b.vex(load, sum, 0, first)
		first = register(sum)
	}
	sofar := first.base
	for vector := 1; vector < b.vectors; vector++ {
		b.vex(encodings[Add], sum, sofar, b.where(b.place(result, vector, eachElement)))
		sofar = sum
	}
	b.vex(encodings[And], sum, sofar, field(unsafe.Offsetof(Frame{}.Guard)+unsafe.Offsetof(Guard{}.mask)))
	b.vex(encodings[Compare], sum, sum, field(unsafe.Offsetof(Frame{}.Guard)+unsafe.Offsetof(Guard{}.limit)))
	b.put(notAtMost)
	lanes := sum
	if b.masked {
		lanes = mask
	}
	b.vex(testSigns, sum, 0, register(lanes))
	b.stops = append(b.stops, b.jump(0x0f, 0x85)) // jnz
	b.locked = 0
}

// finish stores or folds one vector of the result.
func (b *block) finish(p *place, vector int) {
	x := []*place{p}
	b.prepare(x)
	switch sum := firstSum + vector; {
	case b.fold == Stored:
		b.write(b.fetch(p), vector)
	case b.masked: // the other lanes keep the sum that they have
		r, next := b.fetch(p), b.take()
		b.vex(load, next, 0, register(sum))
		b.combine(next, r, b.take())
		b.vex(encodings[Blend], sum, sum, register(next))
		b.put(mask << 4)
	case b.fold == Add:
		b.vex(encodings[Add], sum, sum, b.where(p))
	default:
		r := b.fetch(p)
		b.combine(sum, r, b.take())
	}
	b.release(x)
}
