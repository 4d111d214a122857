package deferfuse

import "github.com/gotpu/gotpu/internal/event"

// Owner says why a value is held. One that has any flag makes its value a result
// of the next flush.
type Owner struct {
	Names      []string // of session variables
	Path       string   // into a session variable, as "net.0.Weight"
	FormerName string   // the last of Names to be taken away
	GradientOf *Owner
	Parameter  bool
	Gradient   bool
	Mutated    bool
	Saved      int // by how many gradient formulas
	// Counted is set by a front end that counts every reference, so that what it holds is sure to be needed.
	Counted bool

	// Labels is nil until it has any.
	Labels *Labels

	storage int32 // see event.Role
	verdict bool  // see check.go
}

// Labels is what only reports know of an owner. None of it is a flag, so it changes no launch.
type Labels struct {
	// LostPath is a Path that has been found not to lead to the value any more.
	LostPath string
	// Borrower is the path by which an optimiser keeps the parameter, as "opt.parameters.0".
	Borrower string
	// OptimiserState is set for what an optimiser keeps beside a parameter.
	OptimiserState bool
}

// EditLabels returns the owner's labels, which it makes if there are none.
func (o *Owner) EditLabels() *Labels {
	if o.Labels == nil {
		o.Labels = new(Labels)
	}
	return o.Labels
}

// Flagged reports whether the owner's value is known to be needed later.
func (o *Owner) Flagged() bool {
	return len(o.Names) > 0 || o.Path != "" || o.Parameter || o.Gradient || o.Mutated || o.Saved > 0 || o.Counted || o.verdict
}

// Listed reports whether a variable leads to the value, other than through an optimiser that has borrowed it.
func (o *Owner) Listed() bool { return len(o.Names) > 0 || o.hasPath() }

func (o *Owner) hasPath() bool {
	return o.Path != "" && (o.Labels == nil || o.Path != o.Labels.LostPath)
}

// name is what the user calls the value, or "".
func (o *Owner) name() string {
	if r := o.role(); r.Name != "" {
		return r.Owner()
	}
	return ""
}

// role leaves ".grad" for later, since every launch asks.
func (o *Owner) role() (r event.Role) {
	switch {
	case o == nil:
		return r
	case len(o.Names) > 0:
		r.Name = o.Names[0]
	case o.hasPath():
		r.Name = o.Path
	case o.Labels != nil && o.Labels.Borrower != "":
		r.Name = o.Labels.Borrower
	default:
		r.Name = o.GradientOf.name()
		r.OfName = r.Name != ""
	}
	r.Storage = o.storage
	switch {
	case o.Parameter:
		r.Kind = event.Parameter
	case o.GradientOf != nil:
		r.Kind = event.Gradient
	case o.Labels != nil && o.Labels.OptimiserState:
		r.Kind = event.OptimiserState
	case r.Name != "":
		r.Kind = event.Variable
	case o.Saved > 0:
		r.Kind = event.Saved
	}
	return r
}

// LosePath notes that the path of v's owner does not lead to it any more. Reports of the moments
// before still use that name.
func (v *Value) LosePath() {
	if v.buffer != nil {
		v.buffer.noteRole()
	}
	v.owner.EditLabels().LostPath = v.owner.Path
}
