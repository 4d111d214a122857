package formats

import (
	"cmp"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/pprof/profile"

	"github.com/gotpu/gotpu/profiler"
)

// A frame is a cell, a module, a line or an op. Each is one function at one location.
type frame struct {
	name, file string
	line       int
}

type pprofBuilder struct {
	profile   *profile.Profile
	locations map[frame]*profile.Location
}

// writePprof makes a sample of each site. Its stack is the cell, the modules from the
// outermost in, the line and the op.
func writePprof(w io.Writer, c *profiler.Capture) error {
	p := &profile.Profile{
		SampleType: []*profile.ValueType{
			{Type: "calls", Unit: "count"},
			{Type: "flops", Unit: "count"},
			{Type: "hbm_traffic", Unit: "bytes"},
			{Type: "modelled", Unit: "nanoseconds"},
			{Type: "measured", Unit: "nanoseconds"},
		},
		DefaultSampleType: "modelled",
		// A mapping that has its functions, files and lines keeps pprof from looking for a binary.
		Mapping: []*profile.Mapping{{ID: 1, File: "gotpu", HasFunctions: true, HasFilenames: true, HasLineNumbers: true}},
	}
	b := pprofBuilder{profile: p, locations: map[frame]*profile.Location{}}
	var chips []string
	for _, cell := range c.Profiles {
		if !slices.Contains(chips, cell.Chip) {
			chips = append(chips, cell.Chip)
		}
		for _, site := range cell.Sites {
			b.addSample(cell.Cell, site)
			if site.MeasuredSeconds > 0 {
				p.DefaultSampleType = "measured"
			}
		}
	}
	p.Comments = []string{"measured is kernel time on the machine that ran; modelled is for " + strings.Join(chips, ", ")}
	if made, err := time.Parse(time.RFC3339, c.Made); err == nil {
		p.TimeNanos = made.UnixNano()
	}
	return p.Write(w)
}

func (b pprofBuilder) addSample(cell string, site profiler.Row) {
	sample := new(profile.Sample)
	for _, f := range stackOf(cell, site) {
		sample.Location = append(sample.Location, b.location(f))
	}
	for _, value := range []float64{float64(site.Calls), site.FLOPs, site.Bytes, site.ModelledSeconds * 1e9, site.MeasuredSeconds * 1e9} {
		sample.Value = append(sample.Value, int64(math.Round(min(value, 1<<62))))
	}
	b.profile.Sample = append(b.profile.Sample, sample)
}

// location gives a function no system name, or pprof would trim its name as if it were C++.
func (b pprofBuilder) location(f frame) *profile.Location {
	if known := b.locations[f]; known != nil {
		return known
	}
	id := uint64(len(b.locations) + 1)
	function := &profile.Function{ID: id, Name: strings.ToValidUTF8(f.name, "?"), Filename: strings.ToValidUTF8(f.file, "?")}
	location := &profile.Location{ID: id, Mapping: b.profile.Mapping[0], Line: []profile.Line{{Function: function, Line: int64(f.line)}}}
	b.profile.Function = append(b.profile.Function, function)
	b.profile.Location = append(b.profile.Location, location)
	b.locations[f] = location
	return location
}

// stackOf gives the innermost frame first.
func stackOf(cell string, site profiler.Row) []frame {
	file, line := site.At, 0
	if colon := strings.LastIndexByte(site.At, ':'); colon >= 0 {
		file = site.At[:colon]
		line, _ = strconv.Atoi(site.At[colon+1:])
	}
	op := "aten." + site.Name
	if site.Backward {
		op += " backward"
	}
	stack := []frame{{name: op, file: file, line: line}}
	if source := strings.TrimSpace(site.At + " " + site.Source); source != "" {
		stack = append(stack, frame{name: source, file: file, line: line})
	}
	for path := site.Module; path != ""; path = path[:max(strings.LastIndexByte(path, '.'), 0)] {
		stack = append(stack, frame{name: "module " + path})
	}
	return append(stack, frame{name: cmp.Or(cell, "program")})
}
