// Package nbformat reads and writes Jupyter notebooks of format 4. What it does not
// know stays the JSON that it came as, so that no number is rounded and no key is lost.
package nbformat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/gotpu/gotpu/internal/secret"
)

// The tags by which Jupyter's own runner treats a cell specially.
const (
	// MayFail is for a cell whose error does not end a run.
	MayFail = "raises-exception"
	// Skipped is for a cell that is not run.
	Skipped = "skip-execution"
)

// newestMinor is the version of the format that is known here, and the first that has cell ids.
const newestMinor = 5

type object map[string]json.RawMessage

// get reads a field, unless it is absent or null.
func (o object) get(key string, into any) error {
	if o[key] == nil || json.Unmarshal(o[key], into) == nil {
		return nil
	}
	return fmt.Errorf("its %q is not of the right type", key)
}

func (o object) set(key string, value any) { o[key] = marshal(value) }

// marshal is for values that cannot fail to have JSON.
func marshal(value any) json.RawMessage {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	if err := e.Encode(value); err != nil {
		panic(err)
	}
	return b.Bytes()
}

// takeMetadata removes and returns the metadata. Unless the format is a newer one, keys that
// it has no place for are moved there, where any is valid.
func (o object) takeMetadata(minor int, known ...string) (metadata object, err error) {
	err = o.get("metadata", &metadata)
	delete(o, "metadata")
	if metadata == nil {
		metadata = object{}
	}
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if minor <= newestMinor && !slices.Contains(known, key) {
			free := key
			for metadata[free] != nil {
				free += "_"
			}
			metadata[free] = o[key]
			delete(o, key)
		}
	}
	return metadata, err
}

// A Notebook may be written while its cells are given output.
type Notebook struct {
	// MaxOutput is how many bytes of output a cell keeps, besides the very end of it.
	MaxOutput int
	// KeepSources has code cells written exactly as they are. Otherwise the secrets that %env
	// sets are left out of them, as they always are out of outputs.
	KeepSources bool

	mu               sync.Mutex
	fields, metadata object
	minor            int
	cells            []*Cell
	// displays has the outputs that an update of each id replaces.
	displays map[string][]*output
}

// A Cell takes output as it runs.
type Cell struct {
	// Source is the cell's text.
	Source string

	notebook         *Notebook
	fields, metadata object
	kind, id         string
	run
}

// New returns a notebook with no cells.
func New() *Notebook {
	return &Notebook{MaxOutput: 64 << 20, fields: object{}, metadata: object{}, minor: newestMinor, displays: map[string][]*output{}}
}

// A multiline is text that may be saved as a list of its lines.
type multiline string

func (m *multiline) UnmarshalJSON(data []byte) error {
	var lines []string
	if json.Unmarshal(data, &lines) != nil {
		return json.Unmarshal(data, (*string)(m))
	}
	*m = multiline(strings.Join(lines, ""))
	return nil
}

func linesOf(text string) []string { return slices.AppendSeq([]string{}, strings.Lines(text)) }

// Parse reads a Go notebook in order to run it, and so forgets the outputs of all but Skipped cells.
func Parse(text string) (*Notebook, error) {
	n := New()
	var syntax *json.SyntaxError
	if err := json.Unmarshal([]byte(text), &n.fields); errors.As(err, &syntax) {
		return nil, fmt.Errorf("it is not a notebook: line %d: %w", 1+strings.Count(text[:syntax.Offset], "\n"), err)
	} else if err != nil || n.fields == nil {
		return nil, errors.New("it is not a notebook, which is a JSON object")
	}
	var major int
	var cells []object
	err := errors.Join(n.fields.get("nbformat", &major), n.fields.get("nbformat_minor", &n.minor), n.fields.get("cells", &cells))
	if err == nil {
		n.metadata, err = n.fields.takeMetadata(n.minor, "nbformat", "nbformat_minor", "cells")
	}
	var kernel struct{ Language string }
	switch err := errors.Join(err, n.metadata.get("kernelspec", &kernel)); {
	case err != nil:
		return nil, fmt.Errorf("it is not a notebook: %w", err)
	case major != 4:
		return nil, fmt.Errorf("it is not a notebook of format 4; its nbformat is %d", major)
	case kernel.Language != "" && !strings.EqualFold(kernel.Language, "go"):
		return nil, fmt.Errorf("it is a notebook in %q, not in Go", kernel.Language)
	}
	delete(n.fields, "cells")
	for i, fields := range cells {
		c, err := n.parseCell(fields)
		if err != nil {
			return nil, fmt.Errorf("it is not a notebook: cell %d: %w", i+1, err)
		}
		// Some editors give ids to the cells of an older format, which has none.
		n.cells = append(n.cells, c)
		if c.fields["id"] != nil || n.minor < 0 {
			n.minor = max(n.minor, newestMinor)
		}
	}
	return n, nil
}

