package browse

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/profiler/tensorinfo"
	"github.com/gotpu/gotpu/repl/internal/style"
)

// A grid is a window on a tensor's last two dimensions, which reads only what it shows.
type grid struct {
	tensor tensorinfo.Tensor
	// index is that of the element at the top left.
	index         []int
	rows, columns int
	// widest only grows, so that columns stay put as the window moves.
	widest  int
	asked   string
	slice   *tensorinfo.Slice
	problem string
}

func newGrid(t tensorinfo.Tensor) *grid {
	g := &grid{tensor: t, index: make([]int, len(t.Dims))}
	g.widest = g.margin()
	return g
}

// move steps along a dimension, counted from the last, if the tensor has it.
func (g *grid) move(fromLast, step, shown int) {
	if d := len(g.index) - 1 - fromLast; d >= 0 {
		g.index[d] = max(min(g.index[d]+step, g.tensor.Dims[d]-shown), 0)
	}
}

// turn goes to the next matrix or the one before, as an odometer would.
func (g *grid) turn(step int) {
	for d := len(g.index) - 3; d >= 0; d-- {
		size, next := max(g.tensor.Dims[d], 1), g.index[d]+step
		g.index[d] = (next + size) % size
		if g.index[d] == next {
			return
		}
	}
}

func (g *grid) press(key, _ string) (view, bool) {
	const far = 1 << 40
	across := map[string]int{"left": -1, "h": -1, "right": 1, "l": 1, "<": -g.columns, ">": g.columns, "home": -far, "end": far}[key]
	down := map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -g.rows, "pgdown": g.rows, "home": -far, "end": far}[key]
	turn := map[string]int{"[": -1, "]": 1}[key]
	if len(g.index) == 1 { // a vector runs down the screen
		g.move(0, down, g.rows)
	} else {
		g.move(0, across, g.columns)
		g.move(1, down, g.rows)
		g.turn(turn)
	}
	return nil, across != 0 || down != 0 || turn != 0
}

func (g *grid) keys() string {
	keys := "arrows, PgUp, PgDn, < > move"
	if len(g.index) > 2 {
		keys += " · [ ] other matrices"
	}
	return keys
}

// margin is the width of the row numbers.
func (g *grid) margin() int { return len(strconv.Itoa(slices.Max(append([]int{0}, g.tensor.Dims...)))) }

func (g *grid) wanted(width, height int) func(context.Context) func() {
	g.rows = min(max(height-2, 1), 64)
	g.columns = min(max((width-g.margin())/(g.widest+2), 1), 64)
	w := tensorinfo.Window{Index: slices.Clone(g.index), Rows: g.rows, Columns: g.columns}
	if len(g.index) == 1 {
		w.Columns = g.rows
	}
	if fmt.Sprint(w) == g.asked {
		return nil
	}
	g.asked = fmt.Sprint(w)
	return func(ctx context.Context) func() {
		detail, err := tensorinfo.Read(ctx, g.tensor.Name, tensorinfo.Look{Window: &w})
		return func() {
			g.slice, g.problem = detail.Slice, detail.Unavailable
			if err != nil {
				g.problem = err.Error()
			} else if g.slice != nil {
				for _, text := range g.slice.Text {
					g.widest = max(g.widest, len(text))
				}
			}
		}
	}
}

func (g *grid) draw(width, _ int, p style.Painter) []string {
	title, s := p.Paint(style.Bold, style.Inert(g.tensor.Name))+" "+g.tensor.Shape, g.slice
	if s == nil || len(s.Text) == 0 {
		return append([]string{title}, wrapped([]string{g.problem}, width)...)
	}
	at, rank := s.Window.Index, len(g.index)
	firstRow, firstColumn, columns := 0, 0, 1
	if rank == 1 {
		firstRow = at[0]
	} else if rank > 1 {
		firstRow, firstColumn, columns = at[rank-2], at[rank-1], s.Columns
	}
	if rank > 2 {
		title += " at " + strings.ReplaceAll(strings.TrimSuffix(fmt.Sprint(at[:rank-2]), "]"), " ", ", ") + ", :, :]"
	}
	heading := strings.Repeat(" ", g.margin())
	for i := 0; i < columns && rank > 1; i++ {
		heading += fmt.Sprintf("  %*d", g.widest, firstColumn+i)
	}
	rows := []string{title, p.Paint(style.Faint, heading)}
	for cells := range slices.Chunk(s.Text, columns) {
		line := p.Paint(style.Faint, fmt.Sprintf("%*d", g.margin(), firstRow+len(rows)-2))
		for _, cell := range cells {
			look := style.Plain
			if strings.Contains(cell, "NaN") || strings.Contains(cell, "Inf") {
				look = style.Error
			}
			line += p.Paint(look, fmt.Sprintf("  %*s", g.widest, cell))
		}
		rows = append(rows, line)
	}
	return rows
}
