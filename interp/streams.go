package interp

import (
	"bytes"
	"crypto/rand"
	"flag"
	"log"
	"os"
	"sync"
	"unicode/utf8"

	"github.com/gotpu/gotpu/internal/display"
)

// streams is what cells have as their standard files. They are real pipes, so
// that code which wants an *os.File, and child processes, are captured too.
type streams struct {
	stdin          *os.File
	stdout, stderr *pipe
	// restore gives the process its own back.
	restore []func()

	flushing sync.Mutex
	closed   bool
	mu       sync.Mutex
	out      Output
	// The last of captures gets the output in its place. unwound is the latest that a failure has ended.
	captures []*display.Collector
	unwound  display.Collector
}

func newStreams(o Options) (s *streams, err error) {
	s = new(streams)
	if o.Stdin == nil {
		if o.Stdin, err = os.Open(os.DevNull); err != nil {
			return nil, err
		}
		s.restore = append(s.restore, func() { _ = o.Stdin.Close() })
	}
	if s.stdout, err = s.newPipe("stdout"); err != nil {
		return nil, err
	}
	if s.stderr, err = s.newPipe("stderr"); err != nil {
		return nil, err
	}
	if len(o.Args) == 0 {
		o.Args = []string{"gotpu"}
	}
	s.stdin = o.Stdin
	replace(s, &os.Stdin, o.Stdin)
	replace(s, &os.Stdout, s.stdout.file)
	replace(s, &os.Stderr, s.stderr.file)
	replace(s, &os.Args, o.Args)
	replace(s, &flag.CommandLine, newFlags())
	logged := log.Writer()
	s.restore = append(s.restore, func() { log.SetOutput(logged) })
	log.SetOutput(s.stderr.file)
	return s, nil
}

func replace[T any](s *streams, variable *T, value T) {
	old := *variable
	s.restore, *variable = append(s.restore, func() { *variable = old }), value
}

// newFlags returns what flag.CommandLine is when a program starts.
func newFlags() *flag.FlagSet {
	flags := flag.NewFlagSet(append(os.Args, "")[0], flag.ExitOnError)
	flags.Usage = func() { flag.Usage() }
	return flags
}

// write adds the session's own text to "stdout" or "stderr", wherever a cell has sent its own.
func (s *streams) write(name, text string) { s.send(func(out Output) { out.Stream(name, text) }) }

// redirect with nil drops the output.
func (s *streams) redirect(out Output) (old Output) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, s.out = s.out, out
	return old
}

// begin gives the output to a new cell, even if a goroutine is capturing it.
func (s *streams) begin(out Output) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out, s.captures, s.unwound = out, nil, nil
}

func (s *streams) deliver(f func(Output)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.captures) - 1; s.out != nil && last >= 0 {
		f(captured{s.out, *s.captures[last]})
	} else if s.out != nil {
		f(s.out)
	}
}

// inTurn is send for an f that needs no Output, and so is called even if there is none.
func (s *streams) inTurn(f func()) {
	s.send(func(Output) {})
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// send calls f after everything that has been written so far is delivered.
func (s *streams) send(f func(Output)) {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	if s.closed {
		return
	}
	s.flush(&s.stdout, &os.Stdout)
	s.flush(&s.stderr, &os.Stderr)
	s.deliver(f)
}

// flush also replaces a pipe that a cell has closed.
func (s *streams) flush(p **pipe, standard **os.File) {
	old := *p
	_, err := old.file.Write(old.marker)
	if err == nil {
		<-old.reached
	} else if fresh, err := s.newPipe(old.name); err == nil {
		*p = fresh
		if *standard == old.file {
			*standard = fresh.file
		}
		if log.Writer() == old.file {
			log.SetOutput(fresh.file)
		}
	}
}

func (s *streams) close() {
	s.send(func(Output) {})
	s.redirect(nil)
	for _, restore := range s.restore {
		restore()
	}
	s.flushing.Lock()
	defer s.flushing.Unlock()
	_, _, s.closed = s.stdout.file.Close(), s.stderr.file.Close(), true
}

// A pipe is flushed by writing a marker into it, and waiting for that to come out.
type pipe struct {
	name    string
	file    *os.File
	marker  []byte
	reached chan struct{}
}

func (s *streams) newPipe(name string) (*pipe, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p := &pipe{name, w, []byte("\xff" + rand.Text()), make(chan struct{})}
	go func() {
		defer r.Close()
		defer close(p.reached)
		p.drain(r, func(text []byte) {
			if len(text) > 0 {
				s.deliver(func(out Output) { out.Stream(name, string(text)) })
			}
		})
	}()
	return p, nil
}

func (p *pipe) drain(r *os.File, emit func([]byte)) {
	buffer, kept := make([]byte, 64<<10), 0
	for {
		n, err := r.Read(buffer[kept:])
		rest := buffer[:kept+n]
		for {
			before, after, found := bytes.Cut(rest, p.marker)
			if !found {
				break
			}
			emit(before)
			p.reached <- struct{}{}
			rest = after
		}
		if err != nil {
			emit(rest)
			return
		}
		whole := p.whole(rest)
		emit(rest[:whole])
		kept = copy(buffer, rest[whole:])
	}
}

// whole is how much of text comes before a character or a marker that is cut short.
func (p *pipe) whole(text []byte) int {
	for i := max(len(text)-len(p.marker), 0); i < len(text); i++ {
		if bytes.HasPrefix(p.marker, text[i:]) || !utf8.FullRune(text[i:]) {
			return i
		}
	}
	return len(text)
}
