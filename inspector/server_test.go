package inspector_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/inspector"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/display"
	"github.com/gotpu/gotpu/interp"
	"github.com/gotpu/gotpu/profiler"
)

func TestMain(m *testing.M) {
	for _, name := range []string{"SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY", "GOTPU_INSPECT_URL"} {
		_ = os.Unsetenv(name)
	}
	cachetest.Main(m)
}

// A notebook is a session with an inspector. It keeps what its latest cell wrote.
type notebook struct {
	*interp.Session
	client
	cells  int
	output strings.Builder
}

func (n *notebook) Stream(_, text string)              { n.output.WriteString(text) }
func (*notebook) Display(string, display.Bundle, bool) {}
func (*notebook) Result(display.Bundle)                {}
func (*notebook) Screen() display.Screen               { return display.File }

// open starts a notebook, which lasts until stop is called.
func open(t testing.TB) (n *notebook, stop func()) {
	session, err := interp.New(interp.Options{})
	if err != nil {
		t.Fatal(err)
	}
	server, err := inspector.Start("", session)
	if err != nil {
		t.Fatal(err)
	}
	return &notebook{Session: session, client: clientOf(t, server)}, func() {
		server.Close()
		session.Close()
	}
}

func (n *notebook) try(ctx context.Context, text string) *interp.Error {
	n.cells++
	n.output.Reset()
	return n.Execute(ctx, fmt.Sprintf("[%d]", n.cells), text, n)
}

func (n *notebook) run(text string) string {
	n.t.Helper()
	if err := n.try(context.Background(), text); err != nil {
		n.t.Fatal(err)
	}
	return n.output.String()
}

// A client asks a server what a page does.
type client struct {
	t           testing.TB
	base, token string
}

func clientOf(t testing.TB, s *inspector.Server) client {
	base, token, _ := strings.Cut(s.URL, "?token=")
	return client{t, base, token}
}

// send takes a route, with "POST " before it if need be, and headers in pairs of name and value.
func (c client) send(route string, headers ...string) (status int, body string) {
	method := http.MethodGet
	if rest, post := strings.CutPrefix(route, "POST "); post {
		method, route = http.MethodPost, rest
	}
	if !strings.Contains(route, "?") {
		route += "?"
	}
	r, _ := http.NewRequest(method, c.base+route+"&token="+c.token, nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text)
}

func (c client) get(route string, into any) {
	c.t.Helper()
	if status, body := c.send(route); status != http.StatusOK || json.Unmarshal([]byte(body), into) != nil {
		c.t.Fatalf("%s: %d %.200s", route, status, body)
	}
}

var everyRoute = []string{
	"", "index.html", "main.js", "style.css", "live", "state", "run", "sources", "moment", "nodes", "drawing", "tensor", "pending",
	"cache", "export/trace.json", "no/such/route", "POST evict", "POST setting?name=mode&value=fuse",
}

func TestEveryRouteIsGuarded(t *testing.T) {
	n, stop := open(t)
	defer stop()
	if address, _ := url.Parse(n.base); !net.ParseIP(address.Hostname()).IsLoopback() {
		t.Errorf("it listens at %s", n.base)
	}
	for _, c := range []struct{ token, host, origin string }{
		{"", "", ""},
		{"wrong", "", ""},
		{n.token, "rebound.example", ""},
		{n.token, "rebound.example", "http://rebound.example"},
		{n.token, "localhost.example", ""},
		{n.token, "", "http://elsewhere.example"},
		{n.token, "localhost:9999", "http://localhost:9998"},
		{n.token, "", "null"},
	} {
		for _, route := range everyRoute {
			status, body := client{t, n.base, c.token}.send(route, "Host", c.host, "Origin", c.origin)
			if status != http.StatusForbidden || strings.Contains(body, n.token) {
				t.Errorf("/%s with %+v: %d", route, c, status)
			}
		}
	}
	n.send("setting?name=mode&value=fuse")
	if profiler.StatusNow().Mode != "strict" {
		t.Error("a request that was refused, or a GET, changed the mode")
	}
	for _, route := range everyRoute {
		if status, _ := n.send(route, "Host", "localhost:9999", "Origin", "http://localhost:9999"); status == http.StatusForbidden {
			t.Errorf("/%s is refused through a forwarded port", route)
		}
	}
}

