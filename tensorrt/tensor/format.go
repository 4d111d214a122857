package tensor

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/ir"
)

// String waits for t, and gives its type and values. Of a large tensor it gives
// the corners, to five digits. If t cannot be computed, the text gives the error,
// and in a cell the statement that printed t fails with it.
func (t *Tensor) String() string {
	if t == nil {
		return "<nil>"
	}
	var text string
	err := Try(func() {
		info := t.handle().Type("")
		text = fmt.Sprint(info, " ")
		if t.Device() == "cpu" {
			text += "on cpu "
		}
		var p printer
		t.handle().Read("", 0, p.pick)
		if len(info.Dims) > 1 && len(p.cells) > 0 {
			text = strings.TrimSpace(text) + "\n"
		}
		text += p.String()
	})
	if err != nil {
		dispatch.Swallowed(err)
		return text + "(" + err.Error() + ")"
	}
	return text
}

const (
	maxShown = 100 // elements, before the middles are left out
	edge     = 3   // elements at each end of a dimension, after that
	maxCells = 300 // even so
)

// A printer lays out a tensor's elements as cells between pieces of punctuation.
type printer struct {
	dispatch.Layout
	storage     []byte
	abridged    bool
	cells, gaps []string
	gap         string
}

func (p *printer) pick(l dispatch.Layout, storage []byte) {
	p.Layout, p.storage, p.abridged = l, storage, ir.Count(l.Dims) > maxShown
	if ir.Count(l.Dims) == 0 {
		p.gap = "[]"
		return
	}
	p.walk(0, l.First)
}

func (p *printer) walk(depth, at int) {
	if depth == len(p.Dims) {
		p.cells, p.gaps, p.gap = append(p.cells, p.element(at)), append(p.gaps, p.gap), ""
		return
	}
	separator, size := " ", p.Dims[depth]
	if inner := len(p.Dims) - depth - 1; inner > 0 {
		separator = strings.Repeat("\n", min(inner, 2)) + strings.Repeat(" ", depth+1)
	}
	p.gap += "["
	for i := 0; i < size; i++ {
		if i > 0 {
			p.gap += separator
		}
		if len(p.cells) >= maxCells {
			p.gap += "…"
			break
		}
		if p.abridged && i == edge && size > 2*edge {
			p.gap, i = p.gap+"…"+separator, size-edge
		}
		p.walk(depth+1, at+i*p.Strides[depth])
	}
	p.gap += "]"
}

func (p *printer) element(at int) string {
	if p.DType <= ir.Int64 {
		var n [1]int64
		ir.Decode(n[:], p.DType, p.storage, at, 1)
		if p.DType == ir.Bool {
			return strconv.FormatBool(n[0] != 0)
		}
		return strconv.FormatInt(n[0], 10)
	}
	var x [2]float64
	digits := -1
	if p.abridged {
		digits = 5
	}
	if p.DType.IsComplex() {
		ir.Decode(x[:], p.DType.Part(), p.storage, 2*at, 1)
		return strings.Trim(strconv.FormatComplex(complex(x[0], x[1]), 'g', digits, 8*p.DType.Size()), "()")
	}
	ir.Decode(x[:1], p.DType, p.storage, at, 1)
	return strconv.FormatFloat(x[0], 'g', digits, 8*ir.Wide(p.DType).Size())
}

func (p *printer) String() string {
	width := 0
	for _, cell := range p.cells {
		if len(p.Dims) > 1 {
			width = max(width, len(cell))
		}
	}
	var b strings.Builder
	for i, cell := range p.cells {
		b.WriteString(p.gaps[i] + strings.Repeat(" ", max(width-len(cell), 0)) + cell)
	}
	return b.String() + p.gap
}
