// Package fixedmode lets a module tell nn.Train and nn.Eval that they cannot switch it.
package fixedmode

// A Part is a piece of a module that acts differently in training and in evaluation, and that
// is fixed in one of the two. The module keeps a pointer to it in any field, or in a slice.
// nn.Train and nn.Eval find it as they find layers. If they ask for the other mode, they
// fail and switch nothing.
type Part struct {
	// Training is the mode that the part is fixed in.
	Training bool
	// Reason says what is fixed and what the user can do. It ends the error's message.
	Reason string
}
