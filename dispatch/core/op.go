package core

import (
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// An Op is one ATen overload, as an entry of the op table. It has exactly one of Lower, View,
// Compose and Several.
type Op struct {
	// Schema is PyTorch's, without its results. An op whose name starts with Private is
	// a step of other ops, and users cannot call it.
	Schema string
	// Aliases lists other names for the op, with spaces between them.
	Aliases string

	// Lower checks the arguments, and gives the result in primitives.
	Lower func(c *Call) *Tensor
	// View checks the arguments, and says which of self's elements the result shares.
	View func(c *Call) View
	// Compose gives the result by calling other ops, whose gradients then serve.
	// It is still launched, checked and reported as one op.
	Compose func(c *Call) *Tensor
	// Several is Compose for any number of results.
	Several func(c *Call) []*Tensor

	// Grads goes with Lower or View. It has a formula for each argument that the result depends on smoothly.
	Grads []Formula
	// Recompute has a composition save only its arguments, and run again in the backward pass.
	Recompute bool

	// InPlace also makes the overload with a trailing underscore.
	InPlace bool
	// Shares lets a composition's results be views of its arguments, or those themselves.
	Shares bool
	// Converts is set with Shares if the result may be new after all, so that Debug mode checks it.
	Converts bool
	// Rebinds makes the caller's handle to self refer to the result.
	Rebinds bool

	// Autocast says what Autocast does to the floating-point arguments. AutocastFor is for an op
	// whose policy depends on them.
	Autocast    CastPolicy
	AutocastFor func(c *Call) CastPolicy
	// Numbers says which Go numbers the op takes as operands.
	Numbers NumberPolicy
	// TakesVarying is set if the op hands each number to a primitive as it is, so that a compiled
	// function can vary it. An op that computes with a number on the host would freeze it.
	TakesVarying bool
	// Devices says what the op does with operands on other devices.
	Devices DevicePolicy

	// Parse fills in the rest.
	Name   string
	Params []Param
	// Mutates is set for a lowering whose result is written to self.
	Mutates bool
}

// Private begins the name of an op that users cannot call.
const Private = "gotpu::"

// A CastPolicy says what Autocast does to an op's floating-point arguments. The policies are
// those of PyTorch's autocast for the CPU. The zero one leaves the arguments alone.
type CastPolicy uint8

const (
	// ToNarrow converts them to Autocast's dtype.
	ToNarrow CastPolicy = iota + 1
	// ToFloat32 converts them to Float32.
	ToFloat32
)

// A NumberPolicy says what an op does with a Go number that its operands' dtype cannot hold. By
// default that is an error for an integer dtype, and a float may overflow as any result may.
type NumberPolicy uint8

const (
	// WrapAround takes any number, since the result is right modulo the range of an integer dtype.
	WrapAround NumberPolicy = iota + 1
	// MustFit refuses it for every dtype, since the op may give the number as it is.
	MustFit
	// MustFitWide is MustFit, but a narrow float takes what Float32 holds. Models mask 16-bit
	// scores with −1e9, and PyTorch allows that.
	MustFitWide
)

// A DevicePolicy says where an op's operands may be. By default they share one device, except
// that a tensor of no dimensions may be on the CPU. An op that names a device only puts its result there.
type DevicePolicy uint8

const (
	// FetchToSelf copies the other operands to self's device, if the op writes in place.
	FetchToSelf DevicePolicy = iota + 1
	// FetchToNamed copies the operands to the device that the call names.
	FetchToNamed
)

// Parse reads the schema.
func (o *Op) Parse() {
	o.Name, o.Params = parseSchema(o.Schema)
	o.Mutates = o.Lower != nil && o.WritesSelf()
}

// WritesSelf reports whether the op's name is that of an in-place one, such as "add_.Tensor".
func (o *Op) WritesSelf() bool { return isInPlace(o.Name) }

func isInPlace(name string) bool {
	base, _, _ := strings.Cut(name, ".")
	return strings.HasSuffix(base, "_") && !strings.HasSuffix(base, "__")
}

// Index returns the place of a parameter, or -1.
func (o *Op) Index(name string) int {
	for i := range o.Params {
		if o.Params[i].Name == name {
			return i
		}
	}
	return -1
}

// A Formula gives one argument's gradient from the result's. The backward pass sums what it returns
// over broadcast dimensions, and converts that to the argument's dtype. For a complex result a
// formula gives the plain derivative, which the backward pass conjugates.
type Formula struct {
	// Of names the argument.
	Of string
	// Reads names the tensors that must be saved for the formula. One may be Result.
	Reads []string
	// Fn may return nil, for no gradient.
	Fn func(g *Tensor, s *Saved) *Tensor
	// Sparse, if there is one, may give the gradient of a table as some rows' indices and values. It returns nils to leave that to Fn.
	Sparse func(g *Tensor, s *Saved) (indices, values *Tensor)
}

// Result is the name by which a formula reads the op's result.
const Result = "result"

// Saved is what a formula knows of its call. Among its Arguments each tensor is only an ir.Type,
// and the methods here give those that the formula Reads.
type Saved struct {
	Arguments
	// Item is the argument's place, if it is in a list of tensors.
	Item    int
	Tensors SavedTensors
	// Sharding is how that argument lay on a mesh, or nil.
	Sharding *ir.Sharding
}

// SavedTensors is what a gradient node has kept.
type SavedTensors interface {
	// Saved returns nil if no tensor has that name.
	Saved(name string) *Tensor
}

// Operand returns a saved tensor, or an argument that is a number. While the gradient is itself
// being recorded, the tensor has its history.
func (s *Saved) Operand(name string) Operand {
	if t := s.Tensors.Saved(name); t != nil {
		return t
	}
	return s.Get(name)
}

// Tensor returns a saved tensor.
func (s *Saved) Tensor(name string) *Tensor { return s.Operand(name).(*Tensor) }

// Optional returns a saved tensor, or nil if the call was not given one.
func (s *Saved) Optional(name string) *Tensor { return s.Tensors.Saved(name) }

// Type returns the type of a tensor argument, which need not be saved.
func (s *Saved) Type(name string) ir.Type { return s.Get(name).(ir.Type) }

// Like returns a saved tensor or a number, as a tensor of g's dtype.
func (s *Saved) Like(g *Tensor, name string) *Tensor {
	operand := s.Operand(name)
	if n, isNumber := operand.(Number); isNumber {
		return g.Full(nil, n)
	}
	return operand.(*Tensor).To(g.DType)
}
