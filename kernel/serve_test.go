package kernel

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-zeromq/zmq4"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/interp"
)

// Jupyter's own tools judge the protocol, in test/test_protocol.py. These tests use all
// the channels at once in one process, where the race detector can see them.

func TestMain(m *testing.M) { cachetest.Main(m) }

// A client is a front end with a kernel of its own.
type client struct {
	t                     *testing.T
	codec                 *codec
	shell, control, stdin zmq4.Socket
	published             chan *request
}

// serve starts a kernel on Unix sockets in a new folder, and shuts it down when the test ends.
func serve(t *testing.T) *client {
	dir, err := os.MkdirTemp("", "kernel") // t.TempDir's name may be too long for a socket's
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	ports := connection{Transport: "ipc", IP: filepath.Join(dir, "port"), Shell: 1, Control: 2, IOPub: 3, Stdin: 4, Heartbeat: 5, Key: "key", Scheme: "hmac-sha256"}
	path := filepath.Join(dir, "kernel.json")
	text, _ := json.Marshal(ports)
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	session, err := interp.New(interp.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	served := make(chan error, 1)
	go func() { served <- Serve(session, path) }()

	// Dial tries again until the kernel listens.
	dial := func(s zmq4.Socket, port int) zmq4.Socket {
		_, address := ports.address(port)
		if err := s.Dial("ipc://" + address); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { s.Close() })
		return s
	}
	options := []zmq4.Option{zmq4.WithID(zmq4.SocketIdentity("client")), zmq4.WithDialerMaxRetries(240)}
	lasting := context.WithoutCancel(t.Context())
	c := &client{t: t, codec: newCodec(ports.Key, "client"), published: make(chan *request, 1<<16)}
	c.stdin = dial(zmq4.NewDealer(lasting, options...), ports.Stdin)
	c.control = dial(zmq4.NewDealer(lasting, options...), ports.Control)
	c.shell = dial(zmq4.NewDealer(lasting, options...), ports.Shell)
	c.subscribe(dial(zmq4.NewSub(lasting, options...), ports.IOPub))
	t.Cleanup(func() {
		c.send(c.control, "shutdown_request", object{})
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return c
}

// subscribe returns once what the kernel publishes is known to arrive.
func (c *client) subscribe(iopub zmq4.Socket) {
	if err := iopub.SetOption(zmq4.OptionSubscribe, ""); err != nil {
		c.t.Fatal(err)
	}
	go func() {
		defer close(c.published)
		for {
			message, err := iopub.Recv()
			if err != nil {
				return
			}
			if r, err := c.codec.decode(message.Frames); err == nil {
				c.published <- r
			}
		}
	}()
	for len(c.published) == 0 {
		c.ask(c.shell, "kernel_info_request", object{})
	}
}

func (c *client) send(s zmq4.Socket, kind string, content object) {
	c.t.Helper()
	c.answer(s, nil, kind, content)
}

func (c *client) answer(s zmq4.Socket, parent *request, kind string, content object) {
	c.t.Helper()
	if err := s.SendMulti(zmq4.NewMsgFrom(c.codec.encode(nil, parent, kind, object{}, content)...)); err != nil {
		c.t.Fatal(err)
	}
}

func (c *client) receive(s zmq4.Socket) *request {
	c.t.Helper()
	message, err := s.Recv()
	if err != nil {
		c.t.Fatal(err)
	}
	r, err := c.codec.decode(message.Frames)
	if err != nil {
		c.t.Fatal(err)
	}
	return r
}

// ask returns the content of the reply to a request.
func (c *client) ask(s zmq4.Socket, kind string, content object) string {
	c.t.Helper()
	c.send(s, kind, content)
	return string(c.receive(s).content)
}

// await returns the content of the next published message of a kind that has some text.
func (c *client) await(kind, text string) []byte {
	c.t.Helper()
	for r := range c.published {
		if r.kind == kind && strings.Contains(string(r.content), text) {
			return r.content
		}
		if r.kind == "error" {
			c.t.Fatalf("in place of a %s with %q came the error %s", kind, text, r.content)
		}
	}
	c.t.Fatalf("no %s came with %q", kind, text)
	return nil
}

func (c *client) wantReply(parts ...string) {
	c.t.Helper()
	reply := string(c.receive(c.shell).content)
	for _, part := range parts {
		if !strings.Contains(reply, part) {
			c.t.Errorf("the reply is %s, want %s", reply, part)
		}
	}
}

func TestTheControlChannelAnswersAndInterruptsWhileACellRuns(t *testing.T) {
	c := serve(t)
	c.send(c.shell, "execute_request", object{"code": `x := tensor.Ones(4)
		go func() { for { x.Sum().Item() } }()
		fmt.Println("begun")
		for { x.Neg().Sum().Item() }`})
	c.await("stream", "begun")
	if reply := c.ask(c.control, "kernel_info_request", object{}); !strings.Contains(reply, `"language_info"`) {
		t.Errorf("the reply is %s", reply)
	}
	c.ask(c.control, "interrupt_request", object{})
	c.wantReply(`"status":"error"`, `"ename":"Interrupted"`)
	c.await("error", "Interrupted")

	c.send(c.shell, "execute_request", object{"code": "x.Sum().Item()"})
	c.await("execute_result", `"text/plain":"4"`)
	c.wantReply(`"status":"ok"`, `"execution_count":2`)
}

func TestAGoroutinePrintsWhileOtherRequestsAreAnswered(t *testing.T) {
	c := serve(t)
	c.send(c.shell, "execute_request", object{"code": `var finish atomic.Bool
		var printer sync.WaitGroup
		printer.Go(func() {
			shown := widgets.Show(0)
			for i := 0; !finish.Load(); i++ { fmt.Print("."); shown.Update(i); runtime.Gosched() }
			fmt.Println("finished")
		})`})
	c.wantReply(`"status":"ok"`)
	for i := range 10 {
		c.send(c.shell, "complete_request", object{"code": "finish.Lo", "cursor_pos": 9})
		c.wantReply(`"Load"`)
		c.send(c.shell, "execute_request", object{"code": fmt.Sprintf("%d * 7", i)})
		c.wantReply(`"status":"ok"`)
	}
	c.send(c.shell, "execute_request", object{"code": "finish.Store(true)\nprinter.Wait()"})
	c.await("execute_result", `"text/plain":"63"`)
	c.await("stream", "finished")
}

func TestACellReadsWhatTheFrontEndAnswers(t *testing.T) {
	c := serve(t)
	c.send(c.shell, "execute_request", object{"allow_stdin": true, "code": "var n int\nfmt.Scan(&n)\nn * 2"})
	c.answer(c.stdin, c.receive(c.stdin), "input_reply", object{"value": "21"})
	c.await("execute_result", `"text/plain":"42"`)
}

func TestAControlsCallbackTakesItsTurnAmongCells(t *testing.T) {
	c := serve(t)
	c.send(c.shell, "execute_request", object{"code": `total := 0
		slider := widgets.NewIntSlider("n", 0, 10, 0)
		slider.OnChange(func(n int) { total += n })
		slider`})
	c.wantReply(`"status":"ok"`)
	var opened struct {
		ID string `json:"comm_id"`
	}
	if err := json.Unmarshal(c.await("comm_open", "IntSliderModel"), &opened); err != nil {
		t.Fatal(err)
	}
	for n := 1; n <= 4; n++ {
		c.send(c.shell, "comm_msg", object{"comm_id": opened.ID, "data": object{"method": "update", "state": object{"value": n}}})
		c.send(c.shell, "execute_request", object{"code": "total *= 10"})
	}
	c.send(c.shell, "execute_request", object{"code": "total"})
	c.await("execute_result", `"text/plain":"12340"`)
}
