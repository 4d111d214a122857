package inspector_test

import (
	_ "embed"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/gotpu/gotpu/profiler"
)

// large makes one executable of 20,000 ops. No stretch of it repeats for long, so little folds.
//
//go:embed testdata/large.txt
var large string

// BenchmarkOpenLargeGraph times all that the server does before a page can show a graph, in
// each form. The target is 2 s, with the browser's part, which test/test_browser.py prints.
func BenchmarkOpenLargeGraph(b *testing.B) {
	n, stop := open(b)
	defer stop()
	n.run(large)
	g := profiler.GraphAfterCompiles()
	p := g.Programs[g.Main()]
	for _, form := range []string{"kernels", "ops"} {
		b.Run(form, func(b *testing.B) {
			for b.Loop() {
				var answer any
				// A run of 0 is never answered from what was drawn before.
				for _, route := range []string{"state?", "nodes?run=0", "drawing?run=0&detail=full"} {
					n.get(route+"&form="+form+"&key="+p.Key, &answer)
				}
			}
			b.ReportMetric(float64(p.Ops), "ops")
			b.ReportMetric(float64(p.Kernels), "kernels")
		})
	}
}

// BenchmarkCellBesideAPage gives a training cell's time with a page open, over its time with none.
func BenchmarkCellBesideAPage(b *testing.B) {
	n, stop := open(b)
	defer stop()
	n.run("%mode fuse\n" + training + "\ntrain(10, 0)")
	pages := map[string]func(*websocket.Conn){
		"none":    func(conn *websocket.Conn) { conn.Close() },
		"stalled": func(conn *websocket.Conn) { _ = conn.WriteMessage(websocket.TextMessage, []byte("paced")) },
		"deaf":    func(*websocket.Conn) {},
		"reading": func(conn *websocket.Conn) {
			for err := error(nil); err == nil; {
				_, _, err = conn.ReadMessage()
			}
		},
	}
	times := map[string][]float64{}
	for b.Loop() {
		for name, behave := range pages {
			conn := n.dial()
			await(b, conn, func(state) bool { return true })
			go behave(conn)
			start := time.Now()
			n.run("train(1500, 0)")
			times[name] = append(times[name], time.Since(start).Seconds())
			conn.Close()
		}
	}
	for _, name := range []string{"stalled", "deaf", "reading"} {
		b.ReportMetric(slices.Min(times[name])/slices.Min(times["none"]), fmt.Sprintf("%s/none", name))
	}
}
