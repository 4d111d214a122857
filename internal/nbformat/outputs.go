package nbformat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/internal/secret"
	"github.com/gotpu/gotpu/internal/units"
)

// A run is what came of running a cell.
type run struct {
	count   *int
	outputs []*output
	// size counts all of the output so far. Past the notebook's limit, what comes goes to ending,
	// which keeps its last few pieces, and dropped counts what has left that.
	size, dropped int
	ending        []*output
	// clearing is set if all of that is to go when more comes.
	clearing bool
}

const (
	endingPieces = 8
	endingBytes  = 8 << 10
)

type output struct {
	kind string
	// id is a display's.
	id string
	// name is a stream's, or an error's kind.
	name  string
	text  []byte
	data  display.Bundle
	trace []string
}

func (o *output) size() int {
	const frame = 64 // roughly what the JSON around it takes
	n := frame + len(o.text)
	for _, form := range o.data {
		n += len(form)
	}
	return n
}

// Begin gives the cell its number.
func (c *Cell) Begin(count int) { c.count = &count }

// add reports whether the output is within the limit.
func (c *Cell) add(o *output) (kept bool) {
	if c.clearing {
		for _, old := range c.outputs {
			delete(c.notebook.displays, old.id)
		}
		c.run = run{count: c.count}
	}
	list := &c.outputs
	kept = c.size < c.notebook.MaxOutput
	if !kept {
		list = &c.ending
	}
	if n := len(*list); n > 0 && o.kind == "stream" && (*list)[n-1].kind == o.kind && (*list)[n-1].name == o.name {
		last := (*list)[n-1]
		c.size, last.text, o = c.size+len(o.text), append(last.text, o.text...), last
	} else {
		c.size, *list = c.size+o.size(), append(*list, o)
	}
	if over := len(o.text) - endingBytes; !kept && over > 0 {
		over += slices.Index(o.text[over:len(o.text)-1], '\n') + 1
		c.dropped, o.text = c.dropped+over, slices.Clone(o.text[over:])
	}
	if len(c.ending) > endingPieces {
		c.dropped, c.ending = c.dropped+c.ending[0].size(), slices.Delete(c.ending, 0, 1)
	}
	return kept
}

func (c *Cell) addLocked(o *output) {
	c.notebook.mu.Lock()
	defer c.notebook.mu.Unlock()
	c.add(o)
}

// Stream adds text to "stdout" or "stderr".
func (c *Cell) Stream(name, text string) {
	c.addLocked(&output{kind: "stream", name: name, text: []byte(text)})
}

// Clear empties the outputs when there is another.
func (c *Cell) Clear() {
	c.notebook.mu.Lock()
	defer c.notebook.mu.Unlock()
	c.clearing = true
}

// Result adds the value that the cell ended with.
func (c *Cell) Result(b display.Bundle) { c.addLocked(&output{kind: "execute_result", data: b}) }

// Fail adds an error, whose message is the first of its lines.
func (c *Cell) Fail(kind, message string, detail []string) {
	c.addLocked(&output{kind: "error", name: kind, trace: append([]string{message}, detail...)})
}

// Display adds a bundle, or with update set replaces those that any cell has shown under its id.
func (c *Cell) Display(id string, b display.Bundle, update bool) {
	n := c.notebook
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, old := range n.displays[id] {
		old.data = b
	}
	if o := (&output{kind: "display_data", id: id, data: b}); !update && c.add(o) && id != "" {
		n.displays[id] = append(n.displays[id], o)
	}
}

func (c *Cell) encodeOutputs() []map[string]any {
	all := slices.Clone(c.outputs)
	if c.dropped > 0 {
		note := fmt.Sprintf("\n[%s of output is left out here: a cell keeps %s]\n", units.Bytes(int64(c.dropped)), units.Bytes(int64(c.notebook.MaxOutput)))
		all = append(all, &output{kind: "stream", name: "stderr", text: []byte(note)})
	}
	encoded := []map[string]any{}
	for _, o := range append(all, c.ending...) {
		fields := map[string]any{"output_type": o.kind}
		switch o.kind {
		case "stream":
			fields["name"], fields["text"] = o.name, linesOf(secret.HideKnown(string(o.text)))
		case "error":
			trace := make([]string, len(o.trace))
			for i, line := range o.trace {
				trace[i] = secret.HideLikely(line)
			}
			fields["ename"], fields["evalue"], fields["traceback"] = o.name, trace[0], trace
		case "execute_result":
			fields["execution_count"] = c.count
			fallthrough
		default:
			fields["data"], fields["metadata"] = encodeBundle(o.data)
		}
		encoded = append(encoded, fields)
	}
	return encoded
}

func encodeBundle(b display.Bundle) (data, metadata map[string]any) {
	data, metadata = b.Jupyter()
	for mime, form := range b {
		if strings.HasPrefix(mime, "text/") {
			data[mime] = linesOf(secret.HideKnown(form))
		}
	}
	return data, metadata
}
