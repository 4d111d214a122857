package inspector

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/user"
	"regexp"
	"strconv"
	"strings"
)

const proxyVariable = "GOTPU_INSPECT_URL"

// proxyOf returns where a proxy offers the server on a port, or nil if none is named.
func proxyOf(port int) (*url.URL, error) {
	given := os.Getenv(proxyVariable)
	if given == "" {
		return nil, nil
	}
	// The page's addresses are relative, so its own has to end in a slash.
	u, err := url.Parse(strings.TrimSuffix(strings.ReplaceAll(given, "{port}", strconv.Itoa(port)), "/") + "/")
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, fmt.Errorf("%s: %q is not an address such as https://hub.example/proxy/{port}/", proxyVariable, given)
	}
	// A browser leaves the scheme's own port out of an origin.
	u.Host = strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
	return u, nil
}

// plainWord matches what is safe to paste into a shell as an argument.
var plainWord = regexp.MustCompile(`^[\w:][\w.:-]*$`)

// forwarding returns the command that forwards a port on loopback, if this process is under SSH.
func forwarding(at net.TCPAddr) string {
	if !at.IP.IsLoopback() || os.Getenv("SSH_CONNECTION")+os.Getenv("SSH_CLIENT")+os.Getenv("SSH_TTY") == "" {
		return ""
	}
	host, _ := os.Hostname()
	command := fmt.Sprintf("ssh -L %d:%s", at.Port, at.String())
	// These are the client's address and port, and then the server's.
	if ends := strings.Fields(os.Getenv("SSH_CONNECTION")); len(ends) == 4 {
		host = ends[2]
		if port, err := strconv.Atoi(ends[3]); err == nil && port != 22 {
			command += fmt.Sprintf(" -p %d", port)
		}
	}
	if !plainWord.MatchString(host) {
		host = "HOST"
	}
	if me, err := user.Current(); err == nil && plainWord.MatchString(me.Username) {
		host = me.Username + "@" + host
	}
	return command + " " + host
}
