package hooks

import "github.com/gotpu/gotpu/interp/internal/reify"

func (s Site) poll() reify.Callable {
	at := s.Mark(s.Instr.Pos)
	if s.Instr.Pos.Line == 0 {
		at = 0
	}
	return func(values) values {
		t := s.find()
		if at != 0 {
			t.At = at
		}
		t.halt()
		return nil
	}
}
