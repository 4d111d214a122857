package code

// Op is what an instruction does. The comments give outputs, and then inputs.
type Op string

// These are gone by the end of lowering.
const (
	Declare Op = "Declare" // variable = first value; a new variable each time it runs
	Renew   Op = "Renew"   // a loop's variable becomes a new one, with the same value
	// Iterate calls In[0] with Func, which may jump to labels outside itself.
	Iterate Op = "Iterate"
)

// These become yaegi's own operations.
const (
	Place   Op = "Place"   // Label is here
	Jump    Op = "Jump"    // to Label
	If      Op = "If"      // jump to Label if In[0], or if In[0] Token In[1]; with Variant, if not
	Return  Op = "Return"  // results
	Move    Op = "Move"    // x = y
	Load    Op = "Load"    // x = what Path leads to from base, indices
	Store   Op = "Store"   // base, indices, value
	Addr    Op = "Addr"    // pointer = base, indices
	Unary   Op = "Unary"   // x = Token y
	Binary  Op = "Binary"  // x = y Token z
	Convert Op = "Convert" // x = y, as the type of x
	Len     Op = "Len"
	Cap     Op = "Cap"
	Push    Op = "Push" // x = slice, one element
	Call    Op = "Call" // results = function, arguments; a variadic one's are in a slice
	Mark    Op = "Mark" // Pos is the line that is running
	// Poll ends the goroutine if it has been asked to stop. With Variant, only if it has not
	// stopped by itself for some time.
	Poll Op = "Poll"
)

// These become calls of hooks.
const (
	New      Op = "New"      // pointer =
	Make     Op = "Make"     // x = sizes
	Literal  Op = "Literal"  // x, or a pointer to it = parts; a slice's length comes last in Keys
	Cast     Op = "Cast"     // x = y, with the same bits
	Recast   Op = "Recast"   // x = y, where yaegi would convert wrongly
	Offset   Op = "Offset"   // pointer = what Path leads to from base, indices
	Slice    Op = "Slice"    // x = base, and the bounds, int or uint64, that Keys numbers: 0 low, 1 high, 2 max
	Append   Op = "Append"   // x = slice, elements
	Extend   Op = "Extend"   // x = slice, slice or string
	Copy     Op = "Copy"     // n = to, from
	Clear    Op = "Clear"    // slice or map
	Size     Op = "Size"     // n = map or channel; with Variant, its capacity
	Extreme  Op = "Extreme"  // x = y, z: the least for Token <, or the greatest
	Complex  Op = "Complex"  // x = real, imaginary
	Parts    Op = "Parts"    // real, imaginary = x
	Rune     Op = "Rune"     // rune, next index = string, index
	Equal    Op = "Equal"    // b = x, y
	Box      Op = "Box"      // interface = value, or another interface
	Assert   Op = "Assert"   // x, and perhaps ok = interface
	Lookup   Op = "Lookup"   // value, and perhaps ok = map, key
	Update   Op = "Update"   // map, key, value
	Delete   Op = "Delete"   // map, key
	Entries  Op = "Entries"  // iterator = map
	Next     Op = "Next"     // ok, key, value = iterator
	Select   Op = "Select"   // index, ok, a value for each receive = channels, each with any value to send
	Close    Op = "Close"    // channel
	Closure  Op = "Closure"  // function = Func with the variables that it captures
	Bind     Op = "Bind"     // function = method, receiver
	Frame    Op = "Frame"    // frame = pointers to the named results
	Enter    Op = "Enter"    // frame, the module whose path labels ops until the function ends, its input
	Defer    Op = "Defer"    // frame, function, arguments
	Go       Op = "Go"       // function, arguments
	Panic    Op = "Panic"    // value
	Recover  Op = "Recover"  // value =; with Variant, it is itself the deferred call
	Print    Op = "Print"    // values, with spaces and a newline if Variant
	Unsafe   Op = "Unsafe"   // x = pointer, count: unsafe's Add, Slice or String
	Reserve  Op = "Reserve"  // length of a string that may be doubled next
	BadIndex Op = "BadIndex" // index, a bound, length; with Variant, the index is unsigned
	BadShift Op = "BadShift" // count
	BadYield Op = "BadYield" // the state of a loop over a function
	Retain   Op = "Retain"   // tensor
	Release  Op = "Release"  // tensor, or a slice of them
	Rebind   Op = "Rebind"   // variable, the tensor that it is about to be given
	Assigned Op = "Assigned" // variable that may now lead to tensors
	Defined  Op = "Defined"  // variable that has been given its first value
	Show     Op = "Show"     // the values that a cell ends with
)

// The states of a loop over a function. Those past Left each name a way out of it.
const (
	Ready = iota
	InBody
	Swallowed // the iterator recovered the body's panic
	Finished
	Left
)

// The directions of a Select's cases.
const (
	Otherwise = iota
	Send
	Receive
)
