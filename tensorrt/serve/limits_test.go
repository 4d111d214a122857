package serve_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/serve"
)

// mount moves a fixture's client to a server of the user's own, which has no timeouts and small buffers.
func (f *fixture) mount() {
	own := httptest.NewUnstartedServer(f.server)
	own.Config.ConnState = func(c net.Conn, _ http.ConnState) { _ = c.(*net.TCPConn).SetWriteBuffer(4096) }
	own.Start()
	f.Cleanup(own.Close)
	f.root = own.URL
}

// begin sends the header of a request, and as much of its body as is given.
func (f *fixture) begin(length int, text string) net.Conn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(f.root, "http://")))
	f.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	must(fmt.Fprintf(conn, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", length, text))
	return conn
}

func answerOn(conn net.Conn) answer {
	return must(read(must(http.ReadResponse(bufio.NewReader(conn), nil))))
}

var long = body{"prompt": "a", "max_tokens": 250, "ignore_eos": true}

func TestALargeBodyIsRefused(t *testing.T) {
	f := serveTiny(t, serve.Options{MaxBodyBytes: 1000})
	f.mount()
	fits := `{"prompt": "a"}` + strings.Repeat(" ", 1000-15)
	f.complete(fits)
	f.wantError(f.post("completions", fits+" "), http.StatusRequestEntityTooLarge, "request_too_large", "")
	// One client has sent nothing yet, one reads only after it has sent all, and one gives no length.
	f.wantError(answerOn(f.begin(1<<30, "")), http.StatusRequestEntityTooLarge, "request_too_large", "")
	f.wantError(answerOn(f.begin(8<<20, strings.Repeat(" ", 8<<20))), http.StatusRequestEntityTooLarge, "request_too_large", "")
	chunked := must(f.client.Post(f.root+"/v1/completions", "", io.MultiReader(strings.NewReader(fits+" "))))
	f.wantError(must(read(chunked)), http.StatusRequestEntityTooLarge, "request_too_large", "")
}

func TestSlowClientsAreCutOffAndHoldUpNobody(t *testing.T) {
	f := serveTiny(t, serve.Options{MaxQueue: 7, ClientTimeout: time.Second})
	f.mount()
	var senders []net.Conn
	for range 20 {
		senders = append(senders, f.begin(100, `{"prompt": `))
	}
	f.complete(body{"prompt": "a"})
	for _, conn := range senders {
		f.wantError(answerOn(conn), http.StatusRequestTimeout, "request_timeout", "")
	}

	// This one takes every place, and reads none of its megabyte.
	text := mustJSON(with(long, "n", 8, "stream", true, "logprobs", 20))
	_ = f.begin(len(text), string(text)).(*net.TCPConn).SetReadBuffer(4096)
	f.await("the reader is cut off", func() bool { return f.metric(`status="499"`) == 1 })
	f.awaitIdle()
	f.complete(body{"prompt": "a", "n": 8})
}

func TestAFullQueueRefusesAndAClientThatLeavesFreesItsPlace(t *testing.T) {
	f := serveTiny(t, serve.Options{MaxQueue: 2})
	f.mount()
	whileStalled(func() {
		var conns []net.Conn
		for _, stream := range []bool{false, true, false} {
			text := mustJSON(with(long, "stream", stream))
			conns = append(conns, f.begin(len(text), string(text)))
		}
		f.await("three have come", func() bool { return f.sequences() == 3 })
		refused := f.post("completions", long)
		f.wantError(refused, http.StatusTooManyRequests, "rate_limit_exceeded", "")
		dispatchtest.Want(t, refused.Header.Get("Retry-After"), "1")
		for _, conn := range conns {
			_ = conn.Close()
		}
		f.await("they have left", func() bool { return f.metric(`status="499"`) == 3 })
	})
	f.awaitIdle()
	if made := f.metric("gotpu_generated_tokens_total"); made >= 250 {
		t.Errorf("%d tokens were made for clients that had left", made)
	}
	f.complete(body{"prompt": "a", "n": 3})
}

func TestShutdownLetsLiveRequestsFinishUntilItsDeadline(t *testing.T) {
	for _, patient := range []bool{true, false} {
		t.Run(fmt.Sprint(patient), func(t *testing.T) {
			f := serveTiny(t, serve.Options{})
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			answers, stopped := make(chan answer, 2), make(chan error)
			whileStalled(func() {
				go func() { answers <- f.post("completions", long) }()
				go func() { answers <- f.post("completions", with(long, "stream", true)) }()
				f.await("both have come", func() bool { return f.sequences() == 2 })
				go func() { stopped <- f.server.Shutdown(ctx) }()
				f.await("it is unhealthy", func() bool {
					status, _ := f.get("/health")
					return status == http.StatusServiceUnavailable
				})
				f.wantError(f.post("completions", long), http.StatusServiceUnavailable, "shutting_down", "")
				if !patient {
					giveUp()
					f.await("both have their answers", func() bool { return len(answers) == 2 })
				}
			})
			for range 2 {
				a := <-answers
				if finished := len(a.Choices) == 1 && a.Choices[0].Finish == "length"; finished != patient || !patient && a.Error.Code != "shutting_down" {
					t.Errorf("a request got %+v", a)
				}
			}
			if err := <-stopped; errors.Is(err, context.Canceled) == patient {
				t.Errorf("Shutdown returns %v", err)
			}
		})
	}
}

func TestAFailedStepFailsOnlyItsRequests(t *testing.T) {
	var log lockedText
	f := serveTiny(t, serve.Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
	request := body{"prompt": "a", "temperature": 0}
	want := f.complete(request).Text
	for _, stream := range []bool{false, true} {
		stop := dispatch.FailLaunch(1, false)
		a := f.post("completions", with(request, "stream", stream))
		stop()
		if a.Error.Type != "server_error" || !stream && a.Status != http.StatusInternalServerError {
			t.Errorf("a failure gives %+v", a)
		}
		dispatchtest.Want(t, f.complete(request).Text, want)
	}
	f.awaitIdle()
	f.server.Close()
	dispatchtest.Want(t, strings.Count(log.text.String(), "level=ERROR"), "2")
}

// A mix sends requests of every kind, and checks each answer.
type mix struct {
	*fixture
	// good has requests that are right, and alone the tokens that each gets with no other.
	good  []body
	alone [][]string

	mu       sync.Mutex
	outcomes map[string]int
}

func (m *mix) note(outcome string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outcomes[outcome]++
}

func (m *mix) sendOne(random *rand.Rand) {
	i, kind := random.IntN(len(m.good)), random.IntN(10)
	request := with(m.good[i], "stream", random.IntN(2) == 0)
	text := string(mustJSON(request))
	expect := func(a answer, status int, right bool) {
		switch {
		case a.Status == http.StatusTooManyRequests && a.Error.Code == "rate_limit_exceeded":
			m.note("queue full")
		case a.Status == status && right:
			m.note(http.StatusText(status))
		default:
			m.Errorf("%s as kind %d gives %+v", text, kind, a)
		}
	}
	switch kind {
	case 0:
		a := m.post("completions", text[:random.IntN(len(text))])
		expect(a, http.StatusBadRequest, a.Error.Code == "invalid_json")
	case 1:
		a := m.post("completions", with(request, "prompt", strings.Repeat("long ", 20+random.IntN(2000))))
		expect(a, http.StatusRequestEntityTooLarge, true)
	case 2:
		m.leave(mustJSON(with(request, "max_tokens", 50, "n", 2)), time.Duration(random.IntN(3000))*time.Microsecond)
	case 3:
		m.leave(mustJSON(with(request, "max_tokens", 50, "stream", true)), 0)
	case 4:
		a := m.post("chat/completions", `{"max_tokens": 4, "stream": true, "n": 2, `+hi+`}`)
		expect(a, http.StatusOK, len(a.Choices) == 2 && a.Choices[0].Finish != "" && a.Choices[1].Finish != "")
	default:
		a := m.post("completions", request)
		expect(a, http.StatusOK, len(a.Choices) == 1 && a.Choices[0].Finish == "length" && slices.Equal(a.Choices[0].LogProbs.Tokens, m.alone[i]))
	}
}

// leave sends all of a request, and hangs up after a while, or if that is 0 after the first event.
func (m *mix) leave(text []byte, after time.Duration) {
	conn := must(net.Dial("tcp", strings.TrimPrefix(m.root, "http://")))
	defer conn.Close()
	must(fmt.Fprintf(conn, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(text), text))
	time.Sleep(after)
	if after == 0 {
		_, _ = bufio.NewReader(conn).ReadString('}')
	}
	m.note("left")
}

// round sends some requests from more clients than the queue has places for.
func (m *mix) round(seed uint64, count int) {
	const clients = 10
	var all sync.WaitGroup
	for client := range uint64(clients) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(seed, client))
			for range count / clients {
				m.sendOne(random)
				time.Sleep(time.Duration(random.IntN(8)) * time.Millisecond)
			}
		})
	}
	all.Wait()
}

