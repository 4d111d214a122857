package formats

// A capture's file is the JSON of profiler.Capture in gzip, whose checksum finds damage. The file
// may come from anyone, so opening one bounds its size before decoding it, and then checks every
// index that a view would follow.

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler"
)

// A capture is refused past these limits. Items of lists are counted as well as bytes,
// since "{}," takes a hundred times its size once it is decoded.
const (
	maxCaptureBytes = 256 << 20
	maxCaptureItems = 4_000_000
)

// checkSize scans JSON without decoding it, and counts the items of its arrays.
func checkSize(text []byte) error {
	if len(text) > maxCaptureBytes {
		return fmt.Errorf("it holds more than the limit of %s", units.Bytes(maxCaptureBytes))
	}
	var open []byte
	items := 0
	for i := 0; i < len(text) && items <= maxCaptureItems; i++ {
		switch c := text[i]; c {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			open = append(open, c)
			if c == '[' {
				items++
			}
		case ']', '}':
			open = open[:max(len(open)-1, 0)]
		case ',':
			if len(open) > 0 && open[len(open)-1] == '[' {
				items++
			}
		}
	}
	if items > maxCaptureItems {
		return fmt.Errorf("it lists more than the limit of %s", units.Count(maxCaptureItems, "item"))
	}
	return nil
}

// writeCapture leaves out the oldest cells, if the file could not be opened with them.
func writeCapture(w io.Writer, whole *profiler.Capture) error {
	c := *whole
	for {
		text, err := json.Marshal(&c)
		if err != nil {
			return err
		}
		if err = checkSize(text); err == nil {
			return compress(w, text)
		}
		if len(c.Graphs) < 2 {
			return err
		}
		half := len(c.Graphs) / 2
		c.Graphs = c.Graphs[half:]
		c.Profiles = c.Profiles[half:]
		c.Timeline.Cells = slices.Clone(c.Timeline.Cells)
		for i := range c.Timeline.Cells {
			cell := &c.Timeline.Cells[i]
			cell.Kept = cell.Kept && cell.Run >= c.Graphs[0].Run
		}
	}
}

func compress(w io.Writer, data []byte) error {
	z := gzip.NewWriter(w)
	if _, err := z.Write(data); err != nil {
		return err
	}
	return z.Close()
}

// OpenCapture reads a capture's file, or the JSON that is in one.
func OpenCapture(name string) (*profiler.Capture, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder, not a capture", name)
	} else if err == nil && info.Size() > maxCaptureBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %s for a capture", name, units.Bytes(maxCaptureBytes))
	}
	c, err := decodeCapture(bufio.NewReader(f))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return c, nil
}

var errNotCapture = errors.New("it is not a gotpu capture; gotpu run --report NAME.gotpu makes one")

func damaged(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the capture is damaged: it ends early")
	}
	return fmt.Errorf("the capture is damaged: %w", err)
}

func decodeCapture(file *bufio.Reader) (*profiler.Capture, error) {
	var source io.Reader = file
	if magic, _ := file.Peek(2); string(magic) == "\x1f\x8b" {
		z, err := gzip.NewReader(file)
		if err != nil {
			return nil, damaged(err)
		}
		source = z
	}
	text, err := io.ReadAll(io.LimitReader(source, maxCaptureBytes+1))
	if err != nil {
		return nil, damaged(err)
	}
	if !bytes.Contains(text, []byte(`"`+profiler.CaptureFormat+`"`)) {
		return nil, errNotCapture
	}
	if err := checkSize(text); err != nil {
		return nil, err
	}
	// A field of another type does not stop the decoder, so a newer file's version is known.
	c := new(profiler.Capture)
	err = json.Unmarshal(text, c)
	switch {
	case errors.As(err, new(*json.SyntaxError)) && !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")):
		return nil, errNotCapture
	case errors.As(err, new(*json.SyntaxError)):
		return nil, damaged(err)
	case c.Format != profiler.CaptureFormat:
		return nil, errNotCapture
	case c.Version > profiler.CaptureVersion:
		return nil, fmt.Errorf("the capture has version %d, from gotpu %.40q, and this gotpu reads up to version %d; install a newer one",
			c.Version, c.Release, profiler.CaptureVersion)
	case err == nil:
		err = checkIndices(c)
	}
	if err != nil {
		return nil, damaged(err)
	}
	return c, nil
}

// checkIndices lets views follow a capture's indices without checking them.
func checkIndices(c *profiler.Capture) error {
	if c.Version < 1 {
		return errors.New("it has no version")
	}
	if len(c.Graphs) != len(c.Profiles) {
		return errors.New("its graphs and profiles differ in number")
	}
	for _, g := range c.Graphs {
		for i, p := range g.Programs {
			if !wellFormed(p) {
				return fmt.Errorf("program %d of run %d names a node or an op that it does not have", i, g.Run)
			}
		}
		if err := g.Flow.Check(wellFormed); err != nil {
			return fmt.Errorf("the flow of run %d: %w", g.Run, err)
		}
	}
	for i, p := range c.Timeline.Points {
		if p.Plan < -1 || p.Plan >= len(c.Timeline.Plans) || i > 0 && p.LastStep <= c.Timeline.Points[i-1].LastStep {
			return fmt.Errorf("point %d of its timeline is out of order, or names a plan that it does not have", i)
		}
	}
	for i, p := range c.Timeline.Plans {
		if p.FirstNode < 0 || p.PeakNode < p.FirstNode || p.PeakNode-p.FirstNode >= len(p.Growth) {
			return fmt.Errorf("plan %d of its timeline peaks at a kernel that it does not have", i)
		}
	}
	return nil
}

func wellFormed(p profiler.Program) bool {
	below := func(limit int, indices ...int) bool {
		return !slices.ContainsFunc(indices, func(i int) bool { return i < 0 || i >= limit })
	}
	for i, n := range p.Nodes {
		if !below(i, n.Inputs...) || slices.ContainsFunc(n.Edges, func(e profiler.Edge) bool { return !below(i, e.From) }) ||
			slices.ContainsFunc(n.Ops, func(op profiler.Op) bool { return !below(len(p.Calls), op.ID) }) {
			return false
		}
	}
	for i, c := range p.Calls {
		if c.ID != i || !below(i, c.Inputs...) || !below(len(p.Nodes), c.Reads...) || !below(len(p.Nodes), c.Kernels...) {
			return false
		}
	}
	return true
}
