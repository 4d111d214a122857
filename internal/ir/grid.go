package ir

import (
	"errors"
	"fmt"
	"slices"
)

// Grid is how a Custom kernel goes over its operands: a body is run for each of some
// steps, on one block of each.
//
// The body's Params are the step's position, a block of each of In, and then its state:
// a block of each of Out, and the scratch. Its outputs are the new state. Steps come in
// runs. The state is anything at the start of one, and its blocks of Out are stored at
// the end. Runs share nothing, so they may go in any order.
type Grid struct {
	In, Out []Blocked
	// Batched counts the leading dimensions that the operands and the result share, and that In
	// and Out leave out. The steps are taken for each slice, so a grid does not know their sizes.
	Batched int `json:",omitempty"`
	// Rank counts the numbers of a position. The first is 1 if a run starts there, and otherwise 0.
	Rank int
	// Steps has a row for each: its position, and the index of its block along each
	// dimension of each of In and Out.
	Steps []int
	// Table, if not nil, takes the place of Steps.
	Table *StepTable `json:",omitempty"`

	// The rest changes no result. It is for a TPU's compiler, so the emulator does not keep it.

	// Name is the kernel's.
	Name string `json:"-"`
	// DTypes, if not nil, has each result's own dtype, which the body converts to that of Out as its last step.
	DTypes []DType `json:"-"`
	// VMEM, if not 0, is how many bytes of that to ask for in place of the compiler's default.
	VMEM int64 `json:"-"`
	// Plain has it run as a loop even on a TPU, and not as a Mosaic kernel.
	Plain bool `json:"-"`
}

// Blocked is an array that is cut into blocks. What a block has beyond the array's edge
// is read as zeros, and is not stored.
type Blocked struct {
	Type
	Block []int
}

// BlockType is that of one block.
func (b Blocked) BlockType() Type { return Type{DType: b.DType, Dims: b.Block} }

// Counts gives the number of blocks along each dimension. An empty one has one.
func (b Blocked) Counts() []int {
	counts := make([]int, len(b.Dims))
	for d, size := range b.Block {
		counts[d] = max((b.Dims[d]+size-1)/size, 1)
	}
	return counts
}

// Visited says, for each block of one of Out in row-major order, whether any step has it.
func (g *Grid) Visited(out int) []bool {
	column := g.Rank
	for _, b := range slices.Concat(g.In, g.Out[:out]) {
		column += len(b.Dims)
	}
	counts := g.Out[out].Counts()
	visited := make([]bool, Count(counts))
	for row := range slices.Chunk(g.Steps, g.Width()) {
		number := 0
		for d, count := range counts {
			number = number*count + row[column+d]
		}
		visited[number] = true
	}
	return visited
}

// Width is the length of a row of Steps.
func (g *Grid) Width() int {
	width := g.Rank
	for _, b := range slices.Concat(g.In, g.Out) {
		width += len(b.Dims)
	}
	return width
}

// Count is the number of steps, or with a Table the most that there can be.
func (g *Grid) Count() int {
	if g.Table != nil {
		return g.Table.Length
	}
	return len(g.Steps) / g.Width()
}

// Result is the type of a slice of the kernel's one result: that of its one Out, or else a
// vector of them all in turn. They have the same dtype.
func (g *Grid) Result() Type {
	if len(g.Out) == 1 {
		return g.Out[0].Type
	}
	total := 0
	for _, b := range g.Out {
		total += Count(b.Dims)
	}
	if g.Batched > 0 { // so that no tile pads the batch
		return Type{DType: g.Out[0].DType, Dims: []int{1, total}}
	}
	return Type{DType: g.Out[0].DType, Dims: []int{total}}
}

// ResultDType is the dtype of a result before it shares a buffer with the others.
func (g *Grid) ResultDType(i int) DType {
	if g.DTypes == nil {
		return g.Out[i].DType
	}
	return g.DTypes[i]
}

// Stacked is the type of a batch of t.
func Stacked(batch []int, t Type) Type {
	return Type{DType: t.DType, Dims: slices.Concat(batch, t.Dims)}
}

// takes reports whether the grid makes a result of its operands.
func (g *Grid) takes(operands []Type, result Type) bool {
	if g.Batched > len(result.Dims) {
		return false
	}
	if g.Table != nil && (len(operands) <= g.Tensors() || !g.fitsTable() || !operands[len(g.In)].Equal(g.TableType())) {
		return false
	}
	batch := result.Dims[:g.Batched]
	return result.Equal(Stacked(batch, g.Result())) &&
		slices.EqualFunc(g.In, operands[:len(g.In)], func(b Blocked, t Type) bool { return t.Equal(Stacked(batch, b.Type)) })
}

// Attr encodes a grid and its body, which donates nothing, for a Node.
func (g *Grid) Attr(body *Graph) []int {
	attr := []int{g.Rank, len(g.In), len(g.Out), len(body.Nodes), g.Batched, 0, int(g.VMEM), 0}
	if g.Plain {
		attr[plainFlag] = 1
	}
	lists := func(lists ...[]int) {
		for _, list := range lists {
			attr = append(append(attr, len(list)), list...)
		}
	}
	for _, b := range slices.Concat(g.In, g.Out) {
		lists([]int{int(b.DType)}, b.Dims, b.Block)
	}
	for _, n := range body.Nodes {
		lists([]int{int(n.Prim), int(n.Type.DType), int(n.Lit)}, n.Type.Dims, n.Args, n.Attr)
	}
	lists(body.Outputs, g.Steps, retyped[int]([]byte(g.Name)), retyped[int](g.DTypes))
	if g.Table != nil {
		attr[tableLength] = g.Table.Length
		lists(g.Table.Columns)
	}
	return attr
}

