package inspector_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/gotpu/gotpu/profiler"
)

// BenchmarkOpenLargeGraph times all that the server does before a page can show a cell of 20,000 ops.
// The target is 2 s with the browser's part, which test/test_inspector_graph.py prints.
func BenchmarkOpenLargeGraph(b *testing.B) {
	for _, work := range []string{"loop", "irregular"} {
		text, err := os.ReadFile("testdata/" + work + ".txt")
		if err != nil {
			b.Fatal(err)
		}
		for _, mode := range []string{"strict", "debug", "fuse", "compiled"} {
			b.Run(work+"/"+mode, func(b *testing.B) {
				n, stop := open(b)
				defer stop()
				n.run(string(text) + "x := tensor.Ones(8, 8)")
				if mode == "compiled" {
					n.run("y := tensor.Compile(work).Call(x)")
				} else {
					n.run("%mode " + mode + "\ny := work([]*tensor.Tensor{x})")
				}
				g, version := profiler.GraphAfterCompiles(), 0
				for b.Loop() {
					version++ // so that nothing is answered from what was drawn before
					for _, route := range []string{"state?", "nodes?form=ops", "nodes?form=kernels", "drawing?level=modules"} {
						if status, body := n.send(fmt.Sprintf("%s&run=%d&version=%d", route, g.Run, version)); status != http.StatusOK {
							b.Fatal(body)
						}
					}
				}
				b.ReportMetric(float64(g.Ops), "ops")
				b.ReportMetric(float64(g.Launches), "launches")
			})
		}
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
