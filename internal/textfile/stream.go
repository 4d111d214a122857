package textfile

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"time"
)

const (
	chunkBytes = 64 << 10
	// aheadBytes is how much text a Stream takes in beyond the line that was asked for.
	aheadBytes = 1 << 20
	// keptBytes is the size past which a Stream lets go of the bytes of finished lines.
	keptBytes = 256 << 10
	// maxStreamBytes bounds the bytes that it holds.
	maxStreamBytes = 256 << 20
)

// A Stream gives the lines of a pipe as Read would give those of a file, without waiting for its end.
//
// A pipe may be cut anywhere, even inside a character, and its first lines may not show its
// encoding. So whenever more arrives, a Stream decodes again all that it holds, and queues the
// finished lines that it has not queued before.
type Stream struct {
	name   string
	chunks chan chunk
	closed chan struct{}

	raw []byte
	// queued counts the lines of raw that have been put in lines.
	queued int
	lines  []string
	// err is why there will be no more lines.
	err error
}

// A chunk is the result of one read.
type chunk struct {
	data []byte
	err  error
}

// NewStream starts to read r. Errors call it by name.
func NewStream(name string, r io.Reader) *Stream {
	s := &Stream{name: name, chunks: make(chan chunk, 256), closed: make(chan struct{})}
	go s.readAll(r)
	return s
}

// Close stops the reading, once a read in progress has returned.
func (s *Stream) Close() { close(s.closed) }

func (s *Stream) readAll(r io.Reader) {
	buffer := make([]byte, chunkBytes)
	for {
		n, err := r.Read(buffer)
		select {
		case s.chunks <- chunk{data: bytes.Clone(buffer[:n]), err: err}:
		case <-s.closed:
			return
		}
		if err != nil {
			return
		}
	}
}

// Line waits for the next line, which ends with "\n" unless it is the last. After that it returns [io.EOF].
func (s *Stream) Line() (string, error) {
	for len(s.lines) == 0 {
		if s.err != nil {
			return "", s.err
		}
		s.take(<-s.chunks)
	}
	line := s.lines[0]
	s.lines = s.lines[1:]
	return line, nil
}

// Ahead returns the lines that Line will give next, as far as they come without a pause of the given length.
func (s *Stream) Ahead(pause time.Duration) []string {
	for s.err == nil && s.bytesAhead() < aheadBytes {
		select {
		case next := <-s.chunks:
			s.take(next)
		case <-time.After(pause):
			return s.lines
		}
	}
	return s.lines
}

func (s *Stream) bytesAhead() (n int) {
	for _, line := range s.lines {
		n += len(line)
	}
	return n
}

// take queues the lines that a chunk finishes, with any chunks that are waiting behind it.
func (s *Stream) take(next chunk) {
	before := len(s.raw)
	s.raw = append(s.raw, next.data...)
	for waiting := len(s.chunks); waiting > 0; waiting-- {
		next = <-s.chunks
		s.raw = append(s.raw, next.data...)
	}
	s.err = next.err
	if len(s.raw) > maxStreamBytes {
		s.err = tooLarge(s.name, maxStreamBytes)
		return
	}
	end := len(s.raw)
	if !errors.Is(s.err, io.EOF) {
		end = lastLineEnd(s.raw)
		if end <= before {
			return
		}
	}
	text, err := decode(s.name, s.raw[:end])
	if err != nil {
		s.err = err
		return
	}
	finished := text
	if !errors.Is(s.err, io.EOF) { // a byte of a UTF-16 character may only look like a line end
		finished = text[:strings.LastIndexByte(text, '\n')+1]
	}
	if lines := slices.Collect(strings.Lines(finished)); len(lines) > s.queued {
		s.lines = append(s.lines, lines[s.queued:]...)
		s.queued = len(lines)
	}
	// A carriage return stays, since the line feed that follows it is no line of its own.
	if end > keptBytes && finished == text && bytes.HasSuffix(bytes.TrimSuffix(s.raw[:end], []byte{0}), []byte{'\n'}) {
		s.raw = bytes.Clone(s.raw[end:])
		s.queued = 0
	}
}

// lastLineEnd returns the offset after the last line end, which in UTF-16LE has a second byte.
func lastLineEnd(raw []byte) int {
	end := max(bytes.LastIndexByte(raw, '\n'), bytes.LastIndexByte(raw, '\r')) + 1
	if end%2 == 1 && end < len(raw) && raw[end] == 0 {
		end++
	}
	return end
}
