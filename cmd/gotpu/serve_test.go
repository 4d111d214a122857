package main

import (
	"net"
	"strings"
	"testing"
)

// None of these gets as far as its model, and only the last opens a socket, on loopback.
func TestServeFindsMistakesBeforeItLoadsAModel(t *testing.T) {
	u := newUser(t)
	t.Setenv(keyVariable, "")
	u.write("empty.txt", "\n")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	const secret = "example-key-123"
	for flags, want := range map[string]struct {
		status int
		text   string
	}{
		"--listen 0.0.0.0:0":                {2, "needs a key"},
		"--listen [::]:0":                   {2, "needs a key"},
		"--listen localhost":                {2, "not an address"},
		"--kv-dtype int4":                   {2, "int8, fp8"},
		"--max-queue 0":                     {2, "--max-queue"},
		"--client-timeout 30":               {2, "such as 30s"},
		"--listen 0 --mode fast":            {2, "--mode"},
		"--api-key=" + secret:               {2, "no flag"},
		"--key-file " + secret:              {1, "must name a file"},
		"--key-file empty.txt":              {1, "empty"},
		"--listen " + taken.Addr().String(): {1, "--listen takes another"},
	} {
		if _, errs := u.gotpu("serve ./absent "+flags, want.status); !strings.Contains(errs, want.text) || strings.Contains(errs, secret) {
			t.Errorf("%s prints %q, want %q", flags, errs, want.text)
		}
	}
}
