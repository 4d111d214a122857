#include "textflag.h"
#include "stubs.h"

// A stub is entered with Go's arguments in their registers, and touches none of them.
// It puts its own address in R12 (the bytes are LEAQ -7(RIP), R12), and jumps.
#define STUB LONG $0xf9258d4c; WORD $0xffff; BYTE $0xff; JMP enter<>(SB); LONG $0xcccccccc

TEXT stubs<>(SB), NOSPLIT|NOFRAME, $0-0
	STUBS

// A stub's closure is as far into the table as the stub is into the stubs.
TEXT enter<>(SB), NOSPLIT|NOFRAME, $0-0
	LEAQ stubs<>(SB), R13
	SUBQ R13, R12
	LEAQ ·closures(SB), R13
	MOVQ (R13)(R12*1), DX
	MOVQ (DX), R12
	JMP  R12

TEXT ·firstStub(SB), NOSPLIT, $0-8
	LEAQ stubs<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
