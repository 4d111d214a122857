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
	r := report{answerer: &answerer{subject: saved{c}}, answers: map[string][]byte{}}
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

// What a report holds, besides each run's profile.
const (
	reportPoints   = 100 // moments along the timeline, besides each cell's peak
	reportLaunches = 4   // the latest peaks that can be stepped through,
	reportKernels  = 40  // at so many of their kernels
	reportRows     = 200 // of a moment
	// reportBytes is the size past which the graphs of earlier cells are left out.
	reportBytes = 24 << 20
)

// A report is the answers to all that the page can ask of a capture, by their addresses.
type report struct {
	*answerer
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
	s.Moments = r.keepMoments(s.Timeline)
	r.keep("state", nil, s)
	r.keep("sources", nil, append([]Source{}, sourcesOf(r.subject)...))
	for _, g := range slices.Backward(c.Graphs) {
		r.keep("run", url.Values{"run": {strconv.Itoa(g.Run)}}, runOf(r.subject, g.Run, maxSpans))
		for _, p := range g.Programs {
			if r.size < reportBytes {
				r.keepGraph(newDrawable(graphName{g.Run, p.Key, "kernels"}, p))
				r.keepGraph(newDrawable(graphName{g.Run, p.Key, "ops"}, p))
			}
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

// spread returns at most so many indices below n, evenly apart.
func spread(n, most int) (indices []int) {
	for i := range min(n, most) {
		indices = append(indices, i*n/min(n, most))
	}
	return indices
}

func (r *report) keepMoments(t profiler.Timeline) (kept [][2]int64) {
	keep := func(step int64, node int) profiler.Moment {
		m := r.moment(step, node)
		query := url.Values{"step": {strconv.FormatInt(step, 10)}, "node": {strconv.Itoa(node)}}
		r.keep("moment", query, moment{brief(m, reportRows), len(m.Buffers)})
		kept = append(kept, [2]int64{step, int64(node)})
		return m
	}
	for i, cell := range t.Cells {
		if m := keep(cell.PeakStep, profiler.PeakNode); i >= len(t.Cells)-reportLaunches {
			for _, k := range spread(len(m.KernelBytes), reportKernels) {
				keep(cell.PeakStep, m.FirstNode+k)
			}
		}
	}
	for _, i := range spread(len(t.Points), reportPoints) {
		keep(t.Points[i].Step, profiler.PeakNode)
	}
	return kept
}

// keepGraph keeps the drawing of each group that can be opened.
func (r *report) keepGraph(d *drawable) {
	query := url.Values{"run": {strconv.Itoa(d.run)}, "key": {d.key}, "form": {d.form}}
	r.keep("nodes", query, d.nodes)
	for detail, view := range details {
		if d.form == "ops" && detail != "full" {
			continue
		}
		query.Set("detail", detail)
		for ; r.size < reportBytes; view.Group++ {
			drawn, err := d.draw(view)
			if err != nil {
				break
			}
			query.Set("group", strconv.Itoa(view.Group))
			r.keep("drawing", query, drawn)
		}
	}
}
