package ir

// Space is the memory that holds a value of a TPU.
type Space uint8

const (
	// InHBM is where primitives read and write.
	InHBM Space = iota
	// InHost is the host's memory. Only a Transfer makes or reads a value there.
	InHost
	// InVMEM is for a kernel's result that only products read. A TPU computes it tile by tile inside each
	// of those, so it is no kernel of its own there. No graph's node has it.
	InVMEM
)

// Direction is the way in which a kernel copies a buffer over the host's link. It is 0 for any other kernel.
type Direction uint8

// The directions.
const (
	ToHost Direction = iota + 1
	FromHost
)

// In returns t in another memory.
func (t Type) In(s Space) Type {
	t.Space = s
	return t
}
