package repl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/interp"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// runText runs a file with some name and text, and returns its status and what it printed.
func runText(t *testing.T, name, text string) (status int, out, errs string) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	session, err := interp.New(interp.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	p := &printer{stdout: create(t, "stdout"), stderr: create(t, "stderr")}
	status, err = p.runFile(session, name, "")
	if err != nil {
		t.Fatal(err)
	}
	printed, _ := os.ReadFile("stdout")
	failures, _ := os.ReadFile("stderr")
	return status, string(printed), string(failures)
}

func create(t *testing.T, name string) *os.File {
	t.Helper()
	f, err := os.Create(name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func TestAFileRunsToItsFirstError(t *testing.T) {
	const notebook = `{"nbformat": 4, "cells": [
		{"cell_type": "code", "source": "panic(1)", "metadata": {"tags": ["raises-exception"]}},
		{"cell_type": "code", "source": "6 * 7"},
		{"cell_type": "code", "source": "missing"},
		{"cell_type": "code", "source": "fmt.Println(0)"}]}`
	for _, c := range []struct {
		name, text, out, errs string
		status                int
	}{
		{name: "a.go", text: "fmt.Println(1)\n2", out: "1\n2\n"},
		{name: "a.go", text: "fmt.Println(1)\npanic(`no`)\nfmt.Println(2)", out: "1\n", errs: "a.go:2: panic: no", status: 1},
		{name: "a.go", text: "os.Exit(3)", status: 3},
		{name: "a.ipynb", text: notebook, out: "42\n", errs: "[3]:1", status: 1},
	} {
		status, out, errs := runText(t, c.name, c.text)
		if status != c.status || out != c.out || !strings.Contains(errs, c.errs) {
			t.Errorf("%s\nexits with %d, and prints %q and %q", c.text, status, out, errs)
		}
	}
}

func TestABadOutputIsFoundBeforeTheRun(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, want := range map[string]string{"out.go": "should end in .ipynb", "missing/out.ipynb": "cannot write missing/out.ipynb"} {
		if _, err := checkOutput(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
	path, err := checkOutput("out.IPYNB")
	if left, _ := os.ReadDir("."); err != nil || !filepath.IsAbs(path) || len(left) > 0 {
		t.Errorf("a good name gives %q and %v, and leaves %v", path, err, left)
	}
}
