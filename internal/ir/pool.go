package ir

import (
	"errors"
	"slices"
)

// Pool is the geometry of a pooling primitive, whose windows slide over its operand's last
// dimensions. Those are a plane. Along each, element k of window o is the operand's at
// (o×Stride + k×Dilation − Padding) / Spread, and is left out if that is outside it or is not whole.
type Pool struct {
	// Input is the operand's shape, and Windows is that with the count of windows in place of the plane.
	Input, Windows []int

	Size, Stride, Dilation, Padding []int
	// Spread is above 1 only in a PoolSum, and only where Stride is 1. It makes that its own gradient.
	Spread []int
}

// Attr encodes all but the shapes, for a Node.
func (p *Pool) Attr() []int { return slices.Concat(p.Size, p.Stride, p.Dilation, p.Padding, p.Spread) }

// PoolOf undoes Attr.
func PoolOf(attr, input, windows []int) *Pool {
	n := len(attr) / 5
	return &Pool{
		Input:    input,
		Windows:  windows,
		Size:     attr[:n],
		Stride:   attr[n : 2*n],
		Dilation: attr[2*n : 3*n],
		Padding:  attr[3*n : 4*n],
		Spread:   attr[4*n:],
	}
}

// PoolAt returns the geometry of a node that pools.
func (g *Graph) PoolAt(node int) *Pool {
	n := g.Nodes[node]
	windows := n.Type.Dims
	if n.Prim == PoolScatter {
		windows = g.Nodes[n.Args[1]].Type.Dims
	}
	return PoolOf(n.Attr, g.Nodes[n.Args[0]].Type.Dims, windows)
}

// Leading counts the dimensions before the plane.
func (p *Pool) Leading() int { return len(p.Input) - len(p.Size) }

// Taps counts the elements of a window that can be in the input, on average.
func (p *Pool) Taps() float64 {
	taps := 1.0
	for d, size := range p.Size {
		taps *= min(float64(size)/float64(p.Spread[d]), float64(p.Input[p.Leading()+d]))
	}
	return taps
}

// Dilated reports whether a window's elements lie apart along some dimension.
func (p *Pool) Dilated() bool { return slices.Max(p.Dilation) > 1 }

// wellFormed reports whether a primitive can have the geometry. Its limits keep positions inside an int64.
func (p *Pool) wellFormed(prim Prim) bool {
	n, leading := len(p.Size), p.Leading()
	if n < 1 || n > MaxSpatial || leading < 0 || len(p.Windows) != len(p.Input) || len(p.Padding) != n ||
		(Type{DType: Bool, Dims: p.Input}).Check() != nil || (Type{DType: Bool, Dims: p.Windows}).Check() != nil {
		return false
	}
	for _, list := range [][]int{p.Size, p.Stride, p.Dilation, p.Spread} {
		if len(list) != n || slices.Min(list) < 1 || slices.Max(list) > MaxWindowStep {
			return false
		}
	}
	const farthest = 1 << 62
	for d, spread := range p.Spread {
		if spread > 1 && (prim != PoolSum || p.Stride[d] > 1) || p.Padding[d] < 0 || p.Padding[d] > farthest ||
			p.Windows[leading+d] > farthest/2/p.Stride[d] || p.Input[leading+d] > farthest/2/spread {
			return false
		}
	}
	return slices.Equal(p.Input[:leading], p.Windows[:leading]) && (prim != PoolScatter || !p.Dilated())
}

// makes reports whether a pooling primitive takes operands of some dtypes to a result of one.
func (p *Pool) makes(prim Prim, operands []DType, result DType) bool {
	switch {
	case !p.wellFormed(prim):
		return false
	case prim == PoolScatter:
		return len(operands) == 2 && operands[0] == operands[1] && result == Wide(operands[0])
	case prim == PoolArgMax:
		return len(operands) == 1 && result == Int64
	}
	return len(operands) == 1 && result == Wide(operands[0])
}

// Result is the shape that a primitive gives.
func (p *Pool) Result(prim Prim) []int {
	if prim == PoolScatter {
		return p.Input
	}
	return p.Windows
}

func verifyPool(n Node, args []Type) bool {
	if len(args) == 0 {
		return false
	}
	dtypes, windows := []DType{args[0].DType}, n.Type.Dims
	for _, a := range args[1:] {
		dtypes = append(dtypes, a.DType)
		windows = a.Dims
	}
	p := PoolOf(n.Attr, args[0].Dims, windows)
	return p.makes(n.Prim, dtypes, n.Type.DType) && slices.Equal(n.Type.Dims, p.Result(n.Prim))
}

func (c *checker) pool(s *Stage, dest Type) error {
	p := s.Pool
	if p == nil || len(s.Loads) > 2 || len(s.Code) > 0 {
		return errors.New("it has no windows")
	}
	var dtypes []DType
	for i, a := range s.Loads {
		t, ok := c.source(a.Buffer)
		if !ok || a.Buffer < 0 || a.Index != nil || !c.inside(a, [][]int{p.Input, p.Windows}[i], t) {
			return errors.New("an operand is outside its buffer")
		}
		dtypes = append(dtypes, t.DType)
	}
	if !p.makes(s.Prim, dtypes, s.DType) || !slices.Equal(s.Loops, p.Result(s.Prim)) || Count(s.Loops) != Count(dest.Dims) {
		return errors.New("its windows do not make its result")
	}
	return nil
}
