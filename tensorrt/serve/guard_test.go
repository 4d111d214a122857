package serve_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/tensorrt/serve"
)

const key = "example-key-123"

// asIfFrom gives the handler a request as a server would whose connection has these ends. It opens no socket.
func asIfFrom(server *serve.Server, local, remote, method, path string, headers ...string) *httptest.ResponseRecorder {
	ctx := context.Background()
	if local != "" {
		ctx = context.WithValue(ctx, http.LocalAddrContextKey, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(local)))
	}
	r := httptest.NewRequestWithContext(ctx, method, "http://localhost:8000"+path, nil)
	r.RemoteAddr = remote
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	if host := r.Header.Get("Host"); host != "" {
		r.Host = host
	}
	w := httptest.NewRecorder()
	server.ServeHTTP(w, r)
	return w
}

func TestTheHandlerGuardsItselfInAnyServer(t *testing.T) {
	dispatchtest.Bind(t)
	encoder := tinyEncoder(t)
	var servers []*serve.Server
	for _, o := range []serve.Options{{}, {Key: key}, {Origins: []string{"https://Chat.example:443/"}}, {Unguarded: true}} {
		servers = append(servers, listen(t, encoder, o).server)
	}
	const here, here6, there, bearer = "127.0.0.1:8000", "[::1]:8000", "192.0.2.1:8000", "Bearer " + key
	for _, c := range []struct {
		local, remote, path string
		headers             []string
		// want has the status from each server.
		want string
	}{
		{local: here, remote: here, want: "200 401 200 200"},
		{local: here6, remote: here6, headers: []string{"Host", "[::1]:9"}, want: "200 401 200 200"},
		{local: here, remote: here, headers: []string{"Authorization", bearer}, want: "200 200 200 200"},
		{local: here, remote: here, headers: []string{"Authorization", bearer + "4"}, want: "200 401 200 200"},
		{local: here, remote: here, headers: []string{"Authorization", key}, want: "200 401 200 200"},
		{local: here, remote: here, headers: []string{"Host", "localhost.example"}, want: "403 401 403 200"},
		{local: here, remote: here, headers: []string{"Host", "site.example", "Origin", "http://site.example"}, want: "403 401 403 200"},
		{local: here, remote: here, headers: []string{"Origin", "http://localhost:8000"}, want: "200 401 200 200"},
		{local: here, remote: here, headers: []string{"Origin", "http://localhost:3000"}, want: "403 403 403 200"},
		{local: here, remote: here, headers: []string{"Origin", "null"}, want: "403 403 403 200"},
		{local: here, remote: here, headers: []string{"Origin", "https://chat.example", "Authorization", bearer}, want: "403 403 200 200"},
		{local: here, remote: here, headers: []string{"X-Forwarded-For", "192.0.2.1"}, want: "403 401 403 200"},
		{local: there, remote: there, want: "403 401 403 200"},
		{local: there, remote: here, want: "403 401 403 200"},
		{local: here, remote: there, want: "403 401 403 200"},
		{remote: here, want: "403 401 403 200"},
		{local: there, remote: there, headers: []string{"Host", "api.example", "Authorization", bearer}, want: "403 200 403 200"},
		{local: there, remote: there, path: "/health", want: "403 200 403 200"},
		{local: there, remote: there, path: "/metrics", want: "403 401 403 200"},
		{local: there, remote: there, path: "/nothing", want: "403 401 403 404"},
	} {
		if c.path == "" {
			c.path = "/v1/models"
		}
		var got []string
		for _, server := range servers {
			got = append(got, fmt.Sprint(asIfFrom(server, c.local, c.remote, http.MethodGet, c.path, c.headers...).Code))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	for i, server := range servers {
		w := asIfFrom(server, here, here, http.MethodOptions, "/v1/embeddings", "Origin", "https://chat.example", "Access-Control-Request-Headers", "authorization")
		allowed := w.Code == http.StatusOK && w.Header().Get("Access-Control-Allow-Origin") == "https://chat.example" &&
			w.Header().Get("Access-Control-Allow-Headers") == "authorization"
		if allowed != (i == 2) {
			t.Errorf("server %d answers a preflight with %d %v", i, w.Code, w.Header())
		}
	}
}

func TestUnsafeOrWrongOptionsAreRefused(t *testing.T) {
	dispatchtest.Bind(t)
	encoder := tinyEncoder(t)
	for want, o := range map[string]serve.Options{
		"not an origin":    {Origins: []string{"*"}},
		"printable":        {Key: key + "\n"},
		"Unguarded":        {Key: key, Unguarded: true},
		"MaxQueue":         {MaxQueue: -1},
		"a millisecond":    {ClientTimeout: 30},
		"has no cache":     {CacheTokens: 64},
		"up to 50 tokens,": {MaxLength: 51},
	} {
		if _, err := serve.New(encoder, o); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key) {
			t.Errorf("%+v: got %v, want %q", o, err, want)
		}
	}
	if _, err := serve.New(tinyModel(t, "generation_config.json", `{"num_beams": 4}`)); err == nil || !strings.Contains(err.Error(), "num_beams") {
		t.Errorf("a model that asks for beams gives %v", err)
	}
	// These are refused before any socket is opened.
	for _, address := range []string{"0.0.0.0:0", "[::]:0"} {
		if _, err := listen(t, encoder, serve.Options{}).server.Listen(address); err == nil || !strings.Contains(err.Error(), "needs a Key") {
			t.Errorf("%s gives %v", address, err)
		}
	}
}

type lockedText struct {
	sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}

func TestNoPromptOrKeyIsLoggedOrCounted(t *testing.T) {
	var log lockedText
	f := serveTiny(t, serve.Options{Key: key, Log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	ask := func(method, path, text, given string) string {
		r := must(http.NewRequest(method, f.root+path, strings.NewReader(text)))
		r.Header.Set("Authorization", "Bearer "+given)
		w := httptest.NewRecorder()
		f.server.ServeHTTP(w, r)
		return w.Body.String()
	}
	ask(http.MethodPost, "/v1/completions", `{"prompt": "private", "user": "private"}`, key)
	ask(http.MethodPost, "/v1/completions", `{"prompt": "a", "private": 1}`, key)
	ask(http.MethodPost, "/v1/chat/completions?private", `{"model": "private"}`, key)
	ask(http.MethodPost, "/v1/completions", `{"prompt": "a"}`, "private")
	ask("PRIVATE", "/private", "", key)
	ask(http.MethodGet, "/v1/models/private", "", key)
	all := ask(http.MethodGet, "/metrics", "", key) + log.text.String() + fmt.Sprintf("%v %#v", f.server, f.server) + string(mustJSON(report(t)))
	if strings.Contains(strings.ToLower(all), "private") || strings.Contains(all, key) || strings.Count(log.text.String(), "\n") != 7 {
		t.Errorf("the log, the metrics and the report are\n%s", all)
	}
}
