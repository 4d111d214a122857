package stablehlo

import "github.com/gotpu/gotpu/internal/ir"

// threefry prints ir.Threefry, with its rounds written out so that XLA can fuse them.
func (p *printer) threefry(key0, key1, counter value) value {
	constant := func(n int) value { return p.constant(ir.Number(n), counter.Type) }
	add := func(a, b value) value { return p.binary("add", a, b) }
	xor := func(a, b value) value { return p.binary("xor", a, b) }
	rotate := func(a value, by int) value {
		high := p.binary("shift_left", a, constant(by))
		low := p.binary("shift_right_logical", a, constant(32-by))
		return p.binary("or", high, low)
	}

	keys := [3]value{key0, key1, xor(xor(key0, key1), constant(ir.ThreefryParity))}
	x, y := key0, add(counter, key1)
	for group := range ir.ThreefryGroups {
		for _, by := range ir.ThreefryRotations(group) {
			x = add(x, y)
			y = xor(rotate(y, by), x)
		}
		x = add(x, keys[(group+1)%3])
		y = add(y, add(keys[(group+2)%3], constant(group+1)))
	}
	return xor(x, y)
}
