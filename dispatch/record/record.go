// Package record is the form in which a runtime keeps what a cell has asked of it, so that the cell
// can be replayed without its code.
//
// A record is a list of entries: the calls that the cell made, in order, and what became of the handles
// that they gave out. It names a handle by a number, and describes each older tensor that the cell used.
// It holds no tensor, no buffer, and none of the user's data or functions.
package record

import (
	"slices"

	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/source"
)

// A Ref numbers a handle within one record, from 1.
type Ref int32

// A Kind says what an entry is of. The comments give its arguments.
type Kind uint8

// These kinds are calls.
const (
	Op          Kind = iota // those that the op was given
	Write                   // an ir.Type
	Read                    // a handle
	Wait                    // none
	Launch                  // none
	Share                   // a handle
	Bound                   // a handle, a dimension and its bound
	Kernel                  // a function that runs one of gotpu's own kernels, and a list of inputs
	RequireGrad             // a handle
	Freeze                  // a handle
	Grad                    // a handle
	ZeroGrad                // a handle
	Backward                // a handle, and a cotangent or nil
	Gradients               // a handle, and a list of inputs
	Distribute              // a handle and an *ir.Sharding
	Place                   // a handle and an *ir.Sharding
	Local                   // a handle and a rank
	FromLocal               // an *ir.Sharding, and a list of handles
	Convert                 // a list of handles, a dtype and a device
	// CallCompiled is a compiled call that did not run its function.
	CallCompiled // a *Routine, a list of arguments, and a list of what it has captured

	// These enclose other entries.
	BeginAtomic     // whether it is an optimiser's step
	BeginCheckpoint // the input
	BeginCompiled   // a *Routine and a list of arguments. Its results are those that the function gets
	EndAtomic       // none
	EndCheckpoint   // none
	EndCompiled     // a list of what the function returned. Its results are those that the caller gets

	lastCall = EndCompiled
)

// These kinds are not calls.
const (
	Free   Kind = lastCall + 1 + iota // a handle
	Bind                              // a handle, and the variable that is to hold it
	Unbind                            // the same
	Label                             // a handle, and the path by which a variable reaches it
	// Retain and Release change a handle's references, and leave it some. They are noted only for the
	// results that a gradient flows through, since those keep a graph alive.
	Retain  // a handle
	Release // a handle
	// EnterModule's site has the module's path, the line that calls it, and as its Label the types along the path.
	EnterModule // none
	LeaveModule // none
)

// IsCall reports whether the kind counts towards a record's Calls.
func (k Kind) IsCall() bool { return k <= lastCall }

// Begins reports whether the kind opens a block, and Ends whether it closes one.
func (k Kind) Begins() bool { return k >= BeginAtomic && k <= BeginCompiled }

// Ends is described with Begins.
func (k Kind) Ends() bool { return k >= EndAtomic && k <= EndCompiled }

// End returns the kind that closes the block which k opens.
func (k Kind) End() Kind { return k - BeginAtomic + EndAtomic }

// A Site is what the entries from one place in the user's code have in common. Within a record,
// equal sites are one pointer.
type Site struct {
	// Op is nil unless Kind is Op.
	Op *core.Op
	// Label is what the user called, as "MatMul".
	Label  string
	At     source.Pos
	Module string
	// Device is where new tensors go, or "" for the first TPU.
	Device string
	// Precision is the scope's level plus one, or 0 outside any.
	Precision int8
	Kind      Kind
	Autocast  ir.DType
	NoGrad    bool
	// Traced is set if a compiled function is being traced.
	Traced bool
}

// An Entry is one event.
type Entry struct {
	*Site
	// Args has a Ref for each handle, and a []any for each list of them.
	Args []any
	// Results leaves out those that are nil.
	Results []Ref
	// Calls counts those that the cell had made before this entry.
	Calls int
}

// Operands lists the handles among the entry's arguments.
func (e Entry) Operands() (refs []Ref) {
	MapRefs(e.Args, func(r Ref) any {
		refs = append(refs, r)
		return r
	})
	return refs
}

// MapRefs returns a copy of some arguments, with what f gives in the place of each handle.
func MapRefs(args []any, f func(Ref) any) []any {
	mapped := slices.Clone(args)
	for i, arg := range args {
		mapped[i] = mapArgument(arg, f)
	}
	return mapped
}

func mapArgument(arg any, f func(Ref) any) any {
	switch arg := arg.(type) {
	case Ref:
		return f(arg)
	case []any:
		return MapRefs(arg, f)
	case core.Keywords:
		named := make(core.Keywords, len(arg))
		for name, value := range arg {
			named[name] = mapArgument(value, f)
		}
		return named
	}
	return arg
}

// A Routine is what a compiled function did while it was traced. Later calls, in any cell, refer to it.
type Routine struct {
	// Entries runs from a BeginCompiled to its EndCompiled. It is nil if the record ended before the call did.
	Entries []Entry
	// Captured has the handles that the entries use, and do not make.
	Captured []Ref
}

// Fill makes a routine of the entries of a traced call. It leaves out what a later call does not do again.
func (r *Routine) Fill(entries []Entry) {
	known := map[Ref]bool{}
	own := map[Ref]bool{}
	for i, e := range entries {
		isEdge := i == 0 || i == len(entries)-1
		isModule := e.Kind == EnterModule || e.Kind == LeaveModule
		switch {
		case e.Kind == Free && own[e.Args[0].(Ref)], isModule:
		case isEdge, e.Traced && e.Kind.IsCall():
		default:
			continue
		}
		for _, ref := range e.Operands() {
			if i > 0 && !own[ref] && !known[ref] {
				known[ref] = true
				r.Captured = append(r.Captured, ref)
			}
		}
		for _, ref := range e.Results {
			own[ref] = true
		}
		r.Entries = append(r.Entries, e)
	}
}

// A Storage describes one that is older than the cell.
type Storage struct {
	ir.Type
	Device   string
	Sharding *ir.Sharding
	// At is the line that made it.
	At source.Pos
	// Names, Path, Parameter and Mutated are its owner's.
	Names              []string
	Path               string
	Parameter, Mutated bool
	// Refs counts the tensors that were views of it.
	Refs int
}

// A Tensor describes one that is older than the cell. Its fields that are indices are -1 for none.
type Tensor struct {
	ir.Type
	// Views leads from the storage, or else from the tensor Base, through which its gradient flows.
	// The views have no functions.
	Storage, Base int
	Views         []core.View
	// Grad is the tensor that it has collected, and GradRows has that one's indices if it is sparse.
	Grad, GradRows int
	Leaf, Tracked  bool
	// Refs counts its references, of which the cell's handles may not be all.
	Refs int
}

// An Import is a handle that is older than the cell.
type Import struct {
	Ref    Ref
	Tensor int
}

// Before is what the cell has used of the session's tensors, each as it was at its first use.
type Before struct {
	Storages []Storage
	Tensors  []Tensor
	Imports  []Import
}