type footprint struct {
	heapBytes, hbmBytes int64
	goroutines          int
}

func (m *mix) footprint(ended int) footprint {
	m.await("every request is counted once", func() bool { return m.metric(`gotpu_requests_total{route="/v1/`) == ended })
	m.awaitIdle()
	m.client.CloseIdleConnections()
	hbm := profiler.HBMAfterGC().LiveBytes
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return footprint{heapBytes: int64(memory.HeapAlloc), hbmBytes: hbm, goroutines: runtime.NumGoroutine()}
}

var mixedRequests = flag.Int("requests", 2000, "how many mixed requests to send")

func TestThousandsOfConcurrentMixedRequestsEachGetOneAnswerAndLeakNothing(t *testing.T) {
	m := &mix{fixture: serveTiny(t, serve.Options{MaxBatch: 4, MaxQueue: 5, PageSize: 8, CacheTokens: 80, MaxLength: 80, MaxBodyBytes: 5000}), outcomes: map[string]int{}}
	for i := range 12 {
		prompt := strings.Repeat("shared, ", i%4) + fmt.Sprint(i)
		m.good = append(m.good, body{"prompt": prompt, "max_tokens": 2 + 2*i, "ignore_eos": true, "logprobs": 0, "seed": i, "temperature": i % 2})
		m.alone = append(m.alone, m.complete(m.good[i]).LogProbs.Tokens)
	}
	compiles := profiler.CacheAfterCompiles().Compiles
	// The profiler's logs grow until they are full, after some 6,000 requests. Only a run that outlasts that has them on.
	fifth := *mixedRequests / 50 * 10
	dispatch.SetRecording(3*fifth > 7000)
	// The server's own log is full after 4,096 steps, which these take.
	const fillers = 56
	for range fillers {
		m.complete(with(long, "max_tokens", 75))
	}
	m.round(1, 3*fifth)
	before := m.footprint(len(m.good) + fillers + 3*fifth)
	m.round(2, 2*fifth)
	after := m.footprint(len(m.good) + fillers + 5*fifth)

	r := report(t)
	t.Logf("%v; the server's %v; %d set aside; from %+v to %+v", m.outcomes, r.Outcomes, r.SetAsides, before, after)
	if len(m.outcomes) != 5 || r.Outcomes["cancelled"] == 0 || r.SetAsides == 0 || r.CachedTokens == 0 || r.Outcomes["failed"] != 0 {
		t.Error("something never happened, or a request failed")
	}
	if after.hbmBytes != before.hbmBytes || after.heapBytes > before.heapBytes+512<<10 {
		t.Error("memory grew")
	}
	m.await("the goroutines have ended", func() bool { return runtime.NumGoroutine() <= before.goroutines })
	if now := profiler.CacheAfterCompiles().Compiles; now != compiles {
		t.Errorf("%d compiles came under load", now-compiles)
	}
}
