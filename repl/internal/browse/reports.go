package browse

// This file says which table of which report each page shows. The reports' documents say what is in them.

import (
	"strings"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/cache/command"
	"github.com/gotpu/gotpu/deferfuse"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/document"
)

// tableOf returns a view of one of a report's tables.
func tableOf(r document.Report, name string) *table { return newTable(r.Document().Page(name)) }

func tensorPages() (pages []page, first int) { return []page{{name: "all", read: tensorTable}}, 0 }

// tensorTable opens a grid of values, which is no document: it reads only what is on the screen.
func tensorTable() view {
	r := profiler.TensorsNow()
	t := tableOf(r, "tensors")
	t.opens = "values"
	for i, row := range t.rows {
		row.open = func() view { return newGrid(r.Tensors[i]) }
	}
	return t
}

// graphPages has a page for each cell whose graph is still kept, and begins with the last.
func graphPages() (pages []page, first int) {
	add := func(cell string, run int) {
		pages = append(pages, page{
			name: "cell " + strings.Trim(cell, "[]"),
			read: func() view { return tableOf(profiler.GraphOfRun(run), "executables") },
		})
	}
	last := profiler.GraphAfterCompiles()
	for _, c := range profiler.TimelineNow().Cells {
		if c.Kept && c.Launches > 0 && c.Run != last.Run {
			add(c.Name, c.Run)
		}
	}
	add(last.Cell, 0)
	return pages, len(pages) - 1
}

func memoryPages() (pages []page, first int) {
	return []page{
		{name: "buffers", read: func() view { return tableOf(profiler.HBMAfterGC(), "buffers") }},
		{name: "variables", read: func() view { return tableOf(profiler.HBMAfterGC(), "variables") }},
		{name: "peak", read: peakTable},
	}, 0
}

// peakTable shows the allocation that was refused, if there was one.
func peakTable() view {
	if r := profiler.HBMAfterGC(); r.OutOfMemory != nil {
		return tableOf(r, "refused")
	}
	return tableOf(profiler.PeakAfterGC(), "buffers")
}

func cachePages() (pages []page, first int) {
	return []page{
		{name: "memory", read: func() view { return tableOf(profiler.CacheAfterCompiles(), "entries") }},
		{name: "misses", read: func() view { return tableOf(profiler.CacheAfterCompiles(), "misses") }},
		{name: "folders", read: folderTable},
	}, 0
}

func folderTable() view {
	request := command.Request{Action: command.List, Tiers: command.FolderTiers()}
	listing, err := request.Run(deferfuse.OpenCache(cache.Folders()), nil)
	if listing == nil {
		return newTable(document.Page{Summary: []string{err.Error()}, Table: new(document.Table)})
	}
	// A folder that cannot be read says so in the listing.
	return tableOf(profiler.CacheListing(*listing), "entries")
}
