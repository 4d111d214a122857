package pytorch

// A Python notebook makes each cell a run, and asks for the same reports as Go's magics show.

import (
	"context"
	"errors"
	"strings"

	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/internal/loopback"
	"github.com/gotpu/gotpu/interp/magics"
	"github.com/gotpu/gotpu/profiler/advice"
	"github.com/gotpu/gotpu/profiler/document"
)

func init() {
	handle("begin_cell", func(s *Server, name string) any {
		s.beginRun(name)
		s.runtime.BeginRecording(name)
		return nil
	})
	handle("end_cell", (*Server).endCell)
	handle("report", (*Server).report)
}

// IsPyTorch implements advice.PyTorch.
func (*host) IsPyTorch() {}

// A cellEnding has what the notebook is to show under a cell.
type cellEnding struct {
	// Error is that of an op which nothing has waited for.
	Error *remoteError `json:"error"`
	// Remedies has a few lines, if the cell has run out of HBM.
	Remedies string `json:"remedies"`
}

func (s *Server) endCell(interrupted bool) any {
	if interrupted {
		s.runtime.Interrupt()
	}
	s.host.stack.Store(nil)
	var ending cellEnding
	if err := s.endRun(); err != nil {
		ending.Error = describeError(err)
	}
	if recording := s.runtime.EndRecording(); recording != nil && recording.Refused {
		report, err := advice.On(context.Background(), recording)
		must(err)
		ending.Remedies = strings.Join(report.Brief(), "\n")
	}
	return ending
}

type reportRequest struct {
	// Magic is the report's, as "%hbm", and Line the rest of the magic's line.
	Magic string `json:"magic"`
	Line  string `json:"line"`
}

// A reportReply has the report as JSON if the line asks for that, and otherwise as text and HTML.
type reportReply struct {
	Report any    `json:"report,omitempty"`
	Text   string `json:"text,omitempty"`
	HTML   string `json:"html,omitempty"`
	// Error is to be raised once the report has been shown.
	Error string `json:"error,omitempty"`
}

// textColumns is the width of a report's plain text.
const textColumns = 100

func (s *Server) report(r reportRequest) any {
	read := magics.Read
	if r.Magic == "%inspect" {
		read = s.linkToInspector
	}
	report, asJSON, err := read(context.Background(), r.Magic, r.Line)
	var reply reportReply
	if err != nil {
		reply.Error = err.Error()
	}
	switch {
	case report == nil:
	case asJSON:
		reply.Report = report
	default:
		d := report.Document()
		reply.Text = d.Text(textColumns)
		if !d.Plain {
			reply.HTML = d.HTML()
		}
	}
	return reply
}

// linkToInspector starts the inspector, unless it is running at the address that a line gives, or the line gives none.
func (s *Server) linkToInspector(_ context.Context, _, line string) (link document.Report, asJSON bool, err error) {
	w, address := s.watcher, ""
	for word := range strings.FieldsSeq(line) {
		switch {
		case word == "--json":
			asJSON = true
		case address != "" || strings.HasPrefix(word, "-"):
			return nil, false, errors.New("the form is %inspect [ADDRESS] [--json]")
		default:
			if address, err = loopback.Address(word); err != nil {
				return nil, false, err
			}
		}
	}
	if address != "" && address != w.address {
		page, err := inspector.Start(address, w)
		if err != nil {
			return nil, false, err
		}
		w.close()
		w.page, w.address = page, address
	}
	if _, err := s.Inspect(); err != nil {
		return nil, false, err
	}
	return w.page.Link(), asJSON, nil
}
