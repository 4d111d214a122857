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

	storage int32 // see event.Role
	verdict bool  // see check.go
}

// Flagged reports whether the owner's value is known to be needed later.
func (o *Owner) Flagged() bool {
	return len(o.Names) > 0 || o.Path != "" || o.Parameter || o.Gradient || o.Mutated || o.Saved > 0 || o.verdict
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
	case o.Path != "":
		r.Name = o.Path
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
	case r.Name != "":
		r.Kind = event.Variable
	case o.Saved > 0:
		r.Kind = event.Saved
	}
	return r
}
