package vector

// read returns the register into which it loads one vector of an input.
func (b *block) read(in Instr, vector int) int {
	dst, from := b.take(), b.element(in.stream(), in.size(), vector)
	switch {
	case in.Op != Input:
		from.scale = 0
		b.vex(broadcasts[in.size()], dst, 0, from)
	case !b.masked:
		b.vex(loads[in.size()], dst, 0, from)
	case in.size() == 4:
		b.vex(loadMasked, dst, mask, from)
	default:
		b.copyLast(edge(in.size()), from)
		b.vex(loads[in.size()], dst, 0, field(0))
	}
	return dst
}

// write stores one vector of the result.
func (b *block) write(r, vector int) {
	if b.size < 4 {
		packed := b.take()
		if b.size == 2 {
			high := b.take()
			b.vex(encodings[ShiftRight], shifts[ShiftRight], high, register(r))
			b.put(16)
			r = high
		}
		b.vex(permuteHalves, packed, r, register(r))
		b.put(1)
		b.vex(packWords, packed, r, register(packed))
		if b.size == 1 {
			b.vex(packBytes, packed, packed, register(packed))
		}
		r = packed
	}
	switch to := b.element(0, b.size, vector); {
	case !b.masked:
		b.vex(stores[b.size], r, 0, to)
	case b.size == 4:
		b.vex(storeMasked, r, mask, to)
	default:
		b.vex(stores[b.size], r, 0, field(0))
		b.copyLast(to, edge(b.size))
	}
}

// edge is the first slot, through which the last few narrow elements go, since no mask serves them.
func edge(size int) operand { return operand{base: r12, scale: size} }

// copyLast copies those between the edge and a stream. R8 has minus their number.
func (b *block) copyLast(to, from operand) {
	b.put(0x48, 0x6b, 0xc1, byte(-to.scale)) // imul rax, rcx
	b.put(0x4c, 0x8d, 0x24, 0x06)            // lea r12, [rsi + rax]
	top := len(b.code)
	for i := range to.scale {
		for _, half := range []struct {
			opcode byte
			at     operand
		}{{0x8a, from}, {0x88, to}} { // mov al, from; mov to, al
			half.at.offset += i
			b.put(byte(0x40|half.at.base>>3), half.opcode)
			b.operands(rax, half.at)
		}
	}
	b.put(0x48, 0xff, 0xc1) // inc rcx
	b.put(0x48, 0x3b, 0x8e) // cmp rcx, the columns
	b.word(colsField.offset)
	again := b.jump(0x0f, 0x8c) // jl
	b.aim(again, top)
	b.put(0x4c, 0x01, 0xc1) // add rcx, r8
}
