package widgets

import (
	"fmt"
	"math"
	"strings"

	"github.com/gotpu/gotpu/internal/termtext"
	"github.com/gotpu/gotpu/internal/units"
)

// A plot in text fits a terminal of 80 by 24, with room for other lines.
const textColumns, textRows = 64, 10

// A sketch is a grid of characters. The first series is drawn in Braille patterns, which
// have 2 by 4 dots, and since there is no colour the others each have a sign.
type sketch [textRows][textColumns]rune

const braille = '\u2800'

func sign(series int) rune {
	if series == 0 {
		return braille
	}
	return []rune("ox+*#@")[(series-1)%6]
}

func (k *sketch) dot(at point, sign rune) {
	x, y := int(math.Round(at.X*(2*textColumns-1))), int(math.Round((1-at.Y)*(4*textRows-1)))
	cell := &k[y/4][x/2]
	if sign != braille {
		*cell = sign
		return
	}
	*cell |= braille | [4][2]rune{{0x01, 0x08}, {0x02, 0x10}, {0x04, 0x20}, {0x40, 0x80}}[y%4][x%2]
}

func (k *sketch) line(from, to point, sign rune) {
	steps := math.Ceil(max(math.Abs(to.X-from.X)*2*textColumns, math.Abs(to.Y-from.Y)*4*textRows, 1))
	for i := 0.0; i <= steps; i++ {
		k.dot(point{between(from.X, to.X, i/steps), between(from.Y, to.Y, i/steps)}, sign)
	}
}

// bars fills the first series, and marks the tops of the others.
func (k *sketch) bars(bars []bar, sign rune) {
	var tops [textColumns]int // in eighths of a row
	for _, b := range bars {
		first := min(int(math.Round(b.left*textColumns)), textColumns-1)
		for x := first; x < max(int(math.Round(b.right*textColumns)), first+1); x++ {
			tops[x] = max(tops[x], int(math.Round(b.top*8*textRows)), 1)
		}
	}
	for x, top := range tops {
		for row := 0; 8*row < top; row++ {
			if cell := &k[textRows-1-row][x]; sign == braille {
				*cell = termtext.Block(min(top-8*row, 8))
			} else if top-8*row <= 8 {
				*cell = sign
			}
		}
	}
}

func (f frame) sketch() (k sketch, legend []string) {
	for i, s := range f.series {
		key := string(sign(i))
		if s.kind == barSeries {
			k.bars(f.bars(s), sign(i))
			key = strings.Replace(key, string(braille), "█", 1)
		} else {
			paths, dots := f.marks(s)
			for _, at := range dots {
				k.dot(at, sign(i))
			}
			for _, path := range paths {
				for j, to := range path[1:] {
					k.line(path[j], to, sign(i))
				}
			}
		}
		if s.name != "" {
			legend = append(legend, strings.Replace(key, string(braille), "⠶", 1)+" "+s.name)
		}
	}
	return k, legend
}

func (f frame) text() string {
	k, legend := f.sketch()
	bottom, top := units.Ends(f.y.value(0), f.y.value(1))
	left, right := units.Ends(f.x.value(0), f.x.value(1))
	// A margin that is seldom outgrown keeps a live plot from jumping sideways.
	margin, yLabel := max(len(top), len(bottom), 7), f.yLabel
	if f.logY {
		yLabel = strings.TrimSpace(yLabel + " (log)")
	}
	if f.empty() {
		top, bottom, left, right = "", "", "", ""
	}
	var lines []string
	add := func(line string) {
		line = strings.TrimRight(line, " ")
		if line != "" {
			lines = append(lines, line)
		}
	}
	add(f.title)
	add(yLabel)
	for y, row := range k {
		label, axis := map[int]string{0: top, textRows - 1: bottom}[y], "│"
		if label != "" {
			axis = "┤"
		}
		add(fmt.Sprintf("%*s %s%s", margin, label, axis, strings.ReplaceAll(string(row[:]), "\x00", " ")))
	}
	indent, gap := strings.Repeat(" ", margin+2), max(textColumns-len(left)-len(right)-termtext.Width(f.xLabel), 2)
	add(indent[1:] + "└" + strings.Repeat("─", textColumns))
	add(indent + left + strings.Repeat(" ", gap/2) + f.xLabel + strings.Repeat(" ", gap-gap/2) + right)
	add(indent + strings.Join(legend, "   "))
	add(indent + f.caption())
	return strings.Join(lines, "\n")
}
