// Package inspector serves the page that follows a session live, or shows a capture of
// one. Its routes are offered to users; its Go names are for gotpu's own packages only.
package inspector

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gotpu/gotpu/internal/loopback"
	"github.com/gotpu/gotpu/profiler"
)

// Session is what the inspector needs to know of the session that it follows.
type Session interface {
	// Activity returns the latest cell, whether it is still running, and a number
	// that changes whenever one starts or ends.
	Activity() (cell string, running bool, serial int)
	// Sources returns the latest cells, oldest first.
	Sources() []Source
	// Choose changes a setting: at once, or if a cell is running when that has ended.
	Choose(setting, value string) error
	// Chosen returns the settings that are waiting for a cell to end.
	Chosen() map[string]string
}

// Source is the text of a cell or a file.
type Source struct {
	Name string `json:"name"`
	Text string `json:"text"`
	// Omitted is set if the end of Text is left out.
	Omitted bool `json:"omitted"`
}

// Server is a running inspector.
type Server struct {
	// URL opens the page. It holds the token, so whoever has it can watch the session.
	URL string
	// Forward is, under SSH, the command that brings URL to the user's own machine.
	Forward string

	*answerer
	token    string
	loopback bool
	// proxy is where users reach the server, if that is through a proxy.
	proxy *url.URL
	// changes counts what pages have done to the session, so that all of them hear of it.
	changes atomic.Int64
	http    *http.Server
	closed  chan struct{}
}

// Start follows a session, at an address that loopback.Address accepts.
func Start(address string, session Session) (*Server, error) {
	return listen(address, running{session})
}

// Serve shows a capture, at an address that loopback.Address accepts.
func Serve(address string, c *profiler.Capture) (*Server, error) { return listen(address, saved{c}) }

func listen(address string, from subject) (*Server, error) {
	address, err := loopback.Address(address)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the inspector cannot listen: %w", err)
	}
	at := *listener.Addr().(*net.TCPAddr)
	s := &Server{answerer: &answerer{subject: from}, token: rand.Text(), loopback: at.IP.IsLoopback(), closed: make(chan struct{})}
	if at.IP.IsUnspecified() {
		at.IP = net.IPv4(127, 0, 0, 1)
	}
	s.proxy, err = proxyOf(at.Port)
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	if s.proxy != nil {
		s.URL = s.proxy.String() + "?token=" + s.token
	} else {
		s.URL, s.Forward = "http://"+at.String()+"/?token="+s.token, forwarding(at)
	}
	s.http = &http.Server{Handler: s.guarded(s.routes()), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = s.http.Serve(listener) }()
	return s, nil
}

// Close stops listening, and drops every page.
func (s *Server) Close() {
	close(s.closed)
	_ = s.http.Close()
}

func (s *Server) guarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		switch {
		case !s.knowsHost(r.Host):
			http.Error(w, "The inspector answers only to localhost. Behind a proxy, set "+proxyVariable+".", http.StatusForbidden)
		case !s.knowsOrigin(r):
			http.Error(w, "The inspector does not answer other sites. Behind a proxy, set "+proxyVariable+".", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(r.URL.Query().Get("token")), []byte(s.token)) != 1:
			http.Error(w, "The token is missing or wrong. Run %inspect for the whole link.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (s *Server) knowsHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return !s.loopback || loopback.IsHost(hostPort) || s.proxy != nil && strings.EqualFold(host, s.proxy.Hostname())
}

func (s *Server) knowsOrigin(r *http.Request) bool {
	header := r.Header.Get("Origin")
	origin, err := url.Parse(header)
	return header == "" || err == nil && origin.Host != "" && (strings.EqualFold(origin.Host, r.Host) ||
		s.proxy != nil && origin.Scheme == s.proxy.Scheme && strings.EqualFold(origin.Host, s.proxy.Host))
}
