package tensor

// SparseGrad returns the gradient that a table has collected from sparse lookups, as the indices of some rows and
// a row of values for each. It returns nils if the gradient is dense, or if there is none.
//
// The indices ascend. One that was looked up several times is listed as often: its last entry has the sum, and
// the others are zeros. [Tensor.Grad] gives the same gradient in the table's shape, and makes it dense from then on.
func (t *Tensor) SparseGrad() (indices, values *Tensor) {
	rows, grad := t.handle().SparseGrad()
	return (*Tensor)(rows), (*Tensor)(grad)
}
