package inspector

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/formats"
)

// WriteReport writes a capture as one page, which needs no server and no other file.
func WriteReport(w io.Writer, c *profiler.Capture) error {
	r := report{answerer: &answerer{subject: saved{c}}, saved: saved{c}, answers: map[string][]byte{}}
	if err := r.fill(c); err != nil {
		return err
	}
	answers, err := json.Marshal(r.answers)
	if err != nil {
		return err
	}
	s := shell{Policy: "default-src 'none'; style-src data:; script-src data:", Answers: string(answers)}
	return s.write(w, func(name, mediaType string) (string, string) {
		// Nothing is relative to a data: address, so modules name each other bare.
		text, _ := fs.ReadFile(page, name)
		text = bytes.ReplaceAll(text, []byte(`from "./`), []byte(`from "`))
		return name, "data:" + mediaType + ";charset=utf-8;base64," + base64.StdEncoding.EncodeToString(text)
	})
}

// reportBytes is the size past which the graphs of earlier cells are left out.
const reportBytes = 24 << 20

// A report is the answers to all that the page can ask of a capture, by their addresses.
type report struct {
	*answerer
	saved   saved
	answers map[string][]byte
	size    int
	err     error
}

func (r *report) keep(route string, query url.Values, value any) {
	text, err := json.Marshal(value)
	if err != nil {
		r.err = err
	}
	text = zipped(text)
	r.answers[route+"?"+query.Encode()], r.size = text, r.size+len(text)
}

func (r *report) fill(c *profiler.Capture) error {
	s := stateOf(r.subject, false)
	r.keepMoments(&s)
	r.keep("state", nil, s)
	r.keep("sources", nil, append([]Source{}, sourcesOf(r.subject)...))
	for _, g := range slices.Backward(c.Graphs) {
		r.keep("run", url.Values{"run": {strconv.Itoa(g.Run)}}, runOf(r.subject, g.Run, maxSpans))
		r.keep("advice", url.Values{"run": {strconv.Itoa(g.Run)}}, r.saved.adviceOn(g.Run))
		if r.size < reportBytes {
			r.keepGraph(g)
		}
	}
	for _, name := range exports[:len(exports)-1] {
		var file bytes.Buffer
		if err := formats.Write(&file, name, c, nil); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		r.answers["export/"+name+"?"] = zipped(file.Bytes())
	}
	return r.err
}
