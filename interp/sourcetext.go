package interp

import "github.com/gotpu/gotpu/internal/secret"

// SourceText lets reports quote the lines that they name. It leaves out secrets.
func (s listener) SourceText(unit string) string {
	s.mu.Lock()
	text := s.sources[unit]
	s.mu.Unlock()
	return secret.Hide(text)
}
