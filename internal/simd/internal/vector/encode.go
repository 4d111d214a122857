package vector

import "encoding/binary"

// code is x86-64 machine code.
type code []byte

func (c *code) put(bytes ...byte) { *c = append(*c, bytes...) }

func (c *code) word(n int) { *c = binary.LittleEndian.AppendUint32(*c, uint32(n)) }

// jump returns the end of an instruction that has yet to be aimed.
func (c *code) jump(opcode ...byte) int {
	c.put(opcode...)
	c.word(0)
	return len(*c)
}

func (c code) aim(from, to int) { binary.LittleEndian.PutUint32(c[from-4:], uint32(to-from)) }

// An operand is a register, or without one, memory at a base plus an offset, plus scale times RCX.
type operand struct {
	inRegister          bool
	base, offset, scale int
}

func register(n int) operand { return operand{inRegister: true, base: n} }

const rax, rcx, rdx, rsi, r8, r12 = 0, 1, 2, 6, 8, 12

func (c *code) operands(first int, last operand) {
	switch reg := byte(first & 7 << 3); {
	case last.inRegister:
		c.put(0xc0 | reg | byte(last.base&7))
		return
	case last.scale > 0:
		c.put(0x84|reg, byte(last.scale/2<<6)|1<<3|byte(last.base&7))
	default:
		c.put(0x80 | reg | byte(last.base&7))
	}
	c.word(last.offset)
}

// Opcodes of 64-bit instructions. Only addTo and moveTo leave their result in the second operand.
const addTo, moveTo, move, decrement, withByte = 0x01, 0x89, 0x8b, 0xff, 0x83

// integer writes a 64-bit instruction. Where it has one operand, first completes the opcode.
func (c *code) integer(opcode byte, first int, second operand) {
	c.put(byte(0x48|first&8>>1|second.base&8>>3), opcode)
	c.operands(first, second)
}

// An encoding is a VEX instruction's map, prefix and opcode.
type encoding [3]byte

var (
	load, store, storeFirst = encoding{1, 0, 0x10}, encoding{1, 0, 0x11}, encoding{1, 2, 0x11}
	loadMasked, storeMasked = encoding{2, 1, 0x2c}, encoding{2, 1, 0x2e}
	// These are by the size of an element. Integers are widened, and are stored once they have been packed.
	broadcasts             = [...]encoding{1: {2, 1, 0x78}, 2: {2, 1, 0x79}, 4: {2, 1, 0x18}}
	loads                  = [...]encoding{1: {2, 1, 0x31}, 2: {2, 1, 0x33}, 4: load}
	stores                 = [...]encoding{1: {1, 1, 0xd6}, 2: {1, 2, 0x7f}, 4: store}
	packWords, packBytes   = encoding{2, 1, 0x2b}, encoding{1, 1, 0x67}
	permuteHalves, permute = encoding{3, 1, 0x06}, encoding{3, 1, 0x04}
	testSigns              = encoding{2, 1, 0x0e}

	// A multiply-add is in its form 213. Adding 0x10 gives 231, and taking that off gives 132.
	encodings = [...]encoding{
		Sqrt: {1, 0, 0x51}, ToInt: {1, 1, 0x5b}, ToFloat: {1, 0, 0x5b},
		ShiftLeft: {1, 1, 0x72}, ShiftRight: {1, 1, 0x72}, ShiftRightSigned: {1, 1, 0x72},
		Add: {1, 0, 0x58}, Sub: {1, 0, 0x5c}, Mul: {1, 0, 0x59}, Div: {1, 0, 0x5e}, Max: {1, 0, 0x5f}, Min: {1, 0, 0x5d},
		And: {1, 0, 0x54}, Or: {1, 0, 0x56}, Xor: {1, 0, 0x57}, AddInts: {1, 1, 0xfe}, SubInts: {1, 1, 0xfa},
		Compare: {1, 0, 0xc2}, Blend: {3, 1, 0x4a}, MulAdd: {2, 1, 0xa8}, MulSub: {2, 1, 0xaa}, NegMulAdd: {2, 1, 0xac},
	}
	// shifts gives what stands in the place of a shift's first register.
	shifts = [len(encodings)]int{ShiftLeft: 6, ShiftRight: 2, ShiftRightSigned: 4}
)

// vex writes an instruction with a three-byte prefix. It is of 256 bits, but for the stores of less.
func (c *code) vex(e encoding, first, second int, third operand) {
	length := 1 << 2
	if e == stores[1] || e == stores[2] || e == storeFirst {
		length = 0
	}
	c.put(0xc4, byte(^first&8<<4|1<<6|^third.base&8<<2)|e[0], byte(^second&15<<3|length)|e[1], e[2])
	c.operands(first, third)
}
