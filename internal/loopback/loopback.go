// Package loopback has the rules by which gotpu's servers keep to this machine.
package loopback

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strings"
)

// Address completes "", "8080" or ":8080" to a port on loopback.
func Address(given string) (string, error) {
	address := given
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil || strings.Trim(port, "0123456789") != "" {
		return "", fmt.Errorf("%q is not an address such as 8080 or 127.0.0.1:8080", given)
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), cmp.Or(port, "0")), nil
}

// Resolve returns what a listener would bind, for an address that Address accepts.
func Resolve(given string) (*net.TCPAddr, error) {
	address, err := Address(given)
	if err != nil {
		return nil, err
	}
	return net.ResolveTCPAddr("tcp", address)
}

// IsHost reports whether a Host header names loopback. That keeps out a site whose
// own name has been pointed at loopback. Any port will do, since it may be a forwarded one.
func IsHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