// These are places in an Attr: of Plain, and of the Table's Length, which is 0 if there is none.
const plainFlag, tableLength = 5, 7

func retyped[To, From ~int | ~uint8](from []From) (to []To) {
	for _, n := range from {
		to = append(to, To(n))
	}
	return to
}

// PlainGrid returns a copy of an Attr in which Plain is set.
func PlainGrid(attr []int) []int {
	attr = slices.Clone(attr)
	attr[plainFlag] = 1
	return attr
}

// GridInputs is Tensors, without decoding the rest.
func GridInputs(attr []int) int { return attr[1] + min(attr[tableLength], 1) }

// GridBatched counts an operand's Batched dimensions, without decoding the rest. A table has none.
func GridBatched(attr []int, operand int) int {
	if operand >= attr[1] {
		return 0
	}
	return attr[4]
}

// GridOf undoes Attr.
func GridOf(attr []int) (*Grid, *Graph) {
	g := &Grid{Rank: attr[0], Batched: attr[4], Plain: attr[plainFlag] != 0, VMEM: int64(attr[6])}
	body, rest := new(Graph), attr[tableLength+1:]
	next := func() (list []int) {
		list = slices.Clip(rest[1 : 1+rest[0]])
		rest = rest[1+rest[0]:]
		return list
	}
	all := make([]Blocked, attr[1]+attr[2])
	for i := range all {
		all[i] = Blocked{Type: Type{DType: DType(next()[0]), Dims: next()}, Block: next()}
	}
	for range attr[3] {
		head := next()
		body.Nodes = append(body.Nodes, Node{Prim: Prim(head[0]), Type: Type{DType: DType(head[1]), Dims: next()}, Args: next(), Attr: next(), Lit: Number(head[2])})
	}
	g.In, g.Out = all[:attr[1]], all[attr[1]:]
	body.Outputs = next()
	g.Steps = next()
	g.Name = string(retyped[byte](next()))
	g.DTypes = retyped[DType](next())
	if attr[tableLength] > 0 {
		g.Table = &StepTable{Length: attr[tableLength], Columns: next()}
	}
	return g, body
}

// Loop is a Custom stage's grid and compiled body.
type Loop struct {
	Grid
	// Batch has the sizes of the Batched dimensions.
	Batch []int `json:",omitempty"`
	Body  *Executable
	// Scalars gives the launch's scalar for each of the body's.
	Scalars []int
	// CountScalar is the launch's scalar that counts the rows of a Table.
	CountScalar int `json:",omitempty"`
}

// MaxBlockBytes bounds each of a body's buffers. No chip's VMEM comes near it.
const MaxBlockBytes = 1 << 30

func (c *checker) custom(k *Kernel, result Type) error {
	s := &k.Stages[0]
	l := s.Loop
	if len(k.Stages) > 1 || k.Reuses != NoBuffer || k.Rows != 0 || l == nil || l.Body == nil || len(l.Out) == 0 || len(s.Loads) != l.Tensors() ||
		s.DType != result.DType || len(s.Loops)+len(s.Code) > 0 || len(l.Batch) != l.Batched {
		return errors.New("it is no custom kernel")
	}
	x := l.Body
	if err := x.Check(); err != nil {
		return fmt.Errorf("its body: %w", err)
	}
	params := []Type{{DType: Int64, Dims: []int{l.Rank}}}
	for i, b := range slices.Concat(l.In, l.Out) {
		whole := Stacked(l.Batch, b.Type)
		ok := b.Check() == nil && whole.Check() == nil && len(b.Block) == len(b.Dims) && !slices.Contains(b.Block, 0)
		if i < len(l.In) {
			ok = ok && c.isLive(s.Loads[i].Buffer) && c.x.Buffers[s.Loads[i].Buffer].Bytes() == whole.Bytes()
		} else {
			ok = ok && b.DType == result.DType
		}
		params = append(params, b.BlockType())
		if !ok {
			return fmt.Errorf("array %d does not fit its buffer", i)
		}
	}
	if l.Table != nil {
		table := s.Loads[len(l.In)].Buffer
		if !l.fitsTable() || !c.isLive(table) || c.x.Buffers[table].Bytes() != l.TableType().Bytes() || l.CountScalar < 0 || l.CountScalar >= c.x.Scalars {
			return errors.New("its table does not fit its grid")
		}
	}
	state := 1 + len(l.In)
	ok := l.Rank > 0 && len(params) <= x.Params && slices.EqualFunc(params, x.Buffers[:len(params)], Type.Equal) &&
		slices.EqualFunc(x.Outputs, x.Buffers[state:x.Params], func(b int, t Type) bool { return x.Buffers[b].Equal(t) }) &&
		len(l.Scalars) == x.Scalars && !slices.ContainsFunc(l.Scalars, func(i int) bool { return i < 0 || i >= c.x.Scalars }) &&
		!slices.ContainsFunc(x.Buffers, func(t Type) bool { return t.Bytes() > MaxBlockBytes }) &&
		Count(l.Batch)*Count(l.Result().Dims) == Count(result.Dims) && len(l.Steps)%l.Width() == 0
	for _, inner := range x.Kernels {
		ok = ok && inner.Stages[0].Prim != Custom && !slices.ContainsFunc(append([]int{inner.Reuses}, inner.Frees...), func(b int) bool { return b >= 0 && b < x.Params })
	}
	if !ok {
		return errors.New("its body does not fit its grid")
	}
	return nil
}
