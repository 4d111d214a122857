package inspector_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/profiler/tensorinfo"
)

type state struct {
	Live, Running bool
	Status        profiler.Status
	Chosen        map[string]string
	HBM           profiler.HBM
	Graph         profiler.Graph
	Timeline      profiler.Timeline
	Tensors       []tensorinfo.Tensor
}

func (c client) dial() *websocket.Conn {
	conn, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(c.base, "http")+"live?token="+c.token, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	return conn
}

func await(t testing.TB, conn *websocket.Conn, wanted func(state) bool) state {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	for {
		var s state
		if err := conn.ReadJSON(&s); err != nil {
			t.Fatal(err)
		} else if wanted(s) {
			return s
		}
	}
}

func TestLiveSwitchesWaitForTheCell(t *testing.T) {
	n, stop := open(t)
	defer stop()
	conn := n.dial()
	defer conn.Close()
	ctx, interrupt := context.WithCancel(context.Background())
	var cell sync.WaitGroup
	cell.Go(func() {
		_ = n.try(ctx, "import \"runtime\"\nx := tensor.Ones(8, 128); for { x.Sum().Item(); runtime.Gosched() }")
	})
	before := await(t, conn, func(s state) bool { return s.Running && s.Graph.Launches > 1 })
	n.send("POST setting?name=mode&value=fuse")
	during := await(t, conn, func(s state) bool { return s.Chosen["mode"] == "fuse" && s.Graph.Launches > before.Graph.Launches })
	interrupt()
	cell.Wait()
	after := await(t, conn, func(s state) bool { return !s.Running })
	if during.Status.Mode != "strict" || after.Status.Mode != "fuse" || len(after.Chosen) != 0 || !strings.Contains(n.output.String(), "set mode to fuse") {
		t.Errorf("the mode was %s, and then %s; the cell wrote %q", during.Status.Mode, after.Status.Mode, n.output.String())
	}

	n.send("POST setting?name=chip&value=v4")
	await(t, conn, func(s state) bool { return s.Status.Chip == "v4" })
	if got := n.run("%chip"); got != "The inspector set chip to v4.\nv4\n" {
		t.Errorf("the next cell wrote %q", got)
	}
}

func TestLiveStatesWaitForAPacedPage(t *testing.T) {
	n, stop := open(t)
	defer stop()
	stalled, reading := n.dial(), n.dial()
	defer stalled.Close()
	defer reading.Close()
	_ = stalled.WriteMessage(websocket.TextMessage, []byte("paced"))
	await(t, stalled, func(state) bool { return true })
	for cell := 1; cell <= 3; cell++ {
		n.run(fmt.Sprintf("x%d := tensor.Ones(2)", cell))
		await(t, reading, func(s state) bool { return len(s.Tensors) == cell && !s.Running })
	}
	_ = stalled.WriteMessage(websocket.TextMessage, []byte("next"))
	if next := await(t, stalled, func(state) bool { return true }); len(next.Tensors) != 3 {
		t.Errorf("a state with %d tensors was made while the page was stalled", len(next.Tensors))
	}
}

// In the middle of each step, train asks for an address, and so waits for whatever answers there.
const training = `import "net/http"
tensor.Seed(1)
net := nn.Sequential{nn.NewLinear(32, 64), nn.GELU{}, nn.NewDropout(0.1), nn.NewLinear(64, 4)}
opt := optim.NewAdamW(nn.Parameters(net), 1e-2)
x, y := tensor.Randn(16, 32), tensor.Arange(16).Remainder(4)
var loss *tensor.Tensor
func train(steps int, address string) {
	for range steps {
		opt.ZeroGrad()
		loss = nn.CrossEntropy(net.Forward(x), y)
		if _, err := http.Head(address); err != nil { panic(err) }
		loss.Backward()
		opt.Step()
	}
}`

// lookAtEverything asks all that a page can, and returns how many pending tensors it drew.
func (c client) lookAtEverything() (pending int) {
	var s state
	c.get("state", &s)
	for _, t := range s.Tensors {
		c.send("tensor?look=" + url.QueryEscape(`{"bins":8,"window":{}}`) + "&name=" + t.Name)
		if status, _ := c.send("pending?name=" + t.Name); status == http.StatusOK {
			pending++
		}
	}
	c.send("drawing?level=modules")
	for _, cell := range s.Timeline.Cells {
		c.send(fmt.Sprintf("moment?node=-1&step=%d", cell.PeakStep))
	}
	c.send("cache")
	c.send("export/capture.gotpu")
	return pending
}

func TestLiveLookingChangesNothing(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		figures := func(watched bool) (all string, pending int64) {
			n, stop := open(t)
			defer stop()
			var drawn atomic.Int64
			look := func() {
				if watched {
					drawn.Add(int64(n.lookAtEverything()))
				}
			}
			midStep := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { look() }))
			defer midStep.Close()
			n.run("%mode " + mode + "\n" + training)
			for range 2 {
				done := make(chan struct{})
				go func() {
					defer close(done)
					if err := n.try(context.Background(), fmt.Sprintf("train(6, %q); fmt.Println(loss.Item())", midStep.URL)); err != nil {
						t.Error(err)
					}
				}()
				for running := watched; running; {
					select {
					case <-done:
						running = false
					default:
					}
					look()
				}
				<-done
				h, c := profiler.HBMAfterGC(), profiler.CacheAfterCompiles()
				all += fmt.Sprintln(n.output.String(), h.LiveBytes, h.PeakBytes, len(h.Buffers), c.Compiles+c.Hits.Shared, c.Hits.Memory, profiler.GraphAfterCompiles().Executables)
			}
			return all, drawn.Load()
		}
		alone, _ := figures(false)
		if watched, pending := figures(true); watched != alone || mode == "fuse" && pending == 0 {
			t.Errorf("in %s mode, with %d pending tensors drawn:\n%s\nand unwatched:\n%s", mode, pending, watched, alone)
		}
	}
}
