package accuracy

// This file writes a study as the tables of docs/accuracy.md.

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/profiler/cost"
)

// A group is the rows whose errors are given together.
type group struct {
	name string
	// target is the most that its median error should be.
	target float64
	has    func(Row) bool
}

var groups = []group{
	{name: "Training step", target: 0.07, has: func(r Row) bool { return r.Kind == "train" }},
	{name: "Memory", target: 0.12, has: func(r Row) bool { return r.Kind == "memory" }},
	{name: "Prefill", target: 0.25, has: func(r Row) bool { return r.Quantity == "prefill_time" }},
	{name: "Decode", target: 0.25, has: func(r Row) bool { return r.Quantity == "decode_time" }},
	{name: "Single op", target: 0.2, has: func(r Row) bool { return r.Kind == "op" }},
	{name: "Collective", target: 0.2, has: func(r Row) bool { return r.Kind == "collective" }},
}

type table struct{ strings.Builder }

func newTable(headings ...string) *table {
	t := new(table)
	t.add(headings...)
	t.WriteString(strings.Repeat("|---", len(headings)) + "|\n")
	return t
}

func (t *table) add(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func signed(share float64) string {
	return strings.Replace(fmt.Sprintf("%+.0f%%", 100*share), "-", "−", 1)
}

// errorsOf returns the signed errors of some rows.
func (s *Study) errorsOf(has func(Row) bool) (fitted, leftOut []float64) {
	for _, r := range s.Results {
		if has(r.Row) {
			fitted, leftOut = append(fitted, r.ErrorOf(r.Fitted)), append(leftOut, r.ErrorOf(r.LeftOut))
		}
	}
	return fitted, leftOut
}

// size returns a percentile of some errors' magnitudes.
func size(errors []float64, percent float64) float64 {
	var sizes []float64
	for _, e := range errors {
		sizes = append(sizes, math.Abs(e))
	}
	return percentile(sizes, percent)
}

// Section is some Markdown, and the name that marks its place in the manual.
type Section struct{ Name, Text string }

// Sections returns all that the manual has of a study.
func (s *Study) Sections() []Section {
	return []Section{
		{Name: "errors", Text: s.errorTable()},
		{Name: "verdicts", Text: s.verdicts()},
		{Name: "profiles", Text: s.profileTable()},
		{Name: "sources", Text: s.sourceTable()},
		{Name: "worst", Text: s.rowTable(func(r Result) bool { return r.Kind != "profile" && math.Abs(r.ErrorOf(r.LeftOut)) > 0.25 })},
		{Name: "ranges", Text: s.rangeTable()},
		{Name: "constants", Text: s.constantTable()},
	}
}

func (s *Study) errorTable() string {
	t := newTable("Kind", "Rows", "Median error, left out", "9 in 10 within", "Leans", "Median error, fitted", "9 in 10 within", "Target for the median")
	for _, g := range groups {
		fitted, leftOut := s.errorsOf(g.has)
		if len(fitted) == 0 {
			continue
		}
		target := fmt.Sprintf("%.0f%%", 100*g.target)
		if size(leftOut, 50) > g.target {
			target += ", missed"
		}
		t.add(g.name, fmt.Sprint(len(fitted)), "**"+percent(size(leftOut, 50))+"**", percent(size(leftOut, 90)), signed(percentile(leftOut, 50)),
			percent(size(fitted, 50)), percent(size(fitted, 90)), target)
	}
	return t.String()
}

func (s *Study) verdicts() string {
	all, right := map[string]int{}, map[string]int{}
	wrong := newTable("Wrong verdict", "Outcome", "Peak by `fit`, GiB")
	for _, r := range s.Results {
		if !r.HasVerdict() {
			continue
		}
		all[r.Outcome]++
		if r.IsVerdictRight() {
			right[r.Outcome]++
		} else {
			wrong.add(r.ID, r.Outcome, fmt.Sprintf("%.1f", float64(r.PeakBytes)/(1<<30)))
		}
	}
	count, rightCount := all["ran"]+all["oom"], right["ran"]+right["oom"]
	text := fmt.Sprintf("**%d of %d verdicts are right (%s)**: %d of the %d that ran, and %d of the %d that ran out of memory.\n",
		rightCount, count, percent(float64(rightCount)/float64(max(count, 1))), right["ran"], all["ran"], right["oom"], all["oom"])
	if rightCount < count {
		text += "\n" + wrong.String()
	}
	return text
}

func (s *Study) profileTable() string {
	t := newTable("Step", "Part", "Profiled, ms", "Left out, ms", "Error", "Fitted, ms", "Error")
	for _, r := range s.Results {
		if r.Kind == "profile" {
			t.add(fmt.Sprintf("%s, %v × %d", r.Model, r.Batch, r.Seq), r.Quantity, fmt.Sprint(r.Value),
				fmt.Sprintf("%.0f", 1e3*r.LeftOut), signed(r.ErrorOf(r.LeftOut)), fmt.Sprintf("%.0f", 1e3*r.Fitted), signed(r.ErrorOf(r.Fitted)))
		}
	}
	return t.String()
}

func (s *Study) sourceTable() string {
	t := newTable("Source left out", "Kind", "Rows", "Median error", "9 in 10 within", "Leans", "Median error, fitted")
	var seen []string
	for _, result := range s.Results {
		repository := result.Repository()
		if slices.Contains(seen, repository) {
			continue
		}
		seen = append(seen, repository)
		name := repository
		for _, g := range groups {
			fitted, leftOut := s.errorsOf(func(r Row) bool { return g.has(r) && r.Repository() == repository })
			if len(fitted) > 0 {
				t.add(name, g.name, fmt.Sprint(len(fitted)), percent(size(leftOut, 50)), percent(size(leftOut, 90)), signed(percentile(leftOut, 50)), percent(size(fitted, 50)))
				name = ""
			}
		}
	}
	return t.String()
}

// EveryRow is a table of them all.
func (s *Study) EveryRow() string { return s.rowTable(func(Result) bool { return true }) }

func (s *Study) rowTable(has func(Result) bool) string {
	t := newTable("Row", "Measured", "Left out", "Error", "Error, fitted")
	for _, r := range s.Results {
		if has(r) {
			t.add(r.ID, fmt.Sprintf("%.5g %s", r.Value, r.Unit), fmt.Sprintf("%.5g", r.LeftOut/unitSizes[r.Unit]), signed(r.ErrorOf(r.LeftOut)), signed(r.ErrorOf(r.Fitted)))
		}
	}
	return t.String()
}

func (s *Study) rangeTable() string {
	t := newTable("Kind", "From", "To")
	for _, kind := range []cost.Kind{cost.Training, cost.Serving, cost.Kernels, cost.Memory} {
		if r, known := s.Ranges[kind]; known {
			t.add(string(kind), fmt.Sprintf("%.2f×", r.Low), fmt.Sprintf("%.2f×", r.High))
		}
	}
	return t.String()
}

func (s *Study) constantTable() string {
	t := newTable("Constant", "Value", "Guess", "Rows that depend on it", "Is")
	for i, p := range parameters {
		support := fmt.Sprint(s.support[i])
		if p.chip == cost.OtherChips {
			support = "By the five below"
		}
		t.add(p.name, p.spell(p.of(&s.Constants)), p.spell(p.guess), support, p.meaning)
	}
	return t.String()
}

func (p parameter) spell(value float64) string {
	if p.unit == microseconds {
		return fmt.Sprintf("%.3g µs", 1e6*value)
	}
	return fmt.Sprintf("%.3g", value)
}

// Update returns a manual in which each section replaces what stood between its marks, <!-- NAME --> and <!-- end -->.
func Update(manual string, sections []Section) (string, error) {
	const end = "<!-- end -->"
	for _, s := range sections {
		start := "<!-- " + s.Name + " -->\n"
		before, rest, started := strings.Cut(manual, start)
		_, after, ended := strings.Cut(rest, end)
		if !started || !ended {
			return "", fmt.Errorf("the manual has no place for the section %q", s.Name)
		}
		manual = before + start + s.Text + end + after
	}
	return manual, nil
}
