package event

// A flow is the order of a cell's launches, and which buffers pass between them. With it, the cell's
// programs join into one graph. Its lists only grow, and hold no pointers, so recording costs a few
// stores and a copy shares their arrays.
//
// Time is the engine's count of the values and buffers that it has made, which is also a buffer's ID.
//
// Once a list is full, only the first few launches of each program are kept. A long loop then loses its
// later rounds, and what comes after it is still seen.

import (
	"slices"
	"sort"
	"unsafe"
)

// What a Log keeps of a cell's flow.
const (
	MaxFlowLaunches = 1 << 16
	maxFlowInputs   = 1 << 18
	maxFlowNotes    = 1 << 17
	// maxFinalNotes is the further room for what the cell leaves in variables.
	maxFinalNotes = 1 << 14
	// maxLateLaunches is how many launches of a program are kept once the flow is full.
	maxLateLaunches = 8
)

// The reasons for a launch that a flow's readers tell apart.
const (
	ReasonStrict   = "strict mode"
	ReasonDebug    = "debug mode"
	ReasonCompiled = "compiled call"
	ReasonRepeated = "repeated ops"
	ReasonLimit    = "graph limit"
	ReasonCellEnd  = "end of cell"
)

// Eager reports whether a launch was made only because the mode launches every op.
func Eager(reason string) bool { return reason == ReasonStrict || reason == ReasonDebug }

// Flow is a copy of a cell's flow.
type Flow struct {
	// Tallies has the programs, and how often each was launched in all.
	Tallies  []Tally
	Launches []FlowLaunch
	// Unbroken counts the Launches that come before the first that was left out.
	Unbroken int
	Notes    []Note

	inputs  []int64
	reasons []string
	roles   []Role
}

// FlowLaunch is a launch in a Flow.
type FlowLaunch struct {
	// First is the ID of its first output. The others follow it.
	First int64
	// Program indexes Tallies.
	Program int32
	// Device is a TPU's number, or -1 for the host.
	Device int32

	inputs, reason int32
}

// Note is something that happened between launches.
type Note struct {
	Time, Buffer int64
	Kind         NoteKind

	// text indexes the reasons for a Needed or a Flushed, and otherwise the roles.
	text int32
}

// NoteKind says what a Note is of.
type NoteKind int32

const (
	// Named gives the role of a buffer that no launch of the cell has made.
	Named NoteKind = iota
	// Released says that a buffer's owner has let go of it.
	Released
	// Kept says that a buffer was still wanted when the cell ended.
	Kept
	// Needed says that a buffer was read by the host, or copied to another device.
	Needed
	// Flushed says that all devices were asked to launch what is pending. It has no Buffer.
	Flushed
)

// Program returns a launch's.
func (f *Flow) Program(launch int) *Program { return f.Tallies[f.Launches[launch].Program].Program }

// Reason says why a launch was made.
func (f *Flow) Reason(launch int) string { return f.reasons[f.Launches[launch].reason] }

// Inputs returns the IDs of the buffers that a launch read, in the order of its parameters.
func (f *Flow) Inputs(launch int) []int64 {
	return f.inputs[f.Launches[launch].inputs:][:f.Program(launch).Executable.Params]
}

// Maker returns the launch that made a buffer, and which of its outputs that is. The launch is -1 if the flow has none.
func (f *Flow) Maker(buffer int64) (launch, output int) {
	launch = sort.Search(len(f.Launches), func(i int) bool { return f.Launches[i].First > buffer }) - 1
	if launch < 0 || buffer-f.Launches[launch].First >= int64(len(f.Program(launch).Graph.Outputs)) {
		return -1, 0
	}
	return launch, int(buffer - f.Launches[launch].First)
}

// NoteReason returns that of a Needed or a Flushed.
func (f *Flow) NoteReason(n Note) string { return f.reasons[n.text] }

// NoteRole returns what the buffer of a Named, a Released or a Kept was to the user.
func (f *Flow) NoteRole(n Note) Role {
	if n.Kind > Kept {
		return Role{}
	}
	return f.roles[n.text]
}

// A FlowBuilder makes a Flow. It sets no bound.
type FlowBuilder struct {
	Flow
	roleOf map[Role]int32
}

// AddLaunch adds a launch, whose inputs must then be added in order.
func (b *FlowBuilder) AddLaunch(l FlowLaunch, reason string) {
	l.inputs, l.reason = int32(len(b.inputs)), b.reasonIndex(reason)
	b.Launches = append(b.Launches, l)
}

// AddInput adds an input to the latest launch.
func (b *FlowBuilder) AddInput(buffer int64) { b.inputs = append(b.inputs, buffer) }

// AddRole adds a Named, a Released or a Kept.
func (b *FlowBuilder) AddRole(n Note, role Role) {
	if b.roles == nil {
		b.roles, b.roleOf = []Role{{}}, map[Role]int32{}
	}
	if role.Name != "" {
		role = Role{Name: role.Name, Kind: role.Kind, OfName: role.OfName}
		n.text = b.roleOf[role]
		if n.text == 0 {
			n.text = int32(len(b.roles))
			b.roleOf[role] = n.text
			b.roles = append(b.roles, role)
		}
	}
	b.Notes = append(b.Notes, n)
}

func (b *FlowBuilder) reasonIndex(reason string) int32 {
	i := slices.Index(b.reasons, reason)
	if i < 0 {
		i = len(b.reasons)
		b.reasons = append(b.reasons, reason)
	}
	return int32(i)
}

func (b *FlowBuilder) full() bool {
	return b.Unbroken < len(b.Launches) || len(b.Launches) >= MaxFlowLaunches || len(b.inputs) >= maxFlowInputs || len(b.Notes) >= maxFlowNotes
}

func (b *FlowBuilder) bytes() int {
	return cap(b.Launches)*int(unsafe.Sizeof(FlowLaunch{})) + 8*cap(b.inputs) + cap(b.Notes)*int(unsafe.Sizeof(Note{})) +
		3*len(b.roles)*int(unsafe.Sizeof(Role{}))
}

// Wiring is a launch's place in the flow.
type Wiring struct {
	// First and Device are as in FlowLaunch.
	First  int64
	Device int
	// Inputs has the IDs of the buffers that it reads.
	Inputs []int64
}

// addToFlow needs the lock.
func (l *Log) addToFlow(t *Timer, reason string, w Wiring) {
	full := l.flow.full()
	if t.Program == nil || full && t.Count > maxLateLaunches {
		return
	}
	l.flow.AddLaunch(FlowLaunch{First: w.First, Program: int32(t.Index), Device: int32(w.Device)}, reason)
	l.flow.inputs = append(l.flow.inputs, w.Inputs...)
	if !full && l.totals.Unattributed == 0 {
		l.flow.Unbroken++
	}
}

// FlowIsFull reports whether most notes would be dropped. It is for the goroutine that may call Add, and takes no lock.
func (l *Log) FlowIsFull() bool { return l.flow.full() }

// NoteRole records a Named, a Released or a Kept.
func (l *Log) NoteRole(n Note, role Role) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.flow.full() || n.Kind != Released && len(l.flow.Notes) < maxFlowNotes+maxFinalNotes {
		l.flow.AddRole(n, role)
	}
}

// NoteReason records a Needed or a Flushed.
func (l *Log) NoteReason(n Note, reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.flow.full() {
		n.text = l.flow.reasonIndex(reason)
		l.flow.Notes = append(l.flow.Notes, n)
	}
}
