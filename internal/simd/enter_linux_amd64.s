//go:build !purego

#include "textflag.h"

// func enter(code *byte, frame *vector.Frame)
TEXT ·enter(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ code+0(FP), AX
	MOVQ frame+8(FP), SI
	JMP  AX
