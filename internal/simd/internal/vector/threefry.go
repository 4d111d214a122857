package vector

import "github.com/gotpu/gotpu/internal/ir"

// Threefry adds the steps of ir.Threefry. Its operands are two words of a key and a counter, and all lanes hold integers.
func (p *Program) Threefry(operands ...Value) Value {
	key0, key1, counter := operands[0], operands[1], operands[2]
	keys := [3]Value{key0, key1, p.do(Xor, p.do(Xor, key0, key1), p.bits(ir.ThreefryParity))}
	x, y := key0, p.do(AddInts, counter, key1)
	for group := range ir.ThreefryGroups {
		for _, by := range ir.ThreefryRotations(group) {
			x = p.do(AddInts, x, y)
			rotated := p.do(Or, p.Emit(ShiftLeft, uint32(by), y), p.Emit(ShiftRight, uint32(32-by), y))
			y = p.do(Xor, rotated, x)
		}
		x = p.do(AddInts, x, keys[(group+1)%3])
		y = p.do(AddInts, y, p.do(AddInts, keys[(group+2)%3], p.bits(uint32(group+1))))
	}
	return p.do(Xor, x, y)
}
