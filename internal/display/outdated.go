package display

// Outdated reports whether f is a cell's function value that can no longer be called, since a later
// cell has replaced something that it uses. The interpreter sets it while the program is initialised.
var Outdated = func(f any) bool { return false }
