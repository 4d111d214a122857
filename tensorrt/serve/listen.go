package serve

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/gotpu/gotpu/internal/loopback"
)

const (
	maxHeaderBytes = 64 << 10
	idleTimeout    = 2 * time.Minute
)

// Listen serves at an address, in the background, and returns the base URL to give a client, as
// "http://127.0.0.1:8000/v1". A port alone is one on loopback, and port 0 is a free one.
// Any address but loopback's needs a Key. It speaks plain HTTP: for TLS, put the Server in an [http.Server] of your own.
func (s *Server) Listen(address string) (baseURL string, err error) {
	return s.need("Listen").listen(address)
}

func (s *server) listen(address string) (baseURL string, err error) {
	at, err := loopback.Resolve(address)
	if err != nil {
		return "", err
	}
	if !at.IP.IsLoopback() && !s.guard.hasKey() {
		return "", fmt.Errorf("other machines can reach %v, so it needs a Key in the Options", at)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return "", errStopping
	}
	listener, err := net.ListenTCP("tcp", at)
	if err != nil {
		return "", err
	}
	listening := &http.Server{
		Handler: s, ErrorLog: slog.NewLogLogger(s.options.Log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: s.options.ClientTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
	}
	s.listening = append(s.listening, listening)
	go func() { _ = listening.Serve(listener) }()

	bound := *listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + bound.String() + "/v1", nil
}
