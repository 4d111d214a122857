package serve

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/loopback"
)

// A guard decides who is answered. It judges each request by its own connection,
// so it holds in any server that the handler is mounted in.
type guard struct {
	// keyDigest is nil if there is no key. The key itself is not kept, so nothing can print it.
	keyDigest []byte
	origins   []string
	off       bool
}

func digest(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}

func newGuard(o Options) (guard, error) {
	g := guard{off: o.Unguarded}
	if o.Unguarded && (o.Key != "" || len(o.Origins) > 0) {
		return g, errors.New("with Unguarded nothing is checked, so Key and Origins must be empty")
	}
	if strings.ContainsFunc(o.Key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return g, errors.New("the key must be printable ASCII with no spaces, since clients send it in a header")
	}
	if o.Key != "" {
		g.keyDigest = digest(o.Key)
	}
	for _, given := range o.Origins {
		u, err := url.Parse(strings.ToLower(strings.TrimSuffix(given, "/")))
		if err != nil || u.Host == "" || strings.Contains(u.Host, "*") || u.String() != u.Scheme+"://"+u.Host {
			return g, fmt.Errorf("%q is not an origin such as https://chat.example or http://localhost:3000", given)
		}
		// A browser leaves the scheme's own port out.
		g.origins = append(g.origins, strings.TrimSuffix(u.String(), map[string]string{"http": ":80", "https": ":443"}[u.Scheme]))
	}
	return g, nil
}

func (g guard) hasKey() bool { return g.keyDigest != nil }

// allowsOrigin reports whether the user has named a site.
func (g guard) allowsOrigin(origin string) bool {
	return slices.Contains(g.origins, strings.ToLower(origin))
}

// check returns why a request is refused, or nil. An open route needs no key.
func (g guard) check(r *http.Request, open bool) error {
	origin := r.Header.Get("Origin")
	switch {
	case g.off:
		return nil
	case origin != "" && !isOwnOrigin(origin, r.Host) && !g.allowsOrigin(origin):
		return forbidden("origin_not_allowed", "the server answers no other site's pages, unless it is started with that origin allowed")
	case g.hasKey() && (open || g.knowsKey(r)):
		// A page whose site has been pointed at loopback has no key, so here Host does not matter.
		return nil
	case g.hasKey():
		return &apiError{status: http.StatusUnauthorized, code: "invalid_api_key", message: "the API key is missing or wrong; send it as Authorization: Bearer KEY"}
	case !isLocal(r):
		return forbidden("key_required", "the server has no key, so it answers only connections on loopback that no proxy has forwarded")
	case !loopback.IsHost(r.Host):
		return forbidden("host_not_allowed", "the server has no key, so it answers only to localhost")
	}
	return nil
}

func (g guard) knowsKey(r *http.Request) bool {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(digest(strings.TrimSpace(key)), g.keyDigest) == 1
}

func isOwnOrigin(origin, host string) bool {
	u, err := url.Parse(origin)
	return err == nil && u.Host != "" && strings.EqualFold(u.Host, host)
}

// proxyHeaders are those that proxies add to what they forward.
var proxyHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip"}

// isLocal reports whether both ends of a request's connection are known to be on this machine.
func isLocal(r *http.Request) bool {
	if slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header.Get(name) != "" }) {
		return false
	}
	switch local := r.Context().Value(http.LocalAddrContextKey).(type) {
	case *net.UnixAddr:
		return true
	case *net.TCPAddr:
		remote, err := netip.ParseAddrPort(r.RemoteAddr)
		return local.IP.IsLoopback() && err == nil && remote.Addr().IsLoopback()
	}
	return false
}
