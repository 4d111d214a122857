package document_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/profiler/document"
)

const hostile = "<b>&\x1b[2J"

func buffers() *document.Table {
	t := &document.Table{
		Caption: document.Paragraph{Lead: "3 buffers", Rest: ", largest first:"},
		Columns: []document.Column{
			{Heading: "#", Kind: document.Number, BrowserOnly: true},
			{Heading: "owner"},
			{Heading: "kind", Drop: 1},
			{Heading: "size", Kind: document.Number},
			{Heading: "share", Kind: document.Chart, Drop: 2},
			{Heading: "module"},
			{Heading: "why"},
		},
		Limit: 2, Name: "buffers",
	}
	t.Add("1", "训练数据", "variable", "3.0 MiB", document.Share(3, 4), "", "a matmul, convolution or gather reads it many times")
	t.Add("2", hostile, "parameter", "1.0 MiB", document.Share(1, 4), "", "it is a result")
	t.Add("3", "cafe\u0301", "temporary", "0 B", document.Share(0, 4), "", "")
	return t
}

func everyBlock() *document.Document {
	d := new(document.Document)
	d.Paragraph("A lead: ", "a sentence that names --json and %s, and is too long for a narrow terminal", hostile)
	d.Sentence("  An indented sentence keeps its indent on each of its lines.")
	d.Table(buffers())
	pairs := &document.Table{Columns: make([]document.Column, 2)}
	pairs.Add("path", "/a/path/that/is/far/wider/than/the/room/that/its/column/has")
	d.Table(pairs)
	d.Table(&document.Table{Caption: document.Paragraph{Lead: "An empty table has no caption"}, Columns: make([]document.Column, 1)})
	d.Heading("A heading " + hostile)
	d.Matrix([][]string{{"1", "-2.5e-10", "3", "4", "5"}, {"NaN", "7", "8", "9", "10"}})
	d.Values("[[0.125, -1.5e-07,      NaN, 12345.678]\n [    1,        2,        3,         4]]")
	d.Preformatted("code that is never wrapped, however long it is\n  " + hostile)
	d.Figure(document.Figure{Description: hostile, SVG: "<svg/>", Folded: "Diagram"})
	d.Figure(document.Figure{SVG: "<svg/>", Text: func(width int) string { return fmt.Sprint("a figure for ", width) }})
	d.Link("It is at ", `http://127.0.0.1:1/?a=1&b="2"`)
	d.Link("No link: ", "javascript:alert(1)")
	d.Command("Run: ", "ssh -L 1:localhost:1 "+hostile)
	return d
}

func TestEveryBlock(t *testing.T) {
	file, d := golden.Open(t, "testdata/blocks.txtar"), everyBlock()
	for _, width := range []int{0, 80, 60, 40, 24} {
		file.Add(fmt.Sprint("width ", width), d.Text(width))
	}
	file.Add("html", d.HTML())
	file.Compare()
}

func TestATableFitsAnyWidthAndNamesWhatItDrops(t *testing.T) {
	d := new(document.Document)
	d.Table(buffers())
	for width := 4; width < 130; width++ {
		text := d.Text(width)
		for line := range strings.SplitSeq(text, "\n") {
			if termtext.Width(line) > width {
				t.Fatalf("in %d columns: %q", width, line)
			}
		}
		for _, heading := range []string{"owner", "kind", "size", "share", "why"} {
			if !strings.Contains(strings.Join(strings.Fields(text), ""), heading) {
				t.Fatalf("in %d columns, %s is neither shown nor named:\n%s", width, heading, text)
			}
		}
	}
}

func TestAPageHasEveryRowAndColumn(t *testing.T) {
	page := everyBlock().Page("buffers")
	if len(page.Summary) != 2 || !strings.HasPrefix(page.Summary[0], "A lead: a sentence") {
		t.Errorf("the summary is %q", page.Summary)
	}
	grid := page.Table.Grid()
	var lines []string
	for _, cells := range append([][]string{grid.Headings}, grid.Cells...) {
		lines = append(lines, strings.TrimRight(grid.Fit(44).Line(cells), " "))
	}
	want := []string{
		"#  owner        size  why",
		"1  训练数据  3.0 MiB  a matmul, convoluti…",
		"2  <b>&\ufffd[2J  1.0 MiB  it is a result",
		"3  cafe\u0301          0 B",
	}
	if !slices.Equal(lines, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(lines, "\n"), strings.Join(want, "\n"))
	}
	if missing := everyBlock().Page("other"); len(missing.Table.Rows) != 0 || len(missing.Summary) != 2 {
		t.Errorf("a page that is not there is %+v", missing)
	}
}

func TestANumberStaysWithItsUnit(t *testing.T) {
	d := new(document.Document)
	d.Sentence("It fits, at 31.9 GiB, in 2 steps")
	if got := d.Text(17); got != "It fits, at\n31.9 GiB, in 2\nsteps" {
		t.Errorf("got %q", got)
	}
}

func Example() {
	d := new(document.Document)
	d.Paragraph("2 layers", " hold parameters:")
	t := &document.Table{Columns: []document.Column{{Heading: "layer"}, {Heading: "size", Kind: document.Number}, {Heading: "dtype", Drop: 1}}}
	t.Add("embedding", "64.0 MiB", "bfloat16")
	t.Add("head", "512 B", "float32")
	d.Table(t)
	fmt.Println(d.Text(28))
	// Output:
	// 2 layers hold parameters:
	//   layer          size
	//   embedding  64.0 MiB
	//   head          512 B
	//   (no room for: dtype)
}
