package ir

// ForeignAttr encodes, for a Node, one of the count results of a StableHLO module.
func ForeignAttr(result, count int, module string) []int {
	attr := make([]int, 3+(len(module)+7)/8)
	attr[0], attr[1], attr[2] = result, count, len(module)
	for i := range len(module) {
		attr[3+i/8] |= int(module[i]) << (i % 8 * 8)
	}
	return attr
}

// ForeignOf undoes ForeignAttr.
func ForeignOf(attr []int) (result, count int, module string) {
	text := make([]byte, attr[2])
	for i := range text {
		text[i] = byte(attr[3+i/8] >> (i % 8 * 8))
	}
	return attr[0], attr[1], string(text)
}

// Analysis is what XLA says of one run of an executable.
type Analysis struct {
	FLOPs, BytesAccessed float64
	// AliasedBytes is the part of the outputs that takes the place of arguments.
	ArgumentBytes, OutputBytes, AliasedBytes, TemporaryBytes, CodeBytes int64
	// PeakBytes includes the arguments. It is 0 if XLA does not say.
	PeakBytes int64
	// ModelledBytes is gotpu's own figure for that. It is set only for a device that is not there.
	ModelledBytes int64
}

// Growth is how much more memory XLA has in use at the peak of a run than before it. Its own peak may
// leave out the code and some temporaries, so this is the greater of that and their sum.
func (a *Analysis) Growth() int64 {
	return max(a.PeakBytes-a.ArgumentBytes, a.OutputBytes-a.AliasedBytes+a.TemporaryBytes+a.CodeBytes)
}

// Products counts the multiplications that a node asks of the matrix unit.
func (g *Graph) Products(node int) (count float64) {
	switch n := g.Nodes[node]; n.Prim {
	case Dot:
		left := g.Nodes[n.Args[0]].Type.Dims
		return float64(Count(n.Type.Dims)) * float64(left[len(left)-1])
	case Conv:
		return float64(Count(n.Type.Dims)) * float64(Count(g.Nodes[n.Args[1]].Type.Dims[2:]))
	case RaggedDot, RaggedContract:
		return g.RaggedAt(node).Products()
	case Custom:
		grid, body := GridOf(n.Attr)
		for i := range body.Nodes {
			count += float64(Count(n.Type.Dims[:grid.Batched])) * float64(grid.Count()) * body.Products(i)
		}
	}
	return count
}
