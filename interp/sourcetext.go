package interp

import (
	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/internal/source"
)

// SourceText lets reports quote the lines that they name. It leaves out secrets.
func (s listener) SourceText(unit string) string {
	s.mu.Lock()
	text := s.sources[unit]
	s.mu.Unlock()
	return secret.Hide(text)
}

// Here implements dispatch.Host.
func (s listener) Here() source.Pos { return s.linker.Here() }

// Stack gives each op the lines that called its own, so that a line stands for all that it has run.
func (s listener) Stack() *source.Stack { return s.linker.Stack() }
