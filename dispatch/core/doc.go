// Package core is what ops are written in: tensors, the entry that defines an op, and one
// vocabulary of methods for lowerings, compositions and gradient formulas alike.
//
// A Tensor is in one of two states.
//
// A stored tensor is a view of a Storage. A method on it calls an op, which checks its arguments
// and records a gradient. An op's arguments are stored, and so are the tensors of compositions
// and formulas.
//
// A lowered tensor is a node of the pending graph, and lasts for one op. A method on it records
// primitives, and no gradient flows through them. Call.Read lowers a stored tensor, and
// Tensor.Stored goes the other way.
//
// A method means the same in both states, so x.Mul(x.Sigmoid()) reads the same in a lowering as in
// a formula. One that has no primitives of its own, such as Flip, stores its receiver first.
//
// Nothing here takes a lock, launches a graph or knows how gradients are kept. Those belong to
// the packages above, which core reaches through four interfaces: Dispatcher, Tracer, Region and History.
package core
