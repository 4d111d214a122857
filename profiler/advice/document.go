package advice

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/document"
)

// Document shows the cell's figures, and then each remedy with its change.
func (r Report) Document() *document.Document {
	d := new(document.Document)
	if r.Replayed == nil {
		d.Sentence("%s", strings.Join(r.Notes, " "))
		return d
	}
	peak := units.Bytes(r.Replayed.PeakBytes)
	if r.OutOfMemory {
		peak = fmt.Sprintf("%s%s, where there is %s", r.atLeast(), peak, units.Bytes(r.CapacityBytes))
	}
	d.Paragraph(fmt.Sprintf("%s in %s mode on %s (modelled): ", r.Cell, r.Mode, r.Chip), "peak HBM %s; time %s; %s; %s",
		peak, units.Duration(r.Replayed.Seconds()), units.Count(r.Replayed.Launches, "launch"), units.Count(r.Replayed.Compiles, "compile"))
	if len(r.Remedies) == 0 {
		d.Sentence("%s", r.nothing())
	}
	if r.Together != nil {
		d.Sentence("%s", r.together())
	}
	for i, remedy := range r.Remedies {
		d.Heading(fmt.Sprintf("%d. %s", i+1, remedy.Title))
		d.Paragraph(r.outcome(remedy), "%s", r.sideEffects(remedy))
		d.Sentence("%s", strings.TrimSpace(remedy.Why+" "+remedy.Caveat))
		d.Preformatted(remedy.change())
	}
	d.Heading("How this was found")
	d.Sentence("%s", strings.Join(append([]string{"Each figure is from a replay of the cell's ops on the dry backend."}, r.Notes...), " "))
	return d
}

func (r Report) atLeast() string {
	if r.LowerBound {
		return "at least "
	}
	return ""
}

func (r Report) nothing() string {
	if r.Tried == 0 {
		return "There is nothing worth advising: no remedy applies."
	}
	return fmt.Sprintf("There is nothing worth advising: %s tried, and none saves enough.", units.Count(r.Tried, "change"))
}

var measureNames = map[Measure]string{Peak: "peak HBM", Time: "time", Compiles: "compiles"}

func (m Measure) spell(f Figures) string {
	switch m {
	case Peak:
		return units.Bytes(f.PeakBytes)
	case Time:
		return units.Duration(f.Seconds())
	}
	return units.Count(f.Compiles, "")
}

// verdict says whether a changed cell has room, if the cell had none.
func (r Report) verdict(fits bool) string {
	switch {
	case !r.OutOfMemory:
		return ""
	case !fits:
		return ", which is not enough"
	case r.LowerBound:
		return ", which may fit"
	}
	return ", which fits"
}

func (r Report) outcome(remedy Remedy) string {
	m := remedy.Measure
	text := fmt.Sprintf("%s %s → %s (−%.0f%%)", measureNames[m], m.spell(*r.Replayed), m.spell(remedy.Figures), math.Floor(100*remedy.Effect))
	if m == Peak {
		text += r.verdict(remedy.Fits)
	}
	return text
}

// sideEffects lists the other figures that a remedy moves by a twentieth or more.
func (r Report) sideEffects(remedy Remedy) (text string) {
	moves := func(before, after float64) bool { return math.Abs(after-before) >= before/20 && after != before }
	for _, m := range []Measure{Peak, Time} {
		if m != remedy.Measure && moves(m.Of(*r.Replayed), m.Of(remedy.Figures)) {
			text += fmt.Sprintf("; %s %s → %s", measureNames[m], m.spell(*r.Replayed), m.spell(remedy.Figures))
		}
	}
	if before, after := r.Replayed.Launches, remedy.Figures.Launches; moves(float64(before), float64(after)) {
		text += fmt.Sprintf("; launches %s → %s", units.Count(before, ""), units.Count(after, ""))
	}
	return text
}

func (remedy Remedy) change() string {
	if len(remedy.Edits) == 0 {
		return "  Near " + remedy.At + ", for example:\n    " + strings.ReplaceAll(strings.ReplaceAll(remedy.Example, "\t", "    "), "\n", "\n    ")
	}
	var lines []string
	for _, e := range remedy.Edits {
		lines = append(lines, "  "+e.At)
		for _, line := range e.Diff {
			lines = append(lines, "  "+line[:1]+" "+strings.ReplaceAll(line[1:], "\t", "    "))
		}
	}
	return strings.Join(lines, "\n")
}

