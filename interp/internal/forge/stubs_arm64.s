#include "textflag.h"
#include "stubs.h"

// A stub is entered with Go's arguments in their registers, and touches none of them.
// It puts its own address in R19 (the word is ADR 0, R19), and jumps.
#define STUB WORD $0x10000013; B enter<>(SB); WORD $0; WORD $0

TEXT stubs<>(SB), NOSPLIT|NOFRAME, $0-0
	STUBS

// A stub's closure is as far into the table as the stub is into the stubs.
TEXT enter<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $stubs<>(SB), R20
	SUB  R20, R19
	MOVD $·closures(SB), R20
	MOVD (R20)(R19), R26
	MOVD (R26), R19
	B    (R19)

TEXT ·firstStub(SB), NOSPLIT, $0-8
	MOVD $stubs<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
