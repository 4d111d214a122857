package repl

import "strings"

// maxAside bounds what waits for the prompt to give way, as it does not while a browser is open.
const maxAside = 4 << 20

// setAside says whether the prompt has the terminal. What has been kept back is printed when it has not.
func (p *printer) setAside(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.aside != nil && p.aside.Len() > 0 {
		p.print(piece{text: p.aside.String()})
	}
	p.endLine()
	if on {
		p.aside = new(strings.Builder)
	} else {
		p.aside = nil
	}
}

func (p *printer) putAside(text string) {
	p.aside.WriteString(text)
	if p.aside.Len() > maxAside {
		_, newer, _ := strings.Cut(p.aside.String()[maxAside/2:], "\n")
		p.aside.Reset()
		p.aside.WriteString("[some output of goroutines is left out here]\n" + newer)
	}
	select {
	case p.news <- struct{}{}:
	default:
	}
}

func (p *printer) hasLinesAside() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Contains(p.aside.String(), "\n")
}

// printLinesAside keeps back a line that is not finished, which the prompt would cut in two.
func (p *printer) printLinesAside() {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := p.aside.String()
	if end := strings.LastIndexByte(text, '\n') + 1; end > 0 {
		p.print(piece{text: text[:end]})
		p.aside.Reset()
		p.aside.WriteString(text[end:])
	}
}
