package profiler_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/document"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

// samples has the type of each report in testdata/documents. Those are stored as --json printed
// them, since times and keys differ between runs.
var samples = map[string]document.Report{
	"who":          profiler.Tensors{},
	"who-tensor":   tensorinfo.Detail{},
	"hbm":          profiler.HBM{},
	"hbm-refused":  profiler.HBM{},
	"hbm-peak":     profiler.Moment{},
	"hbm-timeline": profiler.Timeline{},
	"layout":       profiler.Tiling{},
	"graph":        profiler.Graph{},
	"hlo":          profiler.HLO{},
	"mesh":         profiler.Mesh{},
	"profile":      profiler.Profile{},
	"time":         profiler.Timing{},
	"timeit":       profiler.Repeats{},
	"compare":      profiler.Comparison{},
	"fit":          profiler.Fit{},
	"cache":        profiler.Cache{},
	"cache-list":   profiler.CacheListing{},
	"cache-show":   profiler.CacheListing{},
	"cache-remove": profiler.CacheListing{},
	"cache-verify": profiler.CacheListing{},
	"cache-warm":   profiler.Warmed{},
}

// forEachSample gives f the sample's file, and a function that makes a document of JSON like the file's.
func forEachSample(t *testing.T, f func(t *testing.T, file *golden.File, decode func(string) *document.Document)) {
	for name, zero := range samples {
		t.Run(name, func(t *testing.T) {
			f(t, golden.Open(t, "testdata/documents/"+name+".txtar"), func(text string) *document.Document {
				report := reflect.New(reflect.TypeOf(zero)).Interface()
				if err := json.Unmarshal([]byte(text), report); err != nil {
					t.Fatal(err)
				}
				return report.(document.Report).Document()
			})
		})
	}
}

func TestDocumentsAreAsTheirGoldenFilesSay(t *testing.T) {
	forEachSample(t, func(_ *testing.T, file *golden.File, decode func(string) *document.Document) {
		d := decode(file.Input())
		file.Add("no limit", d.Text(0))
		for _, width := range []int{80, 60} {
			file.Add(fmt.Sprint(width, " columns"), d.Text(width))
		}
		file.Compare()
	})
}

func TestDocumentsFitEveryTerminal(t *testing.T) {
	forEachSample(t, func(t *testing.T, file *golden.File, decode func(string) *document.Document) {
		d := decode(file.Input())
		for width := 16; width <= 170; width++ {
			for line := range strings.SplitSeq(d.Text(width), "\n") {
				isCommand := strings.Contains(line, ": gotpu fit ")                                             // which stays in one line, to be copied
				if termtext.Width(line) > width && !isCommand && !strings.Contains(file.Input(), "stablehlo") { // which is code
					t.Fatalf("in %d columns: %q", width, line)
				}
			}
		}
	})
}

var (
	jsonField = regexp.MustCompile(`"(\w+)": ?\[?"`)
	svgImage  = regexp.MustCompile(`base64,([^"]*)`)
)

// Each field of text in turn is made to begin with markup, and with what would clear a terminal.
func TestUsersTextStaysText(t *testing.T) {
	const hostile = `<x>\u001b[2J`
	forEachSample(t, func(t *testing.T, file *golden.File, decode func(string) *document.Document) {
		tried, shown := map[string]bool{`"last_used":"`: true}, 0 // which is a time
		for _, field := range jsonField.FindAllString(file.Input(), -1) {
			if tried[field] {
				continue
			}
			tried[field] = true
			d := decode(strings.ReplaceAll(file.Input(), field, field+hostile))
			markup := d.HTML()
			for _, image := range svgImage.FindAllStringSubmatch(markup, -1) {
				svg, _ := base64.StdEncoding.DecodeString(image[1])
				markup += string(svg)
			}
			text := d.Text(0)
			if strings.Contains(text+d.Text(60)+markup, "\x1b") || strings.Contains(markup, "<x>") {
				t.Errorf("with %s changed:\n%q\n%q", field, text, markup)
			}
			if strings.Contains(text, "<x>") != strings.Contains(markup, "&lt;x&gt;") {
				t.Errorf("%s shows in only one of the forms", field)
			}
			if strings.Contains(text, "<x>") {
				shown++
			}
		}
		if shown == 0 {
			t.Error("no field of text is shown")
		}
	})
}
