package hooks

// Every op asks for its line and the lines that called it. A frame remembers its callers, and a thread the
// stacks that it has made, so in a loop that costs one look in a map.

import "github.com/gotpu/gotpu/internal/source"

// maxStacks bounds those that a thread remembers.
const maxStacks = 1 << 12

// A calledLine is a line's Mark under some callers.
type calledLine struct {
	callers *source.Stack
	at      int
}

// Stack returns the line that the calling goroutine is running, and its callers.
func (rt *Runtime) Stack() *source.Stack {
	t := rt.find()
	if t == nil {
		return nil
	}
	return t.stackOf(calledLine{callers: t.callersOf(t.top), at: t.At})
}

func (t *Thread) callersOf(f *frame) *source.Stack {
	if f == nil {
		return nil
	}
	if f.callers == nil {
		f.callers = t.callersOf(f.caller)
		if f.at != 0 {
			f.callers = t.stackOf(calledLine{callers: f.callers, at: f.at})
		}
	}
	return f.callers
}

func (t *Thread) stackOf(line calledLine) *source.Stack {
	s, known := t.stacks[line]
	if known {
		return s
	}
	if t.stacks == nil || len(t.stacks) == maxStacks {
		t.stacks = map[calledLine]*source.Stack{}
	}
	s = line.callers.Push(t.rt.position(line.at))
	t.stacks[line] = s
	return s
}
