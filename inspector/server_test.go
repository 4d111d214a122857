package inspector

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type idle struct{}

func (idle) Activity() (string, bool, int) { return "[1]", false, 2 }

func TestMain(m *testing.M) { cachetest.Main(m) }

func start(t *testing.T) (base, query string) {
	s, err := Start("", idle{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	base, query, _ = strings.Cut(s.URL, "?")
	return base, "?" + query
}

func TestEveryRouteIsGuarded(t *testing.T) {
	base, query := start(t)
	for _, route := range []string{"", "main.js", "style.css", "live"} {
		for _, c := range []struct {
			query, host, origin string
			refused             bool
		}{
			{query, "", "", false},
			{query, "localhost:9999", "http://localhost:9999", false},
			{"", "", "", true},
			{"?token=wrong", "", "", true},
			{query, "rebound.example", "", true},
			{query, "", "http://elsewhere.example", true},
			{query, "", "null", true},
		} {
			r, _ := http.NewRequest(http.MethodGet, base+route+c.query, nil)
			if r.Header.Set("Origin", c.origin); c.host != "" {
				r.Host = c.host
			}
			reply, err := http.DefaultClient.Do(r)
			if err != nil {
				t.Fatal(err)
			}
			body, _ := io.ReadAll(reply.Body)
			reply.Body.Close()
			if (reply.StatusCode == http.StatusForbidden) != c.refused || c.refused && strings.Contains(string(body), query) {
				t.Errorf("/%s with %+v: %s", route, c, reply.Status)
			}
		}
	}
}

func TestLiveStateFollowsOps(t *testing.T) {
	base, query := start(t)
	conn, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(base, "http")+"live"+query, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var before, after state
	if err := conn.ReadJSON(&before); err != nil {
		t.Fatal(err)
	}
	x := tensor.Ones(8, 128)
	defer x.Free()
	if err := conn.ReadJSON(&after); err != nil || after.HBM.LiveBytes != before.HBM.LiveBytes+4096 || len(after.Drawing.Boxes) != 1 {
		t.Errorf("got %+v, %v", after, err)
	}
}