func TestANamedProxyIsAnswered(t *testing.T) {
	t.Setenv("GOTPU_INSPECT_URL", "https://hub.example:443/user/proxy/{port}")
	s, err := inspector.Serve("", &profiler.Capture{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	c := clientOf(t, s)
	port, ok := strings.CutPrefix(c.base, "https://hub.example/user/proxy/")
	if !ok || !strings.HasSuffix(port, "/") {
		t.Fatalf("the link is %s", s.URL)
	}
	c.base = "http://127.0.0.1:" + port
	for headers, want := range map[[2]string]int{
		{"hub.example", "https://hub.example"}: http.StatusOK,
		{"", "https://hub.example"}:            http.StatusOK,
		{"", "http://hub.example"}:             http.StatusForbidden,
		{"other.example", ""}:                  http.StatusForbidden,
	} {
		if status, _ := c.send("state", "Host", headers[0], "Origin", headers[1]); status != want {
			t.Errorf("%q: got %d, want %d", headers, status, want)
		}
	}
	t.Setenv("GOTPU_INSPECT_URL", "hub.example")
	if _, err := inspector.Serve("", &profiler.Capture{}); err == nil || !strings.Contains(err.Error(), "GOTPU_INSPECT_URL") {
		t.Errorf("got %v", err)
	}
}

func TestUnderSSHTheLinkComesWithAForward(t *testing.T) {
	for connection, want := range map[string][2]string{
		"":                               {},
		"192.0.2.1 50000 192.0.2.7 22":   {"", "192.0.2.7"},
		"192.0.2.1 50000 192.0.2.7 2222": {" -p 2222", "192.0.2.7"},
		"192.0.2.1 50000 $(name) 22":     {"", "HOST"},
	} {
		t.Setenv("SSH_CONNECTION", connection)
		n, stop := open(t)
		var link struct{ URL, SSH string }
		err := json.Unmarshal([]byte(n.run("%inspect --json")), &link)
		directions, _ := n.Inspect()
		stop()
		address, _ := url.Parse(link.URL)
		start := fmt.Sprintf("ssh -L %s:%s%s ", address.Port(), address.Host, want[0])
		if err != nil || strings.HasPrefix(link.SSH, start) != (connection != "") || !strings.HasSuffix(link.SSH, want[1]) || !strings.HasSuffix(directions, link.SSH) {
			t.Errorf("%q: got %+v and %q, %v", connection, link, directions, err)
		}
	}
}

func TestBadQuestionsNameTheirCause(t *testing.T) {
	n, stop := open(t)
	defer stop()
	n.run("x := tensor.Ones(2, 3)")
	for route, want := range map[string]string{
		"moment?step=x":                       `the step "x" is not a whole number`,
		"nodes?form=kernels&run=99":           "no longer kept",
		"nodes":                               "the form is kernels, ops or",
		"drawing?level=ops&group=-1":          "no group -1",
		"drawing":                             "the level is modules, kernels, ops or",
		"tensor?name=y":                       `no variable holds a tensor called "y"`,
		"tensor?name=x&look=[":                "the look is not understood",
		"pending?name=x":                      "x is not pending",
		"export/passwd":                       "The exports are",
		"POST evict?tier=memory&key=--all":    "is not a key",
		"POST evict?tier=memory":              "is not a key",
		"POST evict?tier=disk&key=all":        "the tiers are",
		"POST setting?name=backend&value=dry": "the page switches mode, precision, chip",
		"POST setting?name=chip&value=v9":     `"v9" is not a chip`,
	} {
		if status, body := n.send(route); status/100 != 4 || !strings.Contains(body, want) {
			t.Errorf("%s: got %d %q", route, status, body)
		}
	}
}

func TestACaptureIsServedAndCannotBeChanged(t *testing.T) {
	n, stop := open(t)
	n.run("x := tensor.Ones(8, 128)")
	capture := profiler.CaptureAfterGC()
	stop()
	s, err := inspector.Serve("", capture)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	c := clientOf(t, s)
	var state state
	var sources []inspector.Source
	c.get("state", &state)
	c.get("sources", &sources)
	if state.Live || state.HBM.LiveBytes != 4096 || state.Tensors[0].Name != "x" || len(sources) != 1 || !strings.Contains(sources[0].Text, "Ones") {
		t.Errorf("got %+v and %+v", state, sources)
	}
	if _, body := c.send("POST evict?tier=shared&key=all"); !strings.Contains(body, "needs a running session") {
		t.Errorf("got %q", body)
	}
}
