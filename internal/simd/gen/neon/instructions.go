package main

import (
	"fmt"
	"log"
	"strings"
)

// An instruction is one of vector arithmetic. Go's assembler lacks most of those, so all are written as words,
// with Arm's syntax beside them. There the result comes first: D, N and M stand for the registers.
type instruction struct {
	word   uint32
	syntax string
}

var (
	fadd  = instruction{0x4e20d400, "fadd D.4s, N.4s, M.4s"}
	fsub  = instruction{0x4ea0d400, "fsub D.4s, N.4s, M.4s"}
	fmul  = instruction{0x6e20dc00, "fmul D.4s, N.4s, M.4s"}
	fdiv  = instruction{0x6e20fc00, "fdiv D.4s, N.4s, M.4s"}
	fmax  = instruction{0x4e20f400, "fmax D.4s, N.4s, M.4s"}
	fmin  = instruction{0x4ea0f400, "fmin D.4s, N.4s, M.4s"}
	fneg  = instruction{0x6ea0f800, "fneg D.4s, N.4s"}
	fsqrt = instruction{0x6ea1f800, "fsqrt D.4s, N.4s"}

	// These add to D, or take from it.
	fmla      = instruction{0x4e20cc00, "fmla D.4s, N.4s, M.4s"}
	fmls      = instruction{0x4ea0cc00, "fmls D.4s, N.4s, M.4s"}
	fmlaFirst = instruction{0x4f801000, "fmla D.4s, N.4s, M.s[0]"}

	fcmeq = instruction{0x4e20e400, "fcmeq D.4s, N.4s, M.4s"}
	fcmge = instruction{0x6e20e400, "fcmge D.4s, N.4s, M.4s"}
	fcmgt = instruction{0x6ea0e400, "fcmgt D.4s, N.4s, M.4s"}

	fcvtns = instruction{0x4e21a800, "fcvtns D.4s, N.4s"}
	scvtf  = instruction{0x4e21d800, "scvtf D.4s, N.4s"}

	add = instruction{0x4ea08400, "add D.4s, N.4s, M.4s"}
	sub = instruction{0x6ea08400, "sub D.4s, N.4s, M.4s"}
	and = instruction{0x4e201c00, "and D.16b, N.16b, M.16b"}
	orr = instruction{0x4ea01c00, "orr D.16b, N.16b, M.16b"}
	eor = instruction{0x6e201c00, "eor D.16b, N.16b, M.16b"}
	mvn = instruction{0x6e205800, "mvn D.16b, N.16b"}
	// bsl takes N's bits where D has ones, and M's elsewhere.
	bsl = instruction{0x6e601c00, "bsl D.16b, N.16b, M.16b"}

	zero      = instruction{0x6f00e400, "movi D.2d, #0"}
	dupFirst  = instruction{0x4e040400, "dup D.4s, N.s[0]"}
	shll      = instruction{0x2e613800, "shll D.4s, N.4h, #16"}
	uxtlBytes = instruction{0x2f08a400, "uxtl D.8h, N.8b"}
	uxtl      = instruction{0x2f10a400, "uxtl D.4s, N.4h"}
	uzp2      = instruction{0x4e405800, "uzp2 D.8h, N.8h, M.8h"}
	trn1      = instruction{0x4e802800, "trn1 D.4s, N.4s, M.4s"}
	trn2      = instruction{0x4e806800, "trn2 D.4s, N.4s, M.4s"}
	trn1Pairs = instruction{0x4ec02800, "trn1 D.2d, N.2d, M.2d"}
	trn2Pairs = instruction{0x4ec06800, "trn2 D.2d, N.2d, M.2d"}
)

func shl(by uint32) instruction  { return shift("shl", 0x4f005400|(32+by)<<16, by) }
func ushr(by uint32) instruction { return shift("ushr", 0x6f000400|(64-by)<<16, by) }
func sshr(by uint32) instruction { return shift("sshr", 0x4f000400|(64-by)<<16, by) }

func shift(name string, word, by uint32) instruction {
	if by < 1 || by > 31 {
		log.Fatalf("%s by %d: a shift is by 1 to 31", name, by)
	}
	return instruction{word, fmt.Sprintf("%s D.4s, N.4s, #%d", name, by)}
}

// emit adds an instruction on its registers, in Arm's order.
func (r *routine) emit(in instruction, registers ...vec) {
	for i, v := range registers {
		in.word |= uint32(v) << []int{0, 5, 16}[i]
		in.syntax = strings.Replace(in.syntax, "DNM"[i:i+1], fmt.Sprint("v", uint32(v)), 1)
	}
	r.line("WORD $%#08x // %s", in.word, in.syntax)
}

// do emits an instruction into a new register.
func (r *routine) do(in instruction, operands ...vec) vec {
	return r.into(r.vector(), in, operands...)
}

// into emits an instruction, and returns the register of its result.
func (r *routine) into(result vec, in instruction, operands ...vec) vec {
	r.emit(in, append([]vec{result}, operands...)...)
	return result
}
