package paged

// The kernel has a step for each tile of queries and each page that it sees. This file lists those
// steps on the device, and counts them on the host, which must agree.

import (
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// The columns of the table.
const (
	tileColumn = iota
	pageColumn
	// offsetColumn has the position of the tile's first query, counted from the start of the page.
	offsetColumn
	// filledColumn has that of its last, plus one.
	filledColumn
	// TableColumns counts them.
	TableColumns
)

// A tiling cuts each row into tiles of queries that have one window. It is also the key under which layers share their table.
type tiling struct {
	// height is the tokens in a tile, and perRow the tiles in a row.
	height, perRow   int
	window, pageSize int
}

// count returns the number of steps for some rows.
func (t tiling) count(spans []Span) (steps int) {
	for _, s := range spans {
		end := s.First + s.Count
		for first := s.First; first < end; first += t.height {
			steps += PagesFor(min(first+t.height, end), t.pageSize)
			if t.window > 0 {
				steps -= max(first-t.window+1, 0) / t.pageSize
			}
		}
	}
	return steps
}

// table returns the steps, as [the most that there can be, TableColumns].
func (t tiling) table(rows Rows) *tensor.Tensor {
	width := rows.Pages.Size(1)
	tiles, mostPages := rows.Pages.Size(0)*t.perRow, width
	if t.window > 0 {
		mostPages = min(width, PagesFor(t.window+t.height-1, t.pageSize)+1)
	}
	length := tiles * mostPages
	runningSum := func(x *tensor.Tensor) *tensor.Tensor {
		return tensor.Call("cumsum", x, 0, tensor.Kw{"dtype": tensor.Int32})[0]
	}

	// These have a number for each tile.
	first := rows.First.Unsqueeze(1).Add(upTo(t.perRow).Mul(t.height))
	end := first.Add(t.height).Minimum(rows.First.Add(rows.Count).Unsqueeze(1)).Reshape(-1)
	first = first.Reshape(-1)
	firstPlace := tensor.ZerosLike(first)
	if t.window > 0 {
		firstPlace = quotient(first.Sub(t.window-1).Clamp(0, nil), t.pageSize)
	}
	steps := quotient(end.Add(t.pageSize-1), t.pageSize).Sub(firstPlace).MaskedFill(end.Le(first), 0)
	ends := runningSum(steps)

	// These have one for each step. Its tile is the number of those that have ended before it.
	endings := tensor.ZerosLike(upTo(length+1)).IndexAdd(0, ends, tensor.OnesLike(ends))
	tile := runningSum(endings.Narrow(0, 0, length)).Clamp(nil, tiles-1)
	ofTile := func(x *tensor.Tensor) *tensor.Tensor { return x.IndexSelect(0, tile) }
	place := upTo(length).Add(ofTile(firstPlace.Add(steps).Sub(ends))).Clamp(0, width-1)
	page := rows.Pages.Reshape(-1).IndexSelect(0, quotient(tile, t.perRow).Mul(width).Add(place))
	start := place.Mul(t.pageSize)
	return tensor.Stack(1, tile, page, ofTile(first).Sub(start), ofTile(end).Sub(start))
}
