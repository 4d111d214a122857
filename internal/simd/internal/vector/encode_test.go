package vector

import (
	"encoding/hex"
	"testing"
)

// The expected bytes are GNU as's, with the prefixes {vex3} and {disp32}.
func TestInstructionsAreEncodedAsAnAssemblerDoes(t *testing.T) {
	const rbx, rdi, r9, r10 = 3, 7, 9, 10
	for text, c := range map[string]struct {
		write func(c *code)
		want  string
	}{
		"vaddps ymm1, ymm2, ymm3":        {want: "c4e16c58cb", write: func(c *code) { c.vex(encodings[Add], 1, 2, register(3)) }},
		"vsubps ymm9, ymm12, ymm15":      {want: "c4411c5ccf", write: func(c *code) { c.vex(encodings[Sub], 9, 12, register(15)) }},
		"vpaddd ymm5, ymm6, ymm7":        {want: "c4e14dfeef", write: func(c *code) { c.vex(encodings[AddInts], 5, 6, register(7)) }},
		"vfmadd213ps ymm1, ymm2, ymm3":   {want: "c4e26da8cb", write: func(c *code) { c.vex(encodings[MulAdd], 1, 2, register(3)) }},
		"vfnmadd213ps ymm1, ymm2, ymm3":  {want: "c4e26daccb", write: func(c *code) { c.vex(encodings[NegMulAdd], 1, 2, register(3)) }},
		"vmulps ymm0, ymm1, [rsi+64]":    {want: "c4e174598640000000", write: func(c *code) { c.vex(encodings[Mul], 0, 1, field(64)) }},
		"vmovups ymm8, [r9+rcx*4+32]":    {want: "c4417c10848920000000", write: func(c *code) { c.vex(load, 8, 0, operand{base: r9, offset: 32, scale: 4}) }},
		"vmovups [rbx+rcx*4], ymm2":      {want: "c4e17c11948b00000000", write: func(c *code) { c.vex(store, 2, 0, operand{base: rbx, scale: 4}) }},
		"vpmovzxwd ymm3, [rdi+rcx*2+16]": {want: "c4e27d339c4f10000000", write: func(c *code) { c.vex(loads[2], 3, 0, operand{base: rdi, offset: 16, scale: 2}) }},
		"vmovq [r10+rcx+8], xmm4":        {want: "c4c179d6a40a08000000", write: func(c *code) { c.vex(stores[1], 4, 0, operand{base: r10, offset: 8, scale: 1}) }},
		"mov r8, [rsi+256]":              {want: "4c8b8600010000", write: func(c *code) { c.integer(move, r8, field(256)) }},
		"add [rsi+8], rax":               {want: "48018608000000", write: func(c *code) { c.integer(addTo, rax, field(8)) }},
	} {
		var got code
		c.write(&got)
		if hex.EncodeToString(got) != c.want {
			t.Errorf("%s: got %x, want %s", text, got, c.want)
		}
	}
}
