package checkpoint

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

const stalledFolder = "GOTPU_TEST_STALLED_SAVE"

// stallInASave does what a sharded save does up to its first shard's bytes, and waits there to be killed.
func stallInASave(folder string) error {
	outdated, err := indexedShards(folder)
	if err != nil {
		return err
	}
	names, err := claimNames(folder, 2)
	if err != nil {
		return err
	}
	journal, err := startJournal(folder, slices.Concat(names, outdated))
	if err != nil {
		return err
	}
	defer journal.Remove()
	return replace(filepath.Join(folder, names[0]), func(io.Writer) error {
		fmt.Println("stalled")
		_, err := io.ReadAll(os.Stdin)
		return err
	})
}

func TestALaterSaveRemovesWhatAKilledOneLeft(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if folder := os.Getenv(stalledFolder); folder != "" {
		check(stallInASave(folder))
		return
	}
	folder, weights := t.TempDir(), map[string]*tensor.Tensor{"a": tensor.Ones(2), "b": tensor.Ones(2)}
	files := func() []string {
		paths, err := filepath.Glob(filepath.Join(folder, "*"))
		check(err)
		return paths
	}
	saveAnother := func() { check(Save(filepath.Join(folder, "other.npz"), weights)) }
	check(SaveSharded(folder, weights, 1))
	check(os.WriteFile(filepath.Join(folder, "model-00007-of-00009.safetensors"), []byte("the user's"), 0o600))
	saveAnother()
	before := files()

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), stalledFolder+"="+folder, "TMPDIR="+t.TempDir())
	_, err := child.StdinPipe()
	check(err)
	output, err := child.StdoutPipe()
	check(err)
	check(child.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	check(err)
	during := files()
	saveAnother()
	// The other process has a draft, a journal and two shards.
	if after := files(); len(during) != len(before)+4 || !slices.Equal(after, during) {
		t.Errorf("beside a live save, the folder went from %v to %v", during, after)
	}

	check(child.Process.Kill())
	_ = child.Wait()
	saveAnother()
	if after := files(); !slices.Equal(after, before) {
		t.Errorf("after a killed save, the folder has %v, want %v", after, before)
	}
}