func (n *Notebook) parseCell(fields object) (c *Cell, err error) {
	c = &Cell{notebook: n, fields: fields}
	if err := errors.Join(fields.get("cell_type", &c.kind), fields.get("source", (*multiline)(&c.Source))); err != nil {
		return nil, err
	}
	_ = fields.get("id", &c.id) // one that is no string is replaced
	known := []string{"cell_type", "id", "source", "attachments"}
	switch c.kind {
	case "code":
		known = []string{"cell_type", "id", "source", "outputs", "execution_count"}
	case "":
		return nil, errors.New(`it has no "cell_type"`)
	}
	if c.metadata, err = fields.takeMetadata(n.minor, known...); c.kind == "code" && !c.Has(Skipped) {
		delete(fields, "outputs")
		delete(fields, "execution_count")
	}
	return c, err
}

// Code returns the cells that a run runs.
func (n *Notebook) Code() []*Cell {
	return slices.DeleteFunc(slices.Clone(n.cells), func(c *Cell) bool {
		return c.kind != "code" || strings.TrimSpace(c.Source) == "" || c.Has(Skipped)
	})
}

// Add appends a code cell.
func (n *Notebook) Add(source string) *Cell {
	n.mu.Lock()
	defer n.mu.Unlock()
	c := &Cell{Source: source, notebook: n, fields: object{}, metadata: object{}, kind: "code"}
	c.fields.set("cell_type", c.kind)
	c.fields.set("source", linesOf(source))
	n.cells = append(n.cells, c)
	return c
}

func (c *Cell) tags() (tags []string) {
	_ = c.metadata.get("tags", &tags)
	return tags
}

// Has reports whether the cell has a tag.
func (c *Cell) Has(tag string) bool { return slices.Contains(c.tags(), tag) }

// Tag adds one.
func (c *Cell) Tag(tag string) { c.metadata.set("tags", append(c.tags(), tag)) }

var validID = regexp.MustCompile(`\A[a-zA-Z0-9_-]{1,64}\z`)

// giveIDs names the cells whose ids are missing, not valid or taken, the same way each time.
func (n *Notebook) giveIDs() {
	owners := map[string]*Cell{}
	for _, c := range slices.Backward(n.cells) {
		owners[c.id] = c
	}
	for i, c := range n.cells {
		for number := i + 1; !validID.MatchString(c.id) || owners[c.id] != c; number += len(n.cells) {
			if id := fmt.Sprint("cell-", number); owners[id] == nil {
				c.id, owners[id] = id, c
			}
		}
		c.fields.set("id", c.id)
	}
}

// fill gives an object of the metadata those of some fields that it lacks.
func (n *Notebook) fill(key string, defaults map[string]string) {
	var o object
	_ = n.metadata.get(key, &o)
	if o == nil {
		o = object{}
	}
	for name, value := range defaults {
		if o[name] == nil {
			o.set(name, value)
		}
	}
	n.metadata.set(key, o)
}

// Encode lays the notebook out as Jupyter does, so that a diff shows only what has changed.
func (n *Notebook) Encode(w io.Writer) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.minor >= newestMinor {
		n.giveIDs()
	}
	n.fill("kernelspec", map[string]string{"name": "gotpu", "display_name": "Go (gotpu)", "language": "go"})
	n.fill("language_info", map[string]string{
		"name": "go", "version": strings.TrimPrefix(runtime.Version(), "go"), "mimetype": "text/x-go", "file_extension": ".go",
	})
	cells := make([]map[string]any, len(n.cells))
	for i, c := range n.cells {
		cells[i] = map[string]any{"metadata": c.metadata, "source": []string{}}
		if c.kind == "code" {
			cells[i]["outputs"], cells[i]["execution_count"] = c.encodeOutputs(), c.count
		}
		overlay(cells[i], c.fields)
		if hidden := secret.HideLikely(c.Source); c.kind == "code" && !n.KeepSources && hidden != c.Source {
			cells[i]["source"] = linesOf(hidden)
		}
	}
	all := map[string]any{"cells": cells, "metadata": n.metadata}
	overlay(all, n.fields)
	all["nbformat"], all["nbformat_minor"] = 4, max(n.minor, 0)
	e := json.NewEncoder(w)
	e.SetEscapeHTML(false)
	e.SetIndent("", " ")
	return e.Encode(all)
}

// overlay copies fields, though not a null over a value.
func overlay(into map[string]any, fields object) {
	for key, value := range fields {
		if into[key] == nil || string(value) != "null" {
			into[key] = value
		}
	}
}
