package golden

import (
	"os"
	"path/filepath"
	"testing"
)

// Check fails the test unless got is the text of testdata/name. It is for a test whose input is Go code.
func Check(t testing.TB, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v; go test -update writes it", err)
	}
	if got != string(want) {
		t.Errorf("the output differs from %s, which go test -update would rewrite\ngot:\n%s\nwant:\n%s", path, got, want)
	}
}
