package kernel

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"net"
	"strconv"

	"github.com/gotpu/gotpu/internal/textfile"
)

// A connection is the file that Jupyter starts a kernel with.
type connection struct {
	Transport string `json:"transport"`
	IP        string `json:"ip"`
	Shell     int    `json:"shell_port"`
	Control   int    `json:"control_port"`
	IOPub     int    `json:"iopub_port"`
	Stdin     int    `json:"stdin_port"`
	Heartbeat int    `json:"hb_port"`
	Key       string `json:"key"`
	Scheme    string `json:"signature_scheme"`
	// CurveKey is set if the client expects encryption.
	CurveKey string `json:"curve_secretkey"`
}

var schemes = map[string]func() hash.Hash{"hmac-sha256": sha256.New, "hmac-sha384": sha512.New384, "hmac-sha512": sha512.New}

const maxConnectionFile = 1 << 20

func readConnection(path string) (connection, error) {
	text, err := textfile.ReadUTF8(path, maxConnectionFile)
	if err != nil {
		return connection{}, err
	}
	c, err := parseConnection(text)
	if err != nil {
		return c, fmt.Errorf("%s is not a Jupyter connection file that gotpu can use: %w", path, err)
	}
	return c, nil
}

func parseConnection(text string) (connection, error) {
	c := connection{Scheme: "hmac-sha256"}
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		return c, err
	}
	ports := map[int]bool{c.Shell: true, c.Control: true, c.IOPub: true, c.Stdin: true, c.Heartbeat: true}
	switch {
	case c.IP == "" || c.Transport != "tcp" && c.Transport != "ipc":
		return c, errors.New("it needs an ip, and the transport tcp or ipc")
	case len(ports) < 5 || min(c.Shell, c.Control, c.IOPub, c.Stdin, c.Heartbeat) < 1:
		return c, errors.New("it needs five different ports: shell_port, control_port, iopub_port, stdin_port and hb_port")
	case c.Key != "" && schemes[c.Scheme] == nil:
		return c, fmt.Errorf("the signature scheme must be hmac-sha256, hmac-sha384 or hmac-sha512, not %q", c.Scheme)
	case c.CurveKey != "":
		return c, errors.New("it asks for CURVE encryption, which the kernel does not have; the transport ipc keeps messages off the network")
	}
	return c, nil
}

func (c connection) address(port int) (network, address string) {
	if c.Transport == "ipc" {
		return "unix", fmt.Sprint(c.IP, "-", port)
	} else if c.IP == "*" { // ZeroMQ's word for every interface
		c.IP = "0.0.0.0"
	}
	return "tcp", net.JoinHostPort(c.IP, strconv.Itoa(port))
}