func (r Report) together() string {
	var numbers []string
	for _, i := range r.Together.Remedies {
		numbers = append(numbers, fmt.Sprint(i+1))
	}
	last := len(numbers) - 1
	return fmt.Sprintf("Remedies %s and %s together: %s%s%s.", strings.Join(numbers[:last], ", "), numbers[last], r.atLeast(), units.Bytes(r.Together.Figures.PeakBytes), r.verdict(true))
}

// An error lists so many remedies, and quotes so many columns of each one's change.
const (
	briefRemedies = 3
	briefColumns  = 75
)

// Brief returns the lines that end an error of memory. There are none if nothing helps.
func (r Report) Brief() (lines []string) {
	for i, remedy := range r.Remedies[:min(len(r.Remedies), briefRemedies)] {
		if remedy.Measure != Peak {
			break
		}
		lines = append(lines, fmt.Sprintf("  %d. %s: %s%s%s", i+1, remedy.Title, r.atLeast(), units.Bytes(remedy.Figures.PeakBytes), r.verdict(remedy.Fits)))
		lines = append(lines, "     "+termtext.Cut(remedy.At+": "+remedy.gist(), briefColumns))
	}
	if len(lines) == 0 {
		return nil
	}
	if r.Together != nil && slices.Max(r.Together.Remedies) < briefRemedies {
		lines = append(lines, "  "+r.together())
	}
	heading := fmt.Sprintf("The cell needs %s%s. Remedies (modelled; %%advise has more):", r.atLeast(), units.Bytes(r.Replayed.PeakBytes))
	return append([]string{heading}, lines...)
}

// gist is the first line that a remedy adds, with an ellipsis if it adds others.
func (remedy Remedy) gist() string {
	var added []string
	for _, e := range remedy.Edits {
		for _, line := range e.Diff {
			if text, isNew := strings.CutPrefix(line, "+"); isNew {
				added = append(added, text)
			}
		}
	}
	if len(added) == 0 {
		added = strings.Split(remedy.Example, "\n")
	}
	if len(added) > 1 {
		return strings.TrimSpace(added[0]) + " …"
	}
	return strings.TrimSpace(added[0])
}

// maxUnchanged is the longest run of lines that a diff shows without a change.
const maxUnchanged = 5

// diff compares lines without their indents, so that a statement which is only wrapped shows as unchanged.
func diff(before, after string) (lines []string) {
	old, now := strings.Split(before, "\n"), strings.Split(after, "\n")
	// common[i][j] is the length of the longest subsequence that old[i:] and now[j:] share.
	common := make([][]int, len(old)+1)
	for i := range slices.Backward(common) {
		common[i] = make([]int, len(now)+1)
		for j := len(now) - 1; j >= 0 && i < len(old); j-- {
			common[i][j] = max(common[i+1][j], common[i][j+1])
			if strings.TrimSpace(old[i]) == strings.TrimSpace(now[j]) {
				common[i][j] = common[i+1][j+1] + 1
			}
		}
	}
	for i, j := 0, 0; i < len(old) || j < len(now); {
		switch {
		case i < len(old) && j < len(now) && strings.TrimSpace(old[i]) == strings.TrimSpace(now[j]):
			lines = append(lines, " "+now[j])
			i, j = i+1, j+1
		case i < len(old) && common[i][j] == common[i+1][j]:
			lines = append(lines, "-"+old[i])
			i++
		default:
			lines = append(lines, "+"+now[j])
			j++
		}
	}
	return abridged(lines)
}

// abridged keeps the ends of each long run of unchanged lines.
func abridged(lines []string) (kept []string) {
	for len(lines) > 0 {
		run := slices.IndexFunc(lines, func(line string) bool { return line[0] != ' ' })
		if run < 0 {
			run = len(lines)
		}
		if run > maxUnchanged {
			indent := lines[1][:len(lines[1])-len(strings.TrimLeft(lines[1], " \t"))]
			kept = append(kept, lines[0], indent+"…", lines[run-1])
		} else {
			run = max(run, 1)
			kept = append(kept, lines[:run]...)
		}
		lines = lines[run:]
	}
	return kept
}
