package ir

// Executable is a compiled Graph: kernels over numbered buffers. It is plain
// data, so one that came from a shared cache can be checked before it runs.
type Executable struct {
	// Buffers holds the graph's Params, then each kernel's result in order.
	Buffers []Type
	Params  int
	Scalars int
	Kernels []Kernel
	Outputs []int // buffers
	// Analysis is set if the executable only describes XLA's, and XLA gives one.
	Analysis *Analysis `json:"-"`
}

// NoBuffer marks the absence of a buffer.
const NoBuffer = -1

// Kernel makes one buffer, by running its stages in order.
type Kernel struct {
	Stages []Stage
	// Rows, if not 0, makes it a row kernel. Each stage is then a Copy or a reduction
	// that makes its result a row at a time. Those but the last make the Locals,
	// which never leave the chip.
	Rows   int    `json:",omitempty"`
	Locals []Type `json:",omitempty"`
	// Reuses is an input that the result overwrites, or NoBuffer.
	Reuses int
	// Frees lists the other buffers that are dead after this kernel.
	Frees []int `json:",omitempty"`
	// Nodes lists the graph's nodes that are computed here, the result's last.
	Nodes []int
	// Cut says why the result is written to memory and not fused onward.
	Cut string
}

// Stage is one loop nest of a kernel. Its Prim says what it does with the last
// value of Code:
//
//   - Copy stores it through Dest.
//   - A scatter combines it with what is at Dest, moved along Dest's Index.
//   - A reduction combines it over the loops from Reduced[0] up to Reduced[1].
//   - A rowwise primitive takes it a row at a time, and is its kernel's only stage.
//   - Dot has no Code. Its loops are batch..., m, n, k, over Loads[0] and Loads[1].
//   - A ragged product is the same, with the loops of Ragged, and the groups' ends in Loads[2].
//   - Conv has no Code. Its loops are its result's, and its Loads' are its Window's.
//   - A pooling primitive is the same, with a Pool: its Loads' loops are that one's Input and Windows.
//   - Custom has only a Loop, and Loads that name whole buffers. It is its kernel's only stage.
//   - Foreign stands for a kernel of XLA's, or a collective, in reports. It cannot be run, and fails Check.
//
// A reduction, a pooling or a product may have a second stage, its epilogue, which reads the
// first's result as the buffer Accumulator.
type Stage struct {
	Prim      Prim
	Loops     []int
	Loads     []Access `json:",omitempty"`
	Code      []Instr  `json:",omitempty"`
	Dest      Access
	Reduced   [2]int
	Precision Precision
	Window    *Window `json:",omitempty"`
	Pool      *Pool   `json:",omitempty"`
	Loop      *Loop   `json:",omitempty"`
	// Share is a ragged product's: see Ragged.
	Share int `json:",omitempty"`
	// Transfer is set for a Copy of a whole buffer over the host's link, which is its kernel's only stage.
	Transfer Direction `json:",omitempty"`
	// Reverse makes an ArgSort descending, and an FFT inverse.
	Reverse bool `json:",omitempty"`
	// Label and Products are a Foreign stage's kind, and its multiplications in the matrix unit.
	Label    string  `json:"-"`
	Products float64 `json:"-"`
	// Collective is set if that stage is one.
	Collective *Collective `json:"-"`
	// DType is the type of the stage's result.
	DType DType
	// Node is the graph's node whose Prim it has.
	Node int `json:",omitempty"`
}

// Buffers that an Access may name besides the Executable's, and those of Local.
const (
	Accumulator = -2 // see Stage
	Positions   = -3 // each element is its own position, as an Int64
)

// Access maps a stage's loop indices to a position in a buffer.
type Access struct {
	Buffer  int
	Base    int
	Strides []int // per loop
	// Shifts move the position by launch scalars.
	Shifts []Shift `json:",omitempty"`
	// Index, if set, moves each element's position by a value of Code.
	Index *Shift `json:",omitempty"`
}

// Shift adds Stride times a number that is first clamped to [0, Max].
type Shift struct {
	From   int
	Stride int
	Max    int
}

// Instr computes one value per loop iteration. Args are earlier instructions,
// except that Param's is one of Loads and Scalar's is a launch scalar.
type Instr struct {
	Prim  Prim
	DType DType
	Args  []int  `json:",omitempty"`
	Lit   Number `json:",omitempty"`
	// Node is the graph's node that is to blame if it makes a NaN or an infinity. A load has none.
	Node int `json:",omitempty"`
}

// Contiguous reports whether the access visits positions 0, 1, 2, ... in turn.
func (a Access) Contiguous(loops []int) bool {
	if a.Base != 0 || len(a.Shifts) > 0 || a.Index != nil {
		return false
	}
	for d, stride := len(loops)-1, 1; d >= 0; d-- {
		if loops[d] > 1 && a.Strides[d] != stride {
			return false
		}
		stride *= loops[d]
	}
	return true
}

// Result is the buffer that kernel k makes.
func (x *Executable) Result(k int) int { return x.Params + k }

// Kind names what the kernel mainly does.
func (k *Kernel) Kind() string {
	first, last := k.Stages[0].Prim, k.Stages[len(k.Stages)-1].Prim
	switch {
	case first == Foreign:
		return k.Stages[0].Label
	case k.Stages[0].Transfer == ToHost:
		return "offload"
	case k.Stages[0].Transfer == FromHost:
		return "reload"
	case k.Rows > 0:
		return "rows"
	case first == Dot || first.IsRagged():
		return "matmul"
	case first == Conv:
		return "convolution"
	case first.IsPool():
		return "pool"
	case first.IsReduce():
		return "reduce"
	case first.IsScan():
		return "scan"
	case first.IsRowwise() || first == Custom:
		return first.String()
	case last.IsScatter():
		return "scatter"
	case len(k.Stages) > 1:
		return "assemble"
	}
	return "map"
}
